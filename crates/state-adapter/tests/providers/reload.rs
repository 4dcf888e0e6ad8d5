//! Exchanging upstreams while running.

use std::sync::Arc;
use std::time::Duration;

use alloy_primitives::Address;
use futures_util::StreamExt;
use pool_core::testing::{Wallet, transfer};
use state_adapter::upstream::{Endpoint, Role};
use state_adapter::{Answer, ChainSource, Priority};

use crate::fixture::*;

fn full(node: &MockNode) -> Endpoint {
    Endpoint::new(node.ws_url(), Role::Full)
}

#[tokio::test]
async fn calls_under_way_finish_and_heads_and_the_mirror_move_to_the_new_upstream() {
    let (chain, old) = chain_and_node().await;
    let new = MockNode::start(&chain).await;
    let source = source(&[old.ws_url()]).await;
    let (mut updates, mut mirror) =
        (source.clone().follow(Vec::new()), source.clone().mirror(Arc::new(|_| false)));
    updates.next().await.unwrap().unwrap();
    let mut submitters = source.submitters();

    let prepared = source.prepare(vec![full(&new)]).await.unwrap();
    assert!(!submitters.has_changed().unwrap());
    old.stall(Duration::from_millis(200));
    let raws = raws(&[0]);
    let (answers, ()) = tokio::join!(submit(&source, &raws), async { source.apply(prepared) });
    assert_eq!((answers, old.received()), (vec![Answer::Accepted], raws));
    assert!(submitters.borrow_and_update()[0].name().ends_with(new.ws_url().authority()));

    old.set(|faults| faults.down = true);
    let head = chain.mine(&[]);
    while patiently(updates.next()).await.unwrap().unwrap().head.hash != head.hash {}
    source.accounts(&[Address::ZERO], head, Priority::Essential).await.unwrap();
    let pending = Wallet::seeded(2).sign(transfer(0));
    chain.announce(std::slice::from_ref(&pending));
    assert_eq!(patiently(mirror.next()).await, Some(vec![pending]));
}

#[tokio::test]
async fn an_unchanged_upstream_keeps_its_connection_and_a_rotated_key_its_name() {
    let (chain, kept) = chain_and_node().await;
    let rotated = MockNode::start(&chain).await;
    let source = source(&[kept.ws_url(), rotated.ws_url()]).await;
    let before = source.submitters().borrow().clone();

    rotated.set(|faults| faults.authorization = Some("Bearer new".into()));
    let mut with_key = full(&rotated);
    with_key.add_header(&"127.0.0.1 Authorization: Bearer new".parse().unwrap());
    source.apply(source.prepare(vec![with_key, full(&kept)]).await.unwrap());
    let after = source.submitters().borrow().clone();
    assert!(Arc::ptr_eq(&before[0], &after[1]) && !Arc::ptr_eq(&before[1], &after[0]));
    assert_eq!((before[1].name(), kept.count("eth_subscribe")), (after[0].name(), 1));
    assert_eq!(submit(&source, &raws(&[0])).await, [Answer::Accepted]);
}

#[tokio::test]
async fn a_set_that_could_not_serve_is_refused_and_changes_nothing() {
    let (chain, node) = chain_and_node().await;
    let (locked, foreign) =
        (MockNode::start(&chain).await, MockNode::start(&MockChain::new(5)).await);
    locked.set(|faults| faults.authorization = Some("Bearer other".into()));
    let source = source(&[node.ws_url()]).await;
    for (endpoints, cause) in [
        (vec![full(&locked)], "401"),
        (vec![full(&foreign)], "serves chain 5"),
        (vec![Endpoint::new(node.ws_url(), Role::ReadOnly)], "no upstream to send to"),
    ] {
        let error = source.prepare(endpoints).await.err().unwrap().to_string();
        assert!(error.contains(cause), "{error}");
    }
    assert_eq!(submit(&source, &raws(&[0])).await, [Answer::Accepted]);
    assert_eq!(node.received().len(), 1);
}
