//! A pool with a clock and a chain of accounts. It checks the invariants after every call.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

pub(crate) use alloy_consensus::TxEip1559;
use alloy_primitives::TxHash;
pub(crate) use alloy_primitives::{Address, B256, U256};
pub(crate) use pool_core::State::{Dropped, Pending, Queued, Replaced};
pub(crate) use pool_core::testing::*;
pub(crate) use pool_core::{Account, Config, Reason, Refusal, State, Tx};
use pool_core::{Changes, Head, HeadUpdate, Mined, Origin, Pool, Saved, Time};

/// What an operation said of each transaction, in order.
pub(crate) type Told = Vec<(TxHash, State)>;

pub(crate) fn told<const N: usize>(changes: [(&Arc<Tx>, State); N]) -> Told {
    changes.map(|(tx, state)| (tx.hash(), state)).into()
}

pub(crate) struct Fixture {
    pub(crate) pool: Pool,
    /// Takes effect with the next block, as do `accounts`.
    pub(crate) head: Head,
    accounts: HashMap<Address, Account>,
    now: Time,
}

impl Fixture {
    pub(crate) fn new() -> Self {
        Self::with(Config::default())
    }

    pub(crate) fn with(config: Config) -> Self {
        let head = genesis_head();
        Self { pool: Pool::new(config, head), head, accounts: HashMap::new(), now: Time(0) }
    }

    /// A new sender with one ether.
    pub(crate) fn sender(&mut self) -> Wallet {
        let wallet = Wallet::seeded(self.accounts.len() as u64);
        self.account(&wallet).balance = U256::from(ETHER);
        wallet
    }

    pub(crate) fn account(&mut self, wallet: &Wallet) -> &mut Account {
        self.accounts.entry(wallet.address()).or_default()
    }

    pub(crate) fn local(&mut self, tx: &Arc<Tx>) -> Result<Told, Refusal> {
        self.add(tx, Origin::Rpc)
    }

    pub(crate) fn remote(&mut self, tx: &Arc<Tx>) -> Result<Told, Refusal> {
        self.add(tx, Origin::Mirror)
    }

    /// Pools remote transfers with these nonces, at `percent` of the usual price.
    pub(crate) fn remotes(
        &mut self,
        wallet: &Wallet,
        nonces: impl IntoIterator<Item = u64>,
        percent: u128,
    ) -> Vec<Arc<Tx>> {
        let txs: Vec<_> = nonces.into_iter().map(|n| wallet.tx(priced(n, percent))).collect();
        txs.iter().for_each(|tx| _ = self.remote(tx).unwrap());
        txs
    }

    fn add(&mut self, tx: &Arc<Tx>, origin: Origin) -> Result<Told, Refusal> {
        let changes = self.pool.add(tx.clone(), origin, self.accounts[&tx.sender()], self.now)?;
        Ok(self.checked(changes))
    }

    pub(crate) fn mine(&mut self, txs: &[&Arc<Tx>]) -> Told {
        self.head.number += 1;
        let block = self.head.number;
        let mined = txs.iter().map(|tx| {
            self.accounts.entry(tx.sender()).or_default().nonce = tx.nonce() + 1;
            Mined { hash: tx.hash(), sender: tx.sender(), nonce: tx.nonce(), block }
        });
        let update = HeadUpdate { mined: mined.collect(), ..HeadUpdate::new(self.head) };
        self.apply(update)
    }

    /// Takes back the block that held the local `tx`.
    pub(crate) fn reorg(&mut self, tx: &Arc<Tx>) -> Told {
        self.accounts.entry(tx.sender()).or_default().nonce = tx.nonce();
        let lost = vec![Saved { tx: tx.clone(), origin: Origin::Rpc, local: true }];
        self.apply(HeadUpdate { lost, ..HeadUpdate::new(self.head) })
    }

    fn apply(&mut self, update: HeadUpdate) -> Told {
        let accounts = self.accounts.clone().into_iter().collect();
        let changes = self.pool.apply_head(HeadUpdate { accounts, ..update }, self.now);
        self.checked(changes)
    }

    pub(crate) fn wait(&mut self, time: Duration) -> Told {
        self.now = self.now + time;
        let changes = self.pool.expire(self.now);
        self.checked(changes)
    }

    pub(crate) fn checked(&self, changes: Changes) -> Told {
        self.pool.assert_invariants();
        changes.into_iter().map(|change| (change.subject.tx.hash(), change.state)).collect()
    }

    /// Pending, and queued.
    pub(crate) fn counts(&self) -> (usize, usize) {
        (self.pool.totals().pending, self.pool.totals().queued)
    }

    pub(crate) fn best(&self) -> Vec<Arc<Tx>> {
        self.pool.best().collect()
    }
}

/// A pool with room for `slots` pending remotes and `queue` queued ones.
pub(crate) fn small(slots: usize, queue: usize) -> Fixture {
    Fixture::with(Config { global_slots: slots, global_queue: queue, ..Config::default() })
}

pub(crate) fn words<T: std::fmt::Debug>(outcome: Result<T, Refusal>) -> String {
    outcome.unwrap_err().to_string()
}
