//! The pool's limits, and its notion of time.

use std::ops::Add;
use std::time::Duration;

use alloy_primitives::Address;
use alloy_primitives::map::AddressSet;

use crate::Origin;

/// Milliseconds since any moment that the caller likes. The pool has no clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Time(pub u64);

impl Add<Duration> for Time {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(duration.as_millis().try_into().unwrap_or(u64::MAX)))
    }
}

/// The limits of a pool. The slot and queue limits count remotes only.
#[derive(Clone, Debug)]
pub struct Config {
    /// The lowest tip of a remote, in wei.
    pub price_limit: u128,
    /// The percentage by which a replacement must raise both fee cap and tip.
    pub price_bump: u64,
    /// The pending transactions that a sender keeps when the pool is crowded.
    pub account_slots: usize,
    /// Above this many pending transactions, the largest senders lose their highest nonces.
    pub global_slots: usize,
    /// The most queued transactions of one sender.
    pub account_queue: usize,
    /// The most queued transactions in all.
    pub global_queue: usize,
    /// How long a remote's queue may stand still, and how long a mirrored transaction stays.
    pub lifetime: Duration,
    /// Whether senders that come by RPC are remote.
    pub no_locals: bool,
    /// Senders that are local however they come.
    pub locals: AddressSet,
    /// The most bytes of local transactions.
    pub local_cap: usize,
    /// How long a local's queue may wait behind a gap. `None` is for ever.
    pub local_lifetime: Option<Duration>,
    /// The most bytes of blobs whose transactions came by RPC.
    pub blob_cap: usize,
    /// How long blocks may pass over a minable transaction before its account counts as stuck.
    pub stuck_after: Duration,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            price_limit: 1,
            price_bump: 10,
            account_slots: 16,
            global_slots: 5120,
            account_queue: 64,
            global_queue: 1024,
            lifetime: Duration::from_secs(3 * 60 * 60),
            no_locals: false,
            locals: AddressSet::default(),
            local_cap: 512 << 20,
            local_lifetime: None,
            blob_cap: 2560 << 20,
            stuck_after: Duration::from_secs(60),
        }
    }
}

/// A setting that is out of range.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{}` must be above zero", .0)]
pub struct ConfigError(pub Setting);

/// A field of [`Config`] that must not be zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "snake_case")]
#[allow(missing_docs)]
pub enum Setting {
    PriceBump,
    AccountSlots,
    GlobalSlots,
    AccountQueue,
    GlobalQueue,
    Lifetime,
    LocalCap,
    LocalLifetime,
    BlobCap,
}

impl Config {
    /// Refuses limits under which the pool would hold nothing, or replace for free.
    pub fn validate(&self) -> Result<(), ConfigError> {
        let zeros = [
            (Setting::PriceBump, self.price_bump == 0),
            (Setting::AccountSlots, self.account_slots == 0),
            (Setting::GlobalSlots, self.global_slots == 0),
            (Setting::AccountQueue, self.account_queue == 0),
            (Setting::GlobalQueue, self.global_queue == 0),
            (Setting::Lifetime, self.lifetime.is_zero()),
            (Setting::LocalCap, self.local_cap == 0),
            (Setting::LocalLifetime, self.local_lifetime.is_some_and(|time| time.is_zero())),
            (Setting::BlobCap, self.blob_cap == 0),
        ];
        zeros
            .into_iter()
            .find(|(_, zero)| *zero)
            .map_or(Ok(()), |(setting, _)| Err(ConfigError(setting)))
    }

    /// Whether a transaction that comes this way makes its `sender` local.
    pub fn makes_local(&self, sender: &Address, origin: Origin) -> bool {
        (origin == Origin::Rpc && !self.no_locals) || self.locals.contains(sender)
    }

    pub(crate) const fn remote_capacity(&self) -> usize {
        self.global_slots.saturating_add(self.global_queue)
    }
}
