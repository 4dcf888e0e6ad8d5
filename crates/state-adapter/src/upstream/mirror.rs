//! The pending transactions of all upstreams, as one stream.
//!
//! Each node is read in the best way that it offers: a subscription or else a filter, of whole
//! transactions or else of hashes. `txpool_content` fills in what came before. A transaction that
//! several nodes announce is fetched and passed on once. Every queue is bounded and sheds when
//! full: the mirror must never cost the pool its heads.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use alloy_primitives::{TxHash, U64};
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use pool_core::Signed;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::sync::mpsc;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::node::{Node, Status};
use super::seen::Seen;
use super::verify::transaction;
use super::watcher::optional;
use super::wire::{Call, CallError, parse};
use super::{Upstreams, blocking};
use crate::{IsKnown, Priority};

const BATCH: usize = 256;
const QUEUED_BATCHES: usize = 128;
/// About three seconds of announcements at 5,000 a second.
const QUEUED_ANNOUNCEMENTS: usize = 16_384;
const CONCURRENT_BATCHES: usize = 16;
/// Announcements gather for this long, so that hashes are fetched in batches.
const GATHER: Duration = Duration::from_millis(10);
const FILTER_POLL: Duration = Duration::from_millis(250);
const RETRY: Duration = Duration::from_secs(1);
/// How often `txpool_content` is read of a node that announces nothing.
const CONTENT_POLL: Duration = Duration::from_secs(5);
/// A pool too large to send may cost the connection. After this many reads in a row that brought
/// nothing, it is left alone.
const CONTENT_TRIES: u32 = 2;

/// Each item is a hash or a whole transaction.
type Announcements = BoxStream<'static, Result<Vec<Box<RawValue>>, CallError>>;

pub(super) fn mirror(source: Arc<Upstreams>, known: IsKnown) -> BoxStream<'static, Vec<Signed>> {
    let (batches, queue) = mpsc::channel(QUEUED_BATCHES);
    let task = AbortOnDropHandle::new(tokio::spawn(run_feeds(source, known, batches)));
    let next = |(mut queue, alive): (mpsc::Receiver<_>, _)| async {
        Some((queue.recv().await?, (queue, alive)))
    };
    stream::unfold((queue, task), next).boxed()
}

/// Keeps one feed running for each upstream that is read, as those change.
async fn run_feeds(source: Arc<Upstreams>, known: IsKnown, batches: mpsc::Sender<Vec<Signed>>) {
    let (mut readers, seen) = (source.readers.subscribe(), Arc::<Mutex<Seen>>::default());
    let mut feeds: Vec<(Arc<Node>, AbortOnDropHandle<()>)> = Vec::new();
    loop {
        let nodes = readers.borrow_and_update().clone();
        feeds.retain(|(fed, _)| nodes.iter().any(|node| Arc::ptr_eq(node, fed)));
        for node in nodes.iter() {
            if !feeds.iter().any(|(fed, _)| Arc::ptr_eq(node, fed)) {
                let feed = Feed {
                    node: node.clone(),
                    known: known.clone(),
                    seen: seen.clone(),
                    batches: batches.clone(),
                    failed_content_reads: AtomicU32::new(0),
                };
                feeds.push((node.clone(), AbortOnDropHandle::new(tokio::spawn(feed.run()))));
            }
        }
        if readers.changed().await.is_err() {
            return;
        }
    }
}

struct Feed {
    node: Arc<Node>,
    known: IsKnown,
    /// The hashes that some feed has lately passed on, or is fetching.
    seen: Arc<Mutex<Seen>>,
    batches: mpsc::Sender<Vec<Signed>>,
    failed_content_reads: AtomicU32,
}

impl Feed {
    async fn run(self) {
        let mut reconnects = self.node.reconnects();
        loop {
            reconnects.mark_unchanged();
            if self.node.status() != Status::Up {
                let _ = reconnects.changed().await;
                continue;
            }
            tokio::select! {
                outcome = self.session() => {
                    if let Err(error) = outcome {
                        tracing::debug!(upstream = self.node.name(), %error, "mirror interrupted");
                    }
                    sleep(RETRY).await;
                }
                _ = reconnects.changed() => {}
            }
        }
    }

    /// Mirrors the node until its announcements end.
    async fn session(&self) -> Result<(), CallError> {
        // First, so that nothing falls between the content and the announcements.
        let Some(announcements) = self.announcements().await? else {
            loop {
                match self.fill_in().await {
                    Ok(false) | Err(CallError::ReplyTooLarge) => break,
                    outcome => outcome.map(drop)?,
                }
                sleep(CONTENT_POLL).await;
            }
            tracing::warn!(
                upstream = self.node.name(),
                "upstream shows no pending transactions to mirror"
            );
            return std::future::pending().await;
        };
        let fill_in = async {
            // Counted beforehand, since a reconnect cancels the read.
            if self.failed_content_reads.fetch_add(1, Relaxed) < CONTENT_TRIES {
                self.fill_in_once().await;
            }
            std::future::pending().await
        };
        let follow = announcements.try_for_each_concurrent(CONCURRENT_BATCHES, |items| async {
            self.take_in(items).await;
            Ok(())
        });
        tokio::select! { outcome = follow => outcome, never = fill_in => never }
    }

    /// A pool that cannot be read is no reason to give up the announcements.
    async fn fill_in_once(&self) {
        loop {
            match self.fill_in().await {
                Err(CallError::Throttled) => sleep(CONTENT_POLL).await,
                Ok(_) => return,
                Err(error) => {
                    if matches!(error, CallError::ReplyTooLarge) {
                        self.failed_content_reads.store(CONTENT_TRIES, Relaxed);
                    }
                    let upstream = self.node.name();
                    return tracing::warn!(upstream, %error, "mirroring without txpool_content");
                }
            }
        }
    }

    async fn announcements(&self) -> Result<Option<Announcements>, CallError> {
        let node = &self.node;
        const TOPIC: &str = "newPendingTransactions";
        if node.transport.can_subscribe() {
            let mut queue = optional(node.subscribe((TOPIC, true), QUEUED_ANNOUNCEMENTS).await)?;
            if queue.is_none() {
                queue = optional(node.subscribe([TOPIC], QUEUED_ANNOUNCEMENTS).await)?;
            }
            if let Some(queue) = queue {
                return Ok(Some(stream::unfold(queue, gather).boxed()));
            }
        }
        const FILTER: &str = "eth_newPendingTransactionFilter";
        for call in [Call::new(FILTER, [true]), Call::bare(FILTER)] {
            if let Some(id) = optional(node.call(call, Priority::Sheddable).await)? {
                let poll = Call::new("eth_getFilterChanges", [id]);
                let polls = stream::repeat((node.clone(), poll)).then(changes);
                return Ok(Some(polls.map_ok(in_batches).try_flatten().boxed()));
            }
        }
        Ok(None)
    }

    /// Passes on the new ones among announced transactions, fetching those given by hash.
    async fn take_in(&self, items: Vec<Box<RawValue>>) {
        let (hashes, whole): (Vec<_>, Vec<_>) =
            items.into_iter().partition(|item| item.get().starts_with('"'));
        let mut batch = decode(whole).await;
        batch.retain(|tx| self.is_new(*tx.tx_hash()));

        let hashes = hashes.iter().filter_map(|hash| serde_json::from_str(hash.get()).ok());
        let wanted: Vec<TxHash> = hashes.filter(|hash| self.is_new(*hash)).collect();
        let calls: Vec<_> =
            wanted.iter().map(|hash| Call::new("eth_getTransactionByHash", [hash])).collect();
        let replies = self.node.batch(&calls, Priority::Sheddable).await;
        let failed = replies.iter().filter(|reply| reply.is_err()).count();
        let fetched = decode(replies.into_iter().flatten().collect()).await;
        let mut wanted = HashSet::<_>::from_iter(wanted);
        batch.extend(fetched.into_iter().filter(|tx| wanted.remove(tx.tx_hash())));

        let mut shed = Vec::new();
        if !batch.is_empty() {
            self.count("txpool_upstream_mirror_received_total", batch.len());
            shed = self
                .batches
                .try_send(batch)
                .err()
                .map(|full| full.into_inner())
                .unwrap_or_default();
        }
        self.count("txpool_upstream_mirror_shed_total", failed + shed.len());
        // Another node may yet announce them.
        let mut seen = self.seen.lock();
        wanted.iter().chain(shed.iter().map(Signed::tx_hash)).for_each(|hash| seen.remove(hash));
    }

    /// Passes on the node's whole pool, at the reader's pace. `false` if the node does not show it.
    async fn fill_in(&self) -> Result<bool, CallError> {
        type BySender = BTreeMap<String, BTreeMap<String, Box<RawValue>>>;
        #[derive(Deserialize)]
        struct Content {
            pending: BySender,
        }
        let reply = self.node.call(Call::bare("txpool_content"), Priority::Sheddable).await;
        let reply = optional(reply)?;
        self.failed_content_reads.store(0, Relaxed);
        let Some(json) = reply else { return Ok(false) };
        let content: Content = blocking(move || parse(Ok(json))).await?;
        let mut pending = content.pending.into_values().flat_map(|by_nonce| {
            // Nonces are decimal text, and a pool takes few transactions ahead of a gap.
            let mut by_nonce = Vec::from_iter(by_nonce);
            by_nonce.sort_by_key(|(nonce, _)| nonce.len());
            by_nonce.into_iter().map(|(_, tx)| tx)
        });
        loop {
            let items: Vec<_> = pending.by_ref().take(BATCH).collect();
            if items.is_empty() {
                return Ok(true);
            }
            // Half of the queue is left to the announcements, which cannot wait.
            let Ok(mut places) = self.batches.reserve_many(QUEUED_BATCHES / 2).await else {
                return Ok(true);
            };
            let place = places.next();
            drop(places);
            let mut batch = decode(items).await;
            batch.retain(|tx| self.is_new(*tx.tx_hash()));
            if let Some(place) = place.filter(|_| !batch.is_empty()) {
                self.count("txpool_upstream_mirror_received_total", batch.len());
                place.send(batch);
            }
        }
    }

    fn is_new(&self, hash: TxHash) -> bool {
        !(self.known)(&hash) && self.seen.lock().insert(hash)
    }

    fn count(&self, metric: &'static str, count: usize) {
        metrics::counter!(metric, &self.node.label()).increment(count as u64);
    }
}

type Queue = mpsc::Receiver<Box<RawValue>>;

async fn gather(mut queue: Queue) -> Option<(Result<Vec<Box<RawValue>>, CallError>, Queue)> {
    let mut items = vec![queue.recv().await?];
    if queue.len() < BATCH {
        sleep(GATHER).await;
    }
    items.extend(std::iter::from_fn(|| queue.try_recv().ok()).take(BATCH - 1));
    Some((Ok(items), queue))
}

/// One poll of a filter. The node keeps what a throttled poll did not collect.
async fn changes((node, poll): (Arc<Node>, Call)) -> Result<Vec<Box<RawValue>>, CallError> {
    sleep(FILTER_POLL).await;
    match node.call(poll, Priority::Sheddable).await {
        Err(CallError::Throttled) => Ok(Vec::new()),
        reply => blocking(move || parse::<Option<_>>(reply)).await.map(Option::unwrap_or_default),
    }
}

fn in_batches(items: Vec<Box<RawValue>>) -> Announcements {
    stream::iter(items).chunks(BATCH).map(Ok).boxed()
}

/// The transactions among `items` that are of a known type and not yet mined.
async fn decode(items: Vec<Box<RawValue>>) -> Vec<Signed> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Place {
        block_number: Option<U64>,
    }
    if items.is_empty() {
        return Vec::new();
    }
    blocking(move || {
        let pending = items.iter().filter(|json| {
            serde_json::from_str(json.get()).is_ok_and(|place: Place| place.block_number.is_none())
        });
        // The hash is computed here and kept, off the async threads.
        pending.filter_map(|json| transaction(json)).inspect(|tx| _ = tx.tx_hash()).collect()
    })
    .await
}
