//! One replica at a time holds a lease. It relays the locals, and deletes the entries that are final.
//!
//! Nothing depends on there being only one: a second relay sends duplicates, and every deletion is a
//! compare-and-set.

use std::convert::Infallible;
use std::time::Duration;

use etcd_client::{Compare, CompareOp, GetOptions, KeyValue, PutOptions, Txn, TxnOp};
use tokio::time::{Instant, sleep};

use super::entry::Named;
use super::{Cluster, Etcd};
use crate::Service;
use crate::sharing::ClusterDown;

const LEASE: Duration = Duration::from_secs(4);
const PERIOD: Duration = Duration::from_secs(1);
const DELETIONS_AT_ONCE: usize = 128;
/// A sweep reads every key, so it rests for this many times as long as that took.
const SWEEP_REST: u32 = 4;

impl Cluster {
    pub(super) async fn campaign<T>(&self, service: &Service) -> T {
        loop {
            if let Ok(etcd) = self.connection().await
                && let Ok(Some(lease)) = self.take_lease(service, &etcd).await
            {
                tracing::info!("this replica relays");
                self.leading.send_replace(true);
                let keep = async {
                    while service.readiness().is_ok() && etcd.renew_lease(lease).await.is_ok() {
                        sleep(PERIOD).await;
                    }
                };
                tokio::select! {
                    () = keep => {}
                    _ = self.keep_sweeping(service, &etcd) => {}
                }
                tracing::info!("this replica no longer relays");
                self.leading.send_replace(false);
            }
            sleep(PERIOD).await;
        }
    }

    /// A replica that could not relay leaves the lease to the others.
    async fn take_lease(&self, service: &Service, etcd: &Etcd) -> Result<Option<i64>, ClusterDown> {
        let key = self.keys.of("leader");
        service.wait_for_block(0).await;
        if service.readiness().is_err() || etcd.revision_of(key.clone()).await? > 0 {
            return Ok(None);
        }
        let lease = etcd.grant_lease(LEASE).await?;
        let take = Txn::new()
            .when([Compare::version(&*key, CompareOp::Equal, 0)])
            .and_then([TxnOp::put(key, "", Some(PutOptions::new().with_lease(lease)))]);
        Ok(etcd.txn(take).await?.succeeded().then_some(lease))
    }

    async fn keep_sweeping(&self, service: &Service, etcd: &Etcd) -> Infallible {
        let mut swept = None;
        loop {
            let (finalized, started) = (service.state.lock().ledger.finalized(), Instant::now());
            if swept != Some(finalized) {
                match self.sweep(service, etcd).await {
                    // There may be more by now, and some deletions may have been overtaken.
                    Ok(true) => continue,
                    Ok(false) => swept = Some(finalized),
                    Err(cause) => tracing::debug!("final entries were not deleted: {cause}"),
                }
            }
            sleep(PERIOD.max(started.elapsed() * SWEEP_REST)).await;
        }
    }

    /// Returns whether it found anything to delete.
    async fn sweep(&self, service: &Service, etcd: &Etcd) -> Result<bool, ClusterDown> {
        let mut found = false;
        for mut slice in self.keys.slices() {
            while let mut page = etcd.page(&mut slice, GetOptions::new().with_keys_only()).await?
                && !page.is_empty()
            {
                self.retain_garbage(service, &mut page);
                for garbage in page.chunks(DELETIONS_AT_ONCE) {
                    let unchanged = |kv: &KeyValue| {
                        Compare::mod_revision(kv.key(), CompareOp::Equal, kv.mod_revision())
                    };
                    let delete =
                        Txn::new().when(Vec::from_iter(garbage.iter().map(unchanged))).and_then(
                            Vec::from_iter(garbage.iter().map(|kv| TxnOp::delete(kv.key(), None))),
                        );
                    etcd.txn(delete).await?;
                    found = true;
                }
            }
        }
        Ok(found)
    }

    fn retain_garbage(&self, service: &Service, page: &mut Vec<KeyValue>) {
        let applied = *self.applied.borrow();
        let (removed, state) = (self.removed.lock(), service.state.lock());
        page.retain(|kv| {
            match self.keys.parse(kv.key()).filter(|_| kv.mod_revision() <= applied) {
                // A deleted guard looks unchanged, so it stays while a write that it stood for matters.
                Some(Named::Guard(sender)) => {
                    let last = state.ledger.last_of(sender);
                    state.pool.account(&sender).is_none()
                        && last.is_none_or(|fate| state.ledger.is_final(fate))
                }
                // A fate is forgotten only once it is final, or given up.
                Some(Named::Entry(key)) => {
                    state.pool.get(key).is_none()
                        && match state.ledger.at(key).next() {
                            Some(_) => state.ledger.at(key).any(|fate| state.ledger.is_final(fate)),
                            None => !removed.contains(&key),
                        }
                }
                Some(Named::Deliveries) | None => false,
            }
        });
    }
}
