//! Which rules a head is under, and whether we know them well enough to refuse by them.
//!
//! They are known on Ethereum's own networks and from a genesis file, and only while the headers agree.
//! Anywhere else the fork's name is a guess from `eth_config` or the header, and the node judges.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use alloy_consensus::Header;
use alloy_eips::eip7840::BlobParams;
use alloy_genesis::ChainConfig;
use alloy_primitives::B256;
use futures_util::FutureExt;
use pool_core::{Fork, Head, Judge, Rules};
use serde::Deserialize;
use serde::de::IgnoredAny;
use tokio::time::{Instant, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::Upstreams;
use super::fees::{Formula, NextFees};
use super::node::Node;
use super::wire::{Call, CallError};
use crate::Schedule;

/// A node may be upgraded to a release that schedules a new fork.
const REFRESH: Duration = Duration::from_secs(600);
const RETRY: Duration = Duration::from_secs(5);
/// Only the first head waits for `eth_config`, and no longer than this.
const FIRST_WAIT: Duration = Duration::from_secs(1);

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
}

/// Turns headers into heads.
pub(super) struct Forks {
    rulebook: Rulebook,
    fees: NextFees,
    /// A read of `eth_config`, which yields `None` for a node without it.
    asking: Option<AbortOnDropHandle<Result<Option<NodeConfig>, CallError>>>,
    ask_at: Option<Instant>,
    judge: Option<Judge>,
}

impl Forks {
    pub(super) fn new(chain_id: u64, genesis: Option<ChainConfig>) -> Self {
        let rulebook = Rulebook::new(chain_id, genesis);
        Self { rulebook, fees: NextFees::default(), asking: None, ask_at: None, judge: None }
    }

    pub(super) async fn head(&mut self, source: &Upstreams, header: &Header, hash: B256) -> Head {
        let block = alloy_eips::BlockNumHash::new(header.number, hash);
        let mut nodes = source.ranked(Some(block));
        self.refresh_config(&nodes).await;
        let (rules, blobs) = self.rulebook.rules(header, header.hash_slow() == hash);
        if self.judge.replace(rules.judge) != Some(rules.judge) && rules.judge == Judge::Node {
            tracing::info!("this chain's rules on gas, types and sizes are left to its nodes");
        }
        nodes.retain(|node| source.has_block(node, block));
        let formula = Formula { blobs, is_known: rules.judge == Judge::Pool };
        let fees = self.fees.after(header, hash, formula, &nodes).await;
        Head { number: header.number, hash, timestamp: header.timestamp, rules, fees }
    }

    async fn refresh_config(&mut self, nodes: &[Arc<Node>]) {
        let (now, is_first) = (Instant::now(), self.ask_at.is_none());
        if self.asking.is_none() && self.ask_at.is_none_or(|at| at <= now) {
            self.asking = Some(AbortOnDropHandle::new(tokio::spawn(read_config(nodes.to_vec()))));
            self.ask_at = Some(now + RETRY);
        }
        let Some(asking) = &mut self.asking else { return };
        let finished =
            if is_first { timeout(FIRST_WAIT, asking).await.ok() } else { asking.now_or_never() };
        let Some(finished) = finished else { return };
        self.asking = None;
        if let Ok(Ok(config)) = finished {
            self.rulebook.reported = config.or(self.rulebook.reported.take());
            self.ask_at = Some(now + REFRESH);
        }
    }
}

async fn read_config(nodes: Vec<Arc<Node>>) -> Result<Option<NodeConfig>, CallError> {
    let mut outcome = Err(CallError::Failed("no upstream is up".into()));
    for node in nodes {
        match node.get::<serde_json::Value>(Call::bare("eth_config")).await {
            Ok(json) => return Ok(serde_json::from_value(json).ok()),
            Err(CallError::Rpc(_)) => outcome = Ok(None),
            Err(_) => {}
        }
    }
    outcome
}

/// All that is known of a chain's forks.
struct Rulebook {
    chain_id: u64,
    schedule: Option<Schedule>,
    /// On Ethereum's own networks a header's fields name the fork, even one that has no date here.
    is_ethereum: bool,
    reported: Option<NodeConfig>,
    /// The time of the first header that showed such a fork.
    undated_since: Option<u64>,
}

impl Rulebook {
    fn new(chain_id: u64, genesis: Option<ChainConfig>) -> Self {
        let given = genesis.map(|config| Schedule::new(ChainConfig { chain_id, ..config }));
        let known = Schedule::of_known_chain(chain_id);
        let is_ethereum = known.is_some();
        Self {
            chain_id,
            schedule: given.or(known),
            is_ethereum,
            reported: None,
            undated_since: None,
        }
    }

    /// The rules of `header`'s block, and its blob prices if anyone has named them. The header
    /// `is_whole` if it has no field that we do not know.
    fn rules(&mut self, header: &Header, is_whole: bool) -> (Rules, Option<BlobParams>) {
        let (number, time) = (header.number, header.timestamp);
        let known = self.known_fork(header).filter(|_| is_whole);
        let period = self.period_at(time);
        // Osaka added no field, but it did add this precompile.
        let has_osakas = period.is_some_and(|period| period.precompiles.contains_key("P256VERIFY"));
        let scheduled = self.schedule.as_ref().map(|schedule| schedule.fork_at(number, time));
        let fork = known.unwrap_or(match fork_by_fields(header) {
            Fork::Prague if has_osakas || scheduled >= Some(Fork::Osaka) => Fork::Osaka,
            fork => fork,
        });
        let reported_blobs = period.and_then(|period| period.blob_schedule).map(|blobs| {
            let since_osaka = blobs.with_blob_base_cost(BlobParams::osaka().blob_base_cost);
            if fork >= Fork::Osaka { since_osaka } else { blobs }
        });
        let blobs = reported_blobs.or_else(|| self.schedule.as_ref()?.blob_params_at(number, time));
        let judge = if known.is_some() { Judge::Pool } else { Judge::Node };
        (Rules { chain_id: self.chain_id, fork, gas_limit: header.gas_limit, judge }, blobs)
    }

    fn known_fork(&mut self, header: &Header) -> Option<Fork> {
        let time = header.timestamp;
        let schedule =
            self.schedule.as_ref().filter(|schedule| schedule.has_known_rules_at(time))?;
        let (scheduled, shown) = (schedule.fork_at(header.number, time), fork_by_fields(header));
        let (fork, known_until) = match (scheduled, shown) {
            (Fork::Istanbul, Fork::Berlin) | (Fork::Osaka, Fork::Prague) => {
                (scheduled, schedule.last_fork_time())
            }
            _ if scheduled == shown => (scheduled, schedule.last_fork_time()),
            _ if scheduled < shown && self.is_ethereum => {
                (shown, *self.undated_since.get_or_insert(time))
            }
            _ => return None,
        };
        // A fork may add no field, and then only the node can tell of it.
        let is_newer = self.period_at(time).is_some_and(|it| it.activation_time > known_until);
        (!is_newer).then_some(fork)
    }

    fn period_at(&self, time: u64) -> Option<&Period> {
        let config = self.reported.as_ref()?;
        config.next.iter().chain([&config.current]).find(|period| period.activation_time <= time)
    }
}

/// The newest fork whose fields `header` has. Berlin and Osaka added none.
const fn fork_by_fields(header: &Header) -> Fork {
    match header {
        Header { block_access_list_hash: Some(_), .. } => Fork::Amsterdam,
        Header { requests_hash: Some(_), .. } => Fork::Prague,
        Header { excess_blob_gas: Some(_), .. } => Fork::Cancun,
        Header { withdrawals_root: Some(_), .. } => Fork::Shanghai,
        Header { base_fee_per_gas: Some(_), .. } => Fork::London,
        _ => Fork::Berlin,
    }
}

#[cfg(test)]
mod tests {
    use Fork::{Amsterdam, London, Osaka, Prague};
    use Judge::{Node, Pool};
    use serde_json::{Value, json};

    use super::*;

    /// Sepolia and Hoodi are in Amsterdam, and mainnet has no date for it.
    const NOW: u64 = 1_800_000_000;

    fn header(fields: Fork) -> Header {
        let since = |first| (fields >= first).then_some(B256::ZERO);
        Header {
            number: 30_000_000,
            timestamp: NOW,
            base_fee_per_gas: Some(7),
            requests_hash: since(Prague),
            block_access_list_hash: since(Amsterdam),
            ..Header::default()
        }
    }

    fn judged(rulebook: &mut Rulebook, header: &Header) -> (Fork, Judge) {
        let (rules, _) = rulebook.rules(header, true);
        (rules.fork, rules.judge)
    }

    fn reporting(time: u64) -> Option<NodeConfig> {
        let current = json!({ "activationTime": time, "precompiles": { "P256VERIFY": "0x100" } });
        serde_json::from_value(json!({ "current": current })).ok()
    }

    #[test]
    fn ethereums_networks_are_known_while_their_headers_agree() {
        for (chain_id, fields, expected) in [
            (1, Prague, (Osaka, Pool)),
            (1, Amsterdam, (Amsterdam, Pool)),
            (11_155_111, Amsterdam, (Amsterdam, Pool)),
            (560_048, Amsterdam, (Amsterdam, Pool)),
            // A development node that has borrowed the id.
            (11_155_111, Prague, (Osaka, Node)),
            (137, London, (London, Node)),
            (1337, Amsterdam, (Amsterdam, Node)),
        ] {
            let rulebook = &mut Rulebook::new(chain_id, None);
            assert_eq!(judged(rulebook, &header(fields)), expected, "{chain_id} {fields}");
        }
    }

    #[test]
    fn a_fork_that_we_do_not_know_is_left_to_the_node() {
        let mainnet = &mut Rulebook::new(1, None);
        assert_eq!(mainnet.rules(&header(Prague), false).0.judge, Node);
        mainnet.reported = reporting(NOW - 10);
        assert_eq!(judged(mainnet, &header(Prague)), (Osaka, Node));
        assert_eq!(judged(mainnet, &header(Amsterdam)), (Amsterdam, Pool));
        mainnet.reported = reporting(NOW + 10);
        let later = Header { timestamp: NOW + 10, ..header(Amsterdam) };
        assert_eq!(judged(mainnet, &later), (Amsterdam, Node));
    }

    #[test]
    fn a_precompile_names_a_fork_but_brings_no_gas_cap() {
        let rollup = &mut Rulebook::new(10, None);
        rollup.reported = reporting(0);
        assert_eq!(judged(rollup, &header(Prague)), (Osaka, Node));
    }

    #[test]
    fn a_genesis_is_believed_if_its_rules_are_ethereums_and_the_headers_agree() {
        let with = |config: Value, fields| {
            let config = serde_json::from_value(config).unwrap();
            judged(&mut Rulebook::new(7, Some(config)), &header(fields))
        };
        assert_eq!(with(json!({"osakaTime": 0, "qbft": {}}), Prague), (Osaka, Pool));
        assert_eq!(with(json!({"londonBlock": 0}), London), (London, Pool));
        assert_eq!(with(json!({"londonBlock": 0}), Prague), (Prague, Node));
        assert_eq!(with(json!({"londonBlock": 0, "pragueBlock": 5}), London), (London, Node));
        assert_eq!(
            with(json!({"amsterdamTime": 0, "bogotaTime": 5}), Amsterdam),
            (Amsterdam, Node)
        );
    }
}
