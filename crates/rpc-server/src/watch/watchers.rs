//! Opens subscriptions and filters, within the places and the memory that they share.

use std::sync::Arc;

use alloy_primitives::{B128, U128};
use jsonrpsee::PendingSubscriptionSink;
use pool_service::{CursorError, Service};
use rpc_api::RpcError;
use rpc_api::types::EventQuery;

use super::feed::{Feed, Topic, cursor_in, filter_size, tidy};
use super::filters::{Filter, Filters};
use super::logs::LogCache;
use super::pages::{self, Bounds};
use super::rendered::Rendered;
use super::subscriptions::Subscriber;
use crate::call::Call;
use crate::config::Limits;
use crate::error;
use crate::limits::{Charge, Class, Holder, Memory, Place, Places};
use crate::render::Json;
use crate::reply::{Answer, Reply};

pub(crate) struct Watchers {
    service: Arc<Service>,
    memory: Arc<Memory>,
    places: Arc<Places>,
    filters: Filters,
    logs: Arc<LogCache>,
    rendered: Arc<Rendered>,
    /// A poll ends early once it has this many bytes.
    poll_size: usize,
}

impl Watchers {
    pub(crate) fn new(service: Arc<Service>, limits: &Limits, memory: Arc<Memory>) -> Self {
        Self {
            logs: LogCache::new(service.clone(), memory.clone(), limits.buffers / 8),
            service,
            memory,
            places: Places::new("subscriptions", limits.subscriptions, limits.patience()),
            filters: Filters::default(),
            rendered: Arc::default(),
            poll_size: limits.reply,
        }
    }

    fn open(&self, holder: &Arc<Holder>, topic: Topic) -> Result<(Feed, Charge, Place), RpcError> {
        let mut charge = self.memory.charge(holder, Class::Standing);
        charge.grow(topic.size()).map_err(error::no_room)?;
        let feed = Feed::new(topic, &self.service, self.logs.clone(), self.rendered.clone())?;
        let no_place = || error::over_limit("subscriptions and filters", "--rpc.max-subscriptions");
        Ok((feed, charge, self.places.take(holder).ok_or_else(no_place)?))
    }

    /// Accepts or rejects a subscription. It goes to its connection with the reply that names it.
    pub(crate) async fn subscribe(
        &self,
        pending: PendingSubscriptionSink,
        call: &Call,
        topic: Result<Topic, RpcError>,
    ) {
        let opened = topic.and_then(|topic| {
            call.caller.require(topic.role(), "this subscription")?;
            let (session, id) = (call.caller.session()?.clone(), new_id());
            let (feed, charge, place) = self.open(&call.caller.holder, topic)?;
            let subscriber = Subscriber { id, session, feed, _held: (charge, place) };
            let mut reply = Reply::from(Json::of(&id));
            reply.subscriptions.push(subscriber.into_stream(pending.method_name()));
            call.answer_with::<()>(reply);
            Ok(())
        });
        match opened {
            Ok(()) => drop(pending.accept().await),
            Err(error) => pending.reject(error).await,
        }
    }

    /// A page of the stored events. A call that may wait takes a subscription's place.
    pub(crate) async fn page(&self, call: &Call, query: EventQuery) -> Answer {
        let bounds = Bounds::new(query.limit, query.wait_ms, self.poll_size)?;
        let filter = tidy(query.into())?;
        let reader = self.service.feed(cursor_in(&filter)?).map_err(error::cursor)?;
        // Not the connection, so that losing the place ends only the wait.
        let waiter = Holder::new(call.caller.client().clone());
        let mut charge = self.memory.charge(&waiter, Class::Standing);
        charge.grow(filter_size(&filter)).map_err(error::no_room)?;
        let no_place = || error::over_limit("calls that wait", "--rpc.max-subscriptions");
        let place = || self.places.take(&waiter).ok_or_else(no_place);
        let _place = (!bounds.wait.is_zero()).then(place).transpose()?;
        let is_cut = waiter.unless_cut(std::future::pending::<()>());
        pages::read(call, reader, &filter, bounds, is_cut).await
    }

    pub(crate) fn install_filter(&self, call: &Call, topic: Topic) -> Result<U128, RpcError> {
        // It outlives the connection.
        let (holder, id) = (Holder::new(call.caller.client().clone()), new_id());
        let (feed, charge, place) = self.open(&holder, topic)?;
        self.filters.insert(id, Filter::new(holder, feed, charge, place));
        Ok(id)
    }

    /// A filter that has missed something says so once, and is gone.
    pub(crate) async fn poll_filter(&self, call: &Call, id: &str) -> Answer {
        let answer = self.filters.renew(id)?.poll(call, self.poll_size).await;
        if answer.as_ref().is_err_and(|error| *error == error::cursor(CursorError::TooOld)) {
            self.filters.remove(id);
        }
        answer
    }

    pub(crate) fn log_filter(
        &self,
        id: &str,
    ) -> Result<Arc<alloy_rpc_types_eth::Filter>, RpcError> {
        self.filters.renew(id)?.log_filter()
    }

    pub(crate) fn uninstall_filter(&self, id: &str) -> bool {
        self.filters.remove(id)
    }

    pub(crate) fn expire_filters(&self) {
        self.filters.expire();
    }
}

/// Unguessable, since whoever knows a filter's id can drain it. The top bit keeps its length fixed.
fn new_id() -> U128 {
    U128::from_be_bytes(B128::random().0) | (U128::ONE << 127)
}
