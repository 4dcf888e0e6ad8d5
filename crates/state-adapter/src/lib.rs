//! Where the pool's view of the chain comes from.
//!
//! [`ChainSource`] is all that the pool asks of a chain. The embedded chain implements it in a
//! crate of its own; this crate has what every source shares.

mod schedule;
mod source;
mod submit;
pub mod upstream;

pub use schedule::{Schedule, is_ethereum_or_dev, pays_in_ether};
pub use source::{
    Block, BlockTx, ChainId, ChainSource, ChainUpdate, Inclusion, IsKnown, Location, Priority,
    Progress, Sought, SourceError, Touched, Updates, UpstreamHealth,
};
pub use submit::{Answer, NodeRefusal, RefusalKind, Submitter, Submitters};

/// The innermost cause of a network error, the only one that says anything: "connection refused",
/// "unknown issuer".
pub fn root_cause(error: &dyn std::error::Error) -> String {
    let causes = std::iter::successors(Some(error), |&error| error.source());
    causes.last().unwrap_or(error).to_string()
}

/// Runs `work` on a thread that may block. It runs to its end even if the caller goes away.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await {
        Ok(value) => value,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // The runtime is shutting down, and is about to drop the caller too.
        Err(_) => std::future::pending().await,
    }
}
