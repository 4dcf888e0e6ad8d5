//! A start on a disk that is already full.

use std::fs;

use fastrand::Rng;

use crate::disk::{Condition, files_in};
use crate::harness::*;

/// Runs it once to pool `raw`, kills it, and fills its disk.
async fn killed_and_full(setup: Setup, raw: &Raw) -> Setup {
    let daemon = setup.on_faulty_disk().start().await;
    daemon.send(raw).await;
    let setup = daemon.kill().await;
    setup.keep_power();
    setup.set_disk(Condition::Full);
    setup
}

#[tokio::test]
async fn the_locals_can_be_exported_and_no_copy_is_left_behind() {
    let (setup, raw) = (Setup::new(), sign(&funded(0), transfer(0)));
    let temporary = setup.path("temporary");
    fs::create_dir(&temporary).unwrap();
    let setup = killed_and_full(setup, &raw).await;

    let mut export = txpoold();
    let command = setup.command();
    let variables = command.as_std().get_envs().map(|(name, value)| (name, value.unwrap()));
    export.envs(variables).env("TMPDIR", &temporary);
    export.arg("export").arg(setup.path("export")).arg("--datadir").arg(setup.datadir());
    let ran = finish(&mut export).await;
    assert_eq!(ran.code, 0, "{ran:?}");
    assert_eq!(fs::read_to_string(setup.path("export")).unwrap(), format!("{}\n", raw.bytes));
    assert_eq!(fs::read_dir(temporary).unwrap().count(), 0);
}

#[tokio::test]
async fn a_first_start_names_the_cause_and_leaves_a_folder_that_opens_later() {
    let setup = Setup::new().on_faulty_disk();
    setup.write("switch", [Condition::Full as u8]);
    let (code, said) = setup.refusal().await;
    assert!(code == 1 && said.contains("No space left"), "{said}");
    setup.set_disk(Condition::Sound);
    setup.start().await.send(&sign(&funded(0), transfer(0))).await;
}

#[tokio::test]
async fn a_snapshot_that_an_earlier_start_could_not_finish_is_not_taken_for_damage() {
    let daemon = Daemon::start(&[]).await;
    daemon.send(&sign(&funded(0), transfer(0))).await;
    let setup = daemon.kill().await;
    for store in ["pool", "chain"] {
        setup.write(&format!("data/{store}/snap.0000000000100000.generating"), "");
    }
    assert_eq!(setup.start().await.counts().await, (1, 0));
}

#[tokio::test]
async fn it_serves_reads_and_relays_refuses_sends_and_recovers() {
    let chain = mock_chain();
    let node = MockNode::start(&chain).await;
    let [kept, refused] = [0, 1].map(|nonce| sign(&funded(0), transfer(nonce)));
    // With no --datadir, the note of the upstream's chain is on the full disk too.
    let setup = Setup::new().behind(&node).in_default_folder();
    let setup = killed_and_full(setup, &kept).await;
    node.take_received();

    let daemon = setup.start().await;
    assert_eq!(daemon.try_send(&refused).await.unwrap_err().data["reason"], "journal-down");
    assert_eq!((daemon.is_ready().await, daemon.pooled().await), (false, [kept.hash].into()));
    until("the relay", async || node.received().contains(&kept.bytes)).await;
    let notes = files_in(&setup.datadir().join("txpoold/upstreams"));
    assert_eq!(fs::read_to_string(&notes[0]).unwrap(), pool_core::testing::CHAIN_ID.to_string());

    setup.set_disk(Condition::Sound);
    daemon.ready().await;
    daemon.send(&refused).await;
    daemon.kill().await.cut_power(&mut Rng::with_seed(1));
    assert_eq!(setup.start().await.pooled().await, [kept.hash, refused.hash].into());
}

#[tokio::test]
async fn the_embedded_chain_is_read_and_seals_again_once_there_is_room() {
    let [mined, kept, refused] = [0, 1, 2].map(|nonce| sign(&funded(0), transfer(nonce)));
    let daemon = Daemon::start(&[]).await;
    daemon.send(&mined).await;
    daemon.mine().await;
    let setup = killed_and_full(daemon.stop().await, &kept).await;

    let daemon = setup.start().await;
    assert_eq!(daemon.try_send(&refused).await.unwrap_err().data["reason"], "journal-down");
    assert_eq!(daemon.call("eth_getTransactionReceipt", [mined.hash]).await["blockNumber"], "0x1");
    assert_eq!(daemon.pooled().await, [kept.hash].into());

    setup.set_disk(Condition::Sound);
    daemon.ready().await;
    daemon.send(&refused).await;
    daemon.mine().await;
    daemon.kill().await.cut_power(&mut Rng::with_seed(1));
    let receipt = setup.start().await.call("eth_getTransactionReceipt", [refused.hash]).await;
    assert_eq!(receipt["blockNumber"], "0x2");
}
