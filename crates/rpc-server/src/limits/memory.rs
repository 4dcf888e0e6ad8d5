//! The one account of the memory that clients make the server hold (`--rpc.max-buffered`).
//!
//! Memory is charged before it is allocated, or as it grows, and a [`Charge`] lives as long as what
//! it pays for. A charge that does not fit makes room by cutting holders, or else is refused.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rpc_api::NoRoom;

use super::holder::{Client, Holder};

/// No wallet needs more at once. Past it, a holder competes like a bulk reader.
const WALLET_MOST: usize = 16 << 20;

/// What memory is for, which decides how much there is of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Class {
    /// Sends and short reads. They have a reserve of a quarter above the budget.
    Wallet,
    /// Long reads, and other large requests. They have the budget.
    Bulk,
    /// Filters and subscriptions. They stay for long, so they have half of the budget at most. A
    /// sixteenth is theirs whatever long reads hold.
    Standing,
}

pub(crate) struct Memory {
    budget: usize,
    /// A holder that keeps the server waiting for longer is slow.
    patience: Duration,
    books: Mutex<Books>,
}

#[derive(Default)]
struct Books {
    totals: Amounts,
    overhead: usize,
    /// Those that hold anything, by id.
    holders: HashMap<u64, (Arc<Holder>, Amounts)>,
}

/// Bytes, by class.
#[derive(Clone, Copy, Default)]
struct Amounts([usize; 3]);

impl Amounts {
    const fn of(self, class: Class) -> usize {
        self.0[class as usize]
    }

    fn sum(self) -> usize {
        self.0.iter().sum()
    }
}

impl Memory {
    pub(crate) fn new(budget: usize, patience: Duration) -> Arc<Self> {
        Arc::new(Self { budget, patience, books: Mutex::default() })
    }

    /// A charge of nothing yet.
    pub(crate) fn charge(self: &Arc<Self>, holder: &Arc<Holder>, class: Class) -> Charge {
        Charge { memory: self.clone(), holder: holder.clone(), class, bytes: 0 }
    }

    /// A charge of `bytes` if they are free. Nobody is cut for it.
    pub(crate) fn spare(
        self: &Arc<Self>,
        holder: &Arc<Holder>,
        class: Class,
        bytes: usize,
    ) -> Option<Charge> {
        let is_free = self.fits(&self.books.lock(), class, 0, bytes);
        let mut charge = is_free.then(|| self.charge(holder, class))?;
        charge.set(bytes);
        Some(charge)
    }

    /// Counts memory that has a bound of its own, and so is never refused.
    pub(crate) fn overhead(self: &Arc<Self>, bytes: usize) -> Overhead {
        self.books.lock().overhead += bytes;
        Overhead { memory: self.clone(), bytes }
    }

    pub(crate) fn used(&self) -> usize {
        let books = self.books.lock();
        books.totals.sum() + books.overhead
    }

    /// Whether `extra` more can be added to a charge of `own` bytes.
    fn fits(&self, books: &Books, class: Class, own: usize, extra: usize) -> bool {
        // What is all but alone may exceed its limit: else a small budget would refuse it for good.
        let within =
            |used: usize, limit| used + extra <= limit || used - own.min(used) <= limit / 8;
        let (budget, reserve) =
            (self.budget - books.overhead.min(self.budget / 2), self.budget / 4);
        let (total, of_class) = (books.totals.sum(), books.totals.of(class));
        match class {
            Class::Wallet => within(total, budget + reserve) || within(of_class, reserve),
            Class::Bulk => within(total, budget),
            Class::Standing => {
                of_class + extra <= self.budget / 16
                    || (within(total, budget) && within(of_class, self.budget / 2))
            }
        }
    }

    /// The holder to cut so that `asker` can have `extra` more: the largest of the slow ones, or else
    /// of those whose client has more than its share, or else, for a wallet, of those in its way.
    fn victim(&self, books: &Books, asker: &Holder, class: Class, extra: usize) -> Option<u64> {
        // Where the standing half is full, nothing else is worth taking.
        let is_standing_full =
            class == Class::Standing && books.totals.of(class) + extra > self.budget / 2;
        let size = |held: &Amounts| if is_standing_full { held.of(class) } else { held.sum() };
        let mut by_client = HashMap::<&Client, usize>::new();
        for (holder, held) in books.holders.values() {
            *by_client.entry(holder.client()).or_default() += size(held);
        }
        let wanted = books.held_by(asker) + extra;
        let clients_wanted = by_client.get(asker.client()).unwrap_or(&0) + extra;
        let rank = |holder: &Holder, held: &Amounts| {
            let (waited, clients) = (holder.waited(), by_client[holder.client()]);
            let is_slow = waited.is_some_and(|waited| waited > self.patience);
            let is_over_share = holder.client().gives_way_to(asker.client())
                && clients > clients_wanted.max(self.budget / 8);
            let is_in_the_way = class == Class::Wallet && (waited.is_some() || held.sum() > wanted);
            // No reader takes from a send or a short read that is being served.
            let is_protected =
                class != Class::Wallet && !is_slow && held.of(Class::Wallet) == held.sum();
            ((is_slow || is_over_share || is_in_the_way) && !is_protected && size(held) > 0)
                .then_some((is_slow, is_over_share, size(held)))
        };
        let others = books.holders.values().filter(|(holder, _)| holder.id() != asker.id());
        let ranked = others.filter_map(|(holder, held)| Some((rank(holder, held)?, holder.id())));
        ranked.max().map(|(_, id)| id)
    }
}

impl Books {
    fn held_by(&self, holder: &Holder) -> usize {
        self.holders.get(&holder.id()).map_or(0, |(_, held)| held.sum())
    }

    /// Its memory counts as free at once, since its owner drops it as soon as it next runs.
    fn cut(&mut self, id: u64) {
        let Some((holder, held)) = self.holders.remove(&id) else { return };
        for (total, held) in self.totals.0.iter_mut().zip(held.0) {
            *total -= held;
        }
        holder.cut("memory");
    }
}

/// Bytes that count against the budget until this is dropped.
pub(crate) struct Charge {
    memory: Arc<Memory>,
    holder: Arc<Holder>,
    class: Class,
    bytes: usize,
}

impl Charge {
    pub(crate) const fn bytes(&self) -> usize {
        self.bytes
    }

    /// Adds `extra` bytes, if there is room or room can be made.
    pub(crate) fn grow(&mut self, extra: usize) -> Result<(), NoRoom> {
        let memory = &*self.memory;
        let mut books = memory.books.lock();
        let is_outsized =
            self.class == Class::Wallet && books.held_by(&self.holder) + extra > WALLET_MOST;
        let class = if is_outsized { Class::Bulk } else { self.class };
        if self.holder.is_cut() {
            return Err(NoRoom);
        }
        while !memory.fits(&books, class, self.bytes, extra) {
            let victim = memory.victim(&books, &self.holder, class, extra).ok_or(NoRoom)?;
            books.cut(victim);
        }
        self.bytes += self.enter(&mut books, extra);
        Ok(())
    }

    /// Raises the charge to `bytes`, unless it is that high.
    pub(crate) fn grow_to(&mut self, bytes: usize) -> Result<(), NoRoom> {
        if bytes > self.bytes { self.grow(bytes - self.bytes) } else { Ok(()) }
    }

    /// Makes the charge `bytes`, with or without room: for what is already held, and must be kept.
    pub(crate) fn set(&mut self, bytes: usize) {
        if bytes == self.bytes {
            return;
        }
        let mut books = self.memory.books.lock();
        if bytes > self.bytes {
            if !self.holder.is_cut() {
                self.bytes += self.enter(&mut books, bytes - self.bytes);
            }
            return;
        }
        let freed = std::mem::replace(&mut self.bytes, bytes) - bytes;
        // A holder that was cut for memory has left the books.
        let Books { totals, holders, .. } = &mut *books;
        let Some((_, held)) = holders.get_mut(&self.holder.id()) else { return };
        totals.0[self.class as usize] -= freed;
        held.0[self.class as usize] -= freed;
        if held.sum() == 0 {
            holders.remove(&self.holder.id());
        }
    }

    fn enter(&self, books: &mut Books, extra: usize) -> usize {
        if extra > 0 {
            let entry = books.holders.entry(self.holder.id());
            let (_, held) = entry.or_insert_with(|| (self.holder.clone(), Amounts::default()));
            held.0[self.class as usize] += extra;
            books.totals.0[self.class as usize] += extra;
        }
        extra
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.set(0);
    }
}

/// Memory that leaves less of the budget for the rest, until this is dropped.
pub(crate) struct Overhead {
    memory: Arc<Memory>,
    bytes: usize,
}

impl Drop for Overhead {
    fn drop(&mut self) {
        self.memory.books.lock().overhead -= self.bytes;
    }
}

#[cfg(test)]
mod tests {
    use super::super::holder::Direction;
    use super::*;

    const PATIENCE: Duration = Duration::from_secs(3);

    fn holder(host: u8) -> Arc<Holder> {
        Holder::new(Client::at([192, 0, 2, host].into()))
    }

    fn take(
        memory: &Arc<Memory>,
        holder: &Arc<Holder>,
        class: Class,
        size: usize,
    ) -> Option<Charge> {
        let mut charge = memory.charge(holder, class);
        charge.grow(size).ok().map(|()| charge)
    }

    #[tokio::test(start_paused = true)]
    async fn a_full_budget_refuses_readers_until_one_is_slow_and_never_a_wallet() {
        let (memory, readers) = (Memory::new(1000, PATIENCE), [holder(1), holder(1), holder(1)]);
        let held = [300, 500, 200].into_iter().zip(&readers);
        let _held: Vec<_> = held.map(|(size, it)| take(&memory, it, Class::Bulk, size)).collect();
        readers.iter().for_each(|reader| reader.start_waiting(Direction::Outbound));
        let cut = || readers.each_ref().map(|reader| reader.is_cut());

        assert!(take(&memory, &holder(1), Class::Bulk, 100).is_none());
        assert!(take(&memory, &holder(1), Class::Wallet, 250).is_some());
        assert_eq!(cut(), [false; 3]);
        tokio::time::advance(2 * PATIENCE).await;
        assert!(take(&memory, &holder(1), Class::Bulk, 100).is_some());
        assert_eq!((cut(), memory.used()), ([false, true, false], 500));
    }

    #[test]
    fn a_lone_client_has_everything_and_gives_way_to_a_second() {
        let memory = Memory::new(1000, PATIENCE);
        let fill = |host| -> Vec<_> {
            std::iter::from_fn(|| take(&memory, &holder(host), Class::Bulk, 100)).collect()
        };
        let first = fill(1);
        assert_eq!((first.len(), fill(2).len()), (10, 5));
    }

    #[test]
    fn random_charges_stay_within_the_bound_and_add_up() {
        let (memory, mut rng) = (Memory::new(10_000, PATIENCE), fastrand::Rng::with_seed(1));
        let mut holders: Vec<_> = (0..20).map(|index| holder(index % 3)).collect();
        let mut charges = Vec::<Charge>::new();
        for _ in 0..20_000 {
            let at = rng.usize(..holders.len());
            if holders[at].is_cut() {
                holders[at] = holder(rng.u8(..3));
            }
            let class = rng.choice([Class::Wallet, Class::Bulk, Class::Standing]).unwrap();
            if rng.u8(..3) == 0 && !charges.is_empty() {
                charges.swap_remove(rng.usize(..charges.len()));
            } else {
                charges.extend(take(&memory, &holders[at], class, rng.usize(..500)));
            }
            charges.retain(|charge| !charge.holder.is_cut());
            assert_eq!(memory.used(), charges.iter().map(Charge::bytes).sum::<usize>());
            assert!(memory.used() <= 10_000 + 2500 + 625);
        }
    }
}
