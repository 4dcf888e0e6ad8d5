//! One WebSocket connection, on which calls and subscriptions share the wire.
//!
//! Reading never waits for a subscriber: a notification that finds its queue full is shed, so that
//! a flood of pending transactions cannot hold up heads and replies.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{SinkExt, StreamExt, stream};
use http::{HeaderMap, Uri};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use parking_lot::Mutex;
use serde_json::value::RawValue;
use tokio::net::TcpStream;
use tokio::sync::{mpsc, oneshot};
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;
use tokio_tungstenite::tungstenite::protocol::frame::Frame;
use tokio_tungstenite::tungstenite::protocol::frame::coding::{Data, OpCode};
use tokio_tungstenite::tungstenite::{Error, Message};
use tokio_tungstenite::{Connector, client_async_tls_with_config};
use tokio_util::task::AbortOnDropHandle;
use tower::ServiceExt;
use url::Url;

use super::{Failure, MAX_REPLY, TLS, basic_auth, decode};
use crate::upstream::redact;
use crate::upstream::wire::Envelope;

/// Besu takes frames of 1 MiB at most, but messages of several, as a blob transaction needs.
const MAX_FRAME: usize = 1 << 20;
/// tungstenite zeroes all of it before each read, even one that finds nothing.
const READ_BUFFER: usize = 16 << 10;

/// Where a subscription's notifications go. It is dropped when the connection ends.
pub(in crate::upstream) type Sink = mpsc::Sender<Box<RawValue>>;

pub(super) struct Socket {
    outgoing: mpsc::Sender<String>,
    routes: Arc<Mutex<Routes>>,
    task: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct Routes {
    closed: bool,
    /// By the first id of the message.
    waiting: BTreeMap<u64, Waiter>,
    subscriptions: HashMap<String, Sink>,
}

struct Waiter {
    ids: Range<u64>,
    bytes: usize,
    replies: oneshot::Sender<Result<Vec<Envelope>, Failure>>,
    sink: Option<Sink>,
}

pub(super) fn closed() -> Failure {
    Failure::Unreachable("the connection is closed".into())
}

impl Socket {
    pub(super) async fn open(
        url: &Url,
        headers: &HeaderMap,
        proxy: Option<&Url>,
    ) -> Result<Self, Failure> {
        let failure = |error| match error {
            Error::Http(response) => Failure::of_status(response.status(), response.headers()),
            other => Failure::unreachable(&other),
        };
        let mut request = url.as_str().into_client_request().map_err(failure)?;
        request.headers_mut().extend(headers.clone());
        let limits = WebSocketConfig::default()
            .read_buffer_size(READ_BUFFER)
            .max_message_size(Some(MAX_REPLY))
            .max_frame_size(Some(MAX_REPLY));
        let tls = Some(Connector::Rustls(TLS.clone()));
        let connecting =
            client_async_tls_with_config(request, dial(url, proxy).await?, Some(limits), tls);
        let (mut writer, mut reader) = connecting.await.map_err(failure)?.0.split();

        let (outgoing, mut queue) = mpsc::channel(64);
        let routes = Arc::<Mutex<Routes>>::default();
        let shared = routes.clone();
        let task = tokio::spawn(async move {
            let write = async {
                while let Some(message) = queue.recv().await
                    && writer.send_all(&mut stream::iter(frames(message)).map(Ok)).await.is_ok()
                {
                }
                Failure::Disconnected
            };
            let read = async {
                loop {
                    match reader.next().await {
                        Some(Ok(message)) if message.is_text() || message.is_binary() => {
                            if let Ok(replies) = decode(message.into_data()).await {
                                shared.lock().deliver(replies);
                            }
                        }
                        Some(Ok(_)) => {}
                        Some(Err(Error::Capacity(_))) => break Failure::ReplyTooLarge,
                        Some(Err(_)) | None => break Failure::Disconnected,
                    }
                }
            };
            let cause = tokio::select! { cause = write => cause, cause = read => cause };
            shared.lock().close(&cause);
        });
        Ok(Self { outgoing, routes, task: AbortOnDropHandle::new(task) })
    }

    pub(super) fn is_open(&self) -> bool {
        !self.routes.lock().closed
    }

    pub(super) fn close(&self) {
        self.task.abort();
        self.routes.lock().close(&Failure::Disconnected);
    }

    pub(super) async fn exchange(
        &self,
        message: String,
        ids: Range<u64>,
        sink: Option<Sink>,
    ) -> Result<Vec<Envelope>, Failure> {
        let (replies, receiver) = oneshot::channel();
        {
            let mut routes = self.routes.lock();
            if routes.closed {
                return Err(closed());
            }
            routes.waiting.insert(
                ids.start,
                Waiter { ids: ids.clone(), bytes: message.len(), replies, sink },
            );
        }
        let _forget = Forget(&self.routes, ids.start);
        self.outgoing.send(message).await.map_err(|_| closed())?;
        receiver.await.unwrap_or(Err(Failure::Disconnected))
    }
}

/// A connection to `url`'s host, or a tunnel to it.
async fn dial(url: &Url, proxy: Option<&Url>) -> Result<TcpStream, Failure> {
    let origin =
        |url| redact::origin(url).parse::<Uri>().map_err(|error| Failure::unreachable(&error));
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    let stream = match proxy {
        None => tcp.oneshot(origin(url)?).await.map_err(|error| Failure::unreachable(&error))?,
        Some(proxy) => {
            let tunnel = basic_auth(proxy)
                .into_iter()
                .fold(Tunnel::new(origin(proxy)?, tcp), Tunnel::with_auth);
            tunnel.oneshot(origin(url)?).await.map_err(|error| Failure::unreachable(&error))?
        }
    };
    Ok(stream.into_inner())
}

fn frames(text: String) -> impl Iterator<Item = Message> {
    let text = Bytes::from(text);
    (0..text.len()).step_by(MAX_FRAME).map(move |start| {
        let end = text.len().min(start + MAX_FRAME);
        let kind = OpCode::Data(if start == 0 { Data::Text } else { Data::Continue });
        Message::Frame(Frame::message(text.slice(start..end), kind, end == text.len()))
    })
}

/// Removes the waiter of a call that timed out or was cancelled.
struct Forget<'a>(&'a Mutex<Routes>, u64);

impl Drop for Forget<'_> {
    fn drop(&mut self) {
        self.0.lock().waiting.remove(&self.1);
    }
}

impl Routes {
    fn close(&mut self, cause: &Failure) {
        let open = std::mem::replace(self, Self { closed: true, ..Self::default() });
        open.waiting.into_values().for_each(|waiter| _ = waiter.replies.send(Err(cause.clone())));
    }

    fn deliver(&mut self, mut replies: Vec<Envelope>) {
        if let [only] = &mut replies[..]
            && let Some(notification) = only.params.take()
        {
            if let Some(sink) = self.subscriptions.get(notification.subscription.get())
                && let Err(mpsc::error::TrySendError::Full(_)) = sink.try_send(notification.result)
            {
                metrics::counter!("txpool_upstream_notifications_shed_total").increment(1);
            }
            return;
        }
        let mut is_guess = false;
        let waiter = match replies.iter().find_map(|reply| reply.id) {
            Some(id) => self.waiting.range(..=id).next_back().filter(|(_, w)| w.ids.contains(&id)),
            // An error without an id refuses a whole message, and the largest is the likeliest.
            None if replies.iter().any(|reply| reply.error.is_some()) => {
                is_guess = self.waiting.len() > 1;
                let size = |waiter: &Waiter| {
                    (waiter.bytes / MAX_FRAME, waiter.ids.end - waiter.ids.start, waiter.bytes)
                };
                self.waiting.iter().rev().max_by_key(|(_, waiter)| size(waiter))
            }
            None => None,
        };
        let first_id = waiter.map(|(first_id, _)| *first_id);
        let Some(waiter) = first_id.and_then(|id| self.waiting.remove(&id)) else { return };
        if is_guess {
            // It must not pass for the node's verdict on a transaction that was in fact taken.
            let unmatched = Failure::Broken("it refused a message without saying which".into());
            return drop(waiter.replies.send(Err(unmatched)));
        }
        // Here and not in the caller, since the first notification may be the next message.
        if let Some((sink, id)) = waiter.sink.zip(replies.first().and_then(|r| r.result.as_ref())) {
            self.subscriptions.insert(id.get().to_owned(), sink);
        }
        let _ = waiter.replies.send(Ok(replies));
    }
}
