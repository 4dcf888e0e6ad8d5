//! The chain of the execution-apis test suite, whose hashes are geth's.

use std::path::PathBuf;

use alloy_consensus::Block;
use alloy_rlp::Decodable;
use embedded_chain::{EmbeddedChain, Seal, chain_id, read_genesis};
use futures_util::StreamExt;
use pool_core::{Account, Config, Origin, Pool, Signed, Time, testing};
use state_adapter::{ChainSource, Priority};

fn vector(name: &str) -> PathBuf {
    let folder = std::env::var_os("TXPOOLD_VECTORS").expect("TXPOOLD_VECTORS names the vectors");
    PathBuf::from(folder).join("execution-apis/chain").join(name)
}

#[test]
fn the_genesis_hash_is_the_parent_of_the_recorded_chain() {
    let blocks = std::fs::read(vector("chain.rlp")).unwrap();
    let first = Block::<Signed>::decode(&mut &blocks[..]).unwrap();
    let genesis = read_genesis(&vector("genesis.json")).unwrap();
    assert_eq!(chain_id(&genesis).genesis, Some(first.parent_hash));
}

#[tokio::test]
async fn the_recorded_head_state_mines_a_transfer() {
    let keys: serde_json::Value =
        serde_json::from_slice(&std::fs::read(vector("accounts.json")).unwrap()).unwrap();
    let key = keys.as_object().unwrap().values().next().unwrap()["key"].as_str().unwrap();
    let wallet = testing::Wallet::from_key(key.parse().unwrap());

    let folder = tempfile::tempdir().unwrap();
    let genesis = read_genesis(&vector("head-genesis.json")).unwrap();
    let chain = EmbeddedChain::open(folder.path(), genesis).unwrap();
    let mut updates = chain.clone().follow(Vec::new());
    let head = updates.next().await.unwrap().unwrap().head;
    let at = chain.tip().unwrap();
    let account: Account =
        chain.accounts(&[wallet.address()], at, Priority::Essential).await.unwrap()[0];

    let mut transfer = testing::transfer(account.nonce);
    transfer.chain_id = head.rules.chain_id;
    let (tx, mut pool) = (wallet.tx(transfer), Pool::new(Config::default(), head));
    let _ = pool.add(tx.clone(), Origin::Rpc, account, Time::default()).unwrap();
    assert_eq!(chain.seal(&mut pool.best(), 0, Seal::IfNotEmpty).unwrap(), Some(1));
    assert_eq!(updates.next().await.unwrap().unwrap().blocks[0].transactions[0].hash, tx.hash());
}
