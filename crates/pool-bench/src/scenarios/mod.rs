//! Situations that need a chain around the server, which mock nodes in this process provide.

mod blobs;
mod catch_up;
mod fast_chain;
mod mirror;
mod soak;
mod upstream_calls;

use std::num::NonZeroUsize;
use std::time::Duration;

use alloy_primitives::U64;
use serde_json::json;
use test_support::{MockChain, MockNode};
use tokio::time::{Instant, sleep_until};

use crate::client::until;
use crate::corpus::{Corpus, Entry};
use crate::error::{Error, Result};
use crate::report::{Figure, Report};
use crate::rows::sends::send_all;
use crate::server::{Server, Setup, Template};

#[derive(Clone, Copy, clap::ValueEnum)]
enum Situation {
    /// 1,500 blocks behind three upstreams 50 ms away, of which one strips blocks and one stalls
    CatchUp,
    /// 100 ms blocks from an upstream 200 ms away, with 20,000 pooled senders
    FastChain,
    /// An upstream announces 5,000 transactions a second, and then --blocks mine 200 each; the
    /// server needs --mirror
    Mirror,
    /// 500 blob transactions arrive while a wallet sends plain ones
    Blobs,
    /// Sends, replacements and blocks for --minutes, with memory and disk each minute
    Soak,
    /// The calls that a send and a block cost the node, for each of --pool-sizes
    UpstreamCalls,
}

#[derive(clap::Args)]
pub(crate) struct Scenario {
    situation: Situation,
    /// The server to start, without a shell. {port}, {datadir} and {upstreams} are filled in
    #[arg(long, value_name = "NAME=COMMAND")]
    server: Template,
    /// How long a soak lasts
    #[arg(long, value_name = "N", default_value = "20")]
    minutes: u64,
    /// How many blocks `mirror` and `upstream-calls` make
    #[arg(long, value_name = "N", default_value = "3")]
    blocks: NonZeroUsize,
    /// The time between those blocks
    #[arg(long, value_name = "MS", default_value_t = 12_000)]
    slot: u64,
    /// The numbers of pooled senders at which upstream calls are counted
    #[arg(long, value_name = "N", value_delimiter = ',', default_value = "100,100000")]
    pool_sizes: Vec<NonZeroUsize>,
    #[command(flatten)]
    setup: Setup,
    #[command(flatten)]
    fast_chain: fast_chain::Options,
    #[command(flatten)]
    corpus: Corpus,
}

impl Scenario {
    pub(crate) async fn run(self) -> Result<Report> {
        if !self.server.wants_upstreams() {
            return Err(Error::Usage("the server's command needs {upstreams}".into()));
        }
        let mut report = Report::new(vec![self.server.name.clone()]);
        let record = &mut |figure: Figure| report.record(&self.server.name, figure);
        match self.situation {
            Situation::CatchUp => self.catch_up(record).await,
            Situation::FastChain => self.fast_chain(record).await,
            Situation::Mirror => self.mirror(record).await,
            Situation::Blobs => self.blobs(record).await,
            Situation::Soak => self.soak(record).await,
            Situation::UpstreamCalls => self.upstream_calls(record).await,
        }?;
        Ok(report)
    }

    async fn start_behind(&self, nodes: &[MockNode]) -> Result<Server> {
        let template = self.server.behind(nodes.iter().map(MockNode::ws_url));
        Server::start(&template, &self.setup).await
    }

    /// Mines `block`, and lets a slot pass. Returns how long the server took to apply it.
    async fn slot(&self, chain: &MockChain, server: &Server, block: &[Entry]) -> Result<Duration> {
        let head = chain.mine(&block.iter().map(Entry::signed).collect::<Vec<_>>());
        let mined = Instant::now();
        let height = async || server.endpoint.call::<U64>("eth_blockNumber", json!([])).await;
        until("a block", async || Ok(height().await? == U64::from(head.number))).await?;
        let lag = mined.elapsed();
        sleep_until(mined + Duration::from_millis(self.slot)).await;
        Ok(lag)
    }
}
