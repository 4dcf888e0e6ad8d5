//! The head is unhealthy, with its cause, whenever it stops following the chain.

use std::time::Duration;

use alloy_primitives::B256;
use serde_json::json;

use crate::*;

/// The health check's words once it fails after `fault`.
async fn cause(fault: impl FnOnce(&MockChain, &MockNode)) -> (String, Following, MockNode) {
    let (chain, node) = chain_and_node().await;
    chain.mine_empty(3);
    let following = Following::start(&[&node]).await;
    assert_eq!(following.source.health(), Ok(()));
    fault(&chain, &node);
    until(async || following.source.health().is_err()).await;
    (following.source.health().unwrap_err(), following, node)
}

async fn assert_cause(words: &str, fault: impl FnOnce(&MockChain, &MockNode)) {
    let (said, ..) = cause(fault).await;
    assert!(said.contains(words), "{said}");
}

// One test, so that its cases wait out the grace together.
#[tokio::test]
async fn each_way_of_freezing_the_head_is_named_and_a_quiet_chain_stays_healthy() {
    let (_chain, node) = chain_and_node().await;
    let quiet = Following::start(&[&node]).await;
    tokio::join!(
        throttling(),
        assert_cause("no upstream is answering", |_, node| node.set(|faults| faults.down = true)),
        assert_cause("stale", |_, node| node.stall(Duration::from_secs(600))),
        assert_cause("claims a height", |_, node| node.set(|faults| faults.overstates_height = 99)),
        assert_cause("still syncing", |_, node| {
            node.intercept(|method, _| {
                (method == "eth_syncing").then(|| json!({ "highestBlock": "0xfff" }))
            });
        }),
        assert_cause("does not link", |chain, _| {
            chain.edit_headers(|header| header.parent_hash = B256::repeat_byte(1));
            chain.mine(&[]);
        }),
        assert_cause("do not link", |chain, _| {
            // The tip links to its parent, and the break is further down.
            chain.edit_headers(|header| {
                if header.number == 5 {
                    header.parent_hash = B256::repeat_byte(1);
                }
            });
            chain.mine_empty(5);
        }),
    );
    assert_eq!(quiet.source.health(), Ok(()));
}

async fn throttling() {
    let (said, following, node) = cause(|_, node| node.throttle(Duration::from_secs(15))).await;
    assert!(said.contains("stale") && said.contains("throttling"), "{said}");
    let upstream = || following.source.upstreams().remove(0);
    assert_eq!(
        (upstream().up, upstream().last_error),
        (false, Some("it is throttling requests".into()))
    );

    node.throttle(Duration::ZERO);
    until(async || following.source.health().is_ok()).await;
    assert_eq!((upstream().up, upstream().last_error), (true, None));
}
