//! What the service's tasks share, and the only two ways to its state.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::time::{Duration, SystemTime};

use alloy_primitives::TxHash;
use parking_lot::Mutex;
use pool_core::{Head, Time, Tx};
use serde::de::DeserializeOwned;
use serde_json::value::to_raw_value;
use state_adapter::{ChainSource, Progress, Submitters};
use tokio::sync::{Notify, Semaphore, watch};
use tokio::time::Instant;

use crate::blobs::BlobStore;
use crate::cluster::{Cluster, Proposal};
use crate::config::Config;
use crate::error::{ClusterDown, SendError};
use crate::events::Events;
use crate::journal::{Commit, Journal, JournalDown, Ticket};
use crate::recent::Recent;
use crate::state::State;

/// How long after the start a send may wait for the chain to be heard from.
const FIRST_HEAD_WAIT: Duration = Duration::from_secs(3);
/// A sync that takes longer is an outage, in which reads go on and events wait.
const OWED_EVENTS_WAIT: Duration = Duration::from_secs(2);

/// The pool's place on the chain, readable without the mutex.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Following {
    pub(crate) head: Head,
    pub(crate) catching_up: Option<Progress>,
    /// Whether the chain has been heard from since the start.
    pub(crate) is_heard: bool,
}

impl Following {
    fn of(state: &State) -> Self {
        let (catching_up, is_heard) = (state.sync.catching_up(), state.sync.is_heard());
        Self { head: *state.pool.pool().head(), catching_up, is_heard }
    }

    pub(crate) const fn is_synced(&self) -> bool {
        self.is_heard && self.catching_up.is_none()
    }
}

/// The background work that a change of the state can call for.
#[derive(Clone, Copy)]
pub(crate) enum Chore {
    Refresh,
    Lookups,
    Reservations,
}

pub(crate) struct Context {
    config: Config,
    state: Mutex<State>,
    source: Arc<dyn ChainSource>,
    submitters: Submitters,
    has_upstreams: bool,
    cluster: Option<Arc<dyn Cluster>>,
    journal: Journal,
    blobs: Arc<BlobStore>,
    events: Arc<Events>,
    /// The commit that publishes the events of all acknowledged sends.
    owed_events: Mutex<Ticket>,
    recent: Recent,
    following: watch::Sender<Following>,
    chores: [Notify; 3],
    send_permits: Semaphore,
    /// The bytes of the transactions whose senders are being recovered off the request threads.
    bytes_in_checks: AtomicUsize,
    send_seconds: metrics::Histogram,
    /// Pending in the high half and queued in the low, so that one load gives a pair that was true.
    counts: AtomicU64,
    sweep_limit: AtomicU64,
    started: Instant,
}

/// The time in Unix seconds.
pub(crate) fn unix_time() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

impl Context {
    pub(crate) fn new(
        config: Config,
        state: State,
        (journal, blobs): (Journal, BlobStore),
        source: Arc<dyn ChainSource>,
        cluster: Option<Arc<dyn Cluster>>,
    ) -> Self {
        let feed_end = journal.feed().cursor(journal.feed().kept().end);
        let context = Self {
            following: watch::Sender::new(Following::of(&state)),
            state: Mutex::new(state),
            submitters: source.submitters(),
            has_upstreams: !source.upstreams().is_empty(),
            source,
            cluster,
            journal,
            blobs: Arc::new(blobs),
            events: Arc::new(Events::new(config.event_buffer, feed_end)),
            owed_events: Mutex::default(),
            recent: Recent::default(),
            chores: Default::default(),
            send_permits: Semaphore::new(config.max_sends.min(Semaphore::MAX_PERMITS)),
            bytes_in_checks: AtomicUsize::new(0),
            send_seconds: metrics::histogram!("txpool_send_seconds"),
            counts: AtomicU64::new(0),
            sweep_limit: AtomicU64::new(u64::MAX),
            started: Instant::now(),
            config,
        };
        context.write(|_| ());
        context
    }

    pub(crate) fn read<T>(&self, read: impl FnOnce(&State) -> T) -> T {
        read(&self.state.lock())
    }

    /// Changes the state, and sees to all that follows from a change.
    pub(crate) fn write<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        self.write_deferred(|state| (change(state), Duration::ZERO))
    }

    /// Like [`Self::write`], but `change` also says how long its commit may wait for more work.
    pub(crate) fn write_deferred<T>(&self, change: impl FnOnce(&mut State) -> (T, Duration)) -> T {
        let mut state = self.state.lock();
        // A change that broke off halfway must reach neither a client nor the journal.
        let (result, delay) = catch_unwind(AssertUnwindSafe(|| change(&mut state)))
            .unwrap_or_else(|_| std::process::abort());
        let totals = state.pool.pool().totals();
        self.counts.store((totals.pending as u64) << 32 | totals.queued as u64, Ordering::Release);
        let has_writes = !state.pool.outbox().is_empty();
        let due = [
            state.sync.is_refresh_due(),
            state.pool.has_lookups(),
            state.reservations.needs_timer(),
        ];
        drop(state);
        if has_writes {
            self.journal.request_commit(delay);
        }
        self.chores
            .iter()
            .zip(due)
            .filter(|(_, due)| *due)
            .for_each(|(chore, _)| chore.notify_one());
        result
    }

    /// Changes the state, and waits until a sync covers that and all before it, through any outage.
    pub(crate) async fn write_durably<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let (result, ticket) = self.write(|state| (change(state), state.pool.outbox().ticket()));
        self.journal.eventually_committed(ticket).await;
        result
    }

    /// Waits until a sync covers every change so far, or the journal is down.
    pub(crate) async fn committed(&self) -> Result<(), JournalDown> {
        self.hurry(self.read(|state| state.pool.outbox().ticket())).await
    }

    /// Notes that sends are being acknowledged ahead of their events.
    pub(crate) fn owe_events(&self) {
        self.read(|state| *self.owed_events.lock() = state.pool.outbox().ticket());
    }

    /// Waits until the events of every acknowledged send are published, unless the disk fails or hangs.
    pub(crate) async fn publish_owed_events(&self) {
        let owed = *self.owed_events.lock();
        let _ = tokio::time::timeout(OWED_EVENTS_WAIT, self.hurry(owed)).await;
    }

    /// Waits for a commit that may have been deferred.
    async fn hurry(&self, ticket: Ticket) -> Result<(), JournalDown> {
        if self.journal.is_committed(ticket) {
            return Ok(());
        }
        self.journal.request_commit(Duration::ZERO);
        self.journal.committed(ticket).await
    }

    /// Takes what is to be committed next. Only the journal's writer calls it.
    pub(crate) fn take_commit(&self) -> Option<Commit> {
        self.state.lock().pool.outbox_mut().take()
    }

    /// Waits until `chore` may have work.
    pub(crate) async fn called(&self, chore: Chore) {
        self.chores[chore as usize].notified().await;
    }

    /// Shows the head to readers. Called under the mutex, so that none sees the pool ahead of it.
    pub(crate) fn publish_head(&self, state: &State) {
        self.following.send_replace(Following::of(state));
    }

    pub(crate) fn following(&self) -> Following {
        *self.following.borrow()
    }

    pub(crate) fn head(&self) -> Head {
        self.following.borrow().head
    }

    pub(crate) async fn wait_until(&self, is_reached: impl FnMut(&Following) -> bool) {
        // The sender lives as long as `self`.
        let _ = self.following.subscribe().wait_for(is_reached).await;
    }

    pub(crate) async fn wait_for_first_head(&self) {
        if !self.following.borrow().is_heard {
            let heard = self.wait_until(|now| now.is_heard);
            let _ = tokio::time::timeout_at(self.started + FIRST_HEAD_WAIT, heard).await;
        }
    }

    /// How many transactions are pending, and how many queued. It takes no lock.
    pub(crate) fn counts(&self) -> (u64, u64) {
        let counts = self.counts.load(Ordering::Acquire);
        (counts >> 32, counts & u64::from(u32::MAX))
    }

    /// The cluster keeps the entries whose nonces were used after this block, since a webhook has yet to
    /// deliver their final events. A replica that was away could not otherwise take that over.
    pub(crate) fn sweep_limit(&self) -> u64 {
        self.sweep_limit.load(Ordering::Relaxed)
    }

    pub(crate) fn set_sweep_limit(&self, block: u64) {
        self.sweep_limit.store(block, Ordering::Relaxed);
    }

    /// In a cluster, waits until reads show all that any replica has acknowledged.
    pub(crate) async fn read_barrier(&self) -> Result<(), ClusterDown> {
        match &self.cluster {
            Some(cluster) => cluster.read_barrier().await,
            None => Ok(()),
        }
    }

    /// Whether this replica leads. Without a cluster it always does.
    pub(crate) fn leading(&self) -> watch::Receiver<bool> {
        self.cluster().map_or_else(|| watch::channel(true).1, Cluster::leading)
    }

    /// The chain's answer to `method` about one transaction. `None` if it gives none that is a `T`.
    pub(crate) async fn ask_about<T: DeserializeOwned>(
        &self,
        method: &str,
        hash: TxHash,
    ) -> Option<T> {
        let (params, head) = (to_raw_value(&[hash]).ok()?, self.head());
        let reply = self.source.request(method, Some(&params), &head).await?.ok()?;
        serde_json::from_str(reply.get()).ok()
    }

    /// The names of the upstreams that a send waits for. `None` if it waits for none: with one down, not
    /// all can refuse it.
    pub(crate) fn awaited_upstreams(&self) -> Option<Arc<[String]>> {
        let nodes = self.submitters.borrow();
        let waits = !nodes.is_empty()
            && !self.config.relay_wait.is_zero()
            && nodes.iter().all(|node| !node.is_down());
        waits.then(|| nodes.iter().map(|node| node.name().to_owned()).collect())
    }

    /// `tx` as it travels between nodes: with its sidecar, if it came with one.
    pub(crate) async fn network_form(&self, tx: &Arc<Tx>) -> std::io::Result<Vec<u8>> {
        self.blobs.clone().network_form(tx.clone(), self.head().rules).await
    }

    /// `proposal` with the blobs of its transaction, if that has any.
    pub(crate) async fn with_blobs(&self, proposal: Proposal) -> Result<Proposal, SendError> {
        if !proposal.tx().has_blobs() {
            return Ok(proposal);
        }
        match self.network_form(proposal.tx()).await {
            Ok(raw) => Ok(proposal.with_blobs(raw)),
            Err(error) => Err(SendError::BlobStoreDown(error.kind().to_string())),
        }
    }

    pub(crate) fn now(&self) -> Time {
        Time::default() + self.started.elapsed()
    }

    /// Sleeps until `time`, or with `None` for ever.
    pub(crate) async fn sleep_until(&self, time: Option<Time>) {
        match time {
            Some(Time(at)) => {
                tokio::time::sleep_until(self.started + Duration::from_millis(at)).await
            }
            None => std::future::pending().await,
        }
    }

    pub(crate) const fn config(&self) -> &Config {
        &self.config
    }

    pub(crate) const fn source(&self) -> &Arc<dyn ChainSource> {
        &self.source
    }

    pub(crate) const fn submitters(&self) -> &Submitters {
        &self.submitters
    }

    pub(crate) const fn has_upstreams(&self) -> bool {
        self.has_upstreams
    }

    pub(crate) fn cluster(&self) -> Option<&dyn Cluster> {
        self.cluster.as_deref()
    }

    pub(crate) const fn journal(&self) -> &Journal {
        &self.journal
    }

    pub(crate) const fn blobs(&self) -> &Arc<BlobStore> {
        &self.blobs
    }

    pub(crate) const fn events(&self) -> &Arc<Events> {
        &self.events
    }

    pub(crate) const fn recent(&self) -> &Recent {
        &self.recent
    }

    pub(crate) const fn send_permits(&self) -> &Semaphore {
        &self.send_permits
    }

    pub(crate) const fn bytes_in_checks(&self) -> &AtomicUsize {
        &self.bytes_in_checks
    }

    pub(crate) const fn send_seconds(&self) -> &metrics::Histogram {
        &self.send_seconds
    }
}
