//! Which of the upstreams' tips the head should reach.
//!
//! The highest, unless its height is only one node's word: a hash that we cannot recompute does not
//! cover the number. Such a tip is no target while another upstream is far lower. The block pool
//! still walks towards it, so a true one wins by its links once the head is well past the other.

use std::sync::Arc;

use crate::upstream::verify::FetchedBlock;

/// Healthy upstreams differ by less than this many blocks.
const MAX_UNPROVEN_LEAD: u64 = 16;

/// An upstream's tip.
pub(in crate::upstream) struct Candidate {
    pub(in crate::upstream) tip: Arc<FetchedBlock>,
    /// Whether the upstream also showed its parent.
    pub(in crate::upstream) is_linked: bool,
    /// Whether the upstream says that the chain is far ahead of it.
    pub(in crate::upstream) is_syncing: bool,
}

/// The index of the target among `candidates`; of equal ones, the first.
pub(in crate::upstream) fn choose(candidates: &[Candidate], head: Option<u64>) -> Option<usize> {
    let is_left_behind = |height: u64| Some(height.saturating_add(MAX_UNPROVEN_LEAD)) < head;
    let is_credible = |Candidate { tip, is_linked, .. }: &Candidate| {
        let leads = |height: u64| tip.number() > height.saturating_add(MAX_UNPROVEN_LEAD);
        let others = candidates.iter().filter(|other| !other.is_syncing);
        let is_disputed =
            others.map(|other| other.tip.number()).any(|it| !is_left_behind(it) && leads(it));
        match (tip.block.verified, is_linked) {
            (true, true) => true,
            (false, false) if head.is_some_and(leads) => false,
            _ => !is_disputed,
        }
    };
    let credible = candidates.iter().enumerate().rev().filter(|(_, it)| is_credible(it));
    credible.max_by_key(|(_, it)| (it.tip.number(), it.tip.block.verified)).map(|(index, _)| index)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::upstream::recent::tests::block;

    /// Chooses among (height, verified, linked).
    fn target(tips: &[(u64, bool, bool)], head: Option<u64>) -> Option<u64> {
        let candidate = |&(number, verified, is_linked)| {
            let (header, block) = (Default::default(), block(number, verified, &[]));
            let tip = FetchedBlock { header, block, mismatch: None, signers: Vec::new(), size: 0 };
            Candidate { tip: tip.into(), is_linked, is_syncing: false }
        };
        choose(&tips.iter().map(candidate).collect::<Vec<_>>(), head).map(|index| tips[index].0)
    }

    #[test]
    fn an_unproven_height_is_no_target_until_the_head_has_passed_the_other_upstreams() {
        let tips = [(1000, false, true), (10, false, true)];
        let by_head = [None, Some(11), Some(27)].map(|head| target(&tips, head));
        assert_eq!(by_head, [10, 10, 1000].map(Some));
        assert_eq!(target(&[(1000, true, true), (10, true, true)], Some(10)), Some(1000));
    }

    #[test]
    fn a_lone_block_without_a_parent_can_begin_a_chain_but_cannot_move_one_unproven() {
        assert_eq!(target(&[(1000, false, false)], None), Some(1000));
        assert_eq!(target(&[(1000, false, false)], Some(10)), None);
        assert_eq!(target(&[(1000, true, false)], Some(10)), Some(1000));
    }
}
