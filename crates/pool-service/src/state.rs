//! All that the one mutex guards, and how the pool's changes become fates, writes and events.
//!
//! Everything here is synchronous and brief: no I/O, no signature work and no JSON.

use std::collections::{BTreeMap, VecDeque};

use alloy_consensus::Transaction;
use alloy_primitives::map::{AddressMap, AddressSet, B256Map, B256Set};
use alloy_primitives::{Address, B256, TxHash};
use pool_core::{Change, Changes, HeadUpdate, Pool, Reason, Saved, State as TxState, Step, Time};
use state_adapter::Progress;

use crate::events::Detail;
use crate::journal::{Contents, Outbox, Position, Record, Stored, Write};
use crate::ledger::{Fate, Ledger};
use crate::{Config, Delivery, DeliveryOutcome, Event, TxEvent};

/// As in geth, remotes come back from a reorg no deeper than this. Locals come back from any.
const REMOTE_REORG_DEPTH: u64 = 64;

pub(crate) struct State {
    pub(crate) pool: Pool,
    pub(crate) ledger: Ledger,
    pub(crate) outbox: Outbox,
    /// The applied blocks, from the finalized one to the head.
    pub(crate) recent: BTreeMap<u64, B256>,
    /// The remotes of the newest blocks that are not final, with each one's block.
    pub(crate) mined_remotes: VecDeque<(u64, Saved)>,
    /// Each upstream's last answer for the pooled transactions. It moves into the fate on exit.
    pub(crate) deliveries: B256Map<Vec<Delivery>>,
    /// The pooled transactions that have been offered, and that no upstream has accepted.
    pub(crate) undelivered: B256Set,
    pub(crate) catching_up: Option<Progress>,
    /// The pooled accounts that are not known to be as of the head.
    pub(crate) stale: Stale,
    /// While a head is being prepared, the senders that have joined since.
    pub(crate) newcomers: Option<Vec<Address>>,
    pub(crate) ahead: AddressMap<Ahead>,
}

/// What another replica knew of a sender, for until this one has read its account at that height.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Ahead {
    pub(crate) height: u64,
    pub(crate) next_nonce: u64,
}

#[derive(Debug)]
pub(crate) enum Stale {
    Some(AddressSet),
    All,
}

impl Stale {
    pub(crate) fn extend(&mut self, addresses: impl IntoIterator<Item = Address>) {
        if let Self::Some(stale) = self {
            stale.extend(addresses);
        }
    }

    pub(crate) fn contains(&self, address: &Address) -> bool {
        !matches!(self, Self::Some(stale) if !stale.contains(address))
    }

    pub(crate) fn is_empty(&self) -> bool {
        matches!(self, Self::Some(stale) if stale.is_empty())
    }
}

impl State {
    /// The state that a journal with these `contents` left, at `position`.
    pub(crate) fn restore(config: &Config, position: &Position, mut contents: Contents) -> Self {
        position.advance(&mut contents.recent);
        let mut state = Self {
            pool: Pool::new(config.pool.clone(), position.head),
            ledger: Ledger::new(config.history, position.finalized),
            outbox: Outbox::default(),
            recent: contents.recent,
            mined_remotes: VecDeque::new(),
            deliveries: B256Map::default(),
            undelivered: B256Set::default(),
            catching_up: None,
            stale: if position.level { Stale::Some(AddressSet::default()) } else { Stale::All },
            newcomers: None,
            ahead: AddressMap::default(),
        };
        // A saved remote that --txpool.locals now names has to be journalled from here on.
        let promoted: Vec<_> = (contents.pooled.iter())
            .filter(|saved| !saved.local && config.pool.locals.contains(&saved.tx.sender()))
            .map(|saved| Saved { local: true, ..saved.clone() })
            .collect();
        let accounts = contents.accounts.into_iter().collect();
        let update =
            HeadUpdate { accounts, lost: contents.pooled, ..HeadUpdate::new(position.head) };
        let mut changes = state.pool.apply_head(update, Time::default());
        let limit = config.pool.price_limit;
        changes.extend(state.pool.set_price_limit(limit, Time::default()));
        state.ledger.restore(contents.fates, |key| state.pool.get(key).is_some());

        // Coming back is no news, but what the limits now in force have cut is.
        changes.retain(|change| change.step == Step::Left);
        for saved in promoted {
            state.log_account(saved.tx.sender());
            state.record_entry(saved);
        }
        state.record(changes);
        state
    }

    /// Tells the ledger, the journal and the subscribers what the pool has done.
    pub(crate) fn record(&mut self, changes: Changes) {
        let mut last_sender = None;
        for change in changes {
            let Change { subject, step, state } = change;
            let Saved { tx, origin, local } = subject.clone();
            // Outside of a head an account changes only with a balance, which its caller logs.
            if subject.local
                && step != Step::Moved
                && last_sender.replace(tx.sender()) != Some(tx.sender())
            {
                self.log_account(tx.sender());
            }
            match step {
                Step::Arrived | Step::Returned | Step::Adopted => self.record_entry(subject),
                Step::Left => self.record_exit(subject, state),
                Step::Moved => {}
            }
            let (hash, key, to) = (tx.hash(), tx.key(), tx.signed().to());
            let detail = Some(Detail { tx, step, origin, local });
            self.outbox.events.push(Event::Tx(TxEvent { hash, key, to, state, detail }));
        }
        self.log_fates();
    }

    fn record_entry(&mut self, saved: Saved) {
        self.ledger.forget(&saved.tx.hash());
        self.outbox.bytes += saved.tx.size();
        if saved.local {
            self.outbox.log(Record::Pooled(Stored(saved)));
        }
    }

    fn record_exit(&mut self, saved: Saved, state: TxState) {
        let head = self.pool.head().number;
        let used_at = match state {
            TxState::Mined(block) => Some(block),
            TxState::Dropped(Reason::NonceUsed) => Some(head),
            _ => None,
        };
        let hash = saved.tx.hash();
        self.undelivered.remove(&hash);
        self.ledger.tell(Fate {
            hash,
            key: saved.tx.key(),
            to: saved.tx.signed().to(),
            state,
            local: saved.local,
            serial: 0,
            used_at,
            deliveries: self.deliveries.remove(&hash).unwrap_or_default(),
        });
        match used_at.filter(|block| *block > self.ledger.finalized()) {
            Some(block) if saved.local => self.outbox.writes.push(Write::Retire(block, saved)),
            Some(block) => self.mined_remotes.push_back((block, saved)),
            None => {}
        }
    }

    /// Announces what has become of a transaction that had already left.
    pub(crate) fn announce(&mut self, Fate { hash, key, to, state, .. }: Fate) {
        self.outbox.events.push(Event::Tx(TxEvent { hash, key, to, state, detail: None }));
    }

    pub(crate) fn log_fates(&mut self) {
        for fate in self.ledger.take_unsaved() {
            self.outbox.log(Record::Fate(Box::new(fate)));
        }
        self.ledger.trim();
    }

    /// Logs the account of a local sender, so that a start needs no chain to tell pending from queued.
    pub(crate) fn log_account(&mut self, address: Address) {
        if let Some(account) = self.pool.account(&address).filter(|_| self.pool.is_local(&address))
        {
            self.outbox.log(Record::Account(address, account));
        }
    }

    /// Logs the head, with the `blocks` that led to it, and forgets what is now final.
    pub(crate) fn log_position(&mut self, blocks: Vec<(u64, B256)>) {
        let (head, finalized) = (*self.pool.head(), self.ledger.finalized());
        let level = self.stale.is_empty();
        let position = Position { head, finalized, level, blocks };
        position.advance(&mut self.recent);
        self.outbox.log(Record::Head(Box::new(position)));

        let settled = finalized.max(head.number.saturating_sub(REMOTE_REORG_DEPTH));
        while self.mined_remotes.pop_front_if(|(block, _)| *block <= settled).is_some() {}
    }

    pub(crate) fn restate_position(&mut self) {
        self.log_position(self.recent.iter().map(|(number, hash)| (*number, *hash)).collect());
    }

    /// Keeps each of `deliveries` as its upstream's last answer about that transaction.
    pub(crate) fn note_deliveries(&mut self, deliveries: Vec<(TxHash, Delivery)>) {
        deliveries.into_iter().for_each(|(hash, delivery)| self.note_delivery(hash, delivery));
        self.log_fates();
    }

    fn note_delivery(&mut self, hash: TxHash, delivery: Delivery) {
        let note = |deliveries: &mut Vec<Delivery>| {
            deliveries.retain(|old| old.upstream != delivery.upstream);
            deliveries.push(delivery);
            deliveries.sort_unstable_by(|a, b| a.upstream.cmp(&b.upstream));
        };
        if self.pool.by_hash(&hash).is_some() {
            let deliveries = self.deliveries.entry(hash).or_default();
            note(deliveries);
            if deliveries.iter().any(|delivery| delivery.outcome == DeliveryOutcome::Accepted) {
                self.undelivered.remove(&hash);
            } else {
                self.undelivered.insert(hash);
            }
        } else {
            self.ledger.amend(&hash, |fate| note(&mut fate.deliveries));
        }
    }
}
