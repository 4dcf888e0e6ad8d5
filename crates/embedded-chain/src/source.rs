//! The chain as the pool sees it. A follower reads blocks back from the store at its own pace, so
//! nothing queues up for it, and a replay after a crash takes the path of a live block.

use std::sync::Arc;

use alloy_eips::BlockNumHash;
use alloy_primitives::{Address, TxHash};
use async_trait::async_trait;
use futures_util::{StreamExt, stream};
use pool_core::{Account, Head, Key};
use rpc_api::RpcError;
use serde_json::value::{RawValue, to_raw_value};
use state_adapter::{
    Block, BlockTx, ChainSource, ChainUpdate, Inclusion, Location, Priority, Progress, Sought,
    SourceError, Touched, Updates,
};

use crate::blockchain::{Blockchain, STATE_WINDOW};
use crate::{ChainError, EmbeddedChain};

/// A follower further behind than this is told to catch up, well before its head's state is gone.
const MAX_LAG: u64 = STATE_WINDOW / 2;
/// How many blocks are searched for the transaction that used a nonce.
const RIVAL_SEARCH: usize = 16;

/// How far a follower has come.
#[derive(Clone, Copy)]
struct Cursor {
    delivered: u64,
    /// The newest catch-up. Blocks after it are live.
    replay: Progress,
}

impl Blockchain {
    /// Whether the block is one of this chain's.
    fn holds(&self, block: BlockNumHash) -> Result<bool, ChainError> {
        Ok(block.number <= self.tip().header.number && self.header(block.number)?.id() == block)
    }

    fn locate(&self, sought: &[Sought]) -> Result<Vec<Location>, ChainError> {
        // The store shows a block a moment before it is synced.
        let tip = self.tip().header.number;
        let position = |tx: &Sought| Ok(self.store.position(tx.hash)?.filter(|at| at.block <= tip));
        let positions = sought.iter().map(position).collect::<Result<Vec<_>, ChainError>>()?;
        let mut order: Vec<_> = (0..sought.len()).collect();
        let block_of = |index: &usize| positions[*index].map(|at| at.block);
        order.sort_by_key(block_of);

        let mut locations = vec![Location::Unknown; sought.len()];
        for group in order.chunk_by(|a, b| block_of(a) == block_of(b)) {
            let Some(block) = block_of(&group[0]) else {
                for &index in group.iter().filter(|index| sought[**index].used_by <= tip) {
                    locations[index] = Location::Absent { rival: self.nonce_user(&sought[index])? };
                }
                continue;
            };
            let (header, executed) = (self.header(block)?, self.store.transactions(block)?);
            for &index in group {
                let executed = positions[index].and_then(|at| executed.get(at.index as usize));
                let (timestamp, success) = (Some(header.timestamp), executed.map(|tx| tx.success));
                locations[index] = Location::Mined(Inclusion {
                    block,
                    block_hash: Some(header.hash),
                    timestamp,
                    success,
                });
            }
        }
        Ok(locations)
    }

    /// The transaction that used the nonce, if it is among the newest blocks of the range.
    fn nonce_user(&self, sought: &Sought) -> Result<Option<TxHash>, ChainError> {
        for number in (sought.after + 1..=sought.used_by).rev().take(RIVAL_SEARCH) {
            let mut summaries = self.store.summaries(number)?.into_iter();
            if let Some(user) = summaries.find(|tx| Key::new(tx.sender, tx.nonce) == sought.key) {
                return Ok(Some(user.hash));
            }
        }
        Ok(None)
    }

    fn first_update(
        &self,
        applied: Option<BlockNumHash>,
    ) -> Result<(ChainUpdate, Cursor), ChainError> {
        let tip = self.tip().header.number;
        let starting = applied.map_or(tip, |head| head.number);
        let cursor = Cursor { delivered: starting, replay: Progress { starting, highest: tip } };
        match applied {
            None => Ok((ChainUpdate { skipped: tip > 0, ..self.update(cursor)? }, cursor)),
            Some(head) if !self.holds(head)? => Err(ChainError::ForeignBlock(head.number)),
            Some(head) if head.number < tip => self.next_update(cursor),
            Some(_) => Ok((ChainUpdate { blocks: Vec::new(), ..self.update(cursor)? }, cursor)),
        }
    }

    fn next_update(&self, mut cursor: Cursor) -> Result<(ChainUpdate, Cursor), ChainError> {
        let tip = self.tip().header.number;
        if tip > cursor.replay.highest + MAX_LAG && tip > cursor.delivered + MAX_LAG {
            cursor.replay = Progress { starting: cursor.delivered, highest: tip };
        }
        cursor.delivered += 1;
        Ok((self.update(cursor)?, cursor))
    }

    /// The update that delivers the block at `cursor`.
    fn update(&self, cursor: Cursor) -> Result<ChainUpdate, ChainError> {
        let Cursor { delivered: number, replay } = cursor;
        let header = self.header(number)?;
        let summaries = self.store.summaries(number)?.into_iter();
        let block = Block {
            id: header.id(),
            header: to_raw_value(&header.to_rpc()).expect("a header is plain JSON"),
            timestamp: header.timestamp,
            verified: true,
            transactions: summaries
                .map(|tx| BlockTx { hash: tx.hash, sender: Some(tx.sender), nonce: tx.nonce })
                .collect(),
        };
        let diff = if number > replay.highest { self.store.diff(number)? } else { None };
        Ok(ChainUpdate {
            head: self.schedule.head(&header, header.hash),
            rewound_to: None,
            blocks: vec![block],
            skipped: false,
            touched: diff.map_or(Touched::Unknown, |diff| Touched::Exactly(diff.addresses())),
            finalized: number,
            catching_up: (number < replay.highest).then_some(replay),
        })
    }
}

impl EmbeddedChain {
    /// Runs `work` where it may wait for the disk.
    async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Blockchain) -> Result<T, ChainError> + Send + 'static,
    ) -> Result<T, ChainError> {
        let blockchain = self.blockchain.clone();
        tokio::task::spawn_blocking(move || work(&blockchain)).await?
    }
}

#[async_trait]
impl ChainSource for EmbeddedChain {
    fn follow(self: Arc<Self>, applied: Vec<BlockNumHash>) -> Updates {
        let applied = applied.last().copied();
        let updates = stream::try_unfold(None, move |cursor: Option<Cursor>| {
            let chain = self.clone();
            async move {
                let (update, cursor) = match cursor {
                    None => {
                        chain.blocking(move |blockchain| blockchain.first_update(applied)).await?
                    }
                    Some(cursor) => {
                        // Cannot fail: `chain` holds the sender.
                        _ = chain.sealed.subscribe().wait_for(|tip| *tip > cursor.delivered).await;
                        chain.blocking(move |blockchain| blockchain.next_update(cursor)).await?
                    }
                };
                Ok(Some((update, Some(cursor))))
            }
        });
        updates.boxed()
    }

    async fn accounts(
        &self,
        addresses: &[Address],
        at: BlockNumHash,
        _: Priority,
    ) -> Result<Vec<Account>, SourceError> {
        let version = match self.blockchain.in_memory(at.number) {
            Some(version) if version.header.hash == at.hash => version,
            _ => {
                let rebuilt = self.blocking(move |blockchain| match blockchain.holds(at)? {
                    true => blockchain.version(at.number),
                    false => Err(ChainError::ForeignBlock(at.number)),
                });
                rebuilt.await?
            }
        };
        let read = |address: &Address| {
            version.state.account(*address).map_or_else(Account::default, |account| Account {
                nonce: account.nonce,
                balance: account.balance,
                delegated: !account.code.is_empty(),
            })
        };
        Ok(addresses.iter().map(read).collect())
    }

    fn tip(&self) -> Option<BlockNumHash> {
        Some(self.blockchain.tip().header.id())
    }

    async fn look_for_tip(&self) -> Result<BlockNumHash, SourceError> {
        Ok(self.blockchain.tip().header.id())
    }

    async fn locate(&self, sought: &[Sought]) -> Vec<Location> {
        let owned = sought.to_vec();
        let located = self.blocking(move |blockchain| blockchain.locate(&owned)).await;
        located.unwrap_or_else(|_| vec![Location::Unknown; sought.len()])
    }

    async fn request(
        &self,
        method: &str,
        params: Option<&RawValue>,
        head: &Head,
    ) -> Option<Result<Box<RawValue>, RpcError>> {
        self.reads.answer(method, params, *head).await
    }
}
