//! How remotes make room, and how locals are bounded without that.

use std::time::Duration;

use pool_core::{Limit, Time};

use crate::fixture::*;

#[test]
fn a_full_pool_drops_its_cheapest_for_a_better_bid_and_refuses_an_equal_one() {
    let mut pool = small(2, 1);
    let [cheap, other, incoming] = [(); 3].map(|()| pool.sender());
    let victim = pool.remotes(&cheap, [0], 100).remove(0);
    let behind = pool.remotes(&cheap, [1], 300).remove(0);
    pool.remotes(&other, [0], 200);

    assert_eq!(words(pool.remote(&incoming.tx(priced(0, 100)))), "transaction underpriced");
    let better = incoming.tx(priced(0, 101));
    let expected = [
        (&victim, Dropped(Reason::Evicted)),
        (&behind, Queued(Reason::NonceGap)),
        (&better, Pending),
    ];
    assert_eq!(pool.remote(&better), Ok(told(expected)));
}

#[test]
fn the_largest_sender_is_levelled_but_not_below_its_share() {
    let mut pool = small(20, 10);
    let (large, incoming) = (pool.sender(), pool.sender());
    pool.remotes(&large, 0..20, 100);
    assert_eq!(pool.remote(&large.tx(transfer(20))), Err(Refusal::PoolFull(Limit::AccountSlots)));

    pool.remotes(&incoming, 0..6, 100);
    assert_eq!(pool.pool.next_nonce(&large.address()), Some(16));
    assert_eq!(pool.counts(), (22, 0));
}

#[test]
fn the_queue_that_has_stood_still_longest_is_cut_first() {
    let mut pool = small(10, 3);
    let [moving, stalled, incoming] = [(); 3].map(|()| pool.sender());
    pool.remotes(&moving, [5], 100);
    let cut = pool.remotes(&stalled, [5, 6], 100).remove(1);
    pool.remotes(&moving, [0], 100);

    let gapped = incoming.tx(transfer(5));
    let expected = [(&gapped, Queued(Reason::NonceGap)), (&cut, Dropped(Reason::QueueFull))];
    assert_eq!(pool.remote(&gapped), Ok(told(expected)));
}

#[test]
fn a_remotes_queue_expires_and_what_it_has_pending_by_rpc_does_not() {
    let lifetime = Duration::from_secs(10);
    let mut pool = Fixture::with(Config { no_locals: true, lifetime, ..Config::default() });
    let sender = pool.sender();
    let gapped = sender.tx(transfer(2));
    pool.local(&sender.tx(transfer(0))).unwrap();
    pool.local(&gapped).unwrap();

    assert_eq!(pool.pool.next_expiry(), Some(Time(10_000)));
    assert_eq!(pool.wait(lifetime - Duration::from_millis(1)), []);
    assert_eq!(pool.wait(Duration::from_millis(1)), told([(&gapped, Dropped(Reason::Expired))]));
    assert_eq!((pool.pool.next_expiry(), pool.counts()), (None, (1, 0)));
}

#[test]
fn locals_pass_every_limit_on_remotes() {
    let mut pool = small(1, 1);
    let (local, remote) = (pool.sender(), pool.sender());
    for nonce in (0..20).chain(30..100) {
        let tipless = TxEip1559 { max_priority_fee_per_gas: 0, ..transfer(nonce) };
        pool.local(&local.tx(tipless)).unwrap();
    }
    let cheap = pool.remotes(&remote, [0], 100).remove(0);
    let raised = pool.pool.set_price_limit(2 * GWEI, Time(0));
    assert_eq!(pool.checked(raised), told([(&cheap, Dropped(Reason::BelowPriceLimit))]));
    assert_eq!(pool.wait(Duration::MAX), []);
    assert_eq!(pool.counts(), (20, 70));
}

#[test]
fn unminable_locals_cannot_lock_out_paying_ones() {
    let size = Wallet::seeded(0).tx(transfer(1)).size();
    let mut pool = Fixture::with(Config { local_cap: 8 * size + 4, ..Config::default() });
    let (idle, paying) = (pool.sender(), pool.sender());
    pool.local(&idle.tx(transfer(1))).unwrap();
    pool.local(&idle.tx(transfer(2))).unwrap();
    for unminable in [idle.tx(transfer(3)), paying.tx(priced(0, 9))] {
        assert_eq!(pool.local(&unminable), Err(Refusal::PoolFull(Limit::Unminable)));
    }

    (0..6).for_each(|nonce| _ = pool.local(&paying.tx(transfer(nonce))).unwrap());
    assert_eq!(pool.local(&paying.tx(transfer(6))), Err(Refusal::PoolFull(Limit::LocalCap)));
    assert!(pool.local(&paying.tx(priced(0, 110))).is_ok(), "a bump pays only for its growth");
}

#[test]
fn a_sender_that_turns_local_is_not_charged_for_what_it_replaces() {
    let mut pool = Fixture::with(Config { local_cap: 1000, ..Config::default() });
    let sender = pool.sender();
    let large = TxEip1559 { gas_limit: 50_000, input: [0; 2000].into(), ..transfer(0) };
    pool.remote(&sender.tx(large)).unwrap();
    assert_eq!(pool.local(&sender.tx(transfer(1))), Err(Refusal::PoolFull(Limit::LocalCap)));
    assert!(pool.local(&sender.tx(priced(0, 110))).is_ok());
}
