//! JSON-RPC over kept-alive HTTP connections, at the least cost to the client: bodies are built
//! beforehand, replies land in a reused buffer, and parsing is the caller's choice.

use std::str::FromStr;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::header::{CONTENT_TYPE, HOST};
use http::{HeaderValue, Request, Uri};
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::error::{Error, Result, cannot};

/// The longest that anything is waited for.
pub(crate) const PATIENCE: Duration = Duration::from_secs(120);

pub(crate) const METHOD_NOT_FOUND: i64 = -32601;

/// Past this many bytes, reading a reply makes way for other connections between chunks.
const LONG_REPLY: usize = 64 * 1024;

/// Where a server takes both HTTP and WebSocket.
#[derive(Clone, Debug)]
pub(crate) struct Endpoint {
    address: String,
    host: HeaderValue,
    path: Uri,
}

impl FromStr for Endpoint {
    type Err = Error;

    fn from_str(url: &str) -> Result<Self> {
        let parse = || {
            let uri = Uri::from_str(url).ok().filter(|uri| uri.scheme_str() == Some("http"))?;
            let address = format!("{}:{}", uri.host()?, uri.port_u16().unwrap_or(80));
            let path = uri.path_and_query()?.to_string().parse().ok()?;
            Some(Self { host: address.parse().ok()?, address, path })
        };
        parse().ok_or_else(|| Error::Usage("expected a URL such as http://127.0.0.1:8545".into()))
    }
}

impl Endpoint {
    pub(crate) fn websocket_url(&self) -> String {
        format!("ws://{}{}", self.address, self.path)
    }

    pub(crate) async fn dial(&self) -> Result<TcpStream> {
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
        request.headers_mut().insert(HOST, self.host.clone());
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
        request.headers_mut().insert(HOST, self.endpoint.host.clone());
        request.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        self.sender.ready().await?;
        let mut response = self.sender.send_request(request).await?;
        if !response.status().is_success() {
            return Err(Error::Status(response.status()));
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

/// The body of one call.
pub(crate) fn request(method: &str, params: Value) -> Bytes {
    json!({ "jsonrpc": "2.0", "id": 0, "method": method, "params": params }).to_string().into()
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
