//! SIGHUP.

use std::cell::Cell;

use serde_json::json;

use super::{key, sha256};
use crate::harness::*;

fn with_config(text: &str) -> Setup {
    let setup = Setup::new();
    let path = setup.write("config.toml", text);
    setup.flags(&["--config", &path])
}

#[tokio::test]
async fn sockets_close_if_their_secret_is_revoked_or_their_role_lowered_and_no_others() {
    let names = ["kept", "rotated", "revoked", "lowered"];
    let keys = names.map(|name| key(name, "reader", "")).concat() + &key("raised", "wallet", "");
    let daemon = Setup::new().with_keys(keys).start().await;
    let mut sockets = Vec::new();
    for name in names {
        let mut socket = daemon.with_key(name).socket().await;
        socket.call("eth_subscribe", json!(["newPendingTransactions"])).await;
        sockets.push(socket);
    }
    let mut raised = daemon.with_key("raised").socket().await;

    let rotated = format!("[rotated]\nsha256 = ['{}']\nrole = 'reader'\n", sha256("next"));
    let keys =
        [key("kept", "reader", ""), key("lowered", "wallet", ""), key("raised", "reader", "")];
    daemon.setup.write("keys.toml", keys.concat() + &rotated);
    daemon.reload().await;
    for socket in &mut sockets[1..] {
        assert_eq!(socket.read().await, None);
    }
    let raw = sign(&funded(0), transfer(0));
    daemon.send(&raw).await;
    assert_eq!(sockets[0].notices(1).await, [json!(raw.hash)]);
    until("the role", async || raised.try_call("txpool_content", json!([])).await.is_ok()).await;
    for (name, role) in [("next", "reader"), ("rotated", "none"), ("lowered", "wallet")] {
        assert_eq!(daemon.with_key(name).role().await, role);
    }
}

#[tokio::test]
async fn upstreams_and_their_headers_change_with_no_call_lost() {
    let chain = mock_chain();
    let nodes = [MockNode::start(&chain).await, MockNode::start(&chain).await];
    let config = |index: usize| {
        let (url, token) = (nodes[index].http_url(), format!("Bearer token-{index}"));
        nodes[index].set(|faults| faults.authorization = Some(token.clone()));
        format!("upstream = '{url}'\n'upstream.header' = '127.0.0.1 Authorization: {token}'")
    };
    let (daemon, sent) = (with_config(&config(0)).start().await, Cell::new(0));
    daemon.ready().await;
    let (wallet, is_done) = (funded(0), Cell::new(false));
    let load = async {
        while !is_done.get() {
            daemon.send(&sign(&wallet, transfer(sent.get()))).await;
            daemon
                .call("eth_getBalance", json!([Wallet::seeded(sent.get() + 1).address(), "latest"]))
                .await;
            sent.set(sent.get() + 1);
        }
    };
    tokio::join!(load, async {
        for index in [1, 0, 1] {
            daemon.setup.write("config.toml", config(index));
            assert!(daemon.reload().await.contains("reloaded"));
            let goal = sent.get() + 5;
            until("more sends", async || sent.get() > goal).await;
        }
        is_done.set(true);
    });

    let last = sign(&wallet, transfer(sent.get()));
    daemon.send(&last).await;
    until("the relay", async || submissions(&nodes[1], &last) > 0).await;
    assert_eq!(submissions(&nodes[0], &last), 0);
    assert!(!daemon.setup.log().contains("token-"));
}

#[tokio::test]
async fn the_pools_settings_change_and_one_that_needs_a_restart_is_named() {
    let daemon = with_config("txpool.nolocals = true\nadmin.port = 0").start().await;
    let raws = [0, 1, 2].map(|index| sign(&funded(index), transfer(0)));
    daemon.send_all(&raws[..2]).await;

    let (local, limit) = (funded(0).address(), 1000 * GWEI);
    let pool = format!("nolocals = true\nlocals = ['{local}']\npricelimit = {limit}");
    let config = format!("admin.port = 0\n[txpool]\n{pool}\npricebump = 500");
    daemon.setup.write("config.toml", &config);
    let log = daemon.reload().await;
    assert_eq!(log.matches("needs a restart").count(), 1, "{log}");
    assert!(log.contains("--txpool.pricebump"), "{log}");
    assert_eq!(daemon.pooled().await, [raws[0].hash].into());
    daemon.send(&sign(&funded(0), priced(0, 110))).await;

    // A reload that leaves the limit as it is in the file does not undo an operator's.
    daemon.admin().call("admin_setPriceLimit", ["0x1"]).await;
    daemon.reload().await;
    daemon.send(&raws[2]).await;

    daemon.setup.write("config.toml", format!("log.level = 'error'\n{config}"));
    let before = daemon.setup.log().len();
    daemon.signal(rustix::process::Signal::HUP);
    let applied = r#"txpool_reloads_total{outcome="applied"}"#;
    until("the reload", async || daemon.metric(applied).await == Some(3.0)).await;
    assert_eq!(&daemon.stop().await.log()[before..], "");
}

#[tokio::test]
async fn a_bad_file_changes_nothing() {
    let node = MockNode::start(&mock_chain()).await;
    let foreign = MockNode::start(&MockChain::new(5)).await;
    let good = format!("upstream = '{}'\n", node.ws_url());
    let daemon = with_config(&good).with_keys(key("old", "reader", "")).start().await;
    daemon.ready().await;

    let (new_key, closed) = (key("new", "reader", ""), "auth.anonymous = 'none'\n");
    for (config, keys, cause) in [
        (format!("{good}{closed}"), "[new]".into(), "no sha256"),
        (format!("{good}{closed}txpool.pricelimit = 'low'"), new_key.clone(), "pricelimit"),
        (format!("{good}{closed}txpool.pricebump = 0"), new_key.clone(), "above zero"),
        (format!("{closed}upstream = 'ws://"), new_key.clone(), "line 2"),
        (format!("{closed}upstream = '{}'", foreign.ws_url()), new_key, "chain"),
    ] {
        daemon.setup.write("config.toml", config);
        daemon.setup.write("keys.toml", keys);
        let log = daemon.reload().await;
        assert!(log.contains("nothing has changed") && log.contains(cause), "{log}");
        let (old, new) = (daemon.with_key("old"), daemon.with_key("new"));
        let roles = [daemon.role().await, old.role().await, new.role().await];
        assert_eq!(roles, ["wallet", "reader", "none"]);
    }
    let raw = sign(&funded(0), transfer(0));
    daemon.send(&raw).await;
    until("the relay", async || submissions(&node, &raw) > 0).await;
}

#[tokio::test]
async fn a_config_that_loses_its_keys_does_not_open_the_pool() {
    let daemon = with_config("").start().await;
    let mut socket = daemon.socket().await;
    let keys = daemon.setup.write("keys.toml", "");
    for config in [format!("auth.keys = '{keys}'"), String::new()] {
        daemon.setup.write("config.toml", config);
        daemon.reload().await;
        assert_eq!(daemon.role().await, "wallet");
    }
    assert_eq!(socket.read().await, None);
}

#[tokio::test]
async fn a_revoked_socket_that_has_stalled_gives_up_its_place() {
    let setup = Setup::new().with_keys(key("app", "reader", ""));
    let daemon = setup.flags(&["--ws.max-connections=1", "--rpc.idle-timeout=10h"]).start().await;
    let (mut socket, raw) = (daemon.with_key("app").socket().await, sign(&funded(0), transfer(0)));
    // Far more than the kernel's buffers hold, and none of it is read. The send comes last.
    let mut batch = vec![request(1, "rpc.discover", json!([])); 200];
    batch.push(request(2, "eth_sendRawTransaction", json!([raw.bytes])));
    socket.write(json!(batch)).await;
    daemon.reaches(&raw, "pending").await;

    daemon.setup.write("keys.toml", "");
    daemon.reload().await;
    let url = format!("ws://{}", daemon.address());
    until("the place", async || Socket::open(&url).await.is_ok()).await;
}
