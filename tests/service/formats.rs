//! Data folders that earlier versions wrote open whole.

use std::path::Path;

use serde_json::{Value, json};
use tokio::process::Command;

use crate::harness::*;

/// Mined, replaced, its replacement, behind a gap, with a blob, and a remote.
fn transactions() -> [Raw; 6] {
    let [mined, replaced, gapped] = [0, 1, 5].map(|nonce| sign(&funded(0), transfer(nonce)));
    let blob = sign_with(&funded(1), transfer(0), &CELL_PROOFS);
    [mined, replaced, sign(&funded(0), priced(1, 110)), gapped, blob, sign(&funded(2), transfer(0))]
}

fn setup() -> Setup {
    let locals = format!("--txpool.locals={},{}", funded(0).address(), funded(1).address());
    Setup::new().flags(&["--txpool.nolocals", &locals])
}

/// What the folder holds, but for what depends on when it was written.
async fn view(setup: &Setup, raws: &[Raw]) -> Vec<Value> {
    let daemon = setup.start().await;
    let mut view = vec![
        daemon.call("txpool_content", [(); 0]).await,
        daemon.call("eth_getBalance", (funded(0).address(), "latest")).await,
        daemon.call("eth_getTransactionReceipt", [raws[0].hash]).await["gasUsed"].take(),
    ];
    for raw in raws {
        view.push(json!(daemon.state(raw.hash).await));
        view.push(daemon.call("eth_getRawTransactionByHash", [raw.hash]).await);
    }
    view
}

async fn tar(mode: &str, archive: &Path, setup: &Setup) {
    let mut tar = Command::new("tar");
    let ran = finish(tar.arg(mode).arg(archive).arg("-C").arg(setup.path("")).arg("data")).await;
    assert_eq!(ran.code, 0, "{ran:?}");
}

#[tokio::test]
async fn a_folder_of_each_format_reads_like_one_written_now() {
    let (daemon, raws) = (setup().start().await, transactions());
    daemon.send(&raws[0]).await;
    daemon.mine().await;
    daemon.send_all(&raws[1..]).await;
    let current = daemon.stop().await;
    // The fixture to add when the format changes.
    tar("-czf", &Path::new(env!("CARGO_TARGET_TMPDIR")).join("format.tar.gz"), &current).await;
    let expected = view(&current, &raws).await;

    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures");
    let archives: Vec<_> = fixtures.read_dir().unwrap().map(|it| it.unwrap().path()).collect();
    assert!(!archives.is_empty());
    for archive in archives {
        let old = setup();
        tar("-xzf", &archive, &old).await;
        for (found, expected) in view(&old, &raws).await.iter().zip(&expected) {
            assert_eq!(found, expected, "{archive:?}");
        }
    }
}
