//! Real etcd members, on loopback.

use std::fs::File;
use std::net::{Ipv4Addr, TcpListener};
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;
use tokio::process::{Child, Command};

use crate::harness::{Ran, finish, until};

pub(crate) struct Etcd {
    folder: TempDir,
    members: Vec<Member>,
    secure: bool,
}

struct Member {
    client_port: u16,
    peer_port: u16,
    process: Option<Child>,
}

/// For a server that must be told its port. These are under the range that the system hands out by itself, so no
/// connection takes one while its server is down.
pub(crate) fn free_port() -> u16 {
    let candidates = std::iter::repeat_with(|| fastrand::u16(10_000..30_000));
    candidates
        .into_iter()
        .find(|port| TcpListener::bind((Ipv4Addr::LOCALHOST, *port)).is_ok())
        .unwrap()
}

impl Etcd {
    pub(crate) async fn start(members: usize) -> Self {
        Self::new(members, false).run().await
    }

    /// One member that wants TLS, with `cert.pem` and `key.pem` for both sides, signed by `ca.pem`.
    pub(crate) async fn start_secure() -> Self {
        let etcd = Self::new(1, true);
        let new = "req -x509 -days 2 -nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1";
        for rest in [
            "-subj /CN=authority -keyout ca.key -out ca.pem",
            "-subj /CN=root -keyout key.pem -out cert.pem -CA ca.pem -CAkey ca.key \
             -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE",
        ] {
            let mut openssl = Command::new("openssl");
            openssl.current_dir(&etcd.folder).args(new.split(' ')).args(rest.split(' '));
            assert_eq!(finish(&mut openssl).await.code, 0);
        }
        etcd.run().await
    }

    fn new(members: usize, secure: bool) -> Self {
        let member = |_| Member { client_port: free_port(), peer_port: free_port(), process: None };
        Self {
            folder: TempDir::new().unwrap(),
            members: (0..members).map(member).collect(),
            secure,
        }
    }

    async fn run(mut self) -> Self {
        (0..self.members.len()).for_each(|index| self.revive(index));
        self.healthy().await;
        self
    }

    pub(crate) async fn healthy(&self) {
        until("etcd", async || self.control("endpoint health").await.code == 0).await;
    }

    pub(crate) fn file(&self, name: &str) -> String {
        self.folder.path().join(name).display().to_string()
    }

    fn url(&self, index: usize) -> String {
        let scheme = if self.secure { "https" } else { "http" };
        format!("{scheme}://127.0.0.1:{}", self.members[index].client_port)
    }

    /// All members' URLs, beginning with that of member `first`.
    pub(crate) fn urls(&self, first: usize) -> String {
        let count = self.members.len();
        Vec::from_iter((first..first + count).map(|index| self.url(index % count))).join(",")
    }

    pub(crate) fn revive(&mut self, index: usize) {
        let peer = |index: usize| format!("http://127.0.0.1:{}", self.members[index].peer_port);
        let peers = (0..self.members.len()).map(|index| format!("m{index}={}", peer(index)));
        let mut command = Command::new("etcd");
        command.current_dir(&self.folder).args([
            format!("--name=m{index}"),
            format!("--listen-client-urls={}", self.url(index)),
            format!("--advertise-client-urls={}", self.url(index)),
            format!("--listen-peer-urls={}", peer(index)),
            format!("--initial-advertise-peer-urls={}", peer(index)),
            format!("--initial-cluster={}", peers.collect::<Vec<_>>().join(",")),
        ]);
        if self.secure {
            command.args([
                "--cert-file=cert.pem",
                "--key-file=key.pem",
                "--trusted-ca-file=ca.pem",
            ]);
            command.arg("--client-cert-auth");
        }
        let log = File::create(self.file(&format!("m{index}.log"))).unwrap();
        let process = command.stdout(Stdio::null()).stderr(log).kill_on_drop(true).spawn();
        self.members[index].process = Some(process.expect("etcd on the PATH"));
    }

    pub(crate) async fn kill(&mut self, index: usize) {
        self.members[index].process.take().unwrap().kill().await.unwrap();
    }

    pub(crate) fn signal(&self, index: usize, signal: Signal) {
        let pid = self.members[index].process.as_ref().and_then(Child::id).unwrap();
        kill_process(Pid::from_raw(pid.cast_signed()).unwrap(), signal).unwrap();
    }

    /// Runs `etcdctl` with these words.
    pub(crate) async fn control(&self, words: &str) -> Ran {
        let mut command = Command::new("etcdctl");
        command.current_dir(&self.folder).args(["--endpoints", &self.urls(0)]);
        if self.secure {
            command.args(["--cacert=ca.pem", "--cert=cert.pem", "--key=key.pem"]);
        }
        finish(command.args(words.split(' '))).await
    }

    /// How many keys the pool has, and etcd's revision.
    pub(crate) async fn census(&self) -> (u64, u64) {
        let listed = self.control("get --prefix --keys-only -w json txpoold/1337/pool/").await;
        let reply: Value = listed.stdout.parse().unwrap();
        (reply["count"].as_u64().unwrap_or(0), reply["header"]["revision"].as_u64().unwrap())
    }
}
