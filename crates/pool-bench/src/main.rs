//! A load generator for any Ethereum transaction pool endpoint. It checks every reply.

mod client;
mod compare;
mod corpus;
mod error;
mod features;
mod floor;
mod process;
mod recovery;
mod report;
mod rows;
mod scenarios;
mod server;
mod verify;

use std::num::NonZeroU64;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Parser;
use serde_json::{Value, json};
use tokio::runtime::Builder;
use tokio::signal::unix::{SignalKind, signal};

use crate::client::Endpoint;
use crate::compare::Contest;
use crate::corpus::Corpus;
use crate::error::{Error, Result, cannot};
use crate::features::Features;
use crate::process::Process;
use crate::report::Report;
use crate::rows::{Load, Plan, Trial};
use crate::scenarios::Scenario;

/// A load generator for any Ethereum transaction pool endpoint. Measuring needs Linux.
#[derive(Parser)]
#[command(version)]
enum Command {
    /// Measure a running server that has this corpus' genesis, does not mine, and has not been
    /// sent the corpus before
    Run {
        /// Where it takes HTTP and WebSocket
        #[arg(long)]
        url: Endpoint,
        /// Its process, for the figures of CPU and memory
        #[arg(long)]
        pid: Option<u32>,
        #[command(flatten)]
        job: Job,
    },
    /// Start several servers in turn, and compare them
    Compare {
        #[command(flatten)]
        contest: Contest,
        #[command(flatten)]
        job: Job,
    },
    /// Start txpoold behind mock nodes, and put it through one situation
    Scenario(Scenario),
    /// Start txpoold, fill it, and time its own methods, feed and commands through each interface
    Features(Features),
    /// Write a genesis, in geth's format, that funds the corpus
    Genesis {
        /// Where to [default: standard output]
        #[arg(long, value_name = "FILE")]
        out: Option<PathBuf>,
        #[command(flatten)]
        corpus: Corpus,
    },
    /// Serve sends by only decoding, recovering and replying: the most that a pool could reach
    Floor {
        /// The port, on loopback
        #[arg(long)]
        port: u16,
    },
    /// Time the recovery of a sender with libsecp256k1 and with k256
    Recovery {
        /// How many signatures a round recovers
        #[arg(long, value_name = "N", default_value = "2000")]
        signatures: NonZeroU64,
    },
}

#[derive(clap::Args)]
struct Job {
    /// Also write the results, with those of each round, as JSON
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    #[command(flatten)]
    load: Load,
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Run { url, pid, job } => job.run(false, async |plan| run(plan, url, pid).await),
        Command::Compare { contest, job } => {
            job.run(contest.node.is_some(), async |plan| contest.run(plan).await)
        }
        Command::Scenario(scenario) => publish(scenario.run(), |_| Ok(())),
        Command::Features(features) => publish(features.run(), |_| Ok(())),
        Command::Genesis { out: Some(path), corpus } => write_json(&path, &corpus.genesis()),
        Command::Genesis { out: None, corpus } => {
            println!("{:#}", corpus.genesis());
            Ok(())
        }
        Command::Floor { port } => block_on(Builder::new_multi_thread(), floor::serve(port)),
        Command::Recovery { signatures } => {
            recovery::measure(signatures.get()).map(|report| print!("{report}"))
        }
    };
    outcome.map_or_else(
        |error| {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

impl Job {
    /// Signs on all cores, and then measures.
    fn run(self, has_node: bool, measure: impl AsyncFnOnce(&Plan) -> Result<Report>) -> Result<()> {
        let plan = Plan::new(self.load, has_node)?;
        publish(measure(&plan), |report| {
            let all = json!({ "load": plan.load, "rows": report.lines(), "faults": report.faults });
            self.json.map_or(Ok(()), |path| write_json(&path, &all))
        })
    }
}

/// Measures on one thread, prints the report and lets `save` keep it. Any failed check is an error.
fn publish(
    measure: impl Future<Output = Result<Report>>,
    save: impl FnOnce(&Report) -> Result<()>,
) -> Result<()> {
    if cfg!(debug_assertions) {
        eprintln!("This is a debug build, which is a slow client: measure with --release.");
    }
    let report = block_on(Builder::new_current_thread(), measure)?;
    print!("{report}");
    save(&report)?;
    if report.faults.is_empty() { Ok(()) } else { Err(Error::Faults(report.faults.len())) }
}

async fn run(plan: &Plan, endpoint: Endpoint, pid: Option<u32>) -> Result<Report> {
    let endpoint = &endpoint.with_key(plan.load.setup.key.as_ref());
    let trial = Trial { plan, name: "server", endpoint, process: pid.map(Process), upstream: None };
    let mut report = Report::new(vec![trial.name.into()]);
    for stage in plan.stages() {
        if let Err(error) = trial.run(stage, &mut report).await {
            report.fault(trial.name, error);
        }
    }
    Ok(report)
}

/// A signal drops `work`, and with it any server and folder that it made.
fn block_on<T>(mut builder: Builder, work: impl Future<Output = Result<T>>) -> Result<T> {
    builder.enable_all().build().map_err(cannot("start the runtime"))?.block_on(async {
        let listen = |kind| signal(kind).map_err(cannot("listen for signals"));
        let mut interrupt = listen(SignalKind::interrupt())?;
        let mut terminate = listen(SignalKind::terminate())?;
        tokio::select! {
            outcome = work => outcome,
            _ = interrupt.recv() => Err(Error::Interrupted),
            _ = terminate.recv() => Err(Error::Interrupted),
        }
    })
}

fn write_json(path: &Path, value: &Value) -> Result<()> {
    std::fs::write(path, format!("{value:#}\n"))
        .map_err(cannot(format!("write {}", path.display())))
}
