//! JSON-RPC as nodes and providers really speak it.
//!
//! The standard has no word for "slow down", "batch too large" or "block not found", so each
//! client's and provider's phrases are gathered here.

use std::borrow::Cow;

use rpc_api::RpcError;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};

/// A reply of this many bytes is read off the async threads.
pub(super) const LONG_REPLY: usize = 256 << 10;

/// A method with its parameters.
#[derive(Clone, Debug, Serialize)]
pub(super) struct Call {
    pub(super) method: Cow<'static, str>,
    pub(super) params: Box<RawValue>,
}

impl Call {
    /// `params` must serialize to an array.
    pub(super) fn new(method: impl Into<Cow<'static, str>>, params: impl Serialize) -> Self {
        let params = to_raw_value(&params).expect("parameters have no maps with odd keys");
        Self { method: method.into(), params }
    }

    pub(super) fn bare(method: &'static str) -> Self {
        Self::new(method, [(); 0])
    }

    /// Roughly its length on the wire.
    pub(super) fn len(&self) -> usize {
        self.params.get().len()
    }

    /// The block with this number or tag, with whole transactions or their hashes.
    pub(super) fn block(at: impl Into<alloy_eips::BlockNumberOrTag>, full: bool) -> Self {
        Self::new("eth_getBlockByNumber", (at.into(), full))
    }
}

/// Numbers `calls` from `first_id`. A lone call is not wrapped: some providers refuse any batch.
pub(super) fn encode(calls: &[&Call], first_id: u64) -> String {
    #[derive(Serialize)]
    struct Request<'a> {
        jsonrpc: &'static str,
        id: u64,
        #[serde(flatten)]
        call: &'a Call,
    }
    let requests = calls.iter().zip(first_id..);
    let requests: Vec<_> =
        requests.map(|(call, id)| Request { jsonrpc: "2.0", id, call }).collect();
    let json = match &requests[..] {
        [lone] => serde_json::to_string(lone),
        batch => serde_json::to_string(batch),
    };
    json.expect("requests are valid JSON")
}

/// A reply or a notification.
#[derive(Deserialize)]
pub(super) struct Envelope {
    pub(super) id: Option<u64>,
    /// `None` for `null` too.
    pub(super) result: Option<Box<RawValue>>,
    pub(super) error: Option<Fault>,
    pub(super) params: Option<Notification>,
}

#[derive(Deserialize)]
pub(super) struct Notification {
    pub(super) subscription: Box<RawValue>,
    pub(super) result: Box<RawValue>,
}

/// The replies in one message.
pub(super) fn decode(message: &[u8]) -> serde_json::Result<Vec<Envelope>> {
    if message.trim_ascii_start().starts_with(b"[") {
        serde_json::from_slice(message)
    } else {
        serde_json::from_slice(message).map(|one| vec![one])
    }
}

/// An upstream's error object, not yet scrubbed.
#[derive(Clone, Deserialize)]
pub(super) struct Fault {
    pub(super) code: i32,
    #[serde(default)]
    pub(super) message: String,
    pub(super) data: Option<Box<RawValue>>,
}

impl Fault {
    /// A contract may revert with any words, those of a provider included.
    fn is_revert(&self) -> bool {
        self.code == 3 || says(&self.message, &["revert"])
    }

    /// Whether the provider wants fewer calls of any kind, as opposed to refusing this one.
    pub(super) fn is_rate_limit(&self, method: &str) -> bool {
        const PHRASES: &[&str] = &[
            "rate limit",
            "rate-limit",
            "rate exceeded",
            "too many requests",
            "request limit",
            "request count exceeded",
            "compute units",
        ];
        // EIP-1474's code also answers a query for too many logs, and at Besu too much gas. So it
        // counts only with the standard's own words.
        let by_standard = self.code == -32005
            && method != "eth_getLogs"
            && self.message.to_ascii_lowercase().starts_with("limit exceeded");
        let is_one_senders = says(&self.message, &["sender"]);
        let is_limit = self.code == 429 || by_standard || says(&self.message, PHRASES);
        is_limit && !self.is_revert() && !is_one_senders
    }

    pub(super) fn is_batch_limit(&self) -> bool {
        !self.is_revert() && says(&self.message, &["batch"])
    }

    /// geth's answer to the calls that no longer fit in a batch's reply.
    pub(super) fn is_reply_limit(&self) -> bool {
        !self.is_revert() && says(&self.message, &["response too large", "response is too big"])
    }
}

/// Why a call has no result. Every text in it is scrubbed.
#[derive(Clone, Debug, thiserror::Error)]
pub(super) enum CallError {
    /// The node's own answer.
    #[error("{} (code {})", .0.message(), .0.code())]
    Rpc(RpcError),
    #[error("it is throttling requests")]
    Throttled,
    /// It is `proven` if the node said so, and not if such calls only closed the connection.
    #[error("the request is too large for the upstream")]
    RequestTooLarge { proven: bool },
    #[error("its reply is too large")]
    ReplyTooLarge,
    #[error("{0}")]
    Failed(String),
}

pub(super) type Reply = Result<Box<RawValue>, CallError>;

/// Reads a result. The error does not quote it: an upstream may echo its URL anywhere.
pub(super) fn parse<T: DeserializeOwned>(reply: Reply) -> Result<T, CallError> {
    serde_json::from_str(reply?.get())
        .map_err(|_| CallError::Failed("its reply has an unexpected form".into()))
}

/// Whether the node lacks the block or the state that a call named, which another may have.
pub(super) fn lacks_state(error: &RpcError) -> bool {
    const PHRASES: &[&str] = &[
        "header not found",
        "header for hash not found",
        "block not found",
        "resource not found",
        "unknown block",
        "blockoutofrange",
        "beyond head",
        "beyond current head",
        "not currently canonical",
        "missing trie node",
        "historical state",
        "no state available",
        "state not available",
        "state is not available",
        "state unavailable",
        "pruned",
        "indexing is in progress",
    ];
    error.code() != 3 && !says(error.message(), &["revert"]) && says(error.message(), PHRASES)
}

/// Whether running a call or a transaction failed, as it would on any node.
pub(super) fn is_execution_error(error: &RpcError) -> bool {
    const PHRASES: &[&str] = &[
        "revert",
        "vm exception",
        "vm execution error",
        "evm error",
        "out of gas",
        "invalid opcode",
        "invalid jump",
        "stack underflow",
        "write protection",
        "code size",
        "initcode size",
        "gas required exceeds",
        "intrinsic gas",
        "floor data gas",
        "insufficient funds",
        "insufficient balance",
        "exceeds account balance",
        "nonce too",
        "less than block base fee",
        "higher than max fee",
    ];
    error.code() == 3 || says(error.message(), PHRASES)
}

/// Whether any node would answer a read with this error, so that it is no failure of this one.
pub(super) fn is_chains_answer(error: &RpcError) -> bool {
    const INVALID_PARAMS_CODE: i32 = -32602;
    let is_bad_argument =
        error.code() == INVALID_PARAMS_CODE || says(error.message(), &["invalid argument"]);
    is_execution_error(error) || (is_bad_argument && !lacks_state(error))
}

fn says(message: &str, phrases: &[&str]) -> bool {
    let message = message.to_ascii_lowercase();
    phrases.iter().any(|phrase| message.contains(phrase))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_providers_limit_counts_as_throttling() {
        let cases = [
            (429, "slow down", "eth_call", true),
            (-32005, "limit exceeded", "eth_getBalance", true),
            (-32007, "100/second request limit reached", "eth_getLogs", true),
            (-32005, "query returned more than 10000 results", "eth_getLogs", false),
            (-32005, "batch limit exceeded", "eth_getBalance", false),
            (-32005, "project ID request rate exceeded", "eth_call", true),
            (-32005, "Transaction gas limit cap exceeded", "eth_sendRawTransaction", false),
            (-32017, "sender is over rate limit", "eth_sendRawTransaction", false),
            (3, "execution reverted: rate limit", "eth_call", false),
        ];
        for (code, message, method, throttled) in cases {
            let fault = Fault { code, message: message.into(), data: None };
            assert_eq!(fault.is_rate_limit(method), throttled, "{message}");
        }
    }
}
