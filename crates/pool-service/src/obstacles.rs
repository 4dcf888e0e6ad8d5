//! All that keeps an account's transactions out of the next block, and the fees that would get it going.

use std::sync::Arc;
use std::time::Duration;

use alloy_primitives::U128;
use itertools::Itertools;
use pool_core::{Bid, Fees, Head, Moment, Obstacle, Reason, SenderView, Time, Tx};
use tokio::time::timeout;

use crate::context::{Context, unix_time};
use crate::deliveries::{Deliveries, Delivery, DeliveryOutcome};

/// How long an answer waits for the node's going tip, before it makes do with the last one.
const TIP_WAIT: Duration = Duration::from_secs(1);
/// A suggested cap is this many times the next block's fee, which outlasts five full blocks.
const HEADROOM: u128 = 2;

/// One thing that blocks an account.
#[derive(Clone, Debug)]
pub enum Blocker {
    Pool(Obstacle),
    /// The transaction is minable, and no upstream has accepted it.
    Upstream(Arc<Tx>, Delivery),
}

impl Blocker {
    pub fn nonce(&self) -> u64 {
        match self {
            Self::Pool(obstacle) => obstacle.nonce,
            Self::Upstream(tx, _) => tx.nonce(),
        }
    }

    /// `None` for a missing nonce.
    pub fn tx(&self) -> Option<&Arc<Tx>> {
        match self {
            Self::Pool(obstacle) => obstacle.tx.as_ref(),
            Self::Upstream(tx, _) => Some(tx),
        }
    }
}

/// One moment on the pool's clock, the wall clock and the chain, by which waits are judged.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Clock {
    now: Time,
    pub(crate) unix: u64,
    pub(crate) head: Head,
    /// `None` until the pool is synced: a block that it has yet to apply may hold the transaction.
    stuck_after: Option<Duration>,
}

impl Clock {
    pub(crate) fn read(context: &Context) -> Self {
        let following = context.following();
        let stuck_after = following.is_synced().then_some(context.config().pool.stuck_after);
        Self { now: context.now(), unix: unix_time(), head: following.head, stuck_after }
    }

    /// In Unix seconds. What was stored without a time counts from the start.
    pub(crate) fn received_at(&self, tx: &Tx) -> u64 {
        tx.received_at().unwrap_or(self.unix.saturating_sub(self.now.0 / 1000))
    }

    /// Whether `tx` has been minable for too long `since`, and a block has come meanwhile. For one that
    /// was minable at the start, the wait counts from its receipt.
    pub(crate) fn is_passed_over(&self, tx: &Tx, since: Moment) -> bool {
        let mut waited = Duration::from_millis(self.now.0.saturating_sub(since.time.0));
        let mut saw_block = self.head.number > since.block;
        if since.time == Time::default() {
            let received_at = self.received_at(tx);
            waited = waited.max(Duration::from_secs(self.unix.saturating_sub(received_at + 1)));
            saw_block |= self.head.timestamp > received_at;
        }
        saw_block && self.stuck_after.is_some_and(|limit| waited >= limit)
    }

    /// The sender's first transaction, if blocks have passed it over.
    pub(crate) fn passed_over(&self, sender: &SenderView) -> Option<Obstacle> {
        let tx = sender.transactions().next()?;
        self.is_passed_over(tx, sender.minable_since()?).then(|| Obstacle {
            nonce: tx.nonce(),
            reason: Reason::PassedOver,
            tx: Some(tx.clone()),
            shortfall: None,
        })
    }
}

/// The answer that keeps a minable transaction from the nodes. Behind the first in line only a lasting
/// refusal counts: a node that holds few for each sender takes the rest as blocks make room.
pub(crate) fn undelivered<'a>(
    deliveries: &'a Deliveries,
    tx: &Tx,
    is_first: bool,
) -> Option<&'a Delivery> {
    deliveries.obstacle(&tx.hash()).filter(|delivery| is_first || delivery.outcome.may_last())
}

/// The lowest `limit` obstacles of `sender`, by nonce. A nonce under `held_below` is no gap.
pub(crate) fn of_sender(
    context: &Context,
    sender: &SenderView,
    held_below: u64,
    limit: usize,
) -> Vec<Blocker> {
    let clock = Clock::read(context);
    let pending = sender.transactions().take(sender.pending.min(limit));
    let minable: Vec<_> = pending.take_while(|tx| clock.head.fees.are_met_by(tx)).collect();
    let refused: Vec<_> = context.read(|state| {
        let refused = minable.iter().enumerate().filter_map(|(index, &tx)| {
            let delivery = undelivered(state.pool.deliveries(), tx, index == 0)?;
            Some(Blocker::Upstream(tx.clone(), delivery.clone()))
        });
        refused.collect()
    });
    // Blocks cannot take what no node has.
    let passed_over = (clock.passed_over(sender))
        .filter(|obstacle| refused.first().is_none_or(|first| first.nonce() > obstacle.nonce));
    let own = sender.obstacles().filter_map(|obstacle| match obstacle.reason {
        Reason::NonceGap if obstacle.nonce < held_below => {
            let gap_end = sender.first_above(obstacle.nonce)?;
            (held_below < gap_end).then_some(Obstacle { nonce: held_below, ..obstacle })
        }
        _ => Some(obstacle),
    });
    let own = passed_over.into_iter().chain(own).map(Blocker::Pool);
    own.merge_by(refused, |a, b| a.nonce() <= b.nonce()).take(limit).collect()
}

/// The highest tip that an upstream has named as its least, in refusing `tx`.
pub(crate) fn named_floor(deliveries: &Deliveries, tx: &Tx) -> u128 {
    let floors = deliveries.of(&tx.hash()).iter().filter_map(|delivery| match delivery.outcome {
        DeliveryOutcome::BelowFloor(_, floor) => floor,
        _ => None,
    });
    floors.max().unwrap_or(0)
}

/// Fees that are no lower than `least`, pay `tip` in full, and leave room for `fees` to rise.
pub(crate) fn suggest(least: Bid, fees: Fees, tip: u128) -> Bid {
    let tip = tip.max(least.tip);
    Bid {
        fee_cap: least.fee_cap.max(fees.base.saturating_mul(HEADROOM).saturating_add(tip)),
        tip,
        blob_fee_cap: least.blob_fee_cap.map(|cap| cap.max(fees.blob.saturating_mul(HEADROOM))),
    }
}

/// The tip that the chain's node recommends, or the last that it did.
pub(crate) async fn going_tip(context: &Context) -> u128 {
    let head = context.head();
    let ask = async |method| {
        let reply = context.source().request(method, None, &head).await?.ok()?;
        serde_json::from_str::<U128>(reply.get()).ok().map(|wei| wei.to::<u128>())
    };
    let answer = timeout(TIP_WAIT, async {
        match ask("eth_maxPriorityFeePerGas").await {
            Some(tip) => Some(tip),
            None => Some(ask("eth_gasPrice").await?.saturating_sub(head.fees.base)),
        }
    });
    context.recent().going_tip(answer.await.ok().flatten())
}
