//! The nodes' own count of an account's transactions, for sends that did not come through us.

use std::time::Duration;

use alloy_eips::BlockNumHash;
use alloy_primitives::{Address, U64};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::{Instant, timeout_at};

use super::Upstreams;
use super::wire::{Call, parse};
use crate::Priority;

/// A wallet waits for this, and our own count will do.
const FIRST_ANSWER: Duration = Duration::from_millis(750);
/// Each node has a pool of its own, so the others get a moment to name a higher nonce.
const OTHER_ANSWERS: Duration = Duration::from_millis(50);

impl Upstreams {
    /// The highest pending nonce among the nodes that have block `at`.
    pub(super) async fn read_pending_nonce(
        &self,
        address: Address,
        at: BlockNumHash,
    ) -> Option<u64> {
        let call = Call::new("eth_getTransactionCount", (address, "pending"));
        let nodes = self.ranked(Some(at));
        let mut asking: FuturesUnordered<_> = (nodes.iter())
            .filter(|node| self.has_block(node, at))
            .map(|node| node.call(call.clone(), Priority::Sheddable))
            .collect();
        let (mut highest, mut deadline) = (None, Instant::now() + FIRST_ANSWER);
        while let Ok(Some(reply)) = timeout_at(deadline, asking.next()).await {
            if let Ok(nonce) = parse::<U64>(reply) {
                highest = highest.max(Some(nonce.to()));
                deadline = deadline.min(Instant::now() + OTHER_ANSWERS);
            }
        }
        highest
    }
}
