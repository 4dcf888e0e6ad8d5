//! One WebSocket connection.
//!
//! Calls run as tasks of their own, a bounded number at once. Replies and notices are fed to the
//! socket's buffer and flushed when nothing more is ready, so a burst costs one system call.

use std::future::poll_fn;
use std::net::IpAddr;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::stream::SelectAll;
use futures_util::{SinkExt, StreamExt};
use http::{Request, StatusCode, header};
use hyper::body::Incoming;
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use tokio::task::JoinSet;
use tokio::time::{Instant, interval_at};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::server::create_response_with_body;
use tokio_tungstenite::tungstenite::protocol::frame::Frame;
use tokio_tungstenite::tungstenite::protocol::frame::coding::{CloseCode, Data, OpCode};
use tokio_tungstenite::tungstenite::protocol::{CloseFrame, Role, WebSocketConfig};
use tokio_tungstenite::tungstenite::{Error, Message};

use super::routes::{Body, Response, chunks, text};
use super::{LINGER, Port};
use crate::budget::Charge;
use crate::dispatch::{Caller, Reply};
use crate::watch::{Session, Subscription};

/// Past either of these, the connection is not read until calls have been answered.
const MAX_CALLS: usize = 512;
const MAX_CALL_BYTES: usize = 16 << 20;
const READ_BUFFER: usize = 8 << 10;

pub(super) fn is_upgrade(request: &Request<Incoming>) -> bool {
    let upgrade = request.headers().get(header::UPGRADE);
    upgrade.is_some_and(|protocol| protocol.as_bytes().eq_ignore_ascii_case(b"websocket"))
}

pub(super) fn upgrade(port: Arc<Port>, peer: IpAddr, request: Request<Incoming>) -> Response {
    if !port.config.allows_origin(request.headers()) {
        return text(StatusCode::FORBIDDEN, "origin not allowed (--ws.origins)");
    }
    let Ok(permit) = port.websockets.clone().try_acquire_owned() else {
        return text(StatusCode::SERVICE_UNAVAILABLE, "too many WebSockets (--ws.max-connections)");
    };
    let response = match create_response_with_body(&request, Body::default) {
        Ok(response) => response,
        Err(error) => return text(StatusCode::BAD_REQUEST, error),
    };
    port.connections.clone().spawn(async move {
        let Ok(upgraded) = hyper::upgrade::on(request).await else { return };
        let limit = Some(port.api.limits.body);
        let config = WebSocketConfig::default()
            .read_buffer_size(READ_BUFFER)
            .max_message_size(limit)
            .max_frame_size(limit);
        let socket =
            WebSocketStream::from_raw_socket(TokioIo::new(upgraded), Role::Server, Some(config))
                .await;
        let connection = Connection {
            port,
            peer,
            socket,
            session: Session::default(),
            calls: JoinSet::new(),
            call_bytes: 0,
            subscriptions: SelectAll::new(),
        };
        if let Err(error) = connection.run().await {
            tracing::debug!(%peer, "a WebSocket ended: {error}");
        }
        drop(permit);
    });
    response
}

struct Connection {
    port: Arc<Port>,
    peer: IpAddr,
    socket: WebSocketStream<TokioIo<Upgraded>>,
    session: Session,
    calls: JoinSet<Answered>,
    call_bytes: usize,
    subscriptions: SelectAll<Subscription>,
}

struct Answered {
    reply: Reply,
    opened: Vec<Subscription>,
    request_size: usize,
}

impl Connection {
    async fn run(mut self) -> Result<(), Error> {
        let (code, reason) = match self.serve().await {
            Ok(Some(farewell)) => farewell,
            Ok(None) => return Ok(()),
            Err(Error::Capacity(_)) => {
                (CloseCode::Size, "message too large (--rpc.http-body-limit)")
            }
            Err(error) => return Err(error),
        };
        self.subscriptions.clear();
        self.socket.close(Some(CloseFrame { code, reason: reason.into() })).await?;
        // Closing with unread input would reset the connection, and lose what the client has yet to read.
        let mut discard = tokio::io::sink();
        let _ = tokio::time::timeout(LINGER, tokio::io::copy(self.socket.get_mut(), &mut discard))
            .await;
        Ok(())
    }

    /// Returns why the server closes the connection, or `None` if the client did.
    async fn serve(&mut self) -> Result<Option<(CloseCode, &'static str)>, Error> {
        let period = self.port.api.limits.idle / 2;
        let mut pings = interval_at(Instant::now() + period, period);
        pings.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        let mut unanswered_pings = 0;
        let mut stopped = std::pin::pin!(self.port.stop.child_token().cancelled_owned());
        loop {
            let has_room = self.calls.len() < MAX_CALLS && self.call_bytes < MAX_CALL_BYTES;
            tokio::select! {
                message = self.socket.next(), if has_room => {
                    let Some(message) = message.transpose()? else { return Ok(None) };
                    unanswered_pings = 0;
                    if message.is_text() || message.is_binary() {
                        self.begin(message.into_data());
                    }
                    continue;
                }
                Some(answered) = self.calls.join_next() => {
                    let mut next = Some(answered);
                    while let Some(answered) = next {
                        let Ok(answered) = answered else { return Ok(Some((CloseCode::Error, "internal error"))) };
                        self.reply(answered).await?;
                        next = self.calls.try_join_next();
                    }
                }
                Some(burst) = self.subscriptions.next() => match burst {
                    Ok(notices) => {
                        for notice in notices {
                            self.feed(notice, Data::Text, true).await?;
                        }
                    }
                    Err(last_word) => {
                        self.feed(last_word, Data::Text, true).await?;
                        return Ok(Some((CloseCode::Again, "a subscription has missed events")));
                    }
                },
                _ = pings.tick(), if has_room => {
                    if unanswered_pings == 2 {
                        return Ok(Some((CloseCode::Away, "no answer to pings (--rpc.idle-timeout)")));
                    }
                    unanswered_pings += 1;
                    self.socket.feed(Message::Ping(Bytes::new())).await?;
                }
                () = &mut stopped => {
                    while let Some(Ok(answered)) = self.calls.join_next().await {
                        self.reply(answered).await?;
                    }
                    return Ok(Some((CloseCode::Restart, "the server is stopping")));
                }
            }
            self.socket.flush().await?;
        }
    }

    fn begin(&mut self, request: Bytes) {
        let (port, address, session) = (self.port.clone(), self.peer, self.session.fork());
        self.call_bytes += request.len();
        self.calls.spawn(async move {
            let caller = Caller {
                api: &port.api,
                access: port.config.access,
                address,
                session: Some(&session),
            };
            let mut charge = Charge::default();
            let reply = match port.api.budget.admit(&mut charge, request.len()) {
                true => caller.respond(&request).await,
                false => caller.turn_away(&request),
            };
            Answered { reply, opened: session.into_opened(), request_size: request.len() }
        });
    }

    async fn reply(
        &mut self,
        Answered { reply, opened, request_size }: Answered,
    ) -> Result<(), Error> {
        self.call_bytes -= request_size;
        self.subscriptions.extend(opened);
        match reply {
            Reply::Whole(text) if text.is_empty() => Ok(()),
            Reply::Whole(text) => {
                // The socket copies it, and then waits until the client has taken it.
                let text = self.port.api.budget.hold(text);
                self.feed(text.clone(), Data::Text, true).await?;
                poll_fn(|context| self.socket.poll_ready_unpin(context)).await
            }
            Reply::Chunked(first, rest) => {
                let (mut chunks, mut kind) = (chunks(first, rest), Data::Text);
                while let Some(chunk) = chunks.next().await {
                    self.feed(chunk, std::mem::replace(&mut kind, Data::Continue), false).await?;
                }
                self.feed(Bytes::new(), kind, true).await
            }
        }
    }

    async fn feed(&mut self, payload: Bytes, kind: Data, is_final: bool) -> Result<(), Error> {
        self.socket
            .feed(Message::Frame(Frame::message(payload, OpCode::Data(kind), is_final)))
            .await
    }
}
