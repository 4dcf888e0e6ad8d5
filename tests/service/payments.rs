//! `txpool_send`: references, `replace: false` and bumps.

use std::time::Duration;

use alloy_consensus::TxEip1559;
use alloy_primitives::U256;
use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::harness::*;

/// The first wallet pays `wei`, at `percent` of the usual fees.
fn pay(nonce: u64, wei: u64, percent: u128) -> Raw {
    sign(&funded(0), TxEip1559 { value: U256::from(wei), ..priced(nonce, percent) })
}

fn cancel(nonce: u64, percent: u128) -> Raw {
    let (to, value) = (funded(0).address().into(), U256::ZERO);
    sign(&funded(0), TxEip1559 { to, value, ..priced(nonce, percent) })
}

async fn send(client: &Client, raw: &Raw, mut terms: Value) -> Result<Value, RpcError> {
    terms["raw"] = json!(raw.bytes);
    client.try_call("txpool_send", [terms]).await
}

/// The hash that a send with this reference returns.
async fn named(client: &Client, raw: &Raw, reference: &str) -> Value {
    send(client, raw, json!({ "reference": reference })).await.unwrap()
}

async fn with_bumps(client: &Client, raw: &Raw, bumps: &[Raw]) -> Result<Value, RpcError> {
    let bumps = Vec::from_iter(bumps.iter().map(|bump| &bump.bytes));
    send(client, raw, json!({ "reference": "a", "bumps": bumps })).await
}

async fn status_of(client: &Client, reference: &str) -> Value {
    client.call("txpool_referenceStatus", json!([funded(0).address(), reference])).await
}

async fn behind_a_node() -> (MockChain, MockNode, Daemon) {
    let chain = mock_chain();
    chain.finalize(0);
    let node = MockNode::start(&chain).await;
    let daemon = Setup::new().behind(&node).flags(&["--admin.port=0"]).start().await;
    daemon.ready().await;
    (chain, node, daemon)
}

async fn finalize(chain: &MockChain, daemon: &Daemon, raw: &Raw) {
    chain.finalize(chain.head().number);
    until("finality", async || {
        chain.mine(&[]);
        daemon.synced_with(chain).await;
        daemon.status(raw.hash).await["final"] == true
    })
    .await;
}

#[tokio::test]
async fn a_reference_pays_once_through_bumps_kills_and_a_history_that_forgets() {
    let daemon = Daemon::start(&["--txpool.history=2", "--txpool.rejournal=100ms"]).await;
    let mut socket = daemon.socket().await;
    socket.call("txpool_subscribe", json!(["events"])).await;
    let (first, bump, plain_bump) = (pay(0, 1, 100), pay(0, 1, 200), pay(0, 1, 400));
    assert_eq!(named(&daemon, &first, "a").await, json!(first.hash));
    assert_eq!(socket.read().await.unwrap()["params"]["result"]["reference"], "a");
    for repeat in [&first, &pay(1, 1, 100), &pay(0, 1, 101), &pay(0, 2, 200)] {
        assert_eq!(named(&daemon, repeat, "a").await, json!(first.hash));
    }
    assert_eq!(daemon.pooled().await, [first.hash].into());

    assert_eq!(named(&daemon, &bump, "a").await, json!(bump.hash));
    daemon.send(&plain_bump).await;
    let daemon = daemon.kill().await.start().await;
    assert_eq!(status_of(&daemon, "a").await, daemon.status(plain_bump.hash).await);

    daemon.send_all(&transfers(&funded(0), 1..10)).await;
    until("finality", async || {
        daemon.mine().await;
        status_of(&daemon, "a").await["final"] == true
    })
    .await;
    let compactions = async || daemon.metric("txpool_journal_compactions_total").await;
    let before = compactions().await;
    daemon.mine().await;
    until("a compaction", async || compactions().await > before).await;
    let daemon = daemon.kill().await.start().await;
    assert_eq!(named(&daemon, &pay(10, 1, 100), "a").await, json!(first.hash));
    let status = status_of(&daemon, "a").await;
    assert_eq!((&status["hash"], &status["state"]), (&json!(plain_bump.hash), &json!("mined")));
    assert_eq!((daemon.counts().await, status_of(&daemon, "b").await), ((0, 0), Value::Null));
}

#[tokio::test]
async fn known_bytes_gain_nothing_and_bad_terms_change_nothing() {
    let daemon = Daemon::start(&[]).await;
    let reason = |reply: Result<Value, RpcError>| reply.unwrap_err().data["reason"].clone();
    let known = pay(0, 1, 100);
    daemon.send(&known).await;
    assert_eq!(reason(with_bumps(&daemon, &known, &[pay(0, 1, 200)]).await), "already-known");

    let raw = pay(1, 1, 100);
    for bumps in [
        vec![pay(2, 1, 200)],
        vec![sign(&funded(1), priced(1, 200))],
        vec![pay(1, 2, 200)],
        vec![pay(1, 1, 200), pay(1, 1, 210)],
        vec![cancel(1, 200), pay(1, 1, 400)],
        vec![pay(1, 1, 1_000_000)],
    ] {
        assert_eq!(reason(with_bumps(&daemon, &raw, &bumps).await), "invalid-bump");
    }
    for terms in [
        json!({ "reference": "é".repeat(65) }),
        json!({ "reference": "" }),
        json!({ "bumps": vec![&raw.bytes; 17] }),
        json!({ "refrence": "a" }),
    ] {
        assert_eq!(send(&daemon, &raw, terms).await.unwrap_err().code, -32602);
    }
    let all_in = |percent| {
        let value = U256::from(10_000 * ETHER - 21_000 * 25 * GWEI);
        sign(&funded(0), TxEip1559 { value, ..priced(1, percent) })
    };
    assert_eq!(
        reason(with_bumps(&daemon, &all_in(100), &[all_in(200)]).await),
        "insufficient-funds"
    );
    assert_eq!((daemon.counts().await, status_of(&daemon, "a").await), ((1, 0), Value::Null));
}

#[tokio::test]
async fn workers_that_sign_the_same_bytes_each_end_up_with_a_nonce_of_their_own() {
    let (chain, node, daemon) = behind_a_node().await;
    node.set(|faults| faults.latency = Duration::from_millis(20));
    let worker = async |index: u64| {
        let (terms, mut nonce) = (json!({ "reference": index.to_string(), "replace": false }), 0);
        loop {
            match send(&daemon, &pay(nonce, 1, 100 << (index % 2)), terms.clone()).await {
                Ok(hash) => return hash,
                Err(refusal) => {
                    assert_eq!(refusal.data["reason"], "nonce-taken");
                    nonce = quantity(&refusal.data["nextNonce"]);
                }
            }
        }
    };
    for (index, hash) in join_all((0..8).map(worker)).await.into_iter().enumerate() {
        let status = status_of(&daemon, &index.to_string()).await;
        assert_eq!((&status["hash"], &status["state"]), (&hash, &json!("pending")));
    }
    assert_eq!(daemon.counts().await, (8, 0));

    let versions = [pay(0, 1, 100), pay(0, 1, 200)];
    let pooled = daemon.pooled().await;
    let mined = versions.iter().find(|raw| pooled.contains(&raw.hash)).unwrap();
    chain.mine(&block_of(&[mined]));
    daemon.reaches(mined, "mined").await;
    let late = send(&daemon, mined, json!({ "reference": "late" })).await.unwrap_err().data;
    assert_eq!((&late["reason"], &late["state"]), (&json!("nonce-too-low"), &Value::Null));
}

#[tokio::test]
async fn the_nodes_refusal_frees_a_reference_and_a_kill_during_the_wait_keeps_it() {
    let (_chain, node, daemon) = behind_a_node().await;
    node.set(|faults| faults.refusal = Some("insufficient funds for gas * price + value".into()));
    let refusal = with_bumps(&daemon, &pay(0, 1, 100), &[]).await.unwrap_err();
    assert_eq!(
        (&refusal.data["reason"], status_of(&daemon, "a").await),
        (&json!("upstream-refused"), Value::Null)
    );

    let setup = daemon.kill().await.flags(&["--relay.wait=60s"]);
    node.set(|faults| faults.refusal = None);
    let (daemon, raw) = (setup.start().await, pay(0, 2, 100));
    daemon.send(&sign(&funded(1), transfer(0))).await;
    // A node that has the transaction, and whose answer is on its way.
    let (pid, (arrived, mut has_arrived)) = (daemon.pid(), tokio::sync::mpsc::unbounded_channel());
    let bytes = json!(raw.bytes);
    node.intercept(move |_, params| {
        if params.first() == Some(&bytes) && !arrived.is_closed() {
            let pid = rustix::process::Pid::from_raw(pid.cast_signed()).unwrap();
            rustix::process::kill_process(pid, rustix::process::Signal::KILL).unwrap();
            arrived.send(()).unwrap();
        }
        None
    });
    let call = request(1, "txpool_send", json!([{ "raw": raw.bytes, "reference": "a" }]));
    assert!(daemon.try_post(call).await.is_err());
    has_arrived.recv().await.unwrap();
    drop(has_arrived);
    daemon.exit().await;
    assert_eq!(named(&*setup.start().await, &pay(1, 2, 100), "a").await, json!(raw.hash));
}

#[tokio::test]
async fn a_reference_is_freed_only_by_the_finality_of_a_transaction_that_pays_otherwise() {
    let (chain, _node, daemon) = behind_a_node().await;
    let (a, b) = (pay(0, 1, 100), pay(1, 2, 100));
    named(&daemon, &a, "a").await;
    named(&daemon, &b, "b").await;
    // Both went straight to a node.
    let (unseen_bump, other) = (pay(0, 1, 300), pay(1, 9, 300));
    chain.mine(&block_of(&[&unseen_bump, &other]));
    daemon.reaches(&b, "dropped").await;
    let again = pay(2, 2, 100);
    assert_eq!(named(&daemon, &again, "b").await, json!(b.hash));

    finalize(&chain, &daemon, &b).await;
    assert_eq!(named(&daemon, &pay(2, 1, 100), "a").await, json!(a.hash));
    let winner = status_of(&daemon, "a").await;
    assert_eq!((&winner["hash"], &winner["state"]), (&json!(unseen_bump.hash), &json!("mined")));
    assert_eq!(named(&daemon, &again, "b").await, json!(again.hash));
    assert_eq!(named(&daemon, &pay(3, 2, 100), "b").await, json!(again.hash));
}

#[tokio::test]
async fn a_fee_spike_releases_the_cheapest_bump_that_clears_it_even_after_a_kill_and_a_reorg() {
    let (chain, node, daemon) = behind_a_node().await;
    let (raw, bumps) = (pay(0, 1, 100), [pay(0, 1, 200), pay(0, 1, 400), pay(0, 1, 800)]);
    with_bumps(&daemon, &raw, &bumps).await.unwrap();
    chain.mine(&block_of(&[&raw]));
    daemon.reaches(&raw, "mined").await;
    let daemon = daemon.kill().await.start().await;

    chain.edit_headers(|header| header.base_fee_per_gas = Some(30_000_000_000));
    chain.reorg(1, &[vec![], vec![]]);
    until("the bump", async || submissions(&node, &bumps[1]) > 0).await;
    assert_eq!(status_of(&daemon, "a").await["hash"], json!(bumps[1].hash));
    for held in [&bumps[0], &bumps[2]] {
        assert_eq!((submissions(&node, held), daemon.status(held.hash).await), (0, Value::Null));
        assert!(!daemon.setup.log().contains(&held.hash.to_string()));
    }

    let manual = pay(0, 1, 500);
    daemon.send(&manual).await;
    let exported = daemon.admin().command(&["export"]).await.stdout;
    let line: Value = exported.lines().next().unwrap().parse().unwrap();
    assert_eq!(line, json!({ "raw": manual.bytes, "reference": "a", "first": raw.hash }));
}

#[tokio::test]
async fn a_nodes_floor_refuses_a_send_only_if_no_bump_clears_it() {
    let (_chain, node, daemon) = behind_a_node().await;
    let floor = "transaction gas price below minimum: gas tip cap 1, minimum needed 3000000000";
    node.set(|faults| faults.refusal = Some(floor.into()));
    let refusal = with_bumps(&daemon, &pay(0, 1, 100), &[pay(0, 1, 200), cancel(0, 400)]).await;
    assert_eq!(refusal.unwrap_err().data["reason"], "upstream-refused");

    let (raw, bumps) = (pay(0, 2, 100), [pay(0, 2, 200), pay(0, 2, 400), pay(0, 2, 800)]);
    let (clearing, hash) = (json!(bumps[1].bytes), json!(bumps[1].hash));
    node.intercept(move |_, params| (params.first() == Some(&clearing)).then(|| hash.clone()));
    assert_eq!(with_bumps(&daemon, &raw, &bumps).await, Ok(json!(raw.hash)));
    let is_taken =
        async || daemon.status(bumps[1].hash).await["deliveries"][0]["outcome"] == "accepted";
    until("the bump", is_taken).await;
    assert_eq!((submissions(&node, &bumps[0]), submissions(&node, &bumps[2])), (0, 0));
}

#[tokio::test]
async fn blocks_that_pass_a_payment_over_release_its_cancellation() {
    let (chain, node, daemon) = behind_a_node().await;
    let (raw, cancellation, started) = (pay(0, 1, 100), cancel(0, 200), std::time::Instant::now());
    with_bumps(&daemon, &raw, std::slice::from_ref(&cancellation)).await.unwrap();
    chain.mine_empty(3);
    until("the cancellation", async || submissions(&node, &cancellation) > 0).await;
    assert!(started.elapsed() >= Duration::from_secs(10));
    assert_eq!(status_of(&daemon, "a").await["cancelled"], Value::Null);

    chain.mine(&block_of(&[&cancellation]));
    finalize(&chain, &daemon, &raw).await;
    let (lost, won) = (status_of(&daemon, "a").await, daemon.status(cancellation.hash).await);
    assert_eq!((&lost["state"], &lost["cancelled"]), (&json!("replaced"), &json!(true)));
    assert_eq!((&won["reference"], &won["cancelled"]), (&Value::Null, &json!(true)));
    let again = pay(1, 1, 100);
    assert_eq!(named(&daemon, &again, "a").await, json!(again.hash));
}

#[tokio::test]
async fn the_bump_of_a_blob_transaction_goes_out_with_the_blobs_of_the_first() {
    let (chain, node, daemon) = behind_a_node().await;
    let raw = sign_with(&funded(0), transfer(0), &BLOB_PROOF);
    let hashes = BLOB_PROOF.versioned_hashes().collect();
    let bump = sign(&funded(0), with_blobs(priced(0, 200), hashes, 2 * GWEI));
    with_bumps(&daemon, &raw, std::slice::from_ref(&bump)).await.unwrap();
    chain.edit_headers(|header| header.base_fee_per_gas = Some(15_000_000_000));
    chain.mine(&[]);
    let is_whole =
        |raw: &[u8]| matches!(pool_core::decode(raw), Ok((tx, Some(_))) if tx == bump.signed);
    until("the bump", async || node.received().iter().any(|raw| is_whole(raw))).await;
}

#[tokio::test]
async fn references_and_bumps_go_through_an_export_whatever_is_mined_meanwhile() {
    let (chain, node, daemon) = behind_a_node().await;
    let (mined, overtaken, raw, plain) =
        (pay(0, 1, 100), pay(1, 2, 100), pay(2, 3, 100), pay(3, 4, 100));
    let bump = pay(2, 3, 200);
    named(&daemon, &mined, "mined").await;
    named(&daemon, &overtaken, "overtaken\n\"").await;
    with_bumps(&daemon, &raw, std::slice::from_ref(&bump)).await.unwrap();
    daemon.send(&plain).await;
    chain.mine(&block_of(&[&mined]));
    daemon.reaches(&mined, "mined").await;

    let public = daemon.command(&["export"]).await.stdout;
    assert_eq!(public, format!("{}\n{}\n{}\n", overtaken.bytes, raw.bytes, plain.bytes));
    let exported = daemon.admin().command(&["export"]).await.stdout;
    let setup = daemon.kill().await;
    let folder = setup.datadir();
    assert_eq!(run(&["export", "--datadir", folder.to_str().unwrap()]).await.stdout, exported);
    assert!(exported.contains(&format!("\n{}\n", plain.bytes)));

    chain.mine(&block_of(&[&overtaken]));
    let daemon = Setup::new().behind(&node).flags(&["--admin.port=0"]).start().await;
    daemon.synced_with(&chain).await;
    let file = daemon.setup.write("export", exported);
    for _ in 0..2 {
        let imported = daemon.admin().command(&["import", &file]).await;
        assert_eq!(imported.code, 0, "{imported:?}");
    }
    for (reference, first) in [("mined", &mined), ("overtaken\n\"", &overtaken), ("a", &raw)] {
        assert_eq!(named(&daemon, &pay(4, 9, 100), reference).await, json!(first.hash));
    }
    daemon.reaches(&overtaken, "mined").await;
    chain.edit_headers(|header| header.base_fee_per_gas = Some(15_000_000_000));
    chain.mine(&[]);
    daemon.reaches(&bump, "pending").await;
}

#[tokio::test]
async fn a_bump_that_could_not_be_mined_is_refused_where_the_node_judges_gas() {
    let (_chain, _node, daemon) = behind_a_node().await;
    for gas_limit in [20_000, 100_000_000] {
        let bump = sign(&funded(0), TxEip1559 { gas_limit, ..priced(0, 200) });
        let refusal = with_bumps(&daemon, &pay(0, 1, 100), &[bump]).await.unwrap_err();
        assert_eq!(refusal.data["reason"], "invalid-bump");
    }
}

#[tokio::test]
async fn an_import_that_cannot_keep_a_reference_fails() {
    let (chain, _node, daemon) = behind_a_node().await;
    let raw = pay(0, 1, 100);
    daemon.send(&raw).await;
    let file =
        daemon.setup.write("export", json!({ "raw": raw.bytes, "reference": "a" }).to_string());
    assert_eq!(daemon.admin().command(&["import", &file]).await.code, 1);
    assert_eq!(daemon.command(&["import", &file]).await.code, 1);
    chain.mine(&block_of(&[&raw]));
    daemon.reaches(&raw, "mined").await;
    assert_eq!(daemon.command(&["import", &file]).await.code, 1);
    assert_eq!(daemon.admin().command(&["import", &file]).await.code, 0);
    assert_eq!(status_of(&daemon, "a").await["state"], "mined");
}

#[tokio::test]
async fn a_winner_that_no_node_shows_is_asked_for_until_one_does() {
    let (chain, node, daemon) = behind_a_node().await;
    let (raw, unseen_bump) = (pay(0, 1, 100), pay(0, 1, 300));
    named(&daemon, &raw, "a").await;
    node.set(|faults| faults.scripted = vec![("eth_getTransactionByHash", Ok(Value::Null))]);
    chain.mine(&block_of(&[&unseen_bump]));
    finalize(&chain, &daemon, &raw).await;
    let status = daemon.try_call("txpool_referenceStatus", json!([funded(0).address(), "a"])).await;
    assert_eq!(status.unwrap_err().data["reason"], "chain-unavailable");

    let daemon = daemon.kill().await.start().await;
    let asked = node.count("eth_getTransactionByHash");
    until("another look", async || node.count("eth_getTransactionByHash") > asked).await;
    node.set(|faults| faults.scripted.clear());
    until("the winner", async || {
        chain.mine(&[]);
        daemon.status(unseen_bump.hash).await["reference"] == "a"
    })
    .await;
}

#[tokio::test]
async fn a_batch_answers_like_its_calls_one_by_one_and_shares_their_sync() {
    let with_terms = |raw: Raw, mut terms: Value| {
        terms["raw"] = json!(raw.bytes);
        ("txpool_send", json!([terms]))
    };
    let plain = |raw: Raw| ("eth_sendRawTransaction", json!([raw.bytes]));
    let calls = [
        with_terms(pay(0, 1, 100), json!({ "reference": "a", "bumps": [pay(0, 1, 200).bytes] })),
        with_terms(pay(1, 1, 100), json!({ "reference": "a" })),
        plain(pay(1, 2, 100)),
        with_terms(pay(1, 2, 100), json!({ "bumps": [pay(1, 2, 200).bytes] })),
        with_terms(pay(1, 3, 200), json!({ "reference": "b", "replace": false })),
        with_terms(pay(2, 4, 100), json!({ "bumps": [pay(2, 5, 200).bytes] })),
        with_terms(pay(2, 4, 100), json!({ "reference": "" })),
        ("txpool_send", json!([{ "raw": "0x02" }])),
        with_terms(pay(2, 4, 100), json!({ "reference": "b" })),
        with_terms(pay(2, 4, 100), json!({ "reference": "c", "replace": false })),
        plain(pay(3, 1, 100)),
        with_terms(pay(1, 2, 200), json!({ "replace": false })),
        with_terms(pay(1, 2, 200), json!({ "bumps": [pay(1, 2, 400).bytes] })),
    ];
    let (alone, batched) = (Daemon::start(&[]).await, Daemon::start(&[]).await);
    let mut expected = Vec::new();
    for (method, params) in calls.clone() {
        expected.push(alone.try_call(method, params).await);
    }
    assert_eq!(expected.iter().flatten().count(), 6);
    assert_eq!(batched.batch(calls.clone()).await, expected);
    let (_chain, _node, relayed) = behind_a_node().await;
    assert_eq!(relayed.batch(calls).await, expected);

    let syncs = async || batched.metric("txpool_journal_sync_seconds_count").await.unwrap();
    let before = syncs().await;
    let named = |nonce| with_terms(pay(nonce, 1, 100), json!({ "reference": format!("{nonce}") }));
    assert!(batched.batch((4..54).map(named)).await.iter().all(Result::is_ok));
    assert!(syncs().await - before < 5.0);
}
