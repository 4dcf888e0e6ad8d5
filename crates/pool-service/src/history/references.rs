//! Keeps the outcomes of named payments, whatever other traffic there is, until a day after finality.
//!
//! This is only an index. What is true of a payment is read from the labels of the transactions at its
//! nonce, which are journalled and replicated with them.

use std::collections::{BTreeMap, BTreeSet};

use alloy_primitives::{Address, TxHash};
use pool_core::{Key, Label, Reference};

use super::History;
use super::outcome::{Class, Outcome, Retention};

/// How long a reference outlasts its nonce's finality, in seconds.
pub const REFERENCE_LIFETIME: u64 = 24 * 60 * 60;
/// Bounds how long ageing holds the lock.
const AGED_AT_ONCE: usize = 1024;

#[derive(Debug, Default)]
pub(crate) struct References {
    /// The nonce of each reference's newest payment. One is used again only at a higher nonce.
    nonces: BTreeMap<Reference, u64>,
    /// The final outcomes by the time until which they are kept, and their serials.
    by_expiry: BTreeMap<(u64, u64), TxHash>,
    /// How many outcomes of each class are kept for a reference.
    counts: [usize; 3],
    /// Versions that have lost their nonce, to a transaction that may be another version.
    losers: BTreeSet<TxHash>,
}

impl References {
    /// The key of the newest payment that `reference` has named.
    pub(crate) fn key_of(&self, reference: &Reference) -> Option<Key> {
        self.nonces.get(reference).map(|nonce| Key::new(reference.sender, *nonce))
    }

    pub(crate) fn has_sender(&self, sender: Address) -> bool {
        let lowest = Reference { sender, owner: None, text: String::new() };
        self.nonces.range(lowest..).next().is_some_and(|(first, _)| first.sender == sender)
    }

    pub(crate) const fn count(&self, class: Class) -> usize {
        self.counts[class as usize]
    }

    pub(super) fn note(&mut self, label: &Label, nonce: u64) {
        let Some(payment) = &label.payment else { return };
        match self.nonces.get_mut(&payment.reference) {
            Some(newest) => *newest = nonce.max(*newest),
            None => _ = self.nonces.insert(payment.reference.clone(), nonce),
        }
    }

    /// Adds an outcome that has a payment, or takes it out.
    pub(super) fn index(&mut self, outcome: &Outcome, add: bool) {
        let place = (outcome.kept_until, outcome.serial);
        if !add {
            self.counts[outcome.class as usize] -= 1;
            self.by_expiry.remove(&place);
            self.losers.remove(&outcome.hash);
            return;
        }
        self.counts[outcome.class as usize] += 1;
        self.note(&outcome.label, outcome.key.nonce);
        // A settled outcome whose nonce is used at all is used in a final block.
        if outcome.retention == Retention::Settled && outcome.used_at.is_some() {
            self.by_expiry.insert(place, outcome.hash);
        }
        if outcome.timeline.nonce_used_by.is_some() {
            self.losers.insert(outcome.hash);
        }
    }
}

impl History {
    pub(crate) const fn references(&self) -> &References {
        &self.references
    }

    /// Notes the label of a transaction that is pooled with `nonce`.
    pub(crate) fn note_label(&mut self, label: &Label, nonce: u64) {
        self.references.note(label, nonce);
    }

    /// Gives `label` to the outcome of `hash`, if there is one that has none.
    pub(crate) fn add_label(&mut self, hash: &TxHash, label: &Label) {
        if self.get(hash).is_some_and(|outcome| outcome.label == Label::NONE) {
            self.amend(hash, |outcome| outcome.label = label.clone());
        }
    }

    /// Takes an outcome from another replica or from an export, unless its transaction is known.
    pub(crate) fn adopt(&mut self, outcome: Outcome) {
        match self.get(&outcome.hash) {
            Some(_) => self.add_label(&outcome.hash, &outcome.label),
            None => {
                let hash = outcome.hash;
                // Its body is not kept here, and this replica's feed has yet to tell of it.
                self.record(Outcome {
                    kept_bytes: 0,
                    kept_blob_bytes: 0,
                    has_final_event: false,
                    ..outcome
                });
                self.refile(&hash, Some(false), |_| ());
            }
        }
    }

    /// The references of which a version has lost its nonce since the last call.
    pub(crate) fn take_losers(&mut self) -> BTreeSet<Reference> {
        let hashes = std::mem::take(&mut self.references.losers);
        let payments = hashes.iter().filter_map(|hash| self.get(hash)?.label.pays());
        payments.map(|payment| payment.reference.clone()).collect()
    }

    /// Starts the day of the references that have become final, and lets go of those whose day is over.
    /// `now` is in Unix seconds. Returns whether there may be more to do.
    pub(crate) fn age_references(&mut self, now: u64) -> bool {
        let due = self.references.by_expiry.range(..(now, 0)).take(AGED_AT_ONCE);
        let due: Vec<_> = due.map(|((until, _), hash)| (*until, *hash)).collect();
        for &(until, hash) in &due {
            let mut expired = None;
            self.amend(&hash, |outcome| match until {
                0 => outcome.kept_until = now + REFERENCE_LIFETIME,
                _ => expired = outcome.label.payment.take().map(|it| (outcome.key, it.reference)),
            });
            let Some((key, reference)) = expired else { continue };
            let is_named = |it: &Outcome| {
                it.label.payment.as_ref().is_some_and(|other| other.reference == reference)
            };
            if self.references.key_of(&reference) == Some(key) && !self.at(key).any(is_named) {
                self.references.nonces.remove(&reference);
            }
        }
        due.len() == AGED_AT_ONCE
    }
}
