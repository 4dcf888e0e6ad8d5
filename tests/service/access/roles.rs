//! Every method, route and subscription, with every role. The table of methods drives it, so a new
//! method is covered as soon as it has a row.

use alloy_primitives::hex;
use rpc_api::Role;
use serde_json::{Value, json};

use super::{key, key_of_each_role};
use crate::harness::*;

/// A wallet may have these of the pool's own methods. Think before adding to them.
const WALLETS_OWN: [&str; 4] =
    ["txpool_referenceStatus", "txpool_send", "txpool_status", "txpool_transactionStatus"];
const PASSED_THROUGH: &str = "debug_getRawBlock";
const REFERENCE: &str = "payroll";
const ROUTES: [(&str, Option<Role>); 6] = [
    ("/", None),
    ("/healthz", None),
    ("/readyz", None),
    ("/metrics", Some(Role::Reader)),
    ("/ui", Some(Role::Reader)),
    ("/ui/main.js", None),
];
const SUBSCRIPTIONS: [(&str, &str, Role); 4] = [
    ("eth_subscribe", "newHeads", Role::Wallet),
    ("eth_subscribe", "logs", Role::Wallet),
    ("eth_subscribe", "newPendingTransactions", Role::Reader),
    ("txpool_subscribe", "events", Role::Reader),
];

fn is_refused(method: &str, answer: &Result<Value, RpcError>) -> bool {
    let is_hidden = method.starts_with("admin_") || method == PASSED_THROUGH;
    answer.as_ref().is_err_and(|error| {
        error.code == -32601 && (is_hidden || error.data["reason"] == "forbidden")
    })
}

/// Each caller, and its role.
fn callers(daemon: &Daemon) -> [(Client, Role); 5] {
    [
        (Client::clone(daemon), Role::Wallet),
        (daemon.with_key("wallet"), Role::Wallet),
        (daemon.with_key("reader"), Role::Reader),
        (daemon.with_key("operator"), Role::Operator),
        (daemon.admin().clone(), Role::Operator),
    ]
}

#[test]
fn the_table_gives_wallets_no_view_of_the_pool_and_only_operators_the_orders() {
    for method in rpc_api::methods() {
        let name = method.name;
        assert_eq!(name.starts_with("admin_"), method.role == Role::Operator, "{name}");
        if name.starts_with("txpool_") {
            assert_eq!(WALLETS_OWN.contains(&name), method.role == Role::Wallet, "{name}");
        }
    }
}

#[tokio::test]
async fn each_role_has_its_methods_routes_and_subscriptions_on_every_transport() {
    let node = MockNode::start(&mock_chain()).await;
    node.set(|faults| faults.scripted = vec![(PASSED_THROUGH, Ok(json!("0x")))]);
    let flags = ["--admin.port=0", "--rpc.passthrough", PASSED_THROUGH];
    let daemon = Setup::new().behind(&node).with_keys(key_of_each_role()).flags(&flags);
    let daemon = daemon.start().await;
    let rows = rpc_api::methods().map(|method| (method.name, method.role));
    let rows: Vec<_> = rows.chain([(PASSED_THROUGH, Role::Reader)]).collect();
    // No method takes these, so none has effects.
    let params = json!([1, 2, 3, 4, 5, 6]);

    for (client, role) in callers(&daemon) {
        let mut socket = client.socket().await;
        let batch = client.batch(rows.iter().map(|(name, _)| (*name, params.clone()))).await;
        for (&(name, needed), in_batch) in rows.iter().zip(batch) {
            let alone = client.try_call(name, &params).await;
            for answer in [alone, in_batch, socket.try_call(name, params.clone()).await] {
                assert_eq!(is_refused(name, &answer), role < needed, "{role} {name}: {answer:?}");
            }
        }
        for (method, kind, needed) in SUBSCRIPTIONS {
            let answer = socket.try_call(method, json!([kind])).await;
            assert_eq!(answer.is_ok(), role >= needed, "{role} {kind}: {answer:?}");
        }
        let modules = client.call("rpc_modules", json!([])).await;
        assert_eq!(modules["admin"].is_string(), role == Role::Operator);
        assert!(modules["txpool"] == "1.0" && modules["evm"].is_null());
        client.ready().await;
        for (path, needed) in ROUTES {
            let refusal = if client.url == daemon.url { 401 } else { 403 };
            let expected = if Some(role) >= needed { 200 } else { refusal };
            assert_eq!(client.get(path).await.status, expected, "{role} {path}");
        }
    }
}

/// A pool of which a wallet knows two transactions.
struct Scene {
    daemon: Daemon,
    /// It is replaced by another of its sender, which someone else has sent.
    replaced: Raw,
    /// It is queued behind those of others, under another key's reference.
    queued: Raw,
    hidden: Vec<Raw>,
    /// A reader's filter of pending transactions.
    filter: Value,
}

impl Scene {
    async fn new(setup: Setup) -> Self {
        let daemon = setup.with_keys(key_of_each_role()).start().await;
        let (reader, sender) = (daemon.with_key("reader"), funded(0));
        daemon.ready().await;
        let filter = reader.call("eth_newPendingTransactionFilter", json!([])).await;
        let [replaced, queued] = [0, 5].map(|nonce| sign(&sender, transfer(nonce)));
        let hidden = [priced(0, 200), transfer(1), transfer(3)].map(|tx| sign(&sender, tx));
        daemon.send(&replaced).await;
        reader.call("txpool_send", json!([{ "raw": queued.bytes, "reference": REFERENCE }])).await;
        for (number, raw) in hidden.iter().enumerate() {
            let request = json!({ "raw": raw.bytes, "reference": format!("invoice-{number}") });
            reader.call("txpool_send", [request]).await;
        }
        Self { daemon, replaced, queued, hidden: hidden.into(), filter }
    }

    /// The arguments by which a stranger might get at the pool. Each is tried on every method.
    fn arguments(&self) -> Vec<Value> {
        let (sender, pending) = (funded(0).address(), json!({ "blockNumber": "pending" }));
        let mut lists = vec![
            json!([]),
            json!([true]),
            json!([{}]),
            json!([self.filter]),
            json!([self.replaced.hash]),
            json!([self.queued.hash]),
            json!([self.replaced.bytes]),
            json!([self.queued.bytes, 1]),
            json!([sender]),
            json!([sender, "0x0"]),
            json!([sender, "0x1"]),
            json!([sender, "invoice-1"]),
            json!([{ "raw": self.replaced.bytes, "replace": false }]),
            json!([{ "raw": self.replaced.bytes, "reference": "invoice-1" }]),
            json!([{ "from": [sender] }]),
            json!([{ "fromBlock": "pending", "toBlock": "pending" }]),
        ];
        // geth passes over a field that it does not know.
        let padded = json!({ "blockNumber": "pending", "more": 1 });
        for block in [json!("pending"), json!("PENDING"), pending, padded, json!("0x1")] {
            let call = json!({ "from": sender, "to": sender });
            lists.extend([json!([block]), json!([block, true]), json!([block, false])]);
            lists.extend([json!([block, "0x0"]), json!([sender, block]), json!([call, block])]);
        }
        lists
    }

    /// All that `client` can get of the methods that `admits`, of the routes and of the streams.
    async fn harvest(&self, client: &Client, admits: impl Fn(&rpc_api::Method) -> bool) -> String {
        let (mut socket, mut text) = (client.socket().await, String::new());
        for (method, kind, _) in SUBSCRIPTIONS {
            text += &format!("{:?}", socket.try_call(method, json!([kind])).await);
        }
        // The miner would publish the pool.
        for method in rpc_api::methods().filter(|it| it.name != "evm_mine" && admits(it)) {
            let calls = self.arguments().into_iter().map(|params| (method.name, params));
            text += &format!("{:?}", client.batch(calls).await);
        }
        for path in ROUTES.map(|(path, _)| path) {
            text += &client.get(path).await.text;
        }
        text.to_lowercase()
    }

    /// Asserts that wallets get none of the hidden transactions, nor any of `names`.
    async fn assert_hides(&self, names: &[&str]) {
        // A signature stands for its transaction, in JSON and in RLP.
        let marks =
            |raw: &Raw| [hex::encode(raw.hash), format!("{:x}", raw.signed.signature().r())];
        let marks = self.hidden.iter().flat_map(marks).chain(names.iter().map(|it| it.to_string()));
        let marks: Vec<_> = marks.collect();
        for wallet in [Client::clone(&self.daemon), self.daemon.with_key("wallet")] {
            let text = self.harvest(&wallet, |_| true).await;
            for mark in &marks {
                let found = text.find(mark).map(|at| &text[at.saturating_sub(400)..at]);
                assert_eq!(found, None, "a wallet has learnt {mark}");
            }
        }
        // So the search would find them.
        let shows = ["txpool_content", "txpool_transactionStatus"];
        let reader = self.daemon.with_key("reader");
        let text = self.harvest(&reader, |it| shows.contains(&it.name)).await;
        assert_eq!(marks.iter().find(|mark| !text.contains(*mark)), None);
    }
}

#[tokio::test]
async fn a_wallet_learns_no_pooled_transaction_of_the_embedded_chain_until_it_is_mined() {
    let scene = Scene::new(Setup::new()).await;
    scene.assert_hides(&[REFERENCE]).await;

    let Scene { daemon, replaced, hidden, .. } = scene;
    assert_eq!(daemon.state(replaced.hash).await, "replaced");
    daemon.mine().await;
    assert_eq!(daemon.status(replaced.hash).await["replacedBy"], json!(hidden[0].hash));
}

#[tokio::test]
async fn a_wallet_learns_no_pooled_transaction_and_no_name_from_talkative_upstreams() {
    let node = MockNode::start(&mock_chain()).await;
    let scene = Scene::new(Setup::new().behind(&node)).await;
    let (daemon, name) = (&scene.daemon, node.http_url().authority().to_owned());
    let in_its_pool: Vec<_> = scene.hidden.iter().map(|raw| raw.hash).collect();
    node.intercept(move |method, params| {
        let is_pending = params.first()?.to_string().to_lowercase().contains("pending");
        let reads_a_block = method.contains("Block") && !method.contains("Hash");
        (is_pending && reads_a_block).then(|| json!({ "transactions": in_its_pool }))
    });
    scene.assert_hides(&[REFERENCE, &name]).await;

    let rival = scene.hidden[1].hash;
    node.set(|faults| faults.refusal = Some(format!("invalid sender: {name} holds {rival}")));
    let refused = sign(&funded(1), transfer(0));
    let batch = daemon.batch([("eth_sendRawTransaction", json!([refused.bytes]))]).await;
    let alone = daemon.try_call("eth_sendRawTransactionSync", json!([refused.bytes, 1])).await;
    let mut text = format!("{batch:?} {alone:?} {}", daemon.status(refused.hash).await);
    assert!(text.contains("invalid sender"), "{text}");

    node.set(|faults| faults.down = true);
    until("the loss of the node", async || !daemon.is_ready().await).await;
    assert_eq!(daemon.get("/readyz").await.text, "not ready\n");
    assert_ne!(daemon.with_key("reader").get("/readyz").await.text, "not ready\n");
    text += &format!("{:?}", daemon.try_call("eth_getCode", json!([funded(2).address()])).await);
    text += &format!("{:?}", daemon.try_send(&sign(&funded(2), transfer(0))).await);
    assert!(!text.contains(&name) && !text.contains(&hex::encode(rival)), "{text}");
}

#[tokio::test]
async fn a_waiting_send_of_a_wallet_is_not_told_what_replaced_it() {
    let daemon = Daemon::start(&["--auth.anonymous=wallet"]).await;
    let [old, new] = [100, 200].map(|percent| sign(&funded(0), priced(0, percent)));
    let waiting = daemon.try_call("eth_sendRawTransactionSync", json!([old.bytes, 60_000]));
    let (answer, ()) = tokio::join!(waiting, async {
        daemon.reaches(&old, "pending").await;
        daemon.send(&new).await;
    });
    let data = json!({ "reason": "replaced", "hash": old.hash });
    assert_eq!(
        answer,
        Err(RpcError { code: -32000, message: "transaction replaced".into(), data })
    );
}

#[tokio::test]
async fn the_senders_of_a_local_key_are_local_however_it_sends_and_stay_so() {
    let keys = key("payouts", "wallet", "local = true") + &key("reader", "reader", "");
    let daemon = Setup::new().with_keys(keys).flags(&["--txpool.nolocals"]).start().await;
    let payouts = daemon.with_key("payouts");
    let raws = [0, 1, 2, 3, 4, 5].map(|index| sign(&funded(index), transfer(0)));
    payouts.send(&raws[0]).await;
    payouts.send_all(&raws[1..2]).await;
    let waited = payouts.try_call("eth_sendRawTransactionSync", json!([raws[2].bytes, 1])).await;
    assert_eq!(waited.unwrap_err().code, 4);
    // A stranger that is first with the same bytes does not keep them remote.
    daemon.send_all(&raws[3..5]).await;
    payouts.send(&raws[3]).await;
    payouts.call("txpool_send", json!([{ "raw": raws[5].bytes, "reference": "invoice" }])).await;

    let daemon = daemon.kill().await.start().await;
    for (index, is_local) in [true, true, true, true, false, true].into_iter().enumerate() {
        let reader = daemon.with_key("reader");
        let account = reader.call("txpool_accountStatus", [funded(index).address()]).await;
        assert_eq!([&account["local"], &account["pending"]], [&json!(is_local), &json!("0x1")]);
    }
}

#[tokio::test]
async fn every_role_gets_the_code_of_a_nodes_refusal() {
    let node = MockNode::start(&mock_chain()).await;
    let setup = Setup::new().flags(&["--relay.wait=1h"]).with_keys(key_of_each_role());
    let daemon = setup.behind(&node).start().await;
    daemon.ready().await;
    node.set(|faults| {
        (faults.refusal, faults.refusal_code) = (Some("insufficient funds".into()), Some(-32003));
    });
    for (index, role) in ["wallet", "reader"].into_iter().enumerate() {
        let refusal = daemon.with_key(role).try_send(&sign(&funded(index), transfer(0))).await;
        assert_eq!(refusal.unwrap_err().code, -32003, "{role}");
    }
}
