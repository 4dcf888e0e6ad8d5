//! Callers that hang up at the worst moment: after admission, and before the sync.

use std::collections::BTreeSet;

use fastrand::Rng;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::disk::Condition;
use crate::harness::*;

fn send_request(id: usize, raw: &Raw) -> Value {
    request(id, "eth_sendRawTransaction", json!([raw.bytes]))
}

/// Nothing is sent a second time, since that could complete what a hang-up left half done.
#[tokio::test]
async fn a_send_whose_caller_hangs_up_before_the_sync_is_kept_announced_and_relayed() {
    let chain = mock_chain();
    let node = MockNode::start(&chain).await;
    let daemon = Setup::new().on_faulty_disk().behind(&node).start().await;
    let raws = transfers(&funded(0), 0..5);
    // Once this is acknowledged, no commit of the start is still under way.
    daemon.send(&raws[0]).await;
    let mut subscriber = daemon.socket().await;
    subscriber.call("eth_subscribe", json!(["newPendingTransactions"])).await;
    let admitted =
        async |count| until("admission", async || daemon.counts().await.0 == count).await;

    daemon.setup.set_disk(Condition::HangingSyncs);
    let mut socket = daemon.socket().await;
    socket.write(send_request(1, &raws[1])).await;
    admitted(2).await;
    drop(socket);
    let batch = json!([send_request(1, &raws[3]), send_request(2, &raws[4])]);
    for (body, count) in [(send_request(1, &raws[2]), 3), (batch, 5)] {
        let (body, mut reply) = (body.to_string(), String::new());
        let head = "POST / HTTP/1.1\r\ncontent-type: application/json\r\ncontent-length";
        let mut stream = TcpStream::connect(daemon.address()).await.unwrap();
        stream.write_all(format!("{head}: {}\r\n\r\n{body}", body.len()).as_bytes()).await.unwrap();
        admitted(count).await;
        stream.shutdown().await.unwrap();
        patiently("the server to close", stream.read_to_string(&mut reply)).await.unwrap();
        assert_eq!(reply, "", "the send was answered, so it was not cut");
    }
    assert_eq!(node.received().iter().find(|bytes| **bytes != raws[0].bytes), None);

    daemon.setup.set_disk(Condition::Sound);
    let hashes = raws.iter().map(|raw| raw.hash);
    let announced = Vec::from_iter(hashes.clone().skip(1).map(|hash| json!(hash)));
    assert_eq!(subscriber.notices(4).await, announced);
    until("the relay", async || raws.iter().all(|raw| node.received().contains(&raw.bytes))).await;
    let setup = daemon.kill().await;
    setup.cut_power(&mut Rng::with_seed(1));
    assert_eq!(setup.start().await.pooled().await, BTreeSet::from_iter(hashes));
}
