//! Past each limit the refusal names its flag, and everybody else is still served.

use alloy_consensus::TxEip1559;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::harness::*;

fn assert_shed(outcome: Result<Value, RpcError>, flag: &str) {
    let error = outcome.unwrap_err();
    assert!(error.code == -32005 && error.message.contains(flag), "{error:?}");
}

/// Sends a request that announces `length` bytes and has `body`, and reads nothing.
async fn begin(daemon: &Daemon, length: usize, body: &str) -> TcpStream {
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
async fn connections_websockets_and_subscriptions_are_counted_apart() {
    let flags = ["--rpc.max-connections=3", "--ws.max-connections=1", "--rpc.max-subscriptions=1"];
    let daemon = Daemon::start(&flags).await;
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
    let daemon = Daemon::start(&["--rpc.max-listings=1"]).await;
    let large =
        |nonce| TxEip1559 { gas_limit: 1_100_000, input: [0; 100_000].into(), ..transfer(nonce) };
    for nonce in 0..100 {
        daemon.send(&sign(&funded(0), large(nonce))).await;
    }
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
    let daemon = Daemon::start(&["--rpc.max-buffered=1MiB"]).await;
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
