//! The webhook passes from one holder of the lease to the next.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use test_support::MockReceiver;

use crate::etcd::Etcd;
use crate::harness::*;

/// A chain, etcd, a receiver, and the setup of one more replica.
struct Site {
    etcd: Etcd,
    chain: MockChain,
    node: MockNode,
    receiver: MockReceiver,
}

impl Site {
    async fn new() -> Self {
        let (etcd, chain) = (Etcd::start(1).await, mock_chain());
        chain.finalize(0);
        let (node, receiver) = (MockNode::start(&chain).await, MockReceiver::start().await);
        Self { etcd, chain, node, receiver }
    }

    /// It posts to the path `name`.
    async fn replica(&self, name: &str) -> Daemon {
        let (url, members) = (format!("{}/{name}", self.receiver.url), self.etcd.urls(0));
        let flags = ["--cluster", &members, "--webhook.url", &url, "--webhook.secret=whsec_AAAA"];
        let daemon = Setup::new().behind(&self.node).flags(&flags).start().await;
        daemon.ready().await;
        daemon
    }

    async fn leader(&self, name: &str) -> Daemon {
        let daemon = self.replica(name).await;
        until("the lease", async || daemon.metric("txpool_cluster_leader").await == Some(1.0))
            .await;
        daemon
    }

    fn mine_finally(&self, raws: &[Raw]) {
        self.chain.finalize(self.chain.mine(&block_of(&Vec::from_iter(raws))).number);
        self.chain.mine_empty(1);
    }

    async fn has_final_events(&self, raws: &[Raw]) {
        let has_all = async || {
            let events = self.receiver.events();
            let has = |raw: &Raw| {
                events.iter().any(|it| it["hash"] == json!(raw.hash) && it["final"] == true)
            };
            raws.iter().all(has)
        };
        until("the final events", has_all).await;
    }
}

fn ids(events: &[Value]) -> BTreeSet<String> {
    events.iter().map(|event| event["id"].as_str().unwrap().into()).collect()
}

async fn feed_of(daemon: &Daemon) -> Vec<Value> {
    let mut page = daemon.call("txpool_events", json!([{ "finality": true }])).await;
    serde_json::from_value(page["events"].take()).unwrap()
}

#[tokio::test]
async fn the_next_holder_delivers_what_the_last_did_not_under_the_same_ids() {
    let site = Site::new().await;
    let (first, second) = (site.leader("first").await, site.replica("second").await);
    let raws = transfers(&funded(0), 0..30);
    second.send_all(&raws[..10]).await;
    site.mine_finally(&raws[..10]);
    site.has_final_events(&raws[..10]).await;
    until("the other's events", async || feed_of(&second).await.len() == 30).await;
    assert_eq!(ids(&feed_of(&second).await), ids(&site.receiver.events()));
    let has_passed = async || second.metric("txpool_webhook_position").await == Some(30.0);
    until("the shared progress", has_passed).await;

    site.receiver.set_failing(true);
    first.send_all(&raws[10..20]).await;
    site.mine_finally(&raws[10..20]);
    first.reaches(&raws[19], "mined").await;
    assert!(site.receiver.posts().iter().all(|post| post.path == "/first"));
    first.kill().await;
    site.receiver.set_failing(false);
    second.send_all(&raws[20..]).await;
    site.mine_finally(&raws[20..]);

    site.has_final_events(&raws).await;
    let events = site.receiver.events();
    assert_eq!((events.len(), ids(&events)), (90, ids(&feed_of(&second).await)));
}

#[tokio::test]
async fn etcd_keeps_what_is_final_and_undelivered_for_a_holder_that_was_not_there() {
    let site = Site::new().await;
    site.receiver.set_failing(true);
    let (first, raws) = (site.leader("first").await, transfers(&funded(0), 0..5));
    first.send_all(&raws).await;
    site.mine_finally(&raws);
    let lags = async || {
        first.metric("txpool_webhook_lag_events").await == Some(15.0)
            && first.metric("txpool_webhook_lag_seconds").await >= Some(3.0)
    };
    until("the time of a sweep", lags).await;
    first.kill().await;

    site.receiver.set_failing(false);
    let _second = site.replica("second").await;
    site.has_final_events(&raws).await;
    let has_swept = async || {
        site.chain.finalize(site.chain.mine_empty(1).number);
        site.etcd.census().await.0 == 0
    };
    until("the sweep", has_swept).await;
}
