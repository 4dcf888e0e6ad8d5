//! A start that raises a folder's format is killed at any point, and the power fails.

use std::path::Path;
use std::process::Stdio;

use fastrand::Rng;
use serde_json::Value;
use tokio::process::Command;
use tokio::time::{Instant, sleep};

use crate::harness::*;

async fn old_folder() -> Setup {
    let locals = format!("--txpool.locals={},{}", funded(0).address(), funded(1).address());
    let setup = Setup::new().flags(&["--txpool.nolocals", &locals]);
    let archive =
        Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures/format-1.tar.gz");
    let ran =
        finish(Command::new("tar").arg("-xzf").arg(archive).arg("-C").arg(setup.path(""))).await;
    assert_eq!(ran.code, 0, "{ran:?}");
    setup.on_faulty_disk()
}

/// The pool, and the outcomes of the transaction that was mined and of the one that was replaced.
async fn view(daemon: &Daemon) -> (Value, [String; 2]) {
    let [mined, replaced] = [0, 1].map(|nonce| sign(&funded(0), transfer(nonce)).hash);
    (
        daemon.call("txpool_content", [(); 0]).await,
        [daemon.state(mined).await, daemon.state(replaced).await],
    )
}

#[tokio::test]
async fn a_kill_during_the_migration_loses_nothing() {
    let (setup, mut rng) = (old_folder().await, Rng::with_seed(setting("FAULT_SEED", 1)));
    let began = Instant::now();
    let daemon = setup.start().await;
    let (whole_start, expected) = (began.elapsed(), view(&daemon).await);
    assert_eq!(expected.1, ["mined", "replaced"]);

    for _ in 0..setting("FAULT_ROUNDS", 12) {
        let setup = old_folder().await;
        setup.write("undo", "");
        let mut child =
            setup.command().stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        sleep(whole_start.mul_f64(rng.f64())).await;
        child.kill().await.unwrap();
        setup.cut_power(&mut rng);
        assert_eq!(view(&setup.start().await).await, expected);
    }
}
