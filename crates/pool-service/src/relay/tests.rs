use std::ops::Range;

use pool_core::testing::{GWEI, Wallet, genesis_head, priced, transfer};
use pool_core::{Fees, Time};

use super::schedule::{Arrival, Reception, Schedule};

const FEES: Fees = genesis_head().fees;
const NONE: [u64; 0] = [];

fn schedule_of(nonces: impl IntoIterator<Item = u64>, pending: bool) -> (Schedule, Wallet) {
    let (mut schedule, wallet) = (Schedule::new(FEES), Wallet::seeded(1));
    for nonce in nonces {
        schedule.hold(wallet.tx(transfer(nonce)), pending, Arrival::New);
    }
    (schedule, wallet)
}

/// The nonces that are submitted until there is nothing more, to a node that takes those in `taken`.
fn submit(schedule: &mut Schedule, now: u64, taken: Range<u64>) -> Vec<u64> {
    let mut nonces = Vec::new();
    while let batch = schedule.next_batch(Time(now), 50, usize::MAX, true)
        && !batch.is_empty()
    {
        for tx in batch {
            let is_taken = taken.contains(&tx.nonce());
            schedule.answered(&tx, if is_taken { Reception::Taken } else { Reception::Refused });
            nonces.push(tx.nonce());
        }
    }
    nonces
}

fn submit_all(schedule: &mut Schedule, now: u64) -> Vec<u64> {
    submit(schedule, now, 0..u64::MAX)
}

#[test]
fn arrivals_are_submitted_once_in_nonce_order_gapped_or_not() {
    let (mut schedule, _) = schedule_of([5, 3, 9], false);
    assert_eq!(submit_all(&mut schedule, 0), [3, 5, 9]);
    schedule.advance(100, FEES);
    schedule.doubt_all();
    assert_eq!(submit_all(&mut schedule, u64::MAX / 2), NONE);
}

#[test]
fn a_node_that_forgot_gets_everything_again_as_far_as_it_takes_it() {
    let (mut schedule, _) = schedule_of(0..120, true);
    assert_eq!(submit_all(&mut schedule, 0), Vec::from_iter(0..120));
    schedule.doubt_all();
    assert_eq!(submit_all(&mut schedule, 0), Vec::from_iter(0..120));
}

#[test]
fn repeats_stop_at_a_refusal_and_each_mined_one_makes_room_for_the_next() {
    let (mut schedule, wallet) = schedule_of(0..40, true);
    submit(&mut schedule, 0, 0..4);
    schedule.doubt_all();
    assert_eq!(submit(&mut schedule, 0, 0..4), Vec::from_iter(0..16));
    schedule.release(&wallet.tx(transfer(0)), true);
    assert_eq!(submit(&mut schedule, 0, 1..5), [4, 5, 6, 7, 8]);
}

#[test]
fn repeats_back_off_while_blocks_pass_without_them() {
    let (mut schedule, _) = schedule_of([0], true);
    let mut submitted_at = Vec::new();
    for block in 0..100 {
        submitted_at.extend(submit_all(&mut schedule, block * 1000).iter().map(|_| block));
        schedule.advance(1, FEES);
    }
    assert_eq!(submitted_at, [0, 2, 6, 14, 30, 62, 94]);
}

#[test]
fn a_chain_without_blocks_gets_them_again_in_time() {
    let (mut schedule, _) = schedule_of([0], true);
    assert_eq!(submit_all(&mut schedule, 0), [0]);
    let Time(deadline) = schedule.next_deadline().unwrap();
    assert_eq!(submit_all(&mut schedule, deadline - 1), NONE);
    assert_eq!(submit_all(&mut schedule, deadline), [0]);
}

#[test]
fn the_repeats_of_an_idle_pool_follow_the_time_and_not_the_senders() {
    let mut schedule = Schedule::new(FEES);
    for seed in 0..1500 {
        schedule.hold(Wallet::seeded(seed).tx(transfer(0)), true, Arrival::New);
    }
    submit_all(&mut schedule, 0);
    let repeats = (1..=100).map(|block| {
        schedule.advance(1, FEES);
        submit_all(&mut schedule, block * 100).len()
    });
    assert!((500..=1001).contains(&repeats.sum::<usize>()));
}

#[test]
fn new_sends_go_before_repeats() {
    let (mut schedule, _) = schedule_of(0..3, true);
    submit_all(&mut schedule, 0);
    schedule.doubt_all();
    schedule.hold(Wallet::seeded(2).tx(transfer(7)), true, Arrival::New);
    assert_eq!(submit_all(&mut schedule, 0), [7, 0, 1, 2]);
}

#[test]
fn what_becomes_minable_is_submitted_at_once() {
    let (mut schedule, wallet) = schedule_of([1], false);
    schedule.advance(1, Fees { base: 50 * GWEI, ..FEES });
    assert_eq!(submit_all(&mut schedule, 0), [1]);
    schedule.hold(wallet.tx(transfer(1)), true, Arrival::Known);
    assert_eq!(submit_all(&mut schedule, 0), NONE);
    schedule.advance(1, FEES);
    assert_eq!(submit_all(&mut schedule, 0), [1]);
}

#[test]
fn an_unanswered_submission_is_repeated_unless_it_has_left() {
    let (mut schedule, wallet) = schedule_of([4, 5], false);
    let batch = schedule.next_batch(Time(0), 10, usize::MAX, true);
    schedule.release(&wallet.tx(transfer(4)), false);
    batch.iter().for_each(|tx| schedule.answered(tx, Reception::Unanswered));
    assert_eq!(submit_all(&mut schedule, 0), [5]);
}

#[test]
fn a_reservation_is_submitted_once_and_a_withdrawn_one_leaves_what_it_would_have_replaced() {
    let (mut schedule, wallet) = schedule_of([0], true);
    submit_all(&mut schedule, 0);
    let (refused, next) = (wallet.tx(priced(0, 110)), wallet.tx(transfer(1)));
    schedule.reserve(refused.clone());
    schedule.reserve(next.clone());
    assert_eq!(submit(&mut schedule, 0, 1..2), [0, 1]);
    schedule.withdraw(refused.key());
    schedule.hold(next.clone(), true, Arrival::Accepted);
    assert_eq!(submit_all(&mut schedule, 0), NONE);

    schedule.doubt_all();
    let again = schedule.next_batch(Time(0), 10, usize::MAX, true);
    assert_eq!(again, [wallet.tx(transfer(0)), next]);
}
