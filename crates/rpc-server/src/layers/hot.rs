//! The three calls that come by the ten thousand, answered without jsonrpsee's callback.
//!
//! That callback copies the arguments, and serializes and rescans the reply, which with the layers
//! below makes a short call cost two fifths more. Only well-formed calls are taken here, and they have
//! short arguments and replies, so they need nothing of those layers.

use std::sync::Arc;

use alloy_primitives::Address;
use jsonrpsee::types::Request;
use pool_service::Service;
use rpc_api::types::RawTransaction;
use serde_json::value::RawValue;

use super::middleware::{Calls, Middleware};
use crate::call::Call;
use crate::error;
use crate::methods::pending_nonce;
use crate::render::Json;
use crate::reply::Answer;

#[derive(Clone)]
pub(crate) struct HotCalls(pub(crate) Arc<Service>);

impl Middleware for HotCalls {
    /// What may wait is boxed, so that the layers above have little to move.
    async fn call<S: Calls>(&self, request: Request<'_>, next: &S) -> Answer {
        let (params, mut json) = (request.params.as_deref(), Json::with_capacity(72));
        match &*request.method {
            "txpool_status" if params.is_none_or(|params| params.get() == "[]") => {
                let (pending, queued) = self.0.counts();
                json.raw(r#"{"pending":"#).quantity(pending);
                json.raw(r#","queued":"#).quantity(queued).raw("}");
            }
            "eth_getTransactionCount" if let Some(address) = params.and_then(pending_address) => {
                json.quantity(Box::pin(pending_nonce(&self.0, address)).await?);
            }
            "eth_sendRawTransaction" if let Some(raw) = RawTransaction::from_params(params) => {
                let makes_local = Call::of(&request.extensions).caller.makes_local();
                json.bytes(
                    Box::pin(self.0.send(raw.0, makes_local)).await.map_err(error::rejected)?,
                );
            }
            _ => return Box::pin(next.call(request)).await,
        }
        Ok(json.into())
    }
}

/// The address in `[address, "pending"]`.
fn pending_address(params: &RawValue) -> Option<Address> {
    let (address, block): (Address, &str) = serde_json::from_str(params.get()).ok()?;
    (block == "pending").then_some(address)
}
