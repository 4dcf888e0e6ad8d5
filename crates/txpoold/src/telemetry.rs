//! Logs and metrics.

use std::io::{self, IsTerminal};

use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use tracing_subscriber::EnvFilter;
use tracing_subscriber::filter::ParseError;

use crate::error::Error;
use crate::settings::{LogFormat, Settings};

/// From a sync on a fast drive to one that is about to be declared hung, in seconds.
const LATENCY_BUCKETS: [f64; 14] =
    [0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0];

/// Only our own crates are heard: libraries log URLs whole, and with them API keys.
const OWN_CRATES: [&str; 6] =
    ["txpoold", "rpc_server", "pool_service", "pool_cluster", "embedded_chain", "state_adapter"];

pub(crate) fn filter(text: &str) -> Result<String, ParseError> {
    // A lone word is taken for a crate's name, so a mistyped level would silence everything.
    for directive in text.split(',').filter(|directive| !directive.contains('=')) {
        format!("txpoold={}", directive.trim()).parse::<tracing_subscriber::filter::Directive>()?;
    }
    EnvFilter::try_new(text).map(|_| text.into())
}

pub(crate) fn start_logging(settings: &Settings) {
    use tracing_subscriber::layer::SubscriberExt;
    use tracing_subscriber::util::SubscriberInitExt;
    use tracing_subscriber::{Layer, filter, fmt, registry};

    let lines = fmt::layer().with_writer(io::stderr).log_internal_errors(false);
    let lines = match settings.log_format {
        LogFormat::Text => lines.with_target(false).with_ansi(io::stderr().is_terminal()).boxed(),
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };
    let ours =
        filter::filter_fn(|event| OWN_CRATES.iter().any(|name| event.target().starts_with(name)));
    registry().with(lines).with(EnvFilter::new(&settings.log_level)).with(ours).init();
}

pub(crate) fn start_metrics() -> Result<PrometheusHandle, Error> {
    let builder = PrometheusBuilder::new().set_buckets(&LATENCY_BUCKETS);
    builder
        .and_then(PrometheusBuilder::install_recorder)
        .map_err(|error| Error::Runtime(io::Error::other(error)))
}
