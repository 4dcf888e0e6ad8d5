//! Blob and set-code transactions, and a fork that comes while the service runs.

use alloy_consensus::TxEip1559;
use alloy_primitives::Address;
use serde_json::json;

use crate::harness::*;

fn sidecar_files(daemon: &Daemon) -> usize {
    std::fs::read_dir(daemon.setup.datadir().join("sidecars")).unwrap().count()
}

#[tokio::test]
async fn a_blob_transaction_survives_a_kill_whole_and_is_mined() {
    let daemon = Daemon::start(&[]).await;
    let current = sign_with(&funded(0), transfer(0), &CELL_PROOFS);
    let outdated = sign_with(&funded(0), transfer(1), &BLOB_PROOF);
    daemon.send_all(&[current.clone(), outdated.clone()]).await;

    let daemon = daemon.kill().await.start().await;
    let converted = sign_with(&funded(0), transfer(1), &CELL_PROOFS);
    for raw in [&current, &converted] {
        assert!(daemon.call("eth_getRawTransactionByHash", [raw.hash]).await == json!(raw.bytes));
    }
    assert_eq!(daemon.pooled().await, [current.hash, outdated.hash].into());
    daemon.mine().await;
    assert_eq!(
        daemon.call("eth_getTransactionReceipt", [current.hash]).await["blobGasUsed"],
        "0x20000"
    );
    until("final sidecars to be deleted", async || sidecar_files(&daemon) == 0).await;
}

#[tokio::test]
async fn a_blob_that_is_changed_missing_unpaid_or_over_the_cap_is_refused() {
    let daemon = Daemon::start(&["--blobpool.datacap=128KiB"]).await;
    let reason = async |raw: &Raw| daemon.try_send(raw).await.unwrap_err().data["reason"].take();
    for sidecar in [&*CELL_PROOFS, &*BLOB_PROOF] {
        let mut raw = sign_with(&funded(0), transfer(0), sidecar);
        let mut bytes = raw.bytes.to_vec();
        bytes[50_000] ^= 1;
        raw.bytes = bytes.into();
        assert_eq!(reason(&raw).await, "invalid-proof");
        assert_eq!(reason(&raw.signed.into()).await, "missing-sidecar");
    }
    let unpaid = sign_with(&Wallet::seeded(1), transfer(0), &CELL_PROOFS);
    assert_eq!((reason(&unpaid).await, sidecar_files(&daemon)), ("insufficient-funds".into(), 0));

    daemon.send(&sign_with(&funded(0), transfer(0), &CELL_PROOFS)).await;
    assert_eq!(reason(&sign_with(&funded(1), transfer(0), &CELL_PROOFS)).await, "pool-full");
}

#[tokio::test]
async fn a_reorged_blob_transaction_is_relayed_whole_in_the_form_in_force() {
    let chain = mock_chain();
    let node = MockNode::start(&chain).await;
    // Only a known schedule says which form is in force.
    let (setup, mut genesis) = (Setup::new(), embedded_chain::dev_genesis());
    genesis.config.osaka_time = None;
    let path = setup.write("genesis.json", serde_json::to_vec(&genesis).unwrap());
    let daemon = setup.flags(&["--genesis", &path]).behind(&node).start().await;
    daemon.send(&sign_with(&funded(0), transfer(0), &CELL_PROOFS)).await;
    let raw = sign_with(&funded(0), transfer(0), &BLOB_PROOF);
    until("the first submission", async || submissions(&node, &raw) == 1).await;
    chain.mine(&block_of(&[&raw]));
    daemon.reaches(&raw, "mined").await;

    let daemon = daemon.stop().await.start().await;
    chain.reorg(1, &[vec![], vec![]]);
    daemon.reaches(&raw, "pending").await;
    until("another submission", async || submissions(&node, &raw) > 1).await;
}

#[tokio::test]
async fn an_authorization_in_anothers_transaction_moves_the_authoritys_nonce() {
    let (daemon, sponsor, authority) = (Daemon::start(&[]).await, funded(0), funded(1));
    let authorization = authority.authorize(Address::repeat_byte(1), 0);
    let sponsored = sign(&sponsor, set_code(priced(0, 200), vec![authorization]));
    let own = [0, 1, 3].map(|nonce| sign(&authority, transfer(nonce)));
    daemon.send_all(&own).await;
    daemon.send(&sponsored).await;
    daemon.mine().await;

    assert_eq!(daemon.status(own[0].hash).await["reason"], "nonce-used");
    daemon.mine().await;
    assert_eq!(daemon.state(own[1].hash).await, "mined");
    assert_eq!(daemon.call("txpool_accountStatus", [authority.address()]).await["delegated"], true);
    daemon.send_all(&[2, 4].map(|nonce| sign(&authority, transfer(nonce)))).await;
    assert_eq!(daemon.counts().await, (3, 0));
}

#[tokio::test]
async fn a_fork_that_comes_while_it_runs_gives_each_casualty_a_reason() {
    let mut genesis = embedded_chain::dev_genesis();
    genesis.config.osaka_time = Some(genesis.timestamp + 1);
    let setup = Setup::new();
    let path = setup.write("genesis.json", serde_json::to_vec(&genesis).unwrap());
    let local = funded(0).address().to_string();
    let flags = ["--genesis", &path, "--txpool.nolocals", "--txpool.locals", &local];
    let daemon = setup.flags(&flags).start().await;
    let large = TxEip1559 { gas_limit: 20_000_000, ..transfer(0) };
    let raws = [0, 1].map(|index| sign(&funded(index), large.clone()));
    daemon.send_all(&raws).await;

    daemon.mine().await;
    for (raw, state) in raws.iter().zip(["queued", "dropped"]) {
        let status = daemon.status(raw.hash).await;
        assert_eq!(
            (&status["state"], &status["reason"]),
            (&json!(state), &json!("exceeds-gas-cap"))
        );
    }
}
