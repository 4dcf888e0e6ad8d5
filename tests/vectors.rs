//! Public recordings through the built binary: blocks of many chains, and the exchanges that
//! ethereum/execution-apis recorded with geth.

#[path = "service/harness/mod.rs"]
mod harness;
#[path = "vectors/recorded_blocks.rs"]
mod recorded_blocks;

use std::fs;
use std::path::PathBuf;

use pool_core::Signed;
use serde_json::{Map, Value, json};

use crate::harness::*;

fn vectors() -> PathBuf {
    std::env::var_os("TXPOOLD_VECTORS").expect("TXPOOLD_VECTORS names the vectors").into()
}

fn vector(name: &str) -> PathBuf {
    vectors().join("execution-apis").join(name)
}

fn files(folder: &str) -> impl Iterator<Item = String> {
    fs::read_dir(vector(folder))
        .unwrap()
        .map(|entry| fs::read_to_string(entry.unwrap().path()).unwrap())
}

/// The recorded requests for `method`, each with geth's reply.
fn exchanges(method: &str) -> Vec<[Value; 2]> {
    let line =
        |text: &str, mark| text.lines().find_map(|line| line.strip_prefix(mark)?.parse().ok());
    files(&format!("tests/{method}"))
        .map(|text| [">> ", "<< "].map(|mark| line(&text, mark).unwrap()))
        .collect()
}

fn values(object: &Value) -> impl Iterator<Item = &Value> {
    object.as_object().unwrap().values()
}

#[tokio::test]
async fn the_recorded_sends_give_geths_pool_in_the_specified_shapes() {
    let genesis = vector("chain/head-genesis.json");
    let daemon = Daemon::start(&["--genesis", genesis.to_str().unwrap()]).await;
    let sends = exchanges("eth_sendRawTransaction");
    assert_eq!(sends.len(), 5);
    for [request, reply] in sends {
        assert_eq!(daemon.post(request).await, reply);
    }
    // geth's pool also held a transaction whose send is not among the records.
    let [_, recorded] = exchanges("txpool_content").remove(0);
    for tx in values(&recorded["result"]["pending"]).flat_map(values) {
        let raw = Raw::from(serde_json::from_value::<Signed>(tx.clone()).unwrap());
        if daemon.state(raw.hash).await == "unknown" {
            daemon.send(&raw).await;
        }
    }
    for [request, reply] in ["txpool_status", "txpool_contentFrom"].into_iter().flat_map(exchanges)
    {
        assert_eq!(daemon.post(request).await, reply);
    }

    let schemas =
        files("schemas").flat_map(|text| serde_norway::from_str::<Map<_, _>>(&text).unwrap());
    let spec = json!({ "components": { "schemas": schemas.collect::<Map<_, _>>() } });
    let mut content = daemon.call("txpool_content", [(); 0]).await;
    let sender = content["pending"].as_object().unwrap().keys().next().unwrap();
    for (schema, reply) in [
        ("TxpoolStatus", &daemon.call("txpool_status", [(); 0]).await),
        ("TxpoolContentFromResult", &daemon.call("txpool_contentFrom", [sender]).await),
        ("TxpoolContent", &content),
    ] {
        assert_fits(&spec, &format!("/components/schemas/{schema}"), reply);
    }
    // geth counts its blob transaction, and leaves it out of the content.
    let senders = content["pending"].as_object_mut().unwrap();
    let before = senders.len();
    senders.retain(|_, own| own["0"]["type"] != "0x3");
    assert_eq!(senders.len(), before - 1);
    assert_eq!(content, recorded["result"]);
}
