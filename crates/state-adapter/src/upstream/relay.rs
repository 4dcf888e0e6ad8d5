//! The relay's wire: offers raw transactions to one node and reports what it said to each.

use std::time::Duration;

use alloy_primitives::Bytes;
use tokio::time::{Instant, timeout_at};

use super::node::{Node, Status, TIMEOUT};
use super::wire::{Call, CallError, is_already_known};
use crate::Priority;

/// However many transactions there are, an offer ends after this long.
const LONGEST_OFFER: Duration = Duration::from_secs(60);
/// Answers are kept a chunk at a time, so that running out of time loses few of them.
const CHUNK: usize = 100;

/// What a node said to a transaction.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    /// It took the transaction, or already had it.
    Accepted,
    /// In the node's words.
    Refused(String),
    /// It gave no verdict, and may or may not have the transaction.
    Unreachable(String),
}

impl Node {
    /// Offers raw transactions in order; one answer each. Waits out throttling; bounded in time.
    pub async fn send_raw(&self, raws: &[Bytes]) -> Vec<Answer> {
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
                Err(CallError::Rpc(error)) => Answer::Refused(error.message().to_owned()),
                Err(error) => Answer::Unreachable(error.to_string()),
            }));
        }
        answers
    }
}
