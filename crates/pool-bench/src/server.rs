//! A server that the benchmark starts itself, from a command template, in a folder of its own.

use std::fmt::Display;
use std::fs::{self, File};
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::str::FromStr;
use std::time::{Duration, Instant};

use itertools::Itertools;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;
use tempfile::TempDir;
use tokio::process::{Child, Command};
use tokio::time::{sleep, timeout};

use crate::client::{Endpoint, PATIENCE};
use crate::error::{Error, Result, cannot};
use crate::process::Process;

/// How often a starting server is asked; the resolution of a restart's time.
pub(crate) const POLL: Duration = Duration::from_millis(5);

const UPSTREAMS: &str = "{upstreams}";

/// `NAME=COMMAND`, where the command has placeholders.
#[derive(Clone, Debug)]
pub(crate) struct Template {
    pub(crate) name: String,
    words: Vec<String>,
}

impl FromStr for Template {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parse = || {
            let (name, command) = text.split_once('=')?;
            let words = shlex::split(command).filter(|_| command.contains("{port}"))?;
            (!words.is_empty()).then(|| Self { name: name.trim().into(), words })
        };
        let usage = "expected NAME=COMMAND, with {port} in the command and its quotes closed";
        parse().ok_or_else(|| Error::Usage(usage.into()))
    }
}

impl Template {
    pub(crate) fn wants_upstreams(&self) -> bool {
        self.words.iter().any(|word| word.contains(UPSTREAMS))
    }

    pub(crate) fn behind(&self, urls: impl IntoIterator<Item = impl Display>) -> Self {
        let urls = urls.into_iter().join(",");
        let words = self.words.iter().map(|word| word.replace(UPSTREAMS, &urls)).collect();
        Self { name: self.name.clone(), words }
    }
}

/// Killed, and its folder removed, when dropped.
pub(crate) struct Server {
    child: Child,
    command: Command,
    log: PathBuf,
    pub(crate) endpoint: Endpoint,
    pub(crate) folder: TempDir,
}

impl Server {
    /// Starts it on a free port with an empty data folder, and waits for its first answer.
    pub(crate) async fn start(
        template: &Template,
        cores: Option<&str>,
        genesis: &Path,
        scratch: &Path,
    ) -> Result<Self> {
        let folder = TempDir::new_in(scratch).map_err(cannot("make a data folder"))?;
        let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))
            .and_then(|listener| listener.local_addr())
            .map_err(cannot("find a free port"))?
            .port();
        let fill_in = |word: &String| {
            word.replace("{port}", &port.to_string())
                .replace("{datadir}", &folder.path().join("data").to_string_lossy())
                .replace("{genesis}", &genesis.to_string_lossy())
        };
        // taskset becomes the server, so the process id is the server's.
        let pin = cores.into_iter().flat_map(|cores| ["taskset", "-c", cores]).map(String::from);
        let words = pin.chain(template.words.iter().map(fill_in)).collect_vec();

        let log = folder.path().join("output.log");
        let (stdout, stderr) = File::create(&log)
            .and_then(|file| Ok((file.try_clone()?, file)))
            .map_err(cannot("make the server's log"))?;
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).stdin(Stdio::null()).stdout(stdout).stderr(stderr);
        let child = command.kill_on_drop(true).spawn();
        let child = child.map_err(cannot(format!("start {}", words[0])))?;
        let endpoint = format!("http://127.0.0.1:{port}").parse()?;
        let mut server = Self { child, command, log, endpoint, folder };
        server.first_answer().await?;
        Ok(server)
    }

    pub(crate) fn process(&self) -> Option<Process> {
        self.child.id().map(Process)
    }

    /// Stops it with SIGTERM.
    pub(crate) async fn stop(&mut self) -> Result<()> {
        if let Some(pid) = self.child.id().and_then(|id| Pid::from_raw(id.cast_signed())) {
            kill_process(pid, Signal::TERM)
                .map_err(|errno| cannot("stop the server")(errno.into()))?;
        }
        let ended = timeout(PATIENCE, self.child.wait()).await;
        ended
            .map_err(|_| Error::Timeout("the server to stop"))?
            .map_err(cannot("stop the server"))?;
        Ok(())
    }

    /// Starts it again on the same folder, and waits for its first answer. Returns when it was started.
    pub(crate) async fn resume(&mut self) -> Result<Instant> {
        let started = Instant::now();
        self.child = self.command.spawn().map_err(cannot("start the server again"))?;
        self.first_answer().await?;
        Ok(started)
    }

    /// Waits until it is gone, so that it takes nothing from the next.
    pub(crate) async fn kill(mut self) -> Result<()> {
        self.child.kill().await.map_err(cannot("kill the server"))
    }

    async fn first_answer(&mut self) -> Result<()> {
        let started = Instant::now();
        while self.endpoint.call::<String>("eth_chainId", json!([])).await.is_err() {
            if let Some(status) = self.child.try_wait().map_err(cannot("watch the server"))? {
                let log = fs::read(&self.log).map_err(cannot("read the server's log"))?;
                let output = String::from_utf8_lossy(&log).lines().tail(10).join("\n");
                return Err(Error::Exited { status, output });
            }
            if started.elapsed() > PATIENCE {
                return Err(Error::Timeout("the server's first answer"));
            }
            sleep(POLL).await;
        }
        Ok(())
    }
}
