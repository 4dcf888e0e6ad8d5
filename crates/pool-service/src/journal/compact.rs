//! Compaction states every live fact again at the end of the log, a slice at a time between other
//! commits, and then cuts off all that came before.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use pool_core::Key;

use super::{Record, Stored, Write};
use crate::Service;
use crate::state::State;

/// Bounds how long the pool is locked, and how long a send waits behind a slice's commit.
const SLICE_ENTRIES: usize = 1024;
const SLICE_BYTES: usize = 1 << 20;
const GROUPS_PER_CUT: u64 = 1024;
/// Roughly what the log holds for a fate, and for a transaction beyond its own bytes.
const RECORD_OVERHEAD: usize = 160;
/// Below this much garbage, only the timer starts a compaction.
const TOLERATED_GARBAGE: u64 = 8 << 20;

pub(crate) struct Compactor {
    period: Duration,
    last_run: Instant,
    /// The log's first group, and the one after the last compaction's own.
    first_group: u64,
    clean_until: u64,
}

impl Compactor {
    pub(crate) fn new(period: Duration, first_group: u64) -> Self {
        Self { period, last_run: Instant::now(), first_group, clean_until: first_group }
    }

    pub(crate) async fn run(mut self, service: &Service) {
        loop {
            tokio::time::sleep(self.period.min(Duration::from_secs(1))).await;
            if self.is_due(service) {
                self.compact(service).await;
            }
        }
    }

    /// Every `period` if anything was written, and sooner if the log is mostly garbage, so that disk
    /// use follows the pool's size whatever the traffic.
    fn is_due(&self, service: &Service) -> bool {
        let live = {
            let state = service.state.lock();
            let totals = state.pool.totals();
            totals.local_bytes
                + (totals.pending + totals.queued + state.ledger.len()) * RECORD_OVERHEAD
        };
        let journal = &service.journal;
        let bloated =
            journal.logged_bytes.load(Ordering::Relaxed) > 2 * live as u64 + TOLERATED_GARBAGE;
        let written = journal.next_group.load(Ordering::Relaxed) > self.clean_until;
        bloated || (written && self.last_run.elapsed() >= self.period)
    }

    async fn compact(&mut self, service: &Service) {
        let journal = &service.journal;
        let old_bytes = journal.logged_bytes.load(Ordering::Relaxed);
        let cut = journal.next_group.load(Ordering::Relaxed);

        service.write_durably(State::restate_position).await;
        let mut next = Some(Key::FIRST);
        while let Some(start) = next {
            next = service.write_durably(|state| restate_pooled(state, start)).await;
        }
        let mut after = None;
        while let Some(last) = service.write_durably(|state| restate_fates(state, after)).await {
            after = Some(last);
        }
        while self.first_group < cut {
            let groups = self.first_group..cut.min(self.first_group + GROUPS_PER_CUT);
            self.first_group = groups.end;
            service.write_durably(|state| state.outbox.writes.push(Write::Truncate(groups))).await;
        }
        journal.logged_bytes.fetch_sub(old_bytes, Ordering::Relaxed);
        self.clean_until = journal.next_group.load(Ordering::Relaxed);
        self.last_run = Instant::now();
        metrics::counter!("txpool_journal_compactions_total").increment(1);
    }
}

/// Logs the locals of one slice from `start`, and returns where the next begins.
fn restate_pooled(state: &mut State, start: Key) -> Option<Key> {
    let snapshot = state.pool.snapshot();
    let (mut bytes, mut previous) = (0, None);
    for (index, listed) in snapshot.range(start..).enumerate() {
        if index == SLICE_ENTRIES || bytes >= SLICE_BYTES {
            return Some(listed.key);
        }
        let sender = listed.key.sender;
        if state.pool.is_local(&sender) {
            if previous.replace(sender) != Some(sender) {
                state.log_account(sender);
            }
            bytes += listed.tx.size();
            state.outbox.log(Record::Pooled(Stored(listed.saved(true))));
        }
    }
    None
}

/// Logs the locals' fates of one slice, and returns the position of its last.
fn restate_fates(state: &mut State, after: Option<(Key, u64)>) -> Option<(Key, u64)> {
    let mut last = None;
    for fate in state.ledger.after(after).take(SLICE_ENTRIES) {
        last = Some((fate.key, fate.serial));
        if fate.local {
            state.outbox.log(Record::Fate(Box::new(fate.clone())));
        }
    }
    last
}
