//! WebSocket subscriptions. Each is a stream that its connection pulls when the socket has room, so a
//! subscriber that does not read holds up nobody and nothing piles up for it.

use std::sync::Arc;

use alloy_primitives::U128;
use futures_util::stream::{self, StreamExt};
use rpc_api::RpcError;

use super::feed::Feed;
use super::notices::Notices;
use crate::call::Session;
use crate::error;
use crate::limits::{Charge, Place};
use crate::render::Json;
use crate::reply::{Burst, LastNotice, Subscription};

pub(crate) fn no_such_subscription(kind: &str, namespace: &str) -> RpcError {
    error::not_found(format!("no {kind:?} subscription in {namespace} namespace"))
}

pub(super) struct Subscriber {
    pub(super) id: U128,
    pub(super) session: Arc<Session>,
    pub(super) feed: Feed,
    pub(super) _held: (Charge, Place),
}

impl Subscriber {
    /// Its notices, as calls of `method`, until the session ends it.
    pub(super) fn into_stream(self, method: &str) -> Subscription {
        let (id, session) = (self.id, self.session.clone());
        let opening = format!(
            r#"{{"jsonrpc":"2.0","method":"{method}","params":{{"subscription":"{id:#x}","result":"#
        );
        let bursts = stream::unfold((self, opening), async |(mut this, opening)| {
            Some((this.next_burst(&opening).await, (this, opening)))
        });
        let (bursts, handle) = stream::abortable(bursts);
        session.lock().insert(id, handle);
        bursts.boxed()
    }

    async fn next_burst(&mut self, opening: &str) -> Result<Burst, LastNotice> {
        self.feed.ready().await;
        let mut notices = Notices::of_subscription(opening);
        let Err(failure) = self.feed.read(&mut notices).await else {
            return Ok(notices.into_burst());
        };
        let mut message = Json::default();
        message.raw(opening.trim_end_matches(r#""result":"#));
        message.raw(r#""error":"#).value(&failure).raw("}}");
        metrics::counter!("txpool_subscribers_closed_total").increment(1);
        Err(LastNotice(message.0.into()))
    }
}

impl Drop for Subscriber {
    fn drop(&mut self) {
        self.session.lock().remove(&self.id);
    }
}
