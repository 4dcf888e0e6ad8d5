//! The moving rate of a catch-up, for the log.

use std::time::{Duration, Instant};

const PERIOD: Duration = Duration::from_secs(2);
/// The share of the latest period in the mean.
const WEIGHT: f64 = 0.3;

pub(super) struct Rate {
    since: Instant,
    height: u64,
    mean: Option<f64>,
}

impl Rate {
    pub(super) const fn new(height: u64, now: Instant) -> Self {
        Self { since: now, height, mean: None }
    }

    /// Blocks a second, once in each period.
    pub(super) fn advance(&mut self, height: u64, now: Instant) -> Option<f64> {
        let elapsed = now.checked_duration_since(self.since).filter(|time| *time >= PERIOD)?;
        let latest = height.saturating_sub(self.height) as f64 / elapsed.as_secs_f64();
        let mean = self.mean.map_or(latest, |mean| mean + (latest - mean) * WEIGHT);
        *self = Self { since: now, height, mean: Some(mean) };
        self.mean
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rate_is_logged_once_a_period_as_a_moving_mean() {
        let start = Instant::now();
        let mut rate = Rate::new(0, start);
        let logged = [(1, 50), (2, 200), (4, 200)]
            .map(|(second, height)| rate.advance(height, start + Duration::from_secs(second)));
        assert_eq!(logged, [None, Some(100.0), Some(70.0)]);
    }
}
