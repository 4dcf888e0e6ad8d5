//! Carries one message to a node and brings back its replies, over HTTP or a WebSocket.

mod socket;

use std::error::Error;
use std::ops::Range;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_TYPE, RETRY_AFTER, USER_AGENT};
use http::{HeaderMap, HeaderValue, StatusCode};
use parking_lot::Mutex;
use rustls::{ClientConfig, RootCertStore};
use url::Url;

pub(super) use self::socket::Sink;
use self::socket::Socket;
use super::endpoint::Endpoint;
use super::redact::basic_token;
use super::wire::{self, Envelope, Fault};

/// Leaves room for `txpool_content` of a busy mainnet node.
const MAX_REPLY: usize = 128 << 20;

/// Trusts the system's authorities, which may include a company's own, and Mozilla's, since a
/// container may have none.
static TLS: LazyLock<Arc<ClientConfig>> = LazyLock::new(|| {
    let mut roots = RootCertStore { roots: webpki_roots::TLS_SERVER_ROOTS.to_vec() };
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    #[expect(deprecated, reason = "ring builds with a C compiler alone")]
    let config =
        ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into())
            .with_safe_default_protocol_versions()
            .expect("ring supports the default versions");
    config.with_root_certificates(roots).with_no_client_auth().into()
});

/// Why a message got no replies. Its texts are not yet scrubbed.
#[derive(Clone)]
pub(super) enum Failure {
    /// With the wait that the provider asked for.
    Throttled {
        wait: Option<Duration>,
        status: StatusCode,
    },
    /// Status 413, with the node's own words if it gave any.
    RequestTooLarge(Option<Fault>),
    /// Any other status of the 400s.
    Rejected(StatusCode),
    /// There is no connection, so nothing was sent.
    Unreachable(String),
    TimedOut,
    ReplyTooLarge,
    /// The WebSocket closed before the reply.
    Disconnected,
    /// The exchange broke off, or the reply is a server error or not JSON-RPC.
    Broken(String),
}

impl Failure {
    /// Whether the node may have acted on the message all the same.
    pub(super) fn may_have_arrived(&self) -> bool {
        match self {
            // A gateway's status says nothing of what the node behind it did.
            Self::Throttled { status, .. } => status.is_server_error(),
            Self::Rejected(status) => *status == StatusCode::REQUEST_TIMEOUT,
            Self::RequestTooLarge(_) | Self::Unreachable(_) => false,
            Self::TimedOut | Self::ReplyTooLarge | Self::Disconnected | Self::Broken(_) => true,
        }
    }

    fn unreachable(error: &dyn Error) -> Self {
        Self::Unreachable(crate::root_cause(error))
    }

    fn of_status(status: StatusCode, headers: &HeaderMap) -> Self {
        let wait = headers.get(RETRY_AFTER).and_then(|value| retry_after(value.to_str().ok()?));
        match status {
            StatusCode::TOO_MANY_REQUESTS => Self::Throttled { wait, status },
            StatusCode::SERVICE_UNAVAILABLE if wait.is_some() => Self::Throttled { wait, status },
            StatusCode::PAYLOAD_TOO_LARGE => Self::RequestTooLarge(None),
            _ if status.is_client_error() => Self::Rejected(status),
            _ => Self::Broken(format!("HTTP status {status}")),
        }
    }
}

impl From<reqwest::Error> for Failure {
    fn from(error: reqwest::Error) -> Self {
        let error = error.without_url();
        if error.is_connect() {
            Self::unreachable(&error)
        } else {
            Self::Broken(crate::root_cause(&error))
        }
    }
}

/// `Retry-After` holds seconds or a date.
fn retry_after(value: &str) -> Option<Duration> {
    let by_date = || httpdate::parse_http_date(value).ok()?.duration_since(SystemTime::now()).ok();
    value.parse().ok().map(Duration::from_secs).or_else(by_date)
}

/// The way to one node. Not `Debug`, since it holds the URL.
pub(super) struct Transport {
    url: Url,
    headers: HeaderMap,
    proxy: Option<Url>,
    link: Link,
}

enum Link {
    Http(reqwest::Client),
    WebSocket { current: Mutex<Option<Arc<Socket>>>, connecting: tokio::sync::Mutex<()> },
}

impl Transport {
    /// `None` unless the URL is one of http(s) or ws(s).
    pub(super) fn new(Endpoint { url, headers: given, proxy, .. }: &Endpoint) -> Option<Self> {
        let link = match url.scheme() {
            "http" | "https" => Link::Http(http_client(proxy.as_ref()).ok()?),
            "ws" | "wss" => {
                Link::WebSocket { current: Mutex::default(), connecting: Default::default() }
            }
            _ => return None,
        };
        let mut headers = HeaderMap::new();
        let agent = concat!("txpoold/", env!("CARGO_PKG_VERSION"));
        headers.insert(USER_AGENT, HeaderValue::from_static(agent));
        headers.extend(basic_auth(url).map(|value| (AUTHORIZATION, value)));
        headers.extend(given.clone());
        let mut bare = url.clone();
        bare.set_username("").and(bare.set_password(None)).ok()?;
        bare.set_fragment(None);
        Some(Self { url: bare, headers, proxy: proxy.clone(), link })
    }

    pub(super) const fn can_subscribe(&self) -> bool {
        matches!(self.link, Link::WebSocket { .. })
    }

    /// Opens the WebSocket unless it is open. Nothing else does, so that whoever calls this can
    /// check the chain id before the new connection is relied on.
    pub(super) async fn connect(&self) -> Result<(), Failure> {
        if let Link::WebSocket { current, connecting } = &self.link {
            let _alone = connecting.lock().await;
            if !current.lock().as_ref().is_some_and(|socket| socket.is_open()) {
                let socket = Socket::open(&self.url, &self.headers, self.proxy.as_ref()).await?;
                *current.lock() = Some(Arc::new(socket));
            }
        }
        Ok(())
    }

    /// Ends the WebSocket's calls and subscriptions.
    pub(super) fn disconnect(&self) {
        if let Link::WebSocket { current, .. } = &self.link
            && let Some(socket) = current.lock().take()
        {
            socket.close();
        }
    }

    /// Sends the `message` that holds the calls `ids`. If it is a subscription, its notifications
    /// go to `sink`. The caller bounds the time.
    pub(super) async fn exchange(
        &self,
        message: String,
        ids: Range<u64>,
        sink: Option<Sink>,
    ) -> Result<Vec<Envelope>, Failure> {
        match &self.link {
            Link::Http(client) => self.post(client, message).await,
            Link::WebSocket { current, .. } => {
                let socket = current.lock().clone().ok_or_else(socket::closed)?;
                socket.exchange(message, ids, sink).await
            }
        }
    }

    async fn post(
        &self,
        client: &reqwest::Client,
        message: String,
    ) -> Result<Vec<Envelope>, Failure> {
        let request = client.post(self.url.clone()).header(CONTENT_TYPE, "application/json");
        let response = request.headers(self.headers.clone()).body(message).send().await?;
        let status = response.status();
        let by_status = Failure::of_status(status, response.headers());
        if matches!(by_status, Failure::Throttled { .. }) {
            return Err(by_status);
        }
        let replies = read(response).await;
        if status.is_success() {
            return replies;
        }
        // Some providers give a JSON-RPC error a status of 400. A 401 or 502 is not the node's word.
        match (by_status, replies) {
            (Failure::RequestTooLarge(_), Ok(replies)) => {
                Err(Failure::RequestTooLarge(replies.into_iter().find_map(|reply| reply.error)))
            }
            (Failure::Rejected(_), Ok(replies))
                if status != StatusCode::UNAUTHORIZED
                    && replies.iter().any(|reply| reply.error.is_some()) =>
            {
                Ok(replies)
            }
            (by_status, _) => Err(by_status),
        }
    }
}

async fn read(mut response: reqwest::Response) -> Result<Vec<Envelope>, Failure> {
    let (mut body, meter) = (Vec::new(), rpc_api::Meter::current());
    while let Some(chunk) = response.chunk().await? {
        // Twice, since decoding copies it.
        if body.len() + chunk.len() > MAX_REPLY || meter.charge(2 * chunk.len()).is_err() {
            return Err(Failure::ReplyTooLarge);
        }
        body.extend_from_slice(&chunk);
    }
    decode(body.into()).await
}

/// Keys and transactions go to the URL that was given, so redirects and the environment's proxies
/// are not followed.
pub fn http_client(proxy: Option<&Url>) -> reqwest::Result<reqwest::Client> {
    let builder = reqwest::Client::builder()
        .tls_backend_preconfigured(ClientConfig::clone(&TLS))
        .http1_only()
        .no_proxy()
        .redirect(reqwest::redirect::Policy::none())
        .pool_max_idle_per_host(32);
    match proxy {
        Some(proxy) => builder.proxy(reqwest::Proxy::all(proxy.clone())?).build(),
        None => builder.build(),
    }
}

fn basic_auth(url: &Url) -> Option<HeaderValue> {
    let mut value = HeaderValue::try_from(format!("Basic {}", basic_token(url)?)).ok()?;
    value.set_sensitive(true);
    Some(value)
}

async fn decode(message: Bytes) -> Result<Vec<Envelope>, Failure> {
    let decoded = if message.len() < wire::LONG_REPLY {
        wire::decode(&message)
    } else {
        super::blocking(move || wire::decode(&message)).await
    };
    decoded.map_err(|_| Failure::Broken("its reply is not JSON-RPC".into()))
}
