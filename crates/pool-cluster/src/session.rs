//! Keeps the pool in step with etcd, through one member at a time.
//!
//! A new connection resumes the watch. Where that cannot be done (at the start, after a compaction, or
//! with an etcd that has lost its past), the whole pool is read again. Locals that etcd then lacks are
//! written to it: they were acknowledged, so they are never dropped for being absent.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use alloy_primitives::B128;
use alloy_primitives::map::HashSet;
use borsh::BorshDeserialize;
use etcd_client::{
    Compare, CompareOp, GetOptions, KeyValue, Txn, TxnOp, TxnOpResponse, WatchStream,
};
use parking_lot::Mutex;
use pool_core::{Key, Origin, Tx};
use pool_service::{Age, ClusterDown, Entry, Failure, Replica, Replicated, SendError};
use state_adapter::ChainId;
use tokio::time::{sleep, timeout};
use url::Url;

use crate::config::ClusterConfig;
use crate::etcd::{Etcd, explain};
use crate::keys::{FORMAT, Label, Named, encode};
use crate::link::{GRACE, Link, RETRY_DELAY};
use crate::propose::Proposer;

const PROBE_PERIOD: Duration = Duration::from_secs(1);
/// etcd gathers up to a thousand revisions for a watch that is behind, which takes long with blobs.
const BACKLOG_PATIENCE: Duration = Duration::from_secs(120);
const REPUBLISHED_AT_ONCE: usize = 256;

/// Why a connection is given up.
enum Fault {
    Lost(ClusterDown),
    /// No other connection would do better.
    Fatal(Failure),
}

impl From<ClusterDown> for Fault {
    fn from(cause: ClusterDown) -> Self {
        Self::Lost(cause)
    }
}

/// An etcd cluster, and one life of our keys in it.
type History = (u64, B128);

/// One connection after another, and what outlives each.
pub(crate) struct Sessions<'a> {
    config: &'a ClusterConfig,
    chain: ChainId,
    link: &'a Link,
    proposer: &'a Proposer,
    replica: &'a Replica,
    /// What the applied revision belongs to.
    history: Mutex<Option<History>>,
    /// The clock's value at the applied revision.
    clock: Mutex<Vec<u8>>,
    /// The locals that etcd was found to lack.
    absent: Mutex<Vec<Arc<Tx>>>,
    /// The named payments that it was found to lack.
    absent_payments: Mutex<Vec<Key>>,
}

impl<'a> Sessions<'a> {
    pub(crate) fn new(
        config: &'a ClusterConfig,
        chain: ChainId,
        link: &'a Link,
        proposer: &'a Proposer,
        replica: &'a Replica,
    ) -> Self {
        let (history, clock, absent, absent_payments) = Default::default();
        Self { config, chain, link, proposer, replica, history, clock, absent, absent_payments }
    }

    pub(crate) async fn run(&self) -> Failure {
        for member in self.config.urls.iter().cycle() {
            let Err(fault) = self.session(member).await;
            let cause = match fault {
                Fault::Lost(cause) => cause,
                Fault::Fatal(failure) => return failure,
            };
            let (since, attempts) = self.link.lost(cause.clone());
            if attempts <= self.config.urls.len() {
                tracing::warn!(member = member.origin().ascii_serialization(), "{cause}");
            }
            sleep(if since.elapsed() < GRACE { RETRY_DELAY } else { 5 * RETRY_DELAY }).await;
        }
        Failure::Cluster("--cluster names no member".into())
    }

    async fn session(&self, member: &Url) -> Result<Infallible, Fault> {
        let (etcd, keys) = (Etcd::connect(self.config, member).await?, self.link.keys());
        let (history, revision) = self.claim(&etcd).await?;
        if !self.can_resume(&etcd, history).await {
            *self.history.lock() = None;
            *self.absent.lock() = self.read_everything(&etcd, revision).await?;
            *self.history.lock() = Some(history);
            // The accounts that came with old entries are old too.
            let _ = timeout(GRACE, self.replica.refreshed()).await;
        }
        let watch = etcd.watch(keys.prefix(), self.link.applied()).await?;
        let probe = async {
            loop {
                if etcd.revision_of(keys.format()).await? == 0 {
                    return Err(ClusterDown::new("it has been emptied").into());
                }
                sleep(PROBE_PERIOD).await;
            }
        };
        let join = async {
            self.link.reach(etcd.revision_of(keys.clock()).await?, BACKLOG_PATIENCE).await?;
            tracing::info!(member = member.origin().ascii_serialization(), "in step with etcd");
            self.link.connected(etcd.clone());
            self.republish_payments(&etcd).await?;
            self.republish().await;
            std::future::pending().await
        };
        tokio::select! {
            ended = self.follow(watch) => ended,
            ended = probe => ended,
            ended = join => ended,
        }
    }

    /// An etcd that was restored from a snapshot has the same label, and may have passed our revision again.
    async fn can_resume(&self, etcd: &Etcd, history: History) -> bool {
        if *self.history.lock() != Some(history) {
            return false;
        }
        let clock = etcd.get(self.link.keys().clock(), self.link.applied()).await;
        clock.is_ok_and(|kv| kv.as_ref().map_or(&[][..], KeyValue::value) == *self.clock.lock())
    }

    /// Labels an empty etcd, or checks its label and raises its format. Returns its history and revision.
    async fn claim(&self, etcd: &Etcd) -> Result<(History, i64), Fault> {
        let key = self.link.keys().format();
        let unfit = |why: String| Fault::Fatal(Failure::Cluster(format!("{key} in etcd {why}")));
        let (mut label, mut labelled_at) =
            (Label { chain: self.chain, instance: B128::random() }, 0);
        loop {
            let claim = Txn::new()
                .when([Compare::mod_revision(&*key, CompareOp::Equal, labelled_at)])
                .and_then([TxnOp::put(&*key, encode(&(FORMAT, label)), None)])
                .or_else([TxnOp::get(&*key, None)]);
            let reply = etcd.txn(claim).await?;
            if let [TxnOpResponse::Get(found)] = &reply.op_responses()[..] {
                let found =
                    found.kvs().first().ok_or_else(|| ClusterDown::new("it has been emptied"))?;
                let mut value = found.value();
                let Ok(format @ 1..=FORMAT) = u32::deserialize(&mut value) else {
                    return Err(unfit(format!(
                        "is not of format {FORMAT} or earlier; upgrade txpoold"
                    )));
                };
                label = borsh::from_slice(value).map_err(|_| unfit("is damaged".into()))?;
                if let Some((theirs, _)) =
                    label.chain.genesis.zip(self.chain.genesis).filter(|(a, b)| a != b)
                {
                    return Err(unfit(format!(
                        "belongs to genesis {theirs}; use another etcd, or empty it"
                    )));
                }
                if format < FORMAT {
                    labelled_at = found.mod_revision();
                    continue;
                }
            }
            let header = reply.header().ok_or_else(|| ClusterDown::new("a reply has no header"))?;
            return Ok(((header.cluster_id(), label.instance), header.revision()));
        }
    }

    /// Applies every key as of `revision`, and returns the locals that have no entry.
    async fn read_everything(&self, etcd: &Etcd, revision: i64) -> Result<Vec<Arc<Tx>>, Fault> {
        let (before, keys) = (self.replica.start_over(), self.link.keys());
        let mut present = HashSet::<Key>::default();
        let mut payments: HashSet<_> = self.replica.payment_keys().into_iter().collect();
        self.link.start_over();
        self.clock.lock().clear();
        for key in [keys.clock(), keys.heights()] {
            self.apply(&etcd.get(key, revision).await?, Age::Stored).await?;
        }
        for mut slice in keys.slices("payments").chain(keys.slices("pool")) {
            while let page =
                etcd.page(&mut slice, GetOptions::new().with_revision(revision)).await?
                && !page.is_empty()
            {
                for named in page.iter().filter_map(|kv| keys.parse(kv.key())) {
                    if let Named::Entry(key) = named {
                        present.insert(key);
                    }
                    if let Named::Entry(key) | Named::Payments(key) = named {
                        payments.remove(&key);
                    }
                }
                self.apply(&page, Age::Stored).await?;
            }
        }
        self.link.set_applied(revision);
        *self.absent_payments.lock() = payments.into_iter().collect();
        tracing::info!(entries = present.len(), revision, "read the pool from etcd");
        let absent =
            before.range(..).filter(|it| it.origin == Origin::Rpc && !present.contains(&it.key));
        Ok(absent.map(|listed| listed.tx.clone()).collect())
    }

    async fn follow(&self, mut watch: WatchStream) -> Result<Infallible, Fault> {
        loop {
            let Some(news) =
                watch.message().await.map_err(explain)?.filter(|news| !news.canceled())
            else {
                *self.history.lock() = None;
                return Err(
                    ClusterDown::new("it has ended the watch, as after a compaction").into()
                );
            };
            let writes: Vec<_> = news.events().iter().filter_map(|event| event.kv()).collect();
            // One revision at a time, so that a backlog shows progress. A message holds whole revisions.
            for revision in writes.chunk_by(|a, b| a.mod_revision() == b.mod_revision()) {
                self.apply(revision.iter().copied(), Age::Live).await?;
                self.link.set_applied(revision[0].mod_revision());
            }
        }
    }

    async fn apply<'k>(
        &self,
        written: impl IntoIterator<Item = &'k KeyValue>,
        age: Age,
    ) -> Result<(), Fault> {
        let (mut writes, mut clock) = (Vec::new(), None);
        for kv in written {
            match self.link.keys().parse(kv.key()) {
                Some(Named::Entry(key)) => {
                    let entry: Entry = decode(kv)?;
                    self.link.set_removed(key, entry.is_removal());
                    writes.push(Replicated::Entry(key, entry));
                }
                Some(Named::Reservation(key)) => {
                    writes.push(Replicated::Reservation(key, decode(kv)?))
                }
                Some(Named::Payments(_)) => writes.push(Replicated::Payments(decode(kv)?)),
                Some(Named::Deliveries) => writes.push(Replicated::Deliveries(decode(kv)?)),
                Some(Named::Heights) => self.link.set_heights(decode(kv)?, kv.mod_revision()),
                Some(Named::Clock) => clock = Some(kv.value().to_vec()),
                Some(Named::Guard(_)) | None => {}
            }
        }
        self.replica.apply(writes, age).await?;
        if let Some(clock) = clock {
            *self.clock.lock() = clock;
        }
        Ok(())
    }

    /// Without them, a replica that joins later would make those payments again.
    async fn republish_payments(&self, etcd: &Etcd) -> Result<(), ClusterDown> {
        loop {
            let Some(key) = self.absent_payments.lock().last().copied() else { return Ok(()) };
            if let Some(payments) = self.replica.payments_at(key) {
                self.link.payments().share((etcd, self.link.keys()), key, &payments).await?;
            }
            self.absent_payments.lock().pop();
        }
    }

    /// Waits for the chain first: most of what etcd lacks, it lacks because that is final.
    async fn republish(&self) {
        self.replica.synced().await;
        self.replica.refreshed().await;
        loop {
            let part = self.absent.lock().rchunks(REPUBLISHED_AT_ONCE).next().map(<[_]>::to_vec);
            let Some(part) = part else { return };
            let count = part.len();
            if self.republish_part(part).await.is_ok() {
                let mut absent = self.absent.lock();
                let rest = absent.len() - count;
                absent.truncate(rest);
            } else {
                sleep(PROBE_PERIOD).await;
            }
        }
    }

    async fn republish_part(&self, part: Vec<Arc<Tx>>) -> Result<(), SendError> {
        let mut proposals = Vec::with_capacity(part.len());
        for tx in part {
            proposals.push(self.replica.republish(tx).await?);
        }
        self.proposer.propose(proposals).await.into_iter().try_for_each(|verdict| verdict.map(drop))
    }
}

fn decode<T: BorshDeserialize>(kv: &KeyValue) -> Result<T, Fault> {
    borsh::from_slice(kv.value()).map_err(|error| {
        let key = String::from_utf8_lossy(kv.key());
        Fault::Fatal(Failure::Cluster(format!(
            "{key} in etcd is damaged ({error}); delete that key"
        )))
    })
}
