//! The reads that no head waits for: stale accounts, and receipts that outcomes lack.

use std::time::Duration;

use state_adapter::{Priority, SourceError};
use tokio::time::{Instant, sleep, sleep_until};

use crate::context::{Chore, Context};
use crate::error::Failure;
use crate::state::State;

const RETRY_DELAY: Duration = Duration::from_millis(500);
/// The round over the senders that any block may concern reads one in this long, however fast blocks come.
const ROUTINE_PACE: Duration = Duration::from_millis(5);

pub(crate) async fn accounts(context: &Context) -> Result<(), Failure> {
    let (mut routine_at, mut is_failing) = (Instant::now(), false);
    loop {
        let routine_too = routine_at <= Instant::now();
        let Some(refresh) =
            context.write(|state| state.sync.next_refresh(&state.pool, routine_too))
        else {
            match routine_too {
                true => context.called(Chore::Refresh).await,
                false => sleep_until(routine_at).await,
            }
            continue;
        };
        if refresh.is_routine {
            routine_at = Instant::now() + ROUTINE_PACE * refresh.senders.len() as u32;
        }
        let read = context
            .source()
            .accounts(&refresh.senders, refresh.at.block, Priority::Essential)
            .await;
        match &read {
            Err(SourceError::Fatal(cause)) => return Err(SourceError::Fatal(cause.clone()).into()),
            Err(error) if !is_failing => {
                tracing::warn!("pooled accounts cannot be refreshed yet: {error}")
            }
            _ => {}
        }
        is_failing = read.is_err();
        let now = context.now();
        context.write(|State { pool, sync, .. }| sync.refreshed(pool, refresh, read.ok(), now));
        if is_failing {
            sleep(RETRY_DELAY).await;
        }
        tokio::task::yield_now().await;
    }
}

pub(crate) async fn receipts(context: &Context) {
    loop {
        // In a catch-up the nodes are asked about blocks that are far from their tip, and are busy.
        context.wait_until(|now| now.is_synced()).await;
        let now = context.now();
        let (sought, reorgs, due_at) = context.write(|State { pool, sync, .. }| {
            (sync.next_lookups(pool, now), sync.reorgs(), sync.lookups_due_at())
        });
        if sought.is_empty() {
            tokio::select! {
                biased;
                () = context.called(Chore::Lookups) => {}
                () = context.sleep_until(due_at) => {}
            }
            continue;
        }
        let locations = context.source().locate(&sought).await;
        let (located, now) =
            (sought.iter().map(|tx| tx.hash).zip(locations).collect(), context.now());
        context
            .write(|State { pool, sync, .. }| sync.looked_up(pool, &sought, located, reorgs, now));
    }
}
