//! Submitting transactions to a node, and what its answer means.

use std::sync::Arc;

use alloy_primitives::Bytes;
use async_trait::async_trait;
use tokio::sync::watch;

/// The nodes that take transactions. The list changes when the settings are reloaded.
pub type Submitters = watch::Receiver<Vec<Arc<dyn Submitter>>>;

/// A node that takes raw transactions.
#[async_trait]
pub trait Submitter: Send + Sync + 'static {
    /// Its scheme, host and port, which no other upstream shares.
    fn name(&self) -> &str;

    /// Whether it is known not to answer, so that waiting for it would be in vain.
    fn is_down(&self) -> bool;

    /// Changes each time the node becomes reachable, since it may have restarted with an empty pool.
    fn reconnects(&self) -> watch::Receiver<u64>;

    /// Submits raw transactions in order, and returns one answer for each within a bounded time.
    async fn submit(&self, raws: &[Bytes]) -> Vec<Answer>;
}

/// What a node said to a transaction.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    /// It took the transaction, or already had it.
    Accepted,
    /// It did not take the transaction.
    Refused(NodeRefusal),
    /// It gave no verdict, for this cause, and may or may not have the transaction.
    Unreachable(String),
}

/// A node's refusal of a transaction.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeRefusal {
    /// The node's JSON-RPC error code.
    pub code: i32,
    /// The node's words, without the secrets of its URL.
    pub message: String,
    pub kind: RefusalKind,
}

/// What a refusal says about submitting the same bytes again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RefusalKind {
    /// It will be refused again: for funds, gas, type, size, a cap on fees, or as an underpriced
    /// replacement.
    Lasting,
    /// It will be refused again, for paying less than the node's floor. Some nodes name the least tip.
    BelowFloor { min_tip: Option<u128> },
    /// The nonce is used, perhaps by this very transaction.
    NonceTooLow,
    /// It may be taken later: the pool is full, the nonce too high, or the base fee too high for it.
    Passing,
    /// The words are not known to us.
    Unrecognised,
}
