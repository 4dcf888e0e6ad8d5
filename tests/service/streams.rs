//! Subscriptions, filters and pages: nothing missed, nothing repeated.

use std::collections::HashSet;

use alloy_consensus::TxEip1559;
use alloy_primitives::{Address, TxKind, bytes};
use serde_json::{Value, json};
use tokio::io::AsyncReadExt;

use crate::harness::*;
use crate::limits::{begin, send_large};

fn hashes(raws: &[Raw]) -> Vec<Value> {
    raws.iter().map(|raw| json!(raw.hash)).collect()
}

#[tokio::test]
async fn a_subscriber_that_resumes_sees_each_event_once_and_in_order() {
    let daemon = Daemon::start(&[]).await;
    let raws = transfers(&funded(0), 0..60);
    let (mut seen, mut options) = (Vec::new(), json!({}));
    for part in raws.chunks(20) {
        let mut socket = daemon.socket().await;
        socket.call("txpool_subscribe", json!(["events", options])).await;
        daemon.send_all(part).await;
        seen.extend(socket.notices(if seen.len() < 30 { 15 } else { 30 }).await);
        options["after"] = seen.last().unwrap()["cursor"].clone();
    }
    assert_eq!(Vec::from_iter(seen.iter().map(|event| event["hash"].clone())), hashes(&raws));

    let daemon = daemon.stop().await.start().await;
    let (mut socket, last) = (daemon.socket().await, sign(&funded(0), transfer(60)));
    socket.call("txpool_subscribe", json!(["events", options])).await;
    daemon.send(&last).await;
    assert_eq!(socket.notices(1).await[0]["hash"], json!(last.hash));
}

#[tokio::test]
async fn events_are_filtered_by_sender_recipient_and_state() {
    let (daemon, watched) = (Daemon::start(&[]).await, Address::repeat_byte(0xbb));
    let paying = |nonce| TxEip1559 { to: watched.into(), ..transfer(nonce) };
    let mut socket = daemon.socket().await;
    let filter = json!({
        "from": [funded(0).address()], "to": [watched], "states": ["mined"], "full": true,
    });
    socket.call("txpool_subscribe", json!(["events", filter])).await;
    let wanted = sign(&funded(0), paying(1));
    let others = [sign(&funded(1), paying(0)), sign(&funded(0), transfer(0))];
    daemon.send_all(&others).await;
    daemon.send(&wanted).await;
    daemon.mine().await;

    let event = socket.notices(1).await.remove(0);
    assert_eq!(
        (&event["state"], &event["transaction"]["hash"]),
        (&json!("mined"), &json!(wanted.hash))
    );
}

#[tokio::test]
async fn a_subscriber_that_never_reads_is_told_and_holds_up_nobody() {
    let daemon = Daemon::start(&["--rpc.event-buffer=4MiB"]).await;
    let [mut deaf, mut prompt] = [daemon.socket().await, daemon.socket().await];
    for _ in 0..8 {
        deaf.call("eth_subscribe", json!(["newPendingTransactions", true])).await;
    }
    prompt.call("eth_subscribe", json!(["newPendingTransactions"])).await;
    let filter = daemon.call("eth_newPendingTransactionFilter", [(); 0]).await;
    for raws in transfers(&funded(0), 0..8000).chunks(1000) {
        daemon.send_all(raws).await;
        assert_eq!(prompt.notices(raws.len()).await, hashes(raws));
    }

    let told = loop {
        if let Err(error) = deaf.try_notice().await {
            break error;
        }
    };
    assert_eq!((&told.data["reason"], deaf.read().await), (&json!("cursor-too-old"), None));
    let polled = daemon.try_call("eth_getFilterChanges", [filter]).await;
    assert_eq!(polled.unwrap_err().data["reason"], "cursor-too-old");
}

#[tokio::test]
async fn filters_and_the_log_subscription_tell_what_is_new_since_the_last_time() {
    let daemon = Daemon::start(&[]).await;
    let mut socket = daemon.socket().await;
    socket.call("eth_subscribe", json!(["logs", {}])).await;
    let pending = daemon.call("eth_newPendingTransactionFilter", [(); 0]).await;
    let blocks = daemon.call("eth_newBlockFilter", [(); 0]).await;
    let logs = daemon.call("eth_newFilter", json!([{}])).await;
    let elsewhere = daemon.call("eth_newFilter", json!([{ "address": Address::ZERO }])).await;
    // PUSH0 PUSH0 LOG0
    let input = bytes!("5f5fa0");
    let raw =
        sign(&funded(0), TxEip1559 { to: TxKind::Create, gas_limit: 60_000, input, ..transfer(0) });
    daemon.send(&raw).await;
    daemon.mine().await;

    let receipt = daemon.call("eth_getTransactionReceipt", [raw.hash]).await;
    assert_eq!(json!(socket.notices(1).await), receipt["logs"]);
    for (filter, changes) in [
        (pending, json!([raw.hash])),
        (blocks, json!([receipt["blockHash"]])),
        (logs, receipt["logs"].clone()),
        (elsewhere, json!([])),
    ] {
        let poll = async || daemon.try_call("eth_getFilterChanges", [&filter]).await;
        assert_eq!((poll().await, poll().await), (Ok(changes), Ok(json!([]))));
        assert_eq!(daemon.call("eth_uninstallFilter", [&filter]).await, true);
        assert_eq!(poll().await.unwrap_err().message, "filter not found");
    }
}

#[tokio::test]
async fn logs_that_a_reorg_takes_away_are_sent_again_as_removed() {
    let (chain, raw) = (mock_chain(), sign(&funded(0), transfer(0)));
    let node = MockNode::start(&chain).await;
    let daemon = Setup::new().behind(&node).start().await;
    daemon.send(&raw).await;
    let mut socket = daemon.socket().await;
    socket.call("eth_subscribe", json!(["logs", {}])).await;

    chain.mine(&block_of(&[&raw]));
    let mut log = socket.notices(1).await.remove(0);
    assert_eq!((&log["transactionHash"], &log["removed"]), (&json!(raw.hash), &json!(false)));
    chain.reorg(1, &[vec![], vec![]]);
    log["removed"] = true.into();
    assert_eq!(socket.notices(1).await, [log]);
}

#[tokio::test]
async fn paging_while_others_write_misses_and_repeats_nothing() {
    let daemon = Daemon::start(&[]).await;
    let staying: Vec<_> = (0..10).flat_map(|index| transfers(&funded(index), 100..120)).collect();
    daemon.send_all(&staying).await;

    let (mut query, mut seen) = (json!({ "limit": 7, "hashesOnly": true }), HashSet::new());
    for turn in 0.. {
        let page = daemon.call("txpool_query", [&query]).await;
        for hash in page["transactions"].as_array().unwrap() {
            assert!(seen.insert(hash.clone()));
        }
        if page["next"].is_null() {
            break;
        }
        query["cursor"] = page["next"].clone();
        daemon.send(&sign(&funded(turn % 10), transfer(turn as u64 / 10))).await;
        if turn % 4 == 0 {
            daemon.mine().await;
        }
    }
    assert!(hashes(&staying).iter().all(|hash| seen.contains(hash)));
}

#[tokio::test]
async fn pages_are_filtered_and_the_best_fit_their_gas() {
    let (daemon, other) = (Daemon::start(&[]).await, Address::repeat_byte(0xbb));
    let large = sign(&funded(0), TxEip1559 { gas_limit: 50_000, ..priced(0, 300) });
    let small = sign(&funded(1), TxEip1559 { to: other.into(), ..priced(0, 200) });
    let queued = sign(&funded(1), priced(5, 900));
    daemon.send_all(&[small.clone(), large.clone(), queued.clone()]).await;

    let listed =
        |list: &Value| Vec::from_iter(list.as_array().unwrap().iter().map(|tx| tx["hash"].clone()));
    for (query, expected) in [
        (json!({ "from": [funded(1).address()] }), vec![small.clone(), queued.clone()]),
        (json!({ "to": [other] }), vec![small.clone()]),
        (json!({ "states": ["queued"] }), vec![queued]),
    ] {
        assert_eq!(
            listed(&daemon.call("txpool_query", [query]).await["transactions"]),
            hashes(&expected)
        );
    }
    for (options, expected) in [
        (json!({}), vec![large.clone(), small.clone()]),
        (json!({ "limit": "0x1" }), vec![large]),
        (json!({ "gasLimit": 49_999 }), vec![small]),
    ] {
        assert_eq!(listed(&daemon.call("txpool_best", [options]).await), hashes(&expected));
    }
}

#[tokio::test]
async fn a_filter_loses_nothing_to_a_full_batch_or_to_a_reply_that_is_not_read() {
    let daemon = Daemon::start(&["--rpc.batch-response-max-size=15MB"]).await;
    let filter = json!([daemon.call("eth_newPendingTransactionFilter", [true]).await]);
    let raws = send_large(&daemon, 100).await;

    let poll = request(1, "eth_getFilterChanges", &filter).to_string();
    let mut unread = begin(&daemon, poll.len(), &poll).await;
    unread.read_u8().await.unwrap();
    drop(unread);
    let mut seen = Vec::new();
    until("every transaction", async || {
        let polls = daemon.batch(vec![("eth_getFilterChanges", filter.clone()); 3]).await;
        for changes in polls.into_iter().flatten() {
            seen.extend(changes.as_array().unwrap().iter().map(|tx| tx["hash"].clone()));
        }
        seen.len() >= raws.len()
    })
    .await;
    // A poll can overtake the hang-up, and so the return of what that had taken.
    assert_eq!(seen.len(), raws.len());
    assert_eq!(HashSet::<_>::from_iter(seen), HashSet::from_iter(hashes(&raws)));
}
