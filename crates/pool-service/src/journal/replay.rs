//! Folds the log's records into what they come to. The last write on each thing wins.

use std::collections::BTreeMap;

use alloy_primitives::B256;
use alloy_primitives::map::{AddressMap, B256Map, HashMap};
use pool_core::{Account, Key, Saved};

use super::feed_log::FeedState;
use super::record::{Position, Record, Reserved, Stored};
use crate::history::Outcome;

/// The pool that a journal holds.
#[derive(Debug)]
pub(crate) struct Contents {
    pub(crate) position: Position,
    /// In the order of their arrival.
    pub(crate) pooled: Vec<Saved>,
    /// What a clean stop saved beside the log.
    pub(crate) saved_at_stop: Vec<Saved>,
    pub(crate) accounts: AddressMap<Account>,
    /// In the order of their serials.
    pub(crate) outcomes: Vec<Outcome>,
}

/// A journal's records, as far as they have been read.
#[derive(Default)]
pub(crate) struct Replayed {
    /// `None` for a journal that has not seen a head yet.
    pub(crate) position: Option<Position>,
    /// The applied blocks that a reorg could reach.
    pub(crate) blocks: BTreeMap<u64, B256>,
    /// Whether `blocks` came from the log, where format 1 kept them.
    pub(crate) has_blocks_in_log: bool,
    /// The numbers of the groups in the log, and their size.
    pub(crate) groups: std::ops::Range<u64>,
    pub(crate) bytes: u64,
    /// The sends that were waiting for the nodes.
    pub(crate) reserved: BTreeMap<Key, Reserved>,
    pub(crate) feed: FeedState,
    /// The last block that was final under format 1, which had no final events.
    finalized_in_format_1: Option<u64>,
    /// With holes where a transaction has left.
    pooled: Vec<Option<Saved>>,
    places: HashMap<Key, usize>,
    saved_at_stop: Vec<Saved>,
    accounts: AddressMap<Account>,
    outcomes: B256Map<Outcome>,
}

impl Replayed {
    pub(super) fn begin_group(&mut self, number: u64, size: usize) -> Result<(), String> {
        if number != self.groups.end {
            return Err(format!("group {} is missing from the journal", self.groups.end));
        }
        self.groups.end += 1;
        self.bytes += size as u64;
        Ok(())
    }

    pub(super) fn apply(&mut self, record: Record) {
        match record {
            Record::Pooled(Stored(saved)) => {
                let (hash, key) = (saved.tx.hash(), saved.tx.key());
                self.outcomes.remove(&hash);
                self.end_reservation(key, hash);
                let place = *self.places.entry(key).or_insert(self.pooled.len());
                self.pooled.resize(self.pooled.len().max(place + 1), None);
                self.pooled[place] = Some(saved);
            }
            Record::Account(address, account) => _ = self.accounts.insert(address, account),
            Record::Outcome(outcome) => self.apply_outcome(*outcome),
            Record::OutcomeV1(outcome) => self.apply_outcome((*outcome).into()),
            Record::Position(position) => {
                (self.position, self.has_blocks_in_log) = (Some(*position), false);
                self.blocks.clear();
            }
            Record::PositionV1(old) => {
                self.finalized_in_format_1 = Some(old.finalized);
                let position @ Position { head, finalized, .. } = Position::from(&*old);
                self.blocks.extend(old.blocks.into_iter().chain([(head.number, head.hash)]));
                self.blocks.split_off(&(head.number + 1));
                self.blocks = self.blocks.split_off(&finalized);
                (self.position, self.has_blocks_in_log) = (Some(position), true);
            }
            Record::Reserved(reserved) => {
                self.reserved.insert(reserved.stored.0.tx.key(), *reserved);
            }
            Record::Events(events) => self.feed.append(events),
            Record::Feed(mark) => self.feed.apply_mark(mark),
            Record::Delivered(position) => self.feed.note_delivered(position),
            Record::Withdrawn(key) => _ = self.reserved.remove(&key),
        }
    }

    pub(super) fn apply_saved_at_stop(&mut self, record: Record) {
        match record {
            Record::Pooled(Stored(saved)) => self.saved_at_stop.push(saved),
            other => self.apply(other),
        }
    }

    /// The pool that the records come to, at `position`.
    pub(crate) fn into_contents(self, position: Position) -> Contents {
        let mut outcomes: Vec<_> = self.outcomes.into_values().collect();
        outcomes.sort_unstable_by_key(|outcome| outcome.serial);
        if let Some(finalized) = self.finalized_in_format_1 {
            for outcome in outcomes.iter_mut().filter(|it| it.timeline.received_at.is_none()) {
                outcome.has_final_event |= outcome.is_final(finalized);
            }
        }
        Contents {
            position,
            pooled: self.pooled.into_iter().flatten().collect(),
            saved_at_stop: self.saved_at_stop,
            accounts: self.accounts,
            outcomes,
        }
    }

    /// The transactions that a start would pool, and the outcomes that it would remember, in no order.
    pub(super) fn into_transactions(mut self) -> (Vec<Saved>, Vec<Outcome>) {
        for (_, reserved) in std::mem::take(&mut self.reserved) {
            self.apply(Record::Pooled(reserved.stored));
        }
        (self.pooled.into_iter().flatten().collect(), self.outcomes.into_values().collect())
    }

    fn apply_outcome(&mut self, outcome: Outcome) {
        self.end_reservation(outcome.key, outcome.hash);
        let holder = self.places.get(&outcome.key).map(|place| &mut self.pooled[*place]);
        if holder.and_then(|held| held.take_if(|saved| saved.tx.hash() == outcome.hash)).is_some() {
            self.places.remove(&outcome.key);
        }
        self.outcomes.insert(outcome.hash, outcome);
    }

    fn end_reservation(&mut self, key: Key, hash: B256) {
        if self.reserved.get(&key).is_some_and(|reserved| reserved.stored.0.tx.hash() == hash) {
            self.reserved.remove(&key);
        }
    }
}
