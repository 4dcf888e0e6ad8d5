//! From a genesis to block 0, with the hash that geth gives it.

use alloy_consensus::Header;
use alloy_genesis::{ChainConfig, Genesis};
use pool_core::Fork;
use state_adapter::{ChainId, Schedule};

use crate::ChainError;
use crate::header::with_fork_fields;
use crate::state::{Change, StateTrie, Write, hashed_slots};
use crate::store::StoredHeader;

/// The protocol's least gas limit.
const MIN_GAS_LIMIT: u64 = 5000;

/// Block 0 of a chain that can be run. Building it hashes the whole state, so it is built once.
pub struct GenesisBlock {
    pub(crate) config: ChainConfig,
    pub(crate) header: StoredHeader,
    pub(crate) state: StateTrie,
}

impl GenesisBlock {
    /// Fails if `genesis` asks for rules that this chain does not have.
    pub fn build(genesis: Genesis) -> Result<Self, ChainError> {
        check(&genesis)?;
        let (header, state) = first_block(&genesis);
        Ok(Self { config: genesis.config, header: StoredHeader::new(header, &[]), state })
    }

    /// The identity of the chain that starts from this block.
    pub fn chain_id(&self) -> ChainId {
        ChainId { id: self.config.chain_id, genesis: Some(self.header.hash) }
    }
}

/// The identity of the chain that starts from `genesis`, even of one that cannot be run here.
pub fn chain_id(genesis: &Genesis) -> ChainId {
    ChainId { id: genesis.config.chain_id, genesis: Some(first_block(genesis).0.hash_slow()) }
}

/// Refuses a genesis that would be run by other rules than it asks for.
fn check(genesis: &Genesis) -> Result<(), ChainError> {
    let config = &genesis.config;
    let has_istanbul = [config.istanbul_block, config.muir_glacier_block].contains(&Some(0));
    let cause = if first_fork(genesis) == Fork::Istanbul && !has_istanbul {
        "it starts before Istanbul; set config.londonBlock and the forks before it to 0"
    } else if config.bogota_time.is_some() {
        "it schedules a fork after Amsterdam; remove config.bogotaTime"
    } else if genesis.number.is_some_and(|number| number != 0) {
        "its number is not 0"
    } else if genesis.gas_limit < MIN_GAS_LIMIT {
        "its gasLimit is missing or under 5000; a usual one is 60000000"
    } else if genesis.base_fee_per_gas.is_some_and(|fee| u64::try_from(fee).is_err()) {
        "its baseFeePerGas does not fit 64 bits"
    } else if i64::try_from(genesis.timestamp).is_err() {
        "its timestamp does not fit 63 bits"
    } else {
        return Ok(());
    };
    Err(ChainError::Unsupported(cause))
}

/// The header and state of block 0.
fn first_block(genesis: &Genesis) -> (Header, StateTrie) {
    let mut state = StateTrie::default();
    for (address, account) in &genesis.alloc {
        let write = Write {
            nonce: account.nonce.unwrap_or(0),
            balance: account.balance,
            code: account.code.as_ref().map(|code| code.to_vec()),
            clear_storage: false,
            slots: hashed_slots(account.storage.clone().unwrap_or_default()),
        };
        state.change(*address, &Change::Write(write));
    }
    let header = Header {
        parent_hash: genesis.parent_hash.unwrap_or_default(),
        beneficiary: genesis.coinbase,
        state_root: state.root(),
        difficulty: genesis.difficulty,
        gas_limit: genesis.gas_limit,
        timestamp: genesis.timestamp,
        extra_data: genesis.extra_data.clone(),
        mix_hash: genesis.mix_hash,
        nonce: genesis.nonce.into(),
        base_fee_per_gas: genesis.base_fee_per_gas.and_then(|fee| fee.try_into().ok()),
        blob_gas_used: genesis.blob_gas_used,
        excess_blob_gas: genesis.excess_blob_gas,
        slot_number: genesis.slot_number,
        ..Header::default()
    };
    (with_fork_fields(header, first_fork(genesis)), state)
}

fn first_fork(genesis: &Genesis) -> Fork {
    Schedule::new(genesis.config.clone()).fork_at(0, genesis.timestamp)
}
