//! Finds the highest applied block that is on a node's chain.
//!
//! Only a different hash shows that a block was replaced. A missing header shows nothing, since
//! nodes prune them.

use alloy_consensus::Header;
use alloy_eips::BlockNumHash;
use parking_lot::RwLock;
use serde_json::Value;

use crate::Priority;
use crate::upstream::node::Node;
use crate::upstream::recent::Recent;
use crate::upstream::verify::{self, FetchedBlock};
use crate::upstream::watcher::optional;
use crate::upstream::wire::{Call, CallError};

/// Most reorgs are shallow, so the first round asks for few headers.
const FIRST_ROUND: usize = 4;
const LATER_ROUNDS: usize = 100;

pub(super) enum Ancestor {
    Found(Box<Header>, BlockNumHash),
    /// The node has other blocks from this height up, and no shared one was found under it.
    Below(u64),
    /// The node no longer has the headers, and nothing that it has contradicts ours.
    Pruned,
}

/// `replaced` is the height of a block of ours that the node is already known not to have.
pub(super) async fn find(
    node: &Node,
    tip: &FetchedBlock,
    recent: &RwLock<Recent>,
    mut replaced: Option<u64>,
) -> Result<Ancestor, CallError> {
    let failed = |why: &str| CallError::Failed(why.into());
    if recent.read().head().is_some_and(|head| tip.number() < head.number) {
        let syncing = optional(node.get::<Value>(Call::bare("eth_syncing")).await)?;
        if syncing.is_some_and(|syncing| syncing.is_object()) {
            return Err(failed("it is still syncing"));
        }
        replaced = Some(tip.number() + 1);
    }
    match recent.read().holds(tip.id()) {
        Some(true) => return Ok(Ancestor::Found(tip.header.clone().into(), tip.id())),
        Some(false) => replaced = Some(tip.number()),
        None => {}
    }
    let (mut from, mut count) = (Some(tip.number()), FIRST_ROUND);
    while let Some(height) = from {
        let ours = recent.read().down_from(height, count);
        let calls: Vec<_> = ours.iter().map(|id| Call::block(id.number, false)).collect();
        let mut is_pruned = false;
        for (id, reply) in ours.iter().zip(node.batch(&calls, Priority::Essential).await) {
            let Some(json) = optional(reply)?.filter(|json| json.get() != "null") else {
                is_pruned = true;
                continue;
            };
            let (header, theirs) = verify::header(&json).map_err(|bad| failed(&bad.to_string()))?;
            if theirs == *id && !is_pruned {
                return Ok(Ancestor::Found(header.into(), *id));
            }
            // Pruning takes the oldest first and spares only the genesis block, so this is a
            // lagging node behind a load balancer.
            if theirs == *id && id.number > 0 && replaced.is_some() {
                return Err(failed("it lacks a block under its tip"));
            }
            if theirs == *id {
                break;
            }
            replaced = Some(id.number);
        }
        from = ours.last().filter(|_| !is_pruned).and_then(|lowest| lowest.number.checked_sub(1));
        count = LATER_ROUNDS;
    }
    Ok(replaced.map_or(Ancestor::Pruned, Ancestor::Below))
}
