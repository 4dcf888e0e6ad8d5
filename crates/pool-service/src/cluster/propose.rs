//! Writes sends and removals to etcd, many in one transaction, as the journal shares a sync.
//!
//! A round judges the waiting proposals against the pool as of the applied revision. Each sender's
//! verdicts hold only if nobody has written that sender since; if somebody has, they are judged
//! again once that write is applied. So refusals too are never made on an outdated pool.

use std::collections::VecDeque;
use std::sync::Arc;

use alloy_primitives::TxHash;
use alloy_primitives::map::{AddressMap, HashSet};
use etcd_client::{Compare, CompareOp, Txn, TxnOp, TxnOpResponse};
use pool_core::{Key, Origin, Refusal, Saved, Trial, Tx};
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep};

use super::entry::{Entry, Holder, Pooled, encode};
use super::{Cluster, Etcd, GRACE, QUEUE, RETRY_DELAY};
use crate::journal::Stored;
use crate::sharing::{Basis, ClusterDown};
use crate::state::State;
use crate::{SendError, Service};

/// etcd allows 128 operations on the way from a transaction's top to its innermost. Ours has one for
/// each sender and two for the clock, and inside each sender's, its entries and its guard.
const MAX_SENDERS: usize = 62;
const MAX_PER_SENDER: usize = 63;
/// Bounds how long a round holds the pool's lock.
const MAX_PROPOSALS: usize = 512;
/// Under etcd's 1.5 MiB a request, with room for one largest transaction alone.
const MAX_BYTES: usize = 1 << 20;

enum Order {
    Add(Basis),
    /// Writes what is pooled here and absent there.
    Share,
    Remove,
}

/// Whether there was anything to do, or why it was not done.
type Verdict = Result<bool, SendError>;

pub(super) struct Proposal {
    order: Order,
    tx: Arc<Tx>,
    with_blobs: Option<Vec<u8>>,
    made: Instant,
    /// Set once it has been in a transaction that got no answer.
    doubt: Option<ClusterDown>,
    reply: oneshot::Sender<Verdict>,
}

impl Proposal {
    fn answer(self, verdict: Verdict) {
        let verdict = match (self.doubt, verdict) {
            (None, verdict) => verdict,
            (Some(_), Ok(_) | Err(SendError::Refused(Refusal::AlreadyKnown))) => Ok(true),
            (Some(cause), Err(_)) => Err(SendError::OutcomeUnknown(cause.to_string())),
        };
        // Its caller may have hung up.
        let _ = self.reply.send(verdict);
    }
}

/// A proposal, and the entry that it comes to.
type Judged = (Proposal, Result<Option<Entry>, Refusal>);

impl Cluster {
    /// Admits `sends` in order, on every replica.
    pub(crate) async fn add(
        &self,
        service: &Arc<Service>,
        sends: Vec<(Arc<Tx>, Basis)>,
    ) -> Vec<Result<(), SendError>> {
        let mut replies = Vec::with_capacity(sends.len());
        for (tx, basis) in sends {
            replies.push(self.propose_whole(service, Order::Add(basis), tx).await);
        }
        settle(replies).await.into_iter().map(|verdict| verdict.map(drop)).collect()
    }

    /// Removes `txs` on every replica, and returns the hashes of those that were still pooled.
    pub(crate) async fn remove(&self, txs: Vec<Arc<Tx>>) -> Result<Vec<TxHash>, ClusterDown> {
        let mut replies = Vec::with_capacity(txs.len());
        for tx in &txs {
            replies.push(Ok(self.propose(Order::Remove, tx.clone(), None).await));
        }
        let done = all_done(settle(replies).await)?;
        Ok(txs.iter().zip(done).filter(|(_, done)| *done).map(|(tx, _)| tx.hash()).collect())
    }

    pub(super) async fn share(
        &self,
        service: &Arc<Service>,
        txs: &[Arc<Tx>],
    ) -> Result<(), ClusterDown> {
        let mut replies = Vec::with_capacity(txs.len());
        for tx in txs {
            replies.push(self.propose_whole(service, Order::Share, tx.clone()).await);
        }
        all_done(settle(replies).await).map(drop)
    }

    async fn propose_whole(&self, service: &Arc<Service>, order: Order, tx: Arc<Tx>) -> Reply {
        let mut with_blobs = None;
        if tx.has_blobs() {
            let unreadable =
                |error: std::io::Error| SendError::BlobStoreDown(error.kind().to_string());
            with_blobs = Some(service.network_form(&tx).await.map_err(unreadable)?);
        }
        Ok(self.propose(order, tx, with_blobs).await)
    }

    async fn propose(
        &self,
        order: Order,
        tx: Arc<Tx>,
        with_blobs: Option<Vec<u8>>,
    ) -> oneshot::Receiver<Verdict> {
        let (reply, verdict) = oneshot::channel();
        let proposal = Proposal { order, tx, with_blobs, made: Instant::now(), doubt: None, reply };
        // The queue lives as long as `self`.
        let _ = self.proposals.send(proposal).await;
        verdict
    }

    pub(super) async fn commit_proposals<T>(&self, service: &Service) -> T {
        let (mut queue, mut waiting) = (self.queue.lock().await, VecDeque::new());
        loop {
            if waiting.is_empty() {
                waiting.extend(queue.recv().await);
            }
            let room = QUEUE.saturating_sub(waiting.len());
            waiting.extend(std::iter::from_fn(|| queue.try_recv().ok()).take(room));
            let etcd = match self.connection().await {
                Ok(etcd) => etcd,
                Err(down) => {
                    waiting
                        .drain(..)
                        .for_each(|proposal| proposal.answer(Err(down.clone().into())));
                    continue;
                }
            };
            if let Err(down) = self.round(service, &etcd, &mut waiting).await {
                while let Some(late) = waiting.pop_front_if(|it| it.made.elapsed() > 2 * GRACE) {
                    late.answer(Err(down.clone().into()));
                }
                sleep(RETRY_DELAY).await;
            }
        }
    }

    /// Answers those of the first proposals that can be, and leaves the others where they were.
    async fn round(
        &self,
        service: &Service,
        etcd: &Etcd,
        waiting: &mut VecDeque<Proposal>,
    ) -> Result<(), ClusterDown> {
        let (proposals, places) = take_round(waiting);
        // Read first: the pool is then at this revision or beyond it, and never behind.
        let revision = *self.applied.borrow();
        let judged: Vec<Judged> = {
            let state = service.state.lock();
            let mut trial = state.pool.trial();
            proposals
                .into_iter()
                .map(|it| {
                    let entry = state.judge(&mut trial, &it);
                    (it, entry)
                })
                .collect()
        };
        let started = Instant::now();
        let outcome = self.commit(etcd, &judged, &places, revision).await;
        metrics::histogram!("txpool_cluster_commit_seconds").record(started.elapsed());

        let mut again = Vec::new();
        for (mut proposal, entry) in judged {
            match &outcome {
                Ok(held) if held.get(places[&proposal.tx.sender()]) == Some(&true) => {
                    proposal.answer(entry.map(|entry| entry.is_some()).map_err(Into::into));
                    continue;
                }
                Err(down) if matches!(entry, Ok(Some(_))) => proposal.doubt = Some(down.clone()),
                _ => {}
            }
            again.push(proposal);
        }
        again.into_iter().rev().for_each(|proposal| waiting.push_front(proposal));
        outcome.map(drop)
    }

    /// Returns, for each sender's place, whether its verdicts held. By then they are applied here.
    async fn commit(
        &self,
        etcd: &Etcd,
        judged: &[Judged],
        places: &AddressMap<usize>,
        revision: i64,
    ) -> Result<Vec<bool>, ClusterDown> {
        let mut senders = vec![(String::new(), Vec::new()); places.len()];
        places.iter().for_each(|(sender, place)| senders[*place].0 = self.keys.guard(*sender));
        for (Proposal { tx, .. }, entry) in judged {
            if let Ok(Some(entry)) = entry {
                let put = TxnOp::put(self.keys.entry(tx.key()), encode(entry), None);
                senders[places[&tx.sender()]].1.push(put);
            }
        }
        let (clock, writes) =
            (self.keys.of("clock"), senders.iter().any(|(_, puts)| !puts.is_empty()));
        let each = senders.into_iter().map(|(guard, mut puts)| {
            let unchanged = Compare::mod_revision(&*guard, CompareOp::Less, revision + 1);
            if !puts.is_empty() {
                puts.push(TxnOp::put(guard, "", None));
            }
            TxnOp::txn(Txn::new().when([unchanged]).and_then(puts))
        });
        // Refusals write nothing, so that a sender without funds cannot fill etcd's history.
        let tick = writes.then(|| TxnOp::put(&*clock, "", None));
        let operations: Vec<_> = each.chain(tick).chain([TxnOp::get(&*clock, None)]).collect();

        let (mut held, mut newest) = (Vec::new(), 0);
        for reply in etcd.txn(Txn::new().and_then(operations)).await?.op_responses() {
            match reply {
                TxnOpResponse::Txn(sender) => held.push(sender.succeeded()),
                TxnOpResponse::Get(clock) => {
                    newest = clock.kvs().first().map_or(0, |kv| kv.mod_revision())
                }
                TxnOpResponse::Put(_) | TxnOpResponse::Delete(_) => {}
            }
        }
        self.reach(newest).await.map(|()| held)
    }
}

type Reply = Result<oneshot::Receiver<Verdict>, SendError>;

async fn settle(replies: Vec<Reply>) -> Vec<Verdict> {
    let mut verdicts = Vec::with_capacity(replies.len());
    for reply in replies {
        let stopped = |_| Err(SendError::OutcomeUnknown("the service is stopping".into()));
        verdicts.push(match reply {
            Ok(verdict) => verdict.await.unwrap_or_else(stopped),
            Err(error) => Err(error),
        });
    }
    verdicts
}

/// For orders that the pool's rules cannot refuse.
fn all_done(verdicts: Vec<Verdict>) -> Result<Vec<bool>, ClusterDown> {
    verdicts.into_iter().collect::<Result<_, _>>().map_err(|error| match error {
        SendError::ClusterUnavailable(down) => down,
        _ => ClusterDown::too_slow(),
    })
}

/// As many of the first proposals as fit one transaction, and a place in it for each sender.
fn take_round(waiting: &mut VecDeque<Proposal>) -> (Vec<Proposal>, AddressMap<usize>) {
    let (mut round, mut places) = (Vec::new(), AddressMap::default());
    let (mut counts, mut keys, mut bytes) = ([0; MAX_SENDERS], HashSet::<Key>::default(), 0);
    while let Some(proposal) = waiting.pop_front_if(|Proposal { tx, with_blobs, .. }| {
        let place = places.get(&tx.sender()).copied().unwrap_or(places.len());
        bytes += tx.size() + with_blobs.as_ref().map_or(0, Vec::len);
        // etcd refuses a transaction that writes a key twice.
        let fits = counts.get(place).is_some_and(|count| *count < MAX_PER_SENDER)
            && (round.is_empty() || bytes <= MAX_BYTES)
            && round.len() < MAX_PROPOSALS
            && keys.insert(tx.key());
        if fits {
            places.insert(tx.sender(), place);
            counts[place] += 1;
        }
        fits
    }) {
        round.push(proposal);
    }
    (round, places)
}

impl State {
    fn judge(&self, trial: &mut Trial<'_>, proposal: &Proposal) -> Result<Option<Entry>, Refusal> {
        let (tx, sender) = (&proposal.tx, proposal.tx.sender());
        let pooled = |basis, next_nonce| {
            let stored = Stored(Saved { tx: tx.clone(), origin: Origin::Rpc, local: true });
            let with_blobs = proposal.with_blobs.clone();
            Holder::Pooled(Box::new(Pooled { stored, with_blobs, basis, next_nonce }))
        };
        let own = self
            .pool
            .sender(sender)
            .filter(|own| own.local && self.pool.by_hash(&tx.hash()).is_some());
        let holder = match (&proposal.order, own) {
            (Order::Add(basis), _) => pooled(*basis, trial.add(tx.clone(), basis.account)?),
            (Order::Share, Some(own)) => {
                let height = self.pool.head().number;
                pooled(Basis { account: own.account, height, read_at: None }, own.next_nonce)
            }
            (Order::Remove, Some(_)) => Holder::Removed(tx.hash()),
            (Order::Share | Order::Remove, None) => return Ok(None),
        };
        let held = self.pool.get(tx.key()).map(|(saved, _)| saved.tx.hash());
        let earlier = self.ledger.at(tx.key()).map(|fate| fate.hash).chain(held);
        Ok(Some(Entry { replaced: earlier.filter(|hash| *hash != tx.hash()).collect(), holder }))
    }
}
