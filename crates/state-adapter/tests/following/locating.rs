//! A transaction is mined only with a receipt, and absent only on evidence.

use alloy_consensus::Transaction;
use pool_core::{Account, Key};
use state_adapter::{Inclusion, Location, Sought};
use test_support::Faults;

use crate::*;

const ABSENT: Location = Location::Absent { rival: None };

fn sought(seed: u64, tx: &Signed, after: u64, used_by: u64) -> Sought {
    let key = Key::new(Wallet::seeded(seed).address(), tx.nonce());
    Sought { hash: *tx.tx_hash(), key, after, used_by }
}

/// The mock's block hashes are checked where events' ids are.
fn without_hashes(locations: Vec<Location>) -> Vec<Location> {
    let strip = |location| match location {
        Location::Mined(it) => Location::Mined(Inclusion { block_hash: None, ..it }),
        other => other,
    };
    locations.into_iter().map(strip).collect()
}

const fn mined(block: u64) -> Location {
    let timestamp = Some(1_800_000_000 + 12 * block);
    Location::Mined(Inclusion { block, block_hash: None, timestamp, success: Some(true) })
}

/// A chain whose block 2 used three nonces: by our transaction, by a rival, and by an
/// authorization. Returns the transactions to seek, and the answer that names the rival.
fn use_three_nonces(chain: &MockChain) -> ([Sought; 3], Location) {
    let rival = Wallet::seeded(2).sign(priced(0, 200));
    chain.mine(&[transfer(9, 0)]);
    chain.mine(&[transfer(1, 0), rival.clone()]);
    chain.set_account(Wallet::seeded(3).address(), Account { nonce: 1, ..Account::default() });
    let head = chain.mine_empty(300).number;
    let sought = [1, 2, 3].map(|seed| sought(seed, &transfer(seed, 0), 1, head));
    (sought, Location::Absent { rival: Some(*rival.tx_hash()) })
}

/// The three locations, from a source that saw the blocks or started after them, and then the rival's.
async fn locate(saw_blocks: bool, fault: fn(&mut Faults)) -> (Vec<Location>, Location) {
    let (chain, node) = chain_and_node().await;
    let applied = if saw_blocks { vec![chain.head()] } else { Vec::new() };
    let (sought, by_rival) = use_three_nonces(&chain);
    node.set(fault);
    let mut following = Following::resume(&[&node], applied).await;
    following.reach(chain.head()).await;
    (without_hashes(following.source.locate(&sought).await), by_rival)
}

fn without_old_receipts(faults: &mut Faults) {
    (faults.indexed_from, faults.lacks) = (100, vec!["eth_getBlockReceipts"]);
}

#[tokio::test]
async fn a_sound_node_settles_everything_whatever_was_seen_or_verified() {
    for saw_blocks in [true, false] {
        for fault in [|_: &mut Faults| (), |faults: &mut Faults| faults.foreign_blocks = true] {
            let (found, by_rival) = locate(saw_blocks, fault).await;
            assert_eq!(found, [mined(2), by_rival, ABSENT], "{saw_blocks}");
        }
    }
}

#[tokio::test]
async fn a_null_receipt_from_a_pruned_index_proves_nothing() {
    use Location::Unknown;
    assert_eq!(locate(false, without_old_receipts).await.0, [Unknown; 3]);
    let unverified =
        |faults: &mut Faults| (without_old_receipts(faults), faults.foreign_blocks = true).1;
    assert_eq!(locate(true, unverified).await.0, [Unknown; 3]);
    let pruned = |faults: &mut Faults| (faults.indexed_from, faults.pruned_below) = (100, 100);
    assert_eq!(locate(false, pruned).await.0, [Unknown; 3]);

    let (found, by_rival) = locate(true, without_old_receipts).await;
    assert_eq!(found, [Unknown, by_rival, ABSENT]);
}

#[tokio::test]
async fn the_receipts_of_a_block_stand_in_for_the_index() {
    let (found, by_rival) = locate(false, |faults| faults.indexed_from = 100).await;
    assert_eq!(found, [mined(2), by_rival, Location::Unknown]);
}

#[tokio::test]
async fn without_old_state_an_index_that_reaches_back_settles_it() {
    let (found, _) = locate(false, |faults| faults.state_depth = Some(2)).await;
    assert_eq!(found, [mined(2), ABSENT, ABSENT]);
}

#[tokio::test]
async fn a_receipt_counts_though_its_block_is_pruned_or_does_not_list_it() {
    let (found, _) = locate(false, |faults| faults.pruned_below = 100).await;
    let timeless = Inclusion { block: 2, block_hash: None, timestamp: None, success: Some(true) };
    assert_eq!(found[0], Location::Mined(timeless));
    let (found, _) = locate(true, |faults| faults.hides_transactions = true).await;
    assert_eq!(found, [mined(2), Location::Unknown, Location::Unknown]);
}

#[tokio::test]
async fn what_an_indexing_node_cannot_tell_is_asked_of_the_next_and_holds_up_no_head() {
    let (chain, indexing) = chain_and_node().await;
    let sound = MockNode::start(&chain).await;
    let refusal = error(-32000, "transaction indexing is in progress");
    let methods = ["eth_getTransactionReceipt", "eth_getBlockReceipts"];
    indexing.set(|faults| faults.scripted = methods.map(|method| (method, refusal.clone())).into());
    let mut alone = Following::start(&[&indexing]).await;
    let mut both = Following::start(&[&indexing, &sound]).await;
    let (sought, by_rival) = use_three_nonces(&chain);
    alone.reach(chain.head()).await;
    both.reach(chain.head()).await;
    until(async || both.source.upstreams().iter().all(|it| it.height == Some(chain.head().number)))
        .await;

    assert_eq!(alone.source.locate(&sought).await, [Location::Unknown, by_rival, ABSENT]);
    assert_eq!(without_hashes(both.source.locate(&sought).await), [mined(2), by_rival, ABSENT]);
    alone.reach(chain.mine(&[])).await;
}

#[tokio::test]
async fn many_transactions_of_one_block_cost_one_call() {
    let (chain, node) = chain_and_node().await;
    let mut following = Following::start(&[&node]).await;
    let block: Vec<_> = (0..50).map(|nonce| transfer(1, nonce)).collect();
    following.reach(chain.mine(&block)).await;
    let sought: Vec<_> = block.iter().map(|tx| sought(1, tx, 0, 1)).collect();
    assert_eq!(without_hashes(following.source.locate(&sought).await), [mined(1); 50]);
    assert_eq!(
        ["eth_getBlockReceipts", "eth_getTransactionReceipt"].map(|it| node.count(it)),
        [1, 0]
    );

    node.set(|faults| faults.lacks = vec!["eth_getBlockReceipts"]);
    assert_eq!(without_hashes(following.source.locate(&sought).await), [mined(1); 50]);
}

#[tokio::test]
async fn a_receipt_from_another_branch_or_beyond_the_head_does_not_count() {
    let (chain, node) = chain_and_node().await;
    let mut following = Following::start(&[&node]).await;
    following.reach(chain.mine(&[])).await;
    let sought = [sought(1, &transfer(1, 0), 0, 1)];
    for number in ["0x1", "0x2"] {
        let receipt = serde_json::json!({ "blockNumber": number, "blockHash": sought[0].hash });
        node.set(|faults| faults.scripted = vec![("eth_getTransactionReceipt", Ok(receipt))]);
        assert_eq!(following.source.locate(&sought).await, [Location::Unknown]);
    }
}

#[tokio::test]
async fn an_absence_takes_a_nonce_that_was_used_within_the_range() {
    let (chain, node) = chain_and_node().await;
    let mut following = Following::start(&[&node]).await;
    following.reach(chain.mine(&[])).await;
    let sought = [sought(1, &transfer(1, 0), 0, 1)];
    assert_eq!(following.source.locate(&sought).await, [Location::Unknown]);

    // A node that answers from its newest state counts only once its tip has been followed.
    node.set(|faults| faults.scripted = vec![("eth_getTransactionCount", Ok("0x1".into()))]);
    assert_eq!(following.source.locate(&sought).await, [ABSENT]);
    node.set(|faults| faults.scripted.push(("eth_blockNumber", Ok("0x2".into()))));
    assert_eq!(following.source.locate(&sought).await, [Location::Unknown]);
}
