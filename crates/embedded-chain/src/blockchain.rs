//! The chain as it stands: blocks on disk, and a bounded number of states in memory.
//!
//! The newest states are kept, since the pool reads them on every send. Behind them every
//! sixteenth is, and one in between is rebuilt from the stored changes when someone asks for it.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use parking_lot::RwLock;
use state_adapter::Schedule;

use crate::state::{Diff, StateTrie};
use crate::store::{Executed, Store, StoredHeader};
use crate::{ChainError, GenesisBlock};

/// How many blocks' state is served.
pub(crate) const STATE_WINDOW: u64 = 128;
const NEWEST_KEPT: u64 = 4;
const CHECKPOINT_INTERVAL: u64 = 16;
/// Bounds the changes that a restart applies. A multiple of [`CHECKPOINT_INTERVAL`].
const SNAPSHOT_INTERVAL: u64 = 256;

/// A block's header and the state after it.
#[derive(Clone)]
pub(crate) struct Version {
    pub(crate) header: StoredHeader,
    pub(crate) state: StateTrie,
}

/// A block that is ready to be stored.
pub(crate) type Built = (Version, Vec<Executed>, Diff);

pub(crate) struct Blockchain {
    pub(crate) schedule: Schedule,
    pub(crate) store: Store,
    /// By block number. Never empty, and never locked across I/O or execution.
    versions: RwLock<BTreeMap<u64, Arc<Version>>>,
}

impl Blockchain {
    pub(crate) fn open(folder: &Path, genesis: GenesisBlock) -> Result<Self, ChainError> {
        let chain = genesis.chain_id();
        let GenesisBlock { config, header, state: genesis_state } = genesis;
        let store = Store::open(folder, chain)?;
        let stored_tip = store.tip()?;
        if stored_tip.is_none() {
            store.append(&header, &[], &Diff::default(), None)?;
        }

        let tip = stored_tip.unwrap_or(0);
        let (first, mut state) = store.snapshot()?.unwrap_or((0, genesis_state));
        let mut versions = BTreeMap::new();
        for number in first..=tip {
            if number > first {
                state.apply(&store.diff(number)?.ok_or_else(|| store.lacks("state", number))?);
            }
            if is_kept(number, tip) {
                let version = Version { header: store.header(number)?, state: state.clone() };
                versions.insert(number, Arc::new(version));
            }
        }
        if versions.get(&tip).is_none_or(|tip| tip.state.root() != tip.header.state_root) {
            return Err(store.lacks("state with the right root", tip));
        }
        Ok(Self { schedule: Schedule::new(config), store, versions: versions.into() })
    }

    pub(crate) fn tip(&self) -> Arc<Version> {
        self.versions.read().values().next_back().expect("the tip is always kept").clone()
    }

    /// Makes a block the tip, once it is synced.
    pub(crate) fn append(&self, (version, transactions, diff): &Built) -> Result<(), ChainError> {
        let tip = version.header.number;
        let oldest = oldest_kept(tip);
        let snapshot = (oldest > oldest_kept(tip - 1) && oldest.is_multiple_of(SNAPSHOT_INTERVAL))
            .then(|| self.in_memory(oldest).map(|version| (oldest, version.state.clone())));
        self.store.append(&version.header, transactions, diff, snapshot.flatten())?;

        let mut versions = self.versions.write();
        versions.insert(tip, Arc::new(version.clone()));
        let retired: Vec<_> = versions.extract_if(.., |number, _| !is_kept(*number, tip)).collect();
        // Freeing a state takes a while, and readers should not wait for it.
        drop(versions);
        drop(retired);
        Ok(())
    }

    pub(crate) fn in_memory(&self, number: u64) -> Option<Arc<Version>> {
        self.versions.read().get(&number).cloned()
    }

    /// The state after a block that exists. May read the disk.
    pub(crate) fn version(&self, number: u64) -> Result<Arc<Version>, ChainError> {
        let nearest = self.versions.read().range(..=number).next_back().map(|(_, v)| v.clone());
        let nearest = nearest.ok_or(ChainError::StateGone(number))?;
        if nearest.header.number == number {
            return Ok(nearest);
        }
        let header = self.store.header(number)?;
        let mut state = nearest.state.clone();
        for block in nearest.header.number + 1..=number {
            state.apply(&self.store.diff(block)?.ok_or(ChainError::StateGone(number))?);
        }
        Ok(Arc::new(Version { header, state }))
    }

    /// The header of a block that exists.
    pub(crate) fn header(&self, number: u64) -> Result<StoredHeader, ChainError> {
        match self.in_memory(number) {
            Some(version) => Ok(version.header.clone()),
            None => self.store.header(number),
        }
    }
}

/// The window counts from the pool's head, which may trail the tip: hence one interval to spare.
const fn oldest_kept(tip: u64) -> u64 {
    let oldest = tip.saturating_sub(STATE_WINDOW + CHECKPOINT_INTERVAL);
    oldest - oldest % CHECKPOINT_INTERVAL
}

const fn is_kept(number: u64, tip: u64) -> bool {
    number + NEWEST_KEPT > tip
        || (number >= oldest_kept(tip) && number.is_multiple_of(CHECKPOINT_INTERVAL))
}
