//! Read-only wallet methods, answered by an upstream as if the pool's head were the newest block.
//!
//! Upstreams are ahead of the pool or behind it. So a call's block is pinned to the head, an answer
//! from beyond the head is hidden, and "not found" is believed only of an upstream that has the head.

use std::sync::Arc;

use alloy_eips::{BlockId, BlockNumHash, BlockNumberOrTag};
use alloy_primitives::{B256, U64};
use pool_core::Head;
use serde::Deserialize;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use super::Upstreams;
use super::node::Node;
use super::wire::{Call, CallError, lacks_state};
use crate::SourceError;
use rpc_api::params::{invalid, server_error};
use rpc_api::{Pin, RpcError};

/// `safe` is at most this far under the tip of a healthy chain, and may be anywhere above that.
const SAFE_DEPTH: u64 = 32;

type Answer = Result<Box<RawValue>, RpcError>;

/// A call that is ready for an upstream.
struct Pinned {
    call: Call,
    kind: Pin,
    /// Whether `null` can only mean that the node lags.
    must_exist: bool,
}

/// The block that a block, transaction, receipt or log says it is, or is in.
#[derive(Deserialize)]
struct Place {
    #[serde(rename = "blockNumber")]
    block_number: Option<U64>,
    #[serde(rename = "blockHash")]
    block_hash: Option<B256>,
    number: Option<U64>,
}

impl Upstreams {
    pub(super) async fn pass(
        &self,
        method: &str,
        params: Option<&RawValue>,
        head: &Head,
    ) -> Option<Answer> {
        let method = rpc_api::method(method)?;
        let kind = method.pin?;
        let params = params.map_or(Ok(None), |json| serde_json::from_str(json.get()));
        let Ok(params) = params.map(Option::unwrap_or_default) else {
            return Some(Err(invalid("non-array args")));
        };
        let head = BlockNumHash::new(head.number, head.hash);
        Some(self.answer(method.name, kind, params, head).await)
    }

    async fn answer(
        &self,
        method: &'static str,
        kind: Pin,
        params: Vec<Value>,
        head: BlockNumHash,
    ) -> Answer {
        let ask = async |head| {
            let pinned = match self.pin(method, kind, params.clone(), head) {
                Ok(pinned) => pinned,
                Err(answer) => return Ok(answer),
            };
            let last_refusal = parking_lot::Mutex::new(None);
            let outcome =
                self.insist(Some(head), |node| self.ask(node, &pinned, head, &last_refusal)).await;
            outcome.map_err(|error| (error, last_refusal.into_inner()))
        };
        let mut outcome = ask(head).await;
        // Far behind, the head's state is pruned everywhere, and the tip's is the nearest there is.
        if matches!((kind, &outcome), (Pin::State(_) | Pin::StateByNumber(_), Err((_, Some(_)))))
            && let Some((_, tip)) =
                self.best().filter(|(_, tip)| tip.number() > head.number + SAFE_DEPTH)
        {
            outcome = ask(tip.id()).await;
        }
        outcome.unwrap_or_else(|failure| match failure {
            (_, Some(refusal)) => Err(refusal),
            (error @ SourceError::Throttled, _) => {
                Err(RpcError::owned(-32005, error.to_string(), None::<()>))
            }
            (error, _) => Err(server_error(error.to_string())),
        })
    }

    /// Rewrites the call's block. Where no upstream is needed, the answer comes as the `Err`.
    fn pin(
        &self,
        method: &'static str,
        kind: Pin,
        mut params: Vec<Value>,
        head: BlockNumHash,
    ) -> Result<Pinned, Answer> {
        let mut must_exist = false;
        match kind {
            Pin::Plain => {}
            Pin::State(index) | Pin::StateByNumber(index) => {
                if params.len() == index {
                    params.push(Value::Null);
                }
                if let Some(block) = params.get_mut(index) {
                    match self.height(block, head) {
                        Some(height) if height > head.number => {
                            return Err(Err(server_error("header not found")));
                        }
                        Some(height) if height == head.number && kind == Pin::State(index) => {
                            *block = json!({ "blockHash": head.hash });
                        }
                        Some(height) => *block = json!(U64::from(height)),
                        None => {}
                    }
                }
            }
            Pin::Block => {
                if let Some(block) = params.first_mut()
                    && let Some(height) = self.height(block, head)
                {
                    if height > head.number {
                        return Err(Ok(Box::default()));
                    }
                    *block = json!(U64::from(height));
                    must_exist = !method.ends_with("Index") && height + SAFE_DEPTH > head.number;
                    if height == head.number && method == "eth_getBlockByNumber" {
                        params[0] = json!(head.hash);
                        let call = Call::new("eth_getBlockByHash", params);
                        return Ok(Pinned { call, kind, must_exist });
                    }
                }
            }
            Pin::Lookup => {
                let hash = params.first().and_then(|hash| B256::deserialize(hash).ok());
                // Not every node serves raw transactions.
                must_exist = method != "eth_getRawTransactionByHash"
                    && hash.is_some_and(|hash| self.recent.read().has_mined(&hash, head.number));
            }
            Pin::FeeHistory => {
                if let Some(block) = params.get_mut(1)
                    && let Some(height) = self.height(block, head)
                {
                    *block = json!(U64::from(height.min(head.number)));
                }
            }
            Pin::Logs => {
                if let Some(Value::Object(filter)) = params.first_mut()
                    && filter.get("blockHash").is_none_or(Value::is_null)
                {
                    let [from, to] = ["fromBlock", "toBlock"]
                        .map(|end| self.height(filter.get(end).unwrap_or(&Value::Null), head));
                    if from > Some(head.number) {
                        return Err(Ok(to_raw_value(&[(); 0]).unwrap_or_default()));
                    }
                    let to = to.map(|to| to.min(head.number));
                    for (end, height) in [("fromBlock", from), ("toBlock", to)] {
                        filter.extend(height.map(|height| (end.into(), json!(U64::from(height)))));
                    }
                    // By hash, a node that lags fails rather than finds nothing.
                    if from == Some(head.number) && to == from {
                        filter.retain(|name, _| name != "fromBlock" && name != "toBlock");
                        filter.insert("blockHash".into(), json!(head.hash));
                    }
                }
            }
        }
        Ok(Pinned { call: Call::new(method, params), kind, must_exist })
    }

    /// The height that a block parameter stands for. `None` leaves it to the upstream.
    fn height(&self, block: &Value, head: BlockNumHash) -> Option<u64> {
        let block = Option::<BlockId>::deserialize(block).ok()?.unwrap_or_default();
        let BlockId::Number(tag) = block else { return None };
        let views = || self.nodes.iter().map(|node| node.view());
        let is_past_head = match tag {
            BlockNumberOrTag::Number(height) => return Some(height),
            BlockNumberOrTag::Latest | BlockNumberOrTag::Pending => true,
            BlockNumberOrTag::Earliest => false,
            BlockNumberOrTag::Finalized => {
                views().filter_map(|view| view.finalized).any(|tag| tag.number >= head.number)
            }
            BlockNumberOrTag::Safe => views().any(|view| {
                view.finalized.is_some_and(|tag| tag.number >= head.number)
                    || view.tip.is_some_and(|tip| tip.number() >= head.number + SAFE_DEPTH)
            }),
        };
        is_past_head.then_some(head.number)
    }

    /// One upstream's answer, or an error if another may know better.
    async fn ask(
        &self,
        node: Arc<Node>,
        pinned: &Pinned,
        head: BlockNumHash,
        last_refusal: &parking_lot::Mutex<Option<RpcError>>,
    ) -> Result<Answer, CallError> {
        let lags = || CallError::Failed(format!("it does not have block {} yet", head.number));
        let has_head = self.has_block(&node, head);
        let is_long = rpc_api::method(&pinned.call.method)
            .is_none_or(|row| row.is_long(Some(&pinned.call.params)));
        if pinned.kind == Pin::Logs && !has_head {
            return Err(lags());
        }
        let json = match node.forward(&pinned.call, is_long).await {
            Ok(json) => node.scrub_result(json),
            Err(CallError::Rpc(error)) if lacks_state(&error) => {
                *last_refusal.lock() = Some(error.clone());
                return Err(CallError::Rpc(error));
            }
            Err(CallError::Rpc(error)) => return Ok(Err(error)),
            Err(error) => return Err(error),
        };
        if !matches!(pinned.kind, Pin::Block | Pin::Lookup | Pin::Logs) {
            return Ok(Ok(json));
        }
        // A list is of receipts or logs, in order: its last item is from its newest block.
        let items = serde_json::from_str::<Vec<&RawValue>>(json.get());
        let newest = items.map_or(Some(&*json), |items| items.last().copied());
        let place = newest.and_then(|item| serde_json::from_str::<Place>(item.get()).ok());
        let height = place.as_ref().and_then(|place| place.block_number.or(place.number));
        let hash = place.and_then(|place| place.block_hash);
        let is_astray = height.zip(hash).is_some_and(|(height, hash)| {
            self.recent.read().holds(BlockNumHash::new(height.to(), hash)) == Some(false)
        });
        let is_beyond = height.is_some_and(|height| height > U64::from(head.number));
        // The pool's own view is that a mined transaction has a block.
        let is_absent = json.get() == "null"
            || (pinned.kind == Pin::Lookup && pinned.must_exist && height.is_none());
        if is_absent || is_astray {
            let another_has_head = || self.nodes.iter().any(|other| self.has_block(other, head));
            if pinned.must_exist || (!has_head && another_has_head()) {
                return Err(lags());
            }
        }
        // Logs that are asked for by block hash may be those of a block that was reorged out.
        Ok(Ok(match pinned.kind {
            Pin::Logs if is_beyond => to_raw_value(&[(); 0]).unwrap_or_default(),
            Pin::Block | Pin::Lookup if is_beyond || is_astray => Box::default(),
            _ => json,
        }))
    }
}
