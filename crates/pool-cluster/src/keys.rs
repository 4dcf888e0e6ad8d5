//! What etcd holds, and under which keys.
//!
//! | Under `txpoold/CHAIN_ID/` | Value |
//! |---|---|
//! | `format` | [`FORMAT`], then the [`Label`] |
//! | `pool/SENDER` | none; written with each of the sender's keys, for compare-and-set |
//! | `pool/SENDER/NONCE` | an [`Entry`](pool_service::Entry) |
//! | `pool/SENDER/NONCE/reserved` | a [`Reservation`](pool_service::Reservation) |
//! | `payments/SENDER/NONCE` | the [`Payments`](pool_service::Payments) of a deleted entry, for a day |
//! | `heights` | the [`Heights`](pool_service::Heights) |
//! | `clock` | random; written with all of the above, so that one read tells the newest revision |
//! | `deliveries` | the upstreams' answers to the relay's last batch |
//! | `webhook` | the [`Watermark`](pool_service::Watermark) up to which the webhook is delivered |
//! | `leader` | none; held by the lease of the replica that relays |

use alloy_primitives::{Address, B64, B128};
use borsh::{BorshDeserialize, BorshSerialize};
use etcd_client::TxnOp;
use pool_core::Key;
use state_adapter::ChainId;

/// Raise it whenever a key or a value changes its encoding. Every value of format 1 is one of format 2.
pub(crate) const FORMAT: u32 = 2;

#[derive(Clone, Copy, Debug, BorshSerialize, BorshDeserialize)]
pub(crate) struct Label {
    pub(crate) chain: ChainId,
    /// Differs once etcd has been emptied, when its revisions no longer mean what they did.
    pub(crate) instance: B128,
}

pub(crate) struct Keys {
    prefix: String,
}

/// What a key of etcd names.
pub(crate) enum Named {
    Guard(Address),
    Entry(Key),
    Reservation(Key),
    Payments(Key),
    Heights,
    Clock,
    Deliveries,
}

impl Keys {
    pub(crate) fn new(chain_id: u64) -> Self {
        Self { prefix: format!("txpoold/{chain_id}/") }
    }

    pub(crate) fn prefix(&self) -> &str {
        &self.prefix
    }

    pub(crate) fn format(&self) -> String {
        self.of("format")
    }

    pub(crate) fn heights(&self) -> String {
        self.of("heights")
    }

    pub(crate) fn clock(&self) -> String {
        self.of("clock")
    }

    pub(crate) fn deliveries(&self) -> String {
        self.of("deliveries")
    }

    pub(crate) fn webhook(&self) -> String {
        self.of("webhook")
    }

    pub(crate) fn leader(&self) -> String {
        self.of("leader")
    }

    pub(crate) fn guard(&self, sender: Address) -> String {
        format!("{}pool/{sender:x}", self.prefix)
    }

    pub(crate) fn entry(&self, Key { sender, nonce }: Key) -> String {
        format!("{}pool/{sender:x}/{nonce:016x}", self.prefix)
    }

    pub(crate) fn reservation(&self, key: Key) -> String {
        self.entry(key) + "/reserved"
    }

    pub(crate) fn payments(&self, Key { sender, nonce }: Key) -> String {
        format!("{}payments/{sender:x}/{nonce:016x}", self.prefix)
    }

    /// A write of the clock. Its value tells this revision from the same one of an etcd that was restored.
    pub(crate) fn tick(&self) -> TxnOp {
        TxnOp::put(self.clock(), B64::random().to_vec(), None)
    }

    /// Ranges that together hold `folder`. etcd's cost for a page follows the range that it is of.
    pub(crate) fn slices(&self, folder: &str) -> impl Iterator<Item = (String, String)> {
        (0..16).map(move |digit| {
            (self.of(&format!("{folder}/{digit:x}")), self.of(&format!("{folder}/{digit:x}~")))
        })
    }

    pub(crate) fn parse(&self, key: &[u8]) -> Option<Named> {
        let path: Vec<_> =
            str::from_utf8(key).ok()?.strip_prefix(&self.prefix)?.split('/').collect();
        let key = |sender: &str, nonce| {
            Some(Key::new(sender.parse().ok()?, u64::from_str_radix(nonce, 16).ok()?))
        };
        match path[..] {
            ["heights"] => Some(Named::Heights),
            ["clock"] => Some(Named::Clock),
            ["deliveries"] => Some(Named::Deliveries),
            ["payments", sender, nonce] => key(sender, nonce).map(Named::Payments),
            ["pool", sender] => sender.parse().ok().map(Named::Guard),
            ["pool", sender, nonce] => key(sender, nonce).map(Named::Entry),
            ["pool", sender, nonce, "reserved"] => key(sender, nonce).map(Named::Reservation),
            _ => None,
        }
    }

    fn of(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }
}

pub(crate) fn encode(value: &impl BorshSerialize) -> Vec<u8> {
    borsh::to_vec(value).expect("writing to memory")
}
