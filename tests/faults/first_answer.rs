//! Kills, power cuts and failed syncs while sends wait for nodes that disagree, or answer just too late.

use std::cell::RefCell;
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::join_all;
use pool_core::testing::Wallet;
use serde_json::{Value, json};

use crate::disk::Condition;
use crate::harness::*;

const WALLETS: u64 = 16;

#[derive(Default)]
struct Answers {
    acknowledged: Vec<Raw>,
    refused: Vec<Raw>,
}

/// Sends without regard for a broken connection, and notes what was answered for certain.
async fn send(client: &Client, raw: Raw, answers: &RefCell<Answers>) {
    let Ok(page) = client.try_post(request(1, "eth_sendRawTransaction", [&raw.bytes])).await else {
        return;
    };
    match outcome(serde_json::from_str::<Value>(&page.text).unwrap()) {
        Ok(_) => answers.borrow_mut().acknowledged.push(raw),
        Err(error) if error.data["reason"] == "outcome-unknown" => {}
        Err(_) => answers.borrow_mut().refused.push(raw),
    }
}

#[tokio::test]
async fn nothing_refused_comes_back_and_nothing_acknowledged_is_lost() {
    let (chain, mut rng) = (mock_chain(), Rng::with_seed(setting("FAULT_SEED", 1)));
    let nodes = [MockNode::start(&chain).await, MockNode::start(&chain).await];
    let setup = nodes
        .iter()
        .fold(Setup::new().flags(&["--relay.wait=40ms"]), Setup::behind)
        .on_faulty_disk();
    let answers = RefCell::new(Answers::default());
    for round in 0..setting("FAULT_ROUNDS", 20) {
        let wallets: Vec<_> =
            (0..WALLETS).map(|index| Wallet::seeded(1 + round * WALLETS + index)).collect();
        wallets.iter().for_each(|wallet| fund(&chain, wallet, ETHER));
        let daemon = setup.start().await;
        daemon.ready().await;
        for node in &nodes {
            let refusal = [
                "insufficient funds",
                "transaction underpriced",
                "insufficient funds",
                "txpool is full",
            ]
            .get(rng.usize(0..5));
            let latency = Duration::from_millis([0, 0, 5, 38][rng.usize(0..4)]);
            node.set(|faults| {
                (faults.refusal, faults.latency) = (refusal.map(|it| (*it).into()), latency)
            });
        }
        // Each wallet has two rivals for its first nonce.
        let raws = wallets
            .iter()
            .flat_map(|wallet| [100, 120].map(|percent| sign(wallet, priced(0, percent))));
        let client = Client::new(&daemon.url);
        let sends = join_all(raws.map(|raw| send(&client, raw, &answers)));
        let (submitted, fails_syncs) =
            (nodes[0].received().len() + rng.usize(1..=WALLETS as usize), rng.bool());
        let count = || answers.borrow().acknowledged.len() + answers.borrow().refused.len();
        let (answered, all) =
            (count() + rng.usize(0..=WALLETS as usize), count() + 2 * WALLETS as usize);
        let fault = async {
            until("some submissions", async || {
                nodes[0].received().len() >= submitted || count() == all
            })
            .await;
            if fails_syncs {
                setup.set_disk(Condition::FailingSyncs);
            } else {
                until("some answers", async || count() >= answered).await;
            }
            daemon.kill().await;
        };
        tokio::join!(sends, fault);
        setup.cut_power(&mut rng);
        setup.set_disk(Condition::Sound);
    }

    for node in &nodes {
        node.set(|faults| *faults = Default::default());
        node.take_received();
    }
    let (daemon, Answers { acknowledged, refused }) = (setup.start().await, answers.into_inner());
    let last = sign(&funded(0), transfer(0));
    daemon.send(&last).await;
    for raw in &acknowledged {
        let state = daemon.state(raw.hash).await;
        assert!(state == "pending" || state == "replaced", "{state}");
        until("its relay", async || state == "replaced" || submissions(&nodes[0], raw) > 0).await;
    }
    for raw in &refused {
        assert_eq!((daemon.status(raw.hash).await, submissions(&nodes[0], raw)), (json!(null), 0));
    }
    assert!(!acknowledged.is_empty() && !refused.is_empty());
}

/// Sends `raw`, and puts the disk in `condition` between the submission and the node's acceptance.
async fn send_as_the_disk_fails(condition: Condition, daemon: &Daemon, node: &MockNode, raw: &Raw) {
    node.set(|faults| faults.holds_send_replies = true);
    let answer = async {
        until("the submission", async || submissions(node, raw) == 1).await;
        daemon.setup.set_disk(condition);
        node.set(|faults| faults.holds_send_replies = false);
    };
    tokio::join!(daemon.send(raw), answer);
}

#[tokio::test]
async fn a_send_that_the_node_takes_needs_one_sync_and_a_poll_waits_for_its_event() {
    let node = MockNode::start(&mock_chain()).await;
    let setup = Setup::new().flags(&["--relay.wait=1h"]).behind(&node).on_faulty_disk();
    let daemon = setup.start().await;
    daemon.ready().await;
    let filter = daemon.call("eth_newPendingTransactionFilter", [(); 0]).await;
    let raws = transfers(&funded(0), 0..2);

    send_as_the_disk_fails(Condition::HangingSyncs, &daemon, &node, &raws[0]).await;
    assert_eq!(daemon.nonce(funded(0).address()).await, 1);
    let (polled, ()) = tokio::join!(daemon.call("eth_getFilterChanges", [&filter]), async {
        daemon.get("/healthz").await;
        setup.set_disk(Condition::Sound);
    });
    assert_eq!(polled, json!([raws[0].hash]));

    send_as_the_disk_fails(Condition::HangingSyncs, &daemon, &node, &raws[1]).await;
    daemon.kill().await.cut_power(&mut Rng::with_seed(1));
    setup.set_disk(Condition::Sound);
    let daemon = setup.start().await;
    assert_eq!(daemon.counts().await, (2, 0));
    let events = daemon.call("txpool_events", [(); 0]).await["events"].take();
    let hashes: Vec<_> = events.as_array().unwrap().iter().map(|it| it["hash"].clone()).collect();
    assert_eq!(json!(hashes), json!([raws[0].hash, raws[1].hash]));
}

#[tokio::test]
async fn an_acknowledged_send_is_submitted_again_though_its_event_cannot_be_stored() {
    let node = MockNode::start(&mock_chain()).await;
    let setup = Setup::new().flags(&["--relay.wait=1h"]).behind(&node).on_faulty_disk();
    let (daemon, raw) = (setup.start().await, sign(&funded(0), transfer(0)));
    daemon.ready().await;
    send_as_the_disk_fails(Condition::Full, &daemon, &node, &raw).await;
    node.set(|faults| faults.down = true);
    daemon.loses_node(0).await;
    node.set(|faults| faults.down = false);
    until("another submission", async || submissions(&node, &raw) > 1).await;
}
