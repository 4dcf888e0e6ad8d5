//! What is asked and told of the pool's stuck accounts, and of the pool at a glance.

use alloy_primitives::{B128, U64, U128};
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::pool::Sections;
use super::status::{AccountStatus, TxState};

/// Which page `txpool_stuck` lists.
#[skip_serializing_none]
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StuckQuery {
    /// The `next` of the page before.
    pub cursor: Option<B128>,
    pub limit: Option<U64>,
}

/// Stuck accounts, oldest first. A page may be short before the end.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct StuckPage {
    pub accounts: Vec<StuckAccount>,
    /// `None` on the last page.
    pub next: Option<B128>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StuckAccount {
    #[serde(flatten)]
    pub status: AccountStatus,
    /// When its oldest pooled transaction came, in Unix seconds.
    pub received_at: U64,
}

/// What a dashboard draws. Its size does not depend on the pool's.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Overview {
    /// The counts of each of the last seconds, oldest first.
    pub sizes: Sections<Vec<U64>>,
    pub fee_caps: Vec<FeeBand>,
    pub stuck_accounts: U64,
    /// The last changes of state, newest first.
    pub events: Vec<TxState>,
}

/// How many pooled transactions have a fee cap of `from` or more, and under the next band's.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct FeeBand {
    pub from: U128,
    pub count: U64,
}
