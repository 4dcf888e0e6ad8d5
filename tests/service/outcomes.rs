//! Where a transaction went, why an account is stuck, and an operator's orders.

use alloy_consensus::TxEip1559;
use alloy_primitives::{TxHash, U256};
use serde_json::{Value, json};

use crate::harness::*;

#[tokio::test]
async fn a_status_says_why_it_waits_what_replaced_it_and_which_block_has_it() {
    let (daemon, wallet) = (Daemon::start(&[]).await, funded(0));
    let unix_time = || std::time::UNIX_EPOCH.elapsed().unwrap().as_secs();
    let began = unix_time();
    let [old, gapped] = [0, 2].map(|nonce| sign(&wallet, transfer(nonce)));
    let new = sign(&wallet, priced(0, 110));
    daemon.send_all(&[old.clone(), new.clone(), gapped.clone()]).await;
    let at = async |nonce| {
        daemon.call("eth_getTransactionBySenderAndNonce", (wallet.address(), nonce)).await["hash"]
            .take()
    };
    assert_eq!((at("0x0").await, at("0x1").await), (json!(new.hash), Value::Null));
    daemon.mine().await;
    assert_eq!(at("0x0").await, json!(new.hash));

    let mined_at = daemon.call("eth_getBlockByNumber", ("0x1", false)).await["timestamp"].take();
    daemon.mine().await;

    for (raw, nonce, mut expected) in [
        (
            &old,
            "0x0",
            json!({
                "state": "replaced", "replacedBy": new.hash, "nonceUsedBy": new.hash, "final": true,
                "confirmations": "0x0",
            }),
        ),
        (
            &new,
            "0x0",
            json!({
                "state": "mined", "blockNumber": "0x1", "minedAt": mined_at, "success": true,
                "final": true, "confirmations": "0x2",
            }),
        ),
        (
            &gapped,
            "0x2",
            json!({
                "state": "queued", "reason": "nonce-gap", "missingNonce": "0x1", "final": false,
                "confirmations": "0x0",
            }),
        ),
    ] {
        (expected["hash"], expected["from"]) = (json!(raw.hash), json!(wallet.address()));
        (expected["nonce"], expected["deliveries"]) = (json!(nonce), json!([]));
        let status = daemon.status(raw.hash).await;
        assert!((began..=unix_time()).contains(&quantity(&status["receivedAt"])));
        expected["receivedAt"] = status["receivedAt"].clone();
        expected["to"] = json!(alloy_primitives::Address::repeat_byte(0xaa));
        assert_eq!(status, expected);
    }
    assert_eq!(daemon.status(TxHash::ZERO).await, Value::Null);
}

#[tokio::test]
async fn history_is_bounded_and_what_it_forgets_does_not_return() {
    let daemon = Daemon::start(&["--txpool.history=2"]).await;
    let raws = transfers(&funded(0), 0..4);
    daemon.send_all(&raws).await;
    daemon.mine().await;
    let daemon = daemon.kill().await.start().await;
    for (raw, state) in raws.iter().zip(["unknown", "unknown", "mined", "mined"]) {
        assert_eq!(daemon.state(raw.hash).await, state);
    }
}

#[tokio::test]
async fn a_stuck_account_is_diagnosed_in_one_call_and_one_command() {
    let chain = mock_chain();
    let node = MockNode::start(&chain).await;
    let daemon = Setup::new().behind(&node).start().await;
    let [gap, cheap, poor, refused] = [0, 1, 2, 3].map(funded);
    node.set(|faults| faults.refusal = Some("sender is \u{1b}[2Jbanned".into()));
    let poor_txs = transfers(&poor, 0..2);
    daemon.send_all(&poor_txs).await;
    for (wallet, tx) in [(&gap, transfer(3)), (&cheap, priced(0, 5)), (&refused, transfer(0))] {
        daemon.send(&sign(wallet, tx)).await;
    }
    let drain = TxEip1559 { value: U256::from(ETHER), ..priced(0, 300) };
    chain.mine(&block_of(&[&sign(&poor, drain)]));
    let left =
        pool_core::Account { nonce: 1, balance: U256::from(210_000 * GWEI), delegated: false };
    chain.set_account(poor.address(), left);

    for (wallet, reason, words) in [
        (&gap, "nonce-gap", "nonce 0 is missing"),
        (&cheap, "fee-below-base-fee", "nonce 0 offers less than the base fee"),
        (&poor, "insufficient-funds", "nonce 1 cannot be paid for: add 0.000000001 gwei"),
        (&refused, "upstream-refused", "banned"),
    ] {
        let status = async || daemon.call("txpool_accountStatus", [wallet.address()]).await;
        until(reason, async || status().await["blocker"]["reason"] == reason).await;
        let said = daemon.command(&["account", &wallet.address().to_string()]).await.stdout;
        assert!(said.contains(words) && !said.contains('\u{1b}'), "{said}");
    }

    let advice = daemon.call("txpool_accountStatus", [cheap.address()]).await["replacement"].take();
    let advised = TxEip1559 {
        max_fee_per_gas: quantity(&advice["minFeeCap"]).into(),
        max_priority_fee_per_gas: quantity(&advice["minTip"]).into(),
        ..transfer(0)
    };
    let advised = sign(&cheap, advised);
    daemon.send(&advised).await;
    assert_eq!(daemon.status(advised.hash).await["reason"], Value::Null);
}

#[tokio::test]
async fn a_synchronous_send_ends_with_a_receipt_a_time_out_or_the_reason() {
    let (daemon, wallet) = (Daemon::start(&["--admin.port=0"]).await, funded(0));
    let send = async |raw: &Raw, wait: Value| {
        daemon.try_call("eth_sendRawTransactionSync", (&raw.bytes, wait)).await
    };
    let [first, second, third] = [100, 110, 121].map(|percent| sign(&wallet, priced(0, percent)));
    let late = send(&first, json!(1)).await.unwrap_err();
    assert_eq!((late.code, late.data), (4, json!(first.hash)));

    let (dropped, _) = tokio::join!(send(&second, json!("0xea60")), async {
        daemon.reaches(&second, "pending").await;
        daemon.admin().call("admin_removeTransaction", [second.hash]).await
    });
    assert_eq!(dropped.unwrap_err().message, "transaction dropped: removed");

    let (replaced, receipt, ()) = tokio::join!(
        send(&first, json!(60_000)),
        async {
            daemon.reaches(&first, "pending").await;
            send(&third, Value::Null).await
        },
        async {
            daemon.reaches(&third, "pending").await;
            daemon.mine().await;
        }
    );
    assert_eq!(replaced.unwrap_err().data["replacedBy"], json!(third.hash));
    assert_eq!(receipt.unwrap()["transactionHash"], json!(third.hash));
}

#[tokio::test]
async fn an_operators_orders_are_durable_and_say_what_they_removed() {
    let local = funded(0).address().to_string();
    let flags = ["--admin.port=0", "--txpool.nolocals", "--txpool.locals", &local];
    let daemon = Daemon::start(&flags).await;
    let (own, remote) = (transfers(&funded(0), 0..3), sign(&funded(1), transfer(0)));
    daemon.send_all(&own).await;
    daemon.send(&remote).await;
    let removed = |raws: &[&Raw]| {
        let each = raws.iter().map(|raw| json!({ "hash": raw.hash, "relayed": false }));
        json!({ "removed": each.collect::<Value>() })
    };
    let raised = daemon.admin().call("admin_setPriceLimit", [2 * GWEI as u64]).await;
    assert_eq!(raised, removed(&[&remote]));
    let one = daemon.admin().call("admin_removeTransaction", [own[1].hash]).await;
    assert_eq!(one, removed(&[&own[1]]));

    let daemon = daemon.kill().await.start().await;
    assert_eq!(daemon.counts().await, (1, 1));
    assert_eq!(daemon.status(own[1].hash).await["reason"], "removed");
    let rest = daemon.admin().call("admin_removeSender", [local]).await;
    assert_eq!(rest, removed(&[&own[0], &own[2]]));
    assert_eq!(daemon.metric(r#"txpool_dropped_total{reason="removed"}"#).await, Some(2.0));
    assert_eq!(daemon.kill().await.start().await.counts().await, (0, 0));
}

#[tokio::test]
async fn a_retry_of_mined_bytes_is_told_from_a_lost_nonce_even_once_they_are_forgotten() {
    let daemon = Daemon::start(&["--txpool.history=1"]).await;
    let raws = transfers(&funded(0), 0..2);
    daemon.send_all(&raws).await;
    daemon.mine().await;
    assert_eq!(daemon.status(raws[0].hash).await, Value::Null);

    for raw in &raws {
        let refusal = daemon.try_send(raw).await.unwrap_err();
        assert!(refusal.message.starts_with("nonce too low"));
        let data = json!({
            "reason": "nonce-too-low", "hash": raw.hash, "nextNonce": "0x2", "state": "mined",
            "blockNumber": "0x1",
        });
        assert_eq!(refusal.data, data);
        let receipt = daemon.call("eth_sendRawTransactionSync", [&raw.bytes]).await;
        assert_eq!(receipt["transactionHash"], json!(raw.hash));
        let sent = daemon.command(&["send", &raw.bytes.to_string()]).await;
        assert_eq!((sent.code, sent.stdout), (0, format!("{}\n", raw.hash)));
        let told = daemon.command(&["tx", &raw.hash.to_string()]).await;
        assert!(told.code == 0 && told.stdout.contains("mined in block 1, final"), "{told:?}");
    }
    let loser = sign(&funded(0), priced(0, 200));
    assert_eq!(daemon.try_send(&loser).await.unwrap_err().data.get("state"), None);
    assert_eq!(daemon.command(&["send", &loser.bytes.to_string()]).await.code, 1);
}

#[tokio::test]
async fn every_loser_of_a_nonce_names_the_winner_though_it_never_came_here() {
    let chain = mock_chain();
    let node = MockNode::start(&chain).await;
    let daemon = Setup::new().behind(&node).start().await;
    let [replaced, dropped, winner] = [100, 110, 200].map(|it| sign(&funded(0), priced(0, it)));
    daemon.send(&replaced).await;
    daemon.send(&dropped).await;
    chain.mine(&block_of(&[&winner]));
    daemon.reaches(&dropped, "dropped").await;
    for loser in [replaced, dropped] {
        assert_eq!(daemon.status(loser.hash).await["nonceUsedBy"], json!(winner.hash));
    }
    assert_eq!(daemon.try_send(&winner).await.unwrap_err().data["blockNumber"], "0x1");
}
