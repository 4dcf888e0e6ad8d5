//! The shape of a layer. `RpcServiceT`'s futures cannot borrow their service, and it has three methods;
//! a [`Middleware`] is one `async fn`, and [`Layer`] does the rest.

use std::sync::Arc;

use jsonrpsee::server::middleware::rpc::{
    Batch, BatchEntry, BatchEntryErr, Notification, RpcServiceT,
};
use jsonrpsee::types::{Id, Request};
use rpc_api::RpcError;

use crate::call::{Call, Caller};
use crate::reply::Answer;

/// A service whose results can be streamed. A batch gets one answer for each entry, in order.
pub(crate) trait Calls:
    RpcServiceT<MethodResponse = Answer, NotificationResponse = Answer, BatchResponse = Vec<Answer>>
    + Send
    + Sync
    + 'static
{
}

impl<S> Calls for S where
    S: RpcServiceT<
            MethodResponse = Answer,
            NotificationResponse = Answer,
            BatchResponse = Vec<Answer>,
        > + Send
        + Sync
        + 'static
{
}

/// One step on a call's way. By default it passes everything on.
pub(crate) trait Middleware: Send + Sync + 'static {
    fn call<S: Calls>(
        &self,
        request: Request<'_>,
        next: &S,
    ) -> impl Future<Output = Answer> + Send {
        next.call(request)
    }

    /// Only the layers above [`Batches`](super::Batches) see a batch. Those below see its calls.
    fn batch<S: Calls>(
        &self,
        batch: Batch<'_>,
        next: &S,
    ) -> impl Future<Output = Vec<Answer>> + Send {
        next.batch(batch)
    }
}

/// A middleware in front of a service.
pub(crate) struct Layer<M, S>(Arc<(M, S)>);

impl<M: Clone> Layer<M, ()> {
    /// `middleware`, for an `RpcServiceBuilder`.
    pub(crate) fn of<S>(middleware: M) -> impl tower::Layer<S, Service = Layer<M, S>> {
        tower::layer::layer_fn(move |next| Layer(Arc::new((middleware.clone(), next))))
    }
}

impl<M: Middleware, S: Calls> RpcServiceT for Layer<M, S> {
    type MethodResponse = Answer;
    type NotificationResponse = Answer;
    type BatchResponse = Vec<Answer>;

    fn call<'a>(&self, request: Request<'a>) -> impl Future<Output = Answer> + Send + 'a {
        let this = self.0.clone();
        async move { this.0.call(request, &this.1).await }
    }

    fn batch<'a>(&self, batch: Batch<'a>) -> impl Future<Output = Vec<Answer>> + Send + 'a {
        let this = self.0.clone();
        async move { this.0.batch(batch, &this.1).await }
    }

    fn notification<'a>(&self, it: Notification<'a>) -> impl Future<Output = Answer> + Send + 'a {
        self.call(as_request(it))
    }
}

/// A notification is run like any call.
pub(super) fn as_request(notification: Notification<'_>) -> Request<'_> {
    let Notification { jsonrpc, method, params, extensions } = notification;
    Request { jsonrpc, id: Id::Null, method, params, extensions }
}

/// Who sent `batch`. `None` if every entry is an error already.
pub(super) fn batch_caller(batch: &Batch<'_>) -> Option<Arc<Caller>> {
    Some(Call::of(batch.iter().flatten().next()?.extensions()).caller.clone())
}

/// A batch's entry as a call, or the error that a layer above has put in its place.
pub(super) fn entry_request<'a>(
    entry: Result<BatchEntry<'a>, BatchEntryErr<'a>>,
) -> Result<Request<'a>, RpcError> {
    match entry {
        Ok(BatchEntry::Call(request)) => Ok(request),
        Ok(BatchEntry::Notification(notification)) => Ok(as_request(notification)),
        Err(error) => Err(error.into_parts().0.into_owned()),
    }
}
