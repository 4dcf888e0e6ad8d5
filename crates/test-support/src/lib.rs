//! Fixtures for tests and benchmarks. Nothing here is part of the binary.

mod node;
mod proxy;

pub use node::{Faults, MockChain, MockNode, Recorded};
pub use proxy::MockProxy;
