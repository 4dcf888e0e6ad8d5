//! What a send's terms come to, given all that the pool knows. Synchronous, and it changes nothing.
//!
//! A reference names one payment at one nonce. Only one transaction of a nonce is ever mined, so as long
//! as the reference admits nothing at any other nonce, nobody is paid twice. It is therefore freed only
//! on proof: its nonce is final, and the transaction that used it is known not to make that payment.

use std::sync::Arc;

use alloy_primitives::TxHash;
use pool_core::{Account, Key, Label, Origin, Payment, Reference, Refusal, Terms, Tx, Via};

use crate::history::{Class, Outcome};
use crate::reservations::FirstAnswer;
use crate::state::State;
use crate::tracked_pool::TrackedPool;

/// What a client asks of one send, beside the bumps that its transaction holds.
#[derive(Clone, Debug)]
pub(crate) struct Demands {
    pub(crate) reference: Option<Reference>,
    pub(crate) replace: bool,
    /// In an import, the first version of the payment.
    pub(crate) first: Option<TxHash>,
    /// A mined transaction that was looked up, and does not make the reference's earlier payment.
    pub(crate) unrelated: Option<TxHash>,
}

pub(crate) enum Ruling {
    /// It goes on to the pool's own checks, in this form if its terms have changed.
    Admit(Option<Arc<Tx>>),
    /// Its payment was made before, by the transaction of this hash.
    Repeat(TxHash),
    /// An earlier send with its reference waits for the nodes, which may yet refuse that.
    Wait(FirstAnswer),
}

/// Where a named payment stands.
pub(crate) struct Standing {
    pub(crate) payment: Payment,
    pub(crate) key: Key,
    /// The version that won, or else the newest.
    pub(crate) shown: TxHash,
    pub(crate) is_nonce_used: bool,
    /// The transaction that used its nonce, if that is none of its known versions.
    pub(crate) rival: Option<Rival>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Rival {
    pub(crate) hash: TxHash,
    pub(crate) block: u64,
    pub(crate) is_final: bool,
    /// Whether it is a cancellation or another named payment. Else it may be a version that went to a
    /// node by another way, and only the chain can tell.
    pub(crate) is_unrelated: bool,
}

impl Standing {
    /// The newest payment that `reference` has named, unless that still waits for the nodes.
    pub(crate) fn of(pool: &TrackedPool, reference: &Reference) -> Option<Self> {
        let history = pool.history();
        let key = history.references().key_of(reference)?;
        let pays = |label: &Label| label.pays().filter(|it| it.reference == *reference).cloned();
        if let Some((saved, _)) = pool.pool().get(key)
            && let Some(payment) = pays(saved.tx.label())
        {
            let shown = saved.tx.hash();
            return Some(Self { payment, key, shown, is_nonce_used: false, rival: None });
        }
        let versions = history.at(key).filter_map(|it| Some((it, pays(&it.label)?)));
        let (outcome, payment) = versions.max_by_key(|(it, _)| (it.is_mined(), it.serial))?;
        let rival =
            outcome.timeline.nonce_used_by.zip(outcome.used_at).map(|(hash, block)| Rival {
                hash,
                block,
                is_final: outcome.is_final(history.finalized()),
                is_unrelated: history.get(&hash).is_some_and(|rival| rival.label != Label::NONE),
            });
        let is_nonce_used = outcome.used_at.is_some();
        Some(Self { payment, key, shown: outcome.hash, is_nonce_used, rival })
    }

    fn is_freed(&self, unrelated: Option<TxHash>) -> bool {
        self.rival.is_some_and(|it| it.is_final && (it.is_unrelated || unrelated == Some(it.hash)))
    }

    /// Whether `tx`, which came with this payment's reference, is a version of it that is to be pooled:
    /// a real bump, or one that takes the place of a version that was dropped.
    fn is_renewed_by(&self, pool: &TrackedPool, tx: &Tx, replace: bool) -> bool {
        let outbids = |held: &Tx| {
            replace
                && !pool.has_seen(&tx.hash())
                && (pool.pool().config().replacement_bid(held).is_met_by(tx))
        };
        tx.key() == self.key
            && !self.is_nonce_used
            && tx.content() == self.payment.content
            && pool.pool().get(self.key).is_none_or(|(held, _)| outbids(&held.tx))
    }
}

/// Rules on a send, whose sender has `account`. A plain one of a sender without references costs a look
/// into one map.
pub(crate) fn rule(
    State { pool, reservations, .. }: &State,
    tx: &Tx,
    demands: Option<&Demands>,
    account: Account,
    is_local: bool,
) -> Result<Ruling, Refusal> {
    let Some(Demands { reference, replace, first, unrelated }) = demands else {
        return Ok(Ruling::Admit(inherited(pool, tx).map(|label| labelled(tx, label, false))));
    };
    let is_known = pool.has_seen(&tx.hash());
    let mut label = None;
    if let Some(reference) = reference {
        if let Some(answer) = reservations.answer_for(reference) {
            return Ok(Ruling::Wait(answer));
        }
        let payment = match Standing::of(pool, reference).filter(|it| !it.is_freed(*unrelated)) {
            Some(held) if held.is_renewed_by(pool, tx, *replace) => Some(held.payment),
            Some(held) => return Ok(Ruling::Repeat(held.payment.first)),
            // Whoever has seen bytes could name them.
            None if is_known => None,
            None => {
                pool.check_reference_room(if is_local { Class::Local } else { Class::Remote })?;
                let (reference, first) = (reference.clone(), first.unwrap_or(tx.hash()));
                Some(Payment { reference, first, content: tx.content() })
            }
        };
        label = payment.map(|it| Label { payment: Some(Box::new(it)), cancels: false });
    }
    if !replace {
        check_nonce_is_free(pool, tx, account)?;
    }
    let keeps_bumps = !is_known || label.is_some();
    let tx = labelled(tx, label.or_else(|| inherited(pool, tx)).unwrap_or_default(), keeps_bumps);
    if let Some(dearest) = tx.bumps().iter().max_by_key(|bump| bump.cost())
        && let Err(short @ Refusal::InsufficientFunds(_)) =
            pool.pool().check(dearest, Via { origin: Origin::Rpc, makes_local: is_local }, account)
    {
        return Err(short);
    }
    Ok(Ruling::Admit(Some(tx)))
}

/// The label of the transaction `hash`, pooled or remembered.
pub(crate) fn label_of<'a>(pool: &'a TrackedPool, hash: &TxHash) -> Option<&'a Label> {
    let pooled = pool.pool().by_hash(hash).map(|tx| tx.label());
    pooled.or_else(|| pool.history().get(hash).map(|outcome| &outcome.label))
}

/// Whether `outcome` is that of a cancellation, or lost its nonce to one.
pub(crate) fn is_cancelled(pool: &TrackedPool, outcome: &Outcome) -> bool {
    let winner = outcome.timeline.nonce_used_by.and_then(|hash| pool.history().get(&hash));
    outcome.label.cancels || winner.is_some_and(|winner| winner.label.cancels)
}

/// The label that `tx` had before, or that of the newest named payment at its nonce that it makes too.
fn inherited(pool: &TrackedPool, tx: &Tx) -> Option<Label> {
    if !pool.history().references().has_sender(tx.sender()) {
        return None;
    }
    if let Some(own) = label_of(pool, &tx.hash()).filter(|label| **label != Label::NONE) {
        return Some(own.clone());
    }
    let (held, content) = (pool.pool().get(tx.key()), std::cell::LazyCell::new(|| tx.content()));
    let earlier = pool.history().at(tx.key()).rev().map(|outcome| &outcome.label);
    let mut labels = held.iter().map(|(saved, _)| saved.tx.label()).chain(earlier);
    labels.find(|label| label.pays().is_some_and(|it| it.content == *content)).cloned()
}

fn labelled(tx: &Tx, label: Label, keeps_bumps: bool) -> Arc<Tx> {
    let terms = tx.terms().filter(|_| keeps_bumps).cloned().unwrap_or_default();
    Arc::new(tx.clone().with_terms(Terms { label, ..terms }))
}

fn check_nonce_is_free(pool: &TrackedPool, tx: &Tx, account: Account) -> Result<(), Refusal> {
    if pool.pool().get(tx.key()).is_none_or(|(held, _)| held.tx.hash() == tx.hash()) {
        return Ok(());
    }
    // It was accepted once, and may yet be mined. Told that its nonce is taken, a client would pay again.
    if pool.has_seen(&tx.hash()) {
        return Err(Refusal::AlreadyKnown);
    }
    Err(nonce_taken(pool, tx.key(), account.nonce))
}

/// The refusal of `key`, with the lowest nonce from `floor` on that nothing holds.
pub(crate) fn nonce_taken(pool: &TrackedPool, Key { sender, nonce }: Key, floor: u64) -> Refusal {
    let rules = pool.pool();
    let is_taken = |key| rules.is_reserved(key) || rules.get(key).is_some();
    let mut next_nonce = rules.next_nonce(&sender).unwrap_or(nonce + 1).max(floor);
    while is_taken(Key::new(sender, next_nonce)) {
        next_nonce += 1;
    }
    Refusal::NonceTaken { nonce, next_nonce }
}
