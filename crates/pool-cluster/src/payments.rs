//! Keeps the outcomes of named payments in etcd once their entries are gone.
//!
//! They are written on a lease that nobody renews, so etcd deletes them by itself and no sweep has to read
//! them. All that are written within an hour share one lease.

use std::time::Duration;

use etcd_client::{PutOptions, Txn, TxnOp};
use parking_lot::Mutex;
use pool_core::Key;
use pool_service::{ClusterDown, Payments, REFERENCE_LIFETIME};
use tokio::time::Instant;

use crate::etcd::Etcd;
use crate::keys::{Keys, encode};

const LEASE_USE: Duration = Duration::from_secs(60 * 60);

/// The lease in use, and when it was granted.
#[derive(Default)]
pub(crate) struct PaymentLease(Mutex<Option<(i64, Instant)>>);

impl PaymentLease {
    /// Runs `txn` with the writes of `payments` added to its `operations`.
    pub(crate) async fn write(
        &self,
        (etcd, keys): (&Etcd, &Keys),
        txn: Txn,
        mut operations: Vec<TxnOp>,
        payments: Vec<(Key, Vec<u8>)>,
    ) -> Result<(), ClusterDown> {
        for (key, value) in payments {
            let options = PutOptions::new().with_lease(self.current(etcd).await?);
            operations.push(TxnOp::put(keys.payments(key), value, Some(options)));
        }
        // An etcd that was emptied or restored may not know the lease.
        etcd.txn(txn.and_then(operations)).await.map(drop).inspect_err(|_| *self.0.lock() = None)
    }

    /// Writes what was imported, so that every replica has it before it judges that sender again.
    pub(crate) async fn share(
        &self,
        (etcd, keys): (&Etcd, &Keys),
        key: Key,
        payments: &Payments,
    ) -> Result<(), ClusterDown> {
        let operations = vec![TxnOp::put(keys.guard(key.sender), "", None), keys.tick()];
        self.write((etcd, keys), Txn::new(), operations, vec![(key, encode(payments))]).await
    }

    async fn current(&self, etcd: &Etcd) -> Result<i64, ClusterDown> {
        let known = *self.0.lock();
        if let Some((lease, _)) = known.filter(|(_, granted)| granted.elapsed() < LEASE_USE) {
            return Ok(lease);
        }
        let asked = Instant::now();
        let lease = etcd.grant_lease(Duration::from_secs(REFERENCE_LIFETIME) + LEASE_USE).await?;
        *self.0.lock() = Some((lease, asked));
        Ok(lease)
    }
}
