//! Keeps track of whether a send-only upstream is up.
//!
//! It has no head to show, and may serve nothing but `eth_sendRawTransaction`. So it counts as up
//! until a submission cannot reach it, and only then is it asked anything else.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::node::{Node, Status};

const FIRST_RETRY: Duration = Duration::from_millis(100);
const LAST_RETRY: Duration = Duration::from_secs(5);

pub(super) async fn watch(node: Arc<Node>) {
    let (mut retry, mut has_failed) = (FIRST_RETRY, false);
    loop {
        let started = Instant::now();
        let mut reached = node.connect().await;
        if has_failed && reached.is_ok() {
            reached = node.probe().await;
        }
        match reached {
            Ok(()) => {
                node.update(|view| (view.status, view.last_error) = (Status::Up, None));
                node.reconnects.send_modify(|count| *count += 1);
                // A call that cannot reach the node pokes its watcher.
                node.poke.notified().await;
                node.complain("a submission did not reach it");
            }
            Err(error) => node.complain(error),
        }
        has_failed = true;
        node.update(|view| view.status = Status::Down);
        node.transport.disconnect();
        if started.elapsed() > LAST_RETRY {
            retry = FIRST_RETRY;
        }
        sleep(retry).await;
        retry = LAST_RETRY.min(retry * 2);
    }
}
