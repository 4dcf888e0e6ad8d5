//! Reads the config and keys files again, at each SIGHUP.
//!
//! All that a file can be at fault for is found out before anything is changed. A setting that needs
//! a restart holds up no other, so that a key can always be revoked.

use std::path::PathBuf;
use std::sync::Arc;

use clap::ArgMatches;
use pool_service::Service;
use rpc_server::Api;
use state_adapter::upstream::Endpoint;
use tokio::signal::unix::Signal;

use crate::client::printable;
use crate::config_file;
use crate::error::Error;
use crate::open::Chain;
use crate::telemetry::LogLevel;
use crate::webhook::Webhook;

/// The flags that a reload applies.
const RELOADED: &[&str] = &[
    "auth.anonymous",
    "auth.keys",
    "log.level",
    "read-only",
    "rpc.trusted-proxy",
    "send-only",
    "txpool.locals",
    "txpool.pricelimit",
    "upstream",
    "upstream.header",
    "upstream.proxy",
    "webhook.secret",
    "webhook.url",
];

pub(crate) struct Reloader {
    pub(crate) service: Arc<Service>,
    pub(crate) api: Arc<Api>,
    pub(crate) chain: Chain,
    pub(crate) log_level: LogLevel,
    pub(crate) webhook: Webhook,
    /// The settings of the start.
    pub(crate) started_with: ArgMatches,
    /// Whether nothing since the start has told of strangers. So a file that has lost its keys, or
    /// names another address, does not open the pool to them.
    pub(crate) is_private: bool,
    /// These two are as they were last applied.
    pub(crate) endpoints: Vec<Endpoint>,
    pub(crate) pool: pool_core::Config,
}

impl Reloader {
    pub(crate) async fn run(mut self, mut hangups: Signal) {
        let count = |outcome| metrics::counter!("txpool_reloads_total", "outcome" => outcome);
        let (applied, failed) = (count("applied"), count("failed"));
        while hangups.recv().await.is_some() {
            match self.reload().await {
                Ok(()) => applied.increment(1),
                Err(error) => {
                    let cause = printable(&error.to_string());
                    tracing::error!("SIGHUP: the reload failed, and nothing has changed: {cause}");
                    failed.increment(1);
                }
            }
        }
    }

    async fn reload(&mut self) -> Result<(), Error> {
        let mut files =
            ["config", "keys"].into_iter().flat_map(|id| self.started_with.get_one::<PathBuf>(id));
        // A second read would find it empty.
        if let Some(pipe) = files.find(|path| path.exists() && !path.is_file()) {
            let cause = "only a regular file can be read again".into();
            return Err(Error::ConfigFile { path: pipe.clone(), cause });
        }
        let (cli, matches) = config_file::parse_command_line()?;
        let settings = cli.settings;
        settings.check()?;
        let (auth, endpoints) = (settings.auth.load(self.is_private)?, settings.endpoints()?);
        let webhook = settings.webhook.target()?;
        let mut waiting = config_file::differences(&self.started_with, &matches);
        waiting.retain(|flag| !RELOADED.contains(&&**flag));
        match &self.chain {
            _ if endpoints == self.endpoints => {}
            // The last step that can fail.
            Chain::Upstream(upstreams) if !endpoints.is_empty() => {
                upstreams.apply(upstreams.prepare(endpoints.clone()).await?);
                self.endpoints = endpoints;
            }
            // From the embedded chain to upstreams, or back.
            _ => waiting.push("upstream".into()),
        }

        let anonymous = auth.anonymous.map_or_else(|| "none".into(), |role| role.to_string());
        self.is_private &= !settings.auth.expects_strangers();
        self.api.set_auth(auth);
        self.webhook.set(webhook);
        self.log_level.set(&settings.log_level);
        self.apply_to_pool(settings.service().pool).await;
        for flag in waiting {
            tracing::warn!("--{flag} has changed, and needs a restart; its old value stays");
        }
        tracing::info!(%anonymous, "SIGHUP: the settings are reloaded");
        Ok(())
    }

    /// Only what the file has changed, so that a reload does not undo `admin_setPriceLimit`.
    async fn apply_to_pool(&mut self, new: pool_core::Config) {
        let confirm = async {
            // The locals come first, since the price limit spares them.
            if new.locals != self.pool.locals {
                self.service.set_locals(new.locals.clone()).await?;
            }
            if new.price_limit != self.pool.price_limit {
                self.service.set_price_limit(new.price_limit).await?;
            }
            Ok::<_, pool_service::Unconfirmed>(())
        };
        match confirm.await {
            Ok(()) => self.pool = new,
            Err(down) => tracing::error!(
                "--txpool.locals and --txpool.pricelimit may not have changed: {down}; reload again \
                 when /readyz is green"
            ),
        }
    }
}
