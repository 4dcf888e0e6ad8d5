//! The JSON-RPC server: HTTP and WebSocket on one port, with geth's methods and shapes.
//!
//! A request passes `transport` (connections, guards, routes), `envelope` (JSON-RPC's framing),
//! `layers`, and `methods`, which implements the traits of `rpc_api`. `api` puts these together.
//! `auth` tells who a caller is, and `redact` what a wallet is not shown. `limits` shares memory,
//! places and time between clients, and `watch` serves subscriptions and filters from the service's
//! event stream.

mod api;
mod auth;
mod call;
mod chain;
mod config;
mod describe;
mod envelope;
mod error;
mod frame;
mod layers;
mod limits;
mod methods;
mod redact;
mod render;
mod reply;
mod transport;
mod ui;
mod watch;

pub use self::api::Api;
pub use self::auth::{Auth, Key, digest};
pub use self::config::{Access, Config, Limits};
pub use self::describe::feed_event;
pub use self::error::rejected;
pub use self::methods::{Mine, export_line, import};
pub use self::transport::{serve, serve_probes};
