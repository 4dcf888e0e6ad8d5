//! JSON text on its way to a client, with all that must live until it is written.

use std::collections::VecDeque;

use bytes::Bytes;
use futures_util::stream::BoxStream;
use rpc_api::RpcError;

use crate::limits::{Charge, Place};
use crate::render::{CHUNK_SIZE, Json, Listing};

/// The outcome of one call.
pub(crate) type Answer = Result<Reply, RpcError>;

/// A subscription's notices.
pub(crate) type Subscription = BoxStream<'static, Result<Burst, LastNotice>>;

/// Notices that go out with one write.
pub(crate) struct Burst {
    pub(crate) frames: Vec<u8>,
    /// What it took to make, counted in bytes written.
    pub(crate) work: usize,
}

impl Burst {
    /// This much work is one slice.
    pub(crate) const WORK_PER_TURN: usize = 128 << 10;
}

/// Tells a subscriber that it has missed events.
pub(crate) struct LastNotice(pub(crate) Bytes);

/// Something that a reply keeps until it is written, or given up.
pub(crate) trait Attachment: Send {
    /// The last of the reply is being handed to the socket.
    fn delivered(&mut self) {}
}

impl Attachment for Charge {}
impl Attachment for Place {}

/// A call's result, or a whole response.
#[derive(Default)]
pub(crate) struct Reply {
    /// Whoever adds a part attaches its charge.
    parts: VecDeque<Part>,
    parts_len: usize,
    /// The text after the parts.
    pub(crate) tail: Json,
    attachments: Vec<Box<dyn Attachment>>,
    /// They start once the reply that names them has been written.
    pub(crate) subscriptions: Vec<Subscription>,
}

enum Part {
    Text(Bytes),
    /// Rendered as the client reads.
    Listing(Box<Listing>),
}

impl From<Json> for Reply {
    fn from(tail: Json) -> Self {
        Self { tail, ..Self::default() }
    }
}

impl Reply {
    /// Its length, without that of listings that were not measured.
    pub(crate) const fn len(&self) -> usize {
        self.parts_len + self.tail.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.parts.is_empty() && self.tail.len() == 0
    }

    pub(crate) fn is_streamed(&self) -> bool {
        self.parts.iter().any(|part| matches!(part, Part::Listing(_)))
    }

    pub(crate) fn attach(&mut self, attachment: impl Attachment + 'static) {
        self.attachments.push(Box::new(attachment));
    }

    /// Turns the tail into a part, so that what follows does not make it move.
    pub(crate) fn seal(&mut self) {
        let mut text = std::mem::take(&mut self.tail).0;
        if !text.is_empty() {
            text.shrink_to_fit();
            self.parts_len += text.len();
            self.parts.push_back(Part::Text(text.into()));
        }
    }

    /// Adds the rest of a listing, of `len` bytes if it was measured.
    pub(crate) fn push_listing(&mut self, listing: Listing, len: usize) {
        self.seal();
        self.parts_len += len;
        self.parts.push_back(Part::Listing(Box::new(listing)));
    }

    pub(crate) fn append(&mut self, mut other: Self) {
        if !other.parts.is_empty() || self.tail.len() >= CHUNK_SIZE {
            self.seal();
        }
        self.parts.append(&mut other.parts);
        self.parts_len += other.parts_len;
        self.tail.0.reserve(other.tail.len() + 2);
        self.tail.raw(other.tail.0);
        self.attachments.append(&mut other.attachments);
        self.subscriptions.append(&mut other.subscriptions);
    }

    /// Whether the next chunk is a slice of long work, to render or to write.
    pub(crate) fn needs_a_turn(&self) -> bool {
        self.parts.front().is_some_and(|part| match part {
            Part::Text(text) => text.len() >= CHUNK_SIZE,
            Part::Listing(_) => true,
        })
    }

    pub(crate) fn is_one_chunk(&self) -> bool {
        self.parts.is_empty()
    }

    /// Takes the next piece to write. The last one carries the attachments.
    pub(crate) fn next_chunk(&mut self) -> Option<Bytes> {
        let chunk = match self.parts.pop_front() {
            Some(Part::Text(text)) => text,
            Some(Part::Listing(mut listing)) => {
                let text = listing.next().unwrap_or_default();
                if !listing.is_finished() {
                    self.parts.push_front(Part::Listing(listing));
                }
                text.into()
            }
            None if self.tail.len() == 0 => return None,
            None => std::mem::take(&mut self.tail).0.into(),
        };
        self.parts_len = self.parts_len.saturating_sub(chunk.len());
        if !self.is_empty() || self.attachments.is_empty() {
            return Some(chunk);
        }
        self.attachments.iter_mut().for_each(|attachment| attachment.delivered());
        let _attachments = std::mem::take(&mut self.attachments);
        Some(Bytes::from_owner(LastChunk { chunk, _attachments }))
    }
}

struct LastChunk {
    chunk: Bytes,
    _attachments: Vec<Box<dyn Attachment>>,
}

impl AsRef<[u8]> for LastChunk {
    fn as_ref(&self) -> &[u8] {
        &self.chunk
    }
}
