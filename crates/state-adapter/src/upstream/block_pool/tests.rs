//! The block pool against simulated peers, on a clock that jumps from one event to the next.

use alloy_consensus::Header;
use alloy_primitives::B256;
use fastrand::Rng;

use super::*;
use crate::Block;
use crate::upstream::verify::Mismatch;

const LATENCY: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Behaviour {
    Good,
    /// Its tip is at this height.
    Lagging(u64),
    /// Its replies are not blocks.
    Malformed,
    /// Its blocks do not verify, though its tip does.
    Stripping,
    /// None of its blocks verifies.
    Foreign,
    Silent,
    /// It answers, but at under 10 KB/s.
    Trickling,
    /// It serves another branch's blocks under the right tip.
    Forked,
    /// It lacks half of what it is asked for.
    Patchy,
}

fn id(branch: u8, number: u64) -> BlockNumHash {
    let bytes = [&[branch][..], &number.to_be_bytes()].concat();
    BlockNumHash::new(number, B256::left_padding_from(&bytes))
}

fn block(branch: u8, number: u64, size: usize) -> Arc<FetchedBlock> {
    let header = Header { number, parent_hash: id(branch, number - 1).hash, ..Header::default() };
    let block = Block {
        id: id(branch, number),
        header: Box::default(),
        timestamp: 0,
        transactions: Vec::new(),
        verified: true,
    };
    Arc::new(FetchedBlock { header, block, mismatch: None, signers: Vec::new(), size })
}

fn unverified(block: &FetchedBlock) -> Arc<FetchedBlock> {
    let mut block = block.clone();
    (block.block.verified, block.mismatch) = (false, Some(Mismatch::Root));
    Arc::new(block)
}

struct Simulation {
    pool: BlockPool,
    peers: Vec<Behaviour>,
    block_size: usize,
    rng: Rng,
    started: Instant,
    now: Instant,
    /// Requests by the time of their replies.
    flying: BTreeMap<(Instant, u64), Request>,
    asked: Vec<Request>,
    most_bytes: usize,
    /// How many of the accepted blocks were unverified.
    unverified: u64,
}

impl Simulation {
    fn new(peers: &[Behaviour], tip: u64, block_size: usize, seed: u64) -> Self {
        let (mut pool, now) = (BlockPool::new(id(0, 0), peers.len()), Instant::now());
        for (peer, behaviour) in peers.iter().enumerate() {
            let height = if let Behaviour::Lagging(height) = behaviour { *height } else { tip };
            let tip = block(0, height, block_size);
            pool.set_tip(
                peer,
                Some(if *behaviour == Behaviour::Foreign { unverified(&tip) } else { tip }),
            );
        }
        let (peers, rng) = (peers.into(), Rng::with_seed(seed));
        let (flying, asked) = Default::default();
        Self {
            pool,
            peers,
            block_size,
            rng,
            started: now,
            now,
            flying,
            asked,
            most_bytes: 0,
            unverified: 0,
        }
    }

    /// Runs until `tip` is applied, checking that each block is the next true one. Returns the time taken.
    fn run_to(&mut self, tip: u64) -> Duration {
        let began = self.now;
        let mut next = self.pool.next();
        loop {
            loop {
                match self.pool.take(self.now) {
                    Ready::Nothing => break,
                    Ready::Blocks(blocks) => blocks.iter().for_each(|block| {
                        assert_eq!(block.id(), id(0, next));
                        self.unverified += u64::from(!block.block.verified);
                        next += 1;
                    }),
                    // As the follower does, having found that its head is still on the chain.
                    Ready::Fork { peer } => {
                        self.pool.penalize(peer, Fault::Unlinked, self.now);
                        self.pool.restart(id(0, next - 1));
                    }
                }
            }
            if next > tip {
                return self.now - began;
            }
            self.pool.requests(self.now).into_iter().for_each(|request| self.send(request));
            self.wait();
        }
    }

    fn send(&mut self, request: Request) {
        assert!(request.heights.end <= self.pool.next() + WINDOW);
        assert!(self.pool.peers[request.peer].has(request.heights.end - 1));
        let bytes = (request.heights.end - request.heights.start) as usize * self.block_size;
        let delay = match self.peers[request.peer] {
            Behaviour::Silent => Duration::from_secs(1 << 20),
            Behaviour::Trickling => {
                RATE_GRACE * 2 + Duration::from_secs_f64(bytes as f64 / MIN_RATE)
            }
            _ => LATENCY + Duration::from_millis(self.rng.u64(..20)),
        };
        self.flying.insert((self.now + delay, request.id), request.clone());
        self.asked.push(request);
    }

    fn wait(&mut self) {
        let reply = self.flying.keys().next().map(|(at, _)| *at);
        self.now = reply.into_iter().chain(self.pool.next_wake(self.now)).min().expect("stuck");
        assert!(self.now - self.started < Duration::from_secs(3600), "no progress");
        while let Some(due) = self.flying.first_entry().filter(|due| due.key().0 <= self.now) {
            let Request { id, peer, heights } = due.remove();
            let behaviour = self.peers[peer];
            let had = heights.filter(|_| match behaviour {
                Behaviour::Malformed => false,
                Behaviour::Patchy => self.rng.bool(),
                _ => true,
            });
            let blocks = had.map(|height| {
                block(u8::from(behaviour == Behaviour::Forked), height, self.block_size)
            });
            let blocks = blocks.map(|block| match behaviour {
                Behaviour::Stripping | Behaviour::Foreign => unverified(&block),
                _ => block,
            });
            let (blocks, malformed) = (blocks.collect(), behaviour == Behaviour::Malformed);
            self.pool.reply(id, Fetched { blocks, malformed, absent: Vec::new() }, self.now);
            self.most_bytes = self.most_bytes.max(self.pool.held_bytes);
        }
    }

    fn blocks_asked_of(&self, peer: usize) -> u64 {
        let own = self.asked.iter().filter(|request| request.peer == peer);
        own.map(|request| request.heights.end - request.heights.start).sum()
    }

    fn faults(&mut self) -> BTreeSet<String> {
        self.pool.take_faults().iter().map(|(peer, fault)| format!("{peer} {fault:?}")).collect()
    }
}

#[test]
fn good_peers_share_the_work_and_each_block_is_fetched_once() {
    let mut simulation = Simulation::new(
        &[Behaviour::Good, Behaviour::Good, Behaviour::Lagging(700)],
        1500,
        10_000,
        1,
    );
    assert!(simulation.run_to(1500) < LATENCY * 1500 / 100);
    let shares = [0, 1, 2].map(|peer| simulation.blocks_asked_of(peer));
    assert!(
        shares.iter().sum::<u64>() == 1499 && shares.iter().all(|share| *share > 150),
        "{shares:?}"
    );
    assert_eq!(simulation.faults(), [].into());
}

#[test]
fn a_second_peer_is_asked_for_what_holds_everything_up() {
    let mut simulation = Simulation::new(&[Behaviour::Silent, Behaviour::Good], 1500, 10_000, 1);
    assert!(simulation.run_to(1500) < TIMEOUT / 6);
    assert_eq!(simulation.faults(), ["0 Slow".into()].into());
}

#[test]
fn a_peer_with_wrong_blocks_rests_and_they_are_fetched_again() {
    for (behaviour, fault) in [
        (Behaviour::Malformed, "0 Malformed"),
        (Behaviour::Stripping, "0 Altered"),
        (Behaviour::Forked, "0 Unlinked"),
    ] {
        let mut simulation = Simulation::new(&[behaviour, Behaviour::Good], 1500, 10_000, 1);
        assert!(simulation.run_to(1500) < LATENCY * 1500 / 20, "{behaviour:?}");
        assert!(simulation.faults().contains(fault) && simulation.unverified == 0);
    }
}

#[test]
fn a_slow_peer_is_blamed_and_yet_used_if_there_is_no_other() {
    let mut simulation = Simulation::new(&[Behaviour::Trickling], 60, 1000, 1);
    simulation.run_to(60);
    assert_eq!(simulation.faults(), ["0 Slow".into()].into());
}

#[test]
fn a_lone_silent_peer_times_out_and_is_asked_again() {
    let mut simulation = Simulation::new(&[Behaviour::Silent], 20, 1000, 1);
    simulation
        .pool
        .requests(simulation.now)
        .into_iter()
        .for_each(|request| simulation.send(request));
    simulation.peers[0] = Behaviour::Good;
    assert!((TIMEOUT..TIMEOUT + 2 * LAST_RESORT).contains(&simulation.run_to(20)));
}

#[test]
fn the_window_is_bounded_in_heights_and_in_bytes() {
    Simulation::new(&[Behaviour::Good; 2], 2 * WINDOW, 1000, 1).run_to(2 * WINDOW);

    let mut large =
        Simulation::new(&[Behaviour::Good, Behaviour::Good, Behaviour::Patchy], 3000, 1 << 20, 1);
    large.pool.block_size = 1 << 20;
    large.run_to(3000);
    assert!(large.most_bytes <= WINDOW_BYTES + 2 * REQUEST_BYTES);
}

#[test]
fn once_synced_a_new_tip_needs_no_request_and_a_stall_is_caught_up_again() {
    let mut simulation = Simulation::new(&[Behaviour::Good], 100, 1000, 1);
    simulation.run_to(100);
    simulation.asked.clear();
    simulation.pool.set_tip(0, Some(block(0, 101, 1000)));
    assert_eq!((simulation.run_to(101), simulation.asked.len()), (Duration::ZERO, 0));

    simulation.pool.set_tip(0, Some(block(0, 400, 1000)));
    simulation.run_to(400);
    simulation.pool.set_tip(0, Some(block(1, 401, 1000)));
    assert!(matches!(simulation.pool.take(simulation.now), Ready::Fork { peer: 0 }));
}

#[test]
fn one_good_peer_among_any_others_brings_every_block_in_order() {
    use Behaviour::*;
    for seed in 0..150 {
        let mut rng = Rng::with_seed(seed);
        let tip = rng.u64(2..400);
        let kinds = [
            Good,
            Lagging(rng.u64(1..tip)),
            Malformed,
            Stripping,
            Foreign,
            Silent,
            Trickling,
            Forked,
            Patchy,
        ];
        let mut peers: Vec<_> = (0..rng.u8(..4)).map(|_| kinds[rng.usize(..kinds.len())]).collect();
        peers.insert(rng.usize(..=peers.len()), Good);
        let mut simulation = Simulation::new(&peers, tip, 1 << rng.u8(10..20), seed);
        let took = simulation.run_to(tip);
        assert_eq!(simulation.unverified, 0, "seed {seed}: {peers:?}");
        assert!(took < TIMEOUT, "seed {seed}: {peers:?} took {took:?}");
    }
}

#[test]
fn blocks_that_no_peer_can_prove_are_followed_and_soon_fetched_only_once() {
    let mut simulation = Simulation::new(&[Behaviour::Foreign; 2], 1500, 10_000, 1);
    assert!(simulation.run_to(1500) < LATENCY * 1500 / 50);
    assert_eq!((simulation.unverified, simulation.faults()), (1500, [].into()));
    assert!(simulation.blocks_asked_of(0) + simulation.blocks_asked_of(1) < 1700);
}

#[test]
fn an_unverified_tip_waits_briefly_for_a_peer_that_may_have_it_whole() {
    for other_arrives in [true, false] {
        let (mut pool, start) = (BlockPool::new(id(0, 1), 2), Instant::now());
        pool.set_tip(0, Some(unverified(&block(0, 2, 1))));
        pool.set_tip(1, Some(block(0, 1, 1)));
        assert!(matches!(pool.take(start), Ready::Nothing));
        if other_arrives {
            pool.set_tip(1, Some(block(0, 2, 1)));
        }
        let Ready::Blocks(blocks) = pool.take(start + WAIT_FOR_LAGGING_PEER) else { panic!() };
        assert_eq!(blocks[0].block.verified, other_arrives);
    }
}

#[test]
fn an_unverified_tip_does_not_count_while_a_peer_has_another() {
    let (mut pool, later) = (BlockPool::new(id(0, 1), 2), Instant::now() + TIMEOUT);
    let mut rival = FetchedBlock::clone(&unverified(&block(0, 2, 1)));
    rival.block.id = id(1, 2);
    pool.set_tip(0, Some(Arc::new(rival)));
    pool.set_tip(1, Some(unverified(&block(0, 2, 1))));
    assert!(matches!(pool.take(later), Ready::Nothing) && pool.is_disputed());

    let mut simulation = Simulation::new(&[Behaviour::Foreign; 2], 3, 1, 1);
    pool.set_tip(1, Some(unverified(&block(0, 3, 1))));
    simulation.pool = pool;
    simulation.run_to(3);
}
