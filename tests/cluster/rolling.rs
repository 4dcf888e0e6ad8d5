//! Two replicas behind `deploy/nginx.conf`, restarted in turn under load.

use std::cell::Cell;
use std::process::Stdio;

use futures_util::future::join_all;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;
use tokio::net::TcpStream;
use tokio::process::{Child, Command};

use crate::etcd::{Etcd, free_port};
use crate::harness::*;

const HOST: &str = "rpc.example.org";

/// nginx with the example's text, but for its ports and files. It also listens without TLS, since
/// the tests' own client has none.
struct Nginx {
    process: Child,
    files: Setup,
    secure_port: u16,
    plain: Client,
}

impl Nginx {
    async fn start(ports: [u16; 2]) -> Self {
        let (files, secure_port, plain_port) = (Setup::new(), free_port(), free_port());
        let folder = files.path("").display().to_string();
        let new = format!(
            "req -x509 -days 2 -nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -subj \
             /CN={HOST} -addext subjectAltName=DNS:{HOST} -keyout key.pem -out cert.pem"
        );
        let made = finish(Command::new("openssl").current_dir(&folder).args(new.split(' '))).await;
        assert_eq!(made.code, 0, "{made:?}");

        let listen = format!("listen 127.0.0.1:{plain_port}; listen 127.0.0.1:{secure_port}");
        let example = include_str!("../../deploy/nginx.conf")
            .replace(":8545", &format!(":{}", ports[0]))
            .replace(":8546", &format!(":{}", ports[1]))
            .replace("listen 443", &listen)
            .replace("/etc/ssl/txpoold/", &folder)
            .replace("/var/log/nginx/", &folder);
        let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|kind| format!("{kind}_temp_path {folder}{kind};"))
            .concat();
        let main = format!("daemon off; master_process off; pid {folder}pid; events {{}}");
        let config = files.write("nginx.conf", format!("{main} http {{ {temporary}\n{example} }}"));
        let mut nginx = Command::new("nginx");
        nginx.args(["-c", &config, "-e", &format!("{folder}error.log")]);
        let process = nginx.stdin(Stdio::null()).kill_on_drop(true).spawn().expect("nginx");
        until("nginx", async || TcpStream::connect(("127.0.0.1", plain_port)).await.is_ok()).await;
        let plain = Client::new(&format!("http://127.0.0.1:{plain_port}"));
        Self { process, files, secure_port, plain }
    }

    /// Fetches `path` over TLS, as a stranger at 127.0.0.9 who claims to be elsewhere.
    async fn curl(&self, path: &str, body: Option<String>) -> String {
        let (port, mut curl) = (self.secure_port, Command::new("curl"));
        curl.args(["--silent", "--show-error", "--compressed", "--noproxy", "*"])
            .args(["--interface", "127.0.0.9", "--header", "X-Forwarded-For: 192.0.2.1"])
            .args(["--resolve", &format!("{HOST}:{port}:127.0.0.1"), "--cacert"])
            .arg(self.files.path("cert.pem"))
            .args(body.into_iter().flat_map(|body| ["--json".into(), body]));
        let ran = finish(curl.arg(format!("https://{HOST}:{port}{path}"))).await;
        assert_eq!(ran.code, 0, "{ran:?}");
        ran.stdout
    }

    /// Stops it, and returns all that it has logged.
    async fn stop(mut self) -> String {
        let pid = Pid::from_raw(self.process.id().unwrap().cast_signed()).unwrap();
        kill_process(pid, Signal::TERM).unwrap();
        patiently("nginx to end", self.process.wait()).await.unwrap();
        let read = |name| std::fs::read_to_string(self.files.path(name)).unwrap();
        read("txpoold.log") + &read("error.log")
    }
}

#[tokio::test]
async fn rolling_through_two_replicas_behind_nginx_fails_no_send() {
    let (etcd, node) = (Etcd::start(1).await, MockNode::start(&mock_chain()).await);
    let made = run(&["key", "new", "payouts", "--role", "reader"]).await;
    let secret = made.stderr.lines().last().unwrap();
    let (ports, mut replicas) = ([free_port(), free_port()], Vec::new());
    for port in ports {
        let setup = Setup::new().behind(&node).flags(&["--http.port", &port.to_string()]);
        let keys = setup.write("keys.toml", format!("{}local = true\n", made.stdout));
        let setup = setup
            .flags(&["--cluster", &etcd.urls(0), "--auth.keys", &keys, "--shutdown.delay=1h"])
            .flags(&["--rpc.trusted-proxy=127.0.0.1", "--http.vhosts", HOST, "--txpool.nolocals"]);
        replicas.push(setup.start().await);
        replicas.last().unwrap().ready().await;
    }
    let nginx = Nginx::start(ports).await;
    let keyed = |client: &Client| Client::new(&format!("{}/{secret}", client.url));
    let direct = [keyed(&replicas[0]), keyed(&replicas[1])];

    // Half of the wallets go through nginx, which knows nothing of /readyz. The others go where a
    // balancer that follows it would send them, and read their nonces there too.
    let (sent, is_done) = ([0; 8].map(Cell::new), Cell::new(false));
    let wallets = sent.iter().enumerate().map(async |(index, nonce)| {
        let (wallet, proxy) = (funded(index), keyed(&nginx.plain));
        while !is_done.get() {
            let raw = sign(&wallet, transfer(nonce.get()));
            if index % 2 == 0 {
                let answer = proxy.try_send(&raw).await;
                let is_kept = answer.as_ref().err().is_none_or(|it| it.message == "already known");
                assert!(is_kept, "{answer:?}");
            } else {
                let replica = first_ready(&direct, nonce.get() as usize).await;
                assert_eq!(replica.nonce(wallet.address()).await, nonce.get());
                replica.send(&raw).await;
            }
            nonce.set(nonce.get() + 1);
        }
    });
    let more_sends = async || {
        let before = sent.each_ref().map(Cell::get);
        until("sends", async || sent.iter().zip(before).all(|(now, then)| now.get() > then + 3))
            .await;
    };
    tokio::join!(join_all(wallets), async {
        for _ in 0..4 {
            more_sends().await;
            let old = replicas.remove(0);
            old.signal(Signal::TERM);
            until("readiness to fail", async || !old.is_ready().await).await;
            more_sends().await;
            let new = old.stop().await.start().await;
            new.ready().await;
            replicas.push(new);
        }
        is_done.set(true);
    });
    for (replica, (index, nonce)) in
        direct.iter().flat_map(|it| sent.iter().enumerate().map(move |own| (it, own)))
    {
        assert_eq!(replica.nonce(funded(index).address()).await, nonce.get());
    }

    let content = || Some(request(1, "txpool_content", json!([])).to_string());
    assert!(nginx.curl("/", content()).await.contains("forbidden"));
    assert!(nginx.curl(&format!("/{secret}"), content()).await.contains("pending"));
    let metrics = nginx.curl(&format!("/{secret}/metrics"), None).await;
    assert!(metrics.contains("address=\"127.0.0.9\"") && !metrics.contains("192.0.2.1"));
    let mut socket = keyed(&nginx.plain).socket().await;
    socket.call("eth_subscribe", json!(["newPendingTransactions"])).await;
    let raw = sign(&funded(9), transfer(0));
    direct[0].send(&raw).await;
    while socket.notices(1).await != [json!(raw.hash)] {}

    let log = nginx.stop().await;
    assert!(log.contains("POST 200") && !log.contains(secret));
}

/// The first of `replicas` from `start` on whose `/readyz` passes.
async fn first_ready(replicas: &[Client; 2], start: usize) -> &Client {
    for replica in replicas.iter().cycle().skip(start % 2).take(4) {
        let probe = http::Request::get(format!("{}/readyz", replica.url)).body(String::new());
        if replica.fetch(probe.unwrap()).await.is_ok_and(|page| page.status == 200) {
            return replica;
        }
    }
    panic!("no replica is ready");
}
