//! Subscriptions and polling filters. Both are a place in the service's event stream and a [`Watch`]
//! that turns events into notices, so both cost no memory while they wait and neither can skip.

mod filters;
mod logs;
mod subscriptions;

use alloy_primitives::map::AddressSet;
use alloy_primitives::{B128, U128};
use alloy_rpc_types_eth::Filter;
use pool_service::{Cursor, Event, EventBatch, TxEvent};
use rpc_api::{RpcError, params};
use serde::Deserialize;
use tokio::sync::OwnedSemaphorePermit;

pub(crate) use self::filters::Filters;
pub(crate) use self::logs::LogCache;
use self::logs::LogWatch;
pub(crate) use self::subscriptions::{Namespace, Session, Subscription};
use crate::render::{Json, StateJson, StateName};
use crate::{Api, error};

/// How many events are turned into notices before the notices' size is looked at.
const STRETCH: usize = 32;

/// Names a subscription or a filter. Unguessable, since whoever knows a filter's id can drain it.
type Id = U128;

fn new_id() -> Id {
    // The top bit keeps the length fixed.
    Id::from_be_bytes(B128::random().0) | (Id::ONE << 127)
}

/// What a client wants to hear of.
pub(crate) enum Watch {
    Pending { full: bool },
    Headers,
    BlockHashes,
    Logs(Box<LogWatch>),
    Events(Box<EventFilter>),
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct EventFilter {
    from: Option<AddressSet>,
    to: Option<AddressSet>,
    states: Option<Vec<StateName>>,
    full: Option<bool>,
    after: Option<String>,
}

impl EventFilter {
    fn matches(&self, event: &TxEvent) -> bool {
        let names = |list: &Option<AddressSet>, address: Option<_>| {
            list.as_ref()
                .is_none_or(|list| list.is_empty() || address.is_some_and(|a| list.contains(&a)))
        };
        let states = self.states.as_deref().unwrap_or_default();
        event.changes_state()
            && names(&self.from, Some(event.key.sender))
            && names(&self.to, event.to)
            && (states.is_empty() || states.contains(&event.state.into()))
    }

    fn write(&self, json: &mut Json, cursor: Cursor, event: &TxEvent) {
        json.value(&StateJson::new(event.hash, event.key, event.state, event.reason())).0.pop();
        json.raw(r#","cursor":"#).value(&format_args!("{cursor}"));
        if let Some(detail) = event.detail.as_ref().filter(|_| self.full == Some(true)) {
            json.raw(r#","transaction":"#).transaction(&detail.tx);
        }
        json.raw("}");
    }
}

/// Notices, one after the other in one buffer, each between a prefix and a suffix.
pub(crate) struct Notices<'a> {
    prefix: &'a str,
    suffix: &'a str,
    json: Json,
    ends: Vec<usize>,
}

impl<'a> Notices<'a> {
    fn new(prefix: &'a str, suffix: &'a str) -> Self {
        Self { prefix, suffix, json: Json::default(), ends: Vec::new() }
    }

    fn push(&mut self, write: impl FnOnce(&mut Json)) {
        write(self.json.raw(self.prefix));
        self.ends.push(self.json.raw(self.suffix).len());
    }
}

impl Watch {
    pub(crate) fn logs(filter: Filter) -> Result<Self, RpcError> {
        filter
            .block_option
            .ensure_valid_block_range()
            .map_err(|_| params::invalid("invalid block range params"))?;
        Ok(Self::Logs(Box::new(LogWatch::new(filter))))
    }

    async fn write(
        &mut self,
        api: &Api,
        batch: &EventBatch,
        out: &mut Notices<'_>,
    ) -> Result<(), RpcError> {
        for (cursor, event) in batch.iter() {
            match (&mut *self, event) {
                (Self::Pending { full }, Event::Tx(event)) => match event.newly_pending() {
                    Some(tx) if *full => out.push(|json| _ = json.transaction(tx)),
                    Some(_) => out.push(|json| _ = json.bytes(event.hash)),
                    None => {}
                },
                (Self::Events(filter), Event::Tx(event)) if filter.matches(event) => {
                    out.push(|json| filter.write(json, cursor, event));
                }
                (Self::Headers, Event::Block(_, header)) => {
                    out.push(|json| _ = json.raw(header.get()))
                }
                (Self::BlockHashes, Event::Block(block, _)) => {
                    out.push(|json| _ = json.bytes(block.hash))
                }
                (Self::Logs(logs), Event::Block(block, _)) => {
                    logs.add_block(api, *block, out).await?
                }
                (Self::Logs(logs), Event::Reorg(ancestor)) => logs.rewind(*ancestor, out),
                _ => {}
            }
        }
        Ok(())
    }
}

impl Api {
    /// A place among the subscriptions, filters and synchronous sends.
    pub(crate) fn watcher_turn(&self) -> Result<OwnedSemaphorePermit, RpcError> {
        let turn = self.watchers.clone().try_acquire_owned();
        turn.map_err(|_| error::over_limit("subscriptions and filters", "--rpc.max-subscriptions"))
    }
}
