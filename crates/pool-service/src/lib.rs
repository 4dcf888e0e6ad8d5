//! The running pool: one mutex around the rules, and the intake, journal, events, fates and relay
//! that make them a service.
//!
//! Every operation on the pool leaves its changes in an outbox, in order. The journal's thread syncs
//! the outbox, and only then publishes its events and lets replies go. Reads take the mutex briefly,
//! or not at all, and may show what is not yet synced.

mod admission;
mod blobs;
#[cfg(feature = "cluster")]
mod cluster;
mod error;
mod events;
mod follow;
mod intake;
mod journal;
mod ledger;
mod maintain;
mod orders;
mod reads;
mod relay;
mod service;
mod sharing;
mod start;
mod state;

use state_adapter::blocking;

pub use error::{Failure, Rejected, SendError};
pub use events::{Cursor, CursorError, Detail, Event, EventBatch, Events, Subscriber, TxEvent};
pub use intake::Sends;
pub use journal::{JournalDown, Store};
pub use orders::{Removal, Unconfirmed};
pub use reads::{AccountStatus, Blocker, NotReady, TxStatus};
pub use relay::{Delivery, DeliveryOutcome};
pub use service::{Config, Service};
pub use sharing::{ClusterConfig, ClusterDown};
pub use start::Running;
