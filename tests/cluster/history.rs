//! An etcd that holds an older format or an older state, and a replica that lacks blocks.

use std::path::Path;

use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::process::Command;

use crate::etcd::Etcd;
use crate::harness::*;
use crate::{Pair, pair};

/// `format-1.json` holds the keys that version 0.1.0 wrote for these transactions.
#[tokio::test]
async fn the_keys_of_format_1_open_whole() {
    let etcd = Etcd::start(1).await;
    let gateway = Client::new(&format!("{}/v3/kv/put", etcd.urls(0)));
    for key in serde_json::from_str::<Vec<Value>>(include_str!("format-1.json")).unwrap() {
        assert!(gateway.post(key).await["header"].is_object());
    }
    let daemon = Daemon::start(&["--cluster", &etcd.urls(0)]).await;
    let states = [
        (0, 100, "replaced"),
        (0, 110, "pending"),
        (1, 100, "pending"),
        (2, 100, "dropped"),
        (5, 100, "queued"),
    ];
    for (nonce, percent, state) in states {
        assert_eq!(daemon.state(sign(&funded(0), priced(nonce, percent)).hash).await, state);
    }
    let label =
        etcd.control("get -w json txpoold/1337/format").await.stdout.parse::<Value>().unwrap();
    // Base64 of a little-endian 2.
    assert!(label["kvs"][0]["value"].as_str().unwrap().starts_with("AgAA"));
}

async fn copy(from: &str, to: &str) {
    if Path::new(to).exists() {
        std::fs::remove_dir_all(to).unwrap();
    }
    assert_eq!(finish(Command::new("cp").args(["-r", from, to])).await.code, 0);
}

#[tokio::test]
async fn a_restored_etcd_is_noticed_though_its_revision_has_passed_ours() {
    let Pair { replicas: [awake, asleep], mut etcd, nodes: _nodes, chain: _chain } = pair().await;
    let (data, backup) = (etcd.file("m0.etcd"), etcd.file("backup"));
    etcd.kill(0).await;
    copy(&data, &backup).await;
    etcd.revive(0);
    let (lost, later) = (sign(&funded(0), transfer(0)), transfers(&funded(1), 0..30));
    until("a send", async || asleep.try_send(&lost).await.is_ok()).await;

    asleep.signal(Signal::STOP);
    etcd.kill(0).await;
    copy(&backup, &data).await;
    etcd.revive(0);
    for raw in &later {
        until("a send", async || awake.try_send(raw).await.is_ok()).await;
    }
    asleep.signal(Signal::CONT);
    for daemon in [&awake, &asleep] {
        until("the whole pool", async || daemon.counts().await == (31, 0)).await;
    }
}

#[tokio::test]
async fn a_replica_that_lacks_blocks_gives_no_nonce_that_they_may_have_used() {
    let Pair { replicas: [ahead, behind], chain, nodes, etcd: _etcd } = pair().await;
    let (wallet, raw) = (funded(0), sign(&funded(0), transfer(0)));
    nodes[1].set(|faults| faults.lag = 1);
    chain.mine(&block_of(&[&raw]));
    ahead.synced_with(&chain).await;
    let nonce =
        async || behind.try_call("eth_getTransactionCount", (wallet.address(), "pending")).await;
    until("the other's head to be known", async || nonce().await.is_err()).await;
    nodes[1].set(|faults| faults.lag = 0);
    until("the right nonce", async || nonce().await == Ok(json!("0x1"))).await;
}
