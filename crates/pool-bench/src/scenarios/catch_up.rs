//! A server that was down while the corpus was mined has to tell the outcomes of its share of it.

use std::time::{Duration, Instant};

use alloy_primitives::U64;
use itertools::Itertools;
use serde_json::{Value, json};
use test_support::MockNode;

use super::{Scenario, send_all, until};
use crate::client::{Endpoint, request};
use crate::corpus::{Entry, Lane};
use crate::error::{Result, check};
use crate::report::{Figure, Unit};

const BLOCKS: usize = 1500;
const LATENCY: Duration = Duration::from_millis(50);
const STALL: Duration = Duration::from_secs(30);
/// The blocks that are fetched one at a time, to tell how long all would take so.
const SAMPLE: u32 = 40;

impl Scenario {
    pub(super) async fn catch_up(&self, mut record: impl FnMut(Figure)) -> Result<()> {
        let (chain, entries) = (self.corpus.mock_chain(), self.corpus.sign(Lane::Fill));
        let nodes = [
            MockNode::start(&chain).await,
            MockNode::start(&chain).await,
            MockNode::start(&chain).await,
        ];
        let blocks = (0..BLOCKS)
            .map(|at| &entries[at * entries.len() / BLOCKS..(at + 1) * entries.len() / BLOCKS]);
        let ours = (1u64..)
            .zip(blocks.clone())
            .filter_map(|(number, block)| Some((number, block.first()?)));
        let mut server = self.start_behind(&nodes).await?;
        send_all(&server.endpoint, ours.clone().map(|(_, entry)| entry)).await?;
        server.stop().await?;

        blocks.for_each(|block| _ = chain.mine(&block.iter().map(Entry::signed).collect_vec()));
        nodes.iter().for_each(|node| node.set(|faults| faults.latency = LATENCY));
        let one_at_a_time = fetch_singly(&nodes[2]).await? / SAMPLE * BLOCKS as u32;
        nodes[0].set(|faults| faults.strips_transactions = true);

        // It stalls once it has been given work, and not before it has shown its tip.
        let asked_before = nodes[1].count("eth_getBlockByNumber");
        let stall = async {
            until("a stall", async || {
                Ok(nodes[1].count("eth_getBlockByNumber") > asked_before + 20)
            })
            .await?;
            nodes[1].stall(STALL);
            Ok(())
        };
        let catch_up = async {
            let started = server.resume().await?;
            let height = async || server.endpoint.call::<U64>("eth_blockNumber", json!([])).await;
            until("the tip", async || Ok(height().await? == U64::from(BLOCKS))).await?;
            Result::<_>::Ok(started.elapsed())
        };
        let (took, ()) = tokio::try_join!(catch_up, stall)?;

        for (number, entry) in ours {
            let status: Value =
                server.endpoint.call("txpool_transactionStatus", json!([entry.hash])).await?;
            check!(
                status["blockNumber"] == json!(U64::from(number)),
                "in block {number}, but {status}"
            );
        }
        record(Figure::time("From the start until synced", took));
        record(Figure::time("One request at a time would take", one_at_a_time));
        record(Figure::new("Speed-up", Unit::Times, one_at_a_time.div_duration_f64(took)));
        server.kill().await
    }
}

async fn fetch_singly(node: &MockNode) -> Result<Duration> {
    let mut connection = node.http_url().as_str().parse::<Endpoint>()?.connect().await?;
    let started = Instant::now();
    for number in 1..=SAMPLE {
        connection.post(&request("eth_getBlockByNumber", json!([U64::from(number), true]))).await?;
    }
    Ok(started.elapsed())
}
