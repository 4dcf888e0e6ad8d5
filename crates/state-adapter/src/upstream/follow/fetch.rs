//! Carries out the block pool's requests.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use tokio::task::{AbortHandle, JoinSet};

use crate::upstream::block_pool::{BlockPool, Fault, Fetched, Request};
use crate::upstream::node::Node;
use crate::upstream::verify::{Senders, Verifier};
use crate::upstream::wire::{Call, CallError, lacks_state};
use crate::{Priority, blocking};

/// The id of a request, its reply, and when that came.
type Reply = (u64, Fetched, Instant);

/// A block pool with its peers, and its requests in flight.
pub(super) struct Fetcher {
    pub(super) pool: BlockPool,
    /// The pool's peers are indices into this.
    pub(super) nodes: Arc<[Arc<Node>]>,
    tasks: JoinSet<Reply>,
    by_request: HashMap<u64, AbortHandle>,
}

impl Fetcher {
    pub(super) fn new(head: alloy_eips::BlockNumHash, nodes: Arc<[Arc<Node>]>) -> Self {
        let pool = BlockPool::new(head, nodes.len());
        Self { pool, nodes, tasks: JoinSet::new(), by_request: HashMap::new() }
    }

    /// Gives the pool the replies that have come, and the nodes' tips.
    pub(super) fn refresh(&mut self) {
        while let Some(finished) = self.tasks.try_join_next() {
            self.deliver(finished.ok());
        }
        for (peer, node) in self.nodes.iter().enumerate() {
            self.pool.set_tip(peer, node.tip());
        }
    }

    /// Waits for a reply, and gives it to the pool.
    pub(super) async fn next_reply(&mut self) {
        match self.tasks.join_next().await {
            Some(finished) => self.deliver(finished.ok()),
            None => std::future::pending().await,
        }
    }

    /// Sends what the pool asks for. Returns the latest of the peers' faults, in words.
    pub(super) fn send_requests(&mut self, verifier: Verifier, senders: Senders) -> Option<String> {
        for request in self.pool.requests(Instant::now()) {
            let (id, node) = (request.id, self.nodes[request.peer].clone());
            self.by_request.insert(id, self.tasks.spawn(fetch(node, request, verifier, senders)));
        }
        for (_, task) in self.by_request.extract_if(|id, _| !self.pool.awaits(*id)) {
            task.abort();
        }
        let mut latest = None;
        for (peer, fault) in self.pool.take_faults() {
            let node = &self.nodes[peer];
            metrics::counter!("txpool_upstream_rests_total", &node.label()).increment(1);
            match fault {
                Fault::Slow | Fault::Unlinked => node.complain(fault),
                Fault::Altered => node.reject(fault),
                // These were logged with their cause, if they had one.
                Fault::Missing | Fault::Malformed => {}
            }
            latest = Some(format!("{}: {fault}", node.name()));
        }
        latest
    }

    fn deliver(&mut self, reply: Option<Reply>) {
        if let Some((id, fetched, at)) = reply {
            self.pool.reply(id, fetched, at);
        }
    }
}

async fn fetch(node: Arc<Node>, request: Request, verifier: Verifier, senders: Senders) -> Reply {
    let calls: Vec<_> = request.heights.clone().map(|height| Call::block(height, true)).collect();
    let replies = node.batch(&calls, Priority::Essential).await;
    let at = Instant::now();
    blocking(move || {
        let mut fetched = Fetched::default();
        for (height, reply) in request.heights.zip(replies) {
            match reply {
                Ok(json) if json.get() == "null" => fetched.absent.push(height),
                Ok(json) => match node.read_block(&json, height, verifier, senders) {
                    // Hardhat stands such placeholders in for the blocks that it mines in bulk.
                    Ok(block) if block.header.parent_hash.is_zero() => fetched.absent.push(height),
                    Ok(block) => fetched.blocks.push(block),
                    Err(error) => {
                        node.reject(error);
                        fetched.malformed = true;
                        break;
                    }
                },
                Err(CallError::Rpc(error)) if lacks_state(&error) => fetched.absent.push(height),
                Err(error) => node.complain(error),
            }
        }
        (request.id, fetched, at)
    })
    .await
}
