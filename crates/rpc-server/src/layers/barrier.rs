//! Makes reads follow writes. In a cluster, a read by sender or by hash first waits for what the other
//! replicas have accepted. A read of events waits for those of the sends that were acknowledged.

use std::sync::Arc;

use jsonrpsee::types::Request;
use pool_service::Service;

use super::middleware::{Calls, Middleware};
use crate::call::Call;
use crate::error;
use crate::reply::Answer;

#[derive(Clone)]
pub(crate) struct ReadBarrier(pub(crate) Arc<Service>);

impl Middleware for ReadBarrier {
    async fn call<S: Calls>(&self, request: Request<'_>, next: &S) -> Answer {
        let call = Call::of(&request.extensions);
        if call.is(|method| method.reads_events) {
            self.0.catch_up_with_sends().await;
        }
        if call.is(|method| method.has_read_barrier) {
            self.0.catch_up_with_cluster().await.map_err(error::cluster_down)?;
        }
        next.call(request).await
    }
}
