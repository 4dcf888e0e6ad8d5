//! Group commit. Operations leave their writes and events in an outbox; one thread takes all that has
//! gathered, writes it with a single sync, and only then lets events, the relay and replies follow.
//!
//! A group that fails is tried again until it holds. Meanwhile its waiters
//! hear that the outcome is unknown, and new sends are refused.

mod compact;
mod record;
mod store;

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use parking_lot::{Condvar, Mutex};
use pool_core::Saved;
use storage::DiskError;
use tokio::sync::{Notify, watch};

pub(crate) use self::compact::Compactor;
pub(crate) use self::record::{Position, Record, Stored};
pub use self::store::Store;
pub(crate) use self::store::{Contents, Write};
use crate::{Event, Service};

const RETRY_DELAY: Duration = Duration::from_secs(1);
/// For how many turns of the runtime a commit waits while each brings more work.
const GATHERING_TURNS: usize = 3;

/// What operations have left for the next commit. It lives under the pool's mutex, so its order is
/// theirs.
#[derive(Debug, Default)]
pub(crate) struct Outbox {
    pub(crate) writes: Vec<Write>,
    pub(crate) events: Vec<Event>,
    /// Of the transactions that have arrived.
    pub(crate) bytes: usize,
    /// How many outboxes were taken before this one.
    taken: u64,
}

/// A place in the order of commits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ticket(u64);

impl Outbox {
    pub(crate) fn log(&mut self, record: Record) {
        self.writes.push(Write::Log(record));
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.writes.is_empty() && self.events.is_empty()
    }

    /// The commit that covers everything done so far.
    pub(crate) fn ticket(&self) -> Ticket {
        Ticket(self.taken + u64::from(!self.is_empty()))
    }

    fn take(&mut self) -> Option<(Ticket, Self)> {
        let next = Self { taken: self.taken + 1, ..Self::default() };
        (!self.is_empty()).then(|| (self.ticket(), std::mem::replace(self, next)))
    }
}

/// Why the journal cannot be written.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the journal cannot be written: {0}")]
pub struct JournalDown(Arc<str>);

#[derive(Debug, Default)]
struct Progress {
    committed: Ticket,
    down: Option<JournalDown>,
}

/// The handle that the service holds on the journal's thread.
pub(crate) struct Journal {
    /// The journal's thread owns it, so that it is closed when that ends.
    store: Weak<Store>,
    progress: watch::Sender<Progress>,
    nudged: Notify,
    bell: (Mutex<Bell>, Condvar),
    /// The number of the log's next group, and the bytes logged since the log was last cut.
    next_group: AtomicU64,
    logged_bytes: AtomicU64,
}

#[derive(Default)]
struct Bell {
    rung: bool,
    closing: bool,
}

impl Journal {
    pub(crate) fn new(store: &Arc<Store>, contents: &Contents) -> Self {
        Self {
            store: Arc::downgrade(store),
            progress: watch::Sender::default(),
            nudged: Notify::new(),
            bell: Default::default(),
            next_group: AtomicU64::new(contents.groups.end),
            logged_bytes: AtomicU64::new(contents.bytes),
        }
    }

    /// Says that the outbox has something.
    pub(crate) fn nudge(&self) {
        self.nudged.notify_one();
    }

    /// Passes nudges on to the thread, each after the tasks that are ready to run have had their
    /// turn. A burst of sends thus shares one sync, and a lone send waits for no timer.
    pub(crate) async fn relay_nudges(&self) {
        loop {
            self.nudged.notified().await;
            for _ in 0..GATHERING_TURNS {
                tokio::task::yield_now().await;
                if self.nudged.notified().now_or_never().is_none() {
                    break;
                }
            }
            self.ring(|bell| bell.rung = true);
        }
    }

    /// Makes the thread commit what is left, and end.
    pub(crate) fn close(&self) {
        self.ring(|bell| *bell = Bell { rung: true, closing: true });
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

    /// The locals whose nonces were used above `ancestor`. Blocks; `None` after the end.
    pub(crate) fn retired_above(&self, ancestor: u64) -> Option<Result<Vec<Saved>, DiskError>> {
        self.store.upgrade().map(|store| store.retired_above(ancestor))
    }

    fn ring(&self, set: impl FnOnce(&mut Bell)) {
        set(&mut self.bell.0.lock());
        self.bell.1.notify_one();
    }

    /// Returns whether the journal is closing.
    fn wait_for_bell(&self) -> bool {
        let mut bell = self.bell.0.lock();
        self.bell.1.wait_while(&mut bell, |bell| !bell.rung);
        bell.rung = false;
        bell.closing
    }

    fn commit(&self, store: &Store, writes: &[Write]) -> Result<(), DiskError> {
        let started = Instant::now();
        let logged = store.commit(self.next_group.load(Ordering::Relaxed), writes)?;
        self.next_group.fetch_add(1, Ordering::Relaxed);
        self.logged_bytes.fetch_add(logged as u64, Ordering::Relaxed);
        metrics::histogram!("txpool_journal_sync_seconds").record(started.elapsed());
        Ok(())
    }

    /// Commits `writes`, however long that takes, unless the service stops first.
    fn insist(&self, store: &Store, writes: &[Write]) -> Result<(), DiskError> {
        while let Err(error) = self.commit(store, writes) {
            metrics::counter!("txpool_journal_failures_total").increment(1);
            if self.health().is_ok() {
                tracing::error!("{error}; sends are refused until the journal can be written");
            }
            // Clients get the kind of fault and not the path.
            let cause = match &error {
                DiskError::Io { source, .. } => source.to_string(),
                _ => "see the log".into(),
            };
            self.progress.send_modify(|progress| progress.down = Some(JournalDown(cause.into())));
            let mut bell = self.bell.0.lock();
            self.bell.1.wait_while_for(&mut bell, |bell| !bell.closing, RETRY_DELAY);
            if bell.closing {
                return Err(error);
            }
        }
        Ok(())
    }
}

/// The journal's thread.
pub(crate) fn run(service: &Service, store: Arc<Store>) -> Result<(), DiskError> {
    let journal = &service.journal;
    loop {
        let closing = journal.wait_for_bell();
        let taken = service.state.lock().outbox.take();
        if let Some((ticket, outbox)) = taken {
            if !outbox.writes.is_empty() {
                journal.insist(&store, &outbox.writes)?;
            }
            crate::maintain::count(&outbox.events);
            service.events.publish(outbox.events);
            let before = journal.progress.send_replace(Progress { committed: ticket, down: None });
            if before.down.is_some() {
                tracing::info!("the journal can be written again");
            }
        }
        if closing {
            return Ok(());
        }
    }
}
