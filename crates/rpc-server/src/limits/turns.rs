//! Keeps long work from crowding the request threads.
//!
//! Long work is cut into slices of about a millisecond at most, and takes a turn before each. It waits
//! for that here and not in the runtime's queue. So a send or a short read, which takes no turns, finds
//! about one slice ahead of it however many long reads are under way.

use std::num::NonZeroUsize;
use std::pin::pin;
use std::sync::Arc;
use std::task::ready;
use std::time::Duration;

use futures_util::future::poll_fn;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit};
use tokio::time::error::Elapsed;
use tokio::time::timeout;
use tokio_util::sync::PollSemaphore;

use super::holder::{Holder, OWN_SHORT_READS};
use super::memory::Class;
use super::shares::Shares;

/// What one client can have at the upstreams: half of the slots that each has for that kind.
const CLIENT_SHORT_READS: usize = 64;
const CLIENT_LONG_READS: usize = 32;
/// Half of a client's, so that one connection leaves room for the others behind a proxy.
const SHARED_SHORT_READS: usize = CLIENT_SHORT_READS / 2;
/// A read that has found no slot at the upstreams in this time is shed.
const SLOT_WAIT: Duration = Duration::from_secs(15);

/// Lets one read go to the chain, until it is dropped.
pub(crate) struct ReadSlot<'a> {
    _of_connection: Option<SemaphorePermit<'a>>,
    _of_client: Option<OwnedSemaphorePermit>,
}

pub(crate) struct Turns {
    slices: Semaphore,
    /// Threads for work that cannot be sliced: the wallets', and the others'.
    threads: [Arc<Semaphore>; 2],
    short_reads: Semaphore,
    /// How many permits a short read takes: of its connection's own, and of the shared ones.
    read_weight: [u32; 2],
    /// The upstreams' slots: for short reads, and for the others. An embedded chain has none.
    upstream: Option<[Shares; 2]>,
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
            upstream: (!is_chain_embedded)
                .then(|| [CLIENT_SHORT_READS, CLIENT_LONG_READS].map(Shares::new)),
        }
    }

    /// Returns when it is the caller's turn, and all else that was ready has run.
    ///
    /// Others wait behind this future, so it must be polled until it ends or is dropped: never leave
    /// it in a stream while waiting for a client.
    pub(crate) async fn take(&self) {
        let _turn = self.slices.acquire().await;
        // A commit passes through several threads, and on a busy core each would wait out our time slice.
        std::thread::yield_now();
        tokio::task::yield_now().await;
    }

    /// Waits until a read of `holder` may go to the chain.
    pub(crate) async fn read<'a>(
        &'a self,
        class: Class,
        holder: &'a Holder,
    ) -> Result<ReadSlot<'a>, Elapsed> {
        let is_short = class == Class::Wallet;
        let of_connection = if is_short { self.short_read(holder).await } else { None };
        let of_client = match &self.upstream {
            Some([short, long]) => {
                let shares = if is_short { short } else { long };
                timeout(SLOT_WAIT, shares.take(holder.client())).await?
            }
            None => None,
        };
        Ok(ReadSlot { _of_connection: of_connection, _of_client: of_client })
    }

    /// Each connection has a few short reads at once of its own, and beyond those all share one
    /// queue, so that batches of them cannot fill their client's slots.
    async fn short_read<'a>(&'a self, holder: &'a Holder) -> Option<SemaphorePermit<'a>> {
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
