//! Readers' work that may block takes turns on a few threads. Else each waiting call would hold a thread
//! and its stack, which no budget counts, and sends would queue behind them for one.

use state_adapter::blocking;
use tokio::sync::{Semaphore, SemaphorePermit};

static THREADS: Semaphore = Semaphore::const_new(4);

/// Waits for one of the threads, for a short read that starts its own.
pub(crate) async fn turn() -> SemaphorePermit<'static> {
    THREADS.acquire().await.expect("it is never closed")
}

/// Runs `work` in its turn, which lasts until it ends even if the caller goes away.
pub(crate) async fn run<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let turn = turn().await;
    blocking(move || (work(), turn).0).await
}
