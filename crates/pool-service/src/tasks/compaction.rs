//! Compaction states every live fact again at the end of the log, a slice at a time between other
//! commits, and then cuts off all that came before.

use std::time::Duration;

use pool_core::Key;
use tokio::time::Instant;

use crate::context::Context;
use crate::history::OUTCOME_SIZE;
use crate::journal::{Record, Write};
use crate::tracked_pool::TrackedPool;

/// Bounds how long the pool is locked, and how long a send waits behind a slice's commit.
const SLICE_ENTRIES: usize = 1024;
const SLICE_BYTES: usize = 1 << 20;
/// Bounds the files that one commit deletes.
const GROUPS_PER_CUT: u64 = 32;
/// Roughly what the log holds for a transaction beyond its own bytes.
const RECORD_OVERHEAD: usize = 160;
/// Below this much garbage, only the timer starts a compaction.
const TOLERATED_GARBAGE: u64 = 8 << 20;

pub(crate) struct Compactor {
    last_run: Instant,
    first_group: u64,
    /// How much had been logged when the last compaction ended.
    clean_until: u64,
    /// How much of all that was ever logged has been cut off.
    cut_bytes: u64,
}

impl Compactor {
    pub(crate) fn new(first_group: u64) -> Self {
        Self { last_run: Instant::now(), first_group, clean_until: 0, cut_bytes: 0 }
    }

    pub(crate) async fn run(mut self, context: &Context) {
        loop {
            tokio::time::sleep(context.config().rejournal.min(Duration::from_secs(1))).await;
            if self.is_due(context) {
                self.compact(context).await;
            }
        }
    }

    /// Every `--txpool.rejournal` if anything was written, and sooner if the log is mostly garbage, so
    /// that disk use follows the pool's size whatever the traffic.
    fn is_due(&self, context: &Context) -> bool {
        let live = context.read(|state| {
            let totals = state.pool.pool().totals();
            totals.bytes
                + (totals.pending + totals.queued) * RECORD_OVERHEAD
                + state.pool.history().len() * OUTCOME_SIZE / 2
        });
        let size = context.journal().size();
        let bloated = size.bytes - self.cut_bytes > 2 * live as u64 + TOLERATED_GARBAGE;
        let written = size.bytes > self.clean_until;
        bloated || (written && self.last_run.elapsed() >= context.config().rejournal)
    }

    async fn compact(&mut self, context: &Context) {
        // So that the cut can take all that was logged until now.
        self.cut(context, self.first_group).await;
        let old = context.journal().size();
        let restating = context.write_durably(|state| {
            state.sync.log_position(&mut state.pool);
            state.reservations.log_all(&mut state.pool);
        });
        restating.await;
        let mut next = Some(Key::FIRST);
        while let Some(start) = next {
            next = context.write_durably(|state| restate_pooled(&mut state.pool, start)).await;
        }
        let mut after = None;
        while let Some(last) =
            context.write_durably(|state| restate_outcomes(&mut state.pool, after)).await
        {
            after = Some(last);
        }
        while self.first_group < old.open_group {
            self.cut(context, old.open_group.min(self.first_group + GROUPS_PER_CUT)).await;
        }
        self.cut_bytes = old.bytes;
        self.clean_until = context.journal().size().bytes;
        self.last_run = Instant::now();
        metrics::counter!("txpool_journal_compactions_total").increment(1);
    }

    /// Closes the open group, and deletes the groups before `first_kept`.
    async fn cut(&mut self, context: &Context, first_kept: u64) {
        let groups = std::mem::replace(&mut self.first_group, first_kept)..first_kept;
        context.write_durably(|state| state.pool.outbox_mut().push(Write::Truncate(groups))).await;
    }
}

/// Logs the journalled transactions of one slice from `start`, and returns where the next begins.
fn restate_pooled(pool: &mut TrackedPool, start: Key) -> Option<Key> {
    let snapshot = pool.pool().snapshot();
    let (mut bytes, mut last_sender) = (0, None);
    for (index, listed) in snapshot.range(start..).enumerate() {
        if index == SLICE_ENTRIES || bytes >= SLICE_BYTES {
            return Some(listed.key);
        }
        let sender = listed.key.sender;
        if pool.log_pooled(listed.key) {
            bytes += listed.tx.size();
            let is_new = last_sender.replace(sender) != Some(sender);
            if let Some(account) = pool.pool().account(&sender).filter(|_| is_new) {
                pool.outbox_mut().log(Record::Account(sender, account));
            }
        }
    }
    None
}

/// Logs the journalled outcomes of one slice with their senders' accounts, and returns the position of
/// its last outcome.
fn restate_outcomes(pool: &mut TrackedPool, after: Option<(Key, u64)>) -> Option<(Key, u64)> {
    let (mut records, mut last, mut last_sender) = (Vec::new(), None, None);
    for outcome in pool.history().after(after).take(SLICE_ENTRIES) {
        last = Some((outcome.key, outcome.serial));
        if outcome.class.is_journalled() {
            records.push(Record::Outcome(Box::new(outcome.clone())));
            let sender = outcome.key.sender;
            if last_sender.replace(sender) != Some(sender) {
                let account = pool.pool().account(&sender).or(pool.history().account(sender));
                records.extend(account.map(|account| Record::Account(sender, account)));
            }
        }
    }
    records.into_iter().for_each(|record| pool.outbox_mut().log(record));
    last
}
