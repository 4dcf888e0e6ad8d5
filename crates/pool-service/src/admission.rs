//! Admits checked transactions in order. A synchronous state machine: it goes as far as it can under
//! the lock, and then says what it needs.
//!
//! A pooled sender needs no read. An unknown sender's account is read at the pool's head, and again if
//! a block touches it meanwhile. Behind upstreams, no send is refused for its funds or its nonce before
//! they have been asked for a newer head. Blobs are verified and stored only once all else has passed.

use std::sync::Arc;
use std::time::Duration;

use alloy_eips::BlockNumHash;
use alloy_primitives::map::AddressMap;
use alloy_primitives::{Address, TxHash};
use itertools::Itertools;
use pool_core::{Account, Key, Origin, Refusal, Saved, Sidecar, Time, Tx, Via};
use state_adapter::SourceError;

use crate::blobs::Pin;
use crate::chain_sync::ReadAt;
use crate::cluster::Proposal;
use crate::error::{Rejected, SendError};
use crate::payments::rules::{Demands, Ruling, rule};
use crate::reservations::{Accepted, FirstAnswer, Wait, waits};
use crate::state::State;

/// After this many reads, one that a block has overtaken is used, and refreshed afterwards. Else a
/// sender who is in every block of a fast chain could never send.
const MAX_READS: usize = 3;
/// Bounds how long one batch holds the lock.
const ADMISSIONS_PER_LOCK: usize = 256;

pub(crate) type SendResult = Result<TxHash, Rejected>;

/// A transaction that has passed every check that needs no account.
pub(crate) struct Candidate {
    tx: Arc<Tx>,
    /// Until its proofs are verified.
    sidecar: Option<Box<Sidecar>>,
    /// What the client asks of it, if that is more than to be pooled.
    demands: Option<Arc<Demands>>,
}

impl Candidate {
    pub(crate) fn new(tx: Tx, sidecar: Option<Sidecar>) -> Self {
        Self { tx: Arc::new(tx), sidecar: sidecar.map(Box::new), demands: None }
    }
}

/// Where a candidate has ended up.
pub(crate) enum Placed {
    Done(SendResult),
    /// It is reserved, by this send or another.
    Waiting(TxHash, FirstAnswer),
    /// It is the cluster's to decide.
    Proposed,
}

/// What holds for the service as an admission takes the lock.
pub(crate) struct Conditions {
    pub(crate) now: Time,
    /// Why nothing new can be accepted.
    pub(crate) blocked: Option<SendError>,
    /// How long a send may wait for these upstreams, unless none may.
    pub(crate) wait: Option<(Duration, Arc<[String]>)>,
    pub(crate) is_clustered: bool,
}

/// Why an admission lets go of the lock.
pub(crate) enum Need {
    /// It has placed all that it was given.
    Nothing,
    /// It has held the lock for long enough.
    Pause,
    /// Call [`Admission::read`] with these accounts, `at` that block or with `None` at the nodes' tip.
    Accounts { senders: Vec<Address>, at: Option<ReadAt>, has_fallback: bool },
    /// Call [`Admission::saw_tip`] with the nodes' newest block.
    Tip,
    /// Call [`Admission::saw_node_nonce`] with the nodes' pending nonce of this sender, by this time.
    NodeNonce(Address, Time),
    /// Call [`Admission::stored_blobs`] once these are verified and stored.
    Blobs(Arc<Tx>, Box<Sidecar>),
    /// Wait for the answer to an earlier send of the same sender.
    Answer(FirstAnswer),
    /// Call [`Admission::decided`] with the cluster's verdicts on these, each with its place.
    Cluster(Vec<(usize, Proposal)>),
}

struct Reading {
    at: ReadAt,
    accounts: AddressMap<Account>,
}

/// How far an admission has gone to make sure that no newer block would change a refusal.
#[derive(Clone, Copy)]
enum SecondLook {
    NotTaken,
    Found(BlockNumHash),
    Done,
}

/// A sender's account as a send is judged on it.
struct View {
    account: Account,
    at: ReadAt,
    /// Whether it is the pool's own copy, the history's, or neither.
    source: Source,
}

#[derive(PartialEq, Eq)]
enum Source {
    Reading,
    Pool,
    History,
}

/// The transactions of one request on their way into the pool.
pub(crate) struct Admission {
    origin: Origin,
    /// Whether its senders become local, whatever the pool's settings say.
    pub(crate) makes_local: bool,
    candidates: Vec<Result<Candidate, Rejected>>,
    placed: Vec<Placed>,
    /// How many of the candidates are to be placed for now.
    end: usize,
    reading: Option<Result<Reading, SourceError>>,
    reads: usize,
    second_look: SecondLook,
    /// A request waits for the nodes once, from the first time that it has to.
    deadline: Option<Time>,
    /// The nodes' pending nonces of the senders that have a gap here; zero where none answered.
    node_nonces: AddressMap<u64>,
    proposals: Vec<(usize, Proposal)>,
    /// Keep the sidecars on disk until the pool has a claim on them.
    pins: Vec<Pin>,
}

impl Admission {
    pub(crate) fn new(origin: Origin, candidates: Vec<Result<Candidate, Rejected>>) -> Self {
        Self {
            origin,
            makes_local: false,
            placed: Vec::with_capacity(candidates.len()),
            candidates,
            end: 0,
            reading: None,
            reads: 0,
            second_look: SecondLook::Done,
            deadline: None,
            node_nonces: AddressMap::default(),
            proposals: Vec::new(),
            pins: Vec::new(),
        }
    }

    /// Lets `count` more be placed. `may_lag` tells whether the chain may have blocks not yet heard of.
    pub(crate) fn allow(&mut self, count: usize, may_lag: bool) {
        self.end = self.candidates.len().min(self.end + count);
        (self.reading, self.reads) = (None, 0);
        // A mirrored transaction that is refused is seen again or seen mined, so it is worth no call.
        let looks = may_lag && self.origin == Origin::Rpc;
        self.second_look = if looks { SecondLook::NotTaken } else { SecondLook::Done };
    }

    /// The candidate at `place`, unless it has failed its checks.
    pub(crate) fn tx(&self, place: usize) -> Option<Arc<Tx>> {
        Some(self.candidates.get(place)?.as_ref().ok()?.tx.clone())
    }

    /// Gives a candidate its bumps and the client's demands, or fails it for them.
    pub(crate) fn set_terms(&mut self, place: usize, terms: Result<(Arc<Tx>, Demands), SendError>) {
        let Some(next) = self.candidates.get_mut(place) else { return };
        let Ok(candidate) = next else { return };
        match terms {
            Ok((tx, demands)) => (candidate.tx, candidate.demands) = (tx, Some(demands.into())),
            Err(error) => *next = Err(Rejected::of(candidate.tx.hash(), error)),
        }
    }

    pub(crate) fn has_blobs(&self) -> bool {
        self.rest().any(|tx| tx.has_blobs())
    }

    pub(crate) fn placed(&mut self) -> &mut [Placed] {
        &mut self.placed
    }

    pub(crate) fn into_placed(self) -> Vec<Placed> {
        self.placed
    }

    pub(crate) fn advance(&mut self, state: &mut State, conditions: &Conditions) -> Need {
        for _ in 0..ADMISSIONS_PER_LOCK {
            let next = self.candidates[..self.end].get(self.placed.len());
            // Whether blobs are worth verifying depends on what comes before them.
            let is_due = next.is_none_or(|next| next.as_ref().is_ok_and(|it| it.sidecar.is_some()));
            if is_due && !self.proposals.is_empty() {
                return Need::Cluster(std::mem::take(&mut self.proposals));
            }
            let placed = match next {
                None => return Need::Nothing,
                Some(Err(rejected)) => Placed::Done(Err(rejected.clone())),
                Some(Ok(Candidate { tx, demands, .. })) => {
                    let hash = tx.hash();
                    match self.place(tx.clone(), demands.clone(), state, conditions) {
                        Ok(placed) => placed,
                        Err(Stop::Needs(need)) => return need,
                        Err(Stop::Fails(error)) => Placed::Done(Err(Rejected::of(hash, error))),
                    }
                }
            };
            self.placed.push(placed);
        }
        Need::Pause
    }

    pub(crate) fn read(&mut self, reading: Result<(ReadAt, AddressMap<Account>), SourceError>) {
        self.reads += 1;
        self.reading = Some(reading.map(|(at, accounts)| Reading { at, accounts }));
    }

    pub(crate) fn saw_tip(&mut self, tip: Result<BlockNumHash, SourceError>) {
        self.second_look = tip.as_ref().map_or(SecondLook::Done, |tip| SecondLook::Found(*tip));
        self.reading = tip.err().map(Err).or(self.reading.take());
    }

    pub(crate) fn saw_node_nonce(&mut self, sender: Address, nonce: Option<u64>) {
        self.node_nonces.insert(sender, nonce.unwrap_or(0));
    }

    pub(crate) fn stored_blobs(&mut self, stored: Result<Pin, Rejected>) {
        match stored {
            Ok(pin) => self.pins.push(pin),
            Err(rejected) => self.placed.push(Placed::Done(Err(rejected))),
        }
    }

    /// Fails the next candidate, whose need cannot be met.
    pub(crate) fn give_up(&mut self, error: SendError) {
        let hash = self.rest().next().map(Tx::hash);
        self.placed.push(Placed::Done(Err(Rejected { hash, error })));
    }

    pub(crate) fn decided(&mut self, place: usize, placed: Placed) {
        self.placed[place] = placed;
    }

    fn place(
        &mut self,
        tx: Arc<Tx>,
        demands: Option<Arc<Demands>>,
        state: &mut State,
        conditions: &Conditions,
    ) -> Result<Placed, Stop> {
        let (hash, key, now) = (tx.hash(), tx.key(), conditions.now);
        if self.origin == Origin::Mirror && state.pool.pool().is_reserved(key) {
            return Err(Refusal::AlreadyKnown.into());
        }
        if let Some(answer) = state.reservations.answer_to(&tx) {
            return Ok(Placed::Waiting(hash, answer));
        }
        let is_pooled = state.pool.pool().by_hash(&hash).is_some();
        if let Some(error) = conditions.blocked.clone().filter(|_| !is_pooled) {
            return Err(Stop::Fails(error));
        }
        let View { account, at, source } = self.view_of(&tx, state)?;
        if source == Source::Reading {
            state.sync.observe(&mut state.pool, (key.sender, account), at, now);
        }

        let via = Via { origin: self.origin, makes_local: self.makes_local };
        let local = state.pool.will_be_local(&key.sender, via);
        let is_shared = conditions.is_clustered && local && self.origin == Origin::Rpc;
        if conditions.is_clustered && !local && demands.iter().any(|it| it.reference.is_some()) {
            return Err(Refusal::ReferenceNotLocal.into());
        }
        let tx = match rule(state, &tx, demands.as_deref(), account, local) {
            Ok(Ruling::Admit(labelled)) => labelled.unwrap_or(tx),
            Ok(Ruling::Repeat(first)) => return Ok(Placed::Done(Ok(first))),
            Ok(Ruling::Wait(answer)) => return Err(Stop::Needs(Need::Answer(answer))),
            Err(refusal) => {
                self.confirm((hash, key), &refusal, (&source, at), state)?;
                if is_shared { tx } else { return Err(refusal.into()) }
            }
        };
        let wait = self.wait(conditions);
        let follows_nodes = match &wait {
            Some(wait) if !is_pooled => self.follows_nodes(key, account, wait, state)?,
            _ => false,
        };
        let reserves = wait.is_some() && !is_shared && {
            let follows =
                state.pool.pool().last_reserved(&key.sender).is_some_and(|it| it + 1 == key.nonce);
            waits(&state.pool, &tx, account, follows || follows_nodes)
        };
        let is_behind_reserved = !reserves || state.pool.pool().is_reserved(key);
        if is_behind_reserved
            && !is_shared
            && !is_pooled
            && self.origin == Origin::Rpc
            && let Some(answer) = state.reservations.answer_before(key)
        {
            self.start_waiting(wait.as_ref());
            return Err(Stop::Needs(Need::Answer(answer)));
        }

        let has_unverified_blobs = self.next_sidecar().is_some();
        let adds = !is_shared && !reserves && !has_unverified_blobs;
        let is_new = state.pool.pool().account(&key.sender).is_none();
        let verdict = match adds {
            true => state.pool.add(tx.clone(), via, account, now),
            false => state.pool.check(&tx, via, account),
        };
        if let Err(refusal) = verdict {
            self.confirm((hash, key), &refusal, (&source, at), state)?;
            // Other replicas may have written what would change the verdict.
            if !is_shared || has_unverified_blobs {
                return Err(refusal.into());
            }
        }
        if let Some(sidecar) = self.next_sidecar_mut().and_then(Option::take) {
            return Err(Stop::Needs(Need::Blobs(tx, sidecar)));
        }

        let accepted =
            Accepted { saved: Saved { tx, origin: self.origin, local }, account, read_at: at };
        if is_shared {
            self.start_waiting(wait.as_ref());
            let is_current = state.sync.holds(&key.sender, at) && source == Source::Reading;
            let proposal = Proposal::add(
                accepted,
                is_current.then(|| state.sync.at_head().block),
                wait.is_some(),
                follows_nodes,
                demands,
            );
            self.proposals.push((self.placed.len(), proposal));
            return Ok(Placed::Proposed);
        }
        if let Some(wait) = wait.filter(|_| reserves) {
            self.start_waiting(Some(&wait));
            return Ok(Placed::Waiting(
                hash,
                state.reservations.reserve(&mut state.pool, accepted, wait),
            ));
        }
        if is_new {
            state.sync.joined(&mut state.pool, key.sender, at);
        }
        Ok(Placed::Done(Ok(hash)))
    }

    /// The account to judge `tx` on: as it was read, else the pool's copy, else in an outage the history's.
    fn view_of(&self, tx: &Tx, state: &State) -> Result<View, Stop> {
        let sender = tx.sender();
        let (reading, failure) = match &self.reading {
            Some(reading) => (reading.as_ref().ok(), reading.as_ref().err()),
            None => (None, None),
        };
        let usable = reading.filter(|it| {
            it.at.is_elsewhere() || state.sync.holds(&sender, it.at) || self.reads >= MAX_READS
        });
        let mut view =
            match (usable.and_then(|it| Some((*it.accounts.get(&sender)?, it.at))), failure) {
                (Some((account, at)), _) => View { account, at, source: Source::Reading },
                _ if let Some(account) = state.pool.pool().account(&sender)
                    && (failure.is_some() || !self.needs_read(&sender, state)) =>
                {
                    return Ok(View {
                        account,
                        at: state.sync.copy_read_at(&sender),
                        source: Source::Pool,
                    });
                }
                (_, Some(SourceError::Unavailable(_)))
                    if let Some(account) = state.pool.history().account(sender)
                        && self.origin == Origin::Rpc =>
                {
                    let used_at = state.pool.history().last_used(sender).and_then(|it| it.used_at);
                    let block = BlockNumHash::new(
                        used_at.unwrap_or(0).saturating_sub(1),
                        Default::default(),
                    );
                    View { account, at: ReadAt::elsewhere(block), source: Source::History }
                }
                (_, Some(failure)) => return Err(Stop::Fails(failure.clone().into())),
                (_, None) => {
                    let at = state.sync.catching_up().is_none().then(|| state.sync.at_head());
                    return Err(self.ask_for(|sender| self.needs_read(sender, state), at, state));
                }
            };
        if !state.sync.holds(&sender, view.at)
            && let Some(used) = state.pool.history().last_used(sender)
        {
            view.account.nonce = view.account.nonce.max(used.key.nonce + 1);
        }
        Ok(view)
    }

    fn needs_read(&self, sender: &Address, state: &State) -> bool {
        state.pool.pool().account(sender).is_none()
            || state.sync.catching_up().is_some()
            || (self.origin == Origin::Rpc && !state.sync.is_fresh(sender))
    }

    /// Passes if `refusal` stands whatever the chain may have done since the sender's account was read.
    fn confirm(
        &mut self,
        (hash, key): (TxHash, Key),
        refusal: &Refusal,
        (source, at): (&Source, ReadAt),
        state: &State,
    ) -> Result<(), Stop> {
        if !refusal.depends_on_account() {
            return Ok(());
        }
        if let Some(Err(failure)) = &self.reading {
            let history = state.pool.history();
            let is_settled = history
                .at(key)
                .any(|it| it.is_final(history.finalized()) || (it.hash == hash && it.is_mined()));
            // The funds may well be there: say that we cannot tell, not that they are missing.
            let is_guess = matches!(refusal, Refusal::InsufficientFunds(_))
                || (*source == Source::History && !is_settled);
            return if is_guess { Err(Stop::Fails(failure.clone().into())) } else { Ok(()) };
        }
        match self.second_look {
            SecondLook::NotTaken => Err(Stop::Needs(Need::Tip)),
            SecondLook::Found(tip)
                if *source != Source::Reading
                    || (at.block != tip && at.block.number <= tip.number) =>
            {
                self.second_look = SecondLook::Done;
                let head = state.sync.at_head();
                Err(self.ask_for(
                    |_| true,
                    (head.block.number >= tip.number).then_some(head),
                    state,
                ))
            }
            SecondLook::Found(_) | SecondLook::Done => Ok(()),
        }
    }

    /// Asks for all the `wanted` senders of the candidates that are left, so that one read serves them.
    fn ask_for(
        &self,
        wanted: impl Fn(&Address) -> bool,
        at: Option<ReadAt>,
        state: &State,
    ) -> Stop {
        let senders: Vec<_> = self.rest().map(Tx::sender).unique().filter(wanted).collect();
        let has_fallback = !matches!(self.second_look, SecondLook::Done)
            && senders.iter().all(|sender| state.pool.pool().account(sender).is_some());
        Stop::Needs(Need::Accounts { senders, at, has_fallback })
    }

    /// Whether the nodes hold the nonces before `key` that the pool lacks, as after sends that went elsewhere.
    fn follows_nodes(
        &mut self,
        key: Key,
        account: Account,
        wait: &Wait,
        state: &State,
    ) -> Result<bool, Stop> {
        let pool = state.pool.pool();
        let previous = self.candidates[..self.placed.len()].last().and_then(|it| it.as_ref().ok());
        let is_next = |nonce: u64| nonce.saturating_add(1) == key.nonce;
        if key.nonce <= pool.next_nonce(&key.sender).unwrap_or(0).max(account.nonce)
            || pool.last_reserved(&key.sender).is_some_and(is_next)
            || previous.is_some_and(|it| it.tx.sender() == key.sender && is_next(it.tx.nonce()))
        {
            return Ok(false);
        }
        if let Some(held_below) = self.node_nonces.get(&key.sender) {
            return Ok(key.nonce <= *held_below);
        }
        self.start_waiting(Some(wait));
        Err(Stop::Needs(Need::NodeNonce(key.sender, wait.deadline)))
    }

    /// The wait that a send would have if it were reserved now.
    fn wait(&self, Conditions { now, wait, .. }: &Conditions) -> Option<Wait> {
        let (longest, upstreams) = wait.as_ref().filter(|_| self.origin == Origin::Rpc)?;
        let deadline = self.deadline.unwrap_or(*now + *longest);
        (*now < deadline).then(|| Wait { upstreams: upstreams.clone(), deadline, is_shared: false })
    }

    fn start_waiting(&mut self, wait: Option<&Wait>) {
        self.deadline = self.deadline.or(wait.map(|wait| wait.deadline));
    }

    fn rest(&self) -> impl Iterator<Item = &Tx> {
        self.candidates[self.placed.len()..self.end].iter().flatten().map(|it| &*it.tx)
    }

    fn next_sidecar(&self) -> Option<&Sidecar> {
        self.candidates.get(self.placed.len())?.as_ref().ok()?.sidecar.as_deref()
    }

    fn next_sidecar_mut(&mut self) -> Option<&mut Option<Box<Sidecar>>> {
        Some(&mut self.candidates.get_mut(self.placed.len())?.as_mut().ok()?.sidecar)
    }
}

/// Why a candidate is not placed in the pool.
enum Stop {
    Needs(Need),
    Fails(SendError),
}

impl From<Refusal> for Stop {
    fn from(refusal: Refusal) -> Self {
        Self::Fails(refusal.into())
    }
}
