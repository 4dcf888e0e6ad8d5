//! Fixtures for tests and benchmarks. Nothing here is part of the binary.

mod node;

pub use node::{Faults, MockChain, MockNode, Recorded};
