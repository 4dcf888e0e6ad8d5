//! Ends the waits for the nodes that have run out, and has the cluster write what was decided of its own.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use pool_core::Tx;

use crate::cluster::{Order, Proposal};
use crate::context::{Chore, Context};
use crate::reservations::Decision;
use crate::state::State;

const RETRY_DELAY: Duration = Duration::from_millis(500);

pub(crate) async fn run(context: &Context) {
    let mut proposing = FuturesUnordered::new();
    loop {
        let now = context.now();
        let (deadline, decisions) = context.write(|State { pool, sync, reservations }| {
            (reservations.expire(pool, sync, now), reservations.take_decisions())
        });
        proposing.extend((!decisions.is_empty()).then(|| propose(context, decisions)));
        tokio::select! {
            biased;
            Some(()) = proposing.next() => {}
            () = context.called(Chore::Reservations) => {}
            () = context.sleep_until(deadline) => {}
        }
    }
}

/// Proposes each decision until its reservation has ended, by it or otherwise.
async fn propose(context: &Context, mut decisions: Vec<(Arc<Tx>, Decision)>) {
    let Some(cluster) = context.cluster() else { return };
    loop {
        let mut proposals = Vec::with_capacity(decisions.len());
        for (tx, decision) in decisions.iter().cloned() {
            proposals.extend(context.with_blobs(Proposal::new(Order::Settle(decision), tx)).await);
        }
        cluster.propose(proposals).await;
        context
            .read(|state| decisions.retain(|(tx, _)| state.reservations.answer_to(tx).is_some()));
        if decisions.is_empty() {
            return;
        }
        tokio::time::sleep(RETRY_DELAY).await;
    }
}
