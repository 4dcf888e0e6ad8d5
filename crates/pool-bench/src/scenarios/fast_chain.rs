//! A fast chain, a distant node and many pooled senders. The head must stay close and ready, at a
//! cost in calls that follows the blocks and not the senders.
//!
//! The pooled senders are never mined. Beside them a wallet sends up to ten transactions a second,
//! and each is mined in the first block after the node has it. Halfway, 20 blocks come at once.

use std::cell::RefCell;
use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use alloy_primitives::{TxHash, U64, U256};
use futures_util::future::try_join_all;
use itertools::Itertools;
use pool_core::Account;
use pool_core::testing::{CHAIN_ID, ETHER, Wallet, transfer};
use rayon::prelude::*;
use serde_json::{Value, json};
use test_support::{MockChain, MockNode};
use tokio::time::{MissedTickBehavior, interval, sleep};

use super::{Scenario, send_all, until};
use crate::client::Endpoint;
use crate::corpus::Entry;
use crate::error::Result;
use crate::report::{Figure, Unit, percentile};
use crate::server::Server;

const BURST: u64 = 20;
const SEND_EVERY: Duration = Duration::from_millis(100);
const SAMPLE_EVERY: Duration = Duration::from_millis(50);
const SEND: &str = "eth_sendRawTransaction";

#[derive(clap::Args)]
#[command(next_help_heading = "Fast chain")]
pub(super) struct Options {
    /// The time between blocks
    #[arg(long, value_name = "MS", default_value = "100")]
    block_time: NonZeroUsize,
    /// The round trip to the node
    #[arg(long, value_name = "MS", default_value_t = 200)]
    latency: u64,
    /// How many senders wait in the pool
    #[arg(long, value_name = "N", default_value_t = 20_000)]
    pooled: u64,
    /// How many of them have an EIP-7702 delegation
    #[arg(long, value_name = "N", default_value_t = 0)]
    delegated: u64,
    /// How many servers to start; for replicas, their command names one --cluster
    #[arg(long, value_name = "N", default_value = "1")]
    replicas: NonZeroUsize,
    /// Follow the node by WebSocket, and not by HTTP
    #[arg(long)]
    websocket: bool,
    /// How long the chain runs
    #[arg(long, value_name = "N", default_value_t = 45)]
    seconds: u64,
}

/// What happened when.
#[derive(Default)]
struct Timeline {
    /// When each block was made, by height.
    blocks: Vec<Instant>,
    /// The wallet's sends that the node has yet to get.
    unrelayed: HashMap<TxHash, Instant>,
    relay_times: Vec<Duration>,
    /// At each sample, the age of the oldest block that a server had not applied.
    lags: Vec<Duration>,
    unready: usize,
}

impl Scenario {
    pub(super) async fn fast_chain(&self, mut record: impl FnMut(Figure)) -> Result<()> {
        let options = &self.fast_chain;
        let (chain, wallet) = (MockChain::new(CHAIN_ID), Wallet::seeded(options.pooled));
        let funded = |delegated| Account { nonce: 0, balance: U256::from(ETHER), delegated };
        chain.set_account(wallet.address(), funded(false));
        chain.edit_headers(|header| header.timestamp = unix_time());
        chain.finalize(0);
        let pool = (0..options.pooled).into_par_iter().map(|seed| {
            let (sender, delegated) = (Wallet::seeded(seed), seed < options.delegated);
            chain.set_account(sender.address(), funded(delegated));
            Entry::new(&sender, &sender.sign(transfer(0)))
        });
        let pool: Vec<_> = pool.collect();

        let node = MockNode::start(&chain).await;
        let template =
            self.server.behind([if options.websocket { node.ws_url() } else { node.http_url() }]);
        let mut servers = Vec::new();
        for _ in 0..options.replicas.get() {
            let server = Server::start(&template, &self.setup).await?;
            until("readiness", async || server.endpoint.is_ready().await).await?;
            servers.push(server);
        }
        let endpoints = servers.iter().map(|server| &server.endpoint).collect_vec();
        send_all(endpoints[0], &pool).await?;
        until("the relay", async || Ok(node.count(SEND) >= pool.len())).await?;
        node.take_received();
        node.set(|faults| faults.latency = Duration::from_millis(options.latency));

        let timeline =
            RefCell::new(Timeline { blocks: vec![Instant::now()], ..Timeline::default() });
        let sent = RefCell::new(Vec::new());
        let calls = tokio::select! {
            calls = options.make_blocks(&chain, &node, &wallet, &timeline) => calls,
            failed = keep_sending(&endpoints, &wallet, &timeline, &sent) => failed?,
            failed = try_join_all(endpoints.iter().map(|it| sample(it, &timeline))) => failed?.remove(0),
        };
        let mined = chain.head().number;
        let Timeline { mut lags, unready, mut relay_times, unrelayed, .. } = timeline.into_inner();
        for hash in sent.into_inner().iter().take(relay_times.len() / 2) {
            let status = async || {
                endpoints[0].call::<Value>("txpool_transactionStatus", json!([hash])).await
            };
            until("a mined status", async || Ok(status().await?["state"] == "mined")).await?;
        }
        relay_times.extend(unrelayed.values().map(Instant::elapsed));

        record(Figure::time("The head's lag, median", percentile(&mut lags, 50)));
        record(Figure::time("The head's lag, longest", percentile(&mut lags, 100)));
        record(Figure::new("Samples", Unit::Count, lags.len() as f64));
        record(Figure::new("Samples that were not ready", Unit::Count, unready as f64));
        record(Figure::time("From a send to the node, median", percentile(&mut relay_times, 50)));
        record(Figure::time("From a send to the node, longest", percentile(&mut relay_times, 100)));
        record(Figure::new("Blocks", Unit::Count, mined as f64));
        for (method, count) in calls.into_iter().sorted() {
            record(Figure::new(format!("Calls of {method}"), Unit::Count, count as f64));
        }
        try_join_all(servers.into_iter().map(Server::kill)).await.map(drop)
    }
}

type Calls = HashMap<String, usize>;

impl Options {
    /// Runs the chain to its end. Returns the node's calls by method.
    async fn make_blocks(
        &self,
        chain: &MockChain,
        node: &MockNode,
        wallet: &Wallet,
        timeline: &RefCell<Timeline>,
    ) -> Calls {
        let block_time = Duration::from_millis(self.block_time.get() as u64);
        let count = Duration::from_secs(self.seconds).div_duration_f64(block_time) as u64;
        let (mut ticks, mut calls, mut nonce) = (interval(block_time), Calls::new(), 0);
        let mut at_node = alloy_primitives::map::B256Set::default();
        for tick in 0..count {
            ticks.tick().await;
            node.calls().into_iter().for_each(|call| *calls.entry(call.method).or_default() += 1);
            let mut timeline = timeline.borrow_mut();
            for hash in node.take_received().iter().map(alloy_primitives::keccak256) {
                if let Some(sent) = timeline.unrelayed.remove(&hash) {
                    timeline.relay_times.push(sent.elapsed());
                    at_node.insert(hash);
                }
            }
            let next = (nonce..).map(|nonce| wallet.sign(transfer(nonce)));
            let block = next.take_while(|tx| at_node.remove(tx.tx_hash())).collect_vec();
            nonce += block.len() as u64;
            chain.mine(&block);
            let head = chain.mine_empty(if tick == count / 2 { BURST } else { 0 }).number;
            chain.finalize(head.saturating_sub(100));
            timeline.blocks.resize(head as usize + 1, Instant::now());
        }
        calls
    }
}

/// Sends through each server in turn, until one fails.
async fn keep_sending(
    endpoints: &[&Endpoint],
    wallet: &Wallet,
    timeline: &RefCell<Timeline>,
    sent: &RefCell<Vec<TxHash>>,
) -> Result<Calls> {
    let mut ticks = interval(SEND_EVERY);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    loop {
        ticks.tick().await;
        let nonce = sent.borrow().len();
        let entry = Entry::new(wallet, &wallet.sign(transfer(nonce as u64)));
        timeline.borrow_mut().unrelayed.insert(entry.hash, Instant::now());
        send_all(endpoints[nonce % endpoints.len()], [&entry]).await?;
        sent.borrow_mut().push(entry.hash);
    }
}

/// Samples a server's head and readiness, until that fails.
async fn sample(endpoint: &Endpoint, timeline: &RefCell<Timeline>) -> Result<Calls> {
    loop {
        sleep(SAMPLE_EVERY).await;
        let is_ready = endpoint.is_ready().await?;
        let head: U64 = endpoint.call("eth_blockNumber", json!([])).await?;
        let mut timeline = timeline.borrow_mut();
        let lag = timeline.blocks.get(head.to::<usize>() + 1).map(Instant::elapsed);
        timeline.lags.push(lag.unwrap_or_default());
        timeline.unready += usize::from(!is_ready);
    }
}

fn unix_time() -> u64 {
    std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}
