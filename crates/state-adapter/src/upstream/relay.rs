//! Submits raw transactions to one node, and reports what it said to each.

use std::sync::Arc;
use std::time::Duration;

use alloy_primitives::Bytes;
use async_trait::async_trait;
use tokio::sync::watch;
use tokio::time::{Instant, timeout, timeout_at};

use super::client::{Completed, TIMEOUT};
use super::node::{Node, Status};
use super::privacy::Private;
use super::refusal::{classify, is_already_known};
use super::wire::{Call, CallError};
use crate::{Answer, NodeRefusal, RefusalKind, Submitter};

/// However many transactions there are, a submission ends after this long.
const LONGEST_SUBMISSION: Duration = Duration::from_secs(60);
/// Answers are kept a chunk at a time, so that running out of time loses few of them.
const CHUNK: usize = 100;
/// geth's code for a refused transaction.
const REFUSED_CODE: i32 = -32000;

pub(super) struct Relay {
    pub(super) node: Arc<Node>,
    pub(super) private: Arc<Private>,
}

#[async_trait]
impl Submitter for Relay {
    fn name(&self) -> &str {
        self.node.name()
    }

    fn is_down(&self) -> bool {
        self.node.status() == Status::Down
    }

    fn reconnects(&self) -> watch::Receiver<u64> {
        self.node.reconnects()
    }

    async fn submit(&self, raws: &[Bytes]) -> Vec<Answer> {
        self.private.note_submitted(raws);
        let deadline = Instant::now() + LONGEST_SUBMISSION;
        self.node.wait_until(TIMEOUT, || self.node.status() != Status::Unknown).await;
        // Nothing keeps a send-only WebSocket busy, so the other end may have closed it.
        if !self.node.role.reads() && self.node.status() == Status::Up {
            let _ = timeout(TIMEOUT, self.node.transport.connect()).await;
        }
        let mut answers = Vec::with_capacity(raws.len());
        for chunk in raws.chunks(CHUNK) {
            if self.node.status() != Status::Up {
                let why = self.node.health().last_error.unwrap_or_else(|| "not reached yet".into());
                answers.resize(raws.len(), Answer::Unreachable(why));
                break;
            }
            let calls: Vec<_> =
                chunk.iter().map(|raw| Call::new("eth_sendRawTransaction", [raw])).collect();
            let Ok(completed) = timeout_at(deadline, self.node.write(&calls)).await else {
                answers.resize(raws.len(), Answer::Unreachable("it is too slow".into()));
                break;
            };
            answers.extend(completed.into_iter().map(answer));
        }
        answers
    }
}

fn answer(Completed { reply, lost_answer }: Completed) -> Answer {
    let refusal = match reply {
        Ok(hash) if hash.get() == "null" => return Answer::Unreachable("it gave no hash".into()),
        Ok(_) => return Answer::Accepted,
        Err(CallError::Rpc(error)) if is_already_known(error.message()) => return Answer::Accepted,
        Err(CallError::Rpc(error)) => NodeRefusal {
            code: error.code(),
            message: error.message().to_owned(),
            kind: classify(error.code(), error.message()),
        },
        Err(error @ CallError::RequestTooLarge { proven }) => NodeRefusal {
            code: REFUSED_CODE,
            message: format!("oversized data: {error}"),
            kind: if proven { RefusalKind::Lasting } else { RefusalKind::Unrecognised },
        },
        Err(error) => return Answer::Unreachable(error.to_string()),
    };
    if lost_answer {
        // The first try may have been taken, and even mined.
        let said = refusal.message;
        return Answer::Unreachable(format!("its first answer was lost, and the next was: {said}"));
    }
    Answer::Refused(refusal)
}
