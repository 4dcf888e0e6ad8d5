//! The service at a glance, for `txpool_health` and the dashboard.

use alloy_primitives::{U64, U128};
use pool_service::Service;
use serde::Serialize;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct HealthJson {
    ready: bool,
    /// Why it is not.
    cause: Option<String>,
    chain_id: U64,
    fork: String,
    block_number: U64,
    base_fee: U128,
    catching_up: Option<CatchUp>,
    pending: U64,
    queued: U64,
    senders: U64,
    bytes: U64,
    upstreams: Vec<Upstream>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct CatchUp {
    starting_block: U64,
    highest_block: U64,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Upstream {
    upstream: String,
    up: bool,
    block_number: Option<U64>,
    error: Option<String>,
}

impl HealthJson {
    pub(crate) fn of(service: &Service) -> Self {
        let (totals, head) = (service.totals(), service.head());
        let cause = service.readiness().err().map(|cause| cause.to_string());
        let upstreams = service.source().upstreams().into_iter().map(|health| Upstream {
            upstream: health.name,
            up: health.up,
            block_number: health.height.map(U64::from),
            error: health.last_error,
        });
        Self {
            ready: cause.is_none(),
            cause,
            chain_id: U64::from(head.rules.chain_id),
            fork: head.rules.fork.to_string(),
            block_number: U64::from(head.number),
            base_fee: U128::from(head.fees.base),
            catching_up: service.catching_up().map(|progress| CatchUp {
                starting_block: U64::from(progress.starting),
                highest_block: U64::from(progress.highest),
            }),
            pending: U64::from(totals.pending),
            queued: U64::from(totals.queued),
            senders: U64::from(totals.senders),
            bytes: U64::from(totals.bytes),
            upstreams: upstreams.collect(),
        }
    }
}
