//! Where the feed's events are stored.
//!
//! An event must share a commit with the change that it tells of, and a commit that only adds to the log
//! is much cheaper than any other. So new events go into the log with the other records, and stay in memory as
//! the *tail*. Once that is full, or before the log is cut, a commit moves it into *chunks* of their
//! own, which are read on demand and deleted as they fall off the history.

use std::ops::Range;

use alloy_primitives::B64;
use parking_lot::RwLock;
use tokio::sync::watch;

use super::record::{FeedMark, Record};
use super::store::Write;
use crate::cursor::{Cursor, CursorError};
use crate::events::{Event, TxEvent};

const CHUNK_EVENTS: usize = 512;

/// The feed, as the log's records leave it.
#[derive(Debug)]
pub(crate) struct FeedState {
    mark: FeedMark,
    /// The events from `mark.tail_start` on.
    tail: Vec<TxEvent>,
}

impl Default for FeedState {
    fn default() -> Self {
        let mark = FeedMark { id: B64::random(), oldest: 0, tail_start: 0, delivered: None };
        Self { mark, tail: Vec::new() }
    }
}

impl FeedState {
    pub(super) fn apply_mark(&mut self, mark: FeedMark) {
        self.mark = FeedMark { delivered: mark.delivered.max(self.mark.delivered), ..mark };
        self.tail.clear();
    }

    pub(super) fn append(&mut self, events: Vec<TxEvent>) {
        self.tail.extend(events);
    }

    pub(super) fn note_delivered(&mut self, position: u64) {
        self.mark.delivered = self.mark.delivered.max(Some(position));
    }

    const fn end(&self) -> u64 {
        self.mark.tail_start + self.tail.len() as u64
    }
}

/// What a commit writes for the feed. The feed changes only once that is synced.
#[derive(Default)]
pub(super) struct Staged {
    pub(super) writes: Vec<Write>,
    oldest: u64,
}

/// The stored events. Only the journal's thread adds to them.
pub(crate) struct FeedLog {
    state: RwLock<FeedState>,
    end: watch::Sender<u64>,
    limit: u64,
}

impl FeedLog {
    /// A feed that keeps `limit` events beside those of its newest commit, so that one huge commit does
    /// not push out what a prompt reader has yet to see.
    pub(crate) fn new(state: FeedState, limit: usize) -> Self {
        Self { end: watch::Sender::new(state.end()), state: state.into(), limit: limit as u64 }
    }

    pub(crate) fn cursor(&self, position: u64) -> Cursor {
        Cursor::stored(self.state.read().mark.id, position)
    }

    /// The positions of the events that are kept.
    pub(crate) fn kept(&self) -> Range<u64> {
        let state = self.state.read();
        state.mark.oldest..state.end()
    }

    /// Waits until there is an event at `position`.
    pub(crate) async fn wait_for(&self, position: u64) {
        // The sender lives as long as `self`.
        let _ = self.end.subscribe().wait_for(|end| *end > position).await;
    }

    /// The events from `position` on, or `None` if they begin in a chunk.
    pub(crate) fn tail_from(&self, position: u64) -> Result<Option<Vec<TxEvent>>, CursorError> {
        let state = self.state.read();
        if position < state.mark.oldest {
            return Err(CursorError::TooOld);
        }
        let skipped = position.checked_sub(state.mark.tail_start);
        Ok(skipped.map(|skipped| state.tail.iter().skip(skipped as usize).cloned().collect()))
    }

    /// How far a webhook has come, if there has ever been one.
    pub(crate) fn delivered(&self) -> Option<u64> {
        self.state.read().mark.delivered
    }

    pub(crate) fn note_delivered(&self, position: u64) {
        self.state.write().note_delivered(position);
    }

    /// What a commit of these `writes` and `events` must write too. A retry gets the same events at the
    /// same positions.
    pub(super) fn stage(&self, writes: &[Write], events: &[Event]) -> Staged {
        let new: Vec<_> = events.iter().filter_map(Event::stored).map(TxEvent::bare).collect();
        let needs_mark = writes.iter().any(|it| matches!(it, Write::Start | Write::Truncate(_)));
        if new.is_empty() && !needs_mark {
            return Staged::default();
        }
        let state = self.state.read();
        let oldest = state.mark.oldest.max(state.end().saturating_sub(self.limit));
        if !needs_mark && state.tail.len() + new.len() < CHUNK_EVENTS {
            return Staged { writes: vec![Write::Log(Record::Events(new))], oldest };
        }
        let (moved, mut end) = ([&state.tail[..], &new].concat(), state.mark.tail_start);
        let mut writes = Vec::new();
        for chunk in moved.chunks(CHUNK_EVENTS) {
            end += chunk.len() as u64;
            writes.push(Write::Chunk(end, chunk.to_vec()));
        }
        let mark = FeedMark { oldest, tail_start: end, ..state.mark };
        writes.extend([Write::ForgetChunks(oldest), Write::Log(Record::Feed(mark))]);
        Staged { writes, oldest }
    }

    /// Shows readers what a sync now covers.
    pub(super) fn committed(&self, Staged { writes, oldest }: Staged) {
        if writes.is_empty() {
            return;
        }
        let mut state = self.state.write();
        for write in writes {
            match write {
                Write::Log(Record::Events(events)) => state.append(events),
                Write::Log(Record::Feed(mark)) => state.apply_mark(mark),
                _ => {}
            }
        }
        state.mark.oldest = oldest;
        let end = state.end();
        drop(state);
        self.end.send_replace(end);
    }
}
