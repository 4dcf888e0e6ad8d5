//! Admitting checked transactions in order, with the lock let go whenever something has to be read.
//!
//! A pooled sender needs no read. A stranger's account is read at the pool's head, and again if the
//! head has moved meanwhile. Behind an upstream, no send is refused for its funds or its nonce before
//! the upstream has been asked for a newer head.

use std::sync::Arc;
use std::time::Duration;

use alloy_eips::BlockNumHash;
use alloy_primitives::Address;
use alloy_primitives::map::AddressMap;
use itertools::Itertools;
use pool_core::{Account, Origin, Refusal, Time, Tx};
use state_adapter::{Priority, SourceError};

use crate::intake::{Checked, Outcome, reject};
use crate::journal::Ticket;
use crate::sharing::Basis;
use crate::state::State;
use crate::{Rejected, SendError, Service};

/// How long a send waits for the pool to apply a head that has been seen.
const HEAD_WAIT: Duration = Duration::from_secs(3);
/// After this many reads that a new head overtook, a reading is used and refreshed afterwards. Else a
/// chain that is faster than its upstream would admit no new sender.
const MAX_REREADS: usize = 2;
/// Bounds how long one batch holds the lock.
const ADMISSIONS_PER_LOCK: usize = 256;

impl Service {
    /// Admits `checked` in order.
    pub(crate) async fn admit(
        &self,
        checked: &[Result<Checked, Rejected>],
        origin: Origin,
        purpose: Purpose,
    ) -> Admitted {
        let mut admission = Admission {
            origin,
            purpose,
            outcomes: Vec::with_capacity(checked.len()),
            deferred: Vec::new(),
            reading: None,
            reads: 0,
            // The mirror is not worth a call: what it misses, it sees again or sees mined.
            looked_again: origin == Origin::Mirror || self.source.submitters().borrow().is_empty(),
        };
        loop {
            let rest = &checked[admission.outcomes.len()..];
            let blocked = self.journal.health().err().map(SendError::from);
            let (now, limit) = (self.now(), self.config.max_unsynced_bytes);
            let (pause, ticket) = self.write(|state| {
                let blocked = blocked.or((state.outbox.bytes > limit).then_some(SendError::Busy));
                (admission.advance(state, rest, blocked, now), state.outbox.ticket())
            });
            let rest = &checked[admission.outcomes.len()..];
            match pause {
                Pause::Done => {
                    let Admission { outcomes, deferred, .. } = admission;
                    return Admitted { outcomes, ticket, deferred };
                }
                Pause::Breathe => {}
                Pause::Read { strangers, at } => {
                    admission.reads += 1;
                    admission.reading = Some(self.read(strangers, at, Priority::Sheddable).await);
                }
                Pause::LookAgain => {
                    admission.looked_again = true;
                    admission.reading = Some(Box::pin(self.read_afresh(rest)).await);
                }
            }
        }
    }

    /// Reads `senders` at the pool's head `at`, or in a catch-up, where that is `None`, at the tip.
    async fn read(
        &self,
        senders: Vec<Address>,
        at: Option<BlockNumHash>,
        priority: Priority,
    ) -> Reading {
        let unknown_tip = || SourceError::Unavailable("no upstream has told its head".into());
        let accounts = match at.or_else(|| self.source.tip()) {
            Some(block) => self.source.accounts(&senders, block, priority).await,
            None => Err(unknown_tip()),
        };
        Reading {
            at,
            accounts: accounts.map(|accounts| senders.into_iter().zip(accounts).collect()),
        }
    }

    /// Reads the senders of `rest` at the newest block there is, which may hold a top-up.
    async fn read_afresh(&self, rest: &[Result<Checked, Rejected>]) -> Reading {
        let tip = match self.source.look_for_tip().await {
            Ok(tip) => tip,
            Err(error) => return Reading { at: None, accounts: Err(error) },
        };
        let mut following = self.following.subscribe();
        let applied =
            following.wait_for(|now| now.catching_up.is_some() || now.head.number >= tip.number);
        let _ = tokio::time::timeout(HEAD_WAIT, applied).await;

        let head = self.head();
        let at = (head.number >= tip.number).then(|| BlockNumHash::new(head.number, head.hash));
        let senders = rest.iter().flatten().map(|checked| checked.tx.sender()).unique().collect();
        self.read(senders, at, Priority::Essential).await
    }
}

/// Accounts as of the pool's head `at`, or as of a later block if that is `None`.
struct Reading {
    at: Option<BlockNumHash>,
    accounts: Result<AddressMap<Account>, SourceError>,
}

impl Reading {
    const fn is_pinned(&self) -> bool {
        self.at.is_some()
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    Admit,
    /// Only to learn each verdict, as if the others of the batch were not there.
    Rehearse,
    /// To rehearse for a local, whose admission is the cluster's, and to admit a remote.
    Share,
}

pub(crate) struct Admitted {
    pub(crate) outcomes: Vec<Outcome>,
    /// The commit that will cover them.
    pub(crate) ticket: Ticket,
    /// Those left to the cluster, each with its place in `outcomes`.
    pub(crate) deferred: Vec<(usize, (Arc<Tx>, Basis))>,
}

/// One batch on its way into the pool.
struct Admission {
    origin: Origin,
    purpose: Purpose,
    outcomes: Vec<Outcome>,
    deferred: Vec<(usize, (Arc<Tx>, Basis))>,
    reading: Option<Reading>,
    reads: usize,
    /// Whether the batch has had its one look for a newer head.
    looked_again: bool,
}

/// Why an admission lets go of the lock.
enum Pause {
    Done,
    Breathe,
    Read { strangers: Vec<Address>, at: Option<BlockNumHash> },
    LookAgain,
}

impl Admission {
    fn advance(
        &mut self,
        state: &mut State,
        rest: &[Result<Checked, Rejected>],
        blocked: Option<SendError>,
        now: Time,
    ) -> Pause {
        let head = BlockNumHash::new(state.pool.head().number, state.pool.head().hash);
        let overtaken = |reading: &Reading| reading.at.is_some_and(|at| at != head);
        if self.reads <= MAX_REREADS {
            self.reading.take_if(|reading| overtaken(reading));
        }
        for (index, item) in rest.iter().enumerate() {
            if index == ADMISSIONS_PER_LOCK {
                return Pause::Breathe;
            }
            let outcome = match (item, &blocked) {
                (Err(rejected), _) => Err(rejected.clone()),
                (Ok(Checked { tx, .. }), Some(error))
                    if state.pool.by_hash(&tx.hash()).is_none() =>
                {
                    Err(reject(tx.hash(), error.clone()))
                }
                (Ok(Checked { tx, .. }), _) => match self.admit_one(state, tx, head, now) {
                    Ok(Verdict::Admitted) => Ok(tx.hash()),
                    Ok(Verdict::Deferred(basis)) => {
                        self.deferred.push((self.outcomes.len(), (tx.clone(), basis)));
                        Ok(tx.hash())
                    }
                    Ok(Verdict::NeedsAccount) => {
                        return Self::ask_for_accounts(state, &rest[index..], head);
                    }
                    Ok(Verdict::NeedsNewerHead) => return Pause::LookAgain,
                    Err(error) => Err(reject(tx.hash(), error)),
                },
            };
            self.outcomes.push(outcome);
        }
        Pause::Done
    }

    fn ask_for_accounts(
        state: &State,
        rest: &[Result<Checked, Rejected>],
        head: BlockNumHash,
    ) -> Pause {
        let level = state.catching_up.is_none();
        let senders = rest.iter().flatten().map(|checked| checked.tx.sender());
        let strangers = senders.filter(|sender| !level || state.pool.account(sender).is_none());
        Pause::Read { strangers: strangers.unique().collect(), at: level.then_some(head) }
    }

    fn admit_one(
        &self,
        state: &mut State,
        tx: &Arc<Tx>,
        head: BlockNumHash,
        now: Time,
    ) -> Result<Verdict, SendError> {
        let sender = tx.sender();
        let pooled = state.pool.account(&sender);
        let accounts = self.reading.as_ref().map(|reading| reading.accounts.as_ref());
        let read = accounts.and_then(|accounts| accounts.ok()?.get(&sender).copied());
        let unreadable = accounts.and_then(Result::err);
        let account = match (read, pooled, unreadable) {
            (Some(account), ..) => account,
            // In a catch-up the pool's copy is old, so it serves only if no newer can be had.
            (None, Some(account), _) if state.catching_up.is_none() || unreadable.is_some() => {
                account
            }
            (None, None, Some(error)) => return Err(error.clone().into()),
            _ => return Ok(Verdict::NeedsAccount),
        };
        let as_of_head = self.reading.as_ref().is_some_and(|reading| reading.at == Some(head));
        let outdated =
            self.reading.as_ref().is_some_and(|reading| reading.is_pinned() && !as_of_head);
        if pooled.is_some_and(|copy| copy != account) && !outdated {
            let changes = state.pool.update_balance(sender, account, now);
            state.record(changes);
            state.log_account(sender);
        }
        let is_shared = self.purpose == Purpose::Share
            && (state.pool.config().makes_local(&sender, self.origin)
                || state.pool.is_local(&sender));
        let verdict = match is_shared || self.purpose == Purpose::Rehearse {
            true => state.pool.check(tx, self.origin, account).map(|()| None),
            false => state.pool.add(tx.clone(), self.origin, account, now).map(Some),
        };
        match (verdict, unreadable) {
            (Err(refusal), _) if refusal.depends_on_account() && !self.looked_again => {
                return Ok(Verdict::NeedsNewerHead);
            }
            // The funds may well be there: say that we cannot tell, not that they are missing.
            (Err(Refusal::InsufficientFunds(_)), Some(error)) => return Err(error.clone().into()),
            _ if is_shared => {
                let read_at = (read.is_some() && as_of_head).then_some(head.hash);
                return Ok(Verdict::Deferred(Basis { account, height: head.number, read_at }));
            }
            (Err(refusal), _) => return Err(refusal.into()),
            (Ok(None), _) => return Ok(Verdict::Admitted),
            (Ok(Some(changes)), _) => state.record(changes),
        }
        if pooled.is_none() {
            state.newcomers.iter_mut().for_each(|newcomers| newcomers.push(sender));
        }
        if read.is_some() && !as_of_head {
            state.stale.extend([sender]);
        }
        Ok(Verdict::Admitted)
    }
}

enum Verdict {
    Admitted,
    Deferred(Basis),
    NeedsAccount,
    NeedsNewerHead,
}
