//! What the dashboard learns from one walk over the pool: its fees, and its stuck accounts.

use std::collections::BTreeSet;

use pool_service::Service;
use rpc_api::types::AccountStatus;

use crate::describe;

const LISTED_ACCOUNTS: usize = 20;

pub(super) struct Survey {
    pub(super) fees: FeeCaps,
    pub(super) stuck_count: usize,
    pub(super) stuck: Vec<AccountStatus>,
}

/// How many fee caps fall in each of the steps around the base fee. The outermost take all beyond.
pub(super) struct FeeCaps {
    base_fee: f64,
    pub(super) counts: [u64; Self::STEPS],
}

impl FeeCaps {
    pub(super) const STEPS: usize = 24;
    /// The step that begins at the base fee.
    pub(super) const BASE_STEP: usize = 8;
    const STEPS_PER_DOUBLING: f64 = 2.0;

    fn add(&mut self, fee_cap: u128) {
        let above = (fee_cap as f64 / self.base_fee).log2() * Self::STEPS_PER_DOUBLING;
        self.counts[((above + Self::BASE_STEP as f64) as usize).min(Self::STEPS - 1)] += 1;
    }

    /// The price in wei at which `step` begins.
    pub(super) fn price_at(&self, step: usize) -> f64 {
        self.base_fee * ((step as f64 - Self::BASE_STEP as f64) / Self::STEPS_PER_DOUBLING).exp2()
    }
}

impl Survey {
    pub(super) fn of(service: &Service) -> Self {
        let (snapshot, prices) = (service.snapshot(), service.head().fees);
        let mut fees = FeeCaps { base_fee: prices.base.max(1) as f64, counts: [0; _] };
        let mut stuck = BTreeSet::from_iter(service.undelivered_senders());
        for listed in snapshot.range(..) {
            fees.add(listed.tx.fee_cap());
            if !listed.pending || !prices.are_met_by(listed.tx) {
                stuck.insert(listed.key.sender);
            }
        }
        let diagnoses = stuck.iter().filter_map(|&address| {
            let status =
                service.sender_status(address).filter(|status| status.blocker.is_some())?;
            Some(describe::account(address, status))
        });
        Self { fees, stuck_count: stuck.len(), stuck: diagnoses.take(LISTED_ACCOUNTS).collect() }
    }
}
