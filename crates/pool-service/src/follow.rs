//! Applies the chain's updates to the pool.
//!
//! Blocks tell fates; account state is read at the tip only, and only for the pooled senders that a
//! block can have changed. All reading happens outside the lock, and then the block's mined
//! transactions, accounts and number take effect in one step.

use std::sync::Arc;
use std::time::Duration;

use alloy_eips::BlockNumHash;
use alloy_primitives::map::{AddressMap, AddressSet, B256Set, HashMap, HashSet};
use alloy_primitives::{Address, TxHash};
use futures_util::StreamExt;
use pool_core::{Account, HeadUpdate, Key, Mined, Saved, Time};
use state_adapter::{
    ChainUpdate, Inclusion, Location, Priority, Sought, SourceError, Touched, Updates,
};
use storage::DiskError;

use crate::journal::Write;
use crate::state::{Stale, State};
use crate::{Event, Failure, Service};

const RETRY_DELAY: Duration = Duration::from_millis(500);

pub(crate) async fn run(service: &Arc<Service>, mut updates: Updates) -> Result<(), Failure> {
    let mut pause = Duration::ZERO;
    loop {
        let owed = service.following.borrow().heard && service.state.lock().is_owed_a_refresh();
        let update = tokio::select! {
            biased;
            next = updates.next() => match next {
                Some(update) => update?,
                None => return Ok(()),
            },
            () = tokio::time::sleep(pause), if owed => service.state.lock().standstill(),
            () = service.stale_noted.notified(), if !owed => continue,
        };
        let complete = apply(service, update).await?;
        pause = if complete { Duration::ZERO } else { RETRY_DELAY };
    }
}

/// What had to be read from outside for one update.
#[derive(Default)]
struct Readings {
    lost: Vec<Saved>,
    accounts: Vec<(Address, Account)>,
    /// Whether the accounts were wanted and could not be read.
    failed: bool,
    /// Transactions found on the chain outside the update's blocks.
    located: Vec<Mined>,
}

/// Returns whether the accounts could be read; if not, they stay stale.
async fn apply(service: &Arc<Service>, update: ChainUpdate) -> Result<bool, Failure> {
    let mut readings = Readings::default();
    if let Some(ancestor) = update.rewound_to {
        tracing::warn!(ancestor, head = update.head.number, "the chain was reorged");
        metrics::counter!("txpool_reorgs_total").increment(1);
        readings.lost = lost_above(service, ancestor).await?;
    }
    let wanted = service.state.lock().begin_update(&update, &readings.lost);
    let at = BlockNumHash::new(update.head.number, update.head.hash);
    match service.source.accounts(&wanted, at, Priority::Essential).await {
        Ok(accounts) => readings.accounts = wanted.into_iter().zip(accounts).collect(),
        Err(SourceError::Fatal(cause)) => return Err(SourceError::Fatal(cause).into()),
        Err(error) => {
            tracing::warn!(block = at.number, "pooled accounts cannot be refreshed yet: {error}");
            readings.failed = true;
            service.state.lock().stale.extend(wanted);
        }
    }
    let unexplained = service.state.lock().unexplained(&update, &readings.accounts);
    readings.located = locate(service, unexplained, at.number).await?;

    let (now, complete) = (service.now(), !readings.failed);
    service.write(|state| {
        state.finish_update(update, readings, now);
        service.publish_head(state);
    });
    Ok(complete)
}

/// What the blocks above `ancestor` had taken out of the pool.
async fn lost_above(service: &Arc<Service>, ancestor: u64) -> Result<Vec<Saved>, Failure> {
    service.write_durably(|_| ()).await;
    let mut lost = loop {
        let service = service.clone();
        match crate::blocking(move || service.journal.retired_above(ancestor)).await {
            Some(Err(DiskError::Io { .. })) | None => tokio::time::sleep(RETRY_DELAY).await,
            Some(locals) => break locals?,
        }
    };
    let state = service.state.lock();
    let remotes = state.mined_remotes.iter().filter(|(block, _)| *block > ancestor);
    lost.extend(remotes.map(|(_, saved)| saved.clone()));
    Ok(lost)
}

/// Asks which of `candidates` were mined up to `head`. It insists: a guess would be a wrong fate.
async fn locate(
    service: &Service,
    candidates: Vec<(TxHash, Key)>,
    head: u64,
) -> Result<Vec<Mined>, Failure> {
    let sought: Vec<_> = (candidates.iter())
        .map(|&(hash, key)| Sought { hash, key, after: 0, used_by: head })
        .collect();
    let locations = loop {
        if sought.is_empty() {
            return Ok(Vec::new());
        }
        let locations = service.source.locate(&sought).await;
        if !locations.contains(&Location::Unknown) {
            break locations;
        }
        tokio::time::sleep(RETRY_DELAY).await;
    };
    let found = candidates.into_iter().zip(locations).filter_map(|((hash, key), location)| {
        let Location::Mined(Inclusion { block, .. }) = location else { return None };
        (block <= head).then_some(Mined { hash, sender: key.sender, nonce: key.nonce, block })
    });
    Ok(found.collect())
}

impl State {
    pub(crate) fn is_owed_a_refresh(&self) -> bool {
        self.catching_up.is_none() && !self.stale.is_empty()
    }

    /// An update that leaves the head where it is, and so only refreshes what is stale.
    fn standstill(&self) -> ChainUpdate {
        ChainUpdate {
            head: *self.pool.head(),
            rewound_to: None,
            blocks: Vec::new(),
            skipped: false,
            touched: Touched::Exactly(Vec::new()),
            finalized: self.ledger.finalized(),
            catching_up: None,
        }
    }

    /// The accounts to read for `update`. From here on, senders that join are noted.
    fn begin_update(&mut self, update: &ChainUpdate, lost: &[Saved]) -> Vec<Address> {
        self.newcomers = Some(Vec::new());
        let moved = update.head.hash != self.pool.head().hash;
        let unknown =
            update.touched == Touched::Unknown || update.skipped || update.rewound_to.is_some();
        if moved && (unknown || update.catching_up.is_some()) {
            self.stale = Stale::All;
        }
        if update.catching_up.is_some() {
            return Vec::new();
        }
        let mut wanted =
            match std::mem::replace(&mut self.stale, Stale::Some(AddressSet::default())) {
                Stale::All => self.pool.senders().collect(),
                Stale::Some(stale) => stale,
            };
        match &update.touched {
            Touched::Exactly(changed) => wanted.extend(changed),
            Touched::Signers(_) if !moved => {}
            Touched::Signers(signers) => {
                wanted.extend(signers.iter().copied().chain(self.pool.passive_senders()))
            }
            Touched::Unknown => {}
        }
        wanted.retain(|address| self.pool.account(address).is_some());
        wanted.extend(lost.iter().map(|saved| saved.tx.sender()));
        wanted.into_iter().collect()
    }

    /// The transactions in the update's blocks that the pool or the ledger has a stake in.
    fn mined_in(&self, update: &ChainUpdate, lost: &[Saved]) -> Vec<Mined> {
        let returning: AddressSet = lost.iter().map(|saved| saved.tx.sender()).collect();
        let lost_keys: HashMap<_, _> =
            lost.iter().map(|saved| (saved.tx.hash(), saved.tx.key())).collect();
        let mut mined = Vec::new();
        for block in &update.blocks {
            for tx in &block.transactions {
                let by_hash = || {
                    let pooled = self.pool.by_hash(&tx.hash).map(|tx| tx.key());
                    let remembered = || self.ledger.get(&tx.hash).map(|fate| fate.key);
                    pooled.or_else(remembered).or_else(|| lost_keys.get(&tx.hash).copied())
                };
                let by_sender = || {
                    let key = Key::new(tx.sender?, tx.nonce);
                    let pooled =
                        self.pool.account(&key.sender).is_some() || returning.contains(&key.sender);
                    (pooled || self.ledger.at(key).next().is_some()).then_some(key)
                };
                if let Some(Key { sender, nonce }) = by_hash().or_else(by_sender) {
                    mined.push(Mined { hash: tx.hash, sender, nonce, block: block.id.number });
                }
            }
        }
        mined
    }

    /// The hashes at the pooled nonces that the update uses up without its blocks saying how. An
    /// authorization does that, and so does a block that was passed over.
    fn unexplained(
        &self,
        update: &ChainUpdate,
        accounts: &[(Address, Account)],
    ) -> Vec<(TxHash, Key)> {
        let mined = self.mined_in(update, &[]);
        let explained: HashSet<Key> =
            mined.iter().map(|tx| Key::new(tx.sender, tx.nonce)).collect();
        let mut next_nonces: AddressMap<u64> =
            mined.iter().map(|tx| (tx.sender, tx.nonce)).collect();
        next_nonces.extend(accounts.iter().map(|(address, account)| (*address, account.nonce)));

        let snapshot = self.pool.snapshot();
        let used = next_nonces.into_iter().flat_map(|(sender, next_nonce)| {
            snapshot.range(Key::new(sender, 0)..Key::new(sender, next_nonce))
        });
        let mut candidates = Vec::new();
        for listed in used.filter(|listed| !explained.contains(&listed.key)) {
            let rivals = self.ledger.at(listed.key).map(|fate| fate.hash);
            candidates.extend(rivals.chain([listed.tx.hash()]).map(|hash| (hash, listed.key)));
        }
        candidates
    }

    fn finish_update(&mut self, update: ChainUpdate, readings: Readings, now: Time) {
        let Readings { lost, accounts, located, .. } = readings;
        let previous = (self.pool.head().hash, self.ledger.finalized());
        let mut mined = self.mined_in(&update, &lost);
        if !located.is_empty() {
            mined.extend(located);
            mined.sort_by_key(|tx| (tx.block, tx.nonce));
        }
        if let Some(ancestor) = update.rewound_to {
            self.rewind(ancestor, &lost, &mined);
        }
        // A sender that joined meanwhile was read at the head that is now being left.
        let newcomers = self.newcomers.take().unwrap_or_default();
        if update.head.hash != previous.0 {
            self.stale.extend(self.possibly_touched(newcomers, &update.touched));
        }
        self.catching_up = update.catching_up;
        self.ledger.finalize(update.finalized);

        let refreshed: Vec<_> = accounts.iter().map(|(address, _)| *address).collect();
        let head_update = HeadUpdate { head: update.head, mined: mined.clone(), accounts, lost };
        let changes = self.pool.apply_head(head_update, now);
        self.record(changes);
        for tx in &mined {
            if let Some(fate) = self.ledger.note_mined(tx) {
                self.announce(fate);
            }
        }
        self.ledger.finalize(update.finalized);
        self.log_fates();
        let (height, stale) = (update.head.number, &self.stale);
        self.ahead.retain(|sender, ahead| ahead.height > height || stale.contains(sender));
        refreshed.into_iter().for_each(|address| self.log_account(address));
        if update.finalized > previous.1 {
            self.outbox.writes.push(Write::Release(previous.1 + 1..update.finalized + 1));
        }
        self.log_position(
            update.blocks.iter().map(|block| (block.id.number, block.id.hash)).collect(),
        );
        let blocks = update.blocks.into_iter();
        self.outbox.events.extend(blocks.map(|block| Event::Block(block.id, block.header.into())));
    }

    fn rewind(&mut self, ancestor: u64, lost: &[Saved], mined_again: &[Mined]) {
        self.outbox.events.push(Event::Reorg(ancestor));
        self.outbox.writes.push(Write::Release(ancestor + 1..u64::MAX));
        self.mined_remotes.retain(|(block, _)| *block <= ancestor);
        self.recent.split_off(&(ancestor + 1));
        let heirs: HashMap<_, _> =
            lost.iter().map(|saved| (saved.tx.key(), saved.tx.hash())).collect();
        let mined_again: B256Set = mined_again.iter().map(|tx| tx.hash).collect();
        for fate in self.ledger.rewind(ancestor, |key| heirs.get(&key).copied()) {
            if !mined_again.contains(&fate.hash) {
                self.announce(fate);
            }
        }
    }

    fn possibly_touched(&self, mut senders: Vec<Address>, touched: &Touched) -> Vec<Address> {
        if let Touched::Exactly(named) | Touched::Signers(named) = touched
            && !senders.is_empty()
        {
            let named: AddressSet = named.iter().copied().collect();
            let delegated =
                |sender| self.pool.account(&sender).is_some_and(|account| account.delegated);
            senders.retain(|sender| named.contains(sender) || delegated(*sender));
        }
        senders
    }
}
