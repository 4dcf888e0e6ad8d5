//! Carries one message to a node and brings back its replies, over HTTP or a WebSocket.

mod socket;

use std::error::Error;
use std::ops::Range;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_TYPE, RETRY_AFTER, USER_AGENT};
use http::{HeaderMap, HeaderValue, Request, StatusCode, Uri};
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use parking_lot::Mutex;
use rustls::{ClientConfig, RootCertStore};
use url::Url;

pub(super) use self::socket::Sink;
use self::socket::Socket;
use super::redact::basic_token;
use super::wire::{self, Envelope};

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

/// Why a message got no replies.
pub(super) enum Failure {
    /// With the wait that the provider asked for.
    Throttled(Option<Duration>),
    TimedOut,
    RequestTooLarge,
    ReplyTooLarge,
    /// Not yet scrubbed.
    Broken(String),
}

impl Failure {
    fn broken(error: &(dyn Error + 'static)) -> Self {
        Self::Broken(crate::root_cause(error))
    }

    fn of_status(status: StatusCode, headers: &HeaderMap) -> Self {
        let wait = headers.get(RETRY_AFTER).and_then(|value| retry_after(value.to_str().ok()?));
        match status {
            StatusCode::TOO_MANY_REQUESTS => Self::Throttled(wait),
            StatusCode::SERVICE_UNAVAILABLE if wait.is_some() => Self::Throttled(wait),
            StatusCode::PAYLOAD_TOO_LARGE => Self::RequestTooLarge,
            _ => Self::Broken(format!("HTTP status {status}")),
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
    uri: Uri,
    headers: HeaderMap,
    link: Link,
}

type HttpClient = Client<HttpsConnector<HttpConnector>, Full<Bytes>>;

enum Link {
    Http(Box<std::sync::OnceLock<HttpClient>>),
    WebSocket { current: Mutex<Option<Arc<Socket>>>, connecting: tokio::sync::Mutex<()> },
}

impl Transport {
    /// `None` unless `url` is a well-formed http(s) or ws(s) URL.
    pub(super) fn new(url: &Url) -> Option<Self> {
        let link = match url.scheme() {
            "http" | "https" => Link::Http(Box::default()),
            "ws" | "wss" => {
                Link::WebSocket { current: Mutex::default(), connecting: Default::default() }
            }
            _ => return None,
        };
        let mut headers = HeaderMap::new();
        let agent = concat!("txpoold/", env!("CARGO_PKG_VERSION"));
        headers.insert(USER_AGENT, HeaderValue::from_static(agent));
        if let Some(token) = basic_token(url) {
            let mut value = HeaderValue::try_from(format!("Basic {token}")).ok()?;
            value.set_sensitive(true);
            headers.insert(AUTHORIZATION, value);
        }
        let mut bare = url.clone();
        bare.set_username("").and(bare.set_password(None)).ok()?;
        bare.set_fragment(None);
        Some(Self { uri: bare.as_str().parse().ok()?, headers, link })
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
                let socket = Socket::open(&self.uri, &self.headers).await?;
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
            Link::Http(client) => self.post(client.get_or_init(http_client), message).await,
            Link::WebSocket { current, .. } => {
                let socket = current.lock().clone().ok_or_else(socket::closed)?;
                socket.exchange(message, ids, sink).await
            }
        }
    }

    async fn post(&self, client: &HttpClient, message: String) -> Result<Vec<Envelope>, Failure> {
        let mut request = Request::new(Full::from(message));
        *request.method_mut() = http::Method::POST;
        *request.uri_mut() = self.uri.clone();
        *request.headers_mut() = self.headers.clone();
        request.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        let response = client.request(request).await.map_err(|error| Failure::broken(&error))?;
        let (head, body) = response.into_parts();
        let by_status = Failure::of_status(head.status, &head.headers);
        if !matches!(by_status, Failure::Broken(_)) {
            return Err(by_status);
        }
        let body = Limited::new(body, MAX_REPLY).collect().await.map_err(|error| {
            if error.is::<LengthLimitError>() {
                Failure::ReplyTooLarge
            } else {
                Failure::broken(&*error)
            }
        })?;
        let replies = decode(body.to_bytes()).await;
        if head.status.is_success() {
            return replies;
        }
        // Some providers give a JSON-RPC error a status of 400. A 401 or 502 is not the node's word.
        let is_the_nodes =
            !head.status.is_server_error() && head.status != StatusCode::UNAUTHORIZED;
        let all_errors = |replies: &Vec<Envelope>| replies.iter().all(|one| one.error.is_some());
        replies.ok().filter(|replies| is_the_nodes && all_errors(replies)).ok_or(by_status)
    }
}

fn http_client() -> HttpClient {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    let tls = HttpsConnectorBuilder::new().with_tls_config(ClientConfig::clone(&TLS));
    Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .pool_max_idle_per_host(32)
        .build(tls.https_or_http().enable_http1().wrap_connector(tcp))
}

/// A long message is read off the async threads.
async fn decode(message: Bytes) -> Result<Vec<Envelope>, Failure> {
    let decoded = if message.len() < 256 << 10 {
        wire::decode(&message)
    } else {
        super::blocking(move || wire::decode(&message)).await
    };
    decoded.map_err(|_| Failure::Broken("its reply is not JSON-RPC".into()))
}
