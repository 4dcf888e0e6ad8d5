//! What the journal stores, and under which keys.
//!
//! The log is a sequence of records, each of which states a current fact in full. Replay lets the
//! last word win, and compaction is no more than stating every fact again and cutting off what came
//! before: a crash at any point of it loses nothing.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use alloy_eips::eip2718::Decodable2718;
use alloy_primitives::{Address, B256, TxHash};
use borsh::{BorshDeserialize, BorshSerialize};
use pool_core::{Account, Head, Key, Origin, Saved, Signed, Tx};

use crate::ledger::Fate;

/// Raise it, and write a migration, whenever anything stored changes its encoding.
pub(crate) const FORMAT: u32 = 1;

/// The discriminants are stored: add at the end only.
#[derive(Clone, Debug, BorshSerialize, BorshDeserialize)]
pub(crate) enum Record {
    Pooled(Stored),
    Account(Address, Account),
    Fate(Box<Fate>),
    Head(Box<Position>),
}

/// How far the pool has followed the chain.
#[derive(Clone, Debug, BorshSerialize, BorshDeserialize)]
pub(crate) struct Position {
    pub(crate) head: Head,
    pub(crate) finalized: u64,
    /// Whether the stored accounts are as of `head`.
    pub(crate) level: bool,
    /// The blocks applied since the last such record, which replace any at their heights or above.
    pub(crate) blocks: Vec<(u64, B256)>,
}

impl Position {
    /// Brings `recent`, the applied blocks from the finalized one to the head, up to this position.
    pub(crate) fn advance(&self, recent: &mut BTreeMap<u64, B256>) {
        recent.extend(self.blocks.iter().copied());
        recent.insert(self.head.number, self.head.hash);
        recent.split_off(&(self.head.number + 1));
        *recent = recent.split_off(&self.finalized);
    }
}

/// A transaction with its hash and signers, so that reading it back needs no cryptography.
#[derive(Clone, Debug)]
pub(crate) struct Stored(pub(crate) Saved);

impl BorshSerialize for Stored {
    fn serialize<W: io::Write>(&self, writer: &mut W) -> io::Result<()> {
        let Saved { tx, origin, local } = &self.0;
        (tx.hash(), tx.sender(), tx.authorities(), origin, local, tx.encoded()).serialize(writer)
    }
}

impl BorshDeserialize for Stored {
    fn deserialize_reader<R: io::Read>(reader: &mut R) -> io::Result<Self> {
        type Fields = (TxHash, Address, Box<[Address]>, Origin, bool, Vec<u8>);
        let (hash, sender, authorities, origin, local, raw) = Fields::deserialize_reader(reader)?;
        let unhashed = Signed::decode_2718_exact(&raw).map_err(io::Error::other)?;
        let signature = *unhashed.signature();
        // Not `into_typed_transaction`, which computes the hash only to drop it.
        let signed = Signed::new_unchecked(unhashed.into(), signature, hash);
        let tx = Arc::new(Tx::with_known_signers(signed, sender, authorities));
        Ok(Self(Saved { tx, origin, local }))
    }
}

/// Holds the number of the log's first group once it has been cut, so that a lost start is noticed.
pub(crate) const FIRST_GROUP_KEY: &[u8] = b"f";

/// The parts of the store. Each key is the part's letter and a big-endian number.
#[derive(Clone, Copy)]
#[repr(u8)]
pub(crate) enum Part {
    /// Groups of records, by sequence number.
    Log = b'l',
    /// Locals whose nonce is used in a block that is not final, by that block and then by their key.
    Retired = b'r',
    /// The remotes at the last clean shutdown. Read once: nothing records their exits.
    Remotes = b's',
}

impl Part {
    pub(crate) fn key(self, number: u64) -> [u8; 9] {
        let mut key = [self as u8; 9];
        key[1..].copy_from_slice(&number.to_be_bytes());
        key
    }

    pub(crate) fn number_of(key: &[u8]) -> Option<u64> {
        Some(u64::from_be_bytes(*key.get(1..)?.first_chunk()?))
    }
}

pub(crate) fn retired_key(block: u64, Key { sender, nonce }: Key) -> Vec<u8> {
    [&Part::Retired.key(block)[..], sender.as_slice(), &nonce.to_be_bytes()].concat()
}
