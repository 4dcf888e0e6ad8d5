//! The settings of a service.

use std::time::Duration;

use pool_core::RpcPolicy;

/// The settings of a service.
#[derive(Clone, Debug)]
pub struct Config {
    pub pool: pool_core::Config,
    pub policy: RpcPolicy,
    /// How often the journal is compacted.
    pub rejournal: Duration,
    /// How many settled outcomes are remembered of locals, of remotes, and of mirrored transactions.
    pub history: usize,
    /// The bytes of mined transactions that may wait for finality. Past that, new ones are refused.
    pub unfinal_cap: usize,
    /// How long a send waits for the nodes' first answers.
    pub relay_wait: Duration,
    /// The bytes of recent events that are kept for subscribers.
    pub event_buffer: usize,
    /// The most sends that may be under way at once.
    pub max_sends: usize,
    /// The most bytes of transactions that may wait for one sync.
    pub max_unsynced_bytes: usize,
    /// Whether to take in the upstreams' pending transactions.
    pub mirror: bool,
}
