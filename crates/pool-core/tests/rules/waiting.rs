//! Since when blocks could have taken a sender's first transaction.

use alloy_primitives::U256;
use pool_core::testing::{ETHER, GWEI, Wallet, genesis_head, priced, transfer};
use pool_core::{Account, Config, Fees, Head, HeadUpdate, Origin, Pool, Time};

#[test]
fn the_wait_begins_anew_when_a_gap_fills_a_fee_falls_or_another_is_first() {
    let (wallet, mut pool) = (Wallet::seeded(1), Pool::new(Config::default(), genesis_head()));
    let account = |nonce| Account { nonce, balance: U256::from(ETHER), delegated: false };
    let since = |pool: &Pool| {
        let since = pool.sender(wallet.address()).unwrap().minable_since();
        since.map(|moment| (moment.time.0, moment.block))
    };
    let add = |pool: &mut Pool, tx, now| {
        pool.add(wallet.tx(tx), Origin::Rpc, account(0), Time(now)).unwrap();
        since(pool)
    };
    let mine = |pool: &mut Pool, base_gwei: u128, nonce, now| {
        let fees = Fees { base: base_gwei * GWEI, blob: 1 };
        let head = Head { number: pool.head().number + 1, fees, ..*pool.head() };
        let accounts = vec![(wallet.address(), account(nonce))];
        pool.apply_head(HeadUpdate { accounts, ..HeadUpdate::new(head) }, Time(now));
        since(pool)
    };
    assert_eq!(add(&mut pool, transfer(1), 10), None);
    assert_eq!(add(&mut pool, transfer(0), 20), Some((20, 0)));
    assert_eq!(add(&mut pool, transfer(2), 30), Some((20, 0)));
    assert_eq!(mine(&mut pool, 10, 0, 40), Some((20, 0)));
    assert_eq!(mine(&mut pool, 11, 0, 50), None);
    assert_eq!(mine(&mut pool, 9, 0, 60), Some((60, 3)));
    assert_eq!(mine(&mut pool, 8, 0, 70), Some((60, 3)));
    assert_eq!(mine(&mut pool, 8, 1, 80), Some((80, 5)));
    assert_eq!(add(&mut pool, priced(1, 200), 90), Some((90, 5)));
}
