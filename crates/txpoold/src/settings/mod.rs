//! Every setting of the service, and what each crate is told of them.

mod auth;
mod cluster;
mod limits;
mod pool;
mod upstreams;
mod webhook;

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::BoolishValueParser;
use clap::{Arg, ArgAction, Args, ValueEnum};
use rpc_server::Access;
use state_adapter::ChainId;
use state_adapter::upstream::Endpoint;
use url::Url;

use self::auth::AuthSettings;
use self::cluster::ClusterSettings;
use self::limits::LimitSettings;
use self::pool::PoolSettings;
use self::upstreams::UpstreamSettings;
use self::webhook::WebhookSettings;
use crate::error::Error;
use crate::values::{duration, ip_address, item, number};

/// The most bytes of transactions that wait for one sync.
const MAX_UNSYNCED_BYTES: usize = 64 << 20;

#[derive(Args, Debug)]
#[command(mut_args = finish)]
pub(crate) struct Settings {
    /// Read settings from this TOML file
    #[arg(long, value_name = "FILE")]
    pub(crate) config: Option<PathBuf>,
    /// Where to keep data [default: a folder for each chain in the user's data folder]
    #[arg(long, value_name = "DIR")]
    pub(crate) datadir: Option<PathBuf>,
    /// Which log lines to write: a level, or a filter such as info,state_adapter=debug
    #[arg(long = "log.level", value_name = "FILTER", default_value = "info", value_parser = crate::telemetry::filter)]
    pub(crate) log_level: String,
    /// The form of log lines, which go to standard error
    #[arg(long = "log.format", value_name = "FORMAT", default_value = "text", ignore_case = true)]
    pub(crate) log_format: LogFormat,

    #[command(flatten, next_help_heading = "Chain")]
    pub(crate) chain: ChainSettings,
    #[command(flatten, next_help_heading = "Server")]
    pub(crate) server: ServerSettings,
    #[command(flatten, next_help_heading = "Access")]
    pub(crate) auth: AuthSettings,
    #[command(flatten, next_help_heading = "Pool")]
    pool: PoolSettings,
    #[command(flatten, next_help_heading = "Limits")]
    pub(crate) limits: LimitSettings,
    #[command(flatten, next_help_heading = "Webhook")]
    pub(crate) webhook: WebhookSettings,
    #[command(flatten, next_help_heading = "Cluster")]
    pub(crate) cluster: ClusterSettings,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub(crate) enum LogFormat {
    Text,
    Json,
}

#[derive(Args, Debug)]
pub(crate) struct ChainSettings {
    /// A genesis file in geth's format: the embedded chain's start, or an upstream's fork schedule
    #[arg(long, value_name = "FILE")]
    pub(crate) genesis: Option<PathBuf>,
    /// How often the embedded chain seals a block when there is work; 0 for only on evm_mine
    #[arg(long = "dev.period", value_name = "DURATION", default_value = "2s", value_parser = duration)]
    pub(crate) dev_period: Duration,
    #[command(flatten)]
    pub(crate) upstreams: UpstreamSettings,
    /// Skip checking upstream blocks against their hashes; links are still checked
    #[arg(long = "upstream.trust")]
    pub(crate) trust: bool,
    /// Count a block this deep and an hour old as final, even if the nodes' finalized tag is lower
    #[arg(long = "finality.depth", value_name = "BLOCKS")]
    pub(crate) finality_depth: Option<u64>,
    /// How long a send waits for the nodes' first answers; 0 for not at all
    #[arg(long = "relay.wait", value_name = "DURATION", default_value = "1s", value_parser = duration)]
    relay_wait: Duration,
    /// Take in the upstreams' pending transactions
    #[arg(long)]
    mirror: bool,
}

#[derive(Args, Debug)]
pub(crate) struct ServerSettings {
    /// The address to listen on
    #[arg(long = "http.addr", value_name = "IP", default_value = "127.0.0.1", value_parser = ip_address)]
    pub(crate) address: IpAddr,
    /// The port for HTTP and WebSocket; 0 for any free one
    #[arg(long = "http.port", value_name = "PORT", default_value = "8545", value_parser = number::<u16>)]
    pub(crate) port: u16,
    /// The host names that requests may use; IP literals always pass, and * allows all
    #[arg(long = "http.vhosts", value_name = "NAME", default_value = "localhost", value_delimiter = ',', value_parser = item::<String>)]
    vhosts: Vec<String>,
    /// The origins whose pages may call over HTTP; * allows all
    #[arg(long = "http.corsdomain", value_name = "ORIGIN", value_delimiter = ',', value_parser = item::<String>)]
    cors_origins: Vec<String>,
    /// The origins whose pages may open a WebSocket, beside the server's own; * allows all
    #[arg(long = "ws.origins", value_name = "ORIGIN", default_value = "localhost", value_delimiter = ',', value_parser = item::<String>)]
    ws_origins: Vec<String>,
    /// Also serve the admin_ methods, on this loopback port
    #[arg(long = "admin.port", value_name = "PORT", value_parser = number::<u16>)]
    pub(crate) admin_port: Option<u16>,
    /// Listen beyond loopback even with the development keys, or with every sender local
    #[arg(long)]
    allow_insecure_bind: bool,
    /// How long to go on serving after SIGTERM, while /readyz fails
    #[arg(long = "shutdown.delay", value_name = "DURATION", default_value = "0", value_parser = duration)]
    pub(crate) shutdown_delay: Duration,
}

impl ServerSettings {
    /// Whether only trusted clients can reach the public port, as far as its address tells.
    pub(crate) const fn is_private(&self) -> bool {
        self.address.is_loopback() || self.allow_insecure_bind
    }
}

/// Parsed here and not by clap, whose errors would repeat the secret in a mistyped URL.
fn urls(flag: &'static str, texts: &[String], schemes: &[&str]) -> Result<Vec<Url>, Error> {
    let texts = (1..).zip(texts).filter(|(_, text)| !text.trim().is_empty());
    let parse = |(position, text): (usize, &String)| {
        let url = text.parse().ok().filter(|url: &Url| schemes.contains(&url.scheme()));
        url.ok_or_else(|| Error::Url { flag, position, schemes: schemes.join(":// or ") + "://" })
    };
    texts.map(parse).collect()
}

/// Gives a flag its variable, and lets a switch be turned off again with `=false`.
fn finish(arg: Arg) -> Arg {
    let Some(long) = arg.get_long() else { return arg };
    let variable = format!("TXPOOLD_{}", long.to_uppercase().replace(['.', '-'], "_"));
    // A variable may hold an API key.
    let arg = arg.env(variable).hide_env_values(true);
    if !matches!(arg.get_action(), ArgAction::SetTrue) {
        return arg;
    }
    let switch =
        arg.num_args(0..=1).require_equals(true).value_name("BOOL").hide_possible_values(true);
    switch.value_parser(BoolishValueParser::new())
}

impl Settings {
    /// Refuses settings that are out of range, at odds, or unsafe by accident.
    pub(crate) fn check(&self) -> Result<(), Error> {
        let service = self.service();
        self.cluster.check()?;
        self.webhook.target()?;
        self.pool.check()?;
        let (embedded, clustered) = (self.endpoints()?.is_empty(), self.cluster.is_given());
        let has_extra_methods = !self.chain.upstreams.extra_methods()?.is_empty();
        let conflicts = [
            (embedded && has_extra_methods, "--rpc.passthrough needs --upstream"),
            (embedded && self.chain.mirror, "--mirror needs --upstream"),
            (embedded && self.chain.trust, "--upstream.trust needs --upstream"),
            (embedded && self.chain.finality_depth.is_some(), "--finality.depth needs --upstream"),
            (
                clustered
                    && service.pool.no_locals
                    && service.pool.locals.is_empty()
                    && self.auth.keys.is_none(),
                "--cluster shares the locals, and --txpool.nolocals leaves none; name them with \
                 --txpool.locals, or give a key `local`",
            ),
            (
                clustered && service.pool.local_lifetime.is_some(),
                "--txpool.locallifetime cannot be used with --cluster, whose replicas would each \
                 go by their own clock; remove gapped locals through the admin port",
            ),
        ];
        if let Some((_, conflict)) = conflicts.into_iter().find(|(arises, _)| *arises) {
            return Err(Error::Conflict(conflict));
        }
        let address = self.server.address;
        if self.server.is_private() {
            return Ok(());
        }
        let (risk, remedy) = if embedded && self.chain.genesis.is_none() {
            ("the keys of the development accounts are public", "Use --upstream or --genesis")
        } else if !service.pool.no_locals {
            ("every sender would be local, and so could never be evicted", "Add --txpool.nolocals")
        } else {
            return Ok(());
        };
        Err(Error::InsecureBind { address, risk, remedy })
    }

    /// The upstreams, or none for the embedded chain.
    pub(crate) fn endpoints(&self) -> Result<Vec<Endpoint>, Error> {
        self.chain.upstreams.endpoints()
    }

    /// The same as [`Self::service`], in front of upstreams that serve this chain, if there are any.
    pub(crate) fn service_behind(&self, chain: Option<ChainId>) -> pool_service::Config {
        let mut config = self.service();
        if let Some(chain) = chain {
            config.policy = self.pool.policy_on(chain.id);
        }
        config
    }

    pub(crate) fn service(&self) -> pool_service::Config {
        let pool = &self.pool;
        pool_service::Config {
            pool: pool.config(),
            policy: pool.policy(),
            rejournal: pool.rejournal,
            history: pool.history,
            event_buffer: self.limits.event_buffer,
            max_sends: self.limits.sends,
            max_unsynced_bytes: MAX_UNSYNCED_BYTES,
            mirror: self.chain.mirror,
            unfinal_cap: pool.unfinal_cap,
            relay_wait: self.chain.relay_wait,
        }
    }

    /// What opens the public port to pages and names does not open the admin port.
    pub(crate) fn port(&self, access: Access) -> rpc_server::Config {
        let ServerSettings { vhosts, cors_origins, ws_origins, .. } = &self.server;
        let (vhosts, cors_origins, ws_origins) = match access {
            Access::Public => (vhosts.clone(), cors_origins.clone(), ws_origins.clone()),
            Access::Admin => (vec!["localhost".into()], Vec::new(), Vec::new()),
        };
        rpc_server::Config { access, vhosts, cors_origins, ws_origins }
    }
}
