//! `--rpc.rate-limit`: calls a second from each client, on the public port.

use std::num::NonZeroU32;
use std::sync::Arc;

use governor::{DefaultKeyedRateLimiter, Quota, RateLimiter};
use jsonrpsee::Extensions;
use jsonrpsee::server::middleware::rpc::Batch;
use jsonrpsee::types::Request;
use rpc_api::RpcError;

use super::middleware::{Calls, Middleware};
use crate::call::Call;
use crate::config::Access;
use crate::error;
use crate::limits::Client;
use crate::reply::Answer;

#[derive(Clone)]
pub(crate) struct RateLimit(Option<Arc<DefaultKeyedRateLimiter<Client>>>);

impl RateLimit {
    pub(crate) fn new(calls_per_second: Option<NonZeroU32>) -> Self {
        Self(calls_per_second.map(|rate| Arc::new(RateLimiter::keyed(Quota::per_second(rate)))))
    }

    pub(crate) fn forget_quiet_clients(&self) {
        self.0.iter().for_each(|limiter| limiter.retain_recent());
    }

    fn check(&self, extensions: &Extensions, calls: usize) -> Result<(), RpcError> {
        let caller = &Call::of(extensions).caller;
        let Some(limiter) = self.0.as_ref().filter(|_| caller.access == Access::Public) else {
            return Ok(());
        };
        let calls = NonZeroU32::new(calls as u32).unwrap_or(NonZeroU32::MIN);
        match limiter.check_key_n(caller.client(), calls) {
            Ok(Ok(())) => Ok(()),
            _ => Err(error::over_limit("calls from this address", "--rpc.rate-limit")),
        }
    }
}

impl Middleware for RateLimit {
    async fn call<S: Calls>(&self, request: Request<'_>, next: &S) -> Answer {
        self.check(&request.extensions, 1)?;
        next.call(request).await
    }

    /// A batch passes whole, or not at all.
    async fn batch<S: Calls>(&self, batch: Batch<'_>, next: &S) -> Vec<Answer> {
        let first = batch.iter().flatten().next();
        match first.map(|entry| self.check(entry.extensions(), batch.len())) {
            Some(Err(error)) => batch.iter().map(|_| Err(error.clone())).collect(),
            _ => next.batch(batch).await,
        }
    }
}
