//! The checks that need no account, in geth's order: the first failure is the one wallets see.
//!
//! Those that differ between chains run only where the pool is the [`Judge`].

use alloy_consensus::{Transaction, Typed2718};
use alloy_eips::eip2718::Encodable2718;
use alloy_eips::eip7594::MAX_BLOBS_PER_TX_FUSAKA;
use alloy_primitives::{Address, U256};
use revm_context_interface::cfg::gas::{InitialAndFloorGas, calculate_initial_tx_gas};
use revm_context_interface::cfg::gas_params::Eip2780TxInfo;
use revm_primitives::eip7825::TX_GAS_LIMIT_CAP;

use crate::{Fork, Judge, MAX_BLOB_TX_SIZE, MAX_TX_SIZE, Refusal, Rules, Sidecar, Signed, Tx, Wei};

/// The largest transaction that the pool holds on a chain whose own limit it does not know.
const MAX_SIZE_ON_ANY_CHAIN: usize = 1024 * 1024;
/// Room for the other fields of a deployment, beside the longest init code.
const DEPLOYMENT_OVERHEAD: usize = 1024;

/// Guards against a wallet's slips. They apply to what arrives by RPC, and to nothing else.
#[derive(Clone, Copy, Debug)]
pub struct RpcPolicy {
    /// The most that gas may cost a transaction, in wei.
    pub fee_cap: Option<U256>,
    /// Whether to accept signatures that are valid on every chain.
    pub allow_unprotected: bool,
}

impl Default for RpcPolicy {
    fn default() -> Self {
        Self { fee_cap: Some(U256::from(10u64.pow(18))), allow_unprotected: false }
    }
}

impl RpcPolicy {
    /// Checks a decoded send of `size` bytes. Proofs are not verified here.
    pub fn check(&self, tx: &Signed, size: usize) -> Result<(), Refusal> {
        let fee = U256::from(tx.max_fee_per_gas()) * U256::from(tx.gas_limit());
        if let Some(cap) = self.fee_cap.filter(|cap| fee > *cap) {
            return Err(Refusal::FeeOverCap { fee: Wei::from(fee), cap: Wei::from(cap) });
        }
        if !self.allow_unprotected && !tx.is_replay_protected() {
            return Err(Refusal::Unprotected);
        }
        if tx.is_eip4844() && size > MAX_BLOB_TX_SIZE {
            return Err(Refusal::Oversized { size, limit: MAX_BLOB_TX_SIZE });
        }
        Ok(())
    }
}

impl Rules {
    /// Runs every check and recovers the sender. What is cheap to refuse costs no recovery.
    pub fn validate(&self, signed: Signed) -> Result<Tx, Refusal> {
        self.check_form(&signed)?;
        let mut tx = Tx::recover_from(&signed)?;
        self.check_content(&signed, tx.sender())?;
        tx.sound_under = Some((self.fork, self.judge));
        Ok(tx)
    }

    /// Runs every check on a transaction that is already recovered.
    pub fn check(&self, tx: &Tx) -> Result<(), Refusal> {
        // Under the same fork and judge, only the chain id and the block gas limit can differ.
        if tx.sound_under == Some((self.fork, self.judge))
            && tx.chain_id().is_none_or(|id| id == self.chain_id)
            && tx.gas_limit() <= self.gas_limit
        {
            return Ok(());
        }
        let signed = tx.signed();
        self.check_form(&signed)?;
        self.check_content(&signed, tx.sender())
    }

    fn check_form(&self, tx: &Signed) -> Result<(), Refusal> {
        let (size, limit) = (tx.encode_2718_len(), self.max_size(tx));
        if size > limit {
            return Err(Refusal::Oversized { size, limit });
        }
        if self.judge == Judge::Pool {
            self.check_fork_limits(tx)?;
        }
        if tx.priority_fee_or_price() > tx.max_fee_per_gas() {
            return Err(Refusal::TipAboveFeeCap);
        }
        match tx.chain_id() {
            Some(have) if have != self.chain_id => {
                Err(Refusal::WrongChain { have, want: self.chain_id })
            }
            _ => Ok(()),
        }
    }

    fn max_size(&self, tx: &Signed) -> usize {
        match (self.judge, self.fork.rules().max_init_code) {
            (Judge::Node, _) => MAX_SIZE_ON_ANY_CHAIN,
            (_, Some(code)) if tx.is_create() => MAX_TX_SIZE.max(code + DEPLOYMENT_OVERHEAD),
            _ => MAX_TX_SIZE,
        }
    }

    fn check_fork_limits(&self, tx: &Signed) -> Result<(), Refusal> {
        let (fork, gas) = (self.fork.rules(), tx.gas_limit());
        if tx.ty() > fork.newest_type {
            let needs = Fork::introducing(tx.ty()).ok_or(Refusal::UnknownType)?;
            return Err(Refusal::TypeNotActive { tx_type: tx.ty(), needs });
        }
        let code_size = if tx.is_create() { tx.input().len() } else { 0 };
        if let Some(limit) = fork.max_init_code.filter(|limit| code_size > *limit) {
            return Err(Refusal::InitCodeTooLarge { size: code_size, limit });
        }
        if let Some(cap) = fork.max_tx_gas.filter(|cap| gas > *cap) {
            return Err(Refusal::ExceedsGasCap { gas, cap });
        }
        if gas > self.gas_limit {
            return Err(Refusal::ExceedsBlockGasLimit { limit: self.gas_limit });
        }
        Ok(())
    }

    fn check_content(&self, tx: &Signed, sender: Address) -> Result<(), Refusal> {
        let is_known = self.judge == Judge::Pool;
        if tx.nonce() == u64::MAX {
            return Err(Refusal::NonceMax);
        }
        if is_known {
            self.check_least_gas(tx, sender)?;
        }
        if tx.authorization_count() == Some(0) {
            return Err(Refusal::NoAuthorizations);
        }
        if is_known && tx.max_fee_per_blob_gas() == Some(0) {
            return Err(Refusal::ZeroBlobFeeCap);
        }
        match tx.blob_count() {
            Some(0) => Err(Refusal::NoBlobs),
            Some(count) if is_known && count > MAX_BLOBS_PER_TX_FUSAKA => {
                Err(Refusal::TooManyBlobs { count, limit: MAX_BLOBS_PER_TX_FUSAKA })
            }
            _ => Ok(()),
        }
    }

    /// The intrinsic gas, and the floor that its data sets.
    fn check_least_gas(&self, tx: &Signed, sender: Address) -> Result<(), Refusal> {
        let access_list = tx.access_list().map_or(&[][..], |list| &list.0);
        let storage_keys = access_list.iter().map(|item| item.storage_keys.len() as u64).sum();
        let transfer =
            Eip2780TxInfo { value: tx.value(), is_self_transfer: tx.to() == Some(sender) };
        let needed_with = |data: &[u8]| {
            calculate_initial_tx_gas(
                self.fork.rules().spec,
                data,
                tx.is_create(),
                access_list.len() as u64,
                storage_keys,
                tx.authorization_count().unwrap_or(0),
                (self.fork >= Fork::Amsterdam).then_some(transfer),
            )
        };
        // No byte costs more than a first one that is not zero. Most transactions could pay that much
        // for each, and then their zeros need not be counted.
        let (empty, one, len) = (needed_with(&[]), needed_with(&[1]), tx.input().len() as u64);
        let at_most = |empty: u64, one: u64| empty + (one - empty) * len;
        let worst = empty
            .with_initial_regular_gas(at_most(
                empty.initial_regular_gas(),
                one.initial_regular_gas(),
            ))
            .with_floor_gas(at_most(empty.floor_gas, one.floor_gas));
        self.check_gas_covers(tx.gas_limit(), worst)
            .or_else(|_| self.check_gas_covers(tx.gas_limit(), needed_with(tx.input())))
    }

    fn check_gas_covers(&self, gas: u64, needed: InitialAndFloorGas) -> Result<(), Refusal> {
        if gas < needed.initial_total_gas() {
            return Err(Refusal::IntrinsicGasTooLow { gas, needed: needed.initial_total_gas() });
        }
        if gas < needed.floor_gas {
            return Err(Refusal::FloorGasTooLow { gas, needed: needed.floor_gas });
        }
        let for_execution = needed.initial_regular_gas().max(needed.floor_gas);
        if self.fork >= Fork::Amsterdam && for_execution > TX_GAS_LIMIT_CAP {
            return Err(Refusal::ExceedsGasCap { gas: for_execution, cap: TX_GAS_LIMIT_CAP });
        }
        Ok(())
    }
}

/// Checks that `sidecar` commits to the blobs that `tx` names. Its proofs are left to the caller,
/// since they take milliseconds and a trusted set-up.
pub fn check_commitments(tx: &Tx, sidecar: &Sidecar) -> Result<(), Refusal> {
    let named = tx.blob_hashes().unwrap_or_default();
    let commitments = sidecar.commitments().len();
    if commitments != named.len() {
        return Err(Refusal::CommitmentCount { commitments, hashes: named.len() });
    }
    let mut pairs = sidecar.versioned_hashes().zip(named).enumerate();
    match pairs.find(|(_, (computed, named))| computed != named) {
        Some((index, (computed, named))) => {
            Err(Refusal::CommitmentMismatch { index, computed, named })
        }
        None => Ok(()),
    }
}
