//! Wires the service together, and runs it until a signal or a failure.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use rpc_server::{Access, Api, Mine};
use tokio::net::{TcpListener, TcpSocket};
use tokio::task::JoinSet;

use crate::error::Error;
use crate::miner::Miner;
use crate::open::{Chain, Opened, open};
use crate::settings::Settings;
use crate::start::start;
use crate::telemetry::{Log, Metrics};
use crate::{banner, signals};

const UPKEEP_PERIOD: Duration = Duration::from_secs(1);
/// Connections that may wait to be accepted; the kernel may allow fewer.
const BACKLOG: u32 = 4096;

pub(crate) async fn serve(settings: Settings) -> Result<(), Error> {
    settings.check()?;
    let log = Log::start(&settings);
    let metrics = Metrics::start(&log)?;
    let stop = signals::listen().map_err(Error::Runtime)?;
    // A soft limit of 1,024 files would be reached long before the connection limits.
    if let Err(error) = rlimit::increase_nofile_limit(u64::MAX) {
        tracing::warn!("the limit on open files cannot be raised: {error}");
    }

    let Some(opened) = stop.run_until_cancelled(open(&settings)).await else { return Ok(()) };
    let Opened { chain, store, folder } = opened?;
    let server = &settings.server;
    let mut listeners =
        vec![(Access::Public, listen((server.address, server.port).into(), "http.port")?)];
    if let Some(port) = server.admin_port {
        listeners.push((Access::Admin, listen((Ipv4Addr::LOCALHOST, port).into(), "admin.port")?));
    }
    let starting = start(&settings, &chain, store);
    let Some(running) = stop.run_until_cancelled(starting).await else { return Ok(()) };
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
                let status = service.upgrade()?.transaction_status(hash)?;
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
    let api = Api::new(service.clone(), mine, settings.limits.rpc(), move || scraped.render());
    let ticked = api.clone();
    running.spawn(async move |_| {
        loop {
            metrics.run_upkeep();
            ticked.tick();
            tokio::time::sleep(UPKEEP_PERIOD).await;
        }
    });

    let (mut servers, mut addresses) = (JoinSet::new(), Vec::new());
    for (access, listener) in listeners {
        addresses.push((access, listener.local_addr().map_err(Error::Runtime)?));
        servers.spawn(rpc_server::serve(
            listener,
            api.clone(),
            settings.port(access),
            stop.clone(),
        ));
    }
    banner::print(&settings, &service, &folder, &addresses);
    banner::show_progress(&service);

    let failure = stop.run_until_cancelled(running.failed()).await;
    stop.cancel();
    servers.join_all().await;
    let stopped = running.stop().await;
    failure.map_or(stopped, Err)?;
    tracing::info!("stopped");
    Ok(())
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
