//! The cluster as the service and the binary use it.

use std::sync::Arc;

use alloy_primitives::TxHash;
use async_trait::async_trait;
use pool_core::Key;
use pool_service::{
    Cluster, ClusterDown, Delivery, Failure, Heights, Payments, Proposal, Replica, SendError,
    Verdict, Watermark,
};
use state_adapter::ChainId;
use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, sleep, timeout};

use crate::config::ClusterConfig;
use crate::etcd::too_slow;
use crate::keys::{Keys, encode};
use crate::link::{GRACE, Link, RETRY_DELAY};
use crate::propose::Proposer;
use crate::session::Sessions;
use crate::{heights, lead};

/// The revision that etcd takes for its newest.
const NEWEST: i64 = 0;

/// A replica's side of a cluster in etcd. It does nothing until it is [run](Self::run).
pub struct EtcdCluster {
    config: ClusterConfig,
    chain: ChainId,
    link: Link,
    proposer: Proposer,
    leading: watch::Sender<bool>,
    /// When the last look at the clock began, and the revision that it found.
    last_look: Mutex<Option<(Instant, i64)>>,
}

impl EtcdCluster {
    pub fn new(config: ClusterConfig, chain: ChainId) -> Arc<Self> {
        Arc::new(Self {
            config,
            chain,
            link: Link::new(Keys::new(chain.id)),
            proposer: Proposer::new(),
            leading: watch::Sender::new(false),
            last_look: Mutex::default(),
        })
    }

    /// Keeps `replica` in step with etcd, until it meets a fault that no other connection would cure.
    pub async fn run(&self, replica: &Replica) -> Failure {
        let sessions = Sessions::new(&self.config, self.chain, &self.link, &self.proposer, replica);
        tokio::select! {
            failure = sessions.run() => failure,
            never = self.proposer.run(&self.link, replica) => never,
            never = lead::campaign(&self.link, replica, &self.leading) => never,
            never = heights::publish_head(&self.link, replica) => never,
        }
    }

    /// Waits until the pool is in step, or every member has been tried in vain.
    pub async fn first_attempt(&self) {
        self.link.tried(self.config.urls.len()).await;
    }
}

#[async_trait]
impl Cluster for EtcdCluster {
    async fn propose(&self, proposals: Vec<Proposal>) -> Vec<Result<Verdict, SendError>> {
        self.proposer.propose(proposals).await
    }

    async fn read_barrier(&self) -> Result<(), ClusterDown> {
        self.revision().await.map(drop)
    }

    async fn webhook_progress(&self) -> Result<Option<Watermark>, ClusterDown> {
        let stored = self.link.etcd()?.get(self.link.keys().webhook(), NEWEST).await?;
        // Without it, a handover only repeats more.
        Ok(stored.and_then(|kv| borsh::from_slice(kv.value()).ok()))
    }

    async fn set_webhook_progress(&self, delivered: Watermark) -> Result<(), ClusterDown> {
        self.link.etcd()?.put(self.link.keys().webhook(), encode(&delivered)).await
    }

    async fn revision(&self) -> Result<i64, ClusterDown> {
        let asked = Instant::now();
        let caught_up = async {
            let mut last_look = self.last_look.lock().await;
            let revision = loop {
                // Callers share a look, provided that it began after their call.
                if let Some((_, revision)) = last_look.filter(|(began, _)| *began > asked) {
                    break revision;
                }
                let (etcd, began) = (self.link.connection().await?, Instant::now());
                match etcd.revision_of(self.link.keys().clock()).await {
                    Ok(revision) => *last_look = Some((began, revision)),
                    Err(_) => sleep(RETRY_DELAY).await,
                }
            };
            drop(last_look);
            self.link.reach(revision, GRACE).await.map(|()| revision)
        };
        timeout(2 * GRACE, caught_up).await.unwrap_or_else(|_| Err(too_slow()))
    }

    async fn share_deliveries(&self, deliveries: &[(TxHash, Delivery)]) {
        if let Ok(etcd) = self.link.etcd() {
            let _ = etcd.put(self.link.keys().deliveries(), encode(&deliveries)).await;
        }
    }

    async fn share_payments(&self, key: Key, payments: Payments) -> Result<(), ClusterDown> {
        let etcd = self.link.connection().await?;
        self.link.payments().share((&etcd, self.link.keys()), key, &payments).await
    }

    fn heights(&self) -> Heights {
        self.link.heights().0
    }

    fn health(&self) -> Result<(), ClusterDown> {
        self.link.etcd().map(drop)
    }

    fn leading(&self) -> watch::Receiver<bool> {
        self.leading.subscribe()
    }
}
