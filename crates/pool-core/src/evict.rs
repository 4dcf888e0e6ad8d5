//! How remotes make room: by price when the pool is full, by size when too many are pending, by
//! heartbeat when too many are queued, and by age. Locals leave only when an operator says so.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use alloy_primitives::{Address, TxHash};
use itertools::Itertools;

use crate::admit::Candidate;
use crate::{Bid, Changes, Key, Limit, Pool, Reason, Refusal, Time, Tx};

/// What a transaction would pay for a unit of gas in the next block, then its fee cap.
type Worth = (u128, u128);

impl Pool {
    /// Drops what has waited too long.
    pub fn expire(&mut self, now: Time) -> Changes {
        self.operate(now, |pool| {
            while let Some((_, expired)) = pool.next_to_expire().filter(|(at, _)| *at <= now) {
                let keys = match expired {
                    Expiring::Queue(sender) => {
                        pool.keys_from(sender, pool.senders[&sender].run_end)
                    }
                    Expiring::Mirrored(key) => vec![key],
                };
                pool.discard_all(keys, Reason::Expired);
            }
            pool.enforce_limits(None);
        })
    }

    /// When [`Self::expire`] next has work.
    pub fn next_expiry(&self) -> Option<Time> {
        self.next_to_expire().map(|(at, _)| at)
    }

    /// Removes one transaction. Its sender's higher nonces move to the queue.
    pub fn remove(&mut self, hash: &TxHash, now: Time) -> Changes {
        let keys = self.by_hash.get(hash).map(|tx| tx.key());
        self.drop_keys(keys.into_iter().collect(), Reason::Removed, now)
    }

    /// Removes all of a sender's transactions.
    pub fn remove_sender(&mut self, sender: Address, now: Time) -> Changes {
        self.drop_keys(self.keys_from(sender, 0), Reason::Removed, now)
    }

    /// Sets the lowest tip of a remote, and drops the remotes under it.
    pub fn set_price_limit(&mut self, limit: u128, now: Time) -> Changes {
        self.config.price_limit = limit;
        let under = self.tx_index.remotes_by_tip.iter().take_while(|(tip, ..)| *tip < limit);
        let keys = under.map(|&(.., (Reverse(nonce), sender))| Key::new(sender, nonce)).collect();
        self.drop_keys(keys, Reason::BelowPriceLimit, now)
    }

    fn drop_keys(&mut self, keys: Vec<Key>, reason: Reason, now: Time) -> Changes {
        self.operate(now, |pool| {
            pool.discard_all(keys, reason);
            pool.enforce_limits(None);
        })
    }

    /// Discards `keys`, then settles their senders.
    pub(crate) fn discard_all(&mut self, keys: Vec<Key>, reason: Reason) {
        let senders: BTreeSet<_> = keys.iter().map(|key| key.sender).collect();
        keys.into_iter().for_each(|key| self.discard(key, reason));
        senders.into_iter().for_each(|sender| self.settle(sender));
    }

    fn next_to_expire(&self) -> Option<(Time, Expiring)> {
        let oldest_queue = |queues: &BTreeSet<((Time, u64), Address)>, lifetime| {
            let &((beat, _), sender) = queues.first()?;
            Some((beat + lifetime, Expiring::Queue(sender)))
        };
        let (index, lifetime) = (&self.sender_index, self.config.lifetime);
        let candidates = [
            oldest_queue(&index.remote_queues, lifetime),
            self.config.local_lifetime.and_then(|time| oldest_queue(&index.gapped_locals, time)),
            self.tx_index
                .mirrored
                .first()
                .map(|&(at, key)| (at + lifetime, Expiring::Mirrored(key))),
        ];
        candidates.into_iter().flatten().min_by_key(|(at, _)| *at)
    }

    fn worth(&self, tx: &Tx) -> Worth {
        (tx.fee_cap().min(tx.tip().saturating_add(self.head.fees.base)), tx.fee_cap())
    }

    /// The remotes, cheapest first. Each is in both orders, and is met first at its true worth.
    fn cheapest_remotes(&self) -> impl Iterator<Item = (Worth, Key)> {
        let base_fee = self.head.fees.base;
        let by_tip = (self.tx_index.remotes_by_tip.iter())
            .map(move |&(tip, fee_cap, place)| ((tip.saturating_add(base_fee), fee_cap), place));
        let by_fee_cap = (self.tx_index.remotes_by_fee_cap.iter())
            .map(|&(fee_cap, place)| ((fee_cap, fee_cap), place));
        let merged = by_tip.merge(by_fee_cap).unique_by(|(_, place)| *place);
        merged.map(|(worth, (Reverse(nonce), sender))| (worth, Key::new(sender, nonce)))
    }

    /// The remotes that must go for `candidate` to fit, if it outbids them all.
    pub(crate) fn choose_victims(&self, candidate: &Candidate) -> Result<Vec<Key>, Refusal> {
        let (tx, growth) = (candidate.tx, candidate.growth(Tx::slots));
        let needed = self.tx_index.remote_slots + self.reserved.total.remote_slots + growth;
        let mut missing = needed.saturating_sub(self.config.remote_capacity());
        if growth == 0 || missing == 0 {
            return Ok(Vec::new());
        }
        // It is mined no sooner than the lower nonces, so it is worth no more than the cheapest of
        // them. Else a transaction that is never mined would shelter any number of free high bids.
        let chain = self.entries_below(tx.key()).map(|entry| &*entry.tx).chain([tx]);
        let blobs_priced_out = |tx: &Tx| tx.has_blobs() && !self.head.fees.are_met_by(tx);
        let bid = chain.map(|tx| if blobs_priced_out(tx) { (0, 0) } else { self.worth(tx) }).min();

        let mut victims = Vec::new();
        for (worth, key) in self.cheapest_remotes().filter(|(_, key)| *key != tx.key()) {
            if Some(worth) >= bid {
                let fee_cap = worth.0.saturating_add(1);
                let tip = fee_cap.saturating_sub(self.head.fees.base).max(self.config.price_limit);
                let blob_fee_cap = tx.has_blobs().then_some(self.head.fees.blob);
                let min = Bid { fee_cap: fee_cap.max(tip), tip, blob_fee_cap };
                return Err(Refusal::Underpriced { min });
            }
            let victim = &self.entries[&key];
            if candidate.is_gapped() && victim.is_pending() {
                return Err(Refusal::FutureReplacesPending {
                    next_nonce: candidate.sender.run_end,
                });
            }
            victims.push(key);
            missing = missing.saturating_sub(victim.tx.slots());
            if missing == 0 {
                return Ok(victims);
            }
        }
        Err(Refusal::PoolFull(Limit::Slots))
    }

    /// Refuses a remote that [`Self::enforce_limits`] would pick first.
    pub(crate) fn check_not_cut_at_once(&self, candidate: &Candidate) -> Result<(), Refusal> {
        let Candidate { tx, sender, replaces, .. } = *candidate;
        let (config, index) = (&self.config, &self.sender_index);
        let refuse_if = |cut, limit| if cut { Err(Refusal::PoolFull(limit)) } else { Ok(()) };
        if replaces.is_some() {
            return Ok(());
        }
        if !candidate.is_gapped() {
            let largest = index.remotes_by_pending.last().map_or(0, |(pending, _)| *pending);
            let over_share = sender.pending() >= config.account_slots.max(largest);
            let pending = index.remote_pending + self.reserved.total.remote_pending;
            return refuse_if(over_share && pending >= config.global_slots, Limit::AccountSlots);
        }
        if self.entries_from(tx.sender(), tx.nonce()).next().is_some() {
            return Ok(());
        }
        refuse_if(sender.queued() >= config.account_queue, Limit::AccountQueue)?;
        let stalest =
            index.remote_queues.first().is_some_and(|(_, address)| *address == tx.sender());
        refuse_if(stalest && index.remote_queued >= config.global_queue, Limit::GlobalQueue)
    }

    /// Brings the remotes back within every limit, without touching `spared`.
    pub(crate) fn enforce_limits(&mut self, spared: Option<Key>) {
        while let Some((key, reason)) = self.next_over_limit(spared) {
            self.discard(key, reason);
            self.settle(key.sender);
        }
    }

    fn next_over_limit(&self, spared: Option<Key>) -> Option<(Key, Reason)> {
        let (config, index) = (&self.config, &self.sender_index);
        let unspared = |key: &Key| Some(*key) != spared;
        let highest = |sender| Some(self.entries_from(sender, 0).next_back()?.tx.key());

        let longest_queue = index.remotes_by_queued.last();
        if let Some(&(_, sender)) =
            longest_queue.filter(|(queued, _)| *queued > config.account_queue)
        {
            return Some((highest(sender)?, Reason::QueueFull));
        }
        if index.remote_pending > config.global_slots {
            let largest_first = index.remotes_by_pending.iter().rev();
            let last_pending = largest_first
                .take_while(|(pending, _)| *pending > config.account_slots)
                .map(|&(_, sender)| Key::new(sender, self.senders[&sender].run_end - 1))
                .find(unspared);
            if let Some(key) = last_pending {
                return Some((key, Reason::AccountSlots));
            }
        }
        if index.remote_queued > config.global_queue {
            let mut stalest_first = index.remote_queues.iter().filter_map(|&(_, s)| highest(s));
            return Some((stalest_first.find(unspared)?, Reason::QueueFull));
        }
        if self.tx_index.remote_slots > config.remote_capacity() {
            let cheapest = self.cheapest_remotes().map(|(_, key)| key).find(unspared)?;
            return Some((cheapest, Reason::Evicted));
        }
        None
    }
}

enum Expiring {
    Queue(Address),
    Mirrored(Key),
}
