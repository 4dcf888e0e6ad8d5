//! Bounds the memory of requests and replies under way. Each has a limit of its own, but thousands of
//! connections at that limit would still exhaust the machine.
//!
//! Short ones are not counted, so that probes, `txpool_status` and plain sends get through whatever
//! the long ones do.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;

const SHORT: usize = 16 << 10;

pub(crate) struct Budget {
    used: AtomicUsize,
    limit: usize,
}

/// Bytes that count against a budget until this is dropped.
#[derive(Default)]
pub(crate) struct Charge(Option<(Arc<Budget>, usize)>);

impl Budget {
    pub(crate) fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { used: AtomicUsize::new(0), limit })
    }

    pub(crate) fn is_spent(&self) -> bool {
        self.used.load(Ordering::Relaxed) >= self.limit
    }

    /// Raises `charge` to a request's `size`, and returns whether there was room.
    pub(crate) fn admit(self: &Arc<Self>, charge: &mut Charge, size: usize) -> bool {
        if size <= SHORT {
            return true;
        }
        *charge = Charge::default();
        let has_room = !self.is_spent();
        *charge = self.charge(size);
        has_room
    }

    /// Counts a reply until it has been sent. It is never refused: its call may have had effects.
    pub(crate) fn hold(self: &Arc<Self>, text: Vec<u8>) -> Bytes {
        if text.len() <= SHORT {
            return text.into();
        }
        Bytes::from_owner(Held { _charge: self.charge(text.len()), text })
    }

    fn charge(self: &Arc<Self>, size: usize) -> Charge {
        self.used.fetch_add(size, Ordering::Relaxed);
        Charge(Some((self.clone(), size)))
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        if let Some((budget, size)) = &self.0 {
            budget.used.fetch_sub(*size, Ordering::Relaxed);
        }
    }
}

struct Held {
    text: Vec<u8>,
    _charge: Charge,
}

impl AsRef<[u8]> for Held {
    fn as_ref(&self) -> &[u8] {
        &self.text
    }
}
