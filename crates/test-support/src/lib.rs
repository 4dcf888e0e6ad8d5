//! Fixtures for tests and benchmarks. Nothing here is part of the binary.

mod node;
mod proxy;
mod receiver;

pub use node::{Faults, MockChain, MockNode, Recorded};
pub use proxy::MockProxy;
pub use receiver::{MockReceiver, Post};
