//! For pools that share their locals: one tries sends out, and all then take in what it accepted.
//!
//! The verdict is reached once, by the same rules as ever. Were each pool to judge for itself, those
//! at different heads would disagree.

use std::sync::Arc;

use alloy_primitives::map::AddressSet;

use crate::pool::sender_mut;
use crate::{Account, Changes, Origin, Pool, Refusal, State, Step, Time, Tx};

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
    /// must be local, or become so by this.
    pub fn add(&mut self, tx: Arc<Tx>, account: Account) -> Result<u64, Refusal> {
        let (address, now) = (tx.sender(), self.original.now);
        if self.copied.insert(address) {
            let sender = self.original.senders.get(&address);
            self.draft.senders.extend(sender.map(|sender| (address, sender.clone())));
        }
        self.draft.add(tx, Origin::Rpc, account, now)?;
        Ok(self.draft.senders[&address].run_end)
    }
}

impl Pool {
    /// A trial that begins as this pool stands.
    pub fn trial(&self) -> Trial<'_> {
        let mut draft = Self::new(self.config.clone(), self.head);
        draft.entries = self.entries.clone();
        draft.tx_index = self.tx_index.totals();
        draft.sender_index = self.sender_index.totals();
        Trial { original: self, draft, copied: AddressSet::default() }
    }

    /// Takes in a local that another pool has admitted, whatever its price and whatever the limits.
    /// `account` serves if its sender has nothing pooled.
    pub fn insert_replicated(&mut self, tx: Arc<Tx>, account: Account, now: Time) -> Changes {
        let key = tx.key();
        self.operate(now, |pool| {
            pool.enrol(key.sender, account, true);
            match pool.entries.get(&key).filter(|held| held.tx == tx).map(|held| held.origin) {
                Some(Origin::Rpc) => {}
                Some(Origin::Mirror) => pool.adopt(key, true, Some(Origin::Rpc)),
                None => {
                    pool.take(key, State::Replaced(tx.hash()));
                    if pool.bar(&tx).is_some() {
                        let sender = sender_mut(&mut pool.senders, key.sender);
                        sender.restart_run(sender.account.nonce);
                    }
                    pool.insert_unjudged(tx, Origin::Rpc, Step::Arrived);
                }
            }
            pool.settle(key.sender);
        })
    }
}
