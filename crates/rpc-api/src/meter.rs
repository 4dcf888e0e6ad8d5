//! Lets a chain source charge the memory of a reply to the client that asked for it, as it grows.

use std::sync::Arc;

tokio::task_local! {
    static CURRENT: Meter;
}

/// The client's memory is used up. The server tells it so, whatever the source then returns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NoRoom;

type Charge = dyn Fn(usize) -> Result<(), NoRoom> + Send + Sync;

/// Counts the bytes of one read. The default counts nothing, as for the service's own reads.
#[derive(Clone, Default)]
pub struct Meter(Option<Arc<Charge>>);

impl Meter {
    pub fn new(charge: impl Fn(usize) -> Result<(), NoRoom> + Send + Sync + 'static) -> Self {
        Self(Some(Arc::new(charge)))
    }

    /// Makes this the [current](Self::current) meter while `read` runs.
    pub fn measure<F: Future>(self, read: F) -> impl Future<Output = F::Output> {
        CURRENT.scope(self, read)
    }

    /// The same, for work on a thread of its own.
    pub fn measure_blocking<T>(self, read: impl FnOnce() -> T) -> T {
        CURRENT.sync_scope(self, read)
    }

    /// The meter of the read that this task is serving. Take it along to another task or thread.
    pub fn current() -> Self {
        CURRENT.try_with(Self::clone).unwrap_or_default()
    }

    /// Charges `bytes` more, until the read ends.
    pub fn charge(&self, bytes: usize) -> Result<(), NoRoom> {
        self.0.as_ref().map_or(Ok(()), |charge| charge(bytes))
    }
}
