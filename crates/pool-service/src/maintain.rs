//! Upkeep on a timer: expiry, the sidecar sweep, the watch on the journal, metrics and the status line.

use std::sync::Arc;
use std::time::Duration;

use metrics::{counter, gauge};
use pool_core::{State, Step};
use tokio::time::{MissedTickBehavior, interval};

use crate::{Event, Service};

const EXPIRY_PERIOD: Duration = Duration::from_millis(500);
const SWEEP_PERIOD: Duration = Duration::from_secs(2);
const STATUS_PERIOD: Duration = Duration::from_secs(8);
/// A commit that outlasts one to two of these is taken to hang.
const COMMIT_DEADLINE: Duration = Duration::from_secs(10);

pub(crate) async fn run(service: &Arc<Service>) {
    // From zero, or a rate would miss their first rise.
    for rare in
        ["txpool_journal_failures_total", "txpool_reorgs_total", "txpool_subscribers_closed_total"]
    {
        counter!(rare).increment(0);
    }
    let expire = every(EXPIRY_PERIOD, || {
        let now = service.now();
        service.write(|state| {
            let changes = state.pool.expire(now);
            state.record(changes);
        });
    });
    let mut overdue = Default::default();
    let watch_journal = every(COMMIT_DEADLINE, move || {
        service.journal.check_deadline(overdue);
        overdue = service.state.lock().outbox.ticket();
    });
    let mut reported = (0, 0);
    let report = every(STATUS_PERIOD, move || {
        let (pending, queued) = service.counts();
        if std::mem::replace(&mut reported, (pending, queued)) != (pending, queued) {
            tracing::info!(pending, queued, head = service.head().number, "pool status");
        }
    });
    let sweep = async {
        loop {
            tokio::time::sleep(SWEEP_PERIOD).await;
            service.sweep_sidecars().await;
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

/// Counts what one commit's events tell.
pub(crate) fn count(events: &[Event]) {
    let (mut admitted, mut mined, mut replaced) = (0, 0, 0);
    for event in events {
        let Event::Tx(event) = event else { continue };
        admitted +=
            u64::from(event.detail.as_ref().is_some_and(|detail| detail.step == Step::Arrived));
        match event.state {
            State::Mined(_) => mined += 1,
            State::Replaced(_) => replaced += 1,
            State::Dropped(reason) => {
                counter!("txpool_dropped_total", "reason" => reason.name()).increment(1)
            }
            State::Queued(_) | State::Pending => {}
        }
    }
    counter!("txpool_admitted_total").increment(admitted);
    counter!("txpool_mined_total").increment(mined);
    counter!("txpool_replaced_total").increment(replaced);
}

impl Service {
    /// Sets the gauges, for a scrape.
    pub fn measure(&self) {
        let (totals, head) = (self.totals(), self.head());
        let tip = self.source.tip().map_or(head.number, |tip| tip.number);
        let highest = self.catching_up().map_or(tip, |progress| progress.highest.max(tip));
        gauge!("txpool_pending").set(totals.pending as f64);
        gauge!("txpool_queued").set(totals.queued as f64);
        gauge!("txpool_senders").set(totals.senders as f64);
        gauge!("txpool_bytes").set(totals.bytes as f64);
        gauge!("txpool_local_bytes").set(totals.local_bytes as f64);
        gauge!("txpool_local_cap_bytes").set(self.config.pool.local_cap as f64);
        gauge!("txpool_blob_bytes").set(totals.blob_bytes as f64);
        gauge!("txpool_head_number").set(head.number as f64);
        gauge!("txpool_head_timestamp_seconds").set(head.timestamp as f64);
        gauge!("txpool_head_lag_blocks").set(highest.saturating_sub(head.number) as f64);
        gauge!("txpool_base_fee_wei").set(head.fees.base as f64);
        gauge!("txpool_journal_writable").set(f64::from(self.journal.health().is_ok()));
        if let Some(cluster) = &self.cluster {
            gauge!("txpool_cluster_up").set(f64::from(cluster.health().is_ok()));
            gauge!("txpool_cluster_leader").set(f64::from(*cluster.leading().borrow()));
        }
        gauge!("txpool_ready").set(f64::from(self.readiness().is_ok()));
    }
}
