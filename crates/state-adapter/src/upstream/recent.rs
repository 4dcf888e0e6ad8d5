//! The newest blocks of the followed chain, and the transactions that they list.
//!
//! Block ids find where a reorg began and whether an upstream is on our branch. The lists show
//! which receipts must exist, and which transactions cannot have been mined.

use std::collections::{HashMap, VecDeque};
use std::ops::RangeInclusive;

use alloy_eips::BlockNumHash;
use alloy_primitives::TxHash;
use pool_core::Key;

use crate::{Block, BlockTx};

/// Final blocks are kept for this many seconds of the chain's time, since development nodes revert
/// them.
const KEEP_FINAL_SECONDS: u64 = 3600;
/// They can also jump an hour ahead with each block.
const MIN_BLOCKS: usize = 1024;
/// Bounds the memory where finality stalls.
const MAX_BLOCKS: usize = 100_000;
/// About half an hour of mainnet.
const MAX_TRANSACTIONS: usize = 40_000;

struct Entry {
    id: BlockNumHash,
    /// Unknown for the blocks that were applied before a restart.
    timestamp: Option<u64>,
}

struct Listing {
    number: u64,
    transactions: Vec<BlockTx>,
    /// The newest unverified block up to and including this one.
    last_unverified: Option<u64>,
}

/// How well the transactions of a range of blocks are known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Coverage {
    /// Every list was checked against its block's hash.
    Verified,
    /// Every list is at hand, but some are only a node's word.
    Unverified,
    /// Some lists were never seen, or are forgotten.
    Partial,
}

/// Oldest first.
#[derive(Default)]
pub(super) struct Recent {
    blocks: VecDeque<Entry>,
    /// Of consecutive blocks, ending with the head.
    listings: VecDeque<Listing>,
    block_of: HashMap<TxHash, u64>,
    user_of: HashMap<Key, TxHash>,
    /// One signed transaction of each listed block that has any.
    samples: VecDeque<(u64, TxHash)>,
}

impl Recent {
    pub(super) fn new(applied: impl IntoIterator<Item = BlockNumHash>) -> Self {
        let blocks = applied.into_iter().map(|id| Entry { id, timestamp: None }).collect();
        Self { blocks, ..Self::default() }
    }

    pub(super) fn head(&self) -> Option<BlockNumHash> {
        self.blocks.back().map(|entry| entry.id)
    }

    /// The newest `count` blocks that are not above `height`, newest first.
    pub(super) fn down_from(&self, height: u64, count: usize) -> Vec<BlockNumHash> {
        let end = self.blocks.partition_point(|entry| entry.id.number <= height);
        self.blocks.range(..end).rev().take(count).map(|entry| entry.id).collect()
    }

    /// Whether `block` is on this chain. `None` if its height is not remembered.
    pub(super) fn holds(&self, block: BlockNumHash) -> Option<bool> {
        Some(self.entry(block.number)?.id == block)
    }

    pub(super) fn timestamp(&self, height: u64) -> Option<u64> {
        self.entry(height)?.timestamp
    }

    /// Whether a block that is not above `height` lists the transaction.
    pub(super) fn has_mined(&self, hash: &TxHash, height: u64) -> bool {
        self.block_of(hash).is_some_and(|number| number <= height)
    }

    /// The block that lists the transaction.
    pub(super) fn block_of(&self, hash: &TxHash) -> Option<u64> {
        self.block_of.get(hash).copied()
    }

    /// The listed transaction that has this sender and nonce, and its block.
    pub(super) fn user_of(&self, key: Key) -> Option<(TxHash, u64)> {
        let hash = *self.user_of.get(&key)?;
        Some((hash, self.block_of(&hash)?))
    }

    pub(super) fn transaction_count(&self, height: u64) -> Option<usize> {
        Some(self.listing(height)?.transactions.len())
    }

    pub(super) fn coverage(&self, heights: RangeInclusive<u64>) -> Coverage {
        if heights.is_empty() {
            return Coverage::Verified;
        }
        match self.listing(*heights.start()).and(self.listing(*heights.end())) {
            None => Coverage::Partial,
            Some(last) if last.last_unverified >= Some(*heights.start()) => Coverage::Unverified,
            Some(_) => Coverage::Verified,
        }
    }

    /// Transactions whose receipts show that a node serves those of `heights`: one from the first
    /// and one from the last listed block there that has any, or else the nearest.
    pub(super) fn witnesses(&self, heights: RangeInclusive<u64>) -> Vec<TxHash> {
        let start = self.samples.partition_point(|(number, _)| number < heights.start());
        let end = self.samples.partition_point(|(number, _)| number <= heights.end());
        let ends = [self.samples.get(start), end.checked_sub(1).and_then(|i| self.samples.get(i))];
        let mut witnesses: Vec<_> = match ends {
            [Some(first), Some(last)] if start < end => vec![first.1, last.1],
            [after, before] => after.or(before).map(|sample| sample.1).into_iter().collect(),
        };
        witnesses.dedup();
        witnesses
    }

    /// The first transaction of a block, signed or not.
    pub(super) fn first_in(&self, height: u64) -> Option<TxHash> {
        Some(self.listing(height)?.transactions.first()?.hash)
    }

    /// Adds the child of the head.
    pub(super) fn push(&mut self, block: &Block) {
        let number = block.id.number;
        self.blocks.push_back(Entry { id: block.id, timestamp: Some(block.timestamp) });
        for tx in &block.transactions {
            self.block_of.insert(tx.hash, number);
            self.user_of.extend(key(tx).map(|key| (key, tx.hash)));
        }
        let signed = block.transactions.iter().find(|tx| tx.sender.is_some());
        self.samples.extend(signed.map(|tx| (number, tx.hash)));
        let earlier = self.listings.back().and_then(|listing| listing.last_unverified);
        let last_unverified = if block.verified { earlier } else { Some(number) };
        let transactions = block.transactions.clone();
        self.listings.push_back(Listing { number, transactions, last_unverified });
        while self.block_of.len() > MAX_TRANSACTIONS && self.listings.len() > 1 {
            self.forget_oldest_listing();
        }
    }

    /// Forgets the blocks above `height`.
    pub(super) fn rewind(&mut self, height: u64) {
        while self.blocks.pop_back_if(|entry| entry.id.number > height).is_some() {}
        while self.samples.pop_back_if(|(number, _)| *number > height).is_some() {}
        while let Some(listing) = self.listings.pop_back_if(|listing| listing.number > height) {
            self.unindex(&listing);
        }
    }

    /// Forgets the blocks that are final and old, and any beyond the bound.
    pub(super) fn prune(&mut self, finalized: u64) {
        let now = self.blocks.back().and_then(|head| head.timestamp).unwrap_or(0);
        let is_old = |time: u64| now.saturating_sub(time) > KEEP_FINAL_SECONDS;
        while let Some(&Entry { id, timestamp }) = self.blocks.front()
            && self.blocks.len() > MIN_BLOCKS
            && (self.blocks.len() > MAX_BLOCKS
                || (id.number < finalized && timestamp.is_none_or(is_old)))
        {
            self.blocks.pop_front();
            if self.listings.front().is_some_and(|listing| listing.number == id.number) {
                self.forget_oldest_listing();
            }
        }
    }

    fn entry(&self, height: u64) -> Option<&Entry> {
        let index = self.blocks.binary_search_by_key(&height, |entry| entry.id.number).ok()?;
        self.blocks.get(index)
    }

    fn listing(&self, height: u64) -> Option<&Listing> {
        self.listings.get(height.checked_sub(self.listings.front()?.number)?.try_into().ok()?)
    }

    fn forget_oldest_listing(&mut self) {
        if let Some(listing) = self.listings.pop_front() {
            self.samples.pop_front_if(|(number, _)| *number == listing.number);
            self.unindex(&listing);
        }
    }

    fn unindex(&mut self, listing: &Listing) {
        for tx in &listing.transactions {
            // Some chains list a failed transaction again in a later block.
            if self.block_of(&tx.hash) == Some(listing.number) {
                self.block_of.remove(&tx.hash);
                key(tx).and_then(|key| self.user_of.remove(&key));
            }
        }
    }
}

fn key(tx: &BlockTx) -> Option<Key> {
    Some(Key::new(tx.sender?, tx.nonce))
}

#[cfg(test)]
pub(super) mod tests {
    use alloy_primitives::{Address, B256, U256};

    use super::*;

    pub(in crate::upstream) fn id(number: u64) -> BlockNumHash {
        BlockNumHash::new(number, U256::from(number).into())
    }

    /// The transaction of one sender that has this nonce.
    pub(in crate::upstream) fn tx(nonce: u64) -> BlockTx {
        BlockTx { hash: B256::from(U256::from(nonce)), sender: Some(Address::ZERO), nonce }
    }

    /// A block of a chain that makes one a second.
    pub(in crate::upstream) fn block(number: u64, verified: bool, nonces: &[u64]) -> Block {
        let transactions = nonces.iter().copied().map(tx).collect();
        Block { id: id(number), header: Box::default(), timestamp: number, transactions, verified }
    }

    #[test]
    fn coverage_is_that_of_the_weakest_block_in_the_range() {
        let mut recent = Recent::new([id(1)]);
        (2..=6).for_each(|number| recent.push(&block(number, number != 4, &[])));
        let coverage = [1..=3, 2..=3, 3..=5, 5..=6, 5..=7].map(|range| recent.coverage(range));
        use Coverage::*;
        assert_eq!(coverage, [Partial, Verified, Unverified, Verified, Partial]);
    }

    #[test]
    fn a_rewind_forgets_the_transactions_of_its_blocks() {
        let mut recent = Recent::default();
        (1..=3).for_each(|number| recent.push(&block(number, true, &[number])));
        assert_eq!(recent.witnesses(1..=3), [tx(1).hash, tx(3).hash]);
        recent.rewind(2);
        let users = [2, 3].map(|nonce| recent.user_of(Key::new(Address::ZERO, nonce)));
        assert_eq!(users, [Some((tx(2).hash, 2)), None]);
        assert_eq!(recent.witnesses(3..=3), [tx(2).hash]);
    }

    #[test]
    fn memory_is_bounded_whether_or_not_blocks_become_final() {
        for (lag, kept) in [(u64::MAX, MAX_BLOCKS), (64, KEEP_FINAL_SECONDS as usize + 1)] {
            let mut recent = Recent::default();
            for number in 0..MAX_BLOCKS as u64 + 100 {
                recent.push(&block(number, true, &[number]));
                recent.prune(number.saturating_sub(lag));
            }
            let listed = kept.min(MAX_TRANSACTIONS);
            let Recent { blocks, listings, block_of, user_of, samples } = recent;
            assert_eq!(blocks.len(), kept);
            assert_eq!([listings.len(), block_of.len(), user_of.len(), samples.len()], [listed; 4]);
        }
    }
}
