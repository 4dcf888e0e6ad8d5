//! What became of the transactions that left the pool. A synchronous state machine, like the pool.
//!
//! A relayed transaction cannot be recalled, so one that was replaced or dropped may still be mined.
//! A local's fate is therefore kept until its nonce is used in a final block, or an operator gives
//! that nonce up. Only then does it join the bounded history, where the oldest is forgotten first.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use alloy_primitives::map::B256Map;
use alloy_primitives::{Address, TxHash};
use borsh::{BorshDeserialize, BorshSerialize};
use pool_core::{Key, Mined, Reason, State};

use crate::Delivery;

/// The last word on a transaction that is not pooled.
#[derive(Clone, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub(crate) struct Fate {
    pub(crate) hash: TxHash,
    pub(crate) key: Key,
    pub(crate) to: Option<Address>,
    pub(crate) state: State,
    pub(crate) local: bool,
    /// The order in which fates were told.
    pub(crate) serial: u64,
    /// The block by which its nonce was used, by itself or by a rival.
    pub(crate) used_at: Option<u64>,
    pub(crate) deliveries: Vec<Delivery>,
}

#[derive(Debug)]
pub(crate) struct Ledger {
    /// Boxed, so that growing the table moves little.
    fates: B256Map<Box<Fate>>,
    by_key: BTreeMap<(Key, u64), TxHash>,
    /// Nonces used in blocks that are not final.
    unfinal: BTreeSet<(u64, Key)>,
    finalized: u64,
    /// What may be forgotten, oldest first: remotes and locals apart, so that a busy mirror does not
    /// push out what the operator's own wallets ask about.
    history: [BTreeMap<u64, TxHash>; 2],
    history_limit: usize,
    next_serial: u64,
    /// The locals whose fates have changed since the journal last asked.
    unsaved: Vec<TxHash>,
}

impl Ledger {
    pub(crate) fn new(history_limit: usize, finalized: u64) -> Self {
        Self {
            fates: B256Map::default(),
            by_key: BTreeMap::new(),
            unfinal: BTreeSet::new(),
            finalized,
            history: Default::default(),
            history_limit,
            next_serial: 0,
            unsaved: Vec::new(),
        }
    }

    /// Takes back saved fates, in the order of their serials. `is_pooled` tells the keys that a
    /// transaction holds.
    pub(crate) fn restore(&mut self, fates: Vec<Fate>, is_pooled: impl Fn(Key) -> bool) {
        for fate in fates {
            self.next_serial = fate.serial + 1;
            let open = fate.used_at.map_or_else(|| is_pooled(fate.key), |at| at > self.finalized);
            self.file(fate, !open);
        }
        self.trim();
    }

    pub(crate) fn get(&self, hash: &TxHash) -> Option<&Fate> {
        self.fates.get(hash).map(Box::as_ref)
    }

    pub(crate) fn len(&self) -> usize {
        self.fates.len()
    }

    pub(crate) const fn finalized(&self) -> u64 {
        self.finalized
    }

    pub(crate) fn is_final(&self, fate: &Fate) -> bool {
        fate.used_at.is_some_and(|block| block <= self.finalized)
    }

    /// The fates of the transactions that held `key`, oldest first.
    pub(crate) fn at(&self, key: Key) -> impl DoubleEndedIterator<Item = &Fate> {
        self.by_key.range(serials_of(key)).map(|(_, hash)| &*self.fates[hash])
    }

    /// The newest fate at the highest nonce of `sender`.
    #[cfg(feature = "cluster")]
    pub(crate) fn last_of(&self, sender: Address) -> Option<&Fate> {
        let keys = (Key::new(sender, 0), 0)..=(Key::new(sender, u64::MAX), u64::MAX);
        self.by_key.range(keys).next_back().map(|(_, hash)| &*self.fates[hash])
    }

    /// The fates after `position`, each with its own position.
    pub(crate) fn after(&self, position: Option<(Key, u64)>) -> impl Iterator<Item = &Fate> {
        let start = position.map_or((Key::FIRST, 0), |(key, serial)| (key, serial + 1));
        self.by_key.range(start..).map(|(_, hash)| &*self.fates[hash])
    }

    /// Notes that a transaction has left the pool. Its `serial` is given here.
    pub(crate) fn tell(&mut self, mut fate: Fate) {
        self.forget(&fate.hash);
        fate.serial = self.next_serial;
        self.next_serial += 1;
        let (key, used_at) = (fate.key, fate.used_at);
        let given_up = matches!(fate.state, State::Dropped(Reason::Removed | Reason::Expired));
        self.unsaved.extend(fate.local.then_some(fate.hash));
        self.file(fate, false);
        if let Some(block) = used_at {
            self.use_nonce(key, block);
        } else if given_up {
            self.close(key);
        }
        self.trim();
    }

    /// Drops the fate of a transaction that is pooled again.
    pub(crate) fn forget(&mut self, hash: &TxHash) -> Option<Fate> {
        let fate = self.fates.remove(hash)?;
        self.by_key.remove(&(fate.key, fate.serial));
        self.history[usize::from(fate.local)].remove(&fate.serial);
        Some(*fate)
    }

    /// Takes in a block's transaction. Returns its fate if that has just turned into `Mined`.
    pub(crate) fn note_mined(&mut self, mined: &Mined) -> Option<Fate> {
        self.use_nonce(Key::new(mined.sender, mined.nonce), mined.block);
        let state = State::Mined(mined.block);
        self.get(&mined.hash).filter(|fate| fate.state != state)?;
        self.amend(&mined.hash, |fate| fate.state = state).cloned()
    }

    /// Voids what the blocks above `ancestor` told. `returning` gives the transaction that is about
    /// to be pooled again at a key, if any. Returns the fates of the others that had been mined.
    pub(crate) fn rewind(
        &mut self,
        ancestor: u64,
        returning: impl Fn(Key) -> Option<TxHash>,
    ) -> Vec<Fate> {
        let mut unmined = Vec::new();
        self.finalized = self.finalized.min(ancestor);
        for (_, key) in self.unfinal.split_off(&(ancestor + 1, Key::FIRST)) {
            let heir = returning(key);
            for hash in self.hashes_at(key) {
                let mut was_mined = false;
                let fate = self.amend(&hash, |fate| {
                    fate.used_at = None;
                    was_mined = matches!(fate.state, State::Mined(_)) && heir != Some(hash);
                    if was_mined {
                        fate.state = heir.map_or(State::Dropped(Reason::Reorg), State::Replaced);
                    }
                });
                unmined.extend(fate.filter(|_| was_mined).cloned());
            }
            if heir.is_none() {
                self.close(key);
            }
        }
        unmined
    }

    /// Notes that no block up to `block` can be reorged.
    pub(crate) fn finalize(&mut self, block: u64) {
        self.finalized = self.finalized.max(block);
        while let Some(&(_, key)) = self.unfinal.first().filter(|(at, _)| *at <= self.finalized) {
            self.unfinal.pop_first();
            self.close(key);
        }
        self.trim();
    }

    /// Edits a fate, and sees that the journal hears of it.
    pub(crate) fn amend(&mut self, hash: &TxHash, edit: impl FnOnce(&mut Fate)) -> Option<&Fate> {
        let fate = self.fates.get_mut(hash)?;
        edit(fate);
        self.unsaved.extend(fate.local.then_some(*hash));
        Some(fate)
    }

    /// The locals' fates that have changed since the last call.
    pub(crate) fn take_unsaved(&mut self) -> Vec<Fate> {
        let mut hashes = std::mem::take(&mut self.unsaved);
        hashes.dedup();
        hashes.iter().filter_map(|hash| self.get(hash).cloned()).collect()
    }

    /// Forgets the oldest of what is over the limit and already saved. The journal must hear even of
    /// a fate that is forgotten at once, or the transaction would return at the next start.
    pub(crate) fn trim(&mut self) {
        let sides = if self.unsaved.is_empty() { 0..2 } else { 0..1 };
        for side in sides {
            while self.history[side].len() > self.history_limit
                && let Some((_, hash)) = self.history[side].pop_first()
            {
                self.forget(&hash);
            }
        }
    }

    fn file(&mut self, fate: Fate, closed: bool) {
        if closed || !fate.local {
            self.history[usize::from(fate.local)].insert(fate.serial, fate.hash);
        }
        if let Some(block) = fate.used_at.filter(|block| *block > self.finalized) {
            self.unfinal.insert((block, fate.key));
        }
        self.by_key.insert((fate.key, fate.serial), fate.hash);
        self.fates.insert(fate.hash, Box::new(fate));
    }

    fn use_nonce(&mut self, key: Key, block: u64) {
        for hash in self.hashes_at(key) {
            if self.fates[&hash].used_at.is_none() {
                self.amend(&hash, |fate| fate.used_at = Some(block));
            }
            self.unfinal.extend(self.fates[&hash].used_at.map(|block| (block, key)));
        }
    }

    /// Lets the fates at `key` be forgotten in their turn.
    fn close(&mut self, key: Key) {
        for ((_, serial), hash) in self.by_key.range(serials_of(key)) {
            self.history[usize::from(self.fates[hash].local)].insert(*serial, *hash);
        }
    }

    fn hashes_at(&self, key: Key) -> Vec<TxHash> {
        self.at(key).map(|fate| fate.hash).collect()
    }
}

const fn serials_of(key: Key) -> RangeInclusive<(Key, u64)> {
    (key, 0)..=(key, u64::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    const SENDER: Address = Address::repeat_byte(1);

    fn hash(id: u8) -> TxHash {
        TxHash::repeat_byte(id)
    }

    fn fate(id: u8, nonce: u64, state: State, used_at: Option<u64>) -> Fate {
        let key = Key::new(SENDER, nonce);
        Fate {
            hash: hash(id),
            key,
            to: None,
            state,
            local: true,
            serial: 0,
            used_at,
            deliveries: vec![],
        }
    }

    fn states(ledger: &mut Ledger, ids: &[u8]) -> Vec<Option<State>> {
        ledger.take_unsaved();
        ledger.trim();
        ids.iter().map(|id| ledger.get(&hash(*id)).map(|fate| fate.state)).collect()
    }

    #[test]
    fn a_replaced_transaction_may_be_mined_and_unmined_again() {
        let mut ledger = Ledger::new(10, 0);
        ledger.tell(fate(1, 0, State::Replaced(hash(2)), None));
        ledger.tell(fate(2, 0, State::Dropped(Reason::NonceUsed), Some(5)));
        let mined = Mined { hash: hash(1), sender: SENDER, nonce: 0, block: 5 };
        assert_eq!(ledger.note_mined(&mined).map(|fate| fate.state), Some(State::Mined(5)));
        assert_eq!(ledger.note_mined(&mined), None);

        let unmined = ledger.rewind(4, |_| Some(hash(2)));
        let told: Vec<_> =
            unmined.iter().map(|fate| (fate.hash, fate.state, fate.used_at)).collect();
        assert_eq!(told, [(hash(1), State::Replaced(hash(2)), None)]);
    }

    #[test]
    fn a_locals_fate_outlasts_the_history_limit_until_it_is_final() {
        let mut ledger = Ledger::new(1, 0);
        let (replaced, mined) = (State::Replaced(hash(2)), State::Mined(5));
        ledger.tell(fate(1, 0, replaced, None));
        ledger.tell(fate(2, 0, mined, Some(5)));
        ledger.tell(fate(3, 1, State::Mined(6), Some(6)));
        ledger.finalize(4);
        assert_eq!(states(&mut ledger, &[1, 2]), [Some(replaced), Some(mined)]);

        ledger.finalize(5);
        assert_eq!(states(&mut ledger, &[1, 2, 3]), [None, Some(mined), Some(State::Mined(6))]);
        assert!(ledger.is_final(ledger.get(&hash(2)).unwrap()));
        assert!(!ledger.is_final(ledger.get(&hash(3)).unwrap()));
    }

    #[test]
    fn a_fate_is_saved_before_it_is_forgotten() {
        let mut ledger = Ledger::new(0, 0);
        ledger.tell(fate(1, 0, State::Dropped(Reason::Removed), None));
        assert_eq!(ledger.take_unsaved().len(), 1);
        assert_eq!(states(&mut ledger, &[1]), [None]);
    }

    #[test]
    fn remotes_do_not_push_locals_out_of_the_history() {
        let mut ledger = Ledger::new(1, 0);
        let (removed, evicted) = (State::Dropped(Reason::Removed), State::Dropped(Reason::Evicted));
        ledger.tell(fate(1, 0, removed, None));
        for id in [2, 3] {
            ledger.tell(Fate { local: false, ..fate(id, id.into(), evicted, None) });
        }
        assert_eq!(states(&mut ledger, &[1, 2, 3]), [Some(removed), None, Some(evicted)]);
    }
}
