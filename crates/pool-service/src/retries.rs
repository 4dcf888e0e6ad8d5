//! Tells a retry of bytes that were mined from a send whose nonce another transaction used. Both are
//! `nonce too low`, but a client that takes the first for a failure pays twice.

use std::time::Duration;

use alloy_primitives::{TxHash, U64};
use futures_util::{StreamExt, stream};
use pool_core::{Refusal, State};
use serde_json::Value;

use crate::admission::SendResult;
use crate::context::Context;
use crate::error::{Rejected, SendError};

/// How long one request waits for the receipts of what the history does not know.
const PATIENCE: Duration = Duration::from_secs(2);
const RECEIPTS_AT_ONCE: usize = 8;

/// Turns each `nonce too low` of a transaction that was itself mined into [`SendError::Mined`], but for
/// those at the places `excepted`.
pub(crate) async fn recognize_mined(
    context: &Context,
    results: &mut [SendResult],
    excepted: &[usize],
) {
    let too_low = |result: &SendResult| match result {
        Err(Rejected { hash, error: SendError::Refused(Refusal::NonceTooLow { .. }) }) => *hash,
        _ => None,
    };
    let mut unknown = Vec::new();
    for (place, result) in results.iter_mut().enumerate() {
        let Some(hash) = too_low(result).filter(|_| !excepted.contains(&place)) else { continue };
        let known = context.read(|state| {
            let outcome = state.pool.history().get(&hash)?;
            (outcome.used_at.is_some() && outcome.unknown_after.is_none()).then_some(outcome.state)
        });
        match known {
            Some(State::Mined(block)) => mark_mined(result, block),
            Some(_) => {}
            None => unknown.push((place, hash)),
        }
    }
    if unknown.is_empty() {
        return;
    }
    let ask = |(place, hash)| async move { (place, block_of(context, hash).await) };
    let answers = stream::iter(unknown).map(ask).buffer_unordered(RECEIPTS_AT_ONCE);
    // Boxed, so that the common send moves little memory.
    let mut answers = Box::pin(answers.take_until(tokio::time::sleep(PATIENCE)));
    while let Some((place, block)) = answers.next().await {
        block.into_iter().for_each(|block| mark_mined(&mut results[place], block));
    }
}

fn mark_mined(result: &mut SendResult, block: u64) {
    if let Err(Rejected { error, .. }) = result
        && let SendError::Refused(refusal) = error
    {
        *error = SendError::Mined { refusal: refusal.clone(), block };
    }
}

async fn block_of(context: &Context, hash: TxHash) -> Option<u64> {
    let receipt: Value = context.ask_about("eth_getTransactionReceipt", hash).await?;
    Some(receipt["blockNumber"].as_str()?.parse::<U64>().ok()?.to())
}
