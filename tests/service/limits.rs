//! Past each limit the refusal names its flag, and everybody else is still served.

use alloy_consensus::TxEip1559;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};

use crate::harness::*;

fn assert_shed(outcome: Result<Value, RpcError>, flag: &str) {
    let error = outcome.unwrap_err();
    assert!(error.code == -32005 && error.message.contains(flag), "{error:?}");
}

/// A service that calls no client slow within a test's time.
async fn patient(flags: &[&str]) -> Daemon {
    Setup::new().flags(flags).flags(&["--rpc.idle-timeout=10h"]).start().await
}

/// Pools `count` transactions of 100 KB from one sender.
pub(crate) async fn send_large(daemon: &Daemon, count: u64) -> Vec<Raw> {
    let large =
        |nonce| TxEip1559 { gas_limit: 1_100_000, input: [0; 100_000].into(), ..transfer(nonce) };
    let raws = Vec::from_iter((0..count).map(|nonce| sign(&funded(0), large(nonce))));
    for raws in raws.chunks(10) {
        daemon.send_all(raws).await;
    }
    raws
}

async fn buffered(daemon: &Daemon) -> f64 {
    daemon.metric("txpool_rpc_buffered_bytes").await.unwrap()
}

/// Sends a request that announces `length` bytes and has `body`, and reads nothing.
pub(crate) async fn begin(daemon: &Daemon, length: usize, body: &str) -> TcpStream {
    let mut stream = TcpStream::connect(daemon.address()).await.unwrap();
    let head = "POST / HTTP/1.1\r\ncontent-type: application/json\r\ncontent-length";
    stream.write_all(format!("{head}: {length}\r\n\r\n{body}").as_bytes()).await.unwrap();
    stream
}

async fn last_words(mut stream: TcpStream) -> String {
    let mut text = String::new();
    patiently("the server to hang up", stream.read_to_string(&mut text)).await.unwrap();
    text
}

#[tokio::test]
async fn a_body_is_refused_before_it_comes_and_a_slow_or_idle_client_is_let_go() {
    let daemon = Daemon::start(&["--rpc.idle-timeout=200ms"]).await;
    assert!(last_words(begin(&daemon, 6 << 20, "").await).await.contains("--rpc.http-body-limit"));
    assert!(last_words(begin(&daemon, 10, "{").await).await.contains("--rpc.idle-timeout"));
    assert_eq!(last_words(TcpStream::connect(daemon.address()).await.unwrap()).await, "");
}

#[tokio::test]
async fn depth_replies_and_waiting_sends_are_bounded() {
    let flags = ["--rpc.json-depth=3", "--rpc.batch-response-max-size=100", "--rpc.max-sends=2"];
    let daemon = Daemon::start(&flags).await;
    let deep = daemon.try_call("eth_call", json!([[[[1]]]])).await.unwrap_err();
    assert!(deep.message.contains("--rpc.json-depth"));
    let bottomless = daemon.post("[".repeat(1 << 20)).await;
    assert_eq!(bottomless["error"]["code"], -32700);

    let raws = transfers(&funded(0), 0..3);
    let sends = raws.iter().map(|raw| ("eth_sendRawTransaction", json!([raw.bytes])));
    daemon.batch(sends).await.into_iter().for_each(|reply| assert_shed(reply, "--rpc.max-sends"));
    assert_eq!(daemon.counts().await, (0, 0));

    let send = |at: usize| ("eth_sendRawTransaction", json!([raws[at].bytes]));
    let replies = daemon.batch([send(0), ("txpool_content", json!([])), send(1)]).await;
    let codes = replies.into_iter().map(|reply| reply.err().map(|error| error.code));
    assert_eq!(codes.collect::<Vec<_>>(), [None, Some(-32003), Some(-32003)]);
    assert_eq!(daemon.pooled().await, [raws[0].hash].into());
}

#[tokio::test]
async fn a_batch_that_waits_for_something_else_keeps_no_place_from_other_sends() {
    let daemon = patient(&["--rpc.max-sends=2"]).await;
    let raws = transfers(&funded(0), 0..4);
    let methods =
        ["eth_sendRawTransaction", "eth_sendRawTransaction", "eth_sendRawTransactionSync"];
    let slow = daemon
        .batch(methods.into_iter().zip(&raws).map(|(method, raw)| (method, json!([raw.bytes]))));
    let (answers, ()) = tokio::join!(slow, async {
        daemon.reaches(&raws[2], "pending").await;
        daemon.send(&raws[3]).await;
        daemon.mine().await;
    });
    assert!(answers.iter().all(Result::is_ok), "{answers:?}");
}

#[tokio::test]
async fn connections_websockets_and_subscriptions_are_counted_apart() {
    let flags = ["--rpc.max-connections=3", "--ws.max-connections=1", "--rpc.max-subscriptions=1"];
    let daemon = patient(&flags).await;
    let mut socket = daemon.socket().await;
    assert!(Socket::open(format!("ws://{}", daemon.address())).await.is_err());
    socket.call("eth_subscribe", json!(["newHeads"])).await;
    assert_shed(daemon.try_call("eth_newBlockFilter", [(); 0]).await, "--rpc.max-subscriptions");

    let held =
        [begin(&daemon, 9, "").await, begin(&daemon, 9, "").await, begin(&daemon, 9, "").await];
    assert!(last_words(begin(&daemon, 0, "").await).await.contains("--rpc.max-connections"));
    assert_eq!(socket.call("txpool_status", json!([])).await["pending"], "0x0");
    drop((held, socket));
    until("room", async || daemon.try_call("eth_newBlockFilter", [(); 0]).await.is_ok()).await;
}

#[tokio::test]
async fn readers_that_stall_use_up_the_listings_and_nothing_else() {
    let daemon = patient(&["--rpc.max-listings=1"]).await;
    send_large(&daemon, 100).await;
    let body = request(1, "txpool_content", json!([])).to_string();
    let mut stalled = begin(&daemon, body.len(), &body).await;
    stalled.read_u8().await.unwrap();

    assert_shed(daemon.try_call("txpool_inspect", [(); 0]).await, "--rpc.max-listings");
    daemon.send(&sign(&funded(1), transfer(0))).await;
    drop(stalled);
    until("room", async || daemon.try_call("txpool_inspect", [(); 0]).await.is_ok()).await;
}

#[tokio::test]
async fn when_large_requests_fill_the_buffers_short_ones_still_pass() {
    let daemon = patient(&["--rpc.max-buffered=1MiB"]).await;
    let unfinished = begin(&daemon, 2 << 20, &" ".repeat(1 << 20)).await;
    until("a full buffer", async || daemon.try_call("txpool_best", [(); 0]).await.is_err()).await;

    let large = format!("{}{}", request(1, "txpool_status", json!([])), " ".repeat(1 << 16));
    let page = daemon.try_post(&large).await.unwrap();
    assert!(page.status == 503 && page.headers.contains_key("retry-after"));
    let mut socket = daemon.socket().await;
    socket.write(&large).await;
    assert_shed(outcome(socket.read().await.unwrap()), "--rpc.max-buffered");
    daemon.send(&sign(&funded(0), transfer(0))).await;
    assert_eq!((daemon.counts().await, daemon.is_ready().await), ((1, 0), true));

    drop(unfinished);
    until("room", async || daemon.try_post(&large).await.unwrap().status == 200).await;
}

#[tokio::test]
async fn a_rate_limit_counts_each_call_of_a_batch_and_spares_probes() {
    let daemon = Daemon::start(&["--rpc.rate-limit=2"]).await;
    let replies = daemon.batch([(); 3].map(|()| ("txpool_status", json!([])))).await;
    replies.into_iter().for_each(|reply| assert_shed(reply, "--rpc.rate-limit"));
    assert_eq!((daemon.counts().await, daemon.is_ready().await), ((0, 0), true));
}

#[tokio::test]
async fn calls_and_log_searches_on_the_embedded_chain_are_bounded() {
    let daemon = Daemon::start(&["--rpc.gascap=100000", "--rpc.rangelimit=1"]).await;
    // JUMPDEST PUSH0 JUMP
    let endless = daemon.try_call("eth_call", json!([{ "input": "0x5b5f56" }])).await;
    assert!(endless.unwrap_err().message.contains("out of gas"));
    daemon.mine().await;
    daemon.mine().await;
    let wide = daemon.try_call("eth_getLogs", json!([{ "fromBlock": "0x0" }])).await;
    assert!(wide.unwrap_err().message.contains("range"));
}

#[tokio::test]
async fn listings_are_streamed_in_a_batch_too_and_a_reply_once_read_holds_nothing() {
    let daemon = patient(&["--rpc.max-buffered=32MiB"]).await;
    let raws = send_large(&daemon, 60).await;
    let call = ("txpool_contentFrom", json!([funded(0).address()]));
    let body = json!([request(1, call.0, &call.1)]).to_string();
    let mut stalled = Vec::new();
    for _ in 0..8 {
        stalled.push(begin(&daemon, body.len(), &body).await);
        stalled.last_mut().unwrap().read_u8().await.unwrap();
    }
    // Each of their replies has 12 MB.
    assert!(buffered(&daemon).await < 8e6);
    let whole = daemon.call(call.0, &call.1).await;
    assert_eq!(whole["pending"].as_object().unwrap().len(), raws.len());
    let replies = daemon.batch([call.clone(), call.clone(), call]).await;
    assert_eq!(replies[..2], [Ok(whole.clone()), Ok(whole)]);
    assert_eq!(replies[2].as_ref().unwrap_err().code, -32003);

    drop(stalled);
    let mut socket = daemon.socket().await;
    socket.call("txpool_query", json!([])).await;
    until("the memory to be free", async || buffered(&daemon).await < 1e6).await;
}

#[tokio::test]
async fn a_slow_holder_is_cut_to_make_room() {
    // Slow after a second and a half, and timed out only after the test's patience.
    let daemon = Daemon::start(&["--rpc.max-buffered=1MiB", "--rpc.idle-timeout=61s"]).await;
    let unfinished = begin(&daemon, 2 << 20, &" ".repeat(1 << 20)).await;
    until("it to be cut", async || {
        let _ = daemon.try_call("txpool_best", [(); 0]).await;
        daemon.metric(r#"txpool_rpc_cut_total{for="memory"}"#).await == Some(1.0)
    })
    .await;
    assert_eq!(last_words(unfinished).await, "");
    daemon.call("txpool_best", [(); 0]).await;
}

#[tokio::test]
async fn a_client_that_has_every_connection_gives_way_to_another() {
    let daemon = patient(&["--rpc.max-connections=4"]).await;
    let mut held = Vec::new();
    for _ in 0..5 {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 2], 0).into()).unwrap();
        held.push(socket.connect(daemon.address().parse().unwrap()).await.unwrap());
    }
    assert!(last_words(held.pop().unwrap()).await.contains("--rpc.max-connections"));
    daemon.send(&sign(&funded(0), transfer(0))).await;
    assert_eq!(last_words(held.remove(0)).await, "");
}

#[tokio::test]
async fn lists_of_addresses_have_a_limit_and_filters_half_of_the_memory() {
    let daemon = Daemon::start(&["--rpc.max-buffered=16MiB"]).await;
    let list = |count| Vec::from_iter((0..count).map(|it: u32| format!("{it:#042x}")));
    let (mut socket, over) = (daemon.socket().await, list(10_001));
    for (method, params) in [
        ("eth_newFilter", json!([{ "address": over }])),
        ("eth_getLogs", json!([{ "address": over }])),
        ("eth_subscribe", json!(["logs", { "address": over }])),
        ("txpool_query", json!([{ "to": over }])),
        ("txpool_subscribe", json!(["events", { "from": over }])),
    ] {
        let error = socket.try_call(method, params).await.unwrap_err();
        assert!(error.code == -32602 && error.message.contains("10000"), "{method}: {error:?}");
    }

    let filter = json!([{ "address": list(10_000) }]);
    let mut installed = 0;
    while daemon.try_call("eth_newFilter", &filter).await.is_ok() {
        installed += 1;
    }
    assert!((1..=8).contains(&installed), "{installed}");
    daemon.call("txpool_content", [(); 0]).await;
}

#[tokio::test]
async fn a_large_reply_of_an_upstream_is_refused_as_it_grows() {
    let node = MockNode::start(&mock_chain()).await;
    node.intercept(|method, _| (method == "eth_call").then(|| json!("0".repeat(4 << 20))));
    let daemon =
        patient(&["--rpc.max-buffered=4MiB", "--upstream", node.http_url().as_str()]).await;
    // Alone, it may exceed the budget.
    daemon.call("eth_call", json!([{}])).await;
    let _other = begin(&daemon, 2 << 20, &" ".repeat(1 << 20)).await;
    until("the other's memory", async || buffered(&daemon).await > 1e6).await;
    assert_shed(daemon.try_call("eth_call", json!([{}])).await, "--rpc.max-buffered");
    assert_eq!(daemon.call("txpool_health", [(); 0]).await["upstreams"][0]["error"], Value::Null);
}

#[tokio::test]
async fn under_a_low_limit_on_files_the_store_and_the_admin_port_keep_theirs() {
    let daemon = Setup::new().flags(&["--admin.port=0", "--rpc.idle-timeout=10h"]).files(200);
    let daemon = daemon.start().await;
    let mut held = Vec::new();
    for _ in 0..250 {
        held.push(TcpStream::connect(daemon.address()).await.unwrap());
    }
    assert!(last_words(held.swap_remove(80)).await.contains("--rpc.max-connections"));
    daemon.admin().send(&sign_with(&funded(0), transfer(0), &CELL_PROOFS)).await;
    assert!(!daemon.stop().await.log().contains("cannot be accepted"));
}

#[tokio::test]
async fn subscriptions_leave_synchronous_sends_their_places_and_a_stop_answers_all_that_wait() {
    let node = MockNode::start(&mock_chain()).await;
    let daemon = Setup::new().behind(&node).flags(&["--rpc.max-subscriptions=2"]).start().await;
    while daemon.try_call("eth_newBlockFilter", [(); 0]).await.is_ok() {}
    let (raws, mut socket) = (transfers(&funded(0), 0..2), daemon.socket().await);
    let (client, params) = (Client::new(&daemon.url), |at: usize| json!([raws[at].bytes, 60_000]));
    socket.write(request(0, "eth_sendRawTransactionSync", params(0))).await;
    let stop = async {
        until("both sends", async || daemon.counts().await == (2, 0)).await;
        node.stall(std::time::Duration::from_secs(600));
        socket.write(request(1, "eth_getLogs", json!([{}]))).await;
        // Calls are read in order, so once this one is answered the other waits.
        socket.call("eth_chainId", json!([])).await;
        daemon.signal(rustix::process::Signal::TERM);
        let mut replies = [socket.read().await.unwrap(), socket.read().await.unwrap()];
        replies.sort_by_key(|reply| reply["id"].as_u64());
        replies.map(outcome)
    };
    let (over_http, [over_socket, read]) =
        tokio::join!(client.try_call("eth_sendRawTransactionSync", params(1)), stop);

    for (reply, raw) in [over_socket, over_http].into_iter().zip(&raws) {
        let error = reply.unwrap_err();
        assert_eq!((error.code, error.data), (4, json!(raw.hash)));
        assert!(error.message.contains("stopping"));
    }
    assert_shed(read, "stopping");
}

#[tokio::test]
async fn a_call_that_has_had_its_effect_is_not_called_too_large() {
    let daemon = Daemon::start(&["--rpc.batch-response-max-size=20", "--dev.period=100ms"]).await;
    let raws = transfers(&funded(0), 0..2);
    let replies = daemon.batch([
        ("eth_sendRawTransactionSync", json!([raws[0].bytes])),
        ("eth_newBlockFilter", json!([])),
        ("eth_sendRawTransaction", json!([raws[1].bytes])),
    ]);
    let [sent, filter, unsent] = replies.await.try_into().unwrap();
    let sent = sent.unwrap_err();
    assert_eq!((sent.code, sent.data), (4, json!(raws[0].hash)));
    assert_eq!(daemon.call("eth_uninstallFilter", [filter.unwrap()]).await, true);
    assert_eq!((unsent.unwrap_err().code, &*daemon.state(raws[1].hash).await), (-32003, "unknown"));
}
