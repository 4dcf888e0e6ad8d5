//! What a load balancer sees of a start and a stop, and replies in gzip.

use std::io::Read;
use std::process::Stdio;

use bytes::Bytes;
use flate2::read::GzDecoder;
use http::Request;
use http_body_util::{BodyExt, Full};
use hyper_util::client::legacy;
use hyper_util::rt::TokioExecutor;
use rustix::process::Signal;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::harness::*;

#[tokio::test]
async fn a_first_start_is_alive_and_not_ready_while_it_waits_for_an_upstream() {
    let node = MockNode::start(&mock_chain()).await;
    node.set(|faults| faults.down = true);
    let setup = Setup::new().behind(&node);
    let mut child = setup.command().stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stderr.take().unwrap()).lines();
    let client = loop {
        let line = patiently("its address", lines.next_line()).await.unwrap().unwrap();
        if let Some(url) = line.split(' ').find_map(|word| word.strip_suffix("/healthz")) {
            break Client::new(url);
        }
    };
    assert_eq!(client.get("/healthz").await.status, 200);
    assert_eq!(client.get("/readyz").await.status, 503);
    assert_eq!(client.try_post(request(1, "eth_chainId", json!([]))).await.unwrap().status, 503);

    node.set(|faults| faults.down = false);
    client.ready().await;
    client.send(&sign(&funded(0), transfer(0))).await;
}

#[tokio::test]
async fn sigterm_fails_readiness_and_serves_on_until_the_delay_ends_or_a_second_signal_comes() {
    let daemon = Daemon::start(&["--shutdown.delay=1h"]).await;
    daemon.ready().await;
    daemon.signal(Signal::TERM);
    until("readiness to fail", async || !daemon.is_ready().await).await;
    let page = daemon.get("/healthz").await;
    assert!(page.status == 200 && page.headers["connection"] == "close");
    daemon.send(&sign(&funded(0), transfer(0))).await;
    daemon.stop().await.flags(&["--shutdown.delay=10ms"]).start().await.stop().await;
}

#[tokio::test]
async fn replies_are_gzipped_on_request() {
    let daemon = Daemon::start(&[]).await;
    daemon.send_all(&transfers(&funded(0), 0..400)).await;
    let http = legacy::Client::builder(TokioExecutor::new()).build_http::<Full<Bytes>>();
    // One is streamed, one is long and whole, and one is short.
    let block = request(1, "eth_getBlockByNumber", json!(["0x0", false]));
    for call in
        [request(1, "txpool_content", json!([])), request(1, "rpc.discover", json!([])), block]
    {
        let plain = daemon.try_post(&call).await.unwrap().text;
        for (accepted, is_gzipped) in [("br, GZIP;q=0.5", true), ("gzip;q=0", false), ("br", false)]
        {
            let post = Request::post(&daemon.url).header("content-type", "application/json");
            let post = post.header("accept-encoding", accepted).body(call.to_string().into());
            let (head, body) = http.request(post.unwrap()).await.unwrap().into_parts();
            let (body, mut text) = (body.collect().await.unwrap().to_bytes(), String::new());
            assert_eq!(head.headers.contains_key("content-encoding"), is_gzipped, "{accepted}");
            if is_gzipped {
                GzDecoder::new(&body[..]).read_to_string(&mut text).unwrap();
                assert!(text == plain && body.len() < plain.len() / 2);
            } else {
                assert!(body == plain);
            }
        }
    }
}
