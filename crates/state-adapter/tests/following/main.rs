//! `Upstreams` following scripted chains: its updates, its health, and what it can establish.

mod health;
mod locating;
#[path = "../providers/fixture.rs"]
#[allow(dead_code, reason = "each test target uses a part of it")]
mod providers;
mod updates;

use std::sync::Arc;

use alloy_eips::BlockNumHash;
use futures_util::StreamExt;
use pool_core::Signed;
use pool_core::testing::{Wallet, priced};
use state_adapter::upstream::Upstreams;
use state_adapter::{ChainSource, ChainUpdate, Updates};

use crate::providers::{MockChain, MockNode, chain_and_node, error, patiently, source, until};

/// A source, and the reader of its updates.
struct Following {
    source: Arc<Upstreams>,
    updates: Updates,
}

impl Following {
    async fn resume(nodes: &[&MockNode], applied: Vec<BlockNumHash>) -> Self {
        let source = source(&nodes.iter().map(|node| node.http_url()).collect::<Vec<_>>()).await;
        Self { updates: source.clone().follow(applied), source }
    }

    /// A first start, which has reached the tip.
    async fn start(nodes: &[&MockNode]) -> Self {
        let mut following = Self::resume(nodes, Vec::new()).await;
        following.next().await;
        following
    }

    async fn next(&mut self) -> ChainUpdate {
        patiently(self.updates.next()).await.unwrap().unwrap()
    }

    /// The updates up to the one that makes `block` the head.
    async fn reach(&mut self, block: BlockNumHash) -> Vec<ChainUpdate> {
        let mut updates = vec![self.next().await];
        while updates.last().unwrap().head.hash != block.hash {
            updates.push(self.next().await);
        }
        updates
    }
}

/// A transfer of the wallet with this seed.
fn transfer(seed: u64, nonce: u64) -> Signed {
    Wallet::seeded(seed).sign(priced(nonce, 100))
}
