//! References and bumps over replicas.

use alloy_consensus::TxEip1559;
use alloy_primitives::U256;
use serde_json::{Value, json};

use crate::etcd::Etcd;
use crate::harness::*;
use crate::{Pair, pair, replica};

async fn named(daemon: &Daemon, raw: &Raw, reference: &str) -> Value {
    daemon.call("txpool_send", json!([{ "raw": raw.bytes, "reference": reference }])).await
}

#[tokio::test]
async fn of_two_sends_with_one_reference_at_two_replicas_one_is_made() {
    let Pair { replicas: [a, b], etcd: _etcd, nodes: _nodes, .. } = pair().await;
    for index in 0..10 {
        let raws = transfers(&funded(index), 0..3);
        let (first, second, third) = tokio::join!(
            named(&a, &raws[0], "x"),
            named(&b, &raws[1], "x"),
            named(&b, &raws[2], "x")
        );
        assert_eq!((&first, &first), (&second, &third));
    }
    for daemon in [a, b] {
        until("ten transactions", async || daemon.pooled().await.len() == 10).await;
    }
}

#[tokio::test]
async fn the_next_leader_releases_a_bump_and_a_new_replica_knows_a_final_reference() {
    let Pair { replicas: [a, b], etcd, nodes, chain } = pair().await;
    let wallet = funded(0);
    let (raw, bump) = (sign(&wallet, transfer(0)), sign(&wallet, priced(0, 200)));
    a.call("txpool_send", json!([{ "raw": raw.bytes, "reference": "x", "bumps": [bump.bytes] }]))
        .await;
    a.kill().await;
    chain.edit_headers(|header| header.base_fee_per_gas = Some(15_000_000_000));
    chain.mine(&[]);
    until("the bump", async || submissions(&nodes[1], &bump) > 0).await;

    chain.finalize(chain.mine(&block_of(&[&bump])).number);
    until("the sweep", async || {
        chain.mine(&[]);
        // The sender's guard stays.
        etcd.census().await.0 == 1
    })
    .await;
    let exported = b.admin().command(&["export"]).await.stdout;
    etcd.control("del --prefix txpoold/").await;
    let keys =
        async || etcd.control("get --prefix --keys-only txpoold/1337/payments/").await.stdout;
    until("the payment's return", async || !keys().await.is_empty()).await;
    b.kill().await;
    let again = sign(&wallet, TxEip1559 { value: U256::from(1), ..priced(1, 200) });
    let knows_it = async |etcd: &Etcd| {
        let new = replica(etcd, 0, &nodes[0]).await;
        assert_eq!(named(&new, &again, "x").await, json!(raw.hash));
        let status = new.call("txpool_referenceStatus", json!([wallet.address(), "x"])).await;
        assert_eq!((&status["hash"], &status["state"]), (&json!(bump.hash), &json!("mined")));
        let query = json!([{ "finality": true, "states": ["mined"] }]);
        let event = async || new.call("txpool_events", &query).await["events"][0].take();
        until("its final event", async || event().await["reference"] == "x").await;
    };
    knows_it(&etcd).await;

    let other = Etcd::start(1).await;
    let importer = replica(&other, 0, &nodes[1]).await;
    let file = importer.setup.write("export", exported);
    assert_eq!(importer.admin().command(&["import", &file]).await.code, 0);
    knows_it(&other).await;
}

#[tokio::test]
async fn each_payout_is_mined_once_over_two_replicas() {
    let etcd = Etcd::start(1).await;
    let setups = [(); 2].map(|()| Setup::new().flags(&["--cluster", &etcd.urls(0)]));
    crate::payouts::pay_out(setups.into()).await;
}

#[tokio::test]
async fn the_sends_of_a_batch_take_their_references_and_nonces_in_order() {
    let Pair { replicas: [daemon, _other], etcd: _etcd, nodes: _nodes, .. } = pair().await;
    let sends = [(0, 100, "a"), (1, 100, "a"), (1, 110, "b"), (1, 200, "c")];
    let raws = sends.map(|(nonce, percent, _)| sign(&funded(0), priced(nonce, percent)));
    let calls = raws.iter().zip(sends).map(|(raw, (.., reference))| {
        ("txpool_send", json!([{ "raw": raw.bytes, "reference": reference, "replace": false }]))
    });
    let answers = daemon.batch(calls).await.into_iter();
    let answers = answers.map(|answer| answer.unwrap_or_else(|error| error.data["reason"].clone()));
    let expected = json!([raws[0].hash, raws[0].hash, raws[2].hash, "nonce-taken"]);
    assert_eq!(Value::from_iter(answers), expected);
}
