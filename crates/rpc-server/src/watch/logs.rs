//! Logs for subscriptions and filters. A block's logs are fetched once however many are watching, and
//! only if someone is. Watchers keep none: what a reorg removes is read from the shared cache.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use alloy_eips::BlockNumHash;
use alloy_primitives::B256;
use alloy_rpc_types_eth::{Filter, Log};
use backon::{ExponentialBuilder, Retryable};
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use pool_service::{CursorError, Service};
use rpc_api::{RpcError, params};
use serde_json::value::to_raw_value;
use state_adapter::blocking;

use super::notices::Notices;
use crate::limits::{Memory, Overhead};
use crate::{chain, error};

/// How deep a reorg can be for its logs to be sent again as `removed`.
const REMOVABLE_BLOCKS: usize = 128;
/// The cache holds no more blocks, and it keeps the newest few whatever their size.
const MAX_CACHED: usize = 1024;
const MIN_CACHED: usize = 8;

type Fetch = Shared<BoxFuture<'static, Result<Arc<[Log]>, RpcError>>>;

/// The logs of the highest blocks that were asked for.
pub(super) struct LogCache {
    service: Arc<Service>,
    memory: Arc<Memory>,
    capacity: usize,
    blocks: Mutex<Blocks>,
}

#[derive(Default)]
struct Blocks {
    fetching: BTreeMap<(u64, B256), Fetch>,
    fetched: BTreeMap<(u64, B256), Cached>,
    size: usize,
}

struct Cached {
    logs: Arc<[Log]>,
    size: usize,
    _counted: Overhead,
}

impl LogCache {
    pub(super) fn new(service: Arc<Service>, memory: Arc<Memory>, capacity: usize) -> Arc<Self> {
        Arc::new(Self { service, memory, capacity, blocks: Mutex::default() })
    }

    fn cached(&self, block: BlockNumHash) -> Option<Arc<[Log]>> {
        self.blocks.lock().fetched.get(&block.into_components()).map(|it| it.logs.clone())
    }

    async fn get(self: &Arc<Self>, block: BlockNumHash) -> Result<Arc<[Log]>, RpcError> {
        if let Some(logs) = self.cached(block) {
            return Ok(logs);
        }
        // A task of its own, since a watcher whose client stalls is not polled.
        let start = || {
            let task = tokio::spawn(self.clone().fetch(block));
            task.map(|joined| joined.map_err(error::internal)?).boxed().shared()
        };
        let key = block.into_components();
        let fetch = self.blocks.lock().fetching.entry(key).or_insert_with(start).clone();
        fetch.await
    }

    async fn fetch(self: Arc<Self>, block: BlockNumHash) -> Result<Arc<[Log]>, RpcError> {
        let read = async || {
            let filter = [serde_json::json!({ "blockHash": block.hash })];
            let params = to_raw_value(&filter).map_err(error::internal)?;
            let json = chain::read(&self.service, "eth_getLogs", Some(&params)).await?;
            let size = json.get().len();
            let logs = blocking(move || serde_json::from_str::<Vec<Log>>(json.get())).await;
            Ok::<_, RpcError>((Arc::<[Log]>::from(logs.map_err(error::internal)?), size))
        };
        let still_wanted = |_: &RpcError| !self.service.was_reorged(block);
        let outcome = read.retry(ExponentialBuilder::new()).when(still_wanted).await;

        let (mut blocks, key) = (self.blocks.lock(), block.into_components());
        blocks.fetching.remove(&key);
        let (logs, size) = match outcome {
            Ok(fetched) => fetched,
            Err(error) => return if still_wanted(&error) { Err(error) } else { Ok([].into()) },
        };
        let cached = Cached { logs: logs.clone(), size, _counted: self.memory.overhead(size) };
        let again = blocks.fetched.insert(key, cached);
        blocks.size = blocks.size + size - again.map_or(0, |it| it.size);
        while (blocks.fetched.len() > MAX_CACHED
            || (blocks.size > self.capacity && blocks.fetched.len() > MIN_CACHED))
            && let Some((_, lowest)) = blocks.fetched.pop_first()
        {
            blocks.size -= lowest.size;
        }
        Ok(logs)
    }
}

pub(crate) struct LogWatch {
    filter: Arc<Filter>,
    /// What has happened, and has yet to be turned into notices.
    work: VecDeque<Step>,
    /// The newest blocks whose logs were sent.
    sent: VecDeque<BlockNumHash>,
}

#[derive(Clone, Copy)]
enum Step {
    Block(BlockNumHash),
    /// The blocks above this height have left the chain.
    Reorg(u64),
}

impl LogWatch {
    pub(super) fn new(filter: Filter) -> Self {
        Self { filter: Arc::new(filter), work: VecDeque::new(), sent: VecDeque::new() }
    }

    pub(super) fn filter(&self) -> Arc<Filter> {
        self.filter.clone()
    }

    /// How many addresses, topics and blocks it may hold.
    pub(super) fn entries(&self) -> usize {
        params::list_lengths(&self.filter).sum::<usize>() + REMOVABLE_BLOCKS / 2
    }

    pub(super) fn note_block(&mut self, block: BlockNumHash) {
        let filter = &self.filter;
        if filter.get_from_block().is_none_or(|first| first <= block.number)
            && filter.get_to_block().is_none_or(|last| block.number <= last)
            && filter.block_option.as_block_hash().is_none_or(|hash| *hash == block.hash)
        {
            self.work.push_back(Step::Block(block));
        }
    }

    pub(super) fn note_reorg(&mut self, ancestor: u64) {
        self.work.push_back(Step::Reorg(ancestor));
    }

    pub(super) fn has_work(&self) -> bool {
        !self.work.is_empty()
    }

    /// Writes the logs of one block: a new one, or one that a reorg has removed.
    pub(super) async fn write_next(
        &mut self,
        cache: &Arc<LogCache>,
        out: &mut Notices<'_>,
    ) -> Result<(), RpcError> {
        let Some(step) = self.work.front().copied() else { return Ok(()) };
        out.examined += 1;
        match step {
            Step::Block(block) => {
                if self.write(&cache.get(block).await?, false, out) {
                    if self.sent.len() == REMOVABLE_BLOCKS {
                        self.sent.pop_front();
                    }
                    self.sent.push_back(block);
                }
            }
            Step::Reorg(ancestor) => {
                let kept = self.sent.partition_point(|block| block.number <= ancestor);
                if let Some(block) = self.sent.get(kept) {
                    let logs = cache.cached(*block).ok_or(CursorError::TooOld);
                    self.write(&logs.map_err(error::cursor)?, true, out);
                    self.sent.remove(kept);
                    return Ok(());
                }
            }
        }
        self.work.pop_front();
        Ok(())
    }

    /// Returns whether any matched.
    fn write(&self, logs: &[Log], removed: bool, out: &mut Notices<'_>) -> bool {
        let before = out.len();
        out.examined += logs.len();
        for log in logs.iter().filter(|log| self.filter.matches(&log.inner)) {
            out.push(|json| match removed {
                true => json.value(&Log { removed, ..log.clone() }),
                false => json.value(log),
            });
        }
        out.len() > before
    }
}
