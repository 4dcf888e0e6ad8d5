//! Turns the event stream into one client's notices.

use std::sync::Arc;

use alloy_primitives::map::AddressSet;
use alloy_rpc_types_eth::Filter;
use pool_core::Tx;
use pool_service::{Cursor, Event, EventBatch, FeedReader, Service, Subscriber, TxEvent};
use rpc_api::types::EventFilter;
use rpc_api::{Role, RpcError, params};

use super::logs::{LogCache, LogWatch};
use super::notices::{BURST_SIZE, Notices};
use super::rendered::Rendered;
use crate::render::Json;
use crate::{describe, error};

/// A burst also ends once it has looked at this many events.
const BURST_EVENTS: usize = 2048;
const EVENTS_AT_ONCE: usize = 32;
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

    pub(crate) fn events(filter: EventFilter) -> Result<Self, RpcError> {
        Ok(Self::Events(Box::new(tidy(filter)?)))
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
        match self {
            Self::Logs(logs) => FEED_SIZE + logs.entries() * ENTRY_SIZE,
            Self::Events(filter) => filter_size(filter),
            _ => FEED_SIZE,
        }
    }

    /// Writes the events of `batch` until the burst is full, and returns how many it has passed. It
    /// leaves out those up to the position `replayed`, which came from the disk.
    fn write(
        &mut self,
        batch: &EventBatch,
        replayed: Option<u64>,
        rendered: &Rendered,
        out: &mut Notices<'_>,
    ) -> usize {
        let before = out.examined;
        for (cursor, event) in batch.iter() {
            if out.len() >= BURST_SIZE {
                break;
            }
            out.examined += 1;
            if replayed.is_some_and(|position| cursor.is_up_to(position)) {
                continue;
            }
            match (&mut *self, event) {
                (Self::Pending { full }, Event::Tx(event)) => match event.newly_pending() {
                    Some(tx) if *full => out.push(|json| rendered.write(json, tx)),
                    Some(_) => out.push(|json| json.bytes(event.hash)),
                    None => {}
                },
                (Self::Events(filter), Event::Tx(event) | Event::Final(event))
                    if matches(filter, event) =>
                {
                    let detail = event.detail.as_ref().filter(|_| filter.full == Some(true));
                    out.push(|json| write_event(json, cursor, event, detail.map(|it| &*it.tx)));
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
        out.examined - before
    }
}

fn address_counts(filter: &EventFilter) -> impl Iterator<Item = usize> {
    [&filter.from, &filter.to].into_iter().flatten().map(AddressSet::len)
}

/// Checks the lengths of its lists, and drops what they repeat.
pub(super) fn tidy(mut filter: EventFilter) -> Result<EventFilter, RpcError> {
    params::check_list_lengths(address_counts(&filter))?;
    if let Some(states) = &mut filter.states {
        states.sort_unstable_by_key(|state| *state as u8);
        states.dedup();
        states.shrink_to_fit();
    }
    Ok(filter)
}

pub(super) fn filter_size(filter: &EventFilter) -> usize {
    FEED_SIZE + address_counts(filter).sum::<usize>() * ENTRY_SIZE
}

pub(super) fn cursor_in(filter: &EventFilter) -> Result<Option<Cursor>, RpcError> {
    filter.after.as_deref().map(str::parse).transpose().map_err(error::cursor)
}

pub(super) fn matches(filter: &EventFilter, event: &TxEvent) -> bool {
    let names = |list: &Option<AddressSet>, address: Option<_>| {
        list.as_ref().is_none_or(|it| it.is_empty() || address.is_some_and(|a| it.contains(&a)))
    };
    let states = filter.states.as_deref().unwrap_or_default();
    event.changes_state()
        && (!event.is_final || filter.finality == Some(true))
        && names(&filter.from, Some(event.key.sender))
        && names(&filter.to, event.to)
        && (states.is_empty() || states.contains(&describe::state_name(event.state)))
}

/// Writes an `rpc_api::types::Event`, without building its transaction as a tree.
fn write_event<'a>(
    json: &'a mut Json,
    cursor: Cursor,
    event: &TxEvent,
    tx: Option<&Tx>,
) -> &'a mut Json {
    json.value(&describe::feed_event(cursor, event)).0.pop();
    if let Some(tx) = tx {
        json.raw(r#","transaction":"#).transaction(tx);
    }
    json.raw("}")
}

/// A topic, and how far its client has come.
pub(super) struct Feed {
    topic: Topic,
    events: Subscriber,
    service: Arc<Service>,
    /// Set while it catches up from the disk, with a cursor that is older than the ring.
    replay: Option<FeedReader>,
    /// The position at which that ended.
    replayed: Option<u64>,
    logs: Arc<LogCache>,
    rendered: Arc<Rendered>,
}

impl Feed {
    /// It starts now, or after the cursor that the topic names.
    pub(super) fn new(
        topic: Topic,
        service: &Arc<Service>,
        logs: Arc<LogCache>,
        rendered: Arc<Rendered>,
    ) -> Result<Self, RpcError> {
        let mut after = None;
        if let Topic::Events(filter) = &topic {
            after = cursor_in(filter)?;
            service.events().keep_for_resuming();
        }
        let resumed = after.and_then(|after| service.events().resume(after));
        let replay = (after.is_some() && resumed.is_none()).then(|| service.feed(after));
        let replay = replay.transpose().map_err(error::cursor)?;
        let events = resumed.unwrap_or_else(|| service.events().subscribe());
        Ok(Self { topic, events, service: service.clone(), replay, replayed: None, logs, rendered })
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
        if !self.has_logs_to_read() && self.replay.is_none() {
            self.events.ready().await;
        }
    }

    /// Writes the next burst into `out`, which must be new. Returns whether there was anything to
    /// look at. The feed moves only past what it has written, even if this fails or is cancelled.
    pub(super) async fn read(&mut self, out: &mut Notices<'_>) -> Result<bool, RpcError> {
        if self.replay.is_some() {
            return self.read_stored(out).await.map(|()| true);
        }
        while !self.has_logs_to_read() && out.len() < BURST_SIZE && out.examined < BURST_EVENTS {
            match self.events.peek(EVENTS_AT_ONCE) {
                Ok(Some(batch)) => {
                    let passed = self.topic.write(&batch, self.replayed, &self.rendered, out);
                    self.events.advance(passed);
                }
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

    /// Writes one burst of the stored events, and at their end goes over to the ring.
    async fn read_stored(&mut self, out: &mut Notices<'_>) -> Result<(), RpcError> {
        let (Some(reader), Topic::Events(filter)) = (&mut self.replay, &self.topic) else {
            return Ok(());
        };
        // An event is stored before it is published, so one of the two has it.
        self.events = self.service.events().subscribe();
        let page = reader.next_page().await.map_err(error::feed)?;
        for (cursor, event) in &page {
            out.examined += 1;
            if matches(filter, event) {
                let tx = (filter.full == Some(true)).then(|| self.service.pooled(&event.hash));
                out.push(|json| write_event(json, *cursor, event, tx.flatten().as_deref()));
            }
            if out.len() >= BURST_SIZE {
                reader.rewind_to(*cursor);
                return Ok(());
            }
        }
        if reader.is_at_end() {
            self.replayed = self.replay.take().map(|reader| reader.cursor().position());
        }
        Ok(())
    }
}
