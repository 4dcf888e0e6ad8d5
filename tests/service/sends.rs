//! A wallet's sends, and the reads that follow them.

use alloy_consensus::{TxEip1559, TxLegacy};
use alloy_primitives::{Address, U256};
use serde_json::{Value, json};

use crate::harness::*;

#[tokio::test]
async fn every_read_shows_a_send_and_then_its_block() {
    let (daemon, wallet) = (Daemon::start(&[]).await, funded(0));
    let raw = sign(&wallet, transfer(0));
    daemon.send(&raw).await;

    let by_hash = async |method| daemon.call(method, json!([raw.hash])).await;
    assert_eq!(daemon.counts().await, (1, 0));
    assert_eq!(daemon.nonce(wallet.address()).await, 1);
    assert_eq!(daemon.call("eth_getTransactionCount", json!([wallet.address()])).await, "0x0");
    assert_eq!(by_hash("eth_getRawTransactionByHash").await, json!(raw.bytes));
    assert_eq!(by_hash("eth_getTransactionReceipt").await, Value::Null);

    let (tx, sender) = (by_hash("eth_getTransactionByHash").await, wallet.address().to_string());
    assert_eq!((&tx["from"], &tx["blockNumber"]), (&json!(sender.to_lowercase()), &Value::Null));
    let content = json!({ "pending": { &sender: { "0": tx } }, "queued": {} });
    assert_eq!(daemon.call("txpool_content", json!([])).await, content);
    let own = json!({ "pending": { "0": tx }, "queued": {} });
    assert_eq!(daemon.call("txpool_contentFrom", json!([sender])).await, own);
    let line = format!("{}: 1 wei + 21000 gas × 10000000000 wei", Address::repeat_byte(0xaa));
    let summary = json!({ "pending": { &sender: { "0": line } }, "queued": {} });
    assert_eq!(daemon.call("txpool_inspect", json!([])).await, summary);

    daemon.mine().await;
    assert_eq!(daemon.counts().await, (0, 0));
    assert_eq!(daemon.nonce(wallet.address()).await, 1);
    assert_eq!(daemon.call("eth_blockNumber", json!([])).await, "0x1");
    assert_eq!(by_hash("eth_getTransactionReceipt").await["status"], "0x1");
    assert_eq!(by_hash("eth_getTransactionByHash").await["blockNumber"], "0x1");
    assert_eq!(by_hash("eth_getRawTransactionByHash").await, json!(raw.bytes));
}

#[tokio::test]
async fn blocks_are_sealed_on_a_timer() {
    let daemon = Daemon::start(&["--dev.period=20ms"]).await;
    let raw = sign(&funded(0), transfer(0));
    daemon.send(&raw).await;
    until("a block", async || daemon.state(raw.hash).await == "mined").await;
    assert_eq!(daemon.call("eth_blockNumber", json!([])).await, "0x1");
}

#[tokio::test]
async fn a_refusal_has_geths_words_says_what_would_work_and_changes_nothing() {
    let (daemon, wallet) = (Daemon::start(&[]).await, funded(0));
    daemon.send(&sign(&wallet, transfer(0))).await;
    daemon.mine().await;
    let pooled = sign(&wallet, transfer(1));
    daemon.send(&pooled).await;
    let mut socket = daemon.socket().await;
    socket.call("eth_subscribe", json!(["newPendingTransactions"])).await;

    let unprotected =
        TxLegacy { nonce: 2, gas_price: 10 * GWEI, gas_limit: 53_000, ..TxLegacy::default() };
    let cases = [
        (pooled.clone(), "already known", json!({ "reason": "already-known" })),
        (
            sign(&wallet, priced(0, 200)),
            "nonce too low: next nonce 1, tx nonce 0",
            json!({ "reason": "nonce-too-low", "nextNonce": "0x2" }),
        ),
        (
            sign(&wallet, priced(1, 109)),
            "replacement transaction underpriced",
            json!({
                "reason": "replacement-underpriced",
                "minFeeCap": U256::from(11 * GWEI),
                "minTip": U256::from(11 * GWEI / 10),
            }),
        ),
        (
            sign(&Wallet::seeded(1), transfer(0)),
            "insufficient funds for gas * price + value: balance 0, tx cost 210000000000001, \
             overshot 210000000000001",
            json!({ "reason": "insufficient-funds", "shortfall": U256::from(210_000 * GWEI + 1) }),
        ),
        (
            sign(&wallet, TxEip1559 { gas_limit: 20_999, ..transfer(2) }),
            "intrinsic gas too low: gas 20999, minimum needed 21000",
            json!({ "reason": "intrinsic-gas-too-low", "minGas": "0x5208" }),
        ),
        (
            sign(&wallet, TxEip1559 { chain_id: 1, ..transfer(2) }),
            "invalid sender: invalid chain id for signer: have 1 want 1337",
            json!({ "reason": "wrong-chain", "chainId": "0x539" }),
        ),
        (
            sign(&wallet, TxEip1559 { max_fee_per_gas: 100_000 * GWEI, ..transfer(2) }),
            "tx fee (2.10 ether) exceeds the configured cap (1.00 ether)",
            json!({ "reason": "fee-over-cap" }),
        ),
        (
            sign(&wallet, unprotected),
            "only replay-protected (EIP-155) transactions allowed over RPC",
            json!({ "reason": "unprotected" }),
        ),
    ];
    for (raw, message, mut data) in cases {
        data["hash"] = json!(raw.hash);
        let expected = RpcError { code: -32000, message: message.into(), data };
        assert_eq!(daemon.try_send(&raw).await, Err(expected));
    }
    assert_eq!(daemon.pooled().await, [pooled.hash].into());

    let bump = sign(&wallet, priced(1, 110));
    daemon.send(&bump).await;
    assert_eq!(socket.notices(1).await, [json!(bump.hash)]);
}

#[tokio::test]
async fn what_is_not_a_transaction_is_named() {
    let daemon = Daemon::start(&[]).await;
    let trailing = format!("{}00", sign(&funded(0), transfer(0)).bytes);
    for (params, code, start) in [
        (json!(["0x"]), -32000, "typed transaction too short"),
        (json!(["0x7f01"]), -32000, "transaction type not supported"),
        (json!([trailing]), -32000, "rlp: "),
        (json!(["02f8"]), -32602, "invalid argument 0: hex string without 0x prefix"),
        (json!(["0xzz"]), -32602, "invalid argument 0: invalid hex string"),
        (json!([7]), -32602, "invalid argument 0: "),
        (json!([]), -32602, "missing value for required argument 0"),
    ] {
        let error = daemon.try_call("eth_sendRawTransaction", params).await.unwrap_err();
        assert!(error.code == code && error.message.starts_with(start), "{error:?}");
    }
}

#[tokio::test]
async fn a_read_in_a_batch_sees_exactly_the_sends_before_it() {
    let (daemon, wallet) = (Daemon::start(&[]).await, funded(0));
    let raws = transfers(&wallet, 0..3);
    let send = |index: usize| ("eth_sendRawTransaction", json!([raws[index].bytes]));
    let nonce = || ("eth_getTransactionCount", json!([wallet.address(), "pending"]));
    let calls = [nonce(), send(0), send(2), nonce(), send(0), send(1), nonce()];
    let replies = daemon.batch(calls).await.into_iter();
    let results: Value = replies.map(|reply| reply.unwrap_or_else(|e| e.message.into())).collect();
    let [first, second, third] = [0, 1, 2].map(|index| raws[index].hash);
    assert_eq!(results, json!(["0x0", first, third, "0x1", "already known", second, "0x3"]));
}

#[tokio::test]
async fn subscribers_hear_of_pending_transactions_in_nonce_order_and_of_heads() {
    let daemon = Daemon::start(&[]).await;
    let [mut hashes, mut full, mut heads] =
        [daemon.socket().await, daemon.socket().await, daemon.socket().await];
    let id = hashes.call("eth_subscribe", json!(["newPendingTransactions"])).await;
    full.call("eth_subscribe", json!(["newPendingTransactions", true])).await;
    heads.call("eth_subscribe", json!(["newHeads"])).await;

    let raws = transfers(&funded(0), 0..3);
    for raw in raws.iter().rev() {
        daemon.send(raw).await;
    }
    assert_eq!(hashes.notices(3).await, Vec::from_iter(raws.iter().map(|raw| json!(raw.hash))));
    for (tx, raw) in full.notices(3).await.iter().zip(&raws) {
        assert_eq!(*tx, daemon.call("eth_getTransactionByHash", json!([raw.hash])).await);
    }
    daemon.mine().await;
    let block = daemon.call("eth_getBlockByNumber", json!(["latest", false])).await;
    assert_eq!(heads.notices(1).await[0]["hash"], block["hash"]);

    assert_eq!(hashes.call("eth_unsubscribe", json!([id])).await, true);
    let again = hashes.try_call("eth_unsubscribe", json!([id])).await;
    assert_eq!(again.unwrap_err().message, "subscription not found");
}

#[tokio::test]
async fn a_listing_of_many_chunks_is_whole_on_every_interface() {
    let daemon = Daemon::start(&[]).await;
    let raws: Vec<_> = (0..4)
        .flat_map(|index| [0..100, 101..200].map(|nonces| transfers(&funded(index), nonces)))
        .flatten()
        .collect();
    daemon.send_all(&raws).await;
    assert_eq!(daemon.counts().await, (400, 396));
    assert_eq!(daemon.pooled().await, raws.iter().map(|raw| raw.hash).collect());

    let content = daemon.call("txpool_content", json!([])).await;
    assert_eq!(daemon.socket().await.call("txpool_content", json!([])).await, content);
    assert_eq!(daemon.batch([("txpool_content", json!([]))]).await, [Ok(content)]);
}

#[tokio::test]
async fn the_readmes_first_send_works_as_written() {
    let readme = include_str!("../../README.md");
    let body = readme.split("-d '").nth(1).and_then(|rest| rest.split('\'').next()).unwrap();
    let hash = Daemon::start(&[]).await.post(body).await["result"].take();
    assert!(readme.contains(&format!("txpoold tx {}", hash.as_str().unwrap())));
}

#[tokio::test]
async fn a_listing_is_whole_where_thousands_in_a_row_are_of_the_other_section() {
    let daemon = Daemon::start(&[]).await;
    let mut wallets = [0, 1, 2, 3].map(funded);
    wallets.sort_by_key(|wallet| wallet.address());
    let nonces = [1..3, 0..4200, 1..4001, 1..201];
    for (wallet, nonces) in wallets.iter().zip(nonces) {
        daemon.send_all(&transfers(wallet, nonces)).await;
    }
    let listing = daemon.call("txpool_inspect", [(); 0]).await;
    let counts = |section: &str| {
        let own = |wallet: &Wallet| &listing[section][wallet.address().to_string()];
        wallets.each_ref().map(|wallet| own(wallet).as_object().map_or(0, |own| own.len()))
    };
    assert_eq!([counts("pending"), counts("queued")], [[0, 4200, 0, 0], [2, 0, 4000, 200]]);
    assert_eq!(daemon.socket().await.call("txpool_inspect", json!([])).await, listing);
}
