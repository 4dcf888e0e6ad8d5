//! Read-only wallet methods, answered by an upstream as if the pool's head were the newest block.
//!
//! Upstreams are ahead of the pool or behind it. So a call's block is pinned to the head, an answer
//! from beyond the head is hidden, and "not found" is believed only of an upstream that has the head.

mod ask;
mod cache;
mod pin;

use std::collections::BTreeMap;

use alloy_eips::{BlockNumHash, BlockNumberOrTag};
use alloy_primitives::{B256, U64, U128};
use pool_core::{Fork, Head};
use rpc_api::params::{invalid, parse, server_error};
use rpc_api::{Pin, RpcError};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use self::ask::{Asking, Audience};
pub(super) use self::cache::Cache;
use self::cache::Fetched;
use self::pin::Pinned;
use super::Upstreams;
use super::verify::identity;
use super::wire::{Call, lacks_state};

/// Every node keeps the state of this many blocks. If the head's state is gone and the head is further
/// behind, it is gone for good.
const STATE_KEPT: u64 = 32;

type Answer = Result<Box<RawValue>, RpcError>;

/// Whether a method of this name would sign or send, or manage a node, its chain or its keys.
pub fn is_unsafe_to_pass(method: &str) -> bool {
    const NAMESPACES: &[&str] =
        &["account", "admin", "anvil", "engine", "evm", "hardhat", "miner", "personal", "wallet"];
    /// Anywhere in a name.
    const SENDING: &[&str] = &["sign", "send", "submit", "broadcast", "publish", "cancel"];
    const NOUNS: &[&str] = &["signer", "signature", "sender"];
    /// As the first word after the namespace, as in `debug_setHead`.
    const MANAGING: &[&str] =
        &["set", "start", "stop", "write", "reset", "clear", "remove", "propose", "discard"];
    let (namespace, name) = method.split_once('_').unwrap_or(("", method));
    let first_word = name.split(|it: char| !it.is_ascii_lowercase()).next().unwrap_or(name);
    let without_nouns =
        NOUNS.iter().fold(method.to_ascii_lowercase(), |name, noun| name.replace(noun, " "));
    NAMESPACES.iter().any(|it| it.eq_ignore_ascii_case(namespace))
        || MANAGING.contains(&first_word)
        || SENDING.iter().any(|verb| without_nouns.contains(verb))
}

impl Upstreams {
    pub(super) async fn pass(
        &self,
        method: &str,
        params: Option<&RawValue>,
        head: &Head,
    ) -> Option<Answer> {
        let at = BlockNumHash::new(head.number, head.hash);
        let kind = rpc_api::method(method).and_then(|row| row.pin);
        if kind.is_none() && !self.extra_methods.iter().any(|extra| extra == method) {
            return None;
        }
        let answer = async {
            let by_hash = || parse::<(B256,)>(params).map(|(hash,)| json!(hash));
            let by_number = || parse::<(BlockNumberOrTag,)>(params).map(|(tag,)| json!(tag));
            let list = || {
                let list = params.map_or(Ok(None), |json| serde_json::from_str(json.get()));
                list.map(Option::unwrap_or_default).map_err(|_| invalid("non-array args"))
            };
            // Many nodes lack the first three, so they are answered from what all have.
            match (method, kind) {
                ("eth_baseFee", _) => {
                    parse::<()>(params)?;
                    raw(&(head.rules.fork >= Fork::London).then(|| U128::from(head.fees.base)))
                }
                ("eth_getHeaderByHash", _) => {
                    self.header("eth_getBlockByHash", Pin::Lookup, by_hash()?, at).await
                }
                ("eth_getHeaderByNumber", _) => {
                    self.header("eth_getBlockByNumber", Pin::Block, by_number()?, at).await
                }
                (_, Some(kind)) => self.answer(method, kind, list()?, at).await,
                (_, None) => self.answer_extra(method, list()?, at).await,
            }
        };
        Some(answer.await)
    }

    async fn header(&self, method: &str, kind: Pin, block: Value, head: BlockNumHash) -> Answer {
        let block = self.answer(method, kind, vec![block, false.into()], head).await?;
        let Ok(mut fields) = serde_json::from_str::<BTreeMap<&str, &RawValue>>(block.get()) else {
            return Ok(block);
        };
        fields.retain(|name, _| !["size", "transactions", "uncles", "withdrawals"].contains(name));
        raw(&fields)
    }

    /// Nothing is known of a method that the operator has added, so it is passed on as it is.
    async fn answer_extra(&self, method: &str, params: Vec<Value>, head: BlockNumHash) -> Answer {
        let audience = self.audience(&params, head);
        if !self.has_audience(audience) {
            return Err(not_mined());
        }
        let pinned = Pinned::unchanged(Call::new(method.to_owned(), params));
        Asking::new(self, &pinned, head).run(audience).await.answer
    }

    async fn answer(
        &self,
        method: &str,
        kind: Pin,
        mut params: Vec<Value>,
        head: BlockNumHash,
    ) -> Answer {
        let mut audience = self.audience(&params, head);
        if !self.has_audience(audience) {
            return if kind == Pin::Lookup { Ok(Box::default()) } else { Err(not_mined()) };
        }
        let mut is_pending = false;
        for block in pin::blocks_in(kind, &mut params) {
            match pin::tag_of(block) {
                Some(BlockNumberOrTag::Pending) => is_pending = true,
                Some(tag @ (BlockNumberOrTag::Safe | BlockNumberOrTag::Finalized)) => {
                    if let Some(height) = self.height_of(tag, head).await {
                        *block = json!(U64::from(height.min(head.number)));
                    }
                }
                _ => {}
            }
        }
        if is_pending && audience == Audience::Any {
            audience = Audience::SendersFirst;
        }
        let answer_at = async |block: BlockNumHash, params| {
            let pinned = pin::pin(method, kind, params, block, &self.recent.read());
            match pinned {
                Err(answer) => answer,
                // A pending read must see what was sent just before it.
                Ok(pinned) if is_pending => {
                    Asking::new(self, &pinned, block).run(audience).await.answer
                }
                Ok(pinned) => {
                    let fetch = Asking::new(self, &pinned, block).run(audience);
                    self.cache.get(block.hash, &pinned.call, fetch).await
                }
            }
        };
        let is_far = |tip: &BlockNumHash| tip.number > head.number.saturating_add(STATE_KEPT);
        let far_tip = self.best().map(|(_, tip)| tip.id()).filter(is_far);
        let (Pin::State(_) | Pin::StateByNumber(_), Some(tip)) = (kind, far_tip) else {
            return answer_at(head, params).await;
        };
        match answer_at(head, params.clone()).await {
            // The tip's state is then the nearest that there is.
            Err(error) if lacks_state(&error) => answer_at(tip, params).await,
            answer => answer,
        }
    }

    /// Where a node has `safe` or `finalized`. It may move within a head, so it is never kept.
    async fn height_of(&self, tag: BlockNumberOrTag, head: BlockNumHash) -> Option<u64> {
        let pinned = Pinned::unchanged(Call::block(tag, false));
        let fetch = async {
            let fetched = Asking::new(self, &pinned, head).run(Audience::Any).await;
            Fetched { is_lasting: false, ..fetched }
        };
        let block = self.cache.get(head.hash, &pinned.call, fetch).await;
        Some(identity(&block.ok()?)?.number)
    }

    fn audience(&self, params: &[Value], head: BlockNumHash) -> Audience {
        let is_mined = |hash: &B256| self.recent.read().has_mined(hash, head.number);
        let is_private =
            self.private.is_needed() && params.iter().any(|it| self.private.is_in(it, &is_mined));
        if is_private { Audience::SendersOnly } else { Audience::Any }
    }

    fn has_audience(&self, audience: Audience) -> bool {
        audience != Audience::SendersOnly || self.ranked(None).iter().any(|node| node.role.sends())
    }
}

fn not_mined() -> RpcError {
    server_error(
        "transaction not found: it is not mined, so no read-only upstream is asked about it",
    )
}

fn raw(value: &impl serde::Serialize) -> Answer {
    to_raw_value(value).map_err(|error| server_error(error.to_string()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn methods_that_sign_send_or_administer_are_told_from_reads() {
        for method in [
            "eth_sign",
            "eth_signTypedData_v4",
            "eth_SendTransaction",
            "eth_resend",
            "mev_sendBundle",
            "flashbots_submitBundle",
            "eth_cancelPrivateTransaction",
            "personal_unlockAccount",
            "admin_addPeer",
            "debug_setHead",
            "debug_writeMemProfile",
            "miner_stop",
            "clique_propose",
            "anvil_impersonateAccount",
            "evm_revert",
        ] {
            assert!(is_unsafe_to_pass(method), "{method}");
        }
        for method in [
            "debug_traceTransaction",
            "clique_getSigners",
            "zkevm_batchNumber",
            "debug_storageRangeAt",
            "ots_getTransactionBySenderAndNonce",
        ] {
            assert!(!is_unsafe_to_pass(method), "{method}");
        }
    }
}
