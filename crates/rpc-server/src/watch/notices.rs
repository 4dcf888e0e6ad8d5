//! The buffer that one burst of notices is written into.

use bytes::Bytes;

use crate::frame;
use crate::render::Json;
use crate::reply::Burst;

/// A burst ends once it has this many bytes.
pub(super) const BURST_SIZE: usize = 64 << 10;

/// Notices, one after the other.
#[derive(Default)]
pub(super) struct Notices<'a> {
    /// A subscription's notices are whole WebSocket frames, each a call that begins like this.
    opening: Option<&'a str>,
    json: Json,
    /// Where each of a filter's notices ends.
    ends: Vec<usize>,
    /// How many events, or logs, were looked at.
    pub(super) examined: usize,
}

impl<'a> Notices<'a> {
    pub(super) fn of_subscription(opening: &'a str) -> Self {
        Self { opening: Some(opening), ..Self::default() }
    }

    pub(super) const fn len(&self) -> usize {
        self.json.len()
    }

    /// What it took to make, counted in bytes written.
    pub(super) const fn work(&self) -> usize {
        32 * self.examined + self.len()
    }

    pub(super) fn push(&mut self, write: impl FnOnce(&mut Json) -> &mut Json) {
        let Some(opening) = self.opening else {
            return self.ends.push(write(&mut self.json).len());
        };
        if self.len() > 0 {
            // More than one is likely to be many, which would move at each doubling.
            self.json.0.reserve((BURST_SIZE + BURST_SIZE / 4).saturating_sub(self.len()));
        }
        frame::write_text(&mut self.json, |json| write(json.raw(opening)).raw("}}"));
    }

    /// A subscription's frames.
    pub(super) fn into_burst(self) -> Burst {
        Burst { work: self.work(), frames: self.json.0 }
    }

    /// A filter's notices.
    pub(super) fn into_list(self) -> impl ExactSizeIterator<Item = Bytes> {
        let (text, mut start) = (Bytes::from(self.json.0), 0);
        self.ends.into_iter().map(move |end| text.slice(std::mem::replace(&mut start, end)..end))
    }
}
