//! What the upstreams have said of each pooled transaction.

use alloy_primitives::TxHash;
use alloy_primitives::map::{B256Map, B256Set};
use borsh::{BorshDeserialize, BorshSerialize};
use state_adapter::{Answer, RefusalKind};

/// An upstream's last answer to a transaction.
#[derive(Clone, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub struct Delivery {
    /// Its scheme, host and port.
    pub upstream: String,
    pub outcome: DeliveryOutcome,
    /// In Unix seconds.
    pub at: u64,
}

/// The discriminants are stored.
#[derive(Clone, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub enum DeliveryOutcome {
    Accepted,
    /// With the upstream's words.
    Refused(String),
    /// With the cause. The transaction may have arrived all the same.
    Unreachable(String),
    /// Refused in these words for a cause that is known to pass, such as a full pool.
    RefusedForNow(String),
    /// Refused in these words for paying too little, with the least tip if the upstream named it.
    BelowFloor(String, Option<u128>),
}

impl DeliveryOutcome {
    /// As replies and metrics spell it.
    pub const fn name(&self) -> &'static str {
        match self {
            Self::Accepted => "accepted",
            Self::Refused(_) | Self::RefusedForNow(_) | Self::BelowFloor(..) => "refused",
            Self::Unreachable(_) => "unreachable",
        }
    }

    /// The upstream's words, if it refused.
    pub fn refusal(&self) -> Option<&str> {
        match self {
            Self::Refused(words) | Self::RefusedForNow(words) | Self::BelowFloor(words, _) => {
                Some(words)
            }
            Self::Accepted | Self::Unreachable(_) => None,
        }
    }

    /// The upstream's words, or why it gave none, unless it accepted.
    pub fn error(&self) -> Option<&str> {
        if let Self::Unreachable(cause) = self { Some(cause) } else { self.refusal() }
    }

    pub(crate) const fn may_last(&self) -> bool {
        matches!(self, Self::Refused(_) | Self::BelowFloor(..))
    }
}

impl From<&Answer> for DeliveryOutcome {
    fn from(answer: &Answer) -> Self {
        match answer {
            Answer::Accepted => Self::Accepted,
            Answer::Unreachable(cause) => Self::Unreachable(cause.clone()),
            Answer::Refused(refusal) => match (refusal.message.clone(), refusal.kind) {
                (words, RefusalKind::Passing | RefusalKind::NonceTooLow) => {
                    Self::RefusedForNow(words)
                }
                (words, RefusalKind::BelowFloor { min_tip }) => Self::BelowFloor(words, min_tip),
                (words, _) => Self::Refused(words),
            },
        }
    }
}

/// Makes `delivery` its upstream's last answer in `answers`, which are in the order of their names.
pub(crate) fn replace_answer(answers: &mut Vec<Delivery>, delivery: Delivery) {
    match answers.binary_search_by(|old| old.upstream.cmp(&delivery.upstream)) {
        Ok(index) => answers[index] = delivery,
        Err(index) => {
            answers.reserve_exact(1);
            answers.insert(index, delivery);
        }
    }
}

pub(crate) fn has_acceptance(answers: &[Delivery]) -> bool {
    answers.iter().any(|answer| answer.outcome == DeliveryOutcome::Accepted)
}

#[derive(Debug, Default)]
struct Answers {
    last: Vec<Delivery>,
    /// Whether a node has ever accepted it, or may have.
    may_be_live: bool,
    was_reported: bool,
}

/// The answers for the transactions that are pooled or reserved. They move into the outcome on exit.
#[derive(Debug, Default)]
pub(crate) struct Deliveries {
    answers: B256Map<Answers>,
    /// Those that have answers, none of which is an acceptance.
    undelivered: B256Set,
}

impl Deliveries {
    pub(crate) fn of(&self, hash: &TxHash) -> &[Delivery] {
        self.answers.get(hash).map_or(&[], |answers| &answers.last)
    }

    pub(crate) fn is_accepted(&self, hash: &TxHash) -> bool {
        has_acceptance(self.of(hash))
    }

    /// Whether some transaction was submitted, and no upstream has accepted it.
    pub(crate) fn has_undelivered(&self) -> bool {
        !self.undelivered.is_empty()
    }

    /// A refusal if there is one, else a failure, provided that no upstream has accepted `hash`.
    pub(crate) fn obstacle(&self, hash: &TxHash) -> Option<&Delivery> {
        let answers = Some(self.of(hash)).filter(|_| self.undelivered.contains(hash))?;
        answers.iter().find(|delivery| delivery.outcome.refusal().is_some()).or(answers.first())
    }

    /// Whether all of the `upstreams` refuse `hash` for a cause that is not known to pass, and none
    /// can ever have taken it.
    pub(crate) fn is_unwanted(&self, hash: &TxHash, upstreams: usize) -> bool {
        self.answers.get(hash).is_some_and(|Answers { last, may_be_live, .. }| {
            !may_be_live && last.len() >= upstreams && last.iter().all(|it| it.outcome.may_last())
        })
    }

    /// Notes that nodes may have `hash` from submissions whose answers are not known here.
    pub(crate) fn presume_live(&mut self, hash: TxHash) {
        self.answers.entry(hash).or_default().may_be_live = true;
    }

    pub(crate) fn note(&mut self, hash: TxHash, delivery: Delivery) {
        let answers = self.answers.entry(hash).or_default();
        answers.may_be_live |= delivery.outcome.refusal().is_none();
        replace_answer(&mut answers.last, delivery);
        if self.is_accepted(&hash) {
            self.undelivered.remove(&hash);
        } else {
            self.undelivered.insert(hash);
        }
    }

    /// The refusal that keeps `hash` from every upstream, the first time that there is such a one and
    /// it is not known to pass.
    pub(crate) fn take_new_refusal(&mut self, hash: &TxHash, upstreams: usize) -> Option<Delivery> {
        let answers = self.answers.get_mut(hash).filter(|answers| !answers.was_reported)?;
        answers.was_reported = answers.last.len() >= upstreams
            && answers.last.iter().all(|delivery| delivery.outcome.may_last());
        answers.last.first().filter(|_| answers.was_reported).cloned()
    }

    pub(crate) fn take(&mut self, hash: &TxHash) -> Vec<Delivery> {
        self.undelivered.remove(hash);
        self.answers.remove(hash).map(|answers| answers.last).unwrap_or_default()
    }
}
