//! When to release a bump that is held back. A synchronous state machine.
//!
//! A pending transaction that the base fee or the nodes' floor bars is replaced at once by its cheapest
//! bump that clears them, which is never the cancellation. Otherwise the next bump goes once the
//! transaction is first in line, a node has taken it, and since both enough blocks and time have passed.
//! A release cannot be undone, so none is made on a view of the chain that may be out of date.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use alloy_primitives::map::B256Set;
use alloy_primitives::{Address, TxHash};
use pool_core::{Key, Origin, Pool, State, Time, Tx};

use crate::deliveries::{Deliveries, Delivery, DeliveryOutcome, has_acceptance};
use crate::history::History;

/// Keeps a chain with fast blocks from using up the bumps within seconds.
const LEAST_WAIT: Duration = Duration::from_secs(10);
/// Bounds how long releasing holds the lock.
const RELEASES_AT_ONCE: usize = 256;

/// A pooled transaction, and the bump that is to replace it.
#[derive(Clone, Debug)]
pub(crate) struct Release {
    pub(crate) old: Arc<Tx>,
    pub(crate) new: Arc<Tx>,
}

/// The parts of the service's state that a release depends on.
#[derive(Clone, Copy)]
pub(crate) struct Facts<'a> {
    pub(crate) pool: &'a Pool,
    pub(crate) history: &'a History,
    pub(crate) deliveries: &'a Deliveries,
}

/// What holds outside that state.
pub(crate) struct Outlook<'a> {
    pub(crate) now: Time,
    /// How many of the upstreams that take transactions are not known to be down.
    pub(crate) reachable: usize,
    /// Whether the pool has caught up with the chain.
    pub(crate) is_synced: bool,
    /// Whether this service releases a sender's bumps, and has its account as of the head.
    pub(crate) may_release: &'a dyn Fn(&Pool, Address) -> bool,
}

struct Watch {
    tx: Arc<Tx>,
    /// The head at which a node took it.
    taken_at: Option<u64>,
    /// When it was first seen to be both taken and first in line.
    since: Option<Time>,
}

/// The pooled transactions that hold bumps.
pub(crate) struct Bumps {
    watches: BTreeMap<Key, Watch>,
    /// Blob transactions are filed under zero, since the blob fee may bar them at any fee cap.
    by_fee_cap: BTreeSet<(u128, Key)>,
    /// Those that have answers, none of which is an acceptance.
    refused: BTreeSet<Key>,
    held: B256Set,
    /// Without nodes, the pool itself is where blocks are made from.
    is_relayed: bool,
    /// The time and the head at which the last outage ended, or `None` while one lasts. A node may have
    /// lost anything in it, so what passed before does not count.
    reachable_since: Option<(Time, u64)>,
}

impl Bumps {
    pub(crate) fn new(is_relayed: bool) -> Self {
        Self {
            watches: BTreeMap::new(),
            by_fee_cap: BTreeSet::new(),
            refused: BTreeSet::new(),
            held: B256Set::default(),
            is_relayed,
            reachable_since: Some((Time::default(), 0)),
        }
    }

    /// Whether `hash` is that of a bump that has not been released.
    pub(crate) fn holds(&self, hash: &TxHash) -> bool {
        self.held.contains(hash)
    }

    /// Starts the wait of a transaction that has been pooled, or has become pending or queued.
    pub(crate) fn watch(&mut self, tx: &Arc<Tx>, facts: Facts) {
        if tx.bumps().is_empty() {
            return;
        }
        self.remove(tx.key());
        self.by_fee_cap.insert(fee_place(tx));
        self.held.extend(tx.bumps().iter().map(|bump| bump.hash()));
        self.watches.insert(tx.key(), Watch { tx: tx.clone(), taken_at: None, since: None });
        self.answered(tx.key(), facts);
    }

    /// Discards the bumps of a transaction that has left the pool.
    pub(crate) fn forget(&mut self, tx: &Tx) {
        if self.watches.get(&tx.key()).is_some_and(|watch| watch.tx.hash() == tx.hash()) {
            self.remove(tx.key());
        }
    }

    /// Takes in the nodes' newest answers to the transaction at `key`.
    pub(crate) fn answered(&mut self, key: Key, Facts { pool, history, deliveries }: Facts) {
        let Some(watch) = self.watches.get_mut(&key) else { return };
        let answers = deliveries.of(&watch.tx.hash());
        let is_accepted = !self.is_relayed || has_acceptance(answers);
        // A node that refuses a bump, as one does that asks for a larger step, still has the one before.
        let has_earlier = || {
            answers.iter().any(|answer| answer.outcome.refusal().is_some())
                && history.at(key).any(|earlier| has_acceptance(&earlier.deliveries))
        };
        if watch.taken_at.is_none() && (is_accepted || has_earlier()) {
            watch.taken_at = Some(pool.head().number);
        }
        match is_accepted || answers.is_empty() {
            true => self.refused.remove(&key),
            false => self.refused.insert(key),
        };
    }

    /// The bumps to release now. It looks at each sender's lowest watch, and at those that are barred.
    pub(crate) fn due(&mut self, facts: Facts, outlook: &Outlook) -> Vec<Release> {
        if self.is_relayed && outlook.reachable == 0 {
            self.reachable_since = None;
            return Vec::new();
        }
        if !outlook.is_synced {
            return Vec::new();
        }
        let head = facts.pool.head();
        let resumed = *self.reachable_since.get_or_insert((outlook.now, head.number));
        let barred = self.by_fee_cap.iter().take_while(|(cap, _)| *cap < head.fees.base.max(1));
        let lowest = std::iter::successors(self.watches.keys().next(), |key| {
            let next_sender = Key::new(key.sender, u64::MAX).successor()?;
            self.watches.range(next_sender..).next().map(|(key, _)| key)
        });
        let keys: BTreeSet<_> =
            barred.map(|(_, key)| key).chain(&self.refused).chain(lowest).copied().collect();
        let due = keys.into_iter().filter_map(|key| {
            let watch = self.watches.get_mut(&key)?;
            let new = watch.next(facts, outlook, resumed)?;
            Some(Release { old: watch.tx.clone(), new: Arc::new(new) })
        });
        due.take(RELEASES_AT_ONCE).collect()
    }

    fn remove(&mut self, key: Key) {
        if let Some(Watch { tx, .. }) = self.watches.remove(&key) {
            self.by_fee_cap.remove(&fee_place(&tx));
            self.refused.remove(&key);
            tx.bumps().iter().for_each(|bump| _ = self.held.remove(&bump.hash()));
        }
    }
}

impl Watch {
    /// The bump that is due, if one is.
    fn next(&mut self, facts: Facts, outlook: &Outlook, resumed: (Time, u64)) -> Option<Tx> {
        let (Facts { pool, history, deliveries }, tx) = (facts, &self.tx);
        let (key, head, account) = (tx.key(), pool.head(), pool.account(&tx.sender())?);
        let is_first = account.nonce == key.nonce;
        let since = self.since.or(Some(outlook.now));
        self.since = since.filter(|_| is_first && self.taken_at.is_some());

        let answers = deliveries.of(&tx.hash());
        let is_unanswered = |it: &Delivery| matches!(it.outcome, DeliveryOutcome::Unreachable(_));
        if pool.get(key).is_none_or(|(held, state)| held.tx != *tx || state != State::Pending)
            || pool.is_reserved(key)
            || (!answers.is_empty() && answers.iter().all(is_unanswered))
            || !(outlook.may_release)(pool, key.sender)
        {
            return None;
        }
        // The balance may have fallen since the send, or a fork may bar a bump.
        let admissible =
            |index| tx.release(index).filter(|bump| pool.check(bump, Origin::Rpc, account).is_ok());
        let paying = tx.paying_bumps();

        let floor = floor(answers, outlook.reachable);
        if floor.is_some() || !head.fees.are_met_by(tx) {
            let clears = |bump: &Tx| head.fees.are_met_by(bump) && Some(bump.tip()) >= floor;
            let cheapest = (0..paying.len()).filter(|it| clears(&paying[*it])).find_map(admissible);
            if cheapest.is_some() {
                return cheapest;
            }
        }

        let before = key.nonce.checked_sub(1).map(|nonce| Key::new(key.sender, nonce));
        let first_at = before.and_then(|before| history.at(before).find_map(|it| it.used_at));
        let from_block = self.taken_at?.max(first_at.unwrap_or(0)).max(resumed.1);
        let is_passed_over = head.number.saturating_sub(from_block) >= tx.terms()?.bump_after
            && outlook.now >= self.since?.max(resumed.0) + LEAST_WAIT;
        // The cancellation is reached only when no other bump is left.
        (0..paying.len().max(1)).filter(|_| is_passed_over).find_map(admissible)
    }
}

/// The least tip that may clear some node's floor, if a floor keeps a transaction from all the nodes.
/// Where a node names none, any bump may.
fn floor(answers: &[Delivery], reachable: usize) -> Option<u128> {
    let refusals = answers.iter().filter(|answer| answer.outcome.refusal().is_some());
    if has_acceptance(answers) || refusals.count() < reachable {
        return None;
    }
    let floors = answers.iter().filter_map(|answer| match answer.outcome {
        DeliveryOutcome::BelowFloor(_, min_tip) => Some(min_tip.unwrap_or(0)),
        _ => None,
    });
    floors.min()
}

fn fee_place(tx: &Tx) -> (u128, Key) {
    (if tx.has_blobs() { 0 } else { tx.fee_cap() }, tx.key())
}
