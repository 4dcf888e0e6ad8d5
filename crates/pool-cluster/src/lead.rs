//! One replica at a time holds a lease. It relays the locals, and deletes the entries that are final.
//!
//! Nothing depends on there being only one: a second relay sends duplicates, and every deletion is a
//! compare-and-set.

use std::convert::Infallible;
use std::time::Duration;

use etcd_client::{Compare, CompareOp, GetOptions, KeyValue, PutOptions, Txn, TxnOp};
use pool_service::{ClusterDown, Heights, Replica, Subject};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use crate::etcd::Etcd;
use crate::heights;
use crate::keys::{Named, encode};
use crate::link::Link;

const LEASE: Duration = Duration::from_secs(4);
const PERIOD: Duration = Duration::from_secs(1);
/// A leader that catches up with the chain for longer than this makes way.
const MAX_CATCH_UP: Duration = Duration::from_secs(60);
/// Each may come with a write of its payments, and etcd takes 128 operations and 1.5 MiB at once.
const DELETIONS_AT_ONCE: usize = 64;
const PAYMENT_BYTES_AT_ONCE: usize = 1 << 20;
/// A sweep reads every key, so it rests for this many times as long as that took.
const SWEEP_REST: u32 = 4;

pub(crate) async fn campaign<T>(
    link: &Link,
    replica: &Replica,
    leading: &watch::Sender<bool>,
) -> T {
    loop {
        replica.synced().await;
        if let Ok(etcd) = link.connection().await
            && replica.can_relay()
            && let Ok(Some(lease)) = take_lease(link, &etcd).await
        {
            tracing::info!("this replica relays");
            leading.send_replace(true);
            tokio::select! {
                () = keep_lease(link, replica, &etcd, lease) => {}
                _ = keep_sweeping(link, replica, &etcd) => {}
            }
            tracing::info!("this replica no longer relays");
            leading.send_replace(false);
        }
        sleep(PERIOD).await;
    }
}

async fn take_lease(link: &Link, etcd: &Etcd) -> Result<Option<i64>, ClusterDown> {
    let key = link.keys().leader();
    if etcd.revision_of(key.clone()).await? > 0 {
        return Ok(None);
    }
    let lease = etcd.grant_lease(LEASE).await?;
    let take = Txn::new()
        .when([Compare::version(&*key, CompareOp::Equal, 0)])
        .and_then([TxnOp::put(key, "", Some(PutOptions::new().with_lease(lease)))]);
    Ok(etcd.txn(take).await?.succeeded().then_some(lease))
}

/// A replica that cannot relay leaves the lease to the others.
async fn keep_lease(link: &Link, replica: &Replica, etcd: &Etcd, lease: i64) {
    let mut last_synced = Instant::now();
    while link.etcd().is_ok()
        && replica.can_relay()
        && last_synced.elapsed() < MAX_CATCH_UP
        && etcd.renew_lease(lease).await.is_ok()
    {
        sleep(PERIOD).await;
        if replica.is_synced() {
            last_synced = Instant::now();
        }
    }
}

async fn keep_sweeping(link: &Link, replica: &Replica, etcd: &Etcd) -> Infallible {
    let mut swept = None;
    loop {
        let (finalized, started) = (replica.chain_view().finalized, Instant::now());
        if swept != Some(finalized) {
            match sweep(link, replica, etcd).await {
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
async fn sweep(link: &Link, replica: &Replica, etcd: &Etcd) -> Result<bool, ClusterDown> {
    let mut found = false;
    for mut slice in link.keys().slices("pool") {
        while let mut page = etcd.page(&mut slice, GetOptions::new().with_keys_only()).await?
            && !page.is_empty()
        {
            // While etcd is read again, the pool lacks reservations and removals that still hold.
            link.etcd()?;
            let applied = link.applied();
            page.retain(|kv| kv.mod_revision() <= applied);
            replica.retain_finished(&mut page, |kv| subject(link, kv));
            if !page.is_empty() {
                // A replica that never saw these must know not to answer before it has their blocks.
                let finalized = replica.chain_view().finalized;
                let announce =
                    |it: Heights| Heights { deleted_to: it.deleted_to.max(finalized), ..it };
                heights::update(link, etcd, announce).await?;
                found = true;
            }
            while !page.is_empty() {
                delete_some(link, replica, etcd, &mut page).await?;
            }
        }
    }
    Ok(found)
}

/// Takes some keys off `garbage` and deletes them, unless one has changed. The outcomes of named payments
/// take the place of their entries in the same step.
async fn delete_some(
    link: &Link,
    replica: &Replica,
    etcd: &Etcd,
    garbage: &mut Vec<KeyValue>,
) -> Result<(), ClusterDown> {
    let (mut unchanged, mut deletions, mut payments, mut bytes) = (vec![], vec![], vec![], 0);
    while deletions.len() < DELETIONS_AT_ONCE
        && bytes < PAYMENT_BYTES_AT_ONCE
        && let Some(kv) = garbage.pop()
    {
        unchanged.push(Compare::mod_revision(kv.key(), CompareOp::Equal, kv.mod_revision()));
        deletions.push(TxnOp::delete(kv.key(), None));
        if let Some(Named::Entry(key)) = link.keys().parse(kv.key())
            && let Some(value) = replica.payments_at(key).as_ref().map(encode)
        {
            bytes += value.len();
            payments.push((key, value));
        }
    }
    link.payments()
        .write((etcd, link.keys()), Txn::new().when(unchanged), deletions, payments)
        .await
}

fn subject(link: &Link, kv: &KeyValue) -> Option<Subject> {
    match link.keys().parse(kv.key())? {
        Named::Guard(sender) => Some(Subject::Sender(sender)),
        Named::Entry(key) => Some(Subject::Entry { key, is_removal: link.is_removed(key) }),
        Named::Reservation(key) => Some(Subject::Reservation(key)),
        Named::Payments(_) | Named::Heights | Named::Clock | Named::Deliveries => None,
    }
}
