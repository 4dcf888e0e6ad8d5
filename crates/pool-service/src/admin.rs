//! An operator's commands. Each returns once it is durable, with what it removed.

use std::sync::Arc;

use alloy_primitives::{Address, TxHash};
use pool_core::{Changes, Key, Pool, Time, Tx};

use crate::cluster::{Order, Proposal, Verdict};
use crate::context::Context;
use crate::error::{ClusterDown, SendError};
use crate::journal::JournalDown;

/// A transaction that an operator has removed.
#[derive(Clone, Debug)]
pub struct Removal {
    pub hash: TxHash,
    /// Whether an upstream may have it, in which case it can still be mined.
    pub relayed: bool,
}

/// Why a command may or may not have taken effect.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Unconfirmed {
    #[error(transparent)]
    Journal(#[from] JournalDown),
    #[error(transparent)]
    Cluster(#[from] ClusterDown),
}

pub(crate) type Removals = Result<Vec<Removal>, Unconfirmed>;

pub(crate) async fn remove(context: &Context, hash: TxHash) -> Removals {
    context.read_barrier().await?;
    let pooled = context.read(|state| state.pool.pool().by_hash(&hash).cloned());
    match remove_shared(context, Vec::from_iter(pooled)).await {
        Some(removals) => removals,
        None => change(context, |pool, now| pool.remove(&hash, now)).await,
    }
}

pub(crate) async fn remove_sender(context: &Context, sender: Address) -> Removals {
    context.read_barrier().await?;
    let snapshot = context.read(|state| state.pool.pool().snapshot());
    let own = snapshot.range(Key::from_nonce(sender, 0)).map(|listed| listed.tx.clone()).collect();
    match remove_shared(context, own).await {
        Some(removals) => removals,
        None => change(context, |pool, now| pool.remove_sender(sender, now)).await,
    }
}

/// Runs an operation of the pool, and waits for its sync.
pub(crate) async fn change(
    context: &Context,
    operation: impl FnOnce(&mut Pool, Time) -> Changes,
) -> Removals {
    context.journal().health()?;
    let now = context.now();
    let hashes = context.write(|state| state.pool.change(|pool| operation(pool, now)));
    context.committed().await?;
    Ok(removals(context, hashes))
}

/// Removes one sender's `txs` through the cluster, if there is one and they are its to remove.
async fn remove_shared(context: &Context, txs: Vec<Arc<Tx>>) -> Option<Removals> {
    let sender = txs.first()?.sender();
    let cluster =
        context.cluster().filter(|_| context.read(|state| state.pool.pool().is_local(&sender)))?;
    let proposals = txs.iter().map(|tx| Proposal::new(Order::Remove, tx.clone())).collect();
    let mut removed = Vec::new();
    for (tx, verdict) in txs.iter().zip(cluster.propose(proposals).await) {
        match verdict {
            Ok(verdict) => removed.extend((verdict == Verdict::Written).then(|| tx.hash())),
            Err(SendError::ClusterUnavailable(down)) => return Some(Err(down.into())),
            Err(_) => return Some(Err(ClusterDown::new("it does not answer in time").into())),
        }
    }
    Some(Ok(removals(context, removed)))
}

/// A submission may be on its way, and a refusal may follow an acceptance or a restart. So behind
/// upstreams all counts as relayed: what came by RPC, and what the mirror saw elsewhere.
fn removals(context: &Context, hashes: Vec<TxHash>) -> Vec<Removal> {
    hashes.into_iter().map(|hash| Removal { hash, relayed: context.has_upstreams() }).collect()
}
