//! Which chain's rules the pool applies itself, and which it leaves to the node.

use alloy_consensus::{Header, TxEip1559, TxLegacy};
use alloy_primitives::{Address, B256, TxKind, U256};
use serde_json::json;

use crate::harness::*;

const SEPOLIA: u64 = 11_155_111;

/// A node of a chain with such headers, on which the first account is rich.
async fn node_of(chain_id: u64, headers: fn(&mut Header)) -> MockNode {
    let chain = MockChain::new(chain_id);
    fund(&chain, &funded(0), 100 * ETHER);
    chain.edit_headers(headers);
    chain.mine_empty(2);
    MockNode::start(&chain).await
}

fn amsterdam(header: &mut Header) {
    header.block_access_list_hash = Some(B256::ZERO);
    header.slot_number = Some(header.number);
}

async fn assert_amsterdams_rules(daemon: &Daemon, chain_id: u64) {
    let tx = |nonce, to: TxKind, gas_limit, size| {
        let (input, value) = (vec![0; size].into(), U256::ZERO);
        sign(&funded(0), TxEip1559 { chain_id, to, gas_limit, input, value, ..transfer(nonce) })
    };
    let other = Address::repeat_byte(1).into();
    daemon.send(&tx(0, TxKind::Create, 40_000_000, 24_000)).await;
    daemon.send(&tx(1, TxKind::Create, 9_000_000, 60_000)).await;
    daemon.send(&tx(2, other, 15_000, 0)).await;
    let refusal = daemon.try_send(&tx(3, other, 31_000, 1000)).await.unwrap_err();
    assert_eq!(refusal.data["reason"], "floor-gas-too-low");
}

#[tokio::test]
async fn amsterdam_is_applied_on_ethereums_networks_with_or_without_a_date() {
    for chain_id in [SEPOLIA, 1] {
        let node = node_of(chain_id, amsterdam).await;
        let daemon = Setup::new().behind(&node).start().await;
        assert_amsterdams_rules(&daemon, chain_id).await;
    }
}

#[tokio::test]
async fn amsterdam_is_applied_on_the_embedded_chain() {
    let mut genesis = embedded_chain::dev_genesis();
    genesis.config.amsterdam_time = Some(0);
    let setup = Setup::new();
    let path = setup.write("genesis.json", serde_json::to_vec(&genesis).unwrap());
    let daemon = setup.flags(&["--genesis", &path]).start().await;
    assert_amsterdams_rules(&daemon, 1337).await;
    daemon.call("evm_mine", [(); 0]).await;
    let mined = daemon.call("eth_getTransactionCount", (funded(0).address(), "latest")).await;
    assert_eq!(mined, "0x3");
}

#[tokio::test]
async fn another_chains_node_judges_types_gas_and_fees() {
    let node = node_of(137, |header| {
        (header.withdrawals_root, header.requests_hash) = (None, None);
        (header.blob_gas_used, header.excess_blob_gas) = (None, None);
        header.parent_beacon_block_root = None;
    })
    .await;
    let config = json!({"current": {"activationTime": 0, "precompiles": {"P256VERIFY": "0x100"}}});
    node.set(|faults| faults.scripted = vec![("eth_config", Ok(config))]);
    let daemon = Setup::new().behind(&node).start().await;

    let plain = |nonce| TxEip1559 { chain_id: 137, ..transfer(nonce) };
    let authorization = funded(1).authorize(Address::ZERO, 0);
    let over_one_coin = TxEip1559 { max_fee_per_gas: 50_000 * GWEI, ..plain(2) };
    let unprotected =
        TxLegacy { nonce: 3, gas_price: GWEI, gas_limit: 53_000, ..TxLegacy::default() };
    for raw in [
        sign(&funded(0), set_code(plain(0), vec![authorization])),
        sign(&funded(0), TxEip1559 { gas_limit: 20_000_000, ..plain(1) }),
        sign(&funded(0), over_one_coin.clone()),
        sign(&funded(0), unprotected.clone()),
    ] {
        daemon.send(&raw).await;
        until("the relay", async || submissions(&node, &raw) > 0).await;
    }
    until("the notice", async || daemon.setup.log().contains("--rpc.txfeecap is off")).await;

    let capped = Setup::new()
        .behind(&node)
        .flags(&["--rpc.txfeecap=1", "--rpc.allow-unprotected-txs=false"])
        .start()
        .await;
    let refusal = capped.try_send(&sign(&funded(0), over_one_coin)).await.unwrap_err();
    assert_eq!(refusal.data["reason"], "fee-over-cap");
    let refusal = capped.try_send(&sign(&funded(0), unprotected)).await.unwrap_err();
    assert_eq!(refusal.data["reason"], "unprotected");
}
