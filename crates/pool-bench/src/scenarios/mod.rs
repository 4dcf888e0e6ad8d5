//! Situations that need a chain around the server, which mock nodes in this process provide.

mod blobs;
mod catch_up;
mod fast_chain;
mod mirror;
mod soak;

use std::path::{Path, PathBuf};
use std::time::Instant;

use test_support::MockNode;

use crate::client::{Endpoint, PATIENCE};
use crate::corpus::{Corpus, Entry};
use crate::error::{Error, Result};
use crate::report::{Figure, Report};
use crate::rows::sends::{BATCH, Parcel, checked_times, drain};
use crate::server::{POLL, Server, Template};

#[derive(Clone, Copy, clap::ValueEnum)]
enum Situation {
    /// 1,500 blocks behind three upstreams 50 ms away, of which one strips blocks and one stalls
    CatchUp,
    /// 100 ms blocks from an upstream 200 ms away, with 20,000 pooled senders
    FastChain,
    /// An upstream announces 5,000 transactions a second; the server needs --mirror
    Mirror,
    /// 500 blob transactions arrive while a wallet sends plain ones
    Blobs,
    /// Sends, replacements and blocks for --minutes, with memory and disk each minute
    Soak,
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
    /// Where the data folder goes; it should be on a real disk
    #[arg(long, value_name = "DIR", default_value_os_t = std::env::temp_dir())]
    scratch: PathBuf,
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
        }?;
        Ok(report)
    }

    async fn start_behind(&self, nodes: &[MockNode]) -> Result<Server> {
        let template = self.server.behind(nodes.iter().map(MockNode::ws_url));
        Server::start(&template, None, Path::new(""), &self.scratch).await
    }
}

async fn send_all<'a>(
    endpoint: &Endpoint,
    entries: impl IntoIterator<Item = &'a Entry>,
) -> Result<()> {
    let (queue, mut connection) = ([Parcel::pack(entries, BATCH)], [endpoint.connect().await?]);
    checked_times(&drain(&queue, &mut connection).await?).map(drop)
}

async fn until(what: &'static str, mut holds: impl AsyncFnMut() -> Result<bool>) -> Result<()> {
    let started = Instant::now();
    while !holds().await? {
        if started.elapsed() > PATIENCE {
            return Err(Error::Timeout(what));
        }
        tokio::time::sleep(POLL).await;
    }
    Ok(())
}
