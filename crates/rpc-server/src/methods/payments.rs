//! Sends with terms, and exports, between the API's shapes and the service's.

use alloy_primitives::{Bytes, TxHash, U64};
use pool_core::{Payment, Reference};
use pool_service::{ExportCursor, Exported, SendTerms, Service, Version};
use rpc_api::types::{
    ExportLine, ExportPage, ExportedSend, ExportedVersion, RawTransaction, SendRequest,
};
use rpc_api::{Role, RpcError, params};

use crate::call::Caller;
use crate::error;

const MAX_REFERENCE_BYTES: usize = 128;
const MAX_BUMPS: usize = 16;
const DEFAULT_BUMP_AFTER: u64 = 3;

/// The bytes and the terms of `request`, whose reference belongs to the API key `owner`.
fn terms(
    SendRequest { raw, reference, replace, bumps, bump_after }: SendRequest,
    owner: Option<String>,
) -> Result<(Vec<u8>, SendTerms), RpcError> {
    reference.as_deref().map_or(Ok(()), check_reference)?;
    let bumps: Vec<_> = bumps.into_iter().flatten().map(|bump| bump.0).collect();
    if bumps.len() > MAX_BUMPS {
        let count = bumps.len();
        return Err(params::invalid(format!(
            "{count} bumps are too many; the limit is {MAX_BUMPS}"
        )));
    }
    let (replace, bump_after) =
        (replace.unwrap_or(true), bump_after.map_or(DEFAULT_BUMP_AFTER, |it| it.to()));
    Ok((raw.0, SendTerms { owner, reference, replace, bumps, bump_after, first: None }))
}

/// The transaction and the terms of a `txpool_send`.
pub(crate) fn terms_of(
    caller: &Caller,
    request: SendRequest,
) -> Result<(Vec<u8>, SendTerms), RpcError> {
    let owner = request.reference.as_ref().map_or(Ok(None), |_| owner(caller))?;
    terms(request, owner)
}

pub(super) fn check_reference(text: &str) -> Result<(), RpcError> {
    match text.len() {
        1..=MAX_REFERENCE_BYTES => Ok(()),
        length => Err(params::invalid(format!(
            "a reference has 1 to {MAX_REFERENCE_BYTES} bytes, and this one has {length}"
        ))),
    }
}

pub(super) async fn export(
    service: &Service,
    cursor: Option<Bytes>,
) -> Result<ExportPage, RpcError> {
    let malformed = || params::invalid("not a cursor; pass the `next` of the page before");
    let cursor =
        cursor.map(|it| ExportCursor::from_bytes(&it).ok_or_else(malformed)).transpose()?;
    let unreadable =
        |it: std::io::Error| error::internal(format!("blobs cannot be read: {}", it.kind()));
    let (lines, next) = service.export(cursor).await.map_err(unreadable)?;
    let lines = lines.into_iter().map(export_line).collect();
    Ok(ExportPage { lines, next: next.map(|cursor| cursor.to_bytes().into()) })
}

/// A line of an export as it is written.
pub fn export_line(line: Exported) -> ExportLine {
    match line {
        Exported::Pooled(tx, raw) => {
            let (raw, payment) = (RawTransaction(raw), tx.label().pays());
            let held = tx.terms().filter(|terms| !terms.bumps.is_empty());
            if payment.is_none() && held.is_none() {
                return ExportLine::Plain(raw);
            }
            ExportLine::Send(ExportedSend {
                raw,
                reference: payment.map(|it| it.reference.text.clone()),
                key: payment.and_then(|it| it.reference.owner.clone()),
                first: payment.map(|it| it.first).filter(|first| *first != tx.hash()),
                replace: None,
                bumps: held
                    .map(|it| it.bumps.iter().map(|it| RawTransaction(it.encoded())).collect()),
                bump_after: held.map(|terms| U64::from(terms.bump_after)),
            })
        }
        Exported::Version(version) => {
            let Version { hash, nonce, payment, cancels, replaced_by, winner } = *version;
            let Payment { reference: Reference { sender, owner, text }, first, content } = payment;
            ExportLine::Version(ExportedVersion {
                hash,
                from: sender,
                nonce: U64::from(nonce),
                reference: text,
                key: owner,
                first,
                content,
                cancelled: cancels.then_some(true),
                replaced_by,
                winner: winner.map(|(_, hash)| hash),
                block_number: winner.map(|(block, _)| U64::from(block)),
            })
        }
    }
}

/// Takes one line of an export into `service`, and returns its hash once that is durable.
pub async fn import(
    service: &Service,
    line: ExportLine,
    makes_local: bool,
) -> Result<TxHash, RpcError> {
    let imported = match line {
        ExportLine::Plain(raw) => service.send(raw.0, makes_local).await,
        ExportLine::Send(mut send) => {
            let (first, owner) = (send.first, send.key.take());
            let (raw, terms) = terms(send.into(), owner)?;
            let known = || {
                params::invalid(
                    "these bytes were known here before, so they cannot take this reference or these bumps",
                )
            };
            service
                .import_send(raw, SendTerms { first, ..terms }, makes_local)
                .await
                .transpose()
                .ok_or_else(known)?
        }
        ExportLine::Version(it) => {
            check_reference(&it.reference)?;
            let reference = Reference { sender: it.from, owner: it.key, text: it.reference };
            let version = Version {
                hash: it.hash,
                nonce: it.nonce.to(),
                payment: Payment { reference, first: it.first, content: it.content },
                cancels: it.cancelled == Some(true),
                replaced_by: it.replaced_by,
                winner: it.block_number.map(|block| block.to()).zip(it.winner),
            };
            service.import_version(version).await
        }
    };
    imported.map_err(error::rejected)
}

/// The scope of a caller's references. Wallets without keys are strangers to each other, so they share none.
pub(super) fn owner(caller: &Caller) -> Result<Option<String>, RpcError> {
    match caller.key_name() {
        Some(name) => Ok(Some(name.into())),
        None => caller.require(Role::Reader, "a reference without an API key").map(|()| None),
    }
}
