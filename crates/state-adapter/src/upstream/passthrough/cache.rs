//! Answers that cannot change within a head, and the calls for them that are under way.
//!
//! An entry's key includes the head's hash, so a new head or a reorg needs no invalidation, and an
//! answer is never older than the head that its caller sees.

use std::sync::Arc;
use std::time::Duration;

use alloy_primitives::map::B256Map;
use alloy_primitives::{B256, Keccak256};
use parking_lot::Mutex;
use rpc_api::Meter;
use rpc_api::params::server_error;
use tokio::sync::OnceCell;
use tokio::time::Instant;

use super::Answer;
use crate::upstream::wire::Call;

const MAX_BYTES: usize = 32 << 20;
const MAX_ANSWER_BYTES: usize = 4 << 20;
/// Roughly what an entry takes beside its answer.
const ENTRY_BYTES: usize = 256;
/// A node's advice on fees follows its pool too, so on a quiet chain it is asked again.
const MAX_AGE: Duration = Duration::from_secs(15);

/// An answer, and whether later callers may have it too.
pub(super) struct Fetched {
    pub(super) answer: Answer,
    pub(super) is_lasting: bool,
}

type Entry = Arc<OnceCell<Fetched>>;

#[derive(Default)]
pub(in crate::upstream) struct Cache(Mutex<Contents>);

#[derive(Default)]
struct Contents {
    /// The head of the newest caller, and when that first asked.
    generation: Option<(B256, Instant)>,
    entries: B256Map<Entry>,
    bytes: usize,
}

impl Cache {
    /// The answer to `call` at `head`: a kept one, that of an equal call under way, or else `fetch`'s.
    /// If the caller that is fetching goes away or runs out of room, the next takes over.
    pub(super) async fn get(
        &self,
        head: B256,
        call: &Call,
        fetch: impl Future<Output = Fetched>,
    ) -> Answer {
        let mut hasher = Keccak256::new();
        for part in [head.as_slice(), call.method.as_bytes(), call.params.get().as_bytes()] {
            hasher.update(part);
        }
        let key = hasher.finalize();
        let entry = self.0.lock().entry(head, key, Instant::now());
        let mut has_fetched = false;
        let fetch = async || {
            let fetched = fetch.await;
            if is_out_of_room() {
                return Err(no_room());
            }
            self.0.lock().settle(key, &entry, &fetched);
            has_fetched = true;
            Ok(fetched)
        };
        let answer = &entry.get_or_try_init(fetch).await?.answer;
        // The caller that fetched was charged as the reply came in.
        if let (Ok(json), false) = (answer, has_fetched) {
            Meter::current().charge(json.get().len()).map_err(|_| no_room())?;
        }
        answer.clone()
    }
}

/// Whether the client that this task serves has used up its memory.
pub(super) fn is_out_of_room() -> bool {
    Meter::current().charge(0).is_err()
}

/// The server puts its own words in the place of these.
fn no_room() -> rpc_api::RpcError {
    server_error("there is no room for the reply")
}

impl Contents {
    fn entry(&mut self, head: B256, key: B256, now: Instant) -> Entry {
        let is_current =
            self.generation.is_some_and(|(it, since)| it == head && now < since + MAX_AGE);
        if !is_current || self.bytes > MAX_BYTES {
            *self = Self { generation: Some((head, now)), ..Self::default() };
        }
        let new = || {
            self.bytes += ENTRY_BYTES;
            Entry::default()
        };
        self.entries.entry(key).or_insert_with(new).clone()
    }

    fn settle(&mut self, key: B256, entry: &Entry, fetched: &Fetched) {
        if !self.entries.get(&key).is_some_and(|held| Arc::ptr_eq(held, entry)) {
            return;
        }
        let size = fetched.answer.as_ref().map(|json| json.get().len()).ok();
        match size.filter(|size| fetched.is_lasting && *size <= MAX_ANSWER_BYTES) {
            Some(size) if self.bytes + size <= MAX_BYTES + MAX_ANSWER_BYTES => self.bytes += size,
            _ => {
                self.entries.remove(&key);
                self.bytes -= ENTRY_BYTES;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use serde_json::value::to_raw_value;

    use super::*;

    #[tokio::test]
    async fn memory_stays_bounded_within_one_head() {
        let (cache, answer) = (Cache::default(), to_raw_value(&"a".repeat(1 << 20)).unwrap());
        for number in 0..100 {
            let fetch = async { Fetched { answer: Ok(answer.clone()), is_lasting: true } };
            cache.get(B256::ZERO, &Call::block(number, true), fetch).await.unwrap();
            assert!(cache.0.lock().entries.len() <= 33);
        }
    }

    #[tokio::test]
    async fn a_waiting_caller_takes_over_from_one_that_went_away() {
        let (cache, call) = (Cache::default(), Call::bare("eth_gasPrice"));
        let mut first = Box::pin(cache.get(B256::ZERO, &call, std::future::pending()));
        let fetch = async { Fetched { answer: Ok(Box::default()), is_lasting: false } };
        let mut second = Box::pin(cache.get(B256::ZERO, &call, fetch));
        assert!((&mut first).now_or_never().is_none() && (&mut second).now_or_never().is_none());
        drop(first);
        assert!(second.await.is_ok());
        assert!(cache.0.lock().entries.is_empty());
    }
}
