//! Keeps the pool in step with etcd, through one member at a time.
//!
//! A new connection resumes the watch. Where that cannot be done (at the start, after a compaction,
//! or with an etcd that has lost its past), the whole pool is read again. Locals that etcd then lacks
//! are written to it: they were acknowledged, so they are never dropped for being absent.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use alloy_primitives::B128;
use alloy_primitives::map::HashSet;
use borsh::BorshDeserialize;
use etcd_client::{Compare, CompareOp, GetOptions, Txn, TxnOp, TxnOpResponse, WatchStream};
use parking_lot::Mutex;
use pool_core::{Origin, Tx};
use tokio::time::{Instant, sleep, timeout};
use url::Url;

use super::entry::{FORMAT, Label, Named, encode};
use super::{Cluster, Etcd, GRACE, Link, RETRY_DELAY};
use crate::sharing::ClusterDown;
use crate::{Failure, Service};

const PROBE_PERIOD: Duration = Duration::from_secs(1);
const SHARED_AT_ONCE: usize = 256;

/// Why a connection is given up.
pub(super) enum Fault {
    Lost(ClusterDown),
    /// No other connection would do better.
    Fatal(Failure),
}

impl<E: Into<ClusterDown>> From<E> for Fault {
    fn from(cause: E) -> Self {
        Self::Lost(cause.into())
    }
}

/// What outlives a connection.
#[derive(Default)]
struct Memory {
    /// The etcd cluster, and the life of our keys in it, that the applied revision belongs to.
    history: Mutex<Option<(u64, B128)>>,
    unshared: Mutex<Vec<Arc<Tx>>>,
}

impl Cluster {
    pub(super) async fn stay_connected(&self, service: &Arc<Service>) -> Failure {
        let memory = Memory::default();
        for member in self.config.urls.iter().cycle() {
            let Err(fault) = self.session(service, member, &memory).await;
            let cause = match fault {
                Fault::Lost(cause) => cause,
                Fault::Fatal(failure) => return failure,
            };
            let (since, attempts) = match &*self.link.borrow() {
                Link::Up(_) => (Instant::now(), 0),
                Link::Down { since, attempts, .. } => (*since, *attempts),
            };
            if attempts < self.config.urls.len() {
                tracing::warn!(member = member.origin().ascii_serialization(), "{cause}");
            }
            self.link.send_replace(Link::Down { since, cause, attempts: attempts + 1 });
            sleep(if since.elapsed() < GRACE { RETRY_DELAY } else { 5 * RETRY_DELAY }).await;
        }
        Failure::Cluster("--cluster names no member".into())
    }

    async fn session(
        &self,
        service: &Arc<Service>,
        member: &Url,
        memory: &Memory,
    ) -> Result<Infallible, Fault> {
        let etcd = Etcd::connect(&self.config, member).await?;
        let (history, revision) = self.claim(&etcd).await?;
        if *memory.history.lock() != Some(history) || revision < *self.applied.borrow() {
            *memory.history.lock() = None;
            *memory.unshared.lock() = self.read_everything(service, &etcd, revision).await?;
            *memory.history.lock() = Some(history);
            // The accounts that came with old entries are old too.
            let _ = timeout(GRACE, service.refreshed()).await;
        }
        let applied = *self.applied.borrow();
        let watch = etcd.watch(&self.keys.prefix, applied).await?;
        let probe = async {
            self.reach(etcd.revision_of(self.keys.of("clock")).await?).await?;
            tracing::info!(member = member.origin().ascii_serialization(), "in step with etcd");
            self.link.send_replace(Link::Up(etcd.clone()));
            loop {
                sleep(PROBE_PERIOD).await;
                if etcd.revision_of(self.keys.of("format")).await? == 0 {
                    return Err(ClusterDown("it has been emptied".into()).into());
                }
            }
        };
        tokio::select! {
            ended = self.follow(service, watch, memory) => ended,
            ended = probe => ended,
            never = self.share_all(service, &memory.unshared) => never,
        }
    }

    /// Labels an empty etcd, or checks its label. Returns its history and its revision.
    async fn claim(&self, etcd: &Etcd) -> Result<((u64, B128), i64), Fault> {
        let (key, ours) =
            (self.keys.of("format"), Label { chain: self.chain, instance: B128::random() });
        let claim = Txn::new()
            .when([Compare::version(&*key, CompareOp::Equal, 0)])
            .and_then([TxnOp::put(&*key, encode(&(FORMAT, ours)), None)])
            .or_else([TxnOp::get(&*key, None)]);
        let reply = etcd.txn(claim).await?;
        let unfit = |why: String| Fault::Fatal(Failure::Cluster(format!("{key} in etcd {why}")));
        let mut label = ours;
        if let [TxnOpResponse::Get(found)] = &reply.op_responses()[..] {
            let mut value = found.kvs().first().map_or(&[][..], |kv| kv.value());
            label = match u32::deserialize(&mut value) {
                Ok(FORMAT) => borsh::from_slice(value).map_err(|_| unfit("is damaged".into()))?,
                _ => return Err(unfit(format!("is not of format {FORMAT}; upgrade txpoold"))),
            };
        }
        if let Some((theirs, _)) =
            label.chain.genesis.zip(self.chain.genesis).filter(|(a, b)| a != b)
        {
            return Err(unfit(format!(
                "belongs to genesis {theirs}; use another etcd, or empty it"
            )));
        }
        let header = reply.header().ok_or_else(|| ClusterDown("a reply has no header".into()))?;
        Ok(((header.cluster_id(), label.instance), header.revision()))
    }

    /// Applies every entry as of `revision`, and returns the locals that have none.
    async fn read_everything(
        &self,
        service: &Arc<Service>,
        etcd: &Etcd,
        revision: i64,
    ) -> Result<Vec<Arc<Tx>>, Fault> {
        let (before, mut present) = (service.snapshot(), HashSet::<pool_core::Key>::default());
        self.removed.lock().clear();
        for mut slice in self.keys.slices() {
            while let page =
                etcd.page(&mut slice, GetOptions::new().with_revision(revision)).await?
                && !page.is_empty()
            {
                present.extend(page.iter().filter_map(|kv| match self.keys.parse(kv.key()) {
                    Some(Named::Entry(key)) => Some(key),
                    _ => None,
                }));
                self.apply(service, &page).await?;
            }
        }
        self.applied.send_replace(revision);
        tracing::info!(entries = present.len(), revision, "read the pool from etcd");
        let absent =
            before.range(..).filter(|it| it.origin == Origin::Rpc && !present.contains(&it.key));
        Ok(absent.map(|listed| listed.tx.clone()).collect())
    }

    async fn follow(
        &self,
        service: &Arc<Service>,
        mut watch: WatchStream,
        memory: &Memory,
    ) -> Result<Infallible, Fault> {
        loop {
            let Some(news) = watch.message().await?.filter(|news| !news.canceled()) else {
                *memory.history.lock() = None;
                return Err(
                    ClusterDown("it has ended the watch, as after a compaction".into()).into()
                );
            };
            let mut writes = news.events().iter().filter_map(|event| event.kv());
            self.apply(service, writes.clone()).await?;
            // A message holds whole revisions.
            if let Some(last) = writes.next_back() {
                self.applied.send_replace(last.mod_revision());
            }
        }
    }

    /// Waits for the chain first: most of what etcd lacks, it lacks because that is final.
    async fn share_all<T>(&self, service: &Arc<Service>, unshared: &Mutex<Vec<Arc<Tx>>>) -> T {
        service.wait_for_block(0).await;
        loop {
            let part = unshared.lock().rchunks(SHARED_AT_ONCE).next().map(<[_]>::to_vec);
            let Some(part) = part else { return std::future::pending().await };
            match self.share(service, &part).await {
                Ok(()) => {
                    let mut unshared = unshared.lock();
                    let rest = unshared.len() - part.len();
                    unshared.truncate(rest);
                }
                Err(_) => sleep(PROBE_PERIOD).await,
            }
        }
    }
}
