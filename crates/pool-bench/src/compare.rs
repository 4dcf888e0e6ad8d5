//! Servers side by side. Each starts afresh for every round, and the order turns around from one
//! round to the next, so that a machine whose speed drifts favours none.

use std::num::NonZeroUsize;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use itertools::Itertools;
use test_support::MockNode;

use crate::error::{Error, Result, cannot, check};
use crate::report::{Figure, Report};
use crate::rows::{Plan, Row, Trial, pool_status};
use crate::server::{POLL, Server, Template};

/// A restarted pool that has not grown for this long has loaded all that it will.
const STALLED: Duration = Duration::from_secs(20);

#[derive(Debug, clap::Args)]
pub(crate) struct Contest {
    /// A server to start, without a shell. {port}, {datadir} and {genesis} are filled in, and
    /// {upstreams} with a mock node. Repeat it for each; ratios are those of the first to the others
    #[arg(long = "server", value_name = "NAME=COMMAND", required = true)]
    servers: Vec<Template>,
    /// How often each server is measured
    #[arg(long, value_name = "N", default_value = "3")]
    rounds: NonZeroUsize,
    /// The servers' cores, as `taskset -c` takes them [default: all]
    #[arg(long, value_name = "LIST")]
    server_cores: Option<String>,
    /// The client's cores, once it has signed [default: all]
    // Servers would otherwise inherit them.
    #[arg(long, value_name = "LIST", requires = "server_cores")]
    client_cores: Option<String>,
}

impl Contest {
    pub(crate) async fn run(&self, plan: &Plan) -> Result<Report> {
        let names = self.servers.iter().map(|server| server.name.clone()).collect_vec();
        if !names.iter().all_unique() {
            return Err(Error::Usage("each --server needs a name of its own".into()));
        }
        let scratch = &plan.load.scratch;
        let genesis = tempfile::Builder::new().suffix(".json").tempfile_in(scratch);
        let genesis = genesis.map_err(cannot(format!("write in {}", scratch.display())))?;
        crate::write_json(genesis.path(), &plan.load.corpus.genesis())?;
        if let Some(cores) = &self.client_cores {
            pin_self(cores)?;
        }

        let mut report = Report::new(names);
        let mut order = self.servers.iter().collect_vec();
        for round in 1..=self.rounds.get() {
            eprintln!("Round {round} of {}", self.rounds);
            for (stage, template) in plan.stages().flat_map(|it| order.iter().map(move |t| (it, t)))
            {
                let outcome = self.stage(plan, stage, template, genesis.path(), &mut report).await;
                if let Err(error) = outcome {
                    report.fault(&template.name, error);
                }
            }
            order.reverse();
        }
        Ok(report)
    }

    async fn stage(
        &self,
        plan: &Plan,
        stage: &[Row],
        template: &Template,
        genesis: &Path,
        report: &mut Report,
    ) -> Result<()> {
        let cores = self.server_cores.as_deref();
        let (mut template, mut node) = (template.clone(), None);
        if template.wants_upstreams() {
            let chain = plan.load.corpus.mock_chain();
            template = template.behind([node.insert(MockNode::start(&chain).await).ws_url()]);
        }
        let mut server = Server::start(&template, cores, genesis, &plan.load.scratch).await?;
        let name = &template.name;
        let trial = Trial { plan, name, endpoint: &server.endpoint, process: server.process() };
        trial.run(stage, report).await?;
        if stage.contains(&Row::Restart) {
            restart(&mut server, |figure| report.record(name, figure)).await?;
        }
        server.kill().await
    }
}

/// Times the first answer, and the first that counts the whole pool: a server may load it later.
async fn restart(server: &mut Server, mut record: impl FnMut(Figure)) -> Result<()> {
    let Some(before) = pool_status(&server.endpoint).await? else { return Ok(()) };
    server.stop().await?;
    let started = server.resume().await?;
    record(Figure::time("Restart: first answer", started.elapsed()));
    let (mut most, mut grew) = (0, Instant::now());
    loop {
        let back = pool_status(&server.endpoint).await?.ok_or(Error::NoSuchMethod)?.total();
        if back >= before.total() {
            record(Figure::time("Restart: the whole pool is back", started.elapsed()));
            return Ok(());
        }
        if back > most {
            (most, grew) = (back, Instant::now());
        }
        check!(grew.elapsed() < STALLED, "restart: {back} of {} came back", before.total());
        tokio::time::sleep(POLL).await;
    }
}

fn pin_self(cores: &str) -> Result<()> {
    let pid = std::process::id().to_string();
    let pinned = Command::new("taskset").args(["-a", "-c", "-p", cores, &pid]).output();
    let pinned = pinned.map_err(cannot("run taskset"))?;
    let complaint = String::from_utf8_lossy(&pinned.stderr);
    check!(pinned.status.success(), "cannot use --client-cores {cores}: {}", complaint.trim());
    Ok(())
}
