//! Counts each client's calls, and on the public port limits them: by its key's `rate`, or else by
//! `--rpc.rate-limit`.

use std::num::NonZeroU32;
use std::sync::Arc;

use governor::{DefaultKeyedRateLimiter, InsufficientCapacity, Quota, RateLimiter};
use jsonrpsee::server::middleware::rpc::Batch;
use jsonrpsee::types::Request;
use rpc_api::RpcError;

use super::middleware::{Calls, Middleware, batch_caller};
use crate::call::{Call, Caller};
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

    fn check(&self, caller: &Caller, calls: usize) -> Result<(), RpcError> {
        caller.calls.increment(calls as u64);
        let calls = NonZeroU32::new(calls as u32).unwrap_or(NonZeroU32::MIN);
        let key = caller.grant.key.as_deref();
        let (verdict, limit) = match (caller.access, key.and_then(|it| it.rate.as_ref()), &self.0) {
            (Access::Admin, ..) | (_, None, None) => return Ok(()),
            (_, Some(own), _) => (own.check_n(calls), "the key's `rate`"),
            (_, None, Some(all)) => (all.check_key_n(caller.client(), calls), "--rpc.rate-limit"),
        };
        match verdict {
            Ok(Ok(())) => Ok(()),
            Err(InsufficientCapacity(rate)) => {
                Err(error::batch_over_rate(calls.get(), rate, limit))
            }
            _ if key.is_some() => Err(error::over_limit("calls with this key", limit)),
            _ => Err(error::over_limit("calls from this address", limit)),
        }
    }
}

impl Middleware for RateLimit {
    async fn call<S: Calls>(&self, request: Request<'_>, next: &S) -> Answer {
        self.check(&Call::of(&request.extensions).caller, 1)?;
        next.call(request).await
    }

    /// A batch passes whole, or not at all.
    async fn batch<S: Calls>(&self, batch: Batch<'_>, next: &S) -> Vec<Answer> {
        match batch_caller(&batch).map(|caller| self.check(&caller, batch.len())) {
            Some(Err(error)) => batch.iter().map(|_| Err(error.clone())).collect(),
            _ => next.batch(batch).await,
        }
    }
}
