//! The feed: the events of journalled transactions, in one order that outlasts restarts. Reading it
//! takes no lock of the pool's. `journal::feed_log` stores it.

mod handover;
mod outlet;
mod reader;

pub use self::outlet::{Batch, Lag, Outlet};
pub use self::reader::{FeedError, FeedReader};
