//! Who a client is, and what holds resources for it.

use std::net::{IpAddr, Ipv6Addr};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{AbortHandle, AbortRegistration, Abortable};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::Instant;

/// A wallet has no more reads of the chain under way at once.
pub(super) const OWN_SHORT_READS: usize = 4;

/// The identity that shares and rates go by.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Client {
    /// By its name.
    Key(Arc<str>),
    Address(IpAddr),
}

impl Client {
    /// One IPv6 host commands a whole /64, so that counts as one address.
    pub(crate) fn at(address: IpAddr) -> Self {
        Self::Address(match address.to_canonical() {
            IpAddr::V6(v6) if !v6.is_loopback() => {
                Ipv6Addr::from(u128::from(v6) >> 64 << 64).into()
            }
            other => other,
        })
    }

    /// Whether it can be made to give up part of its share to `other`. Loopback may be a proxy that
    /// speaks for everyone, so it gives way to no other machine that has no key.
    pub(super) fn gives_way_to(&self, other: &Self) -> bool {
        self != other
            && (!self.is_loopback() || other.is_loopback() || matches!(other, Self::Key(_)))
    }

    const fn is_loopback(&self) -> bool {
        matches!(self, Self::Address(address) if address.is_loopback())
    }
}

/// What the server can be waiting on a client for.
#[derive(Clone, Copy)]
pub(crate) enum Direction {
    /// The rest of a request, or the next one.
    Inbound,
    /// That it reads what was written.
    Outbound,
}

/// A connection, a filter or a waiting send: what is given up, as a whole, when room must be made.
#[derive(Debug)]
pub(crate) struct Holder {
    client: Client,
    shared: Arc<Shared>,
}

/// What stays the same while a connection serves one client after another.
#[derive(Debug)]
struct Shared {
    id: u64,
    cut: AbortHandle,
    /// Taken by the one task that is ended by a cut.
    registration: Mutex<Option<AbortRegistration>>,
    /// By direction: the [`clock`] when the wait began, or zero.
    waiting_since: [AtomicU64; 2],
    short_reads: Semaphore,
}

/// Microseconds since its first use, from one.
fn clock() -> u64 {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed().as_micros() as u64 + 1
}

impl Holder {
    pub(crate) fn new(client: Client) -> Arc<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let id = NEXT_ID.fetch_add(1, Relaxed);
        let (cut, registration) = AbortHandle::new_pair();
        let registration = Mutex::new(Some(registration));
        let shared = Shared {
            id,
            cut,
            registration,
            waiting_since: <_>::default(),
            short_reads: Semaphore::new(OWN_SHORT_READS),
        };
        Arc::new(Self { client, shared: Arc::new(shared) })
    }

    /// The same connection, whose charges now count for `client`.
    pub(crate) fn serving(&self, client: Client) -> Arc<Self> {
        Arc::new(Self { client, shared: self.shared.clone() })
    }

    /// See [`Turns::read`](super::Turns::read).
    pub(super) fn short_reads(&self) -> &Semaphore {
        &self.shared.short_reads
    }

    pub(super) fn id(&self) -> u64 {
        self.shared.id
    }

    pub(crate) const fn client(&self) -> &Client {
        &self.client
    }

    /// Notes that the server waits on the client from now on.
    pub(crate) fn start_waiting(&self, direction: Direction) {
        self.shared.waiting_since[direction as usize].store(clock(), Relaxed);
    }

    /// Like [`Self::start_waiting`], but a wait that has begun goes on.
    pub(crate) fn keep_waiting(&self, direction: Direction) {
        let _ = self.shared.waiting_since[direction as usize].compare_exchange(
            0,
            clock(),
            Relaxed,
            Relaxed,
        );
    }

    pub(crate) fn stop_waiting(&self, direction: Direction) {
        self.shared.waiting_since[direction as usize].store(0, Relaxed);
    }

    /// How long the client has kept the server waiting, if it does.
    pub(super) fn waited(&self) -> Option<Duration> {
        let starts = self.shared.waiting_since.iter().map(|since| since.load(Relaxed));
        let earliest = starts.filter(|since| *since > 0).min()?;
        Some(Duration::from_micros(clock().saturating_sub(earliest)))
    }

    /// Tells its owner to let go of everything, because `resource` has run out.
    pub(crate) fn cut(&self, resource: &'static str) {
        metrics::counter!("txpool_rpc_cut_total", "for" => resource).increment(1);
        self.shared.cut.abort();
    }

    pub(crate) fn is_cut(&self) -> bool {
        self.shared.cut.is_aborted()
    }

    /// Runs `work`, unless the holder is cut first. Only its owner calls this, once.
    pub(crate) fn unless_cut<F: Future>(&self, work: F) -> impl Future<Output = Option<F::Output>> {
        let registration = self.shared.registration.lock().take().expect("a holder has one owner");
        Abortable::new(work, registration).map(Result::ok)
    }
}
