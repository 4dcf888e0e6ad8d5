//! Reads of blocks, logs, fees and past state.

use alloy_consensus::TxEip1559;
use alloy_primitives::{U64, U256};
use embedded_chain::Limits;
use pool_core::testing::{GWEI, transfer};
use serde_json::{Value, json};
use state_adapter::ChainSource;

use crate::fixture::*;

#[tokio::test]
async fn the_listed_methods_are_served_and_no_others() {
    let chain = Fixture::new().await;
    let surplus = serde_json::value::to_raw_value(&[1, 2, 3, 4, 5]).unwrap();
    for method in rpc_api::methods() {
        let answer = chain.chain.request(method.name, Some(&surplus), &chain.head).await;
        let is_served = method.pin.is_some() && !method.needs_upstream;
        let code = answer.map(|answer| answer.unwrap_err().code());
        assert_eq!(code, is_served.then_some(-32602), "{}", method.name);
    }
    assert!(chain.chain.request("eth_sign", None, &chain.head).await.is_none());
}

#[tokio::test]
async fn nothing_beyond_the_head_is_shown() {
    let mut chain = Fixture::new().await;
    let (earlier, tx) = (chain.head, wallet(0).tx(invoke(0, REGISTER, word(7))));
    chain.mine(std::slice::from_ref(&tx)).await;
    let hash = chain.head.hash;
    let lookups = [
        ("eth_getBlockByNumber", json!(["0x1", true])),
        ("eth_getBlockByHash", json!([hash, false])),
        ("eth_getBlockReceipts", json!([hash])),
        ("eth_getBlockTransactionCountByHash", json!([hash])),
        ("eth_getBlockTransactionCountByNumber", json!(["0x1"])),
        ("eth_getTransactionByBlockHashAndIndex", json!([hash, "0x0"])),
        ("eth_getTransactionByBlockNumberAndIndex", json!(["0x1", "0x0"])),
        ("eth_getTransactionByHash", json!([tx.hash()])),
        ("eth_getRawTransactionByHash", json!([tx.hash()])),
        ("eth_getTransactionReceipt", json!([tx.hash()])),
    ];
    for (method, params) in lookups.clone() {
        assert_ne!(chain.ask(method, params).await, Value::Null, "{method}");
    }

    chain.head = earlier;
    for (method, params) in lookups {
        assert_eq!(chain.ask(method, params).await, Value::Null, "{method}");
    }
    for tag in ["latest", "pending", "safe", "finalized"] {
        assert_eq!(chain.block(tag).await["number"], "0x0");
        assert_eq!(chain.ask("eth_getTransactionCount", json!([tx.sender(), tag])).await, "0x0");
    }
    assert_eq!(chain.ask("eth_getLogs", json!([{"fromBlock": "0x0"}])).await, json!([]));
    for (method, params, phrase) in [
        ("eth_getBalance", json!([RECIPIENT, "0x1"]), "header not found"),
        ("eth_call", json!([{}, {"blockHash": hash}]), "header for hash not found"),
        ("eth_getLogs", json!([{"blockHash": hash}]), "unknown block"),
        (
            "eth_getLogs",
            json!([{"toBlock": "0x1"}]),
            "block range extends beyond current head block",
        ),
        ("eth_feeHistory", json!([1, "0x1"]), "request beyond head block: requested 1, head 0"),
    ] {
        assert_eq!(chain.refusal(method, params).await, phrase);
    }
}

#[tokio::test]
async fn the_last_128_states_are_served_before_and_after_a_restart() {
    let mut chain = Fixture::new().await;
    // Far enough for a snapshot to have replaced the oldest changes.
    let tip = 410;
    for number in 1..=tip {
        chain.mine(&[wallet(0).tx(invoke(number - 1, REGISTER, word(number)))]).await;
    }
    let head = chain.head;
    for _ in 0..2 {
        assert_eq!(chain.head, head);
        for number in tip - 127..=tip {
            let hex = format!("{number:#x}");
            let hash = &chain.block(&hex).await["hash"];
            let forms =
                [&json!(hex), hash, &json!({"blockHash": hash}), &json!({"blockNumber": hex})];
            let at = forms[number as usize % forms.len()];
            let stored = chain.ask("eth_call", json!([{"to": REGISTER}, at])).await;
            assert_eq!(stored, json!(word(number)));
        }
        assert_eq!(
            chain.refusal("eth_getBalance", json!([RECIPIENT, U64::from(tip - 128)])).await,
            "historical state is not available: block 282 is not among the last 128 blocks"
        );
        assert_eq!(chain.ask("eth_getBlockReceipts", json!(["0x1"])).await[0]["status"], "0x1");
        chain = chain.restart().await;
    }
    assert_eq!(chain.mine(&[wallet(0).tx(transfer(tip))]).await.len(), 1);
}

#[tokio::test]
async fn logs_are_filtered_numbered_and_bounded() {
    let mut chain = Fixture::new().await;
    let sent = [1, 2, 2].into_iter().zip(0..).map(|(v, nonce)| invoke(nonce, REGISTER, word(v)));
    let sent: Vec<_> = sent.map(|tx| wallet(0).tx(tx)).collect();
    chain.mine(&sent[..2]).await;
    let first = chain.head;
    chain.mine(&sent[2..]).await;

    let second_log = json!([{
        "address": REGISTER, "topics": [word(2)], "data": "0x", "removed": false,
        "blockHash": first.hash, "blockNumber": "0x1", "blockTimestamp": U64::from(first.timestamp),
        "transactionHash": sent[1].hash(), "transactionIndex": "0x1", "logIndex": "0x1",
    }]);
    let filter = json!([{"blockHash": first.hash, "topics": [word(2)]}]);
    assert_eq!(chain.ask("eth_getLogs", filter).await, second_log);
    assert_eq!(chain.receipt(&sent[1]).await["logs"], second_log);
    for (filter, count) in [
        (json!({}), 1),
        (json!({"fromBlock": "earliest", "address": [REGISTER, REVERTER]}), 3),
        (json!({"fromBlock": "0x0", "topics": [word(2)]}), 2),
        (json!({"fromBlock": "0x0", "topics": [[word(1), word(3)]]}), 1),
        (json!({"fromBlock": "0x0", "address": REVERTER}), 0),
    ] {
        let found = chain.ask("eth_getLogs", json!([filter])).await;
        assert_eq!(found.as_array().unwrap().len(), count, "{filter}");
    }

    let chain = chain.restart_with(Limits { log_blocks: 2, ..Limits::default() }).await;
    let from = |block: &str| json!([{"fromBlock": block}]);
    assert!(chain.request("eth_getLogs", from("0x1")).await.is_ok());
    assert_eq!(chain.refusal("eth_getLogs", from("0x0")).await, "exceed maximum block range: 2");
    assert_eq!(chain.refusal("eth_getLogs", from("0x3")).await, "invalid block range params");
}

#[tokio::test]
async fn a_search_that_finds_too_much_says_how_to_narrow_it() {
    // Emits 10,001 empty logs.
    let noisy = contract(&alloy_primitives::hex!("6127115b5f5fa06001900380600357"));
    let mut chain = Fixture::of(genesis().extend_accounts([(RECIPIENT, noisy)])).await;
    chain.mine(&[wallet(0).tx(TxEip1559 { gas_limit: 5_000_000, ..transfer(0) })]).await;
    assert_eq!(
        chain.refusal("eth_getLogs", json!([{"fromBlock": "0x0"}])).await,
        "query returned more than 10000 results or 32 MiB; try blocks 0x0 to 0x0"
    );
    assert_eq!(chain.ask("eth_getLogs", json!([{}])).await.as_array().unwrap().len(), 10_001);
}

#[tokio::test]
async fn fee_history_gives_tips_by_share_of_gas() {
    let mut chain = Fixture::new().await;
    let tipping = |tip| TxEip1559 { max_priority_fee_per_gas: tip, ..transfer(0) };
    chain.mine(&[1, 2, 3, 4].map(|tip| wallet(tip).tx(tipping(tip as u128)))).await;

    let fees = [GWEI, GWEI * 7 / 8, chain.head.fees.base].map(U256::from);
    assert_eq!(
        chain.ask("eth_feeHistory", json!(["0x9", "latest", [0, 50, 51, 100]])).await,
        json!({
            "oldestBlock": "0x0", "baseFeePerGas": fees, "gasUsedRatio": [0.0, 0.0014],
            "baseFeePerBlobGas": ["0x1", "0x1", "0x1"], "blobGasUsedRatio": [0.0, 0.0],
            "reward": [["0x0", "0x0", "0x0", "0x0"], ["0x1", "0x2", "0x3", "0x4"]],
        })
    );
    let falling = chain.refusal("eth_feeHistory", json!([1, "latest", [50, 10]])).await;
    assert!(falling.starts_with("invalid reward percentile"));
    assert_eq!(chain.ask("eth_gasPrice", json!([])).await, json!(fees[1] + U256::from(GWEI)));
    assert_eq!(chain.ask("eth_blobBaseFee", json!([])).await, "0x1");
}
