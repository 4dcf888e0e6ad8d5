//! What a process costs, as Linux's `/proc` tells it. CPU time comes in ticks of usually 10 ms,
//! so a row that reports it has to run for a second or so.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{fs, io};

use rustix::time::{ClockId, clock_gettime};

use crate::client::PATIENCE;
use crate::error::{Error, Result, cannot};

/// A process is idle once it uses at most `IDLE_CPU` in `IDLE_WINDOW`.
const IDLE_WINDOW: Duration = Duration::from_millis(500);
const IDLE_CPU: Duration = Duration::from_millis(20);

/// How often threads are looked at, since one that ends takes its CPU time out of sight.
const THREAD_SAMPLE: Duration = Duration::from_millis(50);

/// A process, by its id.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Process(pub(crate) u32);

impl Process {
    /// User and system time of all its threads, past and present.
    pub(crate) fn cpu(self) -> Result<Duration> {
        let ticks = self.read("stat", cpu_ticks)?;
        Ok(Duration::from_secs_f64(ticks as f64 / rustix::param::clock_ticks_per_second() as f64))
    }

    /// Runs `work`, and takes the CPU time of the threads whose names are `chosen`, if there are
    /// any. It is exact, but for what a thread that ends has used since the last sample.
    pub(crate) async fn threads_cpu<T>(
        self,
        chosen: fn(&str) -> bool,
        work: impl Future<Output = Result<T>>,
    ) -> Result<(T, Option<Duration>)> {
        let (before, mut latest) = (self.thread_times(chosen)?, HashMap::new());
        let mut work = std::pin::pin!(work);
        loop {
            let outcome = tokio::time::timeout(THREAD_SAMPLE, &mut work).await.ok().transpose()?;
            latest.extend(self.thread_times(chosen)?);
            if let Some(output) = outcome {
                let used = latest.iter().map(|(id, time)| {
                    time.saturating_sub(before.get(id).copied().unwrap_or_default())
                });
                return Ok((output, used.reduce(Duration::saturating_add)));
            }
        }
    }

    fn thread_times(self, chosen: fn(&str) -> bool) -> Result<HashMap<PathBuf, Duration>> {
        // A thread may end between being listed and being read.
        let time = |thread: PathBuf| {
            let read = |file| fs::read_to_string(thread.join(file)).ok();
            read("comm").filter(|name| chosen(name.trim_end()))?;
            let nanos = read("schedstat")?.split(' ').next()?.parse().ok()?;
            Some((thread, Duration::from_nanos(nanos)))
        };
        let path = format!("/proc/{}/task", self.0);
        let threads = fs::read_dir(&path).map_err(cannot(format!("read {path}")))?;
        Ok(threads.flatten().filter_map(|thread| time(thread.path())).collect())
    }

    /// Resident memory, once it is idle.
    pub(crate) async fn settled_bytes(self) -> Result<u64> {
        self.idle().await.and_then(|()| self.resident_bytes())
    }

    pub(crate) fn resident_bytes(self) -> Result<u64> {
        let pages = self.read("statm", |statm| statm.split(' ').nth(1)?.parse().ok())?;
        Ok(pages * rustix::param::page_size() as u64)
    }

    /// Waits out start-up work, or what the last row left, so that the next is not charged for it.
    pub(crate) async fn idle(self) -> Result<()> {
        let started = Instant::now();
        while started.elapsed() < PATIENCE {
            let before = self.cpu()?;
            tokio::time::sleep(IDLE_WINDOW).await;
            if self.cpu()?.saturating_sub(before) <= IDLE_CPU {
                return Ok(());
            }
        }
        Err(Error::Timeout("the server's CPU to go idle"))
    }

    fn read(self, file: &str, parse: fn(&str) -> Option<u64>) -> Result<u64> {
        let path = format!("/proc/{}/{file}", self.0);
        fs::read_to_string(&path)
            .and_then(|text| parse(&text).ok_or(io::ErrorKind::InvalidData.into()))
            .map_err(cannot(format!("read {path}")))
    }
}

/// Exact, unlike `/proc`, so that the client's share of a short span is too.
fn own_cpu() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap_or_default()
}

/// `utime` plus `stime`. Fields are counted from the end of the name, which may hold anything.
fn cpu_ticks(stat: &str) -> Option<u64> {
    let fields = stat.rsplit_once(')')?.1.split_whitespace();
    fields.skip(11).take(2).map(|ticks| ticks.parse::<u64>().ok()).sum()
}

/// What a span of time cost.
#[derive(Default)]
pub(crate) struct Usage {
    pub(crate) elapsed: Duration,
    pub(crate) client_cpu: Duration,
    pub(crate) server_cpu: Option<Duration>,
}

impl Usage {
    /// Runs `work`, and takes its cost to this process and to the server.
    pub(crate) async fn of<T>(
        server: Option<Process>,
        work: impl Future<Output = Result<T>>,
    ) -> Result<(T, Self)> {
        let server_cpu = || server.map(Process::cpu).transpose();
        let (client_before, server_before) = (own_cpu(), server_cpu()?);
        let started = Instant::now();
        let output = work.await?;
        let usage = Self {
            elapsed: started.elapsed(),
            client_cpu: own_cpu().saturating_sub(client_before),
            server_cpu: server_cpu()?.zip(server_before).map(|(now, was)| now.saturating_sub(was)),
        };
        Ok((output, usage))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_with_spaces_and_brackets_does_not_shift_the_fields() {
        let stat = "7 (a b) c) S 1 7 7 0 -1 4194560 900 0 0 0 120 34 5 6 20 0 3 0";
        assert_eq!(cpu_ticks(stat), Some(154));
    }

    #[cfg(target_os = "linux")]
    #[tokio::test]
    async fn only_the_chosen_threads_are_timed() {
        let this = Process(std::process::id());
        let timed = async |chosen| this.threads_cpu(chosen, async { Ok(()) }).await.unwrap().1;
        assert!(timed(|_| true).await.is_some());
        assert_eq!(timed(|name| name == "journal").await, None);
    }
}
