//! Seeded mutations of good input. Whatever comes, the answer is an error and never a panic.
//! `FUZZ_CASES` and `FUZZ_SEED` choose a longer or another run.

use fastrand::Rng;
use pool_core::testing::CHAIN_ID;
use serde_json::value::to_raw_value;
use serde_json::{Value, json};
use state_adapter::Schedule;
use state_adapter::upstream::verify::{Senders, Verifier};

use crate::harness::*;

fn cases() -> (u64, Rng) {
    (setting("FUZZ_CASES", 2000), Rng::with_seed(setting("FUZZ_SEED", 1)))
}

/// Replaces or removes one part of `value`, at any depth.
fn mutate(value: &mut Value, rng: &mut Rng) {
    let parts: Vec<&mut Value> = match value {
        Value::Array(items) => items.iter_mut().collect(),
        Value::Object(fields) => fields.values_mut().collect(),
        _ => Vec::new(),
    };
    if let Some(part) = rng.choice(parts).filter(|_| rng.u8(..8) > 0) {
        return mutate(part, rng);
    }
    let ones =
        format!("0x{}", "f".repeat(*rng.choice(&[1, 15, 16, 17, 32, 40, 56, 64, 65]).unwrap()));
    let odd = json!([
        null, true, 0, -1, 1.5, u64::MAX, "", "0x", "0x0", "0x1", ones, ones, ones, "pending",
        "earliest", "é\u{0}\"", [], [[]], [ones], {}, { "blockHash": ones }, { "limit": ones },
    ]);
    *value = rng.choice(odd.as_array().unwrap()).unwrap().clone();
}

fn mangle(mut bytes: Vec<u8>, rng: &mut Rng) -> Vec<u8> {
    let at = rng.usize(..bytes.len());
    match rng.u8(..3) {
        0 => bytes.truncate(at),
        1 => bytes.insert(at, *rng.choice(b"[]{}\",:\\0f").unwrap()),
        _ => bytes[at] = rng.u8(..),
    }
    bytes
}

/// The ids that a reply to `request` must bear, in order: one for all but a valid notification.
fn owed_ids(request: &str) -> Vec<Value> {
    let calls = match request.parse() {
        Ok(Value::Array(calls)) if !calls.is_empty() => calls,
        other => vec![other.unwrap_or_default()],
    };
    let owed = |call: &Value| match call.get("id") {
        None if call["jsonrpc"] == "2.0" && call["method"].as_str() > Some("") => None,
        Some(id) if !id.is_array() && !id.is_object() => Some(id.clone()),
        _ => Some(Value::Null),
    };
    // A call whose method is no string cannot be read, id and all.
    let is_readable = |call: &Value| call.get("method").is_none_or(Value::is_string);
    calls
        .iter()
        .filter_map(|it| if is_readable(it) { owed(it) } else { Some(Value::Null) })
        .collect()
}

/// The ids in `reply`, each of whose responses must have either a result or a whole error.
fn answered_ids(reply: &str) -> Vec<Value> {
    let responses = match (!reply.is_empty()).then(|| reply.parse().unwrap()) {
        Some(Value::Array(responses)) => responses,
        single => Vec::from_iter(single),
    };
    let id = |response: Value| {
        assert_eq!(response["jsonrpc"], "2.0");
        assert_ne!(response.get("result").is_some(), response.get("error").is_some(), "{response}");
        let id = response.get("id").expect("an id").clone();
        assert!(outcome(response).err().is_none_or(|it| it.code != -32603), "{reply}");
        id
    };
    responses.into_iter().map(id).collect()
}

#[tokio::test]
async fn no_request_gets_less_than_an_answer() {
    let session = include_str!("../../rpc-spec/session.io").lines();
    let mut calls: Vec<Value> =
        session.filter_map(|line| line.strip_prefix(">> ")?.parse().ok()).collect();
    // It may rightly wait for a minute.
    calls.retain(|call| call["method"] != "eth_sendRawTransactionSync");
    let call = json!({ "from": funded(0).address(), "gas": "0x9000", "value": "0x1", "maxFeePerGas": "0x1", "nonce": "0x0" });
    let overrides =
        json!({ "number": "0x9", "time": "0x9", "gasLimit": "0x9000", "baseFeePerGas": "0x1" });
    for method in ["eth_call", "eth_estimateGas"] {
        calls.push(request(1, method, json!([call, "latest", {}, overrides])));
    }
    calls.push(request(
        1,
        "eth_getLogs",
        json!([{ "fromBlock": "0x0", "toBlock": "0x1", "topics": [null] }]),
    ));
    calls.push(request(1, "eth_getTransactionByBlockNumberAndIndex", ["0x1", "0x0"]));

    let (node, (count, mut rng)) = (MockNode::start(&mock_chain()).await, cases());
    for setup in [Setup::new(), Setup::new().behind(&node)] {
        let daemon = setup.flags(&["--admin.port=0"]).start().await;
        for _ in 0..count {
            let mut body = rng.choice(&calls).unwrap().clone();
            mutate(if rng.u8(..8) > 0 { &mut body["params"] } else { &mut body }, &mut rng);
            let mut text = if rng.bool() { body.to_string() } else { json!([body]).to_string() };
            if rng.u8(..8) == 0 {
                text = String::from_utf8_lossy(&mangle(text.into_bytes(), &mut rng)).into();
            }
            let reply = daemon.admin().try_post(&text).await.expect(&text).text;
            assert_eq!(answered_ids(&reply), owed_ids(&text), "{text}: {reply}");
        }
        assert!(!daemon.stop().await.log().contains("panicked"));
    }
}

#[tokio::test]
async fn no_block_from_an_upstream_is_worse_than_refused() {
    let chain = mock_chain();
    let delegation = set_code(transfer(0), vec![funded(2).authorize(funded(3).address(), 0)]);
    let blobs = with_blobs(transfer(1), vec![Default::default()], 1);
    chain.mine(&block_of(&[&sign(&funded(0), delegation), &sign(&funded(0), blobs)]));
    let node = MockNode::start(&chain).await;
    let block =
        Client::new(node.http_url().as_str()).call("eth_getBlockByNumber", ("0x1", true)).await;
    let schedule = Schedule::new(embedded_chain::dev_genesis().config);

    let (count, mut rng) = cases();
    for _ in 0..count {
        let mut block = block.clone();
        (0..rng.u8(1..4)).for_each(|_| mutate(&mut block, &mut rng));
        let verifier = Verifier { trust: rng.bool() };
        if let Ok(block) = verifier.block(&to_raw_value(&block).unwrap(), Senders::Recover) {
            assert!(!block.block.verified || block.id() == chain.head());
            assert_eq!(schedule.head(&block.header, block.hash()).rules.chain_id, CHAIN_ID);
        }
    }
}

#[tokio::test]
async fn no_file_makes_a_command_panic() {
    let (daemon, (count, mut rng)) = (Daemon::start(&[]).await, cases());
    let raws = transfers(&funded(0), 0..2);
    let journal = raws.iter().flat_map(|raw| alloy_rlp::encode(&raw.signed)).collect();
    let files: [(&[&str], Vec<u8>); 3] = [
        (&["import", "--url", &daemon.url], journal),
        (
            &["import", "--url", &daemon.url],
            format!("{}\n{}\n", raws[0].bytes, raws[1].bytes).into(),
        ),
        (&["config", "--config"], run(&["config"]).await.stdout.into()),
    ];
    for (command, bytes) in files.iter().cycle().take(count as usize / 40) {
        let path = daemon.setup.write("input", mangle(bytes.clone(), &mut rng));
        let ran = finish(txpoold().args(*command).arg(path)).await;
        assert!(ran.code <= 2, "{ran:?}");
    }
}
