//! Wallets that send without pause, and the record by which the service is judged.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use alloy_consensus::TxEip1559;
use alloy_primitives::{TxHash, U256};
use fastrand::Rng;
use serde_json::{Value, json};

use crate::harness::*;

pub(crate) const WALLETS: usize = 6;
/// Each version of a nonce pays this much of the last one's price, in percent.
const BUMP: u128 = 120;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Answer {
    Acknowledged,
    Refused,
    /// No reply came, or it said that the outcome is unknown.
    Unknown,
}

#[derive(Debug)]
pub(crate) struct Sent {
    pub(crate) raw: Raw,
    pub(crate) answer: Answer,
    percent: u128,
}

#[derive(Default)]
pub(crate) struct Record {
    /// By wallet and nonce, each version in the order of sending.
    pub(crate) sent: BTreeMap<(usize, u64), Vec<Sent>>,
    pub(crate) count: usize,
    /// The nonces that have been sent since the last check, or were not yet settled at it.
    open: HashSet<(usize, u64)>,
    /// What a subscriber has heard of, and so what a sync covers.
    pub(crate) announced: HashSet<TxHash>,
    /// What each wallet has had acknowledged since the last start, in order.
    pub(crate) lately: HashMap<usize, Vec<TxHash>>,
}

/// Sends until the service no longer answers.
pub(crate) async fn keep_sending(
    client: &Client,
    index: usize,
    record: &RefCell<Record>,
    mut rng: Rng,
) -> Option<()> {
    let wallet = funded(index);
    let ask = async |calls: Vec<(&str, Value)>| {
        let batch: Value =
            calls.into_iter().map(|(method, params)| request(1, method, params)).collect();
        let replies: Vec<Value> =
            serde_json::from_str(&client.try_post(batch).await.ok()?.text).unwrap();
        Some(Vec::from_iter(replies.into_iter().map(outcome)))
    };
    let read_nonce = || ("eth_getTransactionCount", json!([wallet.address(), "pending"]));
    let mut next = loop {
        if let Ok(nonce) = ask(vec![read_nonce()]).await?.remove(0) {
            break quantity(&nonce);
        }
    };
    loop {
        let nonces = match rng.u8(..10) {
            0..2 => vec![next.saturating_sub(rng.u64(1..4))],
            2 => vec![next + rng.u64(1..4)],
            3 => (next..next + rng.u64(2..12)).collect(),
            _ => vec![next],
        };
        let raws = Vec::from_iter(
            nonces.iter().map(|nonce| record.borrow_mut().draft(index, *nonce, &mut rng)),
        );
        let replies = ask(Vec::from_iter(
            raws.iter().map(|raw| ("eth_sendRawTransaction", json!([raw.bytes]))),
        ))
        .await?;
        let is_shed = replies.iter().any(|reply| reply.as_ref().is_err_and(|it| it.code != -32000));
        let mut lowest_next = next;
        for ((nonce, raw), reply) in nonces.into_iter().zip(raws).zip(replies) {
            let answer = match reply {
                Ok(_) => Answer::Acknowledged,
                Err(error) if error.data["reason"] == "outcome-unknown" => Answer::Unknown,
                Err(_) => Answer::Refused,
            };
            let mut record = record.borrow_mut();
            record.sent.get_mut(&(index, nonce)).unwrap().last_mut().unwrap().answer = answer;
            if answer == Answer::Acknowledged {
                record.lately.entry(index).or_default().push(raw.hash);
                lowest_next += u64::from(nonce == lowest_next);
            }
        }
        if is_shed {
            // As a wallet would, and so that an outage does not drown the run in refusals.
            tokio::time::sleep(Duration::from_millis(30)).await;
        }
        if let Ok(nonce) = ask(vec![read_nonce()]).await?.remove(0) {
            next = quantity(&nonce);
            assert!(next >= lowest_next, "wallet {index} reads nonce {next} after {lowest_next}");
        }
    }
}

impl Record {
    /// A transaction that was never sent before. Some are large, and some replacements too cheap.
    fn draft(&mut self, index: usize, nonce: u64, rng: &mut Rng) -> Raw {
        self.count += 1;
        self.open.insert((index, nonce));
        let versions = self.sent.entry((index, nonce)).or_default();
        let highest =
            versions.iter().filter(|it| it.answer != Answer::Refused).map(|it| it.percent).max();
        let percent =
            highest.map_or(100, |last| if rng.u8(..4) == 0 { last } else { last * BUMP / 100 });
        let size = if rng.u8(..20) == 0 { rng.usize(..80_000) } else { 0 };
        let tx = TxEip1559 {
            value: U256::from(self.count),
            gas_limit: 21_000 + 10 * size as u64,
            input: vec![0; size].into(),
            ..priced(nonce, percent)
        };
        let raw = sign(&funded(index), tx);
        versions.push(Sent { raw: raw.clone(), answer: Answer::Unknown, percent });
        raw
    }

    /// A subscriber may be cut off, but up to there it misses nothing.
    pub(crate) fn check_announcements(&mut self) {
        for (index, hashes) in self.lately.drain() {
            let mut rest = hashes.iter().skip_while(|hash| self.announced.contains(*hash));
            assert!(
                !rest.any(|hash| self.announced.contains(hash)),
                "an event of {index} was missed"
            );
        }
    }

    pub(crate) fn reopen_all(&mut self) {
        self.open.extend(self.sent.keys());
    }

    /// Checks what the service says of every version of each open nonce.
    pub(crate) async fn check(&mut self, client: &Client) {
        for keys in Vec::from_iter(self.open.drain()).chunks(100) {
            let versions = keys.iter().flat_map(|key| &self.sent[key]);
            let calls = versions.map(|sent| ("txpool_transactionStatus", json!([sent.raw.hash])));
            let mut statuses = Vec::new();
            for calls in Vec::from_iter(calls).chunks(1000) {
                statuses.extend(client.batch(calls.to_vec()).await);
            }
            let mut statuses = statuses.into_iter().map(Result::unwrap);
            for key in keys {
                let told: Vec<_> = self.sent[key].iter().zip(&mut statuses).collect();
                let story = Vec::from_iter(
                    told.iter().map(|(sent, status)| format!("{:?} {status}", sent.answer)),
                );
                assert!(self.is_kept(&told), "{key:?}: {story:#?}");
                if !told.iter().any(|(_, status)| status["final"] == true) {
                    self.open.insert(*key);
                }
            }
        }
    }

    fn is_kept(&self, versions: &[(&Sent, Value)]) -> bool {
        let is_promised = |sent: &Sent| {
            sent.answer == Answer::Acknowledged || self.announced.contains(&sent.raw.hash)
        };
        let each_is_right = versions.iter().all(|(sent, status)| match sent.answer {
            Answer::Refused => status.is_null() && !is_promised(sent),
            _ => !status.is_null() || !is_promised(sent),
        });
        // The statuses are read one by one while blocks come, so a nonce may be used in between.
        let known: Vec<_> =
            versions.iter().map(|(_, status)| status).filter(|it| !it.is_null()).collect();
        let Some((newest, older)) = known.split_last() else { return each_is_right };
        let is_pooled =
            |status: &Value| status["state"] == "pending" || status["state"] == "queued";
        let newest_stands =
            is_pooled(newest) || newest["state"] == "mined" || newest["reason"] == "nonce-used";
        each_is_right && newest_stands && !older.iter().any(|status| is_pooled(status))
    }
}
