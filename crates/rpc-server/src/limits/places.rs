//! A limited number of something, such as connections or filters, shared out between clients.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::holder::{Client, Holder};

pub(crate) struct Places {
    /// What they are places for, as a metric's label.
    name: &'static str,
    limit: usize,
    /// A holder that keeps the server waiting for longer is slow.
    patience: Duration,
    taken: Mutex<Taken>,
}

#[derive(Default)]
struct Taken {
    count: usize,
    next_ticket: u64,
    /// Each client's places by ticket, so the oldest comes first.
    by_client: HashMap<Client, BTreeMap<u64, Arc<Holder>>>,
}

/// Given back when dropped.
pub(crate) struct Place {
    places: Arc<Places>,
    client: Client,
    ticket: u64,
}

impl Places {
    pub(crate) fn new(name: &'static str, limit: usize, patience: Duration) -> Arc<Self> {
        Arc::new(Self { name, limit, patience, taken: Mutex::default() })
    }

    /// When none is free, the place comes from the client that has the most, if that has more than
    /// the asker would. Failing that, it comes from the slowest holder.
    pub(crate) fn take(self: &Arc<Self>, holder: &Arc<Holder>) -> Option<Place> {
        let (mut taken, client) = (self.taken.lock(), holder.client());
        if taken.count >= self.limit {
            let (loser, ticket) =
                taken.over_share(client).or_else(|| taken.slowest(self.patience))?;
            taken.free(&loser, ticket)?.cut(self.name);
        }
        let ticket = taken.next_ticket;
        taken.next_ticket += 1;
        taken.count += 1;
        taken.by_client.entry(client.clone()).or_default().insert(ticket, holder.clone());
        Some(Place { places: self.clone(), client: client.clone(), ticket })
    }
}

impl Taken {
    fn over_share(&self, asker: &Client) -> Option<(Client, u64)> {
        let wanted = self.by_client.get(asker).map_or(0, BTreeMap::len) + 1;
        let others = self.by_client.iter().filter(|(client, _)| client.gives_way_to(asker));
        let (client, places) = others.max_by_key(|(_, places)| places.len())?;
        let (ticket, _) = places.iter().rev().max_by_key(|(_, holder)| holder.waited())?;
        (places.len() > wanted).then(|| (client.clone(), *ticket))
    }

    fn slowest(&self, patience: Duration) -> Option<(Client, u64)> {
        let waits = self.by_client.iter().flat_map(|(client, places)| {
            places
                .iter()
                .filter_map(move |(ticket, holder)| Some((holder.waited()?, client, ticket)))
        });
        let (waited, client, ticket) = waits.max_by_key(|(waited, ..)| *waited)?;
        (waited > patience).then(|| (client.clone(), *ticket))
    }

    fn free(&mut self, client: &Client, ticket: u64) -> Option<Arc<Holder>> {
        let places = self.by_client.get_mut(client)?;
        let holder = places.remove(&ticket)?;
        if places.is_empty() {
            self.by_client.remove(client);
        }
        self.count -= 1;
        Some(holder)
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.places.taken.lock().free(&self.client, self.ticket);
    }
}

#[cfg(test)]
mod tests {
    use super::super::holder::Direction;
    use super::*;

    const PATIENCE: Duration = Duration::from_secs(3);

    fn fill(places: &Arc<Places>, address: &str) -> Vec<(Arc<Holder>, Place)> {
        let take = || {
            let holder = Holder::new(Client::at(address.parse().unwrap()));
            places.take(&holder).map(|place| (holder, place))
        };
        std::iter::from_fn(take).collect()
    }

    fn kept(held: &[(Arc<Holder>, Place)]) -> usize {
        held.iter().filter(|(holder, _)| !holder.is_cut()).count()
    }

    #[test]
    fn greedy_clients_end_with_equal_shares() {
        let places = Places::new("tests", 12, PATIENCE);
        let held = ["192.0.2.1", "2001:db8::1", "192.0.2.3"].map(|address| fill(&places, address));
        assert_eq!(held.each_ref().map(Vec::len), [12, 6, 4]);
        assert_eq!(held.each_ref().map(|held| kept(held)), [4, 4, 4]);
        for alias in ["2001:db8::2", "::ffff:192.0.2.1"] {
            assert!(fill(&places, alias).is_empty());
        }
        drop(held);
        assert_eq!(fill(&places, "192.0.2.1").len(), 12);
    }

    #[tokio::test(start_paused = true)]
    async fn loopback_loses_a_place_to_another_machine_only_by_being_slow() {
        let places = Places::new("tests", 4, PATIENCE);
        let held = fill(&places, "127.0.0.1");
        held[2].0.start_waiting(Direction::Inbound);
        assert!(fill(&places, "192.0.2.1").is_empty());
        tokio::time::advance(2 * PATIENCE).await;
        assert_eq!(fill(&places, "192.0.2.1").len(), 1);
        assert!(held[2].0.is_cut() && kept(&held) == 3);
    }
}
