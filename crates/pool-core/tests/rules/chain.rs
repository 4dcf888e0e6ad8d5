//! New heads, reorgs and forks.

use pool_core::{Fork, Judge};

use crate::fixture::*;

#[test]
fn a_block_tells_what_was_mined_from_what_lost_its_nonce() {
    let mut pool = Fixture::new();
    let sender = pool.sender();
    let [mined, beaten, gapped] = [0, 1, 3].map(|nonce| sender.tx(transfer(nonce)));
    [&mined, &beaten, &gapped].into_iter().for_each(|tx| _ = pool.local(tx).unwrap());

    let block = [&mined, &sender.tx(priced(1, 50)), &sender.tx(transfer(2))];
    let expected =
        [(&mined, State::Mined(1)), (&beaten, Dropped(Reason::NonceUsed)), (&gapped, Pending)];
    assert_eq!(pool.mine(&block), told(expected));
}

#[test]
fn a_reorg_puts_back_what_it_lost_and_announces_nothing_twice() {
    let mut pool = Fixture::new();
    let sender = pool.sender();
    let [first, second] = [0, 1].map(|nonce| sender.tx(transfer(nonce)));
    pool.local(&first).unwrap();
    pool.local(&second).unwrap();
    pool.mine(&[&first]);

    assert_eq!(pool.reorg(&first), told([(&first, Pending)]));
    assert_eq!(pool.best(), [first, second]);
}

#[test]
fn when_funds_fall_a_remote_is_dropped_and_a_local_waits() {
    let mut pool = Fixture::new();
    let (local, remote) = (pool.sender(), pool.sender());
    let (kept, dropped) = (local.tx(transfer(0)), remote.tx(transfer(0)));
    pool.local(&kept).unwrap();
    pool.remote(&dropped).unwrap();

    pool.account(&remote).balance = U256::ZERO;
    assert_eq!(pool.mine(&[]), told([(&dropped, Dropped(Reason::InsufficientFunds))]));
    pool.account(&local).balance = U256::from(210_000 * GWEI);
    assert_eq!(pool.mine(&[]), told([(&kept, Queued(Reason::InsufficientFunds))]));
    let obstacle = pool.pool.sender(local.address()).unwrap().obstacle().unwrap();
    assert_eq!(obstacle.shortfall.map(|wei| wei.to::<u64>()), Some(1));
    pool.account(&local).balance += U256::ONE;
    assert_eq!(pool.mine(&[]), told([(&kept, Pending)]));
}

#[test]
fn a_fork_gives_each_casualty_its_reason() {
    let mut pool = Fixture::new();
    pool.head.rules.fork = Fork::Cancun;
    pool.mine(&[]);
    let (local, remote) = (pool.sender(), pool.sender());
    let under_floor = TxEip1559 { gas_limit: 21_016, input: [1].into(), ..transfer(0) };
    let under_floor = remote.tx(under_floor);
    let over_cap = local.tx(TxEip1559 { gas_limit: 20_000_000, ..transfer(0) });
    pool.remote(&under_floor).unwrap();
    pool.local(&over_cap).unwrap();

    pool.head.rules.fork = Fork::Prague;
    assert_eq!(pool.mine(&[]), told([(&under_floor, Dropped(Reason::BarredByFork))]));
    pool.head.rules.fork = Fork::Osaka;
    assert_eq!(pool.mine(&[]), told([(&over_cap, Queued(Reason::ExceedsGasCap))]));
}

#[test]
fn a_local_waits_out_a_low_block_gas_limit() {
    let mut pool = Fixture::new();
    let large = pool.sender().tx(TxEip1559 { gas_limit: 1_000_000, ..transfer(0) });
    pool.local(&large).unwrap();

    pool.head.rules.gas_limit = 999_999;
    assert_eq!(pool.mine(&[]), told([(&large, Queued(Reason::ExceedsBlockGasLimit))]));
    pool.head.rules.gas_limit = 1_000_000;
    assert_eq!(pool.mine(&[]), told([(&large, Pending)]));
}

#[test]
fn nothing_pooled_is_barred_by_rules_that_are_not_known() {
    let mut pool = Fixture::new();
    pool.head.rules.judge = Judge::Node;
    pool.mine(&[]);
    let large = pool.sender().tx(TxEip1559 { gas_limit: 20_000_000, ..transfer(0) });
    let free = pool.sender().tx(priced(0, 0));
    assert_eq!(pool.local(&large), Ok(told([(&large, Pending)])));
    assert_eq!(pool.local(&free), Ok(told([(&free, Pending)])));
    pool.head.rules.gas_limit = 2_000_000;
    assert_eq!(pool.mine(&[]), []);

    pool.head.rules.judge = Judge::Pool;
    assert_eq!(pool.mine(&[]), told([(&large, Queued(Reason::ExceedsGasCap))]));
    pool.head.rules.judge = Judge::Node;
    assert_eq!(pool.mine(&[]), told([(&large, Pending)]));
}
