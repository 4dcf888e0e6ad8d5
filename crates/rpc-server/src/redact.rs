//! What a `wallet` is not shown in the answers that it may have: the hash of a transaction that it
//! did not name and that is in no block, and the names of the upstreams.
//!
//! Replies are taken apart field by field, so that a new field does not compile until it is judged.

use alloy_primitives::TxHash;
use pool_core::State;
use pool_service::Service;
use rpc_api::types::{Delivery, ErrorData, TxState, TxStatus};
use rpc_api::{Role, RpcError};

use crate::call::Caller;

const HASH_DIGITS: usize = 2 * TxHash::len_bytes();

/// Whether `caller` may learn of `hash`, which it did not name.
pub(crate) fn may_see(service: &Service, caller: &Caller, hash: &TxHash) -> bool {
    caller.is_at_least(Role::Reader)
        || service.transaction_status(hash).is_some_and(|it| matches!(it.state, State::Mined(_)))
}

/// The status of a transaction that `caller` has named.
pub(crate) fn status(service: &Service, caller: &Caller, mut status: TxStatus) -> TxStatus {
    if caller.is_at_least(Role::Reader) {
        return status;
    }
    let TxStatus { state, deliveries, to: _, is_final: _, confirmations: _, missing_nonce: _ } =
        &mut status;
    let TxState {
        received_at: _,
        mined_at: _,
        success: _,
        nonce_used_by: _,
        hash,
        replaced_by,
        reference,
        cancelled: _,
        from: _,
        nonce: _,
        state: _,
        reason: _,
        block_number: _,
    } = state;
    replaced_by.take_if(|other| !may_see(service, caller, other));
    let owner = reference.as_ref().and_then(|_| service.reference_of(hash)?.owner);
    reference.take_if(|_| owner.is_none() || owner.as_deref() != caller.key_name());
    for (number, Delivery { upstream, outcome, error, timestamp: _ }) in (1..).zip(deliveries) {
        *upstream = format!("upstream {number}");
        // Why a node cannot be reached is told by libraries, which may name its address.
        *error = error.take().filter(|_| outcome == "refused").map(|it| words(caller, &it, hash));
    }
    status
}

/// A node's refusal of a send can name the transaction that is in its way.
pub(crate) fn error(caller: &Caller, error: RpcError) -> RpcError {
    if !caller.is_at_least(Role::Reader)
        && let Some(data @ ErrorData { hash: Some(own), .. }) = ErrorData::of(&error)
        && data.reason == "upstream-refused"
    {
        return RpcError::owned(error.code(), words(caller, error.message(), &own), Some(data));
    }
    error
}

/// What a node has said of the transaction `own`. Its name is already masked there.
pub(crate) fn words(caller: &Caller, text: &str, own: &TxHash) -> String {
    if caller.is_at_least(Role::Reader) { text.into() } else { without_other_hashes(text, own) }
}

fn without_other_hashes(text: &str, own: &TxHash) -> String {
    let is_separator = |character: char| !character.is_ascii_hexdigit();
    let pieces = text.split_inclusive(is_separator).map(|piece| {
        let digits = piece.trim_end_matches(is_separator);
        match digits.len() >= HASH_DIGITS && digits.parse() != Ok(*own) {
            true => ["[redacted]", &piece[digits.len()..]],
            false => [piece, ""],
        }
    });
    pieces.flatten().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_nodes_words_keep_only_the_callers_own_hash() {
        let (own, other) = (TxHash::repeat_byte(0xab), TxHash::repeat_byte(0xcd));
        let text = format!("{own} can’t replace {other}: nonce 0x1f is held by {other:X}");
        assert_eq!(
            without_other_hashes(&text, &own),
            format!("{own} can’t replace 0x[redacted]: nonce 0x1f is held by [redacted]")
        );
    }
}
