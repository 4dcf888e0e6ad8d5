//! Applies the chain's updates to the pool. What a head needs is read first, for a bounded time.

use std::time::Duration;

use alloy_eips::BlockNumHash;
use futures_util::{FutureExt, StreamExt};
use pool_core::Saved;
use state_adapter::{ChainUpdate, Location, Priority, Sought, SourceError, Touched, Updates};
use storage::DiskError;
use tokio::time::{Instant, sleep, timeout};

use crate::chain_sync::{Located, Plan, Readings};
use crate::context::Context;
use crate::error::Failure;
use crate::history::Outcome;
use crate::state::State;

/// How long a head waits for each of its two rounds of reads.
const PATIENCE: Duration = Duration::from_secs(1);
/// The same for the head that ends a catch-up or a start: the service calls itself ready with it.
const FIRST_PATIENCE: Duration = Duration::from_secs(5);
/// After a kind of read has run out of time, heads do not wait for that kind for this long.
const DISTRUST: Duration = Duration::from_secs(10);
const MAX_MERGED_BLOCKS: usize = 1024;
const RETRY_DELAY: Duration = Duration::from_millis(500);

pub(crate) async fn run(context: &Context, mut updates: Updates) -> Result<(), Failure> {
    let (mut follower, mut next) = (Follower::default(), None);
    loop {
        let mut update = match next.take() {
            Some(update) => update,
            None => match updates.next().await {
                Some(update) => update?,
                None => return Ok(()),
            },
        };
        // A step takes a round trip, so on a fast chain it takes all the blocks that came meanwhile.
        while update.blocks.len() < MAX_MERGED_BLOCKS
            && let Some(Some(later)) = updates.next().now_or_never()
        {
            next = merge(&mut update, later?);
            if next.is_some() {
                break;
            }
        }
        follower.apply(context, update).await?;
    }
}

/// Extends `update` by the one after it, or gives that back if it does not simply build on it.
fn merge(update: &mut ChainUpdate, later: ChainUpdate) -> Option<ChainUpdate> {
    if later.rewound_to.is_some() || later.skipped {
        return Some(later);
    }
    update.blocks.extend(later.blocks);
    (update.head, update.finalized, update.catching_up) =
        (later.head, later.finalized, later.catching_up);
    update.touched = match (std::mem::replace(&mut update.touched, Touched::Unknown), later.touched)
    {
        (Touched::Unknown, _) | (_, Touched::Unknown) => Touched::Unknown,
        (Touched::Exactly(a), Touched::Exactly(b)) => Touched::Exactly([a, b].concat()),
        (Touched::Exactly(a) | Touched::Signers(a), Touched::Exactly(b) | Touched::Signers(b)) => {
            Touched::Signers([a, b].concat())
        }
    };
    None
}

/// A kind of read that heads wait for, as long as it comes in time.
#[derive(Default)]
struct Patience {
    lost_at: Option<Instant>,
}

impl Patience {
    async fn wait<T>(&mut self, limit: Duration, read: impl Future<Output = T>) -> Option<T> {
        if self.lost_at.is_some_and(|at| at.elapsed() < DISTRUST) {
            return None;
        }
        let answer = timeout(limit, read).await.ok();
        self.lost_at = answer.is_none().then(Instant::now);
        answer
    }
}

#[derive(Default)]
struct Follower {
    accounts: Patience,
    receipts: Patience,
}

impl Follower {
    async fn apply(&mut self, context: &Context, mut update: ChainUpdate) -> Result<(), Failure> {
        if update.skipped && update.rewound_to.is_none() {
            update.rewound_to =
                timeout(FIRST_PATIENCE, hidden_reorg(context, &update)).await.ok().flatten();
        }
        let mut retirements = None;
        let mut readings = Readings::default();
        if let Some(ancestor) = update.rewound_to {
            report_reorg(context, ancestor, update.head.number);
            (retirements, readings.retired) = retired_above(context, ancestor).await?;
        }
        let now = context.now();
        let plan = context.write(|State { pool, sync, reservations }| {
            reservations.keep_mined(pool, sync, &update.blocks, now);
            sync.plan(pool, &update, &readings.retired)
        });
        self.read(context, &update, plan, &mut readings).await?;

        let mut step = Some((update, readings));
        loop {
            let now = context.now();
            context.write(|state| {
                // A reorg must see every body that was retired while it was being prepared.
                let is_complete = retirements.is_none_or(|count| count == state.pool.retirements());
                if let Some((update, readings)) = step.take_if(|_| is_complete) {
                    state.sync.apply(&mut state.pool, update, readings, now);
                    context.publish_head(state);
                }
            });
            let Some((ChainUpdate { rewound_to: Some(ancestor), .. }, readings)) = &mut step else {
                return Ok(());
            };
            (retirements, readings.retired) = retired_above(context, *ancestor).await?;
        }
    }

    async fn read(
        &mut self,
        context: &Context,
        update: &ChainUpdate,
        Plan { accounts, receipts }: Plan,
        readings: &mut Readings,
    ) -> Result<(), Failure> {
        let is_first = update.skipped || !context.following().is_synced();
        let limit = if is_first { FIRST_PATIENCE } else { PATIENCE };
        let at = BlockNumHash::new(update.head.number, update.head.hash);
        let read_accounts = async {
            let read = context.source().accounts(&accounts, at, Priority::Essential);
            if accounts.is_empty() { None } else { self.accounts.wait(limit, read).await }
        };
        let (read, located) = tokio::join!(biased; read_accounts, locate(context, &mut self.receipts, limit, &receipts));
        readings.located = located;
        match read {
            Some(Ok(read)) => readings.accounts = accounts.into_iter().zip(read).collect(),
            Some(Err(SourceError::Fatal(cause))) => return Err(SourceError::Fatal(cause).into()),
            Some(Err(error)) => {
                tracing::debug!(block = at.number, "accounts cannot be read yet: {error}")
            }
            None => {}
        }
        let unexplained =
            context.read(|state| state.sync.unexplained(&state.pool, update, readings));
        readings.located.extend(locate(context, &mut self.receipts, limit, &unexplained).await);
        Ok(())
    }
}

async fn locate(
    context: &Context,
    patience: &mut Patience,
    limit: Duration,
    sought: &[Sought],
) -> Located {
    if sought.is_empty() {
        return Located::default();
    }
    let locations = patience.wait(limit, context.source().locate(sought)).await;
    sought.iter().map(|tx| tx.hash).zip(locations.unwrap_or_default()).collect()
}

/// After a skip over blocks that the nodes have pruned, only the transactions that were mined and not
/// final can show that their blocks were reorged away. Returns the block below the lowest such.
async fn hidden_reorg(context: &Context, update: &ChainUpdate) -> Option<u64> {
    let mined: Vec<_> = context.read(|state| {
        let mined = state.pool.history().awaiting_finality().filter(|outcome| outcome.is_mined());
        let sought = |it: &Outcome| {
            Some(Sought {
                hash: it.hash,
                key: it.key,
                after: it.used_at?.checked_sub(1)?,
                used_by: update.head.number,
            })
        };
        mined.filter_map(sought).collect()
    });
    let senders: Vec<_> = mined.iter().map(|tx| tx.key.sender).collect();
    let at = BlockNumHash::new(update.head.number, update.head.hash);
    let accounts = context.source().accounts(&senders, at, Priority::Essential);
    let (accounts, locations) = tokio::join!(biased; accounts, context.source().locate(&mined));
    let lost =
        mined.iter().zip(locations).enumerate().filter(|(index, (tx, location))| match location {
            Location::Mined(inclusion) => inclusion.block != tx.after + 1,
            Location::Absent { .. } => true,
            Location::Unknown => accounts.as_ref().is_ok_and(|it| it[*index].nonce <= tx.key.nonce),
        });
    lost.map(|(_, (tx, _))| tx.after).min()
}

fn report_reorg(context: &Context, ancestor: u64, head: u64) {
    metrics::counter!("txpool_reorgs_total").increment(1);
    let finalized = context.read(|state| state.pool.history().finalized());
    if ancestor >= finalized {
        return tracing::warn!(ancestor, head, "the chain was reorged");
    }
    metrics::counter!("txpool_final_reorgs_total").increment(1);
    tracing::error!(
        ancestor,
        finalized,
        head,
        "final blocks have left the chain: their transactions are no longer mined, and must be sent again"
    );
}

/// What the journal keeps for the blocks above `ancestor`, and how many bodies had been retired by then.
async fn retired_above(
    context: &Context,
    ancestor: u64,
) -> Result<(Option<u64>, Vec<Saved>), Failure> {
    let retirements = context.write_durably(|state| state.pool.retirements()).await;
    loop {
        match context.journal().read(move |store| store.retired_above(ancestor)).await {
            Err(DiskError::Io { .. }) => sleep(RETRY_DELAY).await,
            retired => return Ok((Some(retirements), retired?)),
        }
    }
}
