//! Counts calls by client, in a bounded number of series.

use std::collections::HashSet;
use std::net::IpAddr;

use metrics::{Counter, counter};
use parking_lot::Mutex;

use super::holder::Client;

const NAME: &str = "txpool_rpc_calls_total";
/// A series is never dropped, and strangers have any number of addresses.
const MAX_ADDRESSES: usize = 100;

/// Holds the addresses that have a series of their own: the first that called.
#[derive(Default)]
pub(crate) struct CallCounters(Mutex<HashSet<IpAddr>>);

impl CallCounters {
    pub(crate) fn of(&self, client: &Client) -> Counter {
        match client {
            Client::Key(name) => counter!(NAME, "key" => name.clone()),
            Client::Address(address) if self.has_series(*address) => {
                counter!(NAME, "address" => address.to_string())
            }
            Client::Address(_) => counter!(NAME, "address" => "other"),
        }
    }

    fn has_series(&self, address: IpAddr) -> bool {
        let mut addresses = self.0.lock();
        if addresses.len() < MAX_ADDRESSES {
            addresses.insert(address);
        }
        addresses.contains(&address)
    }
}
