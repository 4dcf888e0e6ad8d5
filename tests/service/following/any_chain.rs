//! Behind nodes that prune, throttle, index, reset, or serve blocks that cannot be verified.

use std::time::Duration;

use alloy_primitives::{B256, U256};
use pool_core::Account;
use serde_json::json;

use super::pool_of_many_senders;
use crate::harness::*;

#[tokio::test]
async fn a_chain_that_changes_its_format_is_followed_and_that_is_said_once() {
    for flags in [&[][..], &["--upstream.trust"]] {
        let chain = mock_chain();
        let node = MockNode::start(&chain).await;
        let daemon = Setup::new().behind(&node).flags(flags).start().await;
        daemon.ready().await;
        node.set(|faults| faults.foreign_blocks = true);
        for raw in transfers(&funded(0), 0..3) {
            daemon.send(&raw).await;
            chain.mine(&block_of(&[&raw]));
            daemon.reaches(&raw, "mined").await;
        }
        let said = daemon.stop().await.log().matches("followed by their links").count();
        assert_eq!(said, usize::from(flags.is_empty()));
    }
}

#[tokio::test]
async fn what_was_mined_before_a_long_downtime_stays_mined_though_its_block_is_pruned() {
    let (chain, raws) = (mock_chain(), transfers(&funded(0), 0..2));
    let node = MockNode::start(&chain).await;
    let daemon = Setup::new().behind(&node).start().await;
    daemon.send_all(&raws).await;
    chain.mine(&block_of(&[&raws[0]]));
    daemon.reaches(&raws[0], "mined").await;
    let setup = daemon.stop().await;

    chain.mine(&block_of(&[&raws[1]]));
    chain.mine_empty(10_100);
    node.set(|faults| (faults.pruned_below, faults.indexed_from) = (10_000, 10_000));
    let daemon = setup.start().await;
    daemon.synced_with(&chain).await;
    until("a lookup", async || node.count("eth_getTransactionReceipt") > 2).await;
    assert_eq!(daemon.state(raws[0].hash).await, "mined");
    assert_ne!(daemon.state(raws[1].hash).await, "dropped");

    node.set(|faults| faults.indexed_from = 0);
    daemon.reaches(&raws[1], "mined").await;
}

#[tokio::test]
async fn heads_go_on_while_receipts_fail_and_the_outcome_waits_for_them() {
    let (chain, wallet) = (mock_chain(), funded(0));
    let node = MockNode::start(&chain).await;
    let daemon = Setup::new().behind(&node).start().await;
    let raw = sign(&wallet, transfer(0));
    daemon.send(&raw).await;

    let indexing = json!({ "code": -32000, "message": "transaction indexing is in progress" });
    node.set(|faults| faults.scripted = vec![("eth_getTransactionReceipt", Err(indexing))]);
    // Verified blocks would settle it without receipts.
    node.set(|faults| faults.foreign_blocks = true);
    node.stall(Duration::from_millis(200));
    let authorization = wallet.authorize(funded(2).address(), 0);
    chain.mine(&[funded(1).sign(set_code(transfer(0), vec![authorization]))]);
    chain.set_account(
        wallet.address(),
        Account { nonce: 1, balance: U256::from(ETHER), delegated: true },
    );
    for _ in 0..3 {
        chain.mine_empty(1);
        daemon.synced_with(&chain).await;
    }
    assert_ne!(daemon.state(raw.hash).await, "dropped");

    node.set(|faults| faults.scripted.clear());
    daemon.reaches(&raw, "dropped").await;
}

#[tokio::test]
async fn a_node_that_answers_from_a_later_state_gets_nothing_called_dropped() {
    let (chain, wallet) = (mock_chain(), funded(0));
    let node = MockNode::start(&chain).await;
    let daemon = Setup::new().behind(&node).start().await;
    let raws = transfers(&wallet, 0..2);
    daemon.send_all(&raws).await;

    let later = json!({ "nonce": "0x2", "balance": U256::from(ETHER), "code": "0x" });
    let nonce = ("eth_getTransactionCount", Ok(later["nonce"].clone()));
    let (hash, receipt) =
        (json!(raws[1].hash), json!({ "blockNumber": "0x2", "blockHash": B256::ZERO }));
    node.intercept(move |_, params| (params.first() == Some(&hash)).then(|| receipt.clone()));
    node.set(|faults| faults.scripted = vec![("eth_getAccountInfo", Ok(later)), nonce]);
    chain.mine(&block_of(&[&raws[0]]));
    until("the later state", async || daemon.counts().await == (0, 0)).await;
    let status = daemon.status(raws[1].hash).await;
    assert_eq!([&status["state"], &status["reason"]], ["pending", "outcome-unknown"]);

    node.intercept(|_, _| None);
    chain.mine(&block_of(&[&raws[1]]));
    daemon.reaches(&raws[1], "mined").await;
}

#[tokio::test]
async fn a_node_that_throttles_everything_ends_readiness_with_that_cause() {
    let node = MockNode::start(&mock_chain()).await;
    let daemon = Daemon::start(&["--upstream", node.http_url().as_str()]).await;
    daemon.ready().await;
    node.throttle(Duration::from_secs(100));
    until("unreadiness", async || !daemon.is_ready().await).await;
    let said = daemon.get("/readyz").await.text;
    assert!(said.contains("throttling"), "{said}");
    let up = format!("txpool_upstream_up{{upstream=\"http://{}\"}}", node.http_url().authority());
    assert_eq!(daemon.metric(&up).await, Some(0.0));
}

#[tokio::test]
async fn a_final_block_that_is_gone_takes_its_status_with_it_and_is_logged_as_an_error() {
    let (chain, raw) = (mock_chain(), sign(&funded(0), transfer(0)));
    let node = MockNode::start(&chain).await;
    let daemon = Setup::new().behind(&node).start().await;
    daemon.send(&raw).await;
    chain.mine(&block_of(&[&raw]));
    chain.finalize(2);
    chain.mine_empty(2);
    until("finality", async || daemon.status(raw.hash).await["final"] == true).await;

    chain.finalize(0);
    chain.reorg(3, &[vec![]]);
    until("a correction", async || daemon.state(raw.hash).await != "mined").await;
    let log = daemon.stop().await.log();
    assert!(
        log.lines().any(|it| it.contains("ERROR") && it.contains("final blocks were reverted"))
    );
}

#[tokio::test]
async fn a_burst_of_blocks_and_a_catch_up_read_only_the_senders_in_them() {
    let chain = mock_chain();
    let node = MockNode::start(&chain).await;
    let (daemon, raws) = pool_of_many_senders(&chain, &node).await;

    let before = node.count("eth_getAccountInfo");
    for (raw, blocks) in raws.iter().zip([20, 600]) {
        chain.mine(&block_of(&[raw]));
        chain.mine_empty(blocks);
        daemon.synced_with(&chain).await;
        daemon.reaches(raw, "mined").await;
    }
    assert!(node.count("eth_getAccountInfo") - before < 10, "{:?}", node.calls());
}

#[tokio::test]
async fn an_operator_can_finalize_by_depth_where_the_tag_stalls() {
    let (chain, raw) = (mock_chain(), sign(&funded(0), transfer(0)));
    let node = MockNode::start(&chain).await;
    chain.finalize(0);
    let daemon = Setup::new().behind(&node).flags(&["--finality.depth=10"]).start().await;
    daemon.send(&raw).await;
    chain.mine(&block_of(&[&raw]));
    chain.mine_empty(299);
    daemon.synced_with(&chain).await;
    assert_eq!(daemon.status(raw.hash).await["final"], false, "it is not an hour old");
    chain.mine_empty(1);
    until("finality", async || daemon.status(raw.hash).await["final"] == true).await;
}

#[tokio::test]
async fn in_a_catch_up_the_latest_nonce_is_that_of_the_head_shown() {
    let (chain, wallet) = (mock_chain(), funded(0));
    let node = MockNode::start(&chain).await;
    let daemon = Setup::new().behind(&node).start().await;
    daemon.ready().await;
    let setup = daemon.stop().await;

    transfers(&wallet, 0..9).iter().for_each(|raw| _ = chain.mine(&block_of(&[raw])));
    node.intercept(|_, params| (params == [json!("0x5"), json!(true)]).then(|| json!({})));
    let daemon = setup.start().await;
    until("block 3", async || daemon.call("eth_blockNumber", [(); 0]).await == "0x3").await;
    assert!(daemon.call("eth_syncing", [(); 0]).await.is_object());
    assert_eq!(daemon.call("eth_getTransactionCount", (wallet.address(), "latest")).await, "0x3");
    assert_eq!(daemon.nonce(wallet.address()).await, 9);
}
