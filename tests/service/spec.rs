//! The server against `rpc-spec/`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use pool_core::{Reason, Refusal};
use pool_service::{CursorError, SendError};
use serde_json::{Value, json};
use strum::VariantNames;

use crate::harness::*;

static SPEC: LazyLock<Value> =
    LazyLock::new(|| include_str!("../../rpc-spec/openrpc.json").parse().unwrap());
const MANUAL: &str = include_str!("../../docs/rpc.md");

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn names<'a>(list: impl Iterator<Item = &'a Value>, key: &str) -> BTreeSet<&'a str> {
    list.map(|item| item[key].as_str().unwrap()).collect()
}

fn pointer_to(method: &Value) -> String {
    format!("/methods/{}", items(&SPEC["methods"]).position(|it| it["name"] == *method).unwrap())
}

fn check_call<'a>(method: &Value, params: impl Iterator<Item = &'a Value>, result: Option<&Value>) {
    let method = pointer_to(method);
    for (index, param) in params.enumerate() {
        assert_fits(&SPEC, &format!("{method}/params/{index}/schema"), param);
    }
    result
        .into_iter()
        .for_each(|result| assert_fits(&SPEC, &format!("{method}/result/schema"), result));
}

#[test]
fn the_spec_and_the_manual_name_exactly_the_servers_methods_and_reasons() {
    let tags = |method: &rpc_api::Method| {
        let is_the_chains = method.signature.is_none();
        let tags = [
            ("admin", method.role == rpc_api::Role::Operator),
            ("chain", is_the_chains),
            ("upstream", method.needs_upstream),
        ];
        tags.into_iter()
            .filter_map(|(tag, applies)| applies.then_some(tag))
            .collect::<BTreeSet<_>>()
    };
    let table = rpc_api::methods().map(|it| (it.name, (tags(it), it.signature.map(|it| it.count))));
    let specified = items(&SPEC["methods"]).map(|method| {
        let mut tags = names(items(&method["tags"]), "name");
        tags.remove("embedded");
        let count = (!tags.contains("chain")).then(|| items(&method["params"]).count());
        (method["name"].as_str().unwrap(), (tags, count))
    });
    assert_eq!(BTreeMap::from_iter(specified), BTreeMap::from_iter(table));
    let mut own = rpc_api::methods().filter(|method| method.signature.is_some()).map(|it| it.name);
    assert_eq!(own.find(|method| !MANUAL.contains(&format!("| `{method}("))), None);

    let reasons =
        |schema: &str| names(items(&SPEC["components"]["schemas"][schema]["oneOf"]), "const");
    let troubles = [
        &SendError::VARIANTS[2..],
        CursorError::VARIANTS,
        &["replaced", "filter-not-found", "forbidden"],
    ]
    .concat();
    for (schema, known) in
        [("Reason", Reason::VARIANTS), ("Refusal", Refusal::VARIANTS), ("Trouble", &troubles)]
    {
        assert_eq!(reasons(schema), known.iter().copied().collect());
        assert_eq!(known.iter().find(|reason| !MANUAL.contains(&format!("| `{reason}` |"))), None);
    }
}

#[test]
fn each_example_fits_its_schemas() {
    for method in items(&SPEC["methods"]) {
        let name = method["name"].as_str().unwrap();
        let needs_one =
            rpc_api::method(name).unwrap().signature.is_some() && name != "rpc.discover";
        assert!(method["examples"].is_array() || !needs_one, "{name} has no example");
        for example in items(&method["examples"]) {
            let params = items(&example["params"]).map(|param| &param["value"]);
            check_call(&method["name"], params, Some(&example["result"]["value"]));
        }
    }
}

/// Ids are random, and blocks bear the time.
fn without_chance(message: &Value) -> Value {
    match message {
        Value::Object(fields) => {
            let by_chance =
                ["subscription", "cursor", "receivedAt", "minedAt", "blockHash", "blockTimestamp"];
            let kept = fields.iter().filter(|(name, _)| !by_chance.contains(&name.as_str()));
            // That of an event, and not of a call.
            let kept = kept.filter(|(name, value)| *name != "id" || value.is_number());
            kept.map(|(name, value)| (name.clone(), without_chance(value))).collect()
        }
        other => other.clone(),
    }
}

#[tokio::test]
async fn the_recorded_session_replays_and_every_real_reply_fits_its_schema() {
    let daemon = Daemon::start(&["--admin.port=0"]).await;
    let mut socket = daemon.admin().socket().await;
    assert_eq!(socket.call("rpc.discover", json!([])).await, *SPEC);

    let (mut ids, mut notice_schema) = (Vec::<(Value, Value)>::new(), String::new());
    for exchange in include_str!("../../rpc-spec/session.io").split(">> ").skip(1) {
        let mut call: Value = exchange.lines().next().unwrap().parse().unwrap();
        if let Some((_, id)) = ids.iter().find(|(recorded, _)| call["params"][0] == *recorded) {
            call["params"][0] = id.clone();
        }
        socket.write(&call).await;
        let recorded = exchange.lines().filter_map(|line| line.strip_prefix("<< ")?.parse().ok());
        let (recorded, mut real): (Vec<Value>, _) = (recorded.collect(), Vec::new());
        while real.len() < recorded.len() {
            real.push(socket.read().await.unwrap());
        }
        real.sort_by_key(|message| message.get("id").is_none());

        let (method, reply) = (call["method"].as_str().unwrap(), &real[0]);
        check_call(&call["method"], items(&call["params"]), reply.get("result"));
        if reply["error"]["data"].is_object() {
            assert_fits(&SPEC, "/components/schemas/ErrorData", &reply["error"]["data"]);
        }
        for notice in &real[1..] {
            assert_fits(&SPEC, &notice_schema, &notice["params"]["result"]);
        }
        if method.ends_with("_subscribe") {
            let kind = call["params"][0].as_str().unwrap();
            notice_schema = format!("{}/x-notices/{kind}", pointer_to(&call["method"]));
        }
        if method.ends_with("_subscribe") || method.starts_with("eth_new") {
            ids.push((recorded[0]["result"].clone(), reply["result"].clone()));
        } else if method != "eth_getFilterChanges" {
            assert!(
                real.iter().map(without_chance).eq(recorded.iter().map(without_chance)),
                "{real:?}"
            );
        }
    }
}

#[tokio::test]
async fn the_replies_behind_an_upstream_and_for_every_type_fit_too() {
    let chain = mock_chain();
    let node = MockNode::start(&chain).await;
    node.set(|faults| faults.refusal = Some("no".into()));
    let daemon = Setup::new().behind(&node).start().await;
    let authorizations = vec![funded(2).authorize(funded(3).address(), 0)];
    let blob = sign_with(&funded(0), transfer(0), &BLOB_PROOF);
    daemon.send_all(&[blob.clone(), sign(&funded(1), set_code(transfer(0), authorizations))]).await;
    until("an answer", async || daemon.status(blob.hash).await["deliveries"] != json!([])).await;

    for (method, params) in [
        ("txpool_content", json!([])),
        ("txpool_health", json!([])),
        ("txpool_stuck", json!([])),
        ("txpool_overview", json!([])),
        ("txpool_query", json!([{ "details": true }])),
        ("txpool_nonceStatus", json!([funded(0).address(), "0x0"])),
        ("txpool_transactionStatus", json!([blob.hash])),
        ("txpool_accountStatus", json!([funded(0).address()])),
    ] {
        check_call(&json!(method), items(&params), Some(&daemon.call(method, &params).await));
    }
}
