//! A set of hashes that forgets its oldest.

use alloy_primitives::TxHash;
use alloy_primitives::map::B256Set;

/// A hash is remembered for one to two times this many further ones.
const GENERATION: usize = 32_768;

#[derive(Default)]
pub(super) struct Seen([B256Set; 2]);

impl Seen {
    /// Returns whether `hash` is new.
    pub(super) fn insert(&mut self, hash: TxHash) -> bool {
        if self.0[0].len() >= GENERATION {
            self.age();
        }
        let [new, old] = &mut self.0;
        !old.contains(&hash) && new.insert(hash)
    }

    /// Forgets the older generation, and begins a new one.
    pub(super) fn age(&mut self) {
        self.0[1] = std::mem::take(&mut self.0[0]);
    }

    pub(super) fn contains(&self, hash: &TxHash) -> bool {
        self.0.iter().any(|generation| generation.contains(hash))
    }

    pub(super) fn remove(&mut self, hash: &TxHash) {
        self.0.iter_mut().for_each(|generation| _ = generation.remove(hash));
    }
}
