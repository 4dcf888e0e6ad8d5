//! A chain in a temporary folder, with the pool's side played by the test.

use std::sync::Arc;

use alloy_consensus::TxEip1559;
use alloy_eips::BlockNumHash;
use alloy_genesis::GenesisAccount;
use alloy_primitives::{Address, B256, Bytes, TxKind, U256, hex};
use embedded_chain::{
    DEV_ACCOUNTS, EmbeddedChain, Genesis, GenesisBlock, Limits, Seal, dev_genesis,
};
use futures_util::StreamExt;
use pool_core::testing::{Wallet, transfer};
use pool_core::{Account, Best, Config, Head, Origin, Pool, Time, Tx};
use rpc_api::RpcError;
use serde::de::DeserializeOwned;
use serde_json::value::to_raw_value;
use serde_json::{Value, json};
use state_adapter::{ChainSource, Priority};
use tempfile::TempDir;

pub(crate) const NOW: u64 = 1_800_000_000;
/// Where [`transfer`] sends its wei.
pub(crate) const RECIPIENT: Address = Address::repeat_byte(0xaa);

/// Without input, returns slot 0. With a word, stores it there and logs it as a topic.
pub(crate) const REGISTER: Address = Address::repeat_byte(0xc1);
pub(crate) const REGISTER_CODE: &[u8] = &hex!("36600c575f545f5260205ff35b5f35805f555f5fa100");
/// Reverts with its input.
pub(crate) const REVERTER: Address = Address::repeat_byte(0xc2);

pub(crate) fn wallet(index: usize) -> Wallet {
    Wallet::from_key(DEV_ACCOUNTS[index].1)
}

pub(crate) fn word(value: u64) -> B256 {
    U256::from(value).into()
}

pub(crate) fn invoke(nonce: u64, to: impl Into<TxKind>, input: impl Into<Bytes>) -> TxEip1559 {
    let (to, input) = (to.into(), input.into());
    TxEip1559 { to, input, gas_limit: 200_000, value: U256::ZERO, ..transfer(nonce) }
}

pub(crate) fn contract(code: &[u8]) -> GenesisAccount {
    GenesisAccount::default().with_code(Some(code.to_vec().into()))
}

/// The development genesis with [`REGISTER`] and [`REVERTER`].
pub(crate) fn genesis() -> Genesis {
    dev_genesis().extend_accounts([
        (REGISTER, contract(REGISTER_CODE)),
        (REVERTER, contract(&hex!("365f5f37365ffd"))),
    ])
}

pub(crate) struct Fixture {
    pub(crate) chain: Arc<EmbeddedChain>,
    pub(crate) head: Head,
    pub(crate) now: u64,
    genesis: Genesis,
    folder: TempDir,
}

impl Fixture {
    pub(crate) async fn new() -> Self {
        Self::of(genesis()).await
    }

    pub(crate) async fn of(genesis: Genesis) -> Self {
        Self::open(TempDir::new().unwrap(), genesis, Limits::default()).await
    }

    pub(crate) async fn restart(self) -> Self {
        self.restart_with(Limits::default()).await
    }

    pub(crate) async fn restart_with(self, limits: Limits) -> Self {
        drop(self.chain);
        Self::open(self.folder, self.genesis, limits).await
    }

    async fn open(folder: TempDir, genesis: Genesis, limits: Limits) -> Self {
        let first = GenesisBlock::build(genesis.clone()).unwrap();
        let chain = EmbeddedChain::open_with(folder.path(), first, limits).unwrap();
        Self { head: tip_of(&chain).await, chain, now: NOW, genesis, folder }
    }

    pub(crate) fn id(&self) -> BlockNumHash {
        BlockNumHash::new(self.head.number, self.head.hash)
    }

    pub(crate) async fn account(&self, address: Address) -> Account {
        self.chain.accounts(&[address], self.id(), Priority::Essential).await.unwrap()[0]
    }

    /// The pool believes every sender to be rich, so that the chain has to judge.
    pub(crate) async fn best(&self, transactions: &[Arc<Tx>]) -> Best {
        let mut pool = Pool::new(Config::default(), self.head);
        for tx in transactions {
            let account = Account { balance: U256::MAX, ..self.account(tx.sender()).await };
            let _ = pool.add(tx.clone(), Origin::Rpc, account, Time::default()).unwrap();
        }
        pool.best()
    }

    /// Seals a block from `transactions`, moves the head to it, and returns its hashes.
    pub(crate) async fn mine(&mut self, transactions: &[Arc<Tx>]) -> Vec<B256> {
        let best = self.best(transactions).await;
        self.mine_from(best).await
    }

    pub(crate) async fn mine_from(&mut self, mut best: Best) -> Vec<B256> {
        let sealed = self.chain.seal(&mut best, self.now, Seal::Always).unwrap();
        assert_eq!(sealed, Some(self.head.number + 1));
        self.head = tip_of(&self.chain).await;
        typed(&self.block("latest").await["transactions"])
    }

    pub(crate) async fn request(&self, method: &str, params: Value) -> Result<Value, RpcError> {
        let params = to_raw_value(&params).unwrap();
        let reply = self.chain.request(method, Some(&params), &self.head).await.unwrap()?;
        Ok(serde_json::from_str(reply.get()).unwrap())
    }

    pub(crate) async fn ask(&self, method: &str, params: Value) -> Value {
        self.request(method, params).await.unwrap()
    }

    pub(crate) async fn refusal(&self, method: &str, params: Value) -> String {
        self.request(method, params).await.unwrap_err().message().to_owned()
    }

    pub(crate) async fn block(&self, number: &str) -> Value {
        self.ask("eth_getBlockByNumber", json!([number, false])).await
    }

    pub(crate) async fn receipt(&self, tx: &Tx) -> Value {
        self.ask("eth_getTransactionReceipt", json!([tx.hash()])).await
    }
}

async fn tip_of(chain: &Arc<EmbeddedChain>) -> Head {
    chain.clone().follow(Vec::new()).next().await.unwrap().unwrap().head
}

pub(crate) fn typed<T: DeserializeOwned>(value: &Value) -> T {
    serde_json::from_value(value.clone()).unwrap()
}
