//! A data folder that is full, damaged, in use, or someone else's.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use alloy_consensus::TxEip1559;
use fastrand::Rng;
use state_adapter::ChainId;
use storage::Disk;

use crate::disk::{Condition, files_in};
use crate::harness::*;

fn contents(setup: &Setup) -> Vec<(PathBuf, Vec<u8>)> {
    files_in(&setup.datadir())
        .into_iter()
        .map(|path| (path.clone(), fs::read(path).unwrap()))
        .collect()
}

#[tokio::test]
async fn a_failing_disk_refuses_sends_keeps_reads_and_the_relay_going_and_recovers() {
    for condition in [Condition::Full, Condition::FailingSyncs] {
        let chain = mock_chain();
        let node = MockNode::start(&chain).await;
        let daemon = Setup::new().on_faulty_disk().behind(&node).start().await;
        let [kept, doubtful, refused] = [0, 1, 2].map(|nonce| sign(&funded(0), transfer(nonce)));
        daemon.send(&kept).await;
        until("the first submission", async || submissions(&node, &kept) == 1).await;

        daemon.setup.set_disk(condition);
        assert_eq!(daemon.try_send(&doubtful).await.unwrap_err().data["reason"], "outcome-unknown");
        assert_eq!(daemon.try_send(&refused).await.unwrap_err().data["reason"], "journal-down");
        assert_eq!(
            (daemon.is_ready().await, daemon.state(kept.hash).await),
            (false, "pending".into())
        );
        node.set(|faults| faults.down = true);
        daemon.loses_node(0).await;
        node.set(|faults| faults.down = false);
        until("another submission", async || submissions(&node, &kept) > 1).await;
        assert_eq!(submissions(&node, &doubtful), 0);

        daemon.setup.set_disk(Condition::Sound);
        daemon.ready().await;
        daemon.send(&refused).await;
        let setup = daemon.kill().await;
        setup.cut_power(&mut Rng::with_seed(1));
        let daemon = setup.start().await;
        assert_eq!(daemon.counts().await, (3, 0));
        let feed = daemon.call("txpool_events", [(); 0]).await;
        assert_eq!(feed["events"].as_array().unwrap().len(), 3, "a retry is stored once");
    }
}

#[tokio::test]
async fn the_embedded_chain_seals_again_once_there_is_space() {
    let daemon = Setup::new().on_faulty_disk().start().await;
    let raw = sign(&funded(0), transfer(0));
    daemon.send(&raw).await;
    daemon.setup.set_disk(Condition::Full);
    assert!(daemon.try_call("evm_mine", [(); 0]).await.is_err());
    daemon.setup.set_disk(Condition::Sound);
    daemon.mine().await;
    assert_eq!(daemon.kill().await.start().await.state(raw.hash).await, "mined");
}

#[tokio::test]
async fn a_damaged_store_opens_whole_or_is_refused_and_left_as_it_was() {
    let daemon = Daemon::start(&[]).await;
    let large =
        |nonce| TxEip1559 { gas_limit: 900_000, input: [1; 20_000].into(), ..transfer(nonce) };
    let raws: Vec<_> = (0..30).map(|nonce| sign(&funded(0), large(nonce))).collect();
    let (last, earlier) = raws.split_last().unwrap();
    for raw in earlier {
        daemon.send(raw).await;
    }
    let hashes: BTreeSet<_> = raws.iter().map(|raw| raw.hash).collect();
    let daemon = daemon.stop().await.start().await;
    // It stays in the open group.
    daemon.send(last).await;
    let setup = daemon.kill().await;
    let (sound, mut rng, mut refusals) = (contents(&setup), Rng::with_seed(1), 0);
    let store = setup.datadir().join("pool");
    let journal =
        sound.iter().filter(|(path, bytes)| path.starts_with(&store) && !bytes.is_empty());
    for ((path, bytes), damage) in journal.flat_map(|file| (0..8).map(move |damage| (file, damage)))
    {
        fs::remove_dir_all(setup.datadir()).unwrap();
        for (path, bytes) in &sound {
            fs::create_dir_all(path.parent().unwrap())
                .and_then(|()| fs::write(path, bytes))
                .unwrap();
        }
        let (mut bytes, at) = (bytes.clone(), rng.usize(..bytes.len().min(700_000)));
        match damage {
            0 => bytes.clear(),
            1 => bytes.truncate(at),
            2 => rng.fill(&mut bytes),
            3 => bytes[..=at].fill(0),
            _ => bytes[at] ^= 1 << rng.u8(..8),
        }
        fs::write(path, bytes).unwrap();
        let damaged = contents(&setup);
        match setup.try_start().await {
            Some(daemon) => assert_eq!(daemon.pooled().await, hashes, "{path:?} {damage}"),
            None => {
                let said = setup.log().lines().last().unwrap().to_owned();
                assert!(said.contains("is damaged"), "{path:?} {damage}: {said}");
                assert!(contents(&setup) == damaged, "{path:?} {damage}: {said}");
                refusals += 1;
            }
        }
    }
    assert!(refusals >= 8);
}

#[tokio::test]
async fn a_folder_in_use_of_another_chain_or_of_a_newer_format_is_refused_by_name() {
    let daemon = Daemon::start(&[]).await;
    assert!(daemon.setup.refusal().await.1.contains("in use by another process"));
    let other = daemon.stop().await.funding([Wallet::seeded(1).address()]);
    assert!(other.refusal().await.1.contains("belongs to chain 1337 with genesis"));

    let newer = Setup::new();
    let chain = ChainId { id: 1337, genesis: None };
    Disk::open(&newer.datadir().join("pool")).unwrap().claim(99, &chain, ChainId::matches).unwrap();
    assert!(newer.refusal().await.1.contains("has format 99"));
}
