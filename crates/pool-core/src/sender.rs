//! Running totals for one sender, so that no check has to walk its transactions.

use std::collections::BTreeMap;

use crate::index::Filing;
use crate::{Account, Time, Tx, Wei};

#[derive(Clone, Debug)]
pub(crate) struct Sender {
    pub(crate) account: Account,
    pub(crate) local: bool,

    pub(crate) count: usize,
    pub(crate) blob_txs: usize,
    pub(crate) total_cost: Wei,
    /// At least the gas of each entry. It only tells whom a new block gas limit may concern.
    pub(crate) max_gas: u64,

    /// The pending run is the nonces from the account's up to, but without, this one.
    pub(crate) run_end: u64,
    pub(crate) run_cost: Wei,
    /// Where the run ended when the sender last settled, and the nonces inserted since.
    pub(crate) reported_end: u64,
    pub(crate) unreported: Vec<u64>,

    /// The arrival number of its lowest nonce, if that is pending.
    pub(crate) first_in_line: Option<u64>,

    /// The sizes, by nonce, of a local's entries that have not been minable since they came.
    unminable: BTreeMap<u64, usize>,
    pub(crate) unminable_bytes: usize,

    /// When the queue began or last moved, with a serial number for ties. `None` without a queue.
    pub(crate) heartbeat: Option<(Time, u64)>,
    pub(crate) filing: Filing,
}

impl Sender {
    pub(crate) fn new(account: Account, local: bool) -> Self {
        Self {
            account,
            local,
            count: 0,
            blob_txs: 0,
            total_cost: Wei::ZERO,
            max_gas: 0,
            run_end: account.nonce,
            run_cost: Wei::ZERO,
            reported_end: account.nonce,
            unreported: Vec::new(),
            first_in_line: None,
            unminable: BTreeMap::new(),
            unminable_bytes: 0,
            heartbeat: None,
            filing: Filing::default(),
        }
    }

    pub(crate) fn balance(&self) -> Wei {
        Wei::from(self.account.balance)
    }

    pub(crate) const fn pending(&self) -> usize {
        (self.run_end - self.account.nonce) as usize
    }

    pub(crate) const fn queued(&self) -> usize {
        self.count - self.pending()
    }

    pub(crate) fn charge(&mut self, tx: &Tx) {
        let cost = tx.cost();
        self.count += 1;
        self.blob_txs += usize::from(tx.has_blobs());
        self.total_cost += cost;
        if tx.nonce() < self.run_end {
            self.run_cost += cost;
        }
    }

    pub(crate) fn refund(&mut self, tx: &Tx) {
        let cost = tx.cost();
        self.count -= 1;
        self.blob_txs -= usize::from(tx.has_blobs());
        self.total_cost -= cost;
        if tx.nonce() < self.run_end {
            self.run_cost -= cost;
        }
    }

    pub(crate) fn extend_run(&mut self, cost: Wei) {
        self.run_end += 1;
        self.run_cost += cost;
    }

    pub(crate) fn shorten_run(&mut self, last: &Tx) {
        self.run_end -= 1;
        self.run_cost -= last.cost();
    }

    /// Starts the run afresh at `nonce`, which no entry is below.
    pub(crate) const fn restart_run(&mut self, nonce: u64) {
        self.account.nonce = nonce;
        self.run_end = nonce;
        self.run_cost = Wei::ZERO;
    }

    pub(crate) fn unminable_count(&self) -> usize {
        self.unminable.len()
    }

    pub(crate) fn first_unminable(&self) -> Option<u64> {
        self.unminable.keys().next().copied()
    }

    pub(crate) fn is_unminable(&self, nonce: u64) -> bool {
        self.unminable.contains_key(&nonce)
    }

    pub(crate) fn mark_unminable(&mut self, nonce: u64, size: usize) {
        self.unminable.insert(nonce, size);
        self.unminable_bytes += size;
    }

    /// Stops counting the entry at `nonce` as unminable, if it was.
    pub(crate) fn release(&mut self, nonce: u64) {
        self.unminable_bytes -= self.unminable.remove(&nonce).unwrap_or(0);
    }
}
