//! The wait for the nodes' first answers, where another replica must agree on its end.

use serde_json::json;

use crate::harness::*;
use crate::{Pair, pair, replica};

#[tokio::test]
async fn the_replica_that_takes_a_send_submits_it_and_a_refusal_holds_on_all() {
    let Pair { replicas, nodes, etcd, chain: _chain } = pair().await;
    for (here, there) in [(0, 1), (1, 0)] {
        let [refused, corrected] =
            [200, 100].map(|percent| sign(&funded(here), priced(0, percent)));
        nodes[here].set(|faults| faults.refusal = Some("insufficient funds".into()));
        let error = replicas[here].try_send(&refused).await.unwrap_err();
        assert_eq!(error.data["reason"], "upstream-refused");
        nodes[here].set(|faults| faults.refusal = None);

        replicas[there].send(&corrected).await;
        let late = replica(&etcd, 0, &nodes[0]).await;
        for daemon in replicas.iter().chain([&late]) {
            assert_eq!(daemon.status(refused.hash).await, json!(null));
            assert_eq!(daemon.state(corrected.hash).await, "pending");
        }
        assert_eq!(
            [submissions(&nodes[here], &refused), submissions(&nodes[there], &refused)],
            [1, 0]
        );
    }
}

#[tokio::test]
async fn what_no_node_took_needs_no_bump_at_another_replica_and_stays_known_without_etcd() {
    let Pair { replicas: [a, b], nodes, mut etcd, chain: _chain } = pair().await;
    let [kept, cheaper] = [100, 90].map(|percent| sign(&funded(0), priced(0, percent)));
    nodes.iter().for_each(|node| node.set(|faults| faults.refusal = Some("no".into())));
    a.send(&kept).await;
    b.send(&cheaper).await;

    etcd.kill(0).await;
    assert_eq!(b.try_send(&cheaper).await.unwrap_err().message, "already known");
}

#[tokio::test]
async fn a_send_whose_replica_dies_while_it_waits_is_kept_by_another() {
    let Pair { replicas: [a, b], nodes, etcd: _etcd, chain: _chain } = pair().await;
    let raw = sign(&funded(0), transfer(0));
    nodes[0].set(|faults| faults.holds_send_replies = true);
    let (client, call) = (Client::new(&a.url), request(1, "eth_sendRawTransaction", [&raw.bytes]));
    let _ = tokio::join!(client.try_post(call), async {
        until("the submission", async || submissions(&nodes[0], &raw) > 0).await;
        a.kill().await
    });
    b.reaches(&raw, "pending").await;
    until("its relay by the survivor", async || submissions(&nodes[1], &raw) > 0).await;
}
