//! Keeps long work from crowding the request threads.
//!
//! Long work is cut into slices of about a millisecond at most, and takes a turn before each. It waits
//! for that here and not in the runtime's queue. So a send or a short read, which takes no turns, finds
//! about one slice ahead of it however many long reads are under way.

use std::num::NonZeroUsize;

use tokio::sync::Semaphore;

pub(crate) struct Turns(Semaphore);

impl Turns {
    pub(crate) fn new() -> Self {
        Self(Semaphore::new(std::thread::available_parallelism().map_or(1, NonZeroUsize::get)))
    }

    /// Returns when it is the caller's turn, and all else that was ready has run.
    ///
    /// Others wait behind this future, so it must be polled until it ends or is dropped: never leave
    /// it in a stream while waiting for a client.
    pub(crate) async fn take(&self) {
        let _turn = self.0.acquire().await;
        tokio::task::yield_now().await;
    }
}
