//! The benchmark as it is run, with its own floor for a server.

#![cfg(target_os = "linux")]

use std::process::{Command, Output};

use serde_json::Value;

const BENCH: &str = env!("CARGO_BIN_EXE_pool-bench");

fn compare(servers: &[&str], more: &[&str]) -> Output {
    let small = ["compare", "--rounds=1", "--transactions=150", "--samples=5", "--connections=4"];
    let servers = servers.iter().flat_map(|server| ["--server", server]);
    Command::new(BENCH).args(small).args(servers).args(more).output().unwrap()
}

#[test]
fn compares_servers_on_the_rows_that_they_offer() {
    let json = tempfile::NamedTempFile::new().unwrap();
    let [a, b] = ["a", "b"].map(|name| format!("{name}='{BENCH}' floor --port {{port}}"));
    let more = ["--rows=batches,content,singles", "--json", json.path().to_str().unwrap()];
    let output = compare(&[&a, &b], &more);
    assert!(output.status.success(), "{output:?}");

    let results: Value = serde_json::from_reader(json).unwrap();
    let rows = results["rows"].as_array().unwrap();
    assert_eq!(
        rows.iter().map(|row| &row["name"]).collect::<Vec<_>>(),
        [
            "Sends in batches of 100",
            "Sends in batches of 100: server CPU each",
            "Single sends on 4 connections",
            "Single sends on 4 connections: server CPU each",
        ]
    );
    assert!(rows[0]["results"][1]["ratio"].as_f64().unwrap() > 0.0);
}

#[test]
fn a_server_that_does_not_start_fails_the_run_with_its_own_words() {
    let server = format!("broken='{BENCH}' floor --port {{port}} --no-such-flag");
    let output = compare(&[&server], &["--rows=batches"]);
    assert!(!output.status.success());
    assert!(String::from_utf8_lossy(&output.stdout).contains("'--no-such-flag'"), "{output:?}");
}

#[test]
fn both_libraries_recover_every_signer() {
    let output = Command::new(BENCH).args(["recovery", "--signatures=5"]).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    assert!(String::from_utf8_lossy(&output.stdout).contains("| libsecp256k1 vs k256 |"));
}

#[test]
fn a_node_is_measured_beside_the_server_in_front_of_it() {
    let node = format!("node='{BENCH}' floor --port {{port}}");
    let server = format!("front=env UPSTREAM={{upstreams}} '{BENCH}' floor --port {{port}}");
    let output = compare(&[&server], &["--rows=wallet", "--node", &node]);
    assert!(output.status.success(), "{output:?}");
    assert!(String::from_utf8_lossy(&output.stdout).contains("| front | node | front vs node |"));

    let output = compare(&[&node], &["--rows=relay"]);
    assert!(String::from_utf8_lossy(&output.stderr).contains("row relay needs compare --node"));
}
