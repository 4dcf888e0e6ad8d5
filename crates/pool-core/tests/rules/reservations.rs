//! Room that is held for transactions which are not pooled yet, and replacements without a bump.

use pool_core::{Limit, Origin, Time};

use crate::fixture::*;

fn spending(nonce: u64, percent: u128) -> TxEip1559 {
    TxEip1559 { value: U256::from(ETHER / 100 * percent), ..transfer(nonce) }
}

#[test]
fn a_reservation_shows_nowhere_and_counts_against_the_funds_until_it_is_released() {
    let mut fixture = Fixture::new();
    let wallet = fixture.sender();
    let account = *fixture.account(&wallet);
    let [first, second] = [0, 1].map(|nonce| wallet.tx(spending(nonce, 60)));
    fixture.pool.reserve(&first, true);
    assert_eq!((fixture.counts(), fixture.pool.next_nonce(&wallet.address())), ((0, 0), None));
    let refusal = fixture.pool.check(&second, Origin::Rpc, account);
    assert!(matches!(refusal, Err(Refusal::InsufficientFunds(_))));

    fixture.pool.release(first.key());
    assert_eq!(fixture.local(&second), Ok(told([(&second, Queued(Reason::NonceGap))])));
}

#[test]
fn a_reserved_replacement_leaves_the_old_transaction_until_it_is_accepted() {
    let mut fixture = Fixture::new();
    let wallet = fixture.sender();
    let account = *fixture.account(&wallet);
    let (old, new) = (wallet.tx(transfer(0)), wallet.tx(priced(0, 110)));
    fixture.local(&old).unwrap();
    fixture.pool.reserve(&new, true);
    assert_eq!(fixture.best(), std::slice::from_ref(&old));

    fixture.pool.release(new.key());
    let changes = fixture.pool.insert_accepted(new.clone(), true, account, Time(0));
    assert_eq!(fixture.checked(changes), told([(&old, Replaced(new.hash())), (&new, Pending)]));
}

#[test]
fn reservations_count_against_a_remotes_share() {
    let config = Config { global_slots: 2, account_slots: 2, no_locals: true, ..Config::default() };
    let mut fixture = Fixture::with(config);
    let wallet = fixture.sender();
    let account = *fixture.account(&wallet);
    let verdicts = [0, 1, 2].map(|nonce| {
        let tx = wallet.tx(transfer(nonce));
        fixture.pool.check(&tx, Origin::Rpc, account).map(|()| fixture.pool.reserve(&tx, false))
    });
    assert_eq!(verdicts, [Ok(()), Ok(()), Err(Refusal::PoolFull(Limit::AccountSlots))]);
}

#[test]
fn a_waived_bump_holds_for_that_one_transaction() {
    let mut fixture = Fixture::new();
    let wallet = fixture.sender();
    let [old, cheaper, cheapest] = [100, 90, 80].map(|percent| wallet.tx(priced(0, percent)));
    fixture.local(&old).unwrap();
    fixture.pool.require_bump(old.key(), false);
    let replaced = told([(&old, Replaced(cheaper.hash())), (&cheaper, Pending)]);
    assert_eq!(fixture.local(&cheaper), Ok(replaced));
    assert_eq!(words(fixture.local(&cheapest)), "replacement transaction underpriced");
}
