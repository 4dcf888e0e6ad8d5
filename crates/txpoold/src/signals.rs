//! SIGINT and SIGTERM stop the service, and SIGHUP reloads its settings.

use std::io;
use std::time::Duration;

use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio_util::sync::CancellationToken;

pub(crate) struct Signals {
    /// Cancelled at the first signal to stop.
    pub(crate) draining: CancellationToken,
    /// Cancelled when the service should stop.
    pub(crate) stop: CancellationToken,
    pub(crate) hangups: Signal,
}

/// Installs the handlers. SIGTERM stops the service after `delay`, or at a second signal.
pub(crate) fn listen(delay: Duration) -> io::Result<Signals> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let (stop, hangups) = (CancellationToken::new(), signal(SignalKind::hangup())?);
    let draining = stop.child_token();
    let signals = Signals { draining: draining.clone(), stop: stop.clone(), hangups };
    tokio::spawn(async move {
        let delay = tokio::select! {
            _ = interrupt.recv() => Duration::ZERO,
            _ = terminate.recv() => delay,
        };
        if !delay.is_zero() {
            draining.cancel();
            let time = humantime::format_duration(delay);
            tracing::info!("/readyz fails from now on; serving for {time} more (--shutdown.delay)");
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
                () = tokio::time::sleep(delay) => {}
            }
        }
        tracing::info!("stopping");
        stop.cancel();
    });
    Ok(signals)
}
