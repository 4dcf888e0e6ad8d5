//! What to submit to one upstream, and when. A synchronous state machine.
//!
//! Every transaction is submitted once when it arrives, ahead of all repeats. A node may refuse or
//! forget one at any time without a word, so whenever there is cause for doubt, a sender's minable ones
//! are submitted again from the lowest. That goes on, in growing steps, as far as the node takes them.
//! At a refusal it stops, and each that is mined then makes room for the next.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use alloy_primitives::Address;
use alloy_primitives::map::AddressMap;
use itertools::Itertools;
use pool_core::{Fees, Key, Time, Tx};

/// How many of a sender's transactions are submitted again at first: geth's `accountslots`.
const FIRST_WINDOW: usize = 16;
/// How many more may follow for each that the node takes.
const WINDOW_GROWTH: usize = 4;
/// A sender is doubted once this many blocks and this long have passed without one of its transactions,
/// or after `PATIENCE` alone: a chain that mines on demand makes no block while its node has nothing.
/// All three double each time that the doubt was in vain.
const PATIENCE_BLOCKS: u64 = 2;
const LEAST_PATIENCE: Duration = Duration::from_millis(500);
const PATIENCE: Duration = Duration::from_secs(15);
const MAX_DOUBLINGS: u32 = 4;
/// Patience runs out for one sender in this long, beyond a burst. So what an idle pool costs a node
/// does not grow with its senders.
const DOUBT_PACE_MILLIS: u64 = 20;
const DOUBT_BURST: u64 = 500;

/// What came of a submission.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reception {
    Taken,
    Refused,
    Unanswered,
}

/// What the node is known to have of a pooled transaction as it comes to the schedule.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Arrival {
    /// Nothing: it is submitted whatever its state.
    New,
    /// It has been submitted before, and is again if it is minable.
    Known,
    /// Another replica has just had it accepted.
    Accepted,
}

#[derive(Debug)]
pub(super) struct Schedule {
    fees: Fees,
    height: u64,
    senders: AddressMap<Sender>,
    /// The senders that may have first submissions, and those that may have repeats, each in turn.
    turns: [VecDeque<Address>; 2],
    by_time: BTreeSet<(Time, Address)>,
    by_height: BTreeSet<(u64, Address)>,
    /// The senders whose repeats have stopped at a transaction that the fees bar.
    priced_out: BTreeSet<Address>,
    /// The time up to which the allowance for doubts is spent.
    doubts_spent_to: u64,
}

const FIRSTS: usize = 0;
const REPEATS: usize = 1;

#[derive(Debug, Default)]
struct Sender {
    pooled: BTreeMap<u64, Pooled>,
    /// What the node has never answered, pooled or only reserved.
    unsent: BTreeMap<u64, Arc<Tx>>,
    /// The reserved transactions that this node is asked about, and the round in which it took each.
    reserved: BTreeMap<u64, (Arc<Tx>, Option<u32>)>,
    /// Rises with each cause for doubt. An acceptance in an earlier round no longer counts.
    round: u32,
    /// The nonces under this one need no repeat in this round.
    repeats_from: u64,
    /// How many repeats may go before the node has answered.
    window: usize,
    /// Whether the node has refused one since the last doubt or block.
    is_stalled: bool,
    /// A sender has one batch under way at most, so that its nonces arrive in order.
    in_flight: usize,
    doublings: u32,
    patience: Option<Patience>,
    has_turn: [bool; 2],
}

#[derive(Debug)]
struct Pooled {
    tx: Arc<Tx>,
    pending: bool,
    /// The round in which the node last took it while it was minable.
    taken_in: Option<u32>,
}

#[derive(Clone, Copy, Debug)]
struct Patience {
    earliest: Time,
    height: u64,
    deadline: Time,
}

impl Schedule {
    pub(super) fn new(fees: Fees) -> Self {
        Self {
            fees,
            height: 0,
            senders: AddressMap::default(),
            turns: Default::default(),
            by_time: BTreeSet::new(),
            by_height: BTreeSet::new(),
            priced_out: BTreeSet::new(),
            doubts_spent_to: 0,
        }
    }

    /// Takes a transaction that waits for this node's answer. What it would replace stays.
    pub(super) fn reserve(&mut self, tx: Arc<Tx>) {
        let Key { sender: address, nonce } = tx.key();
        let sender = self.senders.entry(address).or_default();
        sender.unsent.insert(nonce, tx.clone());
        sender.reserved.insert(nonce, (tx, None));
        self.wake(address);
    }

    /// Forgets the transaction that was reserved at `key`.
    pub(super) fn withdraw(&mut self, key: Key) {
        let Some(sender) = self.senders.get_mut(&key.sender) else { return };
        if let Some((tx, _)) = sender.reserved.remove(&key.nonce) {
            sender.forget_unsent(&tx);
        }
        self.wake(key.sender);
        self.tidy(key.sender);
    }

    /// The transactions that are reserved, as far as the events have told.
    pub(super) fn reserved(&self) -> Vec<Arc<Tx>> {
        let reserved = self.senders.values().flat_map(|sender| sender.reserved.values());
        reserved.map(|(tx, _)| tx.clone()).sorted_by_key(|tx| tx.key()).collect()
    }

    /// Holds a pooled transaction, or notes its new state.
    pub(super) fn hold(&mut self, tx: Arc<Tx>, pending: bool, arrival: Arrival) {
        let Key { sender: address, nonce } = tx.key();
        let sender = self.senders.entry(address).or_default();
        let taken_in = match (sender.end_reservation(&tx), arrival) {
            (Some(taken_in), _) => taken_in,
            (None, Arrival::Accepted) => Some(sender.round),
            (None, Arrival::New) => {
                sender.unsent.insert(nonce, tx.clone());
                None
            }
            (None, Arrival::Known) => {
                sender.repeats_from = sender.repeats_from.min(nonce);
                sender.window = sender.window.max(if sender.is_stalled { 1 } else { FIRST_WINDOW });
                None
            }
        };
        sender.pooled.insert(nonce, Pooled { tx, pending, taken_in });
        self.wake(address);
    }

    /// Notes that `tx` is pooled, and another replica's to repeat. Its first submission is still ours.
    pub(super) fn hand_over(&mut self, tx: &Tx) {
        if let Some(sender) = self.senders.get_mut(&tx.sender()) {
            sender.end_reservation(tx);
            sender.pooled.remove(&tx.nonce());
            self.tidy(tx.sender());
        }
    }

    /// Lets go of a transaction that has left the pool, perhaps since the chain `used` its nonce.
    pub(super) fn release(&mut self, tx: &Tx, used: bool) {
        let Some(sender) = self.senders.get_mut(&tx.sender()) else { return };
        sender.pooled.remove(&tx.nonce());
        sender.forget_unsent(tx);
        if used {
            (sender.doublings, sender.is_stalled) = (0, false);
            sender.window += 1;
            self.end_patience(tx.sender());
            self.wake(tx.sender());
        }
        self.tidy(tx.sender());
    }

    /// The node has reconnected, or the chain was reorged: it may have lost anything.
    pub(super) fn doubt_all(&mut self) {
        let mut addresses: Vec<_> = self.senders.keys().copied().collect();
        addresses.sort_unstable();
        addresses.into_iter().for_each(|address| self.doubt(address, 0));
    }

    /// `blocks` more have been applied, and the next one charges `fees`.
    pub(super) fn advance(&mut self, blocks: u64, fees: Fees) {
        let old_fees = std::mem::replace(&mut self.fees, fees);
        self.height += blocks;
        while let Some(&(_, address)) = self.by_height.first().filter(|(at, _)| *at <= self.height)
        {
            self.by_height.pop_first();
            if let Some(patience) =
                self.senders.get_mut(&address).and_then(|it| it.patience.as_mut())
            {
                self.by_time.remove(&(patience.deadline, address));
                patience.deadline = patience.earliest;
                self.by_time.insert((patience.deadline, address));
            }
        }
        if fees.base < old_fees.base || fees.blob < old_fees.blob {
            for address in std::mem::take(&mut self.priced_out) {
                if let Some(sender) = self.senders.get_mut(&address) {
                    sender.window = sender.window.max(FIRST_WINDOW);
                    self.wake(address);
                }
            }
        }
    }

    /// When [`Self::next_batch`] will have more even if nothing happens.
    pub(super) fn next_deadline(&self) -> Option<Time> {
        self.by_time.first().map(|(at, _)| self.next_doubt().max(*at))
    }

    /// What to submit now: up to `count` transactions or about `bytes`, each sender's in nonce order.
    /// Each is owed an [answer](Self::answered). Without `repeats`, only first submissions go.
    pub(super) fn next_batch(
        &mut self,
        now: Time,
        count: usize,
        bytes: usize,
        repeats: bool,
    ) -> Vec<Arc<Tx>> {
        while self.next_deadline().is_some_and(|at| at <= now)
            && let Some(&(_, address)) = self.by_time.first()
        {
            self.doubts_spent_to = self.doubts_spent_to.max(now.0) + DOUBT_PACE_MILLIS;
            let doublings = self.senders.get(&address).map_or(0, |sender| sender.doublings);
            self.doubt(address, MAX_DOUBLINGS.min(doublings + 1));
        }
        let (mut batch, mut size) = (Vec::new(), 0);
        for kind in [FIRSTS, REPEATS].into_iter().take(if repeats { 2 } else { 1 }) {
            while batch.len() < count && size < bytes {
                let Some(address) = self.turns[kind].pop_front() else { break };
                let Some(sender) = self.senders.get_mut(&address) else { continue };
                sender.has_turn[kind] = false;
                if sender.in_flight > 0 {
                    continue;
                }
                while batch.len() < count && size < bytes {
                    let next = match kind {
                        FIRSTS => sender.unsent.pop_first().map(|(_, tx)| tx),
                        _ => sender.next_repeat(self.fees),
                    };
                    let Some(tx) = next else { break };
                    size += tx.size() + tx.blob_bytes();
                    sender.in_flight += 1;
                    batch.push(tx);
                }
                self.watch(address, now);
            }
        }
        batch
    }

    /// Takes the node's answer to a transaction of a batch.
    pub(super) fn answered(&mut self, tx: &Arc<Tx>, reception: Reception) {
        let Key { sender: address, nonce } = tx.key();
        let Some(sender) = self.senders.get_mut(&address) else { return };
        sender.in_flight -= 1;
        let pooled = sender.pooled.get_mut(&nonce).filter(|pooled| pooled.tx.hash() == tx.hash());
        let reserved =
            sender.reserved.get_mut(&nonce).filter(|(reserved, _)| reserved.hash() == tx.hash());
        match reception {
            Reception::Unanswered if pooled.is_some() || reserved.is_some() => {
                sender.unsent.entry(nonce).or_insert_with(|| tx.clone());
            }
            Reception::Unanswered => {}
            Reception::Taken => {
                let taken_in = self.fees.are_met_by(tx).then_some(sender.round);
                reserved.into_iter().for_each(|(_, round)| *round = taken_in);
                pooled.into_iter().for_each(|it| it.taken_in = taken_in.filter(|_| it.pending));
                if !sender.is_stalled {
                    sender.window = sender.window.saturating_add(WINDOW_GROWTH);
                }
            }
            Reception::Refused => {
                (sender.window, sender.is_stalled) = (0, true);
                sender.repeats_from = sender.repeats_from.min(nonce);
            }
        }
        self.wake(address);
        self.tidy(address);
    }

    fn next_doubt(&self) -> Time {
        Time(self.doubts_spent_to.saturating_sub(DOUBT_BURST * DOUBT_PACE_MILLIS))
    }

    fn doubt(&mut self, address: Address, doublings: u32) {
        self.end_patience(address);
        if let Some(sender) = self.senders.get_mut(&address) {
            (sender.round, sender.doublings) = (sender.round + 1, doublings);
            (sender.repeats_from, sender.window, sender.is_stalled) = (0, FIRST_WINDOW, false);
            self.wake(address);
        }
    }

    /// Starts to wait for a sender's first transaction to be mined, or for the fees to fall.
    fn watch(&mut self, address: Address, now: Time) {
        let Some(sender) = self.senders.get_mut(&address) else { return };
        let is_barred = |(_, it): (_, &Pooled)| it.pending && !self.fees.are_met_by(&it.tx);
        let (first, next) =
            (sender.pooled.iter().next(), sender.pooled.range(sender.repeats_from..).next());
        if first.is_some_and(is_barred) || next.is_some_and(is_barred) {
            self.priced_out.insert(address);
        }
        if sender.patience.is_none() && first.is_some_and(|(_, first)| first.is_minable(self.fees))
        {
            let factor = 1 << sender.doublings;
            let (height, deadline) =
                (self.height + PATIENCE_BLOCKS * u64::from(factor), now + PATIENCE * factor);
            let earliest = now + LEAST_PATIENCE * factor;
            sender.patience = Some(Patience { earliest, height, deadline });
            self.by_time.insert((deadline, address));
            self.by_height.insert((height, address));
        }
    }

    fn end_patience(&mut self, address: Address) {
        if let Some(patience) = self.senders.get_mut(&address).and_then(|it| it.patience.take()) {
            self.by_time.remove(&(patience.deadline, address));
            self.by_height.remove(&(patience.height, address));
        }
    }

    fn wake(&mut self, address: Address) {
        let Some(sender) = self.senders.get_mut(&address).filter(|it| it.in_flight == 0) else {
            return;
        };
        for (kind, has_work) in
            [(FIRSTS, !sender.unsent.is_empty()), (REPEATS, !sender.pooled.is_empty())]
        {
            if has_work && !std::mem::replace(&mut sender.has_turn[kind], true) {
                self.turns[kind].push_back(address);
            }
        }
    }

    /// Forgets a sender that has nothing left.
    fn tidy(&mut self, address: Address) {
        let is_idle = |it: &Sender| {
            it.in_flight == 0
                && it.pooled.is_empty()
                && it.unsent.is_empty()
                && it.reserved.is_empty()
        };
        if self.senders.get(&address).is_some_and(is_idle) {
            self.end_patience(address);
            self.priced_out.remove(&address);
            self.senders.remove(&address);
        }
        // Senders that leave while a stalled node takes no turns would pile up there.
        for turns in self.turns.iter_mut().filter(|it| it.len() > 2 * self.senders.len() + 1024) {
            let mut seen = BTreeSet::new();
            turns.retain(|address| self.senders.contains_key(address) && seen.insert(*address));
        }
    }
}

impl Sender {
    fn next_repeat(&mut self, fees: Fees) -> Option<Arc<Tx>> {
        for (&nonce, pooled) in self.pooled.range(self.repeats_from..) {
            let is_due = pooled.taken_in != Some(self.round);
            if !pooled.is_minable(fees)
                || self.unsent.contains_key(&nonce)
                // Its replacement may be acknowledged already, ahead of the events that say so.
                || self.reserved.contains_key(&nonce)
                || (is_due && self.window == 0)
            {
                return None;
            }
            self.repeats_from = nonce + 1;
            if is_due {
                self.window -= 1;
                return Some(pooled.tx.clone());
            }
        }
        None
    }

    /// If `tx` was reserved, the round in which the node took it, if it has.
    fn end_reservation(&mut self, tx: &Tx) -> Option<Option<u32>> {
        self.reserved.get(&tx.nonce()).filter(|(reserved, _)| reserved.hash() == tx.hash())?;
        self.reserved.remove(&tx.nonce()).map(|(_, taken_in)| taken_in)
    }

    fn forget_unsent(&mut self, tx: &Tx) {
        if self.unsent.get(&tx.nonce()).is_some_and(|unsent| unsent.hash() == tx.hash()) {
            self.unsent.remove(&tx.nonce());
        }
    }
}

impl Pooled {
    fn is_minable(&self, fees: Fees) -> bool {
        self.pending && fees.are_met_by(&self.tx)
    }
}
