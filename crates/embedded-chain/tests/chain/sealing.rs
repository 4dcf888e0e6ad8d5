//! What goes into a block, and what it does to the state.

use alloy_consensus::proofs::{calculate_receipt_root, calculate_transaction_root};
use alloy_consensus::{TxEip1559, TxEip4844, TxEip7702, TxLegacy};
use alloy_eips::eip7002::WITHDRAWAL_REQUEST_PREDEPLOY_ADDRESS;
use alloy_eips::eip7685::{EMPTY_REQUESTS_HASH, Requests};
use alloy_eips::eip7702::Authorization;
use alloy_eips::{eip2935, eip6110};
use alloy_genesis::GenesisAccount;
use alloy_primitives::{Address, B256, Bytes, TxKind, U256, address, hex, keccak256};
use alloy_rpc_types_eth::{Block, TransactionReceipt};
use embedded_chain::{Genesis, Seal};
use pool_core::testing::{CHAIN_ID, GWEI, Wallet, transfer};
use serde_json::json;

use crate::fixture::*;

/// Code that deploys `runtime`.
fn init_code(runtime: &[u8]) -> Vec<u8> {
    [&[0x60, runtime.len() as u8], &hex!("8060095f395ff3")[..], runtime].concat()
}

#[tokio::test]
async fn a_transfer_moves_value_and_pays_its_fees() {
    let mut chain = Fixture::new().await;
    let before = chain.account(wallet(0).address()).await;
    let tx = wallet(0).tx(transfer(0));
    assert_eq!(chain.mine(std::slice::from_ref(&tx)).await, [tx.hash()]);

    let price = GWEI * 7 / 8 + GWEI;
    let after = chain.account(tx.sender()).await;
    assert_eq!((after.nonce, before.balance - after.balance), (1, U256::from(21_000 * price + 1)));
    assert_eq!(chain.account(RECIPIENT).await.balance, U256::ONE);
    assert_eq!(chain.account(Address::ZERO).await.balance, U256::from(21_000 * GWEI));
    assert_eq!(
        chain.receipt(&tx).await,
        json!({
            "type": "0x2", "status": "0x1", "cumulativeGasUsed": "0x5208", "gasUsed": "0x5208",
            "logs": [], "logsBloom": alloy_primitives::Bloom::ZERO, "contractAddress": null,
            "transactionHash": tx.hash(), "transactionIndex": "0x0",
            "blockHash": chain.head.hash, "blockNumber": "0x1",
            "effectiveGasPrice": U256::from(price), "from": tx.sender(), "to": RECIPIENT,
        })
    );
}

#[tokio::test]
async fn a_block_as_served_matches_its_hash_size_and_roots() {
    let mut chain = Fixture::new().await;
    let legacy = TxLegacy {
        chain_id: Some(CHAIN_ID),
        gas_price: 2 * GWEI,
        gas_limit: 21_000,
        to: RECIPIENT.into(),
        ..TxLegacy::default()
    };
    let sent = [
        wallet(0).tx(invoke(0, REGISTER, word(7))),
        wallet(1).tx(invoke(0, REVERTER, [])),
        wallet(2).tx(legacy),
    ];
    assert_eq!(chain.mine(&sent).await.len(), 3);
    assert_eq!(chain.receipt(&sent[1]).await["status"], "0x0");

    let served: Block =
        typed(&chain.ask("eth_getBlockByHash", json!([chain.head.hash, true])).await);
    let size = served.header.size.unwrap();
    let block = served.into_consensus().map_transactions(|tx| tx.into_inner());
    assert_eq!(block.header.hash_slow(), chain.head.hash);
    assert_eq!(U256::from(alloy_rlp::encode(&block).len()), size);
    assert_eq!(calculate_transaction_root(&block.body.transactions), block.transactions_root);

    let receipts: Vec<TransactionReceipt> =
        typed(&chain.ask("eth_getBlockReceipts", json!(["latest"])).await);
    let receipts: Vec<_> =
        receipts.into_iter().map(|r| r.inner.map_logs(|log| log.inner)).collect();
    assert_eq!(calculate_receipt_root(&receipts), block.receipts_root);
    assert!(block.logs_bloom.contains_raw_log(REGISTER, &[word(7)]));
    assert_eq!(block.requests_hash, Some(EMPTY_REQUESTS_HASH));
}

#[tokio::test]
async fn the_state_root_is_that_of_the_accounts() {
    let mut genesis = genesis();
    genesis.alloc.retain(|address, account| account.code.is_none() || *address == REGISTER);
    let mut chain = Fixture::of(genesis.clone()).await;
    // The empty account that the second touches must not come to exist.
    let sent = [invoke(0, REGISTER, word(7)), invoke(1, RECIPIENT, [])];
    assert_eq!(chain.mine(&sent.map(|tx| wallet(0).tx(tx))).await.len(), 2);

    genesis.alloc.get_mut(&REGISTER).unwrap().storage = Some([(word(0), word(7))].into());
    for address in [wallet(0).address(), Address::ZERO] {
        let now = chain.account(address).await;
        let account =
            GenesisAccount::default().with_balance(now.balance).with_nonce(Some(now.nonce));
        genesis.alloc.insert(address, account);
    }
    let root = alloy_trie::root::state_root_unhashed(genesis.alloc);
    assert_eq!(chain.block("latest").await["stateRoot"], json!(root));
}

#[tokio::test]
async fn contracts_deploy_directly_and_through_the_create2_deployer() {
    let mut chain = Fixture::new().await;
    let deployer = address!("0x4e59b44847b379578588920cA78FbF26c0B4956C");
    let (init, salt) = (init_code(REGISTER_CODE), word(5));
    let direct = wallet(0).address().create(0);
    let sent = [
        invoke(0, TxKind::Create, init.clone()),
        invoke(1, deployer, [salt.as_slice(), &init].concat()),
        invoke(2, direct, word(9)),
    ];
    let sent = sent.map(|tx| wallet(0).tx(tx));
    chain.mine(&sent).await;

    let chain = chain.restart().await;
    assert_eq!(chain.receipt(&sent[0]).await["contractAddress"], json!(direct));
    for address in [direct, deployer.create2_from_code(salt, &init)] {
        let code = chain.ask("eth_getCode", json!([address, "latest"])).await;
        assert_eq!(code, hex::encode_prefixed(REGISTER_CODE));
    }
    assert_eq!(chain.ask("eth_call", json!([{"to": direct}])).await, json!(word(9)));
    assert_eq!(chain.ask("eth_getStorageAt", json!([direct, "0x0"])).await, json!(word(9)));
}

#[tokio::test]
async fn an_authorization_delegates_and_a_later_one_undoes_it() {
    let mut chain = Fixture::new().await;
    let authority = Wallet::seeded(1);
    for (nonce, address, delegated) in [(0, REGISTER, true), (1, Address::ZERO, false)] {
        let authorization = Authorization { chain_id: U256::from(CHAIN_ID), address, nonce };
        let signature = authority.sign_hash(authorization.signature_hash());
        let authorization_list = vec![authorization.into_signed(signature)];
        let call = json!([{
            "to": authority.address(), "input": word(3), "authorizationList": authorization_list,
        }]);
        let tx = wallet(0).tx(TxEip7702 {
            chain_id: CHAIN_ID,
            nonce,
            gas_limit: typed::<U256>(&chain.ask("eth_estimateGas", call).await).to(),
            max_fee_per_gas: 10 * GWEI,
            to: authority.address(),
            input: word(3).into(),
            authorization_list,
            ..TxEip7702::default()
        });
        chain.mine(std::slice::from_ref(&tx)).await;
        chain = chain.restart().await;

        let receipt = chain.receipt(&tx).await;
        assert_eq!((&receipt["type"], &receipt["status"]), (&json!("0x4"), &json!("0x1")));
        let account = chain.account(authority.address()).await;
        assert_eq!((account.nonce, account.delegated), (nonce + 1, delegated));
        let slot = chain.ask("eth_getStorageAt", json!([authority.address(), "0x0"])).await;
        assert_eq!(slot, json!(word(3)));
    }
}

#[tokio::test]
async fn blobs_are_mined_up_to_the_limit_of_a_block() {
    let mut chain = Fixture::new().await;
    let blobs = |count, tip| TxEip4844 {
        chain_id: CHAIN_ID,
        gas_limit: 21_000,
        max_fee_per_gas: 10 * GWEI,
        max_priority_fee_per_gas: tip * GWEI,
        max_fee_per_blob_gas: GWEI,
        blob_versioned_hashes: vec![B256::repeat_byte(1); count],
        ..TxEip4844::default()
    };
    let sent = [wallet(0).tx(blobs(6, 3)), wallet(1).tx(blobs(4, 2)), wallet(2).tx(blobs(3, 1))];
    assert_eq!(chain.mine(&sent).await, [sent[0].hash(), sent[2].hash()]);
    assert_eq!(chain.block("latest").await["blobGasUsed"], json!(U256::from(9 << 17)));
    let receipt = chain.receipt(&sent[0]).await;
    assert_eq!(receipt["blobGasUsed"], json!(U256::from(6 << 17)));
    assert_eq!(receipt["blobGasPrice"], "0x1");
    let raw = chain.ask("eth_getRawTransactionByHash", json!([sent[0].hash()])).await;
    assert_eq!(keccak256(typed::<Bytes>(&raw)), sent[0].hash());

    assert_eq!(chain.mine(&sent[1..2]).await, [sent[1].hash()]);
    assert_eq!(chain.block("latest").await["excessBlobGas"], json!(U256::from(3 << 17)));
}

#[tokio::test]
async fn a_full_block_leaves_the_rest_unread() {
    let mut chain = Fixture::of(Genesis { gas_limit: 60_000, ..genesis() }).await;
    let sent = [0, 1, 2].map(|nonce| wallet(0).tx(transfer(nonce)));
    let mut best = chain.best(&sent).await;
    assert_eq!(chain.chain.seal(&mut best, NOW, Seal::IfNotEmpty).unwrap(), Some(1));
    assert_eq!(best.next(), Some(sent[2].clone()));

    // A pool that has yet to apply that block gives the miner its transactions again.
    let stale = chain.best(&sent).await;
    chain.head.number = 1;
    assert_eq!(chain.mine_from(stale).await, [sent[2].hash()]);
}

#[tokio::test]
async fn a_block_stays_within_eight_mebibytes() {
    let mut chain = Fixture::of(Genesis { gas_limit: 1_000_000_000, ..genesis() }).await;
    let large =
        |nonce| TxEip1559 { gas_limit: 1_400_000, ..invoke(nonce, RECIPIENT, vec![0; 130_000]) };
    let sent: Vec<_> = (0..66).map(|nonce| wallet(0).tx(large(nonce))).collect();
    assert_eq!(chain.mine(&sent).await.len(), 64);
    assert!(typed::<U256>(&chain.block("latest").await["size"]) <= U256::from(8 << 20));
}

#[tokio::test]
async fn a_rejected_transaction_costs_only_its_sender_a_place() {
    // Logs its input as a topic, which here makes a deposit event without data.
    let deposits = (eip6110::MAINNET_DEPOSIT_CONTRACT_ADDRESS, contract(REGISTER_CODE));
    let mut chain = Fixture::of(genesis().extend_accounts([deposits.clone()])).await;
    let event = keccak256("DepositEvent(bytes,bytes,bytes,bytes,bytes)");
    let penniless = Wallet::seeded(1);
    let rejected = [
        penniless.tx(transfer(0)),
        penniless.tx(transfer(1)),
        wallet(1).tx(invoke(0, deposits.0, event)),
    ];
    let mut best = chain.best(&rejected).await;
    assert_eq!(chain.chain.seal(&mut best, NOW, Seal::IfNotEmpty).unwrap(), None);

    let good = wallet(0).tx(TxEip1559 { max_priority_fee_per_gas: 1, ..transfer(0) });
    assert_eq!(
        chain.mine(&[&rejected[..], std::slice::from_ref(&good)].concat()).await,
        [good.hash()]
    );
    assert_eq!(chain.account(wallet(1).address()).await.nonce, 0);
}

#[tokio::test]
async fn system_contracts_run_around_each_block() {
    let mut chain = Fixture::new().await;
    let (parent, request) = (chain.head.hash, [7; 56]);
    let withdrawal = invoke(0, WITHDRAWAL_REQUEST_PREDEPLOY_ADDRESS, request);
    chain.mine(&[wallet(0).tx(TxEip1559 { value: U256::ONE, ..withdrawal })]).await;

    let history = json!([{"to": eip2935::HISTORY_STORAGE_ADDRESS, "input": word(0)}]);
    assert_eq!(chain.ask("eth_call", history).await, json!(parent));
    // The contract turns the amount to little-endian, which leaves these bytes as they are.
    let expected = [&[1], wallet(0).address().as_slice(), &request].concat();
    let expected = Requests::new(vec![expected.into()]).requests_hash();
    assert_eq!(chain.block("latest").await["requestsHash"], json!(expected));
}

#[tokio::test]
async fn timestamps_rise_whatever_the_clock_says() {
    let mut chain = Fixture::of(Genesis { timestamp: NOW + 100, ..genesis() }).await;
    for (now, expected) in [(NOW, NOW + 101), (NOW + 200, NOW + 200), (NOW + 200, NOW + 201)] {
        chain.now = now;
        chain.mine(&[]).await;
        assert_eq!(chain.head.timestamp, expected);
    }
}

#[tokio::test]
async fn amsterdam_charges_for_state_apart_from_execution() {
    let mut genesis = genesis();
    genesis.config.amsterdam_time = Some(0);
    let mut chain = Fixture::of(genesis).await;
    let empty_list = chain.block("latest").await["blockAccessListHash"].take();

    // It returns 24,000 zero bytes as the contract's code.
    let code = hex!("615dc05ff3");
    let request = json!([{"from": wallet(0).address(), "input": Bytes::from(code)}]);
    let gas_limit: u64 = typed::<U256>(&chain.ask("eth_estimateGas", request).await).to();
    assert!((36_000_000..40_000_000).contains(&gas_limit), "{gas_limit}");
    let deployment = wallet(0).tx(TxEip1559 { gas_limit, ..invoke(0, TxKind::Create, code) });
    let call = wallet(0).tx(TxEip1559 { gas_limit: 15_000, ..invoke(1, RECIPIENT, []) });
    let too_much_state = wallet(0).tx(TxEip1559 { gas_limit, ..invoke(2, TxKind::Create, code) });
    let sent = [deployment.clone(), call.clone(), too_much_state];
    assert_eq!(chain.mine(&sent).await, [deployment.hash(), call.hash()]);

    let deployed: TransactionReceipt = typed(&chain.receipt(&deployment).await);
    let called: TransactionReceipt = typed(&chain.receipt(&call).await);
    assert!(deployed.status() && called.status());
    assert_eq!(called.inner.cumulative_gas_used(), deployed.gas_used + 15_000);
    let block: Block = typed(&chain.block("latest").await);
    assert_eq!(block.header.gas_used, (24_000 + 120) * 1530);
    assert_eq!((block.header.hash_slow(), block.header.slot_number), (block.header.hash, Some(1)));
    assert_ne!(json!(block.header.block_access_list_hash), empty_list);
}
