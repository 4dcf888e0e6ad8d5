//! A transaction's status from the pool, or from the chain if the pool never had it or has forgotten it.

use alloy_primitives::{Address, TxHash, U64};
use jsonrpsee::core::client::{ClientT, Error};
use jsonrpsee::http_client::HttpClient;
use jsonrpsee::rpc_params;
use rpc_api::TxpoolApiClient;
use rpc_api::types::{StateName, TxState, TxStatus};
use serde::Deserialize;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Transaction {
    from: Address,
    nonce: U64,
    block_number: Option<U64>,
}

#[derive(Deserialize)]
struct Receipt {
    status: Option<U64>,
}

#[derive(Deserialize)]
struct Block {
    number: U64,
    timestamp: U64,
}

pub(super) async fn status(client: &HttpClient, hash: TxHash) -> Result<Option<TxStatus>, Error> {
    if let Some(status) = client.transaction_status(hash).await? {
        return Ok(Some(status));
    }
    let found: Option<Transaction> = client.request("eth_getTransactionByHash", [hash]).await?;
    let Some(Transaction { from, nonce, block_number }) = found else { return Ok(None) };
    let mut status = TxStatus {
        state: TxState { hash, from, nonce, state: StateName::Pending, ..TxState::default() },
        ..TxStatus::default()
    };
    let Some(number) = block_number else { return Ok(Some(status)) };

    let receipt: Option<Receipt> = client.request("eth_getTransactionReceipt", [hash]).await?;
    let head: U64 = client.request("eth_blockNumber", rpc_params![]).await?;
    status.state.state = StateName::Mined;
    status.state.block_number = Some(number);
    status.state.mined_at = block(client, format!("{number:#x}")).await.map(|it| it.timestamp);
    status.state.success = receipt.and_then(|it| it.status).map(|status| !status.is_zero());
    status.confirmations = (head + U64::ONE).saturating_sub(number);
    status.is_final = block(client, "finalized".into()).await.is_some_and(|it| it.number >= number);
    Ok(Some(status))
}

/// `None` also if the node has pruned it, or does not know the tag.
async fn block(client: &HttpClient, name: String) -> Option<Block> {
    client.request("eth_getBlockByNumber", rpc_params![name, false]).await.ok()
}
