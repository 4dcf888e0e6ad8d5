//! Reads WebSocket messages (RFC 6455), over tungstenite's codec for a frame's header.
//!
//! tungstenite's own stream allocates the length that a frame announces, and keeps each buffer at the
//! largest size it ever had. Here a message is charged as it arrives, and leaves no buffer behind.

use std::io::{self, Cursor};
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::time::{Instant, timeout_at};
use tokio_tungstenite::tungstenite::protocol::frame::FrameHeader;
use tokio_tungstenite::tungstenite::protocol::frame::coding::{CloseCode, Control, Data, OpCode};

use super::inbound::Inbound;
use crate::call::Caller;
use crate::limits::{Class, Direction};

const READ_BUFFER: usize = 8 << 10;
const MAX_CONTROL_PAYLOAD: usize = 125;

/// What the client sent.
pub(super) enum Incoming {
    Request(Inbound),
    /// A request that was read only so that each of its calls can be told that there is no room.
    Shed(Inbound),
    Ping(Vec<u8>),
    Pong,
}

/// Why a connection ends.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum End {
    /// With a close frame of this code and reason.
    Close(CloseCode, &'static str),
    /// Nothing more can be written.
    Broken,
}

impl From<io::Error> for End {
    fn from(_: io::Error) -> Self {
        Self::Broken
    }
}

pub(super) const NO_ROOM: End =
    End::Close(CloseCode::Again, "too many large messages under way (--rpc.max-buffered)");
const MALFORMED: End = End::Close(CloseCode::Protocol, "malformed frame");
const NOT_UTF_8: End = End::Close(CloseCode::Invalid, "the text is not UTF-8");

pub(super) struct Reader<R> {
    socket: R,
    buffer: BytesMut,
    caller: Arc<Caller>,
    /// The bytes of one message, and the time that it may take to arrive.
    limit: usize,
    patience: Duration,
    unfinished: Option<Unfinished>,
}

struct Unfinished {
    inbound: Inbound,
    is_text: bool,
    is_shed: bool,
    deadline: Instant,
}

impl<R: AsyncRead + Unpin> Reader<R> {
    pub(super) fn new(socket: R, caller: Arc<Caller>, limit: usize, patience: Duration) -> Self {
        Self { socket, buffer: BytesMut::new(), caller, limit, patience, unfinished: None }
    }

    /// Not safe to cancel.
    pub(super) async fn next(&mut self) -> Result<Incoming, End> {
        loop {
            let (header, len) = self.header().await?;
            let mask = header.mask.filter(|_| !(header.rsv1 || header.rsv2 || header.rsv3));
            let mask = mask.ok_or(MALFORMED)?;
            match header.opcode {
                OpCode::Control(kind) if header.is_final && len <= MAX_CONTROL_PAYLOAD => {
                    return self.control(kind, len, mask).await;
                }
                OpCode::Data(kind @ (Data::Text | Data::Binary)) if self.unfinished.is_none() => {
                    self.caller.holder.start_waiting(Direction::Inbound);
                    self.unfinished = Some(Unfinished {
                        inbound: Inbound::new(&self.caller),
                        is_text: kind == Data::Text,
                        is_shed: false,
                        deadline: Instant::now() + self.patience,
                    });
                }
                OpCode::Data(Data::Continue) if self.unfinished.is_some() => {}
                _ => return Err(MALFORMED),
            }
            self.payload(len, mask, header.is_final).await?;
            if let Some(message) = self.unfinished.take_if(|_| header.is_final) {
                self.caller.holder.stop_waiting(Direction::Inbound);
                if message.is_text && str::from_utf8(&message.inbound.text).is_err() {
                    return Err(NOT_UTF_8);
                }
                let kind = if message.is_shed { Incoming::Shed } else { Incoming::Request };
                return Ok(kind(message.inbound));
            }
        }
    }

    /// Reads more of the socket.
    async fn fill(&mut self) -> Result<(), End> {
        self.buffer.reserve(READ_BUFFER - self.buffer.len());
        let read = self.socket.read_buf(&mut self.buffer);
        let count = match self.unfinished.as_ref().map(|message| message.deadline) {
            None => read.await?,
            Some(deadline) => timeout_at(deadline, read).await.map_err(|_| {
                End::Close(CloseCode::Policy, "the message came too slowly (--rpc.idle-timeout)")
            })??,
        };
        if count == 0 { Err(End::Broken) } else { Ok(()) }
    }

    async fn header(&mut self) -> Result<(FrameHeader, usize), End> {
        loop {
            let mut cursor = Cursor::new(&self.buffer);
            if let Some((header, len)) = FrameHeader::parse(&mut cursor).map_err(|_| MALFORMED)? {
                self.buffer.advance(cursor.position() as usize);
                // A flood of empty frames is all in the buffer, and would never have to wait.
                tokio::task::coop::consume_budget().await;
                return Ok((header, usize::try_from(len).unwrap_or(usize::MAX)));
            }
            self.fill().await?;
        }
    }

    async fn control(&mut self, kind: Control, len: usize, mask: [u8; 4]) -> Result<Incoming, End> {
        while self.buffer.len() < len {
            self.fill().await?;
        }
        let mut payload = self.buffer[..len].to_vec();
        self.buffer.advance(len);
        unmask(&mut payload, mask);
        match (kind, payload.split_first_chunk()) {
            (Control::Ping, _) => Ok(Incoming::Ping(payload)),
            (Control::Pong, _) => Ok(Incoming::Pong),
            (Control::Close, None) if len == 0 => Err(End::Close(CloseCode::Normal, "")),
            (Control::Close, Some((_, why))) if str::from_utf8(why).is_err() => Err(NOT_UTF_8),
            (Control::Close, Some((code, _))) => {
                let code = CloseCode::from(u16::from_be_bytes(*code));
                Err(if code.is_allowed() { End::Close(code, "") } else { MALFORMED })
            }
            _ => Err(MALFORMED),
        }
    }

    /// Adds a frame's `len` bytes to the unfinished message.
    async fn payload(&mut self, len: usize, mut mask: [u8; 4], is_final: bool) -> Result<(), End> {
        let so_far = self.unfinished.as_ref().map_or(0, |message| message.inbound.text.len());
        if so_far.saturating_add(len) > self.limit {
            return Err(End::Close(CloseCode::Size, "message too large (--rpc.http-body-limit)"));
        }
        let (mut left, expected) = (len, if is_final { so_far + len } else { 0 });
        while left > 0 {
            if self.buffer.is_empty() {
                self.fill().await?;
            }
            let count = left.min(self.buffer.len());
            let message = self.unfinished.as_mut().ok_or(MALFORMED)?;
            let data = &mut self.buffer[..count];
            unmask(data, mask);
            let pushed = message.inbound.push(&self.caller, data, expected);
            if pushed.is_err() {
                if message.inbound.class == Class::Wallet {
                    return Err(NO_ROOM);
                }
                // Its ids may come last, and without them a refusal would reach no call.
                message.is_shed = true;
                message.inbound.reclassify(&self.caller, Class::Wallet);
                message.inbound.push(&self.caller, &[], expected).map_err(|_| NO_ROOM)?;
            }
            self.buffer.advance(count);
            mask.rotate_left(count % 4);
            left -= count;
        }
        Ok(())
    }
}

fn unmask(data: &mut [u8], mask: [u8; 4]) {
    let (words, rest) = data.as_chunks_mut::<4>();
    for word in words {
        *word = (u32::from_ne_bytes(*word) ^ u32::from_ne_bytes(mask)).to_ne_bytes();
    }
    rest.iter_mut().zip(mask).for_each(|(byte, key)| *byte ^= key);
}
