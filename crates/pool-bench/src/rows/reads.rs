//! The rows that read a filled pool. A reply is timed to its last byte, and checked afterwards.

use std::cell::Cell;
use std::collections::HashMap;
use std::time::{Duration, Instant};

use alloy_primitives::{Address, U64};
use bytes::Bytes;
use futures_util::future::try_join_all;
use itertools::Itertools;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::sleep_until;

use super::Trial;
use super::sends::{Parcel, checked_times};
use crate::client::{Connection, Endpoint, request, result};
use crate::corpus::{Entry, Lane, survivors};
use crate::error::{Result, check};
use crate::process::{Process, Usage};
use crate::report::{Figure, Unit, percentile};
use crate::verify::{self, Listed, Status};

/// How long a small read is repeated.
const SPAN: Duration = Duration::from_secs(2);

/// Enough that the server always finds a small read waiting, and is not charged for waking up.
const READ_CONNECTIONS: usize = 32;

const PAGE: usize = 100;

/// Beside a dashboard, sends leave on a schedule, each connection once a second. If each waited
/// for the last, a long stall would count as one slow send among many quick ones.
const SEND_EVERY: Duration = Duration::from_millis(10);
const SEND_CONNECTIONS: usize = 100;

#[derive(Deserialize)]
struct Page<'a> {
    #[serde(borrow)]
    transactions: Vec<Listed<'a>>,
    next: Value,
}

impl Trial<'_> {
    pub(super) async fn status(&self) -> Result<Vec<Figure>> {
        let counts: Status = self.counts().await?;
        let calls = [(request("txpool_status", json!([])), counts)];
        hammer(self.endpoint, self.process, "`txpool_status`", &calls).await
    }

    pub(super) async fn nonce(&self) -> Result<Vec<Figure>> {
        hammer(self.endpoint, self.process, "Pending nonce", &self.nonce_calls()).await
    }

    /// A call for each pending nonce of the fill, with its result.
    pub(super) fn nonce_calls(&self) -> Vec<(Bytes, U64)> {
        let call = |(sender, own): (Address, Vec<_>)| {
            (request("eth_getTransactionCount", json!([sender, "pending"])), U64::from(own.len()))
        };
        self.by_sender().map(call).collect()
    }

    pub(super) async fn content(&self) -> Result<Vec<Figure>> {
        self.after_writes("txpool_content", Lane::BeforeContent, |reply, sent, total| {
            verify::whole_pool::<Listed<'_>>(reply, sent, total)
        })
        .await
    }

    pub(super) async fn inspect(&self) -> Result<Vec<Figure>> {
        self.after_writes("txpool_inspect", Lane::BeforeInspect, |reply, sent, total| {
            verify::whole_pool::<String>(reply, sent, total)
        })
        .await
    }

    pub(super) async fn content_from(&self) -> Result<Vec<Figure>> {
        let senders = self.by_sender().collect_vec();
        let mut turn = 0;
        self.one_by_one("`txpool_contentFrom`", async |connection| {
            let (sender, own) = &senders[turn % senders.len()];
            turn += 1;
            let time = connection.post(&request("txpool_contentFrom", json!([sender]))).await?;
            verify::one_sender(connection.reply(), own).map(|()| time)
        })
        .await
    }

    /// Walks the pool page by page, over and over.
    pub(super) async fn query(&self) -> Result<Vec<Figure>> {
        let total = self.counts().await?.total();
        let check_page = self.page_checker();
        let (mut filter, mut walked) = (json!({ "limit": PAGE }), 0);
        self.one_by_one(&format!("`txpool_query`, a page of {PAGE}"), async |connection| {
            let time = connection.post(&request("txpool_query", json!([filter]))).await?;
            let Page { transactions, next } = result(connection.reply())?;
            check_page(&transactions, PAGE.min(total.saturating_sub(walked)))?;
            walked += transactions.len();
            if next.is_null() {
                check!(walked == total, "the pages end after {walked} of {total} transactions");
                (filter, walked) = (json!({ "limit": PAGE }), 0);
            } else {
                filter["cursor"] = next;
            }
            Ok(time)
        })
        .await
    }

    pub(super) async fn best(&self) -> Result<Vec<Figure>> {
        let expected = PAGE.min(self.counts().await?.pending());
        let check_page = self.page_checker();
        // So much gas that the limit on their number is what ends the page.
        let body = request("txpool_best", json!([{ "limit": PAGE, "gasLimit": "0xffffffffff" }]));
        self.one_by_one(&format!("`txpool_best`, the first {PAGE}"), async |connection| {
            let time = connection.post(&body).await?;
            check_page(&result::<Vec<_>>(connection.reply())?, expected).map(|()| time)
        })
        .await
    }

    pub(super) async fn dashboard(&self) -> Result<Vec<Figure>> {
        let content = request("txpool_content", json!([]));
        let sent = [self.lane(Lane::Fill), self.lane(Lane::Dashboard)];
        let parcels = &Parcel::pack(sent[1], 1);
        let mut poller = self.endpoint.connect().await?;
        poller.post(&content).await?;
        verify::whole_pool::<Listed<'_>>(poller.reply(), &sent[..1], self.counts().await?.total())?;
        let mut wallets = self.endpoint.connect_many(SEND_CONNECTIONS).await?;

        let (started, sending) = (tokio::time::Instant::now(), Cell::new(true));
        let sends = wallets.iter_mut().enumerate().map(|(first, connection)| async move {
            let mut answers = Vec::new();
            for (turn, parcel) in (0..).zip(parcels).skip(first).step_by(SEND_CONNECTIONS) {
                sleep_until(started + SEND_EVERY * turn).await;
                answers.push(parcel.send(connection).await?);
            }
            Result::<_>::Ok(answers)
        });
        let sends = async {
            let answers = try_join_all(sends).await;
            sending.set(false);
            answers
        };
        // Parsing these replies would delay the sends' own. The pool only grows, and so must they.
        let polls = async {
            while sending.get() {
                let last = poller.reply().len();
                poller.post(&content).await?;
                check!(poller.reply().len() >= last, "txpool_content shrank as the pool grew");
            }
            Ok(())
        };
        let ((answers, ()), usage) =
            Usage::of(None, async { tokio::try_join!(sends, polls) }).await?;

        poller.post(&content).await?;
        verify::whole_pool::<Listed<'_>>(poller.reply(), &sent, self.counts().await?.total())?;
        let mut times = checked_times(&answers.into_iter().flatten().collect_vec())?;
        let name = "A send while `txpool_content` is polled";
        let figure = |p| Figure::time(format!("{name}: p{p}"), percentile(&mut times, p));
        Ok([50, 99].map(figure).map(|figure| figure.during(&usage)).into())
    }

    /// Each sender of the fill, with what it has pooled.
    fn by_sender(&self) -> impl Iterator<Item = (Address, Vec<&Entry>)> {
        let groups = survivors(self.lane(Lane::Fill)).into_group_map_by(|entry| entry.sender);
        groups.into_iter().sorted_by_key(|(sender, _)| *sender)
    }

    /// Checks a page's length, and its entries as far as they are the fill's.
    fn page_checker(&self) -> impl Fn(&[Listed<'_>], usize) -> Result<()> {
        let sent: HashMap<_, _> = self.lane(Lane::Fill).iter().map(|it| (it.hash, it)).collect();
        move |page, expected| {
            let distinct = page.iter().unique_by(|listed| listed.hash).count();
            check!(distinct == expected, "a page has {distinct} transactions, not {expected}");
            let mut ours = page.iter().filter_map(|it| Some((it, *sent.get(&it.hash)?)));
            ours.try_for_each(|(listed, entry)| verify::is_shown(Some(listed), entry))
        }
    }

    /// The median time of a `read` that has the server to itself.
    pub(super) async fn one_by_one(
        &self,
        name: &str,
        mut read: impl AsyncFnMut(&mut Connection) -> Result<Duration>,
    ) -> Result<Vec<Figure>> {
        let mut connection = self.endpoint.connect().await?;
        let (started, samples) = (Instant::now(), self.plan.load.corpus.samples.get());
        let mut times = vec![read(&mut connection).await?];
        while times.len() < samples && started.elapsed() < SPAN {
            times.push(read(&mut connection).await?);
        }
        Ok(vec![Figure::time(name, percentile(&mut times, 50))])
    }

    /// Times a listing of the whole pool after each write, which a cached reply would lack.
    async fn after_writes(
        &self,
        method: &str,
        writes: Lane,
        verify: impl Fn(&[u8], &[&[Entry]], usize) -> Result<()>,
    ) -> Result<Vec<Figure>> {
        let (body, writes) = (request(method, json!([])), self.lane(writes));
        let mut connection = self.endpoint.connect().await?;
        // Grows the client's buffer, which is not the server's cost.
        connection.post(&body).await?;
        let mut times = Vec::new();
        let mut all = Usage::default();
        for (turn, parcel) in Parcel::pack(writes, 1).iter().enumerate() {
            parcel.send(&mut connection).await?.checked()?;
            let (time, usage) = Usage::of(None, connection.post(&body)).await?;
            let sent = [self.lane(Lane::Fill), &writes[..=turn]];
            verify(connection.reply(), &sent, self.counts().await?.total())?;
            times.push(time);
            all.elapsed += usage.elapsed;
            all.client_cpu += usage.client_cpu;
        }
        let size = connection.reply().len() as f64;
        Ok(vec![
            Figure::time(format!("`{method}` after a write"), percentile(&mut times, 50))
                .during(&all),
            Figure::new(format!("`{method}`: size"), Unit::Bytes, size),
        ])
    }
}

/// Repeats `calls`, each a body with its expected result, on many connections. The client
/// works about as hard as a good server here, so the figure to compare is the server's CPU.
pub(crate) async fn hammer<T>(
    endpoint: &Endpoint,
    process: Option<Process>,
    name: &str,
    calls: &[(Bytes, T)],
) -> Result<Vec<Figure>>
where
    T: for<'a> Deserialize<'a> + PartialEq + std::fmt::Debug,
{
    let mut connections = endpoint.connect_many(READ_CONNECTIONS).await?;
    let (started, made) = (Instant::now(), &Cell::new(0));
    let workers = connections.iter_mut().map(|connection| async move {
        while started.elapsed() < SPAN {
            let (body, expected) = &calls[made.replace(made.get() + 1) % calls.len()];
            connection.post(body).await?;
            let got: T = result(connection.reply())?;
            check!(got == *expected, "expected {expected:?}, got {got:?}");
        }
        Ok(())
    });
    let (_, usage) = Usage::of(process, try_join_all(workers)).await?;
    Ok(Figure::throughput(name, made.get(), &usage))
}
