//! The pool's operations at its usual size and at ten times that. This is time under the lock.

use std::hint::black_box;
use std::sync::Arc;
use std::time::{Duration, Instant};

use alloy_consensus::SignableTransaction;
use alloy_primitives::{Address, Signature, U256, keccak256};
use criterion::{BenchmarkId, Criterion, criterion_group, criterion_main};
use pool_core::testing::{GWEI, genesis_head, priced};
use pool_core::{Account, Config, HeadUpdate, Key, Mined, Origin, Pool, Query, Saved, Time, Tx};

const NONCES: u64 = 10;
const BLOCK: usize = 300;
const ACCOUNT: Account = Account { nonce: 0, balance: U256::MAX, delegated: false };

fn address(sender: u64) -> Address {
    Address::from_word(keccak256(sender.to_be_bytes()))
}

/// The signature is a stand-in: the pool never looks at it.
fn tx(sender: u64, nonce: u64, percent: u128) -> Arc<Tx> {
    let signature = Signature::new(U256::from(sender), U256::ONE, false);
    let signed = priced(nonce, percent).into_signed(signature).into();
    Arc::new(Tx::with_known_signers(signed, address(sender), [].into()))
}

/// A pool that is exactly full, if its senders are remote.
fn filled(senders: u64, origin: Origin) -> Pool {
    let global_slots = (senders * NONCES) as usize - 1;
    let config = Config { global_slots, global_queue: 1, ..Config::default() };
    let mut pool = Pool::new(config, genesis_head());
    for (nonce, sender) in itertools::iproduct!(0..NONCES, 0..senders) {
        let tx = tx(sender, nonce, 100 + u128::from(sender % 500));
        pool.add(tx, origin, ACCOUNT, Time(0)).unwrap();
    }
    pool
}

fn timed<T>(work: impl FnOnce() -> T) -> Duration {
    let started = Instant::now();
    black_box(work());
    started.elapsed()
}

/// Applies a block of the pool's best at another base fee, and then takes it back.
fn apply_block(pool: &mut Pool, round: u64) -> Duration {
    let block: Vec<_> = pool.best().take(BLOCK).collect();
    let mut update = HeadUpdate::new(genesis_head());
    update.head.fees.base += u128::from(round % 7 + 1) * GWEI;
    for tx in &block {
        let Key { sender, nonce } = tx.key();
        update.mined.push(Mined { hash: tx.hash(), sender, nonce, block: 1 });
        update.accounts.push((sender, Account { nonce: nonce + 1, ..ACCOUNT }));
    }
    let time = timed(|| pool.apply_head(update, Time(0)));
    let lost = block.into_iter().map(|tx| Saved { tx, origin: Origin::Rpc, local: true }).collect();
    pool.apply_head(HeadUpdate { lost, ..HeadUpdate::new(genesis_head()) }, Time(0));
    time
}

fn operations(criterion: &mut Criterion) {
    for senders in [5_000, 50_000] {
        let mut bench = |name, once: &mut dyn FnMut(u64) -> Duration| {
            let mut round = 0;
            criterion.bench_with_input(BenchmarkId::new(name, senders * NONCES), &(), |b, ()| {
                b.iter_custom(|count| {
                    round += count;
                    (round - count..round).map(&mut *once).sum()
                });
            });
        };
        let mut pool = filled(senders, Origin::Rpc);
        bench("add", &mut |round| {
            let tx = tx(round % senders, NONCES, 100);
            let time = timed(|| pool.add(tx.clone(), Origin::Rpc, ACCOUNT, Time(0)).unwrap());
            pool.remove(&tx.hash(), Time(0));
            time
        });
        bench("next nonce", &mut |round| {
            let sender = address(round % senders);
            timed(|| pool.next_nonce(&sender))
        });
        bench("page of 100", &mut |round| {
            let after = Some(Key::new(address(round % senders), 0));
            timed(|| pool.page(&Query { after, limit: 100, ..Query::default() }))
        });
        bench("best 100", &mut |_| timed(|| pool.best().take(100).count()));
        bench("head of 300", &mut |round| apply_block(&mut pool, round));

        let mut pool = filled(senders, Origin::Mirror);
        bench("add and evict", &mut |round| {
            let tx = tx(senders + round, 0, 1000 + u128::from(round));
            timed(|| pool.add(tx, Origin::Mirror, ACCOUNT, Time(0)).unwrap())
        });
    }
}

criterion_group!(benches, operations);
criterion_main!(benches);
