//! The service's background tasks. Each does the I/O and the waiting that a state machine asks for.

pub(crate) mod answers;
pub(crate) mod compaction;
pub(crate) mod follow;
pub(crate) mod payments;
pub(crate) mod refresh;
pub(crate) mod upkeep;
