//! Reads that look in the pool first, and then at the chain as of the pool's head.

use std::sync::Arc;

use alloy_primitives::{Address, TxHash};
use pool_core::{MAX_BLOB_TX_SIZE, Tx};
use pool_service::Service;
use rpc_api::RpcError;

use crate::call::Call;
use crate::render::Json;
use crate::reply::Answer;
use crate::{chain, error};

/// Rendering a larger one is a slice of long work.
const LARGE_TRANSACTION: usize = 16 << 10;

pub(crate) async fn pending_nonce(service: &Service, address: Address) -> Result<u64, RpcError> {
    // The read barrier, which no other tag of the method needs.
    service.catch_up_with_cluster().await.map_err(error::cluster_down)?;
    service.pending_nonce(address).await.map_err(error::unreadable)
}

pub(super) async fn transaction(service: &Service, call: &Call, hash: TxHash) -> Answer {
    let Some(tx) = service.pooled(&hash) else {
        return ask_chain(service, call, "eth_getTransactionByHash", hash).await;
    };
    if tx.size() > LARGE_TRANSACTION {
        call.caller.turns.take().await;
    }
    let mut json = Json::with_capacity(2 * tx.size() + 600);
    json.transaction(&tx);
    Ok(json.into())
}

pub(super) async fn raw_transaction(service: &Arc<Service>, call: &Call, hash: TxHash) -> Answer {
    let Some(tx) = service.pooled(&hash) else {
        return ask_chain(service, call, "eth_getRawTransactionByHash", hash).await;
    };
    let mut json = Json::default();
    json.bytes(network_form(service, call, &tx).await?);
    Ok(json.into())
}

pub(super) async fn receipt(service: &Service, call: &Call, hash: TxHash) -> Answer {
    match service.pooled(&hash) {
        Some(_) => Ok(Json::of(&()).into()),
        None => chain::ask(service, call, "eth_getTransactionReceipt", [hash]).await,
    }
}

/// A node may already show a transaction whose send still waits for the others, and we must not.
async fn ask_chain(service: &Service, call: &Call, method: &str, hash: TxHash) -> Answer {
    match service.is_reserved(&hash) {
        true => Ok(Json::of(&()).into()),
        false => chain::ask(service, call, method, [hash]).await,
    }
}

/// The bytes of `tx` as it was sent: with its blobs, which are read from disk.
pub(super) async fn network_form(
    service: &Arc<Service>,
    call: &Call,
    tx: &Arc<Tx>,
) -> Result<Vec<u8>, RpcError> {
    // The file, the decoded sidecar and the result.
    let reserve = || call.caller.reserve(call.class, 3 * MAX_BLOB_TX_SIZE);
    let _charge = tx.has_blobs().then(reserve).transpose()?;
    service.network_form(tx).await.map_err(|error| {
        error::internal(format!("the blobs of {} cannot be read: {}", tx.hash(), error.kind()))
    })
}
