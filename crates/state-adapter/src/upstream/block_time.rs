//! How often a node shows a new block, and so how often to poll it.
//!
//! It is measured on our clock. Headers count whole seconds, and on development chains they say
//! anything.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

const SAMPLES: usize = 8;
const POLLS_A_BLOCK: u32 = 4;
const FASTEST_POLL: Duration = Duration::from_millis(50);
const SLOWEST_POLL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct BlockTime {
    /// When each of the latest tips was first seen, with its height.
    tips: VecDeque<(Instant, u64)>,
}

impl BlockTime {
    pub(super) fn record(&mut self, height: u64, now: Instant) {
        // A reorg says nothing of the pace.
        self.tips.retain(|(_, earlier)| *earlier < height);
        if self.tips.len() == SAMPLES {
            self.tips.pop_front();
        }
        self.tips.push_back((now, height));
    }

    /// The median, so that one pause or burst does not move it. `None` before the second tip.
    pub(super) fn estimate(&self) -> Option<Duration> {
        let steps = self.tips.iter().zip(self.tips.iter().skip(1));
        let mut times: Vec<_> =
            steps.map(|(old, new)| (new.0 - old.0).div_f64((new.1 - old.1) as f64)).collect();
        times.sort_unstable();
        times.get(times.len().checked_sub(1)? / 2).copied()
    }

    /// The pause before the next poll. It grows while the chain is quiet.
    pub(super) fn poll_interval(&self, now: Instant) -> Duration {
        let Some((last, _)) = self.tips.back() else { return SLOWEST_POLL };
        let expected = self.estimate().unwrap_or_default().max(now - *last);
        (expected / POLLS_A_BLOCK).clamp(FASTEST_POLL, SLOWEST_POLL)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Polls a chain for a minute. Returns the longest wait for a block in the second half, in
    /// milliseconds, and the number of polls.
    fn poll(height_at: impl Fn(u64) -> u64) -> (u64, usize) {
        let (mut pace, start) = (BlockTime::default(), Instant::now());
        let (mut time, mut seen, mut longest, mut polls) = (0, None, 0, 0);
        while time < 60_000 {
            let (now, height) = (start + Duration::from_millis(time), height_at(time));
            if seen.replace(height) != Some(height) {
                pace.record(height, now);
            }
            let pause = pace.poll_interval(now).as_millis() as u64;
            if time > 30_000 && height_at(time + pause) > height {
                longest = longest.max(pause);
            }
            (time, polls) = (time + pause, polls + 1);
        }
        (longest, polls)
    }

    #[test]
    fn polling_follows_the_block_time() {
        let (wait, polls) = poll(|time| time / 250);
        assert!(wait < 100 && polls < 5 * 240, "{wait} {polls}");
        let (wait, polls) = poll(|time| time / 12_000);
        assert!(wait <= 1000 && polls < 90, "{wait} {polls}");
    }

    #[test]
    fn a_quiet_chain_is_polled_once_a_second_and_one_that_speeds_up_is_kept_up_with() {
        assert!(poll(|time| time.min(1000) / 100).1 < 100);
        assert!(poll(|time| time / 12_000 + time.saturating_sub(25_000) / 250).0 < 100);
    }
}
