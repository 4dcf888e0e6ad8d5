//! A small Ethereum chain for txpoold to run on: revm and a block store.
//!
//! It has no clock and no pool. Its owner hands [`EmbeddedChain::seal`] the time and the
//! transactions, and reads the result back through [`state_adapter::ChainSource`] as from any chain.

#![warn(missing_docs)]

mod blockchain;
mod builder;
mod dev;
mod error;
mod evm;
mod genesis;
mod genesis_file;
mod header;
mod rpc;
mod source;
mod state;
mod store;
mod trie;

use std::path::Path;
use std::sync::Arc;

pub use alloy_genesis::Genesis;
use parking_lot::Mutex;
use pool_core::Best;
use tokio::sync::watch;

use crate::blockchain::{Blockchain, Built};
use crate::builder::Builder;
pub use crate::dev::{DEV_ACCOUNTS, dev_genesis};
pub use crate::error::{ChainError, GenesisError};
pub use crate::genesis::{GenesisBlock, chain_id};
pub use crate::genesis_file::read_genesis;
use crate::rpc::Reads;

/// Bounds on the work of one request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// The most gas that `eth_call` and `eth_estimateGas` may use.
    pub call_gas: u64,
    /// The most blocks that one `eth_getLogs` may span.
    pub log_blocks: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self { call_gas: 50_000_000, log_blocks: 100_000 }
    }
}

/// Whether a block without transactions is worth sealing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Seal {
    /// Seal a block in any case.
    Always,
    /// Seal a block only if it holds a transaction.
    IfNotEmpty,
}

/// A chain with one author, whose blocks are final at once.
pub struct EmbeddedChain {
    blockchain: Arc<Blockchain>,
    reads: Reads,
    /// A block whose commit failed. It may be on disk all the same, so it is tried again and no other
    /// takes its number. Locked for the length of a seal.
    unsynced: Mutex<Option<Built>>,
    /// The tip's number, for followers to wait on.
    sealed: watch::Sender<u64>,
}

impl EmbeddedChain {
    /// Opens the chain in `folder` at its last block, or starts it there from `genesis`.
    pub fn open(folder: &Path, genesis: Genesis) -> Result<Arc<Self>, ChainError> {
        Self::open_with(folder, GenesisBlock::build(genesis)?, Limits::default())
    }

    /// Like [`Self::open`], with other limits and a genesis block that is already built.
    pub fn open_with(
        folder: &Path,
        genesis: GenesisBlock,
        limits: Limits,
    ) -> Result<Arc<Self>, ChainError> {
        evm::share_kzg_setup();
        let blockchain = Arc::new(Blockchain::open(folder, genesis)?);
        Ok(Arc::new(Self {
            sealed: watch::Sender::new(blockchain.tip().header.number),
            reads: Reads::new(blockchain.clone(), limits)?,
            blockchain,
            unsynced: Mutex::default(),
        }))
    }

    /// Builds the next block from `best`, and returns its number once it is synced to disk. Blocks
    /// the thread.
    pub fn seal(
        &self,
        best: &mut Best,
        now_unix_seconds: u64,
        when: Seal,
    ) -> Result<Option<u64>, ChainError> {
        let mut unsynced = self.unsynced.lock();
        let block = match unsynced.take() {
            Some(block) => block,
            None => {
                let mut builder = Builder::new(&self.blockchain, now_unix_seconds)?;
                builder.fill(best)?;
                if when == Seal::IfNotEmpty && builder.is_empty() {
                    return Ok(None);
                }
                builder.finish()?
            }
        };
        let number = block.0.header.number;
        self.blockchain.append(&block).inspect_err(|_| *unsynced = Some(block))?;
        self.sealed.send_replace(number);
        Ok(Some(number))
    }
}

impl std::fmt::Debug for EmbeddedChain {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let tip = self.blockchain.tip().header.id();
        f.debug_struct("EmbeddedChain").field("tip", &tip).finish_non_exhaustive()
    }
}
