//! One peer of the block pool: its tip, and its record.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use alloy_eips::BlockNumHash;

use crate::upstream::verify::FetchedBlock;

/// The rest after one strike.
const REST: Duration = Duration::from_millis(125);
/// So the longest rest is about a minute.
const MAX_STRIKES: u32 = 10;
/// The longest rest of a peer that alone has the next block.
pub(super) const LAST_RESORT: Duration = Duration::from_secs(1);
/// After this many unverifiable blocks in a row, a peer is not expected to send better ones.
const MAX_MISMATCHES: u32 = 16;

/// What a peer did wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(in crate::upstream) enum Fault {
    /// It failed, or lacked a block under its tip, as a node behind a load balancer may.
    #[error("it does not serve a block under its tip")]
    Missing,
    /// It timed out, fell under the minimum rate, or was overtaken by a second peer.
    #[error("it is too slow in sending blocks")]
    Slow,
    /// It sent a block that its successor does not name.
    #[error("it sent blocks that do not link")]
    Unlinked,
    #[error("it sent something other than the block that was asked for")]
    Malformed,
    #[error("it sent a block that does not verify, and another upstream's copy does")]
    Altered,
}

impl Fault {
    const fn strikes(self) -> u32 {
        match self {
            Self::Missing => 1,
            Self::Unlinked => 3,
            Self::Slow => 5,
            Self::Malformed | Self::Altered => 8,
        }
    }
}

#[derive(Default)]
pub(super) struct Peer {
    pub(super) tip: Option<Arc<FetchedBlock>>,
    pub(super) strikes: u32,
    /// From when to when.
    pub(super) rest: Option<Range<Instant>>,
    last_fault: Option<Fault>,
    /// How many of its latest blocks in a row failed verification.
    mismatches: u32,
}

impl Peer {
    pub(super) fn has(&self, height: u64) -> bool {
        self.height() >= Some(height)
    }

    pub(super) fn height(&self) -> Option<u64> {
        self.tip.as_ref().map(|tip| tip.number())
    }

    pub(super) fn is_available(&self, now: Instant) -> bool {
        self.rest.as_ref().is_none_or(|rest| rest.end <= now)
    }

    pub(super) fn is_resting_as_slow(&self, now: Instant) -> bool {
        !self.is_available(now) && self.last_fault == Some(Fault::Slow)
    }

    /// Whether it has failed often or badly of late.
    pub(super) const fn is_suspect(&self) -> bool {
        self.strikes > 2
    }

    pub(super) const fn sends_verifiable_blocks(&self) -> bool {
        self.mismatches < MAX_MISMATCHES
    }

    pub(super) const fn note_block(&mut self, block: &FetchedBlock) {
        self.mismatches =
            if block.mismatch.is_some() { self.mismatches.saturating_add(1) } else { 0 };
    }

    /// Whether its tip shows another block in the place of `block`.
    pub(super) fn contradicts(&self, block: BlockNumHash) -> bool {
        let mut shown = self.tip.iter().flat_map(|tip| tip.parent().into_iter().chain([tip.id()]));
        shown.any(|id| id.number == block.number && id != block)
    }

    pub(super) fn penalize(&mut self, fault: Fault, now: Instant) {
        // Requests that were sent together and fail together count once.
        if self.is_available(now) || fault != Fault::Missing {
            self.strikes = MAX_STRIKES.min(self.strikes + fault.strikes());
        }
        self.last_fault = Some(fault);
        self.rest = Some(now..now + REST * (1 << self.strikes.max(1)) / 2);
    }
}
