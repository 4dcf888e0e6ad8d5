//! Replies that say where a transaction stands, why an account is stuck, and why a call failed.

use std::borrow::Cow;
use std::fmt;

use alloy_primitives::{Address, TxHash, U64, U128, U256, Uint};
use jsonrpsee::types::error::CALL_EXECUTION_FAILED_CODE;
use jsonrpsee::types::{ErrorObject, ErrorObjectOwned};
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

/// A word for programs, such as a reason. It stays text, since a newer server may know more of them.
pub type Name = Cow<'static, str>;
/// An amount that is wide enough for any sum of costs.
pub type Wei = Uint<320, 5>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum StateName {
    #[default]
    Queued,
    Pending,
    Mined,
    Replaced,
    Dropped,
}

impl fmt::Display for StateName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// What a status and an event have in common.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TxState {
    pub hash: TxHash,
    pub from: Address,
    pub nonce: U64,
    pub state: StateName,
    /// Why it waits, or was dropped.
    pub reason: Option<Name>,
    pub replaced_by: Option<TxHash>,
    pub block_number: Option<U64>,
    /// In Unix seconds.
    pub received_at: Option<U64>,
    /// The time of its block.
    pub mined_at: Option<U64>,
    /// The status of its receipt.
    pub success: Option<bool>,
    /// The other transaction that used its nonce.
    pub nonce_used_by: Option<TxHash>,
    /// The name of the payment that it makes.
    pub reference: Option<String>,
    /// Set on the bump that cancels a payment, and in the status of each version that has lost to it.
    pub cancelled: Option<bool>,
}

/// Where a transaction stands, or what became of it.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TxStatus {
    #[serde(flatten)]
    pub state: TxState,
    /// Its recipient, which is remembered when its body is not.
    pub to: Option<Address>,
    /// Whether its nonce is used in a final block, so that the state will never change.
    #[serde(rename = "final")]
    pub is_final: bool,
    /// Its own block and those after it, or zero if it is not mined.
    #[serde(default)]
    pub confirmations: U64,
    pub missing_nonce: Option<U64>,
    pub deliveries: Vec<Delivery>,
}

/// One change of a transaction's state.
#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Event {
    #[serde(flatten)]
    pub state: TxState,
    /// Set on the one event that says that the state will never change.
    #[serde(rename = "final")]
    pub is_final: Option<bool>,
    /// The same on every replica, and new when a transaction is mined again.
    #[serde(default)]
    pub id: alloy_primitives::B128,
    /// Pass it as `after` to resume behind this event.
    pub cursor: String,
    pub transaction: Option<serde_json::Value>,
}

/// What an upstream last answered when it was sent a transaction.
#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Delivery {
    pub upstream: String,
    pub outcome: Name,
    pub error: Option<String>,
    pub timestamp: U64,
}

/// An account, and what keeps its transactions out of the next block.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AccountStatus {
    pub address: Address,
    pub local: bool,
    pub delegated: bool,
    pub nonce: U64,
    pub pending_nonce: U64,
    pub pending: U64,
    pub queued: U64,
    pub gaps: Vec<Gap>,
    pub balance: U256,
    pub pooled_cost: Wei,
    pub base_fee: U128,
    pub blocker: Option<Blocker>,
    #[serde(default)]
    pub obstacles: Vec<Blocker>,
    pub replacement: Option<Replacement>,
    pub suggested: Option<Suggested>,
}

/// Missing nonces, both ends included.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Gap {
    pub from: U64,
    pub to: U64,
}

/// One thing that keeps a nonce, and those above it, out of the next block.
#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Blocker {
    pub reason: Name,
    pub nonce: U64,
    pub hash: Option<TxHash>,
    pub shortfall: Option<Wei>,
    pub delivery: Option<Delivery>,
    /// The cause and the way out, for people.
    pub message: String,
}

/// The least fees that replace a transaction and meet the next block's.
#[skip_serializing_none]
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Replacement {
    pub nonce: U64,
    pub hash: TxHash,
    pub min_fee_cap: U128,
    pub min_tip: U128,
    pub min_blob_fee_cap: Option<U128>,
}

/// Fees that are likely to get a nonce into a block: they also meet the node's going tip and floor.
#[skip_serializing_none]
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Suggested {
    pub nonce: U64,
    pub max_fee_per_gas: U128,
    pub max_priority_fee_per_gas: U128,
    pub max_fee_per_blob_gas: Option<U128>,
}

/// An error's `data`: its reason, and what would have worked.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ErrorData {
    pub reason: Name,
    pub hash: Option<TxHash>,
    pub replaced_by: Option<TxHash>,
    /// With `block_number`, for bytes that were themselves mined.
    pub state: Option<StateName>,
    pub block_number: Option<U64>,
    pub next_nonce: Option<U64>,
    pub min_fee_cap: Option<U128>,
    pub min_tip: Option<U128>,
    pub min_blob_fee_cap: Option<U128>,
    pub shortfall: Option<Wei>,
    pub min_gas: Option<U64>,
    pub max_gas: Option<U64>,
    pub max_size: Option<U64>,
    pub chain_id: Option<U64>,
}

impl ErrorData {
    pub fn new(reason: &'static str) -> Self {
        Self { reason: reason.into(), ..Self::default() }
    }

    /// The `data` of `error`, if it has this shape.
    pub fn of(error: &ErrorObject<'_>) -> Option<Self> {
        serde_json::from_str(error.data()?.get()).ok()
    }

    /// An error with code -32000: the call was refused.
    pub fn error(self, message: impl Into<String>) -> ErrorObjectOwned {
        ErrorObject::owned(CALL_EXECUTION_FAILED_CODE, message, Some(self))
    }
}
