//! The ways to be rude. Each speaks to the socket directly, since no client library would.

use std::io;
use std::net::SocketAddr;

use fastrand::Rng;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};
use tokio::sync::watch;

const UPGRADE: &[u8] = b"GET / HTTP/1.1\r\nhost: 127.0.0.1\r\nconnection: upgrade\r\n\
    upgrade: websocket\r\nsec-websocket-version: 13\r\nsec-websocket-key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n";
/// The largest body that the server takes by default.
const BODY_LIMIT: usize = 5 << 20;
static SPACES: [u8; 1 << 16] = [b' '; _];

#[derive(Clone, Copy, Debug)]
enum Manner {
    /// Sends it many times, and reads nothing.
    Deaf,
    /// Reads a little in each round.
    Slow,
    /// Reads all that comes, and then keeps the connection.
    Hoarding,
    /// Sends it again as soon as something comes.
    Greedy,
    /// Pads it to the limit, and holds back the end.
    Unfinished,
}

/// Is rude in one way, over one connection, for as long as the server lets it.
pub(super) async fn misbehave(
    server: SocketAddr,
    message: &str,
    mut rounds: watch::Receiver<u64>,
    rng: &mut Rng,
) -> io::Result<()> {
    use Manner::*;
    let socket = TcpSocket::new_v4()?;
    // A few addresses of loopback, the honest wallet's among them.
    socket.bind(([127, 0, 0, rng.u8(1..4)], 0).into())?;
    socket.set_recv_buffer_size(1 << 16)?;
    let mut link = Link { stream: socket.connect(server).await?, is_websocket: rng.bool() };
    link.stream.set_zero_linger()?;
    let mut buffer = vec![0; 1 << 16];
    if link.is_websocket {
        link.stream.write_all(UPGRADE).await?;
        link.read(&mut buffer).await?;
    }
    match rng.choice([Deaf, Deaf, Slow, Slow, Hoarding, Greedy, Unfinished]).unwrap() {
        Deaf => {
            for _ in 0..40 {
                link.send(message).await?;
            }
        }
        Slow => {
            link.send(message).await?;
            while rounds.changed().await.is_ok() {
                link.read(&mut buffer[..1 << 12]).await?;
            }
        }
        Hoarding => {
            link.send(message).await?;
            loop {
                link.read(&mut buffer).await?;
            }
        }
        Greedy => loop {
            link.send(message).await?;
            while link.read(&mut buffer).await? == buffer.len() {}
        },
        Unfinished => {
            link.announce(BODY_LIMIT).await?;
            link.stream.write_all(message.as_bytes()).await?;
            for _ in 1..(BODY_LIMIT - message.len()) / SPACES.len() {
                link.stream.write_all(&SPACES).await?;
            }
        }
    }
    std::future::pending().await
}

struct Link {
    stream: TcpStream,
    is_websocket: bool,
}

impl Link {
    async fn announce(&mut self, len: usize) -> io::Result<()> {
        let head = if self.is_websocket {
            // A whole text frame, with a mask of zeros.
            [&[0x81, 0xff], &(len as u64).to_be_bytes()[..], &[0; 4]].concat()
        } else {
            let head = "POST / HTTP/1.1\r\ncontent-type: application/json\r\ncontent-length";
            format!("{head}: {len}\r\n\r\n").into()
        };
        self.stream.write_all(&head).await
    }

    async fn send(&mut self, message: &str) -> io::Result<()> {
        self.announce(message.len()).await?;
        self.stream.write_all(message.as_bytes()).await
    }

    async fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.stream.read(buffer).await?;
        if count == 0 { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(count) }
    }
}
