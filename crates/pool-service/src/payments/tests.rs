//! References and bumps against naive models, which recompute everything from flat lists.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use alloy_consensus::TxEip1559;
use alloy_primitives::{TxHash, U256};
use fastrand::Rng;
use pool_core::testing::{ETHER, GWEI, Wallet, genesis_head, priced};
use pool_core::{
    Account, Head, HeadUpdate, Label, Mined, Origin, Reference, Refusal, Saved, Terms, Time, Tx,
};
use state_adapter::Inclusion;

use super::rules::{Demands, Ruling, Standing, rule};
use crate::bumps::Outlook;
use crate::config::Config;
use crate::deliveries::{Delivery, DeliveryOutcome};
use crate::history::{NonceUse, REFERENCE_LIFETIME};
use crate::journal::{Position, Replayed, Stored};
use crate::state::State;

fn config() -> Config {
    Config {
        pool: pool_core::Config::default(),
        policy: pool_core::RpcPolicy::default(),
        rejournal: Duration::MAX,
        history: 100,
        unfinal_cap: 1 << 20,
        relay_wait: Duration::ZERO,
        event_buffer: 0,
        max_sends: 0,
        max_unsynced_bytes: 0,
        mirror: false,
    }
}

/// One wallet's pool, on a chain that the test makes by hand.
struct Bench {
    state: State,
    wallet: Wallet,
    signed: BTreeMap<(u64, u64, u32), Arc<Tx>>,
    /// How many of the wallet's nonces the chain has used.
    used: u64,
}

impl Bench {
    fn new() -> Self {
        let position = Position { head: genesis_head(), finalized: 0, stale_since: None };
        let state = State::restore(&config(), position, Replayed::default(), true);
        Self { state, wallet: Wallet::seeded(1), signed: BTreeMap::new(), used: 0 }
    }

    /// The same signatures serve every run.
    fn reset(&mut self) {
        *self = Self { signed: std::mem::take(&mut self.signed), ..Self::new() };
    }

    /// Each `level` doubles the prices. A `value` of zero pays the wallet itself.
    fn tx(&mut self, nonce: u64, value: u64, level: u32) -> Arc<Tx> {
        let plain = TxEip1559 { value: U256::from(value), ..priced(nonce, 100 << level) };
        let to = if value == 0 { self.wallet.address().into() } else { plain.to };
        let sign = || self.wallet.tx(TxEip1559 { to, ..plain });
        self.signed.entry((nonce, value, level)).or_insert_with(sign).clone()
    }

    fn account(&self) -> Account {
        Account { nonce: self.used, balance: U256::from(ETHER), delegated: false }
    }

    fn head(&self) -> Head {
        *self.state.pool.pool().head()
    }

    fn reference(&self, text: &str) -> Reference {
        Reference { sender: self.wallet.address(), owner: None, text: text.into() }
    }

    fn send(&mut self, tx: &Arc<Tx>, demands: Option<Demands>) -> Result<TxHash, Refusal> {
        let account = self.account();
        match rule(&self.state, tx, demands.as_ref(), account, true)? {
            Ruling::Admit(labelled) => {
                let admitted = labelled.unwrap_or_else(|| tx.clone());
                self.state
                    .pool
                    .add(admitted, Origin::Rpc.into(), account, Time(0))
                    .map(|()| tx.hash())
            }
            Ruling::Repeat(first) => Ok(first),
            Ruling::Wait(_) => unreachable!("nothing is reserved"),
        }
    }

    /// Adds a block, and returns the pooled transaction whose nonce it used.
    fn mine(&mut self, tx: Option<&Tx>, base_fee: u128) -> Option<Saved> {
        let mut head = self.head();
        (head.number, head.fees.base) = (head.number + 1, base_fee);
        let (mut update, block) = (HeadUpdate::new(head), head.number);
        let hash = tx.map(Tx::hash).unwrap_or_default();
        let used = NonceUse::By(
            hash,
            Inclusion { block, block_hash: None, timestamp: None, success: Some(true) },
        );
        let held = tx.and_then(|tx| self.state.pool.pool().get(tx.key()));
        update.mined.extend(tx.map(|tx| Mined {
            hash,
            sender: tx.sender(),
            nonce: tx.nonce(),
            block,
        }));
        self.used += u64::from(tx.is_some());
        self.state.pool.apply_head(update, |_| used, Time(0));
        tx.into_iter().for_each(|tx| self.state.pool.use_nonce(tx.key(), used));
        held.map(|(saved, _)| saved)
    }

    /// Takes back the newest block, which used a nonce.
    fn reorg(&mut self, retired: Option<Saved>) {
        let head = Head { number: self.head().number - 1, ..self.head() };
        self.used -= 1;
        let retired = retired.map(|saved| borsh::to_vec(&Stored(saved)).unwrap());
        let retired = retired.map(|bytes| borsh::from_slice::<Stored>(&bytes).unwrap().0);
        let lost =
            self.state.pool.rewind(head.number, Vec::from_iter(retired), &Default::default());
        let accounts = vec![(self.wallet.address(), self.account())];
        let update = HeadUpdate { accounts, lost, ..HeadUpdate::new(head) };
        self.state.pool.apply_head(update, |_| unreachable!(), Time(0));
    }
}

/// A transaction that was accepted, and the payment that it makes.
#[derive(Clone, Debug)]
struct Accepted {
    tx: Arc<Tx>,
    value: u64,
    level: u32,
    /// Its reference, and the hash of that payment's first version.
    payment: Option<(&'static str, TxHash)>,
}

#[derive(Default)]
struct NaiveReferences {
    /// Each once, in the order in which they were last accepted.
    accepted: Vec<Accepted>,
    pooled: BTreeMap<u64, Accepted>,
    /// By nonce, one in each block.
    chain: Vec<Accepted>,
    finalized: usize,
}

impl NaiveReferences {
    fn newest(&self, name: &str) -> Option<&Accepted> {
        let named = self.accepted.iter().filter(|it| it.payment.is_some_and(|it| it.0 == name));
        named.max_by_key(|it| it.tx.nonce())
    }

    fn find(&self, hash: TxHash) -> Option<&Accepted> {
        self.accepted.iter().find(|it| it.tx.hash() == hash)
    }

    /// Whether `winner` makes the payment of `version`.
    fn pays(&self, winner: &Accepted, version: &Accepted) -> bool {
        let payment = self.find(winner.tx.hash()).and_then(|known| known.payment);
        payment.map_or(winner.value == version.value, |_| payment == version.payment)
    }

    fn send(
        &mut self,
        mut new: Accepted,
        name: Option<&'static str>,
        replace: bool,
    ) -> Result<TxHash, &'static str> {
        let (hash, nonce) = (new.tx.hash(), new.tx.nonce());
        let (known, held) = (self.find(hash).cloned(), self.pooled.get(&nonce));
        let outbids = held.is_none_or(|held| new.level > held.level);
        let in_force = name.and_then(|name| self.newest(name)).filter(|version| {
            let winner = self.chain[..self.finalized].get(version.tx.nonce() as usize);
            winner.is_none_or(|winner| self.pays(winner, version))
        });
        if let Some(version) = in_force {
            let is_same = (version.tx.nonce(), version.value) == (nonce, new.value);
            let may_enter = held.is_none() || (replace && outbids && known.is_none());
            if !is_same || !may_enter || nonce < self.chain.len() as u64 {
                return Ok(version.payment.unwrap().1);
            }
            new.payment = version.payment;
        } else if known.is_none() {
            new.payment = name.map(|name| (name, hash));
        }
        let earlier =
            self.accepted.iter().rev().filter(|it| (it.tx.nonce(), it.value) == (nonce, new.value));
        new.payment = (known.as_ref().and_then(|it| it.payment).or(new.payment))
            .or_else(|| earlier.filter_map(|it| it.payment).next());
        match held {
            Some(held) if held.tx.hash() == hash || (!replace && known.is_some()) => {
                return Err("already-known");
            }
            Some(_) if !replace => return Err("nonce-taken"),
            Some(_) if !outbids => return Err("replacement-underpriced"),
            _ if nonce < self.chain.len() as u64 => return Err("nonce-too-low"),
            _ => {}
        }
        self.accepted.retain(|it| it.tx.hash() != hash);
        self.accepted.push(new.clone());
        self.pooled.insert(nonce, new);
        Ok(hash)
    }
}

#[test]
fn references_agree_with_a_naive_model_and_no_payment_is_made_twice() {
    let (mut bench, mut freed) = (Bench::new(), 0);
    for seed in 0..200 {
        bench.reset();
        let (mut rng, mut naive, mut retired) =
            (Rng::with_seed(seed), NaiveReferences::default(), Vec::new());
        for step in 0..80 {
            let next = naive.chain.len() as u64;
            let nonce = (next + rng.u64(..4)).saturating_sub(1);
            let (action, value, level) = (rng.u8(..12), rng.u64(1..3), rng.u32(..4));
            let nonce = if action == 0 { next } else { nonce };
            let new = Accepted { tx: bench.tx(nonce, value, level), value, level, payment: None };
            match action {
                // The pooled version, or any other, whether or not the pool has seen it.
                0 | 1 => {
                    let Some(winner) =
                        (action == 0).then_some(new).or(naive.pooled.get(&next).cloned())
                    else {
                        continue;
                    };
                    retired.push((bench.mine(Some(&winner.tx), GWEI), naive.pooled.remove(&next)));
                    naive.chain.push(winner);
                }
                2 if naive.chain.len() > naive.finalized => {
                    let (saved, version) = retired.pop().unwrap();
                    bench.reorg(saved);
                    naive.chain.pop();
                    naive.pooled.extend(version.map(|version| (next - 1, version)));
                }
                3 => {
                    naive.finalized = naive.chain.len();
                    bench.state.pool.finalize(next);
                }
                4 if let Some(removed) = naive.pooled.remove(&nonce) => {
                    bench.state.pool.change(|pool| pool.remove(&removed.tx.hash(), Time(0)));
                }
                _ => {
                    let (name, replace) =
                        (rng.choice([None, Some("a"), Some("b")]).unwrap(), rng.bool());
                    // What a lookup of the winner would tell.
                    let unrelated = name.and_then(|name| naive.newest(name)).and_then(|version| {
                        let winner = naive.chain.get(version.tx.nonce() as usize)?;
                        (winner.value != version.value).then(|| winner.tx.hash())
                    });
                    let reference = name.map(|name| bench.reference(name));
                    let demands = Demands { reference, replace, first: None, unrelated };
                    let got = bench.send(&new.tx, (name.is_some() || !replace).then_some(demands));
                    let before = name.and_then(|name| naive.newest(name)).map(|it| it.payment);
                    let expected = naive.send(new, name, replace);
                    assert_eq!(got.map_err(|it| it.reason()), expected, "seed {seed}, step {step}");
                    let after = name.and_then(|name| naive.newest(name)).map(|it| it.payment);
                    freed += usize::from(before.is_some() && before != after);
                }
            }
            for name in ["a", "b"] {
                let named =
                    naive.accepted.iter().filter(|it| it.payment.is_some_and(|it| it.0 == name));
                let mut paid: Vec<_> = named
                    .filter(|it| {
                        naive
                            .chain
                            .get(it.tx.nonce() as usize)
                            .is_some_and(|winner| naive.pays(winner, it))
                    })
                    .map(|it| it.tx.nonce())
                    .collect();
                paid.dedup();
                assert!(paid.len() <= 1, "seed {seed}, step {step}: {name} is paid at {paid:?}");
                let standing = Standing::of(&bench.state.pool, &bench.reference(name));
                let expected = naive.newest(name).map(|it| (it.tx.nonce(), it.payment.unwrap().1));
                assert_eq!(
                    standing.map(|it| (it.key.nonce, it.payment.first)),
                    expected,
                    "seed {seed}, step {step}"
                );
            }
        }
    }
    assert!(freed > 20, "the runs were too tame");
}

#[test]
fn a_reference_outlasts_the_history_until_a_day_after_finality() {
    let mut bench = Bench::new();
    let reference = Some(bench.reference("a"));
    let demands = Demands { reference, replace: true, first: None, unrelated: None };
    let (first, again) = (bench.tx(0, 1, 0), bench.tx(1000, 1, 0));
    bench.send(&first, Some(demands.clone())).unwrap();
    bench.mine(Some(&first), GWEI);
    let age = |bench: &mut Bench, now| bench.state.pool.edit_history(|it| it.age_references(now));
    let final_at = 10 * REFERENCE_LIFETIME;
    age(&mut bench, 1);
    age(&mut bench, final_at);

    for nonce in 1..=2 * config().history as u64 {
        let plain = bench.tx(nonce, 1, 0);
        bench.send(&plain, None).unwrap();
        bench.mine(Some(&plain), GWEI);
        bench.state.pool.finalize(nonce + 1);
    }
    age(&mut bench, final_at);
    age(&mut bench, final_at + REFERENCE_LIFETIME);
    assert_eq!(bench.send(&again, Some(demands.clone())), Ok(first.hash()));
    age(&mut bench, final_at + REFERENCE_LIFETIME + 1);
    assert!(!bench.state.pool.has_seen(&first.hash()));
    assert_eq!(bench.send(&again, Some(demands)), Ok(again.hash()));
}

const CANCEL_LEVEL: u32 = 4;

/// The pooled version of one nonce, whose bumps are the levels above it.
#[derive(Debug, Default)]
struct NaiveLadder {
    level: u32,
    answer: Option<DeliveryOutcome>,
    was_earlier_accepted: bool,
    is_taken: bool,
    /// The blocks, and the seconds, that have passed it over.
    blocks: u64,
    seconds: u64,
}

impl NaiveLadder {
    fn due(&self, is_first: bool, base_fee: u128) -> Option<u32> {
        let floor = match self.answer {
            Some(DeliveryOutcome::Unreachable(_)) => return None,
            Some(DeliveryOutcome::BelowFloor(_, tip)) => Some(tip.unwrap_or(0)),
            _ => None,
        };
        let clears = |level: &u32| (10 * GWEI) << level >= base_fee && Some(GWEI << level) >= floor;
        let is_barred = floor.is_some() || !clears(&self.level);
        let cheapest = (self.level + 1..CANCEL_LEVEL).find(clears).filter(|_| is_barred);
        let is_passed_over = is_first && self.blocks >= 3 && self.seconds >= 10;
        cheapest.or(Some(self.level + 1).filter(|next| is_passed_over && *next <= CANCEL_LEVEL))
    }
}

#[test]
fn bumps_are_released_as_a_naive_model_says() {
    let (mut bench, mut cancellations) = (Bench::new(), 0);
    for seed in 0..120 {
        bench.reset();
        let (mut rng, mut ladders) = (Rng::with_seed(seed), BTreeMap::new());
        let version = |bench: &mut Bench, nonce, level| {
            bench.tx(nonce, u64::from(level < CANCEL_LEVEL), level)
        };
        for nonce in 0..3 {
            let bumps = (1..=CANCEL_LEVEL).map(|level| version(&mut bench, nonce, level)).collect();
            let terms = Terms { label: Label::NONE, bumps, bump_after: 3 };
            let tx = Arc::new(Tx::clone(&version(&mut bench, nonce, 0)).with_terms(terms));
            assert_eq!(config().pool.check_bumps(&tx, tx.bumps()), Ok(()));
            bench.send(&tx, None).unwrap();
            ladders.insert(nonce, NaiveLadder::default());
        }
        let (mut now, mut base_fee, mut is_down) = (Time(0), GWEI, false);
        for step in 0..150 {
            let Some((&first, _)) = ladders.first_key_value() else { break };
            let (mut blocks, mut seconds, was_down) = (0, 0, is_down);
            match rng.u8(..40) {
                0 => {
                    let mined = version(&mut bench, first, ladders.remove(&first).unwrap().level);
                    bench.mine(Some(&mined), base_fee);
                }
                1 => is_down = true,
                2..6 => is_down = false,
                6..18 => {
                    base_fee = if rng.u8(..10) == 0 { (10 * GWEI) << rng.u32(..5) } else { GWEI };
                    bench.mine(None, base_fee);
                    blocks = 1;
                }
                18..30 => seconds = rng.u64(1..8),
                _ => {
                    let (&nonce, ladder) = rng.choice(ladders.iter_mut()).unwrap();
                    let outcome = match rng.u8(..12) {
                        0 => DeliveryOutcome::BelowFloor(
                            String::new(),
                            rng.bool().then(|| GWEI << rng.u32(1..5)),
                        ),
                        1 => DeliveryOutcome::Unreachable(String::new()),
                        2 => DeliveryOutcome::Refused(String::new()),
                        _ => DeliveryOutcome::Accepted,
                    };
                    ladder.is_taken |= outcome == DeliveryOutcome::Accepted
                        || (outcome.refusal().is_some() && ladder.was_earlier_accepted);
                    ladder.answer = Some(outcome.clone());
                    let hash = version(&mut bench, nonce, ladder.level).hash();
                    let delivery = Delivery { upstream: "node".into(), outcome, at: 0 };
                    bench.state.pool.note_delivery(hash, delivery, 1);
                }
            }
            now = now + Duration::from_secs(seconds);
            if let Some(ladder) = ladders.get_mut(&first).filter(|ladder| ladder.is_taken) {
                (ladder.blocks, ladder.seconds) =
                    (ladder.blocks + blocks, ladder.seconds + seconds);
            }
            for ladder in ladders.values_mut().filter(|_| was_down) {
                (ladder.blocks, ladder.seconds) = (0, 0);
            }

            let mut expected = Vec::new();
            for (&nonce, ladder) in ladders.iter_mut().filter(|_| !is_down) {
                let Some(level) = ladder.due(nonce == bench.used, base_fee) else { continue };
                let was_earlier_accepted =
                    ladder.was_earlier_accepted || ladder.answer == Some(DeliveryOutcome::Accepted);
                *ladder = NaiveLadder { level, was_earlier_accepted, ..NaiveLadder::default() };
                expected.push((version(&mut bench, nonce, level).hash(), level == CANCEL_LEVEL));
                cancellations += usize::from(level == CANCEL_LEVEL);
            }
            let reachable = usize::from(!is_down);
            let outlook = Outlook { now, reachable, is_synced: true, may_release: &|_, _| true };
            let due = bench.state.pool.due_bumps(&outlook);
            let got: Vec<_> =
                due.iter().map(|it| (it.new.hash(), it.new.label().cancels)).collect();
            assert_eq!(got, expected, "seed {seed}, step {step}: {ladders:?}");
            for release in due {
                bench.send(&release.new, None).unwrap();
            }
            for (&nonce, ladder) in &ladders {
                for level in 0..=CANCEL_LEVEL {
                    let hash = version(&mut bench, nonce, level).hash();
                    assert_eq!(bench.state.pool.bumps().holds(&hash), level > ladder.level);
                }
            }
        }
    }
    assert!(cancellations > 20, "the runs were too tame");
}
