//! WebSocket subscriptions. Each is a stream that its connection pulls when the socket has room, so a
//! subscriber that does not read holds up nobody and nothing piles up for it.

use std::collections::HashMap;
use std::sync::Arc;

use alloy_rpc_types_eth::Filter;
use bytes::Bytes;
use futures_util::stream::{self, AbortHandle, BoxStream, StreamExt};
use parking_lot::Mutex;
use pool_service::Subscriber;
use rpc_api::{RpcError, params};
use serde_json::value::RawValue;
use tokio::sync::OwnedSemaphorePermit;

use super::filters::id_argument;
use super::{EventFilter, Id, Notices, STRETCH, Watch, new_id};
use crate::dispatch::Caller;
use crate::methods::Params;
use crate::render::Json;
use crate::{Api, error};

/// About this many bytes of notices go out with one write.
const BURST_SIZE: usize = 64 << 10;
/// Bounds the events looked at in one go, where a filter lets few through.
const BURST_STRETCHES: usize = 64;

#[derive(Clone, Copy, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub(crate) enum Namespace {
    Eth,
    Txpool,
}

/// Bursts of messages. An `Err` is the last message: it tells the client that it has missed events.
pub(crate) type Subscription = BoxStream<'static, Result<Vec<Bytes>, Bytes>>;

/// What one WebSocket message may do to its connection's subscriptions.
#[derive(Default)]
pub(crate) struct Session {
    live: Arc<Mutex<HashMap<Id, AbortHandle>>>,
    /// They start once the reply that names them has been written.
    opened: Mutex<Vec<Subscription>>,
}

impl Session {
    /// A session for the next message on the same connection.
    pub(crate) fn fork(&self) -> Self {
        Self { live: self.live.clone(), opened: Mutex::default() }
    }

    pub(crate) fn into_opened(self) -> Vec<Subscription> {
        self.opened.into_inner()
    }
}

struct Feed {
    api: Arc<Api>,
    watch: Watch,
    events: Subscriber,
    /// A notification up to its `result` or `error`.
    opening: String,
    prefix: String,
    /// Owed to the client after the notices that came before it.
    failure: Option<RpcError>,
    _turn: OwnedSemaphorePermit,
}

impl Feed {
    async fn next_burst(&mut self) -> Result<Vec<Bytes>, Bytes> {
        if let Some(failure) = &self.failure {
            let mut message = Json::default();
            message.raw(&self.opening).raw(r#""error":"#).value(failure).raw("}}");
            metrics::counter!("txpool_subscribers_closed_total").increment(1);
            return Err(message.0.into());
        }
        self.events.ready().await;
        let mut notices = Notices::new(&self.prefix, "}}");
        for _ in 0..BURST_STRETCHES {
            let written = match self.events.try_next(STRETCH) {
                Ok(Some(batch)) => self.watch.write(&self.api, &batch, &mut notices).await,
                Ok(None) => break,
                Err(missed) => Err(error::cursor(missed)),
            };
            self.failure = written.err();
            if self.failure.is_some() || notices.json.len() >= BURST_SIZE {
                break;
            }
        }
        let (text, mut start) = (Bytes::from(notices.json.0), 0);
        Ok(notices
            .ends
            .into_iter()
            .map(|end| text.slice(std::mem::replace(&mut start, end)..end))
            .collect())
    }
}

impl Caller<'_> {
    pub(crate) fn subscribe(&self, namespace: Namespace, params: Params) -> Result<Json, RpcError> {
        let session = self.websocket()?;
        let (kind, _): (String, Option<&RawValue>) = params::parse(params)?;
        let stream = self.api.service.events();
        let mut events = stream.subscribe();
        let watch = match (namespace, &*kind) {
            (Namespace::Eth, "newPendingTransactions") => Watch::Pending { full: option(params)? },
            (Namespace::Eth, "newHeads") => Watch::Headers,
            (Namespace::Eth, "logs") => Watch::logs(option::<Filter>(params)?)?,
            (Namespace::Txpool, "events") => {
                let filter: EventFilter = option(params)?;
                if let Some(after) = &filter.after {
                    events = after
                        .parse()
                        .and_then(|cursor| stream.resume(cursor))
                        .map_err(error::cursor)?;
                }
                Watch::Events(Box::new(filter))
            }
            _ => {
                return Err(error::not_found(format!(
                    "no {kind:?} subscription in {namespace} namespace"
                )));
            }
        };
        let id = new_id();
        let opening = format!(
            r#"{{"jsonrpc":"2.0","method":"{namespace}_subscription","params":{{"subscription":"{id:#x}","#
        );
        let prefix = format!(r#"{opening}"result":"#);
        let turn = self.api.watcher_turn()?;
        let feed = Feed {
            api: self.api.clone(),
            watch,
            events,
            opening,
            prefix,
            failure: None,
            _turn: turn,
        };
        let bursts = stream::unfold(feed, async |mut feed| Some((feed.next_burst().await, feed)));
        let (bursts, handle) = stream::abortable(bursts);
        session.live.lock().insert(id, handle);
        session.opened.lock().push(bursts.boxed());
        Ok(Json::of(&id))
    }

    pub(crate) fn unsubscribe(&self, params: Params) -> Result<Json, RpcError> {
        let session = self.websocket()?;
        let handle = id_argument(params)?.and_then(|id| session.live.lock().remove(&id));
        handle.ok_or_else(|| params::server_error("subscription not found"))?.abort();
        Ok(Json::of(&true))
    }

    fn websocket(&self) -> Result<&Session, RpcError> {
        self.session.ok_or_else(|| error::not_found("notifications not supported"))
    }
}

/// The argument after the subscription's name.
fn option<T: serde::de::DeserializeOwned + Default>(params: Params) -> Result<T, RpcError> {
    params::parse(params).map(|(_, option): (&RawValue, Option<T>)| option.unwrap_or_default())
}
