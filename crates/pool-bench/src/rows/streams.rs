//! The rows that subscribe. Every subscriber must hear of every transaction exactly once.
//!
//! There are too many notices to parse, so each is searched for its hash. One subscriber's are
//! kept, and read in full once the clock has stopped.

use std::cell::Cell;
use std::time::{Duration, Instant};

use alloy_primitives::map::HashMap;
use alloy_primitives::{TxHash, hex};
use bytes::Bytes;
use futures_util::future::try_join_all;
use memchr::memmem::Finder;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::time::timeout;

use super::Trial;
use super::sends::{BATCH, Parcel, checked_times, drain};
use crate::client::{Endpoint, PATIENCE, Socket, request, result};
use crate::corpus::{Entry, Lane};
use crate::error::{Error, Result, check};
use crate::process::Usage;
use crate::report::Figure;
use crate::verify::{self, Listed};

/// Once all is sent, notices that are missing after this much silence are lost.
const SILENCE: Duration = Duration::from_secs(5);

const HASH_DIGITS: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Notice {
    Hash,
    Full,
}

#[derive(Deserialize)]
struct Notification<T> {
    params: Params<T>,
}

#[derive(Deserialize)]
struct Params<T> {
    result: T,
}

/// Tells which transaction a notice is about.
struct Index {
    key: Finder<'static>,
    positions: HashMap<Vec<u8>, usize>,
}

impl Index {
    fn new(notice: Notice, entries: &[Entry]) -> Self {
        let key = match notice {
            Notice::Hash => r#""result":"0x"#,
            Notice::Full => r#""hash":"0x"#,
        };
        let digits = entries.iter().map(|entry| hex::encode(entry.hash).into_bytes());
        Self { key: Finder::new(key), positions: digits.zip(0..).collect() }
    }

    fn position(&self, notice: &[u8]) -> Option<usize> {
        let start = self.key.find(notice)? + self.key.needle().len();
        self.positions.get(notice.get(start..start + HASH_DIGITS)?).copied()
    }
}

struct Subscriber {
    socket: Socket,
    heard: Vec<bool>,
    /// Its notices by position, if it is the one that keeps them.
    kept: Option<Vec<(usize, Bytes)>>,
}

impl Subscriber {
    /// Reads until it has heard of everything, adding to the count of all that were `delivered`.
    async fn listen(&mut self, index: &Index, delivered: &Cell<usize>) -> Result<()> {
        for _ in 0..self.heard.len() {
            let text = self.socket.next_text().await?;
            let Some(position) = index.position(&text) else {
                let start = String::from_utf8_lossy(&text[..text.len().min(300)]);
                return Err(Error::Wrong(format!("a notice is about nothing we sent: {start}")));
            };
            check!(!self.heard[position], "a transaction was announced twice");
            self.heard[position] = true;
            delivered.set(delivered.get() + 1);
            if let Some(kept) = &mut self.kept {
                kept.push((position, Bytes::copy_from_slice(&text)));
            }
        }
        Ok(())
    }
}

impl Trial<'_> {
    pub(super) async fn stream(&self, notice: Notice) -> Result<Vec<Figure>> {
        let (what, entries) = match notice {
            Notice::Hash => ("Hashes", self.lane(Lane::Hashes)),
            Notice::Full => ("Full transactions", self.lane(Lane::Full)),
        };
        let (index, queue) = (Index::new(notice, entries), [Parcel::pack(entries, BATCH)]);
        let mut subscribers = Vec::new();
        for number in 0..self.plan.load.subscribers.get() {
            let socket = timeout(PATIENCE, subscribe(self.endpoint, notice)).await;
            subscribers.push(Subscriber {
                socket: socket.map_err(|_| Error::Timeout("a subscription"))??,
                heard: vec![false; entries.len()],
                kept: (number == 0).then(Vec::new),
            });
        }
        let name = format!("{what} to {} subscribers", subscribers.len());
        let mut connection = [self.endpoint.connect().await?];
        // A server may start to listen only some time after it has confirmed a subscription.
        self.settle().await?;

        let due = entries.len() * subscribers.len();
        let (delivered, sent) = (Cell::new(0), Cell::new(false));
        let sends = async {
            let answers = drain(&queue, &mut connection).await;
            sent.set(true);
            answers
        };
        let notices = async {
            let listeners = subscribers.iter_mut().map(|it| it.listen(&index, &delivered));
            tokio::select! {
                heard = try_join_all(listeners) => heard.map(drop),
                () = silence(&delivered, &sent) => Ok(()),
            }
        };
        let started = Instant::now();
        let ((answers, ()), usage) =
            Usage::of(self.process, async { tokio::try_join!(sends, notices) }).await?;

        checked_times(&answers)?;
        let lost = due - delivered.get();
        let rate = delivered.get() as f64 / started.elapsed().saturating_sub(SILENCE).as_secs_f64();
        check!(lost == 0, "{lost} of {due} notices were lost; the rest came at {rate:.0} a second");
        for (position, text) in subscribers[0].kept.iter().flatten() {
            check_in_full(notice, text, &entries[*position])?;
        }
        Ok(Figure::throughput(&name, due, &usage))
    }
}

async fn subscribe(endpoint: &Endpoint, notice: Notice) -> Result<Socket> {
    let params = match notice {
        Notice::Hash => json!(["newPendingTransactions"]),
        Notice::Full => json!(["newPendingTransactions", true]),
    };
    let mut socket = endpoint.websocket().await?;
    result::<IgnoredAny>(&socket.exchange(&request("eth_subscribe", params)).await?)?;
    Ok(socket)
}

/// Ends when all is `sent` and no more has been `delivered` for [`SILENCE`].
async fn silence(delivered: &Cell<usize>, sent: &Cell<bool>) {
    let (mut count, mut since) = (0, Instant::now());
    while since.elapsed() < SILENCE {
        tokio::time::sleep(Duration::from_millis(50)).await;
        if delivered.get() != count || !sent.get() {
            (count, since) = (delivered.get(), Instant::now());
        }
    }
}

fn check_in_full(notice: Notice, text: &[u8], entry: &Entry) -> Result<()> {
    if notice == Notice::Full {
        let Notification::<Listed<'_>> { params } = serde_json::from_slice(text)?;
        return verify::is_shown(Some(&params.result), entry);
    }
    let Notification::<TxHash> { params } = serde_json::from_slice(text)?;
    check!(params.result == entry.hash, "{} was announced as {}", entry.hash, params.result);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::corpus::Shape;
    use crate::corpus::tests::corpus;

    #[test]
    fn a_notice_is_placed_by_its_own_hash_alone() {
        let entries = corpus(Shape::Mainnet, 2).sign(Lane::Fill);
        let (first, second) = (entries[0].hash, entries[1].hash);
        let index = Index::new(Notice::Full, &entries);
        let position = |text: String| index.position(text.as_bytes());
        assert_eq!(position(json!({ "blockHash": first, "hash": second }).to_string()), Some(1));
        assert_eq!(position(json!({ "hash": TxHash::ZERO }).to_string()), None);
        assert_eq!(position(json!({ "hash": "0x12" }).to_string()), None);
    }
}
