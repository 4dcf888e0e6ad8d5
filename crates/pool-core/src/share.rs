//! For replicas that share their locals: one admits a send in a dry run, and all then insert it.
//!
//! Admission is decided once, by the usual rules. If each replica decided for itself, those at
//! different heads would disagree.

use std::sync::Arc;

use alloy_primitives::Address;
use alloy_primitives::map::AddressSet;

use crate::pool::sender_mut;
use crate::{Account, Changes, Key, Origin, Pool, Refusal, State, Step, Time, Tx, Via};

/// What a pool would become with more local sends. It copies only the senders that it is shown.
#[derive(Debug)]
pub struct Trial<'a> {
    original: &'a Pool,
    /// Has every entry and the totals, but none of the orders, which only remotes and reads need.
    draft: Pool,
    copied: AddressSet,
}

impl Trial<'_> {
    /// Admits `tx` from a client to the trial alone, and returns its sender's next nonce. The sender
    /// is local there.
    pub fn add(&mut self, tx: Arc<Tx>, account: Account) -> Result<u64, Refusal> {
        let address = self.copy_sender(&tx);
        self.draft.add(tx, Via::LOCAL, account, self.original.now)?;
        Ok(self.draft.senders[&address].run_end)
    }

    /// Like [`Self::add`], but only [reserves](Pool::reserve) its room.
    pub fn reserve(&mut self, tx: &Tx, account: Account) -> Result<(), Refusal> {
        self.copy_sender(tx);
        self.draft.check(tx, Via::LOCAL, account).map(|()| self.draft.reserve(tx, true))
    }

    /// The highest nonce that `sender` has reserved, in the pool or in the trial.
    pub fn last_reserved(&self, sender: &Address) -> Option<u64> {
        self.draft.last_reserved(sender)
    }

    /// Whether room is reserved at `key`, in the pool or in the trial.
    pub fn is_reserved(&self, key: Key) -> bool {
        self.draft.is_reserved(key)
    }

    fn copy_sender(&mut self, tx: &Tx) -> Address {
        let address = tx.sender();
        if self.copied.insert(address) {
            let sender = self.original.senders.get(&address);
            self.draft.senders.extend(sender.map(|sender| (address, sender.clone())));
        }
        address
    }
}

impl Pool {
    /// A trial that begins as this pool stands.
    pub fn trial(&self) -> Trial<'_> {
        let mut draft = Self::new(self.config.clone(), self.head);
        draft.entries = self.entries.clone();
        draft.tx_index = self.tx_index.totals();
        draft.sender_index = self.sender_index.totals();
        draft.reserved = self.reserved.clone();
        Trial { original: self, draft, copied: AddressSet::default() }
    }

    /// Takes in a client's transaction that was accepted earlier or by another pool, whatever its
    /// price. A `local` one ignores the limits, and for a remote they evict the usual victims.
    /// `account` serves if its sender has nothing pooled.
    pub fn insert_accepted(
        &mut self,
        tx: Arc<Tx>,
        local: bool,
        account: Account,
        now: Time,
    ) -> Changes {
        let key = tx.key();
        self.operate(now, |pool| {
            pool.ensure_sender(key.sender, account, local);
            let local = pool.is_local(&key.sender);
            match pool.entries.get(&key).filter(|held| held.tx == tx).map(|held| held.origin) {
                Some(Origin::Rpc) => {}
                Some(Origin::Mirror) => {
                    pool.exchange(tx, local);
                    pool.adopt(key, local, Some(Origin::Rpc));
                }
                None => {
                    pool.take(key, State::Replaced(tx.hash()));
                    let barred = pool.bar(&tx);
                    if barred.is_some() {
                        let sender = sender_mut(&mut pool.senders, key.sender);
                        sender.restart_run(sender.account.nonce);
                    }
                    pool.insert_unjudged(tx, Origin::Rpc, Step::Arrived, barred);
                }
            }
            pool.settle(key.sender);
            pool.enforce_limits(Some(key));
        })
    }

    /// Puts `tx` in the place of the same bytes, which came without its terms.
    fn exchange(&mut self, tx: Arc<Tx>, local: bool) {
        let Some(entry) = self.entries.get_mut(&tx.key()) else { return };
        self.tx_index.remove(entry, local);
        entry.tx = tx.clone();
        self.tx_index.insert(entry, local);
        let sender = sender_mut(&mut self.senders, tx.sender());
        if sender.is_unminable(tx.nonce()) {
            sender.release(tx.nonce());
            sender.mark_unminable(tx.nonce(), tx.size());
        }
        self.by_hash.insert(tx);
    }
}
