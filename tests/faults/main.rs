//! The built binary under faults of its process, its disk and its upstream.
#![cfg(all(target_os = "linux", target_env = "gnu"))]

mod disk;
mod first_answer;
mod full_start;
mod hangup;
#[path = "../service/harness/mod.rs"]
mod harness;
mod migration;
mod payouts;
mod process;
mod store;
mod storm;
mod wallets;

/// The cluster suite runs the same service over two replicas.
#[tokio::test]
async fn each_payout_is_mined_once() {
    payouts::pay_out(vec![harness::Setup::new()]).await;
}
