//! What blob and set-code transactions add to the rules.

use std::sync::Arc;

use crate::fixture::*;

fn blob(wallet: &Wallet, nonce: u64, percent: u128, blob_fee_cap: u128) -> Arc<Tx> {
    wallet.tx(with_blobs(priced(nonce, percent), vec![B256::ZERO], blob_fee_cap))
}

#[test]
fn a_blob_transaction_is_replaced_at_twice_all_three_prices() {
    let mut pool = Fixture::new();
    let sender = pool.sender();
    pool.local(&blob(&sender, 0, 100, 10)).unwrap();
    for short in [blob(&sender, 0, 199, 20), blob(&sender, 0, 200, 19)] {
        assert_eq!(words(pool.local(&short)), "replacement transaction underpriced");
    }
    assert!(pool.local(&blob(&sender, 0, 200, 20)).is_ok());
}

#[test]
fn a_blob_sender_has_sixteen_gapless_places_and_no_other_type() {
    let mut pool = Fixture::new();
    let (blobs, plain) = (pool.sender(), pool.sender());
    let gapped = blob(&blobs, 1, 100, 1);
    assert_eq!(words(pool.local(&gapped)), "nonce too high: tx nonce 1, gapped nonce 0");
    (0..16).for_each(|nonce| _ = pool.local(&blob(&blobs, nonce, 100, 1)).unwrap());
    assert_eq!(
        words(pool.local(&blob(&blobs, 16, 100, 1))),
        "account limit exceeded: pooled 16 txs"
    );

    pool.local(&plain.tx(transfer(0))).unwrap();
    assert_eq!(pool.local(&blobs.tx(transfer(16))), Err(Refusal::AddressReserved));
    assert_eq!(pool.local(&blob(&plain, 1, 100, 1)), Err(Refusal::AddressReserved));
}

#[test]
fn the_blob_fee_counts_in_the_cost_and_in_the_order() {
    let mut pool = Fixture::new();
    let sender = pool.sender();
    let unaffordable = blob(&sender, 0, 100, ETHER / 131_072);
    assert!(words(pool.local(&unaffordable)).starts_with("insufficient funds"));

    let tx = blob(&sender, 0, 100, 5);
    pool.local(&tx).unwrap();
    assert_eq!(pool.best(), [tx]);
    pool.head.fees.blob = 6;
    assert_eq!((pool.mine(&[]), pool.best()), (vec![], vec![]));
}

#[test]
fn a_delegated_sender_has_one_slot_if_remote_and_any_number_if_local() {
    let mut pool = Fixture::new();
    let sender = pool.sender();
    pool.account(&sender).delegated = true;
    assert_eq!(
        words(pool.remote(&sender.tx(transfer(1)))),
        "gapped-nonce tx from delegated accounts"
    );
    pool.remotes(&sender, [0], 100);
    pool.remotes(&sender, [0], 110);
    assert_eq!(pool.remote(&sender.tx(transfer(1))), Err(Refusal::InFlightLimit));

    (1..4).for_each(|nonce| _ = pool.local(&sender.tx(transfer(nonce))).unwrap());
    assert_eq!(pool.counts(), (4, 0));
}

#[test]
fn a_pooled_authorization_confines_its_authority_unless_that_is_already_busy() {
    let mut pool = Fixture::new();
    let [sponsor, idle, busy] = [(); 3].map(|()| pool.sender());
    let sponsoring = |whom: &Wallet| {
        sponsor.tx(set_code(transfer(0), vec![whom.authorize(Address::repeat_byte(1), 0)]))
    };
    pool.remotes(&busy, 0..2, 100);
    assert_eq!(words(pool.remote(&sponsoring(&busy))), "authority already reserved");

    let sponsored = sponsoring(&idle);
    pool.remote(&sponsored).unwrap();
    let own = pool.remotes(&idle, [0], 100).remove(0);
    assert_eq!(pool.remote(&idle.tx(transfer(1))), Err(Refusal::InFlightLimit));

    pool.account(&idle).nonce = 1;
    let expected = [(&sponsored, State::Mined(1)), (&own, Dropped(Reason::NonceUsed))];
    assert_eq!(pool.mine(&[&sponsored]), told(expected));
}
