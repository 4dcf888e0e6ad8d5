//! Reads. Each is brief, or hands out a snapshot that the caller reads at leisure without the pool.

use std::ops::{Bound, RangeBounds};
use std::sync::Arc;

use alloy_primitives::{Address, TxHash};
use imbl::OrdMap;
use itertools::Itertools;

use crate::index::recipient_tag;
use crate::pool::Entry;
use crate::{Account, Config, Head, Key, Moment, Origin, Pool, Saved, State, Tx};

/// How much a pool holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Totals {
    pub pending: usize,
    pub queued: usize,
    pub senders: usize,
    pub bytes: usize,
    pub local_bytes: usize,
    pub blob_bytes: usize,
}

/// The contents of a pool at one moment, by sender and nonce.
#[derive(Clone, Debug)]
pub struct Snapshot(pub(crate) OrdMap<Key, Entry>);

/// One transaction of a [`Snapshot`].
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Listed<'a> {
    pub key: Key,
    pub tx: &'a Arc<Tx>,
    pub pending: bool,
    pub origin: Origin,
    /// Rises with each transaction that the pool takes.
    pub arrival: u64,
    pub(crate) first_since: Moment,
}

impl Listed<'_> {
    /// What puts it back into a pool, given whether its sender is `local`.
    pub fn saved(&self, local: bool) -> Saved {
        Saved { tx: self.tx.clone(), origin: self.origin, local }
    }
}

impl Snapshot {
    /// The transactions with keys in `range`, in order.
    pub fn range<R: RangeBounds<Key>>(&self, range: R) -> impl Iterator<Item = Listed<'_>> {
        self.0.range(range).map(|(&key, entry)| Listed {
            key,
            tx: &entry.tx,
            pending: entry.is_pending(),
            origin: entry.origin,
            arrival: entry.arrival,
            first_since: entry.first_since,
        })
    }
}

/// Which transactions a [page](Pool::page) lists. An empty list of addresses matches all.
#[derive(Clone, Debug, Default)]
#[allow(missing_docs)]
pub struct Query {
    pub from: Vec<Address>,
    pub to: Vec<Address>,
    /// `Some(true)` for pending ones only, `Some(false)` for queued ones only.
    pub pending: Option<bool>,
    pub locals_only: bool,
    /// Both ends are included.
    pub fee_caps: Option<std::ops::RangeInclusive<u128>>,
    /// The `next` of the page before.
    pub after: Option<Key>,
    pub limit: usize,
}

/// Part of the answer to a [`Query`]. Keys order the pages, so what stays pooled appears once.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Page {
    pub transactions: Vec<Arc<Tx>>,
    /// `None` on the last page. A page that is not the last may be short.
    pub next: Option<Key>,
}

/// How many transactions a page may pass over where no one index serves all of its filters. It bounds
/// how long the pool is held; a caller that wants a full page asks for the next.
const PAGE_SCAN_LIMIT: usize = 1000;

impl Pool {
    /// The newest block that has been applied.
    pub const fn head(&self) -> &Head {
        &self.head
    }

    /// The limits in force.
    pub const fn config(&self) -> &Config {
        &self.config
    }

    /// How much the pool holds.
    pub fn totals(&self) -> Totals {
        Totals {
            pending: self.sender_index.pending,
            queued: self.sender_index.queued,
            senders: self.senders.len(),
            bytes: self.tx_index.bytes,
            local_bytes: self.tx_index.local_bytes,
            blob_bytes: self.tx_index.blob_bytes,
        }
    }

    /// The pool's contents, at the cost of one reference count.
    pub fn snapshot(&self) -> Snapshot {
        Snapshot(self.entries.clone())
    }

    /// The transaction of this hash.
    pub fn by_hash(&self, hash: &TxHash) -> Option<&Arc<Tx>> {
        self.by_hash.get(hash)
    }

    /// The transaction at `key`, and where it stands.
    pub fn get(&self, key: Key) -> Option<(Saved, State)> {
        let entry = self.entries.get(&key)?;
        Some((entry.saved(self.is_local(&key.sender)), self.state(entry)))
    }

    /// The pool's copy of the account of a sender that has something pooled.
    pub fn account(&self, sender: &Address) -> Option<Account> {
        self.senders.get(sender).map(|sender| sender.account)
    }

    /// Whether one of `sender`'s transactions came this way.
    pub fn has_origin(&self, sender: Address, origin: Origin) -> bool {
        self.entries_from(sender, 0).any(|entry| entry.origin == origin)
    }

    /// The nonce after the pending run of a sender that has something pooled.
    pub fn next_nonce(&self, sender: &Address) -> Option<u64> {
        self.senders.get(sender).map(|sender| sender.run_end)
    }

    /// How many of `sender`'s transactions are outside its pending run.
    pub fn queued_of(&self, sender: &Address) -> usize {
        self.senders.get(sender).map_or(0, |it| it.count - (it.run_end - it.account.nonce) as usize)
    }

    /// Whether `sender` has something pooled, and is local.
    pub fn is_local(&self, sender: &Address) -> bool {
        self.senders.get(sender).is_some_and(|sender| sender.local)
    }

    /// All who have something pooled.
    pub fn senders(&self) -> impl Iterator<Item = Address> {
        self.senders.keys().copied()
    }

    /// The senders whom a block may matter to though they signed nothing in it: those that wait for
    /// funds, and those whose code can spend.
    pub fn passive_senders(&self) -> impl Iterator<Item = Address> {
        self.sender_index.short_of_funds.union(&self.sender_index.delegated).copied()
    }

    /// One page of the transactions that match `query`.
    pub fn page(&self, query: &Query) -> Page {
        let mut page = Page::default();
        let mut last = None;
        let to: alloy_primitives::map::AddressSet = query.to.iter().copied().collect();
        for (scanned, entry) in self.candidates(query).enumerate() {
            let matches = query.pending.is_none_or(|pending| pending == entry.is_pending())
                && (!query.locals_only || self.is_local(&entry.tx.sender()))
                && query.fee_caps.as_ref().is_none_or(|caps| caps.contains(&entry.tx.fee_cap()))
                && (to.is_empty() || entry.tx.to().is_some_and(|address| to.contains(&address)));
            let full = matches && page.transactions.len() >= query.limit.max(1);
            if full || scanned >= PAGE_SCAN_LIMIT + query.limit {
                page.next = last;
                break;
            }
            if matches {
                page.transactions.push(entry.tx.clone());
            }
            last = Some(entry.tx.key());
        }
        page
    }

    /// A superset of the matches after `query.after`, in key order, from the narrowest index.
    fn candidates<'a>(&'a self, query: &'a Query) -> Box<dyn Iterator<Item = &'a Entry> + 'a> {
        let start = query.after.map_or(Some(Key::FIRST), Key::successor);
        let Some(start) = start else { return Box::new(std::iter::empty()) };
        let of_sender = move |sender: Address, lowest: u64| {
            let resumed = if sender == start.sender { start.nonce } else { 0 };
            self.entries_from(sender, lowest.max(resumed))
        };
        if !query.from.is_empty() {
            let senders = query.from.iter().filter(move |sender| **sender >= start.sender);
            Box::new(senders.sorted().dedup().flat_map(move |&sender| of_sender(sender, 0)))
        } else if !query.to.is_empty() {
            let keys = query.to.iter().copied().map(recipient_tag).unique().map(|tag| {
                let onward = self.tx_index.by_recipient.range((tag, start.sender, start.nonce)..);
                onward.map_while(move |it| (it.0 == tag).then_some(Key::new(it.1, it.2)))
            });
            Box::new(keys.kmerge().map(|key| &self.entries[&key]))
        } else if query.pending == Some(false) {
            let senders = self.sender_index.with_queue.range(start.sender..);
            Box::new(
                senders.flat_map(move |&sender| of_sender(sender, self.senders[&sender].run_end)),
            )
        } else {
            Box::new(self.entries.range((Bound::Included(start), Bound::Unbounded)).map(|(_, e)| e))
        }
    }
}
