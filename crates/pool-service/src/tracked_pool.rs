//! The pool together with all that follows from its changes: outcomes, journal records and events.
//!
//! Every change of the pool goes through here, so none can go unrecorded. Everything is synchronous
//! and brief: no I/O, no signature work and no JSON.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::sync::Arc;

use alloy_primitives::map::{B256Set, HashMap};
use alloy_primitives::{Address, TxHash};
use pool_core::{
    Account, Change, Changes, HeadUpdate, Key, Limit, Origin, Pool, Reason, Refusal, Saved, State,
    Step, Time, Tx, Via,
};

use crate::bumps::{Bumps, Facts, Outlook, Release};
use crate::config::Config;
use crate::deliveries::{Deliveries, Delivery, replace_answer};
use crate::events::{Event, TxEvent};
use crate::history::{Class, History, NonceUse, OUTCOME_SIZE, Outcome};
use crate::journal::{Contents, Outbox, Record, Stored, Write};

/// As in geth, mirrored transactions come back from a reorg no deeper than this.
const MIRROR_REORG_DEPTH: u64 = 64;
/// How many replaced versions of one sender may wait for their nonces to be used.
const MAX_VERSIONS_PER_SENDER: usize = 16_384;

pub(crate) struct TrackedPool {
    pool: Pool,
    history: History,
    deliveries: Deliveries,
    bumps: Bumps,
    outbox: Outbox,
    /// The mirrored transactions whose nonces the newest blocks used, with each one's block.
    mined_mirrored: VecDeque<(u64, Saved)>,
    /// The nonces whose outcomes lack something that a receipt would tell.
    to_look_up: Vec<Key>,
    retirements: u64,
    unfinal_cap: usize,
}

impl TrackedPool {
    /// The pool that a journal with these `contents` left. `is_relayed` tells whether there are nodes
    /// that may have its transactions.
    pub(crate) fn restore(config: &Config, contents: Contents, is_relayed: bool) -> Self {
        let Contents { position, pooled, saved_at_stop, accounts, outcomes, .. } = contents;
        let mut this = Self {
            pool: Pool::new(config.pool.clone(), position.head),
            history: History::new(config.history, position.finalized),
            deliveries: Deliveries::default(),
            bumps: Bumps::new(is_relayed),
            outbox: Outbox::default(),
            mined_mirrored: VecDeque::new(),
            to_look_up: Vec::new(),
            retirements: 0,
            unfinal_cap: config.unfinal_cap,
        };
        // What the log lacks, or holds as a remote though its sender is now named as local.
        let promoted =
            |saved: &&Saved| !saved.local && config.pool.locals.contains(&saved.tx.sender());
        let unlogged: Vec<_> =
            pooled.iter().filter(promoted).chain(&saved_at_stop).map(|it| it.tx.key()).collect();
        let lost: Vec<_> = pooled.into_iter().chain(saved_at_stop).collect();
        for saved in lost.iter().filter(|saved| is_relayed && saved.origin == Origin::Rpc) {
            this.deliveries.presume_live(saved.tx.hash());
        }
        let mut changes = this.pool.restore(lost, &accounts, Time::default());
        changes.extend(this.pool.set_price_limit(config.pool.price_limit, Time::default()));
        for outcome in outcomes {
            this.to_look_up.extend(outcome.lacks_receipt().then_some(outcome.key));
            let is_held = this.pool.get(outcome.key).is_some();
            this.history.restore(outcome, is_held);
        }
        for listed in this.pool.snapshot().range(..) {
            this.note_terms(listed.tx);
        }
        for (address, account) in accounts {
            if this.is_journalled(address) || this.history.last_of(address).is_some() {
                this.history.note_account(address, account);
            }
        }
        for key in unlogged {
            if let (true, Some(account)) = (this.log_pooled(key), this.pool.account(&key.sender)) {
                this.outbox.log(Record::Account(key.sender, account));
            }
        }
        // Restored transactions emit no events, but those that the limits now in force cut do.
        changes.retain(|change| change.step == Step::Left);
        this.record(changes);
        this
    }

    pub(crate) const fn pool(&self) -> &Pool {
        &self.pool
    }

    pub(crate) const fn history(&self) -> &History {
        &self.history
    }

    pub(crate) const fn deliveries(&self) -> &Deliveries {
        &self.deliveries
    }

    pub(crate) const fn bumps(&self) -> &Bumps {
        &self.bumps
    }

    pub(crate) const fn outbox(&self) -> &Outbox {
        &self.outbox
    }

    pub(crate) const fn outbox_mut(&mut self) -> &mut Outbox {
        &mut self.outbox
    }

    /// Whether `hash` is pooled or remembered.
    pub(crate) fn has_seen(&self, hash: &TxHash) -> bool {
        self.pool.by_hash(hash).is_some() || self.history.get(hash).is_some()
    }

    /// Whether a transaction of `sender` that comes this way will be local.
    pub(crate) fn will_be_local(&self, sender: &Address, via: Via) -> bool {
        via.makes_local
            || self.pool.config().makes_local(sender, via.origin)
            || self.pool.is_local(sender)
    }

    /// Runs an operation of the pool that moves no head, and records what it did. Returns the hashes
    /// of the transactions that left.
    pub(crate) fn change(&mut self, operation: impl FnOnce(&mut Pool) -> Changes) -> Vec<TxHash> {
        let changes = operation(&mut self.pool);
        let left = changes.iter().filter(|change| change.step == Step::Left);
        let left = left.map(|change| change.subject.tx.hash()).collect();
        self.record(changes);
        left
    }

    /// The verdict that [`Self::add`] would give.
    pub(crate) fn check(&self, tx: &Tx, via: Via, account: Account) -> Result<(), Refusal> {
        self.pool.check(tx, via, account)?;
        self.check_history_room(tx, via)
    }

    pub(crate) fn add(
        &mut self,
        tx: Arc<Tx>,
        via: Via,
        account: Account,
        now: Time,
    ) -> Result<(), Refusal> {
        if self.check_history_room(&tx, via).is_err() {
            return self.check(&tx, via, account);
        }
        let changes = self.pool.add(tx, via, account, now)?;
        self.record(changes);
        Ok(())
    }

    /// The hashes of all the transactions that have held `key`. The pooled one comes last.
    pub(crate) fn versions(&self, key: Key) -> impl DoubleEndedIterator<Item = TxHash> {
        let pooled = self.pool().get(key).map(|(saved, _)| saved.tx.hash());
        self.history.at(key).map(|outcome| outcome.hash).chain(pooled)
    }

    /// What cannot be forgotten yet is bounded by refusing what would add to it. A real bump of a
    /// sender's first nonce always passes, since that is how a sender gets out; prices that rise by a
    /// share each time end soon enough.
    pub(crate) fn check_history_room(&self, tx: &Tx, via: Via) -> Result<(), Refusal> {
        if via.origin == Origin::Mirror {
            return Ok(());
        }
        let refuse_if = |full, limit| if full { Err(Refusal::PoolFull(limit)) } else { Ok(()) };
        let (config, sender, unfinal) = (self.pool.config(), tx.sender(), self.history.unfinal());
        let class = if self.will_be_local(&sender, via) { Class::Local } else { Class::Remote };
        let (own, all) = self.history.open_versions(&sender, class);
        let versions_full =
            own >= MAX_VERSIONS_PER_SENDER || all * OUTCOME_SIZE >= config.local_cap / 4;
        let blobs_full = tx.has_blobs()
            && self.pool.totals().blob_bytes + unfinal.blob_bytes + tx.blob_bytes()
                > config.blob_cap;
        if !versions_full && !blobs_full && unfinal.bytes < self.unfinal_cap {
            return Ok(());
        }
        let Some((Saved { tx: old, .. }, _)) = self.pool.get(tx.key()) else {
            refuse_if(blobs_full, Limit::BlobData)?;
            return refuse_if(unfinal.bytes >= self.unfinal_cap, Limit::Unfinal);
        };
        let unblocks =
            self.pool.account(&sender).is_some_and(|account| account.nonce == tx.nonce())
                && self.pool.head().fees.are_met_by(tx)
                && tx.fee_cap() >= config.replacement_bid(&old).fee_cap;
        refuse_if(versions_full && !unblocks && old.hash() != tx.hash(), Limit::Versions)
    }

    /// References cannot be forgotten early, so they too are bounded by refusing new ones.
    pub(crate) fn check_reference_room(&self, class: Class) -> Result<(), Refusal> {
        let is_full = self.history.references().count(class) * OUTCOME_SIZE >= self.unfinal_cap / 4;
        if is_full { Err(Refusal::TooManyReferences) } else { Ok(()) }
    }

    /// Edits the history in a way that needs no event, and journals what that changes.
    pub(crate) fn edit_history<T>(&mut self, edit: impl FnOnce(&mut History) -> T) -> T {
        let result = edit(&mut self.history);
        self.save_outcomes();
        result
    }

    /// Remembers the outcomes of named payments that were recorded elsewhere.
    pub(crate) fn adopt_outcomes(&mut self, outcomes: Vec<Outcome>) {
        for outcome in outcomes.into_iter().filter(|it| self.pool.by_hash(&it.hash).is_none()) {
            self.to_look_up.extend(outcome.lacks_receipt().then_some(outcome.key));
            self.history.adopt(outcome);
        }
        self.save_outcomes();
    }

    pub(crate) fn due_bumps(&mut self, outlook: &Outlook) -> Vec<Release> {
        let (bumps, facts) = self.bumps_and_facts();
        bumps.due(facts, outlook)
    }

    /// Holds room for a transaction that has passed [`Self::check`].
    pub(crate) fn reserve(&mut self, saved: &Saved) {
        self.pool.reserve(&saved.tx, saved.local);
    }

    /// Gives up the room of a reserved transaction that will not be pooled.
    pub(crate) fn withdraw(&mut self, tx: &Tx) {
        self.pool.release(tx.key());
        self.deliveries.take(&tx.hash());
        self.outbox.announce(Event::Withdrawn(tx.key()));
    }

    /// Takes in a transaction that can no longer be refused, in place of its reservation if it has one.
    /// If the chain has `used` its nonce meanwhile, it goes straight to the history.
    pub(crate) fn insert_accepted(
        &mut self,
        saved: Saved,
        account: Account,
        used: Option<NonceUse>,
        now: Time,
    ) {
        self.pool.release(saved.tx.key());
        let Some(used) = used else {
            self.change(|pool| pool.insert_accepted(saved.tx, saved.local, account, now));
            return;
        };
        self.outbox
            .announce(TxEvent::of_pooled(saved.clone(), Step::Arrived, State::Pending).into());
        self.record_used(saved, used);
        self.save_outcomes();
    }

    /// Takes a pooled sender's balance from a newer reading.
    pub(crate) fn update_balance(&mut self, sender: Address, account: Account, now: Time) {
        self.change(|pool| pool.update_balance(sender, account, now));
        self.log_account(sender);
    }

    /// Remembers a transaction that another replica saw leave, unless it is known here.
    pub(crate) fn learn(&mut self, hash: TxHash, key: Key, state: State) {
        if !self.has_seen(&hash) {
            let used = self.history.nonce_use(key, hash, 0);
            self.history.record(Outcome::new(hash, key, state, Class::Local));
            self.announce(&hash, None);
            match used {
                Some(used) => self.use_nonce(key, used),
                None => self.save_outcomes(),
            }
        }
    }

    /// Moves the head. `explain` tells how the nonce of each transaction that leaves was used.
    pub(crate) fn apply_head(
        &mut self,
        update: HeadUpdate,
        explain: impl Fn(Key) -> NonceUse,
        now: Time,
    ) {
        // A sender may leave with this head, and its account is then remembered.
        let read: Vec<_> = (update.accounts.iter().copied())
            .filter(|(address, _)| self.is_journalled(*address))
            .collect();
        let (used, others): (Vec<_>, Vec<_>) =
            self.pool.apply_head(update, now).into_iter().partition(|change| {
                matches!(change.state, State::Mined(_) | State::Dropped(Reason::NonceUsed))
            });
        for (address, account) in read {
            self.note_account(address, self.pool.account(&address).unwrap_or(account));
        }
        for Change { subject, .. } in used {
            self.log_account(subject.tx.sender());
            let used = explain(subject.tx.key());
            self.record_used(subject, used);
        }
        self.record(others);
    }

    /// Takes in how a nonce that no pooled transaction holds was used.
    pub(crate) fn use_nonce(&mut self, key: Key, used: NonceUse) {
        for hash in self.history.use_nonce(key, used) {
            self.announce(&hash, None);
        }
        self.to_look_up.extend(self.history.at(key).any(Outcome::lacks_receipt).then_some(key));
        self.save_outcomes();
    }

    /// Voids the blocks above `ancestor`. `retired` is what the journal keeps for those blocks, and
    /// `mined_again` the hashes that the new branch holds. Returns what is to be pooled again.
    pub(crate) fn rewind(
        &mut self,
        ancestor: u64,
        retired: Vec<Saved>,
        mined_again: &B256Set,
    ) -> Vec<Saved> {
        self.outbox.announce(Event::Reorg(ancestor));
        self.outbox.push(Write::Release(ancestor + 1..u64::MAX));
        let mut returning = Vec::new();
        for saved in retired {
            // A receipt may have shown since that its nonce was used earlier.
            let used_at = self.history.get(&saved.tx.hash()).and_then(|outcome| outcome.used_at);
            match used_at.filter(|block| *block <= ancestor) {
                Some(block) => self.retire(block, saved, true),
                None => returning.push(saved),
            }
        }
        let (kept, lost) = self.mined_mirrored.drain(..).partition(|(block, _)| *block <= ancestor);
        self.mined_mirrored = kept;
        returning.extend(VecDeque::into_iter(lost).map(|(_, saved)| saved));

        // Of two versions of a nonce, the one that was accepted last returns.
        let serial = |saved: &Saved| self.history.get(&saved.tx.hash()).map(|it| it.serial);
        returning.sort_by_key(|saved| (saved.tx.key(), Reverse(serial(saved))));
        returning.dedup_by_key(|saved| saved.tx.key());
        // A send that was judged on the new branch may have taken the nonce already.
        let holder = |key| self.pool.get(key).map(|(saved, _)| saved.tx.hash());
        returning.retain(|saved| holder(saved.tx.key()).is_none_or(|it| it == saved.tx.hash()));
        let successors: HashMap<_, _> =
            returning.iter().map(|saved| (saved.tx.key(), saved.tx.hash())).collect();
        for hash in self
            .history
            .rewind(ancestor, |key| successors.get(&key).copied().or_else(|| holder(key)))
        {
            if !mined_again.contains(&hash) {
                self.announce(&hash, Some(Reason::Reorg));
            }
        }
        returning
    }

    /// Notes that no block up to `block` can be reorged, and deletes what was kept for that case.
    pub(crate) fn finalize(&mut self, block: u64) {
        if block > self.history.finalized() {
            self.outbox.push(Write::Release(0..block + 1));
        }
        self.history.finalize(block);
        let settled = block.max(self.pool.head().number.saturating_sub(MIRROR_REORG_DEPTH));
        while self.mined_mirrored.pop_front_if(|(used_at, _)| *used_at <= settled).is_some() {}
        self.save_outcomes();
    }

    /// How many bodies have been handed to the journal to keep for a reorg.
    pub(crate) const fn retirements(&self) -> u64 {
        self.retirements
    }

    pub(crate) const fn has_lookups(&self) -> bool {
        !self.to_look_up.is_empty()
    }

    /// Notes that no more receipts are asked for at `key`.
    pub(crate) fn give_up_receipts(&mut self, key: Key) {
        self.history.give_up_receipts(key);
        self.save_outcomes();
    }

    /// The nonces that have come to need a lookup since the last call.
    pub(crate) fn take_lookups(&mut self) -> Vec<Key> {
        std::mem::take(&mut self.to_look_up)
    }

    /// Keeps `delivery` as the last answer about `hash` of one of so many `upstreams`. Returns a refusal
    /// that is worth a line in the log.
    pub(crate) fn note_delivery(
        &mut self,
        hash: TxHash,
        delivery: Delivery,
        upstreams: usize,
    ) -> Option<Delivery> {
        let Some(key) = self.pool.by_hash(&hash).map(|tx| tx.key()) else {
            self.history.amend(&hash, |outcome| replace_answer(&mut outcome.deliveries, delivery));
            self.save_outcomes();
            return None;
        };
        self.deliveries.note(hash, delivery);
        self.pool.require_bump(key, !self.deliveries.is_unwanted(&hash, upstreams));
        let (bumps, facts) = self.bumps_and_facts();
        bumps.answered(key, facts);
        self.deliveries.take_new_refusal(&hash, upstreams)
    }

    /// Keeps an answer about a transaction that is reserved.
    pub(crate) fn note_first_delivery(&mut self, hash: TxHash, delivery: Delivery) {
        self.deliveries.note(hash, delivery);
    }

    /// Notes that nodes may have `hash` from submissions whose answers are not known here.
    pub(crate) fn presume_live(&mut self, hash: TxHash) {
        self.deliveries.presume_live(hash);
    }

    /// Logs the transaction at `key` if it is journalled, and returns whether it is.
    pub(crate) fn log_pooled(&mut self, key: Key) -> bool {
        let saved = self.pool.get(key).filter(|(saved, _)| Class::of(saved).is_journalled());
        saved.map(|(saved, _)| self.outbox.log(Record::Pooled(Stored(saved)))).is_some()
    }

    fn record(&mut self, changes: Changes) {
        let mut last_sender = None;
        for Change { subject, step, state } in changes {
            let (hash, sender) = (subject.tx.hash(), subject.tx.sender());
            let is_journalled = Class::of(&subject).is_journalled();
            if is_journalled && step != Step::Moved && last_sender.replace(sender) != Some(sender) {
                self.log_account(sender);
            }
            let mut lost_block = None;
            match step {
                Step::Arrived | Step::Returned | Step::Adopted => {
                    let earlier = self.history.forget(&hash);
                    lost_block = earlier.as_ref().and_then(|it| it.timeline.block_hash);
                    if earlier.is_some() || step == Step::Adopted {
                        self.deliveries.presume_live(hash);
                    }
                    self.outbox.count_arrival(subject.tx.size());
                    if is_journalled {
                        self.outbox.log(Record::Pooled(Stored(subject.clone())));
                    }
                }
                Step::Left => {
                    let deliveries = self.deliveries.take(&hash);
                    self.history.record(Outcome { deliveries, ..Outcome::of(&subject, state) });
                }
                Step::Moved => {}
            }
            match step {
                Step::Left => self.bumps.forget(&subject.tx),
                _ => self.note_terms(&subject.tx),
            }
            let mut event = TxEvent::of_pooled(subject, step, state);
            event.timeline.block_hash = lost_block;
            event.was_accepted = step == Step::Arrived && self.deliveries.is_accepted(&hash);
            self.outbox.announce(event.into());
        }
        self.save_outcomes();
    }

    /// Records the exit of a transaction whose nonce the chain has used, and keeps its body for a reorg.
    fn record_used(&mut self, saved: Saved, used: NonceUse) {
        let (hash, key) = (saved.tx.hash(), saved.tx.key());
        self.bumps.forget(&saved.tx);
        let mut outcome = Outcome::of(&saved, State::Pending);
        outcome.deliveries = self.deliveries.take(&hash);
        if used.block() > self.history.finalized() {
            if outcome.class.is_journalled() {
                outcome.kept_bytes = saved.tx.size() as u32;
                outcome.kept_blob_bytes = saved.tx.blob_bytes() as u32;
                let has_rival = self.history.at(key).any(|other| other.used_at.is_some());
                self.retire(used.block(), saved.clone(), has_rival);
            } else {
                self.mined_mirrored.push_back((used.block(), saved.clone()));
            }
        }
        self.history.record(outcome);
        let changed = self.history.use_nonce(key, used);
        if let Some(outcome) = self.history.get(&hash) {
            self.outbox.announce(TxEvent::of_exit(saved, outcome).into());
        }
        for earlier in changed.iter().filter(|changed| **changed != hash) {
            self.announce(earlier, None);
        }
        self.to_look_up.extend(self.history.at(key).any(Outcome::lacks_receipt).then_some(key));
    }

    fn note_terms(&mut self, tx: &Arc<Tx>) {
        self.history.note_label(tx.label(), tx.nonce());
        let (bumps, facts) = self.bumps_and_facts();
        bumps.watch(tx, facts);
    }

    const fn bumps_and_facts(&mut self) -> (&mut Bumps, Facts<'_>) {
        let Self { bumps, pool, history, deliveries, .. } = self;
        (bumps, Facts { pool, history, deliveries })
    }

    fn retire(&mut self, block: u64, saved: Saved, may_have_rival: bool) {
        if may_have_rival {
            self.outbox.push(Write::Unretire(block, saved.tx.key()));
        }
        self.outbox.push(Write::Retire(block, saved));
        self.retirements += 1;
    }

    /// Announces the new state of a transaction that had already left.
    fn announce(&mut self, hash: &TxHash, cause: Option<Reason>) {
        if let Some(outcome) = self.history.get(hash) {
            self.outbox.announce(TxEvent::of_outcome(outcome, cause).into());
        }
    }

    fn save_outcomes(&mut self) {
        let newly_final = self.history.take_newly_final();
        self.to_look_up.extend(newly_final.lacking_receipts);
        for outcome in newly_final.due.iter().filter_map(|hash| self.history.get(hash)) {
            self.outbox.announce(Event::Final(TxEvent::of_finality(outcome)));
        }
        for outcome in self.history.take_unsaved() {
            self.outbox.log(Record::Outcome(outcome));
        }
    }

    fn is_journalled(&self, sender: Address) -> bool {
        self.pool.is_local(&sender) || self.pool.has_origin(sender, Origin::Rpc)
    }

    /// Logs a pooled sender's account, so that a start needs no chain to tell pending from queued.
    fn log_account(&mut self, sender: Address) {
        if let Some(account) = self.pool.account(&sender).filter(|_| self.is_journalled(sender)) {
            self.note_account(sender, account);
        }
    }

    fn note_account(&mut self, sender: Address, account: Account) {
        if self.history.note_account(sender, account) {
            self.outbox.log(Record::Account(sender, account));
        }
    }
}
