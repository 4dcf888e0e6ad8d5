//! Runs random operations through the pool and through a naive model, which must agree after each.
//!
//! There are few senders, nonces and prices, and the limits are tiny, so that everything collides.
//! `PROPTEST_CASES` and `PROPTEST_RNG_SEED` choose a longer or another run.

mod fields;
mod naive;
mod operations;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use alloy_primitives::{Address, TxHash, U256};
use pool_core::testing::genesis_head;
use pool_core::{
    Account, Changes, Config, Fees, Head, HeadUpdate, Mined, Origin, Pool, Query, Saved, State,
    Step, Tx,
};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::naive::Model;
use crate::operations::{Operation, SENDERS, address};

/// What a reorg of one block needs: the accounts before it, and what it took out of the pool.
type Undo = (BTreeMap<Address, Account>, Vec<Saved>);

struct Run {
    pool: Pool,
    model: Model,
    sent: Vec<Arc<Tx>>,
    blocks: Vec<Undo>,
    /// The pool as the stream of changes tells it: each hash's origin, locality and pendingness.
    told: BTreeMap<TxHash, (Origin, bool, bool)>,
}

impl Run {
    fn new(config: Config) -> Self {
        let head = Head { fees: Fees { base: 3, blob: 1 }, ..genesis_head() };
        let account = Account { nonce: 1, balance: U256::from(20_000_000), delegated: false };
        let accounts = (0..SENDERS).map(|sender| (address(sender), account)).collect();
        Self {
            pool: Pool::new(config.clone(), head),
            model: Model::new(config, head, accounts),
            sent: Vec::new(),
            blocks: Vec::new(),
            told: BTreeMap::new(),
        }
    }

    fn apply(&mut self, operation: Operation) -> Changes {
        let (now, pool, model) = (self.model.now, &mut self.pool, &mut self.model);
        let pick = |index: usize| self.sent.get(index % self.sent.len().max(1)).cloned();
        match operation {
            Operation::Send(draft, origin) => {
                let tx = draft.build(model.accounts[&address(draft.sender)].nonce);
                self.sent.push(tx.clone());
                self.send(tx, origin)
            }
            Operation::Resend(index, origin) => {
                pick(index).map_or_else(Changes::new, |tx| self.send(tx, origin))
            }
            Operation::Mine { count, outsider, fees, gas_limit } => {
                (model.head.fees, model.head.rules.gas_limit) = (fees, gas_limit);
                self.mine(count, outsider)
            }
            Operation::Reorg => {
                let Some((accounts, lost)) = self.blocks.pop() else { return Changes::new() };
                model.accounts = accounts;
                self.move_head(Vec::new(), lost)
            }
            Operation::Fund { sender, balance, delegated } => {
                let account = model.accounts.get_mut(&address(sender)).unwrap();
                (account.balance, account.delegated) = (U256::from(balance), delegated);
                let changes = pool.update_balance(address(sender), *account, now);
                model.follow_chain(&[]);
                changes
            }
            Operation::Tick(millis) => {
                model.now = now + Duration::from_millis(millis);
                model.expire();
                pool.expire(model.now)
            }
            Operation::Remove(index) => {
                let hash = pick(index).map(|tx| tx.hash()).unwrap_or_default();
                model.remove(|held| held.tx.hash() == hash);
                pool.remove(&hash, now)
            }
            Operation::PriceLimit(limit) => {
                model.config.price_limit = limit;
                model.remove(|held| !held.local && held.tx.tip() < limit);
                pool.set_price_limit(limit, now)
            }
        }
    }

    fn send(&mut self, tx: Arc<Tx>, origin: Origin) -> Changes {
        let expected = self.model.add(&tx, origin);
        let account = self.model.accounts[&tx.sender()];
        let is_shared =
            origin == Origin::Rpc && self.model.config.makes_local(&tx.sender(), origin);
        let tried = is_shared.then(|| self.pool.trial().add(tx.clone(), account));
        let outcome = match tried {
            // Some come the way that they do in a cluster, which must end the same.
            Some(Ok(_)) if tx.fee_cap().is_multiple_of(2) && self.pool.get(tx.key()).is_none() => {
                Ok(self.pool.insert_accepted(tx.clone(), true, account, self.model.now))
            }
            _ => self.pool.add(tx.clone(), origin, account, self.model.now),
        };
        let next_nonce = |_| self.model.next_nonce(tx.sender());
        assert!(tried.is_none_or(|tried| tried == outcome.clone().map(next_nonce)));
        assert_eq!(outcome.as_ref().map(|_| ()).map_err(|refusal| refusal.reason()), expected);
        assert!(outcome.is_err() || self.pool.by_hash(&tx.hash()).is_some(), "cut at once");
        outcome.unwrap_or_default()
    }

    /// A block of the `count` best, and of one transaction by `outsider` that the pool never saw.
    fn mine(&mut self, count: usize, outsider: Option<u8>) -> Changes {
        let before = self.model.accounts.clone();
        let ours = self.pool.best().take(count).map(|tx| (tx.sender(), tx.hash(), tx.cost()));
        let theirs = outsider.map(|sender| (address(sender), TxHash::ZERO, Default::default()));
        let mut mined = Vec::new();
        for (sender, hash, cost) in ours.chain(theirs) {
            let account = self.model.accounts.get_mut(&sender).unwrap();
            mined.push(Mined { hash, sender, nonce: account.nonce, block: 1 });
            account.nonce += 1;
            account.balance -= U256::from(cost);
        }
        let changes = self.move_head(mined.clone(), Vec::new());
        let is_used = |tx: &Tx| tx.nonce() < self.model.accounts[&tx.sender()].nonce;
        let used = changes.iter().filter(|change| is_used(&change.subject.tx));
        for change in used.clone() {
            let was_mined = mined.iter().any(|tx| tx.hash == change.subject.tx.hash());
            assert_eq!(change.state == State::Mined(1), was_mined);
        }
        self.blocks.push((before, used.map(|change| change.subject.clone()).collect()));
        changes
    }

    fn move_head(&mut self, mined: Vec<Mined>, lost: Vec<Saved>) -> Changes {
        self.model.follow_chain(&lost);
        let accounts = self.model.accounts.clone().into_iter().collect();
        let update = HeadUpdate { head: self.model.head, mined, accounts, lost };
        self.pool.apply_head(update, self.model.now)
    }

    fn replay(&mut self, changes: Changes) {
        for change in changes {
            let Saved { tx, origin, local } = change.subject;
            let pending = change.state == State::Pending;
            let was_pending = self.told.remove(&tx.hash()).map(|(.., pending)| pending);
            match change.step {
                Step::Arrived | Step::Returned => assert_eq!(was_pending, None),
                Step::Moved => assert_eq!(was_pending, Some(!pending)),
                Step::Adopted => assert_eq!(was_pending, Some(pending)),
                Step::Left => {
                    let kept = ["nonce-used", "removed", "expired"];
                    let reason = change.state.reason().map(|reason| reason.name());
                    assert!(!local || reason.is_none_or(|reason| kept.contains(&reason)));
                    continue;
                }
            }
            self.told.insert(tx.hash(), (origin, local, pending));
        }
    }

    /// A restore is a quicker way to what a head with lost transactions does.
    fn compare_restored(&self, config: Config) {
        let snapshot = self.pool.snapshot();
        let mut listed: Vec<_> = snapshot.range(..).collect();
        listed.sort_by_key(|it| it.arrival);
        let lost: Vec<_> =
            listed.iter().map(|it| it.saved(self.pool.is_local(&it.key.sender))).collect();
        let (head, accounts) =
            (self.model.head, self.model.accounts.iter().map(|(at, it)| (*at, *it)));
        let [mut quick, mut usual] = [(); 2].map(|()| Pool::new(config.clone(), head));
        let exits = quick.restore(lost.clone(), &accounts.clone().collect(), self.model.now);
        let update = HeadUpdate { accounts: accounts.collect(), lost, ..HeadUpdate::new(head) };
        let mut changes = usual.apply_head(update, self.model.now);
        changes.retain(|change| change.step == Step::Left);
        quick.assert_invariants();
        let view = |pool: &Pool| {
            Vec::from_iter(
                pool.snapshot().range(..).map(|it| (it.tx.hash(), it.pending, it.arrival)),
            )
        };
        assert_eq!((exits.len(), view(&quick)), (changes.len(), view(&usual)));
    }

    fn compare(&self) {
        let (pool, model) = (&self.pool, &self.model);
        pool.assert_invariants();
        let held = model.held.iter().map(|h| (h.tx.hash(), (h.origin, h.local, h.pending)));
        let expected: BTreeMap<_, _> = held.collect();
        let snapshot = pool.snapshot();
        let pooled = snapshot.range(..).map(|listed| {
            (listed.tx.hash(), (listed.origin, pool.is_local(&listed.key.sender), listed.pending))
        });
        assert_eq!(pooled.collect::<BTreeMap<_, _>>(), expected);
        assert_eq!(self.told, expected);
        assert_eq!(pool.best().map(|tx| tx.hash()).collect::<Vec<_>>(), model.best());

        for pending in [None, Some(true), Some(false)] {
            let mut query = Query { pending, limit: 2, ..Query::default() };
            let mut paged = Vec::new();
            loop {
                let page = pool.page(&query);
                paged.extend(page.transactions);
                let Some(next) = page.next else { break };
                query.after = Some(next);
            }
            let listed = snapshot.range(..).filter(|l| pending.is_none_or(|p| p == l.pending));
            assert!(paged.iter().eq(listed.map(|listed| listed.tx)));
        }
    }
}

fn settings() -> ProptestConfig {
    let usual = ProptestConfig::default();
    let rng_seed =
        if usual.rng_seed == RngSeed::Random { RngSeed::Fixed(1) } else { usual.rng_seed };
    ProptestConfig { rng_seed, failure_persistence: None, ..usual }
}

proptest! {
    #![proptest_config(settings())]

    #[test]
    fn the_pool_agrees_with_the_naive_model(
        config in operations::config(),
        next_config in operations::config(),
        operations in prop::collection::vec(operations::operation(), 1..120),
    ) {
        let mut run = Run::new(config);
        for operation in operations {
            let changes = run.apply(operation);
            run.replay(changes);
            run.compare();
        }
        run.compare_restored(next_config);
    }

    #[test]
    fn a_mangled_transaction_is_refused_or_hashes_to_its_own_bytes(
        draft in operations::draft(),
        edits in prop::collection::vec((0..160usize, any::<u8>(), 0..3u8), 1..4),
    ) {
        let mut raw = draft.build(1).encoded();
        for (place, byte, edit) in edits {
            let place = place % raw.len();
            match edit {
                0 => raw[place] = byte,
                1 => raw.insert(place, byte),
                _ => _ = raw.remove(place),
            }
        }
        if let Ok((signed, None)) = pool_core::decode(&raw) {
            prop_assert_eq!(*signed.tx_hash(), alloy_primitives::keccak256(&raw));
            let _ = genesis_head().rules.validate(signed);
        }
    }
}
