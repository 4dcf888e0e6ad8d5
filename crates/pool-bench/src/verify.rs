//! Replies held against the corpus. Listings are read into borrowed, narrow types and never into a
//! tree, so that checking a hundred megabytes costs little.

use std::collections::HashMap;

use alloy_primitives::{Address, TxHash, U64};
use itertools::Itertools;
use serde::Deserialize;
use serde_json::Value;

use crate::client::{Reply, result};
use crate::corpus::{Entry, survivors};
use crate::error::{Error, Result, check};

/// The reply to `txpool_status`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub(crate) struct Status {
    pending: U64,
    queued: U64,
}

impl Status {
    pub(crate) fn pending(self) -> usize {
        self.pending.saturating_to()
    }

    pub(crate) fn total(self) -> usize {
        self.pending.saturating_add(self.queued).saturating_to()
    }
}

/// How a reply shows a transaction.
pub(crate) trait Shown {
    fn shows(&self, entry: &Entry) -> bool;
}

/// A transaction in full, of which the fields that identify it and its bulk are read.
#[derive(Deserialize)]
pub(crate) struct Listed<'a> {
    pub(crate) hash: TxHash,
    from: Address,
    nonce: U64,
    input: &'a str,
}

impl Shown for Listed<'_> {
    fn shows(&self, entry: &Entry) -> bool {
        (self.hash, self.from, self.nonce) == (entry.hash, entry.sender, U64::from(entry.nonce))
            && self.input.len() == "0x".len() + 2 * entry.input_len
    }
}

/// A line of `txpool_inspect`.
impl Shown for String {
    fn shows(&self, entry: &Entry) -> bool {
        use alloy_consensus::Transaction;
        pool_core::decode(&entry.raw).is_ok_and(|(tx, _)| {
            self.contains(&format!(": {} wei + {} gas", tx.value(), tx.gas_limit()))
        })
    }
}

#[derive(Deserialize)]
struct Halves<T> {
    pending: T,
    queued: T,
}

type ByNonce<T> = HashMap<u64, T>;

/// Each of `sent`, a call's id with its hash, is answered once, with that hash.
pub(crate) fn acknowledged(reply: &[u8], sent: &[(usize, TxHash)]) -> Result<()> {
    let replies: Vec<Reply<TxHash>> = match reply.trim_ascii_start() {
        [b'[', ..] => serde_json::from_slice(reply)?,
        _ => vec![serde_json::from_slice(reply)?],
    };
    let answers = replies.into_iter().map(|reply| Ok((reply.id, reply.into_result()?)));
    let answers = answers.collect::<Result<Vec<_>>>()?.into_iter().sorted();
    let expected = sent.iter().map(|&(id, hash)| (Some(id), hash));
    check!(answers.eq(expected), "sends were not each answered with their own hash");
    Ok(())
}

/// A listing of the whole pool has `total` transactions, with all of `sent` pending.
pub(crate) fn whole_pool<'a, T: Shown + Deserialize<'a>>(
    reply: &'a [u8],
    sent: &[&[Entry]],
    total: usize,
) -> Result<()> {
    let Halves::<HashMap<Address, ByNonce<T>>> { pending, queued } = result(reply)?;
    let listed: usize = pending.values().chain(queued.values()).map(HashMap::len).sum();
    check!(listed == total, "{listed} transactions are listed, but txpool_status counts {total}");
    for entry in sent.iter().flat_map(|lane| survivors(lane)) {
        is_shown(pending.get(&entry.sender).and_then(|nonces| nonces.get(&entry.nonce)), entry)?;
    }
    Ok(())
}

/// A reply to `txpool_contentFrom` has just `own`, all pending.
pub(crate) fn one_sender(reply: &[u8], own: &[&Entry]) -> Result<()> {
    let Halves::<ByNonce<Listed<'_>>> { pending, queued } = result(reply)?;
    let listed = pending.len() + queued.len();
    check!(listed == own.len(), "{listed} of a sender's {} transactions are listed", own.len());
    own.iter().try_for_each(|entry| is_shown(pending.get(&entry.nonce), entry))
}

pub(crate) fn is_shown(shown: Option<&impl Shown>, entry: &Entry) -> Result<()> {
    match shown {
        Some(shown) if shown.shows(entry) => Ok(()),
        Some(_) => Err(Error::Wrong(format!("{} is not shown as it was sent", entry.hash))),
        None => Err(Error::Wrong(format!("{} is not among the pending", entry.hash))),
    }
}

/// `got` is `expected`, but that its objects may have more fields.
pub(crate) fn holds(got: &Value, expected: &Value) -> Result<()> {
    match (got, expected) {
        (Value::Object(_), Value::Object(fields)) => {
            fields.iter().try_for_each(|(name, field)| holds(&got[name], field))
        }
        (Value::Array(got), Value::Array(items)) if got.len() == items.len() => {
            got.iter().zip(items).try_for_each(|(got, item)| holds(got, item))
        }
        _ if got == expected => Ok(()),
        _ => {
            let [expected, got] = [expected, got].map(Value::to_string);
            Err(Error::Wrong(format!("expected {expected:.300}, got {got:.300}")))
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::corpus::tests::corpus;
    use crate::corpus::{Lane, Shape};

    #[test]
    fn a_result_may_have_more_fields_than_expected_but_no_more_items() {
        let expected = json!({ "accounts": [{ "nonce": 1 }] });
        let passes =
            |accounts| holds(&json!({ "accounts": accounts, "next": 0 }), &expected).is_ok();
        assert!(passes(json!([{ "nonce": 1, "local": true }])));
        assert!(!passes(json!([{ "nonce": 2 }])));
        assert!(!passes(json!([{}])));
        assert!(!passes(json!([{ "nonce": 1 }, { "nonce": 1 }])));
        assert!(!passes(Value::Null));
    }

    #[test]
    fn a_batch_may_be_answered_in_any_order_but_only_whole_and_right() {
        let sent = [(0, TxHash::repeat_byte(1)), (1, TxHash::repeat_byte(2))];
        let answer = |id, of: usize| json!({ "id": id, "result": sent[of].1 });
        let passes = |reply: serde_json::Value| acknowledged(reply.to_string().as_bytes(), &sent);
        assert!(passes(json!([answer(1, 1), answer(0, 0)])).is_ok());
        assert!(passes(json!([answer(0, 1), answer(1, 0)])).is_err());
        assert!(passes(json!([answer(0, 0), answer(0, 0)])).is_err());
        assert!(passes(json!([answer(0, 0)])).is_err());
        let refusal = json!({ "id": 1, "error": { "code": -32000, "message": "txpool is full" } });
        let error = passes(json!([answer(0, 0), refusal])).unwrap_err();
        assert_eq!(error.to_string(), "the server refused: txpool is full");
    }

    #[test]
    fn content_must_show_what_was_sent_and_agree_with_the_status() {
        let sent = corpus(Shape::Mainnet, 1).sign(Lane::Fill);
        let passes = |half: &str, hash: TxHash, total| {
            let Entry { sender, input_len, .. } = sent[0];
            let input = format!("0x{}", "00".repeat(input_len));
            let tx = json!({ "hash": hash, "from": sender, "nonce": "0x0", "input": input });
            let mut reply = json!({ "result": { "pending": {}, "queued": {} } });
            reply["result"][half] = json!({ sender.to_string(): { "0": tx } });
            whole_pool::<Listed<'_>>(reply.to_string().as_bytes(), &[&sent], total).is_ok()
        };
        assert!(passes("pending", sent[0].hash, 1));
        assert!(!passes("pending", sent[0].hash, 2));
        assert!(!passes("pending", TxHash::ZERO, 1));
        assert!(!passes("queued", sent[0].hash, 1));
    }
}
