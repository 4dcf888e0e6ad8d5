//! `Upstreams` in front of scripted nodes that behave as real nodes and providers do.

mod fixture;
mod reads;
mod submitting;
