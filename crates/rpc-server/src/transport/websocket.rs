//! One WebSocket connection.
//!
//! Calls run as tasks of their own, a bounded number at once. The replies and notices that are ready
//! go out together, so a burst costs one system call.

use std::pin::pin;
use std::sync::Arc;

use bytes::Buf;
use futures_util::stream::{self, SelectAll};
use futures_util::{FutureExt, Stream, StreamExt};
use http::{Request, StatusCode, header};
use hyper::body::Incoming as HttpBody;
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncWriteExt, WriteHalf};
use tokio::task::JoinSet;
use tokio::time::{Instant, MissedTickBehavior, interval_at, timeout};
use tokio_tungstenite::tungstenite::Error;
use tokio_tungstenite::tungstenite::error::ProtocolError;
use tokio_tungstenite::tungstenite::handshake::server::create_response_with_body;
use tokio_tungstenite::tungstenite::protocol::frame::coding::{CloseCode, Control, Data, OpCode};

use super::frames::{End, Incoming, NO_ROOM, Reader};
use super::inbound::{Inbound, SHORT};
use super::port::{LINGER, Port};
use super::response::{Body, Response, text, with_header};
use super::revocation::LiveCaller;
use crate::api::Api;
use crate::call::Caller;
use crate::frame::{self, TEXT};
use crate::limits::{Charge, Class, Direction, Holder};
use crate::reply::{Burst, LastNotice, Reply, Subscription};

/// Past either of these, the connection is not read until calls have been answered.
const MAX_CALLS: usize = 512;
const MAX_CALL_BYTES: usize = 16 << 20;
/// What a connection holds by itself, and what a call does beside its text.
const CONNECTION_SIZE: usize = 32 << 10;
const CALL_SIZE: usize = 8 << 10;
/// A longer reply is written from where it is, and shorter ones are gathered up to this size.
const GATHERED: usize = 16 << 10;
/// Starting or answering a call is as much work as this many bytes of notices.
const CALL_WORK: usize = 2 << 10;
const REVOKED: End = End::Close(CloseCode::Policy, "access has been revoked");

pub(super) fn is_upgrade(request: &Request<HttpBody>) -> bool {
    let upgrade = request.headers().get(header::UPGRADE);
    upgrade.is_some_and(|protocol| protocol.as_bytes().eq_ignore_ascii_case(b"websocket"))
}

pub(super) fn upgrade(port: Arc<Port>, caller: &Caller, request: Request<HttpBody>) -> Response {
    if !port.config.allows_origin(request.headers()) {
        return text(StatusCode::FORBIDDEN, "origin not allowed (--ws.origins)");
    }
    let response = match create_response_with_body(&request, Body::default) {
        Ok(response) => response,
        Err(error @ Error::Protocol(ProtocolError::MissingSecWebSocketVersionHeader)) => {
            let refusal = text(StatusCode::BAD_REQUEST, error);
            return with_header(refusal, header::SEC_WEBSOCKET_VERSION, "13");
        }
        Err(error) => return text(StatusCode::BAD_REQUEST, error),
    };
    let holder = Holder::new(caller.client().clone());
    let Some(place) = port.websockets.take(&holder) else {
        return text(StatusCode::SERVICE_UNAVAILABLE, "too many WebSockets (--ws.max-connections)");
    };
    let caller = Caller { holder: holder.clone(), session: Some(Arc::default()), ..caller.clone() };
    let api = port.api.clone();
    port.tasks.spawn(async move {
        let Ok(upgraded) = hyper::upgrade::on(request).await else { return };
        holder.unless_cut(serve(api, Arc::new(caller), upgraded)).await;
        drop(place);
    });
    response
}

async fn serve(api: Arc<Api>, caller: Arc<Caller>, socket: Upgraded) {
    let _overhead = caller.memory.overhead(CONNECTION_SIZE);
    let (mut input, socket) = tokio::io::split(TokioIo::new(socket));
    let reader = Reader::new(&mut input, caller.clone(), api.limits().body, api.limits().idle);
    let messages = stream::unfold(reader, async |mut reader| Some((reader.next().await, reader)));
    let live = Arc::new(LiveCaller::new(api.clone(), caller.clone()));
    let mut connection = Connection {
        live: live.clone(),
        output: Output { socket, caller: caller.clone(), buffer: Vec::new(), is_blocked: false },
        api,
        caller,
        calls: JoinSet::new(),
        call_bytes: 0,
        subscriptions: SelectAll::new(),
    };
    let end = tokio::select! {
        biased;
        () = live.revoked() => REVOKED,
        end = connection.run(messages) => end,
    };
    let mut output = connection.into_output();
    let (End::Close(code, reason), false) = (end, output.is_blocked) else { return };
    let payload = [&u16::from(code).to_be_bytes(), reason.as_bytes()].concat();
    frame::write(&mut output.buffer, OpCode::Control(Control::Close), &payload);
    if output.flush().await.is_ok() && output.socket.shutdown().await.is_ok() {
        // Closing with unread input would reset the connection, and lose what the client has yet to read.
        let _ = timeout(LINGER, tokio::io::copy(&mut input, &mut tokio::io::sink())).await;
    }
}

struct Connection {
    api: Arc<Api>,
    /// As it connected. Each call takes its role from `live`.
    caller: Arc<Caller>,
    live: Arc<LiveCaller>,
    output: Output,
    calls: JoinSet<Answered>,
    call_bytes: usize,
    subscriptions: SelectAll<Subscription>,
}

struct Answered {
    reply: Reply,
    request_size: usize,
    _charge: Charge,
}

impl Connection {
    /// Ends its calls and subscriptions.
    fn into_output(self) -> Output {
        self.output
    }

    async fn run(&mut self, messages: impl Stream<Item = Result<Incoming, End>>) -> End {
        match self.exchange(messages).await {
            Ok(()) => End::Close(CloseCode::Restart, "the server is stopping"),
            Err(end) => end,
        }
    }

    /// Returns `Ok` once the server stops, and the calls under way are answered.
    async fn exchange(
        &mut self,
        messages: impl Stream<Item = Result<Incoming, End>>,
    ) -> Result<(), End> {
        let period = self.api.limits().idle / 2;
        let mut pings = interval_at(Instant::now() + period, period);
        pings.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (mut unanswered_pings, mut work) = (0, 0);
        let (mut messages, mut stopped) =
            (pin!(messages), pin!(self.caller.stop.clone().cancelled_owned()));
        loop {
            let has_room = self.calls.len() < MAX_CALLS && self.call_bytes < MAX_CALL_BYTES;
            tokio::select! {
                Some(message) = messages.next(), if has_room => {
                    unanswered_pings = 0;
                    work += CALL_WORK;
                    match message? {
                        Incoming::Request(request) => self.start(request, false)?,
                        Incoming::Shed(request) => self.start(request, true)?,
                        Incoming::Ping(payload) => self.output.control(Control::Pong, &payload),
                        Incoming::Pong => {}
                    }
                }
                Some(answered) = self.calls.join_next() => {
                    let mut next = Some(answered);
                    while let Some(answered) = next {
                        let failed = End::Close(CloseCode::Error, "internal error");
                        self.finish(answered.map_err(|_| failed)?).await?;
                        next = self.calls.try_join_next();
                    }
                }
                Some(burst) = self.subscriptions.next() => match burst {
                    Ok(burst) => {
                        work += burst.work;
                        self.output.frames(burst.frames);
                    }
                    Err(LastNotice(notice)) => {
                        frame::write(&mut self.output.buffer, TEXT, &notice);
                        return Err(End::Close(CloseCode::Again, "a subscription has missed events"));
                    }
                },
                _ = pings.tick(), if has_room => {
                    if unanswered_pings == 2 {
                        let why = "no answer to pings (--rpc.idle-timeout)";
                        return Err(End::Close(CloseCode::Away, why));
                    }
                    unanswered_pings += 1;
                    self.output.control(Control::Ping, &[]);
                }
                () = &mut stopped => break,
            }
            self.output.flush().await?;
            // A connection that always has more to do is long work.
            if work >= Burst::WORK_PER_TURN {
                if self.is_busy() {
                    self.caller.turns.take().await;
                }
                work = 0;
            }
        }
        while let Some(Ok(answered)) = self.calls.join_next().await {
            self.finish(answered).await?;
            self.output.flush().await?;
        }
        Ok(())
    }

    /// A wallet has a few calls under way, and is not made to wait.
    fn is_busy(&self) -> bool {
        self.calls.len() > 16 || !self.subscriptions.is_empty()
    }

    fn start(&mut self, mut request: Inbound, is_shed: bool) -> Result<(), End> {
        let is_shed = is_shed || request.complete(CALL_SIZE).is_err();
        if is_shed && request.text.len() <= SHORT {
            return Err(NO_ROOM);
        }
        let (api, caller) = (self.api.clone(), self.live.current().ok_or(REVOKED)?);
        self.call_bytes += request.text.len();
        self.calls.spawn(async move {
            let Inbound { text, class, mut charge } = request;
            let reply = match is_shed {
                true => api.refuse(&caller, &text).await,
                false => api.respond(&caller, &text, class).await,
            };
            charge.set(CALL_SIZE + if is_shed { reply.len() } else { 0 });
            Answered { reply, request_size: text.len(), _charge: charge }
        });
        Ok(())
    }

    async fn finish(&mut self, mut answered: Answered) -> Result<(), End> {
        self.call_bytes -= answered.request_size;
        self.subscriptions.extend(std::mem::take(&mut answered.reply.subscriptions));
        self.output.reply(answered.reply).await
    }
}

/// The socket's writing half, and the frames that wait for the next write.
struct Output {
    socket: WriteHalf<TokioIo<Upgraded>>,
    caller: Arc<Caller>,
    buffer: Vec<u8>,
    /// Whether a write waits for the client, perhaps within a frame, so that no other can follow.
    is_blocked: bool,
}

impl Output {
    fn control(&mut self, kind: Control, payload: &[u8]) {
        frame::write(&mut self.buffer, OpCode::Control(kind), payload);
    }

    fn frames(&mut self, frames: Vec<u8>) {
        if self.buffer.is_empty() {
            self.buffer = frames;
        } else {
            self.buffer.extend(frames);
        }
    }

    /// Writes a reply as one message, with a frame for each of its chunks.
    async fn reply(&mut self, mut reply: Reply) -> Result<(), End> {
        let mut opcode = TEXT;
        while !reply.is_empty() {
            if reply.needs_a_turn() {
                self.caller.turns.take().await;
            }
            let chunk = reply.next_chunk().unwrap_or_default();
            frame::write_header(&mut self.buffer, opcode, reply.is_empty(), chunk.len());
            opcode = OpCode::Data(Data::Continue);
            if self.buffer.len() + chunk.len() <= GATHERED {
                self.buffer.extend_from_slice(&chunk);
            } else {
                self.write(&chunk).await?;
            }
        }
        self.caller.holder.stop_waiting(Direction::Outbound);
        Ok(())
    }

    async fn flush(&mut self) -> Result<(), End> {
        if !self.buffer.is_empty() {
            self.write(&[]).await?;
            self.caller.holder.stop_waiting(Direction::Outbound);
        }
        Ok(())
    }

    /// Writes the buffer, and then `more`, which has a charge of its own.
    async fn write(&mut self, more: &[u8]) -> Result<(), End> {
        let mut buffer = std::mem::take(&mut self.buffer);
        let mut all = Buf::chain(&buffer[..], more);
        // What the socket takes at once was never held, so a prompt reader needs no room.
        let at_once = tokio::task::coop::unconstrained(self.socket.write_buf(&mut all));
        let written = at_once.now_or_never().transpose()?.unwrap_or(0);
        if all.has_remaining() {
            buffer.shrink_to_fit();
            let mut all = Buf::chain(&buffer[..], more);
            all.advance(written);
            self.caller.holder.keep_waiting(Direction::Outbound);
            let mut charge = self.caller.charge(Class::Bulk);
            charge.grow_to(buffer.len().saturating_sub(2 * GATHERED)).map_err(|_| End::Broken)?;
            self.is_blocked = true;
            self.socket.write_all_buf(&mut all).await?;
            self.is_blocked = false;
        }
        Ok(())
    }
}
