//! The moving rate of a catch-up, for the log.

use std::time::{Duration, Instant};

const PERIOD: Duration = Duration::from_secs(2);
/// The share of the latest period in the mean.
const WEIGHT: f64 = 0.3;

pub(in crate::upstream) struct Rate {
    since: Instant,
    height: u64,
    mean: Option<f64>,
}

impl Rate {
    pub(in crate::upstream) const fn new(height: u64, now: Instant) -> Self {
        Self { since: now, height, mean: None }
    }

    /// Blocks a second, once in each period.
    pub(in crate::upstream) fn advance(&mut self, height: u64, now: Instant) -> Option<f64> {
        let elapsed = now.checked_duration_since(self.since).filter(|time| *time >= PERIOD)?;
        let latest = height.saturating_sub(self.height) as f64 / elapsed.as_secs_f64();
        let mean = self.mean.map_or(latest, |mean| mean + (latest - mean) * WEIGHT);
        *self = Self { since: now, height, mean: Some(mean) };
        self.mean
    }
}
