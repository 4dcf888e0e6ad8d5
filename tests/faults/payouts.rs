//! A payout service, whose eight workers share one wallet, goes through kills of itself and of txpoold,
//! fee spikes, reorgs and a node that forgets. All that it keeps is a ledger, built from the feed alone.
//!
//! `PAYOUTS` and `FAULT_SEED` choose a longer or another run.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use alloy_consensus::{Transaction, TxEip1559};
use alloy_primitives::{TxHash, U256};
use fastrand::Rng;
use futures_util::future::join_all;
use pool_core::Signed;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::harness::*;

const WORKERS: usize = 8;
/// Blocks deeper than this are final.
const REORG_DEPTH: usize = 3;
const BLOCK_TIME: Duration = Duration::from_millis(60);
/// Over the fee caps of a payout and of its first bump, and under that of its second.
const SPIKE: u64 = 15 * GWEI as u64;
/// How often each kind of kill comes in a run, about.
const KILLS: u64 = 5;

/// A node that mines any version of a nonce that it has not forgotten.
struct Network<'a> {
    chain: &'a MockChain,
    node: &'a MockNode,
    submitted: BTreeMap<u64, Vec<Signed>>,
    /// From block 1 on.
    blocks: Vec<Vec<Signed>>,
    finalized: usize,
    spike_blocks: u8,
    reorgs: usize,
}

impl Network<'_> {
    fn act(&mut self, rng: &mut Rng, is_rough: bool) {
        for raw in self.node.take_received() {
            let (tx, _) = pool_core::decode(&raw).unwrap();
            self.submitted.entry(tx.nonce()).or_default().push(tx);
        }
        let mut happens = |one_in| is_rough && rng.u8(..one_in) == 0;
        if happens(15) {
            self.submitted.clear();
        }
        self.spike_blocks = if happens(20) { 6 } else { self.spike_blocks.saturating_sub(1) };
        let base_fee = if self.spike_blocks > 0 { SPIKE } else { 0 };
        self.chain.edit_headers(match base_fee {
            SPIKE => |header| header.base_fee_per_gas = Some(SPIKE),
            _ => |_| (),
        });
        let depth = if happens(8) { rng.usize(..=self.blocks.len() - self.finalized) } else { 0 };
        self.reorgs += usize::from(depth > 0);
        let shared = self.blocks.len() - depth;
        self.blocks.truncate(shared);
        for _ in 0..=depth {
            let next = self.blocks.iter().map(Vec::len).sum::<usize>() as u64;
            let block = (next..next + rng.u64(..30)).map_while(|nonce| {
                let versions = self.submitted.get(&nonce)?.iter();
                let minable = versions.filter(|&tx| tx.max_fee_per_gas() >= base_fee.into());
                rng.choice(Vec::from_iter(minable)).cloned()
            });
            self.blocks.push(block.collect());
        }
        self.chain.reorg(depth as u64, &self.blocks[shared..]);
        self.finalized = self.finalized.max(self.blocks.len().saturating_sub(REORG_DEPTH));
        self.chain.finalize(self.finalized as u64);
    }
}

/// What the service has on its own disk.
#[derive(Default)]
struct Ledger {
    cursor: Option<Value>,
    /// The payout and the block of each mined transaction.
    mined: BTreeMap<TxHash, (u64, u64)>,
    is_final: BTreeSet<TxHash>,
}

impl Ledger {
    fn book(&mut self, page: &Value) {
        for event in page["events"].as_array().unwrap() {
            let hash = event["hash"].as_str().unwrap().parse().unwrap();
            assert!(!self.is_final.contains(&hash), "after finality came {event}");
            if event["state"] == "mined" {
                let payout = event["reference"].as_str().unwrap().parse().unwrap();
                self.mined.insert(hash, (payout, quantity(&event["blockNumber"])));
                self.is_final.extend((event["final"] == true).then_some(hash));
            } else {
                self.mined.remove(&hash);
            }
        }
        self.cursor = Some(page["next"].clone());
    }
}

struct Service {
    payouts: u64,
    replicas: RefCell<Vec<Client>>,
    ledger: RefCell<Ledger>,
    /// For the test alone: the payouts that have had a hash.
    acknowledged: RefCell<BTreeSet<u64>>,
    is_all_sent: Cell<bool>,
}

impl Service {
    async fn call(&self, replica: usize, method: &str, params: Value) -> Result<Value, Value> {
        let client = self.replicas.borrow()[replica].clone();
        match client.try_post(request(1, method, params)).await {
            Ok(page) => outcome(page.text.parse().unwrap()).map_err(|error| error.data),
            Err(_) => Err(json!({ "reason": "unanswered" })),
        }
    }

    /// One life of the service. It knows nothing of the last, so it sends all that the ledger lacks; and
    /// again, since a payout that has had a hash may still lose its nonce.
    async fn live(&self, rng: &mut Rng) {
        let unpaid = RefCell::new(BTreeSet::new());
        let worker = async |mut rng: Rng| {
            while let Some(payout) = { || unpaid.borrow_mut().pop_first() }() {
                self.pay(payout, &mut rng).await;
                self.acknowledged.borrow_mut().insert(payout);
            }
        };
        let workers = async {
            loop {
                unpaid.replace(self.unpaid());
                join_all((0..WORKERS).map(|_| worker(rng.fork()))).await;
                self.is_all_sent.set(true);
                sleep(20 * BLOCK_TIME).await;
            }
        };
        tokio::join!(workers, self.keep_books());
    }

    fn unpaid(&self) -> BTreeSet<u64> {
        let mut unpaid = BTreeSet::from_iter(1..=self.payouts);
        self.ledger.borrow().mined.values().for_each(|(payout, _)| _ = unpaid.remove(payout));
        unpaid
    }

    /// What each replica says of some payouts that are not final in the ledger.
    async fn explain(&self) -> String {
        let mut open = self.unpaid();
        for (hash, (payout, _)) in &self.ledger.borrow().mined {
            open.extend((!self.ledger.borrow().is_final.contains(hash)).then_some(payout));
        }
        let (mut lines, replicas) = (Vec::new(), self.replicas.borrow().len());
        for payout in open.iter().take(5) {
            let is_booked = !self.unpaid().contains(payout);
            for replica in 0..replicas {
                let params = json!([funded(0).address(), payout.to_string()]);
                let (Ok(status) | Err(status)) =
                    self.call(replica, "txpool_referenceStatus", params).await;
                lines.push(format!(
                    "payout {payout} (booked: {is_booked}) at replica {replica}: {status}"
                ));
            }
        }
        lines.join("\n")
    }

    async fn pay(&self, payout: u64, rng: &mut Rng) {
        let (wallet, mut next_nonce) = (funded(0), None);
        loop {
            let replica = rng.usize(..self.replicas.borrow().len());
            let count =
                self.call(replica, "eth_getTransactionCount", json!([wallet.address(), "pending"]));
            let nonce = match next_nonce.take() {
                Some(nonce) => Ok(nonce),
                None => count.await,
            };
            let Ok(nonce) = nonce.as_ref().map(quantity) else {
                sleep(BLOCK_TIME).await;
                continue;
            };
            let [raw, bumps @ ..] = [100, 120, 200].map(|percent| {
                sign(&wallet, TxEip1559 { value: U256::from(payout), ..priced(nonce, percent) })
                    .bytes
            });
            let reference = payout.to_string();
            let terms =
                json!([{ "raw": raw, "reference": reference, "replace": false, "bumps": bumps }]);
            let Err(data) = self.call(replica, "txpool_send", terms).await else { return };
            match data["reason"].as_str().unwrap() {
                "nonce-taken" | "nonce-too-low" => next_nonce = Some(data["nextNonce"].clone()),
                "unanswered"
                | "outcome-unknown"
                | "chain-unavailable"
                | "cluster-unavailable"
                | "busy" => {
                    sleep(BLOCK_TIME).await;
                }
                _ => panic!("payout {payout} was refused: {data}"),
            }
        }
    }

    /// A cursor belongs to its replica, so it reads the first.
    async fn keep_books(&self) {
        loop {
            let after = self.ledger.borrow().cursor.clone();
            let query = json!([{ "after": after, "finality": true, "waitMs": 1000 }]);
            match self.call(0, "txpool_events", query).await {
                Ok(page) => self.ledger.borrow_mut().book(&page),
                Err(data) => assert_eq!(data["reason"], "unanswered"),
            }
            sleep(BLOCK_TIME).await;
        }
    }

    /// Waits until a few more payouts have a hash. Returns `false` once all have.
    async fn progress(&self, rng: &mut Rng) -> bool {
        let count = || self.acknowledged.borrow().len() as u64;
        let target = self.payouts.min(count() + rng.u64(1..2 * self.payouts / KILLS));
        while count() < target {
            let before = count();
            until("a payout", async || count() > before).await;
        }
        target < self.payouts
    }
}

/// Runs the service on one txpoold for each of `setups`.
pub(crate) async fn pay_out(setups: Vec<Setup>) {
    let (payouts, mut rng) = (setting("PAYOUTS", 200), Rng::with_seed(setting("FAULT_SEED", 1)));
    let chain = mock_chain();
    chain.finalize(0);
    let (node, mut daemons) = (MockNode::start(&chain).await, Vec::new());
    for setup in setups {
        daemons.push(setup.behind(&node).flags(&["--txpool.rejournal=2s"]).start().await);
    }
    let service = Service {
        payouts,
        replicas: RefCell::new(daemons.iter().map(|daemon| Client::clone(daemon)).collect()),
        ledger: RefCell::default(),
        acknowledged: RefCell::default(),
        is_all_sent: Cell::new(false),
    };
    let (submitted, blocks) = Default::default();
    let mut network = Network {
        chain: &chain,
        node: &node,
        submitted,
        blocks,
        finalized: 0,
        spike_blocks: 0,
        reorgs: 0,
    };
    let [mut own_rng, mut life_rng, mut kill_rng] = [(); 3].map(|()| rng.fork());
    let (mut own_kills, mut kills) = (0, 0);

    let mining = async {
        loop {
            network.act(&mut rng, !service.is_all_sent.get());
            sleep(BLOCK_TIME).await;
        }
    };
    let living = async {
        loop {
            tokio::select! {
                () = service.live(&mut life_rng) => {}
                true = service.progress(&mut own_rng) => own_kills += 1,
            }
        }
    };
    let killing = async {
        while service.progress(&mut kill_rng).await {
            // Every other kill finds a send that waits for the node.
            if kills % 2 == 0 {
                node.stall(5 * BLOCK_TIME);
                sleep(2 * BLOCK_TIME).await;
            }
            let index = kill_rng.usize(..daemons.len());
            let daemon = daemons.remove(index).kill().await.start().await;
            service.replicas.borrow_mut()[index] = Client::clone(&daemon);
            daemons.insert(index, daemon);
            kills += 1;
        }
        let count = || service.ledger.borrow().is_final.len() as u64;
        while count() < payouts {
            let before = count();
            let next = until("a final payout", async || count() > before);
            let waited = tokio::time::timeout(Duration::from_secs(50), next).await;
            assert!(waited.is_ok(), "the ledger stays incomplete:\n{}", service.explain().await);
        }
        for daemon in &daemons {
            until("an empty pool", async || daemon.counts().await == (0, 0)).await;
        }
    };
    tokio::select! {
        () = killing => {}
        _ = async { tokio::join!(mining, living) } => {}
    }

    let (mut on_chain, mut bumped) = (BTreeMap::new(), 0);
    for (block, tx) in
        (1..).zip(&network.blocks).flat_map(|(at, txs)| txs.iter().map(move |tx| (at, tx)))
    {
        on_chain.insert(*tx.tx_hash(), (tx.value().to::<u64>(), block));
        bumped += usize::from(tx.max_fee_per_gas() > transfer(0).max_fee_per_gas);
    }
    let mut paid = Vec::from_iter(on_chain.values().map(|(payout, _)| *payout));
    paid.sort_unstable();
    assert_eq!(paid, Vec::from_iter(1..=payouts), "each payout is mined exactly once");
    assert_eq!(service.ledger.borrow().mined, on_chain);
    let reorgs = network.reorgs;
    println!(
        "{payouts} payouts, {bumped} by a bump; {kills} kills of txpoold, {own_kills} of the service; {reorgs} reorgs"
    );
    assert!(kills > 0 && own_kills > 0, "the run was too tame");
}
