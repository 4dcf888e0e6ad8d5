//! The read-only methods that wallets use, with geth's shapes and phrases.
//!
//! Every block is found through [`Reader`], which knows none beyond the pool's head. The chain may
//! be a block ahead, and a receipt must not appear before its nonce is used.

mod blocks;
mod call;
mod fees;
mod logs;

use std::sync::Arc;

use alloy_eips::{BlockId, BlockNumberOrTag};
use alloy_primitives::{Address, B256, U64, U256};
use pool_core::Head;
use rpc_api::RpcError;
use rpc_api::params::{parse, server_error};
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};

use crate::ledger::{Ledger, STATE_WINDOW, Version};
use crate::store::StoredHeader;
use crate::{ChainError, Limits};

type Params<'a> = Option<&'a RawValue>;
type Reply = Result<Box<RawValue>, RpcError>;
type Handler = fn(&Reader<'_>, Params<'_>) -> Reply;

/// Whether a method can keep a core busy for long.
pub(crate) enum Cost {
    Small,
    Large,
}

macro_rules! methods {
    ($($name:literal: $cost:ident $handler:path,)*) => {
        /// The methods that [`ChainSource::request`](state_adapter::ChainSource::request) answers.
        pub const METHODS: &[&str] = &[$($name),*];

        pub(crate) fn find(method: &str) -> Option<(Cost, Handler)> {
            match method {
                $($name => Some((Cost::$cost, $handler)),)*
                _ => None,
            }
        }
    };
}

methods! {
    "eth_accounts": Small accounts,
    "eth_blobBaseFee": Small fees::blob_base_fee,
    "eth_call": Large call::call,
    "eth_estimateGas": Large call::estimate_gas,
    "eth_feeHistory": Large fees::history,
    "eth_gasPrice": Small fees::gas_price,
    "eth_getBalance": Small balance,
    "eth_getBlockByHash": Small blocks::block::<B256>,
    "eth_getBlockByNumber": Small blocks::block::<BlockNumberOrTag>,
    "eth_getBlockReceipts": Small blocks::receipts,
    "eth_getBlockTransactionCountByHash": Small blocks::count::<B256>,
    "eth_getBlockTransactionCountByNumber": Small blocks::count::<BlockNumberOrTag>,
    "eth_getCode": Small code,
    "eth_getLogs": Large logs::search,
    "eth_getRawTransactionByHash": Small blocks::raw_transaction,
    "eth_getStorageAt": Small storage,
    "eth_getTransactionByBlockHashAndIndex": Small blocks::transaction_at::<B256>,
    "eth_getTransactionByBlockNumberAndIndex": Small blocks::transaction_at::<BlockNumberOrTag>,
    "eth_getTransactionByHash": Small blocks::transaction,
    "eth_getTransactionCount": Small nonce,
    "eth_getTransactionReceipt": Small blocks::receipt,
    "eth_maxPriorityFeePerGas": Small fees::tip,
}

/// The chain up to one head.
pub(crate) struct Reader<'a> {
    pub(crate) ledger: &'a Ledger,
    pub(crate) head: Head,
    pub(crate) limits: Limits,
}

impl Reader<'_> {
    /// The number that `tag` stands for, which may be beyond the head.
    const fn number(&self, tag: BlockNumberOrTag) -> u64 {
        match tag {
            BlockNumberOrTag::Number(number) => number,
            BlockNumberOrTag::Earliest => 0,
            _ => self.head.number,
        }
    }

    fn find(&self, block: BlockId) -> Result<Option<u64>, ChainError> {
        let number = match block {
            BlockId::Number(tag) => Some(self.number(tag)),
            BlockId::Hash(hash) => self.ledger.store.block_number(hash.block_hash)?,
        };
        Ok(number.filter(|number| *number <= self.head.number))
    }

    fn header(&self, block: impl Into<BlockId>) -> Result<Option<StoredHeader>, ChainError> {
        self.find(block.into())?.map(|number| self.ledger.header(number)).transpose()
    }

    /// The state after `block`, or after the head.
    fn version(&self, block: Option<BlockId>) -> Result<Arc<Version>, RpcError> {
        let block = block.unwrap_or_default();
        let number = self.find(block)?.ok_or_else(|| match block {
            BlockId::Number(_) => server_error("header not found"),
            BlockId::Hash(_) => server_error("header for hash not found"),
        })?;
        if self.head.number - number >= STATE_WINDOW {
            return Err(ChainError::StateGone(number).into());
        }
        Ok(self.ledger.version(number)?)
    }
}

fn reply(value: impl Serialize) -> Reply {
    to_raw_value(&value).map_err(|error| server_error(error.to_string()))
}

/// The chain signs for nobody.
fn accounts(_: &Reader<'_>, params: Params<'_>) -> Reply {
    parse::<()>(params)?;
    reply([Address::ZERO; 0])
}

fn balance(reader: &Reader<'_>, params: Params<'_>) -> Reply {
    let (address, block) = parse(params)?;
    reply(reader.version(block)?.state.balance(address))
}

fn nonce(reader: &Reader<'_>, params: Params<'_>) -> Reply {
    let (address, block) = parse(params)?;
    reply(U64::from(reader.version(block)?.state.nonce(address)))
}

fn code(reader: &Reader<'_>, params: Params<'_>) -> Reply {
    let (address, block) = parse(params)?;
    let code = reader.version(block)?.state.account(address).map(|a| a.code.original_bytes());
    reply(code.unwrap_or_default())
}

fn storage(reader: &Reader<'_>, params: Params<'_>) -> Reply {
    let (address, slot, block) = parse::<(_, U256, _)>(params)?;
    reply(B256::from(reader.version(block)?.state.slot(address, slot.into())))
}
