//! What clients pass.

use std::borrow::Cow;

use alloy_primitives::map::AddressSet;
use alloy_primitives::{Address, FixedBytes, U64, U128, hex};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_with::skip_serializing_none;

use super::status::StateName;
use crate::params;

/// A signed transaction's bytes, decoded straight from the request's text.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Text")]
pub struct RawTransaction(#[serde(serialize_with = "hex::serialize")] pub Vec<u8>);

impl RawTransaction {
    /// Reads the `params` of a send. `None` if they are faulty.
    pub fn from_params(params: Option<&RawValue>) -> Option<Self> {
        // As every client writes it. What decodes as hex holds no quote or escape, so needs no scan.
        let text = params?.get().strip_prefix("[\"").and_then(|text| text.strip_suffix("\"]"));
        match text.filter(|text| text.starts_with("0x")).map(hex::decode) {
            Some(Ok(raw)) => Some(Self(raw)),
            _ => params::parse(params).ok().map(|(raw,)| raw),
        }
    }
}

#[derive(Deserialize)]
#[serde(transparent)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

impl TryFrom<Text<'_>> for RawTransaction {
    type Error = String;

    fn try_from(Text(text): Text) -> Result<Self, String> {
        if !text.is_empty() && !text.starts_with("0x") && !text.starts_with("0X") {
            return Err("hex string without 0x prefix".into());
        }
        hex::decode(&*text).map(Self).map_err(|error| format!("invalid hex string: {error}"))
    }
}

/// Where a page ended. Opaque to clients, which pass it back.
pub type PageCursor = FixedBytes<28>;

/// Which transactions `txpool_query` lists, and in what form. An empty list matches all.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, expecting = "struct QueryOptions")]
pub struct Query {
    pub from: Option<Vec<Address>>,
    pub to: Option<Vec<Address>>,
    pub states: Option<Vec<StateName>>,
    pub limit: Option<U64>,
    /// The `next` of the page before.
    pub cursor: Option<PageCursor>,
    pub locals_only: Option<bool>,
    pub min_fee_cap: Option<U128>,
    pub max_fee_cap: Option<U128>,
    pub hashes_only: Option<bool>,
    /// Lists each transaction with its state and its age.
    pub details: Option<bool>,
    /// Lists each transaction's bytes, with its blobs.
    pub raw: Option<bool>,
}

/// How much `txpool_best` lists.
#[skip_serializing_none]
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct BestOptions {
    pub limit: Option<U64>,
    /// The most that the transactions' gas limits may add up to.
    pub gas_limit: Option<U64>,
}

/// Which events `txpool_subscribe` streams. An empty list matches all.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct EventFilter {
    pub from: Option<AddressSet>,
    pub to: Option<AddressSet>,
    pub states: Option<Vec<StateName>>,
    /// Adds the transaction to each event.
    pub full: Option<bool>,
    /// Adds each transaction's final event.
    pub finality: Option<bool>,
    /// The cursor of the last event that was handled.
    pub after: Option<String>,
}
