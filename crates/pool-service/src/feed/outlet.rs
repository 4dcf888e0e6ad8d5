//! The feed as a webhook takes it: in order, at least once, and in a cluster from the lease's holder.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::handover::{Checkpoint, Checkpoints};
use super::reader::{FeedError, FeedReader};
use crate::cluster::{Cluster, Watermark};
use crate::context::Context;
use crate::cursor::Cursor;
use crate::error::ClusterDown;
use crate::events::TxEvent;
use crate::journal::{FeedLog, Record};

/// How often progress is saved and shared. A kill repeats the events of about this long.
const PERIOD: Duration = Duration::from_millis(500);
const DISK_RETRY: Duration = Duration::from_secs(1);

/// What to deliver next.
#[derive(Debug)]
pub enum Batch {
    Events(Vec<(Cursor, TxEvent)>),
    /// The events between these two places fell off the history undelivered.
    Gap {
        after: Cursor,
        until: Cursor,
    },
}

/// How far delivery has come, and what waits for it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Lag {
    /// How many events of the feed are behind it.
    pub position: u64,
    pub events: u64,
    /// For how long, in this run, the oldest of them has at least waited.
    pub time: Duration,
}

/// The one consumer whose place in the feed the service keeps.
pub struct Outlet {
    context: Arc<Context>,
    /// Always true without a cluster.
    leading: watch::Receiver<bool>,
}

impl Outlet {
    /// The first outlet of a data folder begins at the oldest event kept.
    pub(crate) fn new(context: Arc<Context>) -> Self {
        let feed = context.journal().feed();
        feed.note_delivered(feed.delivered().unwrap_or_else(|| feed.kept().start));
        let leading = context.leading();
        context.set_sweep_limit(0);
        Self { context, leading }
    }

    /// Waits until it is this replica's turn to deliver, or with `false` until it no longer is.
    pub async fn wait_for_turn(&self, is_ours: bool) {
        if self.leading.clone().wait_for(|leading| *leading == is_ours).await.is_err() {
            std::future::pending().await
        }
    }

    /// Waits for what comes after all that was [delivered](Self::note_delivered).
    pub async fn next(&self) -> Batch {
        loop {
            let position = self.delivered();
            let mut reader = FeedReader::at(self.context.clone(), position);
            reader.ready().await;
            match reader.next_page().await {
                Ok(events) => return Batch::Events(events),
                Err(FeedError::Cursor(_))
                    if let oldest = self.feed().kept().start
                        && oldest > position =>
                {
                    let [after, until] = [position, oldest].map(|it| self.feed().cursor(it));
                    return Batch::Gap { after, until };
                }
                Err(error) => tracing::warn!("the webhook cannot read the feed: {error}"),
            }
            sleep(DISK_RETRY).await;
        }
    }

    /// Notes that the receiver has taken everything up to `cursor`.
    pub fn note_delivered(&self, cursor: Cursor) {
        self.feed().note_delivered(cursor.position);
    }

    /// Saves the progress, shares it with the other replicas or takes theirs, and reports the lag.
    pub async fn keep_up(&self, report: impl Fn(Lag)) -> Infallible {
        let save = async {
            let mut saved = None;
            // The feed's end at some time, until it is delivered.
            let mut awaited = (0, Instant::now());
            loop {
                let (delivered, end) = (self.delivered(), self.feed().kept().end);
                if saved.replace(delivered) != Some(delivered) {
                    self.save();
                }
                if delivered >= awaited.0 || !*self.leading.borrow() {
                    awaited = (end, Instant::now());
                }
                let events = if *self.leading.borrow() { end.saturating_sub(delivered) } else { 0 };
                report(Lag { position: delivered, events, time: awaited.1.elapsed() });
                sleep(PERIOD).await;
            }
        };
        let share = async {
            let Some(cluster) = self.context.cluster() else { return std::future::pending().await };
            let mut checkpoints = Checkpoints::default();
            loop {
                if let Err(cause) = self.share(cluster, &mut checkpoints).await {
                    tracing::debug!("the webhook's progress was not shared: {cause}");
                }
                sleep(PERIOD).await;
            }
        };
        tokio::select! {
            never = save => never,
            never = share => never,
        }
    }

    async fn share(
        &self,
        cluster: &dyn Cluster,
        checkpoints: &mut Checkpoints,
    ) -> Result<(), ClusterDown> {
        let (before, is_complete) = self.watermark(cluster).await?;
        self.context.write_durably(|_| ()).await;
        let kept = self.feed().kept();
        let (bound, _) = self.watermark(cluster).await?;
        let complete = is_complete.then_some(before);
        checkpoints.push(Checkpoint { complete, position: kept.end, bound });

        let shared = cluster.webhook_progress().await?;
        let is_on_our_chain = |it: &Watermark| {
            it.head <= bound.head
                && !self.context.source().was_reorged((it.head, it.head_hash).into())
        };
        let covered = shared.filter(is_on_our_chain).and_then(|it| checkpoints.covered_by(&it));
        covered.into_iter().for_each(|position| self.feed().note_delivered(position));

        // What fell off the history can no longer be delivered, so etcd need not keep it either.
        let lost = checkpoints.pass(kept.start.saturating_sub(1));
        let delivered = checkpoints.pass(self.delivered());
        if let Some(passed) = delivered.or(lost) {
            self.context.set_sweep_limit(passed.finalized);
        }
        match delivered.filter(|it| Some(*it) != shared && *self.leading.borrow()) {
            Some(watermark) => cluster.set_webhook_progress(watermark).await,
            None => Ok(()),
        }
    }

    /// What this replica has applied, and whether it has found out all that follows from that.
    async fn watermark(&self, cluster: &dyn Cluster) -> Result<(Watermark, bool), ClusterDown> {
        let revision = cluster.revision().await?;
        Ok(self.context.read(|state| {
            let (head, finalized) = (state.pool.pool().head(), state.pool.history().finalized());
            let is_complete = state.sync.is_heard()
                && !state.sync.has_stale()
                && !state.sync.is_looking_up()
                && !state.pool.has_lookups();
            (
                Watermark { revision, head: head.number, head_hash: head.hash, finalized },
                is_complete,
            )
        }))
    }

    fn save(&self) {
        let record = Record::Delivered(self.delivered());
        self.context.write(|state| state.pool.outbox_mut().log(record));
    }

    fn delivered(&self) -> u64 {
        self.feed().delivered().unwrap_or(0)
    }

    fn feed(&self) -> &FeedLog {
        self.context.journal().feed()
    }
}

impl Drop for Outlet {
    fn drop(&mut self) {
        self.save();
        self.context.set_sweep_limit(u64::MAX);
    }
}
