//! Servers side by side. Each starts afresh for every round, and the order turns around from one
//! round to the next, so that a machine whose speed drifts favours none.

use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use itertools::Itertools;
use test_support::MockNode;

use crate::client::POLL;
use crate::error::{Error, Result, check};
use crate::report::{Figure, Report, Unit};
use crate::rows::{Plan, Row, Trial, pool_status};
use crate::server::{Cores, Server, Template};

/// A restarted pool that has not grown for this long has loaded all that it will.
const STALLED: Duration = Duration::from_secs(20);

#[derive(Debug, clap::Args)]
pub(crate) struct Contest {
    /// A server to start, without a shell. {port}, {datadir} and {genesis} are filled in, and
    /// {upstreams} with --node or else a mock node. Repeat it for each; ratios are those of the
    /// first to the others
    #[arg(long = "server", value_name = "NAME=COMMAND", required = true)]
    servers: Vec<Template>,
    /// How often each server is measured
    #[arg(long, value_name = "N", default_value = "3")]
    rounds: NonZeroUsize,
    #[command(flatten)]
    cores: Cores,
    /// A real node, started like a server: afresh behind each, and once more to be asked directly
    #[arg(long, value_name = "NAME=COMMAND")]
    pub(crate) node: Option<Template>,
    /// The node's cores [default: the servers']
    #[arg(long, value_name = "LIST", requires = "node")]
    node_cores: Option<String>,
    /// How the servers reach the node
    #[arg(long, value_name = "SCHEME", default_value = "ws", value_parser = ["ws", "http"], requires = "node")]
    node_scheme: String,
}

impl Contest {
    pub(crate) async fn run(&self, plan: &Plan) -> Result<Report> {
        if self.node.is_some() && !self.servers.iter().all(Template::wants_upstreams) {
            return Err(Error::Usage("with --node, each --server needs {upstreams}".into()));
        }
        let genesis = plan.load.setup.write_genesis(&plan.load.corpus)?;
        let server_cores = self.cores.server_cores.as_deref();
        let ready =
            |template: &Template, cores| template.on_genesis(genesis.path()).on_cores(cores);
        let node_cores = self.node_cores.as_deref().or(server_cores);
        let node = self.node.as_ref().map(|node| ready(node, node_cores));
        let servers = self.servers.iter().map(|server| ready(server, server_cores));
        let mut order = servers.chain(node.clone()).collect_vec();
        let names = order.iter().map(|server| server.name.clone()).collect_vec();
        if !names.iter().all_unique() {
            return Err(Error::Usage("each --server and --node needs a name of its own".into()));
        }
        self.cores.pin_client()?;

        let mut report = Report::new(names);
        for round in 1..=self.rounds.get() {
            eprintln!("Round {round} of {}", self.rounds);
            for (stage, template) in plan.stages().flat_map(|it| order.iter().map(move |t| (it, t)))
            {
                let outcome = self.stage(plan, stage, template, node.as_ref(), &mut report).await;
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
        node: Option<&Template>,
        report: &mut Report,
    ) -> Result<()> {
        let (setup, name) = (&plan.load.setup, &template.name);
        let (mut mock, mut real) = (None, None);
        let url = match node {
            _ if !template.wants_upstreams() => None,
            Some(node) => {
                Some(real.insert(Server::start(node, setup).await?).endpoint.url(&self.node_scheme))
            }
            None => {
                let chain = plan.load.corpus.mock_chain();
                Some(mock.insert(MockNode::start(&chain).await).ws_url().into())
            }
        };
        if let Some(node) = real.as_ref().and_then(Server::process) {
            node.idle().await?;
        }
        let mut server = Server::start(&template.behind(url), setup).await?;
        let upstream = real.as_ref().map(|node| &node.endpoint);
        let trial =
            Trial { plan, name, endpoint: &server.endpoint, process: server.process(), upstream };
        if let Some(sending) = trial.run(stage, report).await?
            && stage.contains(&Row::Restart)
        {
            restart(&mut server, sending, |figure| report.record(name, figure)).await?;
        }
        try_join_all(real.into_iter().chain([server]).map(Server::kill)).await.map(drop)
    }
}

/// Times the first answer, and the first that counts the whole pool: a server may load it later.
async fn restart(
    server: &mut Server,
    sending: Duration,
    mut record: impl FnMut(Figure),
) -> Result<()> {
    let Some(before) = pool_status(&server.endpoint).await? else { return Ok(()) };
    server.stop().await?;
    let started = server.resume().await?;
    record(Figure::time("Restart: first answer", started.elapsed()));
    let (mut most, mut grew) = (0, Instant::now());
    loop {
        let back = pool_status(&server.endpoint).await?.ok_or(Error::NoSuchMethod)?.total();
        if back >= before.total() {
            let took = started.elapsed();
            record(Figure::time("Restart: the whole pool is back", took));
            let share = 100.0 * took.div_duration_f64(sending);
            record(Figure::new("Restart: as a share of the sending", Unit::Percent, share));
            return Ok(());
        }
        if back > most {
            (most, grew) = (back, Instant::now());
        }
        check!(grew.elapsed() < STALLED, "restart: {back} of {} came back", before.total());
        tokio::time::sleep(POLL).await;
    }
}
