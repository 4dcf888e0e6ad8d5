//! Every setting of the service, and what each crate is told of them.

use std::net::IpAddr;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use alloy_primitives::{Address, U256};
use clap::builder::BoolishValueParser;
use clap::{Arg, ArgAction, Args, ValueEnum};
use pool_core::RpcPolicy;
use pool_service::ClusterConfig;
use rpc_server::Access;
use url::Url;

use crate::error::Error;
use crate::values::{count, duration, ether, ip_address, item, number, period, size, size_in_mib};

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
    #[command(flatten, next_help_heading = "Pool")]
    pool: PoolSettings,
    #[command(flatten, next_help_heading = "Limits")]
    limits: LimitSettings,
    #[command(flatten, next_help_heading = "Cluster")]
    cluster: ClusterSettings,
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
    /// A node to stand in front of, by http(s) or ws(s); repeat it for more of one chain
    #[arg(long, value_name = "URL", value_delimiter = ',')]
    upstream: Vec<String>,
    /// Check only the parent links of upstream blocks, for chains not in Ethereum's block format
    #[arg(long = "upstream.trust")]
    pub(crate) trust: bool,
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
}

#[derive(Args, Debug)]
struct PoolSettings {
    /// The lowest tip of a remote transaction
    #[arg(long = "txpool.pricelimit", value_name = "WEI", default_value = "1", value_parser = number::<u128>)]
    price_limit: u128,
    /// How much a replacement must raise both fee cap and tip
    #[arg(long = "txpool.pricebump", value_name = "PERCENT", default_value = "10", value_parser = number::<u64>)]
    price_bump: u64,
    /// The pending transactions that a remote sender keeps when the pool is crowded
    #[arg(long = "txpool.accountslots", value_name = "N", default_value = "16", value_parser = number::<usize>)]
    account_slots: usize,
    /// The pending transactions of all remote senders; with --mirror the default is 200000
    #[arg(long = "txpool.globalslots", value_name = "N", default_value = "5120", default_value_if("mirror", "true", "200000"), value_parser = number::<usize>)]
    global_slots: usize,
    /// The queued transactions of one remote sender
    #[arg(long = "txpool.accountqueue", value_name = "N", default_value = "64", value_parser = number::<usize>)]
    account_queue: usize,
    /// The queued transactions of all remote senders
    #[arg(long = "txpool.globalqueue", value_name = "N", default_value = "1024", value_parser = number::<usize>)]
    global_queue: usize,
    /// How long a remote sender's queue may stand still, and a mirrored transaction may stay
    #[arg(long = "txpool.lifetime", value_name = "DURATION", default_value = "3h", value_parser = duration)]
    lifetime: Duration,
    /// How often the journal is compacted, at the least
    #[arg(long = "txpool.rejournal", value_name = "DURATION", default_value = "1h", value_parser = period)]
    rejournal: Duration,
    /// Treat senders that come by RPC as remote, for a public endpoint
    #[arg(long = "txpool.nolocals")]
    no_locals: bool,
    /// Senders that are local however they come
    #[arg(long = "txpool.locals", value_name = "ADDRESS", value_delimiter = ',', value_parser = item::<Address>)]
    locals: Vec<Address>,
    /// The bytes of local transactions past which new ones are refused
    #[arg(long = "txpool.localcap", value_name = "SIZE", default_value = "512MiB", value_parser = size)]
    local_cap: usize,
    /// How long a local sender's queue may wait behind a nonce gap; 0 for ever
    #[arg(long = "txpool.locallifetime", value_name = "DURATION", default_value = "0", value_parser = duration)]
    local_lifetime: Duration,
    /// How many settled fates to remember: this many of locals, and as many of remotes
    #[arg(long = "txpool.history", value_name = "N", default_value = "100000", value_parser = number::<usize>)]
    history: usize,
    /// The bytes of pooled blobs past which new ones are refused
    #[arg(long = "blobpool.datacap", value_name = "SIZE", default_value = "2560MiB", value_parser = size)]
    blob_cap: usize,
    /// The most that gas may cost one transaction; 0 for no cap
    #[arg(long = "rpc.txfeecap", value_name = "ETHER", default_value = "1", value_parser = ether)]
    fee_cap: U256,
    /// Accept transactions without a chain id
    #[arg(long = "rpc.allow-unprotected-txs")]
    allow_unprotected: bool,
}

#[derive(Args, Debug)]
struct LimitSettings {
    /// The largest HTTP body or WebSocket message; a plain number counts MiB
    #[arg(long = "rpc.http-body-limit", value_name = "SIZE", default_value = "5MiB", value_parser = size_in_mib)]
    body: usize,
    /// The calls in one batch
    #[arg(long = "rpc.batch-request-limit", value_name = "N", default_value = "1000", value_parser = count)]
    batch: usize,
    /// The replies to one batch; also one page, and one poll of a filter
    #[arg(long = "rpc.batch-response-max-size", value_name = "SIZE", default_value = "25MB", value_parser = size)]
    reply: usize,
    /// The memory for large requests and replies under way; past it, only short ones are served
    #[arg(long = "rpc.max-buffered", value_name = "SIZE", default_value = "256MiB", value_parser = size)]
    buffers: usize,
    /// How deeply a call's arguments may nest
    #[arg(long = "rpc.json-depth", value_name = "N", default_value = "32", value_parser = count)]
    depth: usize,
    /// Open HTTP connections
    #[arg(long = "rpc.max-connections", value_name = "N", default_value = "4096", value_parser = count)]
    connections: usize,
    /// Open WebSockets
    #[arg(long = "ws.max-connections", value_name = "N", default_value = "2048", value_parser = count)]
    websockets: usize,
    /// Subscriptions, filters and waiting synchronous sends together
    #[arg(long = "rpc.max-subscriptions", value_name = "N", default_value = "16384", value_parser = count)]
    subscriptions: usize,
    /// How far a subscriber may fall behind, in bytes of events
    #[arg(long = "rpc.event-buffer", value_name = "SIZE", default_value = "96MiB", value_parser = size)]
    event_buffer: usize,
    /// How long a client may take to send a request, accept a byte or answer a ping
    #[arg(long = "rpc.idle-timeout", value_name = "DURATION", default_value = "2m", value_parser = period)]
    idle: Duration,
    /// Sends under way at once, from their arrival until their sync
    #[arg(long = "rpc.max-sends", value_name = "N", default_value = "32768", value_parser = count)]
    sends: usize,
    /// Replies to txpool_content and txpool_inspect, and pages of over 256, under way at once
    #[arg(long = "rpc.max-listings", value_name = "N", default_value = "32", value_parser = count)]
    listings: usize,
    /// The gas of an eth_call or an estimate on the embedded chain
    #[arg(long = "rpc.gascap", value_name = "GAS", default_value = "50000000", value_parser = count)]
    call_gas: usize,
    /// The blocks that one eth_getLogs may span on the embedded chain
    #[arg(long = "rpc.rangelimit", value_name = "N", default_value = "100000", value_parser = count)]
    log_blocks: usize,
    /// Calls a second from each client address; 0 for no limit
    #[arg(long = "rpc.rate-limit", value_name = "N", default_value = "0", value_parser = number::<u32>)]
    rate: u32,
}

#[derive(Args, Debug)]
struct ClusterSettings {
    /// The members of an etcd cluster through which replicas share their locals; a URL may hold a user and a password
    #[arg(long, value_name = "URL", value_delimiter = ',')]
    cluster: Vec<String>,
    /// The authority that signed etcd's certificate, in PEM [default: the system's]
    #[arg(long = "cluster.cacert", value_name = "FILE")]
    cacert: Option<PathBuf>,
    /// Our certificate for etcd, in PEM
    #[arg(long = "cluster.cert", value_name = "FILE")]
    cert: Option<PathBuf>,
    /// Its key, in PEM
    #[arg(long = "cluster.key", value_name = "FILE")]
    key: Option<PathBuf>,
}

impl ClusterSettings {
    fn config(&self) -> Result<Option<ClusterConfig>, Error> {
        let read = |path: &PathBuf| {
            std::fs::read(path)
                .map_err(|source| Error::Input { name: path.display().to_string(), source })
        };
        let identity = match (&self.cert, &self.key) {
            (Some(cert), Some(key)) => Some((read(cert)?, read(key)?)),
            (None, None) => None,
            _ => return Err(Error::Conflict("--cluster.cert and --cluster.key go together")),
        };
        let authority = self.cacert.as_ref().map(read).transpose()?;
        let is_secured = authority.is_some() || identity.is_some();
        let schemes = if is_secured { &["https"][..] } else { &["http", "https"] };
        let urls = urls("cluster", &self.cluster, schemes)?;
        Ok((!urls.is_empty()).then_some(ClusterConfig { urls, authority, identity }))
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
        let service = self.service()?;
        service.pool.validate()?;
        let (embedded, clustered) = (self.upstream_urls()?.is_empty(), service.cluster.is_some());
        let conflicts = [
            (embedded && self.chain.mirror, "--mirror needs --upstream"),
            (embedded && self.chain.trust, "--upstream.trust needs --upstream"),
            (
                clustered && !cfg!(feature = "cluster"),
                "this txpoold was built without --cluster; install protoc, and build it with \
                 `--features cluster`",
            ),
            (
                clustered && self.pool.no_locals && self.pool.locals.is_empty(),
                "--cluster shares the locals, and --txpool.nolocals leaves none; name them with \
                 --txpool.locals",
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
        if address.is_loopback() || self.server.allow_insecure_bind {
            return Ok(());
        }
        let (risk, remedy) = if embedded && self.chain.genesis.is_none() {
            ("the keys of the development accounts are public", "Use --upstream or --genesis")
        } else if !self.pool.no_locals {
            ("every sender would be local, and so could never be evicted", "Add --txpool.nolocals")
        } else {
            return Ok(());
        };
        Err(Error::InsecureBind { address, risk, remedy })
    }

    pub(crate) fn upstream_urls(&self) -> Result<Vec<Url>, Error> {
        urls("upstream", &self.chain.upstream, &["http", "https", "ws", "wss"])
    }

    pub(crate) fn service(&self) -> Result<pool_service::Config, Error> {
        let pool = &self.pool;
        Ok(pool_service::Config {
            pool: pool_core::Config {
                price_limit: pool.price_limit,
                price_bump: pool.price_bump,
                account_slots: pool.account_slots,
                global_slots: pool.global_slots,
                account_queue: pool.account_queue,
                global_queue: pool.global_queue,
                lifetime: pool.lifetime,
                no_locals: pool.no_locals,
                locals: pool.locals.iter().copied().collect(),
                local_cap: pool.local_cap,
                local_lifetime: Some(pool.local_lifetime).filter(|time| !time.is_zero()),
                blob_cap: pool.blob_cap,
            },
            policy: RpcPolicy {
                fee_cap: Some(pool.fee_cap).filter(|cap| !cap.is_zero()),
                allow_unprotected: pool.allow_unprotected,
            },
            rejournal: pool.rejournal,
            history: pool.history,
            event_buffer: self.limits.event_buffer,
            max_sends: self.limits.sends,
            max_unsynced_bytes: MAX_UNSYNCED_BYTES,
            mirror: self.chain.mirror,
            cluster: self.cluster.config()?,
        })
    }

    pub(crate) const fn embedded_limits(&self) -> embedded_chain::Limits {
        embedded_chain::Limits {
            call_gas: self.limits.call_gas as u64,
            log_blocks: self.limits.log_blocks as u64,
        }
    }

    pub(crate) const fn rpc_limits(&self) -> rpc_server::Limits {
        let LimitSettings {
            body,
            batch,
            reply,
            buffers,
            depth,
            connections,
            websockets,
            subscriptions,
            idle,
            listings,
            rate,
            ..
        } = self.limits;
        let calls_per_second = NonZeroU32::new(rate);
        rpc_server::Limits {
            body,
            batch,
            reply,
            buffers,
            depth,
            connections,
            websockets,
            subscriptions,
            listings,
            idle,
            calls_per_second,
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
