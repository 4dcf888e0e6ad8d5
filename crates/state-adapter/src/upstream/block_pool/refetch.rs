//! Looks for a verifiable copy of a block that failed verification.
//!
//! Such a block is either in the chain's own format or was altered by the peer, and only the other
//! peers can tell which. So it is accepted once each has been asked. Peers whose blocks never verify
//! are left out: on a rollup that is all of them, and each block is fetched once.

use std::ops::Range;
use std::time::{Duration, Instant};

use super::{BlockPool, Fault, MAX_BLOCKS_A_REQUEST, MAX_REQUESTS_A_PEER, REQUEST_BYTES, Request};

/// How long a block waits for a peer that is about to have it. It is one poll and a little more.
pub(super) const WAIT_FOR_LAGGING_PEER: Duration = Duration::from_millis(1250);
/// A peer whose tip is further under the block is not waited for.
const MAX_LAG: u64 = 2;
/// How long the head waits for a peer's copy before that peer counts as slow.
pub(super) const REFETCH_TIMEOUT: Duration = Duration::from_secs(3);

impl BlockPool {
    /// Whether the held block at `height` must wait for another peer's copy.
    pub(super) fn awaits_refetch(&self, height: u64, now: Instant) -> bool {
        let may_wait =
            self.held.get(&height).is_some_and(|it| now < it.since + WAIT_FOR_LAGGING_PEER);
        let lowest_tip = if may_wait { height.saturating_sub(MAX_LAG) } else { height };
        (0..self.peers.len())
            .any(|peer| self.peers[peer].has(lowest_tip) && self.may_have_better(peer, height, now))
    }

    /// Notes that `peer` has no better copy of the blocks at `heights`.
    pub(super) fn note_asked(&mut self, peer: usize, heights: Range<u64>) {
        for (_, asked) in self.to_refetch.range_mut(heights) {
            if !asked.contains(&peer) {
                asked.push(peer);
            }
        }
    }

    /// The requests for other peers' copies, lowest first.
    pub(super) fn refetches(&mut self, now: Instant) -> Vec<Request> {
        let next = self.next();
        let overdue = self.in_flight.values().find(|flight| {
            flight.request.heights.contains(&next) && flight.sent + REFETCH_TIMEOUT <= now
        });
        if let Some(flight) = overdue.filter(|_| self.to_refetch.contains_key(&next)) {
            self.penalize(flight.request.peer, Fault::Slow, now);
        }
        let most = (REQUEST_BYTES / self.block_size.max(1)).clamp(1, MAX_BLOCKS_A_REQUEST as usize);
        let mut requests = Vec::new();
        for peer in 0..self.peers.len() {
            // Other requests must not take all of a peer's room, since the head waits for these.
            while self.peers[peer].sends_verifiable_blocks()
                && self.load(peer) <= MAX_REQUESTS_A_PEER
            {
                let is_wanted = |height: &u64| {
                    self.peers[peer].has(*height)
                        && self.may_have_better(peer, *height, now)
                        && !self.in_flight.values().any(|it| {
                            it.request.peer == peer && it.request.heights.contains(height)
                        })
                };
                let Some(first) = self.to_refetch.keys().copied().find(is_wanted) else { break };
                let count = (first..u64::MAX).take(most).take_while(is_wanted).count();
                requests.push(self.send(peer, first..first + count as u64, None, now));
            }
        }
        requests
    }

    fn may_have_better(&self, index: usize, height: u64, now: Instant) -> bool {
        let peer = &self.peers[index];
        self.to_refetch.get(&height).is_some_and(|asked| !asked.contains(&index))
            && peer.sends_verifiable_blocks()
            && !peer.is_resting_as_slow(now)
    }
}
