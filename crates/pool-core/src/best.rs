//! The order for a block: by effective tip, with each sender's nonces in turn.
//!
//! The senders' first transactions are sorted by tip and by fee cap. We read down both orders at
//! once; nothing unread can pay more than the lesser of the two places reached, so whatever beats
//! that is next. A page therefore costs about its length, at any base fee.

use std::collections::BinaryHeap;
use std::sync::Arc;

use alloy_primitives::Address;
use alloy_primitives::map::AddressSet;
use imbl::{OrdMap, OrdSet};

use crate::index::Rank;
use crate::pool::Entry;
use crate::{Head, Key, Pool, Tx};

/// The minable transactions of a pool at one moment, best first. It needs no lock.
#[derive(Debug)]
pub struct Best {
    head: Head,
    entries: OrdMap<Key, Entry>,
    by_tip: Descent,
    by_fee_cap: Descent,
    met: AddressSet,
    skipped: AddressSet,
    /// At most one for each sender, ranked by effective tip.
    candidates: BinaryHeap<Rank>,
}

#[derive(Debug)]
struct Descent {
    order: OrdSet<Rank>,
    next: Option<Rank>,
}

impl Descent {
    fn new(order: &OrdSet<Rank>) -> Self {
        Self { next: order.get_max().copied(), order: order.clone() }
    }

    fn step(&mut self) -> Option<Key> {
        let current = self.next?;
        self.next = self.order.range(..current).next_back().copied();
        Some(current.key)
    }
}

impl Pool {
    /// The transactions that the next block could hold.
    pub fn best(&self) -> Best {
        Best {
            head: self.head,
            entries: self.entries.clone(),
            by_tip: Descent::new(&self.sender_index.firsts_by_tip),
            by_fee_cap: Descent::new(&self.sender_index.firsts_by_fee_cap),
            met: AddressSet::default(),
            skipped: AddressSet::default(),
            candidates: BinaryHeap::new(),
        }
    }
}

impl Best {
    /// The block that these transactions would follow.
    pub const fn head(&self) -> &Head {
        &self.head
    }

    /// Passes over the rest of `sender`'s transactions, since one did not fit.
    pub fn skip_sender(&mut self, sender: Address) {
        self.skipped.insert(sender);
    }

    fn consider(&mut self, key: Key) {
        let fees = self.head.fees;
        if let Some(entry) = self.entries.get(&key)
            && entry.is_pending()
            && fees.are_met_by(&entry.tx)
        {
            let effective_tip = entry.tx.tip().min(entry.tx.fee_cap() - fees.base);
            self.candidates.push(Rank::new(effective_tip, entry));
        }
    }

    /// The best rank that a sender not yet met could have; `None` if none of them is minable.
    fn bound(&self) -> Option<Rank> {
        let by_fee_cap = self.by_fee_cap.next?;
        let price = by_fee_cap.price.checked_sub(self.head.fees.base)?;
        Some(self.by_tip.next?.min(Rank { price, ..by_fee_cap }))
    }
}

impl Iterator for Best {
    type Item = Arc<Tx>;

    fn next(&mut self) -> Option<Arc<Tx>> {
        loop {
            while self.candidates.peek().copied() < self.bound() {
                for key in [self.by_tip.step(), self.by_fee_cap.step()].into_iter().flatten() {
                    if self.met.insert(key.sender) {
                        self.consider(key);
                    }
                }
            }
            let key = self.candidates.pop()?.key;
            if !self.skipped.contains(&key.sender) {
                self.consider(Key::new(key.sender, key.nonce + 1));
                return Some(self.entries[&key].tx.clone());
            }
        }
    }
}
