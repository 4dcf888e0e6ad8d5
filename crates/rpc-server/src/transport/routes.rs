//! What each HTTP request gets.

use std::convert::Infallible;
use std::sync::Arc;

use bytes::Bytes;
use http::{Method, Request, StatusCode, header};
use http_body_util::BodyExt;
use hyper::body::{Body as _, Incoming};
use rpc_api::{NoRoom, Role};

use super::identify::Peer;
use super::inbound::{Inbound, SHORT};
use super::port::Port;
use super::response::{Body, Response, refuse_unread, text, typed, with_header};
use super::{gzip, websocket};
use crate::api::Api;
use crate::auth::Denied;
use crate::call::Caller;
use crate::limits::{Class, Direction};
use crate::render::Json;
use crate::reply::Reply;
use crate::{error, ui};

const JSON: &str = "application/json";
/// A page can post no such body to another origin without asking first.
const JSON_TYPES: [&str; 3] = [JSON, "application/json-rpc", "application/jsonrequest"];

pub(super) async fn route(
    port: Arc<Port>,
    peer: Arc<Peer>,
    request: Request<Incoming>,
) -> Result<Response, Infallible> {
    let (caller, path) = peer.identify(&port, &request);
    if websocket::is_upgrade(&request) {
        return Ok(caller.map_or_else(denied, |caller| websocket::upgrade(port, &caller, request)));
    }
    if !port.config.allows_host(request.headers()) {
        return Ok(text(StatusCode::FORBIDDEN, "invalid host specified"));
    }
    let wants_gzip = gzip::is_accepted(request.headers());
    let mut response = match *request.method() {
        Method::POST => match &caller {
            Ok(caller) => post(&port.api, caller, request).await,
            Err(why) => refuse_unread(request.into_body(), denied(*why)),
        },
        Method::GET | Method::HEAD => {
            peer.holder.stop_waiting(Direction::Inbound);
            Box::pin(get(&port, caller.as_deref().map_err(|why| *why), path)).await
        }
        Method::OPTIONS => Response::default(),
        _ => {
            let refusal = text(StatusCode::METHOD_NOT_ALLOWED, "method not allowed");
            with_header(refusal, header::ALLOW, "GET, HEAD, POST, OPTIONS")
        }
    };
    if let Some(caller) = caller.ok().filter(|_| wants_gzip) {
        response = gzip::compress(response, &caller);
    }
    // The client's next request then goes wherever the load balancer now sends it.
    if port.draining.is_cancelled() {
        response = with_header(response, header::CONNECTION, "close");
    }
    // From here it is for the client to read the response, and to send its next request.
    peer.holder.start_waiting(Direction::Inbound);
    Ok(response)
}

fn denied(why: Denied) -> Response {
    let message = match why {
        Denied::NoKey => {
            "a key is needed: pass it as `Authorization: Bearer`, or as the URL's path"
        }
        Denied::UnknownKey => "the key is not known",
    };
    with_header(text(StatusCode::UNAUTHORIZED, message), header::WWW_AUTHENTICATE, "Bearer")
}

/// The caller, if it is a reader, or else its refusal.
fn reader(caller: Result<&Caller, Denied>) -> Result<&Caller, Response> {
    match caller.map_err(denied)? {
        caller if caller.is_at_least(Role::Reader) => Ok(caller),
        caller if caller.key_name().is_none() => Err(denied(Denied::NoKey)),
        _ => Err(text(StatusCode::FORBIDDEN, "this needs a key of the role reader")),
    }
}

async fn get(port: &Port, caller: Result<&Caller, Denied>, path: &str) -> Response {
    let (api, reader) = (&port.api, reader(caller));
    match (path, reader) {
        ("/", _) => Response::default(),
        ("/healthz", _) => text(StatusCode::OK, "ok"),
        ("/readyz", _) if port.draining.is_cancelled() => {
            text(StatusCode::SERVICE_UNAVAILABLE, "stopping")
        }
        ("/readyz", reader) => match api.readiness() {
            Ok(()) => text(StatusCode::OK, "ready"),
            Err(cause) if reader.is_ok() => text(StatusCode::SERVICE_UNAVAILABLE, cause),
            Err(_) => text(StatusCode::SERVICE_UNAVAILABLE, "not ready"),
        },
        ("/metrics", Ok(caller)) => {
            caller.turns.take().await;
            page(caller, "text/plain; version=0.0.4", api.metrics_page().await.into())
        }
        ("/metrics", Err(refusal)) => refusal,
        (_, reader) => {
            let Some((content_type, content)) = ui::file(path) else {
                return text(StatusCode::NOT_FOUND, "not found");
            };
            let mut response = typed(content_type, Body::Whole(content.into()));
            response.headers_mut().extend(ui::HEADERS);
            // The files hold no data. So the page is also the body of its own refusal, and can ask
            // for a key.
            if let Err(mut refusal) = reader
                && content_type.starts_with("text/html")
            {
                refusal.headers_mut().extend(std::mem::take(response.headers_mut()));
                return refusal.map(|_| response.into_body());
            }
            response
        }
    }
}

/// An operator's page. It is short, and most needed when long reads have used up the budget.
fn page(caller: &Caller, content_type: &'static str, bytes: Bytes) -> Response {
    let Ok(charge) = caller.reserve(Class::Wallet, bytes.len()) else { return no_room(NoRoom) };
    let mut reply = Reply::from(Json(bytes.into()));
    reply.attach(charge);
    typed(content_type, Body::of(reply, &caller.turns))
}

async fn post(api: &Api, caller: &Arc<Caller>, request: Request<Incoming>) -> Response {
    let content_type =
        request.headers().get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok());
    let media_type =
        content_type.and_then(|value| value.split(';').next()).unwrap_or_default().trim();
    if !JSON_TYPES.iter().any(|json| json.eq_ignore_ascii_case(media_type)) {
        let why = "invalid content type, only application/json is supported";
        return text(StatusCode::UNSUPPORTED_MEDIA_TYPE, why);
    }
    let mut body = request.into_body();
    let reading = tokio::time::timeout(api.limits().idle, read(api, caller, &mut body));
    let request = match reading.await {
        Ok(Ok(request)) => request,
        Ok(Err(refusal)) => return refuse_unread(body, refusal),
        Err(_) => {
            let why = "the request came too slowly (--rpc.idle-timeout)";
            return text(StatusCode::REQUEST_TIMEOUT, why);
        }
    };
    caller.holder.stop_waiting(Direction::Inbound);
    let reply = match &request {
        Text::Short(text) => api.respond(caller, text, Class::Wallet).await,
        Text::Charged(inbound) => api.respond(caller, &inbound.text, inbound.class).await,
    };
    typed(JSON, Body::of(reply, &caller.turns))
}

enum Text {
    /// Still in the connection's own buffer.
    Short(Bytes),
    Charged(Inbound),
}

async fn read(api: &Api, caller: &Caller, body: &mut Incoming) -> Result<Text, Response> {
    let (limit, mut whole) = (api.limits().body, None::<Inbound>);
    let announced = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
    if announced > SHORT {
        // The time that the connection was idle does not make this upload a slow one.
        caller.holder.start_waiting(Direction::Inbound);
    }
    let mut len = 0;
    while len.max(announced) <= limit {
        let Some(frame) = body.frame().await else {
            let Some(mut whole) = whole else { return Ok(Text::Short(Bytes::new())) };
            return whole.complete(0).map(|()| Text::Charged(whole)).map_err(no_room);
        };
        let broken = |_| text(StatusCode::BAD_REQUEST, "the request's body is broken");
        let data = frame.map_err(broken)?.into_data().unwrap_or_default();
        len += data.len();
        if whole.is_none() && body.is_end_stream() && len <= SHORT.min(limit) {
            return Ok(Text::Short(data));
        }
        let whole = whole.get_or_insert_with(|| Inbound::new(caller));
        whole.push(caller, &data, announced).map_err(no_room)?;
    }
    let why =
        format!("content length too large (the limit is {limit} bytes: --rpc.http-body-limit)");
    Err(text(StatusCode::PAYLOAD_TOO_LARGE, why))
}

fn no_room(cause: NoRoom) -> Response {
    let refusal = text(StatusCode::SERVICE_UNAVAILABLE, error::no_room(cause).message());
    with_header(refusal, header::RETRY_AFTER, "1")
}
