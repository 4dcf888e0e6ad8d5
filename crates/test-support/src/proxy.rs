//! A forward proxy in front of a mock node.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::io::{self, AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use crate::MockNode;

/// An HTTP proxy on loopback that leads to one node, whatever it is asked for. It stops when dropped.
pub struct MockProxy {
    address: SocketAddr,
    requests: Arc<Mutex<Vec<String>>>,
    _server: AbortOnDropHandle<()>,
}

impl MockProxy {
    pub async fn start(node: &MockNode) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.expect("a free port");
        let address = listener.local_addr().expect("a bound socket");
        let (target, requests) = (node.http_url().authority().to_owned(), Arc::default());
        let log = Arc::clone(&requests);
        let server = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                connections.spawn(forward(client, target.clone(), Arc::clone(&log)));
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
    client: TcpStream,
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
