//! Runs whole services against a model of the chain, on paused time, with every choice drawn from a seed.
//!
//! Sends, blocks, reorgs, slow and failing reads, failed syncs and kills are interleaved at random. After
//! each step, all that a service tells must agree with the chain as of its head. At the end the faults
//! stop, and every service must arrive at the whole truth.
//!
//! `SIMULATION_SEEDS=0..100000` makes a longer run, and `SIMULATION_TRACE=1` prints each step.

mod chain;
mod checks;
mod cluster;
mod disk;
mod network;
mod node;
mod process;
mod run;
mod source;
mod world;

use std::ops::Range;

use self::run::{Run, Shape};

const QUICK: Range<u64> = 0..24;

fn simulate(shape: Shape, seeds: impl IntoIterator<Item = u64>) {
    let broken = seeds.into_iter().filter_map(|seed| {
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
        let broken =
            runtime.unwrap().block_on(async { Run::new(shape, seed).run().await }).err()?;
        Some(format!("SIMULATION_SEEDS={seed}..{}: {broken}", seed + 1))
    });
    let broken: Vec<_> = broken.take(10).collect();
    assert!(broken.is_empty(), "{}", broken.join("\n"));
}

fn seeds() -> Range<u64> {
    let Ok(range) = std::env::var("SIMULATION_SEEDS") else { return QUICK };
    let (start, end) = range.split_once("..").expect("a range such as 0..1000");
    start.parse().unwrap()..end.parse().unwrap()
}

#[test]
fn one_service_keeps_its_promises() {
    simulate(Shape::Alone, seeds());
}

#[test]
fn two_replicas_keep_their_promises() {
    simulate(Shape::Cluster, seeds());
}

/// Seeds 5 and 7 give `dropped: nonce-used` for a mined transaction if a missing receipt is believed. Seed 3
/// keeps an old account if a sender that joins during a head is not read again. The others pool a
/// transaction after the chain has moved on, or onto another branch.
#[test]
fn seeds_that_have_found_faults_pass() {
    simulate(Shape::Alone, [5, 7, 241]);
    simulate(Shape::Cluster, [3, 7, 35, 44, 69, 291, 399]);
}
