//! The orders and totals that let an operation cost what it touches, not what the pool holds.
//!
//! No order depends on the base fee, so a new head re-sorts nothing. What a transaction pays is the
//! lesser of its fee cap and the base fee plus its tip; we keep one order for each and merge the two
//! when asked.

use std::borrow::Borrow;
use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::collections::hash_map::Entry as MapEntry;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use alloy_primitives::map::{AddressMap, FbBuildHasher, HashSet};
use alloy_primitives::{Address, TxHash};
use imbl::OrdSet;

use crate::pool::Entry;
use crate::sender::Sender;
use crate::{Key, Origin, Time, Tx};

/// A transaction's place among equals when evicting: the highest nonce goes first.
pub(crate) type EvictionKey = (Reverse<u64>, Address);

/// The pooled transactions by hash. Each holds its own, so the table has only a pointer to it.
#[derive(Debug, Default)]
pub(crate) struct HashIndex(HashSet<Hashed, FbBuildHasher<32>>);

#[derive(Debug)]
struct Hashed(Arc<Tx>);

impl Borrow<TxHash> for Hashed {
    fn borrow(&self) -> &TxHash {
        self.0.hash_ref()
    }
}

impl Hash for Hashed {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.hash_ref().hash(state);
    }
}

impl PartialEq for Hashed {
    fn eq(&self, other: &Self) -> bool {
        self.0.hash_ref() == other.0.hash_ref()
    }
}

impl Eq for Hashed {}

impl HashIndex {
    pub(crate) fn get(&self, hash: &TxHash) -> Option<&Arc<Tx>> {
        self.0.get(hash).map(|Hashed(tx)| tx)
    }

    pub(crate) fn insert(&mut self, tx: Arc<Tx>) {
        self.0.replace(Hashed(tx));
    }

    pub(crate) fn remove(&mut self, hash: &TxHash) {
        self.0.remove(hash);
    }

    #[cfg(feature = "testing")]
    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }
}

/// Stands for a recipient in the index, at a fifth of its size. A few recipients share one, so what
/// is found by it must be checked. Vanity addresses have their patterns at the ends.
pub(crate) fn recipient_tag(to: Address) -> u32 {
    u32::from_be_bytes([to[8], to[9], to[10], to[11]])
}

/// What is filed for each entry.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct TxIndex {
    /// By [`recipient_tag`], sender and nonce.
    pub(crate) by_recipient: BTreeSet<(u32, Address, u64)>,
    /// How many entries name each address as an EIP-7702 authority.
    pub(crate) authorities: AddressMap<usize>,
    /// Tip, then fee cap.
    pub(crate) remotes_by_tip: BTreeSet<(u128, u128, EvictionKey)>,
    pub(crate) remotes_by_fee_cap: BTreeSet<(u128, EvictionKey)>,
    /// Mirrored remotes, by arrival.
    pub(crate) mirrored: BTreeSet<(Time, Key)>,
    pub(crate) remote_slots: usize,
    pub(crate) local_bytes: usize,
    pub(crate) bytes: usize,
    /// Of the blobs that came with their transactions.
    pub(crate) blob_bytes: usize,
}

/// Whether something is being added to the indexes or taken out. One routine does both, so that the
/// two cannot drift apart.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Edit {
    Insert,
    Remove,
}

impl Edit {
    fn set<T: Ord>(self, set: &mut BTreeSet<T>, item: T) {
        match self {
            Self::Insert => set.insert(item),
            Self::Remove => set.remove(&item),
        };
    }

    const fn total(self, total: &mut usize, amount: usize) {
        match self {
            Self::Insert => *total += amount,
            Self::Remove => *total -= amount,
        }
    }
}

impl TxIndex {
    /// The counts, without the orders.
    pub(crate) fn totals(&self) -> Self {
        let Self { remote_slots, local_bytes, bytes, blob_bytes, .. } = *self;
        let authorities = self.authorities.clone();
        Self { authorities, remote_slots, local_bytes, bytes, blob_bytes, ..Self::default() }
    }

    pub(crate) fn insert(&mut self, entry: &Entry, local: bool) {
        self.edit(Edit::Insert, entry, local);
    }

    pub(crate) fn remove(&mut self, entry: &Entry, local: bool) {
        self.edit(Edit::Remove, entry, local);
    }

    fn edit(&mut self, edit: Edit, entry: &Entry, local: bool) {
        let tx = &entry.tx;
        edit.total(&mut self.bytes, tx.size());
        if let Some(to) = tx.to() {
            edit.set(&mut self.by_recipient, (recipient_tag(to), tx.sender(), tx.nonce()));
        }
        for &authority in tx.authorities() {
            edit.total(self.authorities.entry(authority).or_default(), 1);
            if let MapEntry::Occupied(count) = self.authorities.entry(authority)
                && *count.get() == 0
            {
                count.remove();
            }
        }
        if entry.origin == Origin::Rpc {
            edit.total(&mut self.blob_bytes, tx.blob_bytes());
        }
        if local {
            edit.total(&mut self.local_bytes, tx.size());
            return;
        }
        let place = (Reverse(tx.nonce()), tx.sender());
        edit.total(&mut self.remote_slots, tx.slots());
        edit.set(&mut self.remotes_by_tip, (tx.tip(), tx.fee_cap(), place));
        edit.set(&mut self.remotes_by_fee_cap, (tx.fee_cap(), place));
        if entry.origin == Origin::Mirror {
            edit.set(&mut self.mirrored, (entry.arrived_at, tx.key()));
        }
    }
}

/// A transaction's place in a block: the higher price first, and of equals the earlier arrival.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Rank {
    pub(crate) price: u128,
    pub(crate) arrival: Reverse<u64>,
    pub(crate) key: Key,
}

impl Rank {
    pub(crate) fn new(price: u128, entry: &Entry) -> Self {
        Self { price, arrival: Reverse(entry.arrival), key: entry.tx.key() }
    }
}

/// What is filed for each sender.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct SenderIndex {
    /// Each sender's first pending transaction. Persistent, since blocks are built outside the lock.
    pub(crate) firsts_by_tip: OrdSet<Rank>,
    pub(crate) firsts_by_fee_cap: OrdSet<Rank>,
    pub(crate) remotes_by_pending: BTreeSet<(usize, Address)>,
    pub(crate) remotes_by_queued: BTreeSet<(usize, Address)>,
    pub(crate) remote_queues: BTreeSet<((Time, u64), Address)>,
    pub(crate) gapped_locals: BTreeSet<((Time, u64), Address)>,
    pub(crate) with_queue: BTreeSet<Address>,
    /// Those whose run ends at an entry that they cannot pay for.
    pub(crate) short_of_funds: BTreeSet<Address>,
    pub(crate) delegated: BTreeSet<Address>,
    /// Locals whose first unminable entry waits only for the fees to fall, by its fee cap.
    pub(crate) awaiting_fees: BTreeSet<(u128, Address)>,
    pub(crate) by_max_gas: BTreeSet<(u64, Address)>,
    pub(crate) pending: usize,
    pub(crate) queued: usize,
    pub(crate) remote_pending: usize,
    pub(crate) remote_queued: usize,
    pub(crate) unminable_bytes: usize,
}

/// The facts under which a sender was last filed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Filing {
    first: Option<First>,
    awaited_fee: Option<u128>,
    heartbeat: Option<(Time, u64)>,
    max_gas: Option<u64>,
    pending: usize,
    queued: usize,
    unminable_bytes: usize,
    local: bool,
    gapped: bool,
    short_of_funds: bool,
    delegated: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct First {
    tip: u128,
    fee_cap: u128,
    arrival: u64,
    nonce: u64,
}

impl Filing {
    pub(crate) fn of<'a>(sender: &Sender, entry: impl Fn(u64) -> Option<&'a Entry>) -> Self {
        if sender.count == 0 {
            return Self::default();
        }
        let pending_entry = |nonce| if nonce < sender.run_end { entry(nonce) } else { None };
        let has_queue = sender.queued() > 0;
        let obstacle = if has_queue { entry(sender.run_end) } else { None };
        // The first has mostly not changed, and its bytes have long left the processor's cache.
        let first =
            pending_entry(sender.account.nonce).map(|&Entry { ref tx, arrival, .. }| {
                let unchanged = sender.filing.first.filter(|first| first.arrival == arrival);
                let read =
                    || First { tip: tx.tip(), fee_cap: tx.fee_cap(), arrival, nonce: tx.nonce() };
                unchanged.unwrap_or_else(read)
            });
        Self {
            first,
            awaited_fee: sender.first_unminable().and_then(pending_entry).map(|e| e.tx.fee_cap()),
            heartbeat: sender.heartbeat,
            max_gas: Some(sender.max_gas),
            pending: sender.pending(),
            queued: sender.queued(),
            unminable_bytes: sender.unminable_bytes,
            local: sender.local,
            gapped: has_queue && obstacle.is_none(),
            short_of_funds: obstacle.is_some_and(|entry| entry.barred.is_none()),
            delegated: sender.account.delegated,
        }
    }
}

impl SenderIndex {
    /// The counts, without the orders.
    pub(crate) fn totals(&self) -> Self {
        let Self { pending, queued, remote_pending, remote_queued, unminable_bytes, .. } = *self;
        Self { pending, queued, remote_pending, remote_queued, unminable_bytes, ..Self::default() }
    }

    /// Files `sender` as it now stands; `entry` looks up its entries by nonce.
    pub(crate) fn refile<'a>(
        &mut self,
        address: Address,
        sender: &mut Sender,
        entry: impl Fn(u64) -> Option<&'a Entry>,
    ) {
        let new = Filing::of(sender, entry);
        let old = std::mem::replace(&mut sender.filing, new);
        self.replace(address, &old, &new);
    }

    pub(crate) fn replace(&mut self, address: Address, old: &Filing, new: &Filing) {
        if old.first != new.first {
            let rank = |first: First, price| Rank {
                price,
                arrival: Reverse(first.arrival),
                key: Key::new(address, first.nonce),
            };
            if let Some(first) = old.first {
                self.firsts_by_tip.remove(&rank(first, first.tip));
                self.firsts_by_fee_cap.remove(&rank(first, first.fee_cap));
            }
            if let Some(first) = new.first {
                self.firsts_by_tip.insert(rank(first, first.tip));
                self.firsts_by_fee_cap.insert(rank(first, first.fee_cap));
            }
        }
        let filings = (old, new);
        swap(&mut self.remotes_by_pending, filings, |f| {
            (!f.local && f.pending > 0).then_some((f.pending, address))
        });
        swap(&mut self.remotes_by_queued, filings, |f| {
            (!f.local && f.queued > 0).then_some((f.queued, address))
        });
        swap(&mut self.remote_queues, filings, |f| {
            Some((f.heartbeat.filter(|_| !f.local)?, address))
        });
        swap(&mut self.gapped_locals, filings, |f| {
            Some((f.heartbeat.filter(|_| f.local && f.gapped)?, address))
        });
        swap(&mut self.with_queue, filings, |f| (f.queued > 0).then_some(address));
        swap(&mut self.short_of_funds, filings, |f| f.short_of_funds.then_some(address));
        swap(&mut self.delegated, filings, |f| f.delegated.then_some(address));
        swap(&mut self.awaiting_fees, filings, |f| Some((f.awaited_fee?, address)));
        swap(&mut self.by_max_gas, filings, |f| Some((f.max_gas?, address)));

        for (edit, filing) in [(Edit::Remove, old), (Edit::Insert, new)] {
            edit.total(&mut self.pending, filing.pending);
            edit.total(&mut self.queued, filing.queued);
            edit.total(&mut self.unminable_bytes, filing.unminable_bytes);
            if !filing.local {
                edit.total(&mut self.remote_pending, filing.pending);
                edit.total(&mut self.remote_queued, filing.queued);
            }
        }
    }
}

/// Replaces the item that `old` has in `set` with the one that `new` has, if they differ.
fn swap<T: Ord>(
    set: &mut BTreeSet<T>,
    (old, new): (&Filing, &Filing),
    item: impl Fn(&Filing) -> Option<T>,
) {
    let (old, new) = (item(old), item(new));
    if old != new {
        if let Some(old) = old {
            set.remove(&old);
        }
        set.extend(new);
    }
}
