//! Turns the upstreams' tips into updates of the head.
//!
//! The rules are in synchronous state machines: [`target`] picks the tip, the block pool orders the
//! blocks on the way to it, [`fork_choice`] tells a reorg from a lagging upstream, [`catch_up`]
//! measures the lag, and [`finality`] says what is final. The follower drives them with real calls.

mod ancestor;
mod catch_up;
mod fetch;
mod finality;
mod fork_choice;
mod rate;
pub(super) mod target;

use std::sync::Arc;
use std::time::{Duration, Instant};

use alloy_consensus::Header;
use alloy_eips::BlockNumHash;
use futures_util::{StreamExt, stream};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use self::ancestor::Ancestor;
use self::catch_up::CatchUp;
use self::fetch::Fetcher;
use self::finality::{Finality, Tags};
use self::fork_choice::{Choice, ForkChoice, PeerTip};
use super::Upstreams;
use super::block_pool::{Fault, Ready};
use super::forks::Forks;
use super::node::{Node, Status};
use super::recent::Recent;
use super::verify::{FetchedBlock, Senders};
use crate::{ChainUpdate, SourceError, Touched, Updates};

/// Updates that may wait for the pool, which merges them.
const QUEUED_UPDATES: usize = 32;
/// How long a start waits for the slower upstreams once one has a tip.
const OTHER_UPSTREAMS: Duration = Duration::from_millis(300);
/// The longest pause between steps, since time alone can start a catch-up or a skip.
const IDLE: Duration = Duration::from_secs(1);
/// While the head may have been rolled back, tips are refreshed this often.
const UNSURE_POLL: Duration = Duration::from_millis(250);
/// How long an upstream's tip is ignored when the others contradict its whole chain.
const IGNORE_FOR: Duration = Duration::from_secs(30);
/// How long the upstreams must lack the next block before it counts as pruned, and is skipped.
const PRUNED_AFTER: Duration = Duration::from_secs(4);

/// A distance along the chain, which must be exceeded in both measures.
struct Distance {
    blocks: u64,
    seconds: u64,
}

/// Further behind than this, a catch-up starts at once: nodes keep the state of 128 blocks.
const LIVE: Distance = Distance { blocks: 128, seconds: 60 };
/// Further behind than this, the blocks between are skipped.
const WALK: Distance = Distance { blocks: 10_000, seconds: 3600 };
/// The same for chains so fast that an hour of them takes too long to fetch.
const LONGEST_WALK: Distance = Distance { blocks: 100_000, seconds: 0 };

pub(super) fn follow(source: Arc<Upstreams>, applied: Vec<BlockNumHash>) -> Updates {
    let (updates, queue) = mpsc::channel(QUEUED_UPDATES);
    let Some(chain) = source.chain.get() else {
        let error = "the upstreams cannot be followed before their chain is set";
        return stream::iter([Err(SourceError::Fatal(error.into()))]).boxed();
    };
    let follower = Follower::new(source.clone(), chain.id, applied, updates);
    let task = AbortOnDropHandle::new(tokio::spawn(follower.run()));
    let next = |(mut queue, source, task): (mpsc::Receiver<_>, Arc<Upstreams>, _)| async {
        let update = queue.recv().await?;
        source.head_health.lock().update_taken();
        Some((Ok(update), (queue, source, task)))
    };
    stream::unfold((queue, source, task), next).boxed()
}

struct Follower {
    source: Arc<Upstreams>,
    updates: mpsc::Sender<ChainUpdate>,
    forks: Forks,
    fetcher: Fetcher,
    fork_choice: ForkChoice,
    catch_up: CatchUp,
    finality: Finality,
    head: BlockNumHash,
    /// The head's header. After a restart it is unknown until an upstream shows it.
    header: Option<Header>,
    /// Whether an upstream has been asked about the head since the start.
    is_head_checked: bool,
    /// A rewind that waits for the new branch's blocks, so that both come in one update.
    rewound_to: Option<u64>,
    /// The last update's finality, and whether it was of a catch-up.
    reported: Option<(u64, bool)>,
    has_logged_unverified: bool,
}

impl Follower {
    fn new(
        source: Arc<Upstreams>,
        chain_id: u64,
        applied: Vec<BlockNumHash>,
        updates: mpsc::Sender<ChainUpdate>,
    ) -> Self {
        let head = applied.last().copied().unwrap_or_default();
        let finalized = applied.first().map_or(0, |oldest| oldest.number.saturating_sub(1));
        *source.recent.write() = Recent::new(applied);
        source.head_health.lock().confirm(Some(Instant::now()));
        Self {
            forks: Forks::new(chain_id, source.genesis.clone()),
            fetcher: Fetcher::new(head, source.followed()),
            fork_choice: ForkChoice::default(),
            catch_up: CatchUp::default(),
            finality: Finality::new(finalized, source.finality_depth),
            header: None,
            is_head_checked: false,
            rewound_to: None,
            reported: None,
            has_logged_unverified: false,
            source,
            updates,
            head,
        }
    }

    async fn run(mut self) {
        let source = self.source.clone();
        let mut changed = source.changed.subscribe();
        let _ = changed.wait_for(|()| source.best().is_some()).await;
        let all_asked = || !source.followed().iter().any(|it| peer_tip(it) == PeerTip::NotAskedYet);
        source.wait_until(OTHER_UPSTREAMS, all_asked).await;
        let mut last_poll = Instant::now();
        loop {
            changed.mark_unchanged();
            let pause = self.step().await;
            if pause == UNSURE_POLL && last_poll.elapsed() >= UNSURE_POLL {
                last_poll = Instant::now();
                self.fetcher.nodes.iter().for_each(|node| node.poke.notify_one());
            }
            if pause.is_zero() {
                tokio::task::yield_now().await;
                continue;
            }
            let now = Instant::now();
            let wake =
                self.fetcher.pool.next_wake(now).map_or(now + pause, |it| it.min(now + pause));
            tokio::select! {
                () = self.fetcher.next_reply() => {}
                _ = changed.changed() => {}
                () = tokio::time::sleep_until(wake.into()) => {}
            }
        }
    }

    /// Does what can be done now. Returns how soon to come back, if nothing else happens.
    async fn step(&mut self) -> Duration {
        let nodes = self.source.followed();
        if !Arc::ptr_eq(&nodes, &self.fetcher.nodes) {
            self.fetcher = Fetcher::new(self.head, nodes.clone());
            self.fork_choice = ForkChoice::default();
        }
        self.fetcher.refresh();
        let Some((leader, tip)) = self.source.best() else { return IDLE };
        if self.source.recent.read().head().is_none() {
            self.jump(tip, false).await;
            return Duration::ZERO;
        }
        self.observe(tip.number());

        let tips: Vec<_> = nodes.iter().map(|node| peer_tip(node)).collect();
        let choice = self.fork_choice.choose(&self.source.recent.read(), &tips, Instant::now());
        match choice {
            Choice::Unsure => UNSURE_POLL,
            Choice::Reorg { peer } => self.reconcile(&nodes[peer], None).await,
            Choice::Stay if self.is_head_checked && self.must_skip(&tip) => {
                self.skip(&leader, tip).await
            }
            Choice::Stay if self.is_head_checked => self.advance(&tip).await,
            Choice::Stay if tip.number() < self.head.number => IDLE,
            Choice::Stay => {
                let on_head = tips.iter().position(|peer| *peer == PeerTip::At(self.head));
                self.reconcile(on_head.map_or(&leader, |peer| &nodes[peer]), None).await
            }
        }
    }

    /// Measures the lag behind `tip`, and reports to the health check.
    fn observe(&mut self, tip: u64) {
        self.catch_up.observe(self.head.number, tip, Instant::now());
        let confirming = self.fetcher.nodes.iter().filter_map(|node| {
            let (view, height) = (node.view(), node.tip()?.number());
            let counts = (self.head.number..=tip).contains(&height) && view.syncing_to.is_none();
            view.confirmed_at.filter(|_| counts)
        });
        let confirmed_at = confirming.max().map(tokio::time::Instant::into_std);
        let mut health = self.source.head_health.lock();
        health.confirm(confirmed_at);
        health.set_behind_since(self.catch_up.behind_since());
    }

    fn is_beyond(&self, tip: &FetchedBlock, distance: &Distance) -> bool {
        let since = self.header.as_ref().map_or(0, |header| header.timestamp);
        tip.number().saturating_sub(self.head.number) > distance.blocks
            && tip.header.timestamp.saturating_sub(since) >= distance.seconds
    }

    fn must_skip(&self, tip: &FetchedBlock) -> bool {
        let is_stuck = [self.catch_up.behind_since(), self.fetcher.pool.absent_since()]
            .iter()
            .all(|since| since.is_some_and(|since| since.elapsed() > PRUNED_AFTER));
        is_stuck || self.is_beyond(tip, &WALK) || self.is_beyond(tip, &LONGEST_WALK)
    }

    /// Takes the next blocks on the way to `tip`, and reports what is new.
    async fn advance(&mut self, tip: &FetchedBlock) -> Duration {
        let is_resuming = self.reported.is_none() && self.rewound_to.is_none();
        if is_resuming || self.is_beyond(tip, &LIVE) {
            self.catch_up.start(self.head.number, tip.number(), Instant::now());
        }
        let ready = self.fetcher.pool.take(Instant::now());
        let is_catching_up = self.catch_up.progress().is_some();
        let senders = if is_catching_up { Senders::Stated } else { Senders::Recover };
        if let Some(fault) = self.fetcher.send_requests(self.source.verifier, senders) {
            self.note_obstacle(fault);
        }
        match ready {
            Ready::Blocks(blocks) => self.emit(&blocks).await,
            Ready::Fork { peer } => {
                let (head, node) = (self.head, self.fetcher.nodes[peer].clone());
                let pause = self.reconcile(&node, Some(head.number)).await;
                if self.head == head {
                    // It sent a block of one branch and headers of another, or has failed.
                    self.fetcher.pool.penalize(peer, Fault::Unlinked, Instant::now());
                    self.fetcher.pool.restart(head);
                }
                return pause;
            }
            Ready::Nothing => {
                if self.fetcher.pool.is_disputed() {
                    self.note_obstacle("the upstreams disagree on the next block".into());
                }
                self.advance_finality();
                let awaits_new_branch = tip.number() > self.head.number && !is_catching_up;
                let has_news = match self.rewound_to {
                    Some(_) => !awaits_new_branch,
                    None => self.reported != Some((self.finality.finalized(), is_catching_up)),
                };
                if has_news {
                    self.emit(&[]).await;
                }
                return IDLE;
            }
        }
        Duration::ZERO
    }

    /// Jumps to `tip`, after rewinding whatever `node` shows to be replaced.
    async fn skip(&mut self, node: &Arc<Node>, tip: Arc<FetchedBlock>) -> Duration {
        let pause = self.reconcile(node, None).await;
        if pause.is_zero() && self.head.number < tip.number() {
            let (from, to) = (self.head.number, tip.number());
            tracing::warn!(
                from,
                to,
                "the blocks between are too many or pruned; skipping to the tip"
            );
            self.jump(tip, true).await;
        }
        pause
    }

    /// Moves the head back to the highest block that `node` shares with us, or to its tip if there
    /// is none. `replaced` is a height at which it is known to differ. Returns zero if that worked,
    /// and else the pause before the next step.
    async fn reconcile(&mut self, node: &Arc<Node>, replaced: Option<u64>) -> Duration {
        let Some(tip) = node.tip() else { return UNSURE_POLL };
        let finalized = self.finality.finalized();
        let ancestor = match ancestor::find(node, &tip, &self.source.recent, replaced).await {
            Ok(ancestor) => ancestor,
            // So that another upstream is asked next, if there is one.
            Err(error) => return self.ignore(node, &error.to_string(), UNSURE_POLL * 4),
        };
        let is_deep = match &ancestor {
            Ancestor::Found(_, id) => id.number < finalized,
            Ancestor::Below(_) => true,
            Ancestor::Pruned => false,
        };
        if is_deep && self.has_upstream_on_our_branch() {
            let why = "its chain contradicts both the applied blocks and another upstream";
            return self.ignore(node, why, IGNORE_FOR);
        }
        self.is_head_checked = true;
        match ancestor {
            Ancestor::Pruned => {}
            Ancestor::Found(header, id) => {
                if id != self.head {
                    self.rewind(node, id.number);
                    self.head = id;
                    self.fetcher.pool.restart(id);
                }
                self.finality.push(id.number, header.timestamp);
                self.header = Some(*header);
            }
            // The fork is somewhere below. Unless it may be above the final block, this is another
            // chain, as after a development node's restart, and nothing of ours is on it.
            Ancestor::Below(replaced) => {
                let is_new_chain = replaced <= finalized + 1
                    || node
                        .view()
                        .chain
                        .zip(self.source.chain.get())
                        .is_some_and(|(a, b)| !a.matches(b));
                self.rewind(node, if is_new_chain { 0 } else { finalized });
                self.jump(tip, true).await;
            }
        }
        Duration::ZERO
    }

    fn has_upstream_on_our_branch(&self) -> bool {
        let mut tips = self.fetcher.nodes.iter().filter_map(|node| node.tip());
        let (recent, finalized) = (self.source.recent.read(), self.finality.finalized());
        tips.any(|tip| tip.number() > finalized && recent.holds(tip.id()) == Some(true))
    }

    /// Leaves `node`'s tip out of account for a while. Returns the pause before the next step.
    fn ignore(&self, node: &Node, why: &str, time: Duration) -> Duration {
        node.complain(why);
        node.update(|view| view.ignored_until = Some(tokio::time::Instant::now() + time));
        self.note_obstacle(format!("{}: {why}", node.name()));
        UNSURE_POLL
    }

    fn note_obstacle(&self, obstacle: String) {
        self.source.head_health.lock().obstacle = Some(obstacle);
    }

    fn rewind(&mut self, node: &Node, shared: u64) {
        let (upstream, head, finalized) =
            (node.name(), self.head.number, self.finality.finalized());
        if shared < finalized {
            tracing::error!(
                upstream,
                head,
                finalized,
                shared,
                "final blocks were reverted: the chain was reset, or reorged past finality"
            );
            self.fetcher.nodes.iter().for_each(|node| node.update(|view| view.finalized = None));
        } else {
            tracing::info!(upstream, depth = head - shared, shared, "chain reorganised");
        }
        self.finality.rewind(shared);
        self.source.recent.write().rewind(shared);
        self.rewound_to = Some(self.rewound_to.map_or(shared, |earlier| earlier.min(shared)));
    }

    /// Makes `tip` the head without the blocks before it.
    async fn jump(&mut self, tip: Arc<FetchedBlock>, skipped: bool) {
        // With its parent, so that a reorg of this one block finds its ancestor.
        let mut recent = Recent::new(tip.parent());
        recent.push(&tip.block);
        *self.source.recent.write() = recent;
        self.fetcher.pool.restart(tip.id());
        self.is_head_checked = true;
        self.set_head(std::slice::from_ref(&tip));
        self.send(&[tip], skipped, Touched::Unknown).await;
    }

    /// Makes the last of `blocks` the head, if there are any, and reports the move.
    async fn emit(&mut self, blocks: &[Arc<FetchedBlock>]) {
        blocks.iter().for_each(|block| self.source.recent.write().push(&block.block));
        self.set_head(blocks);
        let mut signers: Vec<_> = blocks.iter().flat_map(|block| &block.signers).copied().collect();
        signers.sort_unstable();
        signers.dedup();
        let touched = match self.rewound_to {
            Some(_) => Touched::Unknown,
            None if blocks.is_empty() => Touched::Exactly(Vec::new()),
            None => Touched::Signers(signers),
        };
        self.send(blocks, false, touched).await;
    }

    fn set_head(&mut self, blocks: &[Arc<FetchedBlock>]) {
        for block in blocks {
            self.finality.push(block.number(), block.header.timestamp);
            if let Some(reason) = block.mismatch.filter(|_| !self.has_logged_unverified) {
                self.has_logged_unverified = true;
                tracing::warn!(
                    block = block.number(),
                    "no upstream gives this block in a form that can be verified ({reason}); such \
                     blocks are followed by their links, and outcomes in them rest on nonces and receipts"
                );
            }
        }
        if let Some(last) = blocks.last() {
            (self.head, self.header) = (last.id(), Some(last.header.clone()));
            self.source.head_health.lock().obstacle = None;
        }
    }

    fn advance_finality(&mut self) {
        let nodes = &self.fetcher.nodes;
        let in_use = nodes.iter().filter(|node| node.tip().is_some());
        let tags = Tags {
            finalized: in_use.filter_map(|node| node.view().finalized).collect(),
            is_supported: nodes.iter().any(|node| node.view().may_have_tag),
        };
        // Until an upstream has shown the head's header, the head may be on an abandoned branch.
        if self.header.is_some() {
            let mut recent = self.source.recent.write();
            self.finality.advance(&recent, &tags, self.catch_up.progress().is_some());
            recent.prune(self.finality.finalized());
        }
    }

    async fn send(&mut self, blocks: &[Arc<FetchedBlock>], skipped: bool, touched: Touched) {
        self.observe(self.source.best().map_or(self.head.number, |(_, tip)| tip.number()));
        self.advance_finality();
        let Some(header) = &self.header else { return };
        let update = ChainUpdate {
            head: self.forks.head(&self.source, header, self.head.hash).await,
            rewound_to: self.rewound_to.take(),
            blocks: blocks.iter().map(|block| block.block.clone()).collect(),
            skipped,
            touched,
            finalized: self.finality.finalized(),
            catching_up: self.catch_up.progress(),
        };
        self.reported = Some((update.finalized, update.catching_up.is_some()));
        self.source.head_health.lock().update_queued(Instant::now());
        // If the reader has gone, this task is about to be aborted.
        let _ = self.updates.send(update).await;
    }
}

fn peer_tip(node: &Node) -> PeerTip {
    let view = node.view();
    match node.tip() {
        Some(tip) => PeerTip::At(tip.id()),
        None if view.status == Status::Unknown => PeerTip::NotAskedYet,
        None if view.status == Status::Up && view.looked_at.is_none() => PeerTip::NotAskedYet,
        None => PeerTip::Down,
    }
}
