//! What cannot be forgotten yet is bounded by refusals, and a refusal costs little.

use pool_core::testing::Wallet;
use serde_json::json;

use crate::harness::*;

#[tokio::test]
async fn a_sender_over_its_versions_is_refused_and_not_forgotten_and_can_still_bump_its_first_nonce()
 {
    let (daemon, wallet) =
        (Daemon::start(&["--txpool.localcap=256KiB", "--txpool.history=1"]).await, funded(0));
    let first = sign(&wallet, transfer(0));
    daemon.send(&first).await;
    let (mut accepted, mut refusal) = (Vec::new(), None);
    for (percent, nonce) in
        (0..20).flat_map(|round| (2..22).map(move |nonce| (100 << round, nonce)))
    {
        let raw = sign(&wallet, priced(nonce, percent));
        match daemon.try_send(&raw).await {
            Ok(_) => accepted.push(raw),
            Err(error) => _ = refusal.get_or_insert(error),
        }
    }
    assert!(refusal.unwrap().message.contains("too many replaced versions"));
    // A quarter of the cap at 512 bytes each, and the twenty that are pooled.
    assert_eq!(accepted.len(), 128 + 20);
    daemon.send(&sign(&wallet, priced(0, 110))).await;

    let daemon = daemon.kill().await.start().await;
    for raw in accepted.iter().chain([&first]) {
        assert_ne!(daemon.state(raw.hash).await, "unknown");
    }
}

#[tokio::test]
async fn while_finality_stalls_what_waits_for_it_is_measured_and_then_bounds_new_sends() {
    let (chain, wallet) = (mock_chain(), funded(0));
    chain.finalize(0);
    let node = MockNode::start(&chain).await;
    let daemon = Setup::new().behind(&node).flags(&["--txpool.unfinalcap=4KiB"]).start().await;
    let raws = transfers(&wallet, 0..12);
    daemon.send_all(&raws[..11]).await;
    chain.mine(&block_of(&Vec::from_iter(&raws[..10])));
    chain.mine_empty(2000);
    daemon.synced_with(&chain).await;
    assert_eq!(daemon.metric("txpool_unfinal").await, Some(10.0));
    assert!(daemon.try_send(&raws[11]).await.unwrap_err().message.contains("--txpool.unfinalcap"));
    daemon.send(&sign(&wallet, priced(10, 110))).await;

    chain.finalize(1);
    chain.mine_empty(1);
    until("finality", async || daemon.status(raws[0].hash).await["final"] == true).await;
    daemon.send(&raws[11]).await;
}

#[tokio::test]
async fn blobs_are_neither_verified_nor_stored_for_a_send_that_is_refused_anyway() {
    let daemon = Daemon::start(&[]).await;
    let mut forged = CELL_PROOFS.as_eip7594().unwrap().clone();
    forged.cell_proofs.swap(0, 1);
    forged.cell_proofs[2] = forged.commitments[0];
    let send = async |nonce| {
        daemon.try_send(&sign_with(&funded(0), transfer(nonce), &forged.clone().into())).await
    };
    let [next, gapped] = [send(0).await.unwrap_err(), send(5).await.unwrap_err()];
    assert_eq!([&next.data["reason"], &gapped.data["reason"]], ["invalid-proof", "nonce-too-high"]);
    assert_eq!(daemon.setup.datadir().join("sidecars").read_dir().unwrap().count(), 0);
}

#[tokio::test]
async fn unfunded_senders_are_read_once_a_head_and_pass_straight_after_a_top_up() {
    let chain = mock_chain();
    let node = MockNode::start(&chain).await;
    let daemon = Setup::new().behind(&node).start().await;
    let wallets: Vec<_> = (1..=50).map(Wallet::seeded).collect();
    let raws: Vec<_> = wallets.iter().map(|wallet| sign(wallet, transfer(0))).collect();
    let address = format!("{:x}", wallets[0].address());
    let reads = || {
        node.calls().iter().filter(|call| json!(call.params).to_string().contains(&address)).count()
    };
    let mut reads_after_each = Vec::new();
    for _ in 0..3 {
        let answers = daemon
            .batch(raws.iter().map(|raw| ("eth_sendRawTransaction", json!([raw.bytes]))))
            .await;
        assert!(
            answers
                .iter()
                .all(|it| it.as_ref().is_err_and(|it| it.data["reason"] == "insufficient-funds"))
        );
        reads_after_each.push(reads());
    }
    assert!(reads() > 0 && reads_after_each == [reads(); 3], "{reads_after_each:?}");

    chain.mine_empty(1);
    fund(&chain, &wallets[0], ETHER);
    daemon.send(&raws[0]).await;
}
