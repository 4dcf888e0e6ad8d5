//! Errors on the wire. The message is for people and for wallets, which match on geth's words;
//! `data` is for programs, and says what would have worked.

use alloy_primitives::{TxHash, U64, U128};
use jsonrpsee::types::ErrorObject;
use jsonrpsee::types::error::{
    CALL_EXECUTION_FAILED_CODE, INTERNAL_ERROR_CODE, INVALID_REQUEST_CODE, METHOD_NOT_FOUND_CODE,
    PARSE_ERROR_CODE,
};
use pool_core::{Bid, Limit, Refusal};
use pool_service::{ClusterDown, CursorError, FeedError, Rejected, SendError, Unconfirmed};
use rpc_api::types::{ErrorData, StateName};
use rpc_api::{NoRoom, RpcError};
use state_adapter::SourceError;

/// EIP-1474's "limit exceeded", which clients retry.
const LIMIT_EXCEEDED_CODE: i32 = -32005;
const RESPONSE_TOO_LARGE_CODE: i32 = -32003;
/// EIP-7966's code for a transaction that was sent, and whose receipt is not in the answer.
const NO_RECEIPT_CODE: i32 = 4;

/// Says what would have worked.
fn add_remedy(data: &mut ErrorData, refusal: &Refusal) {
    match *refusal {
        Refusal::NonceTooLow { next_nonce, .. }
        | Refusal::NonceTooHigh { next_nonce, .. }
        | Refusal::NonceTaken { next_nonce, .. }
        | Refusal::DelegatedGap { next_nonce }
        | Refusal::FutureReplacesPending { next_nonce } => {
            data.next_nonce = Some(U64::from(next_nonce))
        }
        Refusal::ReplacementUnderpriced { min } | Refusal::Underpriced { min } => {
            let Bid { fee_cap, tip, blob_fee_cap } = min;
            data.min_fee_cap = Some(U128::from(fee_cap));
            data.min_tip = Some(U128::from(tip));
            data.min_blob_fee_cap = blob_fee_cap.map(U128::from);
        }
        Refusal::TipBelowMinimum { min_tip, .. } => data.min_tip = Some(U128::from(min_tip)),
        Refusal::ZeroFeeCap { base_fee } => data.min_fee_cap = Some(U128::from(base_fee)),
        Refusal::ZeroBlobFeeCap => data.min_blob_fee_cap = Some(U128::ONE),
        Refusal::InsufficientFunds(ref overdraft) => data.shortfall = Some(overdraft.shortfall),
        Refusal::IntrinsicGasTooLow { needed, .. } | Refusal::FloorGasTooLow { needed, .. } => {
            data.min_gas = Some(U64::from(needed));
        }
        Refusal::ExceedsGasCap { cap: limit, .. } | Refusal::ExceedsBlockGasLimit { limit } => {
            data.max_gas = Some(U64::from(limit));
        }
        Refusal::Oversized { limit, .. } | Refusal::InitCodeTooLarge { limit, .. } => {
            data.max_size = Some(U64::from(limit));
        }
        Refusal::WrongChain { want, .. } => data.chain_id = Some(U64::from(want)),
        _ => {}
    }
}

/// Names the limit by its flag, which the pool does not know.
const fn explain(limit: Limit) -> &'static str {
    match limit {
        Limit::Slots => {
            "the transaction needs more slots than --txpool.globalslots and .globalqueue give"
        }
        Limit::AccountSlots => {
            "the sender holds its share of pending slots (--txpool.accountslots); wait for a block"
        }
        Limit::AccountQueue => {
            "the sender's queue is at --txpool.accountqueue; send the missing nonce first"
        }
        Limit::GlobalQueue => "the queue is at --txpool.globalqueue; send the missing nonce first",
        Limit::LocalCap => "local transactions are at --txpool.localcap; wait for a block",
        Limit::Unminable => {
            "unminable transactions hold their quarter of --txpool.localcap; fix the nonce or fee"
        }
        Limit::SenderUnminable => {
            "the sender has too many unminable transactions; fix the lowest nonce or its fee"
        }
        Limit::BlobData => "blobs are at --blobpool.datacap; wait for a block",
        Limit::Versions => {
            "too many replaced versions wait for their nonces to be used; replace only the first nonce, \
         or wait for a block"
        }
        Limit::Unfinal => {
            "transactions that wait for finality are at --txpool.unfinalcap; check the upstreams"
        }
    }
}

fn bare(code: i32, message: impl Into<String>) -> RpcError {
    ErrorObject::owned(code, message, None::<()>)
}

pub(crate) fn parse_error() -> RpcError {
    bare(PARSE_ERROR_CODE, "parse error")
}

pub(crate) fn invalid_request(message: impl Into<String>) -> RpcError {
    bare(INVALID_REQUEST_CODE, message)
}

pub(crate) fn not_found(message: impl Into<String>) -> RpcError {
    bare(METHOD_NOT_FOUND_CODE, message)
}

pub(crate) fn no_such_method(method: &str) -> RpcError {
    not_found(format!("the method {method} does not exist/is not available"))
}

pub(crate) fn response_too_large() -> RpcError {
    bare(RESPONSE_TOO_LARGE_CODE, "response too large")
}

pub(crate) fn is_too_large(error: &RpcError) -> bool {
    error.code() == RESPONSE_TOO_LARGE_CODE && error.message() == response_too_large().message()
}

/// About its length on the wire.
pub(crate) fn size(error: &RpcError) -> usize {
    error.message().len() + error.data().map_or(0, |data| data.get().len())
}

/// The call was not run, or its run changed nothing.
pub(crate) fn stopping() -> RpcError {
    busy("the server is stopping; retry shortly, or at another replica".into())
}

/// A stop has cut a call with effects short.
pub(crate) fn interrupted() -> RpcError {
    let message = "outcome unknown: the server is stopping; repeat the call when /readyz is green";
    ErrorObject::owned(INTERNAL_ERROR_CODE, message, Some(ErrorData::new("outcome-unknown")))
}

/// A synchronous send was made, `but` there is no receipt to give.
pub(crate) fn no_receipt(hash: TxHash, but: impl std::fmt::Display) -> RpcError {
    let message = format!("The transaction was added to the transaction pool but {but}");
    ErrorObject::owned(NO_RECEIPT_CODE, message, Some(hash))
}

pub(crate) fn internal(cause: impl ToString) -> RpcError {
    bare(INTERNAL_ERROR_CODE, cause.to_string())
}

/// Too many of `what`, which `flag` bounds.
pub(crate) fn over_limit(what: &str, flag: &str) -> RpcError {
    busy(format!("too many {what} ({flag}); retry shortly"))
}

/// Waiting would not help such a batch, so the message does not advise it.
pub(crate) fn batch_over_rate(calls: u32, rate: u32, flag: &str) -> RpcError {
    busy(format!(
        "a batch of {calls} calls is over the limit of {rate} a second ({flag}); send smaller batches"
    ))
}

fn busy(message: String) -> RpcError {
    ErrorObject::owned(LIMIT_EXCEEDED_CODE, message, Some(ErrorData::new("busy")))
}

pub(crate) fn no_room(_: NoRoom) -> RpcError {
    over_limit("large requests and replies under way", "--rpc.max-buffered")
}

/// What a client is told of a send that was not acknowledged.
pub fn rejected(Rejected { hash, error }: Rejected) -> RpcError {
    let mut data = ErrorData { hash, ..ErrorData::new(error.reason()) };
    let code = match &error {
        SendError::Refused(refusal) => {
            add_remedy(&mut data, refusal);
            CALL_EXECUTION_FAILED_CODE
        }
        SendError::Mined { refusal, block } => {
            add_remedy(&mut data, refusal);
            (data.state, data.block_number) = (Some(StateName::Mined), Some(U64::from(*block)));
            CALL_EXECUTION_FAILED_CODE
        }
        // Wallets classify by the code too, but would retry one that means "busy" to them.
        SendError::UpstreamRefused(refusal) => match refusal.code {
            LIMIT_EXCEEDED_CODE | INTERNAL_ERROR_CODE => CALL_EXECUTION_FAILED_CODE,
            code => code,
        },
        SendError::Busy
        | SendError::ClusterUnavailable(_)
        | SendError::ChainUnavailable(SourceError::Throttled) => LIMIT_EXCEEDED_CODE,
        _ => INTERNAL_ERROR_CODE,
    };
    let message = match error {
        SendError::Refused(Refusal::PoolFull(limit)) => {
            format!("txpool is full: {}", explain(limit))
        }
        error => error.to_string(),
    };
    ErrorObject::owned(code, message, Some(data))
}

pub(crate) fn unreadable(error: SourceError) -> RpcError {
    let code =
        if error == SourceError::Throttled { LIMIT_EXCEEDED_CODE } else { INTERNAL_ERROR_CODE };
    ErrorObject::owned(code, error.to_string(), Some(ErrorData::new("chain-unavailable")))
}

pub(crate) fn cluster_down(down: ClusterDown) -> RpcError {
    let message = format!("{down}; retry shortly, or at another replica");
    ErrorObject::owned(LIMIT_EXCEEDED_CODE, message, Some(ErrorData::new("cluster-unavailable")))
}

pub(crate) fn unconfirmed(down: Unconfirmed) -> RpcError {
    let message = format!("outcome unknown: {down}; repeat the call when /readyz is green");
    ErrorObject::owned(INTERNAL_ERROR_CODE, message, Some(ErrorData::new("outcome-unknown")))
}

pub(crate) fn cursor(error: CursorError) -> RpcError {
    ErrorData::new(error.into()).error(error.to_string())
}

pub(crate) fn feed(error: FeedError) -> RpcError {
    match error {
        FeedError::Cursor(error) => cursor(error),
        FeedError::Disk(error) => {
            tracing::warn!("the feed cannot be read: {error}");
            internal("the feed cannot be read from the disk; retry later")
        }
    }
}
