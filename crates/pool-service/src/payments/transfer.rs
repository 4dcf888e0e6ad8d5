//! Carries the locals and their references out of one service, and into another.
//!
//! An export lists the pooled transactions first and the outcomes of named payments after them, so a
//! payment that is mined while the export runs is in one part or in both.

use std::sync::Arc;

use alloy_primitives::TxHash;
use borsh::{BorshDeserialize, BorshSerialize};
use pool_core::{Key, Label, Origin, Payment, Query, Reason, Refusal, State as TxState, Tx};

use super::request::{self, SendTerms};
use super::rules::label_of;
use crate::admission::SendResult;
use crate::cluster::Payments;
use crate::context::Context;
use crate::error::{Rejected, SendError};
use crate::exported::{Exported, Version};
use crate::history::{Class, NonceUse, Outcome};
use crate::sends::Sends;
use crate::status;

/// Bounds how long a page holds the lock, and how much memory it takes.
const PAGE_ENTRIES: usize = 1024;
const PAGE_BYTES: usize = 2 << 20;

/// Where a page of an export ended.
#[derive(Clone, Copy, Debug, BorshSerialize, BorshDeserialize)]
pub enum ExportCursor {
    Pooled(Option<Key>),
    Versions(Option<(Key, u64)>),
}

impl ExportCursor {
    pub fn to_bytes(self) -> Vec<u8> {
        borsh::to_vec(&self).expect("writing to memory")
    }

    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        borsh::from_slice(bytes).ok()
    }
}

/// One page, which may be empty though it is not the last, and the cursor of the next.
pub(crate) async fn export(
    context: &Context,
    cursor: ExportCursor,
) -> std::io::Result<(Vec<Exported>, Option<ExportCursor>)> {
    let after = match cursor {
        ExportCursor::Pooled(after) => after,
        ExportCursor::Versions(after) => {
            return Ok(context.read(|state| {
                let page: Vec<_> = state.pool.history().after(after).take(PAGE_ENTRIES).collect();
                let versions = page
                    .iter()
                    .filter_map(|it| Version::of(it))
                    .map(|it| Exported::Version(it.into()));
                let next = page.last().map(|it| ExportCursor::Versions(Some((it.key, it.serial))));
                (versions.collect(), next)
            }));
        }
    };
    let query = Query { locals_only: true, after, limit: PAGE_ENTRIES, ..Query::default() };
    let (txs, next) = context.read(|state| {
        let (rules, mut page) = (state.pool.pool(), state.pool.pool().page(&query));
        // The blobs of a mirrored transaction were never here.
        let is_sent = |tx: &Tx| rules.get(tx.key()).is_some_and(|it| it.0.origin == Origin::Rpc);
        page.transactions.retain(|tx| !tx.has_blobs() || is_sent(tx));
        (page.transactions, page.next)
    });
    let (mut lines, mut bytes) = (Vec::new(), 0);
    for tx in txs {
        let (key, raw) = (tx.key(), context.network_form(&tx).await?);
        bytes += tx.size() + tx.blob_bytes();
        lines.push(Exported::Pooled(tx, raw));
        if bytes >= PAGE_BYTES {
            return Ok((lines, Some(ExportCursor::Pooled(Some(key)))));
        }
    }
    Ok((
        lines,
        Some(next.map_or(ExportCursor::Versions(None), |it| ExportCursor::Pooled(Some(it)))),
    ))
}

/// Sends an exported transaction. If its nonce has been used since, its reference is kept all the same.
/// `None` if its bytes were known before, and so have not gained its terms.
pub(crate) async fn import_send(
    context: &Arc<Context>,
    raw: Vec<u8>,
    terms: SendTerms,
    makes_local: bool,
) -> Result<Option<TxHash>, Rejected> {
    let mut sends = Sends::check(context, vec![raw]).await.making_local(makes_local);
    let Some(tx) = sends.admission_mut().tx(0) else {
        return request::send(context, sends, terms).await.map(Some);
    };
    let (hash, sender) = (tx.hash(), tx.sender());
    let payment = terms.reference.clone().map(|text| Payment {
        reference: pool_core::Reference { sender, owner: terms.owner.clone(), text },
        first: terms.first.unwrap_or(hash),
        content: tx.content(),
    });
    let has_bumps = !terms.bumps.is_empty();
    let was_known = context.read(|state| label_of(&state.pool, &hash).is_some());
    let result = request::send(context, sends, terms).await;
    match (&result, payment) {
        (Ok(given), _) if was_known || *given != hash => {
            return Err(Rejected::of(hash, Refusal::AlreadyKnown));
        }
        (
            Err(Rejected {
                error: SendError::Refused(Refusal::NonceTooLow { .. }) | SendError::Mined { .. },
                ..
            }),
            Some(payment),
        ) => {
            let (nonce, cancels, replaced_by, winner) = (tx.nonce(), false, None, None);
            import_version(context, Version { hash, nonce, payment, cancels, replaced_by, winner })
                .await?;
        }
        (Err(Rejected { error: SendError::Refused(Refusal::AlreadyKnown), .. }), payment) => {
            let lacks_bumps = context.read(|state| {
                state.pool.pool().by_hash(&hash).is_some_and(|it| it.bumps().is_empty())
            });
            if payment.is_some() || (has_bumps && lacks_bumps) {
                return Ok(None);
            }
        }
        _ => {}
    }
    result.map(Some)
}

/// Remembers a version, and has its receipt looked up if its nonce is used. Returns once that is durable.
pub(crate) async fn import_version(context: &Context, version: Version) -> SendResult {
    let Version { hash, nonce, payment, cancels, replaced_by, winner } = version;
    let key = Key::new(payment.reference.sender, nonce);
    let fail = |error: SendError| Rejected::of(hash, error);
    context.journal().health().map_err(|down| fail(down.into()))?;
    let used = match winner {
        Some((block, winner)) => {
            let inclusion = state_adapter::Inclusion {
                block,
                block_hash: None,
                timestamp: None,
                success: None,
            };
            Some(NonceUse::By(winner, inclusion))
        }
        None => {
            let next = status::chain_nonce(context, key.sender).await;
            let is_used = next.map_err(|error| fail(error.into()))? > nonce;
            is_used.then(|| NonceUse::Unknown { after: 0, block: context.head().number })
        }
    };
    let state = match (replaced_by, used) {
        (Some(by), _) => TxState::Replaced(by),
        (None, Some(_)) => TxState::Pending,
        (None, None) => TxState::Dropped(Reason::Removed),
    };
    let label = Label { payment: Some(Box::new(payment)), cancels };
    let mut outcome = Outcome { label, ..Outcome::new(hash, key, state, Class::Local) };
    used.into_iter().for_each(|used| outcome.use_nonce(used));
    let payments = context.write(|state| {
        if !state.pool.has_seen(&hash) {
            state.pool.check_reference_room(Class::Local)?;
        }
        state.pool.adopt_outcomes(vec![outcome]);
        Ok(Payments::at(state.pool.history(), key))
    });
    let payments = payments.map_err(|refusal: Refusal| fail(refusal.into()))?;
    let unknown = |cause: String| fail(SendError::OutcomeUnknown(cause));
    if let Some((cluster, payments)) = context.cluster().zip(payments) {
        cluster.share_payments(key, payments).await.map_err(|down| unknown(down.to_string()))?;
    }
    context.committed().await.map_err(|down| unknown(down.to_string()))?;
    Ok(hash)
}
