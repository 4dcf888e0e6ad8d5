//! What a sender attaches to a transaction: a name for its payment, and replacements to hold back.
//!
//! They are part of the [`Tx`], so they go wherever it goes: to a journal, to a replica, and back into
//! the pool after a reorg. They count towards its size, and leave with it when it is replaced.

use std::sync::Arc;

use alloy_primitives::{Address, B256, Keccak256, TxHash, U256};
use borsh::{BorshDeserialize, BorshSerialize};

use crate::{Config, Refusal, Tx};

/// The most bytes that a transaction's bumps and blobs may come to, so that one write to etcd holds them.
const MAX_BUMP_BYTES: usize = 1 << 20;

/// A sender's name for one payment.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, BorshSerialize, BorshDeserialize)]
#[allow(missing_docs)]
pub struct Reference {
    pub sender: Address,
    /// The name of the API key that it came with.
    pub owner: Option<String>,
    pub text: String,
}

/// What all versions of a named payment share.
#[derive(Clone, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
#[allow(missing_docs)]
pub struct Payment {
    pub reference: Reference,
    /// The hash of its first version.
    pub first: TxHash,
    /// See [`content_digest`].
    pub content: B256,
}

/// The part of a transaction's terms that is still remembered once it has left the pool.
#[derive(Clone, Debug, Default, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub struct Label {
    /// The payment that it makes, or cancels.
    pub payment: Option<Box<Payment>>,
    /// Whether it is a last bump that pays the sender itself instead.
    pub cancels: bool,
}

impl Label {
    /// The label of a plain transaction.
    pub const NONE: Self = Self { payment: None, cancels: false };

    /// The named payment that the transaction makes if it is mined.
    pub fn pays(&self) -> Option<&Payment> {
        self.payment.as_deref().filter(|_| !self.cancels)
    }

    /// The text of that payment's reference.
    pub fn reference(&self) -> Option<&str> {
        self.pays().map(|payment| &*payment.reference.text)
    }
}

/// All that is attached to a transaction.
#[derive(Clone, Default)]
#[allow(missing_docs)]
pub struct Terms {
    pub label: Label,
    /// The replacements that are still held back, cheapest first.
    pub bumps: Vec<Arc<Tx>>,
    /// How many blocks must pass it over before the next bump is released.
    pub bump_after: u64,
}

/// Leaves out the bumps, which no log may show.
impl std::fmt::Debug for Terms {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Terms").field("label", &self.label).finish_non_exhaustive()
    }
}

/// What two transactions have in common if they make the same payment.
pub fn content_digest(to: Option<Address>, value: U256, data: &[u8]) -> B256 {
    let mut digest = Keccak256::new();
    digest.update([u8::from(to.is_some())]);
    digest.update(to.unwrap_or_default());
    digest.update(value.to_be_bytes::<32>());
    digest.update(data);
    digest.finalize()
}

impl Tx {
    /// The same transaction with these terms in place of its own.
    #[must_use]
    pub fn with_terms(mut self, terms: Terms) -> Self {
        let is_plain = terms.bumps.is_empty() && terms.label == Label::NONE;
        if !is_plain || self.extras.is_some() {
            self.extras.get_or_insert_default().terms = (!is_plain).then_some(terms);
        }
        self
    }

    /// `None` for a plain transaction.
    pub fn terms(&self) -> Option<&Terms> {
        self.extras.as_ref()?.terms.as_ref()
    }

    /// Its reference, and whether it is a cancellation.
    pub fn label(&self) -> &Label {
        self.terms().map_or(&Label::NONE, |terms| &terms.label)
    }

    /// The replacements that it holds back, cheapest first.
    pub fn bumps(&self) -> &[Arc<Self>] {
        self.terms().map_or(&[], |terms| &terms.bumps)
    }

    /// Its bumps without the one that cancels, if there is one.
    pub fn paying_bumps(&self) -> &[Arc<Self>] {
        match self.bumps() {
            [paying @ .., last] if !last.pays_like(self) => paying,
            all => all,
        }
    }

    /// The bump at `index` as it enters the pool: with this one's payment, and holding the dearer bumps.
    pub fn release(&self, index: usize) -> Option<Self> {
        let Terms { label, bumps, bump_after } = self.terms()?;
        let (bump, dearer) = bumps.get(index..)?.split_first()?;
        let label = Label { cancels: !bump.pays_like(self), ..label.clone() };
        let terms = Terms { label, bumps: dearer.to_vec(), bump_after: *bump_after };
        Some(Self::clone(bump).with_terms(terms))
    }

    /// Its [`content_digest`].
    pub fn content(&self) -> B256 {
        content_digest(self.to(), self.value(), self.input())
    }

    fn pays_like(&self, other: &Self) -> bool {
        (self.to(), self.value(), self.input()) == (other.to(), other.value(), other.input())
    }
}

impl Config {
    /// Checks that each of `bumps` replaces the one before, and makes the payment of `tx` or, as the last,
    /// cancels it.
    pub fn check_bumps(&self, tx: &Tx, bumps: &[Arc<Tx>]) -> Result<(), Refusal> {
        let (mut previous, mut bytes) = (tx, tx.blob_bytes());
        for (index, bump) in bumps.iter().enumerate() {
            let min = self.replacement_bid(previous);
            let cancels = index + 1 == bumps.len()
                && bump.to() == Some(tx.sender())
                && bump.input().is_empty();
            bytes += bump.size();
            let cause = if bump.key() != tx.key() {
                "its sender or its nonce is not that of raw".into()
            } else if !bump.pays_like(tx) && !cancels {
                "its recipient, value or data is not that of raw; only the last bump may differ, as a \
                 transfer to the sender itself"
                    .into()
            } else if bump.blob_hashes() != tx.blob_hashes() {
                "its blobs are not those of raw".into()
            } else if !min.is_met_by(bump) {
                let blob = min.blob_fee_cap.map(|cap| format!(", a blob fee cap of {cap}"));
                format!(
                    "to replace the one before, it needs a fee cap of {}{} and a tip of {}",
                    min.fee_cap,
                    blob.unwrap_or_default(),
                    min.tip
                )
            } else if bytes > MAX_BUMP_BYTES {
                "with it the bumps and blobs exceed 1 MiB; send fewer".into()
            } else {
                previous = bump;
                continue;
            };
            return Err(Refusal::InvalidBump { index, cause });
        }
        Ok(())
    }
}

impl crate::Bid {
    /// Whether `tx` offers at least these prices.
    pub fn is_met_by(&self, tx: &Tx) -> bool {
        tx.fee_cap() >= self.fee_cap
            && tx.tip() >= self.tip
            && tx.blob_fee_cap() >= self.blob_fee_cap
    }
}
