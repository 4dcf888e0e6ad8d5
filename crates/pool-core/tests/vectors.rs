//! ethereum/tests' transactions and mainnet's blocks, through the pool's checks.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use alloy_consensus::transaction::SignerRecoverable;
use alloy_consensus::{BlockBody, Header, Transaction};
use alloy_eips::eip2718::Encodable2718;
use alloy_primitives::{Address, Bytes, TxHash, U256};
use alloy_rlp::Decodable;
use pool_core::testing::genesis_head;
use pool_core::{
    Account, Config, Fork, Head, Judge, Origin, Pool, Rules, Signed, Time, Tx, Wei, decode,
};
use serde::Deserialize;

fn vectors() -> PathBuf {
    std::env::var_os("TXPOOLD_VECTORS").expect("TXPOOLD_VECTORS names the vectors").into()
}

fn read<T: for<'a> Deserialize<'a>>(path: PathBuf) -> T {
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

#[test]
fn every_transaction_test_gets_its_verdict_hash_and_sender() {
    #[derive(Deserialize)]
    struct Case {
        txbytes: Bytes,
        fork: String,
        exception: Option<String>,
        hash: Option<TxHash>,
        sender: Option<Address>,
    }
    let cases: BTreeMap<String, Case> = read(vectors().join("transaction-tests/cases.json"));
    let mut beyond_128_bits = Vec::new();
    for (name, case) in &cases {
        let fork = if case.fork == "London" { Fork::London } else { Fork::Cancun };
        let rules = Rules { chain_id: 1, fork, gas_limit: u64::MAX, judge: Judge::Pool };
        match (
            decode(&case.txbytes).and_then(|(signed, _)| rules.validate(signed)),
            &case.exception,
        ) {
            (Ok(tx), None) => {
                assert_eq!(
                    (Some(tx.hash()), Some(tx.sender())),
                    (case.hash, case.sender),
                    "{name}"
                );
                assert_eq!(tx.encoded(), case.txbytes[..], "{name}");
            }
            // No balance covers it, so admission refuses it.
            (Ok(tx), Some(exception)) => assert!(tx.cost() > Wei::from(U256::MAX), "{exception}"),
            (Err(refusal), None) => beyond_128_bits.push(format!("{name}: {refusal}")),
            (Err(_), Some(_)) => {}
        }
    }
    assert!(cases.len() > 90);
    assert_eq!(beyond_128_bits, ["ttGasPrice/TransactionWithHighGasPrice: rlp: overflow"]);
}

#[test]
fn mainnets_transactions_are_admitted_with_the_senders_that_k256_recovers() {
    #[derive(Deserialize)]
    struct Block {
        header: Bytes,
        body: Bytes,
    }
    for (number, fork) in [
        (14_764_013, Fork::London),
        (19_426_587, Fork::Cancun),
        (22_431_083, Fork::Cancun),
        (22_431_084, Fork::Prague),
        (22_869_878, Fork::Prague),
    ] {
        let block: Block = read(vectors().join(format!("mainnet-blocks/{number}.json")));
        let header = Header::decode(&mut &block.header[..]).unwrap();
        let body = BlockBody::<Signed>::decode(&mut &block.body[..]).unwrap();
        let rules = Rules { chain_id: 1, fork, gas_limit: header.gas_limit, judge: Judge::Pool };
        let mut pool = Pool::new(Config::default(), Head { rules, ..genesis_head() });
        assert!(!body.transactions.is_empty());
        for signed in &body.transactions {
            let tx: Tx = rules.validate(decode(&signed.encoded_2718()).unwrap().0).unwrap();
            assert_eq!(tx.sender(), SignerRecoverable::recover_signer(signed).unwrap());
            let account = Account { nonce: signed.nonce(), balance: U256::MAX, delegated: false };
            pool.add(Arc::new(tx), Origin::Rpc, account, Time(0)).unwrap();
        }
        pool.assert_invariants();
        assert_eq!(pool.snapshot().range(..).count(), body.transactions.len());
    }
}
