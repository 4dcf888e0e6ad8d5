//! Wallets send while the process is killed, the power fails, the disk fills up or fails its syncs,
//! and the upstream is cut, slowed and reorged. After each start, the wallets' record is checked.
//!
//! `FAULT_ROUNDS` and `FAULT_SEED` choose a longer or another run. The seed decides the faults and
//! the sends; how they interleave is the machine's doing.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::time::Duration;

use alloy_consensus::Transaction;
use alloy_primitives::keccak256;
use fastrand::Rng;
use futures_util::future::join_all;
use serde_json::json;

use crate::disk::Condition;
use crate::harness::*;
use crate::wallets::{Answer, Record, WALLETS, keep_sending};

/// Blocks deeper than this are final.
const REORG_DEPTH: usize = 3;

/// A node that mines some version of what has been submitted to it.
struct Network {
    chain: MockChain,
    node: MockNode,
    /// Each wallet's next nonce, after each block that is not final.
    nonces: Vec<[u64; WALLETS]>,
    submitted: HashSet<alloy_primitives::TxHash>,
}

impl Network {
    fn act(&mut self, record: &Record, rng: &mut Rng) {
        self.submitted.extend(self.node.take_received().iter().map(keccak256));
        self.node.set(|faults| {
            (faults.down, faults.latency) =
                (rng.u8(..12) == 0, Duration::from_millis(rng.u64(..15)));
        });
        let depth = if rng.u8(..4) == 0 { rng.usize(..self.nonces.len()) } else { 0 };
        self.nonces.truncate(self.nonces.len() - depth);
        let branch: Vec<_> = (0..=depth).map(|_| self.next_block(record, rng)).collect();
        self.nonces.drain(..self.nonces.len().saturating_sub(REORG_DEPTH + 1));
        let head = self.chain.reorg(depth as u64, &branch).number;
        self.chain.finalize(head + 1 - self.nonces.len() as u64);
    }

    fn next_block(&mut self, record: &Record, rng: &mut Rng) -> Vec<pool_core::Signed> {
        let (mut nonces, mut block) = (*self.nonces.last().unwrap(), Vec::new());
        for (index, nonce) in nonces.iter_mut().enumerate() {
            for _ in 0..rng.u8(..40) {
                let versions = record.sent.get(&(index, *nonce)).into_iter().flatten();
                let submitted =
                    Vec::from_iter(versions.filter(|sent| self.submitted.contains(&sent.raw.hash)));
                let Some(sent) = rng.choice(submitted) else { break };
                *nonce = sent.raw.signed.nonce() + 1;
                block.push(sent.raw.signed.clone());
            }
        }
        self.nonces.push(nonces);
        block
    }
}

/// Lets the wallets send up to `most` more.
async fn sends(record: &RefCell<Record>, most: usize, rng: &mut Rng) {
    let target = record.borrow().count + rng.usize(1..most);
    until("more sends", async || record.borrow().count >= target).await;
}

async fn storm(setup: Setup, mut network: Option<Network>) {
    let (rounds, mut rng) = (setting("FAULT_ROUNDS", 12), Rng::with_seed(setting("FAULT_SEED", 1)));
    // Half of the wallets are remote, with room enough that none is evicted.
    let locals =
        Vec::from_iter((0..WALLETS / 2).map(|index| funded(index).address().to_string())).join(",");
    let flags = [
        "--txpool.rejournal=300ms",
        "--txpool.history=10000000",
        "--txpool.nolocals",
        &format!("--txpool.locals={locals}"),
        "--txpool.globalslots=1000000",
        "--txpool.accountqueue=1000000",
        "--txpool.globalqueue=1000000",
    ];
    let (setup, mut record) =
        (setup.on_faulty_disk().flags(&flags), RefCell::new(Record::default()));
    for round in 0..=rounds {
        let daemon = setup.start().await;
        match &network {
            Some(network) => daemon.synced_with(&network.chain).await,
            None => daemon.ready().await,
        }
        if round == rounds {
            record.get_mut().reopen_all();
        }
        record.get_mut().check(&daemon).await;
        if round == rounds {
            break;
        }

        let (client, mut socket) = (Client::clone(&daemon), daemon.socket().await);
        socket.call("txpool_subscribe", json!(["events"])).await;
        let wallets =
            join_all((0..WALLETS).map(|index| keep_sending(&client, index, &record, rng.fork())));
        let subscriber = async {
            while let Some(notice) = socket.read().await {
                let hash = notice["params"]["result"]["hash"].as_str().unwrap().parse().unwrap();
                record.borrow_mut().announced.insert(hash);
            }
        };
        let faults = async {
            for _ in 0..rng.u8(1..4) {
                sends(&record, 40, &mut rng).await;
                network.iter_mut().for_each(|network| network.act(&record.borrow(), &mut rng));
            }
            if rng.u8(..4) == 0 {
                setup.set_disk(if rng.bool() { Condition::Full } else { Condition::FailingSyncs });
                sends(&record, 40, &mut rng).await;
                if rng.bool() {
                    setup.set_disk(Condition::Sound);
                    let writable =
                        async || client.metric("txpool_journal_writable").await == Some(1.0);
                    until("the journal", writable).await;
                    sends(&record, 40, &mut rng).await;
                }
            }
            daemon.kill().await;
        };
        tokio::join!(wallets, subscriber, faults);

        record.get_mut().check_announcements();
        setup.set_disk(Condition::Sound);
        if rng.u8(..3) > 0 {
            setup.cut_power(&mut rng)
        } else {
            setup.keep_power()
        }
        if let Some(network) = &mut network {
            network.act(record.get_mut(), &mut rng);
            network.node.set(|faults| faults.down = false);
        }
    }

    let mut answers = HashMap::<_, usize>::new();
    for sent in record.get_mut().sent.values().flatten() {
        let was_submitted =
            network.as_ref().is_some_and(|network| network.submitted.contains(&sent.raw.hash));
        assert!(!(sent.answer == Answer::Refused && was_submitted), "a refusal was relayed");
        *answers.entry(format!("{:?}", sent.answer)).or_default() += 1;
    }
    println!("{rounds} kills: {answers:?}");
    assert_eq!(answers.len(), 3, "the run was too tame");
}

#[tokio::test]
async fn the_promises_hold_on_the_embedded_chain() {
    storm(Setup::new().flags(&["--dev.period=30ms"]), None).await;
}

#[tokio::test]
async fn the_promises_hold_behind_an_upstream() {
    let chain = mock_chain();
    chain.finalize(0);
    let node = MockNode::start(&chain).await;
    let setup = Setup::new().behind(&node);
    storm(
        setup,
        Some(Network { chain, node, nonces: vec![[0; WALLETS]], submitted: HashSet::new() }),
    )
    .await;
}
