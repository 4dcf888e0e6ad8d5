//! What the journal stores, and under which keys.
//!
//! The log is a sequence of records, each of which states a current fact in full. On replay the last
//! write wins, and compaction is no more than stating every fact again and cutting off what came
//! before: a crash at any point of it loses nothing.
//!
//! Each format only adds to the one before: 2 has more records, and 3 has values in files. So
//! an old store is migrated by the first commit, which changes its label, and its old records go with
//! the next compaction.

use std::io;
use std::sync::Arc;

use alloy_primitives::{Address, B64, B256, TxHash};
use borsh::{BorshDeserialize, BorshSerialize};
use pool_core::{Account, Head, Key, Label, Origin, Saved, State, Terms, Tx};

use crate::deliveries::Delivery;
use crate::events::TxEvent;
use crate::history::{Class, Outcome};

/// Raise it, and write a migration, whenever anything stored changes its encoding.
pub(crate) const FORMAT: u32 = 3;

/// The discriminants are stored: add at the end only.
#[derive(Clone, Debug, BorshSerialize, BorshDeserialize)]
pub(crate) enum Record {
    Pooled(Stored),
    Account(Address, Account),
    OutcomeV1(Box<OutcomeV1>),
    PositionV1(Box<PositionV1>),
    Outcome(Box<Outcome>),
    Position(Box<Position>),
    Reserved(Box<Reserved>),
    /// The transaction that was reserved at this key was refused.
    Withdrawn(Key),
    /// The next events of the feed.
    Events(Vec<TxEvent>),
    Feed(FeedMark),
    /// The webhook has delivered the feed up to this position.
    Delivered(u64),
}

/// The feed, at a commit that moved all its events into chunks.
#[derive(Clone, Copy, Debug, BorshSerialize, BorshDeserialize)]
pub(crate) struct FeedMark {
    pub(super) id: B64,
    /// The position of the oldest event that is kept.
    pub(super) oldest: u64,
    /// The position of the first event that is in no chunk.
    pub(super) tail_start: u64,
    pub(super) delivered: Option<u64>,
}

/// How far the pool has followed the chain.
#[derive(Clone, Copy, Debug, BorshSerialize, BorshDeserialize)]
pub(crate) struct Position {
    pub(crate) head: Head,
    pub(crate) finalized: u64,
    /// `None` if the stored accounts are as of `head`; else none is older than this block.
    pub(crate) stale_since: Option<u64>,
}

/// A send that waits for the nodes' first answers. A node may have it, so a start pools it.
#[derive(Clone, Debug, BorshSerialize, BorshDeserialize)]
pub(crate) struct Reserved {
    pub(crate) stored: Stored,
    /// Its sender's account, as of block `read_at`.
    pub(crate) account: Account,
    pub(crate) read_at: u64,
}

#[derive(Clone, Debug, BorshSerialize, BorshDeserialize)]
pub(crate) struct PositionV1 {
    head: Head,
    pub(super) finalized: u64,
    is_synced: bool,
    /// The blocks applied since the last such record, which replace any at their heights or above.
    pub(super) blocks: Vec<(u64, B256)>,
}

impl From<&PositionV1> for Position {
    fn from(&PositionV1 { head, finalized, is_synced, .. }: &PositionV1) -> Self {
        // It does not say how old the accounts are.
        Self { head, finalized, stale_since: (!is_synced).then_some(0) }
    }
}

#[derive(Clone, Debug, BorshSerialize, BorshDeserialize)]
pub(crate) struct OutcomeV1 {
    hash: TxHash,
    key: Key,
    to: Option<Address>,
    state: State,
    local: bool,
    serial: u64,
    used_at: Option<u64>,
    deliveries: Vec<Delivery>,
}

impl From<OutcomeV1> for Outcome {
    fn from(old: OutcomeV1) -> Self {
        let OutcomeV1 { hash, key, to, state, local, serial, used_at, deliveries } = old;
        let class = if local { Class::Local } else { Class::Remote };
        Self { to, serial, used_at, deliveries, ..Self::new(hash, key, state, class) }
    }
}

/// A transaction with its hash and signers, so that reading it back needs no cryptography. Its
/// encoding is followed by the time at which it was received, which format 1 lacks, and by its terms if
/// it has any.
#[derive(Clone, Debug)]
pub(crate) struct Stored(pub(crate) Saved);

impl BorshSerialize for Stored {
    fn serialize<W: io::Write>(&self, writer: &mut W) -> io::Result<()> {
        let Saved { tx, origin, local } = &self.0;
        let (received_at, mut terms) = (tx.received_at().unwrap_or(0).to_le_bytes(), Vec::new());
        if let Some(Terms { label, bumps, bump_after }) = tx.terms() {
            let stored = |bump: &Arc<Tx>| Self(Saved { tx: bump.clone(), ..self.0 });
            (label, bumps.iter().map(stored).collect::<Vec<_>>(), bump_after)
                .serialize(&mut terms)?;
        }
        // Written as one `Vec<u8>` would be, without first copying them into one.
        let parts = [tx.raw(), &received_at, &terms];
        let len = u32::try_from(parts.iter().map(|part| part.len()).sum::<usize>());
        let len = len.map_err(io::Error::other)?;
        (tx.hash(), tx.sender(), tx.authorities(), origin, local, len).serialize(writer)?;
        parts.into_iter().try_for_each(|part| writer.write_all(part))
    }
}

impl BorshDeserialize for Stored {
    fn deserialize_reader<R: io::Read>(reader: &mut R) -> io::Result<Self> {
        type Fields = (TxHash, Address, Box<[Address]>, Origin, bool, Vec<u8>);
        let (hash, sender, authorities, origin, local, raw) = Fields::deserialize_reader(reader)?;
        let mut rest = &raw[..];
        let tx = Tx::from_stored(&mut rest, hash, sender, authorities).map_err(io::Error::other)?;
        let received_at = if rest.is_empty() { 0 } else { u64::deserialize(&mut rest)? };
        let (label, bumps, bump_after): (Label, Vec<Self>, u64) = unless_absent(&mut rest)?;
        let terms =
            Terms { label, bumps: bumps.into_iter().map(|it| it.0.tx).collect(), bump_after };
        Ok(Self(Saved { tx: Arc::new(tx.received(received_at).with_terms(terms)), origin, local }))
    }
}

/// Reads what is left of a value, as a last field that may be left out.
pub(crate) fn unless_absent<T: BorshDeserialize + Default>(
    reader: &mut impl io::Read,
) -> io::Result<T> {
    let mut rest = Vec::new();
    reader.read_to_end(&mut rest)?;
    if rest.is_empty() { Ok(T::default()) } else { borsh::from_slice(&rest) }
}

/// Holds the number of the log's first group once it has been cut, so that a lost start is noticed.
pub(super) const FIRST_GROUP_KEY: &[u8] = b"f";

/// The parts of the store. Each key is the part's letter and a big-endian number.
#[derive(Clone, Copy)]
#[repr(u8)]
pub(super) enum Part {
    /// The hashes of the applied blocks that a reorg could reach, by height.
    Blocks = b'b',
    /// Chunks of the feed, by the position after their last event.
    Events = b'e',
    /// Groups of records, by sequence number.
    Log = b'l',
    /// Transactions whose nonce is used in a block that is not final, by that block and their key.
    Retired = b'r',
    /// What was pooled and not journalled at the last clean stop. Read once: nothing records its exits.
    SavedAtStop = b's',
}

impl Part {
    pub(super) fn key(self, number: u64) -> Vec<u8> {
        [&[self as u8][..], &number.to_be_bytes()].concat()
    }

    pub(super) fn number_of(key: &[u8]) -> Option<u64> {
        Some(u64::from_be_bytes(*key.get(1..)?.first_chunk()?))
    }
}

pub(super) fn retired_key(block: u64, Key { sender, nonce }: Key) -> Vec<u8> {
    [&Part::Retired.key(block)[..], sender.as_slice(), &nonce.to_be_bytes()].concat()
}
