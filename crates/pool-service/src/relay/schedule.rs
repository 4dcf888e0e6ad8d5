//! What to offer one upstream, and when. A synchronous state machine.
//!
//! Every transaction is offered once when it arrives. A node may refuse or forget it at any time
//! without a word, so whenever there is cause for doubt, a sender's lowest minable ones are offered
//! again. Only those: a node keeps no more of one sender when it is busy, and the rest get their turn
//! as the lowest are mined.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use alloy_primitives::Address;
use alloy_primitives::map::AddressMap;
use pool_core::{Fees, Key, Time, Tx};

/// How many of a sender's lowest nonces are offered again: geth's `accountslots`.
const WINDOW: usize = 16;
/// The first wait for a sender to be mined, doubled each time that it is in vain. Time counts as well
/// as blocks, since a chain that mines on demand makes no block while its node has nothing.
const PATIENCE_BLOCKS: u32 = 2;
const PATIENCE: Duration = Duration::from_secs(15);
const MAX_DOUBLINGS: u32 = 4;

#[derive(Debug)]
pub(super) struct Schedule {
    fees: Fees,
    senders: AddressMap<Sender>,
    /// The senders that may have something to offer, in turn.
    ready: VecDeque<Address>,
    deadlines: BTreeSet<(Time, Address)>,
}

#[derive(Debug, Default)]
struct Sender {
    held: BTreeMap<u64, Held>,
    never_offered: BTreeSet<u64>,
    /// Rises with each cause for doubt. An offer made in an earlier round no longer counts.
    round: u32,
    doublings: u32,
    /// While the node is trusted with its minable ones: the blocks left, and the deadline.
    patience: Option<(u32, Time)>,
    is_ready: bool,
}

#[derive(Debug)]
struct Held {
    tx: Arc<Tx>,
    pending: bool,
    /// The round in which it was last offered while minable.
    offered_in: Option<u32>,
}

impl Sender {
    fn window(&self, fees: Fees) -> impl Iterator<Item = &Held> {
        self.held
            .values()
            .take(WINDOW)
            .take_while(move |held| held.pending && fees.are_met_by(&held.tx))
    }

    fn doubted(&self, fees: Fees) -> impl Iterator<Item = u64> {
        self.window(fees)
            .filter(|held| held.offered_in != Some(self.round))
            .map(|held| held.tx.nonce())
    }
}

impl Schedule {
    pub(super) fn new(fees: Fees) -> Self {
        Self {
            fees,
            senders: AddressMap::default(),
            ready: VecDeque::new(),
            deadlines: BTreeSet::new(),
        }
    }

    /// Holds a pooled transaction, or notes its new state. One that has just `arrived` is offered
    /// whatever that state is.
    pub(super) fn hold(&mut self, tx: Arc<Tx>, pending: bool, arrived: bool) {
        let Key { sender: address, nonce } = tx.key();
        let sender = self.senders.entry(address).or_default();
        sender.held.insert(nonce, Held { tx, pending, offered_in: None });
        if arrived {
            sender.never_offered.insert(nonce);
        }
        self.wake(address);
    }

    /// Lets go of a transaction that has left the pool.
    pub(super) fn release(&mut self, key: Key, mined: bool) {
        let Some(sender) = self.senders.get_mut(&key.sender) else { return };
        sender.held.remove(&key.nonce);
        sender.never_offered.remove(&key.nonce);
        if mined {
            sender.doublings = 0;
        }
        if sender.held.is_empty() {
            self.end_patience(key.sender);
            self.senders.remove(&key.sender);
        } else if mined {
            self.end_patience(key.sender);
            self.wake(key.sender);
        }
    }

    /// The node has reconnected, or the chain was reorged: it may have lost anything.
    pub(super) fn doubt_all(&mut self) {
        self.deadlines.clear();
        for (address, sender) in &mut self.senders {
            (sender.round, sender.doublings, sender.patience) = (sender.round + 1, 0, None);
            if !std::mem::replace(&mut sender.is_ready, true) {
                self.ready.push_back(*address);
            }
        }
    }

    /// `blocks` more have been applied, and the next one charges `fees`.
    pub(super) fn advance(&mut self, blocks: u32, fees: Fees) {
        let old_fees = std::mem::replace(&mut self.fees, fees);
        let cheaper = fees.base < old_fees.base || fees.blob < old_fees.blob;
        let (mut overdue, mut affordable) = (Vec::new(), Vec::new());
        for (address, sender) in &mut self.senders {
            if let Some((left, _)) = &mut sender.patience {
                *left = left.saturating_sub(blocks);
                overdue.extend((*left == 0).then_some(*address));
            }
            if cheaper && sender.doubted(fees).next().is_some() {
                affordable.push(*address);
            }
        }
        overdue.into_iter().for_each(|address| self.lose_patience(address));
        affordable.into_iter().for_each(|address| self.wake(address));
    }

    /// When [`Self::next_batch`] will have more even if nothing happens.
    pub(super) fn next_deadline(&self) -> Option<Time> {
        self.deadlines.first().map(|(at, _)| *at)
    }

    /// What to offer now: up to `count` transactions or about `bytes`, each sender's in nonce order.
    pub(super) fn next_batch(&mut self, now: Time, count: usize, bytes: usize) -> Vec<Arc<Tx>> {
        while let Some(&(_, address)) = self.deadlines.first().filter(|(at, _)| *at <= now) {
            self.lose_patience(address);
        }
        let (mut batch, mut size) = (Vec::new(), 0);
        while batch.len() < count && size < bytes {
            let Some(address) = self.ready.pop_front() else { break };
            let Some(sender) = self.senders.get_mut(&address) else { continue };
            let mut due: BTreeSet<_> = sender.doubted(self.fees).collect();
            due.extend(sender.never_offered.iter().take(count));
            let mut due = due.into_iter();
            while batch.len() < count && size < bytes {
                let Some(nonce) = due.next() else { break };
                sender.never_offered.remove(&nonce);
                let Some(held) = sender.held.get_mut(&nonce) else { continue };
                held.offered_in =
                    (held.pending && self.fees.are_met_by(&held.tx)).then_some(sender.round);
                size += held.tx.size() + held.tx.blob_bytes();
                batch.push(held.tx.clone());
            }
            if sender.patience.is_none() && sender.window(self.fees).next().is_some() {
                let factor = 1 << sender.doublings;
                let deadline = now + PATIENCE * factor;
                sender.patience = Some((PATIENCE_BLOCKS * factor, deadline));
                self.deadlines.insert((deadline, address));
            }
            sender.is_ready = due.next().is_some() || !sender.never_offered.is_empty();
            if sender.is_ready {
                self.ready.push_back(address);
            }
        }
        batch
    }

    /// An offer did not reach the node, and is to be made again.
    pub(super) fn undelivered(&mut self, tx: &Tx) {
        if let Some(sender) = self.senders.get_mut(&tx.sender())
            && sender.held.contains_key(&tx.nonce())
        {
            sender.never_offered.insert(tx.nonce());
            self.wake(tx.sender());
        }
    }

    fn lose_patience(&mut self, address: Address) {
        self.end_patience(address);
        if let Some(sender) = self.senders.get_mut(&address) {
            sender.round += 1;
            sender.doublings = MAX_DOUBLINGS.min(sender.doublings + 1);
        }
        self.wake(address);
    }

    fn end_patience(&mut self, address: Address) {
        if let Some((_, deadline)) = self.senders.get_mut(&address).and_then(|s| s.patience.take())
        {
            self.deadlines.remove(&(deadline, address));
        }
    }

    fn wake(&mut self, address: Address) {
        if let Some(sender) = self.senders.get_mut(&address)
            && !std::mem::replace(&mut sender.is_ready, true)
        {
            self.ready.push_back(address);
        }
    }
}

#[cfg(test)]
mod tests {
    use pool_core::testing::{GWEI, Wallet, genesis_head, transfer};

    use super::*;

    const FEES: Fees = genesis_head().fees;

    fn schedule_of(nonces: impl IntoIterator<Item = u64>, pending: bool) -> (Schedule, Wallet) {
        let (mut schedule, wallet) = (Schedule::new(FEES), Wallet::seeded(1));
        nonces
            .into_iter()
            .for_each(|nonce| schedule.hold(wallet.tx(transfer(nonce)), pending, true));
        (schedule, wallet)
    }

    fn offers(schedule: &mut Schedule, now: u64) -> Vec<u64> {
        let batches = std::iter::repeat_with(|| schedule.next_batch(Time(now), 7, usize::MAX));
        batches.take_while(|batch| !batch.is_empty()).flatten().map(|tx| tx.nonce()).collect()
    }

    #[test]
    fn arrivals_are_offered_once_in_nonce_order_gapped_or_not() {
        let (mut schedule, _) = schedule_of([5, 3, 9], false);
        assert_eq!(offers(&mut schedule, 0), [3, 5, 9]);
        schedule.advance(100, FEES);
        schedule.doubt_all();
        assert_eq!(offers(&mut schedule, u64::MAX), [0; 0]);
    }

    #[test]
    fn doubt_offers_the_lowest_sixteen_and_the_rest_as_those_are_mined() {
        let (mut schedule, wallet) = schedule_of(0..20, true);
        assert_eq!(offers(&mut schedule, 0), Vec::from_iter(0..20));
        schedule.doubt_all();
        assert_eq!(offers(&mut schedule, 0), Vec::from_iter(0..16));
        (0..3).for_each(|nonce| schedule.release(Key::new(wallet.address(), nonce), true));
        assert_eq!(offers(&mut schedule, 0), [16, 17, 18]);
    }

    #[test]
    fn offers_back_off_while_blocks_pass_without_them() {
        let (mut schedule, _) = schedule_of([0], true);
        let mut offered_at = Vec::new();
        for block in 0..100 {
            offered_at.extend(offers(&mut schedule, 0).iter().map(|_| block));
            schedule.advance(1, FEES);
        }
        assert_eq!(offered_at, [0, 2, 6, 14, 30, 62, 94]);
    }

    #[test]
    fn a_chain_without_blocks_is_offered_them_again_in_time() {
        let (mut schedule, _) = schedule_of([0], true);
        assert_eq!(offers(&mut schedule, 0), [0]);
        let Time(deadline) = schedule.next_deadline().unwrap();
        assert_eq!(offers(&mut schedule, deadline - 1), [0; 0]);
        assert_eq!(offers(&mut schedule, deadline), [0]);
    }

    #[test]
    fn what_becomes_minable_is_offered_at_once() {
        let (mut schedule, wallet) = schedule_of([1], false);
        schedule.advance(1, Fees { base: 50 * GWEI, ..FEES });
        assert_eq!(offers(&mut schedule, 0), [1]);
        schedule.hold(wallet.tx(transfer(1)), true, false);
        assert_eq!(offers(&mut schedule, 0), [0; 0]);
        schedule.advance(1, FEES);
        assert_eq!(offers(&mut schedule, 0), [1]);
    }

    #[test]
    fn an_undelivered_offer_is_repeated_unless_it_has_left() {
        let (mut schedule, wallet) = schedule_of([4, 5], false);
        let batch = schedule.next_batch(Time(0), 10, usize::MAX);
        schedule.release(Key::new(wallet.address(), 4), false);
        batch.iter().for_each(|tx| schedule.undelivered(tx));
        assert_eq!(offers(&mut schedule, 0), [5]);
    }
}
