//! The least that any pool must do for a send: decode, recover the sender, reply. It checks and
//! keeps nothing, so its speed shows how much room a real pool has left.

use std::hint::black_box;
use std::net::Ipv4Addr;

use alloy_primitives::{TxHash, hex};
use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{Request, Response};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use itertools::Itertools;
use pool_core::Tx;
use pool_core::testing::CHAIN_ID;
use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;
use tokio::net::TcpListener;

use crate::client::METHOD_NOT_FOUND;
use crate::error::{Result, cannot};

const BODY_LIMIT: usize = 5 * 1024 * 1024;

type AnyError = Box<dyn std::error::Error + Send + Sync>;

#[derive(Deserialize)]
struct Call<'a> {
    id: &'a RawValue,
    method: &'a str,
    #[serde(default, borrow)]
    params: Vec<&'a str>,
}

/// Serves on loopback until the process is ended.
pub(crate) async fn serve(port: u16) -> Result<()> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
    let listener = listener.map_err(cannot(format!("listen on port {port}")))?;
    loop {
        let (stream, _) = listener.accept().await.map_err(cannot("accept a connection"))?;
        stream.set_nodelay(true).map_err(cannot("set up a connection"))?;
        tokio::spawn(
            http1::Builder::new().serve_connection(TokioIo::new(stream), service_fn(post)),
        );
    }
}

async fn post(request: Request<Incoming>) -> Result<Response<Full<Bytes>>, AnyError> {
    let body = Limited::new(request.into_body(), BODY_LIMIT).collect().await?.to_bytes();
    let reply = match body.trim_ascii_start() {
        [b'[', ..] => serde_json::from_slice::<Vec<Call<'_>>>(&body)
            .map(|calls| format!("[{}]", calls.iter().map(answer).join(","))),
        _ => serde_json::from_slice(&body).map(|call| answer(&call)),
    };
    let reply = reply.unwrap_or_else(|error| failure(RawValue::NULL, -32700, error));
    Ok(Response::builder().header(CONTENT_TYPE, "application/json").body(reply.into())?)
}

fn answer(Call { id, method, params }: &Call<'_>) -> String {
    match (*method, &params[..]) {
        ("eth_sendRawTransaction", [raw]) => match recover(raw) {
            Ok(hash) => format!(r#"{{"jsonrpc":"2.0","id":{id},"result":"{hash}"}}"#),
            Err(error) => failure(id, -32000, error),
        },
        ("eth_chainId", _) => format!(r#"{{"jsonrpc":"2.0","id":{id},"result":"{CHAIN_ID:#x}"}}"#),
        _ => failure(id, METHOD_NOT_FOUND, "the floor only takes eth_sendRawTransaction(raw)"),
    }
}

fn recover(raw: &str) -> Result<TxHash, AnyError> {
    let (signed, _) = pool_core::decode(&hex::decode(raw)?)?;
    Ok(black_box(Tx::recover(signed)?).hash())
}

fn failure(id: &RawValue, code: i64, message: impl ToString) -> String {
    let error = json!({ "code": code, "message": message.to_string() });
    format!(r#"{{"jsonrpc":"2.0","id":{id},"error":{error}}}"#)
}
