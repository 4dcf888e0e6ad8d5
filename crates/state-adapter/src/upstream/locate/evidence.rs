//! What it takes to establish that a transaction is not on the chain.
//!
//! A null receipt proves nothing: nodes lag, prune their index, or are still building it. It counts
//! only together with one of these:
//!
//! - verified blocks that cover the whole range and do not list it, or that list a rival, which is
//!   another transaction with its sender and nonce;
//! - a rival's receipt;
//! - **witnesses**: receipts of other transactions from both ends of the range, which the node
//!   gives in the same batch as the null. Its index then covers the range.
//!
//! Without a rival, all this holds only if the nonce was indeed used within the range. Some nodes
//! answer with their newest state whatever block is named, so that is checked too.

use alloy_primitives::TxHash;

use crate::Sought;
use crate::upstream::recent::{Coverage, Recent};

/// What the remembered blocks say of a transaction.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Evidence {
    /// This block lists it, so only a receipt can decide.
    Listed(u64),
    /// Verified blocks exclude it, or the receipt of a rival does.
    Excluded { rival: Option<TxHash> },
    /// It is absent if it has no receipt while all these have one.
    Witnesses { rival: Option<TxHash>, witnesses: Vec<TxHash> },
    /// The start of the range is not remembered, so the node must supply a rival or a witness for
    /// it. These are for the end.
    Incomplete { witnesses: Vec<TxHash> },
}

pub(super) fn gather(recent: &Recent, sought: &Sought) -> Evidence {
    let rival = recent.user_of(sought.key).filter(|(hash, _)| *hash != sought.hash);
    if let Some((rival, block)) = rival {
        return match recent.coverage(block..=block) {
            Coverage::Verified => Evidence::Excluded { rival: Some(rival) },
            _ => Evidence::Witnesses { rival: Some(rival), witnesses: vec![rival] },
        };
    }
    if let Some(block) = recent.block_of(&sought.hash) {
        return Evidence::Listed(block);
    }
    let range = sought.after.saturating_add(1)..=sought.used_by;
    let witnesses = recent.witnesses(range.clone());
    match recent.coverage(range) {
        Coverage::Verified => Evidence::Excluded { rival: None },
        Coverage::Unverified if !witnesses.is_empty() => {
            Evidence::Witnesses { rival: None, witnesses }
        }
        // A quiet rollup has only its system transactions.
        Coverage::Unverified if let Some(first) = recent.first_in(sought.used_by) => {
            Evidence::Witnesses { rival: None, witnesses: vec![first] }
        }
        _ => Evidence::Incomplete { witnesses },
    }
}

#[cfg(test)]
mod tests {
    use alloy_primitives::{Address, B256};
    use pool_core::Key;

    use super::Evidence::*;
    use super::*;
    use crate::upstream::recent::tests::{block, id, tx};

    #[test]
    fn only_verified_blocks_exclude_a_transaction_by_themselves() {
        let mut recent = Recent::new([id(1)]);
        (2..=5).for_each(|number| recent.push(&block(number, number < 4, &[number])));
        let gather = |hash, nonce, after, used_by| {
            gather(&recent, &Sought { hash, key: Key::new(Address::ZERO, nonce), after, used_by })
        };
        let (ours, [two, three, four, five]) =
            (B256::repeat_byte(7), [2, 3, 4, 5].map(|n| tx(n).hash));
        assert_eq!(gather(four, 4, 3, 4), Listed(4));
        assert_eq!(gather(ours, 2, 0, 5), Excluded { rival: Some(two) });
        assert_eq!(gather(ours, 4, 0, 5), Witnesses { rival: Some(four), witnesses: vec![four] });
        assert_eq!(gather(ours, 9, 1, 3), Excluded { rival: None });
        assert_eq!(gather(ours, 9, 2, 5), Witnesses { rival: None, witnesses: vec![three, five] });
        assert_eq!(gather(ours, 9, 0, 3), Incomplete { witnesses: vec![two, three] });
    }
}
