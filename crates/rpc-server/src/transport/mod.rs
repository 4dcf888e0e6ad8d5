//! Accepts connections, and drains them at the end.

mod guard;
mod routes;
mod websocket;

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

use crate::{Api, Config, semaphore};

/// How long calls that are under way get to finish at a shutdown.
const DRAIN_TIME: Duration = Duration::from_secs(5);
/// No budget counts it, and thousands of connections may each fill theirs.
const CONNECTION_BUFFER: usize = 64 << 10;
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);
const TOO_MANY_CONNECTIONS: &[u8] = b"HTTP/1.1 503 Service Unavailable\r\nconnection: close\r\n\
    retry-after: 1\r\ncontent-length: 46\r\n\r\ntoo many connections (--rpc.max-connections)\r\n";
/// How long a refused connection's request is read and dropped, so that the refusal is not lost in a
/// reset; and how many are given that courtesy at once.
const LINGER: Duration = Duration::from_secs(1);
const MAX_LINGERING: usize = 256;

/// What the connections of one port share.
struct Port {
    api: Arc<Api>,
    config: Config,
    websockets: Arc<Semaphore>,
    stop: CancellationToken,
    connections: TaskTracker,
}

/// Serves `listener` until `stop`, and then until the calls under way are answered.
pub async fn serve(listener: TcpListener, api: Arc<Api>, config: Config, stop: CancellationToken) {
    let (permits, lingering) = (semaphore(api.limits.connections), semaphore(MAX_LINGERING));
    let websockets = semaphore(api.limits.websockets);
    let port = Arc::new(Port { api, config, websockets, stop, connections: TaskTracker::new() });
    while let Some(accepted) = port.stop.run_until_cancelled(listener.accept()).await {
        let (socket, peer) = match accepted {
            Ok(connection) => connection,
            Err(error) => {
                tracing::warn!("a connection cannot be accepted: {error}");
                tokio::time::sleep(ACCEPT_PAUSE).await;
                continue;
            }
        };
        if let Ok(permit) = permits.clone().try_acquire_owned() {
            let connection = serve_connection(port.clone(), socket, peer.ip());
            port.connections.spawn(async move { (connection.await, drop(permit)) });
        } else if let Ok(permit) = lingering.clone().try_acquire_owned() {
            tokio::spawn(async move {
                (tokio::time::timeout(LINGER, turn_away(socket)).await, drop(permit))
            });
        }
    }
    drop(listener);
    port.connections.close();
    if tokio::time::timeout(DRAIN_TIME, port.connections.wait()).await.is_err() {
        tracing::info!(
            connections = port.connections.len(),
            "closing connections that are still busy"
        );
    }
}

async fn turn_away(mut socket: TcpStream) -> std::io::Result<u64> {
    socket.write_all(TOO_MANY_CONNECTIONS).await?;
    socket.shutdown().await?;
    tokio::io::copy(&mut socket, &mut tokio::io::sink()).await
}

async fn serve_connection(port: Arc<Port>, socket: TcpStream, peer: IpAddr) {
    let idle = port.api.limits.idle;
    // Without it the socket is merely slower.
    let _ = socket.set_nodelay(true);
    let mut socket = TimeoutWriter::new(socket);
    socket.set_timeout(Some(idle));

    let routed = port.clone();
    let service = ServiceBuilder::new()
        .option_layer(cors(&port.config))
        .service_fn(move |request| routes::route(routed.clone(), peer, request));
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(idle)
        .max_buf_size(CONNECTION_BUFFER)
        .serve_connection(TokioIo::new(Box::pin(socket)), TowerToHyperService::new(service))
        .with_upgrades();
    tokio::pin!(connection);
    // A child, so that polling it contends with no other connection.
    if port.stop.child_token().run_until_cancelled(connection.as_mut()).await.is_none() {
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
