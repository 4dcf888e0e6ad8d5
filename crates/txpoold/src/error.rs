//! Why the program ends with a failure.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::process::ExitCode;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("{}: {cause}", path.display())]
    ConfigFile { path: PathBuf, cause: String },
    #[error("--{0} must be above zero")]
    Zero(&'static str),
    #[error("{0}")]
    Invalid(String),
    #[error("--{flag} number {position} is not a URL that begins with {schemes}")]
    Url { flag: &'static str, position: usize, schemes: String },
    #[error("{0}")]
    Conflict(&'static str),
    #[error(
        "refusing to listen on {address}, since {risk}. {remedy}, or pass --allow-insecure-bind if \
         only trusted clients can reach that address"
    )]
    InsecureBind { address: IpAddr, risk: &'static str, remedy: &'static str },
    #[error("this user has no data folder; pass --datadir")]
    NoDataFolder,
    #[error("cannot listen on {address}: {source}; free it, or change --{flag}")]
    Listen { address: SocketAddr, flag: &'static str, source: io::Error },
    #[error("cannot start: {0}")]
    Runtime(io::Error),
    #[error("cannot read {name}: {source}")]
    Input { name: String, source: io::Error },
    #[error("{} is not a data folder of txpoold", .0.display())]
    NoStore(PathBuf),
    #[error(transparent)]
    Client(#[from] ClientError),
    #[error("cannot write the output: {0}")]
    Output(io::Error),
    #[error(transparent)]
    Genesis(#[from] embedded_chain::GenesisError),
    #[error(transparent)]
    Chain(#[from] embedded_chain::ChainError),
    #[error(transparent)]
    Source(#[from] state_adapter::SourceError),
    #[error(transparent)]
    Disk(#[from] storage::DiskError),
    #[error(transparent)]
    Service(#[from] pool_service::Failure),
}

/// Why a command got no result from a running service.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ClientError {
    #[error("no answer from {endpoint}: {cause}; start txpoold, or name it with --url")]
    Unreachable { endpoint: String, cause: String },
    #[error("{0} wants a key that it knows; pass one with --key or TXPOOLD_KEY")]
    Unauthorized(String),
    #[error("--key holds a character that no secret has")]
    MalformedKey,
    #[error(
        "{0} is not an admin port; start txpoold with --admin.port and pass that here too, or pass \
         an operator's --key"
    )]
    NotAdmin(String),
    #[error("{}", .0.message())]
    Refused(rpc_api::RpcError),
}

impl Error {
    /// 2 for a wrong invocation, as clap gives; 3 if no service answers; 1 for all else.
    pub(crate) fn exit_code(&self) -> ExitCode {
        match self {
            Self::ConfigFile { .. }
            | Self::Zero(_)
            | Self::Invalid(_)
            | Self::Url { .. }
            | Self::Conflict(_)
            | Self::InsecureBind { .. } => ExitCode::from(2),
            Self::Client(ClientError::Unreachable { .. }) => ExitCode::from(3),
            _ => ExitCode::FAILURE,
        }
    }
}
