//! `eth_call` and `eth_estimateGas`.

use alloy_consensus::TxEip1559;
use alloy_primitives::{Address, B256, Bytes, U64, U256, hex};
use alloy_sol_types::{Panic, PanicKind, Revert, SolError};
use embedded_chain::Limits;
use pool_core::testing::Wallet;
use serde_json::{Value, json};

use crate::fixture::*;

/// The arguments that run `code` with the fields of `call`.
fn running(code: &str, mut call: Value) -> Value {
    call["to"] = json!(RECIPIENT);
    json!([call, "latest", {RECIPIENT.to_string(): {"code": code}}])
}

#[tokio::test]
async fn a_revert_has_code_3_its_data_and_its_reason() {
    let chain = Fixture::new().await;
    for (data, message) in [
        (Revert::from("not yours").abi_encode(), "execution reverted: not yours"),
        (
            Panic::from(PanicKind::DivisionByZero).abi_encode(),
            "execution reverted: division or modulo by zero",
        ),
        (vec![1, 2, 3, 4], "execution reverted"),
    ] {
        let data = Bytes::from(data);
        for (method, field) in [("eth_call", "data"), ("eth_estimateGas", "input")] {
            let error = chain.request(method, json!([{"to": REVERTER, field: data}])).await;
            assert_eq!(
                json!(error.unwrap_err()),
                json!({"code": 3, "message": message, "data": data})
            );
        }
    }
}

#[tokio::test]
async fn only_a_call_with_a_price_needs_funds() {
    let chain = Fixture::new().await;
    let penniless = Wallet::seeded(1).address();
    let blobs = [B256::repeat_byte(1)];
    for free in [
        json!({"from": penniless, "to": RECIPIENT, "nonce": "0x9"}),
        json!({"from": REGISTER, "to": RECIPIENT}),
        json!({"from": penniless, "to": RECIPIENT, "blobVersionedHashes": blobs}),
    ] {
        assert_eq!(chain.ask("eth_call", json!([free])).await, "0x");
        assert_eq!(chain.ask("eth_estimateGas", json!([free])).await, "0x5208");
    }
    for (field, value, phrase) in [
        ("gasPrice", "0xffffffff", "insufficient funds"),
        ("maxFeePerGas", "0xffffffff", "insufficient funds"),
        ("value", "0x1", "insufficient funds for gas * price + value"),
        ("chainId", "0x1", "chainId does not match"),
    ] {
        for method in ["eth_call", "eth_estimateGas"] {
            let call = json!([{"from": penniless, "to": RECIPIENT, field: value}]);
            let refusal = chain.refusal(method, call).await;
            assert!(refusal.starts_with(phrase), "{method} {field}: {refusal}");
        }
    }
    let cheap = json!([{"from": wallet(0).address(), "to": RECIPIENT, "maxFeePerGas": "0x1"}]);
    assert!(chain.refusal("eth_call", cheap).await.starts_with("max fee per gas less than block"));
}

#[tokio::test]
async fn an_estimate_is_enough_and_little_more() {
    // Calls the register with all its gas, and fails if that fails.
    let proxy = [&hex!("365f5f375f5f365f5f73")[..], REGISTER.as_slice(), &hex!("5af1602457fe5b")];
    // Stores the time, which is zero in the genesis block.
    let clock = hex!("425f55");
    let (proxy_at, clock_at) = (Address::repeat_byte(0xc3), Address::repeat_byte(0xc4));
    let contracts = [(proxy_at, contract(&proxy.concat())), (clock_at, contract(&clock))];
    let mut chain = Fixture::of(genesis().extend_accounts(contracts)).await;
    // The last clears a slot, and so needs more than it is charged.
    for (nonce, (to, value)) in (0..).zip([(clock_at, 0), (proxy_at, 1), (proxy_at, 0)]) {
        let call = |gas: Option<U64>| json!([{"to": to, "input": word(value), "gas": gas}]);
        let gas: U64 = typed(&chain.ask("eth_estimateGas", call(None)).await);
        let less = gas * U64::from(97) / U64::from(100);
        assert!(chain.request("eth_estimateGas", call(Some(less))).await.is_err());

        let tx = wallet(0).tx(TxEip1559 { gas_limit: gas.to(), ..invoke(nonce, to, word(value)) });
        chain.mine(std::slice::from_ref(&tx)).await;
        assert_eq!(chain.receipt(&tx).await["status"], "0x1");
    }
}

#[tokio::test]
async fn gas_is_capped_by_the_limit_and_for_estimates_by_the_fork() {
    let gas_left = running("0x5a5f5260205ff3", json!({"gas": "0xffffffffff"}));
    let vast_memory = running("0x5f63ffffffff52", json!({}));
    let mut chain = Fixture::new().await;
    for (cap, allowance) in [(50_000_000, 16_777_216), (100_000, 100_000)] {
        let left: U256 = typed(&chain.ask("eth_call", gas_left.clone()).await);
        assert_eq!(left, U256::from(cap - 21_002));
        assert_eq!(chain.refusal("eth_call", vast_memory.clone()).await, "out of gas");
        assert_eq!(
            chain.refusal("eth_estimateGas", vast_memory.clone()).await,
            format!("gas required exceeds allowance ({allowance})")
        );
        chain = chain.restart_with(Limits { call_gas: 100_000, ..Limits::default() }).await;
    }
}

#[tokio::test]
async fn overrides_last_for_one_call() {
    let mut chain = Fixture::new().await;
    chain.mine(&[wallet(0).tx(invoke(0, REGISTER, word(7)))]).await;
    let slot = |slot| json!({word(slot).to_string(): word(8)});
    for (account, expected) in [
        (json!({"stateDiff": slot(0)}), 8),
        (json!({"stateDiff": slot(1)}), 7),
        (json!({"state": slot(1)}), 0),
        (json!({}), 7),
    ] {
        let call = json!([{"to": REGISTER}, "latest", {REGISTER.to_string(): account}]);
        assert_eq!(chain.ask("eth_call", call).await, json!(word(expected)));
    }

    let mut time = running("0x425f5260205ff3", json!({}));
    time.as_array_mut().unwrap().push(json!({"time": "0x5"}));
    assert_eq!(chain.ask("eth_call", time).await, json!(word(5)));
    let genesis_hash = running("0x5f405f5260205ff3", json!({}));
    assert_eq!(chain.ask("eth_call", genesis_hash).await, chain.block("earliest").await["hash"]);
    let false_delegation = running("0xef01", json!({}));
    assert_eq!(chain.refusal("eth_call", false_delegation).await, "invalid opcode");
}

#[tokio::test]
async fn the_point_evaluation_precompile_tells_true_from_false() {
    let chain = Fixture::new().await;
    // The zero polynomial: commitment and proof are the point at infinity.
    let infinity = [&[0xc0][..], &[0; 47]].concat();
    let hash = alloy_eips::eip4844::kzg_to_versioned_hash(&infinity);
    for (value, holds) in [(0, true), (1, false)] {
        let input = [&hash[..], &word(5)[..], &word(value)[..], &infinity, &infinity].concat();
        let call = json!([{"to": Address::with_last_byte(10), "input": Bytes::from(input)}]);
        assert_eq!(chain.request("eth_call", call).await.is_ok(), holds);
    }
}
