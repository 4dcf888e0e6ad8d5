//! A start on a disk that is already full.

use std::fs;

use crate::disk::Condition;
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
