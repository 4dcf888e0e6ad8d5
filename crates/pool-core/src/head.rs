//! Moving the head. The work follows the blocks and the accounts that they touched; only a fork
//! makes the pool look at everything that it holds.

use std::collections::BTreeSet;
use std::sync::Arc;

use alloy_primitives::map::AddressMap;
use alloy_primitives::{Address, U256};
use itertools::Itertools;

use crate::pool::sender_mut;
use crate::{
    Account, Changes, Head, HeadUpdate, Judge, Key, Mined, Origin, Pool, Reason, Refusal, Saved,
    State, Step, Time, Tx, Wei,
};

impl Pool {
    /// Applies new blocks or a reorg.
    pub fn apply_head(&mut self, update: HeadUpdate, now: Time) -> Changes {
        self.operate(now, |pool| {
            let previous = std::mem::replace(&mut pool.head, update.head);
            let moment = pool.moment();
            Arc::make_mut(&mut pool.fee_history).change(pool.head.fees, moment);
            let mut touched = BTreeSet::new();
            for saved in update.lost {
                touched.insert(saved.tx.sender());
                let barred = pool.bar(&saved.tx);
                pool.put_back(saved, barred);
            }
            for mined in &update.mined {
                if pool.senders.contains_key(&mined.sender) {
                    touched.insert(mined.sender);
                    pool.use_nonces(mined.sender, mined.nonce.saturating_add(1), Some(mined));
                }
            }
            for (address, account) in update.accounts {
                if pool.senders.contains_key(&address) {
                    touched.insert(address);
                    pool.set_account(address, account);
                }
            }
            for address in pool.concerned_by_new_rules(&previous) {
                touched.insert(address);
                pool.check_again(address);
            }
            let affordable = (pool.head.fees.base, Address::ZERO)..;
            touched.extend(
                pool.sender_index.awaiting_fees.range(affordable).map(|(_, address)| address),
            );

            touched.into_iter().for_each(|address| pool.settle(address));
            pool.enforce_limits(None);
        })
    }

    /// Fills a new pool with what an old one had `saved`, in the order of their arrival. Returns only
    /// the exits of those that the rules and limits now in force leave out.
    ///
    /// It comes to the same as passing them to [`Self::apply_head`] as `lost`. But it finishes one sender
    /// before the next, so that it works within the processor's cache.
    pub fn restore(
        &mut self,
        saved: Vec<Saved>,
        accounts: &AddressMap<Account>,
        now: Time,
    ) -> Changes {
        let first_arrival = self.serial;
        let mut saved: Vec<_> = (saved.into_iter().zip(first_arrival..))
            .map(|(saved, arrival)| (saved.tx.sender(), arrival, self.bar(&saved.tx), saved))
            .collect();
        let mut serial = first_arrival + saved.len() as u64;
        saved.sort_unstable_by_key(|&(sender, arrival, ..)| (sender, arrival));
        let mut changes = Changes::new();
        for (address, own) in &saved.into_iter().chunk_by(|(sender, ..)| *sender) {
            let own_changes = self.operate(now, |pool| {
                for (_, arrival, barred, saved) in own {
                    pool.serial = arrival;
                    pool.put_back(saved, barred);
                }
                pool.serial = serial;
                accounts.get(&address).into_iter().for_each(|it| pool.set_account(address, *it));
                pool.settle(address);
            });
            serial = self.serial;
            changes.extend(own_changes.into_iter().filter(|change| change.step == Step::Left));
        }
        let cut = self.operate(now, |pool| pool.enforce_limits(None));
        changes.extend(cut.into_iter().filter(|change| change.step == Step::Left));
        changes
    }

    /// Takes a pooled sender's balance from a reading of its account at the head or later.
    ///
    /// The nonce stays: only blocks can tell what became of the transactions below a later one. Until
    /// they do, those count as paid for.
    pub fn update_balance(&mut self, address: Address, account: Account, now: Time) -> Changes {
        let paid: Wei =
            self.entries_below(Key::new(address, account.nonce)).map(|e| e.tx.cost()).sum();
        self.operate(now, |pool| {
            let Some(sender) = pool.senders.get_mut(&address) else { return };
            sender.account.balance = account.balance.saturating_add(paid.saturating_to());
            sender.account.delegated = account.delegated;
            pool.settle(address);
            pool.enforce_limits(None);
        })
    }

    fn put_back(&mut self, Saved { tx, origin, local }: Saved, barred: Option<Reason>) {
        let key = tx.key();
        // It could pay when it was mined, so it is taken to be solvent until its account is read.
        let presumed = Account { nonce: key.nonce, balance: U256::MAX, delegated: false };
        self.ensure_sender(key.sender, presumed, local || self.config.locals.contains(&key.sender));
        if !self.entries.contains_key(&key) {
            self.insert_unjudged(tx, origin, Step::Returned, barred);
        }
    }

    /// Adds, at a free key, a transaction that was admitted at another time or place.
    pub(crate) fn insert_unjudged(
        &mut self,
        tx: Arc<Tx>,
        origin: Origin,
        step: Step,
        barred: Option<Reason>,
    ) {
        let key = tx.key();
        let sender = sender_mut(&mut self.senders, key.sender);
        if key.nonce < sender.account.nonce {
            sender.restart_run(key.nonce);
        }
        let local = sender.local;
        if local {
            // Settling releases it again if it is minable.
            sender.mark_unminable(key.nonce, tx.size());
        }
        self.insert(tx, origin, step, barred);
        if let Some(reason) = barred.filter(|_| !local) {
            self.discard(key, reason);
        }
    }

    fn set_account(&mut self, address: Address, account: Account) {
        self.use_nonces(address, account.nonce, None);
        let sender = sender_mut(&mut self.senders, address);
        if account.nonce < sender.account.nonce {
            sender.restart_run(account.nonce);
        }
        sender.account = account;
    }

    /// Takes out every entry below `next_nonce`, of which only `mined` made it into a block.
    fn use_nonces(&mut self, address: Address, next_nonce: u64, mined: Option<&Mined>) {
        loop {
            let Some(used) = self.entries_below(Key::new(address, next_nonce)).next() else {
                break;
            };
            let outcome = match mined {
                Some(mined) if mined.hash == used.tx.hash() => State::Mined(mined.block),
                _ => State::Dropped(Reason::NonceUsed),
            };
            self.take(used.tx.key(), outcome);
        }
        let sender = sender_mut(&mut self.senders, address);
        sender.account.nonce = sender.account.nonce.max(next_nonce);
        sender.run_end = sender.run_end.max(next_nonce);
    }

    fn concerned_by_new_rules(&self, previous: &Head) -> Vec<Address> {
        let (old, new) = (previous.rules, self.head.rules);
        if old == new || (old.judge, new.judge) == (Judge::Node, Judge::Node) {
            return Vec::new();
        }
        let only_gas_limit = (old.fork, old.judge) == (new.fork, new.judge);
        let safe_gas = if only_gas_limit { old.gas_limit.min(new.gas_limit) } else { 0 };
        let larger = self.sender_index.by_max_gas.range((safe_gas, Address::ZERO)..);
        larger.map(|(_, address)| *address).collect()
    }

    /// Drops what the head's rules bar, or for a local, holds it in the queue until they change.
    fn check_again(&mut self, address: Address) {
        let verdicts: Vec<_> = (self.entries_from(address, 0))
            .map(|entry| (entry.tx.key(), entry.barred, self.bar(&entry.tx)))
            .filter(|(_, before, now)| before != now)
            .collect();
        let sender = sender_mut(&mut self.senders, address);
        let local = sender.local;
        if !verdicts.is_empty() {
            sender.restart_run(sender.account.nonce);
        }
        for (key, _, barred) in verdicts {
            match barred {
                Some(reason) if !local => self.discard(key, reason),
                _ => self.entries[&key].barred = barred,
            }
        }
    }

    pub(crate) fn bar(&self, tx: &Tx) -> Option<Reason> {
        self.head.rules.check(tx).err().map(|refusal| match refusal {
            Refusal::ExceedsBlockGasLimit { .. } => Reason::ExceedsBlockGasLimit,
            Refusal::ExceedsGasCap { .. } => Reason::ExceedsGasCap,
            _ => Reason::BarredByFork,
        })
    }
}
