//! txpoold's own methods, feed and commands on a filled pool, with a column for each interface.

mod calls;
mod feed;
mod interfaces;

use std::io::Read;
use std::time::{Duration, Instant};

use alloy_primitives::{U64, hex};
use bytes::Bytes;
use flate2::read::GzDecoder;
use itertools::Itertools;
use serde_json::{Value, json};
use strum::IntoEnumIterator;

use self::calls::{FEATURES, Feature, Pool};
use self::interfaces::{Caller, CommandLine, Interface};
use crate::client::{Endpoint, request};
use crate::corpus::{Corpus, Shape};
use crate::error::{Error, Result, cannot, check};
use crate::report::{Figure, Report, percentile};
use crate::rows::pool_status;
use crate::rows::reads::hammer;
use crate::rows::sends::send_all;
use crate::server::{Cores, Server, Setup, Template};
use crate::verify::{self, Listed};

/// How long a call is repeated through one interface, unless it has --samples sooner.
const SPAN: Duration = Duration::from_millis(500);

/// How often the whole pool is listed in each way.
const LISTINGS: usize = 3;

#[derive(clap::Args)]
pub(crate) struct Features {
    /// The server to start, without a shell; it must not mine. {port}, {datadir} and {genesis} are
    /// filled in. Its first word is also run for the commands
    #[arg(long, value_name = "NAME=COMMAND")]
    server: Template,
    #[command(flatten)]
    cores: Cores,
    #[command(flatten)]
    setup: Setup,
    #[command(flatten)]
    corpus: Corpus,
}

impl Features {
    pub(crate) async fn run(self) -> Result<Report> {
        if matches!(self.corpus.shape, Shape::Replacements | Shape::Rising) {
            return Err(Error::Usage("this needs a --shape whose transactions all stay".into()));
        }
        let (pool, genesis) = (Pool::new(&self.corpus), self.setup.write_genesis(&self.corpus)?);
        let template = self.server.on_genesis(genesis.path());
        let template = template.on_cores(self.cores.server_cores.as_deref());
        self.cores.pin_client()?;
        let mut server = Server::start(&template, &self.setup).await?;
        send_all(&server.endpoint, pool.entries()).await?;

        let endpoint = &server.endpoint.clone();
        let commands =
            &CommandLine { program: self.server.program(), key: self.setup.key.as_ref() };
        let mut tour = Tour {
            pool,
            endpoint,
            commands,
            report: Report::new(Interface::iter().map(|it| it.to_string()).collect()),
        };
        server.process().ok_or(Error::Interrupted)?.idle().await?;
        tour.feed().await?;
        tour.content().await?;
        if self.setup.key.is_some() {
            tour.key(&server).await?;
        }
        let empty = Server::start(&template, &self.setup).await?;
        tour.transfer(&empty).await?;
        empty.kill().await?;
        for (feature, interface) in FEATURES.iter().cartesian_product(Interface::iter()) {
            if let Err(error) = tour.call(feature, interface, self.corpus.samples.get()).await {
                tour.report.fault(&interface.to_string(), format!("{feature}: {error}"));
            }
        }
        tour.webhook(&mut server).await?;
        server.kill().await.map(|()| tour.report)
    }
}

/// A filled server's client, and what it has measured.
struct Tour<'a> {
    pool: Pool,
    endpoint: &'a Endpoint,
    commands: &'a CommandLine<'a>,
    report: Report,
}

impl<'a> Tour<'a> {
    /// Each measurement has a new one, since the server closes connections that lie idle.
    async fn caller(&self) -> Result<Caller<'a>> {
        Caller::open(self.endpoint, self.commands).await
    }

    /// The median, and the longest, in which work that the server does only now and then shows.
    async fn call(
        &mut self,
        feature: &Feature,
        interface: Interface,
        samples: usize,
    ) -> Result<()> {
        let Some(count) = interface.calls_at_once(feature) else { return Ok(()) };
        let mut caller = self.caller().await?;
        let (started, mut times) = (Instant::now(), Vec::new());
        while times.is_empty() || times.len() < samples && started.elapsed() < SPAN {
            let cases = (0..count).map(|_| (feature.case)(&mut self.pool)).collect_vec();
            let params = cases.iter().map(|case| &case.params).collect_vec();
            let (time, results) = caller.call(interface, feature, &params).await?;
            check!(results.len() == count, "{count} calls got {} replies", results.len());
            for (got, case) in results.iter().zip(&cases) {
                verify::holds(got, &case.expected)?;
            }
            times.push(time);
        }
        let figures = [
            Figure::each(format!("{feature}: p50, each"), count, percentile(&mut times, 50)),
            Figure::time(format!("{feature}: longest exchange"), percentile(&mut times, 100)),
        ];
        self.record(interface, figures);
        Ok(())
    }

    /// Each send has made one event, and the feed keeps the newest.
    async fn feed(&mut self) -> Result<()> {
        for interface in [Interface::Http, Interface::WebSocket] {
            let (feed, took) = feed::walk(&mut self.caller().await?, interface).await?;
            let sent = self.pool.entries().rev().take(feed.len()).map(|entry| entry.hash);
            check!(feed.iter().rev().map(|it| it.hash).eq(sent), "the feed is not what was sent");
            self.record(
                interface,
                [Figure::per_second("The whole feed: events", feed.len(), took)],
            );
            self.pool.feed = feed;
        }
        Ok(())
    }

    async fn webhook(&mut self, server: &mut Server) -> Result<()> {
        let walk = async || feed::walk(&mut self.caller().await?, Interface::Http).await;
        let (before, _) = walk().await?;
        let (delivered, rate) = feed::webhook(server, &before[before.len() - 1]).await?;
        // The restart may have trimmed a full feed.
        check!(delivered == walk().await?.0, "the webhook did not get the feed, once and in order");
        self.record(Interface::Http, [rate]);
        Ok(())
    }

    async fn content(&mut self) -> Result<()> {
        let (body, total) = (request("txpool_content", json!([])), self.pool.entries().count());
        for interface in [Interface::Http, Interface::WebSocket] {
            let mut caller = self.caller().await?;
            let list = async || caller.exchange(interface, &body).await;
            let figures = listings("`txpool_content`", list, |reply| {
                verify::whole_pool::<Listed<'_>>(reply, &[&self.pool.fill], total)
            });
            let figures = figures.await?;
            self.record(interface, figures);
        }
        let mut connection = self.endpoint.clone().accepting_gzip().connect().await?;
        let list = async || Ok((connection.post(&body).await?, connection.reply().to_vec().into()));
        let figures = listings("`txpool_content` with gzip", list, |packed| {
            let mut reply = Vec::new();
            GzDecoder::new(packed).read_to_end(&mut reply).map_err(cannot("unpack a reply"))?;
            verify::whole_pool::<Listed<'_>>(&reply, &[&self.pool.fill], total)
        });
        let figures = figures.await?;
        self.record(Interface::Http, figures);
        Ok(())
    }

    /// A key costs too little to show in a lone call, so the cheapest call is made many at a time.
    async fn key(&mut self, server: &Server) -> Result<()> {
        let counts = pool_status(&server.endpoint).await?.ok_or(Error::NoSuchMethod)?;
        let calls = [(request("txpool_status", json!([])), counts)];
        let keyless = server.endpoint.clone().with_key(None);
        for (how, endpoint) in [("with", &server.endpoint), ("without", &keyless)] {
            let name = format!("`txpool_status` {how} a key");
            match hammer(endpoint, server.process(), &name, &calls).await {
                Err(Error::Unauthorized) => eprintln!("{name}: not offered"),
                figures => self.record(Interface::Http, figures?),
            }
        }
        Ok(())
    }

    /// Exports the pool, and imports it into an `empty` server.
    async fn transfer(&mut self, empty: &Server) -> Result<()> {
        let file = empty.folder.path().join("export.txt");
        let (name, total) = (file.to_string_lossy(), self.pool.entries().count());
        let (export, _) = self.commands.run(self.endpoint, ["export", &name]).await?;
        let lines = std::fs::read_to_string(&file).map_err(cannot("read the export"))?;
        let sent = self.pool.entries().sorted_by_key(|entry| (entry.sender, entry.nonce));
        let sent = sent.map(|entry| hex::encode_prefixed(&entry.raw));
        check!(lines.lines().eq(sent), "the export is not what was sent, by sender and nonce");

        let (import, _) = self.commands.run(&empty.endpoint, ["import", &name]).await?;
        let counts: Value = empty.endpoint.call("txpool_status", json!([])).await?;
        verify::holds(&counts, &json!({ "pending": U64::from(self.pool.fill.len()) }))?;
        let figures = [
            Figure::per_second("`txpoold export`: transactions", total, export),
            Figure::per_second("`txpoold import`: transactions", total, import),
        ];
        self.record(Interface::CommandLine, figures);
        Ok(())
    }

    fn record(&mut self, interface: Interface, figures: impl IntoIterator<Item = Figure>) {
        figures.into_iter().for_each(|figure| self.report.record(&interface.to_string(), figure));
    }
}

/// The median time of a listing of the whole pool, and its size on the wire.
async fn listings(
    name: &str,
    mut list: impl AsyncFnMut() -> Result<(Duration, Bytes)>,
    verify: impl Fn(&[u8]) -> Result<()>,
) -> Result<[Figure; 2]> {
    let (mut times, mut size) = (Vec::new(), 0);
    for _ in 0..LISTINGS {
        let (time, reply) = list().await?;
        verify(&reply)?;
        times.push(time);
        size = reply.len();
    }
    let time = Figure::time(name, percentile(&mut times, 50));
    Ok([time, Figure::megabytes(format!("{name}: size"), size as f64)])
}
