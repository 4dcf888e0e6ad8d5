//! The connection to etcd and what has come over it, as all of the cluster's tasks see them.

use std::time::Duration;

use alloy_primitives::map::HashSet;
use parking_lot::Mutex;
use pool_core::Key;
use pool_service::{ClusterDown, Heights};
use tokio::sync::watch;
use tokio::time::{Instant, timeout, timeout_at};

use crate::etcd::{Etcd, too_slow};
use crate::keys::Keys;
use crate::payments::PaymentLease;

/// How long calls wait for a lost connection to be replaced, as when etcd elects a leader. After that
/// they are refused at once.
pub(crate) const GRACE: Duration = Duration::from_secs(4);
pub(crate) const RETRY_DELAY: Duration = Duration::from_millis(100);

#[derive(Clone)]
enum Connection {
    /// With the pool in step.
    Up(Etcd),
    Down {
        since: Instant,
        cause: ClusterDown,
        attempts: usize,
    },
}

pub(crate) struct Link {
    keys: Keys,
    connection: watch::Sender<Connection>,
    /// Every write up to this revision has been applied.
    applied: watch::Sender<i64>,
    /// With the revision at which they were written, or zero.
    heights: Mutex<(Heights, i64)>,
    /// The nonces whose entries say that they were removed.
    removed: Mutex<HashSet<Key>>,
    payments: PaymentLease,
}

impl Link {
    pub(crate) fn new(keys: Keys) -> Self {
        let cause = ClusterDown::new("it has not been reached yet");
        Self {
            keys,
            connection: watch::Sender::new(Connection::Down {
                since: Instant::now(),
                cause,
                attempts: 0,
            }),
            applied: watch::Sender::new(0),
            heights: Mutex::default(),
            removed: Mutex::default(),
            payments: PaymentLease::default(),
        }
    }

    pub(crate) const fn keys(&self) -> &Keys {
        &self.keys
    }

    pub(crate) const fn payments(&self) -> &PaymentLease {
        &self.payments
    }

    /// The connection, if there is one now.
    pub(crate) fn etcd(&self) -> Result<Etcd, ClusterDown> {
        match &*self.connection.borrow() {
            Connection::Up(etcd) => Ok(etcd.clone()),
            Connection::Down { cause, .. } => Err(cause.clone()),
        }
    }

    /// The connection, once a lost one has had its [`GRACE`].
    pub(crate) async fn connection(&self) -> Result<Etcd, ClusterDown> {
        let mut connection = self.connection.subscribe();
        let deadline = match &*connection.borrow() {
            Connection::Up(etcd) => return Ok(etcd.clone()),
            Connection::Down { since, .. } => *since + GRACE,
        };
        let _ =
            timeout_at(deadline, connection.wait_for(|it| matches!(it, Connection::Up(_)))).await;
        self.etcd()
    }

    /// Waits until there is a connection, or `members` attempts in a row have failed.
    pub(crate) async fn tried(&self, members: usize) {
        let tried = |it: &Connection| !matches!(it, Connection::Down { attempts, .. } if *attempts < members);
        // The sender lives as long as `self`.
        let _ = self.connection.subscribe().wait_for(tried).await;
    }

    pub(crate) fn connected(&self, etcd: Etcd) {
        self.connection.send_replace(Connection::Up(etcd));
    }

    /// Returns since when there has been no connection, and how many attempts have failed.
    pub(crate) fn lost(&self, cause: ClusterDown) -> (Instant, usize) {
        let (since, attempts) = match &*self.connection.borrow() {
            Connection::Up(_) => (Instant::now(), 1),
            Connection::Down { since, attempts, .. } => (*since, attempts + 1),
        };
        self.connection.send_replace(Connection::Down { since, cause, attempts });
        (since, attempts)
    }

    pub(crate) fn applied(&self) -> i64 {
        *self.applied.borrow()
    }

    pub(crate) fn set_applied(&self, revision: i64) {
        self.applied.send_replace(revision);
    }

    /// Waits until the watch has brought `revision`, at which one of our keys was written. It gives up once
    /// nothing has come for `patience`.
    pub(crate) async fn reach(&self, revision: i64, patience: Duration) -> Result<(), ClusterDown> {
        let mut applied = self.applied.subscribe();
        while *applied.borrow_and_update() < revision {
            let behind = |_| ClusterDown::new("this replica has fallen behind it");
            timeout(patience, applied.changed()).await.map_err(behind)?.map_err(|_| too_slow())?;
        }
        Ok(())
    }

    pub(crate) fn heights(&self) -> (Heights, i64) {
        *self.heights.lock()
    }

    pub(crate) fn set_heights(&self, heights: Heights, revision: i64) {
        *self.heights.lock() = (heights, revision);
    }

    pub(crate) fn is_removed(&self, key: Key) -> bool {
        self.removed.lock().contains(&key)
    }

    pub(crate) fn set_removed(&self, key: Key, is_removed: bool) {
        let mut removed = self.removed.lock();
        if is_removed {
            removed.insert(key)
        } else {
            removed.remove(&key)
        };
    }

    /// Forgets what came from an etcd that is about to be read again.
    pub(crate) fn start_over(&self) {
        self.removed.lock().clear();
        self.set_heights(Heights::default(), 0);
    }
}
