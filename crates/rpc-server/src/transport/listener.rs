//! Accepts connections, and drains them at the end.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use http::{Method, header};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio_io_timeout::TimeoutWriter;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tower::ServiceBuilder;
use tower_http::cors::{AllowHeaders, AllowOrigin, CorsLayer};

use super::identify::Peer;
use super::port::{LINGER, Port};
use super::{guard, routes};
use crate::api::Api;
use crate::config::{Access, Config};
use crate::limits::{Client, Direction, Holder, Places};

/// How long clients get to read their last replies at a shutdown.
const DRAIN_TIME: Duration = Duration::from_secs(5);
/// hyper's buffers, and so the longest head of a request.
const CONNECTION_BUFFER: usize = 16 << 10;
/// What a connection holds by itself: those buffers, its task, and one short call.
const CONNECTION_SIZE: usize = 32 << 10;
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);
const TOO_MANY_CONNECTIONS: &[u8] = b"HTTP/1.1 503 Service Unavailable\r\nconnection: close\r\n\
    retry-after: 1\r\ncontent-length: 46\r\n\r\ntoo many connections (--rpc.max-connections)\r\n";

/// Serves `listener` until `stop`, and then until the calls under way are answered. From `draining`
/// on, `/readyz` fails. It needs tokio's multi-threaded runtime.
pub async fn serve(
    listener: TcpListener,
    api: Arc<Api>,
    config: Config,
    draining: CancellationToken,
    stop: CancellationToken,
) {
    let (limits, sockets) = (*api.limits(), api.limits().sockets(config.access));
    if config.access == Access::Public && sockets.connections < limits.connections {
        tracing::warn!(
            "the limit of {} open files allows only {} connections and {} WebSockets; raise it",
            limits.files,
            sockets.connections,
            sockets.websockets,
        );
    }
    let connections = Places::new("connections", sockets.connections, limits.patience());
    let websockets = Places::new("websockets", sockets.websockets, limits.patience());
    let lingering = Arc::new(Semaphore::new(sockets.lingering));
    let port =
        Arc::new(Port { api, config, websockets, draining, stop, tasks: TaskTracker::new() });
    while let Some((socket, peer)) = port.stop.run_until_cancelled(accept(&listener)).await {
        let holder = Holder::new(Client::at(peer));
        holder.start_waiting(Direction::Inbound);
        if let Some(place) = connections.take(&holder) {
            let connection = serve_connection(port.clone(), socket, peer, holder.clone());
            port.tasks.spawn(async move { (holder.unless_cut(connection).await, drop(place)) });
        } else if let Ok(permit) = lingering.clone().try_acquire_owned() {
            tokio::spawn(async move {
                (tokio::time::timeout(LINGER, refuse(socket)).await, drop(permit))
            });
        }
    }
    drop(listener);
    port.tasks.close();
    if tokio::time::timeout(DRAIN_TIME, port.tasks.wait()).await.is_err() {
        tracing::info!(connections = port.tasks.len(), "closing connections that are still busy");
    }
}

pub(super) async fn accept(listener: &TcpListener) -> (TcpStream, IpAddr) {
    loop {
        match listener.accept().await {
            Ok((socket, peer)) => return (socket, peer.ip()),
            Err(error) => tracing::warn!("a connection cannot be accepted: {error}"),
        }
        tokio::time::sleep(ACCEPT_PAUSE).await;
    }
}

async fn refuse(mut socket: TcpStream) -> std::io::Result<u64> {
    socket.write_all(TOO_MANY_CONNECTIONS).await?;
    socket.shutdown().await?;
    tokio::io::copy(&mut socket, &mut tokio::io::sink()).await
}

async fn serve_connection(port: Arc<Port>, socket: TcpStream, peer: IpAddr, holder: Arc<Holder>) {
    let idle = port.api.limits().idle;
    // Without it the socket is merely slower.
    let _ = socket.set_nodelay(true);
    let mut socket = TimeoutWriter::new(socket);
    socket.set_timeout(Some(idle));

    // A child, so that polling it contends with no other connection.
    let stop = port.stop.child_token();
    let peer = Arc::new(Peer::new(peer, holder, stop.clone()));
    let _overhead = port.api.memory().overhead(CONNECTION_SIZE);
    let service = ServiceBuilder::new()
        .option_layer(cors(&port.config))
        .service_fn(move |request| routes::route(port.clone(), peer.clone(), request));
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(idle)
        .max_buf_size(CONNECTION_BUFFER)
        .serve_connection(TokioIo::new(Box::pin(socket)), TowerToHyperService::new(service))
        .with_upgrades();
    tokio::pin!(connection);
    if stop.run_until_cancelled(connection.as_mut()).await.is_none() {
        connection.as_mut().graceful_shutdown();
        // A client that hangs up is no fault of ours.
        let _ = connection.await;
    }
}

fn cors(config: &Config) -> Option<CorsLayer> {
    let origins = Some(config.cors_origins.clone()).filter(|origins| !origins.is_empty())?;
    let allowed = move |origin: &header::HeaderValue, _: &_| {
        origin.to_str().is_ok_and(|origin| guard::origin_is_listed(&origins, origin))
    };
    let layer = CorsLayer::new()
        .allow_origin(AllowOrigin::predicate(allowed))
        .allow_methods([Method::POST, Method::GET])
        .allow_headers(AllowHeaders::mirror_request())
        .max_age(Duration::from_secs(600));
    Some(layer)
}
