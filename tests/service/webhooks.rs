//! The feed, as it is posted to the operator's URL.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ring::hmac;
use rustix::process::Signal;
use serde_json::{Value, json};
use test_support::{MockReceiver, Post};

use crate::feed::read_feed;
use crate::harness::*;

const KEY: &[u8] = b"thirty-two bytes of a secret key";

fn secret(key: &[u8]) -> String {
    format!("whsec_{}", STANDARD.encode(key))
}

fn posting_to(receiver: &MockReceiver) -> Setup {
    let url = format!("{}/private-path", receiver.url);
    Setup::new().flags(&["--webhook.url", &url, "--webhook.secret", &secret(KEY)])
}

fn is_signed(post: &Post, key: &[u8]) -> bool {
    let [id, time, signature] = ["id", "timestamp", "signature"]
        .map(|name| post.headers[format!("webhook-{name}")].to_str().unwrap());
    let tag = STANDARD.decode(signature.strip_prefix("v1,").unwrap()).unwrap();
    let signed = format!("{id}.{time}.{}", post.body);
    hmac::verify(&hmac::Key::new(hmac::HMAC_SHA256, key), signed.as_bytes(), &tag).is_ok()
}

/// Waits until `receiver` has the newest event, and returns the feed.
async fn delivered(daemon: &Daemon, receiver: &MockReceiver) -> Vec<Value> {
    let (feed, _) = read_feed(daemon, json!({ "finality": true })).await;
    until("the last event", async || receiver.events().last() == feed.last()).await;
    let no_lag = async || daemon.metric("txpool_webhook_lag_events").await == Some(0.0);
    until("no lag", no_lag).await;
    feed
}

#[tokio::test]
async fn the_feed_arrives_signed_and_in_order_through_an_outage_and_a_kill() {
    let receiver = MockReceiver::start().await;
    let daemon = posting_to(&receiver).flags(&["--log.level=trace"]).start().await;
    let raws = transfers(&funded(0), 0..250);
    daemon.send_all(&raws[..10]).await;
    delivered(&daemon, &receiver).await;
    let daemon = daemon.stop().await.start().await;

    receiver.set_failing(true);
    daemon.send_all(&raws[10..]).await;
    daemon.mine().await;
    let lags = async || {
        daemon.metric("txpool_webhook_lag_events").await == Some(740.0)
            && daemon.metric("txpool_webhook_lag_seconds").await >= Some(1.0)
            && daemon.metric("txpool_webhook_failures_total").await >= Some(2.0)
    };
    until("the lag", lags).await;
    let refused: Vec<_> = receiver.posts().into_iter().filter(|post| !post.was_taken).collect();
    assert_eq!(refused[0].headers["webhook-id"], refused[1].headers["webhook-id"]);
    let daemon = daemon.kill().await.start().await;
    receiver.set_failing(false);

    let feed = delivered(&daemon, &receiver).await;
    assert_eq!((feed.len(), receiver.events()), (750, feed));
    assert!(receiver.posts().iter().all(|post| is_signed(post, KEY)));
    let setup = daemon.stop().await;
    let shown = run(&[
        "config",
        "--webhook.url=http://a.example/private-path",
        "--webhook.secret",
        &secret(KEY),
    ])
    .await;
    assert!(shown.stdout.contains("http://a.example"), "{shown:?}");
    for text in [setup.log(), shown.stdout] {
        assert!(!text.contains(&STANDARD.encode(KEY)) && !text.contains("private-path"), "{text}");
    }
}

#[tokio::test]
async fn falling_off_the_history_posts_a_notice_of_the_gap_and_goes_on() {
    let receiver = MockReceiver::start().await;
    receiver.set_failing(true);
    let daemon = posting_to(&receiver).flags(&["--txpool.history=3"]).start().await;
    let raws = transfers(&funded(0), 0..10);
    daemon.send(&raws[0]).await;
    until("a first attempt", async || !receiver.posts().is_empty()).await;
    for raw in &raws[1..] {
        daemon.send(raw).await;
    }
    receiver.set_failing(false);
    let kept = delivered(&daemon, &receiver).await;

    let [first, notice, rest] = &receiver.bodies()[..] else { panic!("{:?}", receiver.bodies()) };
    assert_eq!((&notice["events"], &rest["events"]), (&json!([]), &json!(kept)));
    assert_eq!(notice["gap"]["after"], first["events"][0]["cursor"]);
    assert_eq!(quantity(&notice["gap"]["missed"]), 9 - kept.len() as u64);
}

#[tokio::test]
async fn a_reload_changes_the_url_and_the_secret_and_delivery_goes_on_from_where_it_was() {
    let [old, new] = [MockReceiver::start().await, MockReceiver::start().await];
    let setup = Setup::new();
    let configure = |receiver: &MockReceiver, key| {
        let text = format!("[webhook]\nurl = '{}'\nsecret = '{}'", receiver.url, secret(key));
        setup.write("txpoold.toml", text)
    };
    let daemon = setup.clone().flags(&["--config", &configure(&old, KEY)]).start().await;
    let raws = transfers(&funded(0), 0..2);
    daemon.send(&raws[0]).await;
    delivered(&daemon, &old).await;
    old.set_failing(true);
    daemon.send(&raws[1]).await;
    until("a refusal", async || old.posts().len() > 1).await;

    configure(&new, b"another key");
    daemon.signal(Signal::HUP);
    assert_eq!(delivered(&daemon, &new).await[1..], new.events());
    assert!(is_signed(&new.posts()[0], b"another key"));
}

#[tokio::test]
async fn settings_that_cannot_work_are_refused_without_being_repeated() {
    let url = "--webhook.url=http://127.0.0.1:1/hidden";
    for (flags, words) in [
        (&[url][..], "go together"),
        (&[url, "--webhook.secret=whsec_hidden!"], "base64"),
        (&["--webhook.url=hidden", "--webhook.secret=whsec_AAAA"], "is not a URL"),
    ] {
        let (code, said) = Setup::new().flags(flags).refusal().await;
        assert!(code == 2 && said.contains(words) && !said.contains("hidden"), "{said}");
    }
}
