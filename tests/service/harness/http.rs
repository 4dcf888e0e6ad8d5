//! A client over HTTP.

use std::collections::BTreeSet;
use std::error::Error;

use alloy_primitives::{Address, TxHash};
use bytes::Bytes;
use http::{HeaderMap, Request, StatusCode};
use http_body_util::{BodyExt, Full};
use hyper_util::client::legacy::{self, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;
use serde::Serialize;
use serde_json::{Value, json};

use super::{Raw, RpcError, Socket, outcome, patiently, quantity, request, until};

/// The server could not be reached, or hung up.
pub(crate) type Unanswered = Box<dyn Error + Send + Sync>;

#[derive(Clone)]
pub(crate) struct Client {
    pub(crate) url: String,
    http: legacy::Client<HttpConnector, Full<Bytes>>,
}

#[derive(Debug)]
pub(crate) struct Page {
    pub(crate) status: StatusCode,
    pub(crate) headers: HeaderMap,
    pub(crate) text: String,
}

impl Client {
    pub(crate) fn new(url: &str) -> Self {
        Self { url: url.into(), http: legacy::Client::builder(TokioExecutor::new()).build_http() }
    }

    /// Its host and port.
    pub(crate) fn address(&self) -> &str {
        self.url.trim_start_matches("http://")
    }

    pub(crate) async fn socket(&self) -> Socket {
        Socket::open(format!("ws://{}", self.address())).await.unwrap()
    }

    pub(crate) async fn fetch(&self, request: Request<String>) -> Result<Page, Unanswered> {
        patiently("a reply", async {
            let (head, body) = self.http.request(request.map(Full::from)).await?.into_parts();
            let text = String::from_utf8(body.collect().await?.to_bytes().into())?;
            Ok(Page { status: head.status, headers: head.headers, text })
        })
        .await
    }

    pub(crate) async fn get(&self, path: &str) -> Page {
        let request = Request::get(format!("{}{path}", self.url)).body(String::new());
        self.fetch(request.unwrap()).await.unwrap()
    }

    pub(crate) async fn try_post(&self, body: impl ToString) -> Result<Page, Unanswered> {
        let request = Request::post(&self.url).header("content-type", "application/json");
        self.fetch(request.body(body.to_string())?).await
    }

    pub(crate) async fn post(&self, body: impl ToString) -> Value {
        let page = self.try_post(body).await.unwrap();
        serde_json::from_str(&page.text).unwrap_or_else(|_| panic!("not JSON: {page:?}"))
    }

    pub(crate) async fn try_call(
        &self,
        method: &str,
        params: impl Serialize,
    ) -> Result<Value, RpcError> {
        outcome(self.post(request(1, method, params)).await)
    }

    pub(crate) async fn call(&self, method: &str, params: impl Serialize) -> Value {
        self.try_call(method, params).await.unwrap_or_else(|error| panic!("{method}: {error:?}"))
    }

    pub(crate) async fn batch(
        &self,
        calls: impl IntoIterator<Item = (&str, Value)>,
    ) -> Vec<Result<Value, RpcError>> {
        let calls = calls.into_iter().enumerate();
        let batch: Value =
            calls.map(|(id, (method, params))| request(id, method, params)).collect();
        let replies: Vec<Value> = serde_json::from_value(self.post(batch).await).unwrap();
        assert!(replies.iter().enumerate().all(|(id, reply)| reply["id"] == id));
        replies.into_iter().map(outcome).collect()
    }

    pub(crate) async fn try_send(&self, raw: &Raw) -> Result<Value, RpcError> {
        self.try_call("eth_sendRawTransaction", json!([raw.bytes])).await
    }

    pub(crate) async fn send(&self, raw: &Raw) {
        assert_eq!(self.try_send(raw).await, Ok(json!(raw.hash)));
    }

    pub(crate) async fn send_all(&self, raws: &[Raw]) {
        for raws in raws.chunks(500) {
            let calls = raws.iter().map(|raw| ("eth_sendRawTransaction", json!([raw.bytes])));
            for (reply, raw) in self.batch(calls).await.into_iter().zip(raws) {
                assert_eq!(reply, Ok(json!(raw.hash)));
            }
        }
    }

    pub(crate) async fn mine(&self) {
        self.call("evm_mine", json!([])).await;
    }

    /// Pending, and queued.
    pub(crate) async fn counts(&self) -> (u64, u64) {
        let status = self.call("txpool_status", json!([])).await;
        (quantity(&status["pending"]), quantity(&status["queued"]))
    }

    /// The pending nonce.
    pub(crate) async fn nonce(&self, address: Address) -> u64 {
        quantity(&self.call("eth_getTransactionCount", json!([address, "pending"])).await)
    }

    pub(crate) async fn status(&self, hash: TxHash) -> Value {
        self.call("txpool_transactionStatus", json!([hash])).await
    }

    /// `unknown` if it has no status.
    pub(crate) async fn state(&self, hash: TxHash) -> String {
        self.status(hash).await["state"].as_str().unwrap_or("unknown").into()
    }

    /// Waits until `raw` is in `state`.
    pub(crate) async fn reaches(&self, raw: &Raw, state: &str) {
        until(state, async || self.state(raw.hash).await == state).await;
    }

    pub(crate) async fn is_ready(&self) -> bool {
        self.get("/readyz").await.status == StatusCode::OK
    }

    pub(crate) async fn ready(&self) {
        until("readiness", async || self.is_ready().await).await;
    }

    /// The hashes in `txpool_content`.
    pub(crate) async fn pooled(&self) -> BTreeSet<TxHash> {
        fn values(object: &Value) -> impl Iterator<Item = &Value> {
            object.as_object().unwrap().values()
        }
        let content = self.call("txpool_content", json!([])).await;
        let transactions = values(&content).flat_map(values).flat_map(values);
        transactions.map(|tx| tx["hash"].as_str().unwrap().parse().unwrap()).collect()
    }

    /// The value of one series, named with its labels as `/metrics` prints it.
    pub(crate) async fn metric(&self, series: &str) -> Option<f64> {
        let page = self.get("/metrics").await.text;
        page.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
    }
}
