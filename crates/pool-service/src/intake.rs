//! The way of a send: decode, check and recover outside the lock and on all cores; read the account;
//! admit under the lock; wait for the sync.
//!
//! Admission is one synchronous step that leaves its work in the outbox, so a caller that hangs up at
//! any point leaves either nothing or a whole send.

use std::sync::Arc;
use std::time::Instant;

use alloy_primitives::TxHash;
use pool_core::{Origin, Refusal, Rules, Sidecar, Signed, Tx};
use rayon::prelude::*;
use tokio::sync::SemaphorePermit;

use crate::admission::{Admitted, Purpose};
use crate::blobs::Pin;
use crate::journal::Ticket;
use crate::sharing::Cluster;
use crate::{Rejected, SendError, Service};

/// A lone transaction of up to this size is checked where it is: a hand-off would cost more.
const INLINE_SIZE: usize = 2048;

/// A transaction that has passed every check that needs no account.
pub(crate) struct Checked {
    pub(crate) tx: Arc<Tx>,
    /// Keeps its sidecar on disk until the pool has a claim on it.
    _sidecar: Option<Pin>,
}

pub(crate) type Outcome = Result<TxHash, Rejected>;

pub(crate) fn reject(hash: TxHash, error: impl Into<SendError>) -> Rejected {
    Rejected { hash: Some(hash), error: error.into() }
}

/// Raw transactions from one request, checked and recovered. They are admitted in order, in as many
/// steps as the caller likes, and share one sync.
pub struct Sends<'a> {
    service: &'a Arc<Service>,
    checked: Vec<Result<Checked, Rejected>>,
    outcomes: Vec<Outcome>,
    ticket: Ticket,
    started: Instant,
    _permits: Option<SemaphorePermit<'a>>,
}

impl Sends<'_> {
    /// Admits the next `count`. Reads show them from here on.
    pub async fn admit(&mut self, count: usize) {
        let next = &self.checked[self.outcomes.len()..][..count];
        let (outcomes, ticket) = match &self.service.cluster {
            Some(cluster) => Box::pin(self.service.admit_to(cluster, next)).await,
            None => {
                let admitted = self.service.admit(next, Origin::Rpc, Purpose::Admit).await;
                (admitted.outcomes, admitted.ticket)
            }
        };
        self.outcomes.extend(outcomes);
        self.ticket = ticket;
    }

    /// The outcomes of those that were admitted or refused. A hash comes only once a sync covers it.
    pub async fn finish(mut self) -> Vec<Outcome> {
        // Wallets take `already known` for success, so it too waits for the sync.
        let promised = |outcome: &Outcome| match outcome {
            Ok(hash) => Some(*hash),
            Err(Rejected { hash, error: SendError::Refused(Refusal::AlreadyKnown) }) => *hash,
            Err(_) => None,
        };
        if self.outcomes.iter().any(|outcome| promised(outcome).is_some())
            && let Err(down) = self.service.journal.committed(self.ticket).await
        {
            for outcome in &mut self.outcomes {
                if let Some(hash) = promised(outcome) {
                    *outcome = Err(reject(hash, SendError::OutcomeUnknown(down.to_string())));
                }
            }
        }
        for rejected in self.outcomes.iter().filter_map(|outcome| outcome.as_ref().err()) {
            metrics::counter!("txpool_refusals_total", "reason" => rejected.error.reason())
                .increment(1);
        }
        self.service.send_seconds.record(self.started.elapsed());
        self.outcomes
    }
}

impl Service {
    /// Takes one raw transaction from a client, and returns its hash once a sync covers it.
    pub async fn send(self: &Arc<Self>, raw: Vec<u8>) -> Outcome {
        let mut sends = self.check(vec![raw]).await;
        sends.admit(1).await;
        sends.finish().await.swap_remove(0)
    }

    /// Does all the work on a client's raw transactions that needs neither an account nor the lock.
    pub async fn check(self: &Arc<Self>, raws: Vec<Vec<u8>>) -> Sends<'_> {
        let started = Instant::now();
        let permits = self.intake_permits.try_acquire_many(raws.len() as u32).ok();
        let checked = match permits {
            Some(_) => self.check_all(raws).await,
            None => {
                raws.iter().map(|_| Err(Rejected { hash: None, error: SendError::Busy })).collect()
            }
        };
        let outcomes = Vec::with_capacity(checked.len());
        Sends {
            service: self,
            checked,
            outcomes,
            ticket: Ticket::default(),
            started,
            _permits: permits,
        }
    }

    async fn check_all(self: &Arc<Self>, raws: Vec<Vec<u8>>) -> Vec<Result<Checked, Rejected>> {
        self.wait_for_first_head().await;
        let rules = self.head().rules;
        let validated = if let [raw] = &raws[..]
            && raw.len() <= INLINE_SIZE
        {
            vec![self.validate(raw, &rules)]
        } else {
            let service = self.clone();
            on_all_cores(raws, move |raw| service.validate(&raw, &rules)).await
        };
        let mut checked = Vec::with_capacity(validated.len());
        for result in validated {
            checked.push(match result {
                Ok((tx, None)) => Ok(Checked { tx, _sidecar: None }),
                Ok((tx, Some(sidecar))) => Box::pin(self.check_blobs(tx, *sidecar, rules)).await,
                Err(rejected) => Err(rejected),
            });
        }
        checked
    }

    /// Reads the accounts as ever, and leaves the verdicts on locals to the cluster.
    async fn admit_to(
        self: &Arc<Self>,
        cluster: &Cluster,
        checked: &[Result<Checked, Rejected>],
    ) -> (Vec<Outcome>, Ticket) {
        let Admitted { mut outcomes, ticket, deferred } =
            self.admit(checked, Origin::Rpc, Purpose::Share).await;
        let (places, sends): (Vec<_>, Vec<_>) = deferred.into_iter().unzip();
        for (place, verdict) in places.into_iter().zip(cluster.add(self, sends).await) {
            if let (Err(error), Ok(hash)) = (verdict, &outcomes[place]) {
                outcomes[place] = Err(reject(*hash, error));
            }
        }
        (outcomes, ticket)
    }

    /// Proofs take milliseconds and blobs take disk, so neither is spent on a sender who cannot pay.
    async fn check_blobs(
        self: &Arc<Self>,
        tx: Arc<Tx>,
        sidecar: Sidecar,
        rules: Rules,
    ) -> Result<Checked, Rejected> {
        let bare = [Ok(Checked { tx: tx.clone(), _sidecar: None })];
        if let Some(Err(rejected)) =
            self.admit(&bare, Origin::Rpc, Purpose::Rehearse).await.outcomes.pop()
            && let SendError::ChainUnavailable(_)
            | SendError::Refused(Refusal::InsufficientFunds(_) | Refusal::NonceTooLow { .. }) =
                rejected.error
        {
            return Err(rejected);
        }
        match self.keep_sidecar(&tx, sidecar, rules).await {
            Ok(pin) => Ok(Checked { tx, _sidecar: Some(pin) }),
            Err(error) => Err(reject(tx.hash(), error)),
        }
    }

    /// Takes transactions that were seen in an upstream's pool. What is refused is passed over.
    pub(crate) async fn take_mirrored(self: &Arc<Self>, seen: Vec<Signed>) {
        let rules = self.head().rules;
        let checked = on_all_cores(seen, move |signed| {
            let hash = *signed.tx_hash();
            let tx = rules.validate(signed).map_err(|refusal| reject(hash, refusal))?;
            Ok(Checked { tx: Arc::new(tx), _sidecar: None })
        });
        let outcomes = self.admit(&checked.await, Origin::Mirror, Purpose::Admit).await.outcomes;
        let taken = outcomes.iter().flatten().count();
        metrics::counter!("txpool_mirrored_total").increment(taken as u64);
    }

    fn validate(
        &self,
        raw: &[u8],
        rules: &Rules,
    ) -> Result<(Arc<Tx>, Option<Box<Sidecar>>), Rejected> {
        let (signed, sidecar) = pool_core::decode(raw)
            .map_err(|refusal| Rejected { hash: None, error: refusal.into() })?;
        let hash = *signed.tx_hash();
        let check = || {
            self.config.policy.check(&signed, raw.len())?;
            let tx = rules.validate(signed)?;
            match &sidecar {
                Some(sidecar) => pool_core::check_commitments(&tx, sidecar)?,
                None if tx.has_blobs() => return Err(Refusal::MissingSidecar),
                None => {}
            }
            Ok(tx)
        };
        let tx = check().map_err(|refusal: Refusal| reject(hash, refusal))?;
        Ok((Arc::new(tx), sidecar.map(Box::new)))
    }
}

/// Maps `items` in parallel, off the threads that serve requests.
async fn on_all_cores<T: Send + 'static, U: Send + 'static>(
    items: Vec<T>,
    work: impl Fn(T) -> U + Send + Sync + 'static,
) -> Vec<U> {
    let (sender, receiver) = tokio::sync::oneshot::channel();
    rayon::spawn_fifo(move || drop(sender.send(items.into_par_iter().map(work).collect())));
    receiver.await.expect("a panic in rayon ends the process")
}
