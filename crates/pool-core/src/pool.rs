//! The pool's contents, and the few steps that every operation is made of.
//!
//! An operation inserts and takes entries and moves accounts, then [settles](Pool::settle) each
//! sender that it touched. Only settling derives pending from queued and reports it, so a
//! transaction that leaves the run and rejoins it within one operation is never announced twice.

use std::sync::Arc;

use alloy_primitives::Address;
use alloy_primitives::map::AddressMap;
use imbl::OrdMap;

use crate::index::{HashIndex, SenderIndex, TxIndex};
use crate::reserve::Reserved;
use crate::sender::Sender;
use crate::{
    Account, Change, Changes, Config, FeeHistory, Head, Key, Moment, Origin, Reason, Saved, State,
    Step, Time, Tx,
};

/// A transaction pool. See the [crate's documentation](crate) for its words.
#[derive(Debug)]
pub struct Pool {
    pub(crate) config: Config,
    pub(crate) head: Head,
    pub(crate) fee_history: Arc<FeeHistory>,
    /// Persistent, so that a snapshot costs one reference count.
    pub(crate) entries: OrdMap<Key, Entry>,
    pub(crate) by_hash: HashIndex,
    /// Exactly those with an entry. Boxed, so that growing the table moves little.
    pub(crate) senders: AddressMap<Box<Sender>>,
    pub(crate) tx_index: TxIndex,
    pub(crate) sender_index: SenderIndex,
    pub(crate) reserved: Reserved,
    /// Orders arrivals and heartbeats that share a millisecond.
    pub(crate) serial: u64,
    /// The time of the operation under way, and what it has done so far.
    pub(crate) now: Time,
    changes: Changes,
}

#[derive(Clone, Debug)]
pub(crate) struct Entry {
    pub(crate) tx: Arc<Tx>,
    pub(crate) origin: Origin,
    pub(crate) arrival: u64,
    pub(crate) arrived_at: Time,
    /// When it last came to be first in line, if it has.
    pub(crate) first_since: Moment,
    /// The rule of the head that keeps it out of a block. Only a local outlives one.
    pub(crate) barred: Option<Reason>,
    pub(crate) reported: Reported,
    /// Whether a replacement must pay more.
    pub(crate) needs_bump: bool,
}

/// What the stream of changes last said of an entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reported {
    /// Nothing, so far: this step is owed. Never seen between operations.
    NotYet(Step),
    Queued,
    Pending,
}

impl Entry {
    pub(crate) fn is_pending(&self) -> bool {
        self.reported == Reported::Pending
    }

    pub(crate) fn saved(&self, local: bool) -> Saved {
        Saved { tx: self.tx.clone(), origin: self.origin, local }
    }
}

impl Pool {
    /// An empty pool on top of `head`.
    pub fn new(config: Config, head: Head) -> Self {
        Self {
            config,
            head,
            fee_history: Arc::new(FeeHistory::new(head.fees)),
            entries: OrdMap::new(),
            by_hash: HashIndex::default(),
            senders: AddressMap::default(),
            tx_index: TxIndex::default(),
            sender_index: SenderIndex::default(),
            reserved: Reserved::default(),
            serial: 0,
            now: Time::default(),
            changes: Changes::new(),
        }
    }

    /// Runs the steps of one operation, and returns what they changed.
    pub(crate) fn operate(&mut self, now: Time, steps: impl FnOnce(&mut Self)) -> Changes {
        self.now = now;
        steps(self);
        std::mem::take(&mut self.changes)
    }

    /// The entries of `sender` from `nonce` upwards.
    pub(crate) fn entries_from(
        &self,
        sender: Address,
        nonce: u64,
    ) -> impl DoubleEndedIterator<Item = &Entry> {
        self.entries.range(Key::from_nonce(sender, nonce)).map(|(_, entry)| entry)
    }

    /// The entries of `key`'s sender with a lower nonce.
    pub(crate) fn entries_below(&self, key: Key) -> impl Iterator<Item = &Entry> {
        self.entries.range(Key::new(key.sender, 0)..key).map(|(_, entry)| entry)
    }

    pub(crate) fn keys_from(&self, sender: Address, nonce: u64) -> Vec<Key> {
        self.entries_from(sender, nonce).map(|entry| entry.tx.key()).collect()
    }

    /// Makes sure that the pool knows `address`, and that it is local if it should be.
    pub(crate) fn ensure_sender(&mut self, address: Address, account: Account, local: bool) {
        let sender =
            self.senders.entry(address).or_insert_with(|| Box::new(Sender::new(account, local)));
        if local && !sender.local {
            sender.local = true;
            for key in self.keys_from(address, 0) {
                self.adopt(key, false, None);
            }
        }
    }

    /// Files an entry anew, since its sender's locality or its own origin has changed.
    pub(crate) fn adopt(&mut self, key: Key, was_local: bool, origin: Option<Origin>) {
        let local = self.senders[&key.sender].local;
        let Some(entry) = self.entries.get_mut(&key) else { return };
        self.tx_index.remove(entry, was_local);
        entry.origin = origin.unwrap_or(entry.origin);
        self.tx_index.insert(entry, local);
        if !matches!(entry.reported, Reported::NotYet(_)) {
            let entry = &self.entries[&key];
            let change = Change {
                subject: entry.saved(local),
                step: Step::Adopted,
                state: self.state(entry),
            };
            self.changes.push(change);
        }
    }

    /// Adds an entry at a free key of an enrolled sender. It is reported when the sender settles.
    pub(crate) fn insert(
        &mut self,
        tx: Arc<Tx>,
        origin: Origin,
        step: Step,
        barred: Option<Reason>,
    ) {
        let key = tx.key();
        self.serial += 1;
        let entry = Entry {
            tx,
            origin,
            arrival: self.serial,
            arrived_at: self.now,
            first_since: Moment::default(),
            barred,
            reported: Reported::NotYet(step),
            needs_bump: true,
        };
        let sender = sender_mut(&mut self.senders, key.sender);
        sender.charge(&entry.tx);
        sender.max_gas = sender.max_gas.max(entry.tx.gas_limit());
        sender.unreported.push(key.nonce);
        self.tx_index.insert(&entry, sender.local);
        self.by_hash.insert(entry.tx.clone());
        self.entries.insert(key, entry);
    }

    /// Removes an entry and leaves the run's end alone: for a used nonce, or one about to be refilled.
    pub(crate) fn take(&mut self, key: Key, outcome: State) {
        let Some(entry) = self.entries.remove(&key) else { return };
        let sender = sender_mut(&mut self.senders, key.sender);
        sender.refund(&entry.tx);
        sender.release(key.nonce);
        self.tx_index.remove(&entry, sender.local);
        self.by_hash.remove(&entry.tx.hash());
        self.changes.push(Change {
            subject: entry.saved(sender.local),
            step: Step::Left,
            state: outcome,
        });
    }

    /// Removes an entry, which cuts the sender's run at its nonce.
    pub(crate) fn discard(&mut self, key: Key, reason: Reason) {
        let sender = sender_mut(&mut self.senders, key.sender);
        while sender.run_end > key.nonce {
            sender.shorten_run(&self.entries[&Key::new(key.sender, sender.run_end - 1)].tx);
        }
        self.take(key, State::Dropped(reason));
    }

    /// Brings everything that is derived from a sender's entries and account up to date.
    pub(crate) fn settle(&mut self, address: Address) {
        let Some(sender) = self.senders.get(&address) else { return };
        if !sender.local && sender.total_cost > sender.balance() {
            self.drop_unaffordable(address);
        }
        self.fit_run(address);
        let promoted = self.report(address);
        self.note_first_in_line(address);

        self.serial += 1;
        let sender = sender_mut(&mut self.senders, address);
        if sender.queued() == 0 {
            sender.heartbeat = None;
        } else if promoted || sender.heartbeat.is_none() {
            sender.heartbeat = Some((self.now, self.serial));
        }
        let entry = |nonce| self.entries.get(&Key::new(address, nonce));
        while let Some(first) = sender.first_unminable().filter(|nonce| *nonce < sender.run_end)
            && entry(first).is_some_and(|entry| self.head.fees.are_met_by(&entry.tx))
        {
            sender.release(first);
        }
        self.sender_index.refile(address, sender, entry);
        if sender.count == 0 {
            self.senders.remove(&address);
        }
    }

    /// A remote holds only what it can pay for in nonce order, gaps or not: else filling a gap
    /// would turn slots that cost nothing into pending ones.
    fn drop_unaffordable(&mut self, address: Address) {
        let mut left = self.senders[&address].balance();
        let unaffordable: Vec<_> = (self.entries_from(address, 0).map(|entry| &entry.tx))
            .filter(|tx| left.checked_sub(tx.cost()).map(|rest| left = rest).is_none())
            .map(|tx| tx.key())
            .collect();
        for key in unaffordable {
            self.discard(key, Reason::InsufficientFunds);
        }
    }

    /// Makes the run as long as the balance, the gaps and the head's rules allow.
    fn fit_run(&mut self, address: Address) {
        let sender = sender_mut(&mut self.senders, address);
        while sender.run_cost > sender.balance() {
            sender.shorten_run(&self.entries[&Key::new(address, sender.run_end - 1)].tx);
        }
        while sender.queued() > 0
            && let Some(next) = self.entries.get(&Key::new(address, sender.run_end))
            && next.barred.is_none()
            && let cost = next.tx.cost()
            && sender.run_cost + cost <= sender.balance()
        {
            sender.extend_run(cost);
        }
    }

    /// Reports the new entries and those that the run's end has passed, in nonce order. Returns
    /// whether any became pending.
    fn report(&mut self, address: Address) -> bool {
        let sender = sender_mut(&mut self.senders, address);
        let (local, run_end) = (sender.local, sender.run_end);
        let reported_end = std::mem::replace(&mut sender.reported_end, run_end);
        let mut nonces = std::mem::take(&mut sender.unreported);
        let passed =
            self.entries_from(address, reported_end.min(run_end)).map(|entry| entry.tx.nonce());
        nonces.extend(passed.take_while(|nonce| *nonce < reported_end.max(run_end)));
        nonces.sort_unstable();
        nonces.dedup();

        let mut promoted = false;
        for nonce in nonces {
            let key = Key::new(address, nonce);
            let Some(entry) = self.entries.get_mut(&key) else { continue };
            let standing = if nonce < run_end { Reported::Pending } else { Reported::Queued };
            let step = match std::mem::replace(&mut entry.reported, standing) {
                Reported::NotYet(step) => step,
                _ => Step::Moved,
            };
            promoted |= entry.is_pending();
            let entry = entry.clone();
            self.changes.push(Change {
                subject: entry.saved(local),
                step,
                state: self.state(&entry),
            });
        }
        promoted
    }

    /// A queued entry waits for what bars it, or else for whatever stands at the end of the run.
    pub(crate) fn state(&self, entry: &Entry) -> State {
        if entry.is_pending() {
            return State::Pending;
        }
        let address = entry.tx.sender();
        let obstacle = self.entries.get(&Key::new(address, self.senders[&address].run_end));
        State::Queued(entry.barred.unwrap_or(obstacle.map_or(Reason::NonceGap, Entry::holdup)))
    }
}

impl Entry {
    /// Why the run ends just before this entry.
    pub(crate) fn holdup(&self) -> Reason {
        self.barred.unwrap_or(Reason::InsufficientFunds)
    }
}

/// Takes the map alone, so that the pool's other fields can be borrowed beside the sender.
pub(crate) fn sender_mut(senders: &mut AddressMap<Box<Sender>>, address: Address) -> &mut Sender {
    senders.get_mut(&address).expect("a sender is enrolled until it settles without entries")
}
