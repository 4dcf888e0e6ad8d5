//! The command line, as a client of a running service and on a data folder at rest.

use std::fs::{self, File};
use std::process::Stdio;

use alloy_consensus::TxLegacy;
use alloy_primitives::{Address, TxHash};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::harness::*;

fn lines(raws: &[Raw]) -> String {
    raws.iter().map(|raw| format!("{}\n", raw.bytes)).collect()
}

#[tokio::test]
async fn commands_speak_to_people_and_to_programs_with_exit_codes_that_tell() {
    let daemon = Daemon::start(&["--admin.port=0"]).await;
    let raw = sign(&funded(0), transfer(2));
    let (hash, unknown) = (raw.hash.to_string(), TxHash::ZERO.to_string());
    for (arguments, code, words) in [
        (["send", &raw.bytes.to_string()], 0, hash.as_str()),
        (["send", &raw.bytes.to_string()], 0, &hash),
        (["send", "0x02"], 1, "argument 1: typed transaction too short"),
        (["status", "--json"], 0, r#""queued":"0x1""#),
        (["tx", &hash], 0, "queued (nonce-gap): nonce 0 is missing"),
        (["tx", &format!(" \"{hash}\" ")], 0, "nonce 0 is missing"),
        (["tx", &unknown], 1, "unknown"),
        (["tx", "0x12"], 2, "invalid value"),
        (["account", &funded(0).address().to_string()], 0, "nonces 0 to 1"),
        (["remove", &hash], 1, "--admin.port"),
    ] {
        let ran = daemon.command(&arguments).await;
        assert!(
            ran.code == code && format!("{ran:?}").replace('\\', "").contains(words),
            "{ran:?}"
        );
    }
    let status = daemon.command(&["tx", &hash, "--json"]).await.stdout;
    assert_eq!(status.parse::<Value>().unwrap(), daemon.status(raw.hash).await);
    assert_eq!(
        daemon.admin().command(&["remove", &hash]).await.stdout,
        format!("removed {hash}\n")
    );
    assert_eq!(daemon.admin().command(&["remove", &hash]).await.code, 1);

    let client = Client::clone(&daemon);
    daemon.stop().await;
    assert_eq!(client.command(&["status"]).await.code, 3);
    assert!(run(&["completions", "bash"]).await.stdout.contains("--txpool.pricebump"));
}

#[tokio::test]
async fn send_reads_lines_as_editors_save_them_and_names_the_bad_one() {
    let daemon = Daemon::start(&[]).await;
    let raws = transfers(&funded(0), 0..3);
    let [first, second, third] = [0, 1, 2].map(|at| raws[at].bytes.to_string());
    let text = format!(
        "\u{feff}{first}\r\n\r\n {} \r\nnonsense\r\n{}",
        second.to_uppercase(),
        &third[2..]
    );
    let utf16: Vec<_> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [text.into_bytes(), utf16] {
        let input = File::open(daemon.setup.write("input", bytes)).unwrap();
        let ran = finish(txpoold().args(["send", "--url", &daemon.url]).stdin(input)).await;
        assert_eq!(
            ran.stdout,
            raws.iter().map(|raw| format!("{}\n", raw.hash)).collect::<String>()
        );
        assert!(ran.code == 1 && ran.stderr.starts_with("line 4: not a transaction"), "{ran:?}");
    }
}

#[tokio::test]
async fn watch_prints_the_events_that_it_was_asked_for() {
    let daemon = Daemon::start(&[]).await;
    let mut command = txpoold();
    command.args(["watch", "--states=mined", "--url", &daemon.url]);
    let mut watch = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut notes = BufReader::new(watch.stderr.take().unwrap()).lines();
    patiently("the subscription", notes.next_line()).await.unwrap();
    let raw = sign(&funded(0), transfer(0));
    daemon.send(&raw).await;
    daemon.mine().await;

    let mut events = BufReader::new(watch.stdout.take().unwrap()).lines();
    let expected = format!("{}  {:#x}  nonce 0  mined in block 1", raw.hash, funded(0).address());
    assert_eq!(patiently("an event", events.next_line()).await.unwrap(), Some(expected));
    daemon.stop().await;
    assert_eq!(patiently("its end", watch.wait()).await.unwrap().code(), Some(3));
}

#[tokio::test]
async fn the_locals_move_by_export_and_import_whether_running_or_at_rest() {
    let locals = format!("--txpool.locals={},{}", funded(0).address(), funded(1).address());
    let daemon =
        Daemon::start(&["--txpool.nolocals", &locals, "--rpc.batch-response-max-size=1KB"]).await;
    let mut raws = vec![sign_with(&funded(1), transfer(0), &CELL_PROOFS)];
    raws.extend(transfers(&funded(0), 1..20));
    daemon.send_all(&raws).await;
    daemon.send(&sign(&funded(2), transfer(0))).await;
    assert!(daemon.command(&["export"]).await.stdout == lines(&raws));

    let (source, target) = (daemon.stop().await, Setup::new());
    let [file, from, to] = [source.path("export"), source.datadir(), target.datadir()];
    let [file, from, to] = [&file, &from, &to].map(|path| path.to_str().unwrap());
    assert_eq!(run(&["export", file, "--datadir", to]).await.code, 1);
    assert_eq!(run(&["export", file, "--datadir", from]).await.code, 0);
    assert!(fs::read_to_string(file).unwrap() == lines(&raws));
    let imported = run(&["import", file, "--datadir", to]).await.stdout;
    assert_eq!(imported, "20 imported, 0 already known, 0 with a used nonce, 0 refused\n");

    let daemon = target.start().await;
    assert_eq!(daemon.pooled().await, raws.iter().map(|raw| raw.hash).collect());
    daemon.mine().await;
    let again = daemon.command(&["import", file]).await.stdout;
    assert_eq!(again, "0 imported, 19 already known, 1 with a used nonce, 0 refused\n");
}

#[tokio::test]
async fn import_reads_geths_journal_up_to_where_it_is_cut() {
    let daemon = Daemon::start(&[]).await;
    let to = Address::ZERO.into();
    let legacy = TxLegacy {
        chain_id: Some(1337),
        gas_price: GWEI,
        gas_limit: 21_000,
        to,
        ..TxLegacy::default()
    };
    let raws =
        [sign(&funded(0), transfer(1)), sign(&funded(0), legacy), sign(&funded(0), transfer(2))];
    let journal: Vec<_> = raws.iter().flat_map(|raw| alloy_rlp::encode(&raw.signed)).collect();
    let path = daemon.setup.write("transactions.rlp", &journal[..journal.len() - 1]);

    let ran = daemon.command(&["import", &path, "--json"]).await;
    let totals = json!({ "imported": 2, "known": 0, "nonceUsed": 0, "refused": 1 });
    assert_eq!((ran.code, ran.stdout.parse().ok()), (1, Some(totals)));
    assert!(ran.stderr.starts_with("record 3: the file is cut"), "{ran:?}");
    assert_eq!(daemon.pooled().await, [raws[0].hash, raws[1].hash].into());
}
