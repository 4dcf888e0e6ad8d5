//! The contract between the pool and a chain.
//!
//! The pool's head is the only head that clients see. A source may know newer blocks, so every read
//! names the head that it is to be answered at: that is how a receipt, the used nonce and the block
//! number come to appear together.

use std::fmt;
use std::sync::Arc;

use alloy_eips::BlockNumHash;
use alloy_primitives::{Address, B256, TxHash};
use async_trait::async_trait;
use borsh::{BorshDeserialize, BorshSerialize};
use futures_util::stream::{self, BoxStream};
use pool_core::{Account, Head, Key, Signed};
use rpc_api::RpcError;
use serde_json::value::RawValue;
use tokio::sync::watch;

use crate::Submitters;

/// Tells the hashes that the pool has or remembers.
pub type IsKnown = Arc<dyn Fn(&TxHash) -> bool + Send + Sync>;

/// The moves of a chain's head, in order. A source works ahead of its reader by a bounded amount,
/// and retries by itself: an error item is one that no retry can mend, and stops the service.
pub type Updates = BoxStream<'static, Result<ChainUpdate, SourceError>>;

/// A source of blocks and account state.
#[async_trait]
pub trait ChainSource: Send + Sync + 'static {
    /// Follows the chain onward from `applied`: the blocks that the pool has applied and that are
    /// not yet final, oldest first, always with its head as the last. If they are no longer on the
    /// chain, the first update says so. If there are none, the first update is the tip. Either way
    /// an update comes as soon as the chain can be reached, without blocks if nothing is new.
    fn follow(self: Arc<Self>, applied: Vec<BlockNumHash>) -> Updates;

    /// The state of `addresses` after block `at`, in their order.
    async fn accounts(
        &self,
        addresses: &[Address],
        at: BlockNumHash,
        priority: Priority,
    ) -> Result<Vec<Account>, SourceError>;

    /// The newest block that the source has heard of, without asking anyone. While the pool is
    /// catching up this is where accounts are read, since nodes prune older state.
    fn tip(&self) -> Option<BlockNumHash>;

    /// Looks for a newer block now, and returns the newest. Concurrent callers share one look, which
    /// starts after their call. [`Self::follow`] then delivers what it found without delay.
    async fn look_for_tip(&self) -> Result<BlockNumHash, SourceError>;

    /// Looks up transactions whose nonces the chain has used, and returns one location for each. It
    /// makes one bounded attempt: the caller asks again about what stays unknown.
    async fn locate(&self, sought: &[Sought]) -> Vec<Location>;

    /// The nonce after those of `address` that the nodes hold, mined or pending, from a node that has
    /// block `at`. `None` if there are no nodes, or none says in time.
    async fn pending_nonce(&self, _address: Address, _at: BlockNumHash) -> Option<u64> {
        None
    }

    /// Whether another block is known to have taken the place of `block`.
    fn was_reorged(&self, _block: BlockNumHash) -> bool {
        false
    }

    /// Whether some of its nodes must not hear of a transaction before it is mined.
    fn hides_unmined(&self) -> bool {
        false
    }

    /// Why the head that this source delivers cannot be relied on now, if it cannot.
    fn health(&self) -> Result<(), String> {
        Ok(())
    }

    /// The nodes behind this source, for operators.
    fn upstreams(&self) -> Vec<UpstreamHealth> {
        Vec::new()
    }

    /// The nodes to relay transactions to.
    fn submitters(&self) -> Submitters {
        watch::channel(Vec::new()).1
    }

    /// The nodes' pending transactions, in bounded batches, without those that the pool knows. What
    /// the reader is too slow for is shed.
    fn mirror(self: Arc<Self>, _is_known: IsKnown) -> BoxStream<'static, Vec<Signed>> {
        Box::pin(stream::pending())
    }

    /// Answers a read-only wallet method as if `head` were the newest block, or returns `None` if
    /// the method is not served. `params` is a JSON array.
    async fn request(
        &self,
        method: &str,
        params: Option<&RawValue>,
        head: &Head,
    ) -> Option<Result<Box<RawValue>, RpcError>>;
}

/// What makes one chain differ from another. A store belongs to one chain.
#[derive(Clone, Copy, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub struct ChainId {
    /// The id of EIP-155.
    pub id: u64,
    /// The hash of block 0, unless the source cannot tell: nodes prune history.
    pub genesis: Option<B256>,
}

impl ChainId {
    /// Whether the two can be the same chain.
    pub fn matches(&self, other: &Self) -> bool {
        self.id == other.id && self.genesis.zip(other.genesis).is_none_or(|(a, b)| a == b)
    }
}

impl fmt::Display for ChainId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "chain {}", self.id)?;
        self.genesis.map_or(Ok(()), |genesis| write!(f, " with genesis {genesis}"))
    }
}

/// A transaction to look up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sought {
    pub hash: TxHash,
    pub key: Key,
    /// It is known to be in no block up to this one.
    pub after: u64,
    /// Its nonce was used in this block, or before it.
    pub used_by: u64,
}

/// Whether a transaction is on the followed chain.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Location {
    /// A receipt places it.
    Mined(Inclusion),
    /// It is established that it is not there. A missing receipt alone does not establish that, since
    /// nodes lag and prune. With the transaction that used its nonce, if that is known.
    Absent { rival: Option<TxHash> },
    /// Neither can be established now.
    Unknown,
}

/// What a receipt tells of a mined transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Inclusion {
    pub block: u64,
    pub block_hash: Option<B256>,
    /// The block's time in Unix seconds, unless its header is pruned.
    pub timestamp: Option<u64>,
    /// The receipt's status, if it has one.
    pub success: Option<bool>,
}

/// An upstream's state, for operators.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UpstreamHealth {
    /// Its scheme, host and port.
    pub name: String,
    /// Whether it answers, and serves the right chain.
    pub up: bool,
    /// Its newest block that has been verified.
    pub height: Option<u64>,
    /// Its latest failure, until it next shows a new block or comes back up.
    pub last_error: Option<String>,
}

/// One move of the head.
#[derive(Clone, Debug)]
pub struct ChainUpdate {
    /// The head after the move.
    pub head: Head,
    /// In a reorg, the highest block that both branches share. What was applied above it is void.
    pub rewound_to: Option<u64>,
    /// The new blocks, oldest first, ending with `head`. Empty if the head only went back or stayed.
    pub blocks: Vec<Block>,
    /// Whether blocks before `blocks` were passed over, so that outcomes must be found by
    /// [`ChainSource::locate`].
    pub skipped: bool,
    /// Whose state may have changed.
    pub touched: Touched,
    /// The highest block that can no longer be reorged. Never above `head`.
    pub finalized: u64,
    /// `None` when `head` is the tip, as far as the source knows, and its state can be read.
    pub catching_up: Option<Progress>,
}

/// The accounts that an update may have changed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Touched {
    /// These, and no others.
    Exactly(Vec<Address>),
    /// These senders and authorities. Beyond them any balance may have risen, and the balance and
    /// nonce of any delegated account may have moved.
    Signers(Vec<Address>),
    /// Any.
    Unknown,
}

/// How far a catch-up has come, in the terms of `eth_syncing`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Progress {
    pub starting: u64,
    pub highest: u64,
}

/// What the pool needs of a block.
#[derive(Clone, Debug)]
pub struct Block {
    pub id: BlockNumHash,
    /// The header as a `newHeads` subscription sends it.
    pub header: Box<RawValue>,
    /// In Unix seconds.
    pub timestamp: u64,
    pub transactions: Vec<BlockTx>,
    /// Whether `transactions` was checked against the block's hash. If not, it is only the node's word.
    pub verified: bool,
}

/// A transaction in a block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BlockTx {
    pub hash: TxHash,
    /// `None` where the source spared itself the recovery, as in a catch-up.
    pub sender: Option<Address>,
    pub nonce: u64,
}

/// Who is served when an upstream throttles.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Priority {
    /// Heads, the relay and pooled senders: these wait their turn.
    Essential,
    /// The mirror and unknown senders: these are refused.
    Sheddable,
}

/// Why a source gave no answer. No message holds more of a URL than scheme, host and port.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SourceError {
    #[error("the upstreams are throttling requests; retry shortly")]
    Throttled,
    #[error("the chain cannot be read: {0}")]
    Unavailable(String),
    /// The source is set up wrongly or damaged. The message names the way out.
    #[error("{0}")]
    Fatal(String),
}
