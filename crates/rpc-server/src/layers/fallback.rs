//! A method that no trait declares is the chain's to answer, or to lack.

use std::sync::Arc;

use jsonrpsee::types::Request;
use pool_service::Service;

use super::middleware::{Calls, Middleware};
use crate::call::Call;
use crate::chain;
use crate::reply::Answer;

#[derive(Clone)]
pub(crate) struct ChainFallback(pub(crate) Arc<Service>);

impl Middleware for ChainFallback {
    async fn call<S: Calls>(&self, request: Request<'_>, next: &S) -> Answer {
        let call = Call::of(&request.extensions);
        if call.is(|method| method.signature.is_some()) {
            return next.call(request).await;
        }
        chain::forward(&self.0, call, &request.method, request.params.as_deref()).await
    }
}
