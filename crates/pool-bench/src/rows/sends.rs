//! The rows that send. Bodies are built before the clock starts and replies are checked after it
//! stops, so that between the two the client only moves bytes.

use std::cell::RefCell;
use std::io::Write;
use std::path::Path;
use std::time::{Duration, Instant};

use alloy_primitives::{TxHash, hex};
use bytes::Bytes;
use futures_util::future::try_join_all;
use itertools::Itertools;

use super::{Trial, pool_status};
use crate::client::{Connection, Endpoint};
use crate::corpus::{Entry, Lane, Shape, survivors};
use crate::error::{Result, cannot, check};
use crate::process::Usage;
use crate::report::{Figure, Unit, percentile};
use crate::verify;

pub(crate) const BATCH: usize = 100;

/// A batch of large transactions is cut to this many bytes of them, which as hex stay under the
/// usual limit on a body of 5 MiB.
const BATCH_BYTES: usize = 2 * 1024 * 1024;

/// A request that sends one transaction or a batch.
pub(crate) struct Parcel {
    body: Bytes,
    calls: Vec<(usize, TxHash)>,
}

impl Parcel {
    /// Packs `entries` in order, up to `batch` in each; 1 means bare calls.
    pub(crate) fn pack<'a>(
        entries: impl IntoIterator<Item = &'a Entry>,
        batch: usize,
    ) -> Vec<Self> {
        let mut entries = entries.into_iter().enumerate().peekable();
        let mut parcels = Vec::new();
        while entries.peek().is_some() {
            let (mut calls, mut texts, mut bytes) = (Vec::new(), Vec::new(), 0);
            while let Some((id, entry)) =
                entries.next_if(|_| calls.len() < batch && bytes < BATCH_BYTES)
            {
                let raw = hex::encode_prefixed(&entry.raw);
                texts.push(format!(
                    r#"{{"jsonrpc":"2.0","id":{id},"method":"eth_sendRawTransaction","params":["{raw}"]}}"#
                ));
                calls.push((id, entry.hash));
                bytes += entry.raw.len();
            }
            let body = if batch == 1 { texts.concat() } else { format!("[{}]", texts.join(",")) };
            parcels.push(Self { body: body.into(), calls });
        }
        parcels
    }

    pub(crate) async fn send(&self, connection: &mut Connection) -> Result<Answer<'_>> {
        let time = connection.post(&self.body).await?;
        Ok(Answer { parcel: self, reply: connection.reply().to_vec(), time })
    }
}

/// A reply that has yet to be checked.
#[must_use]
pub(crate) struct Answer<'a> {
    parcel: &'a Parcel,
    reply: Vec<u8>,
    time: Duration,
}

impl Answer<'_> {
    /// How long the reply took, provided that it is right.
    pub(crate) fn checked(&self) -> Result<Duration> {
        verify::acknowledged(&self.reply, &self.parcel.calls).map(|()| self.time)
    }
}

pub(crate) fn checked_times(answers: &[Answer<'_>]) -> Result<Vec<Duration>> {
    answers.iter().map(Answer::checked).collect()
}

/// Sends all parcels. The connections are dealt to the queues, and each takes its queue's next
/// parcel as soon as it has a reply.
pub(crate) async fn drain<'a>(
    queues: &'a [Vec<Parcel>],
    connections: &mut [Connection],
) -> Result<Vec<Answer<'a>>> {
    let queues = queues.iter().map(|queue| RefCell::new(queue.iter())).collect_vec();
    let workers = connections.iter_mut().zip(queues.iter().cycle());
    let workers = workers.map(|(connection, queue)| async move {
        let next = || queue.borrow_mut().next();
        let mut answers = Vec::new();
        while let Some(parcel) = next() {
            answers.push(parcel.send(connection).await?);
        }
        Result::<_>::Ok(answers)
    });
    Ok(try_join_all(workers).await?.into_iter().flatten().collect())
}

/// Sends in batches and in order, for what is not timed.
pub(crate) async fn send_all<'a>(
    endpoint: &Endpoint,
    entries: impl IntoIterator<Item = &'a Entry>,
) -> Result<()> {
    let (queue, mut connection) = ([Parcel::pack(entries, BATCH)], [endpoint.connect().await?]);
    checked_times(&drain(&queue, &mut connection).await?).map(drop)
}

/// What sending a lane showed.
pub(super) struct Flood {
    pub(super) speed: Vec<Figure>,
    pub(super) elapsed: Duration,
    /// By how many transactions the pool grew.
    pooled: usize,
}

impl Trial<'_> {
    /// Also returns the figures of memory.
    pub(super) async fn fill(&self) -> Result<(Flood, Vec<Figure>)> {
        let resident = async || match self.process {
            Some(process) => process.settled_bytes().await.map(|bytes| Some(bytes as f64)),
            None => Ok(None),
        };
        let before = resident().await?;
        let connections = self.plan.load.batch_connections.get();
        let name = format!("Sends in batches of {BATCH}");
        let flood = self.flood(&name, Lane::Fill, BATCH, connections).await?;
        let growth = resident().await?.zip(before).map(|(after, before)| after - before);
        let memory = growth.filter(|_| flood.pooled > 0).into_iter().flat_map(|growth| {
            let each = growth / flood.pooled as f64;
            [
                Figure::new("Memory a pooled transaction", Unit::Bytes, each),
                Figure::megabytes("Memory added by the fill", growth),
            ]
        });
        let memory = memory.collect();
        Ok((flood, memory))
    }

    pub(super) async fn singles(&self) -> Result<Vec<Figure>> {
        let connections = self.plan.load.connections.get();
        let name = format!("Single sends on {connections} connections");
        Ok(self.flood(&name, Lane::Singles, 1, connections).await?.speed)
    }

    pub(super) async fn wallet(&self) -> Result<Vec<Figure>> {
        let queue = [Parcel::pack(self.lane(Lane::Wallet), 1)];
        let mut connection = [self.endpoint.connect().await?];
        let (answers, usage) = Usage::of(None, drain(&queue, &mut connection)).await?;
        let mut sends = checked_times(&answers)?;
        let scratch = &self.plan.load.setup.scratch;
        let mut syncs = bare_syncs(scratch, self.lane(Lane::Wallet))
            .map_err(cannot(format!("time fdatasync in {}", scratch.display())))?;
        Ok(vec![
            Figure::time("One wallet alone: p50", percentile(&mut sends, 50)).during(&usage),
            Figure::time("One wallet alone: p99", percentile(&mut sends, 99)).during(&usage),
            Figure::time("The machine's bare fdatasync: p50", percentile(&mut syncs, 50)),
            Figure::time("The machine's bare fdatasync: p99", percentile(&mut syncs, 99)),
        ])
    }

    /// Packs a lane, and opens the connections that [`drain`] it.
    pub(super) async fn prepare(
        &self,
        lane: Lane,
        batch: usize,
        connections: usize,
    ) -> Result<(Vec<Vec<Parcel>>, Vec<Connection>)> {
        let (entries, shape) = (self.lane(lane), self.plan.load.corpus.shape);
        // A replacement that overtook its original would get that refused, so in a storm each
        // sender keeps to one connection.
        let queues = if shape == Shape::Replacements { connections } else { 1 };
        let senders = entries.iter().map(|entry| entry.sender).unique().count();
        let by_queue = entries.iter().enumerate().map(|(at, entry)| (at % senders % queues, entry));
        let by_queue = by_queue.into_group_map().into_values();
        let queues = by_queue.map(|entries| Parcel::pack(entries, batch)).collect_vec();
        let connections = if shape == Shape::Replacements { queues.len() } else { connections };
        Ok((queues, self.endpoint.connect_many(connections).await?))
    }

    /// Sends a lane as fast as the server takes it.
    async fn flood(
        &self,
        name: &str,
        lane: Lane,
        batch: usize,
        connections: usize,
    ) -> Result<Flood> {
        let (entries, shape) = (self.lane(lane), self.plan.load.corpus.shape);
        let (queues, mut connections) = self.prepare(lane, batch, connections).await?;
        let before = pool_status(self.endpoint).await?;
        let sends = Usage::of(self.process, drain(&queues, &mut connections));
        let ((answers, usage), journal_cpu) = match self.process {
            Some(process) => process.threads_cpu(writes_journal, sends).await?,
            None => (sends.await?, None),
        };
        checked_times(&answers)?;
        let mut grown = 0;
        if let Some((after, before)) = pool_status(self.endpoint).await?.zip(before) {
            grown = after.pending().saturating_sub(before.pending());
            let kept = survivors(entries).count();
            if shape == Shape::Rising {
                check!(grown < kept, "nothing was evicted; limit the pool, and exempt no locals");
            } else {
                check!(
                    grown == kept,
                    "{grown} more are pending, not {kept}; is the server mining?"
                );
            }
        }
        let mut speed = Figure::throughput(name, entries.len(), &usage);
        let journal = format!("{name}: the journal's and sled's CPU each");
        speed.extend(journal_cpu.map(|cpu| Figure::each(journal, entries.len(), cpu)));
        Ok(Flood { speed, elapsed: usage.elapsed, pooled: grown })
    }
}

/// Whether it is one of the threads that txpoold's sends all pass through, however many cores it has.
fn writes_journal(thread: &str) -> bool {
    thread == "journal" || thread.starts_with("sled-io-")
}

/// The least that a durable send can cost: appending the transaction to a file, and syncing it.
fn bare_syncs(folder: &Path, entries: &[Entry]) -> std::io::Result<Vec<Duration>> {
    let mut file = tempfile::tempfile_in(folder)?;
    let sync = |entry: &Entry| {
        let started = Instant::now();
        file.write_all(&entry.raw)?;
        file.sync_data().map(|()| started.elapsed())
    };
    entries.iter().map(sync).collect()
}
