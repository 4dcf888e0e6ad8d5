//! Figures from all rounds, as a table of medians and as JSON. Each shows the client's share of
//! its core, because a row that keeps the client busy measures the client.

use std::fmt;
use std::time::Duration;

use itertools::Itertools;
use serde::Serialize;

use crate::process::Usage;

/// From this share of a core on, the client may be what limits a row.
const CLIENT_BOUND: f64 = 0.9;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, strum::Display)]
pub(crate) enum Unit {
    #[serde(rename = "1/s")]
    #[strum(to_string = "a second")]
    PerSecond,
    #[serde(rename = "ms")]
    #[strum(to_string = "ms")]
    Millis,
    #[serde(rename = "us")]
    #[strum(to_string = "µs")]
    Micros,
    #[serde(rename = "bytes")]
    #[strum(to_string = "bytes")]
    Bytes,
    #[serde(rename = "MB")]
    #[strum(to_string = "MB")]
    Megabytes,
    #[serde(rename = "percent")]
    #[strum(to_string = "%")]
    Percent,
    #[serde(rename = "calls")]
    #[strum(to_string = "calls")]
    Calls,
    #[serde(rename = "times")]
    #[strum(to_string = "times")]
    Times,
    #[serde(rename = "count")]
    #[strum(to_string = "in all")]
    Count,
}

/// One number from one round.
#[derive(Debug)]
pub(crate) struct Figure {
    name: String,
    unit: Unit,
    value: f64,
    client_share: Option<f64>,
}

impl Figure {
    pub(crate) fn new(name: impl ToString, unit: Unit, value: f64) -> Self {
        Self { name: name.to_string(), unit, value, client_share: None }
    }

    pub(crate) fn time(name: impl ToString, time: Duration) -> Self {
        Self::new(name, Unit::Millis, time.as_secs_f64() * 1e3)
    }

    /// The time for each of `count` operations.
    pub(crate) fn each(name: impl ToString, count: usize, time: Duration) -> Self {
        Self::new(name, Unit::Micros, time.as_secs_f64() * 1e6 / count as f64)
    }

    pub(crate) fn megabytes(name: impl ToString, bytes: f64) -> Self {
        Self::new(name, Unit::Megabytes, bytes / 1e6)
    }

    pub(crate) fn rate(name: &str, count: usize, usage: &Usage) -> Self {
        Self::per_second(name, count, usage.elapsed).during(usage)
    }

    pub(crate) fn per_second(name: &str, count: usize, time: Duration) -> Self {
        Self::new(name, Unit::PerSecond, count as f64 / time.as_secs_f64())
    }

    /// The server's CPU time for each of `count` operations, if its process is known.
    fn server_cpu(name: &str, count: usize, usage: &Usage) -> Option<Self> {
        Some(Self::each(format!("{name}: server CPU each"), count, usage.server_cpu?))
    }

    /// The rate, and the server's CPU time for each.
    pub(crate) fn throughput(name: &str, count: usize, usage: &Usage) -> Vec<Self> {
        let rate = std::iter::once(Self::rate(name, count, usage));
        rate.chain(Self::server_cpu(name, count, usage)).collect()
    }

    /// Notes how busy the client was.
    pub(crate) fn during(self, usage: &Usage) -> Self {
        let share = usage.client_cpu.div_duration_f64(usage.elapsed).min(1.0);
        Self { client_share: Some(share), ..self }
    }
}

/// The least of `times` that `percent` of them do not exceed. There must be at least one.
pub(crate) fn percentile(times: &mut [Duration], percent: usize) -> Duration {
    *times.select_nth_unstable((times.len() * percent).div_ceil(100) - 1).1
}

fn median(values: impl Iterator<Item = f64>) -> Option<f64> {
    let sorted = values.sorted_by(f64::total_cmp).collect_vec();
    let above = sorted.get(sorted.len() / 2)?;
    Some(above.midpoint(sorted[(sorted.len() - 1) / 2]))
}

/// All that was measured, and every check that failed.
#[derive(Default)]
pub(crate) struct Report {
    servers: Vec<String>,
    figures: Vec<(String, Figure)>,
    pub(crate) faults: Vec<String>,
}

#[derive(Serialize)]
pub(crate) struct Line<'a> {
    name: &'a str,
    unit: Unit,
    /// In the order of the servers; `None` where one has no such figure.
    results: Vec<Option<Cell<'a>>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Cell<'a> {
    server: &'a str,
    median: f64,
    rounds: Vec<f64>,
    client_share: Option<f64>,
    /// How many times better than this the first server is.
    ratio: Option<f64>,
}

impl Report {
    pub(crate) fn new(servers: Vec<String>) -> Self {
        Self { servers, ..Self::default() }
    }

    pub(crate) fn record(&mut self, server: &str, figure: Figure) {
        eprintln!("{server}: {}: {} {}", figure.name, rounded(figure.value), figure.unit);
        self.figures.push((server.into(), figure));
    }

    pub(crate) fn fault(&mut self, server: &str, fault: impl fmt::Display) {
        eprintln!("{server}: FAILED: {fault}");
        self.faults.push(format!("{server}: {fault}"));
    }

    pub(crate) fn lines(&self) -> Vec<Line<'_>> {
        let kinds = self.figures.iter().map(|(_, figure)| (&*figure.name, figure.unit)).unique();
        kinds.map(|(name, unit)| self.line(name, unit)).collect()
    }

    fn line<'a>(&'a self, name: &'a str, unit: Unit) -> Line<'a> {
        let cell = |server: &'a String| {
            let of_server = self.figures.iter().filter(|(of, _)| of == server);
            let figures = of_server.map(|(_, figure)| figure).filter(|figure| figure.name == name);
            Some(Cell {
                server,
                median: median(figures.clone().map(|figure| figure.value))?,
                rounds: figures.clone().map(|figure| figure.value).collect(),
                client_share: median(figures.filter_map(|figure| figure.client_share)),
                ratio: None,
            })
        };
        let mut results = self.servers.iter().map(cell).collect_vec();
        if let [Some(first), others @ ..] = &mut results[..] {
            for other in others.iter_mut().flatten() {
                let ratio = match unit {
                    Unit::PerSecond => first.median / other.median,
                    _ => other.median / first.median,
                };
                other.ratio = Some(ratio).filter(|ratio| ratio.is_finite());
            }
        }
        Line { name, unit, results }
    }
}

/// Markdown.
impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let versus =
            self.servers.iter().skip(1).map(|other| format!("{} vs {other}", self.servers[0]));
        let heads = self.servers.iter().cloned().chain(versus).collect_vec();
        writeln!(out, "| Workload | Unit | {} |", heads.join(" | "))?;
        writeln!(out, "|---|---|{}", "--:|".repeat(heads.len()))?;
        for Line { name, unit, results } in self.lines() {
            let values = results.iter().map(|cell| cell.as_ref().map(Cell::to_string));
            let ratios =
                results.iter().skip(1).map(|cell| Some(rounded(cell.as_ref()?.ratio?) + "x"));
            let mut cells = values.chain(ratios).map(|cell| cell.unwrap_or_else(|| "-".into()));
            writeln!(out, "| {name} | {unit} | {} |", cells.join(" | "))?;
        }
        writeln!(out, "\nMedians of the rounds. A ratio over 1 favours the first column.")?;
        writeln!(out, "In brackets: how busy the client's core was.")?;
        self.faults.iter().try_for_each(|fault| writeln!(out, "\n**Failed:** {fault}"))
    }
}

impl fmt::Display for Cell<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&rounded(self.median))?;
        self.client_share.map_or(Ok(()), |share| {
            let warning = if share >= CLIENT_BOUND { ", client-bound" } else { "" };
            write!(out, " ({:.0}%{warning})", share * 100.0)
        })
    }
}

fn rounded(value: f64) -> String {
    let decimals = [100.0, 10.0, 1.0].into_iter().filter(|step| value.abs() < *step).count();
    format!("{value:.decimals$}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_by_nearest_rank() {
        let mut times = (1..=200).rev().map(Duration::from_secs).collect_vec();
        assert_eq!(percentile(&mut times, 50).as_secs(), 100);
        assert_eq!(percentile(&mut times, 99).as_secs(), 198);
        assert_eq!(percentile(&mut [Duration::MAX], 99), Duration::MAX);
    }

    #[test]
    fn ratios_of_medians_favour_higher_rates_and_lower_times() {
        let mut report = Report::new(vec!["a".into(), "b".into()]);
        for (server, rate) in [("a", 900.0), ("b", 100.0), ("a", 1.0), ("b", 300.0), ("a", 600.0)] {
            report.record(server, Figure::new("Sends", Unit::PerSecond, rate));
        }
        let second = Duration::from_secs(1);
        let busy = Usage { elapsed: second, client_cpu: second, server_cpu: None };
        report.record("a", Figure::time("Read", second).during(&busy));
        report.record("b", Figure::time("Read", 2 * second));
        report.record("b", Figure::time("Page", second));
        assert_eq!(
            report.to_string().lines().take(5).collect_vec(),
            [
                "| Workload | Unit | a | b | a vs b |",
                "|---|---|--:|--:|--:|",
                "| Sends | a second | 600 | 200 | 3.00x |",
                "| Read | ms | 1000 (100%, client-bound) | 2000 | 2.00x |",
                "| Page | ms | - | 1000 | - |",
            ]
        );
    }
}
