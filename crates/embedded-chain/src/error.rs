//! Why a genesis cannot be used, or the chain cannot go on.

use std::io;
use std::path::PathBuf;

use rpc_api::{RpcError, params};
use state_adapter::SourceError;
use storage::DiskError;

/// Why a genesis file cannot be used.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum GenesisError {
    #[error("cannot read the genesis file {}: {cause}", path.display())]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error("{} is not a genesis file in geth's format: {cause}", path.display())]
    Malformed { path: PathBuf, cause: serde_json::Error },
    #[error("the genesis file {} has no config.chainId; add the chain's id", path.display())]
    NoChainId { path: PathBuf },
}

/// Why the chain cannot be opened, extended or read.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum ChainError {
    #[error("the embedded chain cannot run this genesis: {0}")]
    Unsupported(&'static str),
    #[error(transparent)]
    Disk(#[from] DiskError),
    #[error(
        "historical state is not available: block {0} is not among the last {kept} blocks",
        kept = crate::blockchain::STATE_WINDOW
    )]
    StateGone(u64),
    #[error(
        "block {0} is not on the embedded chain, whose folder was deleted or replaced; restore \
         it, or choose another --datadir"
    )]
    ForeignBlock(u64),
    #[error("the embedded chain cannot start its threads: {0}")]
    Threads(#[from] rayon::ThreadPoolBuildError),
    #[error("the embedded chain's work was cut short: {0}")]
    Interrupted(#[from] tokio::task::JoinError),
}

impl revm::database_interface::DBErrorMarker for ChainError {}

impl From<ChainError> for RpcError {
    fn from(error: ChainError) -> Self {
        params::server_error(error.to_string())
    }
}

impl From<ChainError> for SourceError {
    fn from(error: ChainError) -> Self {
        match error {
            ChainError::StateGone(_) => Self::Unavailable(error.to_string()),
            _ => Self::Fatal(error.to_string()),
        }
    }
}
