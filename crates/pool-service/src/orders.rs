//! An operator's orders. Each returns once it is durable, with what it removed.

use std::sync::Arc;

use alloy_primitives::{Address, TxHash};
use pool_core::{Changes, Key, Pool, Step, Time, Tx};

use crate::{ClusterDown, JournalDown, Service};

/// A transaction that an operator has removed.
#[derive(Clone, Debug)]
pub struct Removal {
    pub hash: TxHash,
    /// Whether an upstream may have it, in which case it can still be mined.
    pub relayed: bool,
}

/// Why an order may or may not have taken effect.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Unconfirmed {
    #[error(transparent)]
    Journal(#[from] JournalDown),
    #[error(transparent)]
    Cluster(#[from] ClusterDown),
}

type Outcome = Result<Vec<Removal>, Unconfirmed>;

impl Service {
    /// Removes a transaction for good. It can still be mined if it was relayed.
    pub async fn remove(&self, hash: TxHash) -> Outcome {
        self.catch_up_with_cluster().await?;
        match self.remove_shared(Vec::from_iter(self.pooled(&hash))).await {
            Some(outcome) => outcome,
            None => self.order(|pool, now| pool.remove(&hash, now)).await,
        }
    }

    /// Removes all of a sender's transactions for good.
    pub async fn remove_sender(&self, sender: Address) -> Outcome {
        self.catch_up_with_cluster().await?;
        let own =
            self.snapshot().range(Key::from_nonce(sender, 0)).map(|it| it.tx.clone()).collect();
        match self.remove_shared(own).await {
            Some(outcome) => outcome,
            None => self.order(|pool, now| pool.remove_sender(sender, now)).await,
        }
    }

    /// Sets the lowest tip of a remote until the next start, and drops the remotes under it.
    pub async fn set_price_limit(&self, limit: u128) -> Outcome {
        self.order(|pool, now| pool.set_price_limit(limit, now)).await
    }

    /// Removes one sender's `txs` through the cluster, if there is one and they are its to remove.
    async fn remove_shared(&self, txs: Vec<Arc<Tx>>) -> Option<Outcome> {
        let sender = txs.first()?.sender();
        let cluster = self.cluster.as_ref().filter(|_| self.state.lock().pool.is_local(&sender))?;
        Some(cluster.remove(txs).await.map(|hashes| self.removals(hashes)).map_err(Into::into))
    }

    async fn order(&self, operation: impl FnOnce(&mut Pool, Time) -> Changes) -> Outcome {
        self.journal.health()?;
        let now = self.now();
        let (hashes, ticket) = self.write(|state| {
            let changes = operation(&mut state.pool, now);
            let left = changes.iter().filter(|change| change.step == Step::Left);
            let hashes = left.map(|change| change.subject.tx.hash()).collect();
            state.record(changes);
            (hashes, state.outbox.ticket())
        });
        self.journal.committed(ticket).await?;
        Ok(self.removals(hashes))
    }

    /// An offer may be on its way, and a refusal may follow an acceptance or a restart. So behind
    /// upstreams all counts as relayed: what came by RPC, and what the mirror saw elsewhere.
    fn removals(&self, hashes: Vec<TxHash>) -> Vec<Removal> {
        let relayed = !self.source.submitters().borrow().is_empty();
        hashes.into_iter().map(|hash| Removal { hash, relayed }).collect()
    }
}
