//! What an update's blocks, and what has been read for them, say about the nonces that we hold.

use std::collections::BTreeMap;

use alloy_primitives::map::AddressSet;
use alloy_primitives::{Address, TxHash};
use pool_core::{Account, Key, Saved};
use state_adapter::{Block, ChainUpdate, Inclusion, Location};

use super::lookups::Located;
use crate::history::NonceUse;
use crate::tracked_pool::TrackedPool;

/// What has been read for an update.
#[derive(Debug, Default)]
pub(crate) struct Readings {
    /// In a reorg, what the journal keeps for the blocks that are lost.
    pub(crate) retired: Vec<Saved>,
    pub(crate) accounts: Vec<(Address, Account)>,
    pub(crate) located: Located,
}

/// The highest block of `update` that may hold a transaction of a pooled sender without showing it.
pub(super) fn unverified_to(update: &ChainUpdate) -> Option<u64> {
    let hides =
        |block: &&Block| !block.verified || block.transactions.iter().any(|tx| tx.sender.is_none());
    let last = update.blocks.iter().rev().find(hides).map(|block| block.id.number);
    if update.skipped { Some(update.head.number) } else { last }
}

/// The transactions in the update's blocks that the pool or the history has a stake in.
pub(super) fn listed<'a>(
    pool: &'a TrackedPool,
    update: &'a ChainUpdate,
    retired: &[Saved],
) -> impl Iterator<Item = (&'a Block, TxHash, Key)> + use<'a> {
    let returning: AddressSet = retired.iter().map(|saved| saved.tx.sender()).collect();
    let transactions =
        update.blocks.iter().flat_map(|block| block.transactions.iter().map(move |tx| (block, tx)));
    transactions.filter_map(move |(block, tx)| {
        let pooled = pool.pool().by_hash(&tx.hash).map(|tx| tx.key());
        let by_hash = pooled.or_else(|| pool.history().get(&tx.hash).map(|outcome| outcome.key));
        let by_sender = || {
            let key = Key::new(tx.sender?, tx.nonce);
            let is_ours = pool.pool().account(&key.sender).is_some()
                || returning.contains(&key.sender)
                || pool.history().at(key).next().is_some();
            is_ours.then_some(key)
        };
        Some((block, tx.hash, by_hash.or_else(by_sender)?))
    })
}

/// How the update's blocks used the nonces that we have a stake in, as far as that is certain.
pub(super) fn nonce_uses(
    pool: &TrackedPool,
    update: &ChainUpdate,
    readings: &Readings,
) -> BTreeMap<Key, NonceUse> {
    let uses = listed(pool, update, &readings.retired).filter_map(|(block, hash, key)| {
        let (number, block_hash, timestamp) =
            (block.id.number, Some(block.id.hash), Some(block.timestamp));
        let used = match readings.located.get(&hash) {
            Some(Location::Mined(receipt)) if receipt.block == number => {
                NonceUse::By(hash, Inclusion { block_hash, timestamp, ..*receipt })
            }
            _ if block.verified => NonceUse::By(
                hash,
                Inclusion { block: number, block_hash, timestamp, success: None },
            ),
            // No account will be read for it, so only a lookup can tell.
            _ if pool.history().get(&hash).is_some() && pool.pool().get(key).is_none() => {
                NonceUse::Unknown { after: number.saturating_sub(1), block: number }
            }
            _ => return None,
        };
        Some((key, used))
    });
    uses.collect()
}

/// The pooled nonces that `accounts` have used.
pub(super) fn used_up(
    pool: &TrackedPool,
    accounts: &[(Address, Account)],
) -> impl Iterator<Item = Key> + use<> {
    let snapshot = pool.pool().snapshot();
    let keys = accounts.iter().flat_map(|&(sender, Account { nonce, .. })| {
        snapshot.range(Key::new(sender, 0)..Key::new(sender, nonce)).map(|listed| listed.key)
    });
    keys.collect::<Vec<_>>().into_iter()
}
