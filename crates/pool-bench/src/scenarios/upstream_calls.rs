//! What a send and a block cost the node in calls, which should not depend on the pool's size.
//!
//! The mock node counts them, each call of a batch as one. Transactions that it is sent again are
//! counted apart, since time and not the send or the block may have brought them.

use alloy_primitives::map::B256Set;
use alloy_primitives::{U256, keccak256};
use itertools::Itertools;
use pool_core::Account;
use pool_core::testing::{CHAIN_ID, ETHER, Wallet, transfer};
use rayon::prelude::*;
use test_support::{MockChain, MockNode};

use super::{Scenario, send_all, until};
use crate::corpus::Entry;
use crate::error::{Error, Result};
use crate::report::{Figure, Unit};

/// How many sends of each kind are counted.
const SENDS: usize = 100;
/// How many of the pool's transactions a block mines.
const MINED: usize = 10;
const SEND: &str = "eth_sendRawTransaction";

/// Reads a node's calls, a span at a time.
struct Meter<'a> {
    node: &'a MockNode,
    /// The digests of the transactions that it was ever sent.
    submitted: B256Set,
}

impl Meter<'_> {
    /// The calls since the last reading by method, for each of `count` operations.
    fn read(&mut self, name: &str, count: usize) -> Vec<Figure> {
        let mut calls = self.node.calls().into_iter().map(|call| call.method).counts();
        let received = self.node.take_received();
        let again = received.iter().filter(|raw| !self.submitted.insert(keccak256(raw))).count();
        calls.insert(SEND.into(), received.len() - again);
        let each = |what: &str, calls: usize| {
            Figure::new(format!("{name}: {what}"), Unit::Calls, calls as f64 / count as f64)
        };
        let made = calls.iter().filter(|(_, calls)| **calls > 0).sorted();
        let by_method = made.map(|(method, calls)| each(&format!("`{method}`"), *calls));
        let totals = [each("in all", calls.values().sum()), each("and resubmissions", again)];
        by_method.chain(totals).collect()
    }
}

impl Scenario {
    pub(super) async fn upstream_calls(&self, mut record: impl FnMut(Figure)) -> Result<()> {
        for senders in &self.pool_sizes {
            self.count_calls(senders.get()).await?.into_iter().for_each(&mut record);
        }
        Ok(())
    }

    async fn count_calls(&self, senders: usize) -> Result<Vec<Figure>> {
        let chain = MockChain::new(CHAIN_ID);
        chain.finalize(0);
        let funded = Account { balance: U256::from(ETHER), ..Account::default() };
        let sign = |seed: usize, nonce: usize| {
            let wallet = Wallet::seeded(seed as u64);
            chain.set_account(wallet.address(), funded);
            Entry::new(&wallet, &wallet.sign(transfer(nonce as u64)))
        };
        let pool: Vec<_> = (0..senders).into_par_iter().map(|seed| sign(seed, 0)).collect();
        let of_pooled = (0..SENDS).map(|at| sign(at % senders, 1 + at / senders)).collect_vec();
        let of_new = (0..SENDS).map(|at| sign(senders + at, 0)).collect_vec();

        let nodes = [MockNode::start(&chain).await];
        let server = self.start_behind(&nodes).await?;
        let process = server.process().ok_or(Error::Interrupted)?;
        let mut meter = Meter { node: &nodes[0], submitted: B256Set::default() };
        send_all(&server.endpoint, &pool).await?;
        until("the relay", async || Ok(nodes[0].count(SEND) >= senders)).await?;
        process.idle().await?;
        meter.read("The fill", senders);

        let mut figures = Vec::new();
        for (whose, sends) in [("a pooled", &of_pooled), ("a new", &of_new)] {
            for entry in sends {
                send_all(&server.endpoint, [entry]).await?;
            }
            process.idle().await?;
            figures.extend(meter.read(&format!("{senders} senders, {whose} sender's send"), SENDS));
        }
        let sent = [pool, of_pooled, of_new].concat();
        let mut blocks = sent.chunks(MINED);
        for _ in 0..self.blocks.get() {
            self.slot(&chain, &server, blocks.next().unwrap_or_default()).await?;
        }
        figures.extend(meter.read(&format!("{senders} senders, a block"), self.blocks.get()));
        server.kill().await.map(|()| figures)
    }
}
