//! Ways of emptying or locking a pool with transactions that can never be mined, and so cost nothing.
//! They are known from the DETER and MemPurge papers. Each is tried on a pool of honest senders.

use std::sync::Arc;

use crate::fixture::*;

const SLOTS: usize = 8;
const QUEUE: usize = 4;
/// Far above what the honest senders pay, in percent.
const HIGH: u128 = 1000;

/// A pool in which `count` honest senders have one pending transaction each.
fn honest(count: usize) -> (Fixture, Vec<Arc<Tx>>) {
    let mut pool = small(SLOTS, QUEUE);
    let senders: Vec<_> = (0..count).map(|_| pool.sender()).collect();
    let txs = senders.iter().flat_map(|sender| pool.remotes(sender, [0], 100)).collect();
    (pool, txs)
}

fn survivors(pool: &Fixture, honest: &[Arc<Tx>]) -> usize {
    honest.iter().filter(|tx| pool.pool.by_hash(&tx.hash()).is_some()).count()
}

/// Spends nearly all of a sender's one ether.
fn draining(nonce: u64, percent: u128) -> TxEip1559 {
    TxEip1559 {
        value: U256::from(ETHER - 2_200_000 * GWEI * percent / HIGH),
        ..priced(nonce, percent)
    }
}

#[test]
fn a_flood_of_gapped_high_bids_evicts_nothing_pending_and_locks_nobody_out() {
    let (mut pool, honest) = honest(SLOTS - 1);
    for attacker in [(); 10].map(|()| pool.sender()) {
        (1..20).for_each(|nonce| _ = pool.remote(&attacker.tx(priced(nonce, HIGH))));
    }
    assert_eq!((survivors(&pool, &honest), pool.counts().1), (honest.len(), QUEUE));
    let incoming = pool.sender().tx(transfer(0));
    assert_eq!(pool.remote(&incoming), Ok(told([(&incoming, Pending)])));
}

#[test]
fn transactions_that_overdraw_only_together_get_one_slot() {
    let (mut pool, honest) = honest(SLOTS + QUEUE);
    let attacker = pool.sender();
    (0..20).for_each(|nonce| _ = pool.remote(&attacker.tx(draining(nonce, HIGH))));
    assert_eq!(survivors(&pool, &honest), honest.len() - 1);
}

#[test]
fn a_queue_that_overdraws_once_its_gap_is_filled_is_dropped_and_not_promoted() {
    let (mut pool, honest) = honest(SLOTS);
    let attacker = pool.sender();
    pool.remotes(&attacker, 1..=QUEUE as u64, HIGH);
    pool.remote(&attacker.tx(draining(0, HIGH))).unwrap();
    // It holds the one slot that it will pay for.
    assert_eq!((pool.counts(), survivors(&pool, &honest)), ((SLOTS, 0), SLOTS - 1));
}

#[test]
fn a_replacement_cannot_void_the_nonces_behind_it() {
    let (mut pool, _) = honest(SLOTS + QUEUE);
    let attacker = pool.sender();
    let payable = pool.remotes(&attacker, 0..4, HIGH);
    assert!(
        words(pool.remote(&attacker.tx(draining(0, 2 * HIGH)))).starts_with("insufficient funds")
    );
    assert_eq!(pool.best()[..4], payable);
}

#[test]
fn high_bids_behind_an_unminable_one_evict_nobody() {
    let (mut pool, honest) = honest(SLOTS + QUEUE - 1);
    let attacker = pool.sender();
    pool.remotes(&attacker, [0], 1);
    (1..20).for_each(|nonce| _ = pool.remote(&attacker.tx(priced(nonce, HIGH))));
    assert_eq!(survivors(&pool, &honest), honest.len());

    let incoming = pool.sender().tx(transfer(0));
    pool.remote(&incoming).unwrap();
    assert_eq!(pool.pool.next_nonce(&attacker.address()), None);
}

#[test]
fn a_refused_replacement_evicts_nobody() {
    let (mut pool, honest) = honest(SLOTS + QUEUE - 1);
    let attacker = pool.sender();
    pool.remotes(&attacker, [0], HIGH);
    let large = TxEip1559 { gas_limit: 1_100_000, input: [0; 100_000].into(), ..priced(0, HIGH) };
    assert_eq!(words(pool.remote(&attacker.tx(large))), "replacement transaction underpriced");
    assert_eq!(survivors(&pool, &honest), honest.len());
}
