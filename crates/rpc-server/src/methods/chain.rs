//! Reads that look in the pool first, and then at the chain as of the pool's head.

use std::sync::Arc;

use alloy_eips::{BlockId, BlockNumberOrTag};
use alloy_primitives::{Address, TxHash, U64};
use pool_core::{Key, Tx};
use rpc_api::{RpcError, params};
use serde::Serialize;
use serde_json::json;
use serde_json::value::to_raw_value;

use super::{Method, Params};
use crate::render::Json;
use crate::{Api, error};

impl Api {
    /// Passes a call on to the chain's source.
    pub(crate) async fn ask_chain(
        &self,
        method: &str,
        params: Params<'_>,
    ) -> Result<Json, RpcError> {
        let answer = self.service.source().request(method, params, &self.service.head()).await;
        let result = answer.ok_or_else(|| error::no_such_method(method))??;
        Ok(Json(Box::<str>::from(result).into_string().into_bytes()))
    }

    pub(crate) async fn ask_chain_with(
        &self,
        method: &str,
        argument: impl Serialize,
    ) -> Result<Json, RpcError> {
        let params = to_raw_value(&[argument]).map_err(error::internal)?;
        self.ask_chain(method, Some(&params)).await
    }

    pub(super) async fn transaction_count(&self, params: Params<'_>) -> Result<Json, RpcError> {
        let (address, block): (Address, Option<BlockId>) = params::parse(params)?;
        let nonce = match block.unwrap_or_default() {
            BlockId::Number(BlockNumberOrTag::Pending) => {
                self.service.catch_up_with_cluster().await.map_err(error::cut_off)?;
                self.service.pending_nonce(address).await
            }
            BlockId::Number(BlockNumberOrTag::Latest) => self.service.chain_nonce(address).await,
            _ => return self.ask_chain(Method::GetTransactionCount.name(), params).await,
        };
        Ok(Json::of(&U64::from(nonce.map_err(error::unreadable)?)))
    }

    pub(super) async fn transaction(&self, hash: TxHash) -> Result<Json, RpcError> {
        let Some(tx) = self.service.pooled(&hash) else {
            return self.ask_chain_with(Method::GetTransactionByHash.name(), hash).await;
        };
        let mut json = Json::with_capacity(2 * tx.size() + 600);
        json.transaction(&tx);
        Ok(json)
    }

    pub(super) async fn transaction_at(&self, params: Params<'_>) -> Result<Json, RpcError> {
        let (sender, nonce): (Address, U64) = params::parse(params)?;
        match self.service.hash_at(Key::new(sender, nonce.to())) {
            Some(hash) => self.transaction(hash).await,
            None => Ok(Json::of(&())),
        }
    }

    pub(super) async fn raw_transaction(&self, params: Params<'_>) -> Result<Json, RpcError> {
        let (hash,): (TxHash,) = params::parse(params)?;
        let Some(tx) = self.service.pooled(&hash) else {
            return self.ask_chain(Method::GetRawTransactionByHash.name(), params).await;
        };
        let mut json = Json::default();
        json.bytes(self.network_form(&tx).await?);
        Ok(json)
    }

    pub(super) async fn network_form(&self, tx: &Arc<Tx>) -> Result<Vec<u8>, RpcError> {
        self.service.network_form(tx).await.map_err(|error| {
            error::internal(format!("the blobs of {} cannot be read: {}", tx.hash(), error.kind()))
        })
    }

    pub(super) async fn receipt(&self, hash: TxHash) -> Result<Json, RpcError> {
        match self.service.pooled(&hash) {
            Some(_) => Ok(Json::of(&())),
            None => self.ask_chain_with(Method::GetTransactionReceipt.name(), hash).await,
        }
    }

    pub(super) fn syncing(&self) -> Json {
        let Some(progress) = self.service.catching_up() else { return Json::of(&false) };
        Json::of(&json!({
            "startingBlock": U64::from(progress.starting),
            "currentBlock": U64::from(self.service.head().number),
            "highestBlock": U64::from(progress.highest),
        }))
    }
}
