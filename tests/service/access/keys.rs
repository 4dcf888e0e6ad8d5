//! The keys file, the ways to show a secret, and what goes by key or by address.

use http::Request;
use serde_json::json;
use tokio::task::JoinSet;

use super::{key, key_of_each_role, secret, sha256};
use crate::harness::*;

#[tokio::test]
async fn callers_without_a_key_are_readers_only_where_no_stranger_is_expected() {
    for (setup, role) in [
        (Setup::new(), "reader"),
        (Setup::new().with_keys(""), "wallet"),
        (Setup::new().flags(&["--rpc.trusted-proxy=10.0.0.0/8"]), "wallet"),
        (Setup::new().with_keys("").flags(&["--auth.anonymous=Reader"]), "reader"),
        (Setup::new().with_keys("").flags(&["--auth.anonymous=none"]), "none"),
    ] {
        let daemon = setup.flags(&["--admin.port=0"]).start().await;
        assert_eq!([daemon.role().await, daemon.admin().role().await], [role, "operator"]);
        assert_eq!(daemon.get("/healthz").await.status, 200);
        daemon.ready().await;
        let socket = Socket::open(format!("ws://{}", daemon.address())).await;
        assert_eq!(socket.is_ok(), role != "none");
    }
}

#[tokio::test]
async fn a_secret_comes_as_a_bearer_token_or_a_path_and_is_never_repeated() {
    let setup = Setup::new().with_keys(key_of_each_role()).flags(&["--log.level=trace"]);
    let daemon = setup.start().await;
    let mut said = String::new();
    for (name, status, word) in
        [("reader", 200, "result"), ("wallet", 200, "forbidden"), ("nobody", 401, "not known")]
    {
        let bearer = format!("bearer {}", secret(name));
        let by_path = daemon.with_key(name).call_with(("accept", "*/*"), "txpool_content").await;
        for page in [daemon.call_with(("authorization", &bearer), "txpool_content").await, by_path]
        {
            assert!(page.status == status && page.text.contains(word), "{name}: {page:?}");
            said += &page.text;
        }
    }
    // The connection is the same, and keeps no earlier request's key.
    assert_eq!(daemon.role().await, "wallet");
    said += &daemon.with_key("reader").get("/metrics").await.text;
    said += &run(&["status", "--url", &format!("host/{}", secret("reader"))]).await.stderr;
    said += &daemon.stop().await.log();
    assert!(!said.contains("secret-of"), "{said}");
}

#[tokio::test]
async fn without_a_keys_file_paths_and_tokens_mean_nothing() {
    let daemon = Daemon::start(&[]).await;
    assert_eq!(daemon.with_key("nobody").role().await, "reader");
    assert_eq!(daemon.call_with(("authorization", "Bearer x"), "eth_chainId").await.status, 200);
}

#[tokio::test]
async fn a_new_key_works_with_the_client_commands() {
    let made = run(&["key", "new", "on call", "--role", "operator"]).await;
    let secret = made.stderr.lines().last().unwrap();
    assert!(made.code == 0 && !made.stdout.contains(secret), "{made:?}");
    let setup = Setup::new().with_keys(&made.stdout).flags(&["--auth.anonymous=none"]);
    let (daemon, raw) = (setup.start().await, sign(&funded(0), transfer(0)));

    let (bytes, hash) = (raw.bytes.to_string(), raw.hash.to_string());
    for command in [&["status"][..], &["send", &bytes], &["tx", &hash], &["remove", &hash]] {
        let ran = daemon.command(&[command, &["--key", secret]].concat()).await;
        assert_eq!(ran.code, 0, "{ran:?}");
    }
    for command in ["status", "watch"] {
        let ran = daemon.command(&[command, "--key", "wrong"]).await;
        assert!(ran.code == 1 && ran.stderr.contains("wants a key"), "{ran:?}");
    }
}

#[tokio::test]
async fn a_keys_file_reads_as_people_save_it_or_names_its_fault() {
    let (old, new) = (sha256("old").to_uppercase(), sha256("new"));
    let saved = format!("\u{feff}[app]\r\nSHA256 = ['{old}', '0x{new}']\r\nrole = 'Reader'\r\n");
    let daemon = Setup::new().with_keys(saved).start().await;
    for name in ["old", "new"] {
        assert_eq!(daemon.with_key(name).role().await, "reader");
    }

    let pasted = secret("app");
    for (file, cause) in [
        (format!("[app]\nrole = 'wallet'\nsha256 = '{pasted}'"), "\"app\": sha256: expected"),
        (format!("[app]\nsha256 = {pasted}"), "line 2"),
        (format!("app = '{pasted}'"), "expected a named table"),
        (format!("[app]\nsha256 = '{new}'"), "no role"),
        (key("app", "admin", ""), "expected wallet, reader or operator"),
        (key("app", "wallet", "rate = 0"), "rate: expected"),
        (key("app", "wallet", "locals = true"), "locals: no such field"),
        (key("app", "wallet", "") + &key("app", "reader", "").replace("[app]", "[b]"), "the same"),
    ] {
        let (code, said) = Setup::new().with_keys(file).refusal().await;
        assert!(code == 2 && said.contains(cause) && !said.contains(&pasted), "{said}");
    }
}

#[tokio::test]
async fn rates_and_metrics_go_by_key_or_else_by_the_address_that_a_trusted_proxy_names() {
    let keys = key("fast", "reader", "rate = 1000") + &key("usual", "wallet", "");
    let setup = Setup::new().with_keys(keys).flags(&["--rpc.rate-limit=1"]);
    let daemon = setup.flags(&["--rpc.trusted-proxy=127.0.0.1"]).start().await;
    let passes = async |client: &Client, hops| {
        client.call_with(("x-forwarded-for", hops), "eth_chainId").await.text.contains("result")
    };
    let (fast, usual) = (daemon.with_key("fast"), daemon.with_key("usual"));

    until("an address's limit", async || !passes(&daemon, "192.0.2.1").await).await;
    assert!(passes(&daemon, "192.0.2.1, 192.0.2.2").await);
    assert!(passes(&usual, "192.0.2.1").await);
    until("a key's limit", async || !passes(&usual, "192.0.2.3").await).await;
    let batch = async |len| fast.batch(vec![("eth_chainId", json!([])); len]).await.remove(0);
    assert!(batch(10).await.is_ok());

    let calls = async |label| fast.metric(&format!("txpool_rpc_calls_total{{{label}}}")).await;
    assert_eq!(calls(r#"key="fast""#).await, Some(10.0));
    assert_eq!(calls(r#"address="192.0.2.2""#).await, Some(1.0));
    assert_eq!(calls(r#"address="192.0.2.3""#).await, None);
    until("its own rate", async || batch(1000).await.is_err_and(|it| it.code == -32005)).await;
    let never = usual.batch(vec![("eth_chainId", json!([])); 2]).await.remove(0).unwrap_err();
    assert!(never.message.ends_with("1 a second (--rpc.rate-limit); send smaller batches"));
}

#[tokio::test]
async fn one_client_cannot_take_all_of_an_upstreams_slots_with_many_connections() {
    let node = MockNode::start(&mock_chain()).await;
    let daemon = Setup::new().behind(&node).with_keys(key_of_each_role()).start().await;
    node.set(|faults| {
        faults.holds_replies_to = Some("0xdeadbeef");
        faults.scripted =
            vec![("eth_estimateGas", Ok(json!("0x1"))), ("eth_call", Ok(json!("0x1")))];
    });
    let mut greedy = JoinSet::new();
    for (method, alone) in [("eth_estimateGas", 64), ("eth_call", 32)] {
        for connection in 0..40 {
            let stranger = Client::new(&daemon.url);
            let input = move |call| format!("0xdeadbeef{connection:02x}{call:02x}");
            let calls: Vec<_> = (0..8).map(|n| (method, json!([{ "input": input(n) }]))).collect();
            greedy.spawn(async move { stranger.batch(calls).await });
        }
        until("a lone client's slots", async || node.count(method) >= alone).await;
        assert_eq!(daemon.with_key("wallet").call(method, [json!({})]).await, "0x1");
    }
    node.set(|faults| faults.holds_replies_to = None);
    assert!(greedy.join_all().await.iter().flatten().all(Result::is_ok));
}

#[tokio::test]
async fn a_key_gets_its_share_of_what_strangers_have_used_up() {
    let setup = Setup::new().with_keys(key_of_each_role()).flags(&["--rpc.max-subscriptions=8"]);
    let daemon = setup.start().await;
    for (client, share) in [(Client::clone(&daemon), 8), (daemon.with_key("wallet"), 4)] {
        let filters = client.batch(vec![("eth_newBlockFilter", json!([])); 9]).await;
        assert_eq!(filters.iter().flatten().count(), share);
    }
}

#[tokio::test]
async fn a_page_of_a_listed_origin_may_send_its_key() {
    let flags = ["--auth.anonymous=none", "--http.corsdomain=https://app.example"];
    let daemon = Setup::new().with_keys("").flags(&flags).start().await;
    let preflight = Request::options(&daemon.url)
        .header("origin", "https://app.example")
        .header("access-control-request-method", "POST")
        .header("access-control-request-headers", "authorization");
    let page = daemon.fetch(preflight.body(String::new()).unwrap()).await.unwrap();
    assert_eq!(page.status, 200);
    assert_eq!(page.headers["access-control-allow-headers"], "authorization");
}
