//! The rows for a server in front of a real node. Asked directly, the node is their baseline.

use alloy_primitives::{B256, U64, U256};
use itertools::Itertools;
use pool_core::testing::Wallet;
use serde::Deserialize;
use serde_json::json;

use super::reads::hammer;
use super::sends::{BATCH, checked_times, drain};
use super::{Trial, pool_status};
use crate::client::{Connection, Endpoint, request, result, until};
use crate::corpus::{FUNDS, Lane, survivors};
use crate::error::{Error, Result, check};
use crate::process::Usage;
use crate::report::{Figure, Unit, percentile};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
struct Block {
    hash: B256,
}

impl Trial<'_> {
    /// Balances, which are not cached. The node is asked in turn with the server, so that a drift
    /// in the machine's speed does not pass for what the server adds.
    pub(super) async fn passthrough(&self) -> Result<Vec<Figure>> {
        let balance = async |connection: &mut Connection, body| {
            let time = connection.post(&body).await?;
            let balance: U256 = result(connection.reply())?;
            check!(balance == U256::from(FUNDS), "an unused account has {balance} wei");
            Ok(time)
        };
        let (mut server, mut node) = (self.endpoint.connect().await?, self.node().connect().await?);
        let (mut times, mut direct) = (Vec::new(), Vec::new());
        let call = |wallet: &Wallet| request("eth_getBalance", json!([wallet.address(), "latest"]));
        // Each is asked about accounts of its own, or one would warm the node's caches for the other.
        for (ours, theirs) in self.plan.load.corpus.wallets(Lane::Balances).iter().tuples() {
            times.push(balance(&mut server, call(ours)).await?);
            direct.push(balance(&mut node, call(theirs)).await?);
        }
        let name = "An uncached read (`eth_getBalance`)";
        let [time, direct] = [times, direct].map(|mut times| percentile(&mut times, 50));
        let mut figures = vec![Figure::time(format!("{name}: p50"), time)];
        if self.upstream.is_some() {
            let added = (time.as_secs_f64() - direct.as_secs_f64()) * 1e3;
            figures.push(Figure::new(format!("{name}: added to the node's"), Unit::Millis, added));
        }
        Ok(figures)
    }

    /// The genesis block, which is the same however the node mines.
    pub(super) async fn cached(&self) -> Result<Vec<Figure>> {
        let (method, params) = ("eth_getBlockByNumber", json!(["0x0", false]));
        let expected: Block = self.node().call(method, params.clone()).await?;
        let (name, body) = (format!("A cached read (`{method}`)"), request(method, params));
        let alone = async |connection: &mut Connection| {
            let time = connection.post(&body).await?;
            check!(result::<Block>(connection.reply())? == expected, "a block is not the node's");
            Ok(time)
        };
        let mut figures = self.one_by_one(&format!("{name}: p50"), alone).await?;
        figures.extend(hammer(self.endpoint, self.process, &name, &[(body, expected)]).await?);
        Ok(figures)
    }

    /// The clock stops once the node holds or has mined them all, and not at the last reply.
    pub(super) async fn relay(&self) -> Result<Vec<Figure>> {
        let (entries, connections) =
            (self.lane(Lane::Fill), self.plan.load.batch_connections.get());
        let (queues, mut connections) = self.prepare(Lane::Fill, BATCH, connections).await?;
        let mut intake = Intake { node: self.node(), height: 0, mined: 0 };
        let due = intake.count().await? + survivors(entries).count();
        let relay = async {
            let answers = drain(&queues, &mut connections).await?;
            // A refusal would otherwise be waited for.
            if intake.count().await? < due {
                checked_times(&answers)?;
                until("the node to have them", async || Ok(intake.count().await? >= due)).await?;
            }
            Ok(answers)
        };
        let (answers, usage) = Usage::of(self.process, relay).await?;
        checked_times(&answers)?;
        let mut node = self.node().connect().await?;
        for (body, nonce) in self.nonce_calls() {
            let has_all = async || {
                node.post(&body).await?;
                Ok(result::<U64>(node.reply())? == nonce)
            };
            until("a sender's transactions to be pending in the node", has_all).await?;
        }
        let name = format!("Sends in batches of {BATCH}, until the node has them");
        Ok(Figure::throughput(&name, entries.len(), &usage))
    }

    fn node(&self) -> &Endpoint {
        self.upstream.unwrap_or(self.endpoint)
    }
}

/// Counts the transactions that a node has taken: those in its blocks, and those in its pool.
struct Intake<'a> {
    node: &'a Endpoint,
    /// The last block that is counted in `mined`.
    height: u64,
    mined: usize,
}

impl Intake<'_> {
    async fn count(&mut self) -> Result<usize> {
        let head: U64 = self.node.call("eth_blockNumber", json!([])).await?;
        while self.height < head.to() {
            self.height += 1;
            let block = json!([U64::from(self.height)]);
            let count: U64 = self.node.call("eth_getBlockTransactionCountByNumber", block).await?;
            self.mined += count.to::<usize>();
        }
        Ok(self.mined + pool_status(self.node).await?.ok_or(Error::NoSuchMethod)?.total())
    }
}
