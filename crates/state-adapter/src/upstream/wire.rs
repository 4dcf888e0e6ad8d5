//! JSON-RPC as nodes and providers really speak it.
//!
//! The standard has no word for "slow down", "batch too large" or "already known", so each
//! client's and provider's phrases are gathered here.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use rpc_api::RpcError;

/// A method with its parameters.
#[derive(Clone, Debug)]
pub(super) struct Call {
    pub(super) method: &'static str,
    params: String,
}

impl Call {
    /// `params` must serialize to an array.
    pub(super) fn new(method: &'static str, params: impl Serialize) -> Self {
        let params = serde_json::to_string(&params).expect("parameters have no maps with odd keys");
        Self { method, params }
    }

    pub(super) fn bare(method: &'static str) -> Self {
        Self { method, params: "[]".into() }
    }

    /// Roughly its length on the wire.
    pub(super) const fn len(&self) -> usize {
        self.params.len()
    }

    /// The block with this number or tag, with whole transactions or their hashes.
    pub(super) fn block(at: impl Into<alloy_eips::BlockNumberOrTag>, full: bool) -> Self {
        Self::new("eth_getBlockByNumber", (at.into(), full))
    }
}

/// Numbers `calls` from `first_id`. A lone call is not wrapped: some providers refuse any batch.
pub(super) fn encode(calls: &[&Call], first_id: u64) -> String {
    let encoded = calls.iter().zip(first_id..).map(|(Call { method, params }, id)| {
        format!(r#"{{"jsonrpc":"2.0","id":{id},"method":"{method}","params":{params}}}"#)
    });
    let joined = encoded.collect::<Vec<_>>().join(",");
    if calls.len() == 1 { joined } else { format!("[{joined}]") }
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

    pub(super) fn is_rate_limit(&self, method: &str) -> bool {
        const PHRASES: &[&str] =
            &["rate limit", "rate-limit", "too many requests", "request limit", "compute units"];
        // EIP-1474's "limit exceeded" also answers a query for too many logs.
        let by_code = self.code == 429
            || (self.code == -32005 && method != "eth_getLogs" && !self.is_batch_limit());
        !self.is_revert() && (by_code || says(&self.message, PHRASES))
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

/// Whether a refusal of a transaction only says that the node has it.
pub(super) fn is_already_known(error: &RpcError) -> bool {
    const PHRASES: &[&str] = &[
        "already known",
        "alreadyknown",
        "already_exists",
        "already imported",
        "already in mempool",
        "already in the mempool",
        "transaction already exists",
    ];
    let message = error.message().to_ascii_lowercase();
    says(&message, PHRASES)
        || (message.contains("known transaction") && !message.contains("unknown transaction"))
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
            (3, "execution reverted: rate limit", "eth_call", false),
        ];
        for (code, message, method, throttled) in cases {
            let fault = Fault { code, message: message.into(), data: None };
            assert_eq!(fault.is_rate_limit(method), throttled, "{message}");
        }
    }

    #[test]
    fn already_known_is_understood_in_each_clients_words() {
        let known = |message| is_already_known(&RpcError::owned(-32000, message, None::<()>));
        for message in
            ["already known", "AlreadyKnown", "Known transaction", "transaction already imported"]
        {
            assert!(known(message), "{message}");
        }
        assert!(!known("unknown transaction type") && !known("nonce too low"));
    }
}
