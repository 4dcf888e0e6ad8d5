//! Questions about transactions and accounts.

use std::sync::Arc;

use alloy_eips::BlockNumHash;
use alloy_primitives::{Address, TxHash};
use pool_core::{
    Account, Best, Bid, Head, Key, Obstacle, Page, Pool, Query, Reason, SenderView, Snapshot,
    State, Totals, Tx,
};
use state_adapter::{Priority, SourceError};

use crate::sharing::Cluster;
use crate::{ClusterDown, Delivery, DeliveryOutcome, JournalDown, Service};

/// Where a transaction stands, or what became of it.
#[derive(Clone, Debug)]
pub struct TxStatus {
    pub key: Key,
    pub state: State,
    /// Whether its nonce is used in a final block, so that the state will never change.
    pub is_final: bool,
    /// Why it waits, or was dropped.
    pub reason: Option<Reason>,
    pub missing_nonce: Option<u64>,
    pub deliveries: Vec<Delivery>,
}

/// An account, and what keeps its transactions out of the next block.
#[derive(Clone, Debug)]
pub struct AccountStatus {
    pub account: Account,
    pub head: Head,
    /// `None` if it has nothing pooled.
    pub pooled: Option<SenderView>,
    pub blocker: Option<Blocker>,
    /// The blocking transaction, or else the one with the lowest nonce, and the least that replaces it
    /// and meets the next block's fees.
    pub replacement: Option<(Arc<Tx>, Bid)>,
}

/// The one thing that blocks an account.
#[derive(Clone, Debug)]
pub enum Blocker {
    Pool(Obstacle),
    /// Its next transaction is minable, and no upstream has accepted it.
    Upstream(Arc<Tx>, Delivery),
}

/// Why the service should not be given traffic.
#[derive(Clone, Debug, thiserror::Error)]
pub enum NotReady {
    #[error(transparent)]
    Journal(#[from] JournalDown),
    #[error(transparent)]
    Cluster(#[from] ClusterDown),
    #[error("{0}")]
    Chain(String),
    #[error("no upstream is answering")]
    NoUpstream,
    #[error("catching up with the chain")]
    CatchingUp,
}

impl Service {
    pub fn totals(&self) -> Totals {
        self.state.lock().pool.totals()
    }

    pub fn snapshot(&self) -> Snapshot {
        self.state.lock().pool.snapshot()
    }

    pub fn best(&self) -> Best {
        self.state.lock().pool.best()
    }

    pub fn page(&self, query: &Query) -> Page {
        self.state.lock().pool.page(query)
    }

    /// The pooled transaction of this hash.
    pub fn pooled(&self, hash: &TxHash) -> Option<Arc<Tx>> {
        self.state.lock().pool.by_hash(hash).cloned()
    }

    /// The hash of the transaction that holds `key`, or else of the one remembered to have used it.
    pub fn hash_at(&self, key: Key) -> Option<TxHash> {
        let state = self.state.lock();
        let mined = || state.ledger.at(key).find(|fate| matches!(fate.state, State::Mined(_)));
        state
            .pool
            .get(key)
            .map(|(saved, _)| saved.tx.hash())
            .or_else(|| mined().map(|fate| fate.hash))
    }

    /// Whether a block that the pool once applied has since left the chain.
    pub fn was_reorged(&self, block: BlockNumHash) -> bool {
        let state = self.state.lock();
        let replaced = state.recent.get(&block.number).is_some_and(|hash| *hash != block.hash);
        replaced || block.number > state.pool.head().number
    }

    pub(crate) fn has_seen(&self, hash: &TxHash) -> bool {
        let state = self.state.lock();
        state.pool.by_hash(hash).is_some() || state.ledger.get(hash).is_some()
    }

    /// The nonce that the chain expects next of `address`.
    pub async fn chain_nonce(&self, address: Address) -> Result<u64, SourceError> {
        let (pooled, head) = self.read_pool(|pool| pool.account(&address));
        match pooled {
            Some(account) => Ok(account.nonce),
            None => Ok(self.read_account(address, &head).await?.nonce),
        }
    }

    /// The nonce that `address` should give its next transaction.
    pub async fn pending_nonce(&self, address: Address) -> Result<u64, SourceError> {
        let (pooled, head) = {
            let state = self.state.lock();
            let elsewhere = state.ahead.get(&address).map_or(0, |ahead| ahead.next_nonce);
            (state.pool.next_nonce(&address).map(|nonce| nonce.max(elsewhere)), *state.pool.head())
        };
        match pooled {
            Some(nonce) if self.catching_up().is_none() => Ok(nonce),
            // The blocks still to be applied may have used more nonces than the pool holds.
            Some(nonce) => Ok(self
                .read_account(address, &head)
                .await
                .map_or(nonce, |tip| tip.nonce.max(nonce))),
            None => Ok(self.read_account(address, &head).await?.nonce),
        }
    }

    /// `None` for a transaction that was never pooled, or is forgotten.
    pub fn transaction_status(&self, hash: &TxHash) -> Option<TxStatus> {
        let guard = self.state.lock();
        let Some(key) = guard.pool.by_hash(hash).map(|tx| tx.key()) else {
            return guard.ledger.get(hash).map(|fate| TxStatus {
                key: fate.key,
                state: fate.state,
                is_final: guard.ledger.is_final(fate),
                reason: fate.state.reason(),
                missing_nonce: None,
                deliveries: fate.deliveries.clone(),
            });
        };
        let ((_, state), sender) = guard.pool.get(key).zip(guard.pool.sender(key.sender))?;
        let deliveries = guard.deliveries.get(hash).cloned().unwrap_or_default();
        drop(guard);
        let priced_out = || sender.obstacle().filter(|obstacle| obstacle.nonce <= key.nonce);
        let reason = state.reason().or_else(|| Some(priced_out()?.reason));
        let missing_nonce = (reason == Some(Reason::NonceGap)).then_some(sender.next_nonce);
        Some(TxStatus { key, state, is_final: false, reason, missing_nonce, deliveries })
    }

    pub async fn account_status(&self, address: Address) -> Result<AccountStatus, SourceError> {
        let (status, head) = (self.sender_status(address), self.head());
        if let Some(status) = status {
            return Ok(status);
        }
        let account = self.read_account(address, &head).await?;
        Ok(AccountStatus { account, head, pooled: None, blocker: None, replacement: None })
    }

    /// The status of an account that has something pooled.
    pub fn sender_status(&self, address: Address) -> Option<AccountStatus> {
        let (sender, head) = self.read_pool(|pool| pool.sender(address));
        let sender = sender?;
        let first = sender.transactions().next()?.clone();
        let obstacle = sender.obstacle();
        let first_is_minable =
            obstacle.as_ref().is_none_or(|obstacle| obstacle.nonce > first.nonce());
        let blocker = match self.undelivered(&first.hash()).filter(|_| first_is_minable) {
            Some(delivery) => Some(Blocker::Upstream(first.clone(), delivery)),
            None => obstacle.map(Blocker::Pool),
        };
        let replaced = match &blocker {
            Some(Blocker::Pool(obstacle)) => obstacle.tx.clone(),
            _ => Some(first),
        };
        let replacement = replaced.map(|tx| {
            let bid = self.config.pool.replacement_bid(&tx);
            let fee_cap = bid.fee_cap.max(head.fees.base);
            let blob_fee_cap = bid.blob_fee_cap.map(|cap| cap.max(head.fees.blob));
            (tx, Bid { fee_cap, blob_fee_cap, ..bid })
        });
        Some(AccountStatus {
            account: sender.account,
            head,
            pooled: Some(sender),
            blocker,
            replacement,
        })
    }

    /// The senders with a transaction that was offered, and that no upstream has accepted.
    pub fn undelivered_senders(&self) -> Vec<Address> {
        let state = self.state.lock();
        let pooled = state.undelivered.iter().filter_map(|hash| state.pool.by_hash(hash));
        pooled.map(|tx| tx.sender()).take(1024).collect()
    }

    /// Whether it is caught up, has an upstream that answers, and can write its journal.
    pub fn readiness(&self) -> Result<(), NotReady> {
        self.journal.health()?;
        self.cluster.as_ref().map_or(Ok(()), Cluster::health)?;
        let following = *self.following.borrow();
        self.source.health().map_err(NotReady::Chain)?;
        if !following.heard {
            return Err(NotReady::NoUpstream);
        }
        following.catching_up.map_or(Ok(()), |_| Err(NotReady::CatchingUp))
    }

    /// A refusal if there is one, else a failure, provided that no upstream has accepted `hash`.
    fn undelivered(&self, hash: &TxHash) -> Option<Delivery> {
        let state = self.state.lock();
        let deliveries = state.deliveries.get(hash).filter(|_| state.undelivered.contains(hash))?;
        let refusal = deliveries.iter().find(|d| matches!(d.outcome, DeliveryOutcome::Refused(_)));
        refusal.or(deliveries.first()).cloned()
    }

    /// Reads the pool together with the head that the answer is as of.
    fn read_pool<T>(&self, read: impl FnOnce(&Pool) -> T) -> (T, Head) {
        let state = self.state.lock();
        (read(&state.pool), *state.pool.head())
    }

    async fn read_account(&self, address: Address, head: &Head) -> Result<Account, SourceError> {
        let tip = self.catching_up().and_then(|_| self.source.tip());
        let at = tip.unwrap_or(BlockNumHash::new(head.number, head.hash));
        let accounts = self.source.accounts(&[address], at, Priority::Sheddable).await?;
        accounts
            .first()
            .copied()
            .ok_or_else(|| SourceError::Unavailable("no account came back".into()))
    }
}
