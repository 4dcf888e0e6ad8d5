//! Turns the event stream into one client's notices.

use std::sync::Arc;

use alloy_primitives::map::AddressSet;
use alloy_rpc_types_eth::Filter;
use pool_service::{Cursor, Event, EventBatch, Events, Subscriber, TxEvent};
use rpc_api::types::EventFilter;
use rpc_api::{Role, RpcError, params};

use super::logs::{LogCache, LogWatch};
use super::notices::Notices;
use crate::render::Json;
use crate::{describe, error};

/// A burst ends once it has this many bytes, or has looked at this many events.
const BURST_SIZE: usize = 64 << 10;
const BURST_EVENTS: usize = 2048;
/// What a feed holds beside its lists, and what each entry of a list does.
const FEED_SIZE: usize = 2 << 10;
const ENTRY_SIZE: usize = 96;

/// What a client wants to hear of.
pub(crate) enum Topic {
    Pending { full: bool },
    Headers,
    BlockHashes,
    Logs(Box<LogWatch>),
    Events(Box<EventFilter>),
}

impl Topic {
    pub(crate) fn logs(filter: Filter) -> Result<Self, RpcError> {
        let range = filter.block_option.ensure_valid_block_range();
        range.map_err(|_| params::invalid("invalid block range params"))?;
        params::check_list_lengths(params::list_lengths(&filter))?;
        Ok(Self::Logs(Box::new(LogWatch::new(filter))))
    }

    pub(crate) fn events(mut filter: EventFilter) -> Result<Self, RpcError> {
        params::check_list_lengths(address_counts(&filter))?;
        if let Some(states) = &mut filter.states {
            states.sort_unstable_by_key(|state| *state as u8);
            states.dedup();
            states.shrink_to_fit();
        }
        Ok(Self::Events(Box::new(filter)))
    }

    /// The lowest role that may hear of it.
    pub(super) const fn role(&self) -> Role {
        match self {
            Self::Headers | Self::BlockHashes | Self::Logs(_) => Role::Wallet,
            Self::Pending { .. } | Self::Events(_) => Role::Reader,
        }
    }

    /// The memory that a feed of it holds for as long as it lasts.
    pub(super) fn size(&self) -> usize {
        let entries = match self {
            Self::Logs(logs) => logs.entries(),
            Self::Events(filter) => address_counts(filter).sum(),
            _ => 0,
        };
        FEED_SIZE + entries * ENTRY_SIZE
    }

    /// How many events to take at once. Whole transactions can be large, and are taken singly.
    fn stride(&self) -> usize {
        match self {
            Self::Pending { full: true } => 1,
            Self::Events(filter) if filter.full == Some(true) => 1,
            _ => 32,
        }
    }

    fn write(&mut self, batch: &EventBatch, out: &mut Notices<'_>) {
        for (cursor, event) in batch.iter() {
            out.examined += 1;
            match (&mut *self, event) {
                (Self::Pending { full }, Event::Tx(event)) => match event.newly_pending() {
                    Some(tx) if *full => out.push(|json| json.transaction(tx)),
                    Some(_) => out.push(|json| json.bytes(event.hash)),
                    None => {}
                },
                (Self::Events(filter), Event::Tx(event)) if matches(filter, event) => {
                    out.push(|json| write_event(json, filter, cursor, event));
                }
                (Self::Headers, Event::Block(_, header)) => out.push(|json| json.raw(header.get())),
                (Self::BlockHashes, Event::Block(block, _)) => {
                    out.push(|json| json.bytes(block.hash));
                }
                (Self::Logs(logs), Event::Block(block, _)) => logs.note_block(*block),
                (Self::Logs(logs), Event::Reorg(ancestor)) => logs.note_reorg(*ancestor),
                _ => {}
            }
        }
    }
}

fn address_counts(filter: &EventFilter) -> impl Iterator<Item = usize> {
    [&filter.from, &filter.to].into_iter().flatten().map(AddressSet::len)
}

fn matches(filter: &EventFilter, event: &TxEvent) -> bool {
    let names = |list: &Option<AddressSet>, address: Option<_>| {
        list.as_ref().is_none_or(|it| it.is_empty() || address.is_some_and(|a| it.contains(&a)))
    };
    let states = filter.states.as_deref().unwrap_or_default();
    event.changes_state()
        && names(&filter.from, Some(event.key.sender))
        && names(&filter.to, event.to)
        && (states.is_empty() || states.contains(&describe::state_name(event.state)))
}

/// Writes an `rpc_api::types::Event`, without building its transaction as a tree.
fn write_event<'a>(
    json: &'a mut Json,
    filter: &EventFilter,
    cursor: Cursor,
    event: &TxEvent,
) -> &'a mut Json {
    json.value(&describe::event(event)).0.pop();
    json.raw(r#","cursor":"#).value(&format_args!("{cursor}"));
    if let Some(detail) = event.detail.as_ref().filter(|_| filter.full == Some(true)) {
        json.raw(r#","transaction":"#).transaction(&detail.tx);
    }
    json.raw("}")
}

/// A topic, and how far its client has come.
pub(super) struct Feed {
    topic: Topic,
    events: Subscriber,
    logs: Arc<LogCache>,
}

impl Feed {
    /// It starts now, or after the cursor that the topic names.
    pub(super) fn new(
        topic: Topic,
        events: &Arc<Events>,
        logs: Arc<LogCache>,
    ) -> Result<Self, RpcError> {
        let after = if let Topic::Events(filter) = &topic { filter.after.as_ref() } else { None };
        let events = match after {
            Some(after) => after.parse().and_then(|it| events.resume(it)).map_err(error::cursor)?,
            None => events.subscribe(),
        };
        Ok(Self { topic, events, logs })
    }

    pub(super) const fn role(&self) -> Role {
        self.topic.role()
    }

    pub(super) fn log_filter(&self) -> Option<Arc<Filter>> {
        if let Topic::Logs(logs) = &self.topic { Some(logs.filter()) } else { None }
    }

    fn has_logs_to_read(&self) -> bool {
        matches!(&self.topic, Topic::Logs(logs) if logs.has_work())
    }

    /// Waits until there is something to read.
    pub(super) async fn ready(&mut self) {
        if !self.has_logs_to_read() {
            self.events.ready().await;
        }
    }

    /// Writes the next burst into `out`, which must be new. Returns whether there was anything to
    /// look at. The feed moves only past what it has written, even if this fails or is cancelled.
    pub(super) async fn read(&mut self, out: &mut Notices<'_>) -> Result<bool, RpcError> {
        while !self.has_logs_to_read() && out.len() < BURST_SIZE && out.examined < BURST_EVENTS {
            match self.events.try_next(self.topic.stride()) {
                Ok(Some(batch)) => self.topic.write(&batch, out),
                Err(missed) if out.examined == 0 => return Err(error::cursor(missed)),
                // The next read meets the same error.
                Ok(None) | Err(_) => break,
            }
        }
        if let Topic::Logs(logs) = &mut self.topic {
            logs.write_next(&self.logs, out).await?;
        }
        Ok(out.examined > 0)
    }
}
