//! Writes proposals to etcd, many in one transaction, as the journal shares a sync.
//!
//! A round judges the waiting proposals against the pool as of the applied revision. Each sender's
//! verdicts hold only if nobody has written that sender since; if somebody has, they are judged again
//! once that write is applied. So refusals too are never made on an outdated pool.

use std::collections::VecDeque;

use alloy_primitives::map::{AddressMap, HashSet};
use etcd_client::{Compare, CompareOp, Txn, TxnOp, TxnOpResponse};
use pool_core::{Key, Refusal};
use pool_service::{ClusterDown, Judgement, Proposal, Replica, SendError, Verdict};
use tokio::sync::{Mutex, mpsc, oneshot};
use tokio::time::{Instant, sleep};

use crate::etcd::{Etcd, newest_revision};
use crate::keys::{Keys, encode};
use crate::link::{GRACE, Link, RETRY_DELAY};

/// etcd allows 128 operations on the way from a transaction's top to its innermost. Ours has one for each
/// sender and two for the clock, and inside each sender's, its writes and its guard.
const MAX_SENDERS: usize = 62;
const MAX_WRITES_PER_SENDER: usize = 63;
/// Bounds how long a round holds the pool's lock.
const MAX_PROPOSALS: usize = 512;
/// Under etcd's 1.5 MiB a request, with room for one largest transaction alone.
const MAX_BYTES: usize = 1 << 20;
/// Sends are bounded before they come here; this bounds those whose callers have hung up.
const QUEUE: usize = 4096;

struct Queued {
    proposal: Proposal,
    since: Instant,
    /// Set once it has been in a transaction that got no answer.
    doubt: Option<ClusterDown>,
    reply: oneshot::Sender<Result<Verdict, SendError>>,
}

impl Queued {
    fn answer(self, verdict: Result<Verdict, SendError>) {
        let verdict = match (self.doubt, verdict) {
            // What it finds in its way is its own earlier write.
            (Some(_), Ok(Verdict::Unneeded) | Err(SendError::Refused(Refusal::AlreadyKnown))) => {
                Ok(Verdict::Written)
            }
            (Some(cause), Err(_)) => Err(SendError::OutcomeUnknown(cause.to_string())),
            (_, verdict) => verdict,
        };
        // Its caller may have hung up.
        let _ = self.reply.send(verdict);
    }
}

pub(crate) struct Proposer {
    sender: mpsc::Sender<Queued>,
    queue: Mutex<mpsc::Receiver<Queued>>,
}

impl Proposer {
    pub(crate) fn new() -> Self {
        let (sender, queue) = mpsc::channel(QUEUE);
        Self { sender, queue: queue.into() }
    }

    pub(crate) async fn propose(
        &self,
        proposals: Vec<Proposal>,
    ) -> Vec<Result<Verdict, SendError>> {
        let mut replies = Vec::with_capacity(proposals.len());
        for proposal in proposals {
            let (reply, verdict) = oneshot::channel();
            // The queue lives as long as `self`.
            let _ = self
                .sender
                .send(Queued { proposal, since: Instant::now(), doubt: None, reply })
                .await;
            replies.push(verdict);
        }
        let mut verdicts = Vec::with_capacity(replies.len());
        for reply in replies {
            let stopped = |_| Err(SendError::OutcomeUnknown("the service is stopping".into()));
            verdicts.push(reply.await.unwrap_or_else(stopped));
        }
        verdicts
    }

    pub(crate) async fn run<T>(&self, link: &Link, replica: &Replica) -> T {
        let (mut queue, mut waiting) = (self.queue.lock().await, VecDeque::new());
        loop {
            if waiting.is_empty() {
                waiting.extend(queue.recv().await);
            }
            let room = QUEUE.saturating_sub(waiting.len());
            waiting.extend(std::iter::from_fn(|| queue.try_recv().ok()).take(room));
            let etcd = match link.connection().await {
                Ok(etcd) => etcd,
                Err(down) => {
                    waiting.drain(..).for_each(|queued| queued.answer(Err(down.clone().into())));
                    continue;
                }
            };
            if let Err(down) = round(link, replica, &etcd, &mut waiting).await {
                while let Some(late) = waiting.pop_front_if(|it| it.since.elapsed() > 2 * GRACE) {
                    late.answer(Err(down.clone().into()));
                }
                sleep(RETRY_DELAY).await;
            }
        }
    }
}

/// Answers the first proposals, or puts them back to be judged again.
async fn round(
    link: &Link,
    replica: &Replica,
    etcd: &Etcd,
    waiting: &mut VecDeque<Queued>,
) -> Result<(), ClusterDown> {
    let (round, places) = take_round(waiting);
    // Read first: the pool is then at this revision or beyond it, and never behind.
    let revision = link.applied();
    let judgements = replica.judge(round.iter().map(|queued| &queued.proposal));
    let mut senders: Vec<SenderWrites> =
        std::iter::repeat_with(Default::default).take(places.len()).collect();
    for (Queued { proposal, .. }, judgement) in round.iter().zip(&judgements) {
        senders[places[&proposal.tx().sender()]].add(
            link.keys(),
            proposal,
            judgement.as_ref().ok(),
            revision,
        );
    }
    let started = Instant::now();
    let outcome = commit(link, etcd, senders, revision).await;
    metrics::histogram!("txpool_cluster_commit_seconds").record(started.elapsed());

    let mut again = Vec::new();
    for (mut queued, judgement) in round.into_iter().zip(judgements) {
        match (&outcome, &judgement) {
            (Ok(held), _) if held.get(places[&queued.proposal.tx().sender()]) == Some(&true) => {
                queued.answer(judgement.map(|it| it.verdict()).map_err(Into::into));
                continue;
            }
            (Err(down), Ok(Judgement::Entry(_) | Judgement::Reservation(_))) => {
                queued.doubt = Some(down.clone())
            }
            _ => {}
        }
        again.push(queued);
    }
    again.into_iter().rev().for_each(|queued| waiting.push_front(queued));
    outcome.map(drop)
}

/// What a round writes for one sender, and on what conditions besides its guard.
#[derive(Default)]
struct SenderWrites {
    guard: String,
    conditions: Vec<Compare>,
    writes: Vec<TxnOp>,
}

impl SenderWrites {
    fn add(
        &mut self,
        keys: &Keys,
        proposal: &Proposal,
        judgement: Option<&Judgement>,
        revision: i64,
    ) {
        let key = proposal.tx().key();
        self.guard = keys.guard(key.sender);
        match judgement {
            Some(Judgement::Entry(entry)) => {
                self.writes.push(TxnOp::put(keys.entry(key), encode(entry), None));
                self.writes.extend(
                    proposal.ends_reservation().then(|| TxnOp::delete(keys.reservation(key), None)),
                );
            }
            Some(Judgement::Reservation(it)) => {
                self.writes.push(TxnOp::put(keys.reservation(key), encode(it), None))
            }
            Some(Judgement::Nothing(_)) | None => return,
        }
        if proposal.ends_reservation() {
            // Deletions are not watched, and the guard may be deleted before a refusal is. So the
            // reservation itself must still be there, as this replica knows it.
            self.conditions.extend([
                Compare::version(keys.reservation(key), CompareOp::Greater, 0),
                Compare::mod_revision(keys.reservation(key), CompareOp::Less, revision + 1),
            ]);
        }
    }

    fn into_operation(mut self, revision: i64) -> TxnOp {
        self.conditions.push(Compare::mod_revision(&*self.guard, CompareOp::Less, revision + 1));
        if !self.writes.is_empty() {
            self.writes.push(TxnOp::put(self.guard, "", None));
        }
        TxnOp::txn(Txn::new().when(self.conditions).and_then(self.writes))
    }
}

/// Returns, for each sender, whether its verdicts held. By then they are applied here.
async fn commit(
    link: &Link,
    etcd: &Etcd,
    senders: Vec<SenderWrites>,
    revision: i64,
) -> Result<Vec<bool>, ClusterDown> {
    // Refusals write nothing, so that a sender without funds cannot fill etcd's history.
    let tick = senders.iter().any(|it| !it.writes.is_empty()).then(|| link.keys().tick());
    let each = senders.into_iter().map(|it| it.into_operation(revision));
    let operations: Vec<_> =
        each.chain(tick).chain([TxnOp::get(link.keys().clock(), None)]).collect();
    let reply = etcd.txn(Txn::new().and_then(operations)).await?;
    link.reach(newest_revision(&reply), GRACE).await?;
    let held = reply.op_responses().into_iter().filter_map(|reply| match reply {
        TxnOpResponse::Txn(sender) => Some(sender.succeeded()),
        _ => None,
    });
    Ok(held.collect())
}

/// As many of the first proposals as fit one transaction, and a place in it for each sender.
fn take_round(waiting: &mut VecDeque<Queued>) -> (Vec<Queued>, AddressMap<usize>) {
    let (mut round, mut places) = (Vec::new(), AddressMap::default());
    let (mut counts, mut keys, mut bytes) = ([0; MAX_SENDERS], HashSet::<Key>::default(), 0);
    while let Some(queued) = waiting.pop_front_if(|Queued { proposal, .. }| {
        let (tx, writes) = (proposal.tx(), 1 + usize::from(proposal.ends_reservation()));
        let place = places.get(&tx.sender()).copied().unwrap_or(places.len());
        bytes += proposal.size();
        // etcd refuses a transaction that writes a key twice.
        let fits = counts.get(place).is_some_and(|count| count + writes <= MAX_WRITES_PER_SENDER)
            && (round.is_empty() || bytes <= MAX_BYTES)
            && round.len() < MAX_PROPOSALS
            && keys.insert(tx.key());
        if fits {
            places.insert(tx.sender(), place);
            counts[place] += writes;
        }
        fits
    }) {
        round.push(queued);
    }
    (round, places)
}
