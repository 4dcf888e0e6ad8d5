//! Keeps one node's view fresh: whether it is up, which chain it serves, and its newest block.
//!
//! A node is up only after it has shown the expected chain id, and a height that it claims is
//! published only once the block at that height verifies. Only the watcher declares a node down,
//! so that one lost request does not take it out of use.

use std::sync::Arc;
use std::time::Duration;

use alloy_eips::{BlockNumHash, BlockNumberOrTag};
use alloy_primitives::U64;
use serde_json::value::RawValue;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};

use super::blocking;
use super::node::{Node, Status};
use super::verify::{BadBlock, Signers, Verified, Verifier, identity};
use super::wire::{Call, CallError};
use crate::{ChainId, Priority};

const POLL: Duration = Duration::from_secs(1);
/// A subscription says nothing of a rollback or of a connection that died quietly.
const POLL_WHEN_SUBSCRIBED: Duration = Duration::from_secs(3);
/// However often it is poked, a node is left alone this long between looks.
const REST: Duration = Duration::from_millis(10);
const FIRST_RETRY: Duration = Duration::from_millis(100);
const LAST_RETRY: Duration = Duration::from_secs(5);
/// Looks that may fail in a row before the node is down.
const CHANCES: u32 = 2;

#[derive(Debug, thiserror::Error)]
enum Trouble {
    #[error(transparent)]
    Call(#[from] CallError),
    #[error(transparent)]
    Block(#[from] BadBlock),
    #[error("{0}; it is not used until that is mended")]
    OtherChain(String),
}

/// How `found` differs from `expected`, in words that follow a node's name.
pub(super) fn difference(found: ChainId, expected: ChainId) -> Option<String> {
    if found.id != expected.id {
        return Some(format!("serves chain {}, not {}", found.id, expected.id));
    }
    let (found, expected) = found.genesis.zip(expected.genesis).filter(|(a, b)| a != b)?;
    Some(format!("serves a chain with genesis {found}, not {expected}"))
}

pub(super) struct Watcher {
    pub(super) node: Arc<Node>,
    pub(super) all: Arc<[Arc<Node>]>,
    pub(super) chain: ChainId,
    pub(super) verifier: Verifier,
}

type Heads = Option<mpsc::Receiver<Box<RawValue>>>;

impl Watcher {
    pub(super) async fn run(self) {
        let node = &self.node;
        let mut retry = FIRST_RETRY;
        loop {
            let started = Instant::now();
            let trouble = match self.greet().await {
                Ok(heads) => self.watch(heads).await,
                Err(trouble) => trouble,
            };
            node.complain(&trouble);
            node.update(|view| {
                (view.status, view.tip, view.finalized) = (Status::Down, None, None);
            });
            node.transport.disconnect();
            if started.elapsed() > LAST_RETRY {
                retry = FIRST_RETRY;
            }
            sleep(retry).await;
            retry = LAST_RETRY.min(retry * 2);
        }
    }

    /// Connects, checks the chain, and subscribes to heads where that can be done.
    async fn greet(&self) -> Result<Heads, Trouble> {
        let node = &self.node;
        node.forget_limits();
        let found = node.chain().await?;
        // A development node that was reset has a new genesis. It is followed, unless another
        // upstream still serves the old one.
        let contradicted = self.all.iter().map(|other| other.view()).any(|other| {
            other.status == Status::Up && other.chain.is_some_and(|chain| chain == self.chain)
        });
        if let Some(difference) = difference(found, self.chain)
            && (found.id != self.chain.id || contradicted)
        {
            return Err(Trouble::OtherChain(format!("it {difference}")));
        }
        let mut heads = None;
        if node.transport.can_subscribe() {
            heads = optional(node.subscribe(["newHeads"], 64).await)?;
        }
        tracing::info!(upstream = node.name(), subscribed = heads.is_some(), "upstream is up");
        node.update(|view| {
            (view.status, view.chain, view.last_error) = (Status::Up, Some(found), None);
            view.may_have_tag = true;
        });
        node.reconnects.send_modify(|count| *count += 1);
        Ok(heads)
    }

    /// Looks for the tip again and again, until the node must be greeted anew.
    async fn watch(&self, mut heads: Heads) -> Trouble {
        let node = &self.node;
        let (mut failures, mut announced) = (0, None);
        loop {
            let asked_at = announced.is_none().then(Instant::now);
            let outcome = self.look(announced.take()).await;
            let is_new = matches!(outcome, Ok(Some(_)));
            let foreign = matches!(
                outcome,
                Err(Trouble::Block(BadBlock::Hash(_) | BadBlock::Transaction(_)))
            );
            let mut tip = None;
            match outcome {
                Ok(found) => (failures, tip) = (0, found),
                Err(Trouble::Call(CallError::Throttled)) => {}
                Err(Trouble::Block(bad)) => node.reject(bad),
                Err(Trouble::Call(_)) if failures < CHANCES && asked_quickly(asked_at) => {
                    failures += 1;
                    sleep(REST).await;
                    continue;
                }
                Err(trouble) => return trouble,
            }
            node.update(|view| {
                view.looked_at = asked_at.or(view.looked_at);
                view.foreign_blocks = if foreign { view.foreign_blocks + 1 } else { 0 };
                if tip.is_some() {
                    (view.tip, view.last_error) = (tip, None);
                }
            });
            if is_new {
                self.read_finalized().await;
            }
            sleep(REST).await;
            let period = if heads.is_some() { POLL_WHEN_SUBSCRIBED } else { POLL };
            tokio::select! {
                biased;
                () = node.poke.notified() => {}
                newest = newest(&mut heads) => match newest {
                    Some(header) => announced = identity(&header),
                    None => return CallError::Failed("the connection is closed".into()).into(),
                },
                () = sleep(period) => {}
            }
        }
    }

    /// The node's tip, if it is a new one and can be verified.
    async fn look(
        &self,
        announced: Option<BlockNumHash>,
    ) -> Result<Option<Arc<Verified>>, Trouble> {
        let node = &self.node;
        let claim = match announced {
            Some(claim) => claim,
            None => {
                let latest = Call::block(BlockNumberOrTag::Latest, false);
                let latest = node.call(latest, Priority::Essential).await?;
                identity(&latest).ok_or(BadBlock::Malformed)?
            }
        };
        let previous = node.view().tip;
        if previous.as_ref().is_some_and(|tip| tip.id() == claim) {
            return Ok(None);
        }
        let mut tips = self.all.iter().filter_map(|other| other.tip());
        if let Some(known) = tips.find(|tip| tip.id() == claim) {
            return Ok(Some(known));
        }
        let Some(json) = self.block(claim.number, true).await? else { return Ok(None) };
        let verifier = self.verifier;
        let tip = blocking(move || verifier.block(&json, Signers::Recover)).await?;
        if tip.number() != claim.number {
            return Err(BadBlock::Malformed.into());
        }
        let is_near = previous.is_some_and(|old| {
            old.hash() == tip.header.parent_hash
                || (tip.number().checked_sub(old.number())).is_some_and(|gap| (2..8).contains(&gap))
        });
        // A leap or a turn may be a lone invented block, or another chain behind the same URL.
        if !is_near && let Some(below) = tip.number().checked_sub(1) {
            let (id, parent) = tokio::try_join!(
                node.get::<U64>(Call::bare("eth_chainId")),
                self.block(below, false)
            )?;
            if let Some(difference) = difference(ChainId { id: id.to(), genesis: None }, self.chain)
            {
                return Err(Trouble::OtherChain(format!("it {difference}")));
            }
            if parent.and_then(|json| identity(&json)).map(|id| id.hash)
                != Some(tip.header.parent_hash)
            {
                return Ok(None);
            }
        }
        Ok(Some(Arc::new(tip)))
    }

    /// `None` if the node does not have it: behind a load balancer, it may have announced it.
    async fn block(&self, number: u64, full: bool) -> Result<Option<Box<RawValue>>, CallError> {
        let block = optional(self.node.call(Call::block(number, full), Priority::Essential).await)?;
        Ok(block.filter(|json| json.get() != "null"))
    }

    async fn read_finalized(&self) {
        let call = Call::block(BlockNumberOrTag::Finalized, false);
        // Any other failure leaves the last answer standing.
        if let Ok(reply) = optional(self.node.call(call, Priority::Essential).await) {
            let header = reply.and_then(|json| self.verifier.header(&json).ok());
            let finalized = header.map(|(header, hash)| BlockNumHash::new(header.number, hash));
            self.node.update(|view| {
                view.finalized = finalized.or(view.finalized);
                view.may_have_tag = view.finalized.is_some();
            });
        }
    }
}

/// A look that failed only after a long wait gets no second chance.
fn asked_quickly(asked_at: Option<Instant>) -> bool {
    asked_at.is_none_or(|at| at.elapsed() < LAST_RETRY)
}

/// Turns a node's refusal into `None`, and keeps the failures to reach it.
pub(super) fn optional<T>(reply: Result<T, CallError>) -> Result<Option<T>, CallError> {
    match reply {
        Err(CallError::Rpc(_)) => Ok(None),
        other => other.map(Some),
    }
}

/// The last of the announced headers, or `None` once the connection has ended.
async fn newest(heads: &mut Heads) -> Option<Box<RawValue>> {
    let Some(heads) = heads else { return std::future::pending().await };
    let mut headers = Vec::new();
    heads.recv_many(&mut headers, heads.max_capacity()).await;
    headers.pop()
}
