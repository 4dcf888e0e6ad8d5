//! Errors on the wire. The message is for people and for wallets, which match on geth's words;
//! `data` is for programs, and says what would have worked.

use alloy_primitives::{TxHash, U64, U128};
use jsonrpsee::types::ErrorObject;
use jsonrpsee::types::error::{
    CALL_EXECUTION_FAILED_CODE, INTERNAL_ERROR_CODE, INVALID_REQUEST_CODE, METHOD_NOT_FOUND_CODE,
    PARSE_ERROR_CODE,
};
use pool_core::{Bid, Refusal, Wei};
use pool_service::{ClusterDown, CursorError, Rejected, SendError, Unconfirmed};
use rpc_api::RpcError;
use serde::Serialize;
use state_adapter::SourceError;

/// EIP-1474's "limit exceeded", which clients retry.
const LIMIT_EXCEEDED_CODE: i32 = -32005;
const RESPONSE_TOO_LARGE_CODE: i32 = -32003;

#[serde_with::skip_serializing_none]
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Data {
    pub(crate) reason: &'static str,
    pub(crate) hash: Option<TxHash>,
    pub(crate) replaced_by: Option<TxHash>,
    pub(crate) next_nonce: Option<U64>,
    pub(crate) min_fee_cap: Option<U128>,
    pub(crate) min_tip: Option<U128>,
    pub(crate) min_blob_fee_cap: Option<U128>,
    pub(crate) shortfall: Option<Wei>,
    pub(crate) min_gas: Option<U64>,
    pub(crate) max_gas: Option<U64>,
    pub(crate) max_size: Option<U64>,
    pub(crate) chain_id: Option<U64>,
}

impl Data {
    pub(crate) fn new(reason: &'static str) -> Self {
        Self { reason, ..Self::default() }
    }

    pub(crate) fn error(self, message: impl Into<String>) -> RpcError {
        ErrorObject::owned(CALL_EXECUTION_FAILED_CODE, message, Some(self))
    }

    fn add_remedy(&mut self, refusal: &Refusal) {
        match *refusal {
            Refusal::NonceTooLow { next_nonce, .. }
            | Refusal::NonceTooHigh { next_nonce, .. }
            | Refusal::DelegatedGap { next_nonce }
            | Refusal::FutureReplacesPending { next_nonce } => {
                self.next_nonce = Some(U64::from(next_nonce))
            }
            Refusal::ReplacementUnderpriced { min } | Refusal::Underpriced { min } => {
                let Bid { fee_cap, tip, blob_fee_cap } = min;
                self.min_fee_cap = Some(U128::from(fee_cap));
                self.min_tip = Some(U128::from(tip));
                self.min_blob_fee_cap = blob_fee_cap.map(U128::from);
            }
            Refusal::TipBelowMinimum { min_tip, .. } => self.min_tip = Some(U128::from(min_tip)),
            Refusal::ZeroFeeCap { base_fee } => self.min_fee_cap = Some(U128::from(base_fee)),
            Refusal::ZeroBlobFeeCap => self.min_blob_fee_cap = Some(U128::ONE),
            Refusal::InsufficientFunds(ref overdraft) => self.shortfall = Some(overdraft.shortfall),
            Refusal::IntrinsicGasTooLow { needed, .. } | Refusal::FloorGasTooLow { needed, .. } => {
                self.min_gas = Some(U64::from(needed));
            }
            Refusal::ExceedsGasCap { cap: limit, .. } | Refusal::ExceedsBlockGasLimit { limit } => {
                self.max_gas = Some(U64::from(limit));
            }
            Refusal::Oversized { limit, .. } | Refusal::InitCodeTooLarge { limit, .. } => {
                self.max_size = Some(U64::from(limit));
            }
            Refusal::WrongChain { want, .. } => self.chain_id = Some(U64::from(want)),
            _ => {}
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

pub(crate) fn internal(cause: impl ToString) -> RpcError {
    bare(INTERNAL_ERROR_CODE, cause.to_string())
}

/// Too many of `what`, which `flag` bounds.
pub(crate) fn over_limit(what: &str, flag: &str) -> RpcError {
    let message = format!("too many {what} ({flag}); retry shortly");
    ErrorObject::owned(LIMIT_EXCEEDED_CODE, message, Some(Data::new("busy")))
}

pub(crate) fn no_room() -> RpcError {
    over_limit("large requests and replies under way", "--rpc.max-buffered")
}

/// What a client is told of a send that was not acknowledged.
pub fn rejected(Rejected { hash, error }: Rejected) -> RpcError {
    let mut data = Data { hash, ..Data::new(error.reason()) };
    let code = match &error {
        SendError::Refused(refusal) => {
            data.add_remedy(refusal);
            CALL_EXECUTION_FAILED_CODE
        }
        SendError::Busy
        | SendError::ClusterUnavailable(_)
        | SendError::ChainUnavailable(SourceError::Throttled) => LIMIT_EXCEEDED_CODE,
        _ => INTERNAL_ERROR_CODE,
    };
    ErrorObject::owned(code, error.to_string(), Some(data))
}

pub(crate) fn unreadable(error: SourceError) -> RpcError {
    let code =
        if error == SourceError::Throttled { LIMIT_EXCEEDED_CODE } else { INTERNAL_ERROR_CODE };
    ErrorObject::owned(code, error.to_string(), Some(Data::new("chain-unavailable")))
}

pub(crate) fn cut_off(down: ClusterDown) -> RpcError {
    let message = format!("{down}; retry shortly, or at another replica");
    ErrorObject::owned(LIMIT_EXCEEDED_CODE, message, Some(Data::new("cluster-unavailable")))
}

pub(crate) fn unconfirmed(down: Unconfirmed) -> RpcError {
    let message = format!("outcome unknown: {down}; repeat the call when /readyz is green");
    ErrorObject::owned(INTERNAL_ERROR_CODE, message, Some(Data::new("outcome-unknown")))
}

pub(crate) fn cursor(error: CursorError) -> RpcError {
    Data::new(error.into()).error(error.to_string())
}
