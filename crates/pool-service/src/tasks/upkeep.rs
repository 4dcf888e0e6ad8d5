//! Upkeep on a timer: expiry, the sidecar sweep, the watch on the journal and the status line.

use std::sync::Arc;
use std::time::Duration;

use alloy_primitives::TxHash;
use state_adapter::blocking;
use tokio::time::{MissedTickBehavior, interval};

use crate::context::Context;
use crate::state::State;

const EXPIRY_PERIOD: Duration = Duration::from_millis(500);
const SWEEP_PERIOD: Duration = Duration::from_secs(2);
const STATUS_PERIOD: Duration = Duration::from_secs(8);
/// A commit that outlasts one to two of these is taken to hang.
const COMMIT_DEADLINE: Duration = Duration::from_secs(10);

pub(crate) async fn run(context: &Arc<Context>) {
    let expire = every(EXPIRY_PERIOD, || {
        let now = context.now();
        context.write(|state| state.pool.change(|pool| pool.expire(now)));
    });
    let mut overdue = Default::default();
    let watch_journal = every(COMMIT_DEADLINE, move || {
        context.journal().check_deadline(overdue);
        overdue = context.read(|state| state.pool.outbox().ticket());
    });
    let mut reported = (0, 0);
    let report = every(STATUS_PERIOD, move || {
        let (pending, queued) = context.counts();
        if std::mem::replace(&mut reported, (pending, queued)) != (pending, queued) {
            tracing::info!(pending, queued, head = context.head().number, "pool status");
        }
    });
    let sweep = async {
        loop {
            tokio::time::sleep(SWEEP_PERIOD).await;
            sweep_sidecars(context).await;
        }
    };
    tokio::join!(expire, watch_journal, report, sweep);
}

async fn every(period: Duration, mut work: impl FnMut()) {
    let mut ticks = interval(period);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        ticks.tick().await;
        work();
    }
}

/// Deletes the sidecars that nothing needs, once the journal holds the reason.
async fn sweep_sidecars(context: &Arc<Context>) {
    let mut unneeded = context.blobs().unpinned();
    if unneeded.is_empty() {
        return;
    }
    context.write_durably(|state| unneeded.retain(|hash| !needs_sidecar(state, hash))).await;
    let context = context.clone();
    blocking(move || {
        for hash in unneeded {
            context.blobs().remove(&hash, || context.read(|state| needs_sidecar(state, &hash)));
        }
    })
    .await;
}

/// Whether the transaction is pooled or reserved, or a reorg could pool it again.
fn needs_sidecar(State { pool, reservations, .. }: &State, hash: &TxHash) -> bool {
    let finalized = pool.history().finalized();
    let may_return = pool.history().get(hash).is_some_and(|outcome| {
        outcome.held_its_nonce() && outcome.used_at.is_some_and(|block| block > finalized)
    });
    may_return || pool.pool().by_hash(hash).is_some() || reservations.has_hash(hash)
}
