//! Admission. Everything is decided before anything is changed, so a refusal needs no undoing and a
//! refused replacement evicts nobody.

use std::sync::Arc;

use alloy_primitives::map::AddressSet;

use crate::pool::{Entry, sender_mut};
use crate::sender::Sender;
use crate::{
    Account, Bid, Changes, Config, Judge, Key, Limit, Origin, Overdraft, Pool, Reason, Refusal,
    State, Step, Time, Tx, Via, Wei,
};

/// Replacing a blob transaction makes the network carry its blobs again, so it costs more.
const BLOB_PRICE_BUMP: u64 = 100;
const MAX_BLOB_TXS_PER_SENDER: usize = 16;
const MAX_UNMINABLE_PER_SENDER: usize = 4096;
const MAX_UNMINABLE_BYTES_PER_SENDER: usize = 8 << 20;

/// A transaction that asks for admission, with the facts that the checks share.
pub(crate) struct Candidate<'a> {
    pub(crate) tx: &'a Tx,
    pub(crate) sender: &'a Sender,
    pub(crate) replaces: Option<&'a Entry>,
    origin: Origin,
    local: bool,
}

impl Candidate<'_> {
    /// Whether it would join the queue rather than the run.
    pub(crate) fn is_gapped(&self) -> bool {
        self.tx.nonce() > self.sender.run_end
    }

    /// What it adds to a total, given what each transaction counts for.
    pub(crate) fn growth(&self, measure: impl Fn(&Tx) -> usize) -> usize {
        measure(self.tx).saturating_sub(self.replaces.map_or(0, |old| measure(&old.tx)))
    }
}

/// What admitting a candidate takes.
struct Plan {
    local: bool,
    unminable: bool,
    victims: Vec<Key>,
}

impl Pool {
    /// Admits `tx`. A refusal leaves the pool as it was.
    ///
    /// `account` is the sender's state at the head or later. While a sender has something pooled, the
    /// pool goes by its [own copy](Self::account) of the balance.
    pub fn add(
        &mut self,
        tx: Arc<Tx>,
        via: impl Into<Via>,
        account: Account,
        now: Time,
    ) -> Result<Changes, Refusal> {
        let (key, via) = (tx.key(), via.into());
        let (plan, origin) = (self.plan(&tx, via, account)?, via.origin);
        Ok(self.operate(now, |pool| {
            pool.ensure_sender(key.sender, account, plan.local);
            if pool.by_hash.get(&tx.hash()).is_some() {
                pool.adopt(key, plan.local, Some(origin));
                return pool.settle(key.sender);
            }
            pool.take(key, State::Replaced(tx.hash()));
            if plan.unminable {
                sender_mut(&mut pool.senders, key.sender).mark_unminable(key.nonce, tx.size());
            }
            pool.insert(tx, origin, Step::Arrived, None);
            pool.discard_all(plan.victims, Reason::Evicted);
            pool.settle(key.sender);
            pool.enforce_limits(Some(key));
        }))
    }

    /// Whether [`Self::add`] would admit `tx`.
    pub fn check(&self, tx: &Tx, via: impl Into<Via>, account: Account) -> Result<(), Refusal> {
        self.plan(tx, via.into(), account).map(drop)
    }

    /// Sets whether the transaction at `key` is replaced only by one that pays more, as each is at
    /// first. The rule protects nodes from churn, so it has no point while none holds the transaction.
    pub fn require_bump(&mut self, key: Key, required: bool) {
        // Looking first spares a copy of the map's path while a snapshot shares it.
        if self.entries.get(&key).is_some_and(|entry| entry.needs_bump != required) {
            self.entries[&key].needs_bump = required;
        }
    }

    /// Makes `locals` the senders that are local however they come. One that is no longer named stays
    /// local while it has something pooled.
    pub fn set_locals(&mut self, locals: AddressSet, now: Time) -> Changes {
        self.config.locals = locals;
        let mut pooled: Vec<_> = (self.config.locals.iter())
            .filter_map(|address| Some((*address, self.account(address)?)))
            .collect();
        pooled.sort_unstable_by_key(|(address, _)| *address);
        self.operate(now, |pool| {
            for (address, account) in pooled {
                pool.ensure_sender(address, account, true);
                pool.settle(address);
            }
        })
    }

    fn plan(&self, tx: &Tx, via: Via, account: Account) -> Result<Plan, Refusal> {
        let Via { origin, makes_local } = via;
        let unknown_sender;
        let sender = match self.senders.get(&tx.sender()) {
            Some(sender) => sender,
            None => {
                unknown_sender = Sender::new(account, false);
                &unknown_sender
            }
        };
        let with_reserved = self.reserved.apply_to(&tx.sender(), sender);
        let sender = with_reserved.as_ref().unwrap_or(sender);
        let local = sender.local || makes_local || self.config.makes_local(&tx.sender(), origin);
        let replaces = if sender.count > 0 { self.entries.get(&tx.key()) } else { None };
        let candidate = Candidate { tx, sender, replaces, origin, local };

        if let Some(same) = replaces.filter(|old| old.tx.hash() == tx.hash()) {
            // A mirrored transaction that a client then sends becomes local, like any first send.
            // So does a remote one, or a stranger could keep it evictable by sending it first.
            let is_promoted = makes_local && !sender.local;
            if origin == Origin::Mirror || (same.origin == Origin::Rpc && !is_promoted) {
                return Err(Refusal::AlreadyKnown);
            }
            self.check_blob_room(&candidate)?;
            self.check_local_room(&candidate)?;
            return Ok(Plan { local, unminable: false, victims: Vec::new() });
        }

        self.head.rules.check(tx)?;
        self.check_price_floor(&candidate)?;
        let account_nonce = account.nonce.max(sender.account.nonce);
        if tx.nonce() < account_nonce {
            let next_nonce = sender.run_end.max(account_nonce);
            return Err(Refusal::NonceTooLow { nonce: tx.nonce(), account_nonce, next_nonce });
        }
        self.check_funds(&candidate)?;
        if !local {
            self.check_delegation(&candidate)?;
        }
        check_blob_rules(&candidate)?;
        if let Some(old) = replaces.filter(|old| old.needs_bump) {
            check_bump(tx, self.config.replacement_bid(&old.tx))?;
        }
        self.check_blob_room(&candidate)?;
        self.check_local_room(&candidate)?;
        if !local {
            let victims = self.choose_victims(&candidate)?;
            self.check_not_cut_at_once(&candidate)?;
            return Ok(Plan { local, unminable: false, victims });
        }
        let unminable = self.check_unminable_room(&candidate)?;
        Ok(Plan { local, unminable, victims: Vec::new() })
    }

    fn check_price_floor(&self, Candidate { tx, local, .. }: &Candidate) -> Result<(), Refusal> {
        let (min_tip, base_fee) = (self.config.price_limit, self.head.fees.base);
        if !local && tx.tip() < min_tip {
            return Err(Refusal::TipBelowMinimum { tip: tx.tip(), min_tip });
        }
        // On Ethereum it could never be mined. Other chains let some senders pay nothing.
        if tx.fee_cap() == 0 && base_fee > 0 && self.head.rules.judge == Judge::Pool {
            return Err(Refusal::ZeroFeeCap { base_fee });
        }
        Ok(())
    }

    /// The balance must cover the candidate with all that is pending and every lower nonce, so that a
    /// bump never demotes what follows it.
    fn check_funds(&self, candidate: &Candidate) -> Result<(), Refusal> {
        let Candidate { tx, sender, replaces, .. } = *candidate;
        let (balance, cost) = (sender.balance(), tx.cost());
        if sender.total_cost + cost <= balance {
            return Ok(());
        }
        let committed: Wei = if candidate.is_gapped() {
            self.entries_below(tx.key()).map(|entry| entry.tx.cost()).sum()
        } else {
            sender.run_cost
        };
        let replaced = replaces.filter(|old| old.is_pending()).map(|old| old.tx.cost());
        let needed = committed + cost - replaced.unwrap_or_default();
        let shortfall = needed.saturating_sub(balance);
        if shortfall.is_zero() {
            return Ok(());
        }
        let overdraft = Overdraft { balance, committed, cost, replaced, shortfall };
        Err(Refusal::InsufficientFunds(Box::new(overdraft)))
    }

    /// Code can spend a delegated account's balance and nonces at any time, and so void all that it
    /// has pooled at no cost. A remote one therefore gets a single slot.
    fn check_delegation(&self, candidate: &Candidate) -> Result<(), Refusal> {
        let Candidate { tx, sender, replaces, .. } = *candidate;
        let delegated =
            sender.account.delegated || self.tx_index.authorities.contains_key(&tx.sender());
        if delegated && replaces.is_none() {
            if sender.pending() > 0 {
                return Err(Refusal::InFlightLimit);
            }
            if candidate.is_gapped() {
                return Err(Refusal::DelegatedGap { next_nonce: sender.run_end });
            }
        }
        let reserved = tx.authorities().iter().find(|authority| {
            self.senders.get(*authority).is_some_and(|held| held.count > 1 || held.blob_txs > 0)
        });
        reserved.map_or(Ok(()), |&authority| Err(Refusal::AuthorityReserved { authority }))
    }

    fn check_blob_room(&self, candidate: &Candidate) -> Result<(), Refusal> {
        let held = |origin, tx: &Tx| if origin == Origin::Rpc { tx.blob_bytes() } else { 0 };
        let freed = candidate.replaces.map_or(0, |old| held(old.origin, &old.tx));
        let growth = held(candidate.origin, candidate.tx).saturating_sub(freed);
        let used = self.tx_index.blob_bytes + self.reserved.total.blob_bytes;
        fits(used, growth, self.config.blob_cap, Limit::BlobData)
    }

    /// Locals are bounded by refusing new transactions, never by dropping what was acknowledged.
    fn check_local_room(&self, candidate: &Candidate) -> Result<(), Refusal> {
        if !candidate.local {
            return Ok(());
        }
        let (tx, mut growth) = (candidate.tx, candidate.growth(Tx::size));
        if !candidate.sender.local {
            let others = self.entries_from(tx.sender(), 0).filter(|e| e.tx.nonce() != tx.nonce());
            growth = tx.size() + others.map(|entry| entry.tx.size()).sum::<usize>();
        }
        let used = self.tx_index.local_bytes + self.reserved.total.local_bytes;
        fits(used, growth, self.config.local_cap, Limit::LocalCap)
    }

    /// What cannot be mined costs its sender nothing, so it gets a share of the room and no more.
    /// Returns whether the candidate counts against that share.
    fn check_unminable_room(&self, candidate: &Candidate) -> Result<bool, Refusal> {
        let Candidate { tx, sender, replaces, .. } = *candidate;
        let unminable = candidate.is_gapped()
            || !self.head.fees.are_met_by(tx)
            || sender.first_unminable().is_some_and(|first| first < tx.nonce());
        // A bump of what was minable when it came is no worse than what it replaces.
        if !unminable || (replaces.is_some() && !sender.is_unminable(tx.nonce())) {
            return Ok(false);
        }
        let (added, growth) = (usize::from(replaces.is_none()), candidate.growth(Tx::size));
        let own = Limit::SenderUnminable;
        fits(sender.unminable_count(), added, MAX_UNMINABLE_PER_SENDER, own)?;
        fits(sender.unminable_bytes, growth, MAX_UNMINABLE_BYTES_PER_SENDER, own)?;
        let share = self.config.local_cap / 4;
        fits(self.sender_index.unminable_bytes, growth, share, Limit::Unminable)?;
        Ok(true)
    }
}

/// What adds nothing always fits, even where a reorg or a lowered limit has left `used` too high.
fn fits(used: usize, growth: usize, cap: usize, limit: Limit) -> Result<(), Refusal> {
    if growth > 0 && used + growth > cap { Err(Refusal::PoolFull(limit)) } else { Ok(()) }
}

/// Nodes keep blob transactions in a pool apart, which takes no gaps, and a sender may be in only
/// one of the two. What breaks these rules could not be relayed.
fn check_blob_rules(candidate: &Candidate) -> Result<(), Refusal> {
    let Candidate { tx, sender, replaces, .. } = *candidate;
    let others = if tx.has_blobs() { sender.count - sender.blob_txs } else { sender.blob_txs };
    if others > 0 {
        return Err(Refusal::AddressReserved);
    }
    if tx.has_blobs() && replaces.is_none() {
        if candidate.is_gapped() {
            return Err(Refusal::NonceTooHigh { nonce: tx.nonce(), next_nonce: sender.run_end });
        }
        if sender.count >= MAX_BLOB_TXS_PER_SENDER {
            return Err(Refusal::BlobAccountLimit { pooled: sender.count });
        }
    }
    Ok(())
}

fn check_bump(tx: &Tx, min: Bid) -> Result<(), Refusal> {
    if min.is_met_by(tx) { Ok(()) } else { Err(Refusal::ReplacementUnderpriced { min }) }
}

impl Config {
    /// The least that replaces `old`: each price raised by the bump, rounded down, and by one wei at
    /// least.
    pub fn replacement_bid(&self, old: &Tx) -> Bid {
        let percent = if old.has_blobs() { BLOB_PRICE_BUMP } else { self.price_bump };
        let bump = |price: u128| {
            let raise = Wei::from(price) * Wei::from(percent) / Wei::from(100);
            price.saturating_add(raise.saturating_to::<u128>().max(1))
        };
        Bid {
            fee_cap: bump(old.fee_cap()),
            tip: bump(old.tip()),
            blob_fee_cap: old.blob_fee_cap().map(bump),
        }
    }
}
