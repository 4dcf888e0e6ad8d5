//! Answers about one transaction or account.

use std::sync::Arc;
use std::time::Duration;

use alloy_primitives::{Address, TxHash};
use pool_core::{Account, Bid, Head, Key, Reason, SenderView, State as TxState, Tx};
use state_adapter::{Priority, SourceError};
use tokio::time::timeout;

use crate::context::Context;
use crate::deliveries::Delivery;
use crate::history::Timeline;
use crate::obstacles::{self, Blocker, Clock};
use crate::payments::rules::is_cancelled;
use crate::state::State;

/// How long an answer waits for an account of which the pool has a copy.
const OPTIONAL_READ: Duration = Duration::from_secs(1);
/// How long a replica's answer waits for a head that another replica has.
const HEAD_WAIT: Duration = Duration::from_secs(2);

/// Where a transaction stands, or what became of it.
#[derive(Clone, Debug)]
pub struct TxStatus {
    pub key: Key,
    pub to: Option<Address>,
    pub state: TxState,
    /// Whether its nonce is used in a final block, so that the state will never change.
    pub is_final: bool,
    /// Its own block and those after it, or zero if it is not mined.
    pub confirmations: u64,
    /// Why it waits, or was dropped.
    pub reason: Option<Reason>,
    pub missing_nonce: Option<u64>,
    pub timeline: Timeline,
    pub reference: Option<String>,
    /// Whether it is a bump that cancels a payment, or has lost its nonce to one.
    pub is_cancelled: bool,
    pub deliveries: Vec<Delivery>,
}

/// An account, and what keeps its transactions out of the next block.
#[derive(Clone, Debug)]
pub struct AccountStatus {
    pub account: Account,
    pub head: Head,
    /// The nonce for its next transaction.
    pub pending_nonce: u64,
    /// `None` if it has nothing pooled.
    pub pooled: Option<SenderView>,
    /// The runs of nonces below its highest that neither the pool nor the nodes hold.
    pub gaps: Vec<std::ops::RangeInclusive<u64>>,
    /// By nonce. Nothing above the first matters until that is cleared.
    pub obstacles: Vec<Blocker>,
    /// The blocking transaction, or else the one with the lowest nonce, and the least that replaces it
    /// and meets the next block's fees.
    pub replacement: Option<(Arc<Tx>, Bid)>,
    /// Fees that are likely to get that nonce, or the missing one, into a block.
    pub suggested: Option<(u64, Bid)>,
}

/// An account with more gaps or obstacles than this has its lowest ones listed.
const MAX_OBSTACLES: usize = 1024;

/// `None` for a transaction that was never pooled, or is forgotten. `held_below` is the nodes' pending
/// nonce of its sender, where that is known: a nonce that they hold is no gap.
pub(crate) fn of_transaction(
    context: &Context,
    hash: &TxHash,
    held_below: u64,
) -> Option<TxStatus> {
    let (status, sender) = context.read(|State { pool, .. }| {
        let Some(tx) = pool.pool().by_hash(hash) else {
            let outcome = pool.history().get(hash)?;
            let status = TxStatus {
                key: outcome.key,
                to: outcome.to,
                state: outcome.state,
                is_final: outcome.is_final(pool.history().finalized()),
                confirmations: match outcome.state {
                    TxState::Mined(block) => (pool.pool().head().number + 1).saturating_sub(block),
                    _ => 0,
                },
                reason: outcome.reason(),
                missing_nonce: None,
                timeline: outcome.timeline,
                reference: outcome.label.reference().map(Into::into),
                is_cancelled: is_cancelled(pool, outcome),
                deliveries: outcome.deliveries.clone(),
            };
            return Some((status, None));
        };
        let (_, state) = pool.pool().get(tx.key())?;
        let status = TxStatus {
            key: tx.key(),
            to: tx.to(),
            state,
            is_final: false,
            confirmations: 0,
            reason: state.reason(),
            missing_nonce: None,
            timeline: Timeline { received_at: tx.received_at(), ..Timeline::default() },
            reference: tx.label().reference().map(Into::into),
            is_cancelled: tx.label().cancels,
            deliveries: pool.deliveries().of(hash).to_vec(),
        };
        Some((status, pool.pool().sender(tx.sender())))
    })?;
    let (Some(sender), nonce) = (sender, status.key.nonce) else { return Some(status) };
    Some(match status.reason {
        Some(Reason::NonceGap) => {
            let missing_nonce =
                gaps(&sender, held_below).next().map(|gap| *gap.start()).filter(|it| *it < nonce);
            TxStatus { reason: missing_nonce.and(status.reason), missing_nonce, ..status }
        }
        Some(_) => status,
        None => {
            let own = sender.obstacle().filter(|it| it.nonce <= nonce);
            let obstacle = own.or_else(|| Clock::read(context).passed_over(&sender));
            TxStatus { reason: obstacle.map(|it| it.reason), ..status }
        }
    })
}

/// The status of an account that has something pooled, with up to `limit` gaps and obstacles.
/// `held_below` is as for [`of_transaction`].
pub(crate) fn of_sender(
    context: &Context,
    address: Address,
    held_below: u64,
    going_tip: u128,
    limit: usize,
) -> Option<AccountStatus> {
    let (sender, head) = context
        .read(|State { pool, .. }| Some((pool.pool().sender(address)?, *pool.pool().head())))?;
    let gaps: Vec<_> = gaps(&sender, held_below).take(limit).collect();
    let obstacles = obstacles::of_sender(context, &sender, held_below, limit);
    let (nonce, replaced) = match obstacles.first() {
        Some(blocker) => (blocker.nonce(), blocker.tx().cloned()),
        None => sender.transactions().next().map(|first| (first.nonce(), Some(first.clone())))?,
    };
    let floor = replaced
        .as_ref()
        .map_or(0, |tx| context.read(|state| obstacles::named_floor(state.pool.deliveries(), tx)));
    let replacement = replaced.map(|tx| {
        let bid = context.config().pool.replacement_bid(&tx);
        let fee_cap = bid.fee_cap.max(head.fees.base);
        let blob_fee_cap = bid.blob_fee_cap.map(|cap| cap.max(head.fees.blob));
        (tx, Bid { fee_cap, blob_fee_cap, ..bid })
    });
    let nothing = Bid { fee_cap: 0, tip: 0, blob_fee_cap: None };
    let least = replacement.as_ref().map_or(nothing, |(_, bid)| *bid);
    let suggested = Some((nonce, obstacles::suggest(least, head.fees, going_tip.max(floor))));
    let (account, pending_nonce) = (sender.account, count_on(&sender, held_below));
    Some(AccountStatus {
        account,
        head,
        pending_nonce,
        pooled: Some(sender),
        gaps,
        obstacles,
        replacement,
        suggested,
    })
}

pub(crate) async fn of_account(
    context: &Context,
    address: Address,
) -> Result<AccountStatus, SourceError> {
    let is_pooled = context.read(|state| state.pool.pool().account(&address).is_some());
    let tip = async { if is_pooled { obstacles::going_tip(context).await } else { 0 } };
    let (held_below, tip) = tokio::join!(held_by_nodes(context, address), tip);
    if let Some(status) = of_sender(context, address, held_below, tip, MAX_OBSTACLES) {
        return Ok(status);
    }
    let (head, account) = (context.head(), read_newest(context, address).await?);
    let pending_nonce = account.nonce.max(held_below);
    Ok(AccountStatus {
        account,
        head,
        pending_nonce,
        pooled: None,
        gaps: Vec::new(),
        obstacles: Vec::new(),
        replacement: None,
        suggested: None,
    })
}

/// The nodes' pending nonce of `address`, where the pool lacks a nonce that they may hold; else zero.
pub(crate) async fn held_by_nodes(context: &Context, address: Address) -> u64 {
    if !context.has_upstreams() {
        return 0;
    }
    let (lacks_one, at) = context.read(|State { pool, sync, .. }| {
        let sender = pool.pool().sender(address);
        let is_gapped = |it: SenderView| {
            it.queued > 0 && pool.pool().get(Key::new(address, it.next_nonce)).is_none()
        };
        (sender.is_none_or(is_gapped), sync.at_head().block)
    });
    if lacks_one { context.source().pending_nonce(address, at).await.unwrap_or(0) } else { 0 }
}

/// The nonce that the chain expects next of `address`, as of the head.
pub(crate) async fn chain_nonce(context: &Context, address: Address) -> Result<u64, SourceError> {
    let (copy, is_fresh, at) = context.read(|State { pool, sync, .. }| {
        (pool.pool().account(&address), sync.is_fresh(&address), sync.at_head().block)
    });
    match copy {
        Some(account) if is_fresh => Ok(account.nonce),
        Some(account) => Ok(or_copy(read(context, address, at), account).await.nonce),
        None => Ok(read(context, address, at).await?.nonce),
    }
}

/// The nonce that `address` should give its next transaction.
pub(crate) async fn pending_nonce(context: &Context, address: Address) -> Result<u64, SourceError> {
    if context.cluster().is_some() {
        Box::pin(reach_cluster(context, address)).await?;
    }
    let certain = context.read(|State { pool, sync, .. }| {
        let next =
            pool.pool().next_nonce(&address).filter(|_| pool.pool().queued_of(&address) == 0)?;
        let is_current = sync.is_fresh(&address) && sync.catching_up().is_none();
        is_current.then(|| next.max(sync.nonce_ahead(&address).unwrap_or(0)))
    });
    match certain {
        Some(nonce) => Ok(nonce),
        None => Box::pin(uncertain_nonce(context, address)).await,
    }
}

/// The pending nonce where blocks or nodes may know of nonces that the pool does not.
async fn uncertain_nonce(context: &Context, address: Address) -> Result<u64, SourceError> {
    let (copy, is_current) = context.read(|State { pool, sync, .. }| {
        (pool.pool().account(&address), sync.is_fresh(&address) && sync.catching_up().is_none())
    });
    let account = async {
        match copy {
            Some(account) if is_current => Ok(account),
            Some(account) => Ok(or_copy(read_newest(context, address), account).await),
            None => read_newest(context, address).await,
        }
    };
    let (account, held_below) = tokio::join!(biased; account, held_by_nodes(context, address));
    let (sender, ahead, used) = context.read(|State { pool, sync, .. }| {
        // Its last transactions may have been mined while its account was read.
        let used = pool.history().last_used(address).map_or(0, |outcome| outcome.key.nonce + 1);
        (pool.pool().sender(address), sync.nonce_ahead(&address).unwrap_or(0), used)
    });
    let floor = account?.nonce.max(held_below).max(used);
    Ok(sender.map_or(floor, |sender| count_on(&sender, floor).max(ahead)))
}

/// Fails if this replica lacks blocks in which `address` may have used nonces that it cannot know of.
async fn reach_cluster(context: &Context, address: Address) -> Result<(), SourceError> {
    let Some(heights) = context.cluster().map(|cluster| cluster.heights()) else { return Ok(()) };
    let is_pooled = context.read(|state| state.pool.pool().account(&address).is_some());
    let needed = if is_pooled { heights.deleted_to } else { heights.head };
    // Without upstreams, each replica has a chain of its own.
    let reached = context.wait_until(|now| now.head.number >= needed || !context.has_upstreams());
    timeout(HEAD_WAIT, reached).await.map_err(|_| {
        SourceError::Unavailable(format!(
            "this replica is behind block {needed}, which another has; ask that one"
        ))
    })
}

/// The nonce after the sender's pending run, or after the pooled nonces that follow on from `floor`.
fn count_on(sender: &SenderView, floor: u64) -> u64 {
    if floor <= sender.next_nonce {
        return sender.next_nonce;
    }
    let onward = sender.transactions().map(|tx| tx.nonce()).skip_while(|nonce| *nonce < floor);
    floor + onward.zip(floor..).take_while(|(nonce, expected)| nonce == expected).count() as u64
}

fn gaps(
    sender: &SenderView,
    held_below: u64,
) -> impl Iterator<Item = std::ops::RangeInclusive<u64>> {
    sender
        .gaps()
        .map(move |gap| held_below.max(*gap.start())..=*gap.end())
        .filter(|gap| !gap.is_empty())
}

async fn or_copy(
    read: impl Future<Output = Result<Account, SourceError>>,
    copy: Account,
) -> Account {
    timeout(OPTIONAL_READ, read).await.ok().and_then(Result::ok).unwrap_or(copy)
}

/// Reads at the head, or in a catch-up at the tip: the blocks still to be applied may have used nonces.
async fn read_newest(context: &Context, address: Address) -> Result<Account, SourceError> {
    let following = context.following();
    let tip = following.catching_up.and_then(|_| context.source().tip());
    read(context, address, tip.unwrap_or((following.head.number, following.head.hash).into())).await
}

async fn read(
    context: &Context,
    address: Address,
    at: alloy_eips::BlockNumHash,
) -> Result<Account, SourceError> {
    let accounts = context.source().accounts(&[address], at, Priority::Sheddable).await?;
    accounts.first().copied().ok_or_else(|| SourceError::Unavailable("no account came back".into()))
}
