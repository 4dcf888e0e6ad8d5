//! SIGINT and SIGTERM stop the service. SIGHUP, which would by default kill it, does not.

use std::io;

use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

/// Installs the handlers, and returns a token that is cancelled when the service should stop.
pub(crate) fn listen() -> io::Result<CancellationToken> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hangup = signal(SignalKind::hangup())?;
    let stop = CancellationToken::new();
    let stopping = stop.clone();
    tokio::spawn(async move {
        loop {
            tokio::select! {
                _ = interrupt.recv() => break,
                _ = terminate.recv() => break,
                _ = hangup.recv() => tracing::info!("SIGHUP is ignored; settings are read at the start"),
            }
        }
        tracing::info!("stopping");
        stopping.cancel();
    });
    Ok(stop)
}
