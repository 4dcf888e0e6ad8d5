//! What happens to a call between its envelope and its method.
//!
//! Each step is a [`Middleware`](middleware::Middleware), which [`Layer`] makes into a jsonrpsee
//! `RpcServiceT`. Their order is in `api.rs`.

mod barrier;
mod batch;
mod budget;
mod fallback;
mod hot;
mod middleware;
mod modules;
mod permissions;
mod rate;
mod shutdown;

pub(crate) use self::barrier::ReadBarrier;
pub(crate) use self::batch::Batches;
pub(crate) use self::budget::Budget;
pub(crate) use self::fallback::ChainFallback;
pub(crate) use self::hot::HotCalls;
pub(crate) use self::middleware::{Calls, Layer};
pub(crate) use self::modules::Modules;
pub(crate) use self::permissions::Permissions;
pub(crate) use self::rate::RateLimit;
pub(crate) use self::shutdown::Shutdown;
