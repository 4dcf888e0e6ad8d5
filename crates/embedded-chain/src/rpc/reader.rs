//! What every method reads through, and how it replies.
//!
//! Every block is found through [`Reader`], which knows none beyond the pool's head. The chain may
//! be a block ahead, and a receipt must not appear before its nonce is used.

use std::io::{self, BufWriter, Write};
use std::sync::Arc;

use alloy_eips::{BlockId, BlockNumberOrTag};
use pool_core::Head;
use rpc_api::params::server_error;
use rpc_api::{Meter, RpcError};
use serde::Serialize;
use serde_json::value::RawValue;

use crate::blockchain::{Blockchain, STATE_WINDOW, Version};
use crate::store::StoredHeader;
use crate::{ChainError, Limits};

pub(super) type Params<'a> = Option<&'a RawValue>;
pub(super) type Reply = Result<Box<RawValue>, RpcError>;

/// The chain up to one head.
pub(super) struct Reader<'a> {
    pub(super) blockchain: &'a Blockchain,
    pub(super) head: Head,
    pub(super) limits: Limits,
    /// Whether it runs among the wallets' short reads, and must give up on anything long.
    pub(super) is_quick: bool,
}

impl Reader<'_> {
    /// The number that `tag` stands for, which may be beyond the head.
    pub(super) const fn number(&self, tag: BlockNumberOrTag) -> u64 {
        match tag {
            BlockNumberOrTag::Number(number) => number,
            BlockNumberOrTag::Earliest => 0,
            _ => self.head.number,
        }
    }

    pub(super) fn find(&self, block: BlockId) -> Result<Option<u64>, ChainError> {
        let number = match block {
            BlockId::Number(tag) => Some(self.number(tag)),
            BlockId::Hash(hash) => self.blockchain.store.block_number(hash.block_hash)?,
        };
        Ok(number.filter(|number| *number <= self.head.number))
    }

    pub(super) fn header(
        &self,
        block: impl Into<BlockId>,
    ) -> Result<Option<StoredHeader>, ChainError> {
        self.find(block.into())?.map(|number| self.blockchain.header(number)).transpose()
    }

    /// The state after `block`, or after the head.
    pub(super) fn version(&self, block: Option<BlockId>) -> Result<Arc<Version>, RpcError> {
        let block = block.unwrap_or_default();
        let number = self.find(block)?.ok_or_else(|| match block {
            BlockId::Number(_) => server_error("header not found"),
            BlockId::Hash(_) => server_error("header for hash not found"),
        })?;
        if self.head.number - number >= STATE_WINDOW {
            return Err(ChainError::StateGone(number).into());
        }
        Ok(self.blockchain.version(number)?)
    }
}

/// What a quick read returns when it needs more time. No client sees it.
pub(super) fn not_quick() -> RpcError {
    server_error("not a short read")
}

/// Charges `bytes` to the client that is being served.
pub(super) fn charge(bytes: usize) -> Result<(), RpcError> {
    Meter::current().charge(bytes).map_err(|_| server_error("no room for the reply"))
}

/// Serializes `value`, charging its text as it grows.
pub(super) fn reply(value: impl Serialize) -> Reply {
    let write = || {
        let mut text = BufWriter::new(ChargedText(Vec::new()));
        serde_json::to_writer(&mut text, &value)?;
        let text = String::from_utf8(text.into_inner()?.0).map_err(io::Error::other)?;
        Ok(RawValue::from_string(text)?)
    };
    write().map_err(|error: io::Error| server_error(error.to_string()))
}

struct ChargedText(Vec<u8>);

impl Write for ChargedText {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        charge(bytes.len()).map_err(io::Error::other)?;
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
