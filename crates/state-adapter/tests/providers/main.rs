//! `Upstreams` in front of scripted nodes that behave as real nodes and providers do.

mod fees;
mod fixture;
mod reads;
mod reload;
mod submitting;
