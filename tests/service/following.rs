//! Behind upstreams: heads, reorgs, catch-ups, and what it costs the nodes.

mod any_chain;

use std::time::Duration;

use alloy_primitives::U256;
use pool_core::Account;
use serde_json::{Value, json};

use crate::harness::*;

/// A daemon behind `node` that holds one transfer from each of the first 300 seeded wallets.
async fn pool_of_many_senders(chain: &MockChain, node: &MockNode) -> (Daemon, Vec<Raw>) {
    let wallets: Vec<_> = (0..300).map(Wallet::seeded).collect();
    wallets.iter().for_each(|wallet| fund(chain, wallet, ETHER));
    let daemon = Setup::new().behind(node).start().await;
    let raws: Vec<_> = wallets.iter().map(|wallet| sign(wallet, transfer(0))).collect();
    daemon.send_all(&raws).await;
    (daemon, raws)
}

#[tokio::test]
async fn a_receipt_the_nonce_and_the_height_appear_together_though_an_upstream_lags() {
    for url in [MockNode::http_url, MockNode::ws_url] {
        let (chain, wallet) = (mock_chain(), funded(0));
        let (lagging, synced) = (MockNode::start(&chain).await, MockNode::start(&chain).await);
        lagging.set(|faults| faults.lag = 2);
        let urls = format!("{},{}", url(&lagging), url(&synced));
        let daemon = Daemon::start(&["--upstream", &urls]).await;
        for raw in transfers(&wallet, 0..3) {
            daemon.send(&raw).await;
            let height = chain.mine(&block_of(&[&raw])).number;
            let number = async || quantity(&daemon.call("eth_blockNumber", [(); 0]).await);
            until("the block", async || {
                let receipt = daemon.call("eth_getTransactionReceipt", [raw.hash]).await;
                assert!(receipt.is_null() || number().await == height);
                number().await == height
            })
            .await;
            let receipt = daemon.call("eth_getTransactionReceipt", [raw.hash]).await;
            let nonce = daemon.call("eth_getTransactionCount", (wallet.address(), "latest")).await;
            assert_eq!((quantity(&receipt["blockNumber"]), quantity(&nonce)), (height, height));
        }
    }
}

#[tokio::test]
async fn a_reorg_puts_a_transaction_back_until_its_block_is_final() {
    let (chain, raw) = (mock_chain(), sign(&funded(0), transfer(0)));
    let node = MockNode::start(&chain).await;
    chain.finalize(0);
    let daemon = Setup::new().behind(&node).start().await;
    let mut events = daemon.socket().await;
    events.call("txpool_subscribe", json!(["events"])).await;
    daemon.send(&raw).await;
    chain.mine(&block_of(&[&raw]));
    daemon.reaches(&raw, "mined").await;

    chain.reorg(1, &[vec![]]);
    daemon.reaches(&raw, "pending").await;
    let block = chain.mine(&block_of(&[&raw])).number;
    let told = events.notices(4).await.into_iter().map(|it| json!([it["state"], it["reason"]]));
    let expected =
        json!([["pending", null], ["mined", null], ["pending", "reorg"], ["mined", null]]);
    assert_eq!(told.collect::<Value>(), expected);
    assert_eq!(daemon.status(raw.hash).await["final"], false);

    chain.finalize(block);
    chain.mine_empty(1);
    until("finality", async || daemon.status(raw.hash).await["final"] == true).await;
}

#[tokio::test]
async fn what_is_reorged_out_while_it_is_down_is_pending_and_relayed_again() {
    let (chain, raw) = (mock_chain(), sign(&funded(0), transfer(0)));
    let node = MockNode::start(&chain).await;
    let daemon = Setup::new().behind(&node).start().await;
    let mut heads = daemon.socket().await;
    heads.call("eth_subscribe", json!(["newHeads"])).await;
    daemon.send(&raw).await;
    chain.mine(&block_of(&[&raw]));
    heads.notices(1).await;
    let setup = daemon.kill().await;

    chain.reorg(1, &[vec![], vec![]]);
    let before = submissions(&node, &raw);
    let daemon = setup.start().await;
    daemon.reaches(&raw, "pending").await;
    until("another submission", async || submissions(&node, &raw) > before).await;
}

#[tokio::test]
async fn what_was_replaced_here_and_mined_there_ends_as_mined() {
    let (chain, wallet) = (mock_chain(), funded(0));
    let node = MockNode::start(&chain).await;
    let daemon = Setup::new().behind(&node).start().await;
    let (old, new) = (sign(&wallet, transfer(0)), sign(&wallet, priced(0, 110)));
    daemon.send_all(&[old.clone(), new.clone()]).await;
    let daemon = daemon.kill().await.start().await;
    assert_eq!(daemon.state(old.hash).await, "replaced");

    chain.mine(&block_of(&[&old]));
    daemon.reaches(&old, "mined").await;
    let status = daemon.status(new.hash).await;
    assert_eq!((&status["state"], &status["reason"]), (&json!("dropped"), &json!("nonce-used")));
}

#[tokio::test]
async fn with_every_upstream_down_it_starts_keeps_everything_and_guesses_nothing() {
    let chain = mock_chain();
    let node = MockNode::start(&chain).await;
    let mut daemon = Setup::new().behind(&node).start().await;
    let raws = [0, 1, 5].map(|nonce| sign(&funded(0), transfer(nonce)));
    daemon.send_all(&raws).await;

    node.set(|faults| faults.down = true);
    let unknown = sign(&funded(1), transfer(0));
    for _ in 0..2 {
        daemon = daemon.kill().await.start().await;
        assert_eq!(daemon.call("eth_chainId", [(); 0]).await, "0x539");
        assert_eq!((daemon.counts().await, daemon.is_ready().await), ((2, 1), false));
    }
    assert_eq!(daemon.try_send(&unknown).await.unwrap_err().data["reason"], "chain-unavailable");

    node.set(|faults| faults.down = false);
    daemon.ready().await;
    daemon.send(&unknown).await;
}

#[tokio::test]
async fn a_send_straight_after_a_top_up_is_accepted() {
    let (chain, wallet) = (mock_chain(), Wallet::seeded(1));
    let node = MockNode::start(&chain).await;
    let daemon = Daemon::start(&["--upstream", node.http_url().as_str()]).await;
    for (nonce, raw) in (1..).zip(transfers(&wallet, 0..2)) {
        assert_eq!(daemon.try_send(&raw).await.unwrap_err().data["reason"], "insufficient-funds");
        chain.mine_empty(1);
        fund(&chain, &wallet, nonce * 220_000 * GWEI);
        daemon.send(&raw).await;
    }
    assert_eq!(daemon.counts().await, (2, 0));
}

#[tokio::test]
async fn a_catch_up_tells_every_outcome_past_upstreams_that_lie_and_stall() {
    let chain = mock_chain();
    let mut nodes = Vec::new();
    let mut setup = Setup::new();
    for _ in 0..4 {
        nodes.push(MockNode::start(&chain).await);
        setup = setup.flags(&["--upstream", nodes.last().unwrap().http_url().as_str()]);
    }
    let daemon = setup.start().await;
    let raws = transfers(&funded(0), 0..61);
    daemon.send_all(&raws).await;
    daemon.stop().await;

    let mined = raws[..60].iter().map(|raw| (chain.mine_empty(4), chain.mine(&block_of(&[raw]))).1);
    let blocks: Vec<_> = mined.collect();
    nodes[0].set(|faults| faults.strips_transactions = true);
    nodes[1].stall(Duration::from_secs(600));
    nodes[2].set(|faults| faults.overstates_height = 1_000_000);
    nodes[3].set(|faults| (faults.batch_limit, faults.state_depth) = (Some(7), Some(2)));
    let daemon = setup.start().await;
    daemon.synced_with(&chain).await;
    for (raw, block) in raws.iter().zip(blocks) {
        assert_eq!(quantity(&daemon.status(raw.hash).await["blockNumber"]), block.number);
    }
    assert_eq!(daemon.pooled().await, [raws[60].hash].into());
    assert_eq!(daemon.call("eth_syncing", [(); 0]).await, false);
}

#[tokio::test]
async fn past_the_window_outcomes_are_settled_by_nonce_and_receipt() {
    let (chain, wallet) = (mock_chain(), funded(0));
    let node = MockNode::start(&chain).await;
    let daemon = Setup::new().behind(&node).start().await;
    let raws = transfers(&wallet, 0..3);
    daemon.send_all(&raws).await;
    let setup = daemon.stop().await;

    chain.mine(&block_of(&[&raws[0], &sign(&wallet, priced(1, 300))]));
    chain.mine_empty(10_050);
    let daemon = setup.start().await;
    daemon.synced_with(&chain).await;
    for (raw, state) in raws.iter().zip(["mined", "dropped", "pending"]) {
        assert_eq!(daemon.state(raw.hash).await, state);
    }
    assert!(node.count("eth_getBlockByNumber") < 100);
}

#[tokio::test]
async fn an_idle_pool_costs_a_handful_of_calls_a_block() {
    let chain = mock_chain();
    let node = MockNode::start(&chain).await;
    let (daemon, raws) = pool_of_many_senders(&chain, &node).await;
    assert_eq!(node.count("eth_getAccountInfo"), raws.len());

    let reads = || node.calls().len() - node.count("eth_sendRawTransaction");
    let before = reads();
    for _ in 0..10 {
        chain.mine_empty(1);
        daemon.synced_with(&chain).await;
        assert_eq!(daemon.nonce(Wallet::seeded(0).address()).await, 1);
        assert_eq!(daemon.call("eth_getTransactionReceipt", [raws[0].hash]).await, Value::Null);
    }
    assert!(reads() - before < 10 * 6, "{:?}", node.calls());
}

#[tokio::test]
async fn a_delegated_account_changes_without_a_transaction_of_its_own() {
    let (chain, wallet) = (mock_chain(), funded(0));
    let node = MockNode::start(&chain).await;
    node.set(|faults| faults.lacks = vec!["eth_getAccountInfo"]);
    let account = Account { nonce: 0, balance: U256::from(ETHER), delegated: true };
    chain.set_account(wallet.address(), account);
    let daemon = Setup::new().behind(&node).start().await;
    let raws = transfers(&wallet, 0..2);
    daemon.send_all(&raws).await;

    chain.mine_empty(1);
    chain.set_account(wallet.address(), Account { nonce: 1, balance: U256::ZERO, ..account });
    chain.mine_empty(1);
    daemon.reaches(&raws[0], "dropped").await;
    assert_eq!(daemon.status(raws[1].hash).await["reason"], "insufficient-funds");
}

#[tokio::test]
async fn a_throttling_upstream_sheds_unknown_senders_and_not_pooled_senders() {
    let chain = mock_chain();
    let node = MockNode::start(&chain).await;
    let daemon = Daemon::start(&["--upstream", node.http_url().as_str()]).await;
    let raws = transfers(&funded(0), 0..2);
    daemon.send(&raws[0]).await;

    node.throttle(Duration::from_secs(600));
    assert_eq!(daemon.try_send(&sign(&funded(1), transfer(0))).await.unwrap_err().code, -32005);
    daemon.send(&raws[1]).await;
    assert_eq!(daemon.nonce(funded(0).address()).await, 2);
}

#[tokio::test]
async fn a_wrong_chain_ends_the_start_with_its_cause() {
    let (ours, theirs) = (mock_chain(), MockChain::new(5));
    let (node, other) = (MockNode::start(&ours).await, MockNode::start(&theirs).await);
    let (_, said) = Setup::new().behind(&node).behind(&other).refusal().await;
    let name = other.ws_url().to_string();
    assert!(said.contains(&format!("{} serves chain 5", name.trim_end_matches('/'))), "{said}");
}

#[tokio::test]
async fn only_reading_methods_pass_and_no_api_key_shows() {
    const KEYS: [&str; 3] = ["path0123456789", "query0123456789", "password0123456789"];
    let chain = mock_chain();
    let node = MockNode::start(&chain).await;
    let [path, query, password] = KEYS;
    let address = node.http_url().authority().to_owned();
    let url = format!("http://user:{password}@{address}/v3/{path}?key={query}");
    let daemon = Daemon::start(&["--upstream", &url, "--log.level=trace"]).await;
    assert_eq!(daemon.call("eth_gasPrice", [(); 0]).await, "0x77359400");
    for method in ["eth_sendTransaction", "eth_fillTransaction", "debug_traceCall", "evm_mine"] {
        assert_eq!(daemon.try_call(method, [(); 0]).await.unwrap_err().code, -32601);
        assert_eq!(node.count(method), 0);
    }

    node.set(|faults| faults.refusal = Some(format!("no access to {url}")));
    let raw = sign(&funded(0), transfer(0));
    daemon.send(&raw).await;
    let delivery = async || daemon.status(raw.hash).await["deliveries"][0].clone();
    until("an answer", async || delivery().await["outcome"] == "refused").await;
    let reverted = daemon.try_call("eth_call", json!([{ "input": url }])).await;
    node.set(|faults| faults.down = true);
    let unanswered = daemon.try_call("eth_gasPrice", [(); 0]).await;
    let shown = [
        format!("{reverted:?} {unanswered:?} {}", delivery().await),
        daemon.get("/metrics").await.text,
        daemon.call("txpool_health", [(); 0]).await.to_string(),
        daemon.stop().await.log(),
    ];
    for text in shown {
        assert!(text.contains(&address) && !KEYS.iter().any(|key| text.contains(key)), "{text}");
    }
}
