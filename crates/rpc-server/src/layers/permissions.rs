//! Who may call what. It stands above the batches, whose sends pass no layer below them.

use jsonrpsee::Extensions;
use jsonrpsee::server::middleware::rpc::{Batch, BatchEntryErr};
use jsonrpsee::types::{Id, Request};
use rpc_api::{Role, RpcError};

use super::middleware::{Calls, Middleware, batch_caller};
use crate::call::Call;
use crate::reply::Answer;
use crate::{error, redact};

#[derive(Clone)]
pub(crate) struct Permissions;

impl Permissions {
    fn check(name: &str, extensions: &Extensions) -> Result<(), RpcError> {
        let Call { caller, method, .. } = &**Call::of(extensions);
        match method {
            Some(method) => caller.require(method.role, name),
            // It may be one of `--rpc.passthrough`, which are for readers.
            None if caller.is_at_least(Role::Reader) => Ok(()),
            None => Err(error::no_such_method(name)),
        }
    }
}

impl Middleware for Permissions {
    async fn call<S: Calls>(&self, request: Request<'_>, next: &S) -> Answer {
        Self::check(&request.method, &request.extensions)?;
        let caller = Call::of(&request.extensions).caller.clone();
        next.call(request).await.map_err(|error| redact::error(&caller, error))
    }

    async fn batch<S: Calls>(&self, mut batch: Batch<'_>, next: &S) -> Vec<Answer> {
        let Some(caller) = batch_caller(&batch) else { return next.batch(batch).await };
        for entry in batch.iter_mut() {
            if let Ok(call) = entry
                && let Err(error) = Self::check(call.method_name(), call.extensions())
            {
                *entry = Err(BatchEntryErr::new(Id::Null, error));
            }
        }
        let answers = next.batch(batch).await.into_iter();
        answers.map(|answer| answer.map_err(|error| redact::error(&caller, error))).collect()
    }
}
