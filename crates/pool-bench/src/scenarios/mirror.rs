//! An upstream announces the corpus at a steady rate, and the server has to pool all of it. Then
//! blocks of mainnet's size take from that pool.

use std::time::{Duration, Instant};

use itertools::Itertools;
use test_support::MockNode;

use super::{Scenario, until};
use crate::corpus::{Entry, Lane};
use crate::error::{Error, Result, check};
use crate::process::Usage;
use crate::report::{Figure, Unit, percentile};
use crate::rows::pool_status;

/// 5,000 a second.
const BURST: usize = 100;
const PERIOD: Duration = Duration::from_millis(20);

/// The transactions of a block.
const BLOCK: usize = 200;

impl Scenario {
    pub(super) async fn mirror(&self, mut record: impl FnMut(Figure)) -> Result<()> {
        let chain = self.corpus.mock_chain();
        chain.finalize(0);
        let (entries, blocks) = (self.corpus.sign(Lane::Fill), self.blocks.get());
        let Some(left) = entries.len().checked_sub(blocks * BLOCK) else {
            return Err(Error::Usage(format!("each of --blocks needs {BLOCK} --transactions")));
        };
        let transactions = entries.iter().map(Entry::signed).collect_vec();
        let nodes = [MockNode::start(&chain).await];
        let server = self.start_behind(&nodes).await?;
        until("the mirror; pass --mirror", async || Ok(nodes[0].count("txpool_content") > 0))
            .await?;
        let process = server.process().ok_or(Error::Interrupted)?;
        let pooled = async || pool_status(&server.endpoint).await.map(|it| it.map(|it| it.total()));
        let empty = process.settled_bytes().await? as f64;

        let mirror = async {
            let mut ticks = tokio::time::interval(PERIOD);
            for burst in transactions.chunks(BURST) {
                ticks.tick().await;
                chain.announce(burst);
            }
            let announced = Instant::now();
            until("all that was announced", async || Ok(pooled().await? == Some(entries.len())))
                .await?;
            Ok(announced.elapsed())
        };
        let (lag, usage) = Usage::of(Some(process), mirror).await?;
        Figure::throughput("Mirrored", entries.len(), &usage).into_iter().for_each(&mut record);
        record(Figure::time("The last was pooled after", lag));
        let full = process.settled_bytes().await? as f64;
        record(Figure::megabytes("Memory with all pooled", full));
        let each = (full - empty) / entries.len() as f64;
        record(Figure::new("Memory a pooled transaction", Unit::Bytes, each));

        let mine = async {
            let mut lags = Vec::new();
            for block in entries.chunks(BLOCK).take(blocks) {
                lags.push(self.slot(&chain, &server, block).await?);
            }
            Ok(lags)
        };
        let (mut lags, cpu) = process.threads_cpu(|_| true, mine).await?;
        check!(pooled().await? == Some(left), "the blocks should have left {left} in the pool");
        record(Figure::time(
            format!("A block of {BLOCK} is applied after"),
            percentile(&mut lags, 50),
        ));
        if let Some(cpu) = cpu {
            record(Figure::time("A block and its slot: server CPU", cpu / blocks as u32));
        }
        record(Figure::megabytes("Memory after the blocks", process.resident_bytes()? as f64));
        server.kill().await
    }
}
