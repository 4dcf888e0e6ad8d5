//! HTTP responses.

use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::stream::{self, BoxStream, StreamExt};
use http::{HeaderName, HeaderValue, StatusCode, header};
use http_body_util::BodyExt;
use hyper::body::{Frame, Incoming, SizeHint};

use super::port::LINGER;
use crate::limits::Turns;
use crate::reply::Reply;

pub(super) type Response = http::Response<Body>;

pub(super) fn text(status: StatusCode, message: impl std::fmt::Display) -> Response {
    let mut response =
        typed("text/plain; charset=utf-8", Body::Whole(format!("{message}\n").into()));
    *response.status_mut() = status;
    response
}

pub(super) fn typed(content_type: &'static str, body: Body) -> Response {
    with_header(Response::new(body), header::CONTENT_TYPE, content_type)
}

pub(super) fn with_header(
    mut response: Response,
    name: HeaderName,
    value: &'static str,
) -> Response {
    response.headers_mut().insert(name, HeaderValue::from_static(value));
    response
}

/// Drops the rest of `body`, since a client that is still writing would get a reset, not `refusal`.
pub(super) fn refuse_unread(mut body: Incoming, refusal: Response) -> Response {
    let drain = async move { while let Some(Ok(_)) = body.frame().await {} };
    tokio::spawn(tokio::time::timeout(LINGER, drain));
    refusal
}

pub(super) enum Body {
    Whole(Bytes),
    /// With its length, if that is known.
    Chunks(BoxStream<'static, Bytes>, Option<u64>),
}

impl Body {
    pub(super) fn of(mut reply: Reply, turns: &Arc<Turns>) -> Self {
        if reply.is_one_chunk() {
            return Self::Whole(reply.next_chunk().unwrap_or_default());
        }
        let len = (!reply.is_streamed()).then(|| reply.len() as u64);
        // A turn is safe here: once hyper has room for a chunk, it polls until it gets one.
        let chunks = stream::unfold((reply, turns.clone()), async |(mut reply, turns)| {
            if reply.needs_a_turn() {
                turns.take().await;
            }
            Some((reply.next_chunk()?, (reply, turns)))
        });
        Self::Chunks(chunks.boxed(), len)
    }

    pub(super) async fn next_chunk(&mut self) -> Option<Bytes> {
        self.frame().await?.ok()?.into_data().ok()
    }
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
            Self::Chunks(chunks, _) => chunks.poll_next_unpin(cx),
        };
        next.map(|bytes| bytes.map(Frame::data).map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        matches!(self, Self::Whole(bytes) if bytes.is_empty())
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Whole(bytes) => SizeHint::with_exact(bytes.len() as u64),
            Self::Chunks(_, len) => len.map_or_else(SizeHint::new, SizeHint::with_exact),
        }
    }
}
