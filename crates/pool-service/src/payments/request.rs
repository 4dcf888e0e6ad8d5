//! The work around a send with terms: checking its bumps, and asking the chain what the rules cannot know.

use std::collections::HashSet;
use std::sync::Arc;

use alloy_primitives::map::AddressMap;
use alloy_primitives::{Address, Bytes, TxHash, U256};
use pool_core::{
    Judge, Key, Label, Reference, Refusal, Rules, State as TxState, Terms, Tx, content_digest,
};
use state_adapter::{Inclusion, SourceError};

use super::rules::{Demands, Rival, Standing, label_of, nonce_taken};
use crate::admission::{Placed, SendResult};
use crate::context::Context;
use crate::error::{Rejected, SendError};
use crate::history::{Class, NonceUse, Outcome};
use crate::sends::{Sends, on_all_cores};
use crate::state::State;

const TRANSFER_GAS: u64 = 21_000;

/// What a client may attach to a send.
pub struct SendTerms {
    /// The name of the caller's API key, to which the reference belongs.
    pub owner: Option<String>,
    pub reference: Option<String>,
    /// Whether it may take a nonce from a pooled transaction.
    pub replace: bool,
    /// Signed replacements, cheapest first. Those of a blob transaction need no sidecar.
    pub bumps: Vec<Vec<u8>>,
    pub bump_after: u64,
    /// In an import, the hash that a repeat is to return.
    pub first: Option<TxHash>,
}

/// Admits the one transaction of `sends` on `terms`. A repeat of a payment gives the hash of its first
/// version.
pub(crate) async fn send(
    context: &Arc<Context>,
    mut sends: Sends<'_>,
    terms: SendTerms,
) -> SendResult {
    admit(context, &mut sends, vec![Some(terms)]).await;
    sends.finish().await.swap_remove(0)
}

/// Admits the next transactions of `sends`, one for each of `all_terms`.
///
/// Payments of rising nonces and different references go in together, and share one wait for the
/// nodes. The answer to any other depends on how those before it end, so it goes in by itself.
pub(crate) async fn admit(
    context: &Arc<Context>,
    sends: &mut Sends<'_>,
    all_terms: Vec<Option<SendTerms>>,
) {
    if all_terms.iter().all(Option::is_none) {
        return sends.admit(all_terms.len()).await;
    }
    if all_terms.len() > 1 {
        // Terms may take a call to the chain each.
        sends.release_places();
    }
    let (mut last_nonces, mut references) = (AddressMap::default(), HashSet::new());
    let (first, mut together) = (sends.admission_mut().placed().len(), Vec::new());
    for (place, terms) in (first..).zip(all_terms) {
        let tx = sends.admission_mut().tx(place);
        let last_nonce = tx.as_ref().and_then(|tx| last_nonces.insert(tx.sender(), tx.nonce()));
        let Some((tx, terms)) = tx.zip(terms) else {
            together.push(None);
            continue;
        };
        let is_contested = last_nonce >= Some(tx.nonce())
            || terms.reference.clone().is_some_and(|text| !references.insert((tx.sender(), text)))
            || context.read(|state| state.pool.versions(tx.key()).next().is_some());
        if is_contested {
            admit_together(context, sends, &mut together).await;
        }
        together.push(Some(attach(context, sends, place, &tx, terms).await));
        if is_contested {
            admit_together(context, sends, &mut together).await;
        }
    }
    admit_together(context, sends, &mut together).await;
}

async fn admit_together(
    context: &Context,
    sends: &mut Sends<'_>,
    together: &mut Vec<Option<Attached>>,
) {
    if together.is_empty() {
        return;
    }
    let first = sends.admission_mut().placed().len();
    sends.admit(together.len()).await;
    for (place, attached) in (first..).zip(together.drain(..)) {
        let Some(attached) = attached else { continue };
        if attached.made_another_payment(context) {
            sends.never_call_mined(place);
        }
        if let Placed::Done(result) = &mut sends.admission_mut().placed()[place] {
            *result = attached.conclude(context, result.clone());
        }
    }
}

/// What is needed to answer a send with terms, once its admission has a result.
struct Attached {
    hash: TxHash,
    key: Key,
    reference: Option<Reference>,
    replace: bool,
    bumps: Vec<Arc<Tx>>,
    was_known: bool,
}

/// Gives `terms` to `tx`, which is at `place` of `sends`.
async fn attach(
    context: &Arc<Context>,
    sends: &mut Sends<'_>,
    place: usize,
    tx: &Tx,
    terms: SendTerms,
) -> Attached {
    let (hash, replace) = (tx.hash(), terms.replace);
    let was_known = context.read(|state| state.pool.has_seen(&hash));
    let prepared = prepare(context, tx, terms).await;
    let reference = prepared.as_ref().ok().and_then(|(_, demands)| demands.reference.clone());
    let bumps = prepared.as_ref().map(|(tx, _)| tx.bumps().to_vec()).unwrap_or_default();
    sends.admission_mut().set_terms(place, prepared);
    Attached { hash, key: tx.key(), reference, replace, bumps, was_known }
}

impl Attached {
    /// What a refusal means for named bytes: a payment with this reference would have been a repeat.
    fn made_another_payment(&self, context: &Context) -> bool {
        let is_named =
            |state: &State| label_of(&state.pool, &self.hash).and_then(Label::pays).is_some();
        self.reference.is_some() && context.read(is_named)
    }

    fn conclude(self, context: &Context, result: SendResult) -> SendResult {
        let Self { hash, key, reference, replace, bumps, was_known } = self;
        // Known bytes are kept and gain nothing, which the caller has to hear.
        let known = Err(Rejected::of(hash, Refusal::AlreadyKnown));
        if result != Ok(hash) && result != known {
            return result;
        }
        let Some(reference) = reference else {
            // The same bytes may also have come in another request just now, with other bumps or none.
            let holds_others = |state: &State| {
                state.pool.pool().by_hash(&hash).is_some_and(|it| it.bumps() != bumps)
            };
            let loses_bumps = !bumps.is_empty() && (was_known || context.read(holds_others));
            return if loses_bumps { known } else { result };
        };
        context.read(|state| match label_of(&state.pool, &hash).and_then(Label::pays) {
            Some(payment) if payment.reference == reference => Ok(hash),
            // Two workers that pay the same amount to the same recipient sign the same bytes.
            Some(_) if !replace => Err(Rejected::of(hash, nonce_taken(&state.pool, key, 0))),
            _ => known,
        })
    }
}

/// The version of the payment that won its nonce, or else the newest.
pub(crate) async fn shown_version(
    context: &Context,
    reference: &Reference,
) -> Result<Option<TxHash>, SourceError> {
    identify_rival(context, reference).await?;
    Ok(context.read(|state| Standing::of(&state.pool, reference)).map(|standing| standing.shown))
}

/// Whether it is now known if what has used the payment's nonce makes that payment.
pub(crate) async fn try_to_identify(context: &Context, reference: &Reference) -> bool {
    matches!(identify_rival(context, reference).await, Ok(Some(_)))
        || context
            .read(|state| Standing::of(&state.pool, reference))
            .is_none_or(|it| it.rival.is_none())
}

/// If an unknown transaction has used the payment's nonce, reads it from the chain. One that makes the same
/// payment becomes its winner; of any other, the hash is returned.
async fn identify_rival(
    context: &Context,
    reference: &Reference,
) -> Result<Option<TxHash>, SourceError> {
    let standing = context.read(|state| Standing::of(&state.pool, reference));
    let Some(Standing { payment, key, rival: Some(rival), .. }) = standing else { return Ok(None) };
    let Rival { hash, block, is_final, is_unrelated } = rival;
    if is_unrelated {
        return Ok(Some(hash));
    }
    match read_content(context, hash).await {
        Some(content) if content == payment.content => {}
        Some(_) => return Ok(Some(hash)),
        // Until finality the answer decides nothing.
        None if !is_final => return Ok(None),
        None => {
            let cause = format!("no node shows {hash}, which has used the nonce of this reference");
            return Err(SourceError::Unavailable(cause));
        }
    }
    let label = Label { payment: Some(Box::new(payment)), cancels: false };
    context.write(|state| {
        let now = Standing::of(&state.pool, reference).and_then(|standing| standing.rival);
        if now.is_some_and(|now| (now.hash, now.block) == (hash, block)) {
            let to = state.pool.history().at(key).find(|it| it.label == label).and_then(|it| it.to);
            let unseen = Outcome::new(hash, key, TxState::Pending, Class::Local);
            state.pool.edit_history(|history| history.adopt(Outcome { to, label, ..unseen }));
            let inclusion = Inclusion { block, block_hash: None, timestamp: None, success: None };
            state.pool.use_nonce(key, NonceUse::By(hash, inclusion));
        }
    });
    Ok(None)
}

/// The [`content_digest`] of a mined transaction.
async fn read_content(context: &Context, hash: TxHash) -> Option<alloy_primitives::B256> {
    #[derive(serde::Deserialize)]
    struct Mined {
        to: Option<Address>,
        value: U256,
        input: Bytes,
    }
    let Mined { to, value, input } = context.ask_about("eth_getTransactionByHash", hash).await?;
    Some(content_digest(to, value, &input))
}

async fn prepare(
    context: &Arc<Context>,
    tx: &Tx,
    SendTerms { owner, reference, replace, bumps, bump_after, first }: SendTerms,
) -> Result<(Arc<Tx>, Demands), SendError> {
    let bumps = recover_bumps(context, bumps, tx.received_at().unwrap_or(0)).await?;
    context.config().pool.check_bumps(tx, &bumps)?;
    check_gas(tx, &bumps, &context.head().rules)?;
    let reference = reference.map(|text| Reference { sender: tx.sender(), owner, text });
    let unrelated = match &reference {
        Some(reference) => identify_rival(context, reference).await?,
        None => None,
    };
    let tx = tx.clone().with_terms(Terms { label: Label::NONE, bumps, bump_after });
    Ok((Arc::new(tx), Demands { reference, replace, first, unrelated }))
}

/// Where gas is left to the node, that judges only `tx`, and a bump is released without asking it.
fn check_gas(tx: &Tx, bumps: &[Arc<Tx>], rules: &Rules) -> Result<(), Refusal> {
    let (own, content) = (tx.gas_limit(), tx.content());
    for (index, bump) in bumps.iter().enumerate().filter(|_| rules.judge == Judge::Node) {
        let least = if bump.content() == content { own } else { own.min(TRANSFER_GAS) };
        let most = own.max(rules.gas_limit);
        if !(least..=most).contains(&bump.gas_limit()) {
            let cause = format!("its gas limit must be from {least} to {most}");
            return Err(Refusal::InvalidBump { index, cause });
        }
    }
    Ok(())
}

async fn recover_bumps(
    context: &Arc<Context>,
    raws: Vec<Vec<u8>>,
    received_at: u64,
) -> Result<Vec<Arc<Tx>>, Refusal> {
    if raws.is_empty() {
        return Ok(Vec::new());
    }
    let (context, rules) = (context.clone(), context.head().rules);
    let recovered = on_all_cores(raws, move |raw| {
        let (signed, _) = pool_core::decode(&raw)?;
        context.config().policy.check(&signed, raw.len())?;
        Ok::<_, Refusal>(Arc::new(rules.validate(signed)?.received(received_at)))
    });
    let invalid = |index, cause: Refusal| Refusal::InvalidBump { index, cause: cause.to_string() };
    let recovered = recovered.await.into_iter().enumerate();
    recovered.map(|(index, bump)| bump.map_err(|cause| invalid(index, cause))).collect()
}
