//! All that the one mutex guards: three state machines, each of which keeps its own fields private.

use alloy_eips::BlockNumHash;
use pool_core::Time;

use crate::chain_sync::{ChainSync, ReadAt};
use crate::config::Config;
use crate::journal::{Position, Replayed, Reserved, Write};
use crate::reservations::{Accepted, Reservations};
use crate::tracked_pool::TrackedPool;

pub(crate) struct State {
    pub(crate) pool: TrackedPool,
    pub(crate) sync: ChainSync,
    pub(crate) reservations: Reservations,
}

impl State {
    /// The state that a journal left at `position`. `is_relayed` tells whether there are nodes that may
    /// have its transactions.
    pub(crate) fn restore(
        config: &Config,
        position: Position,
        mut replayed: Replayed,
        is_relayed: bool,
    ) -> Self {
        let reserved = std::mem::take(&mut replayed.reserved);
        let to_move = replayed.has_blocks_in_log.then(|| std::mem::take(&mut replayed.blocks));
        let mut pool = TrackedPool::restore(config, replayed.into_contents(position), is_relayed);
        let mut sync = ChainSync::new(position, &pool);
        pool.outbox_mut().push(Write::Start);
        for (number, hash) in to_move.into_iter().flatten() {
            pool.outbox_mut().push(Write::Block(BlockNumHash::new(number, hash)));
        }
        sync.log_position(&mut pool);
        // A node may have taken these, so they are kept.
        for Reserved { stored, account, read_at } in reserved.into_values() {
            let (hash, sender) = (stored.0.tx.hash(), stored.0.tx.sender());
            let block = BlockNumHash::new(read_at, Default::default());
            pool.presume_live(hash);
            let accepted = Accepted { saved: stored.0, account, read_at: ReadAt::elsewhere(block) };
            accepted.insert(&mut pool, &mut sync, Time::default());
            sync.doubt(&mut pool, sender, None);
        }
        Self { pool, sync, reservations: Reservations::default() }
    }
}
