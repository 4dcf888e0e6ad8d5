//! Logs and metrics.
//!
//! Standard error may be a pipe that nobody reads, so no thread of the service writes to it. Log
//! lines go through a bounded queue to a thread of their own, and are dropped and counted when the
//! queue is full. Only an exit and a panic wait for their output, and not for long.

use std::backtrace::{Backtrace, BacktraceStatus};
use std::io::{self, IsTerminal, Write};
use std::sync::mpsc;
use std::time::Duration;
use std::{panic, thread};

use metrics_exporter_prometheus::{Matcher, PrometheusBuilder, PrometheusHandle};
use tracing::Subscriber;
use tracing_appender::non_blocking::{ErrorCounter, NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::filter::{Directive, ParseError, filter_fn};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{EnvFilter, Layer, Registry, fmt, reload};

use crate::error::Error;
use crate::settings::{LogFormat, Settings};

/// From a sync on a fast drive to one that is about to be declared hung, in seconds.
const LATENCY_BUCKETS: [f64; 14] =
    [0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0];

/// From a fast chain's next block to a transaction that was stuck for hours, in seconds.
const BLOCK_BUCKETS: [f64; 12] =
    [1.0, 2.0, 5.0, 10.0, 15.0, 30.0, 60.0, 120.0, 300.0, 900.0, 3600.0, 14400.0];

/// Only these crates may log: libraries log whole URLs, which can hold API keys.
const OWN_CRATES: [&str; 6] =
    ["txpoold", "rpc_server", "pool_service", "pool_cluster", "embedded_chain", "state_adapter"];

/// How many log lines may wait to be written.
const QUEUED_LINES: usize = 2048;
/// How long an exit or a panic waits for standard error.
const WRITE_TIMEOUT: Duration = Duration::from_secs(1);

/// Checks a value of `--log.level`.
pub(crate) fn filter(text: &str) -> Result<String, ParseError> {
    // A lone word is taken for a crate's name, so a mistyped level would silence everything.
    for directive in text.split(',').filter(|directive| !directive.contains('=')) {
        format!("txpoold={}", directive.trim()).parse::<Directive>()?;
    }
    EnvFilter::try_new(text).map(|_| text.into())
}

/// Changes which lines are logged, while the service runs.
#[derive(Clone)]
pub(crate) struct LogLevel(reload::Handle<EnvFilter, Registry>);

impl LogLevel {
    /// Takes a value that [`filter`] has checked.
    pub(crate) fn set(&self, filter: &str) {
        self.0.reload(EnvFilter::new(filter)).expect("the subscriber is never dropped");
    }
}

/// The process's log. Dropping it writes out the queued lines.
pub(crate) struct Log {
    pub(crate) level: LogLevel,
    dropped_lines: ErrorCounter,
    writer_thread: Option<WorkerGuard>,
}

impl Log {
    pub(crate) fn start(settings: &Settings) -> Self {
        let queue = NonBlockingBuilder::default().lossy(true).buffered_lines_limit(QUEUED_LINES);
        let (writer, guard) = queue.thread_name("log").finish(io::stderr());
        let dropped_lines = writer.error_counter();
        let (subscriber, level) = subscriber(settings.log_format, writer);
        subscriber.init();
        panic::set_hook(Box::new(report_panic));
        let log = Self { level, dropped_lines, writer_thread: Some(guard) };
        log.level.set(&settings.log_level);
        log
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        // The guard has timeouts of its own, but reports one on standard output, which can block too.
        let guard = self.writer_thread.take();
        run_with_timeout(move || drop(guard));
    }
}

/// It logs nothing until its level is set.
fn subscriber<W>(format: LogFormat, writer: W) -> (impl Subscriber + Send + Sync, LogLevel)
where
    W: for<'a> fmt::MakeWriter<'a> + Send + Sync + 'static,
{
    let (level, handle) = reload::Layer::new(EnvFilter::new("off"));
    let ours = filter_fn(|event| OWN_CRATES.iter().any(|name| event.target().starts_with(name)));
    let lines = fmt::layer().with_writer(writer).log_internal_errors(false);
    let lines = match format {
        LogFormat::Text => lines.with_target(false).with_ansi(io::stderr().is_terminal()).boxed(),
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };
    (Registry::default().with(level).with(ours).with(lines), LogLevel(handle))
}

/// Writes a line straight to standard error, whatever the log level and however full the queue.
pub(crate) fn write_last_words(line: String) {
    run_with_timeout(move || drop(io::stderr().write_all((line + "\n").as_bytes())));
}

/// A panic may abort the process, so its message cannot wait in the queue.
fn report_panic(panic: &panic::PanicHookInfo<'_>) {
    let mut text = format!("thread '{}' {panic}", thread::current().name().unwrap_or("<unnamed>"));
    let backtrace = Backtrace::capture();
    if backtrace.status() == BacktraceStatus::Captured {
        text = format!("{text}\n{backtrace}");
    }
    write_last_words(text);
}

/// Runs `write` on a new thread, and waits for it up to [`WRITE_TIMEOUT`].
fn run_with_timeout(write: impl FnOnce() + Send + 'static) {
    let (done, finished) = mpsc::channel();
    let _ = thread::Builder::new().spawn(move || {
        write();
        done.send(())
    });
    let _ = finished.recv_timeout(WRITE_TIMEOUT);
}

/// The process's metrics recorder.
#[derive(Clone)]
pub(crate) struct Metrics {
    recorder: PrometheusHandle,
    dropped_lines: ErrorCounter,
}

impl Metrics {
    pub(crate) fn start(log: &Log) -> Result<Self, Error> {
        let recorder = PrometheusBuilder::new()
            .set_buckets(&LATENCY_BUCKETS)
            .and_then(|builder| {
                let time_to_block = Matcher::Full(pool_service::TIME_TO_BLOCK.into());
                builder.set_buckets_for_metric(time_to_block, &BLOCK_BUCKETS)
            })
            .and_then(PrometheusBuilder::install_recorder)
            .map_err(|error| Error::Runtime(io::Error::other(error)))?;
        Ok(Self { recorder, dropped_lines: log.dropped_lines.clone() })
    }

    /// The page for Prometheus.
    pub(crate) fn render(&self) -> String {
        let dropped = self.dropped_lines.dropped_lines() as u64;
        metrics::counter!("txpool_log_lines_dropped_total").absolute(dropped);
        self.recorder.render()
    }

    /// Folds samples into their histograms. Without it they pile up between scrapes.
    pub(crate) fn run_upkeep(&self) {
        self.recorder.run_upkeep();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_level_applies_to_a_line_that_the_old_one_hid_or_showed() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let (subscriber, level) = subscriber(LogFormat::Json, file.reopen().unwrap());
        tracing::subscriber::with_default(subscriber, || {
            for filter in ["info", "debug", "warn", "warn,txpoold=debug"] {
                level.set(filter);
                tracing::debug!(filter);
                tracing::error!(target: "hyper", filter = "a library");
            }
        });
        let text = std::fs::read_to_string(file.path()).unwrap();
        let lines = text.lines().map(|line| line.parse::<serde_json::Value>().unwrap());
        let logged: Vec<_> = lines.map(|mut line| line["filter"].take()).collect();
        assert_eq!(logged, ["debug", "warn,txpoold=debug"]);
    }
}
