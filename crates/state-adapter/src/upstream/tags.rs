//! Reads a node's `finalized` tag and sync status, beside its watcher so that heads never wait.

use std::convert::Infallible;
use std::time::Duration;

use alloy_eips::BlockNumberOrTag;
use alloy_primitives::U64;
use serde::Deserialize;
use tokio::time::{Instant, sleep};

use super::node::Node;
use super::verify::identity;
use super::wire::{Call, CallError};
use crate::Priority;

/// The tag is read after a new block, but no more often than this.
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
/// A rollup's finality advances without new blocks too.
const LONGEST_PAUSE: Duration = Duration::from_secs(12);
/// Nodes at the tip report a sync of a few blocks now and then.
const SYNC_SLACK: u64 = 16;

pub(super) async fn keep_fresh(node: &Node) -> Infallible {
    let tip = || node.view().tip.map(|tip| tip.id());
    let (mut read_at, mut sync_due) = (None, Instant::now());
    loop {
        node.wait_until(LONGEST_PAUSE, || tip() != read_at).await;
        read_at = tip();
        read_finalized(node).await;
        if sync_due <= Instant::now() || node.view().syncing_to.is_some() {
            sync_due = Instant::now() + LONGEST_PAUSE;
            read_sync_status(node).await;
        }
        sleep(SHORTEST_PAUSE).await;
    }
}

async fn read_finalized(node: &Node) {
    let call = Call::block(BlockNumberOrTag::Finalized, false);
    let finalized = match node.call(call, Priority::Essential).await {
        Ok(block) => identity(&block),
        Err(CallError::Rpc(_)) => None,
        Err(_) => return,
    };
    node.update(|view| {
        view.finalized = finalized.or(view.finalized);
        view.may_have_tag = view.finalized.is_some();
    });
}

async fn read_sync_status(node: &Node) {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Syncing {
        highest_block: U64,
    }
    // `false`, an error and a chain's own form all leave the node in good standing.
    let status = node.get::<Syncing>(Call::bare("eth_syncing")).await.ok();
    node.update(|view| {
        let near = view.tip.as_ref().map_or(0, |tip| tip.number()).saturating_add(SYNC_SLACK);
        view.syncing_to = status.map(|status| status.highest_block.to()).filter(|to| *to > near);
    });
}
