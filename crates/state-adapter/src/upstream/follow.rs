//! Drives the block pool and the judge with real calls, and turns their output into updates.
//!
//! Catching up and following live are one loop. They differ in how far the tip is, and so in
//! whether senders are recovered and whether an update says `catching_up`.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use alloy_consensus::Header;
use alloy_eips::BlockNumHash;
use futures_util::{StreamExt, stream};
use serde_json::Value;
use tokio::sync::mpsc;
use tokio::task::{AbortHandle, JoinSet};
use tokio_util::task::AbortOnDropHandle;

use super::block_pool::{BlockPool, Offence, Rate, Ready, Request, WINDOW};
use super::branch::{ASSUMED_FINAL, Judge, Recent, Standing, Verdict};
use super::forks::Forks;
use super::node::{Node, Status};
use super::verify::{BadBlock, Signers, Verified, Verifier, identity};
use super::watcher::optional;
use super::wire::{Call, CallError};
use super::{Upstreams, blocking};
use crate::{ChainUpdate, Priority, Progress, SourceError, Touched, Updates};

/// Further behind than this, live following gives way to a catch-up.
const LIVE_GAP: u64 = 16;
/// How long a start waits for the slower upstreams once one has a tip.
const STRAGGLERS: Duration = Duration::from_millis(300);
/// While the head is in doubt, tips are refreshed this often.
const DOUBT_POLL: Duration = Duration::from_millis(250);
/// How long an upstream's tip is ignored when the others contradict its whole chain.
const SHUN: Duration = Duration::from_secs(30);
/// So many blocks of a foreign format in a row, from every upstream, are no passing fault.
const FOREIGN_BLOCKS: u32 = 3;

pub(super) fn follow(source: Arc<Upstreams>, applied: Vec<BlockNumHash>) -> Updates {
    let (updates, queue) = mpsc::channel(2);
    let task = AbortOnDropHandle::new(tokio::spawn(async move {
        if let Err(error) = Follower::run(source, applied, updates.clone()).await {
            let _ = updates.send(Err(error)).await;
        }
    }));
    let next = |(mut queue, task): (mpsc::Receiver<_>, _)| async {
        Some((queue.recv().await?, (queue, task)))
    };
    stream::unfold((queue, task), next).boxed()
}

/// The outcome of a request of the block pool.
struct Fetched {
    id: u64,
    blocks: Vec<Arc<Verified>>,
    invalid: bool,
    at: Instant,
}

struct CatchUp {
    progress: Progress,
    rate: Rate,
}

struct Follower {
    source: Arc<Upstreams>,
    updates: mpsc::Sender<Result<ChainUpdate, SourceError>>,
    forks: Forks,
    pool: BlockPool,
    judge: Judge,
    fetches: JoinSet<Fetched>,
    fetching: HashMap<u64, AbortHandle>,
    head: BlockNumHash,
    /// The head's header. After a restart it is unknown until an upstream confirms the head.
    header: Option<Header>,
    finalized: u64,
    /// A rewind that waits for the new branch's blocks, so that both come in one update.
    rewound_to: Option<u64>,
    catch_up: Option<CatchUp>,
    has_announced: bool,
}

impl Follower {
    async fn run(
        source: Arc<Upstreams>,
        applied: Vec<BlockNumHash>,
        updates: mpsc::Sender<Result<ChainUpdate, SourceError>>,
    ) -> Result<(), SourceError> {
        let chain = source.chain.get().copied().ok_or_else(|| {
            SourceError::Fatal("the upstreams cannot be followed before their chain is set".into())
        })?;
        let head = applied.last().copied().unwrap_or_default();
        let finalized = applied.first().map_or(0, |oldest| oldest.number.saturating_sub(1));
        *source.recent.write() = Recent::new(applied);
        let mut changed = source.changed.subscribe();
        while source.best().is_none() {
            refuse_foreign_chain(&source.nodes)?;
            let _ = changed.changed().await;
        }
        let heard = || source.nodes.iter().all(|node| standing(node) != Standing::Unheard);
        source.wait_until(STRAGGLERS, heard).await;
        let mut follower = Self {
            forks: Forks::new(chain.id, source.genesis.clone()),
            pool: BlockPool::new(head, source.nodes.len()),
            judge: Judge::default(),
            fetches: JoinSet::new(),
            fetching: HashMap::new(),
            header: None,
            rewound_to: None,
            catch_up: None,
            has_announced: false,
            source,
            updates,
            head,
            finalized,
        };
        let mut last_poke = Instant::now();
        loop {
            changed.mark_unchanged();
            let pause = follower.step().await;
            if pause == Some(DOUBT_POLL) && last_poke.elapsed() >= DOUBT_POLL {
                last_poke = Instant::now();
                follower.source.nodes.iter().for_each(|node| node.poke.notify_one());
            }
            let now = Instant::now();
            let idle = now + pause.unwrap_or(SHUN);
            let wake = follower.pool.next_wake(now).map_or(idle, |wake| wake.min(idle));
            tokio::select! {
                Some(fetched) = follower.fetches.join_next() => follower.receive(fetched.ok()),
                _ = changed.changed() => {}
                () = tokio::time::sleep_until(wake.into()) => {}
            }
        }
    }

    /// Does what can be done now. Returns how soon to come back, if nothing else happens.
    async fn step(&mut self) -> Option<Duration> {
        while let Some(fetched) = self.fetches.try_join_next() {
            self.receive(fetched.ok());
        }
        for (peer, node) in self.source.nodes.iter().enumerate() {
            self.pool.set_tip(peer, node.tip());
        }
        let (leader, tip) = self.source.best()?;
        if self.source.recent.read().head().is_none() {
            self.jump(tip, false).await;
            return Some(Duration::ZERO);
        }
        let standings: Vec<_> = self.source.nodes.iter().map(|node| standing(node)).collect();
        let verdict = self.judge.judge(&self.source.recent.read(), &standings, Instant::now());
        let is_far = tip.number() > self.head.number.saturating_add(WINDOW);
        let unconfirmed = self.header.is_none() && tip.number() >= self.head.number;
        match verdict {
            Verdict::Doubt => return Some(DOUBT_POLL),
            Verdict::Leave { peer } => return self.meet(peer).await,
            Verdict::Stay if is_far || unconfirmed => {
                let on_head = standings.iter().position(|peer| *peer == Standing::At(self.head));
                return self.meet(on_head.filter(|_| !is_far).unwrap_or(leader)).await;
            }
            Verdict::Stay if self.header.is_none() => return None,
            Verdict::Stay => {}
        }

        let behind = tip.number().saturating_sub(self.head.number);
        let resumes = !self.has_announced && self.rewound_to.is_none();
        if self.catch_up.is_none() && (behind > LIVE_GAP || (behind > 0 && resumes)) {
            let progress = Progress { starting: self.head.number, highest: tip.number() };
            tracing::info!(from = progress.starting, to = progress.highest, "catching up");
            self.catch_up =
                Some(CatchUp { progress, rate: Rate::new(self.head.number, Instant::now()) });
            self.send_requests();
            self.emit(&[], false).await;
        }
        let ready = self.pool.take(Instant::now());
        self.send_requests();
        match ready {
            Ready::Blocks(blocks) => self.emit(&blocks, false).await,
            Ready::Fork { peer } => {
                let head = self.head;
                let pause = self.meet(peer).await;
                if self.head == head {
                    // It sent a block of one branch and headers of another, or has failed.
                    self.pool.punish(peer, Offence::Unlinked, Instant::now());
                    self.pool.restart(head);
                }
                return pause;
            }
            Ready::Nothing => {
                let has_news = !self.has_announced
                    || self.rewound_to.is_some()
                    || self.catch_up.is_some()
                    || self.finality() > self.finalized;
                if behind > 0 || !has_news {
                    return None;
                }
                self.emit(&[], false).await;
            }
        }
        Some(Duration::ZERO)
    }

    fn send_requests(&mut self) {
        let signers = if self.catch_up.is_some() { Signers::Skip } else { Signers::Recover };
        for request in self.pool.requests(Instant::now()) {
            let (id, node) = (request.id, self.source.nodes[request.peer].clone());
            let task = self.fetches.spawn(fetch(node, request, self.source.verifier, signers));
            self.fetching.insert(id, task);
        }
        for (_, task) in self.fetching.extract_if(|id, _| !self.pool.awaits(*id)) {
            task.abort();
        }
        for (peer, offence) in self.pool.take_offences() {
            let node = &self.source.nodes[peer];
            metrics::counter!("txpool_upstream_rests_total", &node.label()).increment(1);
            match offence {
                Offence::Slow => node.complain("it is too slow in sending blocks"),
                Offence::Unlinked => node.complain("it sent a block of another branch"),
                // These were reported with their cause.
                Offence::Missing | Offence::Invalid => {}
            }
        }
    }

    fn receive(&mut self, fetched: Option<Fetched>) {
        if let Some(Fetched { id, blocks, invalid, at }) = fetched {
            self.pool.reply(id, blocks, invalid, at);
        }
    }

    /// Moves the head to the highest block that `peer` shares with us, or to its tip if the way
    /// there is unknown or too long. Returns how soon to take the next step.
    async fn meet(&mut self, peer: usize) -> Option<Duration> {
        let node = self.source.nodes[peer].clone();
        let Some(tip) = node.tip() else { return Some(Duration::ZERO) };
        let shared = match self.find_shared(&node, &tip).await {
            Ok(shared) => shared,
            Err(error) => {
                node.complain(error);
                // So that another upstream is asked next, if there is one.
                shun(&node, DOUBT_POLL * 4);
                return Some(DOUBT_POLL);
            }
        };
        let is_deep = shared.as_ref().is_none_or(|(header, _)| header.number < self.finalized);
        if is_deep {
            let recent = self.source.recent.read();
            let mut others = self.source.nodes.iter().filter_map(|other| other.tip());
            if others
                .any(|tip| tip.number() > self.finalized && recent.holds(tip.id()) == Some(true))
            {
                node.complain("its chain contradicts both the applied blocks and another upstream");
                shun(&node, SHUN);
                return Some(DOUBT_POLL);
            }
        }
        let Some((header, id)) = shared else {
            let oldest = self.source.recent.read().oldest().map_or(0, |oldest| oldest.number);
            tracing::warn!(
                upstream = node.name(),
                from = self.head.number,
                to = tip.number(),
                "none of the applied blocks is on the chain any more; starting again from its tip"
            );
            self.rewind(oldest.min(tip.number()).saturating_sub(1));
            self.jump(tip, true).await;
            return Some(Duration::ZERO);
        };
        if id != self.head {
            let depth = self.head.number - id.number;
            tracing::info!(upstream = node.name(), depth, shared = id.number, "chain reorganised");
            self.rewind(id.number);
            self.head = id;
            self.pool.restart(id);
        }
        self.header = Some(header);
        if tip.number() > id.number.saturating_add(WINDOW) {
            tracing::warn!(
                from = id.number,
                to = tip.number(),
                "too far behind; skipping to the tip"
            );
            self.jump(tip, true).await;
        }
        Some(Duration::ZERO)
    }

    /// The highest applied block that is on `node`'s chain.
    async fn find_shared(
        &self,
        node: &Node,
        tip: &Verified,
    ) -> Result<Option<(Header, BlockNumHash)>, CallError> {
        let failed = |why: &str| CallError::Failed(why.into());
        if tip.number() < self.head.number {
            let syncing = optional(node.get::<Value>(Call::bare("eth_syncing")).await)?;
            if syncing.is_some_and(|syncing| syncing.is_object()) {
                return Err(failed("it is still syncing"));
            }
        }
        if self.source.recent.read().holds(tip.id()) == Some(true) {
            return Ok(Some((tip.header.clone(), tip.id())));
        }
        let is_far = tip.number() > self.head.number.saturating_add(WINDOW);
        let (mut height, mut count) = (tip.number(), 4);
        loop {
            let ours = self.source.recent.read().down_from(height, count);
            let calls: Vec<_> = ours.iter().map(|id| Call::block(id.number, false)).collect();
            for (id, reply) in ours.iter().zip(node.batch(&calls, Priority::Essential).await) {
                let theirs = optional(reply)?.filter(|json| identity(json).is_some());
                let json = match theirs {
                    Some(json) => json,
                    // Nodes prune history, and after a skip every fate is told afresh anyway.
                    None if is_far => return Ok(None),
                    None => return Err(failed("it lacks a block under its tip")),
                };
                let header = self.source.verifier.header(&json);
                let (header, hash) = header.map_err(|bad| failed(&bad.to_string()))?;
                if hash == id.hash {
                    return Ok(Some((header, *id)));
                }
            }
            match ours.last().and_then(|lowest| lowest.number.checked_sub(1)) {
                Some(below) => (height, count) = (below, 64),
                None => return Ok(None),
            }
        }
    }

    fn rewind(&mut self, height: u64) {
        if height < self.finalized {
            tracing::warn!(height, finalized = self.finalized, "final blocks were reverted");
            self.finalized = height;
        }
        self.source.recent.write().rewind(height);
        self.rewound_to = Some(self.rewound_to.map_or(height, |earlier| earlier.min(height)));
    }

    /// Makes `tip` the head without the blocks before it.
    async fn jump(&mut self, tip: Arc<Verified>, skipped: bool) {
        *self.source.recent.write() = Recent::default();
        self.pool.restart(tip.id());
        self.emit(&[tip], skipped).await;
    }

    /// The highest block that can no longer be reorged.
    fn finality(&self) -> u64 {
        let recent = self.source.recent.read();
        let views = self.source.nodes.iter().filter(|node| node.tip().is_some()).map(|n| n.view());
        let tags: Vec<_> = views.filter_map(|view| view.finalized).collect();
        // A tag above the head is vouched for only by the walk towards it that a catch-up is.
        let believable = tags.iter().filter(|tag| match recent.holds(**tag) {
            Some(is_ours) => is_ours,
            None => tag.number < self.head.number || self.catch_up.is_some(),
        });
        let tagged = believable.map(|tag| tag.number).max();
        let has_tag = self.source.nodes.iter().any(|node| node.view().may_have_tag);
        let assumed = if has_tag { 0 } else { self.head.number.saturating_sub(ASSUMED_FINAL) };
        tagged.unwrap_or(assumed).max(self.finalized).min(self.head.number)
    }

    /// Makes the last of `blocks` the head, if there are any, and reports the move.
    async fn emit(&mut self, blocks: &[Arc<Verified>], skipped: bool) {
        if let Some(last) = blocks.last() {
            (self.head, self.header) = (last.id(), Some(last.header.clone()));
            let mut recent = self.source.recent.write();
            blocks.iter().for_each(|block| recent.push(&block.block));
        }
        let Some(header) = self.header.clone() else { return };
        self.finalized = self.finality();
        self.source.recent.write().prune(self.finalized);
        let is_live = self.has_announced && self.catch_up.is_none();
        let rewound_to = self.rewound_to.take();
        let signers: Option<Vec<_>> = blocks.iter().map(|block| block.signers.as_deref()).collect();
        let touched = match signers.filter(|_| is_live && !skipped && rewound_to.is_none()) {
            Some(_) if blocks.is_empty() => Touched::Exactly(Vec::new()),
            Some(signers) => {
                let mut signers = signers.concat();
                signers.sort_unstable();
                signers.dedup();
                Touched::Signers(signers)
            }
            None => Touched::Unknown,
        };
        let update = ChainUpdate {
            head: self.forks.head(&self.source, &header, self.head.hash).await,
            blocks: blocks.iter().map(|block| block.block.clone()).collect(),
            finalized: self.finalized,
            catching_up: self.progress(),
            rewound_to,
            skipped,
            touched,
        };
        self.has_announced = true;
        // If the reader has gone, this task is about to be aborted.
        let _ = self.updates.send(Ok(update)).await;
    }

    /// Logs the catch-up's progress, and ends it at the tip.
    fn progress(&mut self) -> Option<Progress> {
        let CatchUp { progress, rate } = self.catch_up.as_mut()?;
        let (head, aim) = (self.head.number, progress.highest);
        progress.highest = self.source.best().map_or(aim, |(_, tip)| tip.number());
        // On a fast chain the tip may have moved on by the time that any block arrives.
        if head >= progress.highest || (head >= aim && progress.highest - head <= LIVE_GAP) {
            tracing::info!(head, "level with the chain");
            self.catch_up = None;
            return None;
        }
        if let Some(rate) = rate.advance(head, Instant::now()) {
            tracing::info!(
                head,
                tip = progress.highest,
                blocks_per_second = rate.round(),
                "catching up"
            );
        }
        Some(*progress)
    }
}

fn standing(node: &Node) -> Standing {
    let view = node.view();
    match node.tip() {
        Some(tip) => Standing::At(tip.id()),
        None if view.status == Status::Unknown => Standing::Unheard,
        None if view.status == Status::Up && view.looked_at.is_none() => Standing::Unheard,
        None => Standing::Down,
    }
}

fn shun(node: &Node, time: Duration) {
    node.update(|view| view.shunned_until = Some(tokio::time::Instant::now() + time));
}

/// Fails if every upstream that answers keeps sending blocks that are not in Ethereum's format.
fn refuse_foreign_chain(nodes: &[Arc<Node>]) -> Result<(), SourceError> {
    let views: Vec<_> = nodes.iter().map(|node| (node, node.view())).collect();
    let mut answering = views.iter().filter(|(_, view)| view.status != Status::Down);
    if answering.clone().all(|(_, view)| view.foreign_blocks >= FOREIGN_BLOCKS)
        && let Some((node, view)) = answering.next()
        && let Some(error) = &view.last_error
    {
        return Err(SourceError::Fatal(format!("cannot follow {}: {error}", node.name())));
    }
    Ok(())
}

async fn fetch(node: Arc<Node>, request: Request, verifier: Verifier, signers: Signers) -> Fetched {
    let calls: Vec<_> = request.heights.clone().map(|height| Call::block(height, true)).collect();
    let replies = node.batch(&calls, Priority::Essential).await;
    let at = Instant::now();
    blocking(move || {
        let mut fetched = Fetched { id: request.id, blocks: Vec::new(), invalid: false, at };
        for (height, reply) in request.heights.zip(replies) {
            let block = match reply {
                Ok(json) if json.get() == "null" => continue,
                Ok(json) => verifier.block(&json, signers),
                Err(error) => {
                    node.complain(error);
                    continue;
                }
            };
            match block.and_then(|b| (b.number() == height).then_some(b).ok_or(BadBlock::Malformed))
            {
                Ok(block) => fetched.blocks.push(Arc::new(block)),
                Err(bad) => {
                    node.reject(bad);
                    fetched.invalid = true;
                    break;
                }
            }
        }
        fetched
    })
    .await
}
