//! The settings that bound what clients can make the service do.

use std::num::NonZeroU32;
use std::time::Duration;

use clap::Args;

use crate::values::{count, number, period, size, size_in_mib};

#[derive(Args, Debug)]
pub(crate) struct LimitSettings {
    /// The largest HTTP body or WebSocket message; a plain number counts MiB
    #[arg(long = "rpc.http-body-limit", value_name = "SIZE", default_value = "5MiB", value_parser = size_in_mib)]
    body: usize,
    /// The calls in one batch
    #[arg(long = "rpc.batch-request-limit", value_name = "N", default_value = "1000", value_parser = count)]
    batch: usize,
    /// The replies to one batch; also one page, and one poll of a filter
    #[arg(long = "rpc.batch-response-max-size", value_name = "SIZE", default_value = "25MB", value_parser = size)]
    reply: usize,
    /// The memory that clients can make the server hold; sends and short reads have a quarter more
    #[arg(long = "rpc.max-buffered", value_name = "SIZE", default_value = "256MiB", value_parser = size)]
    buffers: usize,
    /// How deeply a call's arguments may nest
    #[arg(long = "rpc.json-depth", value_name = "N", default_value = "32", value_parser = count)]
    depth: usize,
    /// Open HTTP connections
    #[arg(long = "rpc.max-connections", value_name = "N", default_value = "4096", value_parser = count)]
    connections: usize,
    /// Open WebSockets
    #[arg(long = "ws.max-connections", value_name = "N", default_value = "2048", value_parser = count)]
    websockets: usize,
    /// Subscriptions and filters together; waiting synchronous sends have as many places again
    #[arg(long = "rpc.max-subscriptions", value_name = "N", default_value = "16384", value_parser = count)]
    subscriptions: usize,
    /// How far a subscriber may fall behind, in bytes of events
    #[arg(long = "rpc.event-buffer", value_name = "SIZE", default_value = "96MiB", value_parser = size)]
    pub(super) event_buffer: usize,
    /// How long a client may take to send a request, accept a byte or answer a ping
    #[arg(long = "rpc.idle-timeout", value_name = "DURATION", default_value = "2m", value_parser = period)]
    idle: Duration,
    /// Sends under way at once, from their arrival until their sync
    #[arg(long = "rpc.max-sends", value_name = "N", default_value = "32768", value_parser = count)]
    pub(super) sends: usize,
    /// Streamed listings of the pool, and pages of over 256, under way at once
    #[arg(long = "rpc.max-listings", value_name = "N", default_value = "32", value_parser = count)]
    listings: usize,
    /// The gas of an eth_call or an estimate on the embedded chain
    #[arg(long = "rpc.gascap", value_name = "GAS", default_value = "50000000", value_parser = count)]
    call_gas: usize,
    /// The blocks that one eth_getLogs may span on the embedded chain
    #[arg(long = "rpc.rangelimit", value_name = "N", default_value = "100000", value_parser = count)]
    log_blocks: usize,
    /// Calls a second from each key, or address without one; 0 for no limit
    #[arg(long = "rpc.rate-limit", value_name = "N", default_value = "0", value_parser = number::<u32>)]
    rate: u32,
}

impl LimitSettings {
    pub(crate) const fn embedded(&self) -> embedded_chain::Limits {
        embedded_chain::Limits {
            call_gas: self.call_gas as u64,
            log_blocks: self.log_blocks as u64,
        }
    }

    pub(crate) fn rpc(&self) -> rpc_server::Limits {
        let files = rlimit::Resource::NOFILE.get_soft().unwrap_or(u64::MAX);
        rpc_server::Limits {
            body: self.body,
            batch: self.batch,
            reply: self.reply,
            buffers: self.buffers,
            depth: self.depth,
            connections: self.connections,
            websockets: self.websockets,
            files: usize::try_from(files).unwrap_or(usize::MAX),
            subscriptions: self.subscriptions,
            listings: self.listings,
            idle: self.idle,
            calls_per_second: NonZeroU32::new(self.rate),
        }
    }
}
