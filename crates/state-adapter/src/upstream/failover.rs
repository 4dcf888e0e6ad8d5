//! Which upstream gets a read, and what happens when it fails.
//!
//! Reads go to the first upstream in the order given that has the block and is not throttling. The
//! next one is asked as soon as that one fails or is slow, and the first answer wins. Wallets see
//! these errors, so none names an upstream.

use std::sync::Arc;
use std::time::Duration;

use alloy_eips::BlockNumHash;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::{Instant, sleep};

use super::Upstreams;
use super::node::{Node, Status};
use super::wire::CallError;
use crate::SourceError;

/// How long an upstream has before the next is asked as well.
const HEAD_START: Duration = Duration::from_millis(750);
/// How long a read waits for upstreams that have not been asked anything yet.
const FIRST_CONTACT: Duration = Duration::from_secs(5);
/// The pauses before each further round. A load balancer may pick a better node next time.
const PAUSES: [Duration; 3] =
    [Duration::from_millis(20), Duration::from_millis(100), Duration::from_millis(300)];
/// No further round begins after this long.
const LAST_ROUND: Duration = Duration::from_secs(5);

impl Upstreams {
    /// Whether `node` is known to have `block` on its chain.
    pub(super) fn has_block(&self, node: &Node, block: BlockNumHash) -> bool {
        node.tip().is_some_and(|tip| {
            let is_above = tip.number() > block.number;
            tip.id() == block || (is_above && self.recent.read().holds(tip.id()) != Some(false))
        })
    }

    /// The upstreams that are up, the best for a read at `block` first.
    pub(super) fn ranked(&self, block: Option<BlockNumHash>) -> Vec<Arc<Node>> {
        let followed = self.followed();
        let up = followed.iter().filter(|node| node.status() == Status::Up);
        let mut nodes: Vec<_> = up.cloned().collect();
        nodes.sort_by_cached_key(|node| {
            let lacks_block = block.is_some_and(|block| !self.has_block(node, block));
            (lacks_block, node.throttled_until().is_some(), node.was_overtaken())
        });
        nodes
    }

    /// The first success of `read` among `nodes`.
    pub(super) async fn first_answer<T, F: Future<Output = Result<T, CallError>>>(
        &self,
        nodes: Vec<Arc<Node>>,
        read: impl Fn(Arc<Node>) -> F,
    ) -> Result<T, SourceError> {
        let (mut running, mut next) = (FuturesUnordered::new(), 0);
        let (mut failures, mut throttled) = (Vec::new(), false);
        loop {
            if let Some(node) = nodes.get(next) {
                running.push(read(node.clone()));
                next += 1;
            }
            let finished = tokio::select! {
                finished = running.next() => finished,
                () = sleep(HEAD_START), if next < nodes.len() => {
                    nodes[next - 1].note_overtaken();
                    continue;
                }
            };
            match finished {
                Some(Ok(answer)) => return Ok(answer),
                Some(Err(CallError::Throttled)) => throttled = true,
                Some(Err(error)) => failures.push(error.to_string()),
                None if throttled => return Err(SourceError::Throttled),
                None if failures.is_empty() => return Err(self.all_down()),
                None => return Err(unavailable(failures)),
            }
        }
    }

    /// Like [`Self::first_answer`] among all upstreams, for a few rounds.
    pub(super) async fn read_with_retries<T, F: Future<Output = Result<T, CallError>>>(
        &self,
        block: Option<BlockNumHash>,
        read: impl Fn(Arc<Node>) -> F,
    ) -> Result<T, SourceError> {
        self.read_among(block, |_| {}, read).await
    }

    /// The same, among the upstreams that `arrange` leaves before each round, and in its order.
    pub(super) async fn read_among<T, F: Future<Output = Result<T, CallError>>>(
        &self,
        block: Option<BlockNumHash>,
        arrange: impl Fn(&mut Vec<Arc<Node>>),
        read: impl Fn(Arc<Node>) -> F,
    ) -> Result<T, SourceError> {
        self.first_contact().await;
        let (started, mut pauses) = (Instant::now(), PAUSES.into_iter());
        loop {
            let mut nodes = self.ranked(block);
            arrange(&mut nodes);
            let may_improve = !nodes.is_empty();
            match (self.first_answer(nodes, &read).await, pauses.next()) {
                (Err(SourceError::Unavailable(_)), Some(pause))
                    if may_improve && started.elapsed() < LAST_ROUND =>
                {
                    sleep(pause).await;
                }
                (outcome, _) => return outcome,
            }
        }
    }

    /// Just after a start, waits until an upstream is up or all are down.
    pub(super) async fn first_contact(&self) {
        let nodes = self.followed();
        let statuses = || nodes.iter().map(|node| node.status());
        let settled =
            || statuses().any(|s| s == Status::Up) || statuses().all(|s| s == Status::Down);
        if !settled() {
            self.wait_until(FIRST_CONTACT, settled).await;
        }
    }

    pub(super) fn all_down(&self) -> SourceError {
        let cause =
            |node: &Arc<Node>| node.health().last_error.unwrap_or_else(|| "no answer yet".into());
        unavailable(self.followed().iter().map(cause).collect())
    }
}

fn unavailable(mut causes: Vec<String>) -> SourceError {
    causes.dedup();
    SourceError::Unavailable(causes.join("; "))
}
