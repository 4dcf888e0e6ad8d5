//! A send hears the nodes' first answer, and is refused only if none can ever take it.

use futures_util::future::join_all;
use serde_json::json;

use crate::harness::*;

const NO_FUNDS: &str = "insufficient funds for gas * price + value";

/// With a `wait` of an hour, a reply shows that it did not come by the deadline.
async fn behind<const N: usize>(chain: &MockChain, wait: &str) -> (Daemon, [MockNode; N]) {
    let nodes = join_all((0..N).map(|_| MockNode::start(chain))).await;
    let setup = nodes.iter().fold(Setup::new().flags(&["--relay.wait", wait]), Setup::behind);
    let daemon = setup.start().await;
    daemon.ready().await;
    (daemon, nodes.try_into().ok().unwrap())
}

fn refuse(node: &MockNode, words: &str) {
    node.set(|faults| faults.refusal = Some(words.into()).filter(|it: &String| !it.is_empty()));
}

#[tokio::test]
async fn what_every_node_refuses_leaves_no_trace_and_the_version_before_it_stays() {
    let (chain, wallet) = (mock_chain(), funded(0));
    let (daemon, nodes) = behind::<2>(&chain, "1h").await;
    let [kept, refused, corrected] =
        [100, 200, 110].map(|percent| sign(&wallet, priced(0, percent)));
    daemon.send(&kept).await;
    until("both nodes to have it", async || nodes.iter().all(|node| submissions(node, &kept) == 1))
        .await;
    let mut socket = daemon.socket().await;
    socket.call("eth_subscribe", json!(["newPendingTransactions"])).await;

    nodes.iter().for_each(|node| refuse(node, NO_FUNDS));
    let error = daemon.try_send(&refused).await.unwrap_err();
    assert_eq!((error.code, &*error.message), (-32000, NO_FUNDS));
    assert_eq!(error.data, json!({ "reason": "upstream-refused", "hash": refused.hash }));
    assert_eq!(
        [daemon.state(refused.hash).await, daemon.state(kept.hash).await],
        ["unknown", "pending"]
    );

    nodes.iter().for_each(|node| refuse(node, ""));
    daemon.send(&corrected).await;
    assert_eq!(socket.notices(1).await, [json!(corrected.hash)]);
    let daemon = daemon.kill().await.start().await;
    chain.mine_empty(3);
    until("a repeat", async || submissions(&nodes[0], &corrected) > 1).await;
    assert_eq!(daemon.state(refused.hash).await, "unknown");
    assert_eq!(nodes.each_ref().map(|node| submissions(node, &refused)), [1, 1]);
}

#[tokio::test]
async fn any_doubt_keeps_the_transaction() {
    let chain = mock_chain();
    let (daemon, [strict, other]) = behind(&chain, "1h").await;
    refuse(&strict, NO_FUNDS);
    let doubts =
        ["", "txpool is full", "nonce too high", "max fee per gas less than block base fee", "no"];
    for (index, words) in doubts.into_iter().enumerate() {
        refuse(&other, words);
        daemon.send(&sign(&funded(index), transfer(0))).await;
    }

    // Nodes have seen these bytes, so they may be live.
    refuse(&other, NO_FUNDS);
    let known = sign(&funded(0), transfer(0));
    assert_eq!(daemon.try_send(&known).await.unwrap_err().message, "already known");
    // Nor does one wait that could not be mined next.
    daemon.send(&sign(&funded(8), transfer(5))).await;

    other.set(|faults| faults.down = true);
    daemon.loses_node(1).await;
    daemon.send(&sign(&funded(9), transfer(0))).await;
}

#[tokio::test]
async fn a_slow_node_delays_nothing_that_another_has_accepted_and_silence_keeps() {
    let chain = mock_chain();
    let (daemon, [_prompt, slow]) = behind(&chain, "1h").await;
    slow.set(|faults| faults.holds_send_replies = true);
    daemon.send_all(&transfers(&funded(0), 0..300)).await;

    let (daemon, [silent]) = behind(&chain, "50ms").await;
    silent.set(|faults| faults.holds_send_replies = true);
    daemon.send_all(&transfers(&funded(0), 0..300)).await;
    assert_eq!(daemon.counts().await, (300, 0));
}

#[tokio::test]
async fn while_it_waits_it_is_in_no_read_and_a_kill_keeps_it() {
    let (chain, raw) = (mock_chain(), sign(&funded(0), transfer(0)));
    let (daemon, [node]) = behind(&chain, "1h").await;
    node.set(|faults| faults.holds_send_replies = true);
    let unseen = async {
        until("the submission", async || submissions(&node, &raw) == 1).await;
        assert_eq!(
            (daemon.counts().await, daemon.state(raw.hash).await),
            ((0, 0), "unknown".into())
        );
        assert_eq!(daemon.call("eth_getTransactionByHash", [raw.hash]).await, json!(null));
        assert_eq!(daemon.nonce(funded(0).address()).await, 0);
    };
    tokio::select! {
        answer = daemon.try_send(&raw) => panic!("{answer:?}"),
        () = unseen => {}
    }
    assert_eq!(daemon.kill().await.start().await.state(raw.hash).await, "pending");
}

#[tokio::test]
async fn repeats_share_the_answer_and_a_rival_waits_for_it() {
    let (chain, wallet) = (mock_chain(), funded(0));
    let (daemon, [node]) = behind(&chain, "1h").await;
    let [first, rival] = [100, 101].map(|percent| sign(&wallet, priced(0, percent)));
    refuse(&node, NO_FUNDS);
    node.set(|faults| faults.holds_send_replies = true);
    let calls = [&first, &first, &rival].map(|raw| ("eth_sendRawTransaction", json!([raw.bytes])));
    let (answers, ()) = tokio::join!(daemon.batch(calls), async {
        until("the submission", async || submissions(&node, &first) == 1).await;
        assert_eq!(submissions(&node, &rival), 0);
        refuse(&node, "");
        node.set(|faults| faults.holds_send_replies = false);
    });
    let answers: Vec<_> = answers.into_iter().map(|it| it.map_err(|error| error.message)).collect();
    assert_eq!(answers, [Err(NO_FUNDS.into()), Err(NO_FUNDS.into()), Ok(json!(rival.hash))]);
    assert_eq!(submissions(&node, &first), 1);
}

#[tokio::test]
async fn what_no_node_ever_took_is_replaced_without_a_bump() {
    let chain = mock_chain();
    let (daemon, [node]) = behind(&chain, "0").await;
    for (index, words, needs_bump) in [(0, NO_FUNDS, false), (1, "txpool is full", true)] {
        let [stuck, cheaper] = [100, 90].map(|percent| sign(&funded(index), priced(0, percent)));
        refuse(&node, words);
        let late =
            daemon.try_call("eth_sendRawTransactionSync", (&stuck.bytes, "0x1")).await.unwrap_err();
        assert_eq!(late.code, 4);
        let shows_why = async || {
            let again = daemon.try_call("eth_sendRawTransactionSync", (&stuck.bytes, "0x1")).await;
            again.unwrap_err().message.contains(words)
        };
        until("the node's words in the time-out", shows_why).await;
        refuse(&node, "");
        assert_eq!(daemon.try_send(&cheaper).await.is_err(), needs_bump, "{words}");
    }
    until("the log's line", async || daemon.setup.log().contains("every upstream refuses")).await;
    assert_eq!(daemon.setup.log().matches("every upstream refuses").count(), 1);
}

#[tokio::test]
async fn a_send_that_was_kept_despite_a_refusal_is_replaced_at_once_without_a_bump() {
    let chain = mock_chain();
    let (daemon, [node]) = behind(&chain, "1h").await;
    for (index, words, needs_bump) in [(0, "no", false), (1, "txpool is full", true)] {
        let [kept, cheaper] = [100, 90].map(|percent| sign(&funded(index), priced(0, percent)));
        refuse(&node, words);
        daemon.send(&kept).await;
        refuse(&node, "");
        assert_eq!(daemon.try_send(&cheaper).await.is_err(), needs_bump, "{words}");
    }
    until("the log's line", async || daemon.setup.log().contains("every upstream refuses")).await;
}

#[tokio::test]
async fn nonces_that_went_straight_to_a_node_are_counted_and_are_no_gap() {
    let (chain, wallet) = (mock_chain(), funded(0));
    let (daemon, [node]) = behind(&chain, "1h").await;
    let raws = transfers(&wallet, 0..3);
    let address = json!(wallet.address());
    node.intercept(move |method, params| {
        (method == "eth_getTransactionCount" && params == [address.clone(), json!("pending")])
            .then(|| json!("0x2"))
    });
    assert_eq!(daemon.nonce(wallet.address()).await, 2);
    refuse(&node, NO_FUNDS);
    let refused = daemon.try_send(&sign(&wallet, priced(2, 200))).await;
    assert_eq!(refused.unwrap_err().data["reason"], "upstream-refused");
    refuse(&node, "");
    daemon.send(&raws[2]).await;
    assert_eq!(daemon.nonce(wallet.address()).await, 3);
    assert_eq!(daemon.call("txpool_accountStatus", [wallet.address()]).await["gaps"], json!([]));
    assert_eq!(daemon.status(raws[2].hash).await["missingNonce"], json!(null));
    // The node's figure is no ground for refusing.
    daemon.send(&raws[0]).await;
}

#[tokio::test]
async fn a_remembered_sender_is_accepted_through_an_outage_and_an_unknown_one_is_told_to_retry() {
    let (chain, wallet) = (mock_chain(), funded(0));
    let (daemon, [node]) = behind(&chain, "1h").await;
    let raws = transfers(&wallet, 0..2);
    daemon.send(&raws[0]).await;
    chain.mine(&block_of(&[&raws[0]]));
    daemon.reaches(&raws[0], "mined").await;
    node.set(|faults| faults.down = true);
    until("the loss of the node", async || !daemon.is_ready().await).await;

    daemon.send(&raws[1]).await;
    let unknown = daemon.try_send(&sign(&funded(1), transfer(0))).await;
    assert_eq!(unknown.unwrap_err().data["reason"], "chain-unavailable");
    chain.mine(&block_of(&[&raws[1]]));
    node.set(|faults| faults.down = false);
    daemon.reaches(&raws[1], "mined").await;
}
