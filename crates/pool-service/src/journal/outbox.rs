//! What operations have left for the next commit. It lives under the pool's mutex, so its order is
//! theirs.

use super::record::Record;
use super::store::Write;
use crate::events::Event;

/// A place in the order of commits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ticket(u64);

#[derive(Debug, Default)]
pub(crate) struct Outbox {
    writes: Vec<Write>,
    events: Vec<Event>,
    arrived_bytes: usize,
    /// How many commits were taken before the one that is gathering.
    taken: u64,
}

/// The writes that share one sync, and the events that may follow it.
pub(crate) struct Commit {
    pub(super) ticket: Ticket,
    pub(super) writes: Vec<Write>,
    pub(super) events: Vec<Event>,
}

impl Outbox {
    pub(crate) fn log(&mut self, record: Record) {
        self.push(Write::Log(record));
    }

    pub(crate) fn push(&mut self, write: Write) {
        self.writes.push(write);
    }

    pub(crate) fn announce(&mut self, event: Event) {
        self.events.push(event);
    }

    pub(crate) const fn count_arrival(&mut self, bytes: usize) {
        self.arrived_bytes += bytes;
    }

    /// The bytes of the transactions that wait for the next commit.
    pub(crate) const fn arrived_bytes(&self) -> usize {
        self.arrived_bytes
    }

    pub(crate) const fn is_empty(&self) -> bool {
        self.writes.is_empty() && self.events.is_empty()
    }

    /// The commit that covers everything done so far.
    pub(crate) fn ticket(&self) -> Ticket {
        Ticket(self.taken + u64::from(!self.is_empty()))
    }

    /// Takes what has gathered, if anything has.
    pub(crate) fn take(&mut self) -> Option<Commit> {
        let ticket = Some(self.ticket()).filter(|_| !self.is_empty())?;
        let next = Self { taken: self.taken + 1, ..Self::default() };
        let Self { writes, events, .. } = std::mem::replace(self, next);
        Some(Commit { ticket, writes, events })
    }
}
