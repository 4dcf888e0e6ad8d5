//! What a [`Cluster`](crate::Cluster) may do with the pool: judge proposals against it, and apply what
//! was written. Nothing is judged on applying, and no signature is recovered.

use std::sync::Arc;
use std::time::Duration;

use alloy_eips::BlockNumHash;
use alloy_primitives::map::{AddressSet, HashSet};
use alloy_primitives::{Address, B64, TxHash};
use pool_core::{
    Key, Label, Origin, Reason, Reference, Refusal, Saved, Snapshot, State as TxState, Time, Trial,
    Tx, Via,
};
use state_adapter::{NodeRefusal, RefusalKind, blocking};

use crate::chain_sync::ReadAt;
use crate::cluster::{
    Basis, Entry, Hold, Holder, Judgement, MAX_LABELS, Order, Payments, Pooled, Proposal,
    Replicated, Reservation, Verdict,
};
use crate::context::Context;
use crate::deliveries::Delivery;
use crate::error::{ClusterDown, SendError};
use crate::history::Class;
use crate::journal::Stored;
use crate::payments::rules::{Ruling, label_of, rule};
use crate::reservations::{Accepted, Decision, Wait, waits};
use crate::state::State;

const WRITES_PER_LOCK: usize = 256;
/// Past this many bytes, applying waits for the journal.
const MAX_UNSYNCED: usize = 8 << 20;
/// How long past `--relay.wait` a reservation is left to its owner, before another replica keeps it.
const OWNER_GRACE: Duration = Duration::from_secs(2);
const REFRESH_POLL: Duration = Duration::from_millis(20);

/// Whether writes come as they are made, or are what the cluster holds from any time before.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Age {
    Live,
    Stored,
}

/// What a key of the cluster stands for.
#[derive(Clone, Copy)]
pub enum Subject {
    Sender(Address),
    Entry { key: Key, is_removal: bool },
    Reservation(Key),
}

/// How far a replica has followed the chain.
#[derive(Clone, Copy, Debug)]
pub struct ChainView {
    pub head: u64,
    pub finalized: u64,
    /// How many reorgs it has applied since its start.
    pub reorgs: u64,
}

/// One service, as its cluster sees it.
#[derive(Clone)]
pub struct Replica {
    context: Arc<Context>,
    /// Names this run in the reservations that it makes.
    id: u64,
}

impl Replica {
    pub(crate) fn new(context: Arc<Context>) -> Self {
        Self { context, id: B64::random().into() }
    }

    /// Judges `proposals` in order, each as if those before it had been written.
    pub fn judge<'a>(
        &self,
        proposals: impl IntoIterator<Item = &'a Proposal>,
    ) -> Vec<Result<Judgement, Refusal>> {
        self.context.read(|state| {
            let (trial, blocked) = (state.pool.pool().trial(), AddressSet::default());
            let mut round =
                Round { state, trial, blocked, references: HashSet::default(), owner: self.id };
            proposals.into_iter().map(|proposal| round.judge(proposal)).collect()
        })
    }

    /// Takes `writes` into the pool, in order.
    pub async fn apply(&self, mut writes: Vec<Replicated>, age: Age) -> Result<(), ClusterDown> {
        let mut pins = Vec::new();
        for pooled in writes.iter_mut().filter_map(pooled_in) {
            if let Some(raw) = pooled.with_blobs.take() {
                let (blobs, hash) = (self.context.blobs().clone(), pooled.stored.0.tx.hash());
                let pin = blocking(move || blobs.keep(hash, &raw)).await;
                pins.push(pin.map_err(|error| {
                    ClusterDown::new(format!("its blobs cannot be stored: {error}"))
                })?);
            }
        }
        let mut writes = writes.into_iter();
        while writes.len() > 0 {
            let (now, upstreams) = (self.context.now(), self.context.awaited_upstreams());
            let count = self.context.submitters().borrow().len();
            let unsynced = self.context.write(|state| {
                for write in writes.by_ref().take(WRITES_PER_LOCK) {
                    match write {
                        Replicated::Entry(key, mut entry) => {
                            let labels = std::mem::take(&mut entry.labels);
                            apply_entry(state, key, entry, age, now);
                            count_first_answers(state, key, count);
                            for (hash, label) in &labels {
                                state.pool.edit_history(|history| history.add_label(hash, label));
                            }
                        }
                        Replicated::Reservation(key, Reservation(hold)) => {
                            self.apply_hold(state, key, hold, age, upstreams.clone(), now);
                        }
                        Replicated::Payments(Payments(outcomes)) => {
                            state.pool.adopt_outcomes(outcomes)
                        }
                        Replicated::Deliveries(deliveries) => {
                            for (hash, delivery) in deliveries {
                                state.pool.note_delivery(hash, delivery, count);
                            }
                        }
                    }
                }
                state.pool.outbox().arrived_bytes()
            });
            if unsynced > MAX_UNSYNCED {
                self.context.write_durably(|_| ()).await;
            }
        }
        Ok(())
    }

    /// Begins to read all that the cluster holds, and returns what is pooled here until then.
    pub fn start_over(&self) -> Snapshot {
        self.context.write(|state| {
            state.reservations.abandon_shared(&mut state.pool);
            state.pool.pool().snapshot()
        })
    }

    /// A proposal to write `tx`, if it is then still a pooled local.
    pub async fn republish(&self, tx: Arc<Tx>) -> Result<Proposal, SendError> {
        self.context.with_blobs(Proposal::new(Order::Republish, tx)).await
    }

    /// Keeps those of `keys` whose subjects no replica needs any more.
    pub fn retain_finished<T>(&self, keys: &mut Vec<T>, subject: impl Fn(&T) -> Option<Subject>) {
        self.context.read(|State { pool, reservations, .. }| {
            let (rules, history) = (pool.pool(), pool.history());
            let finalized = history.finalized().min(self.context.sweep_limit());
            keys.retain(|key| match subject(key) {
                Some(Subject::Sender(sender)) => {
                    rules.account(&sender).is_none()
                        && !reservations.has_sender(sender)
                        // A replica that has missed a payment must fail its compare-and-set.
                        && !history.references().has_sender(sender)
                        && history.last_of(sender).is_none_or(|last| last.is_final(finalized))
                }
                // An outcome is forgotten only once it is final, or given up.
                Some(Subject::Entry { key, is_removal }) => {
                    rules.get(key).is_none()
                        && match history.at(key).next() {
                            Some(_) => history.at(key).any(|outcome| outcome.is_final(finalized)),
                            None => !is_removal,
                        }
                }
                Some(Subject::Reservation(key)) => !rules.is_reserved(key),
                None => false,
            });
        });
    }

    /// The keys at which a local has left the pool that made or cancelled a named payment.
    pub fn payment_keys(&self) -> Vec<Key> {
        let mut keys: Vec<_> = self.context.read(|state| {
            let locals = state.pool.history().after(None).filter(|it| it.class == Class::Local);
            locals.filter(|it| it.label.payment.is_some()).map(|it| it.key).collect()
        });
        keys.dedup();
        keys
    }

    /// What has to stay in the cluster once the entry at `key` is deleted.
    pub fn payments_at(&self, key: Key) -> Option<Payments> {
        self.context.read(|state| Payments::at(state.pool.history(), key))
    }

    pub fn chain_view(&self) -> ChainView {
        self.context.read(|State { pool, sync, .. }| ChainView {
            head: pool.pool().head().number,
            finalized: pool.history().finalized(),
            reorgs: sync.reorgs(),
        })
    }

    /// Whether it can write its journal and reach an upstream, whether or not it is catching up.
    pub fn can_relay(&self) -> bool {
        let nodes = self.context.submitters().borrow();
        let reaches = nodes.is_empty() || nodes.iter().any(|node| !node.is_down());
        reaches && self.context.journal().health().is_ok()
    }

    pub fn is_synced(&self) -> bool {
        self.context.following().is_synced()
    }

    /// Waits until the pool has caught up with the chain.
    pub async fn synced(&self) {
        self.context.wait_until(|now| now.is_synced()).await;
    }

    /// Waits until no pooled account is waiting to be read.
    pub async fn refreshed(&self) {
        while self.context.read(|state| state.sync.has_stale()) {
            tokio::time::sleep(REFRESH_POLL).await;
        }
    }

    fn apply_hold(
        &self,
        State { pool, sync, reservations }: &mut State,
        key: Key,
        hold: Hold,
        age: Age,
        upstreams: Option<Arc<[String]>>,
        now: Time,
    ) {
        match hold {
            Hold::Held { pooled, .. } if reservations.answer_to(&pooled.stored.0.tx).is_some() => {}
            Hold::Held { pooled, owner } => {
                let longest = self.context.config().relay_wait;
                // One of ours that is found stored may have been submitted already.
                let (upstreams, wait) = match (owner == self.id && age == Age::Live, upstreams) {
                    (true, Some(upstreams)) => (upstreams, longest),
                    (true, None) => (Arc::default(), Duration::ZERO),
                    (false, _) => (Arc::default(), longest + OWNER_GRACE),
                };
                let wait = Wait { upstreams, deadline: now + wait, is_shared: true };
                reservations.reserve(pool, accepted(&pooled, sync.at_head()), wait);
            }
            Hold::Refused { hash, code, message } => {
                let refusal = NodeRefusal { code, message, kind: RefusalKind::Lasting };
                reservations.settle((pool, sync), (key, hash), Decision::Refuse(refusal), now);
            }
        }
    }
}

/// Proposals that are judged together.
struct Round<'a> {
    state: &'a State,
    trial: Trial<'a>,
    /// The senders of which one has to wait, so that their later ones do too.
    blocked: AddressSet,
    /// The references that the round has taken, which the pool does not show yet.
    references: HashSet<Reference>,
    owner: u64,
}

impl Round<'_> {
    fn judge(&mut self, proposal: &Proposal) -> Result<Judgement, Refusal> {
        let State { pool, reservations, .. } = self.state;
        let (key, hash, rules) = (proposal.tx.key(), proposal.tx.hash(), pool.pool());
        let mut labelled = None;
        if let Order::Add { basis, demands, .. } = &proposal.order
            && reservations.accepted(key, hash).is_none()
        {
            let reference = demands.as_ref().and_then(|demands| demands.reference.clone());
            if reference.is_some_and(|reference| !self.references.insert(reference)) {
                return Ok(Judgement::Nothing(Verdict::Blocked));
            }
            labelled =
                match rule(self.state, &proposal.tx, demands.as_deref(), basis.account, true)? {
                    Ruling::Admit(labelled) => labelled,
                    Ruling::Repeat(first) => return Ok(Judgement::Nothing(Verdict::Repeat(first))),
                    Ruling::Wait(_) => return Ok(Judgement::Nothing(Verdict::Blocked)),
                };
        }
        let tx = labelled.as_ref().unwrap_or(&proposal.tx);
        let pooled = |basis, next_nonce| {
            let stored = Stored(Saved { tx: tx.clone(), origin: Origin::Rpc, local: true });
            Box::new(Pooled { stored, with_blobs: proposal.with_blobs.clone(), basis, next_nonce })
        };
        let basis = |account, height| Basis { account, height, read_at: None };
        let own =
            rules.by_hash(&hash).and_then(|_| rules.sender(key.sender)).filter(|own| own.local);
        let holder = match (&proposal.order, own, reservations.accepted(key, hash)) {
            (Order::Add { .. }, _, Some(_)) => return Ok(Judgement::Nothing(Verdict::Reserved)),
            (&Order::Add { basis, may_wait, follows_nodes, .. }, own, None) => {
                let last = self.trial.last_reserved(&key.sender);
                let follows = last.is_some_and(|last| last + 1 == key.nonce);
                let reserves = may_wait && waits(pool, tx, basis.account, follows || follows_nodes);
                let is_behind = last.is_some() && (!reserves || self.trial.is_reserved(key));
                if own.is_none() && (is_behind || self.blocked.contains(&key.sender)) {
                    self.blocked.insert(key.sender);
                    return Ok(Judgement::Nothing(Verdict::Blocked));
                }
                pool.check_history_room(tx, Via::LOCAL)?;
                if reserves {
                    self.trial.reserve(tx, basis.account)?;
                    let hold =
                        Hold::Held { pooled: pooled(basis, key.nonce + 1), owner: self.owner };
                    return Ok(Judgement::Reservation(Reservation(hold)));
                }
                Holder::Pooled(pooled(basis, self.trial.add(tx.clone(), basis.account)?))
            }
            (Order::Settle(Decision::Keep), _, Some(Accepted { account, read_at, .. })) => {
                let next_nonce = rules.next_nonce(&key.sender).unwrap_or(0).max(key.nonce + 1);
                let pooled = pooled(basis(*account, read_at.block.number), next_nonce);
                Holder::Confirmed(pooled, pool.deliveries().of(&hash).to_vec())
            }
            (Order::Settle(Decision::Refuse(NodeRefusal { code, message, .. })), _, Some(_)) => {
                let hold = Hold::Refused { hash, code: *code, message: message.clone() };
                return Ok(Judgement::Reservation(Reservation(hold)));
            }
            (Order::Release(old), None, None)
                if rules.by_hash(old).is_some()
                    && !self.trial.is_reserved(key)
                    && let Some(own) = rules.sender(key.sender) =>
            {
                self.trial.add(tx.clone(), own.account)?;
                Holder::Pooled(pooled(basis(own.account, rules.head().number), own.next_nonce))
            }
            (Order::Republish, Some(own), _) => {
                Holder::Pooled(pooled(basis(own.account, rules.head().number), own.next_nonce))
            }
            (Order::Remove, Some(_), _) => Holder::Removed(hash),
            _ => return Ok(Judgement::Nothing(Verdict::Unneeded)),
        };
        let replaced: Vec<_> = pool.versions(key).filter(|it| *it != hash).collect();
        let labels = replaced.iter().rev().filter_map(|old| Some((*old, label_of(pool, old)?)));
        let labels =
            [(hash, tx.label())].into_iter().chain(labels).filter(|it| *it.1 != Label::NONE);
        let labels = labels.take(MAX_LABELS).map(|(hash, label)| (hash, label.clone())).collect();
        Ok(Judgement::Entry(Entry { replaced, holder, labels }))
    }
}

fn pooled_in(write: &mut Replicated) -> Option<&mut Pooled> {
    match write {
        Replicated::Entry(
            _,
            Entry { holder: Holder::Pooled(pooled) | Holder::Confirmed(pooled, _), .. },
        )
        | Replicated::Reservation(_, Reservation(Hold::Held { pooled, .. })) => Some(pooled),
        _ => None,
    }
}

/// A replicated send as this replica, whose head is `head`, has to take it.
fn accepted(Pooled { stored, basis, .. }: &Pooled, head: ReadAt) -> Accepted {
    let read_at = match basis.read_at == Some(head.block.hash) {
        true => head,
        false => {
            ReadAt::elsewhere(BlockNumHash::new(basis.height, basis.read_at.unwrap_or_default()))
        }
    };
    Accepted { saved: stored.0.clone(), account: basis.account, read_at }
}

fn apply_entry(
    state: &mut State,
    key: Key,
    Entry { replaced, holder, .. }: Entry,
    age: Age,
    now: Time,
) {
    let hash = match &holder {
        Holder::Pooled(pooled) | Holder::Confirmed(pooled, _) => pooled.stored.0.tx.hash(),
        Holder::Removed(hash) => *hash,
    };
    // Those that this replica never saw, or never saw leave.
    for (old, new) in replaced.iter().zip(replaced.iter().skip(1).chain([&hash])) {
        state.pool.learn(*old, key, TxState::Replaced(*new));
    }
    let held = state.pool.pool().get(key).map(|(saved, _)| saved);
    let outbid_by_mirror = held.as_ref().is_some_and(|held| held.origin == Origin::Mirror);
    let known = state.pool.history().get(&hash);
    let is_past = known.is_some_and(|outcome| outcome.used_at.is_some() || outbid_by_mirror);
    if is_past && state.reservations.accepted(key, hash).is_none() {
        return;
    }
    match holder {
        Holder::Pooled(pooled) => insert_replicated(state, &pooled, Vec::new(), age, now),
        Holder::Confirmed(pooled, answers) => insert_replicated(state, &pooled, answers, age, now),
        Holder::Removed(_) => {
            let held = held.map(|held| held.tx.hash());
            if let Some(held) = held.filter(|held| *held == hash || replaced.contains(held)) {
                state.pool.change(|pool| pool.remove(&held, now));
            }
            state.pool.learn(hash, key, TxState::Dropped(Reason::Removed));
            state.sync.set_nonce_ahead(key.sender, None);
        }
    }
}

/// The answers that came while a transaction was reserved also count once it is pooled.
fn count_first_answers(State { pool, .. }: &mut State, key: Key, upstreams: usize) {
    if let Some(hash) = pool.pool().get(key).map(|(saved, _)| saved.tx.hash())
        && let Some(last) = pool.deliveries().of(&hash).last().cloned()
    {
        pool.note_delivery(hash, last, upstreams);
    }
}

fn insert_replicated(
    state: &mut State,
    pooled: &Pooled,
    answers: Vec<Delivery>,
    age: Age,
    now: Time,
) {
    let State { pool, sync, reservations } = state;
    let (Basis { account, height, .. }, key) = (pooled.basis, pooled.stored.0.tx.key());
    let hash: TxHash = pooled.stored.0.tx.hash();
    let copy = pool.pool().account(&key.sender);
    if age == Age::Stored {
        pool.presume_live(hash);
    }
    if pool.deliveries().of(&hash).is_empty() {
        answers.into_iter().for_each(|answer| pool.note_first_delivery(hash, answer));
    }
    match reservations.accepted(key, hash) {
        Some(_) => reservations.settle((pool, sync), (key, hash), Decision::Keep, now),
        None => accepted(pooled, sync.at_head()).insert(pool, sync, now),
    }
    if copy.is_some_and(|copy| copy != account) {
        sync.doubt(pool, key.sender, None);
    }
    let lags = !sync.is_fresh(&key.sender) || sync.nonce_ahead(&key.sender).is_some();
    if lags && pool.pool().account(&key.sender).is_some() {
        sync.set_nonce_ahead(key.sender, Some((height, pooled.next_nonce)));
    }
}
