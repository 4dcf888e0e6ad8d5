//! The model chain as a service's source. It lags, skips, and cannot verify every block.

use std::sync::Arc;

use alloy_eips::BlockNumHash;
use alloy_primitives::Address;
use async_trait::async_trait;
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use pool_core::{Account, Head};
use rpc_api::RpcError;
use serde_json::value::RawValue;
use state_adapter::{
    BlockTx, ChainSource, ChainUpdate, Inclusion, Location, Priority, Progress, Sought,
    SourceError, Submitters, Touched, Updates, UpstreamHealth,
};

use super::chain::Block;
use super::world::World;

/// Further behind than this, it catches up in steps or skips.
const NEAR: usize = 3;

pub(super) struct Source {
    world: World,
    submitters: Submitters,
    /// The head of the last update.
    delivered: Mutex<Option<Arc<Block>>>,
}

impl Source {
    pub(super) fn new(world: World, submitters: Submitters) -> Arc<Self> {
        Arc::new(Self { world, submitters, delivered: Mutex::default() })
    }

    pub(super) fn delivered(&self) -> Option<Arc<Block>> {
        self.delivered.lock().clone()
    }

    fn is_at_tip(&self) -> bool {
        self.delivered().is_some_and(|head| Some(head.id()) == self.tip())
    }

    fn next_update(&self) -> ChainUpdate {
        let mut dice = self.world.dice("update");
        let outside = self.world.lock();
        let tip = outside.chain.tip().clone();
        let old = self.delivered().unwrap_or_else(|| tip.clone());
        let is_shared = |block: &&Block| old.ancestry().any(|ours| ours.id() == block.id());
        let ancestor = tip.ancestry().find(is_shared).unwrap();
        let mut new: Vec<_> = tip.ancestry().take_while(|block| !is_shared(block)).collect();
        new.reverse();

        let is_far = new.len() > NEAR;
        let skipped = is_far && dice.happens(|faults| faults.skips);
        match (skipped, is_far) {
            (true, _) => drop(new.drain(..new.len() - 1)),
            (false, true) => new.truncate(dice.rng.usize(1..=NEAR)),
            (false, false) => {}
        }
        let head = new.last().unwrap_or(&ancestor).head;
        let catching_up = (head != tip.head)
            .then_some(Progress { starting: old.head.number, highest: tip.head.number });
        let signers = new.iter().flat_map(|block| {
            block.transactions.iter().map(|tx| tx.sender()).chain(block.authorities.iter().copied())
        });
        let touched = if skipped { Touched::Unknown } else { Touched::Signers(signers.collect()) };
        let mut describe = |block: &&Block| {
            let names_senders = catching_up.is_none() || dice.rng.bool();
            let listed = block.transactions.iter().map(|tx| BlockTx {
                hash: tx.hash(),
                sender: names_senders.then(|| tx.sender()),
                nonce: tx.nonce(),
            });
            state_adapter::Block {
                id: block.id(),
                header: Box::default(),
                timestamp: block.head.timestamp,
                transactions: listed.collect(),
                verified: !dice.happens(|faults| faults.unverified),
            }
        };
        let blocks = new.iter().map(&mut describe).collect();
        let (from, to) = (ancestor.head.number, head.number);
        self.world
            .trace(format_args!("update from {from} to {to}, skipped: {skipped}, {catching_up:?}"));
        *self.delivered.lock() = Some(outside.chain.block(head.hash).clone());
        ChainUpdate {
            head,
            rewound_to: (ancestor.id() != old.id()).then_some(ancestor.head.number),
            blocks,
            skipped,
            touched,
            finalized: outside.chain.finalized().min(head.number),
            catching_up,
        }
    }

    /// A call whose answer is found when it arrives, and may be old when it returns.
    async fn call<T>(&self, name: &str, answer: impl FnOnce() -> T) -> Result<T, SourceError> {
        self.world.delay(name).await;
        let (answer, fails) = (
            answer(),
            self.world.dice(&format!("fail {name}")).happens(|faults| faults.failed_reads),
        );
        self.world.delay(name).await;
        if fails { Err(SourceError::Unavailable("simulated".into())) } else { Ok(answer) }
    }
}

#[async_trait]
impl ChainSource for Source {
    fn follow(self: Arc<Self>, applied: Vec<BlockNumHash>) -> Updates {
        *self.delivered.lock() =
            applied.last().map(|head| self.world.lock().chain.block(head.hash).clone());
        let start = (self.world.tips(), self, true);
        let updates = stream::unfold(start, async |(mut tips, this, is_first)| {
            while !is_first && this.is_at_tip() {
                tips.changed().await.ok()?;
            }
            // The next step of a catch-up is often at hand, and is then merged with this one.
            if is_first || this.world.dice("merge").rng.bool() {
                this.world.delay("head").await;
            }
            Some((Ok(this.next_update()), (tips, this, false)))
        });
        updates.boxed()
    }

    async fn accounts(
        &self,
        addresses: &[Address],
        at: BlockNumHash,
        _: Priority,
    ) -> Result<Vec<Account>, SourceError> {
        let block = self.world.lock().chain.block(at.hash).clone();
        self.call("accounts", || addresses.iter().map(|address| block.accounts[address]).collect())
            .await
    }

    fn tip(&self) -> Option<BlockNumHash> {
        Some(self.world.lock().chain.tip().id())
    }

    async fn look_for_tip(&self) -> Result<BlockNumHash, SourceError> {
        self.call("tip", || self.world.lock().chain.tip().id()).await
    }

    async fn locate(&self, sought: &[Sought]) -> Vec<Location> {
        let locate = |tx: &Sought| {
            let head = self.delivered().filter(|head| head.head.number >= tx.used_by)?;
            match head.height_of(tx.hash) {
                // A node without a receipt is believed, for the blocks that the service has asked about.
                Some(block) if block > tx.after => Some(Location::Mined(Inclusion {
                    block,
                    block_hash: None,
                    timestamp: Some(block),
                    success: Some(true),
                })),
                _ => {
                    head.has_used(tx.key).then(|| Location::Absent { rival: head.user_of(tx.key) })
                }
            }
        };
        let found = self.call("receipts", || {
            sought.iter().map(|tx| locate(tx).unwrap_or(Location::Unknown)).collect()
        });
        found.await.unwrap_or_else(|_| vec![Location::Unknown; sought.len()])
    }

    fn upstreams(&self) -> Vec<UpstreamHealth> {
        let health = |name: &str| UpstreamHealth {
            name: name.into(),
            up: true,
            height: None,
            last_error: None,
        };
        self.submitters.borrow().iter().map(|node| health(node.name())).collect()
    }

    fn submitters(&self) -> Submitters {
        self.submitters.clone()
    }

    async fn request(
        &self,
        _: &str,
        _: Option<&RawValue>,
        _: &Head,
    ) -> Option<Result<Box<RawValue>, RpcError>> {
        None
    }
}
