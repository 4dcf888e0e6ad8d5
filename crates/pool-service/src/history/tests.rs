use state_adapter::Inclusion;

use super::*;

const SENDER: Address = Address::repeat_byte(1);
const REMOVED: State = State::Dropped(Reason::Removed);
const NONCE_USED: State = State::Dropped(Reason::NonceUsed);

fn hash(id: u8) -> TxHash {
    TxHash::repeat_byte(id)
}

fn key(nonce: u64) -> Key {
    Key::new(SENDER, nonce)
}

fn local(id: u8, nonce: u64, state: State) -> Outcome {
    Outcome::new(hash(id), key(nonce), state, Class::Local)
}

fn mined(id: u8, block: u64) -> NonceUse {
    NonceUse::By(hash(id), Inclusion { block, block_hash: None, timestamp: None, success: None })
}

fn states(history: &mut History, ids: &[u8]) -> Vec<Option<State>> {
    history.take_unsaved().for_each(drop);
    ids.iter().map(|id| history.get(&hash(*id)).map(|outcome| outcome.state)).collect()
}

#[test]
fn a_replaced_transaction_may_be_mined_and_unmined_again() {
    let (mut history, replaced) = (History::new(10, 0), State::Replaced(hash(2)));
    history.record(local(1, 0, replaced));
    history.record(local(2, 0, State::Pending));
    assert_eq!(history.use_nonce(key(0), mined(1, 5)), [hash(1), hash(2)]);
    assert!(history.use_nonce(key(0), mined(1, 5)).is_empty());
    assert_eq!(states(&mut history, &[1, 2]), [Some(State::Mined(5)), Some(NONCE_USED)]);
    assert_eq!(history.get(&hash(2)).unwrap().timeline.nonce_used_by, Some(hash(1)));

    assert_eq!(history.rewind(4, |_| Some(hash(2))), [hash(1)]);
    assert_eq!(states(&mut history, &[1]), [Some(replaced)]);
}

#[test]
fn an_outcome_outlasts_the_history_limit_until_it_is_final() {
    let (mut history, replaced) = (History::new(1, 0), State::Replaced(hash(2)));
    history.record(local(1, 0, replaced));
    assert_eq!(history.open_versions(&SENDER, Class::Local), (1, 1));
    for (id, nonce, block) in [(2, 0, 5), (3, 1, 6)] {
        history.record(local(id, nonce, State::Pending));
        history.use_nonce(key(nonce), mined(id, block));
    }
    history.finalize(4);
    assert_eq!(states(&mut history, &[1, 2]), [Some(replaced), Some(State::Mined(5))]);
    assert_eq!(
        (history.open_versions(&SENDER, Class::Local), history.unfinal().count),
        ((0, 0), 3)
    );

    history.finalize(5);
    let expected = [None, Some(State::Mined(5)), Some(State::Mined(6))];
    assert_eq!(states(&mut history, &[1, 2, 3]), expected);
    assert_eq!([2, 3].map(|id| history.get(&hash(id)).unwrap().is_final(5)), [true, false]);
}

#[test]
fn a_nonce_of_unknown_use_leaves_each_version_open_even_past_finality() {
    let (mut history, replaced) = (History::new(10, 0), State::Replaced(hash(2)));
    history.record(local(1, 0, replaced));
    history.record(local(2, 0, State::Pending));
    assert!(history.use_nonce(key(0), NonceUse::Unknown { after: 2, block: 9 }).is_empty());
    history.finalize(9);
    assert!(history.at(key(0)).all(|outcome| !outcome.is_final(9)));

    history.use_nonce(key(0), NonceUse::Elsewhere { block: 9, rival: None });
    assert_eq!(states(&mut history, &[1, 2]), [Some(replaced), Some(NONCE_USED)]);
    assert!(history.at(key(0)).all(|outcome| outcome.is_final(9)));
}

#[test]
fn a_reorg_past_finality_corrects_winners_and_losers() {
    let mut history = History::new(10, 0);
    history.record(local(1, 0, State::Replaced(hash(2))));
    history.record(local(2, 0, State::Pending));
    history.use_nonce(key(0), mined(2, 5));
    history.finalize(5);
    assert_eq!(history.rewind(4, |_| None), [hash(1), hash(2)]);
    assert_eq!(states(&mut history, &[2]), [Some(State::Dropped(Reason::Reorg))]);
}

#[test]
fn an_outcome_is_saved_before_it_is_forgotten() {
    let mut history = History::new(0, 0);
    history.record(local(1, 0, REMOVED));
    assert_eq!(history.take_unsaved().count(), 1);
    assert_eq!(states(&mut history, &[1]), [None]);
}

#[test]
fn remotes_do_not_push_locals_out_of_the_history() {
    let (mut history, evicted) = (History::new(1, 0), State::Dropped(Reason::Evicted));
    history.record(local(1, 0, REMOVED));
    for id in [2, 3] {
        history.record(Outcome { class: Class::Remote, ..local(id, id.into(), evicted) });
    }
    assert_eq!(states(&mut history, &[1, 2, 3]), [Some(REMOVED), None, Some(evicted)]);
}
