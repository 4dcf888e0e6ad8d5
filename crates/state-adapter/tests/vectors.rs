//! Real blocks through the verifier, in the JSON that nodes send.

use std::path::PathBuf;

use alloy_consensus::transaction::SignerRecoverable;
use alloy_consensus::{Block, BlockBody, Header};
use alloy_primitives::{B256, Bytes};
use alloy_rlp::Decodable;
use pool_core::Signed;
use serde_json::value::to_raw_value;
use serde_json::{Value, json};
use state_adapter::upstream::verify::{FetchedBlock, Mismatch, Senders, Verifier};

fn vector(name: &str) -> PathBuf {
    PathBuf::from(std::env::var_os("TXPOOLD_VECTORS").expect("TXPOOLD_VECTORS names the vectors"))
        .join(name)
}

fn verify(block: &Value) -> FetchedBlock {
    Verifier { trust: false }.block(&to_raw_value(block).unwrap(), Senders::Recover).unwrap()
}

/// Checks the block whose hash is known to be `hash`, and then what an upstream could do to it.
fn check(header: &Header, transactions: &[Signed], hash: B256) {
    let (mut block, number) = (json!(header), header.number);
    (block["hash"], block["transactions"]) = (json!(hash), json!(transactions));
    let found = verify(&block).block.transactions.into_iter().map(|tx| (tx.hash, tx.sender));
    let senders =
        transactions.iter().map(|tx| (*tx.tx_hash(), SignerRecoverable::recover_signer(tx).ok()));
    assert!(found.eq(senders) && verify(&block).block.verified, "block {number}");

    let tampered = |edit: fn(&mut Value)| {
        let mut block = block.clone();
        edit(&mut block);
        verify(&block).mismatch
    };
    assert_eq!(tampered(|block| block["gasUsed"] = json!("0x1")), Some(Mismatch::Hash));
    if !transactions.is_empty() {
        let stripped = tampered(|block| _ = block["transactions"].as_array_mut().unwrap().pop());
        let altered = tampered(|block| block["transactions"][0]["nonce"] = json!("0xffffff"));
        assert_eq!([stripped, altered], [Some(Mismatch::Root); 2]);
        let by_hash =
            tampered(|block| block["transactions"][0] = block["transactions"][0]["hash"].take());
        assert_eq!(by_hash, Some(Mismatch::TransactionType));
    }
    let unlisted = tampered(|block| block["transactions"] = Value::Null);
    assert_eq!(unlisted, (!transactions.is_empty()).then_some(Mismatch::Root));
}

#[test]
fn mainnets_blocks_verify_and_any_change_to_them_is_caught() {
    let paths =
        std::fs::read_dir(vector("mainnet-blocks")).unwrap().map(|entry| entry.unwrap().path());
    let paths: Vec<_> =
        paths.filter(|path| path.extension().is_some_and(|it| it == "json")).collect();
    assert_eq!(paths.len(), 5);
    for path in paths {
        let block: Value = std::fs::read_to_string(path).unwrap().parse().unwrap();
        let [header, body, hash] = ["header", "body", "hash"]
            .map(|part| block[part].as_str().unwrap().parse::<Bytes>().unwrap());
        let body = BlockBody::<Signed>::decode(&mut &body[..]).unwrap();
        check(
            &Header::decode(&mut &header[..]).unwrap(),
            &body.transactions,
            B256::from_slice(&hash),
        );
    }
}

#[test]
fn the_recorded_chain_verifies_through_every_fork() {
    let bytes = std::fs::read(vector("execution-apis/chain/chain.rlp")).unwrap();
    let mut rest = &bytes[..];
    let blocks = std::iter::from_fn(|| {
        (!rest.is_empty()).then(|| Block::<Signed>::decode(&mut rest).unwrap())
    });
    let blocks: Vec<_> = blocks.collect();
    assert_eq!(blocks.len(), 54);
    for (index, block) in blocks.iter().enumerate() {
        let hash = blocks.get(index + 1).map_or_else(|| block.hash_slow(), |next| next.parent_hash);
        check(&block.header, &block.body.transactions, hash);
    }
}

#[test]
fn of_other_chains_blocks_those_in_ethereums_format_verify() {
    let folders = std::fs::read_dir(vector("recorded-blocks")).unwrap().flatten();
    let files = folders.flat_map(|folder| std::fs::read_dir(folder.path())).flatten().flatten();
    let verified = files.filter_map(|file| {
        let block = verify(&std::fs::read_to_string(file.path()).unwrap().parse().unwrap());
        block.block.verified.then(|| block.number())
    });
    let mut verified: Vec<_> = verified.collect();
    verified.sort_unstable();
    // With system transactions: Mumbai's 135,808 and HyperEVM's 45,009,430.
    let expected =
        [135_808, 9_013_760, 9_013_761, 19_923_400, 35_000_000, 38_102_393, 40_000_000, 45_009_430];
    assert_eq!(verified, expected);
}
