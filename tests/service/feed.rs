//! The stored feed: no gap and no repeat, whatever happens to the process.

use std::collections::HashSet;

use serde_json::{Value, json};

use crate::harness::*;

/// The events that `query` lists page by page, and the last `next`.
pub(crate) async fn read_feed(client: &Client, mut query: Value) -> (Vec<Value>, Value) {
    let mut events = Vec::new();
    loop {
        let mut page = client.call("txpool_events", [&query]).await;
        query["after"] = page["next"].take();
        match page["events"].as_array().unwrap() {
            listed if listed.is_empty() => return (events, query["after"].take()),
            listed => events.extend(listed.iter().cloned()),
        }
    }
}

/// The state of each event of `raw`.
pub(crate) fn story(events: &[Value], raw: &Raw) -> Vec<String> {
    let own = events.iter().filter(|event| event["hash"] == json!(raw.hash));
    let finality = |event: &Value| if event["final"] == true { ", final" } else { "" };
    own.map(|event| format!("{}{}", event["state"].as_str().unwrap(), finality(event))).collect()
}

#[tokio::test]
async fn polls_and_subscriptions_resume_across_kills_and_compactions_with_the_same_events() {
    let mut daemon = Daemon::start(&["--txpool.rejournal=1s"]).await;
    let (_, start) = read_feed(&daemon, json!({})).await;
    let raws = transfers(&funded(0), 0..600);
    let (mut seen, mut after) = (Vec::new(), start.clone());
    for (round, part) in raws.chunks(200).enumerate() {
        daemon.send_all(part).await;
        daemon = daemon.kill().await.start().await;
        daemon.mine().await;
        let (events, next) =
            read_feed(&daemon, json!({ "after": after, "finality": true, "limit": 77 })).await;
        seen.extend(events);
        after = next;
        if round == 1 {
            let compacted =
                async || daemon.metric("txpool_journal_compactions_total").await.is_some();
            until("a compaction", compacted).await;
            daemon = daemon.stop().await.start().await;
        }
    }
    for raw in &raws {
        assert_eq!(story(&seen, raw), ["pending", "mined", "mined, final"]);
    }
    assert_eq!(
        read_feed(&daemon, json!({ "finality": true })).await,
        (seen.clone(), after.clone())
    );
    let plain: Vec<_> = seen.iter().filter(|event| event["final"].is_null()).cloned().collect();
    assert_eq!(read_feed(&daemon, json!({})).await.0, plain);

    // One begins on the disk and one in memory, and both go on with what is new.
    let last = sign(&funded(0), transfer(600));
    let mut sockets = Vec::new();
    for (after, expected) in [(&start, &seen[..]), (&seen[1700]["cursor"], &seen[1701..])] {
        let mut socket = daemon.socket().await;
        socket
            .call("txpool_subscribe", json!(["events", { "after": after, "finality": true }]))
            .await;
        assert_eq!(socket.notices(expected.len()).await, expected);
        sockets.push(socket);
    }
    daemon.send(&last).await;
    let (news, _) = read_feed(&daemon, json!({ "after": after })).await;
    assert_eq!(story(&news, &last), ["pending"]);
    for mut socket in sockets {
        assert_eq!(socket.notices(1).await, news);
    }
}

#[tokio::test]
async fn a_kill_amid_sends_takes_back_no_event_and_leaves_one_for_each_pooled_transaction() {
    let (mut daemon, mut seen) = (Daemon::start(&[]).await, Vec::new());
    for index in 0..4 {
        let (client, raws) = (Client::clone(&daemon), transfers(&funded(index), 0..200));
        let sends = async {
            for raw in &raws {
                if client
                    .try_post(request(1, "eth_sendRawTransaction", [&raw.bytes]))
                    .await
                    .is_err()
                {
                    break;
                }
            }
        };
        let kill = async {
            let enough = seen.len() + 20;
            while seen.len() < enough {
                let after = seen.last().map(|last: &Value| &last["cursor"]);
                let page = client
                    .call("txpool_events", json!([{ "after": after, "waitMs": 60_000 }]))
                    .await;
                seen.extend(page["events"].as_array().unwrap().iter().cloned());
            }
            daemon.kill().await
        };
        daemon = tokio::join!(sends, kill).1.start().await;
        let (all, _) = read_feed(&daemon, json!({})).await;
        assert_eq!(all[..seen.len()], seen);
        let mut told = Vec::from_iter(all.iter().map(|event| event["hash"].to_string()));
        told.sort();
        assert!(daemon.pooled().await.iter().map(|hash| json!(hash).to_string()).eq(told));
        seen = all;
    }
}

#[tokio::test]
async fn what_became_final_while_it_was_down_is_told_once_and_a_reorg_gives_new_ids() {
    let chain = mock_chain();
    chain.finalize(0);
    let node = MockNode::start(&chain).await;
    let daemon = Setup::new().behind(&node).start().await;
    let [loser, winner] = [100, 110].map(|percent| sign(&funded(0), priced(0, percent)));
    let late = sign(&funded(0), transfer(1));
    for raw in [&loser, &winner, &late] {
        daemon.send(raw).await;
    }
    for _ in 0..2 {
        chain.mine(&block_of(&[&winner]));
        daemon.reaches(&winner, "mined").await;
        chain.reorg(1, &[vec![], vec![]]);
        daemon.reaches(&winner, "pending").await;
    }
    chain.mine(&block_of(&[&winner]));
    daemon.reaches(&winner, "mined").await;
    // The same height, in another block.
    chain.reorg(1, &[block_of(&[&winner]), vec![]]);
    daemon.synced_with(&chain).await;

    let setup = daemon.stop().await;
    chain.finalize(chain.mine(&block_of(&[&late])).number);
    chain.mine_empty(1);
    let daemon = setup.start().await;
    let query = json!({ "finality": true });
    let is_told = async || story(&read_feed(&daemon, query.clone()).await.0, &late).len() == 3;
    until("finality", is_told).await;
    let daemon = daemon.kill().await.start().await;
    chain.mine_empty(1);
    daemon.synced_with(&chain).await;

    let (events, _) = read_feed(&daemon, query).await;
    assert_eq!(story(&events, &loser), ["pending", "replaced", "replaced, final"]);
    assert_eq!(story(&events, &late), ["pending", "mined", "mined, final"]);
    let reorged = [["pending", "mined"]; 3].concat();
    assert_eq!(story(&events, &winner), [&reorged[..], &["mined", "mined, final"]].concat());
    assert_eq!(HashSet::<_>::from_iter(events.iter().map(|it| &it["id"])).len(), events.len());
    for event in events.iter().filter(|event| event["final"] == true) {
        match event["state"] == "mined" {
            true => assert!(event["success"] == true && event["minedAt"].is_string(), "{event}"),
            false => assert_eq!(event["nonceUsedBy"], json!(winner.hash)),
        }
    }
}

#[tokio::test]
async fn next_passes_what_a_filter_leaves_out_and_a_wait_ends_with_the_first_match() {
    let daemon = Daemon::start(&[]).await;
    let wanted = sign(&funded(1), transfer(0));
    daemon.send_all(&transfers(&funded(0), 0..3)).await;
    let mut query = json!({ "from": [funded(1).address()], "states": ["mined"], "waitMs": 1 });
    let (all, end) = read_feed(&daemon, json!({})).await;
    assert_eq!(all[2]["cursor"], end);
    assert_eq!(daemon.call("txpool_events", [&query]).await, json!({ "events": [], "next": end }));

    (query["after"], query["waitMs"]) = (end, json!(60_000));
    let (page, ()) = tokio::join!(daemon.call("txpool_events", [&query]), async {
        daemon.send(&wanted).await;
        daemon.mine().await;
    });
    assert_eq!(page["events"].as_array().unwrap().len(), 1);
    assert_eq!(story(page["events"].as_array().unwrap(), &wanted), ["mined"]);
}

#[tokio::test]
async fn a_cursor_that_cannot_be_served_is_refused_by_name() {
    let daemon = Daemon::start(&["--txpool.history=5"]).await;
    let (_, start) = read_feed(&daemon, json!({})).await;
    let (_, foreign) = read_feed(&*Daemon::start(&[]).await, json!({})).await;
    let raws = transfers(&funded(0), 0..8);
    for raw in &raws {
        daemon.send(raw).await;
    }
    let daemon = daemon.kill().await.start().await;
    for (after, reason) in [
        (start, "cursor-too-old"),
        (foreign, "cursor-from-other-run"),
        (json!("0x12"), "cursor-malformed"),
    ] {
        let (filter, mut socket) = (json!({ "after": after }), daemon.socket().await);
        let polled = daemon.try_call("txpool_events", [&filter]).await;
        assert_eq!(polled.as_ref().unwrap_err().data["reason"], reason);
        assert_eq!(socket.try_call("txpool_subscribe", json!(["events", filter])).await, polled);
    }
    let (kept, _) = read_feed(&daemon, json!({})).await;
    assert!(kept.iter().map(|it| it["hash"].clone()).eq(raws[3..].iter().map(|it| json!(it.hash))));
}

#[tokio::test]
async fn the_reads_of_a_batch_have_the_events_of_the_sends_before_them() {
    let node = MockNode::start(&mock_chain()).await;
    for setup in [Setup::new(), Setup::new().behind(&node)] {
        let (daemon, raw) = (setup.start().await, sign(&funded(0), transfer(0)));
        daemon.ready().await;
        let filter = daemon.call("eth_newPendingTransactionFilter", [(); 0]).await;
        let send = ("eth_sendRawTransaction", json!([raw.bytes]));
        let reads = [("txpool_events", json!([])), ("eth_getFilterChanges", json!([filter]))];
        let answers = Vec::from_iter(
            daemon.batch([send].into_iter().chain(reads)).await.into_iter().flatten(),
        );
        assert_eq!([&answers[1]["events"][0]["hash"], &answers[2][0]], [&json!(raw.hash); 2]);
    }
}
