//! The blocks that were applied, and when to leave them for a branch that is no higher.
//!
//! A higher branch announces itself: its next block does not build on the head. A lower one looks
//! much like an upstream that lags, and going back by mistake would unmine transactions. So the
//! head stays while any upstream stands on it. After that, an upstream with a different block at a
//! height of ours shows a reorg. One that is merely lower shows a rollback only if it stays there,
//! and only if it once had the head or no upstream is left unheard.

use std::collections::{HashMap, HashSet, VecDeque};
use std::time::{Duration, Instant};

use alloy_eips::BlockNumHash;
use alloy_primitives::{B256, TxHash};

use super::block_pool::WINDOW;
use crate::Block;

/// How deep a block is final on a chain without the `finalized` tag.
pub(super) const ASSUMED_FINAL: u64 = 1024;
/// How long an upstream that had the head must stay under it. It may be a load balancer.
const ROLLBACK_GRACE: Duration = Duration::from_secs(4);
/// The same when none is known to have had it, as after a restart.
const UNWITNESSED_GRACE: Duration = Duration::from_secs(8);
/// About a hundred mainnet blocks.
const REMEMBERED_TRANSACTIONS: usize = 20_000;

/// The newest blocks of the followed chain, oldest first.
#[derive(Default)]
pub(super) struct Recent {
    blocks: VecDeque<BlockNumHash>,
    /// The newest transactions, whose receipts must exist whatever a lagging upstream says.
    mined: HashMap<TxHash, u64>,
    mined_order: VecDeque<(u64, TxHash)>,
}

impl Recent {
    pub(super) fn new(applied: Vec<BlockNumHash>) -> Self {
        Self { blocks: applied.into(), ..Self::default() }
    }

    pub(super) fn head(&self) -> Option<BlockNumHash> {
        self.blocks.back().copied()
    }

    pub(super) fn oldest(&self) -> Option<BlockNumHash> {
        self.blocks.front().copied()
    }

    /// The newest `count` blocks that are not above `height`, newest first.
    pub(super) fn down_from(&self, height: u64, count: usize) -> Vec<BlockNumHash> {
        let end = self.blocks.partition_point(|block| block.number <= height);
        self.blocks.range(..end).rev().take(count).copied().collect()
    }

    /// Whether `block` is on this chain. `None` if its height is not remembered.
    pub(super) fn holds(&self, block: BlockNumHash) -> Option<bool> {
        let index = self.blocks.binary_search_by_key(&block.number, |ours| ours.number).ok()?;
        Some(self.blocks[index].hash == block.hash)
    }

    /// Whether the transaction is known to be in a block that is not above `height`.
    pub(super) fn has_mined(&self, hash: &TxHash, height: u64) -> bool {
        self.mined.get(hash).is_some_and(|number| *number <= height)
    }

    pub(super) fn push(&mut self, block: &Block) {
        self.blocks.push_back(block.id);
        for tx in &block.transactions {
            self.mined.insert(tx.hash, block.id.number);
            self.mined_order.push_back((block.id.number, tx.hash));
        }
        let excess = self.mined_order.len().saturating_sub(REMEMBERED_TRANSACTIONS);
        for (_, hash) in self.mined_order.drain(..excess) {
            self.mined.remove(&hash);
        }
    }

    /// Forgets the blocks above `height`.
    pub(super) fn rewind(&mut self, height: u64) {
        self.blocks.truncate(self.blocks.partition_point(|block| block.number <= height));
        while let Some((_, hash)) = self.mined_order.pop_back_if(|(number, _)| *number > height) {
            self.mined.remove(&hash);
        }
    }

    /// Forgets what no reorg needs. Some final blocks are kept: development nodes revert them.
    pub(super) fn prune(&mut self, finalized: u64) {
        let head = self.head().map_or(0, |head| head.number);
        let keep = finalized.clamp(head.saturating_sub(WINDOW), head.saturating_sub(ASSUMED_FINAL));
        self.blocks.drain(..self.blocks.partition_point(|block| block.number < keep));
    }
}

/// Where an upstream stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Standing {
    /// It has not been asked yet.
    Unheard,
    Down,
    At(BlockNumHash),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Stay,
    /// The head may be gone. Judge again soon, with fresh tips.
    Doubt,
    /// Go back to where this upstream's chain leaves ours.
    Leave {
        peer: usize,
    },
}

/// Tells a reorg to the same or a lower height from upstreams that lag.
#[derive(Default)]
pub(super) struct Judge {
    /// The head, and the upstreams that were seen to stand on it.
    witnesses: (B256, HashSet<usize>),
    /// Since when the highest upstream has stood still under the head, and on which block of ours.
    doubt: Option<(Instant, Option<BlockNumHash>)>,
}

impl Judge {
    pub(super) fn judge(&mut self, recent: &Recent, peers: &[Standing], now: Instant) -> Verdict {
        let doubt = self.doubt.take();
        let Some(head) = recent.head() else { return Verdict::Stay };
        if self.witnesses.0 != head.hash {
            self.witnesses = (head.hash, HashSet::new());
        }
        let tips = peers.iter().enumerate().filter_map(|(peer, standing)| match standing {
            Standing::At(tip) => Some((peer, *tip)),
            Standing::Unheard | Standing::Down => None,
        });
        self.witnesses.1.extend(tips.clone().filter(|(_, tip)| *tip == head).map(|(peer, _)| peer));
        if tips.clone().any(|(_, tip)| tip == head || tip.number > head.number) {
            return Verdict::Stay;
        }
        let forked = |tip| recent.holds(tip) == Some(false);
        let highest = tips.clone().max_by_key(|(_, tip)| (tip.number, forked(*tip)));
        let Some((peer, tip)) = highest.filter(|_| !peers.contains(&Standing::Unheard)) else {
            return Verdict::Stay;
        };
        let mut deserters = tips.filter(|(peer, _)| self.witnesses.1.contains(peer));
        if forked(tip) {
            return Verdict::Leave { peer };
        }
        if let Some((peer, _)) = deserters.clone().find(|(_, tip)| forked(*tip)) {
            return Verdict::Leave { peer };
        }
        let grace = match deserters.next() {
            Some(_) => ROLLBACK_GRACE,
            None if peers.contains(&Standing::Down) => return Verdict::Stay,
            None => UNWITNESSED_GRACE,
        };
        // Moving along our chain is lagging. Under it, a node that was reset may be mining anew.
        let place = recent.holds(tip).map(|_| tip);
        let since = doubt.filter(|(_, old)| *old == place).map_or(now, |(since, _)| since);
        if now < since + grace {
            self.doubt = Some((since, place));
            return Verdict::Doubt;
        }
        Verdict::Leave { peer }
    }
}

#[cfg(test)]
mod tests {
    use super::Standing::{At, Down, Unheard};
    use super::Verdict::{Doubt, Leave, Stay};
    use super::*;

    fn ours(number: u8) -> BlockNumHash {
        BlockNumHash::new(number.into(), B256::repeat_byte(number))
    }

    fn theirs(number: u8) -> BlockNumHash {
        BlockNumHash::new(number.into(), B256::with_last_byte(number))
    }

    /// Judges the chain 5..=10 at each of these seconds.
    fn verdicts(steps: &[(u64, &[Standing])]) -> Vec<Verdict> {
        let (recent, start) = (Recent::new((5..=10).map(ours).collect()), Instant::now());
        let mut judge = Judge::default();
        let at = |second| start + Duration::from_secs(second);
        steps.iter().map(|(second, peers)| judge.judge(&recent, peers, at(*second))).collect()
    }

    #[test]
    fn another_branch_wins_once_nobody_stands_on_the_head() {
        let steps: [(u64, &[_]); 3] = [
            (0, &[At(ours(10)), At(theirs(10))]),
            (0, &[Unheard, At(theirs(10))]),
            (0, &[At(theirs(9)), At(theirs(10))]),
        ];
        assert_eq!(verdicts(&steps), [Stay, Stay, Leave { peer: 1 }]);
    }

    #[test]
    fn a_lagging_upstream_is_not_followed_when_the_leader_goes_down() {
        let lagging: &[_] = &[Down, At(ours(7))];
        assert_eq!(
            verdicts(&[(0, &[At(ours(10)), At(ours(7))]), (1, lagging), (99, lagging)]),
            [Stay; 3]
        );
    }

    #[test]
    fn a_rollback_counts_only_if_it_lasts() {
        let (head, back): (&[_], &[_]) = (&[At(ours(10))], &[At(ours(8))]);
        assert_eq!(
            verdicts(&[(0, head), (1, back), (4, head), (5, back), (8, back), (9, back)]),
            [Stay, Doubt, Stay, Doubt, Doubt, Leave { peer: 0 }]
        );
    }

    #[test]
    fn an_upstream_that_advances_lags_unless_it_started_over() {
        let along: [(u64, &[_]); 3] =
            [(0, &[At(ours(6))]), (7, &[At(ours(7))]), (14, &[At(ours(8))])];
        assert_eq!(verdicts(&along), [Doubt; 3]);
        let anew: [(u64, &[_]); 2] = [(0, &[At(theirs(1))]), (8, &[At(theirs(3))])];
        assert_eq!(verdicts(&anew), [Doubt, Leave { peer: 0 }]);
    }
}
