//! An operator's orders. Each returns once it is durable, with what it removed.

use alloy_primitives::U128;
use pool_service::Removal;
use rpc_api::{RpcError, params};
use serde_json::{Value, json};

use super::Params;
use crate::render::Json;
use crate::{Api, error};

impl Api {
    pub(super) async fn remove_transaction(&self, params: Params<'_>) -> Result<Json, RpcError> {
        let (hash,) = params::parse(params)?;
        self.service.remove(hash).await.map(report).map_err(error::unconfirmed)
    }

    pub(super) async fn remove_sender(&self, params: Params<'_>) -> Result<Json, RpcError> {
        let (sender,) = params::parse(params)?;
        self.service.remove_sender(sender).await.map(report).map_err(error::unconfirmed)
    }

    pub(super) async fn set_price_limit(&self, params: Params<'_>) -> Result<Json, RpcError> {
        let (limit,): (U128,) = params::parse(params)?;
        self.service.set_price_limit(limit.to()).await.map(report).map_err(error::unconfirmed)
    }
}

fn report(removals: Vec<Removal>) -> Json {
    let removed: Vec<Value> = removals
        .iter()
        .map(|Removal { hash, relayed }| json!({ "hash": hash, "relayed": relayed }))
        .collect();
    Json::of(&json!({ "removed": removed }))
}
