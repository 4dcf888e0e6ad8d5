//! The server's settings.

use std::num::NonZeroU32;
use std::time::Duration;

/// The bounds on what clients can ask for. Past each, the refusal is quick and names the flag.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The bytes of one HTTP body or WebSocket message.
    pub body: usize,
    /// The calls in one batch.
    pub batch: usize,
    /// The bytes of the replies to one batch, of one page, and of one poll of a filter.
    pub reply: usize,
    /// The bytes that clients can make the server hold.
    pub buffers: usize,
    /// How deeply a call's arguments may nest.
    pub depth: usize,
    /// Open HTTP connections, on each port.
    pub connections: usize,
    /// Open WebSockets, on each port.
    pub websockets: usize,
    /// The files that the process may have open. The two limits above are lowered to fit.
    pub files: usize,
    /// Subscriptions and filters together; and, apart from them, waiting synchronous sends.
    pub subscriptions: usize,
    /// Replies to `txpool_content` and `txpool_inspect`, and long pages, that are being written.
    pub listings: usize,
    /// How long a client may take to send a request, to accept a byte, or to answer a ping.
    pub idle: Duration,
    /// For each key that has no rate of its own, and each address without a key.
    pub calls_per_second: Option<NonZeroU32>,
}

/// Files that no client can take, at most: for the store, the blobs and the upstreams.
const RESERVED_FILES: usize = 1024;
const MAX_LINGERING: usize = 256;

/// How many sockets of each kind one port may have open.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Sockets {
    pub(crate) connections: usize,
    pub(crate) websockets: usize,
    /// Those that are open only to be told that there is no room.
    pub(crate) lingering: usize,
}

impl Limits {
    /// A client that keeps the server waiting for longer is slow, and the first to be cut for room.
    pub(crate) fn patience(&self) -> Duration {
        self.idle / 40
    }

    /// The admin port has a sixteenth of the files that are not reserved, and the public port the rest.
    pub(crate) fn sockets(&self, access: Access) -> Sockets {
        let for_clients = self.files - RESERVED_FILES.min(self.files / 3);
        let files = match access {
            Access::Admin => for_clients / 16,
            Access::Public => for_clients - for_clients / 16,
        };
        let lingering = MAX_LINGERING.min(files / 8);
        let (room, wanted) =
            ((files - lingering) as u128, self.connections as u128 + self.websockets as u128);
        let fit = |limit: usize| (limit as u128 * room.min(wanted) / wanted.max(1)).max(1) as usize;
        Sockets { connections: fit(self.connections), websockets: fit(self.websockets), lingering }
    }
}

/// On the admin port, every caller is an operator.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Public,
    Admin,
}

/// Who may use one port. In each list, `*` allows all.
#[derive(Clone, Debug)]
pub struct Config {
    pub access: Access,
    /// The names that an HTTP request's `Host` may have. IP literals always pass.
    pub vhosts: Vec<String>,
    /// The origins whose pages may read HTTP replies.
    pub cors_origins: Vec<String>,
    /// The origins whose pages may open a WebSocket, beside the server's own.
    pub ws_origins: Vec<String>,
}
