//! The way of a send: decode, check and recover outside the lock and on all cores; give the admission
//! what it needs; wait for the nodes' first answers, and for the sync.
//!
//! Each step under the lock leaves its work in the outbox or with the relay, so a caller that hangs up
//! at any point leaves either nothing or a whole send.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use alloy_eips::eip2718::EIP7702_TX_TYPE_ID;
use alloy_primitives::Address;
use alloy_primitives::map::AddressMap;
use pool_core::{Account, Origin, Refusal, Rules, Signed, Tx};
use rayon::prelude::*;
use state_adapter::{Priority, SourceError};
use tokio::sync::SemaphorePermit;
use tokio::time::timeout;

use crate::admission::{Admission, Candidate, Conditions, Need, Placed, SendResult};
use crate::chain_sync::ReadAt;
use crate::cluster::{Cluster, Proposal, Verdict};
use crate::context::{Context, unix_time};
use crate::error::{Rejected, SendError};
use crate::journal::Ticket;
use crate::reservations::FirstAnswer;
use crate::retries::recognize_mined;

/// Transactions of up to this size in all are checked where they are: a hand-off would cost more.
const INLINE_SIZE: usize = 16 << 10;
const INLINE_COUNT: usize = 3;
/// How long a batch may wait for the batches behind it to share its sync, and for how many bytes.
const BATCH_DEFERRAL: Duration = Duration::from_millis(20);
const FULL_COMMIT: usize = 512 << 10;
/// How long a send waits for the pool to apply a head that has been seen.
const HEAD_WAIT: Duration = Duration::from_secs(3);
/// How long a send waits for an account of which the pool has a copy.
const OPTIONAL_READ: Duration = Duration::from_secs(1);
/// How long past `--relay.wait` a send waits for etcd to settle its reservation.
const SETTLING_TIME: Duration = Duration::from_secs(12);

/// Raw transactions from one request, checked and recovered. They are admitted in order, in as many
/// steps as the caller likes, and share one sync and one wait for the nodes.
pub struct Sends<'a> {
    context: &'a Context,
    admission: Admission,
    /// The commit that covers what was admitted or reserved.
    ticket: Ticket,
    has_waited_for_nodes: bool,
    never_called_mined: Vec<usize>,
    started: Instant,
    places: Option<SemaphorePermit<'a>>,
}

impl<'a> Sends<'a> {
    /// Does all the work on a client's raw transactions that needs neither an account nor the lock.
    pub(crate) async fn check(context: &'a Arc<Context>, raws: Vec<Vec<u8>>) -> Self {
        let started = Instant::now();
        let mut places = context.send_permits().try_acquire_many(raws.len() as u32).ok();
        let busy = |_| Err(Rejected { hash: None, error: SendError::Busy });
        let candidates: Vec<_> = match places {
            Some(_) => check_all(context, raws).await,
            None => raws.iter().map(busy).collect(),
        };
        let refused = candidates.iter().filter(|candidate| candidate.is_err()).count();
        drop(places.as_mut().map(|places| places.split(refused)));
        let (admission, ticket) = (Admission::new(Origin::Rpc, candidates), Ticket::default());
        Self {
            context,
            admission,
            ticket,
            has_waited_for_nodes: false,
            never_called_mined: Vec::new(),
            started,
            places,
        }
    }

    pub(crate) const fn admission_mut(&mut self) -> &mut Admission {
        &mut self.admission
    }

    /// Keeps the send at `place` from being told that it was mined, which its sender would take for success.
    pub(crate) fn never_call_mined(&mut self, place: usize) {
        self.never_called_mined.push(place);
    }

    /// Makes reads of events wait for those of what has been admitted, though it is not yet answered.
    pub fn show_in_events(&self) {
        self.context.owe_events();
    }

    /// Stops counting against the limit on sends under way. Call it before waiting for anything else, or
    /// a few slow batches would shut out every sender.
    pub fn release_places(&mut self) {
        self.places = None;
    }

    /// Sets whether their senders become local even under `--txpool.nolocals`.
    pub fn making_local(mut self, makes_local: bool) -> Self {
        self.admission.makes_local = makes_local;
        self
    }

    /// Admits the next `count`. Reads show them from here on.
    pub async fn admit(&mut self, count: usize) {
        let first = self.admission.placed().len();
        self.ticket = admit(self.context, &mut self.admission, count).await;
        for placed in &mut self.admission.placed()[first..] {
            if let Placed::Waiting(hash, answer) = placed {
                self.has_waited_for_nodes = true;
                let verdict = wait_for(self.context, answer).await;
                *placed = Placed::Done(
                    verdict.map(|()| *hash).map_err(|error| Rejected::of(*hash, error)),
                );
            }
        }
    }

    /// Admits and finishes a request of one transaction.
    pub(crate) async fn send_one(mut self) -> SendResult {
        self.admit(1).await;
        self.finish().await.swap_remove(0)
    }

    /// The results of those that were admitted or refused. A hash comes only once a sync covers it.
    pub async fn finish(self) -> Vec<SendResult> {
        let results = self.admission.into_placed().into_iter().map(|placed| match placed {
            Placed::Done(result) => result,
            Placed::Waiting(..) | Placed::Proposed => Err(Rejected {
                hash: None,
                error: SendError::OutcomeUnknown("it was cut short".into()),
            }),
        });
        let mut results: Vec<_> = results.collect();
        recognize_mined(self.context, &mut results, &self.never_called_mined).await;
        // Wallets take `already known` for success, and the nodes' refusal must outlast a crash too.
        let promised = |result: &SendResult| match result {
            Ok(hash) => Some(*hash),
            Err(Rejected {
                hash,
                error: SendError::Refused(Refusal::AlreadyKnown) | SendError::UpstreamRefused(_),
            }) => *hash,
            Err(_) => None,
        };
        let is_withdrawn = |result: &SendResult| {
            matches!(result, Err(Rejected { error: SendError::UpstreamRefused(_), .. }))
        };
        let synced = if !results.iter().any(|result| promised(result).is_some()) {
            Ok(())
        } else if self.context.cluster().is_some() || results.iter().any(is_withdrawn) {
            self.context.committed().await
        } else {
            // A start pools what was reserved, so the nodes' acceptance needs no second sync.
            if self.has_waited_for_nodes {
                self.context.owe_events();
            }
            self.context.journal().committed(self.ticket).await
        };
        if let Err(down) = synced {
            for result in &mut results {
                if let Some(hash) = promised(result) {
                    *result = Err(Rejected::of(hash, SendError::OutcomeUnknown(down.to_string())));
                }
            }
        }
        for rejected in results.iter().filter_map(|result| result.as_ref().err()) {
            metrics::counter!("txpool_refusals_total", "reason" => rejected.error.reason())
                .increment(1);
        }
        self.context.send_seconds().record(self.started.elapsed());
        results
    }
}

/// Takes transactions that were seen in an upstream's pool. What is refused is passed over.
pub(crate) async fn admit_mirrored(context: &Context, seen: Vec<Signed>) {
    let (rules, received_at, count) = (context.head().rules, unix_time(), seen.len());
    let candidates = on_all_cores(seen, move |signed| {
        let hash = *signed.tx_hash();
        let tx = rules.validate(signed).map_err(|refusal| Rejected::of(hash, refusal))?;
        Ok(Candidate::new(tx.received(received_at), None))
    });
    let mut admission = Admission::new(Origin::Mirror, candidates.await);
    admit(context, &mut admission, count).await;
    let taken = admission.placed().iter().filter(|it| matches!(it, Placed::Done(Ok(_)))).count();
    metrics::counter!("txpool_mirrored_total").increment(taken as u64);
}

/// Drives `admission` until `count` more are placed. Returns the commit that covers them.
async fn admit(context: &Context, admission: &mut Admission, count: usize) -> Ticket {
    admission.allow(count, context.has_upstreams());
    if context.cluster().is_some() && admission.has_blobs() {
        // A send with blobs is refused without asking etcd, so the pool must be up to date. If it cannot
        // be, no send is accepted either.
        let _ = context.read_barrier().await;
    }
    loop {
        let mut conditions = Conditions {
            now: context.now(),
            blocked: context.journal().health().err().map(SendError::from),
            wait: context.awaited_upstreams().map(|names| (context.config().relay_wait, names)),
            is_clustered: context.cluster().is_some(),
        };
        let (need, ticket) = context.write_deferred(|state| {
            let is_busy = state.pool.outbox().arrived_bytes() > context.config().max_unsynced_bytes;
            conditions.blocked = conditions.blocked.take().or(is_busy.then_some(SendError::Busy));
            let (need, outbox) = (admission.advance(state, &conditions), state.pool.outbox());
            // Waiting only while most of the work is still to come leaves the cores busy during the sync.
            let to_come = context.bytes_in_checks().load(Relaxed).min(FULL_COMMIT);
            let waits = count > INLINE_COUNT && outbox.arrived_bytes() < to_come;
            ((need, outbox.ticket()), if waits { BATCH_DEFERRAL } else { Duration::ZERO })
        });
        match need {
            Need::Nothing => return ticket,
            Need::Pause => {}
            // Boxed, so that the common send moves little memory.
            need => Box::pin(supply(context, admission, need)).await,
        }
    }
}

async fn supply(context: &Context, admission: &mut Admission, need: Need) {
    match need {
        Need::Nothing | Need::Pause => {}
        Need::Accounts { senders, at, has_fallback } => {
            let patience = if has_fallback { OPTIONAL_READ } else { Duration::MAX };
            let late = |_| Err(SourceError::Unavailable("it does not answer in time".into()));
            admission.read(
                timeout(patience, read_accounts(context, senders, at)).await.unwrap_or_else(late),
            );
        }
        Need::Tip => {
            let tip = context.source().look_for_tip().await;
            if let Ok(tip) = &tip {
                let applied = context
                    .wait_until(|at| at.catching_up.is_some() || at.head.number >= tip.number);
                let _ = timeout(HEAD_WAIT, applied).await;
            }
            admission.saw_tip(tip);
        }
        Need::NodeNonce(sender, deadline) => {
            let at = context.read(|state| state.sync.at_head().block);
            let nonce = tokio::select! {
                biased;
                nonce = context.source().pending_nonce(sender, at) => nonce,
                () = context.sleep_until(Some(deadline)) => None,
            };
            admission.saw_node_nonce(sender, nonce);
        }
        Need::Blobs(tx, sidecar) => {
            let (hash, rules) = (tx.hash(), context.head().rules);
            let stored = match context.blobs().clone().verify_and_keep(tx, *sidecar, rules).await {
                Ok(stored) => {
                    stored.map_err(|error| SendError::BlobStoreDown(error.kind().to_string()))
                }
                Err(refusal) => Err(refusal.into()),
            };
            admission.stored_blobs(stored.map_err(|error| Rejected::of(hash, error)));
        }
        Need::Answer(answer) => {
            if let Err(SendError::OutcomeUnknown(_)) = wait_for(context, &answer).await {
                admission.give_up(SendError::Busy);
            }
        }
        Need::Cluster(proposals) => {
            if let Some(cluster) = context.cluster() {
                propose(context, cluster, admission, proposals).await;
            }
        }
    }
}

/// Reads `senders` `at` a block of the pool's, or with `None` at the nodes' tip.
async fn read_accounts(
    context: &Context,
    senders: Vec<Address>,
    at: Option<ReadAt>,
) -> Result<(ReadAt, AddressMap<Account>), SourceError> {
    let at = at.or_else(|| context.source().tip().map(ReadAt::elsewhere));
    let at = at.ok_or_else(|| SourceError::Unavailable("no upstream has told its head".into()))?;
    let accounts = context.source().accounts(&senders, at.block, Priority::Sheddable).await?;
    Ok((at, senders.into_iter().zip(accounts).collect()))
}

async fn wait_for(context: &Context, answer: &FirstAnswer) -> Result<(), SendError> {
    if let Some(verdict) = answer.get() {
        return verdict.clone();
    }
    let verdict = timeout(context.config().relay_wait + SETTLING_TIME, answer.wait()).await;
    verdict
        .cloned()
        .unwrap_or_else(|_| Err(SendError::OutcomeUnknown("etcd does not answer in time".into())))
}

/// Has the cluster decide on `proposals`. One that comes behind another's reservation waits for its end.
async fn propose(
    context: &Context,
    cluster: &dyn Cluster,
    admission: &mut Admission,
    mut proposals: Vec<(usize, Proposal)>,
) {
    while !proposals.is_empty() {
        let mut whole = Vec::with_capacity(proposals.len());
        for (place, proposal) in proposals.drain(..) {
            let hash = proposal.tx().hash();
            match context.with_blobs(proposal).await {
                Ok(proposal) => whole.push((place, proposal)),
                Err(error) => {
                    admission.decided(place, Placed::Done(Err(Rejected::of(hash, error))))
                }
            }
        }
        let verdicts = cluster.propose(whole.iter().map(|(_, it)| it.clone()).collect()).await;
        let mut blocking = Vec::new();
        context.read(|state| {
            let is_acknowledged = |tx: &Tx| {
                let held = state.pool.pool().get(tx.key());
                held.is_some_and(|(it, _)| it.tx.hash() == tx.hash() && it.origin == Origin::Rpc)
            };
            for ((place, proposal), verdict) in whole.into_iter().zip(verdicts) {
                let tx: &Tx = proposal.tx();
                let verdict = match (verdict, state.reservations.answer_to(tx)) {
                    (Ok(Verdict::Blocked), _) => {
                        blocking.extend(state.reservations.answer_before(tx.key()));
                        proposals.push((place, proposal));
                        continue;
                    }
                    (Ok(Verdict::Repeat(first)), _) => {
                        admission.decided(place, Placed::Done(Ok(first)));
                        continue;
                    }
                    (Ok(_), Some(answer)) => {
                        admission.decided(place, Placed::Waiting(tx.hash(), answer));
                        continue;
                    }
                    (Ok(Verdict::Written), None) => Ok(()),
                    (Ok(_), None) if state.pool.has_seen(&tx.hash()) => Ok(()),
                    (Ok(_), None) => Err(state.reservations.refusal_of(&tx.hash()).map_or_else(
                        || SendError::OutcomeUnknown("its reservation has ended unseen".into()),
                        SendError::UpstreamRefused,
                    )),
                    (Err(SendError::ClusterUnavailable(_)), _) if is_acknowledged(tx) => {
                        Err(Refusal::AlreadyKnown.into())
                    }
                    (Err(error), _) => Err(error),
                };
                let result =
                    verdict.map(|()| tx.hash()).map_err(|error| Rejected::of(tx.hash(), error));
                admission.decided(place, Placed::Done(result));
            }
        });
        for answer in &blocking {
            let _ = wait_for(context, answer).await;
        }
    }
}

async fn check_all(context: &Arc<Context>, raws: Vec<Vec<u8>>) -> Vec<Result<Candidate, Rejected>> {
    context.wait_for_first_head().await;
    let (rules, received_at) = (context.head().rules, unix_time());
    let size = raws.iter().map(Vec::len).sum();
    // Each authorization is one more signature to recover.
    let may_authorize = raws.iter().any(|raw| raw.first() == Some(&EIP7702_TX_TYPE_ID));
    if raws.len() <= INLINE_COUNT && size <= INLINE_SIZE && !may_authorize {
        return raws.iter().map(|raw| check(context, raw, &rules, received_at)).collect();
    }
    context.bytes_in_checks().fetch_add(size, Relaxed);
    let context = context.clone();
    let check = move |raw: Vec<u8>| {
        let checked = check(&context, &raw, &rules, received_at);
        context.bytes_in_checks().fetch_sub(raw.len(), Relaxed);
        checked
    };
    on_all_cores(raws, check).await
}

fn check(
    context: &Context,
    raw: &[u8],
    rules: &Rules,
    received_at: u64,
) -> Result<Candidate, Rejected> {
    let (signed, sidecar) =
        pool_core::decode(raw).map_err(|refusal| Rejected { hash: None, error: refusal.into() })?;
    let hash = *signed.tx_hash();
    let validate = || {
        context.config().policy.check(&signed, raw.len())?;
        let tx = rules.validate(signed)?;
        match &sidecar {
            Some(sidecar) => pool_core::check_commitments(&tx, sidecar)?,
            None if tx.has_blobs() => return Err(Refusal::MissingSidecar),
            None => {}
        }
        Ok(tx)
    };
    let tx = validate().map_err(|refusal: Refusal| Rejected::of(hash, refusal))?;
    Ok(Candidate::new(tx.received(received_at), sidecar))
}

/// Maps `items` in parallel, off the threads that serve requests.
pub(crate) async fn on_all_cores<T: Send + 'static, U: Send + 'static>(
    items: Vec<T>,
    work: impl Fn(T) -> U + Send + Sync + 'static,
) -> Vec<U> {
    let (sender, receiver) = tokio::sync::oneshot::channel();
    rayon::spawn_fifo(move || drop(sender.send(items.into_par_iter().map(work).collect())));
    receiver.await.expect("a panic in rayon ends the process")
}
