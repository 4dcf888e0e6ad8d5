//! `eth_call` and `eth_estimateGas`: a transaction run on a copy of the state, unsigned.
//!
//! Any address may be the sender and any nonce will do. A call that names no price pays no fees.

use alloy_eips::BlockId;
use alloy_evm::overrides::apply_block_overrides;
use alloy_evm::{Evm, EvmEnv};
use alloy_primitives::{Bytes, TxKind, U64, U256};
use alloy_rpc_types_eth::state::StateOverride;
use alloy_rpc_types_eth::{BlockOverrides, TransactionRequest};
use alloy_sol_types::{Panic, Revert, SolError};
use revm::context::result::{EVMError, ExecutionResult, HaltReason, InvalidTransaction};
use revm::context::{Transaction, TxEnv};
use revm::context_interface::either::Either;
use rpc_api::RpcError;
use rpc_api::params::{parse, server_error};

use super::reader::{Params, Reader, Reply, not_quick, reply};
use crate::ChainError;
use crate::evm::{World, environment};
use crate::state::{Change, StateTrie, Write, hashed_slots};

const REVERTED: i32 = 3;
const TRANSFER_GAS: u64 = 21_000;
/// An estimate is first tried with this much, which takes about a millisecond of plain code.
const QUICK_GAS: u64 = 300_000;
const CALL_STIPEND: u64 = 2300;
/// An estimate may exceed the least gas that works by one part in this many.
const ESTIMATE_PRECISION: u64 = 64;

type Arguments =
    (TransactionRequest, Option<BlockId>, Option<StateOverride>, Option<BlockOverrides>);

#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    Call,
    Estimate,
}

/// A call that is ready to run.
struct Simulation<'a> {
    world: World<'a>,
    environment: EvmEnv,
    /// With the most gas that it may have.
    tx: TxEnv,
}

pub(super) fn call(reader: &Reader<'_>, params: Params<'_>) -> Reply {
    let Simulation { world, environment, tx } = prepare(reader, params, Purpose::Call)?;
    let outcome = world.into_machine(environment).transact(tx.clone());
    reply(output(outcome.map_err(|error| rejection(error, &tx))?.result)?)
}

pub(super) fn estimate_gas(reader: &Reader<'_>, params: Params<'_>) -> Reply {
    // Whatever made it fail with little gas may pass with more.
    estimate(reader, params).map_err(|error| if reader.is_quick { not_quick() } else { error })
}

fn estimate(reader: &Reader<'_>, params: Params<'_>) -> Reply {
    let Simulation { world, environment, tx } = prepare(reader, params, Purpose::Estimate)?;
    let mut enough = tx.gas_limit.min(affordable_gas(&tx, &world.state)?);
    let mut machine = world.into_machine(environment);
    // `None` if the gas does not cover the start.
    let mut run = |gas_limit| match machine.transact(TxEnv { gas_limit, ..tx.clone() }) {
        Ok(outcome) => Ok(Some(outcome.result)),
        Err(EVMError::Transaction(
            InvalidTransaction::CallGasCostMoreThanGasLimit { .. }
            | InvalidTransaction::GasFloorMoreThanGasLimit { .. },
        )) => Ok(None),
        Err(error) => Err(rejection(error, &tx)),
    };

    let spent = match run(enough)? {
        None | Some(ExecutionResult::Halt { reason: HaltReason::OutOfGas(_), .. }) => {
            return Err(server_error(format!("gas required exceeds allowance ({enough})")));
        }
        Some(result) => {
            let spent = result.gas().total_gas_spent().max(result.tx_gas_used());
            output(result)?;
            spent
        }
    };
    // Most need just what they spent, or that and the 64th which a call holds back (EIP-150).
    let mut guesses = [spent, (spent + CALL_STIPEND).saturating_mul(64) / 63].into_iter();
    let mut too_little = spent - 1;
    while enough - too_little > (enough / ESTIMATE_PRECISION).max(1) {
        let halfway = too_little.midpoint(enough).min(too_little.saturating_mul(2));
        let gas = guesses.next().filter(|guess| *guess < enough).unwrap_or(halfway);
        if run(gas)?.is_some_and(|result| result.is_success()) {
            enough = gas;
        } else {
            too_little = gas;
        }
    }
    reply(U64::from(enough))
}

fn prepare<'a>(
    reader: &Reader<'a>,
    params: Params<'_>,
    purpose: Purpose,
) -> Result<Simulation<'a>, RpcError> {
    let (request, block, state_overrides, block_overrides) = parse::<Arguments>(params)?;
    let version = reader.version(block)?;
    let header = &version.header;
    let mut world = World::new(reader.blockchain, header.number, version.state.clone());
    override_state(&mut world.state, state_overrides.unwrap_or_default())?;

    let EvmEnv { cfg_env: mut cfg, block_env: mut block } =
        environment(header, &reader.blockchain.schedule);
    if purpose == Purpose::Estimate && header.number == reader.head.number {
        // The transaction will run in a later block, where storing the time or number is not the
        // free rewrite of the same value that it may be in this one.
        block.number += U256::ONE;
        block.timestamp += U256::ONE;
    }
    apply_block_overrides(block_overrides.unwrap_or_default(), &mut world, &mut block);

    let gas = match purpose {
        Purpose::Call => request.gas.unwrap_or(u64::MAX),
        Purpose::Estimate => {
            let asked = request.gas.filter(|gas| *gas >= TRANSFER_GAS).unwrap_or(block.gas_limit);
            asked.min(cfg.tx_gas_limit_cap.unwrap_or(u64::MAX))
        }
    };
    let gas = if reader.is_quick { gas.min(QUICK_GAS) } else { gas };
    let tx = transaction(request, gas.min(reader.limits.call_gas), cfg.chain_id)?;
    let tx = TxEnv { nonce: world.state.nonce(tx.caller), ..tx };
    cfg.disable_eip3607 = true;
    cfg.disable_block_gas_limit = true;
    if purpose == Purpose::Call {
        cfg.tx_gas_limit_cap = Some(u64::MAX);
    }
    if tx.gas_price == 0 {
        block.basefee = 0;
    }
    if let Some(blobs) = &mut block.blob_excess_gas_and_price
        && !tx.blob_hashes.is_empty()
        && tx.max_fee_per_blob_gas == 0
    {
        blobs.blob_gasprice = 0;
    }
    Ok(Simulation { world, environment: EvmEnv::new(cfg, block), tx })
}

fn transaction(
    mut request: TransactionRequest,
    gas_limit: u64,
    chain_id: u64,
) -> Result<TxEnv, RpcError> {
    if let Some(other) = request.chain_id.filter(|id| *id != chain_id) {
        let message = format!("chainId does not match node's (have={other}, want={chain_id})");
        return Err(server_error(message));
    }
    if request.gas_price.is_some()
        && request.max_fee_per_gas.or(request.max_priority_fee_per_gas).is_some()
    {
        return Err(server_error(
            "both gasPrice and (maxFeePerGas or maxPriorityFeePerGas) specified",
        ));
    }
    // Some libraries send these empty with every call.
    request.authorization_list.take_if(|list| list.is_empty());
    request.blob_versioned_hashes.take_if(|hashes| hashes.is_empty());
    let tx_type = request.minimal_tx_type();
    if request.to.is_none_or(|to| to.is_create()) && (tx_type.is_eip4844() || tx_type.is_eip7702())
    {
        return Err(server_error("a blob or set-code transaction cannot create a contract"));
    }
    let data = request.input.try_into_unique_input().map_err(|e| server_error(e.to_string()))?;
    let authorizations = request.authorization_list.unwrap_or_default();
    Ok(TxEnv {
        tx_type: tx_type.into(),
        caller: request.from.unwrap_or_default(),
        gas_limit,
        gas_price: request.gas_price.or(request.max_fee_per_gas).unwrap_or(0),
        gas_priority_fee: request.gas_price.or(request.max_priority_fee_per_gas).or(Some(0)),
        kind: request.to.unwrap_or(TxKind::Create),
        value: request.value.unwrap_or_default(),
        data: data.unwrap_or_default(),
        nonce: 0,
        chain_id: Some(chain_id),
        access_list: request.access_list.unwrap_or_default(),
        blob_hashes: request.blob_versioned_hashes.unwrap_or_default(),
        max_fee_per_blob_gas: request.max_fee_per_blob_gas.unwrap_or(0),
        authorization_list: authorizations.into_iter().map(Either::Left).collect(),
    })
}

fn override_state(state: &mut StateTrie, overrides: StateOverride) -> Result<(), RpcError> {
    for (address, account) in overrides {
        if account.state.is_some() && account.state_diff.is_some() {
            let message = format!("account {address} has both 'state' and 'stateDiff'");
            return Err(server_error(message));
        }
        if account.move_precompile_to.is_some() {
            return Err(server_error("movePrecompileToAddress is not supported"));
        }
        let write = Write {
            nonce: account.nonce.unwrap_or_else(|| state.nonce(address)),
            balance: account.balance.unwrap_or_else(|| state.balance(address)),
            code: account.code.map(Into::into),
            clear_storage: account.state.is_some(),
            slots: hashed_slots(account.state.or(account.state_diff).unwrap_or_default()),
        };
        state.change(address, &Change::Write(write));
    }
    Ok(())
}

/// The gas that the sender can pay for at its fee cap, after the value and the blobs.
fn affordable_gas(tx: &TxEnv, state: &StateTrie) -> Result<u64, RpcError> {
    if tx.gas_price == 0 {
        return Ok(u64::MAX);
    }
    let spare =
        state.balance(tx.caller).checked_sub(tx.value.saturating_add(tx.calc_max_data_fee()));
    let spare = spare.filter(|spare| !spare.is_zero());
    let spare = spare.ok_or_else(|| server_error("insufficient funds for transfer"))?;
    Ok((spare / U256::from(tx.gas_price)).saturating_to())
}

/// What a run returned, or the error that says how it failed.
fn output(result: ExecutionResult) -> Result<Bytes, RpcError> {
    match result {
        ExecutionResult::Success { output, .. } => Ok(output.into_data()),
        ExecutionResult::Revert { output, .. } => {
            let message = match revert_reason(&output) {
                Some(reason) => format!("execution reverted: {reason}"),
                None => "execution reverted".to_owned(),
            };
            Err(RpcError::owned(REVERTED, message, Some(output)))
        }
        ExecutionResult::Halt { reason, .. } => Err(server_error(match reason {
            HaltReason::OutOfGas(_) => "out of gas".to_owned(),
            HaltReason::InvalidFEOpcode => "invalid opcode: INVALID".to_owned(),
            HaltReason::OpcodeNotFound | HaltReason::NotActivated => "invalid opcode".to_owned(),
            HaltReason::CreateContractSizeLimit => "max code size exceeded".to_owned(),
            other => other.to_string(),
        })),
    }
}

/// The words in Solidity's `Error(string)` or `Panic(uint256)`.
fn revert_reason(output: &[u8]) -> Option<String> {
    let panic = || Some(Panic::abi_decode(output).ok()?.as_geth_str().into_owned());
    Revert::abi_decode(output).ok().map(|revert| revert.reason).or_else(panic)
}

/// Why a transaction could not start, in the words that wallets look for.
fn rejection(error: EVMError<ChainError>, tx: &TxEnv) -> RpcError {
    use InvalidTransaction as Invalid;
    let EVMError::Transaction(invalid) = error else { return server_error(error.to_string()) };
    let from = tx.caller;
    server_error(match invalid {
        Invalid::LackOfFundForMaxFee { fee, balance } => format!(
            "insufficient funds for gas * price + value: address {from} have {balance} want {fee}"
        ),
        Invalid::OverflowPaymentInTransaction => {
            format!("insufficient funds for gas * price + value: address {from}")
        }
        Invalid::CallGasCostMoreThanGasLimit { initial_gas, gas_limit } => {
            format!("intrinsic gas too low: have {gas_limit}, want {initial_gas}")
        }
        Invalid::GasFloorMoreThanGasLimit { gas_floor, gas_limit } => {
            format!("insufficient gas for floor data gas cost: have {gas_limit}, want {gas_floor}")
        }
        Invalid::GasPriceLessThanBasefee => format!(
            "max fee per gas less than block base fee: address {from}, maxFeePerGas: {}",
            tx.gas_price
        ),
        Invalid::PriorityFeeGreaterThanMaxFee => {
            "max priority fee per gas higher than max fee per gas".to_owned()
        }
        Invalid::BlobGasPriceGreaterThanMax { .. } => {
            "max fee per blob gas less than block blob gas fee".to_owned()
        }
        Invalid::CreateInitCodeSizeLimit => "max initcode size exceeded".to_owned(),
        other => other.to_string(),
    })
}
