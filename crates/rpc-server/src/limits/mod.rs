//! What clients share, and how it is kept fair: memory, places and turns on the request threads.
//!
//! All of it is held by a [`Holder`] on behalf of a [`Client`]. Nothing is set aside for a client that
//! is not there, so a lone one can use everything. When something runs out, it is taken back from
//! whoever has the most or has kept the server waiting longest.

mod counters;
mod holder;
mod memory;
mod places;
mod shares;
mod turns;

pub(crate) use self::counters::CallCounters;
pub(crate) use self::holder::{Client, Direction, Holder};
pub(crate) use self::memory::{Charge, Class, Memory, Overhead};
pub(crate) use self::places::{Place, Places};
pub(crate) use self::turns::Turns;
