//! revm, set up for one block and reading one state. Sealing and calls share it, so that an
//! estimate and the block agree.

use std::collections::BTreeMap;
use std::fmt;

use alloy_consensus::Header;
use alloy_evm::overrides::OverrideBlockHashes;
use alloy_evm::precompiles::PrecompilesMap;
use alloy_evm::{EthEvm, EthEvmFactory, EvmEnv, EvmFactory};
use alloy_primitives::{Address, B256, U256, keccak256};
use revm::context::{BlockEnv, CfgEnv};
use revm::context_interface::block::BlobExcessGasAndPrice;
use revm::inspector::NoOpInspector;
use revm::precompile::{Crypto, PrecompileHalt};
use revm::primitives::hardfork::SpecId;
use revm::state::{AccountInfo, Bytecode, EvmState};
use state_adapter::Schedule;

use crate::ChainError;
use crate::blockchain::Blockchain;
use crate::header::blob_fee;
use crate::state::{Change, Diff, StateTrie, Write};

pub(crate) type Machine<'a> = EthEvm<World<'a>, NoOpInspector, PrecompilesMap>;

/// The rules and block values that code sees in the block of `header`.
pub(crate) fn environment(header: &Header, schedule: &Schedule) -> EvmEnv {
    let rules = schedule.fork_at(header.number, header.timestamp).rules();
    // No block here has a difficulty, so London's opcode is already PREVRANDAO.
    let spec = if rules.spec == SpecId::LONDON { SpecId::MERGE } else { rules.spec };
    let mut cfg = CfgEnv::new_with_spec(spec).with_chain_id(schedule.config().chain_id);
    cfg.tx_gas_limit_cap = rules.max_tx_gas;
    cfg.max_blobs_per_tx = schedule
        .blob_params_at(header.number, header.timestamp)
        .map(|params| params.max_blobs_per_tx);
    let blobs = header.excess_blob_gas.zip(blob_fee(header, schedule));
    let block = BlockEnv {
        number: U256::from(header.number),
        beneficiary: header.beneficiary,
        timestamp: U256::from(header.timestamp),
        gas_limit: header.gas_limit,
        basefee: header.base_fee_per_gas.unwrap_or(0),
        difficulty: header.difficulty,
        prevrandao: Some(header.mix_hash),
        blob_excess_gas_and_price: blobs.map(|(excess_blob_gas, blob_gasprice)| {
            BlobExcessGasAndPrice { excess_blob_gas, blob_gasprice }
        }),
        slot_num: header.slot_number.unwrap_or(0),
    };
    EvmEnv::new(cfg, block)
}

/// A private copy of a state, and what has been committed to it.
pub(crate) struct World<'a> {
    blockchain: &'a Blockchain,
    /// The newest block whose hash can be asked for.
    newest: u64,
    block_hashes: BTreeMap<u64, B256>,
    pub(crate) state: StateTrie,
    pub(crate) diff: Diff,
}

impl<'a> World<'a> {
    /// Starts from `state`, which is that after block `newest`.
    pub(crate) fn new(blockchain: &'a Blockchain, newest: u64, state: StateTrie) -> Self {
        Self { blockchain, newest, block_hashes: BTreeMap::new(), state, diff: Diff::default() }
    }

    pub(crate) fn into_machine(self, environment: EvmEnv) -> Machine<'a> {
        EthEvmFactory::default().create_evm(self, environment)
    }

    /// Takes in what a transaction did.
    pub(crate) fn commit(&mut self, accounts: EvmState) {
        for (address, account) in accounts.into_iter().filter(|(_, a)| a.is_touched()) {
            let old_code_hash = self.state.account(address).map(|old| old.code_hash);
            // EIP-161: an account that is touched and left empty ceases to exist.
            let change = if account.is_selfdestructed() || account.is_empty() {
                if old_code_hash.is_none() {
                    continue;
                }
                Change::Remove
            } else {
                let info = &account.info;
                let new_code = info.code.as_ref().filter(|_| old_code_hash != Some(info.code_hash));
                let slots = account.changed_storage_slots();
                Change::Write(Write {
                    nonce: info.nonce,
                    balance: info.balance,
                    code: new_code.map(|code| code.original_byte_slice().to_vec()),
                    clear_storage: account.is_created(),
                    slots: slots
                        .map(|(slot, value)| (keccak256(B256::from(*slot)), value.present_value))
                        .collect(),
                })
            };
            self.state.change(address, &change);
            self.diff.push(address, change);
        }
    }
}

impl revm::Database for World<'_> {
    type Error = ChainError;

    fn basic(&mut self, address: Address) -> Result<Option<AccountInfo>, ChainError> {
        let account = self.state.account(address);
        Ok(account.map(|a| AccountInfo::new(a.balance, a.nonce, a.code_hash, a.code.clone())))
    }

    /// revm asks only for code that did not come with its account, and all does.
    fn code_by_hash(&mut self, _: B256) -> Result<Bytecode, ChainError> {
        Err(self.blockchain.store.lacks("code", self.newest))
    }

    fn storage(&mut self, address: Address, slot: U256) -> Result<U256, ChainError> {
        Ok(self.state.slot(address, slot.into()))
    }

    fn block_hash(&mut self, number: u64) -> Result<B256, ChainError> {
        if number <= self.newest && !self.block_hashes.contains_key(&number) {
            self.block_hashes.insert(number, self.blockchain.header(number)?.hash);
        }
        Ok(self.block_hashes.get(&number).copied().unwrap_or_default())
    }
}

impl OverrideBlockHashes for World<'_> {
    fn override_block_hashes(&mut self, block_hashes: BTreeMap<u64, B256>) {
        self.block_hashes.extend(block_hashes);
    }
}

impl fmt::Debug for World<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("World").field("newest", &self.newest).finish_non_exhaustive()
    }
}

/// Makes the point-evaluation precompile use the KZG set-up that checks blobs, on first need. By
/// itself revm would load another, with 96 MiB of tables that only proving uses.
pub(crate) fn share_kzg_setup() {
    revm::precompile::install_crypto(SharedKzg);
}

#[derive(Debug)]
struct SharedKzg;

impl Crypto for SharedKzg {
    fn verify_kzg_proof(
        &self,
        z: &[u8; 32],
        y: &[u8; 32],
        commitment: &[u8; 48],
        proof: &[u8; 48],
    ) -> Result<(), PrecompileHalt> {
        let verdict = c_kzg::ethereum_kzg_settings(0).verify_kzg_proof(
            &(*commitment).into(),
            &(*z).into(),
            &(*y).into(),
            &(*proof).into(),
        );
        verdict.unwrap_or(false).then_some(()).ok_or(PrecompileHalt::BlobVerifyKzgProofFailed)
    }
}
