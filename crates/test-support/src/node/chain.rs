//! The chain that mock nodes serve: blocks whose hashes and transaction roots are real.

use std::collections::HashMap;
use std::sync::Arc;

use alloy_consensus::proofs::calculate_transaction_root;
use alloy_consensus::transaction::Recovered;
use alloy_consensus::{EMPTY_ROOT_HASH, Header, Transaction as _};
use alloy_eips::BlockNumHash;
use alloy_eips::eip7685::EMPTY_REQUESTS_HASH;
use alloy_primitives::{Address, B256, TxHash, U64};
use parking_lot::{Mutex, MutexGuard};
use pool_core::{Account, Signed, recover_signer};
use serde_json::{Value, json};
use tokio::sync::watch;

/// A chain under Prague's rules, with a base fee of 1 gwei. Clones share it.
#[derive(Clone)]
pub struct MockChain {
    state: Arc<Mutex<ChainState>>,
    pub(super) changed: watch::Sender<()>,
}

pub(super) struct MockBlock {
    pub(super) id: BlockNumHash,
    /// Rendered once, so that a benchmark does not measure the mock.
    pub(super) header: String,
    pub(super) transactions: Vec<(TxHash, String)>,
}

#[derive(Default)]
pub(super) struct ChainState {
    pub(super) chain_id: u64,
    pub(super) blocks: Vec<MockBlock>,
    pub(super) finalized: Option<u64>,
    /// The block and the index of each mined transaction.
    pub(super) mined: HashMap<TxHash, (u64, usize)>,
    /// In the order of announcement. Mined ones stay, so that a position is a cursor.
    pub(super) announced: Vec<TxHash>,
    pub(super) pending: HashMap<TxHash, Value>,
    /// Each account's states, with the heights from which they hold.
    accounts: HashMap<Address, Vec<(u64, Account)>>,
    /// Makes each block differ from any that it replaces.
    sealed: u64,
    edit_header: Option<fn(&mut Header)>,
}

impl ChainState {
    pub(super) fn head(&self) -> BlockNumHash {
        self.blocks.last().map(|block| block.id).unwrap_or_default()
    }

    pub(super) fn account(&self, address: Address, height: u64) -> Account {
        let mut states = self.accounts.get(&address).into_iter().flatten().rev();
        states.find(|(since, _)| *since <= height).map(|(_, state)| *state).unwrap_or_default()
    }
}

impl MockChain {
    /// A chain that has only its genesis block, and no `finalized` tag.
    pub fn new(chain_id: u64) -> Self {
        let state = Arc::new(Mutex::new(ChainState { chain_id, ..ChainState::default() }));
        let chain = Self { state, changed: watch::Sender::new(()) };
        chain.mine(&[]);
        chain
    }

    pub fn head(&self) -> BlockNumHash {
        self.state().head()
    }

    /// The block at this height.
    pub fn block(&self, number: u64) -> BlockNumHash {
        self.state().blocks[number as usize].id
    }

    /// Adds a block that holds `transactions`, and moves their senders' nonces past them.
    pub fn mine(&self, transactions: &[Signed]) -> BlockNumHash {
        self.change(|state| seal(state, transactions))
    }

    /// Adds `count` empty blocks at once.
    pub fn mine_empty(&self, count: u64) -> BlockNumHash {
        self.reorg(0, &vec![Vec::new(); count as usize])
    }

    /// Replaces the newest `depth` blocks with `branch` at once. An empty branch is a rollback.
    pub fn reorg(&self, depth: u64, branch: &[Vec<Signed>]) -> BlockNumHash {
        self.change(|state| {
            let shared = state.head().number.checked_sub(depth).expect("the genesis block stays");
            state.blocks.truncate(shared as usize + 1);
            state.mined.retain(|_, (height, _)| *height <= shared);
            for states in state.accounts.values_mut() {
                states.retain(|(since, _)| *since <= shared);
            }
            for transactions in branch {
                seal(state, transactions);
            }
            state.head()
        })
    }

    /// Sets an account's state, from the current head on.
    pub fn set_account(&self, address: Address, account: Account) {
        let mut state = self.state();
        let since = state.head().number;
        state.accounts.entry(address).or_default().push((since, account));
    }

    /// Changes the header of each block that is mined from now on, before it is hashed.
    pub fn edit_headers(&self, edit: fn(&mut Header)) {
        self.state().edit_header = Some(edit);
    }

    /// Points the `finalized` tag at a height. Nodes are asked for it when their head moves.
    pub fn finalize(&self, number: u64) {
        self.state().finalized = Some(number);
    }

    /// Puts transactions into the nodes' pools, as if they had come from the network.
    pub fn announce(&self, transactions: &[Signed]) {
        let rendered: Vec<_> =
            transactions.iter().map(|tx| (*tx.tx_hash(), render(tx).1)).collect();
        self.change(|state| {
            state.announced.extend(rendered.iter().map(|(hash, _)| hash));
            state.pending.extend(rendered);
        });
    }

    pub(super) fn state(&self) -> MutexGuard<'_, ChainState> {
        self.state.lock()
    }

    fn change<T>(&self, change: impl FnOnce(&mut ChainState) -> T) -> T {
        let outcome = change(&mut self.state());
        self.changed.send_replace(());
        outcome
    }
}

fn seal(state: &mut ChainState, transactions: &[Signed]) -> BlockNumHash {
    let number = state.blocks.len() as u64;
    state.sealed += 1;
    let mut header = Header {
        number,
        parent_hash: state.head().hash,
        timestamp: 1_800_000_000 + 12 * number,
        gas_limit: 60_000_000,
        // At its target, so that the base fee stays.
        gas_used: 30_000_000,
        extra_data: state.sealed.to_be_bytes().into(),
        transactions_root: calculate_transaction_root(transactions),
        base_fee_per_gas: Some(1_000_000_000),
        withdrawals_root: Some(EMPTY_ROOT_HASH),
        blob_gas_used: Some(0),
        excess_blob_gas: Some(0),
        parent_beacon_block_root: Some(B256::ZERO),
        requests_hash: Some(EMPTY_REQUESTS_HASH),
        ..Header::default()
    };
    state.edit_header.inspect(|edit| edit(&mut header));
    let header = alloy_rpc_types_eth::Header::new(header);
    let id = BlockNumHash::new(number, header.hash);
    let transactions = transactions.iter().enumerate().map(|(index, tx)| {
        let (sender, mut json) = render(tx);
        json["blockHash"] = json!(id.hash);
        json["blockNumber"] = json!(U64::from(number));
        json["transactionIndex"] = json!(U64::from(index));
        let account = Account { nonce: tx.nonce() + 1, ..state.account(sender, number) };
        state.accounts.entry(sender).or_default().push((number, account));
        state.mined.insert(*tx.tx_hash(), (number, index));
        state.pending.remove(tx.tx_hash());
        (*tx.tx_hash(), json.to_string())
    });
    let transactions = transactions.collect();
    state.blocks.push(MockBlock { id, header: json!(header).to_string(), transactions });
    id
}

/// A transaction's sender, and its JSON while it is pending.
fn render(tx: &Signed) -> (Address, Value) {
    let sender = recover_signer(tx.signature(), tx.signature_hash()).expect("a valid signature");
    let tx = Recovered::new_unchecked(tx.clone(), sender);
    (sender, json!(alloy_rpc_types_eth::Transaction::from_transaction(tx, Default::default())))
}
