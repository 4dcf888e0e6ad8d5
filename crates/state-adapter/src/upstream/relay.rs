//! Submits raw transactions to one node, and reports what it said to each.

use std::time::Duration;

use alloy_primitives::Bytes;
use async_trait::async_trait;
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use super::client::{Completed, TIMEOUT};
use super::node::{Node, Status};
use super::refusal::{classify, is_already_known};
use super::wire::{Call, CallError};
use crate::{Answer, NodeRefusal, RefusalKind, Submitter};

/// However many transactions there are, a submission ends after this long.
const LONGEST_SUBMISSION: Duration = Duration::from_secs(60);
/// Answers are kept a chunk at a time, so that running out of time loses few of them.
const CHUNK: usize = 100;
/// geth's code for a refused transaction.
const REFUSED_CODE: i32 = -32000;

#[async_trait]
impl Submitter for Node {
    fn name(&self) -> &str {
        self.client.name()
    }

    fn is_down(&self) -> bool {
        self.status() == Status::Down
    }

    fn reconnects(&self) -> watch::Receiver<u64> {
        self.reconnects()
    }

    async fn submit(&self, raws: &[Bytes]) -> Vec<Answer> {
        let deadline = Instant::now() + LONGEST_SUBMISSION;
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
            let Ok(completed) = timeout_at(deadline, self.write(&calls)).await else {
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
