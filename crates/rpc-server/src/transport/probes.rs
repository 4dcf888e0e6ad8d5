//! The port of a service that cannot start yet. It answers the probes, so that an orchestrator does
//! not restart it for its upstream's fault.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use http::{Request, StatusCode, header};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

use super::listener::accept;
use super::response::{Response, refuse_unread, text, with_header};

const MAX_CONNECTIONS: usize = 64;
const CONNECTION_TIME: Duration = Duration::from_secs(2);

/// Serves `listener` until it is dropped: `/healthz` passes, and all else is told to come back.
pub async fn serve_probes(listener: &TcpListener) -> Infallible {
    let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    loop {
        let place = places.clone().acquire_owned().await;
        let socket = TokioIo::new(accept(listener).await.0);
        let connection =
            http1::Builder::new().keep_alive(false).serve_connection(socket, service_fn(answer));
        tokio::spawn(async move {
            (tokio::time::timeout(CONNECTION_TIME, connection).await, drop(place))
        });
    }
}

async fn answer(request: Request<Incoming>) -> Result<Response, Infallible> {
    if request.uri().path() == "/healthz" {
        return Ok(text(StatusCode::OK, "ok"));
    }
    let refusal = text(StatusCode::SERVICE_UNAVAILABLE, "starting");
    Ok(refuse_unread(request.into_body(), with_header(refusal, header::RETRY_AFTER, "1")))
}
