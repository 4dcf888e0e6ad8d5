//! Rewrites a call's block, so that it is answered as of the pool's head.

use alloy_eips::{BlockId, BlockNumHash, BlockNumberOrTag};
use alloy_primitives::{B256, U64};
use rpc_api::Pin;
use rpc_api::params::{invalid, server_error};
use serde::Deserialize;
use serde_json::{Value, json};

use super::Answer;
use crate::upstream::recent::Recent;
use crate::upstream::wire::Call;

/// The methods that run a transaction. On `pending` they see those that the node holds.
const EXECUTING: &[&str] =
    &["eth_call", "eth_createAccessList", "eth_estimateGas", "eth_simulateV1"];

/// A call that is ready for an upstream.
pub(super) struct Pinned {
    pub(super) call: Call,
    /// The same, for a node that takes no block hash in a state read.
    pub(super) by_number: Option<Call>,
    pub(super) kind: Pin,
    /// Whether `null` can only mean that the node lags.
    pub(super) must_exist: bool,
}

impl Pinned {
    pub(super) const fn unchanged(call: Call) -> Self {
        Self { call, by_number: None, kind: Pin::Plain, must_exist: false }
    }
}

/// The places in `params` that name a block.
pub(super) fn blocks_in(kind: Pin, params: &mut [Value]) -> Vec<&mut Value> {
    let index = match kind {
        Pin::Plain | Pin::Lookup => return Vec::new(),
        Pin::State(index) | Pin::StateByNumber(index) => index,
        Pin::Block | Pin::Logs => 0,
        Pin::FeeHistory => 1,
    };
    let param = params.get_mut(index).into_iter();
    if kind != Pin::Logs {
        return param.collect();
    }
    let fields = param.filter_map(Value::as_object_mut).flatten();
    fields.filter(|(key, _)| *key == "fromBlock" || *key == "toBlock").map(|(_, it)| it).collect()
}

/// The number or tag that a block parameter holds. `None` for a hash, and for what is malformed.
pub(super) fn tag_of(block: &Value) -> Option<BlockNumberOrTag> {
    match Option::<BlockId>::deserialize(block).ok()?.unwrap_or_default() {
        BlockId::Number(tag) => Some(tag),
        BlockId::Hash(_) => None,
    }
}

/// The height that a block parameter stands for. `None` leaves it to the upstream.
fn height(block: &Value, head: BlockNumHash) -> Option<u64> {
    match tag_of(block)? {
        BlockNumberOrTag::Number(height) => Some(height),
        BlockNumberOrTag::Latest | BlockNumberOrTag::Pending => Some(head.number),
        _ => None,
    }
}

/// Whether we cannot read `block`, and a lenient node might take it for its pending block, which
/// shows its pool. A plain word or number that is not ours may be a form of that chain's own.
fn may_pass_for_pending(block: &Value) -> bool {
    let is_plain = block.as_str().map_or(block.is_u64(), |word| {
        word.chars().all(|it| it.is_ascii_alphanumeric()) && !word.eq_ignore_ascii_case("pending")
    });
    !is_plain && Option::<BlockId>::deserialize(block).is_err()
}

/// Where no upstream is needed, the answer comes as the `Err`.
pub(super) fn pin(
    method: &str,
    kind: Pin,
    mut params: Vec<Value>,
    head: BlockNumHash,
    recent: &Recent,
) -> Result<Pinned, Answer> {
    let (mut method, mut must_exist, mut by_number) = (method, false, None);
    match kind {
        Pin::Plain => {}
        Pin::State(index) | Pin::StateByNumber(index) => {
            if params.len() == index {
                params.push(Value::Null);
            }
            let stays_pending = |block: &&Value| {
                EXECUTING.contains(&method) && tag_of(block) == Some(BlockNumberOrTag::Pending)
            };
            let block = params.get(index).filter(|block| !stays_pending(block));
            if let Some(height) = block.and_then(|block| height(block, head)) {
                if height > head.number {
                    return Err(Err(server_error("header not found")));
                }
                params[index] = json!(U64::from(height));
                if height == head.number && kind == Pin::State(index) {
                    by_number = Some(Call::new(method.to_owned(), &params));
                    params[index] = json!({ "blockHash": head.hash });
                }
            }
        }
        Pin::Block => {
            if params.first().is_some_and(may_pass_for_pending) {
                return Err(Err(invalid("invalid argument 0: not a block's number, tag or hash")));
            }
            if let Some(height) = params.first().and_then(|block| height(block, head)) {
                if height > head.number {
                    return Err(Ok(Box::default()));
                }
                params[0] = json!(U64::from(height));
                must_exist = !method.ends_with("Index") && !recent.down_from(height, 1).is_empty();
                if height == head.number && method == "eth_getBlockByNumber" {
                    (method, params[0]) = ("eth_getBlockByHash", json!(head.hash));
                }
            }
        }
        Pin::Lookup => {
            let hash = params.first().and_then(|hash| B256::deserialize(hash).ok());
            // Not every node serves raw transactions.
            must_exist = method != "eth_getRawTransactionByHash"
                && hash.is_some_and(|hash| recent.has_mined(&hash, head.number));
        }
        Pin::FeeHistory => {
            if let Some(newest) = params.get(1).and_then(|block| height(block, head)) {
                if newest > head.number {
                    let head = head.number;
                    let message =
                        format!("request beyond head block: requested {newest}, head {head}");
                    return Err(Err(server_error(message)));
                }
                params[1] = json!(U64::from(newest));
            }
        }
        Pin::Logs => {
            if let Some(Value::Object(filter)) = params.first_mut()
                && filter.get("blockHash").is_none_or(Value::is_null)
            {
                pin_range(filter, head).map_err(|fault| Err(invalid(fault)))?;
            }
        }
    }
    Ok(Pinned { call: Call::new(method.to_owned(), params), by_number, kind, must_exist })
}

/// A range that passes the head is refused, since its first part would pass for the whole.
fn pin_range(
    filter: &mut serde_json::Map<String, Value>,
    head: BlockNumHash,
) -> Result<(), &'static str> {
    let [from, to] =
        ["fromBlock", "toBlock"].map(|end| height(filter.get(end).unwrap_or(&Value::Null), head));
    if from.zip(to).is_some_and(|(from, to)| from > to) {
        return Err("invalid block range params");
    }
    if from.max(to) > Some(head.number) {
        return Err("block range extends beyond current head block");
    }
    for (end, height) in [("fromBlock", from), ("toBlock", to)] {
        filter.extend(height.map(|height| (end.into(), json!(U64::from(height)))));
    }
    // By hash, a node that lags fails rather than finds nothing.
    if from == Some(head.number) && to == from {
        filter.retain(|name, _| name != "fromBlock" && name != "toBlock");
        filter.insert("blockHash".into(), json!(head.hash));
    }
    Ok(())
}
