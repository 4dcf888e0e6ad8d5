//! Whether the head can be relied on, and the cause if it cannot.
//!
//! The test is what happens, and not a list of known failures: some upstream must keep confirming
//! its tip, and the head must keep reaching that tip. A quiet chain passes, since its tip is
//! confirmed again at each poll.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// The head may be stale or behind for this long, or for `GRACE_BLOCKS` if that is longer.
const GRACE: Duration = Duration::from_secs(10);
const GRACE_BLOCKS: u32 = 3;
/// A chain that is slower than mainnet, or mines on demand, earns no longer a grace.
const SLOWEST_BLOCK: Duration = Duration::from_secs(12);

/// What is wrong with the head.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum Unhealthy {
    #[error("the head is stale: no upstream has confirmed it for {seconds} s")]
    Stale { seconds: u64 },
    #[error("the head has been behind the upstreams for {seconds} s")]
    Behind { seconds: u64 },
    #[error("the head is behind: new blocks have waited {seconds} s for the pool to apply them")]
    Unapplied { seconds: u64 },
}

/// What the follower reports of its progress.
#[derive(Default)]
pub(super) struct HeadHealth {
    /// When an upstream that has the head last showed its tip.
    confirmed_at: Option<Instant>,
    /// When the oldest tip that the head has not reached was first seen.
    behind_since: Option<Instant>,
    /// When each update that the pool has not taken yet was queued.
    queued: VecDeque<Instant>,
    /// The latest reason why the head could not advance, since it last did.
    pub(super) obstacle: Option<String>,
}

impl HeadHealth {
    pub(super) fn confirm(&mut self, at: Option<Instant>) {
        self.confirmed_at = self.confirmed_at.max(at);
    }

    pub(super) const fn set_behind_since(&mut self, since: Option<Instant>) {
        self.behind_since = since;
    }

    pub(super) fn update_queued(&mut self, now: Instant) {
        self.queued.push_back(now);
    }

    pub(super) fn update_taken(&mut self) {
        self.queued.pop_front();
    }

    pub(super) fn check(
        &self,
        block_time: Option<Duration>,
        now: Instant,
    ) -> Result<(), Unhealthy> {
        let grace = GRACE.max(block_time.unwrap_or_default().min(SLOWEST_BLOCK) * GRACE_BLOCKS);
        let overdue = |since: Option<Instant>| {
            let time = now.saturating_duration_since(since?);
            (time > grace).then_some(time.as_secs())
        };
        // A pool that takes no updates also stops the follower, so that is told first.
        let unapplied = overdue(self.queued.front().copied());
        (unapplied.map(|seconds| Unhealthy::Unapplied { seconds }))
            .or(overdue(self.confirmed_at).map(|seconds| Unhealthy::Stale { seconds }))
            .or(overdue(self.behind_since).map(|seconds| Unhealthy::Behind { seconds }))
            .map_or(Ok(()), Err)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_grace_is_a_few_blocks_and_seconds() {
        let (mut health, start) = (HeadHealth::default(), Instant::now());
        health.confirm(Some(start));
        let first_failure = |millis: Option<u64>| {
            let at = |second| start + Duration::from_secs(second);
            (0..99).find(|second| {
                health.check(millis.map(Duration::from_millis), at(*second)).is_err()
            })
        };
        let block_times = [None, Some(100), Some(12_000), Some(3_600_000)];
        assert_eq!(block_times.map(first_failure), [11, 11, 37, 37].map(Some));
    }

    #[test]
    fn a_confirmed_head_fails_while_it_is_behind_or_unapplied() {
        let (mut health, start) = (HeadHealth::default(), Instant::now());
        let now = start + Duration::from_secs(20);
        health.confirm(Some(now));
        health.confirm(None);
        health.set_behind_since(Some(start));
        health.update_queued(start);
        assert_eq!(health.check(None, now), Err(Unhealthy::Unapplied { seconds: 20 }));
        health.update_taken();
        assert_eq!(health.check(None, now), Err(Unhealthy::Behind { seconds: 20 }));
        health.set_behind_since(None);
        assert_eq!(health.check(None, now), Ok(()));
    }
}
