//! Stuck accounts: which count as such, what is advised, and how they are listed.

use alloy_consensus::TxEip1559;
use alloy_primitives::Address;
use serde_json::{Value, json};

use crate::harness::*;

async fn account(daemon: &Daemon, wallet: &Wallet) -> Value {
    daemon.call("txpool_accountStatus", [wallet.address()]).await
}

async fn blocked_by(daemon: &Daemon, wallet: &Wallet, reason: &str) {
    until(reason, async || account(daemon, wallet).await["blocker"]["reason"] == reason).await;
}

/// All pages, of `limit` each.
async fn stuck(daemon: &Daemon, limit: u64) -> Vec<Address> {
    let (mut addresses, mut cursor) = (Vec::new(), Value::Null);
    loop {
        let page = daemon.call("txpool_stuck", [json!({ "cursor": cursor, "limit": limit })]).await;
        let accounts = page["accounts"].as_array().unwrap().iter();
        addresses
            .extend(accounts.map(|it| it["address"].as_str().unwrap().parse::<Address>().unwrap()));
        cursor = page["next"].clone();
        if cursor.is_null() {
            return addresses;
        }
    }
}

fn at_suggested_fees(status: &Value) -> TxEip1559 {
    let suggested = &status["suggested"];
    TxEip1559 {
        max_fee_per_gas: quantity(&suggested["maxFeePerGas"]).into(),
        max_priority_fee_per_gas: quantity(&suggested["maxPriorityFeePerGas"]).into(),
        ..transfer(quantity(&suggested["nonce"]))
    }
}

#[tokio::test]
async fn only_a_first_in_line_that_a_block_has_left_out_is_passed_over() {
    let (chain, wallet) = (mock_chain(), funded(0));
    let node = MockNode::start(&chain).await;
    node.set(|it| it.scripted = vec![("eth_maxPriorityFeePerGas", Ok(json!("0x12a05f200")))]);
    let daemon = Setup::new().behind(&node).flags(&["--txpool.stuck-after=1s"]).start().await;
    let raws = transfers(&wallet, 0..2);
    daemon.send_all(&raws).await;
    let age = async |daemon: &Daemon| daemon.metric("txpool_oldest_pending_seconds").await;
    until("three seconds without a block", async || age(&daemon).await >= Some(3.0)).await;
    assert_eq!(account(&daemon, &wallet).await["blocker"], Value::Null);

    chain.mine_empty(1);
    blocked_by(&daemon, &wallet, "passed-over").await;
    assert_eq!(daemon.status(raws[0].hash).await["reason"], "passed-over");
    let count = async || daemon.metric("txpool_stuck_accounts").await;
    until("the gauge", async || count().await == Some(1.0)).await;
    assert_eq!(stuck(&daemon, 1).await, [wallet.address()]);

    // The second is as old, but no block has yet had the chance to take it.
    chain.mine(&block_of(&[&raws[0]]));
    daemon.reaches(&raws[0], "mined").await;
    assert_eq!(account(&daemon, &wallet).await["blocker"], Value::Null);
    let timed = async || daemon.metric("txpool_time_to_block_seconds_count").await;
    until("the histogram", async || timed().await == Some(1.0)).await;

    let daemon = daemon.kill().await.start().await;
    assert!(age(&daemon).await >= Some(3.0));
    chain.mine_empty(1);
    blocked_by(&daemon, &wallet, "passed-over").await;
    let advised = at_suggested_fees(&account(&daemon, &wallet).await);
    assert_eq!((advised.nonce, advised.max_priority_fee_per_gas), (1, 5 * GWEI));
    daemon.send(&sign(&wallet, advised)).await;
    assert_eq!(account(&daemon, &wallet).await["blocker"], Value::Null);
}

#[tokio::test]
async fn the_suggestion_meets_a_floor_that_the_node_named() {
    let (chain, wallet) = (mock_chain(), funded(0));
    let node = MockNode::start(&chain).await;
    let words = "transaction underpriced: gas tip cap 1000000000, minimum needed 25000000000";
    node.set(|faults| faults.refusal = Some(words.into()));
    let daemon = Setup::new().behind(&node).flags(&["--relay.wait=0"]).start().await;
    daemon.send(&sign(&wallet, transfer(0))).await;
    blocked_by(&daemon, &wallet, "upstream-refused").await;
    let status = account(&daemon, &wallet).await;
    let advised = at_suggested_fees(&status);
    assert_eq!(advised.max_priority_fee_per_gas, 25 * GWEI);
    assert_eq!(advised.max_fee_per_gas, 25 * GWEI + 2 * u128::from(quantity(&status["baseFee"])));
    until("the list", async || stuck(&daemon, 10).await == [wallet.address()]).await;
}

#[tokio::test]
async fn every_obstacle_and_gap_is_listed() {
    let (daemon, wallet) = (Daemon::start(&[]).await, funded(0));
    for tx in [transfer(3), priced(4, 1), transfer(6)] {
        daemon.send(&sign(&wallet, tx)).await;
    }
    let status = account(&daemon, &wallet).await;
    let obstacles = status["obstacles"].as_array().unwrap().iter();
    let obstacles: Vec<_> =
        obstacles.map(|it| (quantity(&it["nonce"]), it["reason"].as_str().unwrap())).collect();
    assert_eq!(obstacles, [(0, "nonce-gap"), (4, "fee-below-base-fee"), (5, "nonce-gap")]);
    assert_eq!(status["blocker"], status["obstacles"][0]);
    let said = daemon.command(&["account", &wallet.address().to_string()]).await.stdout;
    assert!(said.contains("nonces 0 to 2\n") && said.contains("nonce 5\n"), "{said}");
    let cheap = sign(&wallet, priced(4, 1)).hash.to_string();
    assert!(said.contains(&format!("{cheap} queued")), "{said}");
    let said = daemon.command(&["tx", &cheap]).await.stdout;
    for fact in
        ["0xaaaaaaaa", "fee cap 0.1 gwei", "less than the base fee", "behind the missing nonce 0"]
    {
        assert!(said.contains(fact), "{said}");
    }
}

#[tokio::test]
async fn stuck_accounts_are_listed_oldest_first_in_pages_and_by_the_command() {
    let wallets: Vec<_> = (1..=43).map(Wallet::seeded).collect();
    let addresses: Vec<_> = wallets.iter().map(Wallet::address).collect();
    let daemon = Setup::new().funding(addresses.clone()).start().await;
    daemon.send(&sign(&funded(0), transfer(0))).await;
    for wallet in &wallets {
        daemon.send(&sign(wallet, transfer(1))).await;
    }
    until("all of them", async || stuck(&daemon, 20).await.len() == 43).await;
    for limit in [1, 20, 43] {
        assert_eq!(stuck(&daemon, limit).await, addresses);
    }
    let said = daemon.command(&["stuck"]).await.stdout;
    assert!(said.lines().map(|line| line[..42].parse::<Address>().unwrap()).eq(addresses));
    assert!(said.lines().all(|line| line.contains("nonce 0 is missing")), "{said}");
}

#[tokio::test]
async fn the_overview_keeps_its_events_and_its_bands_lead_to_their_transactions() {
    let (chain, wallet) = (mock_chain(), funded(0));
    let node = MockNode::start(&chain).await;
    let daemon = Setup::new().behind(&node).start().await;
    let [first, bump, cheap] =
        [priced(0, 100), priced(0, 200), priced(1, 5)].map(|it| sign(&wallet, it));
    for raw in [&first, &bump, &cheap] {
        daemon.send(raw).await;
    }
    let versions = daemon.call("txpool_nonceStatus", (wallet.address(), "0x0")).await;
    assert_eq!(
        [&versions[0]["hash"], &versions[1]["hash"]],
        [&json!(bump.hash), &json!(first.hash)]
    );
    assert_eq!(versions[1]["to"], json!(Address::repeat_byte(0xaa)));

    let overview = async || daemon.call("txpool_overview", [(); 0]).await;
    let bands = overview().await["feeCaps"].take();
    let bands = bands.as_array().unwrap();
    let lowest = bands.iter().position(|band| band["count"] == "0x1").unwrap();
    let query = json!({
        "minFeeCap": bands[lowest]["from"],
        "maxFeeCap": quantity(&bands[lowest + 1]["from"]) - 1,
        "details": true,
    });
    let listed = daemon.call("txpool_query", [query]).await["transactions"].take();
    let [listed] = &listed.as_array().unwrap()[..] else { panic!("{listed}") };
    assert_eq!(listed["transaction"]["hash"], json!(cheap.hash));
    assert_eq!(listed["reason"], "fee-below-base-fee");

    chain.mine(&block_of(&[&bump]));
    daemon.reaches(&bump, "mined").await;
    chain.mine_empty(1400);
    daemon.synced_with(&chain).await;
    let events = overview().await["events"].take();
    assert!(events.as_array().unwrap().iter().any(|it| it["state"] == "mined"), "{events}");
}
