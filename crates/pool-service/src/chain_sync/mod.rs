//! Keeps the pool in step with the chain. A synchronous state machine: it says what to read, and takes
//! the answers, however late they come and whether or not they do.
//!
//! A head comes in three steps: [`ChainSync::plan`], reading outside the lock for a bounded time, and
//! [`ChainSync::apply`], in which its transactions, accounts and number take effect together. An account
//! that was not read by then stays stale, and is refreshed in the background.
//!
//! Only a verified block or a receipt says that a transaction was mined. A nonce that is found used
//! otherwise does not mean that ours lost, since some nodes answer from a later state than the one that
//! is named. The outcome stays open until a block or a lookup establishes it.

mod evidence;
mod freshness;
mod lookups;

use std::collections::{BTreeMap, BTreeSet};

use alloy_eips::BlockNumHash;
use alloy_primitives::Address;
use alloy_primitives::map::{B256Map, B256Set};
use pool_core::{Account, Head, HeadUpdate, Key, Mined, Saved, Time};
use state_adapter::{ChainUpdate, Inclusion, Progress, Sought, Touched};

pub(crate) use self::evidence::Readings;
use self::evidence::{listed, nonce_uses, unverified_to, used_up};
use self::freshness::Freshness;
pub(crate) use self::freshness::ReadAt;
pub(crate) use self::lookups::Located;
use self::lookups::{Lookups, resolve};
use crate::events::Event;
use crate::history::{Class, NonceUse};
use crate::journal::{Position, Record, Write};
use crate::tracked_pool::TrackedPool;

/// Beside the senders that its blocks touched, a head waits for this many that are stale, and as many
/// that wait for funds or are delegated. More than that are left to the background.
const EXTRAS_WITH_HEAD: usize = 64;
const STALE_AT_ONCE: usize = 800;
const PASSIVE_AT_ONCE: usize = 100;
/// The most block hashes that are kept for a start, however far finality is.
const KEPT_BLOCKS: u64 = 100_000;

/// What to read for an update.
#[derive(Debug, Default)]
pub(crate) struct Plan {
    pub(crate) accounts: Vec<Address>,
    pub(crate) receipts: Vec<Sought>,
}

/// Accounts to read in the background.
#[derive(Debug)]
pub(crate) struct Refresh {
    pub(crate) senders: Vec<Address>,
    pub(crate) at: ReadAt,
    /// Whether they are only read in their turn, and not known to have changed.
    pub(crate) is_routine: bool,
}

#[derive(Debug)]
pub(crate) struct ChainSync {
    freshness: Freshness,
    lookups: Lookups,
    catching_up: Option<Progress>,
    /// Whether the chain has been heard from since the start.
    is_heard: bool,
    /// The senders that any block may concern, as far as the round over them has yet to read them.
    passive: Vec<Address>,
    passive_is_due: bool,
    logged_stale_since: Option<u64>,
}

impl ChainSync {
    /// The state at a start, with `pool` as the journal left it at `position`.
    pub(crate) fn new(position: Position, pool: &TrackedPool) -> Self {
        let mut freshness = Freshness::new(id_of(&position.head));
        let known_at = position.stale_since.unwrap_or(position.head.number);
        for address in pool.pool().senders() {
            freshness.set(address, known_at, position.stale_since.is_some());
        }
        Self {
            freshness,
            lookups: Lookups::default(),
            catching_up: None,
            is_heard: false,
            passive: Vec::new(),
            passive_is_due: true,
            logged_stale_since: position.stale_since,
        }
    }

    pub(crate) const fn catching_up(&self) -> Option<Progress> {
        self.catching_up
    }

    pub(crate) const fn is_heard(&self) -> bool {
        self.is_heard
    }

    pub(crate) const fn reorgs(&self) -> u64 {
        self.freshness.reorgs()
    }

    pub(crate) const fn at_head(&self) -> ReadAt {
        self.freshness.at_head()
    }

    /// Whether a reading of `sender` has its nonce at the head, and no more than its balance there.
    pub(crate) fn holds(&self, sender: &Address, at: ReadAt) -> bool {
        self.freshness.holds(sender, at)
    }

    /// The highest block in which a nonce is known to be unused, if a reading `at` a block shows it so.
    pub(crate) fn speaks_for(&self, at: ReadAt) -> u64 {
        self.freshness.speaks_for(at)
    }

    /// Whether the pool's copy of a sender's account can be taken for that at the head.
    pub(crate) fn is_fresh(&self, sender: &Address) -> bool {
        !self.freshness.is_stale(sender)
    }

    pub(crate) fn has_stale(&self) -> bool {
        self.freshness.stale_since().is_some()
    }

    /// What the pool's copy of a sender's account is as of.
    pub(crate) fn copy_read_at(&self, sender: &Address) -> ReadAt {
        let known_at = BlockNumHash::new(self.freshness.known_at(sender), Default::default());
        if self.is_fresh(sender) { self.at_head() } else { ReadAt::elsewhere(known_at) }
    }

    pub(crate) fn nonce_ahead(&self, sender: &Address) -> Option<u64> {
        self.freshness.nonce_ahead(sender)
    }

    /// Notes that the pending nonce of `sender` is at least `nonce` as of a block at `height`; or with
    /// `None`, that this is no longer known.
    pub(crate) fn set_nonce_ahead(&mut self, sender: Address, ahead: Option<(u64, u64)>) {
        self.freshness.set_ahead(sender, ahead);
    }

    /// Notes a sender that has just joined the pool, with an account that was read `at` that block.
    pub(crate) fn joined(&mut self, pool: &mut TrackedPool, sender: Address, at: ReadAt) {
        let Some(account) = pool.pool().account(&sender) else { return };
        self.freshness.join(sender, at);
        if at.is_elsewhere() {
            self.freshness.set_ahead(sender, Some((at.block.number, account.nonce)));
        }
        self.freshness.forget_unpooled(pool.pool());
        self.log_staleness(pool);
    }

    /// Has a pooled sender's account read again, since a node or a replica contradicts the pool's copy.
    /// With `after`, one of its transactions may be in any block after that one.
    pub(crate) fn doubt(&mut self, pool: &mut TrackedPool, sender: Address, after: Option<u64>) {
        if pool.pool().account(&sender).is_some() {
            self.freshness.mark_stale(sender);
            after.into_iter().for_each(|after| self.freshness.widen(sender, after));
            self.log_staleness(pool);
        }
    }

    /// Takes what a send has read of a pooled sender, which may show a top-up.
    pub(crate) fn observe(
        &mut self,
        pool: &mut TrackedPool,
        (sender, account): (Address, Account),
        at: ReadAt,
        now: Time,
    ) {
        let Some(copy) = pool.pool().account(&sender).filter(|copy| *copy != account) else {
            return;
        };
        let is_current = self.holds(&sender, at) && self.freshness.is_newer(&sender, at);
        if !is_current && !at.is_elsewhere() {
            return;
        }
        pool.update_balance(sender, account, now);
        if at.block == self.at_head().block {
            self.freshness.touch(sender);
        }
        if copy.nonce != account.nonce || !is_current {
            self.doubt(pool, sender, None);
        }
    }

    /// What to read before `update` is applied.
    pub(crate) fn plan(&self, pool: &TrackedPool, update: &ChainUpdate, retired: &[Saved]) -> Plan {
        if update.catching_up.is_some() {
            // Nodes may have pruned the state of these blocks.
            return Plan::default();
        }
        let rules = pool.pool();
        let mut accounts: BTreeSet<_> = self.freshness.stalest().take(EXTRAS_WITH_HEAD).collect();
        match self.touched(update) {
            Some(touched) => accounts.extend(touched),
            None if rules.totals().senders <= EXTRAS_WITH_HEAD => accounts.extend(rules.senders()),
            None => {}
        }
        if self.concerns_passive(update) && has_few_passive(pool) {
            accounts.extend(rules.passive_senders());
        }
        accounts.retain(|address| rules.account(address).is_some());
        accounts.extend(retired.iter().map(|saved| saved.tx.sender()));

        let receipts = listed(pool, update, retired).filter_map(|(block, hash, key)| {
            let class = match rules.by_hash(&hash).and_then(|_| rules.get(key)) {
                Some((saved, _)) => Class::of(&saved),
                None => pool.history().get(&hash)?.class,
            };
            let used_by = block.id.number;
            let sought = Sought { hash, key, after: used_by.saturating_sub(1), used_by };
            (class.is_journalled() || !block.verified).then_some(sought)
        });
        Plan { accounts: accounts.into_iter().collect(), receipts: receipts.collect() }
    }

    /// What is left to look up once `readings` are in: the versions of each pooled nonce that the
    /// accounts show used, where no block or receipt says how.
    pub(crate) fn unexplained(
        &self,
        pool: &TrackedPool,
        update: &ChainUpdate,
        readings: &Readings,
    ) -> Vec<Sought> {
        let (uses, used_by) = (nonce_uses(pool, update, readings), update.head.number);
        let mut sought = Vec::new();
        for key in used_up(pool, &readings.accounts).filter(|key| !uses.contains_key(key)) {
            let after = self.freshness.unmined_before(&key.sender, used_by);
            let after = after.min(update.rewound_to.unwrap_or(after));
            sought.extend(pool.versions(key).map(|hash| Sought { hash, key, after, used_by }));
        }
        sought
    }

    /// Makes `update` take effect, with whatever has been read for it.
    pub(crate) fn apply(
        &mut self,
        pool: &mut TrackedPool,
        update: ChainUpdate,
        mut readings: Readings,
        now: Time,
    ) {
        let (head, touched) = (update.head, self.touched(&update).map(<[_]>::to_vec));
        let read_passive = has_few_passive(pool) && !readings.accounts.is_empty();
        self.passive_is_due |= self.concerns_passive(&update) && !read_passive;
        let mut uses = nonce_uses(pool, &update, &readings);
        for key in used_up(pool, &readings.accounts) {
            let used = resolve(pool.versions(key), &readings.located, head.number, head.number);
            used.into_iter().for_each(|used| _ = uses.entry(key).or_insert(used));
        }
        let retired = std::mem::take(&mut readings.retired);
        let lost = update.rewound_to.map(|ancestor| self.rewind(pool, ancestor, retired, &uses));
        self.freshness.advance(
            id_of(&head),
            touched.as_deref(),
            unverified_to(&update),
            pool.pool(),
        );
        (self.catching_up, self.is_heard) = (update.catching_up, true);
        pool.finalize(update.finalized);

        let mined = uses.iter().filter_map(|(&Key { sender, nonce }, used)| match *used {
            NonceUse::By(hash, Inclusion { block, .. }) => {
                Some(Mined { hash, sender, nonce, block })
            }
            _ => None,
        });
        let mut mined: Vec<_> = mined.collect();
        let places: B256Map<_> = (update.blocks.iter().flat_map(|block| &block.transactions))
            .enumerate()
            .filter(|_| !mined.is_empty())
            .map(|(place, tx)| (tx.hash, place))
            .collect();
        mined.sort_by_key(|tx| (tx.block, places.get(&tx.hash).copied()));
        let step =
            HeadUpdate { head, mined, accounts: readings.accounts, lost: lost.unwrap_or_default() };
        self.step(pool, step, self.at_head(), &uses, now);
        for (key, used) in uses {
            let is_news = pool.history().at(key).any(|it| it.used_at != Some(used.block()));
            if is_news && pool.pool().get(key).is_none() {
                pool.use_nonce(key, used);
            }
        }
        self.log_blocks(pool, &update);
        for block in update.blocks {
            pool.outbox_mut().announce(Event::Block(block.id, block.header.into()));
        }
    }

    /// Whether [`Self::next_refresh`] may have work.
    pub(crate) fn is_refresh_due(&self) -> bool {
        let has_work = self.has_stale() || self.passive_is_due || !self.passive.is_empty();
        has_work && self.is_heard && self.catching_up.is_none()
    }

    /// The accounts to read next in the background: the stale ones, and then in turn those that any
    /// block may concern.
    pub(crate) fn next_refresh(
        &mut self,
        pool: &TrackedPool,
        routine_too: bool,
    ) -> Option<Refresh> {
        self.freshness.forget_unpooled(pool.pool());
        if !self.is_refresh_due() {
            return None;
        }
        let is_routine = !self.has_stale();
        let senders: Vec<_> = if !is_routine {
            self.freshness.stalest().take(STALE_AT_ONCE).collect()
        } else if routine_too {
            if self.passive.is_empty() && std::mem::take(&mut self.passive_is_due) {
                self.passive = pool.pool().passive_senders().collect();
            }
            self.passive.split_off(self.passive.len().saturating_sub(PASSIVE_AT_ONCE))
        } else {
            Vec::new()
        };
        (!senders.is_empty()).then(|| Refresh { senders, at: self.at_head(), is_routine })
    }

    /// Takes in the `accounts` of a refresh, or notes that they could not be read.
    pub(crate) fn refreshed(
        &mut self,
        pool: &mut TrackedPool,
        Refresh { senders, at, is_routine }: Refresh,
        accounts: Option<Vec<Account>>,
        now: Time,
    ) {
        let Some(accounts) = accounts else { return self.passive_is_due |= is_routine };
        let accounts = senders.into_iter().zip(accounts).filter_map(|(address, account)| {
            let copy =
                pool.pool().account(&address).filter(|_| self.freshness.is_newer(&address, at))?;
            // The blocks since may have used more nonces.
            let nonce = if self.holds(&address, at) {
                account.nonce
            } else {
                account.nonce.max(copy.nonce)
            };
            Some((address, Account { nonce, ..account }))
        });
        let step =
            HeadUpdate { accounts: accounts.collect(), ..HeadUpdate::new(*pool.pool().head()) };
        self.step(pool, step, at, &BTreeMap::new(), now);
        if self.logged_stale_since != self.freshness.stale_since() {
            self.log_position(pool);
        }
    }

    /// Whether any outcome waits for a lookup that has not been tried for long.
    pub(crate) fn is_looking_up(&self) -> bool {
        self.lookups.is_busy()
    }

    /// When [`Self::next_lookups`] will have work even if nothing happens.
    pub(crate) fn lookups_due_at(&self) -> Option<Time> {
        self.lookups.next_due()
    }

    pub(crate) fn next_lookups(&mut self, pool: &mut TrackedPool, now: Time) -> Vec<Sought> {
        self.lookups.take_due(pool, now)
    }

    /// Takes in what was `located` of `sought`, which was asked for after so many `reorgs`.
    pub(crate) fn looked_up(
        &mut self,
        pool: &mut TrackedPool,
        sought: &[Sought],
        mut located: Located,
        reorgs: u64,
        now: Time,
    ) {
        if reorgs != self.reorgs() {
            located.clear();
        }
        self.lookups.apply(pool, sought, &located, now);
    }

    pub(crate) fn log_position(&mut self, pool: &mut TrackedPool) {
        self.logged_stale_since = self.freshness.stale_since();
        let (head, finalized) = (*pool.pool().head(), pool.history().finalized());
        let position = Position { head, finalized, stale_since: self.logged_stale_since };
        pool.outbox_mut().log(Record::Position(Box::new(position)));
    }

    /// A start must not take an account for newer than it is.
    fn log_staleness(&mut self, pool: &mut TrackedPool) {
        let since = self.freshness.stale_since();
        if since.is_some_and(|since| self.logged_stale_since.is_none_or(|logged| since < logged)) {
            self.log_position(pool);
        }
    }

    fn log_blocks(&mut self, pool: &mut TrackedPool, update: &ChainUpdate) {
        let head = id_of(&update.head);
        let oldest = update.finalized.max(head.number.saturating_sub(KEPT_BLOCKS));
        let outbox = pool.outbox_mut();
        outbox.push(Write::ForgetBlocks(0..oldest));
        let blocks = update.blocks.iter().map(|block| block.id).filter(|block| *block != head);
        for block in blocks.chain([head]).filter(|block| block.number >= oldest) {
            outbox.push(Write::Block(block));
        }
        self.log_position(pool);
    }

    /// Gives the pool a head with accounts that were read `at` a block.
    fn step(
        &mut self,
        pool: &mut TrackedPool,
        step: HeadUpdate,
        at: ReadAt,
        uses: &BTreeMap<Key, NonceUse>,
        now: Time,
    ) {
        let read: Vec<_> = step.accounts.iter().map(|(address, _)| *address).collect();
        let explain = |key: Key| {
            let block = at.block.number;
            let after = self.freshness.unmined_before(&key.sender, block);
            uses.get(&key).copied().unwrap_or(NonceUse::Unknown { after, block })
        };
        pool.apply_head(step, explain, now);
        read.into_iter().for_each(|address| self.freshness.accept(address, at));
        self.freshness.forget_unpooled(pool.pool());
    }

    /// Voids the blocks above `ancestor`, and returns the transactions to pool again.
    fn rewind(
        &mut self,
        pool: &mut TrackedPool,
        ancestor: u64,
        retired: Vec<Saved>,
        uses: &BTreeMap<Key, NonceUse>,
    ) -> Vec<Saved> {
        let mined_again = uses.values().filter_map(|used| match used {
            NonceUse::By(hash, _) => Some(*hash),
            _ => None,
        });
        let open_after = |saved: &Saved| pool.history().get(&saved.tx.hash())?.unknown_after;
        let open: Vec<_> = retired
            .iter()
            .filter_map(|saved| Some((saved.tx.sender(), open_after(saved)?)))
            .collect();
        self.freshness.rewind(ancestor, pool.pool());
        let lost = pool.rewind(ancestor, retired, &mined_again.collect::<B256Set>());
        for sender in lost.iter().map(|saved| saved.tx.sender()) {
            if pool.pool().account(&sender).is_none() {
                self.freshness.rejoin(sender, ancestor);
            }
        }
        open.into_iter().for_each(|(sender, after)| self.freshness.widen(sender, after));
        pool.outbox_mut().push(Write::ForgetBlocks(ancestor + 1..u64::MAX));
        lost
    }

    /// The addresses that `update` touches, or `None` if it may touch any.
    fn touched<'a>(&self, update: &'a ChainUpdate) -> Option<&'a [Address]> {
        match &update.touched {
            Touched::Exactly(addresses) | Touched::Signers(addresses)
                if !update.skipped && update.rewound_to.is_none() =>
            {
                Some(addresses)
            }
            _ => self.is_standstill(update).then_some(&[]),
        }
    }

    fn is_standstill(&self, update: &ChainUpdate) -> bool {
        update.rewound_to.is_none() && update.head.hash == self.at_head().block.hash
    }

    /// Whether `update` may have changed accounts that it does not name.
    fn concerns_passive(&self, update: &ChainUpdate) -> bool {
        matches!(update.touched, Touched::Signers(_)) && !self.is_standstill(update)
    }
}

const fn id_of(head: &Head) -> BlockNumHash {
    BlockNumHash::new(head.number, head.hash)
}

fn has_few_passive(pool: &TrackedPool) -> bool {
    pool.pool().passive_senders().nth(EXTRAS_WITH_HEAD).is_none()
}
