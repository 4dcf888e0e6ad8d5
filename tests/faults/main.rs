//! The built binary under faults of its process, its disk and its upstream.
#![cfg(all(target_os = "linux", target_env = "gnu"))]

mod disk;
#[path = "../service/harness/mod.rs"]
mod harness;
mod store;
mod storm;
mod wallets;
