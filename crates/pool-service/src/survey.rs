//! What one walk over the pool tells: its stuck accounts, its oldest pending transaction, and its fees.
//!
//! An account gets stuck as time passes and fees move, with no operation on it, so an index would cost
//! every send and every block. The walk is made only on demand, over a snapshot and off the lock.

use std::sync::Arc;

use alloy_primitives::Address;
use itertools::Itertools;
use pool_core::{Listed, Origin, Tx};

use crate::context::Context;
use crate::obstacles::{self, Clock};

/// How many transactions' deliveries are looked up while the pool is held once.
const LOOKUPS_PER_LOCK: usize = 256;

#[derive(Debug)]
pub struct Survey {
    /// Oldest first. Senders that were only mirrored are left out: they are not the operator's to mend.
    pub stuck: Vec<Stuck>,
    /// When the oldest pending transaction was received, in Unix seconds, of the same senders.
    pub oldest_pending: Option<u64>,
    /// In rising order, with no gap between them.
    pub fee_caps: Vec<FeeBand>,
}

/// A stuck account, and its place in the list.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stuck {
    pub age: Seniority,
    pub address: Address,
}

/// When an account's oldest pooled transaction came. No two accounts have the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Seniority {
    /// In Unix seconds.
    pub received_at: u64,
    /// Orders those of one second.
    pub arrival: u64,
}

/// How many transactions have a fee cap of `from` or more, and under the next band's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FeeBand {
    pub from: u128,
    pub count: u64,
}

/// Two bands to a doubling, from a sixteenth of the base fee. One begins just at the base fee.
fn fee_bands(base_fee: u128) -> Vec<FeeBand> {
    let start = |step: i32| match step {
        0 => base_fee,
        _ => (base_fee.max(1) as f64 * (f64::from(step) / 2.0).exp2()) as u128,
    };
    let starts = std::iter::once(0).chain((-7..16).map(start)).dedup();
    starts.map(|from| FeeBand { from, count: 0 }).collect()
}

pub(crate) fn walk(context: &Context) -> Survey {
    let (clock, snapshot, fee_history, locals, has_undelivered) = context.read(|state| {
        let pool = state.pool.pool();
        let has_undelivered = state.pool.deliveries().has_undelivered();
        let locals = pool.config().locals.clone();
        (Clock::read(context), pool.snapshot(), pool.fee_history(), locals, has_undelivered)
    });
    let fees = clock.head.fees;
    let mut survey =
        Survey { stuck: Vec::new(), oldest_pending: None, fee_caps: fee_bands(fees.base) };
    // The transactions of the accounts that only an upstream can be holding up.
    let mut minable: Vec<(&Arc<Tx>, bool, Stuck)> = Vec::new();
    let mut listed: Vec<Listed> = Vec::new();
    for (address, of_sender) in &snapshot.range(..).chunk_by(|listed| listed.key.sender) {
        listed.clear();
        listed.extend(of_sender);
        for it in &listed {
            let above = survey.fee_caps.partition_point(|band| band.from <= it.tx.fee_cap());
            survey.fee_caps[above - 1].count += 1;
        }
        if listed.iter().all(|it| it.origin == Origin::Mirror) && !locals.contains(&address) {
            continue;
        }
        let age_of =
            |it: &Listed| Seniority { received_at: clock.received_at(it.tx), arrival: it.arrival };
        let pending = listed.iter().filter(|it| it.pending).map(|it| age_of(it).received_at);
        survey.oldest_pending = pending.chain(survey.oldest_pending).min();
        let (Some(age), Some(first)) = (listed.iter().map(age_of).min(), listed.first()) else {
            continue;
        };
        let is_passed_over =
            fee_history.minable_since(first).is_some_and(|it| clock.is_passed_over(first.tx, it));
        let account = Stuck { age, address };
        if is_passed_over || listed.iter().any(|it| !it.pending || !fees.are_met_by(it.tx)) {
            survey.stuck.push(account);
        } else if has_undelivered {
            minable.extend(listed.iter().map(|it| (it.tx, it.key == first.key, account)));
        }
        if minable.len() >= LOOKUPS_PER_LOCK {
            find_undelivered(context, &mut minable, &mut survey.stuck);
        }
    }
    find_undelivered(context, &mut minable, &mut survey.stuck);
    survey.stuck.sort_unstable();
    survey.stuck.dedup();
    survey
}

/// Empties `minable`, and adds to `stuck` the accounts of those that the upstreams do not take.
fn find_undelivered(
    context: &Context,
    minable: &mut Vec<(&Arc<Tx>, bool, Stuck)>,
    stuck: &mut Vec<Stuck>,
) {
    for slice in minable.chunks(LOOKUPS_PER_LOCK) {
        context.read(|state| {
            let undelivered = slice.iter().filter(|(tx, is_first, _)| {
                obstacles::undelivered(state.pool.deliveries(), tx, *is_first).is_some()
            });
            stuck.extend(undelivered.map(|(.., account)| *account).dedup());
        });
    }
    minable.clear();
}
