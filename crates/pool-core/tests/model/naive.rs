//! The pool's rules at their plainest: one flat list, no index and no running total. Every question
//! is answered by reading the whole list again.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use alloy_primitives::{Address, TxHash};
use itertools::Itertools;
use pool_core::{Account, Config, Head, Key, Origin, Saved, Time, Tx, Wei};

/// The name of a refusal.
type Verdict<T = ()> = Result<T, &'static str>;

#[derive(Clone, Debug)]
pub(crate) struct Held {
    pub(crate) tx: Arc<Tx>,
    pub(crate) origin: Origin,
    pub(crate) local: bool,
    pub(crate) pending: bool,
    arrived_at: Time,
    /// It has not been minable since it came.
    unminable: bool,
}

#[derive(Debug)]
pub(crate) struct Model {
    pub(crate) config: Config,
    pub(crate) head: Head,
    pub(crate) accounts: BTreeMap<Address, Account>,
    pub(crate) now: Time,
    /// In the order of arrival.
    pub(crate) held: Vec<Held>,
    /// The senders that have a queue, the one that has stood still longest first.
    queues: Vec<(Address, Time)>,
}

fn refuse_if(condition: bool, reason: &'static str) -> Verdict {
    if condition { Err(reason) } else { Ok(()) }
}

fn slots(tx: &Tx) -> usize {
    (tx.size() + tx.blob_bytes()).div_ceil(32 * 1024)
}

fn sum<'a>(held: impl IntoIterator<Item = &'a Held>, measure: impl Fn(&Tx) -> usize) -> usize {
    held.into_iter().map(|held| measure(&held.tx)).sum()
}

impl Model {
    pub(crate) fn new(config: Config, head: Head, accounts: BTreeMap<Address, Account>) -> Self {
        Self { config, head, accounts, now: Time(0), held: Vec::new(), queues: Vec::new() }
    }

    /// A sender's transactions, by nonce.
    fn of(&self, sender: Address) -> Vec<&Held> {
        let own = self.held.iter().filter(|held| held.tx.sender() == sender);
        own.sorted_by_key(|held| held.tx.nonce()).collect()
    }

    fn at(&self, key: Key) -> Option<&Held> {
        self.held.iter().find(|held| held.tx.key() == key)
    }

    fn remotes(&self) -> impl Iterator<Item = &Held> {
        self.held.iter().filter(|held| !held.local)
    }

    /// Each remote sender's number of pending, or of queued, transactions.
    fn remote_counts(&self, pending: bool) -> Vec<(usize, Address)> {
        let senders = self.remotes().filter(|h| h.pending == pending).map(|h| h.tx.sender());
        senders.sorted().dedup_with_count().sorted().collect()
    }

    fn remote_total(&self, pending: bool) -> usize {
        self.remotes().filter(|held| held.pending == pending).count()
    }

    pub(crate) fn next_nonce(&self, sender: Address) -> u64 {
        self.accounts[&sender].nonce + self.of(sender).iter().filter(|h| h.pending).count() as u64
    }

    fn worth(&self, tx: &Tx) -> (u128, u128) {
        (tx.fee_cap().min(tx.tip() + self.head.fees.base), tx.fee_cap())
    }

    fn cheapest_remotes(&self) -> impl Iterator<Item = &Held> {
        self.remotes().sorted_by_key(|h| (self.worth(&h.tx), Reverse(h.tx.nonce()), h.tx.sender()))
    }

    pub(crate) fn add(&mut self, tx: &Arc<Tx>, origin: Origin) -> Verdict {
        let sender = tx.sender();
        let local = self.of(sender).iter().any(|held| held.local)
            || self.config.locals.contains(&sender)
            || (origin == Origin::Rpc && !self.config.no_locals);
        if let Some(same) = self.at(tx.key()).filter(|old| old.tx == *tx) {
            refuse_if(origin == Origin::Mirror || same.origin == Origin::Rpc, "already-known")?;
            self.check_room(tx, origin, local)?;
            self.held.iter_mut().filter(|h| h.tx == *tx).for_each(|held| held.origin = origin);
            self.make_local(sender, local);
            return Ok(());
        }
        self.check_price_nonce_and_funds(tx, local)?;
        self.check_neighbours(tx, local)?;
        self.check_room(tx, origin, local)?;
        let victims = if local { Vec::new() } else { self.victims(tx)? };
        let unminable = local && self.check_unminable_room(tx)?;

        self.held.retain(|held| held.tx.key() != tx.key() && !victims.contains(&held.tx.key()));
        self.hold(Saved { tx: tx.clone(), origin, local }, unminable);
        victims.iter().map(|key| key.sender).sorted().for_each(|victim| self.settle(victim));
        self.settle(sender);
        self.enforce_limits(Some(tx.key()));
        Ok(())
    }

    fn check_price_nonce_and_funds(&self, tx: &Tx, local: bool) -> Verdict {
        let account = self.accounts[&tx.sender()];
        self.head.rules.check(tx).map_err(|refusal| refusal.reason())?;
        refuse_if(!local && tx.tip() < self.config.price_limit, "tip-below-minimum")?;
        refuse_if(tx.fee_cap() == 0 && self.head.fees.base > 0, "zero-fee-cap")?;
        refuse_if(tx.nonce() < account.nonce, "nonce-too-low")?;
        let ahead = self.of(tx.sender()).into_iter().filter(|held| {
            held.tx.nonce() != tx.nonce() && (held.pending || held.tx.nonce() < tx.nonce())
        });
        let needed = ahead.map(|held| held.tx.cost()).sum::<Wei>() + tx.cost();
        refuse_if(needed > Wei::from(account.balance), "insufficient-funds")
    }

    /// The rules of delegations, of blobs and of replacement.
    fn check_neighbours(&self, tx: &Tx, local: bool) -> Verdict {
        let (own, old) = (self.of(tx.sender()), self.at(tx.key()));
        let gapped = tx.nonce() > self.next_nonce(tx.sender());
        if !local {
            let named = self.held.iter().any(|held| held.tx.authorities().contains(&tx.sender()));
            let confined = (named || self.accounts[&tx.sender()].delegated) && old.is_none();
            refuse_if(confined && own.iter().any(|held| held.pending), "in-flight-limit")?;
            refuse_if(confined && gapped, "delegated-gap")?;
            for theirs in tx.authorities().iter().map(|authority| self.of(*authority)) {
                let reserved = theirs.len() > 1 || theirs.iter().any(|held| held.tx.has_blobs());
                refuse_if(reserved, "authority-reserved")?;
            }
        }
        refuse_if(own.iter().any(|h| h.tx.has_blobs() != tx.has_blobs()), "address-reserved")?;
        let Some(Held { tx: old, .. }) = old else {
            return refuse_if(tx.has_blobs() && gapped, "nonce-too-high");
        };
        let percent = if tx.has_blobs() { 200 } else { 100 + u128::from(self.config.price_bump) };
        let prices = |tx: &Tx| [tx.fee_cap(), tx.tip()].into_iter().chain(tx.blob_fee_cap());
        let bumped =
            prices(tx).zip(prices(old)).all(|(new, old)| new > old && new >= old * percent / 100);
        refuse_if(!bumped, "replacement-underpriced")
    }

    /// The caps on blobs and on locals, which refuse only what makes a total grow past them.
    fn check_room(&self, tx: &Tx, origin: Origin, local: bool) -> Verdict {
        let others = || self.held.iter().filter(|held| held.tx.key() != tx.key());
        let by_rpc = |held: &&Held| held.origin == Origin::Rpc;
        let before = sum(self.held.iter().filter(by_rpc), Tx::blob_bytes);
        let own = if origin == Origin::Rpc { tx.blob_bytes() } else { 0 };
        let after = sum(others().filter(by_rpc), Tx::blob_bytes) + own;
        refuse_if(after > before.max(self.config.blob_cap), "pool-full")?;

        let before = sum(self.held.iter().filter(|held| held.local), Tx::size);
        let locals = others().filter(|held| held.local || held.tx.sender() == tx.sender());
        let after = sum(locals, Tx::size) + tx.size();
        refuse_if(local && after > before.max(self.config.local_cap), "pool-full")
    }

    /// Returns whether `tx` counts as unminable.
    fn check_unminable_room(&self, tx: &Tx) -> Verdict<bool> {
        let own = self.of(tx.sender());
        let unminable = tx.nonce() > self.next_nonce(tx.sender())
            || !self.head.fees.are_met_by(tx)
            || own.iter().any(|held| held.unminable && held.tx.nonce() < tx.nonce());
        if !unminable || self.at(tx.key()).is_some_and(|old| !old.unminable) {
            return Ok(false);
        }
        let counted = || self.held.iter().filter(|held| held.unminable);
        let before = sum(counted(), Tx::size);
        let after = sum(counted().filter(|held| held.tx.key() != tx.key()), Tx::size) + tx.size();
        refuse_if(after > before.max(self.config.local_cap / 4), "pool-full").map(|()| true)
    }

    /// Those who make room for the remote `tx`, unless a limit would cut it at once.
    fn victims(&self, tx: &Tx) -> Verdict<Vec<Key>> {
        let (config, own) = (&self.config, self.of(tx.sender()));
        let gapped = tx.nonce() > self.next_nonce(tx.sender());
        let chain = own.iter().map(|held| &*held.tx).filter(|lower| lower.nonce() < tx.nonce());
        let priced_out = |tx: &Tx| tx.has_blobs() && !self.head.fees.are_met_by(tx);
        let bid = chain.chain([tx]).map(|tx| if priced_out(tx) { (0, 0) } else { self.worth(tx) });
        let bid = bid.min().unwrap();

        let mut staying = self.cheapest_remotes().filter(|h| h.tx.key() != tx.key()).collect_vec();
        let mut victims = Vec::new();
        while sum(staying.clone(), slots) + slots(tx) > config.global_slots + config.global_queue {
            refuse_if(staying.is_empty(), "pool-full")?;
            let victim = staying.remove(0);
            refuse_if(self.worth(&victim.tx) >= bid, "underpriced")?;
            refuse_if(gapped && victim.pending, "future-replaces-pending")?;
            victims.push(victim.tx.key());
        }

        let pending = own.iter().filter(|held| held.pending).count();
        let cut = if self.at(tx.key()).is_some() {
            false
        } else if gapped {
            let stalest = self.remote_queues().next() == Some(tx.sender());
            own.iter().all(|held| held.tx.nonce() < tx.nonce())
                && (own.len() - pending >= config.account_queue
                    || (stalest && self.remote_total(false) >= config.global_queue))
        } else {
            self.remote_total(true) >= config.global_slots
                && pending >= config.account_slots
                && self.remote_counts(true).iter().all(|(theirs, _)| pending >= *theirs)
        };
        refuse_if(cut, "pool-full").map(|()| victims)
    }

    fn remote_queues(&self) -> impl Iterator<Item = Address> {
        self.queues.iter().map(|(sender, _)| *sender).filter(|sender| !self.of(*sender)[0].local)
    }

    fn hold(&mut self, Saved { tx, origin, local }: Saved, unminable: bool) {
        self.make_local(tx.sender(), local);
        let arrived_at = self.now;
        self.held.push(Held { tx, origin, local, pending: false, arrived_at, unminable });
    }

    fn make_local(&mut self, sender: Address, local: bool) {
        self.held.iter_mut().filter(|h| h.tx.sender() == sender).for_each(|h| h.local |= local);
    }

    /// Works out afresh what `sender` may keep, what is pending, and whether its queue has moved.
    fn settle(&mut self, sender: Address) {
        let account = self.accounts[&sender];
        let own = self.of(sender).into_iter().map(|held| held.tx.clone()).collect_vec();
        let (mut spent, mut next_nonce) = (Wei::ZERO, account.nonce);
        let (mut promoted, mut blocked, mut queued) = (false, false, false);
        for tx in own {
            let place = self.held.iter().position(|held| held.tx == tx).unwrap();
            let held = &mut self.held[place];
            let sound = self.head.rules.check(&tx).is_ok()
                && spent + tx.cost() <= Wei::from(account.balance);
            if tx.nonce() < account.nonce || (!held.local && !sound) {
                self.held.remove(place);
                continue;
            }
            spent += tx.cost();
            let pending = sound && tx.nonce() == next_nonce;
            next_nonce += u64::from(pending);
            promoted |= pending && !held.pending;
            queued |= !pending;
            held.pending = pending;
            held.unminable &= blocked || !pending || !self.head.fees.are_met_by(&tx);
            blocked |= held.unminable;
        }
        self.queues.retain(|(other, _)| *other != sender || (queued && !promoted));
        if queued && self.queues.iter().all(|(other, _)| *other != sender) {
            self.queues.push((sender, self.now));
        }
    }

    fn enforce_limits(&mut self, spared: Option<Key>) {
        while let Some(key) = self.over_limit(spared) {
            self.held.retain(|held| held.tx.key() != key);
            self.settle(key.sender);
        }
    }

    fn over_limit(&self, spared: Option<Key>) -> Option<Key> {
        let config = &self.config;
        let highest = |sender| self.of(sender).last().unwrap().tx.key();
        let mut cuts = Vec::new();
        if let Some(&(queued, sender)) = self.remote_counts(false).last()
            && queued > config.account_queue
        {
            return Some(highest(sender));
        }
        if self.remote_total(true) > config.global_slots {
            let largest = self.remote_counts(true).into_iter().rev();
            let over_share = largest.filter(|(pending, _)| *pending > config.account_slots);
            cuts.extend(
                over_share.map(|(_, sender)| Key::new(sender, self.next_nonce(sender) - 1)),
            );
        }
        if self.remote_total(false) > config.global_queue {
            cuts.extend(self.remote_queues().map(highest));
        }
        if sum(self.remotes(), slots) > config.global_slots + config.global_queue {
            cuts.extend(self.cheapest_remotes().map(|held| held.tx.key()));
        }
        cuts.into_iter().find(|key| Some(*key) != spared)
    }

    /// Takes in the head and the accounts as they now are, and what a reorg has `lost`.
    pub(crate) fn follow_chain(&mut self, lost: &[Saved]) {
        for saved in lost {
            let sender = saved.tx.sender();
            let local = saved.local || self.of(sender).iter().any(|held| held.local);
            self.make_local(sender, local);
            if self.at(saved.tx.key()).is_none() {
                self.hold(Saved { local, ..saved.clone() }, local);
            }
        }
        self.remove(|_| false);
    }

    pub(crate) fn remove(&mut self, unwanted: impl Fn(&Held) -> bool) {
        self.held.retain(|held| !unwanted(held));
        self.accounts.clone().into_keys().for_each(|sender| self.settle(sender));
        self.enforce_limits(None);
    }

    pub(crate) fn expire(&mut self) {
        loop {
            let queues = self.queues.iter().filter_map(|&(sender, since)| {
                let gapped = self.at(Key::new(sender, self.next_nonce(sender))).is_none();
                let (lifetime, rank) = match self.of(sender)[0].local {
                    true => (self.config.local_lifetime.filter(|_| gapped)?, 1),
                    false => (self.config.lifetime, 0),
                };
                let queue = self.of(sender).into_iter().filter(|held| !held.pending);
                Some(((since + lifetime, rank), queue.map(|held| held.tx.key()).collect_vec()))
            });
            let mirrored = self.remotes().filter(|held| held.origin == Origin::Mirror);
            let mirrored = mirrored
                .map(|held| ((held.arrived_at + self.config.lifetime, 2), vec![held.tx.key()]))
                .sorted();
            let first = queues.chain(mirrored).min_by_key(|(due, _)| *due);
            let Some((_, keys)) = first.filter(|((at, _), _)| *at <= self.now) else { break };
            self.held.retain(|held| !keys.contains(&held.tx.key()));
            self.settle(keys[0].sender);
        }
        self.enforce_limits(None);
    }

    /// The order for a block: of those whose turn it is, the best tip, and of equals the oldest.
    pub(crate) fn best(&self) -> Vec<TxHash> {
        let (mut accounts, mut order) = (self.accounts.clone(), Vec::new());
        loop {
            let ready = self.held.iter().filter(|held| {
                held.pending
                    && held.tx.nonce() == accounts[&held.tx.sender()].nonce
                    && self.head.fees.are_met_by(&held.tx)
            });
            let Some(next) = ready.min_by_key(|held| Reverse(self.worth(&held.tx).0)) else {
                return order;
            };
            accounts.get_mut(&next.tx.sender()).unwrap().nonce += 1;
            order.push(next.tx.hash());
        }
    }
}
