//! What was acknowledged is there after any end of the process.

use std::collections::BTreeSet;

use rustix::process::Signal;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::harness::*;

#[tokio::test]
async fn a_kill_keeps_the_pool_the_chain_and_every_outcome() {
    let (daemon, wallet) = (Daemon::start(&[]).await, funded(0));
    let [mined, replaced, gapped] = [0, 1, 5].map(|nonce| sign(&wallet, transfer(nonce)));
    let bump = sign(&wallet, priced(1, 110));
    daemon.send(&mined).await;
    daemon.mine().await;
    daemon.send_all(&[replaced.clone(), bump.clone(), gapped.clone()]).await;
    let view = async |daemon: &Daemon| {
        let statuses = [&mined, &replaced, &bump, &gapped].map(|raw| json!([raw.hash]));
        let calls = statuses.into_iter().map(|hash| ("txpool_transactionStatus", hash));
        let head = ("eth_getBlockByNumber", json!(["latest", true]));
        daemon.batch(calls.chain([("txpool_content", json!([])), head])).await
    };
    let before = view(&daemon).await;

    let daemon = daemon.kill().await.start().await;
    assert_eq!(daemon.pooled().await, [bump.hash, gapped.hash].into());
    assert_eq!(view(&daemon).await, before);
}

#[tokio::test]
async fn compaction_keeps_what_is_live() {
    let (daemon, wallet) = (Daemon::start(&["--txpool.rejournal=20ms"]).await, funded(0));
    let raws = transfers(&wallet, 0..1500);
    daemon.send_all(&raws).await;
    let bump = sign(&wallet, priced(7, 110));
    daemon.send(&bump).await;
    let compactions = async || daemon.metric("txpool_journal_compactions_total").await;
    until("a compaction", async || compactions().await >= Some(1.0)).await;

    let daemon = daemon.kill().await.start().await;
    let mut expected: BTreeSet<_> = raws.iter().chain([&bump]).map(|raw| raw.hash).collect();
    expected.remove(&raws[7].hash);
    assert_eq!(daemon.pooled().await, expected);
    assert_eq!(daemon.status(raws[7].hash).await["replacedBy"], json!(bump.hash));
}

#[tokio::test]
async fn either_signal_ends_it_cleanly_and_acknowledged_remotes_outlive_a_kill() {
    for signal in [Signal::INT, Signal::TERM] {
        let daemon = Daemon::start(&["--txpool.nolocals"]).await;
        daemon.send_all(&transfers(&funded(0), 0..3)).await;
        let (setup, mut socket) = (daemon.setup.clone(), daemon.socket().await);
        daemon.signal(signal);
        assert_eq!(socket.read().await, None);
        assert_eq!(daemon.exit().await.code(), Some(0));

        let daemon = setup.start().await;
        assert_eq!(daemon.counts().await, (3, 0));
        assert_eq!(daemon.kill().await.start().await.counts().await, (3, 0));
    }
}

/// The cuts fall wherever the race puts them. The fault suite forces one between admission and sync.
#[tokio::test]
async fn a_caller_that_hangs_up_leaves_a_whole_send_or_none() {
    // A sender for each, so that a send that left nothing opens no nonce gap.
    let wallets: Vec<_> = (1..=50).map(Wallet::seeded).collect();
    let daemon = Setup::new().funding(wallets.iter().map(Wallet::address)).start().await;
    let mut socket = daemon.socket().await;
    socket.call("eth_subscribe", json!(["newPendingTransactions"])).await;
    let mut unanswered = 0;
    for (round_trips, wallet) in (0..3).cycle().zip(&wallets) {
        let raw = sign(wallet, transfer(0));
        let body = request(1, "eth_sendRawTransaction", json!([raw.bytes])).to_string();
        let head = "POST / HTTP/1.1\r\ncontent-type: application/json\r\ncontent-length";
        let mut stream = TcpStream::connect(daemon.address()).await.unwrap();
        stream.write_all(format!("{head}: {}\r\n\r\n{body}", body.len()).as_bytes()).await.unwrap();
        for _ in 0..round_trips {
            daemon.get("/healthz").await;
        }
        stream.shutdown().await.unwrap();
        let reply = patiently("the server to close", stream.read(&mut [0])).await;
        unanswered += usize::from(!matches!(reply, Ok(1)));
    }
    assert!(unanswered > 0, "no send was cut");

    // Nothing is sent again, since that could complete what a hang-up left half done.
    let pooled = daemon.pooled().await;
    let mut announced = BTreeSet::new();
    while !announced.is_superset(&pooled) {
        let hash = serde_json::from_value(socket.try_notice().await.unwrap()).unwrap();
        assert!(announced.insert(hash), "{hash} was announced twice");
    }
    assert!(daemon.kill().await.start().await.pooled().await.is_superset(&announced));
}
