//! Flags, variables and the config file, and the starts that are refused.

use std::collections::BTreeSet;

use crate::harness::*;

#[tokio::test]
async fn a_flag_outranks_a_variable_and_that_the_file_which_config_prints_again() {
    let setup = Setup::new();
    let text = "\u{feff}# tuned\r\n[txpool]\r\npricebump = 1\r\naccountslots = 0x2\r\nLifetime = 90\r\n\
                globalqueue = 3\r\nnolocals = true\r\n[http]\r\nvhosts = ['a.example', 'b.example']\r\n";
    let path = setup.write("txpoold.toml", text);
    let mut command = txpoold();
    command.args(["config", "--config", &path, "--txpool.pricebump=11"]);
    command.envs([("TXPOOLD_TXPOOL_PRICEBUMP", "12"), ("TXPOOLD_TXPOOL_GLOBALQUEUE", "13")]);
    let printed = finish(&mut command).await.stdout;
    for line in [
        "txpool.pricebump = 11",
        "txpool.globalqueue = 13",
        "txpool.accountslots = 2",
        "txpool.lifetime = 90",
        "txpool.nolocals = true",
        r#"http.vhosts = ["a.example", "b.example"]"#,
    ] {
        assert!(printed.lines().any(|printed| printed == line), "{line} is not in\n{printed}");
    }
    let path = setup.write("printed.toml", &printed);
    assert_eq!(run(&["config", "--config", &path]).await.stdout, printed);
}

#[tokio::test]
async fn a_setting_that_is_wrong_or_unsafe_is_refused_by_name() {
    let folder = Setup::new();
    let misspelt = folder.write("txpoold.toml", "[txpool]\npricebumb = 1");
    for (flags, words) in [
        (&["--txpool.pricebump=0"][..], "--txpool.pricebump must be above zero"),
        (&["--txpool.lifetime=soon"], "--txpool.lifetime"),
        (&["--mirror"], "--mirror needs --upstream"),
        (&["--upstream=node.example/secret"], "--upstream number 1 is not a URL"),
        (&["--config", &misspelt], "`txpool.pricebumb` is not a setting"),
        (&["--http.addr=0.0.0.0"], "the keys of the development accounts are public"),
        (&["--http.addr=0.0.0.0", "--upstream=http://127.0.0.1:1"], "Add --txpool.nolocals"),
    ] {
        let (code, said) = Setup::new().flags(flags).refusal().await;
        assert!(code == 2 && said.contains(words) && !said.contains("secret"), "{said}");
    }
}

#[tokio::test]
async fn the_manual_lists_each_flag_with_the_default_that_help_gives() {
    let help = run(&["config", "-h"]).await.stdout;
    let entries = help.split("\n      --").skip(1).map(|entry| {
        let flag = entry.split([' ', '[', '\n']).next().unwrap();
        let default =
            entry.rsplit_once("] [default: ").and_then(|(_, rest)| rest.split(']').next());
        (flag, default)
    });
    let rows = include_str!("../../docs/configuration.md").lines().filter_map(|row| {
        let mut cells = row.strip_prefix("| `--")?.split('|').map(str::trim);
        let flag = cells.next()?.split([' ', '`']).next()?;
        Some((flag, cells.next()?.strip_prefix('`').and_then(|cell| cell.strip_suffix('`'))))
    });
    let (flags, documented): (BTreeSet<_>, BTreeSet<_>) = (entries.collect(), rows.collect());
    assert!(flags.len() > 40);
    assert_eq!(Vec::from_iter(flags.symmetric_difference(&documented)), [&("", None); 0]);
}

#[tokio::test]
async fn a_refused_genesis_does_not_claim_the_data_folder() {
    let setup = Setup::new();
    let genesis = embedded_chain::dev_genesis().with_gas_limit(1);
    let path = setup.write("genesis.json", serde_json::to_vec(&genesis).unwrap());
    assert!(setup.clone().flags(&["--genesis", &path]).refusal().await.1.contains("gasLimit"));
    setup.start().await.ready().await;
}

#[tokio::test]
async fn logs_can_be_json() {
    let log = Daemon::start(&["--log.format=json"]).await.stop().await.log();
    let last: serde_json::Value = log.lines().last().unwrap().parse().unwrap();
    assert_eq!((&last["level"], &last["message"]), (&"INFO".into(), &"stopped".into()));
}

#[tokio::test]
async fn the_version_names_the_features_built_in() {
    let features = if cfg!(feature = "cluster") { "cluster" } else { "none" };
    let expected = format!("txpoold {} (features: {features})\n", env!("CARGO_PKG_VERSION"));
    assert_eq!(run(&["--version"]).await.stdout, expected);
}
