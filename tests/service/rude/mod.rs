//! A seeded crowd of rude clients beside one honest wallet, under a cap on the process's memory.
//!
//! The wallet makes a payment each round, and the crowd keeps time by those rounds. By default the
//! run is short, with a small budget. `RUDE_SECONDS` makes it a long one with default settings, which
//! prints the wallet's latencies; `RUDE_SEED` and `RUDE_CLIENTS` choose another crowd.

mod calls;
mod clients;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use alloy_consensus::TxEip1559;
use fastrand::Rng;
use rustix::process::{Pid, Resource, Rlimit, prlimit};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::task::JoinSet;

use self::calls::{Calls, Targets};
use crate::harness::*;

const MEMORY_CAP: u64 = 1 << 30;

#[derive(Clone, Copy)]
struct Plan {
    /// `--rpc.max-buffered`, and what the process may grow by beyond one and a half times that.
    budget: u64,
    slack: u64,
    clients: u64,
    /// The run ends once it has had both.
    rounds: u64,
    time: Duration,
    /// The most rounds for which a rude client keeps a connection.
    stay: u64,
}

impl Plan {
    fn from_environment() -> Self {
        let time = Duration::from_secs(setting("RUDE_SECONDS", 0));
        let (budget, slack, clients, rounds, stay) = match time.is_zero() {
            // Threads and the allocator take the same whatever the budget.
            true => (32 << 20, 64 << 20, 60, 12, 6),
            false => (256 << 20, 0, 300, 1, 200),
        };
        Self { budget, slack, clients: setting("RUDE_CLIENTS", clients), rounds, time, stay }
    }

    fn setup(&self) -> Setup {
        let setup = Setup::new().flags(&[&format!("--rpc.max-buffered={}", self.budget)]);
        // An unoptimised EVM would take seconds over each endless call.
        if self.time.is_zero() { setup.flags(&["--rpc.gascap=1000000"]) } else { setup }
    }
}

fn large(nonce: u64, size: usize) -> TxEip1559 {
    TxEip1559 {
        gas_limit: 21_000 + 10 * size as u64,
        input: vec![0; size].into(),
        ..transfer(nonce)
    }
}

/// A line of the process's status, in bytes.
fn memory(daemon: &Daemon, field: &str) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", daemon.pid())).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(field)).expect("a live process");
    line.trim_matches([':', '\t', ' ', 'k', 'B']).parse::<u64>().unwrap() << 10
}

/// The service, and the chain behind it if that is not its own.
struct Stage {
    daemon: Daemon,
    chain: Option<MockChain>,
}

impl Stage {
    async fn mine(&self, raws: &[Raw]) {
        match &self.chain {
            Some(chain) => {
                chain.mine(&block_of(&Vec::from_iter(raws)));
            }
            None => self.daemon.mine().await,
        }
        self.daemon.reaches(&raws[0], "mined").await;
    }

    async fn fill(&self) -> Targets {
        let filter = self.daemon.call("eth_newPendingTransactionFilter", [true]).await;
        let [mined, pooled] = [(1, 0..10), (2, 1..41)].map(|(index, nonces)| {
            Vec::from_iter(nonces.map(|nonce| sign(&funded(index), large(nonce, 120_000))))
        });
        for raws in [&mined[..]].into_iter().chain(pooled.chunks(10)) {
            self.daemon.send_all(raws).await;
        }
        self.mine(&mined).await;
        let (sender, pooled, mined) = (funded(2).address(), pooled[0].clone(), mined[0].clone());
        Targets { sender, pooled, mined, filter }
    }

    /// One payment, from the nonce to the receipt. Any refusal fails the test.
    async fn pay(&self, wallet: &Client, round: u64, latencies: &mut Vec<(Duration, &str)>) {
        let mut call = async |method: &'static str, params: Value| {
            let started = Instant::now();
            let result = wallet.call(method, params).await;
            latencies.push((started.elapsed(), method));
            result
        };
        let from = funded(0).address();
        let nonce = call("eth_getTransactionCount", json!([from, "pending"])).await;
        assert_eq!(quantity(&nonce), round);
        call("eth_getBlockByNumber", json!(["latest", false])).await;
        call("eth_maxPriorityFeePerGas", json!([])).await;
        let tx = large(round, if round % 10 == 5 { 10_000 } else { 0 });
        call("eth_estimateGas", json!([{ "from": from, "to": tx.to, "input": tx.input }])).await;
        let raw = sign(&funded(0), tx);
        assert_eq!(call("eth_sendRawTransaction", json!([raw.bytes])).await, json!(raw.hash));
        self.mine(std::slice::from_ref(&raw)).await;
        let receipt = call("eth_getTransactionReceipt", json!([raw.hash])).await;
        assert_eq!(receipt["transactionHash"], json!(raw.hash));
    }

    async fn run(self, plan: Plan) {
        let mut rng = Rng::with_seed(setting("RUDE_SEED", 1));
        let messages: Arc<[String]> = Calls::new(self.fill().await).messages(&mut rng).into();
        let cap = Rlimit { current: Some(MEMORY_CAP), maximum: Some(MEMORY_CAP) };
        prlimit(Pid::from_raw(self.daemon.pid().cast_signed()), Resource::Data, cap).unwrap();
        let before = memory(&self.daemon, "RssAnon");

        // A thread of its own, so that the crowd does not delay the wallet inside this process.
        let (rounds, server) = (watch::Sender::new(0), self.daemon.address().parse().unwrap());
        let (clock, Plan { clients, stay, .. }) = (rounds.subscribe(), plan);
        let crowd = std::thread::spawn(move || crowd(server, &messages, clock, clients, stay, rng));
        let (started, mut latencies, mut peak) = (Instant::now(), Vec::new(), before);
        for round in (0..).take_while(|it| *it < plan.rounds || started.elapsed() < plan.time) {
            // Now and then on a new connection.
            let fresh = (round % 4 == 0).then(|| Client::new(&self.daemon.url));
            self.pay(fresh.as_ref().unwrap_or(&self.daemon), round, &mut latencies).await;
            rounds.send_replace(round + 1);
            tokio::time::sleep(Duration::from_millis(50)).await;
            peak = peak.max(memory(&self.daemon, "RssAnon"));
        }
        drop(rounds);
        let connections = crowd.join().unwrap();

        latencies.sort();
        let at = |percent: usize| latencies[(latencies.len() - 1) * percent / 100];
        let (count, growth) = (latencies.len(), peak - before);
        println!("{connections} rude connections; memory grew by {} MiB at most", growth >> 20);
        println!("{count} honest calls: p50 {:?}, p99 {:?}, max {:?}", at(50).0, at(99).0, at(100));
        assert!(growth <= plan.budget * 3 / 2 + plan.slack);
        assert!(!self.daemon.stop().await.log().contains("panicked"));
    }
}

/// Runs until the rounds end, and returns how many connections it made.
#[tokio::main(flavor = "current_thread")]
async fn crowd(
    server: SocketAddr,
    messages: &Arc<[String]>,
    rounds: watch::Receiver<u64>,
    clients: u64,
    stay: u64,
    mut rng: Rng,
) -> u64 {
    let mut crowd = JoinSet::new();
    for _ in 0..clients {
        let (messages, mut rounds, mut rng) = (messages.clone(), rounds.clone(), rng.fork());
        crowd.spawn(async move {
            let mut connections = 0;
            // A client that is cut comes back in the next round.
            while rounds.changed().await.is_ok() {
                let (message, end) =
                    (rng.choice(&messages[..]).unwrap(), *rounds.borrow() + rng.u64(1..=stay));
                let (clock, mut rng) = (rounds.clone(), rng.fork());
                tokio::select! {
                    _ = clients::misbehave(server, message, clock, &mut rng) => {}
                    _ = rounds.wait_for(|round| *round >= end) => {}
                }
                connections += 1;
            }
            connections
        });
    }
    crowd.join_all().await.into_iter().sum()
}

#[tokio::test]
async fn on_the_embedded_chain_a_wallet_is_served_whatever_others_do() {
    let plan = Plan::from_environment();
    Stage { daemon: plan.setup().start().await, chain: None }.run(plan).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn behind_a_node_a_wallet_is_served_whatever_others_do() {
    let (plan, chain) = (Plan::from_environment(), mock_chain());
    let node = MockNode::start(&chain).await;
    let output = format!("0x{}", "00".repeat(1 << 18));
    node.intercept(move |method, _| match method {
        "eth_estimateGas" | "eth_maxPriorityFeePerGas" => Some(json!("0x5208")),
        "eth_call" => Some(json!(output)),
        _ => None,
    });
    let daemon = plan.setup().flags(&["--upstream", node.http_url().as_str()]).start().await;
    // Else the node's record of calls would outgrow the machine.
    let _forgetful = tokio_util::task::AbortOnDropHandle::new(tokio::spawn(async move {
        loop {
            tokio::time::sleep(Duration::from_millis(100)).await;
            node.take_received();
        }
    }));
    Stage { daemon, chain: Some(chain) }.run(plan).await;
}
