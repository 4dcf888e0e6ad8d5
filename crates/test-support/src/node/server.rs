//! A mock node's sockets: HTTP and WebSocket on one port, behind the faults of the wire.

use std::convert::Infallible;
use std::io::Read;
use std::sync::Arc;
use std::time::Duration;

use alloy_eips::BlockNumHash;
use bytes::Bytes;
use flate2::Compression;
use flate2::read::GzEncoder;
use futures_util::stream::FuturesUnordered;
use futures_util::{SinkExt, StreamExt};
use http::header::{ACCEPT_ENCODING, AUTHORIZATION, CONTENT_ENCODING, CONTENT_TYPE, RETRY_AFTER};
use http::{Request, Response, StatusCode};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_tungstenite::accept_hdr_async_with_config;
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;
use tokio_tungstenite::tungstenite::{self, Message};

use super::methods::{CallResult, Shown, error};
use super::{Recorded, Shared};

/// A final text frame whose 64-bit length is 2^30.
const HUGE_FRAME_HEADER: [u8; 10] = [0x81, 127, 0, 0, 0, 0, 0x40, 0, 0, 0];

/// A WebSocket's subscriptions. Each kind has a fixed id.
#[derive(Default)]
struct Subscriptions {
    /// The last head that was sent.
    heads: Option<BlockNumHash>,
    /// The cursor, and whether whole transactions are wanted.
    pending: Option<(usize, bool)>,
}

pub(super) async fn serve(listener: TcpListener, node: Arc<Shared>) {
    let mut connections = JoinSet::new();
    while let Ok((stream, _)) = listener.accept().await {
        let (node, mut faults) = (node.clone(), node.faults.subscribe());
        connections.spawn(async move {
            tokio::select! {
                biased;
                _ = faults.wait_for(|faults| faults.down) => {}
                () = connection(stream, &node) => {}
            }
        });
        while connections.try_join_next().is_some() {}
    }
}

async fn connection(stream: TcpStream, node: &Shared) {
    let mut first = [0];
    let _ = (stream.set_nodelay(true), stream.peek(&mut first).await);
    // Only a WebSocket begins with GET.
    if first == *b"G" {
        let _ = websocket(stream, node).await;
    } else {
        let service = service_fn(|request| post(request, node));
        let _ = http1::Builder::new().serve_connection(TokioIo::new(stream), service).await;
    }
}

async fn post(
    request: Request<Incoming>,
    node: &Shared,
) -> Result<Response<Full<Bytes>>, Infallible> {
    let is_allowed = node.allows(request.headers());
    let gzips = node.faults.borrow().gzips;
    let takes_gzip = request.headers().get(ACCEPT_ENCODING).is_some_and(|it| it == "gzip");
    let body = request.into_body().collect().await.unwrap_or_default().to_bytes();
    node.delay().await;
    let response = Response::builder().header(CONTENT_TYPE, "application/json");
    let response = match node.throttled_for() {
        _ if !is_allowed => response.status(StatusCode::UNAUTHORIZED).body(Full::default()),
        Some(wait) => (response.status(StatusCode::TOO_MANY_REQUESTS))
            .header(RETRY_AFTER, wait.as_secs() + 1)
            .body(Full::default()),
        None if gzips && !takes_gzip => {
            response.status(StatusCode::NOT_ACCEPTABLE).body(Full::default())
        }
        None if gzips => {
            let (reply, mut packed) = (node.reply(&body, None), Vec::new());
            let mut encoder = GzEncoder::new(reply.as_bytes(), Compression::fast());
            encoder.read_to_end(&mut packed).expect("memory can be read");
            response.header(CONTENT_ENCODING, "gzip").body(packed.into())
        }
        None => {
            let (status, reply) = node.reply_by_http(&body);
            node.release(&body).await;
            response.status(status).body(reply.into())
        }
    };
    Ok(response.expect("valid headers"))
}

async fn websocket(stream: TcpStream, node: &Shared) -> tungstenite::Result<()> {
    let check = |request: &Request<()>, response| {
        let refusal = Response::builder().status(StatusCode::UNAUTHORIZED).body(None);
        node.allows(request.headers()).then_some(response).ok_or(refusal.expect("a valid status"))
    };
    let limits = WebSocketConfig::default().max_frame_size(node.faults.borrow().frame_limit);
    let mut socket = accept_hdr_async_with_config(stream, check, Some(limits)).await?;
    let (mut subscriptions, mut delayed) = (Subscriptions::default(), FuturesUnordered::new());
    let mut held = FuturesUnordered::new();
    let (mut chain, mut faults) = (node.chain.changed.subscribe(), node.faults.subscribe());
    loop {
        tokio::select! {
            message = socket.next() => {
                let Some(message) = message.transpose()? else { return Ok(()) };
                if node.is_too_long(message.len()) {
                    return Ok(());
                }
                if message.is_text() {
                    delayed.push(async {
                        node.delay().await;
                        message.into_data()
                    });
                }
            }
            Some(body) = delayed.next() => {
                let reply = node.reply(&body, Some(&mut subscriptions));
                if node.faults.borrow().huge_pool && mentions(&body, "txpool_content") {
                    return Ok(socket.get_mut().write_all(&HUGE_FRAME_HEADER).await?);
                }
                held.push(async move {
                    node.release(&body).await;
                    reply
                });
            }
            Some(reply) = held.next() => socket.feed(Message::text(reply)).await?,
            _ = chain.changed() => {}
            _ = faults.changed() => {}
        }
        for (id, result) in node.notifications(&mut subscriptions) {
            let params = format!(r#"{{"subscription":"{id}","result":{result}}}"#);
            let text =
                format!(r#"{{"jsonrpc":"2.0","method":"eth_subscription","params":{params}}}"#);
            socket.feed(Message::text(text)).await?;
        }
        socket.flush().await?;
    }
}

impl Shared {
    fn allows(&self, headers: &http::HeaderMap) -> bool {
        let wanted = &self.faults.borrow().authorization;
        wanted
            .as_ref()
            .is_none_or(|wanted| headers.get(AUTHORIZATION).is_some_and(|got| got == wanted))
    }

    async fn delay(&self) {
        let latency = self.faults.borrow().latency;
        if !latency.is_zero() {
            sleep(latency).await;
        }
        let stalled_until = self.log.lock().stalled_until;
        if let Some(end) = stalled_until {
            sleep_until(end).await;
        }
    }

    /// Waits until the reply to `body` may go.
    async fn release(&self, body: &[u8]) {
        let is_held = |text| mentions(body, text);
        let _ =
            self.faults.subscribe().wait_for(|it| !it.holds_replies_to.is_some_and(is_held)).await;
        if self.faults.borrow().holds_send_replies && mentions(body, "eth_sendRawTransaction") {
            let _ = self.faults.subscribe().wait_for(|faults| !faults.holds_send_replies).await;
        }
    }

    fn throttled_for(&self) -> Option<Duration> {
        self.log.lock().throttled_until?.checked_duration_since(Instant::now())
    }

    fn is_too_long(&self, bytes: usize) -> bool {
        self.faults.borrow().request_limit.is_some_and(|limit| bytes > limit)
    }

    fn reply_by_http(&self, body: &[u8]) -> (u16, String) {
        if self.is_too_long(body.len()) {
            return (413, String::new());
        }
        if self.faults.borrow().refuses_batches && body.starts_with(b"[") {
            return (400, String::new());
        }
        let reply = self.reply(body, None);
        let loses_reply = self.log.lock().loses_send_reply;
        if loses_reply && mentions(body, "eth_sendRawTransaction") {
            self.log.lock().loses_send_reply = false;
            return (502, String::new());
        }
        let status = self.faults.borrow().error_status.filter(|_| reply.contains(r#""error":"#));
        (status.unwrap_or(200), reply)
    }

    fn reply(&self, body: &[u8], mut subscriptions: Option<&mut Subscriptions>) -> String {
        let limit = self.faults.borrow().batch_limit.unwrap_or(usize::MAX);
        let mut one =
            |call: &Value| envelope(&call["id"], self.call(call, subscriptions.as_deref_mut()));
        match serde_json::from_slice(body) {
            Ok(Value::Array(calls)) if calls.len() > limit => {
                envelope(&Value::Null, Err(error(-32600, "batch too large")))
            }
            Ok(Value::Array(calls)) => {
                format!("[{}]", calls.iter().map(one).collect::<Vec<_>>().join(","))
            }
            Ok(call) => one(&call),
            Err(_) => envelope(&Value::Null, Err(error(-32700, "parse error"))),
        }
    }

    fn call(&self, call: &Value, subscriptions: Option<&mut Subscriptions>) -> CallResult {
        if self.throttled_for().is_some() {
            return Err(error(-32005, "limit exceeded"));
        }
        let method = call["method"].as_str().unwrap_or_default();
        let params = call["params"].as_array().map_or(&[][..], Vec::as_slice);
        let (faults, state, mut log) =
            (self.faults.borrow().clone(), self.chain.state(), self.log.lock());
        log.calls.push(Recorded { method: method.into(), params: params.into() });
        if let Some((_, outcome)) = faults.scripted.iter().find(|(name, _)| *name == method) {
            return outcome.clone().map(|result| result.to_string());
        }
        if let Some(result) = log.handler.as_ref().and_then(|handler| handler(method, params)) {
            return Ok(result.to_string());
        }
        let shown = Shown { state: &state, faults: &faults };
        match (method, subscriptions) {
            _ if faults.lacks.contains(&method) => Err(error(-32601, "method not found")),
            ("eth_subscribe", Some(subscriptions)) if call["params"][0] == "newHeads" => {
                subscriptions.heads = Some(shown.head().id);
                Ok(json!("0x1").to_string())
            }
            ("eth_subscribe", Some(subscriptions))
                if call["params"][0] == "newPendingTransactions" =>
            {
                subscriptions.pending =
                    Some((state.announced.len(), shown.wants_full(params.get(1))?));
                Ok(json!("0x2").to_string())
            }
            _ => shown.answer(method, params, &mut log),
        }
    }

    /// What is new for a WebSocket, with the ids of its subscriptions.
    fn notifications(&self, subscriptions: &mut Subscriptions) -> Vec<(&'static str, String)> {
        let (faults, state) = (self.faults.borrow().clone(), self.chain.state());
        let shown = Shown { state: &state, faults: &faults };
        let mut news = Vec::new();
        if let Some(sent) = &mut subscriptions.heads
            && std::mem::replace(sent, shown.head().id) != shown.head().id
        {
            news.push(("0x1", shown.head().header.clone()));
        }
        if let Some((cursor, full)) = &mut subscriptions.pending {
            news.extend(
                shown.announced(cursor, *full).iter().map(|item| ("0x2", item.to_string())),
            );
        }
        news
    }
}

fn mentions(body: &[u8], method: &str) -> bool {
    String::from_utf8_lossy(body).contains(method)
}

fn envelope(id: &Value, outcome: CallResult) -> String {
    match outcome {
        Ok(result) => format!(r#"{{"jsonrpc":"2.0","id":{id},"result":{result}}}"#),
        Err(error) => format!(r#"{{"jsonrpc":"2.0","id":{id},"error":{error}}}"#),
    }
}
