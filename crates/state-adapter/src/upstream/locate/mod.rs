//! Finds out whether transactions whose nonces are used were mined.
//!
//! `Mined` takes a receipt on the followed chain, and `Absent` takes [`evidence`]. What one node
//! cannot establish is asked of the next, and otherwise stays unknown. Nothing is cached.
//!
//! A read-only node is asked for no hash until a block lists it, so there only the blocks or a rival
//! can establish an absence.

mod evidence;
mod lookup;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use alloy_primitives::TxHash;
use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use tokio::time::timeout;

use self::evidence::Evidence;
use self::lookup::{Answer, NonceUser, PastNonce, Receipt};
use super::Upstreams;
use super::node::Node;
use crate::{Inclusion, Location, Sought};

/// How long a node has, unless it is the last to be asked.
const TIME_A_NODE: Duration = Duration::from_secs(5);
const TIME_FOR_LAST_NODE: Duration = Duration::from_secs(20);
const GROUP: usize = 400;
const CONCURRENT_GROUPS: usize = 4;
/// A block's receipts are read in one call if at least this many, and an eighth of them, are sought.
const MIN_FOR_BLOCK_RECEIPTS: usize = 4;
/// The searches of past state and blocks that one group may cost.
const MAX_SEARCHES: usize = 8;
/// A batch of proofs stays under what providers take in one message.
const PROOFS_A_BATCH: usize = 40;

/// The work on one transaction.
struct Case {
    sought: Sought,
    evidence: Evidence,
    answer: Answer,
    location: Location,
}

impl Upstreams {
    pub(super) async fn locate_all(&self, sought: &[Sought]) -> Vec<Location> {
        let mut locations = vec![Location::Unknown; sought.len()];
        self.first_contact().await;
        let Some(head) = self.recent.read().head() else { return locations };
        let nodes = self.ranked(Some(head));
        for (rank, node) in nodes.iter().enumerate() {
            let tip = node.tip().filter(|tip| self.recent.read().holds(tip.id()) != Some(false));
            let Some(reach) = tip.map(|tip| tip.number().min(head.number)) else { continue };
            let is_open =
                |i: &usize| locations[*i] == Location::Unknown && sought[*i].used_by <= reach;
            let mut open: Vec<_> = (0..sought.len()).filter(is_open).collect();
            open.sort_by_key(|index| sought[*index].used_by);
            let groups: Vec<_> = open.chunks(GROUP).map(<[usize]>::to_vec).collect();
            let ask = |group: Vec<usize>| async move {
                let located =
                    self.locate_at(node, group.iter().map(|i| sought[*i]).collect()).await;
                (group, located)
            };
            let mut results = stream::iter(groups).map(ask).buffer_unordered(CONCURRENT_GROUPS);
            let limit = if rank + 1 < nodes.len() { TIME_A_NODE } else { TIME_FOR_LAST_NODE };
            let collect = async {
                while let Some((group, located)) = results.next().await {
                    group
                        .into_iter()
                        .zip(located)
                        .for_each(|(i, location)| locations[i] = location);
                }
            };
            if timeout(limit, collect).await.is_err() {
                node.note_overtaken();
            }
        }
        locations
    }

    async fn locate_at(&self, node: &Arc<Node>, sought: Vec<Sought>) -> Vec<Location> {
        let case = |sought: Sought| Case {
            evidence: evidence::gather(&self.recent.read(), &sought),
            answer: Answer::Null,
            location: Location::Unknown,
            sought,
        };
        let mut cases: Vec<_> = sought.into_iter().map(case).collect();
        let asked_blocks = self.read_receipts(node, &mut cases).await;
        self.search_history(node, &mut cases).await;

        // A node whose index is pruned or unfinished may still have the receipts of a block.
        let unindexed = cases.iter().filter_map(Case::awaited_block);
        let unindexed = unindexed.filter(|block| !asked_blocks.contains(block)).take(MAX_SEARCHES);
        read_block_receipts(node, &unindexed.collect(), &mut cases).await;
        if !node.role.sends() {
            // The search may have found the block that lists it.
            read_receipts_by_hash(node, &mut cases).await;
        }

        self.prove_absences(node, &mut cases).await;
        self.reopen_unconfirmed(node, &mut cases).await;
        self.place_receipts(node, &mut cases).await;
        cases.into_iter().map(|case| case.location).collect()
    }

    /// Asks for each case's receipt, by block where that is cheaper. Returns those blocks.
    async fn read_receipts(&self, node: &Node, cases: &mut [Case]) -> BTreeSet<u64> {
        let mut counts = BTreeMap::<u64, usize>::new();
        cases
            .iter()
            .filter_map(Case::awaited_block)
            .for_each(|it| *counts.entry(it).or_default() += 1);
        counts.retain(|block, count| {
            let listed = self.recent.read().transaction_count(*block).unwrap_or(usize::MAX);
            *count >= MIN_FOR_BLOCK_RECEIPTS.max(listed / 8)
        });
        let blocks = counts.into_keys().collect();
        read_block_receipts(node, &blocks, cases).await;
        read_receipts_by_hash(node, cases).await;
        blocks
    }

    /// Completes the evidence for ranges that are not remembered, from the node's history.
    async fn search_history(&self, node: &Arc<Node>, cases: &mut [Case]) {
        let is_incomplete = |case: &&mut Case| {
            case.receipt().is_none() && matches!(case.evidence, Evidence::Incomplete { .. })
        };
        // Drawn at random, so that cases which cannot be solved do not take every attempt.
        let mut searched: Vec<_> = cases.iter_mut().filter(is_incomplete).collect();
        fastrand::shuffle(&mut searched);
        searched.truncate(MAX_SEARCHES);
        let searches =
            searched.iter().map(|it| lookup::nonce_user(node.clone(), self.verifier, it.sought));
        let users = join_all(searches.collect::<Vec<_>>()).await;
        let mut starts = BTreeSet::new();
        for (case, user) in searched.into_iter().zip(users) {
            match user {
                Some(NonceUser { hash, block }) if hash == case.sought.hash => {
                    case.evidence = Evidence::Listed(block);
                }
                Some(NonceUser { hash, block }) => {
                    case.evidence = rival_evidence(node, hash, block).await;
                    starts.insert(case.sought.after.saturating_add(1));
                }
                None => _ = starts.insert(case.sought.after.saturating_add(1)),
            }
        }
        // One witness serves every range that starts no earlier.
        for start in starts {
            let is_served =
                |case: &&mut Case| is_incomplete(case) && case.sought.after >= start - 1;
            let served: Vec<_> = cases.iter_mut().filter(is_served).collect();
            if !served.is_empty()
                && let Some(witness) = lookup::witness_from(node, start).await
            {
                served.into_iter().for_each(|case| case.add_oldest_witness(witness));
            }
        }
    }

    /// Settles the cases whose null receipt counts, asking again beside the witnesses if need be.
    async fn prove_absences(&self, node: &Node, cases: &mut [Case]) {
        let mut unproven = Vec::new();
        for case in cases.iter_mut() {
            match (case.evidence.clone(), case.answer) {
                (Evidence::Excluded { rival }, Answer::Null | Answer::Failed) => {
                    case.location = Location::Absent { rival };
                }
                (Evidence::Witnesses { rival, witnesses }, Answer::Null)
                    if node.role.sends() || rival.is_some() =>
                {
                    unproven.push((case, rival, witnesses));
                }
                _ => {}
            }
        }
        for batch in unproven.chunks_mut(PROOFS_A_BATCH) {
            let sought =
                batch.iter().map(|(case, ..)| &case.sought.hash).filter(|_| node.role.sends());
            let hashes = batch.iter().flat_map(|(_, _, witnesses)| witnesses).chain(sought);
            let hashes = Vec::from_iter(hashes.copied().collect::<BTreeSet<_>>());
            let newest = batch.iter().map(|(case, ..)| case.sought.used_by).max();
            let answers = lookup::receipts_by_hash(node, &hashes, newest).await;
            let answers: HashMap<_, _> = hashes.into_iter().zip(answers).collect();
            let is_mined =
                |hash| matches!(answers[hash], Answer::Found(it) if self.may_be_ours(&it));
            for (case, rival, witnesses) in batch {
                case.answer = answers.get(&case.sought.hash).copied().unwrap_or(case.answer);
                if matches!(case.answer, Answer::Null) && witnesses.iter().all(is_mined) {
                    case.location = Location::Absent { rival: *rival };
                }
            }
        }
    }

    /// Reopens each absence without a rival, unless the node confirms that the nonce was used within
    /// the range. Else the transaction itself may have used it, in a block that is yet to be followed.
    async fn reopen_unconfirmed(&self, node: &Node, cases: &mut [Case]) {
        let has_no_rival = |case: &&mut Case| case.location == Location::Absent { rival: None };
        let cases: Vec<_> = cases.iter_mut().filter(has_no_rival).collect();
        if cases.is_empty() {
            return;
        }
        let sought: Vec<_> = cases.iter().map(|case| case.sought).collect();
        let nonces = lookup::past_nonces(node, &sought).await;
        let recent = self.recent.read();
        for (case, nonce) in cases.into_iter().zip(nonces) {
            let is_confirmed = match (nonce, case.answer) {
                // A node that has pruned that state is far enough ahead to have the receipt.
                (PastNonce::Used, _) | (PastNonce::Pruned, Answer::Null) => true,
                (PastNonce::UsedByTip(tip), Answer::Null) => {
                    recent.head().is_some_and(|head| head.number >= tip)
                        && recent.block_of(&case.sought.hash).is_none()
                }
                _ => false,
            };
            if !is_confirmed {
                case.location = Location::Unknown;
            }
        }
    }

    /// Settles the cases whose receipts are from the followed chain.
    async fn place_receipts(&self, node: &Node, cases: &mut [Case]) {
        let heights = cases.iter().filter_map(|case| Some(case.receipt()?.block().number));
        let forgotten = heights.filter(|at| self.recent.read().timestamp(*at).is_none()).collect();
        let headers = lookup::headers(node, &forgotten).await;
        for case in cases {
            let Some(receipt) = case.receipt().filter(|it| self.may_be_ours(it)) else { continue };
            let block = receipt.block();
            let timestamp = match headers.get(&block.number) {
                // Some nodes keep the receipts of blocks that were reorged out.
                Some((hash, _)) if *hash != block.hash => continue,
                Some((_, timestamp)) => Some(*timestamp),
                None => self.recent.read().timestamp(block.number),
            };
            let success = receipt.success();
            case.location = Location::Mined(Inclusion {
                block: block.number,
                block_hash: Some(block.hash),
                timestamp,
                success,
            });
        }
    }

    /// Whether the receipt's block is ours, or older than those that are remembered.
    fn may_be_ours(&self, receipt: &Receipt) -> bool {
        let (recent, block) = (self.recent.read(), receipt.block());
        recent.holds(block).unwrap_or(recent.head().is_some_and(|head| block.number < head.number))
    }
}

/// A rival counts once it has a receipt, which the block's receipts give even without an index.
async fn rival_evidence(node: &Node, rival: TxHash, block: u64) -> Evidence {
    if lookup::receipts_by_block(node, &[block].into()).await.contains_key(&rival) {
        Evidence::Excluded { rival: Some(rival) }
    } else {
        Evidence::Witnesses { rival: Some(rival), witnesses: vec![rival] }
    }
}

async fn read_receipts_by_hash(node: &Node, cases: &mut [Case]) {
    let may_ask = |case: &Case| node.role.sends() || matches!(case.evidence, Evidence::Listed(_));
    let mut open: Vec<_> =
        cases.iter_mut().filter(|case| case.receipt().is_none() && may_ask(case)).collect();
    let hashes: Vec<_> = open.iter().map(|case| case.sought.hash).collect();
    for (case, answer) in open.iter_mut().zip(lookup::receipts_by_hash(node, &hashes, None).await) {
        case.answer = answer;
    }
}

async fn read_block_receipts(node: &Node, blocks: &BTreeSet<u64>, cases: &mut [Case]) {
    let receipts = lookup::receipts_by_block(node, blocks).await;
    for case in cases {
        case.answer = receipts.get(&case.sought.hash).map_or(case.answer, |it| Answer::Found(*it));
    }
}

impl Case {
    const fn receipt(&self) -> Option<Receipt> {
        if let Answer::Found(receipt) = self.answer { Some(receipt) } else { None }
    }

    /// The block that lists it, while it has no receipt.
    const fn awaited_block(&self) -> Option<u64> {
        match (&self.evidence, self.receipt()) {
            (Evidence::Listed(block), None) => Some(*block),
            _ => None,
        }
    }

    fn add_oldest_witness(&mut self, witness: TxHash) {
        if let Evidence::Incomplete { witnesses } = &self.evidence {
            let witnesses = witnesses.iter().copied().chain([witness]).collect();
            self.evidence = Evidence::Witnesses { rival: None, witnesses };
        }
    }
}
