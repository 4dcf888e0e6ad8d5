//! The next block's fees on chains that do not price gas as Ethereum does.

use futures_util::StreamExt;
use pool_core::Fees;
use serde_json::json;
use state_adapter::ChainSource;

use crate::fixture::*;

/// A chain whose base fee stays at 100,000,000 although its blocks are empty.
async fn rollup() -> (MockChain, MockNode) {
    let (chain, node) = chain_and_node().await;
    chain
        .edit_headers(|header| (header.gas_used, header.base_fee_per_gas) = (0, Some(100_000_000)));
    chain.mine_empty(2);
    (chain, node)
}

#[tokio::test]
async fn the_node_names_the_next_fees() {
    let (_chain, node) = rollup().await;
    let history = json!({
        "oldestBlock": "0x2", "baseFeePerGas": ["0x1", "0x7"], "baseFeePerBlobGas": ["0x1", "0x9"],
    });
    node.set(|faults| faults.scripted = vec![("eth_feeHistory", Ok(history))]);
    // A loaded machine may miss the time limit.
    until(async || {
        let first = source(&[node.ws_url()]).await.follow(Vec::new()).next().await;
        first.unwrap().unwrap().head.fees == Fees { base: 7, blob: 9 }
    })
    .await;
}

#[tokio::test]
async fn without_an_answer_the_heads_own_base_fee_stands_and_the_node_is_left_alone() {
    let (chain, node) = rollup().await;
    let mut updates = source(&[node.ws_url()]).await.follow(Vec::new());
    while chain.head().number < 6 {
        let head = patiently(updates.next()).await.unwrap().unwrap().head;
        assert_eq!(head.fees, Fees { base: 100_000_000, blob: 1 });
        if head.number == chain.head().number {
            chain.mine(&[]);
        }
    }
    assert_eq!(node.count("eth_feeHistory"), 1);
}
