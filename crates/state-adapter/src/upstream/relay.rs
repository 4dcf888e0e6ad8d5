//! The relay's wire: offers raw transactions to one node and reports what it said to each.

use std::time::Duration;

use alloy_primitives::Bytes;
use async_trait::async_trait;
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use super::node::{Node, Status, TIMEOUT};
use super::wire::{Call, CallError, is_already_known};
use crate::{Answer, NodeRefusal, Priority, RefusalKind, Submitter};

/// However many transactions there are, an offer ends after this long.
const LONGEST_OFFER: Duration = Duration::from_secs(60);
/// Answers are kept a chunk at a time, so that running out of time loses few of them.
const CHUNK: usize = 100;

#[async_trait]
impl Submitter for Node {
    fn name(&self) -> &str {
        self.name()
    }

    fn is_down(&self) -> bool {
        self.status() == Status::Down
    }

    fn reconnects(&self) -> watch::Receiver<u64> {
        self.reconnects()
    }

    async fn submit(&self, raws: &[Bytes]) -> Vec<Answer> {
        let deadline = Instant::now() + LONGEST_OFFER;
        self.wait_until(TIMEOUT, || self.status() != Status::Unknown).await;
        let mut answers = Vec::with_capacity(raws.len());
        for chunk in raws.chunks(CHUNK) {
            if self.status() != Status::Up {
                let why = self.health().last_error.unwrap_or_else(|| "not reached yet".into());
                answers.resize(raws.len(), Answer::Unreachable(why));
                break;
            }
            let calls: Vec<_> =
                chunk.iter().map(|raw| Call::new("eth_sendRawTransaction", [raw])).collect();
            let Ok(replies) = timeout_at(deadline, self.batch(&calls, Priority::Essential)).await
            else {
                answers.resize(raws.len(), Answer::Unreachable("it is too slow".into()));
                break;
            };
            answers.extend(replies.into_iter().map(|reply| match reply {
                Ok(_) => Answer::Accepted,
                Err(CallError::Rpc(error)) if is_already_known(&error) => Answer::Accepted,
                Err(CallError::Rpc(error)) => Answer::Refused(NodeRefusal {
                    code: error.code(),
                    message: error.message().to_owned(),
                    kind: RefusalKind::Unrecognised,
                }),
                Err(error) => Answer::Unreachable(error.to_string()),
            }));
        }
        answers
    }
}
