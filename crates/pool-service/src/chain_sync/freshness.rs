//! Which of the pool's copies of accounts are as of the head, and what a reading is still good for.
//!
//! The head moves on while accounts are read. A reading holds until a block touches its sender, so
//! the recent touches are remembered, and every reading names its block. A pooled sender that a block
//! touches is stale until a reading that holds comes in, whoever asked for it.

use std::collections::{BTreeSet, VecDeque};

use alloy_eips::BlockNumHash;
use alloy_primitives::Address;
use alloy_primitives::map::AddressMap;
use pool_core::Pool;

/// A reading from before the oldest of these no longer holds.
const REMEMBERED_TOUCHES: usize = 50_000;
/// How far back a block that may be on another branch is taken to share its history with ours.
const BRANCH_MARGIN: u64 = 64;

/// The block that an account is read at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ReadAt {
    pub(crate) block: BlockNumHash,
    /// How many reorgs the pool had applied then. `None` if the block was not one that it had applied.
    reorgs: Option<u64>,
}

impl ReadAt {
    /// A block that the pool may not have applied: the nodes' tip, or another replica's head.
    pub(crate) const fn elsewhere(block: BlockNumHash) -> Self {
        Self { block, reorgs: None }
    }

    pub(crate) const fn is_elsewhere(&self) -> bool {
        self.reorgs.is_none()
    }
}

#[derive(Clone, Copy, Debug)]
struct Sender {
    /// None of its pooled transactions is in a block up to this one.
    known_at: u64,
    /// Whether blocks after `known_at` may have passed before its transactions were looked for.
    has_blind_spot: bool,
    is_stale: bool,
    /// A later block, and the pending nonce that is known from there.
    ahead: Option<(u64, u64)>,
}

#[derive(Debug)]
pub(super) struct Freshness {
    head: BlockNumHash,
    reorgs: u64,
    /// Every pooled sender, and some that have left.
    senders: AddressMap<Sender>,
    /// By `known_at`, so that the oldest is read first.
    stale: BTreeSet<(u64, Address)>,
    /// The last block that touched each address. It is complete for the blocks above `touches_from`.
    touched_at: AddressMap<u64>,
    touches: VecDeque<(u64, Address)>,
    touches_from: u64,
    /// The highest block whose transactions are not known for certain.
    unverified_to: u64,
}

impl Freshness {
    pub(super) fn new(head: BlockNumHash) -> Self {
        Self {
            head,
            reorgs: 0,
            senders: AddressMap::default(),
            stale: BTreeSet::new(),
            touched_at: AddressMap::default(),
            touches: VecDeque::new(),
            touches_from: head.number,
            unverified_to: 0,
        }
    }

    pub(super) const fn at_head(&self) -> ReadAt {
        ReadAt { block: self.head, reorgs: Some(self.reorgs) }
    }

    pub(super) const fn reorgs(&self) -> u64 {
        self.reorgs
    }

    /// Whether a reading of `address` has its nonce at the head, and no more than its balance there.
    pub(super) fn holds(&self, address: &Address, at: ReadAt) -> bool {
        let number = at.block.number;
        at.reorgs == Some(self.reorgs)
            && number >= self.touches_from
            && self.touched_at.get(address).is_none_or(|touched| *touched <= number)
    }

    /// Whether a reading of a pooled sender is of this branch, and no older than the pool's copy.
    pub(super) fn is_newer(&self, address: &Address, at: ReadAt) -> bool {
        at.reorgs == Some(self.reorgs) && at.block.number >= self.known_at(address)
    }

    /// The highest block of this branch that a reading `at` a block speaks for.
    pub(super) fn speaks_for(&self, at: ReadAt) -> u64 {
        let margin = if at.reorgs == Some(self.reorgs) { 0 } else { BRANCH_MARGIN };
        at.block.number.saturating_sub(margin).min(self.head.number)
    }

    pub(super) fn known_at(&self, address: &Address) -> u64 {
        self.senders.get(address).map_or(0, |sender| sender.known_at)
    }

    pub(super) fn is_stale(&self, address: &Address) -> bool {
        self.senders.get(address).is_some_and(|sender| sender.is_stale)
    }

    /// The oldest block that a stale account is as of.
    pub(super) fn stale_since(&self) -> Option<u64> {
        self.stale.first().map(|(known_at, _)| *known_at)
    }

    pub(super) fn stalest(&self) -> impl Iterator<Item = Address> {
        self.stale.iter().map(|(_, address)| *address)
    }

    /// The pending nonce of `address` as it is known from beyond the head, until the pool catches up.
    pub(super) fn nonce_ahead(&self, address: &Address) -> Option<u64> {
        let sender = self.senders.get(address)?;
        let (height, nonce) = sender.ahead?;
        (sender.is_stale || height > self.head.number).then_some(nonce)
    }

    pub(super) fn set_ahead(&mut self, address: Address, ahead: Option<(u64, u64)>) {
        self.edit(address, |sender| {
            let (height, nonce) = sender.ahead.unwrap_or_default();
            sender.ahead = ahead.map(|new| (new.0.max(height), new.1.max(nonce)));
        });
    }

    /// The highest block under `block` up to which no pooled transaction of `address` was mined.
    pub(super) fn unmined_before(&self, address: &Address, block: u64) -> u64 {
        self.unmined_to(address).min(block.saturating_sub(1))
    }

    /// Notes a sender that joins the pool with an account that was read `at` that block.
    pub(super) fn join(&mut self, address: Address, at: ReadAt) {
        if self.holds(&address, at) {
            return self.set(address, self.head.number, false);
        }
        self.set(address, self.speaks_for(at), true);
    }

    /// Notes a sender whose account is as of block `known_at`, and which is `stale` if that is all that
    /// is known.
    pub(super) fn set(&mut self, address: Address, known_at: u64, stale: bool) {
        self.edit(address, |sender| {
            *sender = Sender { known_at, has_blind_spot: stale, is_stale: stale, ahead: None };
        });
    }

    /// Notes a sender that returns with a reorg. Its transactions are in no block up to `ancestor`.
    pub(super) fn rejoin(&mut self, address: Address, ancestor: u64) {
        self.set(address, ancestor, false);
        self.edit(address, |sender| sender.is_stale = true);
    }

    /// Notes that a transaction of a pooled sender may be in any block after `after`.
    pub(super) fn widen(&mut self, address: Address, after: u64) {
        self.edit(address, |sender| {
            sender.known_at = sender.known_at.min(after);
            (sender.has_blind_spot, sender.is_stale) = (true, true);
        });
    }

    /// Notes that a pooled sender's account has to be read again.
    pub(super) fn mark_stale(&mut self, address: Address) {
        let known_at = self.unmined_to(&address);
        self.edit(address, |sender| (sender.known_at, sender.is_stale) = (known_at, true));
    }

    /// Notes that the pool has taken in a reading that [is newer](Self::is_newer).
    pub(super) fn accept(&mut self, address: Address, at: ReadAt) {
        let (holds, head) = (self.holds(&address, at), self.head.number);
        self.edit(address, |sender| {
            sender.known_at = at.block.number;
            if holds {
                (sender.has_blind_spot, sender.is_stale) = (false, false);
                sender.ahead.take_if(|(height, _)| *height <= head);
            }
        });
    }

    /// Makes the readings of `address` from before the head no longer hold.
    pub(super) fn touch(&mut self, address: Address) {
        self.touched_at.insert(address, self.head.number);
        self.touches.push_back((self.head.number, address));
        if self.touches.len() > REMEMBERED_TOUCHES
            && let Some((height, oldest)) = self.touches.pop_front()
        {
            self.touches_from = self.touches_from.max(height);
            if self.touched_at.get(&oldest) == Some(&height) {
                self.touched_at.remove(&oldest);
            }
        }
    }

    /// Voids the blocks above `ancestor`. The head is set by the [`Self::advance`] that follows.
    pub(super) fn rewind(&mut self, ancestor: u64, pool: &Pool) {
        for address in pool.senders() {
            self.mark_stale(address);
            self.edit(address, |sender| sender.known_at = sender.known_at.min(ancestor));
        }
        self.reorgs += 1;
        self.unverified_to = self.unverified_to.min(ancestor);
    }

    /// Moves to `head` by blocks that touched these addresses, or any if that is `None`.
    /// `unverified_to` is the highest of those blocks whose transactions are not known for certain.
    pub(super) fn advance(
        &mut self,
        head: BlockNumHash,
        touched: Option<&[Address]>,
        unverified_to: Option<u64>,
        pool: &Pool,
    ) {
        let concerned: Vec<_> = match touched {
            Some(touched) => {
                touched.iter().copied().filter(|it| pool.account(it).is_some()).collect()
            }
            None => pool.senders().collect(),
        };
        concerned.into_iter().for_each(|address| self.mark_stale(address));
        self.head = head;
        self.unverified_to = self.unverified_to.max(unverified_to.unwrap_or(0));
        match touched {
            Some(touched) => touched.iter().for_each(|address| self.touch(*address)),
            None => {
                (self.touched_at, self.touches) = Default::default();
                self.touches_from = head.number;
            }
        }
    }

    /// Forgets the stalest senders as far as they have left the pool, and all that have once they are many.
    pub(super) fn forget_unpooled(&mut self, pool: &Pool) {
        let is_pooled = |address: &Address| pool.account(address).is_some();
        if self.senders.len() > 2 * pool.totals().senders + 1024 {
            self.senders.retain(|address, _| is_pooled(address));
            self.stale.retain(|(_, address)| is_pooled(address));
        }
        while let Some(&(_, address)) = self.stale.first().filter(|(_, it)| !is_pooled(it)) {
            self.stale.pop_first();
            self.senders.remove(&address);
        }
    }

    /// The highest block up to which no pooled transaction of `address` was mined.
    fn unmined_to(&self, address: &Address) -> u64 {
        self.senders.get(address).map_or(0, |sender| {
            let saw_every_block = !sender.has_blind_spot && sender.known_at >= self.unverified_to;
            if saw_every_block && !sender.is_stale { self.head.number } else { sender.known_at }
        })
    }

    fn edit(&mut self, address: Address, edit: impl FnOnce(&mut Sender)) {
        let unknown = Sender { known_at: 0, has_blind_spot: true, is_stale: false, ahead: None };
        let sender = self.senders.entry(address).or_insert(unknown);
        if sender.is_stale {
            self.stale.remove(&(sender.known_at, address));
        }
        edit(sender);
        if sender.is_stale {
            self.stale.insert((sender.known_at, address));
        }
    }
}
