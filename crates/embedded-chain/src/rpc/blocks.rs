//! Blocks, transactions and receipts. As in geth, what does not exist is `null` and no error.

use alloy_consensus::Transaction as _;
use alloy_consensus::transaction::Recovered;
use alloy_eips::BlockId;
use alloy_eips::eip2718::Encodable2718;
use alloy_primitives::{Bytes, TxHash, U64, U256};
use alloy_rpc_types_eth::{Block, BlockTransactions, Header, Log, Transaction, TransactionReceipt};
use pool_core::Signed;
use rpc_api::params::parse;
use serde::de::DeserializeOwned;

use super::reader::{Params, Reader, Reply, reply};
use crate::ChainError;
use crate::header::blob_fee;
use crate::store::{Executed, Position, StoredHeader};

/// A transaction with its place in the chain.
pub(super) struct Placed<'a> {
    header: &'a StoredHeader,
    index: u64,
    pub(super) tx: Executed,
}

impl Placed<'_> {
    fn gas_price(&self) -> u128 {
        self.tx.signed.effective_gas_price(self.header.base_fee_per_gas)
    }

    fn into_transaction(self) -> Transaction<Signed> {
        Transaction {
            block_hash: Some(self.header.hash),
            block_number: Some(self.header.number),
            block_timestamp: Some(self.header.timestamp),
            transaction_index: Some(self.index),
            effective_gas_price: Some(self.gas_price()),
            inner: Recovered::new_unchecked(self.tx.signed, self.tx.sender),
        }
    }

    /// Its log `inner`, which has `log_index` in the block.
    pub(super) fn log(&self, inner: alloy_primitives::Log, log_index: u64) -> Log {
        Log {
            inner,
            block_hash: Some(self.header.hash),
            block_number: Some(self.header.number),
            block_timestamp: Some(self.header.timestamp),
            transaction_hash: Some(*self.tx.signed.tx_hash()),
            transaction_index: Some(self.index),
            log_index: Some(log_index),
            removed: false,
        }
    }

    fn receipt(&self, reader: &Reader<'_>) -> TransactionReceipt {
        let Executed { signed, sender, gas_used, .. } = &self.tx;
        let mut logs_so_far = self.tx.first_log;
        let blob_gas_used = signed.blob_gas_used();
        TransactionReceipt {
            inner: self.tx.receipt().map_logs(|log| {
                logs_so_far += 1;
                self.log(log, logs_so_far - 1)
            }),
            transaction_hash: *signed.tx_hash(),
            transaction_index: Some(self.index),
            block_hash: Some(self.header.hash),
            block_number: Some(self.header.number),
            gas_used: *gas_used,
            effective_gas_price: self.gas_price(),
            blob_gas_used,
            blob_gas_price: blob_gas_used
                .and_then(|_| blob_fee(self.header, &reader.blockchain.schedule)),
            from: *sender,
            to: signed.to(),
            contract_address: signed.is_create().then(|| sender.create(signed.nonce())),
        }
    }
}

impl Reader<'_> {
    pub(super) fn transactions<'h>(
        &self,
        header: &'h StoredHeader,
    ) -> Result<impl Iterator<Item = Placed<'h>> + use<'h>, ChainError> {
        let transactions = self.blockchain.store.transactions(header.number)?;
        Ok((0..).zip(transactions).map(move |(index, tx)| Placed { header, index, tx }))
    }

    fn with_transaction_at<T>(
        &self,
        block: impl Into<BlockId>,
        index: u64,
        render: impl FnOnce(Placed<'_>) -> T,
    ) -> Result<Option<T>, ChainError> {
        let Some(header) = self.header(block)? else { return Ok(None) };
        let tx = self.blockchain.store.transaction(Position { block: header.number, index })?;
        Ok(tx.map(|tx| render(Placed { header: &header, index, tx })))
    }

    fn with_transaction<T>(
        &self,
        hash: TxHash,
        render: impl FnOnce(Placed<'_>) -> T,
    ) -> Result<Option<T>, ChainError> {
        let Some(at) = self.blockchain.store.position(hash)? else { return Ok(None) };
        self.with_transaction_at(at.block, at.index, render)
    }
}

/// How a method names its block: by hash, or by number or tag.
pub(super) trait Selector: DeserializeOwned + Into<BlockId> {}

impl<T: DeserializeOwned + Into<BlockId>> Selector for T {}

pub(super) fn block<S: Selector>(reader: &Reader<'_>, params: Params<'_>) -> Reply {
    let (block, full) = parse::<(S, bool)>(params)?;
    let Some(header) = reader.header(block)? else { return reply(()) };
    let transactions = if full {
        BlockTransactions::Full(
            reader.transactions(&header)?.map(Placed::into_transaction).collect(),
        )
    } else {
        let summaries = reader.blockchain.store.summaries(header.number)?;
        BlockTransactions::Hashes(summaries.iter().map(|tx| tx.hash).collect())
    };
    reply(Block {
        header: Header { size: Some(U256::from(header.size)), ..header.to_rpc() },
        uncles: Vec::new(),
        transactions,
        withdrawals: header.withdrawals_root.map(|_| Default::default()),
    })
}

pub(super) fn header<S: Selector>(reader: &Reader<'_>, params: Params<'_>) -> Reply {
    let (block,) = parse::<(S,)>(params)?;
    reply(reader.header(block)?.map(|header| header.to_rpc()))
}

pub(super) fn count<S: Selector>(reader: &Reader<'_>, params: Params<'_>) -> Reply {
    let (block,) = parse::<(S,)>(params)?;
    let Some(number) = reader.find(block.into())? else { return reply(()) };
    reply(U64::from(reader.blockchain.store.summaries(number)?.len()))
}

pub(super) fn receipts(reader: &Reader<'_>, params: Params<'_>) -> Reply {
    let (block,) = parse::<(BlockId,)>(params)?;
    let Some(header) = reader.header(block)? else { return reply(()) };
    reply(reader.transactions(&header)?.map(|placed| placed.receipt(reader)).collect::<Vec<_>>())
}

pub(super) fn transaction_at<S: Selector>(reader: &Reader<'_>, params: Params<'_>) -> Reply {
    let (block, index) = parse::<(S, U64)>(params)?;
    reply(reader.with_transaction_at(block, index.to(), |placed| placed.into_transaction())?)
}

pub(super) fn transaction(reader: &Reader<'_>, params: Params<'_>) -> Reply {
    let (hash,) = parse(params)?;
    reply(reader.with_transaction(hash, |placed| placed.into_transaction())?)
}

pub(super) fn raw_transaction(reader: &Reader<'_>, params: Params<'_>) -> Reply {
    let (hash,) = parse(params)?;
    reply(reader.with_transaction(hash, |placed| Bytes::from(placed.tx.signed.encoded_2718()))?)
}

pub(super) fn receipt(reader: &Reader<'_>, params: Params<'_>) -> Reply {
    let (hash,) = parse(params)?;
    reply(reader.with_transaction(hash, |placed| placed.receipt(reader))?)
}
