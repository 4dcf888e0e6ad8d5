//! Reads of the chain, as of the pool's head, with their memory charged to the caller.

use std::sync::Arc;

use alloy_primitives::TxHash;
use parking_lot::Mutex;
use pool_service::Service;
use rpc_api::{Meter, NoRoom, RpcError};
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};
use tokio::sync::Notify;

use crate::call::Call;
use crate::error;
use crate::limits::Charge;
use crate::render::{CHUNK_SIZE, Json};
use crate::reply::{Answer, Reply};

/// The memory of a read under way.
struct Metered {
    /// `None` once it was refused, or the read has ended.
    charge: Mutex<Option<Charge>>,
    refused: Notify,
}

impl Metered {
    fn grow(&self, bytes: usize) -> Result<(), NoRoom> {
        let mut charge = self.charge.lock();
        let grown = charge.as_mut().ok_or(NoRoom)?.grow(bytes);
        grown.inspect_err(|_| {
            *charge = None;
            self.refused.notify_one();
        })
    }
}

/// Passes a client's call on to the chain's source.
pub(crate) async fn forward(
    service: &Service,
    call: &Call,
    method: &str,
    params: Option<&RawValue>,
) -> Answer {
    let slot = call.caller.turns.read(call.class, &call.caller.holder).await;
    let _slot = slot.map_err(|_| error::over_limit("reads", "they wait for the upstreams"))?;
    // Another replica may have just taken a transaction that this call names.
    if service.source().hides_unmined()
        && params.is_some_and(|it| it.get().len() > 2 * size_of::<TxHash>())
    {
        service.catch_up_with_cluster().await.map_err(error::cluster_down)?;
    }
    let metered = Arc::new(Metered {
        charge: Some(call.caller.charge(call.class)).into(),
        refused: Notify::new(),
    });
    let charged = metered.clone();
    let result = tokio::select! {
        biased;
        result = Meter::new(move |bytes| charged.grow(bytes)).measure(read(service, method, params)) => Some(result),
        // The source would only try another node.
        () = metered.refused.notified() => None,
    };
    let charge = metered.charge.lock().take();
    let (result, mut charge) = result.zip(charge).ok_or_else(|| error::no_room(NoRoom))?;
    let mut reply = Reply::from(Json(Box::<str>::from(result?).into_string().into_bytes()));
    if reply.len() >= CHUNK_SIZE {
        charge.grow_to(reply.len()).map_err(error::no_room)?;
        charge.set(reply.len());
        reply.seal();
        reply.attach(charge);
    }
    Ok(reply)
}

/// Like [`forward`], with `arguments` as the list of parameters.
pub(crate) async fn ask(
    service: &Service,
    call: &Call,
    method: &str,
    arguments: impl Serialize,
) -> Answer {
    let params = to_raw_value(&arguments).map_err(error::internal)?;
    forward(service, call, method, Some(&params)).await
}

/// A read on the server's own account.
pub(crate) async fn read(
    service: &Service,
    method: &str,
    params: Option<&RawValue>,
) -> Result<Box<RawValue>, RpcError> {
    let answer = service.source().request(method, params, &service.head()).await;
    answer.ok_or_else(|| error::no_such_method(method))?
}
