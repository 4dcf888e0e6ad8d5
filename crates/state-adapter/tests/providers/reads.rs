//! Accounts, pending nonces and pending transactions, from nodes that lack one thing or another.

use std::sync::Arc;
use std::time::Duration;

use alloy_eips::BlockNumHash;
use alloy_primitives::{Address, B256, U256};
use futures_util::StreamExt;
use pool_core::Account;
use pool_core::testing::{Wallet, transfer};
use serde_json::json;
use state_adapter::{ChainSource, Priority};

use crate::fixture::*;

const SENDER: Address = Address::repeat_byte(1);

#[tokio::test]
async fn a_node_that_takes_no_block_hash_is_asked_by_number_but_not_for_another_branch() {
    let (chain, node) = chain_and_node().await;
    let account = Account { nonce: 3, balance: U256::from(5), delegated: false };
    chain.set_account(SENDER, account);
    node.set(|faults| faults.lacks_eip1898 = true);
    let source = source(&[node.http_url()]).await;
    let read = async |at| source.accounts(&[SENDER], at, Priority::Essential).await;
    assert_eq!(read(chain.head()).await, Ok(vec![account]));
    assert!(read(BlockNumHash::new(0, B256::repeat_byte(9))).await.is_err());
}

#[tokio::test]
async fn an_empty_account_is_read_once_a_block_unless_the_node_can_fund_it_without_one() {
    for (version, reads) in [("Geth/v1.17.0", 1), ("anvil/v1.7.0", 2)] {
        let (chain, node) = chain_and_node().await;
        node.set(|faults| faults.scripted = vec![("web3_clientVersion", Ok(json!(version)))]);
        let source = source(&[node.http_url()]).await;
        for _ in 0..2 {
            source.accounts(&[SENDER], chain.head(), Priority::Sheddable).await.unwrap();
        }
        assert_eq!(node.count("eth_getAccountInfo"), reads, "{version}");
    }
}

#[tokio::test]
async fn the_pending_nonce_is_fresh_and_only_from_nodes_that_have_the_block() {
    let (chain, node) = chain_and_node().await;
    let (lagging, stalled) = (MockNode::start(&chain).await, MockNode::start(&chain).await);
    let head = chain.mine_empty(2);
    let count = |nonce| vec![("eth_getTransactionCount", Ok(json!(nonce)))];
    lagging.set(|faults| (faults.lag, faults.scripted) = (1, count("0x9")));
    let source = source(&[stalled.http_url(), lagging.http_url(), node.http_url()]).await;
    stalled.stall(Duration::from_secs(600));
    for (text, nonce) in [("0x1", 1), ("0x2", 2)] {
        node.set(|faults| faults.scripted = count(text));
        // A loaded machine may miss the time limit.
        until(async || {
            let told = source.pending_nonce(SENDER, head).await;
            told.inspect(|told| assert_eq!(*told, nonce)).is_some()
        })
        .await;
    }
    node.stall(Duration::from_secs(600));
    assert_eq!(source.pending_nonce(SENDER, head).await, None);
}

#[tokio::test]
async fn the_mirror_goes_on_without_a_pool_that_is_too_large_to_read() {
    let (chain, node) = chain_and_node().await;
    node.set(|faults| faults.huge_pool = true);
    let source = source(&[node.ws_url()]).await;
    let mut mirror = source.mirror(Arc::new(|_| false));
    let subscriptions = || {
        let calls = node.calls();
        calls.iter().filter(|call| call.params.contains(&json!("newPendingTransactions"))).count()
    };
    let mut nonces = 0..;
    until(async || {
        chain.announce(&[Wallet::seeded(1).sign(transfer(nonces.next().unwrap()))]);
        let next = tokio::time::timeout(Duration::from_millis(100), mirror.next()).await;
        next.is_ok() && subscriptions() > 1
    })
    .await;
    assert!(node.count("txpool_content") <= 2);
}
