//! A node for tests and benchmarks: real blocks over real sockets, with faults on demand.
//!
//! A [`MockChain`] holds the truth. Any number of [`MockNode`]s serve it on loopback, each over
//! HTTP and WebSocket and each with its own [`Faults`]. Nothing is executed: mining a transaction
//! only uses up its nonce. Misuse panics, as befits a test.

mod chain;
mod methods;
mod server;

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use alloy_primitives::Bytes;
use alloy_primitives::map::B256Set;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;
use url::Url;

pub use self::chain::MockChain;

/// How a node departs from a good one. The default is none.
#[derive(Clone, Debug, Default)]
pub struct Faults {
    /// Added to each HTTP request and each WebSocket message.
    pub latency: Duration,
    /// Cuts its connections, and drops new ones.
    pub down: bool,
    /// Hides this many of the newest blocks.
    pub lag: u64,
    /// Leaves the transactions out of whole blocks, except the newest, so that it seems sound.
    pub strips_transactions: bool,
    /// Adds this to the number in its `latest` block.
    pub overstates_height: u64,
    /// Serves blocks as a rollup might: with another header format and an unknown transaction type.
    pub foreign_blocks: bool,
    /// Rejects a larger batch as a whole.
    pub batch_limit: Option<usize>,
    /// Answers any batch over HTTP with an empty 400.
    pub refuses_batches: bool,
    /// Answers a longer request with 413, or closes the WebSocket over it.
    pub request_limit: Option<usize>,
    /// Closes a WebSocket over a longer frame. It holds for new connections.
    pub frame_limit: Option<usize>,
    /// Answers `txpool_content` over a WebSocket with the start of a frame of a gigabyte.
    pub huge_pool: bool,
    /// Takes no block hash in a state read.
    pub lacks_eip1898: bool,
    /// Answers these methods with a fixed result, or a fixed error object.
    pub scripted: Vec<(&'static str, Result<Value, Value>)>,
    /// The HTTP status of a reply that holds an error.
    pub error_status: Option<u16>,
    /// Has no blocks under this height, except the genesis block.
    pub pruned_below: u64,
    /// Finds no transaction by hash in the blocks under this height.
    pub indexed_from: u64,
    /// Leaves every transaction out of every block. Their receipts stay.
    pub hides_transactions: bool,
    /// Compresses its replies over HTTP, and answers 406 to a client that does not ask for that.
    pub gzips: bool,
    /// Has no state older than this many blocks.
    pub state_depth: Option<u64>,
    /// Answers -32601 to these methods.
    pub lacks: Vec<&'static str>,
    /// Announces pending transactions by hash only.
    pub hashes_only: bool,
    /// Refuses raw transactions with this message.
    pub refusal: Option<String>,
    /// The code of that refusal, if it is not -32000.
    pub refusal_code: Option<i32>,
    /// Judges each raw transaction as it comes, and holds back the reply until this is unset.
    pub holds_send_replies: bool,
    /// Holds back the reply to any request that has this text, until it is unset.
    pub holds_replies_to: Option<&'static str>,
    /// Answers 401 unless the `Authorization` header is this.
    pub authorization: Option<String>,
}

/// A call that a node has answered.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Recorded {
    pub method: String,
    pub params: Vec<Value>,
}

/// Answers a method and its parameters with a result, or leaves the call to the node.
type Handler = Box<dyn Fn(&str, &[Value]) -> Option<Value> + Send>;

#[derive(Default)]
struct Log {
    calls: Vec<Recorded>,
    received: Vec<Bytes>,
    /// The digests of `received`.
    known: B256Set,
    /// For each pending filter, how much of the chain's pending list it has reported.
    filters: Vec<(usize, bool)>,
    handler: Option<Handler>,
    stalled_until: Option<Instant>,
    loses_send_reply: bool,
    throttled_until: Option<Instant>,
}

struct Shared {
    chain: MockChain,
    faults: watch::Sender<Faults>,
    log: Mutex<Log>,
}

/// A server on a free port of loopback. It stops when dropped.
pub struct MockNode {
    address: SocketAddr,
    shared: Arc<Shared>,
    _server: AbortOnDropHandle<()>,
}

impl MockNode {
    pub async fn start(chain: &MockChain) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.expect("a free port");
        let faults = watch::Sender::default();
        let shared = Arc::new(Shared { chain: chain.clone(), faults, log: Mutex::default() });
        Self {
            address: listener.local_addr().expect("a bound socket"),
            _server: AbortOnDropHandle::new(tokio::spawn(server::serve(listener, shared.clone()))),
            shared,
        }
    }

    /// Any path and query may be added.
    pub fn http_url(&self) -> Url {
        format!("http://{}", self.address).parse().expect("a valid URL")
    }

    pub fn ws_url(&self) -> Url {
        format!("ws://{}", self.address).parse().expect("a valid URL")
    }

    /// Changes its faults, with effect from now.
    pub fn set(&self, change: impl FnOnce(&mut Faults)) {
        self.shared.faults.send_modify(change);
    }

    /// Lets `handler` answer first, for a chain that [`MockChain`] cannot make.
    pub fn intercept(&self, handler: impl Fn(&str, &[Value]) -> Option<Value> + Send + 'static) {
        self.shared.log.lock().handler = Some(Box::new(handler));
    }

    /// Holds back every reply until `time` has passed.
    pub fn stall(&self, time: Duration) {
        self.shared.log.lock().stalled_until = Some(Instant::now() + time);
    }

    /// Until `time` has passed, answers 429 with `Retry-After`, or -32005 over a WebSocket.
    pub fn throttle(&self, time: Duration) {
        self.shared.log.lock().throttled_until = Some(Instant::now() + time);
    }

    /// Takes the next transaction that comes over HTTP, and answers 502 as a broken gateway would.
    pub fn lose_next_send_reply(&self) {
        self.shared.log.lock().loses_send_reply = true;
    }

    /// The calls that it has answered, in order.
    pub fn calls(&self) -> Vec<Recorded> {
        self.shared.log.lock().calls.clone()
    }

    /// How often it has answered `method`.
    pub fn count(&self, method: &str) -> usize {
        self.shared.log.lock().calls.iter().filter(|call| call.method == method).count()
    }

    /// What `eth_sendRawTransaction` has brought it, in order, refused and repeated ones included.
    pub fn received(&self) -> Vec<Bytes> {
        self.shared.log.lock().received.clone()
    }

    /// The same, and it forgets them and its calls, so that a long run does not pile them up.
    pub fn take_received(&self) -> Vec<Bytes> {
        let mut log = self.shared.log.lock();
        log.calls.clear();
        log.known.clear();
        std::mem::take(&mut log.received)
    }
}
