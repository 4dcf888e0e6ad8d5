//! Why an account is stuck: the obstacles that keep its transactions out of the next block.

use std::ops::RangeInclusive;
use std::sync::Arc;

use alloy_primitives::Address;

use crate::{Account, FeeHistory, Fees, Key, Moment, Pool, Reason, Snapshot, Tx, Wei};

/// One sender's part of the pool at one moment. Its methods walk the sender's transactions, and
/// need no lock.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct SenderView {
    pub address: Address,
    pub account: Account,
    pub local: bool,
    /// The nonce after the pending run.
    pub next_nonce: u64,
    pub pending: usize,
    pub queued: usize,
    /// The most that all its transactions can cost.
    pub total_cost: Wei,
    run_cost: Wei,
    fees: Fees,
    fee_history: Arc<FeeHistory>,
    snapshot: Snapshot,
}

/// What keeps a sender's transactions, from some nonce on, out of the next block.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Obstacle {
    pub nonce: u64,
    pub reason: Reason,
    /// The transaction with that nonce, unless it is the one missing.
    pub tx: Option<Arc<Tx>>,
    /// What the balance lacks, where that is the reason.
    pub shortfall: Option<Wei>,
}

impl Pool {
    /// A view of `address`, if it has something pooled.
    pub fn sender(&self, address: Address) -> Option<SenderView> {
        let sender = self.senders.get(&address)?;
        Some(SenderView {
            address,
            account: sender.account,
            local: sender.local,
            next_nonce: sender.run_end,
            pending: sender.pending(),
            queued: sender.queued(),
            total_cost: sender.total_cost,
            run_cost: sender.run_cost,
            fees: self.head.fees,
            fee_history: self.fee_history(),
            snapshot: self.snapshot(),
        })
    }
}

impl Fees {
    /// Which of these prices `tx` falls short of.
    pub fn unmet_by(&self, tx: &Tx) -> Option<Reason> {
        if tx.fee_cap() < self.base {
            return Some(Reason::FeeBelowBaseFee);
        }
        let blob_fee_cap = tx.blob_fee_cap()?;
        (blob_fee_cap < self.blob).then_some(Reason::FeeBelowBlobFee)
    }

    /// Whether `tx` offers enough to be included at these prices.
    pub fn are_met_by(&self, tx: &Tx) -> bool {
        self.unmet_by(tx).is_none()
    }
}

impl SenderView {
    /// The sender's transactions, by nonce.
    pub fn transactions(&self) -> impl Iterator<Item = &Arc<Tx>> {
        self.snapshot.range(Key::from_nonce(self.address, 0)).map(|listed| listed.tx)
    }

    /// The runs of nonces that are missing below its highest.
    pub fn gaps(&self) -> impl Iterator<Item = RangeInclusive<u64>> {
        let mut expected = self.account.nonce;
        self.transactions().filter_map(move |tx| {
            let first_missing = std::mem::replace(&mut expected, tx.nonce() + 1);
            (first_missing < tx.nonce()).then(|| first_missing..=tx.nonce() - 1)
        })
    }

    /// The lowest pooled nonce above `nonce`.
    pub fn first_above(&self, nonce: u64) -> Option<u64> {
        let above = Key::from_nonce(self.address, nonce.checked_add(1)?);
        self.snapshot.range(above).next().map(|listed| listed.key.nonce)
    }

    /// Since when its lowest nonce has been first in line and minable, if it is now.
    pub fn minable_since(&self) -> Option<Moment> {
        let first = self.snapshot.range(Key::from_nonce(self.address, 0)).next()?;
        self.fee_history.minable_since(&first)
    }

    /// The first obstacle, if any of its transactions is not minable.
    pub fn obstacle(&self) -> Option<Obstacle> {
        self.obstacles().next()
    }

    /// Every obstacle, by nonce: each gap, and each fault that a transaction has of its own.
    pub fn obstacles(&self) -> impl Iterator<Item = Obstacle> {
        let (mut expected, mut spent) = (self.account.nonce, self.run_cost);
        let entries = self.snapshot.0.range(Key::from_nonce(self.address, 0));
        entries.flat_map(move |(&Key { nonce, .. }, entry)| {
            let missing = std::mem::replace(&mut expected, nonce + 1);
            let gap =
                Obstacle { nonce: missing, reason: Reason::NonceGap, tx: None, shortfall: None };
            let fault = |reason, shortfall| Obstacle {
                nonce,
                reason,
                tx: Some(entry.tx.clone()),
                shortfall,
            };
            if !entry.is_pending() {
                spent += entry.tx.cost();
            }
            let lacking = spent.saturating_sub(Wei::from(self.account.balance));
            let obstacles = [
                (missing < nonce).then_some(gap),
                entry.barred.map(|reason| fault(reason, None)),
                (!lacking.is_zero()).then(|| fault(Reason::InsufficientFunds, Some(lacking))),
                self.fees.unmet_by(&entry.tx).map(|reason| fault(reason, None)),
            ];
            obstacles.into_iter().flatten()
        })
    }
}
