//! Gets a pinned call its answer, from the first upstream that has one.
//!
//! A revert or a bad argument is the chain's answer, and every node would give it. Any other error is
//! one node's failure, so the next is asked. If all fail, the wallet gets the first one's own words.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use alloy_eips::BlockNumHash;
use alloy_primitives::{B256, U64};
use parking_lot::Mutex;
use rpc_api::params::server_error;
use rpc_api::{Pin, RpcError};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::cache::{Fetched, is_out_of_room};
use super::pin::Pinned;
use crate::upstream::Upstreams;
use crate::upstream::node::Node;
use crate::upstream::wire::{
    CallError, LONG_REPLY, is_chains_answer, is_execution_error, lacks_state,
};
use crate::{SourceError, blocking};

const LIMIT_EXCEEDED_CODE: i32 = -32005;
/// The codes with which nodes also refuse a call for what it asks: geth's for anything, a transaction
/// that is not valid, one that fails, a method that they lack, and a query that is too large. These
/// count against a node only if another answers.
const CODES_ABOUT_THE_CALL: [i32; 5] = [-32000, -32003, -32015, -32601, LIMIT_EXCEEDED_CODE];

/// Which upstreams a call may go to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Audience {
    Any,
    /// It is about pending state, of which the nodes that get our transactions know most.
    SendersFirst,
    /// It carries a transaction that is not mined.
    SendersOnly,
}

/// One call on its way through the upstreams.
pub(super) struct Asking<'a> {
    source: &'a Upstreams,
    pinned: &'a Pinned,
    head: BlockNumHash,
    /// The nodes that answered with an error of their own, in order.
    failures: Mutex<Vec<(Arc<Node>, RpcError)>>,
}

/// The block that a block, transaction, receipt or log says it is, or is in.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Place {
    block_number: Option<U64>,
    block_hash: Option<B256>,
    number: Option<U64>,
}

impl Place {
    fn of(json: &RawValue, kind: Pin) -> Self {
        if !matches!(kind, Pin::Block | Pin::Lookup | Pin::Logs) {
            return Self::default();
        }
        // A list is of receipts or logs, in order: its last item is from its newest block.
        let items = serde_json::from_str::<Vec<&RawValue>>(json.get());
        let newest = items.map_or(Some(json), |items| items.last().copied());
        newest.and_then(|item| serde_json::from_str(item.get()).ok()).unwrap_or_default()
    }
}

impl<'a> Asking<'a> {
    pub(super) fn new(source: &'a Upstreams, pinned: &'a Pinned, head: BlockNumHash) -> Self {
        Self { source, pinned, head, failures: Mutex::default() }
    }

    pub(super) async fn run(self, audience: Audience) -> Fetched {
        let arrange = |nodes: &mut Vec<Arc<Node>>| {
            let failures = self.failures.lock();
            // One that lacks the block may have it a moment later.
            let has_failed = |node| {
                failures
                    .iter()
                    .any(|(failed, error)| Arc::ptr_eq(failed, node) && !lacks_state(error))
            };
            let eligible = nodes.iter().filter(|node| {
                !has_failed(node) && (node.role.sends() || audience != Audience::SendersOnly)
            });
            *nodes = eligible.cloned().collect();
            nodes.sort_by_key(|node| audience != Audience::Any && !node.role.sends());
        };
        let outcome = self.source.read_among(Some(self.head), arrange, |node| self.ask(node)).await;
        let failures = self.failures.into_inner();
        for (node, error) in failures.iter().filter(|(_, error)| !lacks_state(error)) {
            if outcome.is_ok() || !CODES_ABOUT_THE_CALL.contains(&error.code()) {
                node.note_failed_read(&CallError::Rpc(error.clone()));
            }
        }
        outcome.unwrap_or_else(|cause| {
            let error = match (failures.into_iter().next(), cause) {
                (Some((_, error)), _) => error,
                (None, cause @ SourceError::Throttled) => {
                    RpcError::owned(LIMIT_EXCEEDED_CODE, cause.to_string(), None::<()>)
                }
                (None, cause) => server_error(cause.to_string()),
            };
            Fetched { answer: Err(error), is_lasting: false }
        })
    }

    /// One upstream's answer, or an error if another may know better.
    async fn ask(&self, node: Arc<Node>) -> Result<Fetched, CallError> {
        let has_head = self.source.has_block(&node, self.head);
        if self.pinned.kind == Pin::Logs && !has_head {
            return Err(self.lags());
        }
        match self.call(&node).await {
            Ok(json) => {
                let (kind, is_long) = (self.pinned.kind, json.get().len() >= LONG_REPLY);
                let read = move || {
                    let json = node.scrub_result(json);
                    (Place::of(&json, kind), json)
                };
                let (place, json) = if is_long { blocking(read).await } else { read() };
                self.check(json, place, has_head)
            }
            Err(CallError::Rpc(error)) if is_chains_answer(&error) => {
                Ok(Fetched { answer: Err(error), is_lasting: false })
            }
            Err(CallError::Rpc(error)) => {
                self.failures.lock().push((node, error.clone()));
                Err(CallError::Rpc(error))
            }
            // No other node's reply would fit either.
            Err(error @ CallError::ReplyTooLarge) if is_out_of_room() => {
                Ok(Fetched { answer: Err(server_error(error.to_string())), is_lasting: false })
            }
            Err(error @ CallError::ReplyTooLarge) => {
                let message = format!("response too large: {error}");
                self.failures.lock().push((node, server_error(message)));
                Err(error)
            }
            Err(error @ CallError::Failed(_)) if has_head => {
                node.note_overtaken();
                Err(error)
            }
            Err(error) => Err(error),
        }
    }

    async fn call(&self, node: &Node) -> Result<Box<RawValue>, CallError> {
        let Pinned { call, by_number, .. } = self.pinned;
        let row = rpc_api::method(&call.method);
        let is_long = row.is_none_or(|row| row.is_long(Some(&call.params)));
        let Some(by_number) = by_number else { return node.forward(call, is_long).await };
        if node.takes_block_hash.load(Relaxed) {
            match node.forward(call, is_long).await {
                // Nodes have many ways to say that they take no hash. What follows tells.
                Err(CallError::Rpc(error))
                    if !lacks_state(&error) && !is_execution_error(&error) => {}
                reply => return reply,
            }
        }
        if !self.source.has_block(node, self.head) {
            return Err(self.lags());
        }
        let reply = node.forward(by_number, is_long).await;
        reply.inspect(|_| node.takes_block_hash.store(false, Relaxed))
    }

    /// Hides what lies beyond the head, and disbelieves "not found" from a node that lags.
    fn check(
        &self,
        json: Box<RawValue>,
        place: Place,
        has_head: bool,
    ) -> Result<Fetched, CallError> {
        let (&Pinned { kind, must_exist, .. }, source) = (self.pinned, self.source);
        let is_null = json.get() == "null";
        match kind {
            Pin::Plain | Pin::FeeHistory => {
                return Ok(Fetched { answer: Ok(json), is_lasting: has_head && !is_null });
            }
            // A development node changes state without making a block.
            Pin::State(_) | Pin::StateByNumber(_) => {
                return Ok(Fetched { answer: Ok(json), is_lasting: false });
            }
            Pin::Block | Pin::Lookup | Pin::Logs => {}
        }
        let height = place.block_number.or(place.number).map(|height| height.to::<u64>());
        let is_on_other_branch = height.zip(place.block_hash).is_some_and(|(height, hash)| {
            source.recent.read().holds(BlockNumHash::new(height, hash)) == Some(false)
        });
        let is_beyond = height > Some(self.head.number);
        // The pool's own view is that a mined transaction has a block.
        let is_absent = is_null || (kind == Pin::Lookup && must_exist && height.is_none());
        if is_absent || is_on_other_branch {
            let another_has_head =
                || source.followed().iter().any(|it| source.has_block(it, self.head));
            if must_exist || (!has_head && another_has_head()) {
                return Err(self.lags());
            }
        }
        let is_hidden = is_beyond || is_on_other_branch;
        let answer = match kind {
            Pin::Logs if is_beyond => Err(server_error("unknown block")),
            // Logs that are asked for by block hash may be those of a block that was reorged out.
            Pin::Block | Pin::Lookup if is_hidden => Ok(Box::default()),
            _ => Ok(json),
        };
        // A lookup without a block has found a pending transaction.
        let is_placed = !is_null && (kind != Pin::Lookup || height.is_some());
        Ok(Fetched { answer, is_lasting: has_head && is_placed && !is_hidden })
    }

    fn lags(&self) -> CallError {
        CallError::Failed(format!("it does not have block {} yet", self.head.number))
    }
}
