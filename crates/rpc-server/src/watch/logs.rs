//! Logs for subscriptions and filters. A block's logs are fetched once however many are watching, and
//! only if someone is.

use std::collections::VecDeque;
use std::sync::Arc;

use alloy_eips::BlockNumHash;
use alloy_primitives::B256;
use alloy_rpc_types_eth::{Filter, Log};
use backon::{ExponentialBuilder, Retryable};
use parking_lot::Mutex;
use rpc_api::RpcError;
use serde_json::json;
use tokio::sync::OnceCell;

use super::Notices;
use crate::{Api, error};

const CACHED_BLOCKS: usize = 32;
/// How deep a reorg can be for its logs to be sent again as `removed`.
const REMOVABLE_BLOCKS: u64 = 128;

type BlockLogs = Arc<OnceCell<Vec<Arc<Log>>>>;

#[derive(Default)]
pub(crate) struct LogCache(Mutex<VecDeque<(B256, BlockLogs)>>);

impl LogCache {
    fn slot(&self, block: B256) -> BlockLogs {
        let mut slots = self.0.lock();
        if let Some((_, logs)) = slots.iter().find(|(hash, _)| *hash == block) {
            return logs.clone();
        }
        let logs = BlockLogs::default();
        slots.push_front((block, logs.clone()));
        slots.truncate(CACHED_BLOCKS);
        logs
    }
}

pub(crate) struct LogWatch {
    pub(super) filter: Filter,
    /// What was sent for the newest blocks, with each one's number.
    sent: VecDeque<(u64, Arc<Log>)>,
}

impl LogWatch {
    pub(super) const fn new(filter: Filter) -> Self {
        Self { filter, sent: VecDeque::new() }
    }

    pub(super) async fn add_block(
        &mut self,
        api: &Api,
        block: BlockNumHash,
        out: &mut Notices<'_>,
    ) -> Result<(), RpcError> {
        let Filter { block_option, .. } = &self.filter;
        let in_range = self.filter.get_from_block().is_none_or(|first| first <= block.number)
            && self.filter.get_to_block().is_none_or(|last| block.number <= last)
            && block_option.as_block_hash().is_none_or(|hash| *hash == block.hash);
        if !in_range {
            return Ok(());
        }
        let fetch = async || {
            let json =
                api.ask_chain_with("eth_getLogs", json!({ "blockHash": block.hash })).await?;
            let logs: Vec<Log> = serde_json::from_slice(&json.0).map_err(error::internal)?;
            Ok::<_, RpcError>(logs.into_iter().map(Arc::new).collect())
        };
        let still_wanted = |_: &RpcError| !api.service.was_reorged(block);
        let slot = api.logs.slot(block.hash);
        let logs = match slot
            .get_or_try_init(|| fetch.retry(ExponentialBuilder::new()).when(still_wanted))
            .await
        {
            Ok(logs) => logs,
            Err(error) => return if still_wanted(&error) { Err(error) } else { Ok(()) },
        };
        while self
            .sent
            .pop_front_if(|(number, _)| *number + REMOVABLE_BLOCKS <= block.number)
            .is_some()
        {}
        for log in logs.iter().filter(|log| self.filter.matches(&log.inner)) {
            out.push(|json| _ = json.value(&**log));
            self.sent.push_back((block.number, log.clone()));
        }
        Ok(())
    }

    pub(super) fn rewind(&mut self, ancestor: u64, out: &mut Notices<'_>) {
        let kept = self.sent.partition_point(|(number, _)| *number <= ancestor);
        for (_, log) in self.sent.drain(kept..) {
            out.push(|json| _ = json.value(&Log { removed: true, ..Log::clone(&log) }));
        }
    }
}
