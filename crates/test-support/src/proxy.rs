//! A forward proxy or a TLS terminator in front of a mock node.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use parking_lot::Mutex;
use rustls::ServerConfig;
use rustls::pki_types::PrivatePkcs8KeyDer;
use tokio::io::{self, AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_util::task::AbortOnDropHandle;

use crate::MockNode;

/// A server on loopback that leads to one node, whatever it is asked for. It stops when dropped.
pub struct MockProxy {
    address: SocketAddr,
    requests: Arc<Mutex<Vec<String>>>,
    _server: AbortOnDropHandle<()>,
}

impl MockProxy {
    /// An HTTP proxy.
    pub async fn start(node: &MockNode) -> Self {
        Self::serve(node, None).await
    }

    /// Serves the node over TLS as `localhost`. Also returns its self-signed certificate, as PEM.
    pub async fn with_tls(node: &MockNode) -> (Self, String) {
        let issued =
            rcgen::generate_simple_self_signed(["localhost".into()]).expect("a valid name");
        let key = PrivatePkcs8KeyDer::from(issued.signing_key.serialize_der());
        #[expect(deprecated, reason = "ring builds with a C compiler alone")]
        let config =
            ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into())
                .with_safe_default_protocol_versions()
                .and_then(|it| {
                    it.with_no_client_auth()
                        .with_single_cert(vec![issued.cert.der().clone()], key.into())
                })
                .expect("a key that fits its certificate");
        (Self::serve(node, Some(Arc::new(config).into())).await, issued.cert.pem())
    }

    async fn serve(node: &MockNode, tls: Option<TlsAcceptor>) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.expect("a free port");
        let address = listener.local_addr().expect("a bound socket");
        let (target, requests) = (node.http_url().authority().to_owned(), Arc::default());
        let log = Arc::clone(&requests);
        let server = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                let (tls, target, log) = (tls.clone(), target.clone(), Arc::clone(&log));
                connections.spawn(async move {
                    match tls {
                        Some(tls) => forward(tls.accept(client).await?, target, log).await,
                        None => forward(client, target, log).await,
                    }
                });
            }
        });
        Self { address, requests, _server: AbortOnDropHandle::new(server) }
    }

    pub const fn address(&self) -> SocketAddr {
        self.address
    }

    /// The request line and headers with which each connection began.
    pub fn requests(&self) -> Vec<String> {
        self.requests.lock().clone()
    }
}

async fn forward(
    client: impl AsyncRead + AsyncWrite + Unpin,
    target: String,
    log: Arc<Mutex<Vec<String>>>,
) -> io::Result<()> {
    let (mut client, mut head) = (BufReader::new(client), String::new());
    while !head.ends_with("\r\n\r\n") && client.read_line(&mut head).await? > 0 {}
    log.lock().push(head.clone());
    let mut node = TcpStream::connect(target).await?;
    if head.starts_with("CONNECT") {
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    } else {
        node.write_all(head.as_bytes()).await?;
    }
    io::copy_bidirectional(&mut client, &mut node).await.map(drop)
}
