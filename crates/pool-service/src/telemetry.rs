//! The pool's counters and gauges.

use metrics::{counter, gauge, histogram};
use pool_core::{Origin, State, Step};

use crate::context::{Context, unix_time};
use crate::events::{Event, TxEvent};
use crate::survey::Survey;

/// The histogram of the time from a transaction's receipt to its block.
pub const TIME_TO_BLOCK: &str = "txpool_time_to_block_seconds";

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
    let _ = histogram!(TIME_TO_BLOCK);
}

/// Counts what one commit's events tell.
pub(crate) fn count(events: &[Event]) {
    let (mut admitted, mut mined, mut replaced) = (0, 0, 0);
    let mut time_to_block = None;
    for event in events {
        let Event::Tx(event) = event else { continue };
        admitted +=
            u64::from(event.detail.as_ref().is_some_and(|detail| detail.step == Step::Arrived));
        match event.state {
            State::Mined(_) => {
                mined += 1;
                if let Some(seconds) = seconds_to_block(event) {
                    time_to_block.get_or_insert_with(|| histogram!(TIME_TO_BLOCK)).record(seconds);
                }
            }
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

/// How long a client's transaction waited. The block's own time counts, so that a catch-up adds
/// nothing, unless the chain's clock is plainly not ours.
fn seconds_to_block(event: &TxEvent) -> Option<f64> {
    let is_mirrored =
        event.detail.as_ref().is_some_and(|it| it.origin == Origin::Mirror && !it.local);
    let (received_at, now) = (event.timeline.received_at.filter(|_| !is_mirrored)?, unix_time());
    let mined_at = event.timeline.mined_at.filter(|at| (received_at..now).contains(at));
    Some(mined_at.unwrap_or(now).saturating_sub(received_at) as f64)
}

/// Sets the gauges, for a scrape.
pub(crate) fn measure(context: &Context, survey: &Survey, is_ready: bool) {
    let (totals, unfinal) =
        context.read(|state| (state.pool.pool().totals(), state.pool.history().unfinal()));
    let (following, config) = (context.following(), context.config());
    let head = following.head;
    let tip = context.source().tip().map_or(head.number, |tip| tip.number);
    let highest = following.catching_up.map_or(tip, |progress| progress.highest.max(tip));
    gauge!("txpool_pending").set(totals.pending as f64);
    gauge!("txpool_queued").set(totals.queued as f64);
    gauge!("txpool_stuck_accounts").set(survey.stuck.len() as f64);
    let oldest = survey.oldest_pending.map_or(0, |at| unix_time().saturating_sub(at));
    gauge!("txpool_oldest_pending_seconds").set(oldest as f64);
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
