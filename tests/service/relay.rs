//! What goes out to the upstreams, and what `--mirror` takes in from them.

use std::time::Duration;

use serde_json::json;

use crate::harness::*;

#[tokio::test]
async fn every_upstream_hears_of_a_send_whatever_the_others_do() {
    let (chain, wallet) = (mock_chain(), funded(0));
    let [good, refusing, stalled] = [
        MockNode::start(&chain).await,
        MockNode::start(&chain).await,
        MockNode::start(&chain).await,
    ];
    let daemon = Setup::new().behind(&good).behind(&refusing).behind(&stalled).start().await;
    refusing.set(|faults| faults.refusal = Some("txpool is full".into()));
    stalled.stall(Duration::from_secs(600));

    let raws = [2, 0, 7].map(|nonce| sign(&wallet, transfer(nonce)));
    daemon.send_all(&raws).await;
    assert!(daemon.try_send(&sign(&wallet, priced(0, 105))).await.is_err());
    let last = sign(&wallet, transfer(9));
    daemon.send(&last).await;
    let deliveries = async || daemon.status(last.hash).await["deliveries"].take();
    until("two answers", async || deliveries().await[1].is_object()).await;

    let in_nonce_order = [&raws[1], &raws[0], &raws[2], &last].map(|raw| raw.bytes.clone());
    assert_eq!(good.received(), in_nonce_order);
    let deliveries = deliveries().await;
    let mut answers = [0, 1].map(|at| json!([deliveries[at]["outcome"], deliveries[at]["error"]]));
    answers.sort_by_key(ToString::to_string);
    assert_eq!(answers, [json!(["accepted", null]), json!(["refused", "txpool is full"])]);
}

#[tokio::test]
async fn the_newest_of_a_nonce_is_submitted_again_while_blocks_pass_and_after_a_reconnect() {
    let (chain, wallet) = (mock_chain(), funded(0));
    let node = MockNode::start(&chain).await;
    let daemon = Setup::new().behind(&node).start().await;
    let (old, new) = (sign(&wallet, transfer(0)), sign(&wallet, priced(0, 110)));
    daemon.send(&old).await;
    until("the first submission", async || submissions(&node, &old) == 1).await;
    daemon.send(&new).await;
    until("its replacement", async || submissions(&node, &new) == 1).await;

    chain.mine_empty(2);
    until("a submission after two blocks", async || submissions(&node, &new) == 2).await;
    node.set(|faults| faults.down = true);
    until("the loss of the node", async || !daemon.is_ready().await).await;
    node.set(|faults| faults.down = false);
    until("a submission after the reconnect", async || submissions(&node, &new) > 2).await;
    assert_eq!(submissions(&node, &old), 1);
    let accepted = async || daemon.status(new.hash).await["deliveries"][0]["outcome"] == "accepted";
    until("`already known` to count as success", accepted).await;
}

#[tokio::test]
async fn the_mirror_takes_in_each_transaction_once_by_whatever_the_node_supports() {
    for (url, hashes_only) in [
        (MockNode::ws_url as fn(&MockNode) -> _, false),
        (MockNode::ws_url, true),
        (MockNode::http_url, false),
        (MockNode::http_url, true),
    ] {
        let chain = mock_chain();
        let (node, twin) = (MockNode::start(&chain).await, MockNode::start(&chain).await);
        node.set(|faults| faults.hashes_only = hashes_only);
        twin.set(|faults| faults.hashes_only = hashes_only);
        let raws = transfers(&funded(0), 0..3);
        chain.announce(&block_of(&[&raws[0]]));
        let urls = format!("{},{}", url(&node), url(&twin));
        let daemon = Daemon::start(&["--upstream", &urls, "--mirror"]).await;
        daemon.reaches(&raws[0], "pending").await;
        daemon.send(&raws[0]).await;

        let mut socket = daemon.socket().await;
        socket.call("eth_subscribe", json!(["newPendingTransactions"])).await;
        for raw in &raws[1..] {
            chain.announce(&block_of(&[raw]));
            assert_eq!(socket.notices(1).await, [json!(raw.hash)]);
        }
        until("the relay of the one that was sent", async || submissions(&node, &raws[0]) > 0)
            .await;
        assert_eq!(submissions(&node, &raws[1]), 0);
    }
}

#[tokio::test]
async fn what_was_mirrored_expires_though_it_is_pending() {
    let (chain, raw) = (mock_chain(), sign(&funded(0), transfer(0)));
    let node = MockNode::start(&chain).await;
    chain.announce(&block_of(&[&raw]));
    let daemon =
        Setup::new().behind(&node).flags(&["--mirror", "--txpool.lifetime=1"]).start().await;
    daemon.reaches(&raw, "dropped").await;
    assert_eq!(daemon.status(raw.hash).await["reason"], "expired");
}
