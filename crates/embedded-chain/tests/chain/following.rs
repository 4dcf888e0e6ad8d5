//! The updates that the pool is given.

use alloy_eips::BlockNumHash;
use alloy_primitives::B256;
use futures_util::{FutureExt, StreamExt};
use pool_core::testing::transfer;
use state_adapter::{
    BlockTx, ChainSource, Inclusion, Location, Priority, Progress, Sought, SourceError, Touched,
};

use crate::fixture::*;

#[tokio::test]
async fn missed_blocks_are_replayed_and_then_live_ones_follow() {
    let mut chain = Fixture::new().await;
    let applied = chain.id();
    let sent = [0, 1, 2].map(|nonce| wallet(0).tx(transfer(nonce)));
    chain.mine(&sent[..1]).await;
    chain.mine(&sent[1..2]).await;

    let mut chain = chain.restart().await;
    let mut updates = chain.chain.clone().follow(vec![applied]);
    for (tx, catching_up) in sent.iter().zip([Some(Progress { starting: 0, highest: 2 }), None]) {
        let update = updates.next().await.unwrap().unwrap();
        let mined = BlockTx { hash: tx.hash(), sender: Some(tx.sender()), nonce: tx.nonce() };
        assert_eq!(update.blocks[0].transactions, [mined]);
        assert_eq!((update.finalized, update.catching_up), (tx.nonce() + 1, catching_up));
    }
    assert!(updates.next().now_or_never().is_none());

    chain.mine(&sent[2..]).await;
    let live = updates.next().await.unwrap().unwrap();
    assert_eq!((live.head, live.catching_up), (chain.head, None));
    let Touched::Exactly(touched) = live.touched else { panic!("{:?}", live.touched) };
    assert!(touched.contains(&RECIPIENT) && touched.contains(&wallet(0).address()));
    assert!(!touched.contains(&wallet(1).address()));
    let sought = |hash| Sought { hash, key: sent[1].key(), after: 0, used_by: 2 };
    let located = chain.chain.locate(&[sent[1].hash(), B256::ZERO].map(sought)).await;
    assert!(matches!(located[0], Location::Mined(Inclusion { block: 2, success: Some(true), .. })));
    assert_eq!(located[1], Location::Absent { rival: Some(sent[1].hash()) });
}

#[tokio::test]
async fn a_follower_at_the_tip_is_told_so_at_once() {
    let mut chain = Fixture::new().await;
    chain.mine(&[]).await;
    let update = chain.chain.clone().follow(vec![chain.id()]).next().await.unwrap().unwrap();
    assert_eq!((update.head, update.blocks.len(), update.catching_up), (chain.head, 0, None));
}

#[tokio::test]
async fn a_follower_that_falls_far_behind_is_told_to_catch_up() {
    let mut chain = Fixture::new().await;
    let mut updates = chain.chain.clone().follow(Vec::new());
    updates.next().await.unwrap().unwrap();
    chain.mine(&[wallet(0).tx(transfer(0))]).await;
    let first = chain.id();
    for _ in 1..70 {
        chain.mine(&[]).await;
    }
    for number in 1..=70 {
        let update = updates.next().await.unwrap().unwrap();
        assert_eq!((update.head.number, update.catching_up.is_some()), (number, number < 70));
    }
    let accounts = chain.chain.accounts(&[wallet(0).address()], first, Priority::Essential).await;
    assert_eq!(accounts.unwrap()[0].nonce, 1);
}

#[tokio::test]
async fn a_head_from_another_chain_is_fatal() {
    let chain = Fixture::new().await;
    for number in [0, 5] {
        let foreign = BlockNumHash::new(number, B256::repeat_byte(1));
        let update = chain.chain.clone().follow(vec![foreign]).next().await.unwrap();
        assert!(matches!(update, Err(SourceError::Fatal(_))), "{update:?}");
    }
}
