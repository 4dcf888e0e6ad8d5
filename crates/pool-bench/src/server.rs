//! A server that the benchmark starts itself, from a command template, in a folder of its own.

use std::fmt::Display;
use std::fs::{self, File};
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::str::FromStr;
use std::time::Instant;

use itertools::Itertools;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;
use tempfile::{NamedTempFile, TempDir};
use tokio::process::{Child, Command};
use tokio::time::{sleep, timeout};

use crate::client::{Endpoint, Key, PATIENCE, POLL};
use crate::corpus::Corpus;
use crate::error::{Error, Result, cannot, check};
use crate::process::Process;

const UPSTREAMS: &str = "{upstreams}";

/// What every measurement is told of its surroundings.
#[derive(Clone, Debug, clap::Args)]
pub(crate) struct Setup {
    /// An API key's secret, to show as `Authorization: Bearer` in every request
    #[arg(long, value_name = "SECRET")]
    pub(crate) key: Option<Key>,
    /// Where data folders go and `fdatasync` is timed; it should be on a real disk
    #[arg(long, value_name = "DIR", default_value_os_t = std::env::temp_dir())]
    pub(crate) scratch: PathBuf,
}

impl Setup {
    pub(crate) fn write_genesis(&self, corpus: &Corpus) -> Result<NamedTempFile> {
        let file = tempfile::Builder::new().suffix(".json").tempfile_in(&self.scratch);
        let file = file.map_err(cannot(format!("write in {}", self.scratch.display())))?;
        crate::write_json(file.path(), &corpus.genesis()).map(|()| file)
    }
}

#[derive(Debug, clap::Args)]
pub(crate) struct Cores {
    /// The servers' cores, as `taskset -c` takes them [default: all]
    #[arg(long, value_name = "LIST")]
    pub(crate) server_cores: Option<String>,
    /// The client's cores, once it has signed [default: all]
    // Servers would otherwise inherit them.
    #[arg(long, value_name = "LIST", requires = "server_cores")]
    client_cores: Option<String>,
}

impl Cores {
    pub(crate) fn pin_client(&self) -> Result<()> {
        let Some(cores) = &self.client_cores else { return Ok(()) };
        let pid = std::process::id().to_string();
        let pinned =
            std::process::Command::new("taskset").args(["-a", "-c", "-p", cores, &pid]).output();
        let pinned = pinned.map_err(cannot("run taskset"))?;
        let complaint = String::from_utf8_lossy(&pinned.stderr);
        check!(pinned.status.success(), "cannot use --client-cores {cores}: {}", complaint.trim());
        Ok(())
    }
}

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
    pub(crate) fn program(&self) -> &str {
        &self.words[0]
    }

    pub(crate) fn wants_upstreams(&self) -> bool {
        self.words.iter().any(|word| word.contains(UPSTREAMS))
    }

    pub(crate) fn behind(&self, urls: impl IntoIterator<Item = impl Display>) -> Self {
        self.fill_in(UPSTREAMS, &urls.into_iter().join(","))
    }

    pub(crate) fn on_genesis(&self, genesis: &Path) -> Self {
        self.fill_in("{genesis}", &genesis.to_string_lossy())
    }

    pub(crate) fn on_cores(mut self, cores: Option<&str>) -> Self {
        // taskset becomes the server, so the process id is the server's.
        let pin = cores.into_iter().flat_map(|cores| ["taskset", "-c", cores]);
        self.words.splice(..0, pin.map(String::from));
        self
    }

    fn fill_in(&self, placeholder: &str, value: &str) -> Self {
        let words = self.words.iter().map(|word| word.replace(placeholder, value)).collect();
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
    pub(crate) async fn start(template: &Template, setup: &Setup) -> Result<Self> {
        let folder = TempDir::new_in(&setup.scratch).map_err(cannot("make a data folder"))?;
        let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))
            .and_then(|listener| listener.local_addr())
            .map_err(cannot("find a free port"))?
            .port();
        let Template { words, .. } = template
            .fill_in("{port}", &port.to_string())
            .fill_in("{datadir}", &folder.path().join("data").to_string_lossy());

        let log = folder.path().join("output.log");
        let (stdout, stderr) = File::create(&log)
            .and_then(|file| Ok((file.try_clone()?, file)))
            .map_err(cannot("make the server's log"))?;
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).stdin(Stdio::null()).stdout(stdout).stderr(stderr);
        let child = command.kill_on_drop(true).spawn();
        let child = child.map_err(cannot(format!("start {}", words[0])))?;
        let endpoint = Endpoint::from_str(&format!("http://127.0.0.1:{port}"))?;
        let endpoint = endpoint.with_key(setup.key.as_ref());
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

    /// They hold from the next start on.
    pub(crate) fn add_flags<'a>(&mut self, flags: impl IntoIterator<Item = &'a str>) {
        self.command.args(flags);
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
        while let Err(error) = self.endpoint.call::<String>("eth_chainId", json!([])).await {
            if let Error::Unauthorized = error {
                return Err(error);
            }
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
