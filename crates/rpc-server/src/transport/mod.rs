//! HTTP and WebSocket on one port: hyper and tower, under the server's limits.

mod frames;
mod guard;
mod gzip;
mod identify;
mod inbound;
mod listener;
mod port;
mod probes;
mod response;
mod revocation;
mod routes;
mod websocket;

pub use self::listener::serve;
pub use self::probes::serve_probes;
