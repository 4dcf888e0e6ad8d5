//! The implementations of the API's traits, one type for each.

mod admin;
mod dev;
mod eth;
mod info;
mod listings;
mod payments;
mod pooled;
mod send;
mod survey;
mod txpool;

pub(crate) use self::admin::Admin;
pub(crate) use self::dev::Dev;
pub use self::dev::Mine;
pub(crate) use self::eth::Eth;
pub(crate) use self::info::Info;
pub(crate) use self::payments::terms_of;
pub use self::payments::{export_line, import};
pub(crate) use self::pooled::pending_nonce;
pub(crate) use self::txpool::Txpool;
