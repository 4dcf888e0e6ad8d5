//! Picks the outcomes whose final event is due. Each has one, and stores that it has had it.
//!
//! The event waits for the receipt of a mined transaction, since a ledger needs to know whether it
//! succeeded; but no longer than the lookups go on, or the outcome is remembered.

use alloy_primitives::TxHash;
use pool_core::Key;

use super::History;

/// What has become final.
#[derive(Debug, Default)]
pub(crate) struct NewlyFinal {
    /// These are now marked as announced, and the caller announces them.
    pub(crate) due: Vec<TxHash>,
    /// These nonces need a lookup first.
    pub(crate) lacking_receipts: Vec<Key>,
}

impl History {
    /// Lets the final events at `key` go without their receipts.
    pub(crate) fn give_up_receipts(&mut self, key: Key) {
        let hashes = self.hashes_at(key);
        self.final_candidates.extend(hashes.into_iter().map(|hash| (hash, false)));
    }

    /// To be called before [`Self::take_unsaved`], which forgets outcomes.
    pub(crate) fn take_newly_final(&mut self) -> NewlyFinal {
        let mut candidates = std::mem::take(&mut self.final_candidates);
        for class in &self.forgettable {
            let leaving = class.values().take(class.len().saturating_sub(self.limit));
            candidates.extend(leaving.map(|hash| (*hash, false)));
        }
        let mut newly = NewlyFinal::default();
        for (hash, may_wait) in candidates {
            let Some(outcome) = self.outcomes.get_mut(&hash) else { continue };
            if !outcome.owes_final_event(self.finalized) {
                continue;
            }
            if may_wait && outcome.lacks_receipt() {
                newly.lacking_receipts.push(outcome.key);
                continue;
            }
            outcome.has_final_event = true;
            self.unsaved.extend(outcome.class.is_journalled().then_some(hash));
            newly.due.push(hash);
        }
        newly
    }
}
