//! Keeps long work from crowding the request threads.
//!
//! Long work is cut into slices of about a millisecond at most, and takes a turn before each. It waits
//! for that here and not in the runtime's queue. So a send or a short read, which takes no turns, finds
//! about one slice ahead of it however many long reads are under way.

use std::num::NonZeroUsize;
use std::pin::pin;
use std::sync::Arc;
use std::task::ready;

use futures_util::future::poll_fn;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio_util::sync::PollSemaphore;

use super::holder::{Holder, OWN_SHORT_READS};
use super::memory::Class;

/// Half of the slots that an upstream has for short reads.
const SHARED_SHORT_READS: usize = 32;

pub(crate) struct Turns {
    slices: Semaphore,
    /// Threads for work that cannot be sliced: the wallets', and the others'.
    threads: [Arc<Semaphore>; 2],
    short_reads: Semaphore,
    /// How many permits a short read takes: of its connection's own, and of the shared ones.
    read_weight: [u32; 2],
}

impl Turns {
    /// The reads of an embedded chain take a core and not a wait, so each queue lets one through.
    pub(crate) fn new(is_chain_embedded: bool) -> Self {
        let all = [OWN_SHORT_READS, SHARED_SHORT_READS].map(|count| count as u32);
        let read_weight = if is_chain_embedded { all } else { [1, 1] };
        let cores = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
        let threads = [cores, cores.div_ceil(2)].map(|count| Arc::new(Semaphore::new(count)));
        Self {
            slices: Semaphore::new(cores),
            threads,
            short_reads: Semaphore::new(SHARED_SHORT_READS),
            read_weight,
        }
    }

    /// Returns when it is the caller's turn, and all else that was ready has run.
    ///
    /// Others wait behind this future, so it must be polled until it ends or is dropped: never leave
    /// it in a stream while waiting for a client.
    pub(crate) async fn take(&self) {
        let _turn = self.slices.acquire().await;
        tokio::task::yield_now().await;
    }

    /// Lets a short read go to the chain. Each connection has a few at once of its own, and beyond
    /// those all share one queue, so that batches of them cannot fill the slots kept for wallets.
    pub(crate) async fn short_read<'a>(
        &'a self,
        holder: &'a Holder,
    ) -> Option<SemaphorePermit<'a>> {
        tokio::select! {
            biased;
            own = holder.short_reads().acquire_many(self.read_weight[0]) => own.ok(),
            shared = self.short_reads.acquire_many(self.read_weight[1]) => shared.ok(),
        }
    }

    /// Runs `work`, which may keep its thread for longer than a slice, with all other tasks moved off
    /// that thread meanwhile.
    pub(crate) async fn apart<F: Future>(&self, class: Class, work: F) -> F::Output {
        let threads = self.threads[usize::from(class != Class::Wallet)].clone();
        let (mut threads, mut work) = (PollSemaphore::new(threads), pin!(work));
        poll_fn(|context| {
            let _thread = ready!(threads.poll_acquire(context));
            tokio::task::block_in_place(|| work.as_mut().poll(context))
        })
        .await
    }
}
