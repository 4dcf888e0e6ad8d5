//! Keeps one client from filling the upstreams' slots, however many connections it opens.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::holder::Client;

/// The reads that a client can have under way whatever the others do.
const OWN: usize = 4;

/// Reads under way. All clients share one queue for most of them, and each has a few of its own.
pub(super) struct Shares {
    shared: Arc<Semaphore>,
    /// An entry is alive while its client uses it, or waits for it.
    own: Mutex<HashMap<Client, Weak<Semaphore>>>,
}

impl Shares {
    /// A lone client can have `alone` reads under way.
    pub(super) fn new(alone: usize) -> Self {
        Self { shared: Arc::new(Semaphore::new(alone - OWN)), own: Mutex::default() }
    }

    pub(super) async fn take(&self, client: &Client) -> Option<OwnedSemaphorePermit> {
        tokio::select! {
            biased;
            shared = self.shared.clone().acquire_owned() => shared.ok(),
            own = async { self.of(client).acquire_owned().await } => own.ok(),
        }
    }

    fn of(&self, client: &Client) -> Arc<Semaphore> {
        let mut own = self.own.lock();
        own.get(client).and_then(Weak::upgrade).unwrap_or_else(|| {
            // Before the map would grow, so that it stays in proportion to the busy clients.
            if own.len() == own.capacity() {
                own.retain(|_, slots| slots.strong_count() > 0);
            }
            let slots = Arc::new(Semaphore::new(OWN));
            own.insert(client.clone(), Arc::downgrade(&slots));
            slots
        })
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    fn fill(shares: &Shares, name: &str) -> Vec<OwnedSemaphorePermit> {
        let client = Client::Key(name.into());
        std::iter::from_fn(|| shares.take(&client).now_or_never().flatten()).collect()
    }

    #[test]
    fn a_greedy_client_leaves_the_others_their_own_and_quiet_ones_are_forgotten() {
        let shares = Shares::new(10);
        let greedy = fill(&shares, "greedy");
        assert_eq!(greedy.len(), 10);
        for other in 0..1000 {
            assert_eq!(fill(&shares, &other.to_string()).len(), OWN);
        }
        assert!(fill(&shares, "greedy").is_empty() && shares.own.lock().len() < 100);
        drop(greedy);
        assert_eq!(fill(&shares, "other").len(), 10);
    }
}
