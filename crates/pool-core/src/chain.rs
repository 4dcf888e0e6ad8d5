//! What the pool knows of the chain: its head, and the accounts of its senders.

use alloy_primitives::{Address, B256, TxHash, U256};
use borsh::{BorshDeserialize, BorshSerialize};

use crate::{Fork, Saved, SidecarVersion};

/// The newest block that the pool has applied.
#[derive(Clone, Copy, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub struct Head {
    /// The block's height.
    pub number: u64,
    /// The block's hash.
    pub hash: B256,
    /// The block's time, in Unix seconds.
    pub timestamp: u64,
    /// The rules of this block. As in geth, they and not the next block's decide admission.
    pub rules: Rules,
    /// What the next block charges.
    pub fees: Fees,
}

/// All that is needed to judge a transaction without reading an account.
#[derive(Clone, Copy, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub struct Rules {
    /// The id of EIP-155.
    pub chain_id: u64,
    /// The fork in force.
    pub fork: Fork,
    /// The block's gas limit.
    pub gas_limit: u64,
    /// Who applies the rules that differ between chains. It is not stored, so a restored head leaves
    /// them to the node until the chain is seen again.
    #[borsh(skip)]
    pub judge: Judge,
}

/// Who decides on types, gas, sizes and zero fees, which differ between chains.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Judge {
    /// The chain's rules are not known, and its fork's name is a guess. The pool refuses only what no
    /// chain would take.
    #[default]
    Node,
    /// The chain is known to have Ethereum's rules for its fork.
    Pool,
}

impl Rules {
    /// The sidecar that nodes expect. `None` if that is not known, so that one is best left as it is.
    pub const fn sidecar(&self) -> Option<SidecarVersion> {
        match self.judge {
            Judge::Node => None,
            Judge::Pool => self.fork.rules().sidecar,
        }
    }
}

/// A block's prices in wei for a unit of gas. Zero before the fork that brought them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub struct Fees {
    /// The base fee of EIP-1559.
    pub base: u128,
    /// The blob base fee of EIP-4844.
    pub blob: u128,
}

/// A sender's state at some block.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub struct Account {
    /// The next nonce that the chain accepts.
    pub nonce: u64,
    /// In wei.
    pub balance: U256,
    /// Whether it has code, which for a sender means an EIP-7702 delegation.
    pub delegated: bool,
}

/// A transaction found in a block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Mined {
    pub hash: TxHash,
    pub sender: Address,
    pub nonce: u64,
    pub block: u64,
}

/// A move of the head: forward by any number of blocks, or over to another branch.
#[derive(Clone, Debug)]
pub struct HeadUpdate {
    /// The new head.
    pub head: Head,
    /// Transactions of the new blocks, in order. Those of unknown senders are ignored.
    pub mined: Vec<Mined>,
    /// State at `head` of the senders that may have changed.
    /// A sender that is left out keeps its balance, and its nonce follows `mined`.
    pub accounts: Vec<(Address, Account)>,
    /// Transactions that a reorg took off the chain. They return whatever the limits on locals.
    pub lost: Vec<Saved>,
}

impl HeadUpdate {
    /// A move to `head` that touches no sender.
    pub const fn new(head: Head) -> Self {
        Self { head, mined: Vec::new(), accounts: Vec::new(), lost: Vec::new() }
    }
}
