//! Genesis files, and the forks that they schedule.

use alloy_consensus::{TxEip1559, TxLegacy};
use alloy_primitives::U256;
use embedded_chain::{DEV_ACCOUNTS, EmbeddedChain, Genesis, chain_id, dev_genesis, read_genesis};
use pool_core::Fork;
use pool_core::testing::{CHAIN_ID, ETHER, GWEI, Wallet, transfer};
use serde_json::{Value, json};
use tempfile::{NamedTempFile, TempDir};

use crate::fixture::*;

fn read(text: impl AsRef<[u8]>) -> Result<Genesis, String> {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    read_genesis(file.path()).map_err(|error| {
        assert!(error.to_string().contains(file.path().to_str().unwrap()));
        error.to_string()
    })
}

/// A file as people write one: no system contracts, a bare address and a decimal balance.
fn file_with(mut config: Value) -> String {
    config["chainId"] = json!(CHAIN_ID);
    let alloc = json!({format!("{:x}", DEV_ACCOUNTS[0].0): {"balance": ETHER.to_string()}});
    json!({"config": config, "gasLimit": "30000000", "difficulty": "1", "alloc": alloc}).to_string()
}

#[tokio::test]
async fn the_development_chain_never_changes() {
    let chain = Fixture::of(dev_genesis()).await;
    assert_eq!(chain_id(&dev_genesis()).genesis, Some(chain.head.hash));
    assert_eq!(
        chain.head.hash.to_string(),
        "0x0cc3672d4a68ee38e6989f1e5b4c6a5deae02c5983e00d70bf0e5eb13e0d2ff1"
    );
    for (address, key) in DEV_ACCOUNTS {
        assert_eq!(Wallet::from_key(key).address(), address);
        assert_eq!(chain.account(address).await.balance, U256::from(10_000 * ETHER));
    }
}

#[test]
fn a_faulty_file_is_named_with_its_fault() {
    let free_blobs = json!({"cancun": {"target": 3, "max": 6, "baseFeeUpdateFraction": 0}});
    for (text, phrase) in [
        ("{}", "no config.chainId"),
        (r#"{"config": {"londonBlock": 0}}"#, "no config.chainId"),
        (r#"{"config": {"chainId": 5},}"#, "trailing comma at line 1"),
        (r#"{"config": {"chainId": 5}, "alloc": {"0x12": {}}}"#, "at line 1"),
        (r#"{"config": {"chainId": 5}, "gasLimit": 1.5}"#, "1.5 is not a whole number"),
        (&file_with(json!({})).replace("balance", "balanse"), "an account has no `balance`"),
        (&file_with(json!({"blobSchedule": free_blobs})), "update fraction must be nonzero"),
    ] {
        let error = read(text).unwrap_err();
        assert!(error.contains(phrase), "{error}");
    }
}

#[test]
fn a_file_saved_on_windows_reads_the_same() {
    let text = file_with(json!({"londonBlock": 0}));
    let marked = format!("\u{feff}{text}\r\n");
    let wide: Vec<u8> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let clean = read(text).unwrap();
    assert_eq!((read(marked), read(wide)), (Ok(clean.clone()), Ok(clean)));
}

#[test]
fn each_clients_way_of_writing_a_file_reads_the_same() {
    let (rich, contract) = (DEV_ACCOUNTS[0].0, RECIPIENT);
    let geths = json!({
        "config": {
            "chainId": 7, "londonBlock": 0,
            "blobSchedule": {"cancun": {"target": 3, "max": 6, "baseFeeUpdateFraction": 3_338_477}},
        },
        "gasLimit": "0x1c9c380",
        "alloc": {
            rich.to_string(): {"balance": "0x3635c9adc5dea00001"},
            contract.to_string(): {"balance": "0x0", "code": "0x00", "storage": {word(1).to_string(): word(16)}},
        },
    });
    let others = format!(
        r#"{{
        "config": {{"chainid": "0x7", "londonblock": 0, "cancunTime": null,
                    "blobSchedule": {{"cancun": {{"target": 3, "max": 6}}}}}},
        "gasLimit": 30000000, "extraData": "", "mixhash": "0x0", "coinbase": "0x0", "baseFeePerGas": null,
        "alloc": {{
            "{rich:X}": {{"balance": 1000000000000000000001, "comment": "ours", "privateKey": "ab"}},
            "{contract:x}": {{"code": "00", "storage": {{"0x1": "10"}}}}
        }}}}"#
    );
    assert_eq!(read(others), Ok(serde_json::from_value(geths).unwrap()));
}

#[test]
fn what_cannot_be_run_is_refused_by_name() {
    let folder = TempDir::new().unwrap();
    let open = |genesis| EmbeddedChain::open(folder.path(), genesis).map_err(|e| e.to_string());
    drop(open(dev_genesis()).unwrap());
    for (genesis, phrase) in [
        (read(file_with(json!({"byzantiumBlock": 0}))).unwrap(), "before Istanbul"),
        (read(file_with(json!({"londonBlock": 0, "bogotaTime": 9}))).unwrap(), "after Amsterdam"),
        (Genesis { gas_limit: 0, ..dev_genesis() }, "gasLimit"),
        (genesis(), "belongs to chain 1337 with genesis"),
    ] {
        let error = open(genesis).unwrap_err();
        assert!(error.contains(phrase), "{error}");
    }
}

#[tokio::test]
async fn forks_activate_while_running_and_bring_their_fields() {
    let config = json!({
        "istanbulBlock": 0, "berlinBlock": 2, "londonBlock": 3, "shanghaiTime": NOW + 3,
        "cancunTime": NOW + 4, "pragueTime": NOW + 5, "osakaTime": NOW + 6,
        "amsterdamTime": NOW + 7,
    });
    let mut chain = Fixture::of(read(file_with(config)).unwrap()).await;
    let forks = [
        (Fork::Istanbul, None),
        (Fork::Berlin, None),
        (Fork::London, Some("baseFeePerGas")),
        (Fork::Shanghai, Some("withdrawals")),
        (Fork::Cancun, Some("excessBlobGas")),
        (Fork::Prague, Some("requestsHash")),
    ];
    for (nonce, (fork, field)) in (0..).zip(forks) {
        let before = chain.block("latest").await;
        let estimate = chain.ask("eth_estimateGas", json!([{"to": RECIPIENT}])).await;
        let tx = wallet(0).tx(TxLegacy {
            chain_id: Some(CHAIN_ID),
            nonce,
            gas_price: 2 * GWEI,
            gas_limit: typed::<U256>(&estimate).to(),
            to: RECIPIENT.into(),
            ..TxLegacy::default()
        });
        assert_eq!(chain.mine(std::slice::from_ref(&tx)).await, [tx.hash()]);
        assert_eq!(chain.head.rules.fork, fork);
        let after = chain.block("latest").await;
        assert!(field.is_none_or(|field| before[field].is_null() && !after[field].is_null()));
    }
    assert_eq!(chain.head.rules.gas_limit, 60_000_000);

    let over_osakas_cap = wallet(0).tx(TxEip1559 { gas_limit: 20_000_000, ..transfer(6) });
    assert!(chain.mine(std::slice::from_ref(&over_osakas_cap)).await.is_empty());
    let mut chain = chain.restart().await;
    assert_eq!(chain.head.rules.fork, Fork::Osaka);
    assert!(chain.block("latest").await["slotNumber"].is_null());

    chain.mine(&[]).await;
    assert_eq!(chain.mine(std::slice::from_ref(&over_osakas_cap)).await, [over_osakas_cap.hash()]);
    let chain = chain.restart().await;
    assert_eq!(chain.head.rules.fork, Fork::Amsterdam);
    assert_eq!(chain.block("latest").await["slotNumber"], "0x9");
}
