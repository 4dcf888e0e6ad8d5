//! The calls that are timed, each with what its reply must hold. Every interface makes them all.

use std::fmt::Display;

use alloy_primitives::{Address, Bytes, TxHash, U64};
use fastrand::Rng;
use itertools::Itertools;
use pool_core::testing::{Wallet, priced, transfer};
use serde_json::{Value, json};

use super::feed::Event;
use crate::corpus::{Corpus, Entry, Lane};

/// The events in a page.
const PAGE: usize = 100;

/// One kind of call.
pub(super) struct Feature {
    pub(super) method: &'static str,
    /// What tells this use of the method from others.
    pub(super) note: &'static str,
    pub(super) command: Option<Command>,
    /// Makes the next call. It is not timed.
    pub(super) case: fn(&mut Pool) -> Case,
}

/// A command of `txpoold` that takes the call's parameters as its arguments.
#[derive(Clone, Copy)]
pub(super) struct Command {
    pub(super) name: &'static str,
    /// Turns the list of the JSON lines that it prints into the call's result.
    pub(super) result: fn(Value) -> Value,
}

pub(super) struct Case {
    pub(super) params: Value,
    /// The result must hold this, and its objects may have more fields.
    pub(super) expected: Value,
}

/// The reads come before the sends, which change the counts and push old events off the feed.
pub(super) const FEATURES: [Feature; 10] = [
    Feature::new("txpool_health", Pool::health).or_command("status", only_line),
    Feature::new("txpool_transactionStatus", Pool::transaction).or_command("tx", only_line),
    Feature::new("txpool_accountStatus", Pool::account).or_command("account", only_line),
    Feature::new("txpool_nonceStatus", Pool::nonce),
    Feature::new("txpool_overview", Pool::overview),
    Feature::new("txpool_stuck", Pool::stuck)
        .noting(", 100 accounts")
        .or_command("stuck", |lines| json!({ "accounts": lines })),
    Feature::new("txpool_events", Pool::events).noting(", a page of 100"),
    Feature::new("eth_sendRawTransaction", Pool::plain_send)
        .or_command("send", |lines| only_line(lines)["hash"].take()),
    Feature::new("txpool_send", Pool::payment).noting(" with a reference and 2 bumps"),
    Feature::new("txpool_referenceStatus", Pool::reference),
];

fn only_line(mut lines: Value) -> Value {
    if lines.get(1).is_some() {
        lines
    } else {
        lines.get_mut(0).map(Value::take).unwrap_or_default()
    }
}

impl Feature {
    const fn new(method: &'static str, case: fn(&mut Pool) -> Case) -> Self {
        Self { method, note: "", command: None, case }
    }

    const fn noting(self, note: &'static str) -> Self {
        Self { note, ..self }
    }

    const fn or_command(self, name: &'static str, result: fn(Value) -> Value) -> Self {
        Self { command: Some(Command { name, result }), ..self }
    }
}

impl Display for Feature {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "`{}`{}", self.method, self.note)?;
        self.command.map_or(Ok(()), |command| write!(out, "; `txpoold {}`", command.name))
    }
}

/// What the server should hold. Reads pick from it at random, so that no cache is flattered.
pub(super) struct Pool {
    /// All pending.
    pub(super) fill: Vec<Entry>,
    /// Each waits behind a missing nonce 0.
    pub(super) stuck: Vec<Entry>,
    /// The feed, as it was after those were sent.
    pub(super) feed: Vec<Event>,
    payers: Vec<Wallet>,
    /// How many transactions the payers have sent.
    paid: usize,
    payments: Vec<(Address, String, TxHash)>,
    rng: Rng,
}

impl Pool {
    pub(super) fn new(corpus: &Corpus) -> Self {
        let gapped = |wallet| Entry::new(wallet, &wallet.sign(transfer(1)));
        Self {
            fill: corpus.sign(Lane::Fill),
            stuck: corpus.wallets(Lane::Stuck).iter().map(gapped).collect(),
            feed: Vec::new(),
            payers: corpus.wallets(Lane::Payments),
            paid: 0,
            payments: Vec::new(),
            rng: Rng::with_seed(corpus.seed),
        }
    }

    /// What is sent before anything is timed, in order.
    pub(super) fn entries(&self) -> impl DoubleEndedIterator<Item = &Entry> {
        self.fill.iter().chain(&self.stuck)
    }

    fn health(&mut self) -> Case {
        let [pending, queued] = [&self.fill, &self.stuck].map(|entries| U64::from(entries.len()));
        let expected = json!({ "ready": true, "pending": pending, "queued": queued });
        Case { params: json!([]), expected }
    }

    fn transaction(&mut self) -> Case {
        let entry = self.any_pending();
        Case { params: json!([entry.hash]), expected: pending_status(entry) }
    }

    fn account(&mut self) -> Case {
        let sender = self.any_pending().sender;
        let expected =
            json!({ "address": sender, "nonce": "0x0", "queued": "0x0", "obstacles": [] });
        Case { params: json!([sender]), expected }
    }

    fn nonce(&mut self) -> Case {
        let entry = self.any_pending();
        let params = json!([entry.sender, U64::from(entry.nonce)]);
        Case { params, expected: json!([pending_status(entry)]) }
    }

    fn overview(&mut self) -> Case {
        Case {
            params: json!([]),
            expected: json!({ "stuckAccounts": U64::from(self.stuck.len()) }),
        }
    }

    fn stuck(&mut self) -> Case {
        let blocker = json!({ "reason": "nonce-gap", "nonce": "0x0" });
        let account = |entry: &Entry| json!({ "address": entry.sender, "blocker": blocker });
        let accounts = self.stuck.iter().map(account).collect_vec();
        Case { params: json!([]), expected: json!({ "accounts": accounts }) }
    }

    fn events(&mut self) -> Case {
        let after = self.rng.usize(..self.feed.len().saturating_sub(PAGE).max(1));
        let events = self.feed[after + 1..].iter().take(PAGE).collect_vec();
        let query = json!({ "after": self.feed[after].cursor, "limit": PAGE });
        Case { params: json!([query]), expected: json!({ "events": events }) }
    }

    fn plain_send(&mut self) -> Case {
        let [Entry { raw, hash, .. }] = self.next_payment([100]);
        Case { params: json!([Bytes::from(raw)]), expected: json!(hash) }
    }

    fn payment(&mut self) -> Case {
        let [first, bumps @ ..] = self.next_payment([100, 200, 400]);
        let (raw, bumps) = (Bytes::from(first.raw), bumps.map(|bump| Bytes::from(bump.raw)));
        let reference = format!("payout-{}", self.paid);
        let params = json!([{ "raw": raw, "reference": reference, "bumps": bumps }]);
        self.payments.push((first.sender, reference, first.hash));
        Case { params, expected: json!(first.hash) }
    }

    /// It follows [`Self::payment`].
    fn reference(&mut self) -> Case {
        let (sender, reference, hash) = &self.payments[self.rng.usize(..self.payments.len())];
        let expected = json!({ "hash": hash, "reference": reference, "state": "pending" });
        Case { params: json!([sender, reference]), expected }
    }

    fn any_pending(&mut self) -> &Entry {
        &self.fill[self.rng.usize(..self.fill.len())]
    }

    /// The next payer's next transfer, at each of these percentages of the usual price.
    fn next_payment<const N: usize>(&mut self, prices: [u128; N]) -> [Entry; N] {
        let (nonce, turn) = (self.paid / self.payers.len(), self.paid % self.payers.len());
        self.paid += 1;
        let payer = &self.payers[turn];
        prices.map(|percent| Entry::new(payer, &payer.sign(priced(nonce as u64, percent))))
    }
}

fn pending_status(Entry { hash, sender, nonce, .. }: &Entry) -> Value {
    json!({ "hash": hash, "from": sender, "nonce": U64::from(*nonce), "state": "pending" })
}
