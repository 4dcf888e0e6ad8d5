//! JSON-RPC and HTTP as geth speaks them.

use http::Request;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_tungstenite::tungstenite::client::IntoClientRequest;

use crate::harness::*;

fn failure(id: Value, code: i32, message: &str) -> Value {
    json!({ "jsonrpc": "2.0", "id": id, "error": { "code": code, "message": message } })
}

#[tokio::test]
async fn broken_requests_get_the_same_errors_over_both_transports() {
    let daemon = Daemon::start(&["--rpc.batch-request-limit=2"]).await;
    let mut socket = daemon.socket().await;
    let call = |method, params| request(7, method, params).to_string();
    let status = request(7, "txpool_status", json!([]));
    let invalid = |id| failure(id, -32600, "invalid request");
    let absent = |method| format!("the method {method} does not exist/is not available");
    for (body, expected) in [
        ("{".into(), failure(Value::Null, -32700, "parse error")),
        ("1".into(), invalid(Value::Null)),
        ("[1]".into(), json!([invalid(Value::Null)])),
        (r#"{"id":7,"method":"txpool_status"}"#.into(), invalid(json!(7))),
        ("[]".into(), failure(Value::Null, -32600, "empty batch")),
        (
            json!([status, status, status]).to_string(),
            json!([failure(json!(7), -32600, "batch too large")]),
        ),
        (call("eth_sign", json!([])), failure(json!(7), -32601, &absent("eth_sign"))),
        (
            call("admin_removeSender", json!([])),
            failure(json!(7), -32601, &absent("admin_removeSender")),
        ),
        (
            call("txpool_status", json!([1])),
            failure(json!(7), -32602, "too many arguments, want at most 0"),
        ),
        (
            r#"{"jsonrpc":"2.0","id":-1.5,"method":"txpool_contentFrom","params":[ ]}"#.into(),
            failure(json!(-1.5), -32602, "missing value for required argument 0"),
        ),
        (
            call("eth_newPendingTransactionFilter", json!([1])),
            failure(
                json!(7),
                -32602,
                "invalid argument 0: invalid type: integer `1`, expected a boolean",
            ),
        ),
        (call("txpool_contentFrom", json!({})), failure(json!(7), -32602, "non-array args")),
    ] {
        assert_eq!(daemon.post(&body).await, expected, "{body}");
        socket.write(&body).await;
        assert_eq!(socket.read().await, Some(expected), "{body}");
    }
    let over_http = daemon.try_call("eth_subscribe", json!(["newHeads"])).await;
    assert_eq!(over_http.unwrap_err().message, "notifications not supported");
    let unknown = socket.try_call("eth_subscribe", json!(["rain"])).await;
    assert_eq!(unknown.unwrap_err().message, r#"no "rain" subscription in eth namespace"#);
}

#[tokio::test]
async fn a_notification_is_run_and_not_answered() {
    let daemon = Daemon::start(&[]).await;
    let raw = sign(&funded(0), transfer(0));
    let body =
        json!({ "jsonrpc": "2.0", "method": "eth_sendRawTransaction", "params": [raw.bytes] });
    assert_eq!(daemon.try_post(body).await.unwrap().text, "");
    assert_eq!(daemon.counts().await, (1, 0));
}

#[tokio::test]
async fn http_is_guarded_by_host_method_type_and_size() {
    let daemon = Daemon::start(&["--http.vhosts=pool.example", "--rpc.http-body-limit=1KiB"]).await;
    let body = request(1, "txpool_status", json!([])).to_string();
    let (json, padded) = ("application/json", format!("{body}{}", " ".repeat(1024)));
    for (method, host, content_type, body, status) in [
        ("POST", "Pool.Example:80", "application/json; charset=utf-8", &body, 200),
        ("POST", "10.0.0.1:8545", json, &body, 200),
        ("POST", "[::1]:8545", json, &body, 200),
        ("POST", "other.example", json, &body, 403),
        ("POST", "pool.example", "text/plain", &body, 415),
        ("POST", "pool.example", json, &padded, 413),
        ("PUT", "pool.example", json, &body, 405),
        ("GET", "pool.example", json, &String::new(), 200),
    ] {
        let request = Request::builder().method(method).uri(&daemon.url).header("host", host);
        let request = request.header("content-type", content_type).body(body.clone()).unwrap();
        assert_eq!(daemon.fetch(request).await.unwrap().status, status, "{method} {host}");
    }
}

#[tokio::test]
async fn pages_of_other_origins_are_kept_out_unless_named() {
    let daemon = Daemon::start(&["--http.corsdomain=https://app.example"]).await;
    let preflight = async |origin| {
        let request = Request::options(&daemon.url).header("origin", origin);
        let request = request.header("access-control-request-method", "POST").body(String::new());
        let page = daemon.fetch(request.unwrap()).await.unwrap();
        page.headers.contains_key("access-control-allow-origin")
    };
    assert!(preflight("https://app.example").await);
    assert!(!preflight("https://other.example").await);

    for (origin, allowed) in [
        ("http://localhost:3000", true),
        (&daemon.url, true),
        ("https://other.example", false),
        ("http://localhost.other.example", false),
        ("null", false),
    ] {
        let mut request = format!("ws://{}", daemon.address()).into_client_request().unwrap();
        request.headers_mut().insert("origin", origin.parse().unwrap());
        assert_eq!(Socket::open(request).await.is_ok(), allowed, "{origin}");
    }
}

#[tokio::test]
async fn a_refused_method_or_websocket_version_is_told_what_would_do() {
    let daemon = Daemon::start(&[]).await;
    let put = daemon.fetch(Request::put(&daemon.url).body(String::new()).unwrap()).await.unwrap();
    assert_eq!(put.headers["allow"], "GET, HEAD, POST, OPTIONS");

    let mut upgrade = daemon.url.replace("http", "ws").into_client_request().unwrap();
    *upgrade.uri_mut() = daemon.url.parse().unwrap();
    upgrade.headers_mut().insert("sec-websocket-version", "8".parse().unwrap());
    let page = daemon.fetch(upgrade.map(|()| String::new())).await.unwrap();
    assert_eq!(
        (page.status.as_u16(), page.headers["sec-websocket-version"].as_ref()),
        (400, &b"13"[..])
    );
}

/// A short frame whose first byte is `kind`.
fn frame(kind: u8, payload: &[u8]) -> Vec<u8> {
    let mask = [1, 2, 3, 4];
    let masked = payload.iter().zip(mask.iter().cycle()).map(|(byte, key)| byte ^ key);
    [kind, 0x80 | payload.len() as u8].into_iter().chain(mask).chain(masked).collect()
}

#[tokio::test]
async fn websocket_frames_are_held_to_the_rfc() {
    let daemon = Daemon::start(&["--rpc.http-body-limit=1KiB", "--rpc.idle-timeout=4s"]).await;
    let connect = async |bytes: &[u8]| {
        let url = daemon.url.replace("http", "ws");
        let mut stream = tokio_tungstenite::connect_async(url).await.unwrap().0.into_inner();
        // In pieces, so that headers and masks are split too.
        for piece in bytes.chunks(3) {
            stream.write_all(piece).await.unwrap();
        }
        stream
    };
    let call = request(1, "eth_accounts", json!([])).to_string().into_bytes();
    let fragments = [frame(0x01, &call[..9]), frame(0x89, b"hi"), frame(0x80, &call[9..])];
    let reply = br#"{"jsonrpc":"2.0","id":1,"result":[]}"#;
    let expected = [b"\x8a\x02hi\x81", &[reply.len() as u8][..], reply].concat();
    let mut answer = vec![0; expected.len()];
    connect(&fragments.concat()).await.read_exact(&mut answer).await.unwrap();
    assert_eq!(answer, expected);

    for (bytes, code) in [
        (frame(0x88, &3000_u16.to_be_bytes()), 3000),
        (frame(0x81, b"\xff"), 1007),
        (vec![0x81, 0x00], 1002),
        (frame(0xc1, b""), 1002),
        (frame(0x80, b""), 1002),
        (frame(0x09, b""), 1002),
        ([frame(0x01, b""), frame(0x81, b"")].concat(), 1002),
        (vec![0x81, 0xfe, 0x04, 0x01, 0, 0, 0, 0], 1009),
        ([frame(0x01, b"["), frame(0x8a, b"")].concat(), 1008),
    ] {
        let mut said = Vec::new();
        patiently("the close", connect(&bytes).await.read_to_end(&mut said)).await.unwrap();
        let close = said.iter().position(|byte| *byte == 0x88).expect("a close frame");
        assert_eq!(said[close + 2..][..2], u16::to_be_bytes(code), "{bytes:x?}");
    }
}
