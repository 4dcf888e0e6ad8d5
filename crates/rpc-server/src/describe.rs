//! The service's answers, in the shapes of the API.

use alloy_primitives::{Address, TxHash, U64, U128};
use pool_core::{Key, Reason, State, Wei};
use pool_service::{
    AccountStatus, Blocker, Cursor, Delivery, Service, Timeline, TxEvent, TxStatus,
};
use rpc_api::types::{self, StateName, TxState};
use rpc_api::units;

pub(crate) const fn state_name(state: State) -> StateName {
    match state {
        State::Queued(_) => StateName::Queued,
        State::Pending => StateName::Pending,
        State::Mined(_) => StateName::Mined,
        State::Replaced(_) => StateName::Replaced,
        State::Dropped(_) => StateName::Dropped,
    }
}

fn state(
    hash: TxHash,
    key: Key,
    state: State,
    reason: Option<Reason>,
    timeline: Timeline,
) -> TxState {
    TxState {
        hash,
        from: key.sender,
        nonce: U64::from(key.nonce),
        state: state_name(state),
        reason: reason.map(|reason| reason.name().into()),
        replaced_by: if let State::Replaced(by) = state { Some(by) } else { None },
        block_number: if let State::Mined(block) = state { Some(U64::from(block)) } else { None },
        received_at: timeline.received_at.map(U64::from),
        mined_at: timeline.mined_at.map(U64::from),
        success: timeline.success,
        nonce_used_by: timeline.nonce_used_by,
        reference: None,
        cancelled: None,
    }
}

pub(crate) fn event(event: &TxEvent) -> TxState {
    TxState {
        reference: event.label.reference().map(Into::into),
        cancelled: event.label.cancels.then_some(true),
        ..state(event.hash, event.key, event.state, event.reason(), event.timeline)
    }
}

/// An event as clients get it, without its transaction.
pub fn feed_event(cursor: Cursor, event: &TxEvent) -> types::Event {
    types::Event {
        state: self::event(event),
        is_final: event.is_final.then_some(true),
        id: event.id(),
        cursor: cursor.to_string(),
        transaction: None,
    }
}

pub(crate) fn transaction(hash: TxHash, status: TxStatus) -> types::TxStatus {
    types::TxStatus {
        state: TxState {
            reference: status.reference,
            cancelled: status.is_cancelled.then_some(true),
            ..state(hash, status.key, status.state, status.reason, status.timeline)
        },
        to: status.to,
        is_final: status.is_final,
        confirmations: U64::from(status.confirmations),
        missing_nonce: status.missing_nonce.map(U64::from),
        deliveries: status.deliveries.into_iter().map(delivery).collect(),
    }
}

fn delivery(Delivery { upstream, outcome, at }: Delivery) -> types::Delivery {
    let (name, error) = (outcome.name().into(), outcome.error().map(Into::into));
    types::Delivery { upstream, outcome: name, error, timestamp: U64::from(at) }
}

pub(crate) fn account(address: Address, status: AccountStatus) -> types::AccountStatus {
    let AccountStatus { account, head, pending_nonce, pooled, gaps, replacement, .. } = status;
    let obstacles: Vec<_> = status.obstacles.into_iter().map(blocker).collect();
    let pooled = pooled.as_ref();
    types::AccountStatus {
        address,
        local: pooled.is_some_and(|sender| sender.local),
        delegated: account.delegated,
        nonce: U64::from(account.nonce),
        pending_nonce: U64::from(pending_nonce),
        pending: U64::from(pooled.map_or(0, |sender| sender.pending)),
        queued: U64::from(pooled.map_or(0, |sender| sender.queued)),
        gaps: gaps
            .iter()
            .map(|gap| types::Gap { from: U64::from(*gap.start()), to: U64::from(*gap.end()) })
            .collect(),
        balance: account.balance,
        pooled_cost: pooled.map_or(Wei::ZERO, |sender| sender.total_cost),
        base_fee: U128::from(head.fees.base),
        blocker: obstacles.first().cloned(),
        obstacles,
        suggested: status.suggested.map(|(nonce, bid)| types::Suggested {
            nonce: U64::from(nonce),
            max_fee_per_gas: U128::from(bid.fee_cap),
            max_priority_fee_per_gas: U128::from(bid.tip),
            max_fee_per_blob_gas: bid.blob_fee_cap.map(U128::from),
        }),
        replacement: replacement.map(|(tx, bid)| types::Replacement {
            nonce: U64::from(tx.nonce()),
            hash: tx.hash(),
            min_fee_cap: U128::from(bid.fee_cap),
            min_tip: U128::from(bid.tip),
            min_blob_fee_cap: bid.blob_fee_cap.map(U128::from),
        }),
    }
}

fn blocker(blocker: Blocker) -> types::Blocker {
    match blocker {
        Blocker::Pool(obstacle) => {
            let (nonce, shortfall) = (obstacle.nonce, obstacle.shortfall);
            let advice = match obstacle.reason {
                Reason::NonceGap => "is missing: send a transaction with it".into(),
                Reason::FeeBelowBaseFee => {
                    "offers less than the base fee: replace it, or wait".into()
                }
                Reason::FeeBelowBlobFee => {
                    "offers less than the blob fee: replace it, or wait".into()
                }
                Reason::InsufficientFunds => {
                    let lacking = units::amount(shortfall.unwrap_or_default().saturating_to());
                    format!("cannot be paid for: add {lacking}")
                }
                Reason::PassedOver => "is passed over by blocks: replace it at a higher tip".into(),
                Reason::BarredByFork => "breaks a rule of the fork in force: replace it".into(),
                _ => "asks for more gas than a block allows it: replace it".into(),
            };
            types::Blocker {
                reason: obstacle.reason.name().into(),
                nonce: U64::from(nonce),
                hash: obstacle.tx.map(|tx| tx.hash()),
                shortfall,
                delivery: None,
                message: format!("nonce {nonce} {advice}"),
            }
        }
        Blocker::Upstream(tx, last) => {
            let (nonce, upstream) = (tx.nonce(), &last.upstream);
            let (reason, message) = match last.outcome.refusal() {
                Some(words) => {
                    ("upstream-refused", format!("nonce {nonce} is refused by {upstream}: {words}"))
                }
                None => ("upstream-unreachable", format!("nonce {nonce} has reached no upstream")),
            };
            types::Blocker {
                reason: reason.into(),
                nonce: U64::from(nonce),
                hash: Some(tx.hash()),
                shortfall: None,
                delivery: Some(delivery(last)),
                message,
            }
        }
    }
}

pub(crate) fn health(service: &Service) -> types::Health {
    let (totals, head) = (service.totals(), service.head());
    let cause = service.readiness().err().map(|cause| cause.to_string());
    let upstreams = service.source().upstreams().into_iter().map(|health| types::UpstreamHealth {
        upstream: health.name,
        up: health.up,
        block_number: health.height.map(U64::from),
        error: health.last_error,
    });
    types::Health {
        ready: cause.is_none(),
        cause,
        chain_id: U64::from(head.rules.chain_id),
        fork: head.rules.fork.to_string(),
        block_number: U64::from(head.number),
        base_fee: U128::from(head.fees.base),
        catching_up: service.catching_up().map(|progress| types::CatchUp {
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
