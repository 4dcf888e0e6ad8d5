//! What etcd holds, and under which keys.
//!
//! | Under `txpoold/CHAIN_ID/` | Value |
//! |---|---|
//! | `format` | the [`Label`] |
//! | `pool/SENDER` | none; written with each of the sender's entries, for compare-and-set |
//! | `pool/SENDER/NONCE` | an [`Entry`] |
//! | `clock` | none; written with every entry, so that one read tells the newest revision |
//! | `deliveries` | the upstreams' answers to the relay's last batch |
//! | `leader` | none; held by the lease of the replica that relays |
//!
//! An entry states all that there is to say of its nonce, so applying it twice, or without its
//! earlier versions, gives the same pool.

use alloy_primitives::{Address, B128, TxHash};
use borsh::{BorshDeserialize, BorshSerialize};
use pool_core::Key;
use state_adapter::ChainId;

use crate::journal::Stored;
use crate::sharing::Basis;

/// Raise it whenever a key or a value changes its encoding, that of [`Stored`] included.
pub(super) const FORMAT: u32 = 1;

/// Follows [`FORMAT`] in its value.
#[derive(Clone, Copy, Debug, BorshSerialize, BorshDeserialize)]
pub(super) struct Label {
    pub(super) chain: ChainId,
    /// Differs once etcd has been emptied, when its revisions no longer mean what they did.
    pub(super) instance: B128,
}

#[derive(Debug, BorshSerialize, BorshDeserialize)]
pub(super) struct Entry {
    /// The nonce's earlier transactions, oldest first. Any of them may yet be mined.
    pub(super) replaced: Vec<TxHash>,
    pub(super) holder: Holder,
}

/// The discriminants are stored.
#[derive(Debug, BorshSerialize, BorshDeserialize)]
pub(super) enum Holder {
    Pooled(Box<Pooled>),
    /// It stays until the nonce is sent again, so that a replica that was away cannot bring the
    /// transaction back.
    Removed(TxHash),
}

#[derive(Clone, Debug, BorshSerialize, BorshDeserialize)]
pub(super) struct Pooled {
    pub(super) stored: Stored,
    /// The network form of a blob transaction.
    pub(super) with_blobs: Option<Vec<u8>>,
    pub(super) basis: Basis,
    /// The sender's pending nonce once this is pooled, on that basis.
    pub(super) next_nonce: u64,
}

pub(super) struct Keys {
    pub(super) prefix: String,
}

/// What a key of etcd names.
pub(super) enum Named {
    Guard(Address),
    Entry(Key),
    Deliveries,
}

impl Keys {
    pub(super) fn new(chain_id: u64) -> Self {
        Self { prefix: format!("txpoold/{chain_id}/") }
    }

    pub(super) fn of(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }

    pub(super) fn guard(&self, sender: Address) -> String {
        format!("{}pool/{sender:x}", self.prefix)
    }

    pub(super) fn entry(&self, Key { sender, nonce }: Key) -> String {
        format!("{}pool/{sender:x}/{nonce:016x}", self.prefix)
    }

    /// Ranges that together hold the pool. etcd's cost for a page follows the range that it is of.
    pub(super) fn slices(&self) -> impl Iterator<Item = (String, String)> {
        (0..16).map(|digit| {
            (self.of(&format!("pool/{digit:x}")), self.of(&format!("pool/{digit:x}~")))
        })
    }

    pub(super) fn parse(&self, key: &[u8]) -> Option<Named> {
        let mut parts = str::from_utf8(key).ok()?.strip_prefix(&self.prefix)?.split('/');
        match (parts.next()?, parts.next(), parts.next()) {
            ("deliveries", None, _) => Some(Named::Deliveries),
            ("pool", Some(sender), None) => sender.parse().ok().map(Named::Guard),
            ("pool", Some(sender), Some(nonce)) => {
                let nonce = u64::from_str_radix(nonce, 16).ok()?;
                Some(Named::Entry(Key::new(sender.parse().ok()?, nonce)))
            }
            _ => None,
        }
    }
}

pub(super) fn encode(value: &impl BorshSerialize) -> Vec<u8> {
    borsh::to_vec(value).expect("writing to memory")
}
