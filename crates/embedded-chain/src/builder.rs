//! Builds one block. No transaction can stop it: one that does not fit, or that the rules reject,
//! is passed over with the rest of its sender's, and leaves no trace.

use alloy_consensus::proofs::{calculate_receipt_root, ordered_trie_root_with_encoder};
use alloy_consensus::{Header, Transaction};
use alloy_eips::eip2718::Encodable2718;
use alloy_eips::eip7685::Requests;
use alloy_eips::{eip2935, eip4788, eip7002, eip7251, eip7928, eip8282};
use alloy_evm::eth::eip6110;
use alloy_evm::{Evm, FromRecoveredTx};
use alloy_primitives::{Address, Bytes};
use alloy_rlp::Encodable;
use pool_core::{Best, Tx};
use revm::context::TxEnv;
use revm::context::result::{EVMError, InvalidTransaction};
use revm::database_interface::bal::BalState;
use revm::primitives::{eip2780, eip7825};
use revm::state::EvmState;

use crate::ChainError;
use crate::blockchain::{Blockchain, Version};
use crate::evm::{Machine, World, environment};
use crate::header::child_of;
use crate::state::Diff;
use crate::store::{Executed, StoredHeader};

const MIN_TX_GAS: u64 = 21_000;
/// The limit of EIP-7934, less room for the header. It is kept on every fork.
const MAX_BODY_SIZE: usize = (8 << 20) - 1024;

pub(crate) struct Builder<'a> {
    machine: Machine<'a>,
    header: Header,
    transactions: Vec<Executed>,
    body_size: usize,
    blob_gas_left: u64,
    log_count: u64,
    deposit_contract: Address,
    deposits: Vec<u8>,
    amsterdam: Option<Amsterdam>,
}

/// What a block keeps count of since Amsterdam.
struct Amsterdam {
    /// EIP-7928.
    access_list: BalState,
    /// Each of the two may reach the block's limit (EIP-8037). Refunds do not count (EIP-7778).
    execution_gas: u64,
    state_gas: u64,
}

enum Inclusion {
    Included,
    /// Its nonce is used: the pool has yet to apply the parent. The sender's next may do.
    Stale,
    PassedOver,
}

impl<'a> Builder<'a> {
    /// Starts the block after the tip.
    pub(crate) fn new(blockchain: &'a Blockchain, now: u64) -> Result<Self, ChainError> {
        let (parent, schedule) = (blockchain.tip(), &blockchain.schedule);
        let header = child_of(&parent.header, now, schedule);
        let world = World::new(blockchain, parent.header.number, parent.state.clone());
        let blob_params = schedule.blob_params_at(header.number, header.timestamp);
        let deposit_contract = schedule.config().deposit_contract_address;
        let amsterdam = header.block_access_list_hash.map(|_| Amsterdam {
            access_list: BalState::new().with_bal_builder(),
            execution_gas: 0,
            state_gas: 0,
        });
        let mut builder = Self {
            amsterdam,
            machine: world.into_machine(environment(&header, schedule)),
            header,
            transactions: Vec::new(),
            body_size: 0,
            blob_gas_left: blob_params.map_or(0, |params| params.max_blob_gas_per_block()),
            log_count: 0,
            deposit_contract: deposit_contract.unwrap_or(eip6110::MAINNET_DEPOSIT_CONTRACT_ADDRESS),
            deposits: Vec::new(),
        };
        if let Some(root) = builder.header.parent_beacon_block_root {
            builder.system_call(eip4788::BEACON_ROOTS_ADDRESS, root.into())?;
        }
        if builder.header.requests_hash.is_some() {
            builder.system_call(eip2935::HISTORY_STORAGE_ADDRESS, parent.header.hash.into())?;
        }
        Ok(builder)
    }

    /// Takes transactions from `best` until it or the block's gas runs out.
    pub(crate) fn fill(&mut self, best: &mut Best) -> Result<(), ChainError> {
        let least_gas = if self.amsterdam.is_some() { eip2780::TX_BASE_COST } else { MIN_TX_GAS };
        while self.has_room_for(least_gas)
            && let Some(tx) = best.next()
        {
            if let Inclusion::PassedOver = self.include(&tx)? {
                best.skip_sender(tx.sender());
            }
        }
        Ok(())
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.transactions.is_empty()
    }

    pub(crate) fn finish(mut self) -> Result<(Version, Vec<Executed>, Diff), ChainError> {
        self.next_access_index();
        if self.header.requests_hash.is_some() {
            self.header.requests_hash = Some(self.requests()?.requests_hash());
        }
        let access_list =
            self.amsterdam.as_mut().and_then(|it| it.access_list.take_built_alloy_bal());
        self.header.block_access_list_hash =
            access_list.map(|list| eip7928::compute_block_access_list_hash(&list));
        let Self { machine, mut header, transactions, .. } = self;
        let World { state, diff, .. } = machine.into_db();
        let receipts: Vec<_> = transactions.iter().map(Executed::receipt).collect();
        receipts.iter().for_each(|receipt| header.logs_bloom.accrue_bloom(receipt.logs_bloom()));
        header.receipts_root = calculate_receipt_root(&receipts);
        header.transactions_root =
            ordered_trie_root_with_encoder(&transactions, |tx, out| tx.signed.encode_2718(out));
        header.state_root = state.root();
        let header = StoredHeader::new(header, &transactions);
        Ok((Version { header, state }, transactions, diff))
    }

    fn has_room_for(&self, gas: u64) -> bool {
        let limit = self.header.gas_limit;
        match &self.amsterdam {
            None => gas <= limit - self.header.gas_used,
            Some(used) => {
                gas.min(eip7825::TX_GAS_LIMIT_CAP) <= limit - used.execution_gas
                    && gas <= limit - used.state_gas
            }
        }
    }

    /// The access list numbers each transaction, and the system calls after the last.
    fn next_access_index(&mut self) {
        self.amsterdam.iter_mut().for_each(|block| block.access_list.bump_bal_index());
    }

    fn commit(&mut self, accounts: EvmState) {
        self.amsterdam.iter_mut().for_each(|block| block.access_list.commit(&accounts));
        self.machine.db_mut().commit(accounts);
    }

    fn include(&mut self, tx: &Tx) -> Result<Inclusion, ChainError> {
        // A block that is nearly full passes over many, and none of them needs decoding.
        if !self.has_room_for(tx.gas_limit()) {
            return Ok(Inclusion::PassedOver);
        }
        let signed = tx.signed();
        let (size, blob_gas) = (signed.length(), signed.blob_gas_used().unwrap_or(0));
        if blob_gas > self.blob_gas_left || self.body_size + size > MAX_BODY_SIZE {
            return Ok(Inclusion::PassedOver);
        }
        let pass_over = |cause: &dyn std::fmt::Display| {
            tracing::debug!(hash = %tx.hash(), %cause, "left a transaction out of the block");
            Ok(Inclusion::PassedOver)
        };
        let outcome = match self.machine.transact(TxEnv::from_recovered_tx(&signed, tx.sender())) {
            Ok(outcome) => outcome,
            Err(EVMError::Database(error)) => return Err(error),
            Err(EVMError::Transaction(InvalidTransaction::NonceTooLow { .. })) => {
                return Ok(Inclusion::Stale);
            }
            Err(cause) => return pass_over(&cause),
        };
        let (success, gas_used) = (outcome.result.is_success(), outcome.result.tx_gas_used());
        let gas = outcome.result.gas();
        let (execution_gas, state_gas) = (gas.block_regular_gas_used(), gas.block_state_gas_used());
        let logs = if success { outcome.result.into_logs() } else { Vec::new() };
        if self.header.requests_hash.is_some() {
            // A malformed deposit log would make the whole block invalid (EIP-6110).
            let mut deposits = Vec::new();
            match eip6110::accumulate_deposits_from_logs(
                self.deposit_contract,
                &logs,
                &mut deposits,
            ) {
                Ok(()) => self.deposits.extend(deposits),
                Err(cause) => return pass_over(&cause),
            }
        }

        self.next_access_index();
        self.commit(outcome.state);
        let cumulative_gas_used =
            self.transactions.last().map_or(0, |tx| tx.cumulative_gas_used) + gas_used;
        self.header.gas_used = match &mut self.amsterdam {
            None => cumulative_gas_used,
            Some(used) => {
                used.execution_gas += execution_gas;
                used.state_gas += state_gas;
                used.execution_gas.max(used.state_gas)
            }
        };
        self.header.blob_gas_used = self.header.blob_gas_used.map(|used| used + blob_gas);
        self.blob_gas_left -= blob_gas;
        self.body_size += size;
        let first_log = self.log_count;
        self.log_count += logs.len() as u64;
        self.transactions.push(Executed {
            signed,
            sender: tx.sender(),
            success,
            gas_used,
            cumulative_gas_used,
            first_log,
            logs,
        });
        Ok(Inclusion::Included)
    }

    /// The block's requests to the consensus layer (EIP-7685).
    fn requests(&mut self) -> Result<Requests, ChainError> {
        let mut requests = Requests::default();
        requests.push_request_with_type(eip6110::DEPOSIT_REQUEST_TYPE, self.deposits.drain(..));
        let of_builders = self.amsterdam.is_some().then_some([
            (eip8282::BUILDER_DEPOSIT_REQUEST_TYPE, eip8282::BUILDER_DEPOSIT_CONTRACT_ADDRESS),
            (eip8282::BUILDER_EXIT_REQUEST_TYPE, eip8282::BUILDER_EXIT_CONTRACT_ADDRESS),
        ]);
        let of_validators = [
            (eip7002::WITHDRAWAL_REQUEST_TYPE, eip7002::WITHDRAWAL_REQUEST_PREDEPLOY_ADDRESS),
            (eip7251::CONSOLIDATION_REQUEST_TYPE, eip7251::CONSOLIDATION_REQUEST_PREDEPLOY_ADDRESS),
        ];
        for (kind, queue) in of_validators.into_iter().chain(of_builders.into_iter().flatten()) {
            requests.push_request_with_type(kind, self.system_call(queue, Bytes::new())?);
        }
        Ok(requests)
    }

    /// A system contract that is missing or fails yields nothing: hand-written genesis files
    /// seldom have them, and such a chain should run all the same.
    fn system_call(&mut self, contract: Address, input: Bytes) -> Result<Bytes, ChainError> {
        match self.machine.transact_system_call(eip4788::SYSTEM_ADDRESS, contract, input) {
            Ok(outcome) if outcome.result.is_success() => {
                self.commit(outcome.state);
                Ok(outcome.result.into_output().unwrap_or_default())
            }
            Err(EVMError::Database(error)) => Err(error),
            Ok(_) | Err(_) => Ok(Bytes::new()),
        }
    }
}
