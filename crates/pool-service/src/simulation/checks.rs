//! What the clients were told, and the promises that it is held against.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::discriminant;
use std::sync::Arc;

use alloy_primitives::TxHash;
use pool_core::{Reason, Refusal, State, Tx};

use super::chain::Block;
use super::process::Process;
use super::world::Outside;
use crate::{SendError, TxStatus};

/// A promise that was broken.
pub(super) type Checked = Result<(), String>;

macro_rules! ensure {
    ($holds:expr, $($broken:tt)*) => {
        if !$holds {
            return Err(format!($($broken)*));
        }
    };
}

/// What has come of the sends of one transaction.
struct Sent {
    tx: Arc<Tx>,
    /// The sends that are under way, were cut by a kill, or were told that their outcome is unknown.
    open: usize,
    /// The services that have acknowledged it.
    acknowledged_by: BTreeSet<usize>,
    refused_by_nodes: bool,
}

impl Sent {
    fn is_refused(&self) -> bool {
        self.open == 0 && self.acknowledged_by.is_empty()
    }
}

#[derive(Default)]
pub(super) struct Told {
    sent: BTreeMap<TxHash, Sent>,
    announced: BTreeSet<TxHash>,
    broken: Option<String>,
    /// Whether the senders are remote, and so lose what they cannot pay for.
    are_remote: bool,
}

impl Told {
    pub(super) fn new(are_remote: bool) -> Self {
        Self { are_remote, ..Self::default() }
    }

    /// Notes a send that begins, and returns whether the transaction has been acknowledged before.
    pub(super) fn sending(&mut self, tx: &Arc<Tx>) -> bool {
        let new = || Sent {
            tx: tx.clone(),
            open: 0,
            acknowledged_by: BTreeSet::new(),
            refused_by_nodes: false,
        };
        let sent = self.sent.entry(tx.hash()).or_insert_with(new);
        sent.open += 1;
        !sent.acknowledged_by.is_empty()
    }

    pub(super) fn answered(
        &mut self,
        by: usize,
        hash: TxHash,
        is_repeat: bool,
        answer: Result<(), SendError>,
    ) {
        let sent = self.sent.get_mut(&hash).unwrap();
        match answer {
            Ok(()) | Err(SendError::Refused(Refusal::AlreadyKnown)) => {
                _ = sent.acknowledged_by.insert(by)
            }
            Err(SendError::OutcomeUnknown(_)) => return,
            Err(SendError::UpstreamRefused(_)) if is_repeat => {
                self.broken =
                    Some(format!("{hash:#} was acknowledged, and later refused for the nodes"));
            }
            Err(SendError::UpstreamRefused(_)) => sent.refused_by_nodes = true,
            Err(_) => {}
        }
        sent.open -= 1;
    }

    /// What holds at any moment.
    pub(super) fn check(
        &mut self,
        index: usize,
        process: &mut Process,
        outside: &Outside,
    ) -> Checked {
        self.broken.take().map_or(Ok(()), Err)?;
        self.announced.extend(process.announced().keys());
        let (service, nodes) = (process.service(), &outside.network);
        let head = outside.chain.block(service.head().hash);
        // Lookups are answered on the branch that is about to be applied.
        let next_head = process.source().delivered().unwrap_or_else(|| head.clone());
        for (hash, sent) in &self.sent {
            let (status, key) = (service.transaction_status(hash), sent.tx.key());
            if sent.is_refused() {
                ensure!(status.is_none(), "{hash:#} at {key:?} was refused, and is known");
                ensure!(!self.announced.contains(hash), "{hash:#} was refused, and announced");
                ensure!(!nodes.taken.contains(hash), "{hash:#} was refused, and a node took it");
                ensure!(
                    sent.refused_by_nodes || !nodes.seen.contains(hash),
                    "{hash:#} was refused, and a node saw it"
                );
            }
            let Some(status) = status else {
                ensure!(
                    !sent.acknowledged_by.contains(&index),
                    "{hash:#} at {key:?} was acknowledged, and is lost"
                );
                continue;
            };
            ensure!(
                self.are_remote || !was_given_up(&status),
                "{hash:#} is local, and {:?}",
                status.state
            );
            let is_true = agrees(*hash, &status, head) || agrees(*hash, &status, &next_head);
            ensure!(
                is_true,
                "{hash:#} is in block {:?} as of {:?}, and has {}",
                head.height_of(*hash),
                head.head.number,
                brief(&status)
            );
            if status.is_final {
                let last_final = outside
                    .chain
                    .tip()
                    .ancestry()
                    .find(|it| it.head.number == outside.chain.finalized());
                let is_settled =
                    last_final.is_some_and(|it| it.has_used(key) && tells_all(*hash, &status, it));
                ensure!(is_settled, "{hash:#} is not final as {}", brief(&status));
            }
        }
        Ok(())
    }

    /// What holds once the faults have stopped, and the chain has taken all that it can.
    pub(super) fn check_at_rest(&mut self, process: &mut Process, outside: &Outside) -> Checked {
        let (service, tip) = (process.service().clone(), outside.chain.tip());
        ensure!(service.head() == tip.head, "it stays at block {}", service.head().number);
        ensure!(
            service.counts().0 == 0,
            "{} stay pending, and were never relayed",
            service.counts().0
        );
        for (address, account) in &tip.accounts {
            let Some(copy) = service.sender_status(*address) else { continue };
            let blocker =
                copy.pooled.and_then(|sender| sender.obstacle()).map(|obstacle| obstacle.reason);
            let is_current = match blocker {
                Some(Reason::InsufficientFunds) => copy.account == *account,
                _ => copy.account.nonce == account.nonce,
            };
            ensure!(
                is_current,
                "{address} has {account:?}, and was never read again after {:?}",
                copy.account
            );
        }
        for (hash, sent) in &self.sent {
            let is_owed = !sent.acknowledged_by.is_empty()
                || self.announced.contains(hash)
                || outside.network.taken.contains(hash);
            let Some(status) = service.transaction_status(hash) else {
                ensure!(
                    !is_owed,
                    "{hash:#} at {:?} has left the service, and is lost",
                    sent.tx.key()
                );
                continue;
            };
            // Nobody reads the account of a sender that has nothing pooled, so only blocks can bring news of it.
            let is_given_up = |(hash, other): (_, &Sent)| {
                other.tx.key() == status.key
                    && service.transaction_status(hash).as_ref().is_some_and(was_given_up)
            };
            if self.sent.iter().any(is_given_up) {
                continue;
            }
            ensure!(
                tells_all(*hash, &status, tip),
                "{hash:#} is in block {:?}, and stays {}",
                tip.height_of(*hash),
                brief(&status)
            );
            ensure!(
                status.is_final == tip.has_used(status.key),
                "{hash:#} stays {}",
                brief(&status)
            );
            let last = process.announced().get(hash).copied();
            ensure!(
                last.is_none_or(|last| discriminant(&last) == discriminant(&status.state)),
                "{hash:#} was last announced {last:?}, and has {}",
                brief(&status)
            );
        }
        Ok(())
    }
}

/// Whether `status` says nothing that is false as of `head`. It may still be behind.
fn agrees(hash: TxHash, status: &TxStatus, head: &Block) -> bool {
    match status.state {
        State::Mined(block) => head.height_of(hash) == Some(block),
        State::Dropped(Reason::NonceUsed) => head.height_of(hash).is_none(),
        State::Queued(_) | State::Pending | State::Replaced(_) | State::Dropped(_) => true,
    }
}

/// Whether `status` is the whole truth as of `head`.
fn tells_all(hash: TxHash, status: &TxStatus, head: &Block) -> bool {
    match head.height_of(hash) {
        Some(block) => status.state == State::Mined(block),
        None if head.has_used(status.key) => {
            matches!(status.state, State::Replaced(_) | State::Dropped(_))
        }
        None => !matches!(status.state, State::Mined(_) | State::Dropped(Reason::NonceUsed)),
    }
}

fn was_given_up(status: &TxStatus) -> bool {
    matches!(status.state, State::Dropped(reason) if reason != Reason::NonceUsed)
}

fn brief(TxStatus { key, state, is_final, .. }: &TxStatus) -> String {
    format!("{state:?} at {key:?}, final: {is_final}")
}
