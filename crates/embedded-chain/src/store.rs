//! Blocks, receipts and state on disk. One commit adds a whole block, or nothing.
//!
//! State is kept as one snapshot and each later block's changes. A block therefore appends where
//! it would otherwise rewrite scattered keys, and a restart applies changes without executing.

use std::ops::Deref;
use std::path::Path;

use alloy_consensus::{Header, Receipt, ReceiptEnvelope, Transaction};
use alloy_eips::BlockNumHash;
use alloy_primitives::{Address, B256, Log, TxHash};
use alloy_rlp::{Decodable, Encodable, RlpDecodable, RlpEncodable};
use pool_core::Signed;
use state_adapter::ChainId;
use storage::{Disk, DiskError};

use crate::ChainError;
use crate::state::{Diff, StateTrie};

const FORMAT: u32 = 1;
/// A snapshot may outgrow the largest value that a store takes.
const SNAPSHOT_PART_SIZE: usize = 16 << 20;

/// The first byte of a key.
#[derive(Clone, Copy)]
enum Table {
    /// The newest block's number.
    Tip = 1,
    /// By block number.
    Header,
    /// By block number.
    Summaries,
    /// By block number and index.
    Transaction,
    /// By block number, for the blocks after the snapshot.
    Diff,
    /// By block number and part. Without one, the genesis state is the snapshot.
    Snapshot,
    /// By block hash.
    BlockNumber,
    /// By transaction hash.
    Position,
}

impl Table {
    fn key(self, numbers: &[u64]) -> Vec<u8> {
        [self as u8].into_iter().chain(numbers.iter().flat_map(|n| n.to_be_bytes())).collect()
    }

    fn hash_key(self, hash: B256) -> Vec<u8> {
        [&[self as u8], hash.as_slice()].concat()
    }
}

#[derive(Clone, Debug, RlpEncodable, RlpDecodable)]
pub(crate) struct StoredHeader {
    pub(crate) header: Header,
    pub(crate) hash: B256,
    /// The length of the whole block's encoding.
    pub(crate) size: u64,
}

/// A transaction in a block, with its outcome.
#[derive(Debug, RlpEncodable, RlpDecodable)]
pub(crate) struct Executed {
    pub(crate) signed: Signed,
    pub(crate) sender: Address,
    pub(crate) success: bool,
    pub(crate) gas_used: u64,
    pub(crate) cumulative_gas_used: u64,
    /// How many logs of the block come before its own.
    pub(crate) first_log: u64,
    pub(crate) logs: Vec<Log>,
}

/// What the pool, lists of hashes and the fee history need, so that they decode no transaction.
#[derive(Debug, RlpEncodable, RlpDecodable)]
pub(crate) struct Summary {
    pub(crate) hash: TxHash,
    pub(crate) sender: Address,
    pub(crate) nonce: u64,
    pub(crate) gas_used: u64,
    pub(crate) tip: u128,
}

#[derive(Clone, Copy, Debug, RlpEncodable, RlpDecodable)]
pub(crate) struct Position {
    pub(crate) block: u64,
    pub(crate) index: u64,
}

impl StoredHeader {
    pub(crate) fn new(header: Header, transactions: &[Executed]) -> Self {
        let list = |payload_length| alloy_rlp::Header { list: true, payload_length };
        let body = list(transactions.iter().map(|tx| tx.signed.length()).sum());
        // The lists of uncles and withdrawals are always empty.
        let empty_lists = 1 + usize::from(header.withdrawals_root.is_some());
        let block = list(header.length() + body.length_with_payload() + empty_lists);
        Self { hash: header.hash_slow(), size: block.length_with_payload() as u64, header }
    }

    pub(crate) fn id(&self) -> BlockNumHash {
        BlockNumHash::new(self.number, self.hash)
    }

    /// The header as `newHeads` sends it.
    pub(crate) fn to_rpc(&self) -> alloy_rpc_types_eth::Header {
        let (hash, inner) = (self.hash, self.header.clone());
        alloy_rpc_types_eth::Header { hash, inner, total_difficulty: None, size: None }
    }
}

impl Deref for StoredHeader {
    type Target = Header;

    fn deref(&self) -> &Header {
        &self.header
    }
}

impl Executed {
    pub(crate) fn receipt(&self) -> ReceiptEnvelope {
        let receipt = Receipt {
            status: self.success.into(),
            cumulative_gas_used: self.cumulative_gas_used,
            logs: self.logs.clone(),
        };
        ReceiptEnvelope::from_typed(self.signed.tx_type(), receipt.with_bloom())
    }

    fn summary(&self, base_fee: u64) -> Summary {
        Summary {
            hash: *self.signed.tx_hash(),
            sender: self.sender,
            nonce: self.signed.nonce(),
            gas_used: self.gas_used,
            tip: self.signed.effective_tip_per_gas(base_fee).unwrap_or(0),
        }
    }
}

pub(crate) struct Store(Disk);

impl Store {
    pub(crate) fn open(folder: &Path, chain: ChainId) -> Result<Self, ChainError> {
        let disk = Disk::open(folder)?;
        disk.claim(FORMAT, &chain, ChainId::matches)?;
        Ok(Self(disk))
    }

    /// Adds a block and syncs. A `snapshot` replaces the old one and the changes up to its block.
    pub(crate) fn append(
        &self,
        header: &StoredHeader,
        transactions: &[Executed],
        diff: &Diff,
        snapshot: Option<(u64, StateTrie)>,
    ) -> Result<(), ChainError> {
        let (block, mut batch) = (header.number, self.0.begin()?);
        let mut put = |key: Vec<u8>, value: &dyn Encodable| {
            batch.insert(&key, &alloy_rlp::encode(value));
        };
        let base_fee = header.base_fee_per_gas.unwrap_or(0);
        let summaries: Vec<_> = transactions.iter().map(|tx| tx.summary(base_fee)).collect();
        // Always one piece, so it can be overwritten.
        put(Table::Tip.key(&[]), &block);
        put(Table::Header.key(&[block]), header);
        put(Table::BlockNumber.hash_key(header.hash), &block);
        put(Table::Summaries.key(&[block]), &summaries);
        for (index, tx) in (0..).zip(transactions) {
            put(Table::Transaction.key(&[block, index]), tx);
            put(Table::Position.hash_key(*tx.signed.tx_hash()), &Position { block, index });
        }
        batch.insert(&Table::Diff.key(&[block]), &self.0.parsed(borsh::to_vec(diff))?);
        if let Some((number, state)) = snapshot {
            for (table, end) in [(Table::Snapshot, number), (Table::Diff, number + 1)] {
                self.0.delete(&mut batch, &table.key(&[])[..]..&table.key(&[end])[..])?;
            }
            let bytes = self.0.parsed(borsh::to_vec(&state.dump()))?;
            for (part, bytes) in (0..).zip(bytes.chunks(SNAPSHOT_PART_SIZE)) {
                batch.insert(&Table::Snapshot.key(&[number, part]), bytes);
            }
        }
        Ok(self.0.commit(batch)?)
    }

    /// The newest block's number; `None` in a new store.
    pub(crate) fn tip(&self) -> Result<Option<u64>, ChainError> {
        self.get(&Table::Tip.key(&[]))
    }

    /// The header of a block that is known to exist.
    pub(crate) fn header(&self, number: u64) -> Result<StoredHeader, ChainError> {
        self.get(&Table::Header.key(&[number]))?.ok_or_else(|| self.lacks("header", number))
    }

    pub(crate) fn block_number(&self, hash: B256) -> Result<Option<u64>, ChainError> {
        self.get(&Table::BlockNumber.hash_key(hash))
    }

    pub(crate) fn summaries(&self, number: u64) -> Result<Vec<Summary>, ChainError> {
        self.get(&Table::Summaries.key(&[number]))?.ok_or_else(|| self.lacks("body", number))
    }

    pub(crate) fn transactions(&self, number: u64) -> Result<Vec<Executed>, ChainError> {
        let [start, end] = [number, number + 1].map(|block| Table::Transaction.key(&[block]));
        self.0.range(&start[..]..&end[..]).map(|entry| Ok(self.decode(&entry?.1)?)).collect()
    }

    pub(crate) fn transaction(&self, at: Position) -> Result<Option<Executed>, ChainError> {
        self.get(&Table::Transaction.key(&[at.block, at.index]))
    }

    pub(crate) fn position(&self, hash: TxHash) -> Result<Option<Position>, ChainError> {
        self.get(&Table::Position.hash_key(hash))
    }

    /// What a block changed, unless the snapshot has taken its place.
    pub(crate) fn diff(&self, number: u64) -> Result<Option<Diff>, ChainError> {
        let bytes = self.0.get(&Table::Diff.key(&[number]))?;
        Ok(bytes.map(|bytes| self.0.parsed(borsh::from_slice(&bytes))).transpose()?)
    }

    /// The snapshot, with the number of its block.
    pub(crate) fn snapshot(&self) -> Result<Option<(u64, StateTrie)>, ChainError> {
        let (start, end) = (Table::Snapshot.key(&[]), Table::Snapshot.key(&[u64::MAX]));
        let (mut number, mut bytes) = (None, Vec::new());
        for part in self.0.range(&start[..]..&end[..]) {
            let (key, part) = part?;
            number = key[1..].first_chunk().copied().map(u64::from_be_bytes);
            bytes.extend(part);
        }
        let Some(number) = number else { return Ok(None) };
        let mut state = StateTrie::default();
        state.apply(&self.0.parsed(borsh::from_slice(&bytes))?);
        Ok(Some((number, state)))
    }

    /// The error for a part of a block that should be here.
    pub(crate) fn lacks(&self, part: &str, number: u64) -> ChainError {
        let missing = Err::<std::convert::Infallible, _>(format!("no {part} for block {number}"));
        let Err(error) = self.0.parsed(missing);
        error.into()
    }

    fn get<T: Decodable>(&self, key: &[u8]) -> Result<Option<T>, ChainError> {
        Ok(self.0.get(key)?.map(|bytes| self.decode(&bytes)).transpose()?)
    }

    fn decode<T: Decodable>(&self, bytes: &[u8]) -> Result<T, DiskError> {
        self.0.parsed(alloy_rlp::decode_exact(bytes))
    }
}
