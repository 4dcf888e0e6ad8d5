//! Who may call what. It stands above the batches, whose sends pass no layer below them.

use jsonrpsee::Extensions;
use jsonrpsee::server::middleware::rpc::{Batch, BatchEntryErr};
use jsonrpsee::types::{Id, Request};
use rpc_api::RpcError;

use super::middleware::{Calls, Middleware};
use crate::call::Call;
use crate::config::Access;
use crate::error;
use crate::reply::Answer;

#[derive(Clone)]
pub(crate) struct Permissions;

impl Permissions {
    fn check(name: &str, extensions: &Extensions) -> Result<(), RpcError> {
        let call = Call::of(extensions);
        if call.is(|method| method.is_admin) && call.caller.access != Access::Admin {
            return Err(error::no_such_method(name));
        }
        Ok(())
    }
}

impl Middleware for Permissions {
    async fn call<S: Calls>(&self, request: Request<'_>, next: &S) -> Answer {
        Self::check(&request.method, &request.extensions)?;
        next.call(request).await
    }

    async fn batch<S: Calls>(&self, mut batch: Batch<'_>, next: &S) -> Vec<Answer> {
        for entry in batch.iter_mut() {
            if let Ok(call) = entry
                && let Err(error) = Self::check(call.method_name(), call.extensions())
            {
                *entry = Err(BatchEntryErr::new(Id::Null, error));
            }
        }
        next.batch(batch).await
    }
}
