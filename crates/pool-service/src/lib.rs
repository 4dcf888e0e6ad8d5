//! The running pool: one mutex around the rules, and the admission, chain sync, journal, history, events
//! and relay that make them a service.
//!
//! What decides is a synchronous state machine under the mutex: `admission`, `reservations`,
//! `chain_sync`, and the `tracked_pool` with its `history`. `sends`, `tasks` and `relay` do the reading
//! and waiting that those ask for, and reach them only through the `context`.
//!
//! Every operation leaves its changes in an outbox, in order. The journal's thread syncs the outbox, and
//! only then publishes its events and lets replies go. Reads take the mutex briefly, or not at all, and
//! may show what is not yet synced.

mod admin;
mod admission;
mod blobs;
mod bumps;
mod chain_sync;
mod cluster;
mod config;
mod context;
mod cursor;
mod deliveries;
mod error;
mod events;
mod exported;
mod feed;
mod history;
mod journal;
mod obstacles;
mod payments;
mod readers;
mod recent;
mod relay;
mod replica;
mod reservations;
mod retries;
mod running;
mod sends;
mod service;
mod shared;
#[cfg(test)]
mod simulation;
mod state;
mod status;
mod stuck;
mod survey;
mod tasks;
mod telemetry;
mod tracked_pool;

pub use admin::{Removal, Unconfirmed};
pub use cluster::Payments;
pub use cluster::{
    Cluster, Entry, Heights, Judgement, Proposal, Replicated, Reservation, Verdict, Watermark,
};
pub use config::Config;
pub use cursor::{Cursor, CursorError};
pub use deliveries::{Delivery, DeliveryOutcome};
pub use error::{ClusterDown, Failure, Rejected, SendError};
pub use events::{Detail, Event, EventBatch, Events, Submission, Subscriber, TxEvent};
pub use exported::{Exported, Version};
pub use feed::{Batch, FeedError, FeedReader, Lag, Outlet};
pub use history::{REFERENCE_LIFETIME, Timeline};
pub use journal::{JournalDown, Store};
pub use obstacles::Blocker;
pub use payments::request::SendTerms;
pub use payments::transfer::ExportCursor;
pub use recent::Recent;
pub use replica::{Age, ChainView, Replica, Subject};
pub use running::Running;
pub use sends::Sends;
pub use service::{NotReady, Service};
pub use status::{AccountStatus, TxStatus};
pub use stuck::StuckPage;
pub use survey::{FeeBand, Seniority, Stuck, Survey};
pub use telemetry::TIME_TO_BLOCK;
