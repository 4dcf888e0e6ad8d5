//! Gaps, funds and replacement.

use pool_core::Bid;

use crate::fixture::*;

#[test]
fn filling_a_gap_promotes_what_waited_behind_it() {
    let mut pool = Fixture::new();
    let sender = pool.sender();
    let [first, second] = [0, 1].map(|nonce| sender.tx(transfer(nonce)));

    assert_eq!(pool.local(&second), Ok(told([(&second, Queued(Reason::NonceGap))])));
    assert_eq!(pool.local(&first), Ok(told([(&first, Pending), (&second, Pending)])));
    assert_eq!(pool.pool.next_nonce(&sender.address()), Some(2));
    assert_eq!(pool.local(&first), Err(Refusal::AlreadyKnown));
}

#[test]
fn a_replacement_raises_both_prices_by_exactly_ten_percent_or_more() {
    let mut pool = Fixture::new();
    let sender = pool.sender();
    let (old, bump) = (sender.tx(transfer(0)), priced(0, 110));
    pool.local(&old).unwrap();

    let min = Bid { fee_cap: 11 * GWEI, tip: 11 * GWEI / 10, blob_fee_cap: None };
    for short in [
        TxEip1559 { max_fee_per_gas: min.fee_cap - 1, ..bump.clone() },
        TxEip1559 { max_priority_fee_per_gas: min.tip - 1, ..bump.clone() },
    ] {
        assert_eq!(pool.local(&sender.tx(short)), Err(Refusal::ReplacementUnderpriced { min }));
    }
    let new = sender.tx(bump);
    assert_eq!(pool.local(&new), Ok(told([(&old, Replaced(new.hash())), (&new, Pending)])));
}

#[test]
fn the_balance_covers_all_that_is_pending_so_a_bump_demotes_nothing() {
    let mut pool = Fixture::new();
    let sender = pool.sender();
    pool.account(&sender).balance = U256::from(500_000 * GWEI);
    pool.local(&sender.tx(transfer(0))).unwrap();
    pool.local(&sender.tx(transfer(1))).unwrap();

    let start = "insufficient funds for gas * price + value: balance 500000000000000, queued cost";
    assert_eq!(
        words(pool.local(&sender.tx(transfer(2)))),
        format!("{start} 420000000000002, tx cost 210000000000001, overshot 130000000000003")
    );
    assert_eq!(
        words(pool.local(&sender.tx(priced(0, 200)))),
        format!("{start} 420000000000002, tx bumped 210000000000000, overshot 130000000000002")
    );
    assert_eq!(pool.counts(), (2, 0));
}

#[test]
fn a_client_may_send_what_was_mirrored_and_so_make_its_sender_local() {
    let mut pool = Fixture::new();
    let sender = pool.sender();
    let txs = pool.remotes(&sender, 0..2, 100);
    assert_eq!(pool.remote(&txs[1]), Err(Refusal::AlreadyKnown));

    assert!(pool.local(&txs[1]).is_ok() && pool.pool.is_local(&sender.address()));
    assert_eq!(pool.wait(Config::default().lifetime), []);
    assert_eq!(pool.local(&txs[1]), Err(Refusal::AlreadyKnown));
}

#[test]
fn a_block_is_ordered_by_effective_tip_with_each_senders_nonces_in_turn() {
    let mut pool = Fixture::new();
    let [patient, eager, capped, cheap] = [(); 4].map(|()| pool.sender());
    let bid = |nonce, fee_cap: u128, tip: u128| TxEip1559 {
        max_fee_per_gas: fee_cap * GWEI / 2,
        max_priority_fee_per_gas: tip * GWEI / 2,
        ..transfer(nonce)
    };
    let order = [
        eager.tx(bid(0, 20, 6)),
        capped.tx(bid(0, 7, 7)),
        patient.tx(bid(0, 20, 4)),
        patient.tx(bid(1, 20, 18)),
    ];
    let under_base_fee = cheap.tx(bid(0, 1, 1));
    order.iter().rev().for_each(|tx| _ = pool.local(tx).unwrap());
    assert_eq!(pool.local(&under_base_fee), Ok(told([(&under_base_fee, Pending)])));
    assert_eq!(pool.best(), order);
}
