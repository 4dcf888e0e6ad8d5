//! Replies about the pool as a whole.

use std::collections::BTreeMap;

use alloy_primitives::{Address, Bytes, TxHash, U64, U128};
use alloy_rpc_types_eth::Transaction;
use serde::{Deserialize, Serialize};

use super::arguments::PageCursor;
use super::status::{Name, StateName};

/// Something of the pending transactions, and the same of the queued ones.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sections<T> {
    pub pending: T,
    pub queued: T,
}

pub type Counts = Sections<U64>;
/// On the wire the nonces are decimal.
pub type ByNonce<T> = BTreeMap<u64, T>;
/// On the wire the addresses are checksummed.
pub type BySender<T> = BTreeMap<Address, ByNonce<T>>;

/// A part of the answer to a query. It may be short, or empty, before the end.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Page {
    pub transactions: Vec<Listed>,
    /// `None` on the last page.
    pub next: Option<PageCursor>,
}

/// A transaction in the form that the query asked for.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Listed {
    Hash(TxHash),
    Raw(Bytes),
    Detailed(Box<Detailed>),
    Whole(Box<Transaction>),
}

/// A pooled transaction, with where it stands.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Detailed {
    pub state: StateName,
    /// Why it is queued, or which fee it does not meet.
    pub reason: Option<Name>,
    pub received_at: Option<U64>,
    pub transaction: Transaction,
}

/// The service at a glance.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Health {
    pub ready: bool,
    /// Why it is not ready.
    pub cause: Option<String>,
    pub chain_id: U64,
    pub fork: String,
    pub block_number: U64,
    pub base_fee: U128,
    pub catching_up: Option<CatchUp>,
    pub pending: U64,
    pub queued: U64,
    pub senders: U64,
    pub bytes: U64,
    pub upstreams: Vec<UpstreamHealth>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CatchUp {
    pub starting_block: U64,
    pub highest_block: U64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct UpstreamHealth {
    pub upstream: String,
    pub up: bool,
    pub block_number: Option<U64>,
    pub error: Option<String>,
}

/// The reply to `eth_syncing`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Syncing {
    /// Always `false`.
    No(bool),
    Yes(SyncProgress),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SyncProgress {
    pub current_block: U64,
    pub highest_block: U64,
    pub starting_block: U64,
}

/// What an operator's command removed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Removals {
    pub removed: Vec<Removal>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Removal {
    pub hash: TxHash,
    /// Whether a node may have it, so that it may still be mined.
    pub relayed: bool,
}
