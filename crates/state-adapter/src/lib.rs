//! Where the pool's view of the chain comes from.
//!
//! [`ChainSource`] is all that the pool asks of a chain. The embedded chain implements it in a
//! crate of its own; this crate has what every source shares.

pub mod disk;
pub mod params;
mod schedule;
mod source;
pub mod upstream;

pub use schedule::Schedule;
pub use source::{
    Block, BlockTx, ChainId, ChainSource, ChainUpdate, Priority, Progress, RpcError, SourceError,
    Touched, Updates,
};
