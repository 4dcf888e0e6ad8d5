//! All that is outside the services, and the dice that it rolls.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::watch;
use tokio::time::Instant;

use super::chain::Chain;
use super::network::Network;

/// How often things go wrong, each in percent.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Faults {
    pub(super) slow: u8,
    pub(super) failed_reads: u8,
    pub(super) failed_syncs: u8,
    pub(super) lost_answers: u8,
    pub(super) refusals: u8,
    pub(super) skips: u8,
    pub(super) unverified: u8,
}

impl Faults {
    /// Each kind is left out of half the runs, so that one does not hide the effects of another.
    pub(super) fn draw(rng: &mut Rng) -> Self {
        let mut rate = |most| if rng.bool() { rng.u8(0..=most) } else { 0 };
        Self {
            slow: rate(40),
            failed_reads: rate(40),
            failed_syncs: rate(8),
            lost_answers: rate(20),
            refusals: rate(70),
            skips: rate(60),
            unverified: rate(60),
        }
    }
}

pub(super) struct Outside {
    pub(super) faults: Faults,
    pub(super) chain: Chain,
    pub(super) network: Network,
}

pub(super) struct Dice {
    pub(super) rng: Rng,
    faults: Faults,
}

impl Dice {
    pub(super) fn happens(&mut self, percent: impl Fn(&Faults) -> u8) -> bool {
        self.rng.u8(0..100) < percent(&self.faults)
    }
}

/// The world as one service, or one node, sees it.
#[derive(Clone)]
pub(super) struct World {
    outside: Arc<Mutex<Outside>>,
    /// Signals each change of the chain's tip.
    moved: watch::Sender<()>,
    seed: u64,
    name: Arc<str>,
    start: Instant,
    is_traced: bool,
}

impl World {
    pub(super) fn new(outside: Outside, seed: u64) -> Self {
        let (outside, is_traced) =
            (Arc::new(Mutex::new(outside)), std::env::var_os("SIMULATION_TRACE").is_some());
        Self {
            outside,
            moved: watch::Sender::new(()),
            seed,
            name: "world".into(),
            start: Instant::now(),
            is_traced,
        }
    }

    pub(super) fn named(&self, name: String) -> Self {
        Self { name: name.into(), ..self.clone() }
    }

    pub(super) fn name(&self) -> &str {
        &self.name
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, Outside> {
        self.outside.lock()
    }

    pub(super) fn trace(&self, what: std::fmt::Arguments<'_>) {
        if self.is_traced {
            println!("{:>6} ms {}: {what}", self.start.elapsed().as_millis(), self.name);
        }
    }

    pub(super) fn announce_tip(&self) {
        self.moved.send_replace(());
    }

    pub(super) fn tips(&self) -> watch::Receiver<()> {
        self.moved.subscribe()
    }

    /// They depend on who rolls, when and for what, and not on who rolled before: tokio wakes the tasks that
    /// wait on one channel in an order of its own choosing.
    pub(super) fn dice(&self, purpose: &str) -> Dice {
        let roll = (self.seed, &self.name, self.start.elapsed(), purpose);
        let rng = Rng::with_seed(BuildHasherDefault::<DefaultHasher>::new().hash_one(roll));
        Dice { rng, faults: self.lock().faults }
    }

    /// The time of one message or sync. A slow one is near the service's own limits, or far past them.
    pub(super) async fn delay(&self, purpose: &str) {
        let mut dice = self.dice(purpose);
        let millis = match (dice.happens(|faults| faults.slow), dice.rng.u8(0..4)) {
            (false, _) => 1..20,
            (true, 0) => 1000..7000,
            (true, 1) => 450..550,
            (true, _) => 20..1100,
        };
        tokio::time::sleep(Duration::from_millis(dice.rng.u64(millis))).await;
    }
}
