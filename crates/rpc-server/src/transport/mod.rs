//! HTTP and WebSocket on one port: hyper and tower, under the server's limits.

mod frames;
mod guard;
mod inbound;
mod listener;
mod port;
mod response;
mod routes;
mod websocket;

pub use self::listener::serve;
