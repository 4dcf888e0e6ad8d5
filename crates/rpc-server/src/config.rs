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
    /// The bytes of large requests and replies that are held at once.
    pub buffers: usize,
    /// How deeply a call's arguments may nest.
    pub depth: usize,
    /// Open HTTP connections, on each port.
    pub connections: usize,
    /// Open WebSockets, on each port.
    pub websockets: usize,
    /// Subscriptions, filters and waiting synchronous sends together.
    pub subscriptions: usize,
    /// Replies to `txpool_content` and `txpool_inspect`, and long pages, that are being written.
    pub listings: usize,
    /// How long a client may take to send a request, to accept a byte, or to answer a ping.
    pub idle: Duration,
    /// For each client address.
    pub calls_per_second: Option<NonZeroU32>,
}

/// Whether a port serves the `admin_` methods.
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
