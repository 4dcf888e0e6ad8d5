//! The read-only methods that wallets use, with geth's shapes and phrases.

mod accounts;
mod blocks;
mod call;
mod fees;
mod logs;
mod reader;

use std::sync::Arc;

use alloy_eips::BlockNumberOrTag;
use alloy_primitives::B256;
use pool_core::Head;
use rpc_api::Meter;
use serde_json::value::RawValue;
use tokio::sync::Semaphore;

use self::reader::{Params, Reader, Reply, not_quick};
use crate::ledger::Ledger;
use crate::{ChainError, Limits};

/// How many reads of one lane run at once. The rest wait without holding a thread.
const THREADS_PER_LANE: usize = 3;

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

/// Runs reads on threads, in three lanes, so that a wallet's never waits behind a long one.
pub(crate) struct Reads {
    ledger: Arc<Ledger>,
    limits: Limits,
    quick: Arc<Semaphore>,
    /// For a short read that turns out to need more, such as the estimate of a deployment.
    extended: Arc<Semaphore>,
    long: Arc<Semaphore>,
}

impl Reads {
    pub(crate) fn new(ledger: Arc<Ledger>, limits: Limits) -> Self {
        let [quick, extended, long] = [(); _].map(|()| Arc::new(Semaphore::new(THREADS_PER_LANE)));
        Self { ledger, limits, quick, extended, long }
    }

    /// `None` if the chain lacks the method.
    pub(crate) async fn answer(&self, name: &str, params: Params<'_>, head: Head) -> Option<Reply> {
        let (method, handler) = rpc_api::method(name).zip(handler(name))?;
        let run = async |lane: &Arc<Semaphore>| {
            let (permit, is_quick) =
                (lane.clone().acquire_owned().await, Arc::ptr_eq(lane, &self.quick));
            let (ledger, limits, meter) = (self.ledger.clone(), self.limits, Meter::current());
            let params = params.map(RawValue::to_owned);
            let reply = tokio::task::spawn_blocking(move || {
                let (_permit, reader) =
                    (permit, Reader { ledger: &ledger, head, limits, is_quick });
                meter.measure_blocking(|| handler(&reader, params.as_deref()))
            });
            reply.await.map_err(ChainError::from)?
        };
        Some(match run(if method.is_long(params) { &self.long } else { &self.quick }).await {
            Err(error) if error == not_quick() => run(&self.extended).await,
            reply => reply,
        })
    }
}
