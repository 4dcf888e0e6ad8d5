//! The shapes that say where a transaction stands and why an account is stuck.

use alloy_primitives::{Address, TxHash, U64, U128, U256};
use pool_core::{Reason, State, Wei};
use pool_service::{AccountStatus, Blocker, Delivery, DeliveryOutcome, TxStatus};
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

/// An account with more gaps than this has its lowest ones listed.
const MAX_GAPS: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum StateName {
    Queued,
    Pending,
    Mined,
    Replaced,
    Dropped,
}

impl From<State> for StateName {
    fn from(state: State) -> Self {
        match state {
            State::Queued(_) => Self::Queued,
            State::Pending => Self::Pending,
            State::Mined(_) => Self::Mined,
            State::Replaced(_) => Self::Replaced,
            State::Dropped(_) => Self::Dropped,
        }
    }
}

/// What a status and an event have in common.
#[skip_serializing_none]
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct StateJson {
    hash: TxHash,
    from: Address,
    nonce: U64,
    state: StateName,
    reason: Option<Reason>,
    replaced_by: Option<TxHash>,
    block_number: Option<U64>,
}

impl StateJson {
    pub(crate) fn new(
        hash: TxHash,
        key: pool_core::Key,
        state: State,
        reason: Option<Reason>,
    ) -> Self {
        Self {
            hash,
            from: key.sender,
            nonce: U64::from(key.nonce),
            state: state.into(),
            reason,
            replaced_by: if let State::Replaced(by) = state { Some(by) } else { None },
            block_number: if let State::Mined(block) = state {
                Some(U64::from(block))
            } else {
                None
            },
        }
    }
}

#[skip_serializing_none]
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct TxStatusJson {
    #[serde(flatten)]
    state: StateJson,
    r#final: bool,
    missing_nonce: Option<U64>,
    deliveries: Vec<DeliveryJson>,
}

impl TxStatusJson {
    pub(crate) fn new(hash: TxHash, status: TxStatus) -> Self {
        Self {
            state: StateJson::new(hash, status.key, status.state, status.reason),
            r#final: status.is_final,
            missing_nonce: status.missing_nonce.map(U64::from),
            deliveries: status.deliveries.into_iter().map(DeliveryJson::from).collect(),
        }
    }
}

#[skip_serializing_none]
#[derive(Serialize)]
struct DeliveryJson {
    upstream: String,
    outcome: &'static str,
    error: Option<String>,
    timestamp: U64,
}

impl From<Delivery> for DeliveryJson {
    fn from(Delivery { upstream, outcome, at }: Delivery) -> Self {
        let name = outcome.name();
        let error = match outcome {
            DeliveryOutcome::Accepted => None,
            DeliveryOutcome::Refused(why) | DeliveryOutcome::Unreachable(why) => Some(why),
        };
        Self { upstream, outcome: name, error, timestamp: U64::from(at) }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct AccountStatusJson {
    address: Address,
    local: bool,
    delegated: bool,
    nonce: U64,
    pending_nonce: U64,
    pending: U64,
    queued: U64,
    gaps: Vec<Gap>,
    balance: U256,
    pooled_cost: Wei,
    base_fee: U128,
    blocker: Option<BlockerJson>,
    replacement: Option<Replacement>,
}

#[derive(Serialize)]
struct Gap {
    from: U64,
    to: U64,
}

#[skip_serializing_none]
#[derive(Serialize)]
struct BlockerJson {
    reason: &'static str,
    nonce: U64,
    hash: Option<TxHash>,
    shortfall: Option<Wei>,
    delivery: Option<DeliveryJson>,
    /// The cause and the way out, for people.
    message: String,
}

#[skip_serializing_none]
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Replacement {
    nonce: U64,
    hash: TxHash,
    min_fee_cap: U128,
    min_tip: U128,
    min_blob_fee_cap: Option<U128>,
}

impl AccountStatusJson {
    pub(crate) fn new(address: Address, status: AccountStatus) -> Self {
        let AccountStatus { account, head, pooled, blocker, replacement } = status;
        let pooled = pooled.as_ref();
        let gaps = pooled.into_iter().flat_map(|sender| sender.gaps()).take(MAX_GAPS);
        Self {
            address,
            local: pooled.is_some_and(|sender| sender.local),
            delegated: account.delegated,
            nonce: U64::from(account.nonce),
            pending_nonce: U64::from(pooled.map_or(account.nonce, |sender| sender.next_nonce)),
            pending: U64::from(pooled.map_or(0, |sender| sender.pending)),
            queued: U64::from(pooled.map_or(0, |sender| sender.queued)),
            gaps: gaps
                .map(|gap| Gap { from: U64::from(*gap.start()), to: U64::from(*gap.end()) })
                .collect(),
            balance: account.balance,
            pooled_cost: pooled.map_or(Wei::ZERO, |sender| sender.total_cost),
            base_fee: U128::from(head.fees.base),
            blocker: blocker.map(BlockerJson::from),
            replacement: replacement.map(|(tx, bid)| Replacement {
                nonce: U64::from(tx.nonce()),
                hash: tx.hash(),
                min_fee_cap: U128::from(bid.fee_cap),
                min_tip: U128::from(bid.tip),
                min_blob_fee_cap: bid.blob_fee_cap.map(U128::from),
            }),
        }
    }
}

impl From<Blocker> for BlockerJson {
    fn from(blocker: Blocker) -> Self {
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
                        format!("cannot be paid for: add {} wei", shortfall.unwrap_or_default())
                    }
                    Reason::BarredByFork => "breaks a rule of the fork in force: replace it".into(),
                    _ => "asks for more gas than a block allows it: replace it".into(),
                };
                Self {
                    reason: obstacle.reason.name(),
                    nonce: U64::from(nonce),
                    hash: obstacle.tx.map(|tx| tx.hash()),
                    shortfall,
                    delivery: None,
                    message: format!("nonce {nonce} {advice}"),
                }
            }
            Blocker::Upstream(tx, delivery) => {
                let (nonce, upstream) = (tx.nonce(), &delivery.upstream);
                let (reason, message) = match &delivery.outcome {
                    DeliveryOutcome::Refused(words) => (
                        "upstream-refused",
                        format!("nonce {nonce} is refused by {upstream}: {words}"),
                    ),
                    _ => ("upstream-unreachable", format!("nonce {nonce} has reached no upstream")),
                };
                let (nonce, hash) = (U64::from(nonce), Some(tx.hash()));
                Self {
                    reason,
                    nonce,
                    hash,
                    shortfall: None,
                    delivery: Some(delivery.into()),
                    message,
                }
            }
        }
    }
}
