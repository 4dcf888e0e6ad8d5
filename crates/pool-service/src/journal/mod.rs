//! Group commit. Operations leave their writes and events in an outbox; one thread takes all that has
//! gathered, writes it with a single sync, and only then lets events, the relay and replies follow.
//!
//! A commit that fails is tried again until it holds. Meanwhile its waiters hear that the outcome is
//! unknown, and new sends are refused.

mod backend;
mod feed_log;
mod outbox;
mod record;
mod replay;
mod store;

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::OptionFuture;
use parking_lot::{Condvar, Mutex};
use storage::DiskError;
use tokio::sync::{Notify, watch};

#[cfg(test)]
pub(crate) use self::backend::{Backend, Edit, Entries};
pub(crate) use self::feed_log::FeedLog;
pub(crate) use self::outbox::{Commit, Outbox, Ticket};
pub(crate) use self::record::{Position, Record, Reserved, Stored, unless_absent};
pub(crate) use self::replay::{Contents, Replayed};
pub use self::store::Store;
pub(crate) use self::store::Write;
use crate::events::Event;

const RETRY_DELAY: Duration = Duration::from_secs(1);
/// For how many turns of the runtime a commit waits while each brings more work.
const GATHERING_TURNS: usize = 3;

/// Why the journal cannot be written.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the journal cannot be written: {0}")]
pub struct JournalDown(Arc<str>);

#[derive(Debug, Default)]
struct Progress {
    committed: Ticket,
    down: Option<JournalDown>,
}

/// What the writer's thread is woken for.
#[derive(Default)]
struct Wakeup {
    has_work: bool,
    closing: bool,
}

/// How long the log is.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct LogSize {
    /// The number of the group that commits are adding to.
    pub(crate) open_group: u64,
    /// The bytes that were logged since the start, with those found then.
    pub(crate) bytes: u64,
}

/// The way to the journal's writer, and to what it has written.
pub(crate) struct Journal {
    /// The writer owns it, so that it is closed when the writer ends.
    store: Weak<Store>,
    progress: watch::Sender<Progress>,
    work_waiting: Notify,
    /// When the commit of deferred work is due.
    deferred_until: watch::Sender<Option<tokio::time::Instant>>,
    wakeup: (Mutex<Wakeup>, Condvar),
    open_group: AtomicU64,
    logged_bytes: AtomicU64,
    feed: FeedLog,
}

impl Journal {
    pub(crate) fn new(store: &Arc<Store>, size: LogSize, feed: FeedLog) -> Self {
        Self {
            store: Arc::downgrade(store),
            progress: watch::Sender::default(),
            work_waiting: Notify::new(),
            deferred_until: watch::Sender::default(),
            wakeup: Default::default(),
            open_group: AtomicU64::new(size.open_group),
            logged_bytes: AtomicU64::new(size.bytes),
            feed,
        }
    }

    pub(crate) const fn feed(&self) -> &FeedLog {
        &self.feed
    }

    pub(crate) fn size(&self) -> LogSize {
        let [open_group, bytes] =
            [&self.open_group, &self.logged_bytes].map(|count| count.load(Ordering::Relaxed));
        LogSize { open_group, bytes }
    }

    /// Says that the outbox has something, which may wait for `delay` to share a sync with more.
    pub(crate) fn request_commit(&self, delay: Duration) {
        if delay.is_zero() {
            return self.work_waiting.notify_one();
        }
        let asked = tokio::time::Instant::now() + delay;
        self.deferred_until.send_if_modified(|due| {
            let is_sooner = due.is_none_or(|due| asked < due);
            *due = if is_sooner { Some(asked) } else { *due };
            is_sooner
        });
    }

    /// Waits for a request to commit, and then until the tasks that are ready to run have had their
    /// turn. A burst of sends thus shares one sync, and a lone send waits for no timer.
    pub(crate) async fn gather(&self) {
        let mut deferred_until = self.deferred_until.subscribe();
        loop {
            let due = *deferred_until.borrow_and_update();
            tokio::select! {
                biased;
                () = self.work_waiting.notified() => break,
                Some(()) = OptionFuture::from(due.map(tokio::time::sleep_until)) => break,
                _ = deferred_until.changed() => {}
            }
        }
        for _ in 0..GATHERING_TURNS {
            tokio::task::yield_now().await;
            if self.work_waiting.notified().now_or_never().is_none() {
                break;
            }
        }
        self.deferred_until.send_replace(None);
    }

    pub(crate) fn wake_writer(&self) {
        self.wakeup.0.lock().has_work = true;
        self.wakeup.1.notify_one();
    }

    /// Makes the writer commit what is left, and end.
    pub(crate) fn close(&self) {
        self.wakeup.0.lock().closing = true;
        self.wake_writer();
    }

    /// Waits until a sync covers `ticket`, or the journal is down and cannot say whether one will.
    pub(crate) async fn committed(&self, ticket: Ticket) -> Result<(), JournalDown> {
        let mut progress = self.progress.subscribe();
        let reached = progress.wait_for(|now| now.committed >= ticket || now.down.is_some()).await;
        let down =
            reached.ok().filter(|now| now.committed < ticket).and_then(|now| now.down.clone());
        down.map_or(Ok(()), Err)
    }

    /// Waits until a sync covers `ticket`, through any outage.
    pub(crate) async fn eventually_committed(&self, ticket: Ticket) {
        // The sender lives as long as `self`.
        let _ = self.progress.subscribe().wait_for(|now| now.committed >= ticket).await;
    }

    /// Waits for the next failure of a commit. An outage has one at each retry.
    pub(crate) async fn next_failure(&self) {
        let mut progress = self.progress.subscribe();
        while progress.changed().await.is_ok() && progress.borrow_and_update().down.is_none() {}
    }

    pub(crate) fn is_committed(&self, ticket: Ticket) -> bool {
        self.progress.borrow().committed >= ticket
    }

    pub(crate) fn health(&self) -> Result<(), JournalDown> {
        self.progress.borrow().down.clone().map_or(Ok(()), Err)
    }

    /// Declares the journal down if `overdue` is still not committed: a disk can hang, and so can sled.
    pub(crate) fn check_deadline(&self, overdue: Ticket) {
        self.progress.send_if_modified(|progress| {
            let hung = progress.committed < overdue && progress.down.is_none();
            if hung {
                tracing::error!("a journal commit is hanging; sends are refused until it ends");
                progress.down = Some(JournalDown("a commit is hanging".into()));
            }
            hung
        });
    }

    /// Reads from the store, off the async threads.
    pub(crate) async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Store) -> Result<T, DiskError> + Send + 'static,
    ) -> Result<T, DiskError> {
        match self.store.upgrade() {
            Some(store) => store.read(read).await,
            // The service is stopping, and is about to drop the caller.
            None => std::future::pending().await,
        }
    }

    /// The writer's thread: commits what `take` gives, hands each commit's events to `publish`, and
    /// calls `wake_readers` once its waiters are told.
    pub(crate) fn run_writer(
        &self,
        store: &Store,
        take: impl Fn() -> Option<Commit>,
        publish: impl Fn(Vec<Event>),
        wake_readers: impl Fn(),
    ) -> Result<(), DiskError> {
        let (wakeup, signal) = &self.wakeup;
        loop {
            let closing = {
                let mut wakeup = wakeup.lock();
                signal.wait_while(&mut wakeup, |wakeup| !wakeup.has_work);
                wakeup.has_work = false;
                wakeup.closing
            };
            if let Some(mut commit) = take() {
                while let Err(error) = self.try_commit(store, &mut commit, &publish) {
                    let mut wakeup = wakeup.lock();
                    signal.wait_while_for(&mut wakeup, |wakeup| !wakeup.closing, RETRY_DELAY);
                    if wakeup.closing {
                        return Err(error);
                    }
                }
                wake_readers();
            }
            if closing {
                return Ok(());
            }
        }
    }

    /// Makes one attempt at `commit`. After a failure, no other commit may come before it.
    pub(crate) fn try_commit(
        &self,
        store: &Store,
        commit: &mut Commit,
        publish: impl FnOnce(Vec<Event>),
    ) -> Result<(), DiskError> {
        let staged = self.feed.stage(&commit.writes, &commit.events);
        if !commit.writes.is_empty() || !staged.writes.is_empty() {
            let started = Instant::now();
            let logged =
                store.commit(self.size().open_group, commit.writes.iter().chain(&staged.writes));
            let logged = logged.inspect_err(|error| self.note_failure(error))?;
            self.open_group.fetch_add(logged.is_closed.into(), Ordering::Relaxed);
            self.logged_bytes.fetch_add(logged.bytes as u64, Ordering::Relaxed);
            metrics::histogram!("txpool_journal_sync_seconds").record(started.elapsed());
        }
        self.feed.committed(staged);
        publish(std::mem::take(&mut commit.events));
        let before = self.progress.send_replace(Progress { committed: commit.ticket, down: None });
        if before.down.is_some() {
            tracing::info!("the journal can be written again");
        }
        Ok(())
    }

    fn note_failure(&self, error: &DiskError) {
        metrics::counter!("txpool_journal_failures_total").increment(1);
        if self.health().is_ok() {
            tracing::error!("{error}; sends are refused until the journal can be written");
        }
        // Clients get the kind of fault and not the path.
        let cause = match error {
            DiskError::Io { source, .. } => source.to_string(),
            _ => "see the log".into(),
        };
        self.progress.send_modify(|progress| progress.down = Some(JournalDown(cause.into())));
    }
}
