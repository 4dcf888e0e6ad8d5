//! The replies that are too many or too long for serde.
//!
//! Transactions are written straight into the reply's bytes: they are nearly all hex, which needs no
//! escaping, and a pool holds hundreds of megabytes of them.

mod json;
mod listing;
mod transaction;

pub(crate) use self::json::Json;
pub(crate) use self::listing::{CHUNK_SIZE, Listing, Style};
