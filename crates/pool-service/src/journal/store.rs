//! The journal on disk: reading it back, and writing one group of work with one sync.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};

use alloy_primitives::B256;
use alloy_primitives::map::{AddressMap, B256Map, HashMap};
use borsh::{BorshDeserialize, BorshSerialize};
use pool_core::{Account, Key, Origin, Saved};
use state_adapter::ChainId;
use storage::{Batch, Disk, DiskError};

use super::record::{FIRST_GROUP_KEY, FORMAT, Part, Position, Record, Stored, retired_key};
use crate::blobs::stored_form;
use crate::ledger::Fate;

const FOLDER: &str = "pool";

/// One thing for the journal to do.
#[derive(Clone, Debug)]
pub(crate) enum Write {
    Log(Record),
    /// Keeps a local whose nonce this block used, in case the block is reorged away.
    Retire(u64, Saved),
    /// Deletes what was retired in these blocks.
    Release(Range<u64>),
    /// Deletes these groups of the log.
    Truncate(Range<u64>),
    /// Saves one batch of remotes for the next start.
    SaveRemotes(u64, Vec<(Saved, Account)>),
}

/// What a journal holds, as of its last record.
#[derive(Debug, Default)]
pub(crate) struct Contents {
    pub(crate) position: Option<Position>,
    pub(crate) recent: BTreeMap<u64, B256>,
    /// In the order of their arrival.
    pub(crate) pooled: Vec<Saved>,
    pub(crate) accounts: AddressMap<Account>,
    /// In the order of their serials.
    pub(crate) fates: Vec<Fate>,
    /// The sequence numbers of the groups in the log, and their size.
    pub(crate) groups: Range<u64>,
    pub(crate) bytes: u64,
}

/// The open journal of a data folder. It holds the folder's lock.
pub struct Store {
    disk: Disk,
    folder: PathBuf,
}

impl Store {
    /// Opens or creates the journal in the data folder `folder`.
    pub fn open(folder: &Path) -> Result<Self, DiskError> {
        Ok(Self { disk: Disk::open(&folder.join(FOLDER))?, folder: folder.into() })
    }

    /// Whether the data folder `folder` has a journal.
    pub fn exists(folder: &Path) -> bool {
        folder.join(FOLDER).is_dir()
    }

    /// The pooled locals, but for mirrored ones that lack their blobs, by sender and nonce.
    pub fn locals(&self) -> Result<impl Iterator<Item = Result<Vec<u8>, DiskError>>, DiskError> {
        self.chain()?;
        let mut pooled = self.replay()?.pooled;
        pooled
            .retain(|saved| saved.local && (saved.origin == Origin::Rpc || !saved.tx.has_blobs()));
        pooled.sort_unstable_by_key(|saved| saved.tx.key());
        Ok(pooled.into_iter().map(|saved| stored_form(&self.folder, &saved.tx)))
    }

    /// The chain that the journal belongs to, or `None` if it is new.
    pub fn chain(&self) -> Result<Option<ChainId>, DiskError> {
        self.disk.owner(FORMAT)
    }

    /// Ties a new journal to `chain`, or checks that an old one belongs to it.
    pub fn claim(&self, chain: ChainId) -> Result<(), DiskError> {
        self.disk.claim(FORMAT, &chain, ChainId::matches)
    }

    pub(crate) fn folder(&self) -> &Path {
        &self.folder
    }

    /// Reads the whole log, and the remotes that a clean shutdown saved.
    pub(crate) fn replay(&self) -> Result<Contents, DiskError> {
        let first = self.disk.get(FIRST_GROUP_KEY)?.and_then(|bytes| bytes.first_chunk().copied());
        let (first, mut fold) = (first.map_or(0, u64::from_be_bytes), Fold::default());
        fold.contents.groups = first..first;
        for part in [Part::Log, Part::Remotes] {
            for group in self.disk.range(&part.key(0)[..]..&part.key(u64::MAX)[..]) {
                let (key, value) = group?;
                if let Part::Log = part {
                    let number = self.disk.parsed(Part::number_of(&key).ok_or("a short key"))?;
                    self.disk.parsed(fold.begin_group(number, value.len()))?;
                }
                let mut records = &value[..];
                while !records.is_empty() {
                    fold.apply(self.disk.parsed(Record::deserialize(&mut records))?);
                }
            }
        }
        Ok(fold.finish())
    }

    /// Deletes the saved remotes, which go stale as soon as the pool runs.
    pub(crate) fn forget_remotes(&self) -> Result<(), DiskError> {
        let mut batch = self.disk.begin()?;
        self.delete(&mut batch, Part::Remotes, 0..u64::MAX)?;
        self.disk.commit(batch)
    }

    /// The locals that were retired in the blocks above `ancestor`.
    pub(crate) fn retired_above(&self, ancestor: u64) -> Result<Vec<Saved>, DiskError> {
        let (start, end) = (Part::Retired.key(ancestor + 1), Part::Retired.key(u64::MAX));
        let values = self.disk.range(&start[..]..&end[..]);
        values.map(|item| Ok(self.disk.parsed(borsh::from_slice::<Stored>(&item?.1))?.0)).collect()
    }

    /// Does all of `writes` or none, and returns how many bytes it logged once a sync covers them.
    /// They become the group numbered `sequence`.
    pub(crate) fn commit(&self, sequence: u64, writes: &[Write]) -> Result<usize, DiskError> {
        let (mut batch, mut log) = (self.disk.begin()?, Vec::new());
        for write in writes {
            match write {
                Write::Log(record) => self.disk.parsed(record.serialize(&mut log))?,
                Write::Retire(block, saved) => {
                    let value = self.disk.parsed(borsh::to_vec(&Stored(saved.clone())))?;
                    batch.insert(&retired_key(*block, saved.tx.key()), &value);
                }
                Write::Release(blocks) => self.delete(&mut batch, Part::Retired, blocks.clone())?,
                Write::Truncate(groups) => {
                    self.delete(&mut batch, Part::Log, groups.clone())?;
                    batch.insert(FIRST_GROUP_KEY, &groups.end.to_be_bytes());
                }
                Write::SaveRemotes(number, remotes) => {
                    let mut value = Vec::new();
                    for (saved, account) in remotes {
                        let account = Record::Account(saved.tx.sender(), *account);
                        let records = [account, Record::Pooled(Stored(saved.clone()))];
                        self.disk.parsed(records.serialize(&mut value))?;
                    }
                    batch.insert(&Part::Remotes.key(*number), &value);
                }
            }
        }
        batch.insert(&Part::Log.key(sequence), &log);
        self.disk.commit(batch).map(|()| log.len())
    }

    fn delete(&self, batch: &mut Batch, part: Part, numbers: Range<u64>) -> Result<(), DiskError> {
        self.disk.delete(batch, &part.key(numbers.start)[..]..&part.key(numbers.end)[..])
    }
}

/// Replays records so that the last word on each thing wins.
#[derive(Default)]
struct Fold {
    contents: Contents,
    /// With holes where a transaction has left.
    pooled: Vec<Option<Saved>>,
    places: HashMap<Key, usize>,
    fates: B256Map<Fate>,
}

impl Fold {
    fn begin_group(&mut self, number: u64, size: usize) -> Result<(), String> {
        let groups = &mut self.contents.groups;
        if number != groups.end {
            return Err(format!("commit {} is missing from the journal", groups.end));
        }
        groups.end += 1;
        self.contents.bytes += size as u64;
        Ok(())
    }

    fn apply(&mut self, record: Record) {
        match record {
            Record::Pooled(Stored(saved)) => {
                self.fates.remove(&saved.tx.hash());
                let place = *self.places.entry(saved.tx.key()).or_insert(self.pooled.len());
                self.pooled.resize(self.pooled.len().max(place + 1), None);
                self.pooled[place] = Some(saved);
            }
            Record::Account(address, account) => {
                self.contents.accounts.insert(address, account);
            }
            Record::Fate(fate) => {
                let holder = self.places.get(&fate.key).map(|place| &mut self.pooled[*place]);
                if holder
                    .and_then(|held| held.take_if(|saved| saved.tx.hash() == fate.hash))
                    .is_some()
                {
                    self.places.remove(&fate.key);
                }
                self.fates.insert(fate.hash, *fate);
            }
            Record::Head(position) => {
                position.advance(&mut self.contents.recent);
                self.contents.position = Some(*position);
            }
        }
    }

    fn finish(mut self) -> Contents {
        self.contents.pooled = self.pooled.into_iter().flatten().collect();
        self.contents.fates = self.fates.into_values().collect();
        self.contents.fates.sort_unstable_by_key(|fate| fate.serial);
        self.contents
    }
}
