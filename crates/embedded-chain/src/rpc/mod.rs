//! The read-only methods that wallets use, with geth's shapes and phrases.

mod accounts;
mod blocks;
mod call;
mod fees;
mod lane;
mod logs;
mod reader;

use std::sync::Arc;

use alloy_eips::BlockNumberOrTag;
use alloy_primitives::B256;
use pool_core::Head;
use rpc_api::Meter;
use serde_json::value::RawValue;

use self::lane::{Lane, Urgency};
use self::reader::{Params, Reader, Reply, not_quick};
use crate::blockchain::Blockchain;
use crate::{ChainError, Limits};

type Handler = fn(&Reader<'_>, Params<'_>) -> Reply;

/// The function for a row of the table of methods.
fn handler(method: &str) -> Option<Handler> {
    Some(match method {
        "eth_baseFee" => fees::base_fee,
        "eth_blobBaseFee" => fees::blob_base_fee,
        "eth_call" => call::call,
        "eth_estimateGas" => call::estimate_gas,
        "eth_feeHistory" => fees::history,
        "eth_gasPrice" => fees::gas_price,
        "eth_getBalance" => accounts::balance,
        "eth_getBlockByHash" => blocks::block::<B256>,
        "eth_getBlockByNumber" => blocks::block::<BlockNumberOrTag>,
        "eth_getBlockReceipts" => blocks::receipts,
        "eth_getBlockTransactionCountByHash" => blocks::count::<B256>,
        "eth_getBlockTransactionCountByNumber" => blocks::count::<BlockNumberOrTag>,
        "eth_getCode" => accounts::code,
        "eth_getHeaderByHash" => blocks::header::<B256>,
        "eth_getHeaderByNumber" => blocks::header::<BlockNumberOrTag>,
        "eth_getLogs" => logs::search,
        "eth_getRawTransactionByHash" => blocks::raw_transaction,
        "eth_getStorageAt" => accounts::storage,
        "eth_getTransactionByBlockHashAndIndex" => blocks::transaction_at::<B256>,
        "eth_getTransactionByBlockNumberAndIndex" => blocks::transaction_at::<BlockNumberOrTag>,
        "eth_getTransactionByHash" => blocks::transaction,
        "eth_getTransactionCount" => accounts::nonce,
        "eth_getTransactionReceipt" => blocks::receipt,
        "eth_maxPriorityFeePerGas" => fees::tip,
        _ => return None,
    })
}

/// Runs reads in three lanes, so that a wallet's never waits behind a long one.
pub(crate) struct Reads {
    blockchain: Arc<Blockchain>,
    limits: Limits,
    quick: Lane,
    /// For a short read that turns out to need more, such as the estimate of a deployment.
    extended: Lane,
    long: Lane,
}

impl Reads {
    pub(crate) fn new(blockchain: Arc<Blockchain>, limits: Limits) -> Result<Self, ChainError> {
        Ok(Self {
            blockchain,
            limits,
            quick: Lane::new(2, Urgency::Normal)?,
            extended: Lane::new(2, Urgency::Background)?,
            long: Lane::new(4, Urgency::Background)?,
        })
    }

    /// `None` if the chain lacks the method.
    pub(crate) async fn answer(&self, name: &str, params: Params<'_>, head: Head) -> Option<Reply> {
        let (method, handler) = rpc_api::method(name).zip(handler(name))?;
        let read = |is_quick| {
            let (blockchain, limits, meter) =
                (self.blockchain.clone(), self.limits, Meter::current());
            let params = params.map(RawValue::to_owned);
            move || {
                let reader = Reader { blockchain: &blockchain, head, limits, is_quick };
                meter.measure_blocking(|| handler(&reader, params.as_deref()))
            }
        };
        if method.is_long(params) {
            return Some(self.long.run(read(false)).await);
        }
        Some(match self.quick.run(read(true)).await {
            Err(error) if error == not_quick() => self.extended.run(read(false)).await,
            reply => reply,
        })
    }
}
