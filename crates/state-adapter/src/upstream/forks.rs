//! Which rules a head is under: by the genesis file, a known chain id, `eth_config`, or the
//! header's own fields, whichever is the first to tell.

use std::collections::HashMap;
use std::time::Duration;

use alloy_consensus::Header;
use alloy_eips::eip7840::BlobParams;
use alloy_genesis::ChainConfig;
use alloy_primitives::B256;
use pool_core::{Fork, Head};
use serde::Deserialize;
use serde::de::IgnoredAny;
use tokio::time::{Instant, timeout};

use super::Upstreams;
use super::watcher::optional;
use super::wire::Call;
use crate::Schedule;

/// A node may be upgraded to a release that schedules a new fork.
const REFRESH: Duration = Duration::from_secs(600);
const RETRY: Duration = Duration::from_secs(5);
/// Heads do not wait longer than this for the answer.
const PATIENCE: Duration = Duration::from_secs(3);

/// The reply to `eth_config` (EIP-7910).
#[derive(Deserialize)]
struct NodeConfig {
    current: Period,
    next: Option<Period>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Period {
    activation_time: u64,
    blob_schedule: Option<BlobParams>,
    #[serde(default)]
    precompiles: HashMap<String, IgnoredAny>,
    #[serde(default)]
    system_contracts: HashMap<String, IgnoredAny>,
}

impl Period {
    /// It names no fork, but lists what each one brought.
    fn fork(&self) -> Option<Fork> {
        let marks = [
            (Fork::Osaka, &self.precompiles, "P256VERIFY"),
            (Fork::Prague, &self.system_contracts, "HISTORY_STORAGE_ADDRESS"),
            (Fork::Cancun, &self.system_contracts, "BEACON_ROOTS_ADDRESS"),
        ];
        marks.into_iter().find(|(_, names, mark)| names.contains_key(*mark)).map(|(fork, ..)| fork)
    }
}

pub(super) struct Forks {
    chain_id: u64,
    fixed: Option<Schedule>,
    reported: Option<NodeConfig>,
    ask_at: Instant,
}

impl Forks {
    pub(super) fn new(chain_id: u64, genesis: Option<ChainConfig>) -> Self {
        let given = genesis.map(|config| Schedule::new(ChainConfig { chain_id, ..config }));
        let fixed = given.or_else(|| Schedule::of_known_chain(chain_id));
        Self { chain_id, fixed, reported: None, ask_at: Instant::now() }
    }

    pub(super) async fn head(&mut self, source: &Upstreams, header: &Header, hash: B256) -> Head {
        if let Some(schedule) = &self.fixed {
            return schedule.head(header, hash);
        }
        if self.ask_at <= Instant::now() {
            let asking = source.first_answer(source.ranked(None), async |node| {
                optional(node.get::<serde_json::Value>(Call::bare("eth_config")).await)
            });
            let answer = timeout(PATIENCE, asking).await.ok().and_then(Result::ok);
            self.ask_at = Instant::now() + if answer.is_some() { REFRESH } else { RETRY };
            let config = answer.flatten().and_then(|json| serde_json::from_value(json).ok());
            self.reported = config.or(self.reported.take());
        }
        self.schedule_at(header).head(header, hash)
    }

    /// A schedule that is right for this one header.
    fn schedule_at(&self, header: &Header) -> Schedule {
        let periods = self.reported.iter().flat_map(|c| c.next.iter().chain([&c.current]));
        let period = periods.into_iter().find(|period| period.activation_time <= header.timestamp);
        let fork = period.and_then(Period::fork).unwrap_or_else(|| fork_by_fields(header));
        let since = |first| (fork >= first).then_some(0);
        let blobs = period.and_then(|period| period.blob_schedule);
        let named = |blobs| ["cancun", "prague", "osaka"].map(|name| (name.to_owned(), blobs));
        Schedule::new(ChainConfig {
            chain_id: self.chain_id,
            berlin_block: since(Fork::Berlin),
            london_block: since(Fork::London),
            shanghai_time: since(Fork::Shanghai),
            cancun_time: since(Fork::Cancun),
            prague_time: since(Fork::Prague),
            osaka_time: since(Fork::Osaka),
            // A zero would be divided by.
            blob_schedule: (blobs.into_iter())
                .filter(|blobs| blobs.update_fraction > 0 && blobs.max_blob_count > 0)
                .flat_map(named)
                .collect(),
            ..ChainConfig::default()
        })
    }
}

/// Berlin and Osaka added no field. The more lenient guess leaves the last word to the upstream.
const fn fork_by_fields(header: &Header) -> Fork {
    match header {
        Header { requests_hash: Some(_), .. } => Fork::Prague,
        Header { excess_blob_gas: Some(_), .. } => Fork::Cancun,
        Header { withdrawals_root: Some(_), .. } => Fork::Shanghai,
        Header { base_fee_per_gas: Some(_), .. } => Fork::London,
        _ => Fork::Berlin,
    }
}
