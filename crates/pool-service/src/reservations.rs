//! Sends that wait for the nodes' first answers. A synchronous state machine.
//!
//! A wrong refusal can make someone pay twice, so a send is refused only if it is its first submission
//! and every upstream refuses it for a lasting reason. Any other answer, or none in time, keeps it.
//! Until then it holds its nonce and its room, is journalled, and shows in no read or stream.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use alloy_primitives::map::B256Map;
use alloy_primitives::{Address, TxHash};
use pool_core::{Account, Key, Origin, Reference, Saved, State, Time, Tx};
use state_adapter::{Answer, Block, NodeRefusal, RefusalKind};
use tokio::sync::SetOnce;

use crate::chain_sync::{ChainSync, ReadAt};
use crate::error::SendError;
use crate::events::{Event, Submission};
use crate::history::NonceUse;
use crate::journal::{Record, Reserved, Stored};
use crate::tracked_pool::TrackedPool;

/// How many refusals are remembered for the sends that come for their answer after it was applied.
const REMEMBERED_REFUSALS: usize = 4096;

/// How a wait ended. All who wait for one transaction share it.
pub(crate) type FirstAnswer = Arc<SetOnce<Result<(), SendError>>>;

/// What the nodes' answers come to.
#[derive(Clone, Debug)]
pub(crate) enum Decision {
    Keep,
    Refuse(NodeRefusal),
}

/// A transaction that has passed our checks, with the view of its sender that it passed on.
#[derive(Clone, Debug)]
pub(crate) struct Accepted {
    pub(crate) saved: Saved,
    pub(crate) account: Account,
    pub(crate) read_at: ReadAt,
}

impl Accepted {
    /// Pools it. It can no longer be refused.
    pub(crate) fn insert(self, pool: &mut TrackedPool, sync: &mut ChainSync, now: Time) {
        let Self { saved, account, read_at } = self;
        let (Key { sender, nonce }, after) = (saved.tx.key(), sync.speaks_for(read_at));
        let copy = pool.pool().account(&sender);
        let looks_used = copy.is_some_and(|copy| copy.nonce > nonce);
        // A stale copy may be of another branch, or of a later block.
        let is_used = looks_used && sync.is_fresh(&sender);
        let block = pool.pool().head().number;
        let used =
            is_used.then(|| NonceUse::Unknown { after: after.min(block.saturating_sub(1)), block });
        let known = pool.history().nonce_use(saved.tx.key(), saved.tx.hash(), after);
        pool.insert_accepted(saved, account, known.or(used), now);
        if copy.is_none() {
            sync.joined(pool, sender, read_at);
        } else if looks_used && !is_used {
            sync.doubt(pool, sender, Some(after));
        }
    }
}

/// Whom a send waits for, and until when.
#[derive(Clone, Debug)]
pub(crate) struct Wait {
    /// None, where another replica submits it.
    pub(crate) upstreams: Arc<[String]>,
    pub(crate) deadline: Time,
    /// Whether the reservation is in etcd, where its end then has to be decided.
    pub(crate) is_shared: bool,
}

struct Reservation {
    accepted: Accepted,
    wait: Wait,
    refusals: Vec<NodeRefusal>,
    is_decided: bool,
    answer: FirstAnswer,
}

#[derive(Default)]
pub(crate) struct Reservations {
    by_key: BTreeMap<Key, Reservation>,
    keys: B256Map<Key>,
    deadlines: BTreeSet<(Time, Key)>,
    /// The deadline that the timer knows of.
    armed: Option<Time>,
    /// What has been decided of shared reservations, and is yet to be proposed.
    to_propose: Vec<(Arc<Tx>, Decision)>,
    refused: VecDeque<(TxHash, NodeRefusal)>,
}

/// Whether a send waits for the nodes: if it could be mined next, or follows one that they have taken or
/// are being asked about. Bytes that a node may have seen before never wait, since they may be live.
/// `follows_others` tells that it follows a reserved one, or ones that only the nodes hold.
pub(crate) fn waits(pool: &TrackedPool, tx: &Tx, account: Account, follows_others: bool) -> bool {
    let rules = pool.pool();
    let next_to_mine = rules.account(&tx.sender()).map_or(0, |copy| copy.nonce).max(account.nonce);
    let follows_taken = || {
        let before = tx.nonce().checked_sub(1).and_then(|it| rules.get(Key::new(tx.sender(), it)));
        before.is_some_and(|(Saved { tx, origin, .. }, state)| {
            state == State::Pending
                && (origin == Origin::Mirror || pool.deliveries().is_accepted(&tx.hash()))
        })
    };
    (tx.nonce() == next_to_mine || follows_others || follows_taken())
        && rules.head().fees.are_met_by(tx)
        && !pool.has_seen(&tx.hash())
}

impl Reservations {
    /// The answer that `tx` itself waits for.
    pub(crate) fn answer_to(&self, tx: &Tx) -> Option<FirstAnswer> {
        self.get(tx.key(), tx.hash()).map(|reservation| reservation.answer.clone())
    }

    /// The answer that the transaction at `key` waits for, or else that of its sender's highest nonce.
    pub(crate) fn answer_before(&self, key: Key) -> Option<FirstAnswer> {
        let last = || self.by_key.range(Key::from_nonce(key.sender, 0)).next_back().map(|it| it.1);
        self.by_key.get(&key).or_else(last).map(|reservation| reservation.answer.clone())
    }

    /// The answer that a send with `reference` waits for.
    pub(crate) fn answer_for(&self, reference: &Reference) -> Option<FirstAnswer> {
        let mut own = self.by_key.range(Key::from_nonce(reference.sender, 0)).map(|(_, it)| it);
        let is_named = |tx: &Tx| tx.label().pays().is_some_and(|it| it.reference == *reference);
        own.find(|it| is_named(&it.accepted.saved.tx)).map(|it| it.answer.clone())
    }

    pub(crate) fn accepted(&self, key: Key, hash: TxHash) -> Option<&Accepted> {
        self.get(key, hash).map(|reservation| &reservation.accepted)
    }

    pub(crate) fn has_sender(&self, sender: Address) -> bool {
        self.by_key.range(Key::from_nonce(sender, 0)).next().is_some()
    }

    pub(crate) fn has_hash(&self, hash: &TxHash) -> bool {
        self.keys.contains_key(hash)
    }

    /// The nodes' refusal of `hash`, if that was lately.
    pub(crate) fn refusal_of(&self, hash: &TxHash) -> Option<NodeRefusal> {
        self.refused.iter().rev().find(|(refused, _)| refused == hash).map(|(_, it)| it.clone())
    }

    /// Holds the nonce of `accepted`, and has it submitted once a sync covers that.
    pub(crate) fn reserve(
        &mut self,
        pool: &mut TrackedPool,
        accepted: Accepted,
        wait: Wait,
    ) -> FirstAnswer {
        let (tx, answer) = (accepted.saved.tx.clone(), FirstAnswer::default());
        self.abandon(pool, tx.key());
        pool.reserve(&accepted.saved);
        pool.outbox_mut().count_arrival(tx.size());
        self.deadlines.insert((wait.deadline, tx.key()));
        let submission = Submission { tx: tx.clone(), upstreams: wait.upstreams.clone() };
        let (refusals, is_decided) = (Vec::new(), false);
        let reservation =
            Reservation { accepted, wait, refusals, is_decided, answer: answer.clone() };
        reservation.log(pool);
        pool.outbox_mut().announce(Event::Reserved(submission));
        self.keys.insert(tx.hash(), tx.key());
        self.by_key.insert(tx.key(), reservation);
        answer
    }

    /// Takes in what `upstream` said of a reserved transaction.
    pub(crate) fn answered(
        &mut self,
        (pool, sync): (&mut TrackedPool, &mut ChainSync),
        tx: &Tx,
        (upstream, answer): (&str, &Answer),
        now: Time,
    ) {
        let reservation = self.by_key.get_mut(&tx.key()).filter(|it| it.is_of(tx.hash()));
        let Some(reservation) = reservation else { return };
        let decision = match answer {
            Answer::Refused(
                refusal @ NodeRefusal {
                    kind: RefusalKind::Lasting | RefusalKind::BelowFloor { .. },
                    ..
                },
            ) => {
                let awaited = &reservation.wait.upstreams;
                if !awaited.iter().any(|name| name == upstream) {
                    return;
                }
                reservation.refusals.push(refusal.clone());
                if reservation.refusals.len() < awaited.len() {
                    return;
                }
                let bumps = reservation.accepted.saved.tx.paying_bumps();
                let may_be_cleared = |refusal: &NodeRefusal| match refusal.kind {
                    RefusalKind::BelowFloor { min_tip } => {
                        bumps.iter().any(|bump| Some(bump.tip()) >= min_tip)
                    }
                    _ => false,
                };
                match reservation.refusals.iter().any(may_be_cleared) {
                    true => Decision::Keep,
                    false => Decision::Refuse(reservation.refusals[0].clone()),
                }
            }
            _ => Decision::Keep,
        };
        self.decide(pool, sync, tx.key(), decision, now);
    }

    /// Keeps the reserved transactions that `blocks` hold: a node may mine before it answers.
    pub(crate) fn keep_mined(
        &mut self,
        pool: &mut TrackedPool,
        sync: &mut ChainSync,
        blocks: &[Block],
        now: Time,
    ) {
        for tx in blocks.iter().flat_map(|block| &block.transactions) {
            if let Some(&key) = self.keys.get(&tx.hash) {
                self.decide(pool, sync, key, Decision::Keep, now);
            }
        }
    }

    /// Whether the timer has to look again: a deadline is earlier than it knows, or there is a decision.
    pub(crate) fn needs_timer(&self) -> bool {
        let earliest = self.deadlines.first().map(|(at, _)| *at);
        !self.to_propose.is_empty()
            || earliest.is_some_and(|at| self.armed.is_none_or(|armed| at < armed))
    }

    /// Keeps what has waited long enough, and returns the next deadline.
    pub(crate) fn expire(
        &mut self,
        pool: &mut TrackedPool,
        sync: &mut ChainSync,
        now: Time,
    ) -> Option<Time> {
        while let Some(&(_, key)) = self.deadlines.first().filter(|(at, _)| *at <= now) {
            self.deadlines.pop_first();
            self.decide(pool, sync, key, Decision::Keep, now);
        }
        self.armed = self.deadlines.first().map(|(at, _)| *at);
        self.armed
    }

    pub(crate) fn take_decisions(&mut self) -> Vec<(Arc<Tx>, Decision)> {
        std::mem::take(&mut self.to_propose)
    }

    /// Ends the reservation of `hash`, if there is one, by pooling it or by forgetting it.
    pub(crate) fn settle(
        &mut self,
        (pool, sync): (&mut TrackedPool, &mut ChainSync),
        (key, hash): (Key, TxHash),
        decision: Decision,
        now: Time,
    ) {
        let is_reserved = self.get(key, hash).is_some();
        let Some(Reservation { accepted, wait, answer, .. }) =
            is_reserved.then(|| self.take(key)).flatten()
        else {
            return;
        };
        let verdict = match decision {
            Decision::Keep => {
                accepted.insert(pool, sync, now);
                Ok(())
            }
            Decision::Refuse(refusal) => {
                pool.withdraw(&accepted.saved.tx);
                if !wait.is_shared {
                    pool.outbox_mut().log(Record::Withdrawn(key));
                } else if !wait.upstreams.is_empty() {
                    self.refused.push_back((hash, refusal.clone()));
                    self.refused.drain(..self.refused.len().saturating_sub(REMEMBERED_REFUSALS));
                }
                Err(SendError::UpstreamRefused(refusal))
            }
        };
        // Only this sets it, and the reservation is gone.
        let _ = answer.set(verdict);
    }

    /// Forgets the shared reservations, since etcd may have ended them unseen.
    pub(crate) fn abandon_shared(&mut self, pool: &mut TrackedPool) {
        let shared = self.by_key.iter().filter(|(_, it)| it.wait.is_shared).map(|(key, _)| *key);
        shared.collect::<Vec<_>>().into_iter().for_each(|key| self.abandon(pool, key));
    }

    /// States every reservation again, for a compaction.
    pub(crate) fn log_all(&self, pool: &mut TrackedPool) {
        self.by_key.values().for_each(|reservation| reservation.log(pool));
    }

    fn decide(
        &mut self,
        pool: &mut TrackedPool,
        sync: &mut ChainSync,
        key: Key,
        decision: Decision,
        now: Time,
    ) {
        let Some(reservation) = self.by_key.get_mut(&key).filter(|it| !it.is_decided) else {
            return;
        };
        reservation.is_decided = true;
        let tx = reservation.accepted.saved.tx.clone();
        if reservation.wait.is_shared {
            self.to_propose.push((tx, decision));
        } else {
            self.settle((pool, sync), (key, tx.hash()), decision, now);
        }
    }

    fn abandon(&mut self, pool: &mut TrackedPool, key: Key) {
        if let Some(Reservation { accepted, answer, .. }) = self.take(key) {
            pool.withdraw(&accepted.saved.tx);
            // An earlier refusal of the same bytes is no answer to this send, which may yet be kept.
            self.refused.retain(|(hash, _)| *hash != accepted.saved.tx.hash());
            let _ = answer.set(Err(SendError::OutcomeUnknown("etcd was out of reach".into())));
        }
    }

    fn get(&self, key: Key, hash: TxHash) -> Option<&Reservation> {
        self.by_key.get(&key).filter(|reservation| reservation.is_of(hash))
    }

    fn take(&mut self, key: Key) -> Option<Reservation> {
        let reservation = self.by_key.remove(&key)?;
        self.keys.remove(&reservation.accepted.saved.tx.hash());
        self.deadlines.remove(&(reservation.wait.deadline, key));
        Some(reservation)
    }
}

impl Reservation {
    fn is_of(&self, hash: TxHash) -> bool {
        self.accepted.saved.tx.hash() == hash
    }

    /// A shared one is not journalled: a start would pool it, though another replica may have refused it.
    fn log(&self, pool: &mut TrackedPool) {
        if !self.wait.is_shared {
            let Accepted { saved, account, read_at } = self.accepted.clone();
            let reserved =
                Reserved { stored: Stored(saved), account, read_at: read_at.block.number };
            pool.outbox_mut().log(Record::Reserved(Box::new(reserved)));
        }
    }
}
