//! A chain that is too simple to be wrong: every block holds the whole state, and none is forgotten.

use std::collections::BTreeMap;
use std::sync::Arc;

use alloy_eips::BlockNumHash;
use alloy_primitives::{Address, B256, TxHash, U256};
use pool_core::testing::genesis_head;
use pool_core::{Account, Head, Key, Tx};

/// How many blocks a reorg may take back.
pub(super) const FINALITY: u64 = 5;

#[derive(Debug)]
pub(super) struct Block {
    pub(super) head: Head,
    pub(super) parent: Option<Arc<Block>>,
    pub(super) transactions: Vec<Arc<Tx>>,
    /// Those whose nonces it used without a transaction of theirs, as an authorization does.
    pub(super) authorities: Vec<Address>,
    pub(super) accounts: BTreeMap<Address, Account>,
}

impl Block {
    pub(super) const fn id(&self) -> BlockNumHash {
        BlockNumHash::new(self.head.number, self.head.hash)
    }

    /// This block and those before it, newest first.
    pub(super) fn ancestry(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |block| block.parent.as_deref())
    }

    /// The height of the block, up to this one, that holds `hash`.
    pub(super) fn height_of(&self, hash: TxHash) -> Option<u64> {
        let holds = |block: &&Self| block.transactions.iter().any(|tx| tx.hash() == hash);
        self.ancestry().find(holds).map(|block| block.head.number)
    }

    /// The transaction, up to this block, that used `key`.
    pub(super) fn user_of(&self, key: Key) -> Option<TxHash> {
        self.ancestry()
            .flat_map(|block| &block.transactions)
            .find(|tx| tx.key() == key)
            .map(|tx| tx.hash())
    }

    pub(super) fn has_used(&self, key: Key) -> bool {
        self.accounts[&key.sender].nonce > key.nonce
    }

    /// Includes `tx` if it is its sender's next, and can be paid for.
    pub(super) fn include(&mut self, tx: &Arc<Tx>) {
        let (account, cost) =
            (self.accounts.get_mut(&tx.sender()).unwrap(), tx.cost().to::<U256>());
        if account.nonce == tx.nonce() && account.balance >= cost && self.head.fees.are_met_by(tx) {
            (account.nonce, account.balance) = (account.nonce + 1, account.balance - cost);
            self.transactions.push(tx.clone());
        }
    }

    pub(super) fn authorize(&mut self, authority: Address) {
        self.accounts.get_mut(&authority).unwrap().nonce += 1;
        self.authorities.push(authority);
    }
}

pub(super) struct Chain {
    blocks: BTreeMap<B256, Arc<Block>>,
    tip: Arc<Block>,
    finalized: u64,
}

impl Chain {
    pub(super) fn new(accounts: BTreeMap<Address, Account>) -> Self {
        let (transactions, authorities) = Default::default();
        let tip = Arc::new(Block {
            head: genesis_head(),
            parent: None,
            transactions,
            authorities,
            accounts,
        });
        Self { blocks: [(tip.head.hash, tip.clone())].into(), tip, finalized: 0 }
    }

    pub(super) const fn tip(&self) -> &Arc<Block> {
        &self.tip
    }

    pub(super) const fn finalized(&self) -> u64 {
        self.finalized
    }

    /// The block of this hash, on any branch.
    pub(super) fn block(&self, hash: B256) -> &Arc<Block> {
        &self.blocks[&hash]
    }

    /// Adds a block to the tip, with what `fill` puts into it.
    pub(super) fn mine(&mut self, fill: impl FnOnce(&mut Block)) {
        let (number, hash) = (self.tip.head.number + 1, U256::from(self.blocks.len()).into());
        let mut block = Block {
            head: Head { number, hash, timestamp: number, ..self.tip.head },
            parent: Some(self.tip.clone()),
            transactions: Vec::new(),
            authorities: Vec::new(),
            accounts: self.tip.accounts.clone(),
        };
        fill(&mut block);
        self.tip = Arc::new(block);
        self.blocks.insert(hash, self.tip.clone());
        self.finalized = self.finalized.max(number.saturating_sub(FINALITY));
    }

    /// Takes back up to `depth` blocks, but none that is final.
    pub(super) fn rewind(&mut self, depth: u64) {
        for _ in 0..depth.min(self.tip.head.number - self.finalized) {
            self.tip = self.tip.parent.clone().unwrap();
        }
    }
}
