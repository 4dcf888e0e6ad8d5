//! The innermost service: it calls the methods of the `RpcModule`s.
//!
//! jsonrpsee parses the arguments and serializes the result. Where it refuses the arguments, the
//! table says why in geth's words.

use alloy_primitives::U128;
use jsonrpsee::core::id_providers::NoopIdProvider;
use jsonrpsee::core::server::{
    BoundedSubscriptions, MethodCallback, MethodSink, SubscriptionState,
};
use jsonrpsee::server::middleware::rpc::{Batch, Notification, RpcServiceT};
use jsonrpsee::types::error::INVALID_PARAMS_CODE;
use jsonrpsee::types::{Id, Params, Request};
use jsonrpsee::{ConnectionId, MethodResponse, Methods};
use rpc_api::{RpcError, params};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::middleware::{as_request, entry_request};
use crate::call::{Call, Session};
use crate::error;
use crate::render::Json;
use crate::reply::Answer;

/// Results are bounded by the layers above.
const ANY_SIZE: usize = usize::MAX;

pub(crate) struct Modules(pub(crate) Methods);

impl RpcServiceT for Modules {
    type MethodResponse = Answer;
    type NotificationResponse = Answer;
    type BatchResponse = Vec<Answer>;

    fn call<'a>(&self, request: Request<'a>) -> impl Future<Output = Answer> + Send + 'a {
        run(self.0.method(&request.method).cloned(), request)
    }

    fn batch<'a>(&self, batch: Batch<'a>) -> impl Future<Output = Vec<Answer>> + Send + 'a {
        let this = Self(self.0.clone());
        async move {
            let mut answers = Vec::new();
            for entry in batch {
                answers.push(async { this.call(entry_request(entry)?).await }.await);
            }
            answers
        }
    }

    fn notification<'a>(&self, it: Notification<'a>) -> impl Future<Output = Answer> + Send + 'a {
        self.call(as_request(it))
    }
}

async fn run(callback: Option<MethodCallback>, request: Request<'_>) -> Answer {
    let Request { method, params, extensions, .. } = request;
    let call = Call::of(&extensions).clone();
    let signature = call.method.and_then(|method| method.signature);
    let (callback, signature) =
        callback.zip(signature).ok_or_else(|| error::no_such_method(&method))?;
    if matches!(callback, MethodCallback::Subscription(_) | MethodCallback::Unsubscription(_)) {
        call.caller.session()?;
    }
    // jsonrpsee would take named arguments, and pass over surplus ones.
    let raw = params::counted(params.as_deref(), signature.count)?;
    let (id, params, conn_id) = (Id::Null, Params::new(raw.map(RawValue::get)), ConnectionId(0));
    let response = match callback {
        MethodCallback::Sync(run) => run(id, params, ANY_SIZE, extensions),
        MethodCallback::Async(run) => {
            run(id, params.into_owned(), conn_id, ANY_SIZE, extensions).await
        }
        // A subscription is a stream that its connection pulls, so jsonrpsee's queue, id and count
        // serve only to accept or reject it.
        MethodCallback::Subscription(run) => {
            let (sink, _queue) = tokio::sync::mpsc::channel(1);
            let subscription_permit = BoundedSubscriptions::new(1).acquire().expect("one is free");
            let state =
                SubscriptionState { conn_id, id_provider: &NoopIdProvider, subscription_permit };
            let accepted = run(id, params, MethodSink::new(sink), state, extensions);
            accepted.await
        }
        MethodCallback::Unsubscription(_) => return unsubscribe(call.caller.session()?, raw),
    };
    if let Some(reply) = call.take_rendered().filter(|_| response.is_success()) {
        return Ok(reply);
    }
    open(&response).map_err(|error| match error.code() {
        INVALID_PARAMS_CODE => (signature.fault)(raw).unwrap_or(error),
        _ => error,
    })
}

fn unsubscribe(session: &Session, params: Option<&RawValue>) -> Answer {
    let (id,): (String,) = params::parse(params)?;
    let stream = id.parse::<U128>().ok().and_then(|id| session.lock().remove(&id));
    stream.ok_or_else(|| params::server_error("subscription not found"))?.abort();
    Ok(Json::of(&true).into())
}

/// Takes the result or the error out of jsonrpsee's envelope.
fn open(response: &MethodResponse) -> Answer {
    #[derive(Deserialize)]
    struct Envelope<'a> {
        #[serde(borrow)]
        result: Option<&'a RawValue>,
        error: Option<RpcError>,
    }
    match serde_json::from_str(response.as_ref()).map_err(error::internal)? {
        Envelope { error: Some(error), .. } => Err(error),
        Envelope { result, .. } => Ok(Json(result.unwrap_or(RawValue::NULL).get().into()).into()),
    }
}
