//! When to leave the head for a branch that is no higher.
//!
//! A higher branch announces itself: its next block does not build on the head. A lower one looks
//! much like an upstream that lags, and going back by mistake would unmine transactions. So the
//! head stays while it is any upstream's tip. After that, an upstream with a different block at a
//! height of ours shows a reorg. One that is merely lower shows a rollback only if it stays there,
//! and only if it once had the head or every upstream answers.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use alloy_eips::BlockNumHash;
use alloy_primitives::B256;

use crate::upstream::recent::Recent;

/// How long an upstream that had the head must stay under it. It may be a load balancer.
const ROLLBACK_GRACE: Duration = Duration::from_secs(4);
/// The same when none is known to have had it, as after a restart.
const UNCONFIRMED_GRACE: Duration = Duration::from_secs(8);

/// What is known of an upstream's tip.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum PeerTip {
    NotAskedYet,
    Down,
    At(BlockNumHash),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Choice {
    Stay,
    /// The head may be gone. Choose again soon, with fresh tips.
    Unsure,
    /// Go back to where this upstream's chain leaves ours.
    Reorg {
        peer: usize,
    },
}

/// Tells a reorg to the same or a lower height from upstreams that lag.
#[derive(Default)]
pub(super) struct ForkChoice {
    /// The head, and the upstreams that have had it as their tip.
    holders: (B256, HashSet<usize>),
    /// Since when the highest upstream has stood still under the head, and on which block of ours.
    unsure: Option<(Instant, Option<BlockNumHash>)>,
}

impl ForkChoice {
    pub(super) fn choose(&mut self, recent: &Recent, peers: &[PeerTip], now: Instant) -> Choice {
        let unsure = self.unsure.take();
        let Some(head) = recent.head() else { return Choice::Stay };
        if self.holders.0 != head.hash {
            self.holders = (head.hash, HashSet::new());
        }
        let tips = peers.iter().enumerate().filter_map(|(peer, tip)| match tip {
            PeerTip::At(tip) => Some((peer, *tip)),
            PeerTip::NotAskedYet | PeerTip::Down => None,
        });
        self.holders.1.extend(tips.clone().filter(|(_, tip)| *tip == head).map(|(peer, _)| peer));
        if tips.clone().any(|(_, tip)| tip == head || tip.number > head.number) {
            return Choice::Stay;
        }
        let forked = |tip| recent.holds(tip) == Some(false);
        let highest = tips.clone().max_by_key(|(_, tip)| (tip.number, forked(*tip)));
        let Some((peer, tip)) = highest.filter(|_| !peers.contains(&PeerTip::NotAskedYet)) else {
            return Choice::Stay;
        };
        let mut former_holders = tips.filter(|(peer, _)| self.holders.1.contains(peer));
        if forked(tip) {
            return Choice::Reorg { peer };
        }
        if let Some((peer, _)) = former_holders.clone().find(|(_, tip)| forked(*tip)) {
            return Choice::Reorg { peer };
        }
        let grace = match former_holders.next() {
            Some(_) => ROLLBACK_GRACE,
            None if peers.contains(&PeerTip::Down) => return Choice::Stay,
            None => UNCONFIRMED_GRACE,
        };
        // Moving along our chain is lagging. Under it, a node that was reset may be mining anew.
        let place = recent.holds(tip).map(|_| tip);
        let since = unsure.filter(|(_, old)| *old == place).map_or(now, |(since, _)| since);
        if now < since + grace {
            self.unsure = Some((since, place));
            return Choice::Unsure;
        }
        Choice::Reorg { peer }
    }
}

#[cfg(test)]
mod tests {
    use super::Choice::{Reorg, Stay, Unsure};
    use super::PeerTip::{At, Down, NotAskedYet};
    use super::*;

    fn ours(number: u8) -> BlockNumHash {
        BlockNumHash::new(number.into(), B256::repeat_byte(number))
    }

    fn theirs(number: u8) -> BlockNumHash {
        BlockNumHash::new(number.into(), B256::with_last_byte(number))
    }

    /// Chooses for the chain 5..=10 at each of these seconds.
    fn choices(steps: &[(u64, &[PeerTip])]) -> Vec<Choice> {
        let (recent, start) = (Recent::new((5..=10).map(ours)), Instant::now());
        let mut fork_choice = ForkChoice::default();
        let at = |second| start + Duration::from_secs(second);
        steps
            .iter()
            .map(|(second, peers)| fork_choice.choose(&recent, peers, at(*second)))
            .collect()
    }

    #[test]
    fn another_branch_wins_once_nobody_stands_on_the_head() {
        let steps: [(u64, &[_]); 3] = [
            (0, &[At(ours(10)), At(theirs(10))]),
            (0, &[NotAskedYet, At(theirs(10))]),
            (0, &[At(theirs(9)), At(theirs(10))]),
        ];
        assert_eq!(choices(&steps), [Stay, Stay, Reorg { peer: 1 }]);
    }

    #[test]
    fn a_lagging_upstream_is_not_followed_when_the_leader_goes_down() {
        let lagging: &[_] = &[Down, At(ours(7))];
        assert_eq!(
            choices(&[(0, &[At(ours(10)), At(ours(7))]), (1, lagging), (99, lagging)]),
            [Stay; 3]
        );
    }

    #[test]
    fn a_rollback_counts_only_if_it_lasts() {
        let (head, back): (&[_], &[_]) = (&[At(ours(10))], &[At(ours(8))]);
        assert_eq!(
            choices(&[(0, head), (1, back), (4, head), (5, back), (8, back), (9, back)]),
            [Stay, Unsure, Stay, Unsure, Unsure, Reorg { peer: 0 }]
        );
    }

    #[test]
    fn an_upstream_that_advances_lags_unless_it_started_over() {
        let along: [(u64, &[_]); 3] =
            [(0, &[At(ours(6))]), (7, &[At(ours(7))]), (14, &[At(ours(8))])];
        assert_eq!(choices(&along), [Unsure; 3]);
        let anew: [(u64, &[_]); 2] = [(0, &[At(theirs(1))]), (8, &[At(theirs(3))])];
        assert_eq!(choices(&anew), [Unsure, Reorg { peer: 0 }]);
    }
}
