//! Mock nodes for the service to stand in front of.

use alloy_primitives::U256;
use pool_core::Account;
use pool_core::testing::CHAIN_ID;
pub(crate) use test_support::{MockChain, MockNode};

use super::{Client, ETHER, Raw, Setup, Wallet, funded, quantity, until};

/// A chain on which the ten development accounts have 100 ether each.
pub(crate) fn mock_chain() -> MockChain {
    let chain = MockChain::new(CHAIN_ID);
    (0..10).for_each(|index| fund(&chain, &funded(index), 100 * ETHER));
    chain
}

/// Gives `wallet` this balance and nonce 0, from the head on.
pub(crate) fn fund(chain: &MockChain, wallet: &Wallet, wei: u128) {
    chain.set_account(wallet.address(), Account { balance: U256::from(wei), ..Account::default() });
}

pub(crate) fn block_of(raws: &[&Raw]) -> Vec<pool_core::Signed> {
    raws.iter().map(|raw| raw.signed.clone()).collect()
}

/// How often `node` has been sent `raw`.
pub(crate) fn submissions(node: &MockNode, raw: &Raw) -> usize {
    node.received().iter().filter(|received| **received == raw.bytes).count()
}

impl Setup {
    /// Follows `node` over a WebSocket.
    pub(crate) fn behind(self, node: &MockNode) -> Self {
        self.flags(&["--upstream", node.ws_url().as_str()])
    }
}

impl Client {
    /// Waits until the service has applied the head of `chain`, as far as its height tells.
    pub(crate) async fn synced_with(&self, chain: &MockChain) {
        let height = async || quantity(&self.call("eth_blockNumber", [(); 0]).await);
        until("the chain's head", async || height().await == chain.head().number).await;
        self.ready().await;
    }

    /// Waits until the node at `index` of the upstreams counts as down.
    pub(crate) async fn loses_node(&self, index: usize) {
        let is_down =
            async || self.call("txpool_health", [(); 0]).await["upstreams"][index]["up"] == false;
        until("the loss of a node", is_down).await;
    }
}
