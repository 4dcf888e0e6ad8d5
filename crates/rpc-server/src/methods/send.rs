//! `eth_sendRawTransaction`, and EIP-7966's `eth_sendRawTransactionSync`.

use std::borrow::Cow;
use std::time::Duration;

use alloy_primitives::{TxHash, U64, hex};
use jsonrpsee::types::ErrorObject;
use pool_core::{Refusal, State};
use pool_service::{Event, Rejected, SendError};
use rpc_api::{RpcError, params};
use serde::Deserialize;

use super::Params;
use crate::Api;
use crate::error::{self, Data};
use crate::render::Json;

const DEFAULT_WAIT: Duration = Duration::from_secs(20);
const MAX_WAIT: Duration = Duration::from_secs(60);
const TIMEOUT_CODE: i32 = 4;

/// A transaction's bytes, decoded straight from the request's text.
#[derive(Deserialize)]
#[serde(try_from = "Text")]
struct Raw(Vec<u8>);

#[derive(Deserialize)]
#[serde(transparent)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

impl TryFrom<Text<'_>> for Raw {
    type Error = String;

    fn try_from(Text(text): Text) -> Result<Self, String> {
        if !text.is_empty() && !text.starts_with("0x") && !text.starts_with("0X") {
            return Err("hex string without 0x prefix".into());
        }
        hex::decode(&*text).map(Self).map_err(|error| format!("invalid hex string: {error}"))
    }
}

pub(crate) fn raw_transaction(params: Params) -> Result<Vec<u8>, RpcError> {
    // As every client writes it. What decodes as hex holds no quote or escape, so it needs no scan.
    let text = params.and_then(|params| params.get().strip_prefix("[\"")?.strip_suffix("\"]"));
    match text.filter(|text| text.starts_with("0x")).map(hex::decode) {
        Some(Ok(raw)) => Ok(raw),
        _ => params::parse(params).map(|(Raw(raw),)| raw),
    }
}

pub(crate) fn send_result(outcome: Result<TxHash, Rejected>) -> Result<Json, RpcError> {
    let mut json = Json::with_capacity(68);
    json.bytes(outcome.map_err(error::rejected)?);
    Ok(json)
}

impl Api {
    /// Sends, and waits for the receipt or for the transaction to leave the pool without one.
    pub(super) async fn send_and_wait(&self, params: Params<'_>) -> Result<Json, RpcError> {
        let (Raw(raw), millis): (Raw, Option<U64>) = params::parse(params)?;
        let asked = millis
            .filter(|millis| !millis.is_zero())
            .map(|millis| Duration::from_millis(millis.to()));
        let wait = asked.unwrap_or(DEFAULT_WAIT).min(MAX_WAIT);
        let _turn = self.watcher_turn()?;
        let hash = match self.service.send(raw).await {
            // So that a call that timed out can simply be repeated.
            Ok(hash)
            | Err(Rejected {
                hash: Some(hash),
                error: SendError::Refused(Refusal::AlreadyKnown),
            }) => hash,
            Err(rejected) => return Err(error::rejected(rejected)),
        };
        let Ok(exit) = tokio::time::timeout(wait, self.exit_of(hash)).await else {
            let message = format!(
                "The transaction was added to the transaction pool but wasn't processed in {wait:?}"
            );
            return Err(ErrorObject::owned(TIMEOUT_CODE, message, Some(hash)));
        };
        let data = |reason| Data { hash: Some(hash), ..Data::new(reason) };
        match exit {
            Some(State::Replaced(by)) => Err(Data { replaced_by: Some(by), ..data("replaced") }
                .error(format!("transaction replaced by {by}"))),
            Some(State::Dropped(reason)) => {
                Err(data(reason.name()).error(format!("transaction dropped: {}", reason.name())))
            }
            _ => self.receipt(hash).await,
        }
    }

    /// Waits until `hash` is not pooled. Returns its state, unless that is already forgotten.
    async fn exit_of(&self, hash: TxHash) -> Option<State> {
        loop {
            let mut events = self.service.events().subscribe();
            let state = self.service.transaction_status(&hash)?.state;
            if !state.is_pooled() {
                return Some(state);
            }
            while let Ok(batch) = events.next().await {
                let exit = batch.iter().find_map(|(_, event)| match event {
                    Event::Tx(event) if event.hash == hash && !event.state.is_pooled() => {
                        Some(event.state)
                    }
                    _ => None,
                });
                if exit.is_some() {
                    return exit;
                }
            }
        }
    }
}
