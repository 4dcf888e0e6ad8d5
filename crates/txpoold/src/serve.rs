//! Wires the service together, and runs it until a signal or a failure.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use clap::ArgMatches;
use futures_util::FutureExt;
use futures_util::future::select_all;
use rpc_server::{Access, Api, Mine};
use tokio::net::{TcpListener, TcpSocket};
use tokio::task::JoinSet;

use crate::error::Error;
use crate::miner::Miner;
use crate::open::{Chain, Opened, open};
use crate::reload::Reloader;
use crate::settings::{ServerSettings, Settings};
use crate::signals::Signals;
use crate::start::start;
use crate::telemetry::{Log, Metrics};
use crate::webhook::Webhook;
use crate::{banner, signals};

const UPKEEP_PERIOD: Duration = Duration::from_secs(1);
/// Connections that may wait to be accepted; the kernel may allow fewer.
const BACKLOG: u32 = 4096;

pub(crate) async fn serve(settings: Settings, matches: ArgMatches) -> Result<(), Error> {
    settings.check()?;
    let server = &settings.server;
    let auth = settings.auth.load(server.is_private())?;
    let log = Log::start(&settings);
    let metrics = Metrics::start(&log)?;
    let Signals { draining, stop, hangups } =
        signals::listen(server.shutdown_delay).map_err(Error::Runtime)?;
    // A soft limit of 1,024 files would be reached long before the connection limits.
    if let Err(error) = rlimit::increase_nofile_limit(u64::MAX) {
        tracing::warn!("the limit on open files cannot be raised: {error}");
    }

    let mut listeners = None;
    let opening = open(&settings, answer_probes(server, &mut listeners));
    let Some(opened) = draining.run_until_cancelled(opening).await else { return Ok(()) };
    let Opened { chain, store, folder } = opened?;
    let listeners = listeners.map_or_else(|| open_ports(server), Ok)?;
    let starting = start(&settings, &chain, store);
    let Some(running) = draining.run_until_cancelled(starting).await else { return Ok(()) };
    let mut running = running?;
    let service = running.service().clone();

    let miner = match &chain {
        Chain::Embedded(chain) => {
            // The process may have died between sealing a block and applying it.
            running.synced().await?;
            Some(Arc::new(Miner::new(service.clone(), chain.clone())))
        }
        Chain::Upstream(upstreams) => {
            // The service holds the upstreams.
            let service = Arc::downgrade(&service);
            upstreams.keep_private(Box::new(move |hash| {
                let service = service.upgrade()?;
                if service.is_held_back(hash) || service.is_reserved(hash) {
                    return Some(false);
                }
                let status = service.transaction_status(hash)?;
                Some(matches!(status.state, pool_core::State::Mined(_)))
            }));
            None
        }
    };
    let period = settings.chain.dev_period;
    if let Some(miner) = miner.clone().filter(|_| !period.is_zero()) {
        running.spawn(async move |_| {
            miner.run(period).await;
            Ok(())
        });
    }
    let scraped = metrics.clone();
    let mine = miner.map(|miner| -> Mine {
        Box::new(move || {
            let miner = miner.clone();
            async move { miner.mine().await.map_err(|error| error.to_string()) }.boxed()
        })
    });
    let anonymous = auth.anonymous;
    let api =
        Api::new(service.clone(), mine, settings.limits.rpc(), auth, move || scraped.render());
    let ticked = api.clone();
    running.spawn(async move |_| {
        loop {
            metrics.run_upkeep();
            ticked.tick();
            tokio::time::sleep(UPKEEP_PERIOD).await;
        }
    });

    let (webhook, delivery) = Webhook::new(service.clone(), settings.webhook.target()?);
    running.spawn(async move |_| match delivery.await {});

    let reloader = Reloader {
        webhook,
        service: service.clone(),
        api: api.clone(),
        chain: chain.clone(),
        log_level: log.level.clone(),
        started_with: matches,
        is_private: server.is_private() && !settings.auth.expects_strangers(),
        endpoints: settings.endpoints()?,
        pool: settings.service().pool,
    };
    running.spawn(async move |_| {
        reloader.run(hangups).await;
        Ok(())
    });

    let (mut servers, mut addresses) = (JoinSet::new(), Vec::new());
    for (access, listener) in listeners {
        addresses.push((access, listener.local_addr().map_err(Error::Runtime)?));
        servers.spawn(rpc_server::serve(
            listener,
            api.clone(),
            settings.port(access),
            draining.clone(),
            stop.clone(),
        ));
    }
    banner::print(&settings, &service, &folder, &addresses, anonymous);
    banner::show_progress(&service);

    let failure = stop.run_until_cancelled(running.failed()).await;
    stop.cancel();
    servers.join_all().await;
    let stopped = running.stop().await;
    failure.map_or(stopped, Err)?;
    tracing::info!("stopped");
    Ok(())
}

type Listeners = Vec<(Access, TcpListener)>;

/// Opens the ports early, and leaves them in `listeners`. It ends only if they cannot be opened.
async fn answer_probes(server: &ServerSettings, listeners: &mut Option<Listeners>) -> Error {
    let listeners = match open_ports(server) {
        Ok(opened) => listeners.insert(opened),
        Err(error) => return error,
    };
    for address in listeners.iter().flat_map(|(_, listener)| listener.local_addr()) {
        tracing::info!("until an upstream answers, only http://{address}/healthz is served");
    }
    let probes = listeners.iter().map(|(_, it)| rpc_server::serve_probes(it).boxed());
    match select_all(probes).await.0 {}
}

fn open_ports(server: &ServerSettings) -> Result<Listeners, Error> {
    let mut listeners =
        vec![(Access::Public, listen((server.address, server.port).into(), "http.port")?)];
    if let Some(port) = server.admin_port {
        listeners.push((Access::Admin, listen((Ipv4Addr::LOCALHOST, port).into(), "admin.port")?));
    }
    Ok(listeners)
}

fn listen(address: SocketAddr, flag: &'static str) -> Result<TcpListener, Error> {
    let bind = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(BACKLOG)
    };
    bind().map_err(|source| Error::Listen { address, flag, source })
}
