//! What each HTTP request gets.

use std::convert::Infallible;
use std::net::IpAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::{Bytes, BytesMut};
use futures_util::stream::{self, BoxStream, StreamExt};
use http::{HeaderValue, Method, Request, StatusCode, Uri, header};
use http_body_util::BodyExt;
use hyper::body::{Body as _, Frame, Incoming, SizeHint};

use super::{Port, websocket};
use crate::budget::Charge;
use crate::dispatch::{Caller, Reply};
use crate::render::Listing;
use crate::{Api, error, ui};

const JSON: &str = "application/json";
/// A page can post no such body to another origin without asking first.
const JSON_TYPES: [&str; 3] = [JSON, "application/json-rpc", "application/jsonrequest"];

pub(super) type Response = http::Response<Body>;

pub(super) async fn route(
    port: Arc<Port>,
    peer: IpAddr,
    request: Request<Incoming>,
) -> Result<Response, Infallible> {
    if websocket::is_upgrade(&request) {
        return Ok(websocket::upgrade(port, peer, request));
    }
    if !port.config.allows_host(request.headers()) {
        return Ok(text(StatusCode::FORBIDDEN, "invalid host specified"));
    }
    Ok(match *request.method() {
        Method::POST => post(&port, peer, request).await,
        Method::GET | Method::HEAD => Box::pin(get(&port, request.uri())).await,
        Method::OPTIONS => Response::default(),
        _ => text(StatusCode::METHOD_NOT_ALLOWED, "method not allowed"),
    })
}

async fn get(Port { api, .. }: &Port, uri: &Uri) -> Response {
    match uri.path() {
        "/" => Response::default(),
        "/healthz" => text(StatusCode::OK, "ok"),
        "/readyz" => match api.service.readiness() {
            Ok(()) => text(StatusCode::OK, "ready"),
            Err(cause) => text(StatusCode::SERVICE_UNAVAILABLE, cause),
        },
        "/metrics" => {
            api.service.measure();
            typed("text/plain; version=0.0.4", Body::Whole((api.metrics)().into()))
        }
        _ => {
            let Some((content_type, bytes)) = api.dashboard_file(uri).await else {
                return text(StatusCode::NOT_FOUND, "not found");
            };
            let mut response = typed(content_type, Body::Whole(bytes));
            response.headers_mut().extend(ui::HEADERS);
            response
        }
    }
}

async fn post(port: &Port, peer: IpAddr, request: Request<Incoming>) -> Response {
    let content_type =
        request.headers().get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok());
    let media_type =
        content_type.and_then(|value| value.split(';').next()).unwrap_or_default().trim();
    if !JSON_TYPES.iter().any(|json| json.eq_ignore_ascii_case(media_type)) {
        let why = "invalid content type, only application/json is supported";
        return text(StatusCode::UNSUPPORTED_MEDIA_TYPE, why);
    }
    let (api, mut body) = (&port.api, request.into_body());
    let Ok(read) = tokio::time::timeout(api.limits.idle, read(api, &mut body)).await else {
        return text(
            StatusCode::REQUEST_TIMEOUT,
            "the request came too slowly (--rpc.idle-timeout)",
        );
    };
    let (request, _charge) = match read {
        Ok(request) => request,
        Err(refusal) => {
            // A client that is still writing would get a reset in place of the refusal.
            let drain = async move { while let Some(Ok(_)) = body.frame().await {} };
            tokio::spawn(tokio::time::timeout(super::LINGER, drain));
            return refusal;
        }
    };
    let caller = Caller { api, access: port.config.access, address: peer, session: None };
    let body = match caller.respond(&request).await {
        Reply::Whole(text) => Body::Whole(api.budget.hold(text)),
        Reply::Chunked(first, rest) => Body::Chunked(chunks(first, rest)),
    };
    typed(JSON, body)
}

/// A body is charged as it arrives, so that announcing a long one takes room from nobody.
async fn read(api: &Api, body: &mut Incoming) -> Result<(Bytes, Charge), Response> {
    let (limit, mut charge) = (api.limits.body, Charge::default());
    let mut whole = BytesMut::new();
    while (whole.len() as u64).saturating_add(body.size_hint().lower()) <= limit as u64 {
        let Some(frame) = body.frame().await else { return Ok((whole.freeze(), charge)) };
        let broken = |_| text(StatusCode::BAD_REQUEST, "the request's body is broken");
        let data = frame.map_err(broken)?.into_data().unwrap_or_default();
        if !api.budget.admit(&mut charge, whole.len() + data.len()) {
            let mut refusal = text(StatusCode::SERVICE_UNAVAILABLE, error::no_room().message());
            refusal.headers_mut().insert(header::RETRY_AFTER, HeaderValue::from_static("1"));
            return Err(refusal);
        }
        if whole.is_empty() && body.is_end_stream() && data.len() <= limit {
            return Ok((data, charge));
        }
        whole.extend_from_slice(&data);
    }
    let why =
        format!("content length too large (the limit is {limit} bytes: --rpc.http-body-limit)");
    Err(text(StatusCode::PAYLOAD_TOO_LARGE, why))
}

/// A listing's chunks, with other connections served between each two.
pub(super) fn chunks(first: Vec<u8>, rest: Box<Listing>) -> BoxStream<'static, Bytes> {
    let paced = async |chunk| {
        tokio::task::yield_now().await;
        Bytes::from(chunk)
    };
    stream::iter([first].into_iter().chain(rest)).then(paced).boxed()
}

pub(super) fn text(status: StatusCode, message: impl std::fmt::Display) -> Response {
    let mut response =
        typed("text/plain; charset=utf-8", Body::Whole(format!("{message}\n").into()));
    *response.status_mut() = status;
    response
}

fn typed(content_type: &'static str, body: Body) -> Response {
    let mut response = Response::new(body);
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

pub(super) enum Body {
    Whole(Bytes),
    Chunked(BoxStream<'static, Bytes>),
}

impl Default for Body {
    fn default() -> Self {
        Self::Whole(Bytes::new())
    }
}

impl hyper::body::Body for Body {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        let next = match self.get_mut() {
            Self::Whole(bytes) => Poll::Ready((!bytes.is_empty()).then(|| std::mem::take(bytes))),
            Self::Chunked(chunks) => chunks.poll_next_unpin(cx),
        };
        next.map(|bytes| bytes.map(Frame::data).map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        matches!(self, Self::Whole(bytes) if bytes.is_empty())
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Whole(bytes) => SizeHint::with_exact(bytes.len() as u64),
            Self::Chunked(_) => SizeHint::new(),
        }
    }
}
