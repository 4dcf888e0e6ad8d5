//! What a node's error says about a transaction that was submitted to it.
//!
//! Error codes differ between clients and mean little, so the words decide. They are those of geth,
//! op-geth, Nitro, reth, Nethermind, Besu, Erigon, anvil and Hardhat. A refusal that is wrongly taken
//! for lasting can make someone pay twice, so any hint that it may pass outweighs the rest.

use crate::RefusalKind;

const INTERNAL_ERROR_CODE: i32 = -32603;

const ALREADY_KNOWN: &[&str] = &[
    "already known",
    "alreadyknown",
    "already_exists",
    "already imported",
    "already in mempool",
    "already in the mempool",
    "transaction already exists",
    "with same hash",
];

const NONCE_TOO_LOW: &[&str] = &["nonce too low", "nonce is too low", "oldnonce"];

const MAY_PASS: &[&str] = &[
    // No room.
    "is full",
    "account limit exceeded",
    "spammer",
    "already reserved",
    "in-flight transaction limit",
    "tries to replace pending",
    "type conflict",
    "has pending transaction",
    // It waits for a lower nonce.
    "nonce too high",
    "nonce too far",
    "nonce is too distant",
    "nonce gap",
    "noncegap",
    "noncetoofar",
    "gapped-nonce",
    "lower nonce exists",
    // The market may come down to it.
    "base fee",
    "basefee",
    "blob gas fee",
    "blob_gas_price",
    "feetoolow",
    "fee too low",
    // The node is in trouble, and may even have taken it.
    "rate limit",
    "too many requests",
    "timeout",
    "timed out",
    "deadline exceeded",
    "context canceled",
    "internal error",
    "internal server error",
    "try again",
    "unavailable",
    "syncing",
    "not yet in sync",
    "still in progress",
    // A node that mines on arrival reports a revert, in the contract's words, for a mined transaction.
    "revert",
];

const BELOW_FLOOR: &[&str] = &[
    "gas price below minimum",
    "underpriced: gas tip cap",
    "underpriced: tip needed",
    "below minimum required priority fee",
    "below configured minimum gas price",
    "fee_too_low: underpriced",
];

const LASTING: &[&str] = &[
    // Funds.
    "insufficient funds",
    "insufficientfunds",
    "exceeds account balance",
    "doesn't have enough funds",
    // Gas.
    "intrinsic gas",
    "intrinsicgas",
    "floor data gas",
    "transaction requires at least",
    "exceeds block gas limit",
    "greater than the block gas limit",
    "exceeds max transaction gas limit",
    "gas limit too high",
    "gas limit is too high",
    "gas limit cap exceeded",
    "gas limit of rejected tx",
    "gaslimitexceeded",
    // Type.
    "transaction type not supported",
    "unsupported transaction type",
    "invalid transaction type",
    "transaction type is not activated",
    "notsupportedtxtype",
    "not supported by the current hardfork",
    "only replay-protected",
    // Size.
    "oversized data",
    "max initcode size exceeded",
    "initcode too large",
    "transaction too large",
    "transaction size exceeds",
    "maxtxsizeexceeded",
    "request is too big",
    "entity too large",
    "payload too large",
    "blob limit exceeded",
    "too many blobs",
    "max number of blobs exceeded",
    "exceeds max blobs",
    // The node's cap on a transaction's fee.
    "exceeds the configured cap",
    "transaction fee cap exceeded",
    // An underpriced replacement.
    "replacement transaction underpriced",
    "replacementnotallowed",
    "could not replace existing",
];

/// These are also parts of lasting refusals. With no floor named, geth and Nethermind mean by
/// "underpriced" that better offers fill the pool. The others are a provider's quota.
const MAY_PASS_IF_ALONE: &[&str] = &["underpriced", "limit exceeded", "capacity", "quota"];

/// Whether the error only says that the node has the transaction.
pub(super) fn is_already_known(message: &str) -> bool {
    let message = message.to_ascii_lowercase();
    let known = message.contains("known transaction") && !message.contains("unknown transaction");
    known || ALREADY_KNOWN.iter().any(|phrase| message.contains(phrase))
}

pub(super) fn classify(code: i32, message: &str) -> RefusalKind {
    let message = message.to_ascii_lowercase();
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| message.contains(phrase));
    if says(NONCE_TOO_LOW) {
        RefusalKind::NonceTooLow
    } else if says(MAY_PASS) || code == INTERNAL_ERROR_CODE {
        RefusalKind::Passing
    } else if says(BELOW_FLOOR) {
        RefusalKind::BelowFloor { min_tip: min_tip(&message) }
    } else if says(LASTING) {
        RefusalKind::Lasting
    } else if says(MAY_PASS_IF_ALONE) {
        RefusalKind::Passing
    } else {
        RefusalKind::Unrecognised
    }
}

fn min_tip(message: &str) -> Option<u128> {
    let after = |label| Some(message.split_once(label)?.1);
    // geth names its least blob fee in the same words.
    let rest = (after("tip cap").and_then(|_| after("minimum needed ")))
        .or_else(|| after("tip needed "))
        .or_else(|| after("required priority fee "))?;
    rest.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use RefusalKind::{BelowFloor, Lasting, NonceTooLow, Passing, Unrecognised};

    use super::*;

    #[test]
    fn each_clients_refusals_are_told_apart() {
        let tip = |wei| BelowFloor { min_tip: Some(wei) };
        #[rustfmt::skip]
        let cases = [
            // geth, op-geth and Nitro.
            (-32000, "insufficient funds for gas * price + value: balance 5, tx cost 7, overshot 2", Lasting),
            (-32000, "insufficient funds for gas * price + value: address 0x01 have 5 want 7", Lasting),
            (-32000, "intrinsic gas too low: gas 20000, minimum needed 21000", Lasting),
            (-32000, "insufficient gas for floor data gas cost: gas 31000, minimum needed 79000", Lasting),
            (-32000, "exceeds block gas limit", Lasting),
            (-32000, "transaction gas limit too high (cap: 16777216, tx: 20000000)", Lasting),
            (-32000, "transaction type not supported: type 4 rejected, pool not yet in Prague", Lasting),
            (-32000, "oversized data: transaction size 140000, limit 131072", Lasting),
            (-32000, "max initcode size exceeded: code size 60000, limit 49152", Lasting),
            (-32000, "tx fee (1.50 ether) exceeds the configured cap (1.00 ether)", Lasting),
            (-32000, "replacement transaction underpriced", Lasting),
            (-32000, "transaction gas price below minimum: gas tip cap 1, minimum needed 25000000000", tip(25_000_000_000)),
            (-32000, "transaction underpriced: gas tip cap 1, minimum needed 30", tip(30)),
            (-32000, "transaction underpriced: tip needed 30, tip permitted 1", tip(30)),
            (-32000, "transaction gas price below minimum: blob fee cap 0, minimum needed 1", BelowFloor { min_tip: None }),
            (-32000, "nonce too low: next nonce 3, tx nonce 1", NonceTooLow),
            (-32000, "transaction underpriced", Passing),
            (-32000, "txpool is full", Passing),
            (-32000, "account limit exceeded: pooled 16 txs", Passing),
            (-32000, "address already reserved", Passing),
            (-32000, "in-flight transaction limit reached for delegated accounts", Passing),
            (-32000, "future transaction tries to replace pending", Passing),
            (-32000, "nonce too high: address 0x01, tx: 9 state: 3", Passing),
            (-32000, "max fee per gas less than block base fee: address 0x01, maxFeePerGas: 1 baseFee: 9", Passing),
            (-32000, "context deadline exceeded", Passing),
            (-32002, "request timed out", Passing),
            // Nitro means that this block is full.
            (-32000, "gas limit reached", Unrecognised),
            // reth.
            (-32000, "intrinsic gas too high", Lasting),
            (-32000, "exceeds max transaction gas limit", Lasting),
            (-32000, "tx fee (2 wei) exceeds the configured cap (1 wei)", Lasting),
            (-32007, "Request is too big", Lasting),
            (-32003, "transaction priority fee below minimum required priority fee 7", tip(7)),
            (-32003, "max fee per blob gas less than block blob gas fee", Passing),
            // Nethermind, new and old.
            (-32000, "gas limit reached, Gas limit: 30000000, gas limit of rejected tx: 40000000", Lasting),
            (-32000, "unsupported transaction type", Lasting),
            (-32000, "transaction too large", Lasting),
            (-32010, "InsufficientFunds, Balance is 5 less than sending value 7", Lasting),
            (-32010, "ReplacementNotAllowed", Lasting),
            (-32010, "OldNonce, Current nonce: 3, nonce of rejected tx: 1", NonceTooLow),
            (-32010, "FeeTooLowToCompete", Passing),
            (-32000, "nonce too far in future", Passing),
            (-32000, "node is syncing", Passing),
            // Besu.
            (-32004, "Upfront gas cost exceeds account balance", Lasting),
            (-32003, "Intrinsic gas exceeds gas limit", Lasting),
            (-32005, "Transaction gas limit exceeds block gas limit", Lasting),
            (-32005, "Transaction gas limit cap exceeded", Lasting),
            (-32602, "Invalid transaction type", Lasting),
            (-32000, "Transaction fee cap exceeded", Lasting),
            (-32000, "Transaction size exceeds the maximum allowed size", Lasting),
            (-32009, "Gas price below configured minimum gas price", BelowFloor { min_tip: None }),
            (-32001, "Nonce too low", NonceTooLow),
            (-32009, "Gas price below current base fee", Passing),
            (-32000, "Transaction nonce is too distant from current sender nonce", Passing),
            (-32000, "An invalid transaction with a lower nonce exists", Passing),
            (-32603, "Timeout expired", Passing),
            // Erigon, whose prefix for most refusals is not an internal error.
            (-32000, "INTERNAL_ERROR: insufficient funds", Lasting),
            (-32000, "INTERNAL_ERROR: IntrinsicGas", Lasting),
            (-32000, "INTERNAL_ERROR: could not replace existing tx", Lasting),
            (-32000, "INVALID: fork supporting this transaction type is not activated yet", Lasting),
            (-32000, "FEE_TOO_LOW: underpriced", BelowFloor { min_tip: None }),
            (-32000, "FEE_TOO_LOW: replacement transaction underpriced", Lasting),
            (-32000, "FEE_TOO_LOW: fee too low", Passing),
            (-32000, "INTERNAL_ERROR: queued sub-pool is full", Passing),
            // anvil and Hardhat.
            (-32003, "Insufficient funds for gas * price + value", Lasting),
            (-32003, "intrinsic gas too high -- tx.gas_limit > env.block.gas_limit", Lasting),
            (-32000, "Sender doesn't have enough funds to send tx.", Lasting),
            (-32003, "Block `blob_gas_price` is greater than tx-specified `max_fee_per_blob_gas`", Passing),
            (3, "VM Exception: reverted with reason string 'insufficient funds'", Passing),
            // Providers.
            (-32603, "insufficient funds", Passing),
            (-32000, "timeout while checking for insufficient funds", Passing),
            (-32001, "Monthly capacity limit exceeded", Passing),
            (-32017, "sender is over rate limit", Passing),
            (-32000, "", Unrecognised),
            (-32000, "rejected by policy", Unrecognised),
        ];
        for (code, message, kind) in cases {
            assert_eq!(classify(code, message), kind, "{message}");
            assert!(!is_already_known(message), "{message}");
        }
    }

    #[test]
    fn already_known_is_understood_in_each_clients_words() {
        for message in [
            "already known",
            "AlreadyKnown",
            "Known transaction",
            "transaction already imported",
            "INTERNAL_ERROR: existing txn with same hash",
        ] {
            assert!(is_already_known(message), "{message}");
        }
        assert!(!is_already_known("unknown transaction type"));
    }
}
