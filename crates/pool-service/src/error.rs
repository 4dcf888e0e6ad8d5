//! How a send, or the service itself, can fail.

use std::sync::Arc;

use alloy_primitives::TxHash;
use pool_core::Refusal;
use state_adapter::{NodeRefusal, SourceError};
use storage::DiskError;

use crate::journal::JournalDown;

/// Why a send was not acknowledged. With every cause but `OutcomeUnknown`, nothing has changed, no
/// subscriber has heard of the transaction, and no node has taken it.
#[derive(
    Clone, Debug, PartialEq, Eq, thiserror::Error, strum::IntoStaticStr, strum::VariantNames,
)]
#[strum(serialize_all = "kebab-case")]
pub enum SendError {
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// Its nonce is too low because it was itself mined, in this block.
    #[error("{refusal}")]
    Mined { refusal: Refusal, block: u64 },
    /// Every upstream refused it for a lasting reason. The message is the first one's.
    #[error("{}", .0.message)]
    UpstreamRefused(NodeRefusal),
    #[error("too many sends are waiting for the disk (--rpc.max-sends); retry shortly")]
    Busy,
    #[error("transaction not accepted, since its account cannot be checked: {0}")]
    ChainUnavailable(#[from] SourceError),
    #[error("transaction not accepted: {0}; retry later")]
    JournalDown(#[from] JournalDown),
    #[error("transaction not accepted: {0}; retry shortly, or at another replica")]
    ClusterUnavailable(#[from] ClusterDown),
    #[error("transaction not accepted: its blobs cannot be stored ({0}); retry later")]
    BlobStoreDown(String),
    #[error(
        "outcome unknown: {0}; the transaction may still be kept and relayed, so send the same \
         bytes again rather than another transaction"
    )]
    OutcomeUnknown(String),
}

impl SendError {
    /// The cause's name for programs, such as `nonce-too-low`.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::Refused(refusal) | Self::Mined { refusal, .. } => refusal.reason(),
            other => other.into(),
        }
    }
}

/// A send that was not acknowledged, with its hash if it could be decoded.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rejected {
    pub hash: Option<TxHash>,
    pub error: SendError,
}

impl Rejected {
    pub(crate) fn of(hash: TxHash, error: impl Into<SendError>) -> Self {
        Self { hash: Some(hash), error: error.into() }
    }
}

/// Why a replica cannot tell what the others have accepted.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("etcd cannot be used: {0}")]
pub struct ClusterDown(Arc<str>);

impl ClusterDown {
    pub fn new(cause: impl Into<Arc<str>>) -> Self {
        Self(cause.into())
    }
}

/// Why the service cannot start, or cannot go on.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error(transparent)]
    Disk(#[from] DiskError),
    #[error(transparent)]
    Chain(#[from] SourceError),
    #[error("{0}")]
    Cluster(String),
    #[error("cannot start a thread: {0}")]
    Thread(std::io::Error),
    #[error(
        "the {0} stopped unexpectedly; this is a bug, and a restart recovers all that was acknowledged"
    )]
    Crashed(&'static str),
}
