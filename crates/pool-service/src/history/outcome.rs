//! What is remembered of a transaction that has left the pool.

use alloy_primitives::{Address, B256, TxHash};
use borsh::{BorshDeserialize, BorshSerialize};
use pool_core::{Key, Label, Origin, Reason, Saved, State};
use state_adapter::Inclusion;

use crate::deliveries::Delivery;

/// Roughly what an outcome takes, in memory and on disk.
pub(crate) const OUTCOME_SIZE: usize = 512;

/// What the service owes a transaction. The discriminants are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub(crate) enum Class {
    /// Seen in a node's pool. Nobody was promised anything, so it is not journalled.
    Mirrored,
    /// Sent by a client, and may be evicted.
    Remote,
    Local,
}

impl Class {
    pub(crate) const fn of(saved: &Saved) -> Self {
        match (saved.local, saved.origin) {
            (true, _) => Self::Local,
            (false, Origin::Rpc) => Self::Remote,
            (false, Origin::Mirror) => Self::Mirrored,
        }
    }

    pub(crate) fn is_journalled(self) -> bool {
        self != Self::Mirrored
    }
}

/// The times and results in a transaction's story, each as far as it is known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub struct Timeline {
    /// In Unix seconds.
    pub received_at: Option<u64>,
    /// The time of its block.
    pub mined_at: Option<u64>,
    /// The status of its receipt.
    pub success: Option<bool>,
    /// The other transaction that used its nonce.
    pub nonce_used_by: Option<TxHash>,
    /// The block that last used its nonce, even if that has left the chain since.
    pub(crate) block_hash: Option<B256>,
}

/// How the chain used a nonce.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum NonceUse {
    /// This transaction, ours or not, was mined with it.
    By(TxHash, Inclusion),
    /// By `block`, it was used by an authorization, or by a transaction that is not one of ours.
    Elsewhere { block: u64, rival: Option<TxHash> },
    /// Between the blocks `after` and `block` it was used, and it is not known by what.
    Unknown { after: u64, block: u64 },
}

impl NonceUse {
    pub(crate) const fn block(&self) -> u64 {
        match *self {
            Self::By(_, Inclusion { block, .. })
            | Self::Elsewhere { block, .. }
            | Self::Unknown { block, .. } => block,
        }
    }
}

/// Why an outcome is kept.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Retention {
    /// Another version holds its nonce in the pool, and nodes may still mine this one.
    #[default]
    NonceOpen,
    /// Its nonce is used in a block that is not final.
    Unfinal,
    /// It is only history, and is forgotten in its turn.
    Settled,
}

/// The last known state of a transaction that is not pooled.
#[derive(Clone, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub(crate) struct Outcome {
    pub(crate) hash: TxHash,
    pub(crate) key: Key,
    pub(crate) to: Option<Address>,
    /// `Pending` while its nonce is used and it is not known whether by itself.
    pub(crate) state: State,
    pub(crate) class: Class,
    /// The order in which outcomes were recorded.
    pub(crate) serial: u64,
    /// The block by which its nonce was used, by itself or otherwise.
    pub(crate) used_at: Option<u64>,
    /// Set while it is not known what used its nonce: the last block at which that was unused.
    pub(crate) unknown_after: Option<u64>,
    pub(crate) timeline: Timeline,
    pub(crate) deliveries: Vec<Delivery>,
    /// The bytes of its body and of its blobs that are kept on disk in case of a reorg.
    pub(crate) kept_bytes: u32,
    pub(crate) kept_blob_bytes: u32,
    pub(crate) has_final_event: bool,
    pub(crate) label: Label,
    /// The Unix time until which its reference is kept, or zero until that is final.
    pub(crate) kept_until: u64,
    #[borsh(skip)]
    pub(crate) retention: Retention,
}

impl Outcome {
    /// The outcome of a transaction that is known only by its hash.
    pub(crate) fn new(hash: TxHash, key: Key, state: State, class: Class) -> Self {
        Self {
            hash,
            key,
            to: None,
            state,
            class,
            serial: 0,
            used_at: None,
            unknown_after: None,
            timeline: Timeline::default(),
            deliveries: Vec::new(),
            kept_bytes: 0,
            kept_blob_bytes: 0,
            has_final_event: false,
            label: Label::NONE,
            kept_until: 0,
            retention: Retention::default(),
        }
    }

    pub(crate) fn of(saved: &Saved, state: State) -> Self {
        let tx = &saved.tx;
        Self {
            to: tx.to(),
            label: tx.label().clone(),
            timeline: Timeline { received_at: tx.received_at(), ..Timeline::default() },
            ..Self::new(tx.hash(), tx.key(), state, Class::of(saved))
        }
    }

    pub(crate) const fn is_mined(&self) -> bool {
        matches!(self.state, State::Mined(_))
    }

    /// Whether it held its nonce in the pool until the chain used that.
    pub(crate) const fn held_its_nonce(&self) -> bool {
        matches!(self.state, State::Pending | State::Mined(_) | State::Dropped(Reason::NonceUsed))
    }

    pub(crate) fn is_final(&self, finalized: u64) -> bool {
        self.unknown_after.is_none() && self.used_at.is_some_and(|block| block <= finalized)
    }

    pub(crate) fn owes_final_event(&self, finalized: u64) -> bool {
        !self.has_final_event && self.is_final(finalized)
    }

    /// Why it was dropped, or why it has no final state yet.
    pub(crate) fn reason(&self) -> Option<Reason> {
        self.state.reason().or(self.state.is_pooled().then_some(Reason::OutcomeUnknown))
    }

    /// Whether a receipt would tell more: what used its nonce, or whether a client's own succeeded.
    pub(crate) fn lacks_receipt(&self) -> bool {
        let lacks_status = self.is_mined() && self.timeline.success.is_none();
        self.unknown_after.is_some() || (lacks_status && self.class.is_journalled())
    }

    /// What its nonce's use means for the `other` version, which was in no block up to `after`.
    pub(crate) fn nonce_use(&self, other: TxHash, after: u64) -> Option<NonceUse> {
        let Timeline { mined_at: timestamp, success, block_hash, nonce_used_by: rival, .. } =
            self.timeline;
        let block = self.used_at?;
        Some(if self.is_mined() {
            NonceUse::By(self.hash, Inclusion { block, block_hash, timestamp, success })
        } else if rival.is_some_and(|rival| rival != other) {
            NonceUse::Elsewhere { block, rival }
        } else {
            // The other version may be just what used it, and in an earlier block.
            NonceUse::Unknown { after: after.min(block.saturating_sub(1)), block }
        })
    }

    /// Takes in how its nonce was used. What is known is never replaced by what is less.
    pub(crate) fn use_nonce(&mut self, used: NonceUse) {
        let is_known = self.used_at.is_some() && self.unknown_after.is_none();
        let rival = match used {
            NonceUse::By(hash, inclusion) if hash == self.hash => {
                self.state = State::Mined(inclusion.block);
                self.timeline.mined_at = inclusion.timestamp.or(self.timeline.mined_at);
                self.timeline.success = inclusion.success.or(self.timeline.success);
                None
            }
            NonceUse::By(rival, _) => Some(rival),
            _ if is_known => return,
            // Only a receipt can tell in which block.
            NonceUse::Elsewhere { rival: Some(rival), .. } if rival == self.hash => return,
            NonceUse::Elsewhere { rival, .. } => rival,
            NonceUse::Unknown { after, block } => {
                self.unknown_after = Some(self.unknown_after.map_or(after, |old| old.min(after)));
                self.used_at.get_or_insert(block);
                return;
            }
        };
        if self.held_its_nonce() && !matches!(used, NonceUse::By(hash, _) if hash == self.hash) {
            self.state = State::Dropped(Reason::NonceUsed);
            (self.timeline.mined_at, self.timeline.success) = (None, None);
        }
        (self.used_at, self.unknown_after) = (Some(used.block()), None);
        self.timeline.nonce_used_by = rival;
        self.timeline.block_hash = match used {
            NonceUse::By(_, inclusion) => inclusion.block_hash,
            _ => None,
        };
    }

    /// Forgets the use of its nonce, whose block has left the chain.
    pub(crate) fn unuse_nonce(&mut self) {
        (self.used_at, self.unknown_after) = (None, None);
        (self.kept_bytes, self.kept_blob_bytes, self.kept_until) = (0, 0, 0);
        self.has_final_event = false;
        let Timeline { received_at, block_hash, .. } = self.timeline;
        self.timeline = Timeline { received_at, block_hash, ..Timeline::default() };
    }
}
