//! An upstream announces the corpus at a steady rate, and the server has to pool all of it.

use std::time::{Duration, Instant};

use itertools::Itertools;
use test_support::MockNode;

use super::{Scenario, until};
use crate::corpus::{Entry, Lane};
use crate::error::Result;
use crate::process::Usage;
use crate::report::Figure;
use crate::rows::pool_status;

/// 5,000 a second.
const BURST: usize = 100;
const PERIOD: Duration = Duration::from_millis(20);

impl Scenario {
    pub(super) async fn mirror(&self, mut record: impl FnMut(Figure)) -> Result<()> {
        let chain = self.corpus.mock_chain();
        let transactions = self.corpus.sign(Lane::Fill).iter().map(Entry::signed).collect_vec();
        let nodes = [MockNode::start(&chain).await];
        let server = self.start_behind(&nodes).await?;
        until("the mirror; pass --mirror", async || Ok(nodes[0].count("txpool_content") > 0))
            .await?;

        let mirror = async {
            let mut ticks = tokio::time::interval(PERIOD);
            for burst in transactions.chunks(BURST) {
                ticks.tick().await;
                chain.announce(burst);
            }
            let announced = Instant::now();
            let pooled =
                async || pool_status(&server.endpoint).await.map(|it| it.map(|it| it.total()));
            until("all that was announced", async || {
                Ok(pooled().await? == Some(transactions.len()))
            })
            .await?;
            Ok(announced.elapsed())
        };
        let (lag, usage) = Usage::of(server.process(), mirror).await?;
        record(Figure::rate("Mirrored", transactions.len(), &usage));
        Figure::server_cpu("Mirrored", transactions.len(), &usage)
            .into_iter()
            .for_each(&mut record);
        record(Figure::time("The last was pooled after", lag));
        server.kill().await
    }
}
