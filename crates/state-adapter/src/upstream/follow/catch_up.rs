//! How long the head has been behind, and whether that makes a catch-up.
//!
//! On a fast chain the head is always some blocks behind, and a burst adds more, so blocks are no
//! measure. The lag is the time since we first saw a tip that the head has still not reached.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::rate::Rate;
use crate::Progress;

/// A longer lag starts a catch-up.
const START_LAG: Duration = Duration::from_secs(5);
/// A shorter one ends it. The gap between the two keeps it from flapping.
const END_LAG: Duration = Duration::from_secs(2);
/// Bounds the memory while the head is stuck.
const MAX_TIPS: usize = 1024;

struct Run {
    progress: Progress,
    /// The tip when it began.
    first_target: u64,
    rate: Rate,
}

#[derive(Default)]
pub(super) struct CatchUp {
    /// The heights of the tips above the head, rising, and when each was first seen.
    tips: VecDeque<(u64, Instant)>,
    run: Option<Run>,
}

impl CatchUp {
    pub(super) fn behind_since(&self) -> Option<Instant> {
        self.tips.front().map(|(_, seen)| *seen)
    }

    /// `None` unless a catch-up is under way.
    pub(super) fn progress(&self) -> Option<Progress> {
        self.run.as_ref().map(|run| run.progress)
    }

    /// Starts a catch-up, unless one is under way or the head is at the tip.
    pub(super) fn start(&mut self, head: u64, tip: u64, now: Instant) {
        if self.run.is_none() && head < tip {
            tracing::info!(from = head, to = tip, "catching up");
            let progress = Progress { starting: head, highest: tip };
            self.run = Some(Run { progress, first_target: tip, rate: Rate::new(head, now) });
        }
    }

    /// Takes the heights of the head and the tip, and starts or ends a catch-up.
    pub(super) fn observe(&mut self, head: u64, tip: u64, now: Instant) {
        self.tips.retain(|(height, _)| head < *height && *height <= tip);
        if tip > self.tips.back().map_or(head, |(height, _)| *height) {
            let merged = if self.tips.len() == MAX_TIPS { self.tips.pop_back() } else { None };
            self.tips.push_back((tip, merged.map_or(now, |(_, seen)| seen)));
        }
        let lag = self.behind_since().map_or(Duration::ZERO, |since| now - since);
        if lag > START_LAG {
            self.start(head, tip, now);
        }
        let Some(run) = &mut self.run else { return };
        run.progress.highest = tip;
        if head >= tip || (head >= run.first_target && lag < END_LAG) {
            tracing::info!(head, "synced with the chain");
            self.run = None;
        } else if let Some(rate) = run.rate.advance(head, now) {
            tracing::info!(head, tip, blocks_per_second = rate.round(), "catching up");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether it is catching up after each (millisecond, head, tip).
    fn run(steps: impl IntoIterator<Item = (u64, u64, u64)>) -> Vec<bool> {
        let (mut catch_up, start) = (CatchUp::default(), Instant::now());
        let step = |(millis, head, tip)| {
            catch_up.observe(head, tip, start + Duration::from_millis(millis));
            catch_up.progress().is_some()
        };
        steps.into_iter().map(step).collect()
    }

    #[test]
    fn a_steady_lag_of_many_fast_blocks_and_a_burst_are_no_catch_up() {
        let steady = (0..1000).map(|tick| (tick * 100, tick, tick + 30));
        assert!(!run(steady).contains(&true));
        assert_eq!(run([(0, 5, 5), (60_000, 5, 25), (61_000, 25, 25)]), [false; 3]);
    }

    #[test]
    fn a_lasting_lag_is_one_until_the_head_is_near_a_tip_that_keeps_moving() {
        let steps =
            [(0, 0, 10), (6000, 5, 70), (9000, 60, 100), (12_000, 90, 130), (13_000, 120, 140)];
        assert_eq!(run(steps), [false, true, true, true, false]);
    }
}
