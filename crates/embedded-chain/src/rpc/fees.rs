//! What to pay, and what was paid.

use alloy_eips::BlockNumberOrTag;
use alloy_primitives::{U64, U128};
use alloy_rpc_types_eth::FeeHistory;
use pool_core::Fork;
use rpc_api::params::{parse, server_error};

use super::reader::{Params, Reader, Reply, not_quick, reply};
use crate::header::blob_fee;
use crate::store::Summary;

/// One gwei. A block takes any tip while it has room, so there is no market to sample.
const SUGGESTED_TIP: u128 = 1_000_000_000;
const MAX_HISTORY_BLOCKS: u64 = 1024;
/// Wallets ask for no more blocks.
const QUICK_BLOCKS: u64 = 32;
const MAX_PERCENTILES: usize = 100;

pub(super) fn tip(_: &Reader<'_>, params: Params<'_>) -> Reply {
    parse::<()>(params)?;
    reply(U128::from(SUGGESTED_TIP))
}

/// Enough for the next block, and for a call at the head.
pub(super) fn gas_price(reader: &Reader<'_>, params: Params<'_>) -> Reply {
    parse::<()>(params)?;
    let at_head = reader.blockchain.header(reader.head.number)?.base_fee_per_gas.unwrap_or(0);
    reply(U128::from(reader.head.fees.base.max(at_head.into()) + SUGGESTED_TIP))
}

pub(super) fn base_fee(reader: &Reader<'_>, params: Params<'_>) -> Reply {
    parse::<()>(params)?;
    reply((reader.head.rules.fork >= Fork::London).then(|| U128::from(reader.head.fees.base)))
}

pub(super) fn blob_base_fee(reader: &Reader<'_>, params: Params<'_>) -> Reply {
    parse::<()>(params)?;
    reply((reader.head.rules.fork >= Fork::Cancun).then(|| U128::from(reader.head.fees.blob)))
}

pub(super) fn history(reader: &Reader<'_>, params: Params<'_>) -> Reply {
    let (count, newest, percentiles) = parse::<(U64, BlockNumberOrTag, Option<Vec<f64>>)>(params)?;
    let (newest, head) = (reader.number(newest), reader.head.number);
    let percentiles = percentiles.unwrap_or_default();
    if percentiles.len() > MAX_PERCENTILES
        || !percentiles.is_sorted()
        || !percentiles.iter().all(|percentile| (0.0..=100.0).contains(percentile))
    {
        return Err(server_error(format!(
            "invalid reward percentile: give at most {MAX_PERCENTILES}, rising from 0 to 100"
        )));
    }
    if newest > head {
        let message = format!("request beyond head block: requested {newest}, head {head}");
        return Err(server_error(message));
    }
    if reader.is_quick && count > U64::from(QUICK_BLOCKS) {
        return Err(not_quick());
    }
    let mut history = FeeHistory::default();
    if count.is_zero() {
        return reply(history);
    }

    let schedule = &reader.blockchain.schedule;
    history.oldest_block = (newest + 1).saturating_sub(count.to::<u64>().min(MAX_HISTORY_BLOCKS));
    for number in history.oldest_block..=newest {
        let header = reader.blockchain.header(number)?;
        let blob_params = schedule.blob_params_at(number, header.timestamp);
        let blob_gas = header.blob_gas_used.zip(blob_params);
        history.base_fee_per_gas.push(header.base_fee_per_gas.unwrap_or(0).into());
        history.base_fee_per_blob_gas.push(blob_fee(&header, schedule).unwrap_or(0));
        history.gas_used_ratio.push(header.gas_used as f64 / header.gas_limit as f64);
        history.blob_gas_used_ratio.push(blob_gas.map_or(0.0, |(used, blobs)| {
            used as f64 / blobs.max_blob_gas_per_block().max(1) as f64
        }));
        if !percentiles.is_empty() {
            let tips = rewards(reader.blockchain.store.summaries(number)?, &percentiles);
            history.reward.get_or_insert_default().push(tips);
        }
        if number == newest {
            let next = schedule.head(&header, header.hash).fees;
            history.base_fee_per_gas.push(next.base);
            history.base_fee_per_blob_gas.push(next.blob);
        }
    }
    reply(history)
}

/// The tip at each percentile of a block's gas, counted from the cheapest transaction.
fn rewards(mut transactions: Vec<Summary>, percentiles: &[f64]) -> Vec<u128> {
    transactions.sort_unstable_by_key(|tx| tx.tip);
    let mut total = 0;
    let mut ladder = Vec::with_capacity(transactions.len());
    for tx in transactions {
        total += tx.gas_used;
        ladder.push((total, tx.tip));
    }
    let tip_at = |percentile: &f64| {
        let gas = (total as f64 * percentile / 100.0) as u64;
        ladder.get(ladder.partition_point(|(so_far, _)| *so_far < gas)).map_or(0, |(_, tip)| *tip)
    };
    percentiles.iter().map(tip_at).collect()
}
