//! What became of the transactions that left the pool. A synchronous state machine, like the pool.
//!
//! A relayed transaction cannot be recalled, so one that was replaced may still be mined. An outcome
//! is therefore kept until its nonce is used in a final block, or no pooled transaction holds that
//! nonce any more. Only then does it join the bounded history, where the oldest is forgotten first.
//! What cannot be forgotten yet is counted, and admission refuses what would add to it past a limit.

mod finality;
mod outcome;
mod references;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use alloy_primitives::map::{AddressMap, B256Map};
use alloy_primitives::{Address, TxHash};
use itertools::Itertools;
use pool_core::{Account, Key, Reason, State};

use self::outcome::Retention;
pub use self::outcome::Timeline;
pub(crate) use self::outcome::{Class, NonceUse, OUTCOME_SIZE, Outcome};
pub use self::references::REFERENCE_LIFETIME;
use self::references::References;

/// The journalled outcomes whose nonces are used in blocks that are not final.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Unfinal {
    pub(crate) count: usize,
    /// With the bodies that are kept for a reorg, and without their blobs.
    pub(crate) bytes: usize,
    pub(crate) blob_bytes: usize,
}

#[derive(Debug)]
pub(crate) struct History {
    /// Boxed, so that growing the table moves little.
    outcomes: B256Map<Box<Outcome>>,
    by_key: BTreeMap<(Key, u64), TxHash>,
    /// The outcomes that wait for finality, by block and serial.
    by_block: BTreeMap<(u64, u64), TxHash>,
    /// What may be forgotten, oldest first. Each class has its own, so that a busy mirror or a public
    /// endpoint does not push out what the operator's own wallets ask about.
    forgettable: [BTreeMap<u64, TxHash>; 3],
    limit: usize,
    finalized: u64,
    next_serial: u64,
    /// How many outcomes are kept because their nonce is open, by sender and by class.
    open_by_sender: AddressMap<usize>,
    open_by_class: [usize; 3],
    unfinal: Unfinal,
    references: References,
    /// The last journalled account of each sender, until its last outcome is forgotten.
    accounts: AddressMap<Account>,
    /// The journalled outcomes that have changed since the journal last asked.
    unsaved: Vec<TxHash>,
    /// The outcomes that may have become final, each with whether it may wait for its receipt.
    final_candidates: Vec<(TxHash, bool)>,
}

impl History {
    /// A history that remembers `limit` settled outcomes of each class.
    pub(crate) fn new(limit: usize, finalized: u64) -> Self {
        Self {
            outcomes: B256Map::default(),
            by_key: BTreeMap::new(),
            by_block: BTreeMap::new(),
            forgettable: Default::default(),
            limit,
            finalized,
            next_serial: 0,
            open_by_sender: AddressMap::default(),
            open_by_class: [0; 3],
            unfinal: Unfinal::default(),
            references: References::default(),
            accounts: AddressMap::default(),
            unsaved: Vec::new(),
            final_candidates: Vec::new(),
        }
    }

    /// Takes back a journalled outcome. `is_held` tells whether a pooled transaction has its nonce.
    pub(crate) fn restore(&mut self, mut outcome: Outcome, is_held: bool) {
        self.forget(&outcome.hash);
        self.next_serial = self.next_serial.max(outcome.serial + 1);
        outcome.retention = retention(&outcome, self.finalized, is_held);
        self.insert(Box::new(outcome));
    }

    pub(crate) fn get(&self, hash: &TxHash) -> Option<&Outcome> {
        self.outcomes.get(hash).map(Box::as_ref)
    }

    pub(crate) fn len(&self) -> usize {
        self.outcomes.len()
    }

    pub(crate) const fn finalized(&self) -> u64 {
        self.finalized
    }

    pub(crate) const fn unfinal(&self) -> Unfinal {
        self.unfinal
    }

    /// How many outcomes of `sender`, and how many of `class`, are kept because their nonce is open.
    pub(crate) fn open_versions(&self, sender: &Address, class: Class) -> (usize, usize) {
        (self.open_by_sender.get(sender).copied().unwrap_or(0), self.open_by_class[class as usize])
    }

    /// The outcomes of the transactions that held `key`, oldest first.
    pub(crate) fn at(&self, key: Key) -> impl DoubleEndedIterator<Item = &Outcome> {
        self.range(key..=key)
    }

    /// What is known of the use of `key`, for a new version that was in no block up to `after`.
    pub(crate) fn nonce_use(&self, key: Key, new: TxHash, after: u64) -> Option<NonceUse> {
        self.at(key).find_map(|outcome| outcome.nonce_use(new, after))
    }

    /// The newest outcome at the highest nonce of `sender`.
    pub(crate) fn last_of(&self, sender: Address) -> Option<&Outcome> {
        self.range(Key::from_nonce(sender, 0)).next_back()
    }

    /// The outcomes whose nonces are used in blocks that are not final, the oldest block first.
    pub(crate) fn awaiting_finality(&self) -> impl Iterator<Item = &Outcome> {
        self.by_block.values().map(|hash| &*self.outcomes[hash])
    }

    /// The outcomes that follow the key and serial in `position`.
    pub(crate) fn after(&self, position: Option<(Key, u64)>) -> impl Iterator<Item = &Outcome> {
        let start = position.map_or((Key::FIRST, 0), |(key, serial)| (key, serial + 1));
        self.by_key.range(start..).map(|(_, hash)| &*self.outcomes[hash])
    }

    /// Notes the account of `sender`, and returns whether that is news.
    pub(crate) fn note_account(&mut self, sender: Address, account: Account) -> bool {
        self.accounts.insert(sender, account) != Some(account)
    }

    /// The account of `sender` as it was last noted.
    pub(crate) fn account(&self, sender: Address) -> Option<Account> {
        self.accounts.get(&sender).copied()
    }

    /// The outcome at the highest nonce of `sender` that is known to be used.
    pub(crate) fn last_used(&self, sender: Address) -> Option<&Outcome> {
        self.range(Key::from_nonce(sender, 0)).rev().find(|outcome| outcome.used_at.is_some())
    }

    /// Records that a transaction has left the pool, and gives its outcome a serial.
    pub(crate) fn record(&mut self, mut outcome: Outcome) {
        self.forget(&outcome.hash);
        outcome.serial = self.next_serial;
        self.next_serial += 1;
        self.unsaved.extend(outcome.class.is_journalled().then_some(outcome.hash));
        let (key, is_given_up) = (outcome.key, matches!(outcome.state, State::Dropped(_)));
        self.insert(Box::new(outcome));
        if is_given_up {
            for hash in self.hashes_at(key) {
                self.refile(&hash, Some(false), |_| ());
            }
        }
    }

    /// Drops the outcome of a transaction that is pooled again.
    pub(crate) fn forget(&mut self, hash: &TxHash) -> Option<Box<Outcome>> {
        let outcome = self.outcomes.remove(hash)?;
        self.by_key.remove(&(outcome.key, outcome.serial));
        self.index(&outcome, false);
        Some(outcome)
    }

    /// Takes in how the nonce of `key` was used. Returns the hashes whose state that changed.
    pub(crate) fn use_nonce(&mut self, key: Key, used: NonceUse) -> Vec<TxHash> {
        let mut changed = self.hashes_at(key);
        changed.retain(|hash| {
            let before = self.outcomes[hash].state;
            self.amend(hash, |outcome| outcome.use_nonce(used));
            self.outcomes[hash].state != before
        });
        changed
    }

    /// Voids what the blocks above `ancestor` did, final or not. `returning` gives the transaction that
    /// is about to be pooled again at a key, if any. Returns the hashes of the others that must be
    /// corrected: those that were mined, or were said to be final.
    pub(crate) fn rewind(
        &mut self,
        ancestor: u64,
        returning: impl Fn(Key) -> Option<TxHash>,
    ) -> Vec<TxHash> {
        let was_finalized = self.finalized;
        self.finalized = was_finalized.min(ancestor);
        let voided: Vec<_> = if ancestor < was_finalized {
            let above = self.after(None).filter(|outcome| outcome.used_at > Some(ancestor));
            above.map(|outcome| outcome.hash).collect()
        } else {
            self.by_block.range((ancestor + 1, 0)..).map(|(_, hash)| *hash).collect()
        };
        let mut corrected = Vec::new();
        for hash in voided {
            let successor = returning(self.outcomes[&hash].key);
            self.refile(&hash, Some(successor.is_some()), |outcome| {
                let was_told = outcome.held_its_nonce() || outcome.is_final(was_finalized);
                corrected.extend((was_told && successor != Some(hash)).then_some(hash));
                if outcome.held_its_nonce() {
                    let other = successor.filter(|successor| *successor != hash);
                    outcome.state = other.map_or(State::Dropped(Reason::Reorg), State::Replaced);
                }
                outcome.unuse_nonce();
            });
            self.unsaved.extend(self.outcomes[&hash].class.is_journalled().then_some(hash));
        }
        corrected
    }

    /// Notes that no block up to `block` can be reorged.
    pub(crate) fn finalize(&mut self, block: u64) {
        self.finalized = self.finalized.max(block);
        while let Some((&(used_at, _), &hash)) = self.by_block.first_key_value()
            && used_at <= self.finalized
        {
            self.refile(&hash, None, |_| ());
        }
    }

    /// Edits an outcome, and sees that the journal hears of it.
    pub(crate) fn amend(&mut self, hash: &TxHash, edit: impl FnOnce(&mut Outcome)) {
        let mut is_journalled = false;
        self.refile(hash, None, |outcome| {
            is_journalled = outcome.class.is_journalled();
            edit(outcome);
        });
        self.unsaved.extend(is_journalled.then_some(*hash));
    }

    /// Returns the journalled outcomes that have changed since the last call, and then forgets the
    /// oldest of what is over the limit. The journal must hear even of an outcome that is forgotten at
    /// once, or its transaction would return at the next start.
    pub(crate) fn take_unsaved(&mut self) -> impl Iterator<Item = Box<Outcome>> + use<> {
        let hashes = std::mem::take(&mut self.unsaved);
        let unsaved: Vec<_> =
            hashes.iter().unique().filter_map(|hash| self.outcomes.get(hash).cloned()).collect();
        for class in 0..self.forgettable.len() {
            while self.forgettable[class].len() > self.limit
                && let Some((_, hash)) = self.forgettable[class].pop_first()
                && let Some(outcome) = self.forget(&hash)
            {
                if self.last_of(outcome.key.sender).is_none() {
                    self.accounts.remove(&outcome.key.sender);
                }
            }
        }
        unsaved.into_iter()
    }

    fn range(&self, keys: RangeInclusive<Key>) -> impl DoubleEndedIterator<Item = &Outcome> {
        let positions = (*keys.start(), 0)..=(*keys.end(), u64::MAX);
        self.by_key.range(positions).map(|(_, hash)| &*self.outcomes[hash])
    }

    fn hashes_at(&self, key: Key) -> Vec<TxHash> {
        self.at(key).map(|outcome| outcome.hash).collect()
    }

    fn insert(&mut self, outcome: Box<Outcome>) {
        self.index(&outcome, true);
        self.by_key.insert((outcome.key, outcome.serial), outcome.hash);
        self.outcomes.insert(outcome.hash, outcome);
    }

    /// Edits an outcome and indexes it anew. `is_held` tells whether a pooled transaction has its
    /// nonce, if that has changed.
    fn refile(&mut self, hash: &TxHash, is_held: Option<bool>, edit: impl FnOnce(&mut Outcome)) {
        let Some(mut outcome) = self.outcomes.remove(hash) else { return };
        self.index(&outcome, false);
        edit(&mut outcome);
        let is_held = is_held.unwrap_or(outcome.retention == Retention::NonceOpen);
        outcome.retention = retention(&outcome, self.finalized, is_held);
        self.index(&outcome, true);
        self.outcomes.insert(*hash, outcome);
    }

    /// Adds `outcome` to the orders and totals, or takes it out. One routine does both, so that the two
    /// cannot drift apart.
    fn index(&mut self, outcome: &Outcome, add: bool) {
        fn place<K: Ord>(order: &mut BTreeMap<K, TxHash>, key: K, hash: Option<TxHash>) {
            match hash {
                Some(hash) => order.insert(key, hash),
                None => order.remove(&key),
            };
        }
        let count = |total: &mut usize, amount| match add {
            true => *total += amount,
            false => *total -= amount,
        };
        let (class, hash) = (outcome.class, add.then_some(outcome.hash));
        if add && outcome.owes_final_event(self.finalized) {
            self.final_candidates.push((outcome.hash, true));
        }
        if let (Retention::Unfinal, Some(block)) = (outcome.retention, outcome.used_at) {
            place(&mut self.by_block, (block, outcome.serial), hash);
        }
        if outcome.label.payment.is_some() {
            self.references.index(outcome, add);
        }
        match outcome.retention {
            Retention::NonceOpen if class.is_journalled() => {
                count(&mut self.open_by_class[class as usize], 1);
                let own = self.open_by_sender.entry(outcome.key.sender).or_default();
                count(own, 1);
                if *own == 0 {
                    self.open_by_sender.remove(&outcome.key.sender);
                }
            }
            Retention::Unfinal if class.is_journalled() => {
                count(&mut self.unfinal.count, 1);
                count(&mut self.unfinal.bytes, OUTCOME_SIZE + outcome.kept_bytes as usize);
                count(&mut self.unfinal.blob_bytes, outcome.kept_blob_bytes as usize);
            }
            _ if outcome.label.payment.is_some() => {}
            _ => place(&mut self.forgettable[class as usize], outcome.serial, hash),
        }
    }
}

const fn retention(outcome: &Outcome, finalized: u64, is_held: bool) -> Retention {
    match outcome.used_at {
        Some(block) if block > finalized => Retention::Unfinal,
        None if is_held => Retention::NonceOpen,
        _ => Retention::Settled,
    }
}
