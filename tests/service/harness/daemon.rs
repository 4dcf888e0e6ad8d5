//! The process, and the folder that outlives it.

use std::fs::{self, File};
use std::ops::Deref;
use std::path::PathBuf;
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;

use alloy_genesis::GenesisAccount;
use alloy_primitives::{Address, U256};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use super::{Client, ETHER, patiently};

/// The binary, deaf to the variables of whoever runs the tests.
pub(crate) fn txpoold() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_txpoold"));
    command.env_clear().stdin(Stdio::null()).kill_on_drop(true);
    command
}

/// How a command ended, and what it printed.
#[derive(Debug)]
pub(crate) struct Ran {
    pub(crate) code: i32,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

/// Runs the binary to its end.
pub(crate) async fn run(arguments: &[&str]) -> Ran {
    finish(txpoold().args(arguments)).await
}

pub(crate) async fn finish(command: &mut Command) -> Ran {
    let output = patiently("a command to end", command.output()).await.unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
    Ran { code: output.status.code().expect("an exit code"), stdout, stderr }
}

impl Client {
    /// Runs one of the binary's client commands against this port.
    pub(crate) async fn command(&self, arguments: &[&str]) -> Ran {
        finish(txpoold().args(arguments).args(["--url", &self.url])).await
    }
}

/// A folder and flags to start a service with, any number of times. Blocks come on `evm_mine`.
#[derive(Clone)]
pub(crate) struct Setup {
    folder: Arc<TempDir>,
    flags: Vec<String>,
    variables: Vec<(String, String)>,
    names_datadir: bool,
    files: Option<u64>,
}

impl Setup {
    pub(crate) fn new() -> Self {
        let folder = Arc::new(TempDir::new().unwrap());
        Self { folder, flags: Vec::new(), variables: Vec::new(), names_datadir: true, files: None }
    }

    pub(crate) fn flags(mut self, flags: &[&str]) -> Self {
        self.flags.extend(flags.iter().map(|flag| flag.to_string()));
        self
    }

    pub(crate) fn variable(mut self, name: &str, value: &str) -> Self {
        self.variables.push((name.into(), value.into()));
        self
    }

    /// Passes no `--datadir`, and makes [`Self::datadir`] the user's data folder instead.
    pub(crate) fn in_default_folder(self) -> Self {
        let folder = self.datadir().display().to_string();
        Self { names_datadir: false, ..self }.variable("XDG_DATA_HOME", &folder)
    }

    /// Runs on the development chain with 1,000 ether for each of `addresses` too.
    pub(crate) fn funding(self, addresses: impl IntoIterator<Item = Address>) -> Self {
        let account = GenesisAccount::default().with_balance(U256::from(1000 * ETHER));
        let accounts = addresses.into_iter().map(|address| (address, account.clone()));
        let genesis = embedded_chain::dev_genesis().extend_accounts(accounts);
        let path = self.write("genesis.json", serde_json::to_vec(&genesis).unwrap());
        self.flags(&["--genesis", &path])
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Writes a file beside the data folder, and returns its path.
    pub(crate) fn write(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        fs::write(self.path(name), content).unwrap();
        self.path(name).display().to_string()
    }

    pub(crate) fn datadir(&self) -> PathBuf {
        self.path("data")
    }

    /// Sets the hard limit on its open files.
    pub(crate) fn files(self, limit: u64) -> Self {
        Self { files: Some(limit), ..self }
    }

    pub(crate) fn command(&self) -> Command {
        let mut command = txpoold();
        if let Some(limit) = self.files {
            let binary = command.as_std().get_program().to_owned();
            command = Command::new("/bin/sh");
            command.env_clear().kill_on_drop(true).arg("-c");
            command.arg(format!(r#"ulimit -n {limit} && exec "$0" "$@""#)).arg(binary);
        }
        if self.names_datadir {
            command.arg("--datadir").arg(self.datadir());
        }
        command.args(["--http.port=0", "--dev.period=0"]);
        command.args(&self.flags).envs(self.variables.iter().cloned());
        command
    }

    /// Starts it, and waits for its banner.
    pub(crate) async fn start(&self) -> Daemon {
        self.try_start().await.unwrap_or_else(|| panic!("it did not start:\n{}", self.log()))
    }

    pub(crate) async fn try_start(&self) -> Option<Daemon> {
        let log = File::options().create(true).append(true).open(self.path("log")).unwrap();
        let mut child = self.command().stdout(Stdio::piped()).stderr(log).spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
        let (mut public, mut admin) = (None, None);
        loop {
            let line = patiently("the banner", lines.next_line()).await.unwrap()?;
            match line.split_whitespace().collect::<Vec<_>>()[..] {
                ["RPC", url, ..] => public = Some(Client::new(url)),
                ["Admin", url, ..] => admin = Some(Client::new(url)),
                ["Pool", ..] => break,
                _ => {}
            }
        }
        Some(Daemon { client: public.unwrap(), admin, child, setup: self.clone() })
    }

    /// Starts it, expecting it not to. Returns its exit code and what it said.
    pub(crate) async fn refusal(&self) -> (i32, String) {
        let Ran { code, stderr, .. } = finish(&mut self.command()).await;
        (code, stderr)
    }

    /// All that its runs have logged.
    pub(crate) fn log(&self) -> String {
        fs::read_to_string(self.path("log")).unwrap()
    }
}

/// A running service, and a client of its public port. It is killed when dropped.
pub(crate) struct Daemon {
    client: Client,
    admin: Option<Client>,
    child: Child,
    pub(crate) setup: Setup,
}

impl Daemon {
    pub(crate) async fn start(flags: &[&str]) -> Self {
        Setup::new().flags(flags).start().await
    }

    pub(crate) fn admin(&self) -> &Client {
        self.admin.as_ref().expect("--admin.port")
    }

    pub(crate) fn pid(&self) -> u32 {
        self.child.id().expect("a running process")
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill_process(Pid::from_raw(self.pid().cast_signed()).unwrap(), signal).unwrap();
    }

    pub(crate) async fn exit(mut self) -> ExitStatus {
        patiently("the process to end", self.child.wait()).await.unwrap()
    }

    /// `kill -9`.
    pub(crate) async fn kill(self) -> Setup {
        let setup = self.setup.clone();
        self.signal(Signal::KILL);
        self.exit().await;
        setup
    }

    /// A clean shutdown.
    pub(crate) async fn stop(self) -> Setup {
        let setup = self.setup.clone();
        self.signal(Signal::TERM);
        assert!(self.exit().await.success(), "{}", setup.log());
        setup
    }
}

impl Deref for Daemon {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the log of {}:\n{}", self.url, self.setup.log());
        }
    }
}
