//! What a header holds before any transaction has run. Each fork adds fields, and a header has
//! exactly those of its own fork.

use alloy_consensus::{EMPTY_ROOT_HASH, Header};
use alloy_eips::eip1559::{BaseFeeParams, DEFAULT_ELASTICITY_MULTIPLIER, INITIAL_BASE_FEE};
use alloy_eips::eip7685::EMPTY_REQUESTS_HASH;
use alloy_eips::eip7928::EMPTY_BLOCK_ACCESS_LIST_HASH;
use alloy_primitives::{B256, keccak256};
use pool_core::Fork;
use state_adapter::Schedule;

use crate::store::StoredHeader;

/// Drops the fields that `fork` lacks, and gives those that are missing their first value.
pub(crate) fn with_fork_fields(header: Header, fork: Fork) -> Header {
    let since = |first| fork >= first;
    Header {
        base_fee_per_gas: since(Fork::London)
            .then_some(header.base_fee_per_gas.unwrap_or(INITIAL_BASE_FEE)),
        withdrawals_root: since(Fork::Shanghai).then_some(EMPTY_ROOT_HASH),
        blob_gas_used: since(Fork::Cancun).then_some(header.blob_gas_used.unwrap_or(0)),
        excess_blob_gas: since(Fork::Cancun).then_some(header.excess_blob_gas.unwrap_or(0)),
        parent_beacon_block_root: since(Fork::Cancun).then_some(B256::ZERO),
        requests_hash: since(Fork::Prague).then_some(EMPTY_REQUESTS_HASH),
        block_access_list_hash: since(Fork::Amsterdam).then_some(EMPTY_BLOCK_ACCESS_LIST_HASH),
        slot_number: since(Fork::Amsterdam).then_some(header.slot_number.unwrap_or(header.number)),
        ..header
    }
}

/// The header of the block after `parent`, at time `now` or else a second after its parent.
pub(crate) fn child_of(parent: &StoredHeader, now: u64, schedule: &Schedule) -> Header {
    let (number, timestamp) = (parent.number + 1, now.max(parent.timestamp.saturating_add(1)));
    let fork = schedule.fork_at(number, timestamp);
    // EIP-1559 makes the old limit the new target.
    let enters_london = fork >= Fork::London && parent.base_fee_per_gas.is_none();
    let growth = if enters_london { DEFAULT_ELASTICITY_MULTIPLIER } else { 1 };
    let blob_params = schedule.blob_params_at(number, timestamp);
    let header = Header {
        parent_hash: parent.hash,
        beneficiary: parent.beneficiary,
        number,
        gas_limit: parent.gas_limit.saturating_mul(growth),
        timestamp,
        mix_hash: keccak256(parent.hash),
        base_fee_per_gas: parent.next_block_base_fee(BaseFeeParams::ethereum()),
        excess_blob_gas: blob_params.and_then(|params| parent.next_block_excess_blob_gas(params)),
        slot_number: parent.slot_number.map(|slot| slot.saturating_add(1)),
        ..Header::default()
    };
    with_fork_fields(header, fork)
}

/// What the block of `header` charges for a unit of blob gas; `None` before Cancun.
pub(crate) fn blob_fee(header: &Header, schedule: &Schedule) -> Option<u128> {
    header.blob_fee(schedule.blob_params_at(header.number, header.timestamp)?)
}
