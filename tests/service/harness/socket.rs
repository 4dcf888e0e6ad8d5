//! A client over WebSocket.

use std::collections::VecDeque;

use futures_util::{SinkExt, StreamExt};
use serde_json::Value;
use tokio::net::TcpStream;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::{Error, Message};
use tokio_tungstenite::{MaybeTlsStream, WebSocketStream, connect_async};

use super::{RpcError, outcome, patiently, request};

pub(crate) struct Socket {
    stream: WebSocketStream<MaybeTlsStream<TcpStream>>,
    /// Notices that came while a reply was awaited.
    held: VecDeque<Value>,
}

impl Socket {
    pub(crate) async fn open(request: impl IntoClientRequest + Unpin) -> Result<Self, Error> {
        Ok(Self { stream: connect_async(request).await?.0, held: VecDeque::new() })
    }

    pub(crate) async fn write(&mut self, message: impl ToString) {
        self.stream.send(Message::text(message.to_string())).await.unwrap();
    }

    /// The next message, or `None` once the connection is closed.
    pub(crate) async fn read(&mut self) -> Option<Value> {
        loop {
            if let Message::Text(text) = patiently("a message", self.stream.next()).await?.ok()? {
                return Some(serde_json::from_str(&text).unwrap());
            }
        }
    }

    pub(crate) async fn try_call(
        &mut self,
        method: &str,
        params: Value,
    ) -> Result<Value, RpcError> {
        self.write(request(1, method, params)).await;
        loop {
            match self.read().await.expect("an open connection") {
                reply if reply.get("id").is_some() => return outcome(reply),
                notice => self.held.push_back(notice),
            }
        }
    }

    pub(crate) async fn call(&mut self, method: &str, params: Value) -> Value {
        self.try_call(method, params).await.unwrap_or_else(|error| panic!("{method}: {error:?}"))
    }

    /// The next notice's result, or the error that ends its subscription.
    pub(crate) async fn try_notice(&mut self) -> Result<Value, RpcError> {
        let mut notice = match self.held.pop_front() {
            Some(notice) => notice,
            None => self.read().await.expect("an open connection"),
        };
        outcome(notice["params"].take())
    }

    pub(crate) async fn notices(&mut self, count: usize) -> Vec<Value> {
        let mut results = Vec::new();
        while results.len() < count {
            results.push(self.try_notice().await.unwrap());
        }
        results
    }
}
