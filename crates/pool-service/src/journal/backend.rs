//! The ordered map under the journal: sled on disk, or in the simulation a map in memory.

use std::ops::Range;

use state_adapter::ChainId;
use storage::{Disk, DiskError};

use super::record::FORMAT;

pub(crate) type Entries<'a> = Box<dyn Iterator<Item = Result<(Vec<u8>, Vec<u8>), DiskError>> + 'a>;

/// One part of a commit.
pub(crate) enum Edit {
    Put(Vec<u8>, Vec<u8>),
    /// A value that may be large, of which a commit has few.
    PutLarge(Vec<u8>, Vec<u8>),
    Delete(Range<Vec<u8>>),
    /// Labels the store with the current format.
    Relabel,
}

pub(crate) trait Backend: Send + Sync {
    /// The chain that the store belongs to, or `None` if it is new.
    fn chain(&self) -> Result<Option<ChainId>, DiskError>;

    /// Ties a new store to `chain`, or checks that an old one belongs to it.
    fn claim(&self, chain: ChainId) -> Result<(), DiskError>;

    /// The keys in `range` with their values, in order.
    fn scan(&self, range: Range<&[u8]>) -> Entries<'_>;

    /// The records of the log's last group, which has no key until it is closed.
    fn open_group(&self) -> Result<Vec<u8>, DiskError>;

    /// Applies `edits` in order and adds `records` to the open group, all or none, and returns once a
    /// sync covers that. Returns whether it has closed the group under `key`, for its edits or its size.
    fn commit(&self, edits: Vec<Edit>, key: &[u8], records: &[u8]) -> Result<bool, DiskError>;

    /// Whether its calls may wait for a disk.
    fn blocks(&self) -> bool;
}

impl Backend for Disk {
    fn chain(&self) -> Result<Option<ChainId>, DiskError> {
        self.owner(FORMAT)
    }

    fn claim(&self, chain: ChainId) -> Result<(), DiskError> {
        self.claim(FORMAT, &chain, ChainId::matches)
    }

    fn scan(&self, range: Range<&[u8]>) -> Entries<'_> {
        Box::new(self.range(range.start.to_vec()..range.end.to_vec()))
    }

    fn open_group(&self) -> Result<Vec<u8>, DiskError> {
        self.tail()
    }

    fn commit(&self, edits: Vec<Edit>, key: &[u8], records: &[u8]) -> Result<bool, DiskError> {
        let mut batch = self.begin()?;
        for edit in edits {
            match edit {
                Edit::Put(key, value) => batch.insert(&key, &value),
                Edit::PutLarge(key, value) => self.insert_large(&mut batch, &key, &value)?,
                Edit::Delete(keys) => self.delete(&mut batch, &keys.start[..]..&keys.end[..])?,
                Edit::Relabel => self.raise_format(&mut batch, FORMAT)?,
            }
        }
        self.commit_with_tail(batch, key, records)
    }

    fn blocks(&self) -> bool {
        true
    }
}
