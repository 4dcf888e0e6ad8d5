//! Tells a replica how much of its own feed the lease's holder has delivered. A synchronous state machine.
//!
//! Each replica's feed has an order of its own, so positions mean nothing to the others. But a feed
//! follows from what its replica has applied of etcd and of the chain, which a [`Watermark`] names. The
//! holder shares the watermark whose events it has all delivered, and the others pass what they stored
//! before they were beyond it. A new holder thus repeats the last seconds, and skips nothing.

use std::collections::VecDeque;

use crate::cluster::Watermark;

/// Past this many, the newest checkpoint gives way to the next, so a handover only repeats more.
const MAX_CHECKPOINTS: usize = 4096;

/// One position of the feed, between two watermarks.
#[derive(Clone, Copy, Debug)]
pub(super) struct Checkpoint {
    /// All the events of this watermark come before `position`. `None` if some were still to be found.
    pub(super) complete: Option<Watermark>,
    pub(super) position: u64,
    /// No event before `position` follows from anything beyond this.
    pub(super) bound: Watermark,
}

#[derive(Debug, Default)]
pub(super) struct Checkpoints(VecDeque<Checkpoint>);

impl Checkpoints {
    pub(super) fn push(&mut self, new: Checkpoint) {
        let is_full = self.0.len() >= MAX_CHECKPOINTS;
        match self.0.back_mut() {
            Some(last) if last.position == new.position => {
                last.complete = new.complete.or(last.complete);
            }
            Some(last) if is_full => *last = new,
            _ => self.0.push_back(new),
        }
    }

    /// The newest position whose events another replica has delivered, if it has come as far as `shared`.
    pub(super) fn covered_by(&self, shared: &Watermark) -> Option<u64> {
        self.0.iter().rev().find(|it| shared.covers(&it.bound)).map(|it| it.position)
    }

    /// Drops the checkpoints up to `delivered`, and returns the newest watermark that is complete by then.
    pub(super) fn pass(&mut self, delivered: u64) -> Option<Watermark> {
        let passed = std::iter::from_fn(|| self.0.pop_front_if(|it| it.position <= delivered));
        passed.filter_map(|it| it.complete).last()
    }
}

#[cfg(test)]
mod tests {
    use alloy_primitives::B256;

    use super::*;

    const fn mark(revision: i64, head: u64, finalized: u64) -> Watermark {
        Watermark { revision, head, head_hash: B256::ZERO, finalized }
    }

    #[test]
    fn a_position_is_passed_only_once_all_that_it_follows_from_is_delivered() {
        let mut checkpoints = Checkpoints::default();
        for (position, complete, bound) in [
            (10, Some(mark(1, 5, 0)), mark(2, 5, 0)),
            (20, None, mark(3, 6, 2)),
            (30, Some(mark(4, 7, 2)), mark(4, 7, 2)),
        ] {
            checkpoints.push(Checkpoint { complete, position, bound });
        }
        let shared = [mark(1, 9, 9), mark(9, 5, 9), mark(9, 9, 1), mark(3, 7, 2), mark(4, 7, 2)];
        let covered = shared.map(|shared| checkpoints.covered_by(&shared));
        assert_eq!(covered, [None, Some(10), Some(10), Some(20), Some(30)]);

        let passed = [9, 29, 30].map(|delivered| checkpoints.pass(delivered));
        assert_eq!(passed, [None, Some(mark(1, 5, 0)), Some(mark(4, 7, 2))]);
    }
}
