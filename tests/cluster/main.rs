//! Replicas of the built binary that share one pool through real etcd members.

mod etcd;
mod first_answer;
#[path = "../service/harness/mod.rs"]
mod harness;
mod history;
mod payments;
#[path = "../faults/payouts.rs"]
mod payouts;
mod rolling;
mod webhooks;

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;

use alloy_consensus::TxEip1559;
use alloy_primitives::U256;
use futures_util::future::join_all;
use rustix::process::Signal;
use serde_json::json;

use crate::etcd::Etcd;
use crate::harness::*;

/// A replica with an empty disk, which tries member `first` first.
async fn replica(etcd: &Etcd, first: usize, node: &MockNode) -> Daemon {
    let flags = ["--cluster", &etcd.urls(first), "--admin.port=0", "--relay.wait=8s"];
    let daemon = Setup::new().behind(node).flags(&flags).start().await;
    daemon.ready().await;
    daemon
}

struct Pair {
    etcd: Etcd,
    chain: MockChain,
    nodes: [MockNode; 2],
    replicas: [Daemon; 2],
}

/// Two replicas, each behind a node of its own.
async fn pair() -> Pair {
    let (etcd, chain) = (Etcd::start(1).await, mock_chain());
    chain.finalize(0);
    let nodes = [MockNode::start(&chain).await, MockNode::start(&chain).await];
    let replicas = [replica(&etcd, 0, &nodes[0]).await, replica(&etcd, 0, &nodes[1]).await];
    Pair { etcd, chain, nodes, replicas }
}

#[tokio::test]
async fn sends_that_alternate_between_replicas_each_read_the_right_nonce_and_are_relayed_once() {
    let (pair, wallet) = (pair().await, funded(0));
    let raws = transfers(&wallet, 0..100);
    for (nonce, raw) in raws.iter().enumerate() {
        let (here, there) = (&pair.replicas[nonce % 2], &pair.replicas[1 - nonce % 2]);
        assert_eq!(here.nonce(wallet.address()).await, nonce as u64);
        here.send(raw).await;
        assert_eq!(there.state(raw.hash).await, "pending");
    }
    assert_eq!(pair.replicas[0].try_send(&raws[1]).await.unwrap_err().message, "already known");

    let last = &raws[99];
    for daemon in &pair.replicas {
        let told =
            async || daemon.status(last.hash).await["deliveries"][0]["outcome"] == "accepted";
        until("the upstream's answer", told).await;
    }
    assert_eq!(submissions(&pair.nodes[0], last) + submissions(&pair.nodes[1], last), 1);
}

#[tokio::test]
async fn of_sends_that_exclude_each_other_one_wins_everywhere_and_the_other_is_told() {
    let Pair { replicas: [a, b], etcd: _etcd, nodes: _nodes, .. } = pair().await;
    let spending = |nonce, ether| TxEip1559 { value: U256::from(ether * ETHER), ..transfer(nonce) };
    for index in 0..10 {
        let wallet = funded(index);
        let [first, second] = [1, 2].map(|ether| sign(&wallet, spending(0, ether)));
        let (loser, winner) = match tokio::join!(a.try_send(&first), b.try_send(&second)) {
            (Ok(_), Err(loser)) => (loser, first),
            (Err(loser), Ok(_)) => (loser, second),
            both => panic!("{both:?}"),
        };
        assert_eq!(loser.data["reason"], "replacement-underpriced");
        assert_eq!([a.state(winner.hash).await, b.state(winner.hash).await], ["pending"; 2]);

        // Each is covered alone: a bump that spends more, and the next nonce.
        let bump = sign(&wallet, TxEip1559 { value: U256::from(70 * ETHER), ..priced(0, 200) });
        let next = sign(&wallet, spending(1, 35));
        let (first, second) = tokio::join!(a.try_send(&bump), b.try_send(&next));
        assert_ne!(first.is_ok(), second.is_ok());
        assert_eq!(first.and(second).unwrap_err().data["reason"], "insufficient-funds");
        let own =
            async |daemon: &Daemon| daemon.call("txpool_contentFrom", [wallet.address()]).await;
        assert_eq!(own(&a).await, own(&b).await);
    }
}

#[tokio::test]
async fn a_replica_at_an_older_head_answers_the_right_nonce_and_later_agrees() {
    let Pair { replicas: [ahead, behind], chain, nodes, etcd: _etcd } = pair().await;
    let (wallet, other) = (funded(0), funded(1));
    nodes[1].set(|faults| faults.lag = 1);
    let mined_unseen = sign(&other, transfer(0));
    chain.mine(&block_of(&[&sign(&wallet, transfer(0)), &mined_unseen]));
    ahead.synced_with(&chain).await;

    let raw = sign(&wallet, transfer(1));
    ahead.send(&raw).await;
    assert_eq!(behind.nonce(wallet.address()).await, 2);
    behind.reaches(&raw, "queued").await;
    assert_eq!(behind.nonce(wallet.address()).await, 2);
    behind.send(&mined_unseen).await;
    ahead.reaches(&mined_unseen, "mined").await;

    nodes[1].set(|faults| faults.lag = 0);
    behind.reaches(&raw, "pending").await;
    assert_eq!(
        [ahead.pooled().await, behind.pooled().await],
        [[raw.hash].into(), [raw.hash].into()]
    );
}

#[tokio::test]
async fn a_replica_with_an_empty_disk_has_everything_and_what_is_final_is_deleted() {
    let Pair { replicas: [a, b], etcd, chain, nodes } = pair().await;
    let raws = transfers(&funded(0), 0..700);
    let (bump, blob) =
        (sign(&funded(0), priced(1, 110)), sign_with(&funded(1), transfer(0), &BLOB_PROOF));
    a.send_all(&raws).await;
    b.send_all(&[bump.clone(), blob.clone()]).await;
    b.admin().call("admin_removeTransaction", [raws[699].hash]).await;
    assert_eq!(a.status(raws[699].hash).await["reason"], "removed");
    chain.mine(&block_of(&[&raws[0]]));
    a.synced_with(&chain).await;
    let content = a.call("txpool_content", [(); 0]).await;
    drop((a.kill().await, b.kill().await));

    let new = replica(&etcd, 0, &nodes[0]).await;
    assert!(new.call("txpool_content", [(); 0]).await == content);
    assert!(new.call("eth_getRawTransactionByHash", [blob.hash]).await == json!(blob.bytes));
    for (at, state) in [(0, "mined"), (1, "replaced"), (699, "dropped")] {
        assert_eq!(new.state(raws[at].hash).await, state);
    }

    let rest: Vec<_> = [&bump, &blob].into_iter().chain(&raws[2..]).collect();
    chain.finalize(chain.mine(&block_of(&rest)).number);
    chain.mine_empty(1);
    until("an empty etcd", async || etcd.census().await.0 == 0).await;
}

#[tokio::test]
async fn a_replica_that_is_cut_off_refuses_rather_than_guesses_and_rejoins() {
    let Pair { replicas: [a, b], etcd, nodes: _nodes, .. } = pair().await;
    let (wallet, raws) = (funded(0), transfers(&funded(0), 0..3));
    a.send(&raws[0]).await;

    etcd.signal(0, Signal::STOP);
    let unknown = a.try_send(&raws[1]).await.unwrap_err();
    assert_eq!(unknown.data["reason"], "outcome-unknown");
    until("a red probe", async || !b.is_ready().await).await;
    let nonce = b.try_call("eth_getTransactionCount", (wallet.address(), "pending")).await;
    for refusal in [b.try_send(&raws[2]).await, nonce].map(Result::unwrap_err) {
        assert_eq!(
            (refusal.code, &refusal.data["reason"]),
            (-32005, &json!("cluster-unavailable"))
        );
    }
    assert_eq!(b.counts().await, (1, 0));

    etcd.signal(0, Signal::CONT);
    b.ready().await;
    assert!(b.try_send(&raws[1]).await.err().is_none_or(|error| error.message == "already known"));
    a.ready().await;
    assert_eq!(a.nonce(wallet.address()).await, 2);
}

#[tokio::test]
async fn a_replica_that_falls_behind_a_compaction_reads_everything_again() {
    let Pair { replicas: [a, b], mut etcd, nodes: _nodes, .. } = pair().await;
    let raws = transfers(&funded(0), 0..3);
    a.send_all(&raws[..2]).await;
    b.reaches(&raws[1], "pending").await;

    b.signal(Signal::STOP);
    etcd.kill(0).await;
    etcd.revive(0);
    until("a send", async || a.try_send(&raws[2]).await.is_ok() || a.counts().await.0 == 3).await;
    a.admin().call("admin_removeTransaction", [raws[1].hash]).await;
    let (_, revision) = etcd.census().await;
    assert_eq!(etcd.control(&format!("compact {revision}")).await.code, 0);

    b.signal(Signal::CONT);
    let expected = BTreeSet::from([raws[0].hash, raws[2].hash]);
    until("the same pool", async || b.pooled().await == expected).await;
    assert_eq!(b.status(raws[1].hash).await["reason"], "removed");
}

#[tokio::test]
async fn what_etcd_lacks_is_written_to_it_and_never_dropped() {
    let (etcd, chain) = (Etcd::start(1).await, mock_chain());
    let node = MockNode::start(&chain).await;
    let alone = Setup::new().behind(&node).start().await;
    alone.send_all(&transfers(&funded(0), 0..300)).await;
    let _joined = alone.stop().await.flags(&["--cluster", &etcd.urls(0)]).start().await;
    until("its locals", async || etcd.census().await.0 == 301).await;

    assert_eq!(etcd.control("del --prefix txpoold/").await.code, 0);
    until("its locals again", async || etcd.census().await.0 == 301).await;
    assert_eq!(replica(&etcd, 0, &node).await.counts().await, (300, 0));

    etcd.control("put txpoold/1337/format next").await;
    let (_, said) = Setup::new().behind(&node).flags(&["--cluster", &etcd.urls(0)]).refusal().await;
    assert!(said.contains("upgrade txpoold"), "{said}");
}

#[tokio::test]
async fn killing_any_member_or_replica_under_load_loses_nothing() {
    let (mut etcd, chain) = (Etcd::start(3).await, mock_chain());
    let node = MockNode::start(&chain).await;
    let mut replicas = Vec::new();
    for index in 0..3 {
        replicas.push(replica(&etcd, index, &node).await);
    }
    let clients = RefCell::new(Vec::from_iter(replicas.iter().map(|it| Client::clone(it))));
    let (acknowledged, running) = (RefCell::new(Vec::new()), Cell::new(true));
    let wallet = async |index: usize| {
        let (wallet, mut nonce) = (funded(index), 0);
        // It goes on until its last send has a known outcome.
        let mut settled = true;
        while running.get() || !settled {
            let (raw, client) =
                (sign(&wallet, transfer(nonce)), clients.borrow()[fastrand::usize(..3)].clone());
            let reply = client.try_post(request(1, "eth_sendRawTransaction", [&raw.bytes])).await;
            let reply = reply.map(|page| outcome(page.text.parse().unwrap()));
            settled =
                reply.is_ok_and(|it| it.err().is_none_or(|error| error.message == "already known"));
            if settled {
                acknowledged.borrow_mut().push(raw);
                nonce += 1;
            }
        }
    };
    let faults = async {
        let progress = async || {
            let before = acknowledged.borrow().len();
            until("more sends", async || acknowledged.borrow().len() > before + 50).await;
        };
        for index in 0..3 {
            progress().await;
            etcd.kill(index).await;
            progress().await;
            etcd.revive(index);
            etcd.healthy().await;
            drop(replicas.remove(0).kill().await);
            progress().await;
            replicas.push(replica(&etcd, index, &node).await);
            clients.borrow_mut()[index] = Client::clone(&replicas[2]);
        }
        running.set(false);
    };
    tokio::join!(join_all((0..6).map(wallet)), faults);

    let acknowledged = acknowledged.into_inner();
    let hashes: BTreeSet<_> = acknowledged.iter().map(|raw| raw.hash).collect();
    for daemon in &replicas {
        until("the whole pool", async || daemon.pooled().await == hashes).await;
    }
    let contents = join_all(replicas.iter().map(|it| it.call("txpool_content", [(); 0]))).await;
    assert!(contents.iter().all(|content| *content == contents[0]));
    let relayed = async || {
        let received = BTreeSet::from_iter(node.received());
        acknowledged.iter().all(|raw| received.contains(&raw.bytes))
    };
    until("the relay of each", relayed).await;
}

#[tokio::test]
async fn tls_and_a_password_are_used_and_never_shown() {
    let etcd = Etcd::start_secure().await;
    for words in ["user add root:first", "user grant-role root root", "user add pool:s3cr@t-word"] {
        etcd.control(words).await;
    }
    for words in [
        "role add pool",
        "role grant-permission pool --prefix readwrite txpoold/",
        "user grant-role pool pool",
        "auth enable",
    ] {
        assert_eq!(etcd.control(words).await.code, 0, "{words}");
    }
    for (password, ready) in [("s3cr%40t-word", true), ("s3cr%40t-wrong", false)] {
        let url = etcd.urls(0).replace("://", &format!("://pool:{password}@"));
        let [ca, cert, key] = ["ca.pem", "cert.pem", "key.pem"].map(|name| etcd.file(name));
        let tls = ["--cluster.cacert", &ca, "--cluster.cert", &cert, "--cluster.key", &key];
        let daemon =
            Setup::new().flags(&["--cluster", &url, "--log.level=trace"]).flags(&tls).start().await;
        let sent = daemon.try_send(&sign(&funded(0), transfer(0))).await;
        assert_eq!((daemon.is_ready().await, sent.is_ok()), (ready, ready));
        let printed = run(&["config", "--cluster", &url]).await.stdout;
        let shown = format!("{sent:?} {printed} {}", daemon.stop().await.log());
        assert!(
            !shown.contains("s3cr") && (ready || shown.contains("authentication failed")),
            "{shown}"
        );
    }
}
