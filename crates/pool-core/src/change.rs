//! What an operation did, as values. Journals, events, metrics and relays all feed on this stream,
//! and replaying it rebuilds the pool's contents.

use std::sync::Arc;

use alloy_primitives::TxHash;
use borsh::{BorshDeserialize, BorshSerialize};

use crate::Tx;

/// How a transaction reached the pool. The discriminants are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub enum Origin {
    /// A client sent it.
    Rpc,
    /// It was seen in another node's pool.
    Mirror,
}

/// How a transaction asks for admission.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Via {
    /// Where it comes from.
    pub origin: Origin,
    /// Whether it makes its sender local, whatever the pool's settings say.
    pub makes_local: bool,
}

impl Via {
    /// From a client whose senders are local.
    pub const LOCAL: Self = Self { origin: Origin::Rpc, makes_local: true };
}

impl From<Origin> for Via {
    fn from(origin: Origin) -> Self {
        Self { origin, makes_local: false }
    }
}

/// Why a transaction waits, or why it left. The discriminants are stored: add at the end only.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    BorshSerialize,
    BorshDeserialize,
    serde::Serialize,
    strum::IntoStaticStr,
    strum::VariantNames,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Reason {
    /// A lower nonce is missing.
    NonceGap,
    /// Its fee cap is under the next block's base fee.
    FeeBelowBaseFee,
    /// Its blob fee cap is under the next block's blob base fee.
    FeeBelowBlobFee,
    /// The balance does not cover it together with the lower nonces.
    InsufficientFunds,
    /// Its gas, or that of a lower nonce, does not fit in a block.
    ExceedsBlockGasLimit,
    /// Its gas, or that of a lower nonce, is over the fork's cap for one transaction.
    ExceedsGasCap,
    /// Another rule of the fork in force bars it or a lower nonce.
    BarredByFork,
    /// Another transaction or an authorization used its nonce on chain.
    NonceUsed,
    /// It made room for one that pays more.
    Evicted,
    /// Its sender held more than its share of the pending slots.
    AccountSlots,
    /// Its sender's queue, or the whole queue, was over its limit.
    QueueFull,
    /// It waited for longer than its lifetime.
    Expired,
    /// The price floor rose above its tip.
    BelowPriceLimit,
    /// An operator removed it.
    Removed,
    /// The block that held it left the chain.
    Reorg,
    /// Its nonce is used on chain, and no node has yet said by which transaction.
    OutcomeUnknown,
    /// It, or a lower nonce, is minable, and blocks have left it out for too long.
    PassedOver,
}

impl Reason {
    /// The reason's name on the wire, such as `nonce-gap`.
    pub fn name(self) -> &'static str {
        self.into()
    }
}

/// Where a transaction stands. The discriminants are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub enum State {
    /// Pooled, outside the sender's pending run.
    Queued(Reason),
    /// Pooled, in the gapless run from the account's nonce that its balance covers.
    Pending,
    /// In the block of this number.
    Mined(u64),
    /// Outbid by the transaction of this hash.
    Replaced(TxHash),
    /// Gone for another reason.
    Dropped(Reason),
}

impl State {
    /// Whether the transaction is in the pool.
    pub const fn is_pooled(&self) -> bool {
        matches!(self, Self::Queued(_) | Self::Pending)
    }

    /// Why it is queued or was dropped.
    pub const fn reason(&self) -> Option<Reason> {
        match self {
            Self::Queued(reason) | Self::Dropped(reason) => Some(*reason),
            _ => None,
        }
    }
}

/// What happened to a transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// It was admitted.
    Arrived,
    /// It came back after a reorg.
    Returned,
    /// It went from pending to queued, or the other way.
    Moved,
    /// Its state is the same, but it became local or a client sent what had been mirrored.
    Adopted,
    /// It is no longer pooled.
    Left,
}

/// One step of one transaction.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    /// The transaction and its standing after the step.
    pub subject: Saved,
    /// What happened.
    pub step: Step,
    /// Where that left it.
    pub state: State,
}

/// The changes of one operation. A sender's transactions become pending in nonce order.
pub type Changes = Vec<Change>;

/// A transaction with all that is needed to put it back into a pool.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Saved {
    /// The transaction.
    pub tx: Arc<Tx>,
    /// How it came.
    pub origin: Origin,
    /// Whether its sender is local.
    pub local: bool,
}
