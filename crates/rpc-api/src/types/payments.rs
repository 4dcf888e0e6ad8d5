//! A send with terms, and the lines of an export.

use alloy_primitives::{Address, B256, Bytes, TxHash, U64};
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::arguments::RawTransaction;

/// The argument of `txpool_send`.
#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct SendRequest {
    pub raw: RawTransaction,
    /// Names the payment, so that a repeat cannot make it twice.
    pub reference: Option<String>,
    /// `false` refuses a nonce that is taken.
    pub replace: Option<bool>,
    /// Replacements to hold back, cheapest first.
    pub bumps: Option<Vec<RawTransaction>>,
    /// How many blocks must pass a version over before the next is released.
    pub bump_after: Option<U64>,
}

/// A pooled transaction that has a reference or bumps.
#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ExportedSend {
    pub raw: RawTransaction,
    pub reference: Option<String>,
    /// The name of the API key that the reference belongs to.
    pub key: Option<String>,
    /// The payment's first version, if that is another.
    pub first: Option<TxHash>,
    pub replace: Option<bool>,
    pub bumps: Option<Vec<RawTransaction>>,
    pub bump_after: Option<U64>,
}

impl From<ExportedSend> for SendRequest {
    fn from(ExportedSend { raw, reference, replace, bumps, bump_after, .. }: ExportedSend) -> Self {
        Self { raw, reference, replace, bumps, bump_after }
    }
}

/// A version of a named payment, or its cancellation, that has left the pool.
#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ExportedVersion {
    pub hash: TxHash,
    pub from: Address,
    pub nonce: U64,
    pub reference: String,
    pub key: Option<String>,
    pub first: TxHash,
    /// A digest of the payment's recipient, value and data.
    pub content: B256,
    pub cancelled: Option<bool>,
    pub replaced_by: Option<TxHash>,
    /// The transaction that used the nonce, which may be this one, and its block.
    pub winner: Option<TxHash>,
    pub block_number: Option<U64>,
}

/// One line of an export.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged, expecting = "expected a line of an export")]
pub enum ExportLine {
    Plain(RawTransaction),
    Send(ExportedSend),
    Version(ExportedVersion),
}

/// A page of an export. One that is not the last may be empty.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ExportPage {
    pub lines: Vec<ExportLine>,
    /// Pass it as the cursor of the next page. `None` on the last.
    pub next: Option<Bytes>,
}
