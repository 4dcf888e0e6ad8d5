//! Seals the embedded chain's blocks from the pool's best transactions.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use embedded_chain::{ChainError, EmbeddedChain, Seal};
use pool_service::Service;
use state_adapter::blocking;
use tokio::sync::Mutex;

pub(crate) struct Miner {
    service: Arc<Service>,
    chain: Arc<EmbeddedChain>,
    /// The newest sealed block. Locked from choosing a block's transactions until it is sealed.
    sealed: Arc<Mutex<u64>>,
}

impl Miner {
    pub(crate) fn new(service: Arc<Service>, chain: Arc<EmbeddedChain>) -> Self {
        Self { service, chain, sealed: Arc::default() }
    }

    /// Seals a block, even an empty one, and returns once the pool has applied it.
    pub(crate) async fn mine(&self) -> Result<(), ChainError> {
        self.seal(Seal::Always).await
    }

    /// Seals a block every `period` in which there is something to seal.
    pub(crate) async fn run(&self, period: Duration) {
        loop {
            tokio::time::sleep(period).await;
            if self.service.counts().0 > 0
                && let Err(error) = self.seal(Seal::IfNotEmpty).await
            {
                tracing::error!("no block was sealed: {error}");
            }
        }
    }

    async fn seal(&self, when: Seal) -> Result<(), ChainError> {
        let mut sealed = self.sealed.clone().lock_owned().await;
        // The caller that sealed the last block may have hung up before it was applied.
        self.service.wait_for_block(*sealed).await;
        let mut best = self.service.best_durable().await;
        let chain = self.chain.clone();
        let newest = blocking(move || {
            let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
            *sealed = chain.seal(&mut best, now, when)?.unwrap_or(*sealed);
            Ok::<_, ChainError>(*sealed)
        });
        self.service.wait_for_block(newest.await?).await;
        // So that a filter polled next has the block's events.
        self.service.flush().await;
        Ok(())
    }
}
