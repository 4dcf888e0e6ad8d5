//! Large values, each in a file of its own.
//!
//! sled writes a value three times, as its page grows and then splits, and keeps pages in memory. So
//! for a large value it is given only the name of a file. That file is synced before the commit that
//! names it, and deleted after the commit that drops the name. A crash in between leaves a file
//! without a name, which the next open deletes.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use borsh::{BorshDeserialize, BorshSerialize};

use crate::error::DiskError;
use crate::files::sync_path;

const FOLDER: &str = "values";
/// Each file in use is also listed under this prefix, so that an open finds them without a full scan.
const LIST_PREFIX: &[u8] = b"\0value";

/// The name of a value's file. No two commits that hold share a number, so no file in use is rewritten.
#[derive(Clone, Copy, BorshSerialize, BorshDeserialize)]
pub(crate) struct ValueFile {
    commit: u64,
    index: u32,
    checksum: u32,
}

impl ValueFile {
    /// Writes and syncs the file for the value numbered `index` of `commit`, in the store at `store`.
    pub(crate) fn write(store: &Path, commit: u64, index: u32, value: &[u8]) -> io::Result<Self> {
        let name = Self { commit, index, checksum: crc32fast::hash(value) };
        let mut file = File::create(name.path(store))?;
        let written = file.write_all(value).and_then(|()| file.sync_data());
        // On a full disk, a part of it could take the room that recovery waits for.
        written.inspect_err(|_| name.delete(store))?;
        sync_path(&store.join(FOLDER)).map(|()| name)
    }

    /// The value, or `None` if its file is gone.
    pub(crate) fn read(self, store: &Path) -> Result<Option<Vec<u8>>, DiskError> {
        match fs::read(self.path(store)) {
            Ok(value) if crc32fast::hash(&value) == self.checksum => Ok(Some(value)),
            Ok(_) => Err(self.damaged(store, "fails its checksum")),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(DiskError::io(&self.path(store))(error)),
        }
    }

    /// A file that cannot be deleted now is deleted by the next open.
    pub(crate) fn delete(self, store: &Path) {
        let _ = fs::remove_file(self.path(store));
    }

    pub(crate) fn missing(self, store: &Path) -> DiskError {
        self.damaged(store, "is missing")
    }

    fn damaged(self, store: &Path, fault: &str) -> DiskError {
        DiskError::Damaged {
            path: store.into(),
            cause: format!("{FOLDER}/{} {fault}", self.name()),
        }
    }

    pub(crate) fn to_bytes(self) -> Vec<u8> {
        borsh::to_vec(&self).expect("writing to memory")
    }

    pub(crate) fn from_bytes(bytes: &[u8], store: &Path) -> Result<Self, DiskError> {
        let damaged = |_| DiskError::Damaged { path: store.into(), cause: "a file's name".into() };
        borsh::from_slice(bytes).map_err(damaged)
    }

    /// Its key in the list of the files in use.
    pub(crate) fn list_key(self) -> Vec<u8> {
        [LIST_PREFIX, &self.to_bytes()].concat()
    }

    fn name(self) -> String {
        format!("{}-{}-{:08x}", self.commit, self.index, self.checksum)
    }

    fn path(self, store: &Path) -> PathBuf {
        store.join(FOLDER).join(self.name())
    }
}

fn in_use(db: &sled::Db, store: &Path) -> Result<Vec<ValueFile>, DiskError> {
    let parse = |key: sled::Result<sled::IVec>| {
        let key = key.map_err(|error| DiskError::from_sled(store, error))?;
        ValueFile::from_bytes(&key[LIST_PREFIX.len()..], store)
    };
    db.scan_prefix(LIST_PREFIX).keys().map(parse).collect()
}

/// Fails unless every file that `db` names is whole.
pub(crate) fn verify(db: &sled::Db, store: &Path) -> Result<(), DiskError> {
    let check = |file: ValueFile| file.read(store)?.map(drop).ok_or_else(|| file.missing(store));
    in_use(db, store)?.into_iter().try_for_each(check)
}

/// Makes the folder for the files, and deletes those in it that `db` does not name.
pub(crate) fn tidy(db: &sled::Db, store: &Path) -> Result<(), DiskError> {
    let names: HashSet<OsString> = in_use(db, store)?.iter().map(|it| it.name().into()).collect();
    let folder = store.join(FOLDER);
    let tidy = || {
        fs::create_dir_all(&folder)?;
        for entry in fs::read_dir(&folder)? {
            let entry = entry?;
            if !names.contains(&entry.file_name()) && entry.file_type()?.is_file() {
                fs::remove_file(entry.path())?;
            }
        }
        Ok(())
    };
    tidy().map_err(DiskError::io(&folder))
}
