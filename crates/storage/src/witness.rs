//! The witness: a file beside the database that holds the number of the last synced commit.
//!
//! sled takes any damage for the torn end of its log: it silently goes back to before it. A database
//! whose last commit is older than the witness's has lost acknowledged writes. The witness is written
//! after each sync and needs no sync of its own, since a stale one only makes the check weaker.
//!
//! The tail's commits have a slot of their own. Versions that know no tail compare only the first slot
//! with sled, and so get as far as saying that the format is too new for them.

use std::fs::{File, TryLockError};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use crate::error::DiskError;

pub(crate) const FILE_NAME: &str = "witness";

/// Where a commit went, and the offset of its number in the file.
#[derive(Clone, Copy)]
pub(crate) enum Slot {
    Sled = 0,
    Tail = 16,
}

/// The open witness file. Its lock keeps other processes out of the store.
pub(crate) struct Witness(File);

impl Witness {
    pub(crate) fn lock(folder: &Path) -> Result<Self, DiskError> {
        let mut options = File::options();
        let file = options.read(true).write(true).create(true).open(folder.join(FILE_NAME));
        let file = file.map_err(DiskError::io(folder))?;
        match file.try_lock() {
            Ok(()) => Ok(Self(file)),
            Err(TryLockError::WouldBlock) => Err(DiskError::Locked(folder.into())),
            Err(TryLockError::Error(source)) => Err(DiskError::io(folder)(source)),
        }
    }

    /// The number is followed by its complement, so that damage to this file can be detected.
    pub(crate) fn record(&self, slot: Slot, commit: u64) -> io::Result<()> {
        self.0.write_all_at([commit, !commit].map(u64::to_be_bytes).as_flattened(), slot as u64)
    }

    pub(crate) fn last_commit(&self) -> u64 {
        self.read(Slot::Sled).max(self.read(Slot::Tail))
    }

    /// 0 if the slot is new or damaged.
    fn read(&self, slot: Slot) -> u64 {
        let mut words = [[0; 8]; 2];
        let read = self.0.read_exact_at(words.as_flattened_mut(), slot as u64);
        let [commit, check] = words.map(u64::from_be_bytes);
        if read.is_ok() && commit == !check { commit } else { 0 }
    }
}
