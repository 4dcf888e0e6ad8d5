//! The one stream of what happened, in a ring that all subscribers share.
//!
//! Publishing never waits for a reader, and a reader costs one number. One that falls off the end of
//! the ring is told so: it never skips.
//!
//! An event keeps its transaction in memory, even one that was replaced. So what all readers have
//! passed is dropped at once, unless a client holds cursors and may come back for it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use alloy_eips::BlockNumHash;
use alloy_primitives::{Address, B64, B128, TxHash, keccak256};
use borsh::{BorshDeserialize, BorshSerialize};
use parking_lot::RwLock;
use pool_core::{Key, Label, Origin, Reason, Saved, State, Step, Tx};
use serde_json::value::RawValue;
use tokio::sync::watch;

use crate::cursor::{Cursor, CursorError};
use crate::history::{Class, Outcome, Timeline};

/// What an event takes in memory, with the transaction's fixed part, which it may be the last to hold.
const EVENT_OVERHEAD: usize = 600;

/// Something that happened, and that a sync covers.
#[derive(Clone, Debug)]
pub enum Event {
    Tx(TxEvent),
    /// A transaction's state will never change. It repeats that state.
    Final(TxEvent),
    /// The pool has applied this block, whose header comes as JSON.
    Block(BlockNumHash, Arc<RawValue>),
    /// The blocks above this height have left the chain.
    Reorg(u64),
    /// For the relay alone: a send waits for the nodes' first answers.
    Reserved(Submission),
    /// For the relay alone: the send that waited at this key was refused.
    Withdrawn(Key),
}

/// A transaction that clients must not hear of yet, and the upstreams whose answers it waits for.
#[derive(Clone, Debug)]
pub struct Submission {
    pub(crate) tx: Arc<Tx>,
    pub(crate) upstreams: Arc<[String]>,
}

/// One step of one transaction. The feed stores it.
#[derive(Clone, Debug, BorshSerialize, BorshDeserialize)]
pub struct TxEvent {
    pub hash: TxHash,
    pub key: Key,
    pub to: Option<Address>,
    pub state: State,
    pub timeline: Timeline,
    pub label: Label,
    pub is_final: bool,
    /// `None` for news of a transaction that had already left the pool, and once it is stored.
    #[borsh(skip)]
    pub detail: Option<Detail>,
    reason: Option<Reason>,
    /// Whether an upstream had accepted it before it was pooled.
    #[borsh(skip)]
    pub(crate) was_accepted: bool,
    #[borsh(skip)]
    is_journalled: bool,
}

/// What is known of a transaction while it is pooled, and as it leaves.
#[derive(Clone, Debug)]
pub struct Detail {
    pub tx: Arc<Tx>,
    pub step: Step,
    pub origin: Origin,
    pub local: bool,
}

impl TxEvent {
    pub(crate) fn of_pooled(saved: Saved, step: Step, state: State) -> Self {
        let is_journalled = Class::of(&saved).is_journalled();
        let Saved { tx, origin, local } = saved;
        Self {
            is_journalled,
            is_final: false,
            hash: tx.hash(),
            key: tx.key(),
            to: tx.to(),
            label: tx.label().clone(),
            state,
            timeline: Timeline { received_at: tx.received_at(), ..Timeline::default() },
            detail: Some(Detail { tx, step, origin, local }),
            reason: state.reason().or((step == Step::Returned).then_some(Reason::Reorg)),
            was_accepted: false,
        }
    }

    pub(crate) fn of_exit(saved: Saved, outcome: &Outcome) -> Self {
        Self { timeline: outcome.timeline, ..Self::of_pooled(saved, Step::Left, outcome.state) }
    }

    /// The news that `outcome` has changed, for this `cause` if its state does not name one.
    pub(crate) fn of_outcome(outcome: &Outcome, cause: Option<Reason>) -> Self {
        let Outcome { hash, key, to, state, timeline, .. } = *outcome;
        let reason = cause.or(state.reason());
        let is_journalled = outcome.class.is_journalled();
        Self {
            label: outcome.label.clone(),
            hash,
            key,
            to,
            state,
            timeline,
            is_final: false,
            is_journalled,
            detail: None,
            reason,
            was_accepted: false,
        }
    }

    pub(crate) fn of_finality(outcome: &Outcome) -> Self {
        Self { is_final: true, ..Self::of_outcome(outcome, None) }
    }

    /// A copy that does not keep the transaction in memory.
    pub(crate) fn bare(&self) -> Self {
        Self { detail: None, ..self.clone() }
    }

    /// Names the event by what every replica knows of it alike. The hash of the block that it tells of
    /// makes it new after a reorg, and the time of arrival when the same bytes are pooled again.
    pub fn id(&self) -> B128 {
        let tells_of_block = self.reason == Some(Reason::Reorg)
            || matches!(self.state, State::Mined(_) | State::Dropped(Reason::NonceUsed));
        let block = self.timeline.block_hash.filter(|_| tells_of_block);
        let arrival = self.timeline.received_at.filter(|_| self.state.is_pooled());
        let facts = borsh::to_vec(&(self.hash, self.state, self.is_final, block, arrival));
        B128::from_slice(&keccak256(facts.expect("writing to memory"))[..B128::len_bytes()])
    }

    /// Whether the transaction's state is a new one. One that leaves with its outcome unknown keeps its
    /// state until that is known.
    pub fn changes_state(&self) -> bool {
        self.detail.as_ref().is_none_or(|detail| match detail.step {
            Step::Adopted => false,
            Step::Left => !self.state.is_pooled(),
            Step::Arrived | Step::Returned | Step::Moved => true,
        })
    }

    /// The transaction, if it has just become pending.
    pub fn newly_pending(&self) -> Option<&Arc<Tx>> {
        let detail = self.detail.as_ref().filter(|_| self.state == State::Pending)?;
        self.changes_state().then_some(&detail.tx)
    }

    /// Whether it has left because the chain used its nonce.
    pub(crate) const fn has_used_nonce(&self) -> bool {
        matches!(self.state, State::Pending | State::Mined(_) | State::Dropped(Reason::NonceUsed))
    }

    /// Why it is in its new state.
    pub const fn reason(&self) -> Option<Reason> {
        self.reason
    }
}

impl From<TxEvent> for Event {
    fn from(event: TxEvent) -> Self {
        Self::Tx(event)
    }
}

impl Event {
    /// The event, if the feed stores it.
    pub(crate) fn stored(&self) -> Option<&TxEvent> {
        match self {
            Self::Tx(it) | Self::Final(it) if it.is_journalled && it.changes_state() => Some(it),
            _ => None,
        }
    }

    fn weight(&self) -> usize {
        EVENT_OVERHEAD
            + match self {
                Self::Tx(event) => event.detail.as_ref().map_or(0, |detail| detail.tx.size()),
                Self::Block(_, header) => header.get().len(),
                Self::Final(_) | Self::Reorg(_) | Self::Withdrawn(_) => 0,
                Self::Reserved(submission) => submission.tx.size(),
            }
    }
}

/// While a subscriber holds a group's pin, that group and all after it are kept as far as they fit.
type Pin = Arc<()>;

/// The events of one commit.
#[derive(Debug)]
struct Group {
    first: u64,
    events: Box<[Event]>,
    /// The feed's position before the first event, and then after each.
    positions: Box<[u64]>,
    weight: usize,
    pin: Pin,
}

#[derive(Debug, Default)]
struct Ring {
    groups: VecDeque<Arc<Group>>,
    weight: usize,
    /// The feed's position after the newest event.
    position: u64,
    /// The sequence number and the pin of the next group.
    end: u64,
    pin: Pin,
}

impl Ring {
    /// The group that holds the event numbered `sequence`, or `None` if that has yet to happen.
    fn group_holding(&self, sequence: u64) -> Result<Option<&Arc<Group>>, CursorError> {
        if sequence >= self.end {
            return Ok(None);
        }
        let after = self.groups.partition_point(|group| group.first <= sequence);
        after.checked_sub(1).map(|index| self.groups.get(index)).ok_or(CursorError::TooOld)
    }

    /// The pin of the group that holds the event numbered `sequence`, or will.
    fn pin_of(&self, sequence: u64) -> &Pin {
        self.group_holding(sequence).ok().flatten().map_or(&self.pin, |group| &group.pin)
    }

    /// The number of the event that brought the feed to `position`.
    fn sequence_of(&self, position: u64) -> Option<u64> {
        let after = self.groups.partition_point(|group| group.positions[0] < position);
        let group = &self.groups[after.checked_sub(1)?];
        let index = group.positions[1..].partition_point(|after| *after < position);
        (index < group.events.len()).then_some(group.first + index as u64)
    }
}

/// The recent events.
#[derive(Debug)]
pub struct Events {
    ring: RwLock<Ring>,
    /// The ring's `end`, for readers to wait on.
    end: watch::Sender<u64>,
    capacity: usize,
    keeps_what_was_read: AtomicBool,
    feed: B64,
    run: B64,
}

impl Events {
    /// A ring that goes on from the end of the stored feed.
    pub(crate) fn new(capacity: usize, Cursor { feed, position, .. }: Cursor) -> Self {
        let ring = RwLock::new(Ring { position, ..Ring::default() });
        let (end, keeps_what_was_read) = (watch::Sender::new(0), AtomicBool::new(false));
        Self { ring, end, capacity, keeps_what_was_read, feed, run: B64::random() }
    }

    /// To be called before a subscriber is given cursors. From then on the ring keeps all that fits.
    pub fn keep_for_resuming(&self) {
        self.keeps_what_was_read.store(true, Ordering::Relaxed);
    }

    /// Makes `events` readable. Only the journal's thread publishes, and then [wakes](Self::wake_readers).
    pub(crate) fn publish(&self, events: Vec<Event>) {
        if events.is_empty() {
            return;
        }
        let (first, mut position) = {
            let ring = self.ring.read();
            (ring.end, ring.position)
        };
        let weight = events.iter().map(Event::weight).sum();
        let end = first + events.len() as u64;
        let before = [position];
        let after_each = events.iter().map(|event| {
            position += u64::from(event.stored().is_some());
            position
        });
        let positions = before.into_iter().chain(after_each).collect();
        let (events, mut expired) = (events.into(), Vec::new());
        let mut ring = self.ring.write();
        let pin = std::mem::take(&mut ring.pin);
        let group = Arc::new(Group { first, events, positions, weight, pin });
        let drops_read = !self.keeps_what_was_read.load(Ordering::Relaxed);
        let is_spent = |group: &Group| drops_read && Arc::strong_count(&group.pin) == 1;
        // Room is made before the new group counts, so that one huge group does not push out what a
        // prompt reader has yet to see.
        while (ring.weight > self.capacity || ring.groups.front().is_some_and(|it| is_spent(it)))
            && let Some(oldest) = ring.groups.pop_front()
        {
            ring.weight -= oldest.weight;
            expired.push(oldest);
        }
        ring.weight += weight;
        (ring.position, ring.end) = (position, end);
        ring.groups.push_back(group);
        // What has expired is freed without the lock.
        drop(ring);
    }

    /// Wakes those who wait for events. It comes after the replies of the same commit, which would
    /// otherwise queue behind every subscriber.
    pub(crate) fn wake_readers(&self) {
        let end = self.ring.read().end;
        self.end.send_if_modified(|known| std::mem::replace(known, end) != end);
    }

    /// A reader of all that happens from now on.
    pub fn subscribe(self: &Arc<Self>) -> Subscriber {
        let ring = self.ring.read();
        self.subscriber(&ring, ring.end)
    }

    /// A reader of all that happened after `cursor`, if the ring has that. Else the feed may.
    pub fn resume(self: &Arc<Self>, cursor: Cursor) -> Option<Subscriber> {
        let ring = self.ring.read();
        let sequence = match cursor.live {
            Some((run, sequence)) => (run == self.run).then_some(sequence)?,
            None => ring.sequence_of(cursor.position)?,
        };
        if cursor.feed != self.feed || sequence >= ring.end {
            return None;
        }
        ring.group_holding(sequence + 1).ok().map(|_| self.subscriber(&ring, sequence + 1))
    }

    fn subscriber(self: &Arc<Self>, ring: &Ring, next: u64) -> Subscriber {
        let pins = [next; 2].map(|sequence| ring.pin_of(sequence).clone());
        Subscriber { events: self.clone(), end: self.end.subscribe(), next, pins }
    }
}

/// A reader's place in the stream.
#[derive(Debug)]
pub struct Subscriber {
    events: Arc<Events>,
    end: watch::Receiver<u64>,
    next: u64,
    /// Of the group that it last looked at, and of the next, which it needs once it has read that one.
    pins: [Pin; 2],
}

/// Consecutive events of the stream.
#[derive(Debug)]
pub struct EventBatch {
    group: Arc<Group>,
    range: std::ops::Range<usize>,
    feed: B64,
    run: B64,
}

impl EventBatch {
    pub fn iter(&self) -> impl Iterator<Item = (Cursor, &Event)> {
        self.range.clone().map(|index| {
            let (event, sequence) = (&self.group.events[index], self.group.first + index as u64);
            let live = event.stored().is_none().then_some((self.run, sequence));
            (Cursor { feed: self.feed, position: self.group.positions[index + 1], live }, event)
        })
    }
}

impl Subscriber {
    /// Up to `limit` of the next events, if any have happened.
    pub fn try_next(&mut self, limit: usize) -> Result<Option<EventBatch>, CursorError> {
        let batch = self.peek(limit)?;
        self.advance(batch.as_ref().map_or(0, |batch| batch.range.len()));
        Ok(batch)
    }

    /// Moves past `count` events that it has [peeked](Self::peek) at.
    pub const fn advance(&mut self, count: usize) {
        self.next += count as u64;
    }

    /// Like [`Self::try_next`], but it does not move past them.
    pub fn peek(&mut self, limit: usize) -> Result<Option<EventBatch>, CursorError> {
        let ring = self.events.ring.read();
        let Some(group) = ring.group_holding(self.next)?.cloned() else { return Ok(None) };
        self.pins =
            [&group.pin, ring.pin_of(group.first + group.events.len() as u64)].map(Pin::clone);
        let start = (self.next - group.first) as usize;
        let range = start..group.events.len().min(start.saturating_add(limit));
        Ok(Some(EventBatch { group, range, feed: self.events.feed, run: self.events.run }))
    }

    /// Waits until there is something to read. Cancelling it loses nothing.
    pub async fn ready(&mut self) {
        // The sender lives as long as `self.events`.
        let _ = self.end.wait_for(|end| *end > self.next).await;
    }

    /// Waits for the next events. Cancelling it loses nothing.
    pub async fn next(&mut self) -> Result<EventBatch, CursorError> {
        loop {
            if let Some(batch) = self.try_next(usize::MAX)? {
                return Ok(batch);
            }
            self.ready().await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn drain(subscriber: &mut Subscriber) -> Result<Vec<(Cursor, u64)>, CursorError> {
        let mut seen = Vec::new();
        while let Some(batch) = subscriber.try_next(2)? {
            for (cursor, event) in batch.iter() {
                let Event::Reorg(number) = event else { unreachable!() };
                seen.push((cursor, *number));
            }
        }
        Ok(seen)
    }

    #[test]
    fn a_reader_resumes_exactly_or_is_told_that_it_cannot() {
        let start = Cursor::stored(B64::ZERO, 0);
        let events = Arc::new(Events::new(4 * EVENT_OVERHEAD, start));
        events.keep_for_resuming();
        let (mut prompt, mut idle) = (events.subscribe(), events.subscribe());
        events.publish([0, 1, 2].map(Event::Reorg).into());
        events.publish(vec![Event::Reorg(3)]);
        let seen = drain(&mut prompt).unwrap();
        assert_eq!(seen.iter().map(|(_, number)| *number).collect::<Vec<_>>(), [0, 1, 2, 3]);

        let second = seen[1].0.to_string().parse().unwrap();
        assert_eq!(drain(&mut events.resume(second).unwrap()).unwrap(), seen[2..]);
        assert!(Arc::new(Events::new(1, start)).resume(second).is_none());

        events.publish(vec![Event::Reorg(4)]);
        events.publish(vec![Event::Reorg(5)]);
        assert_eq!(drain(&mut prompt).unwrap().len(), 2);
        assert_eq!(drain(&mut idle), Err(CursorError::TooOld));
        assert!(events.resume(second).is_none());
    }

    #[test]
    fn a_reader_that_has_passed_a_group_too_large_to_keep_misses_nothing_after_it() {
        let events = Arc::new(Events::new(4 * EVENT_OVERHEAD, Cursor::stored(B64::ZERO, 0)));
        let mut reader = events.subscribe();
        events.publish((0..6).map(Event::Reorg).collect());
        assert_eq!(drain(&mut reader).unwrap().len(), 6);
        (6..9).for_each(|number| events.publish(vec![Event::Reorg(number)]));
        assert_eq!(drain(&mut reader).unwrap().len(), 3);
    }

    #[test]
    fn what_all_have_read_is_dropped_until_a_client_may_resume() {
        let events = Arc::new(Events::new(usize::MAX, Cursor::stored(B64::ZERO, 0)));
        let publish = |numbers: std::ops::Range<u64>| {
            numbers.for_each(|number| events.publish(vec![Event::Reorg(number)]));
            events.ring.read().groups.iter().map(|group| group.first).collect::<Vec<_>>()
        };
        assert_eq!(publish(0..3), [2]);

        let mut slow = events.subscribe();
        assert_eq!(publish(3..6), [3, 4, 5]);
        assert_eq!(drain(&mut slow).unwrap().len(), 3);
        assert_eq!(publish(6..7), [5, 6]);

        events.keep_for_resuming();
        drop(slow);
        assert_eq!(publish(7..9), [5, 6, 7, 8]);
    }
}
