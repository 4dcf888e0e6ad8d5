//! Replicas that share their locals through etcd.
//!
//! A send is judged by the replica that gets it, written with a compare-and-set on its sender, and
//! applied by all replicas, that one included, in the order of etcd's watch. Each replica follows the
//! chain and keeps its journal as ever. The one that holds a lease relays, and deletes what is final.

mod apply;
mod entry;
mod etcd;
mod lead;
mod propose;
mod session;

use std::sync::Arc;
use std::time::Duration;

use alloy_primitives::TxHash;
use alloy_primitives::map::HashSet;
use parking_lot::Mutex;
use pool_core::Key;
use state_adapter::ChainId;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use self::entry::{Keys, encode};
use self::etcd::Etcd;
use self::propose::Proposal;
use crate::sharing::{ClusterConfig, ClusterDown};
use crate::{Delivery, Failure, Service};

/// How long calls wait for a lost connection to be replaced, as when etcd elects a leader. After
/// that they are refused at once.
const GRACE: Duration = Duration::from_secs(4);
const RETRY_DELAY: Duration = Duration::from_millis(100);
/// Sends are bounded before they come here; this bounds those whose callers have hung up.
const QUEUE: usize = 4096;

pub(crate) struct Cluster {
    config: ClusterConfig,
    chain: ChainId,
    keys: Keys,
    link: watch::Sender<Link>,
    /// Every write up to this revision has been applied.
    applied: watch::Sender<i64>,
    leading: watch::Sender<bool>,
    /// When the last look at the clock began, and the revision that it found.
    last_look: tokio::sync::Mutex<Option<(Instant, i64)>>,
    proposals: mpsc::Sender<Proposal>,
    queue: tokio::sync::Mutex<mpsc::Receiver<Proposal>>,
    /// The nonces whose entries say that they were removed.
    removed: Mutex<HashSet<Key>>,
}

#[derive(Clone)]
enum Link {
    /// Connected, with the pool in step.
    Up(Etcd),
    Down {
        since: Instant,
        cause: ClusterDown,
        attempts: usize,
    },
}

impl Cluster {
    pub(crate) fn new(config: &ClusterConfig, chain: ChainId) -> Result<Self, Failure> {
        let (proposals, queue) = mpsc::channel(QUEUE);
        let cause = ClusterDown("it has not been reached yet".into());
        Ok(Self {
            config: config.clone(),
            chain,
            keys: Keys::new(chain.id),
            link: watch::Sender::new(Link::Down { since: Instant::now(), cause, attempts: 0 }),
            applied: watch::Sender::new(0),
            leading: watch::Sender::new(false),
            last_look: Default::default(),
            proposals,
            queue: queue.into(),
            removed: Mutex::default(),
        })
    }

    pub(crate) async fn run(&self, service: &Arc<Service>) -> Result<(), Failure> {
        tokio::select! {
            failure = self.stay_connected(service) => Err(failure),
            never = self.commit_proposals(service) => never,
            never = self.campaign(service) => never,
        }
    }

    /// Waits until the pool is in step, or every member has been tried in vain.
    pub(crate) async fn first_attempt(&self) {
        let members = self.config.urls.len();
        let tried =
            |link: &Link| !matches!(link, Link::Down { attempts, .. } if *attempts < members);
        // The sender lives as long as `self`, here and below.
        let _ = self.link.subscribe().wait_for(tried).await;
    }

    pub(crate) fn health(&self) -> Result<(), ClusterDown> {
        self.link.borrow().etcd().map(drop)
    }

    /// Whether this replica relays the locals.
    pub(crate) fn leading(&self) -> watch::Receiver<bool> {
        self.leading.subscribe()
    }

    /// Waits until all that any replica had acknowledged before this call has been applied here.
    pub(crate) async fn catch_up(&self) -> Result<(), ClusterDown> {
        let asked = Instant::now();
        let caught_up = async {
            let mut last_look = self.last_look.lock().await;
            let revision = loop {
                // Callers share a look, provided that it began after their call.
                if let Some((_, revision)) = last_look.filter(|(began, _)| *began > asked) {
                    break revision;
                }
                let (etcd, began) = (self.connection().await?, Instant::now());
                match etcd.revision_of(self.keys.of("clock")).await {
                    Ok(revision) => *last_look = Some((began, revision)),
                    Err(_) => sleep(RETRY_DELAY).await,
                }
            };
            drop(last_look);
            self.reach(revision).await
        };
        timeout(2 * GRACE, caught_up).await.unwrap_or_else(|_| Err(ClusterDown::too_slow()))
    }

    /// Passes the upstreams' answers on to the other replicas, if that can be done at once.
    pub(crate) async fn tell(&self, deliveries: &[(TxHash, Delivery)]) {
        let connected = self.link.borrow().etcd();
        if let Ok(etcd) = connected {
            let _ = etcd.put(self.keys.of("deliveries"), encode(&deliveries)).await;
        }
    }

    async fn connection(&self) -> Result<Etcd, ClusterDown> {
        let mut link = self.link.subscribe();
        let deadline = match &*link.borrow() {
            Link::Up(etcd) => return Ok(etcd.clone()),
            Link::Down { since, .. } => *since + GRACE,
        };
        let _ = timeout_at(deadline, link.wait_for(|link| matches!(link, Link::Up(_)))).await;
        link.borrow().etcd()
    }

    /// Waits until the watch has brought `revision`, at which one of our keys was written.
    async fn reach(&self, revision: i64) -> Result<(), ClusterDown> {
        let mut applied = self.applied.subscribe();
        let reached = timeout(GRACE, applied.wait_for(|applied| *applied >= revision)).await;
        reached.map(drop).map_err(|_| ClusterDown("this replica has fallen behind it".into()))
    }
}

impl Link {
    fn etcd(&self) -> Result<Etcd, ClusterDown> {
        match self {
            Self::Up(etcd) => Ok(etcd.clone()),
            Self::Down { cause, .. } => Err(cause.clone()),
        }
    }
}
