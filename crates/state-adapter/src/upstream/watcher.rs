//! Keeps one node's view fresh: whether it is up, which chain it serves, and its newest block.
//!
//! A node is up only after it has shown the expected chain id. A height that it claims is published
//! only once it serves the block at that height, and that block links to its parent. Only the
//! watcher declares a node down, so that one lost request does not take it out of use.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use alloy_eips::{BlockNumHash, BlockNumberOrTag};
use alloy_primitives::U64;
use serde_json::value::RawValue;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep, sleep_until};

use super::block_time::BlockTime;
use super::node::{Node, Nodes, Status};
use super::verify::{FetchedBlock, MalformedBlock, Senders, Verifier, identity};
use super::wire::{Call, CallError};
use super::{blocking, tags};
use crate::{ChainId, Priority};

/// A subscription says nothing of a rollback or of a connection that died quietly.
const POLL_WHEN_SUBSCRIBED: Duration = Duration::from_secs(3);
/// The least time between polls, however often one is asked for.
const MIN_PAUSE: Duration = Duration::from_millis(10);
const FIRST_RETRY: Duration = Duration::from_millis(100);
const LAST_RETRY: Duration = Duration::from_secs(5);
/// Polls that may fail in a row before the node is down.
const MAX_FAILURES: u32 = 2;
/// A passing fault is reported once the node has confirmed no tip for this long.
const OVERDUE: Duration = Duration::from_secs(5);
const THROTTLE_CHECK: Duration = Duration::from_millis(300);
/// A tip that is at most this far above the last needs no check of the chain id.
const SHORT_STEP: u64 = 32;

#[derive(Debug, thiserror::Error)]
enum Trouble {
    #[error(transparent)]
    Call(#[from] CallError),
    #[error(transparent)]
    Malformed(#[from] MalformedBlock),
    #[error("{0}")]
    Inconsistent(&'static str),
    #[error("{0}; it is not used until that is mended")]
    OtherChain(String),
}

struct NewTip {
    block: Arc<FetchedBlock>,
    /// Whether the node also showed its parent.
    is_linked: bool,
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
    /// The upstreams that are followed.
    pub(super) all: watch::Receiver<Nodes>,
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
            let trouble = match self.connect().await {
                Ok(heads) => tokio::select! {
                    trouble = self.watch(heads) => trouble,
                    never = tags::keep_fresh(node) => match never {},
                },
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
    async fn connect(&self) -> Result<Heads, Trouble> {
        let node = &self.node;
        node.forget_capabilities();
        let found = node.chain().await?;
        // A development node that was reset has a new genesis. It is followed, unless another
        // upstream still serves the old one.
        let all = self.all.borrow().clone();
        let contradicted = all.iter().map(|other| other.view()).any(|other| {
            other.status == Status::Up && other.chain.is_some_and(|chain| chain == self.chain)
        });
        if let Some(difference) = difference(found, self.chain)
            && (found.id != self.chain.id || contradicted)
        {
            node.update(|view| view.chain = Some(found));
            return Err(Trouble::OtherChain(format!("it {difference}")));
        }
        let mut heads = None;
        if node.transport.can_subscribe() {
            heads = optional(node.subscribe(["newHeads"], 64).await)?;
        }
        tracing::info!(upstream = node.name(), subscribed = heads.is_some(), "upstream is up");
        node.update(|view| {
            (view.status, view.chain, view.last_error) = (Status::Up, Some(found), None);
            (view.may_have_tag, view.is_throttled, view.syncing_to) = (true, false, None);
        });
        node.reconnects.send_modify(|count| *count += 1);
        Ok(heads)
    }

    /// Polls for the tip until the node must be connected anew.
    async fn watch(&self, mut heads: Heads) -> Trouble {
        let node = &self.node;
        let (mut failures, mut announced) = (0, None);
        let (mut block_time, mut orphan) = (BlockTime::default(), None);
        loop {
            let asked_at = announced.is_none().then(Instant::now);
            let outcome = tokio::select! {
                outcome = self.poll(announced.take(), &mut orphan) => outcome,
                never = self.report_throttling() => match never {},
            };
            let is_confirmed = outcome.is_ok();
            let mut new_tip = None;
            match outcome {
                Ok(tip) => (failures, new_tip) = (0, tip),
                Err(Trouble::Call(CallError::Throttled)) => self.note_throttling(),
                Err(Trouble::Malformed(error)) => node.reject(error),
                // Behind a load balancer this happens now and then, and the next poll mends it.
                Err(Trouble::Inconsistent(_)) if !self.is_overdue() => {}
                Err(trouble @ Trouble::Inconsistent(_)) => node.complain(trouble),
                Err(Trouble::Call(_)) if failures < MAX_FAILURES && failed_quickly(asked_at) => {
                    failures += 1;
                    sleep(MIN_PAUSE).await;
                    continue;
                }
                Err(trouble) => return trouble,
            }
            let now = Instant::now();
            node.update(|view| {
                view.looked_at = asked_at.or(view.looked_at);
                if is_confirmed {
                    view.confirmed_at = Some(now);
                    if std::mem::take(&mut view.is_throttled) {
                        view.last_error = None;
                    }
                }
                if let Some(NewTip { block, is_linked }) = new_tip {
                    block_time.record(block.number(), now.into_std());
                    (view.tip, view.tip_is_linked, view.last_error) =
                        (Some(block), is_linked, None);
                    view.block_time = block_time.estimate();
                }
            });
            let pause = match heads {
                Some(_) if is_confirmed => POLL_WHEN_SUBSCRIBED,
                _ => block_time.poll_interval(now.into_std()),
            };
            sleep(MIN_PAUSE).await;
            tokio::select! {
                biased;
                () = node.poke.notified() => {}
                newest = newest(&mut heads) => match newest {
                    Some(header) => announced = identity(&header),
                    None => return CallError::Failed("the connection is closed".into()).into(),
                },
                () = sleep_until(now + pause) => {}
            }
        }
    }

    /// The node's tip, if it has changed. `orphan` is the last block that was passed over because
    /// the node lacked its parent: a child of it is linked after all.
    async fn poll(
        &self,
        announced: Option<BlockNumHash>,
        orphan: &mut Option<BlockNumHash>,
    ) -> Result<Option<NewTip>, Trouble> {
        let node = &self.node;
        let claim = match announced {
            Some(claim) => claim,
            None => {
                let latest = Call::block(BlockNumberOrTag::Latest, false);
                let latest = node.call(latest, Priority::Essential).await?;
                identity(&latest).ok_or(MalformedBlock)?
            }
        };
        let previous = node.view().tip.map(|tip| tip.id());
        if previous == Some(claim) {
            return Ok(None);
        }
        let all = self.all.borrow().clone();
        let others = all.iter().map(|other| other.view()).filter(|view| view.tip_is_linked);
        let mut known = others.filter_map(|view| view.tip).filter(|tip| tip.mismatch.is_none());
        if let Some(block) = known.find(|tip| tip.id() == claim) {
            return Ok(Some(NewTip { block, is_linked: true }));
        }

        // On a fast chain most tips are several blocks on, so the parent is read in the same round trip.
        let step = previous.and_then(|previous| claim.number.checked_sub(previous.number));
        let read_parent = async || self.parent_of(claim.number, step).await;
        let early =
            async { if step == Some(1) { Ok(None) } else { read_parent().await.map(Some) } };
        let (block, early) = tokio::try_join!(self.block(claim.number), early)?;
        let Some(parent) = block.parent().filter(|id| ![previous, *orphan].contains(&Some(*id)))
        else {
            return Ok(Some(NewTip { block, is_linked: true }));
        };
        let served = match early {
            Some(served) => served,
            None => read_parent().await?,
        };
        match served {
            Some(served) if served == parent => Ok(Some(NewTip { block, is_linked: true })),
            Some(_) => Err(Trouble::Inconsistent("its newest block does not link to its parent")),
            // A node that began from a snapshot or a fork has nothing before its first block.
            None if previous.is_none() => Ok(Some(NewTip { block, is_linked: false })),
            None => {
                *orphan = Some(block.id());
                Err(Trouble::Inconsistent("it lacks the parent of its newest block"))
            }
        }
    }

    async fn block(&self, number: u64) -> Result<Arc<FetchedBlock>, Trouble> {
        let json = optional(self.node.call(Call::block(number, true), Priority::Essential).await)?;
        let json = (json.filter(|json| json.get() != "null"))
            .ok_or(Trouble::Inconsistent("it claims a height whose block it does not serve"))?;
        let (node, verifier) = (self.node.clone(), self.verifier);
        Ok(blocking(move || node.read_block(&json, number, verifier, Senders::Recover)).await?)
    }

    /// The node's block under `number`, which is `step` above its last tip.
    async fn parent_of(
        &self,
        number: u64,
        step: Option<u64>,
    ) -> Result<Option<BlockNumHash>, Trouble> {
        let node = &self.node;
        let Some(below) = number.checked_sub(1) else { return Ok(None) };
        let parent = async {
            Ok(optional(node.call(Call::block(below, false), Priority::Essential).await)?)
        };
        // After a jump in height or a reorg, another chain may stand behind the same URL.
        let same_chain = async {
            if step.is_some_and(|step| (2..=SHORT_STEP).contains(&step)) {
                return Ok(());
            }
            let id = node.get::<U64>(Call::bare("eth_chainId")).await?.to();
            let difference = difference(ChainId { id, genesis: None }, self.chain);
            difference.map_or(Ok(()), |text| Err(Trouble::OtherChain(format!("it {text}"))))
        };
        let (parent, ()) = tokio::try_join!(parent, same_chain)?;
        Ok(parent.and_then(|json| identity(&json)))
    }

    /// A poll waits for throttling to end, so operators are told from beside it.
    async fn report_throttling(&self) -> Infallible {
        loop {
            sleep(THROTTLE_CHECK).await;
            if self.node.throttled_until().is_some() {
                self.note_throttling();
            }
        }
    }

    fn note_throttling(&self) {
        if self.is_overdue() {
            self.node.complain(CallError::Throttled);
            self.node.update(|view| view.is_throttled = true);
        }
    }

    fn is_overdue(&self) -> bool {
        self.node.view().confirmed_at.is_none_or(|at| at.elapsed() > OVERDUE)
    }
}

/// A poll that failed only after a long wait gets no second chance.
fn failed_quickly(asked_at: Option<Instant>) -> bool {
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
