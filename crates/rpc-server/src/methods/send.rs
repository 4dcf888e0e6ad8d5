//! EIP-7966's `eth_sendRawTransactionSync`.
//!
//! Once the transaction is pooled, every answer says so: it is a receipt, the transaction's outcome,
//! or code 4 with its hash.

use std::sync::Arc;
use std::time::Duration;

use alloy_primitives::{TxHash, U64};
use pool_core::{Refusal, State};
use pool_service::{Event, Rejected, SendError, Service};
use rpc_api::types::ErrorData;

use super::pooled;
use crate::call::Call;
use crate::config::Limits;
use crate::limits::{Holder, Places};
use crate::reply::Answer;
use crate::{error, redact};

const DEFAULT_WAIT: Duration = Duration::from_secs(20);
const MAX_WAIT: Duration = Duration::from_secs(60);

/// The sends that wait for their receipts. They have places of their own, which no reader can take.
pub(super) struct SyncSends {
    service: Arc<Service>,
    places: Arc<Places>,
}

impl SyncSends {
    pub(super) fn new(service: Arc<Service>, limits: &Limits) -> Self {
        Self { service, places: Places::new("sends", limits.subscriptions, limits.patience()) }
    }

    /// Sends, and waits for the receipt or for the transaction to leave the pool without one.
    pub(super) async fn send(&self, call: &Call, raw: Vec<u8>, millis: Option<U64>) -> Answer {
        let asked = millis.filter(|millis| !millis.is_zero());
        let wait = asked.map_or(DEFAULT_WAIT, |it| Duration::from_millis(it.to())).min(MAX_WAIT);
        // Not the connection, so that losing the place ends only the wait.
        let waiter = Holder::new(call.caller.client().clone());
        let no_place = || error::over_limit("synchronous sends", "--rpc.max-subscriptions");
        let _place = self.places.take(&waiter).ok_or_else(no_place)?;
        let hash = match self.service.send(raw, call.caller.makes_local()).await {
            // So that a call that timed out can simply be repeated.
            Ok(hash)
            | Err(Rejected {
                hash: Some(hash),
                error: SendError::Refused(Refusal::AlreadyKnown) | SendError::Mined { .. },
            }) => hash,
            Err(rejected) => return Err(error::rejected(rejected)),
        };
        let answer = waiter.unless_cut(self.outcome(call, hash, wait));
        match call.caller.stop.run_until_cancelled(answer).await {
            Some(Some(answer)) => answer,
            Some(None) => {
                Err(error::no_receipt(hash, "too many sends wait (--rpc.max-subscriptions)"))
            }
            None => Err(error::no_receipt(hash, "the server is stopping")),
        }
    }

    async fn outcome(&self, call: &Call, hash: TxHash, wait: Duration) -> Answer {
        let Ok(exit) = tokio::time::timeout(wait, self.exit_of(hash)).await else {
            let refusal = self.service.refusal_of(&hash).and_then(|last| {
                let words = redact::words(&call.caller, last.outcome.refusal()?, &hash);
                Some(format!("; no node has taken it, and one says: {words}"))
            });
            let refusal = refusal.unwrap_or_default();
            return Err(error::no_receipt(
                hash,
                format_args!("wasn't processed in {wait:?}{refusal}"),
            ));
        };
        let data = |reason| ErrorData { hash: Some(hash), ..ErrorData::new(reason) };
        let cause = match exit {
            Some(State::Replaced(by)) if !redact::may_see(&self.service, &call.caller, &by) => {
                return Err(data("replaced").error("transaction replaced"));
            }
            Some(State::Replaced(by)) => {
                let data = ErrorData { replaced_by: Some(by), ..data("replaced") };
                return Err(data.error(format!("transaction replaced by {by}")));
            }
            Some(State::Dropped(reason)) => {
                let reason = reason.name();
                return Err(data(reason).error(format!("transaction dropped: {reason}")));
            }
            _ => match pooled::receipt(&self.service, call, hash).await {
                Ok(receipt) => match call.check_room(receipt.len()) {
                    Ok(()) => return Ok(receipt),
                    Err(error) => error,
                },
                Err(error) => error,
            },
        };
        let cause = cause.message();
        let but = format!("its receipt cannot be given ({cause}); ask eth_getTransactionReceipt");
        Err(error::no_receipt(hash, but))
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
