//! Room for a transaction that has passed every check, and whose admission waits for something else.
//!
//! A reserved transaction is in no read and no change, and the one that it would replace stays. But it
//! counts against its sender's funds and the pool's limits, and the nonce after it is no gap. So
//! later transactions are judged as they would be with it pooled.

use std::collections::BTreeMap;

use alloy_primitives::Address;
use alloy_primitives::map::AddressMap;

use crate::sender::Sender;
use crate::{Key, Pool, Tx, Wei};

/// What some reserved transactions will add to the pool.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Growth {
    cost: Wei,
    count: usize,
    blob_txs: usize,
    pub(crate) local_bytes: usize,
    pub(crate) blob_bytes: usize,
    pub(crate) remote_slots: usize,
    pub(crate) remote_pending: usize,
}

impl Growth {
    fn add(&mut self, other: &Self) {
        self.cost += other.cost;
        self.counts().into_iter().zip({ *other }.counts()).for_each(|(sum, part)| *sum += *part);
    }

    fn subtract(&mut self, other: &Self) {
        self.cost -= other.cost;
        self.counts().into_iter().zip({ *other }.counts()).for_each(|(sum, part)| *sum -= *part);
    }

    const fn counts(&mut self) -> [&mut usize; 6] {
        let Self { count, blob_txs, local_bytes, blob_bytes, remote_slots, remote_pending, .. } =
            self;
        [count, blob_txs, local_bytes, blob_bytes, remote_slots, remote_pending]
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Reserved {
    /// Each sender's sum, and its parts by nonce.
    senders: AddressMap<(Growth, BTreeMap<u64, Growth>)>,
    pub(crate) total: Growth,
}

impl Reserved {
    /// `sender` as it will be once its reservations are pooled, if it has any.
    pub(crate) fn apply_to(&self, address: &Address, sender: &Sender) -> Option<Sender> {
        let (sum, by_nonce) = self.senders.get(address)?;
        let mut sender = sender.clone();
        sender.run_end = sender.run_end.max(by_nonce.last_key_value()?.0 + 1);
        sender.count = (sender.count + sum.count).max(sender.pending());
        sender.blob_txs = (sender.blob_txs + sum.blob_txs).min(sender.count);
        sender.run_cost += sum.cost;
        sender.total_cost += sum.cost;
        Some(sender)
    }
}

impl Pool {
    /// Holds room for `tx`, which has passed [`Self::check`], and which follows or replaces a pending
    /// or reserved transaction, or is its sender's next. `local` tells whether its sender will be.
    pub fn reserve(&mut self, tx: &Tx, local: bool) {
        self.release(tx.key());
        let old = self.entries.get(&tx.key());
        let over = |measure: fn(&Tx) -> usize| {
            measure(tx).saturating_sub(old.map_or(0, |old| measure(&old.tx)))
        };
        let old_pending = old.filter(|old| old.is_pending());
        let growth = Growth {
            cost: tx.cost().saturating_sub(old_pending.map_or(Wei::ZERO, |old| old.tx.cost())),
            count: usize::from(old.is_none()),
            blob_txs: usize::from(old.is_none() && tx.has_blobs()),
            local_bytes: if local { over(Tx::size) } else { 0 },
            blob_bytes: over(Tx::blob_bytes),
            remote_slots: if local { 0 } else { over(Tx::slots) },
            remote_pending: usize::from(!local && old_pending.is_none()),
        };
        let (sum, by_nonce) = self.reserved.senders.entry(tx.sender()).or_default();
        by_nonce.insert(tx.nonce(), growth);
        sum.add(&growth);
        self.reserved.total.add(&growth);
    }

    /// Gives up the room that is reserved at `key`, if any is.
    pub fn release(&mut self, key: Key) {
        let Some((sum, by_nonce)) = self.reserved.senders.get_mut(&key.sender) else { return };
        let Some(growth) = by_nonce.remove(&key.nonce) else { return };
        sum.subtract(&growth);
        self.reserved.total.subtract(&growth);
        if by_nonce.is_empty() {
            self.reserved.senders.remove(&key.sender);
        }
    }

    /// Whether room is reserved at `key`.
    pub fn is_reserved(&self, key: Key) -> bool {
        let own = self.reserved.senders.get(&key.sender);
        own.is_some_and(|(_, by_nonce)| by_nonce.contains_key(&key.nonce))
    }

    /// The highest nonce that `sender` has reserved.
    pub fn last_reserved(&self, sender: &Address) -> Option<u64> {
        self.reserved.senders.get(sender)?.1.keys().next_back().copied()
    }
}
