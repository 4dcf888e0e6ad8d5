//! Transactions reach a node whatever its limits, and its answers are reported as they are meant.

use state_adapter::Answer::{self, Accepted, Refused, Unreachable};
use state_adapter::{NodeRefusal, RefusalKind};

use crate::fixture::*;

fn kind(answer: &Answer) -> Option<RefusalKind> {
    if let Refused(refusal) = answer { Some(refusal.kind) } else { None }
}

#[tokio::test]
async fn a_node_that_answers_any_batch_with_an_empty_400_gets_single_calls() {
    let (_chain, node) = chain_and_node().await;
    node.set(|faults| faults.refuses_batches = true);
    let (source, raws) = (source(&[node.http_url()]).await, raws(&[0; 20]));
    assert_eq!(submit(&source, &raws).await, vec![Accepted; 20]);
    assert_eq!(node.received(), raws);
}

#[tokio::test]
async fn a_websocket_that_takes_frames_of_a_mebibyte_gets_longer_messages_in_pieces() {
    let (_chain, node) = chain_and_node().await;
    node.set(|faults| faults.frame_limit = Some(1 << 20));
    let source = source(&[node.ws_url()]).await;
    assert_eq!(submit(&source, &raws(&[100_000; 6])).await, vec![Accepted; 6]);
    assert_eq!(submit(&source, &raws(&[800_000])).await, [Accepted]);
}

#[tokio::test]
async fn a_websocket_that_closes_over_a_long_message_gets_shorter_ones() {
    let (_chain, node) = chain_and_node().await;
    node.set(|faults| faults.request_limit = Some(1 << 20));
    let source = source(&[node.ws_url()]).await;
    let six = raws(&[100_000; 6]);
    until(async || submit(&source, &six).await == vec![Accepted; 6]).await;

    // No node has said that this one is too large, so its refusal is not a lasting one.
    let mixed = raws(&[800_000, 1]);
    until(async || {
        let answers = submit(&source, &mixed).await;
        kind(&answers[0]) == Some(RefusalKind::Unrecognised) && answers[1] == Accepted
    })
    .await;
}

#[tokio::test]
async fn status_413_refuses_only_the_transaction_that_is_too_large() {
    let (_chain, node) = chain_and_node().await;
    node.set(|faults| faults.request_limit = Some(100_000));
    let source = source(&[node.http_url()]).await;
    let answers = submit(&source, &raws(&[1, 60_000, 1])).await;
    assert_eq!((&answers[0], &answers[2]), (&Accepted, &Accepted));
    assert_eq!(kind(&answers[1]), Some(RefusalKind::Lasting));
}

#[tokio::test]
async fn besus_code_for_too_much_gas_is_one_refusal_and_not_throttling() {
    let (_chain, node) = chain_and_node().await;
    let message = "Transaction gas limit exceeds block gas limit";
    node.set(|faults| faults.scripted = vec![("eth_sendRawTransaction", error(-32005, message))]);
    let source = source(&[node.http_url()]).await;
    let refusal = NodeRefusal { code: -32005, message: message.into(), kind: RefusalKind::Lasting };
    assert_eq!(submit(&source, &raws(&[0])).await, [Refused(refusal)]);
    assert_eq!(node.count("eth_sendRawTransaction"), 1);
}

#[tokio::test]
async fn a_refusal_after_a_lost_answer_is_no_verdict() {
    let (_chain, node) = chain_and_node().await;
    let (source, raws) = (source(&[node.http_url()]).await, raws(&[0, 0]));
    node.lose_next_send_reply();
    assert_eq!(submit(&source, &raws[..1]).await, [Accepted]);

    node.set(|faults| faults.refusal = Some("insufficient funds".into()));
    node.lose_next_send_reply();
    assert!(matches!(submit(&source, &raws[1..]).await[..], [Unreachable(_)]));
    assert_eq!(kind(&submit(&source, &raws[1..]).await[0]), Some(RefusalKind::Lasting));
}
