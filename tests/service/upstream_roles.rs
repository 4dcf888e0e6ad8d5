//! Upstreams with roles, and the ways of reaching them.

use alloy_primitives::hex;
use serde_json::{Value, json};
use test_support::MockProxy;

use crate::harness::*;

fn has_heard_of(node: &MockNode, raw: &Raw) -> bool {
    let heard = format!("{:?}", node.calls()).to_lowercase();
    heard.contains(&hex::encode(raw.hash)) || heard.contains(&hex::encode(&raw.bytes))
}

/// Puts the hash and the bytes into every place where some method might pass them on.
async fn ask_all_about(daemon: &Daemon, raw: &Raw) {
    let hash = json!(raw.hash);
    let shouted = json!(format!("0X{}", hex::encode_upper(raw.hash)));
    let methods =
        rpc_api::methods().filter(|method| method.pin.is_some()).map(|method| method.name);
    for method in methods.chain(["debug_traceTransaction", "txpool_transactionStatus"]) {
        for params in [
            json!([hash]),
            json!([shouted]),
            json!([hash, false]),
            json!([raw.bytes]),
            json!([{ "topics": [hash], "input": raw.bytes }]),
        ] {
            let _ = daemon.try_call(method, params).await;
        }
    }
}

#[tokio::test]
async fn a_read_only_node_sees_neither_bytes_nor_hash_until_a_transaction_is_mined() {
    let chain = mock_chain();
    let older = sign(&funded(2), transfer(0));
    chain.mine(&block_of(&[&older]));
    chain.mine_empty(2);
    let (public, relay) = (MockNode::start(&chain).await, MockNode::start(&chain).await);
    let (read, send) = (public.ws_url(), relay.http_url());
    let setup = Setup::new().flags(&["--read-only", read.as_str(), "--send-only", send.as_str()]);
    let daemon =
        setup.flags(&["--mirror", "--rpc.passthrough=debug_traceTransaction"]).start().await;

    let (replaced, winner) = (sign(&funded(0), transfer(0)), sign(&funded(0), priced(0, 110)));
    let (beaten, rival) = (sign(&funded(1), transfer(0)), sign(&funded(1), priced(0, 50)));
    for raw in [&replaced, &winner, &beaten] {
        daemon.send(raw).await;
        until("the relay", async || submissions(&relay, raw) > 0).await;
        ask_all_about(&daemon, raw).await;
    }
    chain.mine(&block_of(&[&rival]));
    daemon.reaches(&beaten, "dropped").await;
    let daemon = daemon.stop().await.start().await;
    daemon.synced_with(&chain).await;
    for raw in [&replaced, &winner, &beaten] {
        ask_all_about(&daemon, raw).await;
        assert_eq!(daemon.call("eth_getTransactionReceipt", [raw.hash]).await, Value::Null);
        assert!(!has_heard_of(&public, raw));
    }

    chain.mine(&block_of(&[&winner]));
    daemon.reaches(&winner, "mined").await;
    for raw in [&winner, &older] {
        let receipt = daemon.call("eth_getTransactionReceipt", [raw.hash]).await;
        assert_eq!(receipt["transactionHash"], json!(raw.hash));
    }
    assert!(!has_heard_of(&public, &replaced) && !has_heard_of(&public, &beaten));
    assert_eq!(relay.count("eth_sendRawTransaction"), relay.calls().len());
}

#[tokio::test]
async fn a_send_only_upstream_gets_what_it_missed_while_it_was_down() {
    for url in [MockNode::http_url, MockNode::ws_url] {
        let chain = mock_chain();
        let (node, relay) = (MockNode::start(&chain).await, MockNode::start(&chain).await);
        relay.set(|faults| (faults.down, faults.lacks) = (true, vec!["eth_chainId"]));
        let daemon =
            Setup::new().behind(&node).flags(&["--send-only", url(&relay).as_str()]).start().await;
        let raw = sign(&funded(0), transfer(0));
        daemon.send(&raw).await;
        until("the other's delivery", async || submissions(&node, &raw) > 0).await;
        assert!(daemon.is_ready().await);
        relay.set(|faults| faults.down = false);
        until("the relay", async || submissions(&relay, &raw) > 0).await;
    }
}

#[tokio::test]
async fn a_header_or_a_password_reaches_its_host_and_is_never_shown() {
    const SECRET: &str = "s3cret-0123456789";
    for url in [MockNode::http_url, MockNode::ws_url] {
        let chain = mock_chain();
        let (by_header, by_password) =
            (MockNode::start(&chain).await, MockNode::start(&chain).await);
        by_header.set(|faults| {
            faults.authorization = Some(format!("Bearer {SECRET}"));
            faults.refusal = Some(format!("{SECRET} has expired"));
        });
        by_password.set(|faults| faults.authorization = Some("Basic YW5uOnBAc3M=".into()));
        let header = format!("{} Authorization: Bearer {SECRET}", url(&by_header).authority());
        let urls = format!(
            "{},{}",
            url(&by_header),
            url(&by_password).as_str().replace("//", "//ann:p%40ss@")
        );
        let flags = ["--upstream", &urls, "--upstream.header", &header];
        let daemon = Daemon::start(&flags).await;

        let raw = sign(&funded(0), transfer(0));
        daemon.send(&raw).await;
        let status = async || daemon.status(raw.hash).await.to_string();
        until("both answers", async || {
            let status = status().await;
            status.contains("[redacted] has expired") && status.contains("accepted")
        })
        .await;
        let config = run(&[&["config"], &flags[..]].concat()).await.stdout;
        assert!(config.contains("authorization: [redacted]"), "{config}");
        assert!(!(config + &daemon.stop().await.log()).contains(SECRET));
    }
}

#[tokio::test]
async fn upstreams_are_reached_through_the_proxy_of_the_flag_and_no_other() {
    for url in [MockNode::http_url, MockNode::ws_url] {
        let node = MockNode::start(&mock_chain()).await;
        node.set(|faults| faults.gzips = true);
        let (ambient, named) = (MockProxy::start(&node).await, MockProxy::start(&node).await);
        let setup = Setup::new().flags(&["--upstream", url(&node).as_str()]);
        let setup = setup.variable("ALL_PROXY", &format!("http://{}", ambient.address()));
        let setup = setup.start().await.stop().await;
        let daemon = setup
            .flags(&["--upstream.proxy", &format!("http://ann:p%40ss@{}", named.address())])
            .start()
            .await;
        daemon.send(&sign(&funded(0), transfer(0))).await;

        assert_eq!(ambient.requests(), [""; 0]);
        let request = named.requests().remove(0);
        assert!(
            request.contains(node.http_url().authority()) && request.contains("Basic YW5uOnBAc3M="),
            "{request}"
        );
    }
}

#[tokio::test]
async fn a_private_authority_is_trusted_only_once_it_is_named() {
    let node = MockNode::start(&mock_chain()).await;
    let (front, certificate) = MockProxy::with_tls(&node).await;
    for scheme in ["https", "wss"] {
        let url = format!("{scheme}://localhost:{}", front.address().port());
        let wary = Setup::new().behind(&node).flags(&["--upstream", &url]).start().await;
        until("the refusal", async || wary.setup.log().contains("UnknownIssuer")).await;

        let setup = Setup::new().flags(&["--upstream", &url]);
        let path = setup.write("authority.pem", &certificate);
        let daemon = setup.variable("SSL_CERT_FILE", &path).start().await;
        daemon.send(&sign(&funded(0), transfer(0))).await;
    }
}

#[tokio::test]
async fn settings_that_cannot_work_end_the_start_with_their_cause() {
    let node = MockNode::start(&mock_chain()).await;
    let url = node.http_url().to_string();
    for (flags, cause) in [
        (&["--send-only", &url][..], "--send-only needs"),
        (&["--read-only", &url], "--read-only needs"),
        (&["--upstream", &url, "--read-only", &url], "name it once"),
        (&["--upstream", &url, "--upstream.header", "X-Key: s3cret"], "'HOST Name: value'"),
        (
            &["--upstream", &url, "--upstream.header", "other X-Key: s3cret"],
            "no upstream has its host",
        ),
        (
            &["--upstream", &url, "--rpc.passthrough=debug_traceCall,eth_sign"],
            "cannot pass eth_sign",
        ),
        (&["--rpc.passthrough=debug_traceCall"], "--rpc.passthrough needs"),
    ] {
        let (code, said) = Setup::new().flags(flags).refusal().await;
        assert!(code == 2 && said.contains(cause) && !said.contains("s3cret"), "{said}");
    }
}
