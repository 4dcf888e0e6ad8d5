//! The work around a send with terms: checking its bumps, and asking the chain what the rules cannot know.

use std::sync::Arc;

use alloy_primitives::{Address, Bytes, TxHash, U256};
use pool_core::{
    Judge, Key, Label, Reference, Refusal, Rules, State as TxState, Terms, Tx, content_digest,
};
use state_adapter::{Inclusion, SourceError};

use super::rules::{Demands, Rival, Standing, label_of, nonce_taken};
use crate::admission::SendResult;
use crate::context::Context;
use crate::error::{Rejected, SendError};
use crate::history::{Class, NonceUse, Outcome};
use crate::sends::{Sends, on_all_cores};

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
    let attached = attach(context, &mut sends, 0, terms).await;
    let result = sends.send_one().await;
    match attached {
        Some(attached) => attached.conclude(context, result),
        None => result,
    }
}

/// What is needed to answer a send with terms, once its admission has a result.
pub struct Attached {
    hash: TxHash,
    key: Key,
    reference: Option<Reference>,
    replace: bool,
    loses_bumps: bool,
}

/// Gives `terms` to the transaction at `place` of `sends`, unless that has failed its checks.
pub(crate) async fn attach(
    context: &Arc<Context>,
    sends: &mut Sends<'_>,
    place: usize,
    terms: SendTerms,
) -> Option<Attached> {
    let tx = sends.admission_mut().tx(place)?;
    let (hash, replace) = (tx.hash(), terms.replace);
    let loses_bumps = !terms.bumps.is_empty()
        && (sends.admission_mut().comes_before(&hash, place)
            || context.read(|state| state.pool.has_seen(&hash)));
    let prepared = prepare(context, &tx, terms).await;
    let reference = prepared.as_ref().ok().and_then(|(_, demands)| demands.reference.clone());
    sends.admission_mut().set_terms(place, prepared);
    Some(Attached { hash, key: tx.key(), reference, replace, loses_bumps })
}

impl Attached {
    pub(crate) fn conclude(self, context: &Context, result: SendResult) -> SendResult {
        let Self { hash, key, reference, replace, loses_bumps } = self;
        // A payment with this reference would have been a repeat, so those bytes made another.
        if let Err(Rejected { error: SendError::Mined { refusal, .. }, .. }) = &result
            && reference.is_some()
            && context
                .read(|state| label_of(&state.pool, &hash).is_some_and(|it| it.pays().is_some()))
        {
            return Err(Rejected::of(hash, refusal.clone()));
        }
        // Known bytes are kept and gain nothing, which the caller has to hear.
        let known = Err(Rejected::of(hash, Refusal::AlreadyKnown));
        if result != Ok(hash) && result != known {
            return result;
        }
        let Some(reference) = reference else { return if loses_bumps { known } else { result } };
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
