//! Why an account is stuck: the one obstacle with the lowest nonce, since nothing above it matters
//! until it is cleared.

use std::ops::RangeInclusive;
use std::sync::Arc;

use alloy_consensus::Transaction;
use alloy_primitives::Address;

use crate::{Account, Fees, Key, Pool, Reason, Snapshot, Tx, Wei};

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
        let blob_fee_cap = tx.signed().max_fee_per_blob_gas()?;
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

    /// The first obstacle, if any of its transactions is not minable.
    pub fn obstacle(&self) -> Option<Obstacle> {
        let priced_out = self.transactions().take(self.pending).find_map(|tx| {
            let reason = self.fees.unmet_by(tx)?;
            Some(Obstacle { nonce: tx.nonce(), reason, tx: Some(tx.clone()), shortfall: None })
        });
        if priced_out.is_some() || self.queued == 0 {
            return priced_out;
        }
        let entry = self.snapshot.0.get(&Key::new(self.address, self.next_nonce));
        let lacking = |tx: &Tx| self.run_cost + tx.cost() - Wei::from(self.account.balance);
        Some(Obstacle {
            nonce: self.next_nonce,
            reason: entry.map_or(Reason::NonceGap, |entry| entry.holdup()),
            tx: entry.map(|entry| entry.tx.clone()),
            shortfall: entry.filter(|entry| entry.barred.is_none()).map(|entry| lacking(&entry.tx)),
        })
    }
}
