//! The running pool: one mutex around the rules, and the intake, journal, events, fates and relay
//! that make them a service.
//!
//! Every operation on the pool leaves its changes in an outbox, in order. The journal's thread syncs
//! the outbox, and only then publishes its events and lets replies go. Reads take the mutex briefly,
//! or not at all, and may show what is not yet synced.

mod admission;
mod blobs;
mod error;
mod events;
mod follow;
mod intake;
mod journal;
mod ledger;
mod maintain;
mod miner;
mod reads;
mod relay;
mod service;
mod start;
mod state;

use state_adapter::blocking;

pub use error::{Failure, Rejected, SendError};
pub use events::{Cursor, CursorError, Detail, Event, Events, Stretch, Subscriber, TxEvent};
pub use intake::Sends;
pub use journal::{JournalDown, Store};
pub use miner::Miner;
pub use reads::{AccountStatus, Blocker, NotReady, Removal, TxStatus};
pub use relay::{Delivery, DeliveryOutcome};
pub use service::{Chain, Config, Service};
pub use start::Running;
