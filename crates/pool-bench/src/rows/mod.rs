//! The workloads, and the order in which they meet a server.

mod node;
pub(crate) mod reads;
pub(crate) mod sends;
mod streams;

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::time::Duration;

use clap::ValueEnum;
use itertools::Itertools;
use serde_json::json;

use crate::client::Endpoint;
use crate::corpus::{Corpus, Entry, Lane, Shape};
use crate::error::{Error, Result};
use crate::process::Process;
use crate::report::{Figure, Report};
use crate::server::Setup;
use crate::verify::Status;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, strum::Display, serde::Serialize)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Row {
    /// Sends in batches of 100
    Batches,
    /// Resident memory, for each pooled transaction and in all
    Memory,
    /// `txpool_status`
    Status,
    /// `eth_getTransactionCount` for the pending nonce
    Nonce,
    /// `txpool_content`, each time after a write
    Content,
    /// `txpool_inspect`, each time after a write
    Inspect,
    /// `txpool_contentFrom`
    ContentFrom,
    /// A page of `txpool_query`
    Query,
    /// A page of `txpool_best`
    Best,
    /// A send's latency while `txpool_content` is polled
    Dashboard,
    /// Time to answer after a restart (`compare` only)
    Restart,
    /// Single sends on many connections
    Singles,
    /// One wallet's latency, beside a bare `fdatasync`
    Wallet,
    /// Hashes to subscribers
    Hashes,
    /// Full transactions to subscribers
    Full,
    /// A read that a server has to pass to its node (`compare --node` only)
    Passthrough,
    /// A read of the chain that a server may keep (`compare --node` only)
    Cached,
    /// Sends in batches of 100, until the node has them all (`compare --node` only)
    Relay,
}

impl Row {
    /// Whether it belongs with the pool that the batches fill. The others start from an empty one.
    fn follows_fill(self) -> bool {
        !matches!(self, Self::Singles | Self::Wallet | Self::Hashes | Self::Full)
            && !self.needs_node()
    }

    fn needs_node(self) -> bool {
        matches!(self, Self::Passthrough | Self::Cached | Self::Relay)
    }

    /// Whether a server that keeps nothing can run it.
    fn only_sends(self) -> bool {
        matches!(self, Self::Batches | Self::Singles | Self::Wallet)
    }

    fn lanes(self) -> impl Iterator<Item = Lane> {
        let own = match self {
            Self::Content => Some(Lane::BeforeContent),
            Self::Inspect => Some(Lane::BeforeInspect),
            Self::Dashboard => Some(Lane::Dashboard),
            Self::Singles => Some(Lane::Singles),
            Self::Wallet => Some(Lane::Wallet),
            Self::Hashes => Some(Lane::Hashes),
            Self::Full => Some(Lane::Full),
            Self::Relay => Some(Lane::Fill),
            _ => None,
        };
        own.into_iter().chain(self.follows_fill().then_some(Lane::Fill))
    }
}

/// What to measure, and how hard to push.
#[derive(Clone, Debug, clap::Args, serde::Serialize)]
#[command(next_help_heading = "Load")]
#[serde(rename_all = "camelCase")]
pub(crate) struct Load {
    /// The rows to run [default: all that suit the shape; with --node, its own and wallet]
    #[arg(long, value_enum, value_delimiter = ',')]
    rows: Vec<Row>,
    /// Connections that send batches
    #[arg(long, value_name = "N", default_value = "8")]
    batch_connections: NonZeroUsize,
    /// Connections that send singly
    #[arg(long, value_name = "N", default_value = "256")]
    connections: NonZeroUsize,
    /// WebSocket connections that subscribe
    #[arg(long, value_name = "N", default_value = "200")]
    subscribers: NonZeroUsize,
    #[command(flatten)]
    #[serde(skip)]
    pub(crate) setup: Setup,
    #[command(flatten)]
    pub(crate) corpus: Corpus,
}

/// A load with its transactions signed.
pub(crate) struct Plan {
    pub(crate) load: Load,
    lanes: HashMap<Lane, Vec<Entry>>,
}

impl Plan {
    pub(crate) fn new(mut load: Load, has_node: bool) -> Result<Self> {
        // The other rows count on finding all that they sent.
        let suits = |row: &Row| {
            load.corpus.shape != Shape::Rising
                || matches!(row, Row::Batches | Row::Memory | Row::Status | Row::Singles)
        };
        if let Some(row) = load.rows.iter().find(|row| !suits(row)) {
            return Err(Error::Usage(format!("row {row} cannot run on a pool that evicts")));
        }
        if let Some(row) = load.rows.iter().find(|row| row.needs_node() && !has_node) {
            return Err(Error::Usage(format!("row {row} needs compare --node")));
        }
        let is_usual = |row: &Row| *row == Row::Wallet || row.needs_node() == has_node;
        let chosen = |row: &Row| {
            if load.rows.is_empty() { suits(row) && is_usual(row) } else { load.rows.contains(row) }
        };
        load.rows = Row::value_variants().iter().copied().filter(chosen).collect();
        let lanes = load.rows.iter().flat_map(|row| row.lanes()).unique();
        let lanes = lanes.map(|lane| (lane, load.corpus.sign(lane))).collect();
        Ok(Self { load, lanes })
    }

    /// The rows, in groups that each deserve a fresh server.
    pub(crate) fn stages(&self) -> impl Iterator<Item = &[Row]> {
        self.load.rows.chunk_by(|a, b| a.follows_fill() == b.follows_fill())
    }
}

/// A plan and the server that it is run against.
pub(crate) struct Trial<'a> {
    pub(crate) plan: &'a Plan,
    pub(crate) name: &'a str,
    pub(crate) endpoint: &'a Endpoint,
    pub(crate) process: Option<Process>,
    /// The real node behind the server, if there is one.
    pub(crate) upstream: Option<&'a Endpoint>,
}

impl Trial<'_> {
    /// Runs one of the plan's stages. A row that fails is reported, and the next one runs.
    /// Returns how long the fill took to send, if the stage has one.
    pub(crate) async fn run(&self, stage: &[Row], report: &mut Report) -> Result<Option<Duration>> {
        let has_pool = pool_status(self.endpoint).await?.is_some();
        let rows = stage.iter().filter(|row| has_pool || row.only_sends()).collect_vec();
        let mut fill = None;
        if rows.iter().any(|row| row.follows_fill()) {
            fill = Some(self.fill().await?);
        }
        for row in rows {
            let outcome = match (row, &mut fill) {
                (Row::Batches, Some((flood, _))) => Ok(std::mem::take(&mut flood.speed)),
                (Row::Memory, Some((_, memory))) => Ok(std::mem::take(memory)),
                _ => self.measure(*row).await,
            };
            match outcome {
                Ok(figures) => figures.into_iter().for_each(|it| report.record(self.name, it)),
                Err(Error::NoSuchMethod) => eprintln!("{}: {row}: not offered", self.name),
                Err(error) => report.fault(self.name, format!("{row}: {error}")),
            }
        }
        Ok(fill.map(|(flood, _)| flood.elapsed))
    }

    async fn measure(&self, row: Row) -> Result<Vec<Figure>> {
        self.settle().await?;
        match row {
            Row::Status => self.status().await,
            Row::Nonce => self.nonce().await,
            Row::Content => self.content().await,
            Row::Inspect => self.inspect().await,
            Row::ContentFrom => self.content_from().await,
            Row::Query => self.query().await,
            Row::Best => self.best().await,
            Row::Dashboard => self.dashboard().await,
            Row::Singles => self.singles().await,
            Row::Wallet => self.wallet().await,
            Row::Hashes => self.stream(streams::Notice::Hash).await,
            Row::Full => self.stream(streams::Notice::Full).await,
            Row::Passthrough => self.passthrough().await,
            Row::Cached => self.cached().await,
            Row::Relay => self.relay().await,
            // The fill measures the first two, and whoever started the server the third.
            Row::Batches | Row::Memory | Row::Restart => Ok(Vec::new()),
        }
    }

    fn lane(&self, lane: Lane) -> &[Entry] {
        &self.plan.lanes[&lane]
    }

    async fn settle(&self) -> Result<()> {
        match self.process {
            Some(process) => process.idle().await,
            None => Ok(()),
        }
    }

    async fn counts(&self) -> Result<Status> {
        pool_status(self.endpoint).await?.ok_or(Error::NoSuchMethod)
    }
}

/// The pool's counts, or `None` from a server that has no pool.
pub(crate) async fn pool_status(endpoint: &Endpoint) -> Result<Option<Status>> {
    match endpoint.call("txpool_status", json!([])).await {
        Err(Error::NoSuchMethod) => Ok(None),
        reply => reply.map(Some),
    }
}
