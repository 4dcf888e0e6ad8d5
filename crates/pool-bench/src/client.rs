//! JSON-RPC over kept-alive HTTP and WebSocket, at the least cost to the client: bodies are built
//! beforehand, replies land in a reused buffer, and parsing is the caller's choice.

use std::str::FromStr;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::{SinkExt, StreamExt};
use http::header::{ACCEPT_ENCODING, AUTHORIZATION, CONTENT_TYPE, HOST};
use http::{HeaderMap, HeaderValue, Request, Uri};
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;
use tokio_tungstenite::{WebSocketStream, client_async_with_config};

use crate::error::{Error, Result, cannot};

/// The longest that anything is waited for.
pub(crate) const PATIENCE: Duration = Duration::from_secs(120);

/// How often a condition is asked about; the resolution of the time that it takes to hold.
pub(crate) const POLL: Duration = Duration::from_millis(5);

pub(crate) const METHOD_NOT_FOUND: i64 = -32601;

/// Past this many bytes, reading a reply makes way for other connections between chunks.
const LONG_REPLY: usize = 64 * 1024;

/// tungstenite zeroes its whole buffer before each read, which costs much at its default size.
const READ_BUFFER: usize = 32 * 1024;

/// An API key's secret.
#[derive(Clone, Debug)]
pub(crate) struct Key {
    pub(crate) secret: String,
    authorization: HeaderValue,
}

impl FromStr for Key {
    type Err = http::header::InvalidHeaderValue;

    fn from_str(secret: &str) -> Result<Self, Self::Err> {
        Ok(Self { secret: secret.into(), authorization: format!("Bearer {secret}").parse()? })
    }
}

/// Where a server takes both HTTP and WebSocket.
#[derive(Clone, Debug)]
pub(crate) struct Endpoint {
    address: String,
    path: Uri,
    /// Those of every request.
    headers: HeaderMap,
}

impl FromStr for Endpoint {
    type Err = Error;

    fn from_str(url: &str) -> Result<Self> {
        let parse = || {
            let uri = Uri::from_str(url).ok().filter(|uri| uri.scheme_str() == Some("http"))?;
            let address = format!("{}:{}", uri.host()?, uri.port_u16().unwrap_or(80));
            let path = uri.path_and_query()?.to_string().parse().ok()?;
            let json = HeaderValue::from_static("application/json");
            let headers = [(HOST, address.parse().ok()?), (CONTENT_TYPE, json)];
            Some(Self { address, path, headers: headers.into_iter().collect() })
        };
        parse().ok_or_else(|| Error::Usage("expected a URL such as http://127.0.0.1:8545".into()))
    }
}

impl Endpoint {
    /// The same, called with `key` or else with none.
    pub(crate) fn with_key(mut self, key: Option<&Key>) -> Self {
        match key {
            Some(key) => self.headers.insert(AUTHORIZATION, key.authorization.clone()),
            None => self.headers.remove(AUTHORIZATION),
        };
        self
    }

    /// The same, but replies may come compressed, and are left so.
    pub(crate) fn accepting_gzip(mut self) -> Self {
        self.headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("gzip"));
        self
    }

    pub(crate) fn url(&self, scheme: &str) -> String {
        format!("{scheme}://{}{}", self.address, self.path)
    }

    pub(crate) async fn websocket(&self) -> Result<Socket> {
        let mut request = self.url("ws").into_client_request()?;
        request.headers_mut().extend(self.headers.clone());
        let config = WebSocketConfig::default().read_buffer_size(READ_BUFFER);
        // A listing of the whole pool is one message.
        let config = config.max_message_size(None).max_frame_size(None);
        Ok(Socket(client_async_with_config(request, self.dial().await?, Some(config)).await?.0))
    }

    async fn dial(&self) -> Result<TcpStream> {
        let dialled = TcpStream::connect(&self.address).await;
        let dialled = dialled.and_then(|stream| stream.set_nodelay(true).map(|()| stream));
        dialled.map_err(cannot(format!("connect to {}", self.address)))
    }

    pub(crate) async fn connect(&self) -> Result<Connection> {
        let (sender, driver) = http1::handshake(TokioIo::new(self.dial().await?)).await?;
        // Its errors reach the request that they fail.
        tokio::spawn(driver);
        Ok(Connection { endpoint: self.clone(), sender, reply: Vec::new() })
    }

    /// Connects one at a time, which cannot overflow the server's backlog.
    pub(crate) async fn connect_many(&self, count: usize) -> Result<Vec<Connection>> {
        let mut connections = Vec::with_capacity(count);
        for _ in 0..count {
            connections.push(self.connect().await?);
        }
        Ok(connections)
    }

    /// Whether `/readyz` says so.
    pub(crate) async fn is_ready(&self) -> Result<bool> {
        let mut request = Request::new(Full::default());
        *request.uri_mut() = Uri::from_static("/readyz");
        *request.headers_mut() = self.headers.clone();
        let mut sender = self.connect().await?.sender;
        sender.ready().await?;
        let reply = timeout(PATIENCE, sender.send_request(request)).await;
        Ok(reply.map_err(|_| Error::Timeout("a reply"))??.status().is_success())
    }

    /// One call on a connection of its own, for what is not timed.
    pub(crate) async fn call<T: DeserializeOwned>(&self, method: &str, params: Value) -> Result<T> {
        let mut connection = self.connect().await?;
        connection.post(&request(method, params)).await?;
        result(connection.reply())
    }
}

pub(crate) struct Connection {
    endpoint: Endpoint,
    sender: SendRequest<Full<Bytes>>,
    reply: Vec<u8>,
}

impl Connection {
    /// Posts `body`, and returns the time until the reply's last byte.
    pub(crate) async fn post(&mut self, body: &Bytes) -> Result<Duration> {
        let started = Instant::now();
        timeout(PATIENCE, self.exchange(body)).await.map_err(|_| Error::Timeout("a reply"))??;
        Ok(started.elapsed())
    }

    /// The body of the last reply.
    pub(crate) fn reply(&self) -> &[u8] {
        &self.reply
    }

    async fn exchange(&mut self, body: &Bytes) -> Result<()> {
        let mut request = Request::new(Full::new(body.clone()));
        *request.method_mut() = http::Method::POST;
        *request.uri_mut() = self.endpoint.path.clone();
        *request.headers_mut() = self.endpoint.headers.clone();
        self.sender.ready().await?;
        let mut response = self.sender.send_request(request).await?;
        match response.status() {
            http::StatusCode::UNAUTHORIZED => return Err(Error::Unauthorized),
            status if !status.is_success() => return Err(Error::Status(status)),
            _ => {}
        }
        self.reply.clear();
        while let Some(frame) = response.frame().await {
            if let Some(chunk) = frame?.data_ref() {
                self.reply.extend_from_slice(chunk);
            }
            if self.reply.len() > LONG_REPLY {
                tokio::task::yield_now().await;
            }
        }
        Ok(())
    }
}

pub(crate) struct Socket(WebSocketStream<TcpStream>);

impl Socket {
    /// Sends `body`, and returns the next message.
    pub(crate) async fn exchange(&mut self, body: &Bytes) -> Result<Bytes> {
        self.0.send(Message::text(String::from_utf8_lossy(body).into_owned())).await?;
        timeout(PATIENCE, self.next_text()).await.map_err(|_| Error::Timeout("a reply"))?
    }

    pub(crate) async fn next_text(&mut self) -> Result<Bytes> {
        while let Some(message) = self.0.next().await {
            match message? {
                Message::Text(text) => return Ok(text.into()),
                Message::Close(Some(frame)) => return Err(Error::Refused(frame.to_string())),
                _ => {}
            }
        }
        Err(Error::Wrong("the server closed a WebSocket".into()))
    }
}

/// Waits until a condition `holds`.
pub(crate) async fn until(
    what: &'static str,
    mut holds: impl AsyncFnMut() -> Result<bool>,
) -> Result<()> {
    let started = Instant::now();
    while !holds().await? {
        if started.elapsed() > PATIENCE {
            return Err(Error::Timeout(what));
        }
        tokio::time::sleep(POLL).await;
    }
    Ok(())
}

/// The body of one call.
pub(crate) fn request(method: &str, params: Value) -> Bytes {
    call(0, method, &params).to_string().into()
}

/// The body of a batch with a call for each of `params`, whose ids count from 0.
pub(crate) fn batch(method: &str, params: &[&Value]) -> Bytes {
    let calls = params.iter().enumerate().map(|(id, params)| call(id, method, params));
    Value::from_iter(calls).to_string().into()
}

fn call(id: usize, method: &str, params: &Value) -> Value {
    json!({ "jsonrpc": "2.0", "id": id, "method": method, "params": params })
}

/// The result in the reply to one call.
pub(crate) fn result<'a, T: Deserialize<'a>>(reply: &'a [u8]) -> Result<T> {
    serde_json::from_slice::<Reply<T>>(reply)?.into_result()
}

#[derive(Deserialize)]
pub(crate) struct Reply<T> {
    pub(crate) id: Option<usize>,
    result: Option<T>,
    error: Option<Failure>,
}

#[derive(Deserialize)]
struct Failure {
    code: i64,
    message: String,
}

impl<T> Reply<T> {
    pub(crate) fn into_result(self) -> Result<T> {
        match self.error {
            Some(Failure { code: METHOD_NOT_FOUND, .. }) => Err(Error::NoSuchMethod),
            Some(Failure { message, .. }) => Err(Error::Refused(message)),
            None => self.result.ok_or_else(|| Error::Wrong("a reply has no result".into())),
        }
    }
}

#[cfg(test)]
mod tests {
    use test_support::{MockChain, MockNode};

    use super::*;

    #[tokio::test]
    async fn a_key_is_shown_over_http_and_websocket() {
        let node = MockNode::start(&MockChain::new(1)).await;
        node.set(|faults| faults.authorization = Some("Bearer secret".into()));
        let endpoint: Endpoint = node.http_url().as_str().parse().unwrap();
        let keyed = endpoint.with_key(Some(&"secret".parse().unwrap()));
        assert_eq!(keyed.call::<String>("eth_chainId", json!([])).await.unwrap(), "0x1");
        assert!(keyed.websocket().await.is_ok());

        let keyless = keyed.with_key(None);
        let refusal = keyless.call::<String>("eth_chainId", json!([])).await;
        assert!(matches!(refusal, Err(Error::Unauthorized)));
        assert!(keyless.websocket().await.is_err());
    }
}
