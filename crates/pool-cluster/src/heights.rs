//! Tells the other replicas how far the chain has come, so that one that lags hands out no used nonce.

use std::time::Duration;

use etcd_client::{Compare, CompareOp, Txn, TxnOp};
use pool_service::{ClusterDown, Heights, Replica};
use tokio::time::sleep;

use crate::etcd::{Etcd, newest_revision};
use crate::keys::encode;
use crate::link::{GRACE, Link};

const PERIOD: Duration = Duration::from_millis(250);

/// Raises the shared head to this replica's, and after a reorg lowers it.
pub(crate) async fn publish_head<T>(link: &Link, replica: &Replica) -> T {
    let mut reorgs = 0;
    loop {
        sleep(PERIOD).await;
        let (view, Ok(etcd)) = (replica.chain_view(), link.etcd()) else { continue };
        let floor = |shared| if view.reorgs == reorgs { shared } else { 0 };
        let with_head = |it: Heights| Heights { head: view.head.max(floor(it.head)), ..it };
        if replica.is_synced() && update(link, &etcd, with_head).await.is_ok() {
            reorgs = view.reorgs;
        }
    }
}

/// Changes the shared heights by compare-and-set, and returns once the change is applied here.
pub(crate) async fn update(
    link: &Link,
    etcd: &Etcd,
    change: impl Fn(Heights) -> Heights,
) -> Result<(), ClusterDown> {
    let keys = link.keys();
    loop {
        let (old, revision) = link.heights();
        if change(old) == old {
            return Ok(());
        }
        let look = || TxnOp::get(keys.clock(), None);
        let write = Txn::new()
            .when([Compare::mod_revision(keys.heights(), CompareOp::Equal, revision)])
            .and_then([TxnOp::put(keys.heights(), encode(&change(old)), None), keys.tick(), look()])
            .or_else([look()]);
        link.reach(newest_revision(&etcd.txn(write).await?), GRACE).await?;
        if link.heights().1 == revision {
            return Err(ClusterDown::new("it has been emptied, or restored from a snapshot"));
        }
    }
}
