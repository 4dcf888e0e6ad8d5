//! The pool's counters and gauges.

use metrics::{counter, gauge};
use pool_core::{State, Step};

use crate::context::Context;
use crate::events::Event;

/// Starts the rare counters from zero, or a rate would miss their first rise.
pub(crate) fn register() {
    for rare in [
        "txpool_journal_failures_total",
        "txpool_reorgs_total",
        "txpool_final_reorgs_total",
        "txpool_subscribers_closed_total",
    ] {
        counter!(rare).increment(0);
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

/// Sets the gauges, for a scrape.
pub(crate) fn measure(context: &Context, is_ready: bool) {
    let (totals, unfinal) =
        context.read(|state| (state.pool.pool().totals(), state.pool.history().unfinal()));
    let (following, config) = (context.following(), context.config());
    let head = following.head;
    let tip = context.source().tip().map_or(head.number, |tip| tip.number);
    let highest = following.catching_up.map_or(tip, |progress| progress.highest.max(tip));
    gauge!("txpool_pending").set(totals.pending as f64);
    gauge!("txpool_queued").set(totals.queued as f64);
    gauge!("txpool_senders").set(totals.senders as f64);
    gauge!("txpool_bytes").set(totals.bytes as f64);
    gauge!("txpool_local_bytes").set(totals.local_bytes as f64);
    gauge!("txpool_local_cap_bytes").set(config.pool.local_cap as f64);
    gauge!("txpool_blob_bytes").set((totals.blob_bytes + unfinal.blob_bytes) as f64);
    gauge!("txpool_unfinal").set(unfinal.count as f64);
    gauge!("txpool_unfinal_bytes").set(unfinal.bytes as f64);
    gauge!("txpool_unfinal_cap_bytes").set(config.unfinal_cap as f64);
    gauge!("txpool_head_number").set(head.number as f64);
    gauge!("txpool_head_timestamp_seconds").set(head.timestamp as f64);
    gauge!("txpool_head_lag_blocks").set(highest.saturating_sub(head.number) as f64);
    gauge!("txpool_base_fee_wei").set(head.fees.base as f64);
    gauge!("txpool_journal_writable").set(f64::from(context.journal().health().is_ok()));
    if let Some(cluster) = context.cluster() {
        gauge!("txpool_cluster_up").set(f64::from(cluster.health().is_ok()));
        gauge!("txpool_cluster_leader").set(f64::from(*cluster.leading().borrow()));
    }
    gauge!("txpool_ready").set(f64::from(is_ready));
}
