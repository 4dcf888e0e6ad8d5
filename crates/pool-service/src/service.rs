//! The service's shared parts, and the one way in which its state is changed.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use pool_core::{Head, RpcPolicy, Time};
use state_adapter::{ChainSource, Progress};
use tokio::sync::{Notify, Semaphore, watch};
use tokio::time::Instant;

use crate::Events;
use crate::blobs::BlobStore;
use crate::journal::Journal;
use crate::sharing::{Cluster, ClusterConfig, ClusterDown};
use crate::state::State;

/// How long after the start a send may wait for the chain to be heard from.
const FIRST_HEAD_WAIT: Duration = Duration::from_secs(3);

/// The settings of a service.
#[derive(Clone, Debug)]
pub struct Config {
    pub pool: pool_core::Config,
    pub policy: RpcPolicy,
    /// How often the journal is compacted.
    pub rejournal: Duration,
    /// How many settled fates are remembered: this many of locals, and as many of remotes.
    pub history: usize,
    /// The bytes of recent events that are kept for subscribers.
    pub event_buffer: usize,
    /// The most sends that may be under way at once.
    pub max_sends: usize,
    /// The most bytes of transactions that may wait for one sync.
    pub max_unsynced_bytes: usize,
    /// Whether to take in the upstreams' pending transactions.
    pub mirror: bool,
    pub cluster: Option<ClusterConfig>,
}

/// The pool's place on the chain, readable without the mutex.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Following {
    pub(crate) head: Head,
    pub(crate) catching_up: Option<Progress>,
    /// Whether the chain has been heard from since the start.
    pub(crate) heard: bool,
}

/// A running transaction pool.
pub struct Service {
    pub(crate) config: Config,
    pub(crate) state: Mutex<State>,
    pub(crate) source: Arc<dyn ChainSource>,
    pub(crate) cluster: Option<Cluster>,
    pub(crate) journal: Journal,
    pub(crate) blobs: BlobStore,
    pub(crate) events: Arc<Events>,
    pub(crate) following: watch::Sender<Following>,
    pub(crate) stale_noted: Notify,
    pub(crate) intake_permits: Semaphore,
    pub(crate) send_seconds: metrics::Histogram,
    /// Pending in the high half and queued in the low, so that one load gives a pair that was true.
    counts: AtomicU64,
    started: Instant,
}

impl Service {
    pub(crate) fn new(
        config: Config,
        source: Arc<dyn ChainSource>,
        state: State,
        journal: Journal,
        blobs: BlobStore,
        cluster: Option<Cluster>,
    ) -> Self {
        let following = Following { head: *state.pool.head(), catching_up: None, heard: false };
        let service = Self {
            state: Mutex::new(state),
            source,
            cluster,
            journal,
            blobs,
            events: Arc::new(Events::new(config.event_buffer)),
            following: watch::Sender::new(following),
            stale_noted: Notify::new(),
            intake_permits: Semaphore::new(config.max_sends.min(Semaphore::MAX_PERMITS)),
            send_seconds: metrics::histogram!("txpool_send_seconds"),
            counts: AtomicU64::new(0),
            started: Instant::now(),
            config,
        };
        service.write(|_| ());
        service
    }

    /// Changes the state, and sees to all that follows from a change.
    pub(crate) fn write<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        // A change that broke off halfway must reach neither a client nor the journal.
        let result = catch_unwind(AssertUnwindSafe(|| change(&mut state)))
            .unwrap_or_else(|_| std::process::abort());
        let totals = state.pool.totals();
        self.counts.store((totals.pending as u64) << 32 | totals.queued as u64, Ordering::Release);
        let (has_work, is_stale) = (!state.outbox.is_empty(), state.is_owed_a_refresh());
        drop(state);
        if has_work {
            self.journal.nudge();
        }
        if is_stale {
            self.stale_noted.notify_one();
        }
        result
    }

    /// Changes the state, and waits until a sync covers that and all before it.
    pub(crate) async fn write_durably<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let (result, ticket) = self.write(|state| (change(state), state.outbox.ticket()));
        self.journal.eventually_committed(ticket).await;
        result
    }

    /// Shows the head to readers. Called under the mutex, so that none sees the pool ahead of it.
    pub(crate) fn publish_head(&self, state: &State) {
        let (head, catching_up) = (*state.pool.head(), state.catching_up);
        self.following.send_replace(Following { head, catching_up, heard: true });
    }

    /// How many transactions are pending, and how many queued. It takes no lock.
    pub fn counts(&self) -> (u64, u64) {
        let counts = self.counts.load(Ordering::Acquire);
        (counts >> 32, counts & u64::from(u32::MAX))
    }

    /// The newest block that the pool has applied.
    pub fn head(&self) -> Head {
        self.following.borrow().head
    }

    /// How far a catch-up has come, if one is under way.
    pub fn catching_up(&self) -> Option<Progress> {
        self.following.borrow().catching_up
    }

    pub fn events(&self) -> &Arc<Events> {
        &self.events
    }

    pub fn source(&self) -> &dyn ChainSource {
        &*self.source
    }

    /// The best transactions for a block, once a sync covers them: mining publishes them.
    pub async fn best_durable(&self) -> pool_core::Best {
        self.write_durably(|state| state.pool.best()).await
    }

    /// Waits until a sync covers every change so far, and its events are published.
    pub async fn flush(&self) {
        self.write_durably(|_| ()).await;
    }

    /// Waits until the pool has applied block `number`, and is level with the chain.
    pub async fn wait_for_block(&self, number: u64) {
        let level =
            |now: &Following| now.heard && now.catching_up.is_none() && now.head.number >= number;
        // The sender lives as long as `self`.
        let _ = self.following.subscribe().wait_for(level).await;
    }

    /// In a cluster, waits until reads show all that any replica has acknowledged.
    pub async fn catch_up_with_cluster(&self) -> Result<(), ClusterDown> {
        match &self.cluster {
            Some(cluster) => Box::pin(cluster.catch_up()).await,
            None => Ok(()),
        }
    }

    /// Waits until no pooled account is waiting to be read.
    #[cfg(feature = "cluster")]
    pub(crate) async fn refreshed(&self) {
        let mut following = self.following.subscribe();
        let is_fresh = |state: &State| state.stale.is_empty() && state.newcomers.is_none();
        while !is_fresh(&self.state.lock()) && following.changed().await.is_ok() {}
    }

    pub(crate) async fn wait_for_first_head(&self) {
        if !self.following.borrow().heard {
            let mut following = self.following.subscribe();
            let heard = following.wait_for(|now| now.heard);
            let _ = tokio::time::timeout_at(self.started + FIRST_HEAD_WAIT, heard).await;
        }
    }

    pub(crate) fn now(&self) -> Time {
        Time::default() + self.started.elapsed()
    }

    pub(crate) async fn sleep_until(&self, Time(millis): Time) {
        tokio::time::sleep(Duration::from_millis(millis.saturating_sub(self.now().0))).await;
    }
}
