//! Wallets' reads of the chain: who answers them, and what they cost the nodes.

use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::harness::*;

fn failing(
    method: &'static str,
    code: i32,
    message: &str,
) -> Vec<(&'static str, Result<Value, Value>)> {
    vec![(method, Err(json!({ "code": code, "message": message })))]
}

async fn behind_one() -> (MockChain, MockNode, Daemon) {
    let chain = mock_chain();
    chain.mine(&[]);
    let node = MockNode::start(&chain).await;
    let daemon = Daemon::start(&["--upstream", node.http_url().as_str()]).await;
    daemon.synced_with(&chain).await;
    (chain, node, daemon)
}

#[tokio::test]
async fn a_nodes_failure_goes_to_the_next_and_counts_against_it_but_a_revert_does_not() {
    for (code, message) in [
        (-32603, "internal error"),
        (-32601, "method not found"),
        (-32001, "Monthly capacity limit exceeded"),
    ] {
        let chain = mock_chain();
        let (first, second) = (MockNode::start(&chain).await, MockNode::start(&chain).await);
        let daemon = Setup::new().behind(&first).behind(&second).start().await;
        let data = async || daemon.call("txpool_health", [(); 0]).await.to_string();
        until("both upstreams", async || data().await.matches(r#""up":true"#).count() == 2).await;
        assert_eq!(
            daemon.try_call("eth_call", json!([{ "input": "0x" }])).await.unwrap_err().code,
            3
        );

        first.set(|faults| faults.scripted = failing("eth_getBalance", code, message));
        second.set(|faults| faults.scripted = vec![("eth_getBalance", Ok(json!("0x7")))]);
        let mut counts = Vec::new();
        for _ in 0..2 {
            assert_eq!(daemon.call("eth_getBalance", [funded(0).address()]).await, "0x7");
            counts.push(first.count("eth_getBalance"));
        }
        assert!(counts[0] > 0 && counts[1] == counts[0], "{counts:?}");
        assert!(data().await.contains(message) && !data().await.contains("reverted"));
    }
}

#[tokio::test]
async fn a_range_is_answered_whole_or_refused_in_the_nodes_words() {
    let (_chain, node, daemon) = behind_one().await;
    let logs = async |to| {
        daemon.try_call("eth_getLogs", json!([{ "fromBlock": "0x0", "toBlock": to }])).await
    };
    assert_eq!(logs("0x5").await.unwrap_err().code, -32602);
    assert!(
        daemon
            .try_call("eth_feeHistory", json!(["0x2", "0x5"]))
            .await
            .unwrap_err()
            .message
            .contains("beyond head")
    );

    let words = "eth_getLogs is limited to a 10,000 range";
    node.set(|faults| {
        (faults.scripted, faults.error_status) = (failing("eth_getLogs", -32614, words), Some(413))
    });
    let error = logs("0x1").await.unwrap_err();
    assert_eq!((error.code, &*error.message, node.count("eth_getLogs")), (-32614, words, 1));
}

#[tokio::test]
async fn an_estimate_at_pending_is_the_nodes_and_is_never_kept() {
    let (_chain, node, daemon) = behind_one().await;
    for gas in ["0x5208", "0xb000"] {
        node.set(|faults| faults.scripted = vec![("eth_estimateGas", Ok(json!(gas)))]);
        assert_eq!(daemon.call("eth_estimateGas", json!([{}, "pending"])).await, gas);
    }
    let estimates = node.calls().into_iter().filter(|call| call.method == "eth_estimateGas");
    assert_eq!(estimates.map(|call| call.params[1].clone()).collect::<Vec<_>>(), ["pending"; 2]);
}

#[tokio::test]
async fn a_node_that_takes_no_block_hash_checks_sends_and_answers_reads() {
    let (_chain, node, daemon) = behind_one().await;
    node.set(|faults| faults.lacks_eip1898 = true);
    assert_eq!(daemon.call("eth_getCode", [funded(0).address()]).await, "0x");
    daemon.send(&sign(&funded(0), transfer(0))).await;
}

#[tokio::test]
async fn finalized_is_where_the_node_has_it_now() {
    let (chain, _node, daemon) = behind_one().await;
    for number in 0..2 {
        chain.finalize(number);
        let block = daemon.call("eth_getBlockByNumber", json!(["finalized", false])).await;
        assert_eq!(quantity(&block["number"]), number);
    }
}

#[tokio::test]
async fn a_thousand_polling_wallets_cost_the_node_a_few_calls_a_block() {
    let (chain, node, daemon) = behind_one().await;
    let polls = [
        ("eth_gasPrice", json!([])),
        ("eth_maxPriorityFeePerGas", json!([])),
        ("eth_feeHistory", json!(["0x4", "latest", [50]])),
        ("eth_getBlockByNumber", json!(["latest", false])),
    ];
    let history = json!({ "oldestBlock": "0x0", "baseFeePerGas": [] });
    node.set(|faults| {
        faults.scripted =
            vec![("eth_maxPriorityFeePerGas", Ok(json!("0x1"))), ("eth_feeHistory", Ok(history))];
        faults.latency = std::time::Duration::from_millis(20);
    });
    let cost = || {
        let methods =
            ["eth_gasPrice", "eth_maxPriorityFeePerGas", "eth_feeHistory", "eth_getBlockByHash"];
        methods.map(|method| node.count(method)).iter().sum::<usize>()
    };
    for _ in 0..2 {
        let head = chain.mine(&[]);
        daemon.synced_with(&chain).await;
        let before = cost();
        for _ in 0..10 {
            let wallet = async |_| {
                let mut last = Value::Null;
                for (method, params) in &polls {
                    last = daemon.call(method, params).await;
                }
                assert_eq!(last["hash"], json!(head.hash));
            };
            join_all((0..100).map(wallet)).await;
        }
        // Four, unless the machine is so slow that answers grow old.
        assert!((4..=16).contains(&(cost() - before)), "{}", cost() - before);
    }
}

#[tokio::test]
async fn null_and_errors_are_not_kept_and_name_no_upstream() {
    let (_chain, node, daemon) = behind_one().await;
    for _ in 0..2 {
        assert_eq!(
            daemon.call("eth_getTransactionReceipt", [alloy_primitives::B256::ZERO]).await,
            Value::Null
        );
    }
    assert_eq!(node.count("eth_getTransactionReceipt"), 2);

    let address = node.http_url().authority().to_owned();
    node.set(|faults| {
        faults.scripted = failing("eth_gasPrice", -32603, &format!("{address} is busy"))
    });
    let busy = daemon.try_call("eth_gasPrice", [(); 0]).await.unwrap_err();
    node.set(|faults| faults.scripted.clear());
    assert_eq!(daemon.call("eth_gasPrice", [(); 0]).await, "0x77359400");

    node.set(|faults| faults.down = true);
    let unread = daemon.try_call("eth_getCode", [funded(0).address()]).await.unwrap_err();
    let unsent = daemon.try_send(&sign(&funded(0), transfer(0))).await.unwrap_err();
    let said = format!("{busy:?} {unread:?} {unsent:?}");
    assert!(!said.contains("127.0.0.1"), "{said}");
}

#[tokio::test]
async fn headers_and_the_base_fee_are_served_on_both_kinds_of_chain() {
    let (_chain, _node, behind) = behind_one().await;
    for (daemon, base_fee) in [(behind, GWEI), (Daemon::start(&[]).await, GWEI * 7 / 8)] {
        assert_eq!(u128::from(quantity(&daemon.call("eth_baseFee", [(); 0]).await)), base_fee);
        let mut block = daemon.call("eth_getBlockByNumber", json!(["latest", false])).await;
        for field in ["size", "transactions", "uncles", "withdrawals"] {
            block.as_object_mut().unwrap().remove(field);
        }
        assert_eq!(daemon.call("eth_getHeaderByNumber", ["latest"]).await, block);
        assert_eq!(daemon.call("eth_getHeaderByHash", [&block["hash"]]).await, block);
        assert_eq!(daemon.call("eth_getHeaderByNumber", ["0x9"]).await, Value::Null);
    }
}

#[tokio::test]
async fn an_added_method_is_passed_on_as_it_is() {
    let node = MockNode::start(&mock_chain()).await;
    node.set(|faults| faults.scripted = vec![("debug_traceCall", Ok(json!({ "gas": 1 })))]);
    let daemon = Setup::new()
        .behind(&node)
        .flags(&["--rpc.passthrough=trace_block, debug_traceCall"])
        .start()
        .await;
    assert_eq!(daemon.call("debug_traceCall", json!([{}, "latest"])).await, json!({ "gas": 1 }));
    assert_eq!(daemon.try_call("debug_setHead", ["0x0"]).await.unwrap_err().code, -32601);
    assert_eq!(node.count("debug_setHead"), 0);
}
