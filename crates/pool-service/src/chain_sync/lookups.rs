//! Asks for receipts until the outcomes that lack one are complete. No head waits for this.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use alloy_primitives::TxHash;
use alloy_primitives::map::B256Map;
use itertools::Itertools;
use pool_core::{Key, Time};
use state_adapter::{Location, Sought};

use crate::history::NonceUse;
use crate::tracked_pool::TrackedPool;

const NONCES_AT_ONCE: usize = 500;
/// The wait after the first attempt in vain. It doubles with each.
const FIRST_RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(30);
/// A receipt that would only add a transaction's status is given up after this many attempts.
const STATUS_ATTEMPTS: u32 = 12;

/// The answers to some lookups, by hash.
pub(crate) type Located = B256Map<Location>;

/// How a nonce that was used by `block` was used, if the locations of all its `versions` tell.
pub(super) fn resolve(
    versions: impl IntoIterator<Item = TxHash>,
    located: &Located,
    block: u64,
    head: u64,
) -> Option<NonceUse> {
    let (mut all_absent, mut rival) = (true, None);
    for hash in versions {
        match located.get(&hash) {
            Some(Location::Mined(inclusion)) if inclusion.block <= head => {
                return Some(NonceUse::By(hash, *inclusion));
            }
            Some(Location::Absent { rival: named }) => rival = rival.or(*named),
            _ => all_absent = false,
        }
    }
    all_absent.then_some(NonceUse::Elsewhere { block, rival })
}

#[derive(Debug, Default)]
pub(super) struct Lookups {
    due: BTreeSet<(Time, Key)>,
    /// For each nonce that is due or being looked up, the attempts so far.
    attempts: BTreeMap<Key, u32>,
}

impl Lookups {
    /// Whether an answer may still come soon. Some never come, and nothing may wait for those.
    pub(super) fn is_busy(&self) -> bool {
        self.attempts.values().any(|attempts| *attempts < STATUS_ATTEMPTS)
    }

    pub(super) fn next_due(&self) -> Option<Time> {
        self.due.first().map(|(at, _)| *at)
    }

    /// What to look up now. It is asked for again unless [`Self::apply`] completes it.
    pub(super) fn take_due(&mut self, pool: &mut TrackedPool, now: Time) -> Vec<Sought> {
        for key in pool.take_lookups() {
            if let Entry::Vacant(attempts) = self.attempts.entry(key) {
                attempts.insert(0);
                self.due.insert((now, key));
            }
        }
        let mut sought = Vec::new();
        for _ in 0..NONCES_AT_ONCE {
            let Some(&(_, key)) = self.due.first().filter(|(at, _)| *at <= now) else { break };
            self.due.pop_first();
            let before = sought.len();
            sought.extend(pool.history().at(key).filter(|it| it.lacks_receipt()).filter_map(
                |it| {
                    let used_by = it.used_at?;
                    let after = it.unknown_after.unwrap_or(used_by.saturating_sub(1));
                    Some(Sought { hash: it.hash, key, after, used_by })
                },
            ));
            if sought.len() == before {
                self.attempts.remove(&key);
            }
        }
        sought
    }

    pub(super) fn apply(
        &mut self,
        pool: &mut TrackedPool,
        sought: &[Sought],
        located: &Located,
        now: Time,
    ) {
        let head = pool.pool().head().number;
        for &Sought { key, used_by, .. } in sought.iter().dedup_by(|a, b| a.key == b.key) {
            let versions = pool.history().at(key).filter(|it| it.lacks_receipt()).map(|it| it.hash);
            let versions: Vec<_> = versions.collect();
            if !versions.is_empty()
                && let Some(used) = resolve(versions, located, used_by, head)
            {
                pool.use_nonce(key, used);
            }
            let attempts = self.attempts.get(&key).copied().unwrap_or(0);
            let is_open = pool.history().at(key).any(|it| {
                it.unknown_after.is_some() || (it.lacks_receipt() && attempts < STATUS_ATTEMPTS)
            });
            if is_open {
                let wait = LONGEST_RETRY.min(FIRST_RETRY * (1 << attempts.min(16)));
                self.attempts.insert(key, attempts + 1);
                self.due.insert((now + wait, key));
            } else {
                self.attempts.remove(&key);
                pool.give_up_receipts(key);
            }
        }
    }
}
