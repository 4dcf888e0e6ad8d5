//! The way to a running service.

use std::ffi::OsStr;
use std::fmt;

use alloy_primitives::{Bytes, TxHash};
use clap::builder::TypedValueParser;
use clap::error::ErrorKind;
use clap::{Arg, Command};
use jsonrpsee::core::client::{self, ClientT, Subscription};
use jsonrpsee::core::params::BatchRequestBuilder;
use jsonrpsee::http_client::{HeaderMap, HeaderValue, HttpClient};
use jsonrpsee::ws_client::{WsClient, WsClientBuilder};
use rpc_api::types::{Event, EventFilter};
use rpc_api::{RpcError, TxpoolApiClient};
use url::Url;

use crate::error::ClientError;

const DEFAULT_PORT: u16 = 8545;
/// Events that may wait for a slow terminal before the stream is opened again from its cursor.
const EVENT_BUFFER: usize = 1 << 16;

#[derive(clap::Args)]
pub(crate) struct Endpoint {
    /// The service [default: http://127.0.0.1:8545]
    #[arg(long, alias = "rpc-url", env = "TXPOOLD_URL", hide_env_values = true, value_parser = UrlParser)]
    url: Option<Url>,
    /// The secret of a key; other users can see a flag, so prefer the variable
    #[arg(
        long = "key",
        env = "TXPOOLD_KEY",
        hide_env_values = true,
        value_name = "SECRET",
        allow_hyphen_values = true
    )]
    secret: Option<String>,
}

/// Unlike a function as a parser, it does not repeat a mistyped URL, whose path may be a secret.
#[derive(Clone)]
struct UrlParser;

impl TypedValueParser for UrlParser {
    type Value = Url;

    fn parse_ref(&self, _: &Command, _: Option<&Arg>, text: &OsStr) -> Result<Url, clap::Error> {
        let url = text.to_string_lossy().parse::<Url>().ok();
        let why = "--url: expected a URL such as http://127.0.0.1:8545\n";
        url.filter(|url| matches!(url.scheme(), "http" | "https" | "ws" | "wss"))
            .ok_or_else(|| clap::Error::raw(ErrorKind::ValueValidation, why))
    }
}

fn loopback(port: u16) -> Url {
    format!("http://127.0.0.1:{port}").parse().expect("a valid URL")
}

impl Endpoint {
    pub(super) const fn is_given(&self) -> bool {
        self.url.is_some()
    }

    pub(super) fn default_to(&mut self, port: Option<u16>) {
        self.url = self.url.take().or(port.map(loopback));
    }

    /// The URL under the `plain` or the `secure` scheme of one protocol: both share a port.
    fn url(&self, plain: &str, secure: &str) -> Url {
        let mut url = self.url.clone().unwrap_or_else(|| loopback(DEFAULT_PORT));
        let scheme = if matches!(url.scheme(), "https" | "wss") { secure } else { plain };
        url.set_scheme(scheme).expect("these schemes are of one kind");
        url
    }

    fn headers(&self) -> Result<HeaderMap, ClientError> {
        let mut headers = HeaderMap::new();
        if let Some(secret) = self.secret.as_deref().map(str::trim).filter(|it| !it.is_empty()) {
            let value = HeaderValue::try_from(format!("Bearer {secret}"));
            headers.insert("authorization", value.or(Err(ClientError::MalformedKey))?);
        }
        Ok(headers)
    }

    pub(super) fn connect(&self) -> Result<Connection<'_>, ClientError> {
        let builder = HttpClient::builder().max_response_size(u32::MAX);
        let client = builder.set_headers(self.headers()?).build(self.url("http", "https"));
        Ok(Connection { endpoint: self, client: client.map_err(|error| self.explain(error))? })
    }

    /// The subscription lives as long as the client that comes with it.
    pub(super) async fn subscribe(
        &self,
        filter: EventFilter,
    ) -> Result<(WsClient, Subscription<Event>), ClientError> {
        let builder = WsClientBuilder::new().set_headers(self.headers()?);
        let subscribe = async {
            let builder = builder.max_buffer_capacity_per_subscription(EVENT_BUFFER);
            let client = builder.build(self.url("ws", "wss")).await?;
            let events = client.subscribe_txpool("events".into(), Some(filter)).await?;
            Ok((client, events))
        };
        subscribe.await.map_err(|error| self.explain(error))
    }

    pub(super) fn unreachable(&self, cause: impl ToString) -> ClientError {
        ClientError::Unreachable { endpoint: self.to_string(), cause: cause.to_string() }
    }

    fn explain(&self, error: client::Error) -> ClientError {
        match error {
            client::Error::Call(refusal) => ClientError::Refused(refusal),
            // jsonrpsee does not export the type of a WebSocket's refusal.
            client::Error::Transport(it)
                if ["rejected `401`", "status code: 401"]
                    .iter()
                    .any(|words| it.to_string().contains(words)) =>
            {
                ClientError::Unauthorized(self.to_string())
            }
            other => self.unreachable(state_adapter::root_cause(&other)),
        }
    }
}

/// Without the path, which may hold an API key.
impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.url("http", "https").origin().ascii_serialization())
    }
}

pub(super) struct Connection<'a> {
    endpoint: &'a Endpoint,
    client: HttpClient,
}

impl Connection<'_> {
    /// Runs `call` with the client, which has all the methods of the API's traits.
    pub(super) async fn call<T>(
        &self,
        call: impl AsyncFnOnce(&HttpClient) -> Result<T, client::Error>,
    ) -> Result<T, ClientError> {
        call(&self.client).await.map_err(|error| self.endpoint.explain(error))
    }

    /// Sends `raws` in one batch, so that they share a sync. The generated clients make no batches.
    pub(super) async fn send_all(
        &self,
        raws: Vec<Bytes>,
    ) -> Result<Vec<Result<TxHash, RpcError>>, ClientError> {
        let replies = self.call(async |client| {
            let mut batch = BatchRequestBuilder::new();
            for raw in raws {
                batch.insert("eth_sendRawTransaction", [raw])?;
            }
            client.batch_request(batch).await
        });
        let replies = replies.await?.into_iter();
        Ok(replies.map(|reply| reply.map_err(|refusal| refusal.into_owned())).collect())
    }
}
