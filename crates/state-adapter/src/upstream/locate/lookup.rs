//! The reads from one node that locating needs.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use alloy_eips::BlockNumHash;
use alloy_primitives::{Address, B256, TxHash, U64};
use pool_core::Key;
use serde::Deserialize;

use crate::upstream::node::Node;
use crate::upstream::verify::{self, Senders, Verifier};
use crate::upstream::wire::{Call, CallError, Reply, parse};
use crate::{Priority, Sought, blocking};

/// Each round of the search for a nonce's block narrows the range by this factor.
const PROBES: u64 = 16;
/// How many blocks on each side of a height are searched for a witness.
const WITNESS_SEARCH: u64 = 16;

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Receipt {
    transaction_hash: Option<TxHash>,
    block_number: U64,
    block_hash: B256,
    status: Option<U64>,
}

impl Receipt {
    pub(super) fn block(&self) -> BlockNumHash {
        BlockNumHash::new(self.block_number.to(), self.block_hash)
    }

    pub(super) fn success(&self) -> Option<bool> {
        self.status.map(|code| !code.is_zero())
    }
}

/// A node's answer about one receipt.
#[derive(Clone, Copy, Debug)]
pub(super) enum Answer {
    Found(Receipt),
    Null,
    Failed,
}

/// The receipts of `hashes`. With a `block`, all fail unless the node shows in the same batch that
/// it has a block at that height: behind a load balancer, each batch may reach another node.
pub(super) async fn receipts_by_hash(
    node: &Node,
    hashes: &[TxHash],
    block: Option<u64>,
) -> Vec<Answer> {
    let header = block.map(|height| Call::block(height, false));
    let receipts = hashes.iter().map(|hash| Call::new("eth_getTransactionReceipt", [hash]));
    let calls: Vec<_> = header.into_iter().chain(receipts).collect();
    let mut replies = node.batch(&calls, Priority::Essential).await.into_iter();
    if block.is_some() && replies.next().and_then(|reply| verify::identity(&reply.ok()?)).is_none()
    {
        return vec![Answer::Failed; hashes.len()];
    }
    let answer = |reply| match parse(reply) {
        Ok(Some(receipt)) => Answer::Found(receipt),
        Ok(None) => Answer::Null,
        Err(_) => Answer::Failed,
    };
    replies.map(answer).collect()
}

/// All receipts of these blocks, as far as the node gives them. This needs no transaction index.
pub(super) async fn receipts_by_block(
    node: &Node,
    blocks: &BTreeSet<u64>,
) -> HashMap<TxHash, Receipt> {
    let call = |height: &u64| Call::new("eth_getBlockReceipts", [U64::from(*height)]);
    let calls: Vec<_> = blocks.iter().map(call).collect();
    let replies = node.batch(&calls, Priority::Essential).await;
    let receipts = replies.into_iter().flat_map(|it| parse::<Vec<Receipt>>(it).unwrap_or_default());
    receipts.filter_map(|receipt| Some((receipt.transaction_hash?, receipt))).collect()
}

/// The hash and time of the node's blocks at these heights, where it has them.
pub(super) async fn headers(node: &Node, heights: &BTreeSet<u64>) -> HashMap<u64, (B256, u64)> {
    let calls: Vec<_> = heights.iter().map(|height| Call::block(*height, false)).collect();
    let replies = node.batch(&calls, Priority::Essential).await.into_iter();
    let headers = replies.filter_map(|reply| verify::header(&reply.ok()?).ok());
    headers.map(|(header, id)| (id.number, (id.hash, header.timestamp))).collect()
}

/// What a node's state says of a nonce at the end of the range that it is sought in.
#[derive(Clone, Copy, Debug)]
pub(super) enum PastNonce {
    Used,
    /// The node refuses to read that state.
    Pruned,
    /// The node answers from its newest state, which is that of this block or an older one.
    UsedByTip(u64),
    /// It is unused there, or the node did not answer.
    Unconfirmed,
}

/// Reads each nonce at the end of its range, and at genesis. Only a node that ignores the block that
/// is named, as HyperEVM's does, shows it used at genesis.
pub(super) async fn past_nonces(node: &Node, sought: &[Sought]) -> Vec<PastNonce> {
    let calls = sought.iter().flat_map(|it| [0, it.used_by].map(|at| nonce_at(it.key.sender, at)));
    let calls: Vec<_> = calls.chain([Call::bare("eth_blockNumber")]).collect();
    let replies = node.batch(&calls, Priority::Essential).await;
    let mut nonces: Vec<_> = replies.into_iter().map(parse::<U64>).collect();
    let tip = nonces.pop().and_then(Result::ok);
    let judge = |(sought, [at_genesis, at_end]): (&Sought, &[Result<U64, CallError>; 2])| {
        let is_used = |next: &U64| next.to::<u64>() > sought.key.nonce;
        match (at_genesis, at_end) {
            (Ok(next), _) if is_used(next) => {
                tip.map_or(PastNonce::Unconfirmed, |tip| PastNonce::UsedByTip(tip.to()))
            }
            (Ok(_) | Err(CallError::Rpc(_)), Ok(next)) if is_used(next) => PastNonce::Used,
            (Ok(_) | Err(CallError::Rpc(_)), Err(CallError::Rpc(_))) => PastNonce::Pruned,
            _ => PastNonce::Unconfirmed,
        }
    };
    sought.iter().zip(nonces.as_chunks().0).map(judge).collect()
}

fn nonce_at(sender: Address, height: u64) -> Call {
    Call::new("eth_getTransactionCount", (sender, U64::from(height)))
}

/// The transaction that used a nonce.
pub(super) struct NonceUser {
    pub(super) hash: TxHash,
    pub(super) block: u64,
}

/// Searches the sender's past nonces for the block that used the nonce, and then that block. It
/// finds nothing where the state is pruned, or where an authorization used the nonce.
pub(super) async fn nonce_user(
    node: Arc<Node>,
    verifier: Verifier,
    sought: Sought,
) -> Option<NonceUser> {
    let Sought { key: Key { sender, nonce }, after: mut unused, used_by: mut used, .. } = sought;
    while used > unused.saturating_add(1) {
        let stride = (used - unused).div_ceil(PROBES) as usize;
        let heights: Vec<_> = (unused..used).step_by(stride).skip(1).collect();
        let calls: Vec<_> = heights.iter().map(|at| nonce_at(sender, *at)).collect();
        for (height, reply) in
            heights.into_iter().zip(node.batch(&calls, Priority::Essential).await)
        {
            // State is pruned from the oldest on, so after a failure only newer heights can tell.
            if parse::<U64>(reply).is_ok_and(|next| next.to::<u64>() > nonce) {
                used = height;
                break;
            }
            unused = height;
        }
    }
    let json = node.call(Call::block(used, true), Priority::Essential).await.ok()?;
    let block =
        blocking(move || node.read_block(&json, used, verifier, Senders::Stated)).await.ok()?;
    let mut listed = block.block.transactions.iter();
    let user = listed.find(|tx| (tx.sender, tx.nonce) == (Some(sender), nonce))?;
    Some(NonceUser { hash: user.hash, block: used })
}

/// A transaction whose receipt shows that the node's index has every transaction from `height` on:
/// one that is no newer than that, or else the first one after it.
pub(super) async fn witness_from(node: &Node, height: u64) -> Option<TxHash> {
    let older = (0..WITNESS_SEARCH).filter_map(|power| height.checked_sub(1 << power));
    let newer = (1..=WITNESS_SEARCH).map(|step| height.saturating_add(step));
    let mut has_all_from_height = true;
    for heights in [vec![height], older.collect(), newer.collect()] {
        let is_older = heights.first().is_none_or(|first| *first < height);
        let calls: Vec<_> = heights.iter().map(|height| Call::block(*height, false)).collect();
        let mut lists = node.batch(&calls, Priority::Essential).await.into_iter().map(hashes_in);
        let list = if is_older {
            lists.flatten().find(|list| !list.is_empty())
        } else {
            let first = lists.find(|list| list.as_ref().is_none_or(|list| !list.is_empty()));
            has_all_from_height &= !matches!(first, Some(None));
            first.flatten().filter(|_| has_all_from_height)
        };
        // System transactions come first or last, and may have no receipt.
        let mut tried: Vec<_> =
            list.iter().flat_map(|list| [list[0], list[list.len() - 1]]).collect();
        tried.dedup();
        let answers = receipts_by_hash(node, &tried, None).await;
        if let Some(index) = answers.iter().position(|answer| matches!(answer, Answer::Found(_))) {
            return Some(tried[index]);
        }
        // The index lacks a transaction of the range, so no later one can vouch for it.
        has_all_from_height &= is_older || tried.is_empty();
    }
    None
}

fn hashes_in(block: Reply) -> Option<Vec<TxHash>> {
    #[derive(Deserialize)]
    struct Listing {
        transactions: Option<Vec<TxHash>>,
    }
    parse::<Listing>(block).ok().map(|block| block.transactions.unwrap_or_default())
}
