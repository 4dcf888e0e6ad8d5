//! What the updates say of blocks, reorgs, skips and finality.

use std::collections::BTreeSet;
use std::time::Duration;

use alloy_primitives::{Address, B256};
use pool_core::testing::set_code;
use serde_json::{Value, json};
use state_adapter::{Block, Touched};

use crate::*;

fn blocks(updates: &[ChainUpdate]) -> impl Iterator<Item = &Block> {
    updates.iter().flat_map(|update| &update.blocks)
}

fn touched(updates: &[ChainUpdate]) -> BTreeSet<Address> {
    let named = updates.iter().flat_map(|update| match &update.touched {
        Touched::Exactly(addresses) | Touched::Signers(addresses) => addresses.clone(),
        Touched::Unknown => panic!("{update:?}"),
    });
    named.collect()
}

#[tokio::test]
async fn blocks_that_change_their_format_are_followed_with_their_own_header_fields() {
    let (chain, node) = chain_and_node().await;
    let mut following = Following::start(&[&node]).await;
    let before = following.reach(chain.mine(&[])).await;
    node.set(|faults| faults.foreign_blocks = true);
    chain.mine(&[transfer(1, 0)]);
    let after = following.reach(chain.mine_empty(2)).await;

    let verified = blocks(&before).chain(blocks(&after)).map(|block| block.verified);
    assert_eq!(verified.collect::<Vec<_>>(), [true, false, false, false]);
    let block = blocks(&after).next().unwrap();
    let senders: Vec<_> = block.transactions.iter().map(|tx| tx.sender).collect();
    assert_eq!(senders, [None, Some(Wallet::seeded(1).address())]);
    let header: Value = block.header.get().parse().unwrap();
    assert!(header["sendRoot"].is_string() && header.get("transactions").is_none(), "{header}");
}

#[tokio::test]
async fn a_block_that_one_upstream_strips_is_taken_from_another() {
    let (chain, stripping) = chain_and_node().await;
    let slower = MockNode::start(&chain).await;
    stripping.set(|faults| faults.hides_transactions = true);
    slower.set(|faults| faults.latency = Duration::from_millis(20));
    let mut following = Following::start(&[&stripping, &slower]).await;
    (0..3).for_each(|nonce| _ = chain.mine(&[transfer(1, nonce)]));
    let updates = following.reach(chain.head()).await;
    let found = blocks(&updates).map(|block| (block.verified, block.transactions.len()));
    assert_eq!(found.collect::<Vec<_>>(), [(true, 1); 3]);
}

#[tokio::test]
async fn a_false_height_moves_nothing_though_no_block_can_be_verified() {
    const FALSE: u64 = 1_000_000;
    let (chain, liar) = chain_and_node().await;
    let honest = MockNode::start(&chain).await;
    honest.set(|faults| faults.foreign_blocks = true);
    let hash = |number: u64| B256::left_padding_from(&number.to_be_bytes());
    liar.intercept(move |method, params| {
        let number = match params.first()?.as_str()? {
            _ if method != "eth_getBlockByNumber" => return None,
            "latest" | "0xf4240" => FALSE,
            "0xf423f" => FALSE - 1,
            _ => return None,
        };
        Some(json!({
            "number": format!("{number:#x}"), "hash": hash(number), "parentHash": hash(number - 1),
            "timestamp": "0x7fffffff", "transactions": [],
        }))
    });
    let mut following = Following::resume(&[&liar, &honest], vec![chain.head()]).await;
    for _ in 0..3 {
        let updates = following.reach(chain.mine_empty(2)).await;
        assert!(updates.iter().all(|update| !update.skipped && update.head.number < FALSE));
    }
    assert_eq!(following.source.tip(), Some(chain.head()));
}

#[tokio::test]
async fn a_node_without_the_parent_of_its_head_is_followed() {
    let (chain, node) = chain_and_node().await;
    let head = chain.mine_empty(20);
    node.set(|faults| faults.pruned_below = head.number);
    let mut following = Following::resume(&[&node], Vec::new()).await;
    assert_eq!(following.next().await.head.hash, head.hash);
    following.reach(chain.mine_empty(3)).await;
}

#[tokio::test]
async fn a_catch_up_names_its_senders_and_authorities() {
    let (chain, node) = chain_and_node().await;
    let (applied, [sender, sponsor, authority]) = (chain.head(), [1, 2, 3].map(Wallet::seeded));
    chain.mine(&[transfer(1, 0)]);
    chain.mine(&[
        sponsor.sign(set_code(priced(0, 100), vec![authority.authorize(Address::ZERO, 0)]))
    ]);
    let tip = chain.mine_empty(600);
    let updates = Following::resume(&[&node], vec![applied]).await.reach(tip).await;

    assert!(updates[0].catching_up.is_some() && updates.last().unwrap().catching_up.is_none());
    assert_eq!(touched(&updates), [&sender, &sponsor, &authority].map(Wallet::address).into());
    let senders = blocks(&updates).flat_map(|block| &block.transactions).map(|tx| tx.sender);
    assert!(senders.eq([sender, sponsor].map(|wallet| Some(wallet.address()))));
}

#[tokio::test]
async fn a_burst_of_blocks_is_no_catch_up_and_costs_one_read_of_the_tag() {
    let (chain, node) = chain_and_node().await;
    let mut following = Following::start(&[&node]).await;
    chain.mine(&[transfer(1, 0)]);
    let updates = following.reach(chain.mine_empty(19)).await;
    assert!(updates.iter().all(|update| update.catching_up.is_none()));
    assert_eq!(touched(&updates), [Wallet::seeded(1).address()].into());

    let tag_reads =
        || node.calls().iter().filter(|it| it.params.contains(&json!("finalized"))).count();
    let (before, started) = (tag_reads(), std::time::Instant::now());
    for _ in 0..20 {
        following.reach(chain.mine(&[])).await;
    }
    assert!(tag_reads() - before <= started.elapsed().as_secs() as usize + 2);
}

#[tokio::test]
async fn pruned_blocks_are_skipped_and_are_no_reorg() {
    let skip = async |gap| {
        let (chain, node) = chain_and_node().await;
        let applied = vec![chain.head(), chain.mine(&[]), chain.mine(&[transfer(1, 0)])];
        let tip = chain.mine_empty(gap);
        node.set(|faults| faults.pruned_below = tip.number - 5);
        let updates = Following::resume(&[&node], applied).await.reach(tip).await;
        let moves: Vec<_> =
            updates.iter().map(|update| (update.skipped, update.rewound_to)).collect();
        assert_eq!(moves, [(true, None)]);
    };
    tokio::join!(skip(10_100), skip(100));
}

#[tokio::test]
async fn a_fast_chain_is_walked_for_more_blocks_than_a_slow_one() {
    let (chain, node) = chain_and_node().await;
    chain.edit_headers(|header| header.timestamp = header.number / 10);
    let applied = vec![chain.mine(&[])];
    let tip = chain.mine_empty(10_010);
    let updates = Following::resume(&[&node], applied).await.reach(tip).await;
    assert_eq!(blocks(&updates).count(), 10_010);
}

#[tokio::test]
async fn a_reorg_past_finality_rewinds_under_the_final_block() {
    for new_length in [3, 30] {
        let (chain, node) = chain_and_node().await;
        let mut following = Following::start(&[&node]).await;
        chain.finalize(8);
        chain.mine_empty(10);
        while following.next().await.finalized < 8 {}

        chain.finalize(0);
        let updates = following.reach(chain.reorg(9, &vec![Vec::new(); new_length])).await;
        assert_eq!(updates.iter().find_map(|update| update.rewound_to), Some(1));
        assert!(updates.last().unwrap().finalized <= 1);
    }
}

#[tokio::test]
async fn a_chain_that_was_reset_during_a_downtime_voids_every_block() {
    let (chain, node) = chain_and_node().await;
    let applied = vec![chain.mine_empty(10), chain.mine(&[])];
    let tip = chain.reorg(11, &vec![Vec::new(); 20]);
    let update = Following::resume(&[&node], applied).await.next().await;
    assert_eq!((update.head.hash, update.rewound_to, update.skipped), (tip.hash, Some(0), true));
}

#[tokio::test]
async fn depth_finalizes_only_without_the_tag_and_only_old_blocks() {
    let finalized = async |tag: Option<u64>, clock: fn(&mut alloy_consensus::Header)| {
        let (chain, node) = chain_and_node().await;
        tag.inspect(|tag| chain.finalize(*tag));
        chain.edit_headers(clock);
        let mut following = Following::start(&[&node]).await;
        // The second read of the tag shows that the first one has been taken in.
        let tag_reads =
            || node.calls().iter().filter(|it| it.params.contains(&json!("finalized"))).count();
        following.reach(chain.mine_empty(1100)).await;
        let before = tag_reads();
        following.reach(chain.mine(&[])).await;
        until(async || tag_reads() > before.max(1)).await;
        following.reach(chain.mine(&[])).await.pop().unwrap().finalized
    };
    let one_a_second =
        |header: &mut alloy_consensus::Header| header.timestamp -= 11 * header.number;
    let found = tokio::join!(
        finalized(None, |_| ()),
        finalized(Some(0), |_| ()),
        finalized(None, one_a_second)
    );
    assert_eq!(found, (1102 - 1024, 0, 0));
}
