//! The highest block that can no longer be reorged.
//!
//! While a node gives the `finalized` tag, only the tag decides: finality that stalls is a reason to
//! wait. Without the tag, or if the operator opts for it, a block is final once it is both deep and
//! an hour old. Depth alone is under two minutes on a fast chain. Age is in the chain's own time, so
//! a chain that halts finalizes nothing.

use std::collections::VecDeque;

use alloy_eips::BlockNumHash;

use crate::upstream::recent::Recent;

const DEFAULT_DEPTH: u64 = 1024;
const MIN_AGE_SECONDS: u64 = 3600;

/// What the upstreams say of finality.
pub(super) struct Tags {
    pub(super) finalized: Vec<BlockNumHash>,
    /// Whether any upstream gives the tag, or has yet to be asked.
    pub(super) is_supported: bool,
}

pub(super) struct Finality {
    /// The operator's depth, which applies even beside the tag.
    depth: Option<u64>,
    finalized: u64,
    /// A tag above the head. Where blocks are final at once, every fresh tag is.
    awaited: Option<BlockNumHash>,
    /// For each second of the last hour that has blocks, its time and its highest block.
    young: VecDeque<(u64, u64)>,
    /// The highest block that is known to be an hour old.
    old: u64,
}

impl Finality {
    pub(super) const fn new(finalized: u64, depth: Option<u64>) -> Self {
        Self { depth, finalized, awaited: None, young: VecDeque::new(), old: 0 }
    }

    pub(super) const fn finalized(&self) -> u64 {
        self.finalized
    }

    /// Notes a new head.
    pub(super) fn push(&mut self, number: u64, timestamp: u64) {
        while self.young.pop_back_if(|(time, _)| *time >= timestamp).is_some() {}
        self.young.push_back((timestamp, number));
        let is_old = |(time, _): &mut (u64, u64)| timestamp - *time >= MIN_AGE_SECONDS;
        while let Some((_, number)) = self.young.pop_front_if(is_old) {
            self.old = number;
        }
    }

    /// Forgets the blocks above `height`, even final ones.
    pub(super) fn rewind(&mut self, height: u64) {
        self.young.retain(|(_, number)| *number <= height);
        (self.finalized, self.old) = (self.finalized.min(height), self.old.min(height));
        self.awaited = None;
    }

    /// Moves finality as far as it can go. `is_walking` says that a catch-up is following the links
    /// towards the upstreams' tips, so that a tag above the head covers it.
    pub(super) fn advance(&mut self, recent: &Recent, tags: &Tags, is_walking: bool) {
        let head = recent.head().map_or(0, |head| head.number);
        let known = self.awaited.iter().chain(&tags.finalized);
        let on_our_chain = known
            .clone()
            .filter(|tag| recent.holds(**tag).unwrap_or(tag.number < head || is_walking));
        let tagged = on_our_chain.map(|tag| tag.number).max().unwrap_or(0);
        self.awaited = known.filter(|tag| tag.number > head).min_by_key(|tag| tag.number).copied();

        let depth = self.depth.or((!tags.is_supported).then_some(DEFAULT_DEPTH));
        let buried = depth.map_or(0, |depth| head.saturating_sub(depth).min(self.old));
        self.finalized = self.finalized.max(tagged).max(buried).min(head);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::upstream::recent::tests::id;

    /// The final block after 5,000 that come this many milliseconds apart.
    fn finalized(millis: u64, tag: Option<u64>, depth: Option<u64>) -> u64 {
        let mut finality = Finality::new(0, depth);
        (0..=5000).for_each(|number| finality.push(number, number * millis / 1000));
        let tags =
            Tags { finalized: tag.map(id).into_iter().collect(), is_supported: tag.is_some() };
        finality.advance(&Recent::new((0..=5000).map(id)), &tags, false);
        finality.finalized()
    }

    #[test]
    fn only_the_tag_finalizes_unless_the_operator_opts_for_depth() {
        assert_eq!(finalized(12_000, Some(0), None), 0);
        assert_eq!(finalized(100, Some(4990), None), 4990);
        assert_eq!(finalized(12_000, Some(0), Some(500)), 4500);
        assert_eq!(finalized(12_000, Some(4990), Some(500)), 4990);
    }

    #[test]
    fn without_the_tag_a_block_must_be_old_as_well_as_deep() {
        let by_block_time = [12_000, 1000, 100].map(|millis| finalized(millis, None, None));
        assert_eq!(by_block_time, [5000 - 1024, 5000 - 3600, 0]);
    }

    #[test]
    fn a_tag_that_is_always_ahead_counts_once_the_head_reaches_it_on_the_same_branch() {
        let mut finality = Finality::new(0, None);
        let other = BlockNumHash::new(25, id(0).hash);
        let heights = [(5, id(10)), (12, id(17)), (19, other), (26, id(31))].map(|(head, tag)| {
            let tags = Tags { finalized: vec![tag], is_supported: true };
            finality.advance(&Recent::new((0..=head).map(id)), &tags, false);
            finality.finalized()
        });
        assert_eq!(heights, [0, 10, 17, 17]);
    }
}
