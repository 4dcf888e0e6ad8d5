//! Opening and closing sled, which has no read-only mode: it overwrites the end of its log and writes
//! a snapshot whenever it opens.
//!
//! That has two consequences. Opening a damaged database destroys what might be salvaged, so its files
//! are backed up first, and restored if the [`Witness`] shows that commits are missing. And it cannot
//! open on a full disk, so there a copy is opened in a temporary folder, and serves reads.

use std::env;
use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::Arc;

use crate::error::DiskError;
use crate::files::{self, sync_path};
use crate::tail;
use crate::values::{self, Writer};
use crate::witness::Witness;

/// sled moves a page larger than a quarter of a segment to `blobs/`. A page holds about 16 values.
const SEGMENT_SIZE: usize = 4 << 20;
const CACHE_SIZE: u64 = 1 << 20;
/// Holds the last commit's number. It sorts after the callers' keys, so that it shares a page with
/// the newest entries of an append-only log.
pub(crate) const COMMIT_KEY: &[u8] = b"\xff";
const BACKUP_FOLDER: &str = "as-found";
/// Where a copy goes if the temporary folder is on the full disk too.
const SHARED_MEMORY: &str = "/dev/shm";

/// An open sled database.
pub(crate) struct Database {
    /// `None` only while it is dropped.
    db: Option<sled::Db>,
    /// Our own handle to sled's log file, to sync it.
    pub(crate) log: Arc<File>,
    /// `None` until the first commit that has one.
    pub(crate) tail: Option<Writer>,
    /// As it was opened.
    pub(crate) last_commit: u64,
    /// Whether this is a temporary copy, to which nothing may be committed.
    pub(crate) is_copy: bool,
}

impl Database {
    /// Opens the database in `folder`, or a copy of it if the disk is full.
    pub(crate) fn open(folder: &Path, witness: &Witness) -> Result<Self, DiskError> {
        if let Some(database) = Self::open_with_backup(folder, witness)? {
            return Ok(database);
        }
        // A disk with no room for the backup may still have enough to run on.
        let writable = files::check_writable(folder).map_err(DiskError::io(folder));
        match writable.and_then(|()| Self::open_in_place(folder, witness, u64::MAX)) {
            Err(error) if error.is_disk_full() => Self::open_copy(folder, witness),
            opened => opened,
        }
    }

    /// `None` if the backup cannot be made, or leaves no room to open the database.
    fn open_with_backup(folder: &Path, witness: &Witness) -> Result<Option<Self>, DiskError> {
        let backup = folder.join(BACKUP_FOLDER);
        let attempt = || {
            if fs::create_dir(&backup).and_then(|()| files::copy(folder, &backup)).is_err() {
                return Ok(None);
            }
            let restore = || files::restore(&backup, folder).map_err(DiskError::io(folder));
            match Self::open_in_place(folder, witness, u64::MAX) {
                Err(error @ DiskError::Damaged { .. }) => restore().and(Err(error)),
                Err(error) if error.is_disk_full() => restore().map(|()| None),
                opened => opened.map(Some),
            }
        };
        // A kill may have left an earlier one behind.
        let _ = fs::remove_dir_all(&backup);
        let opened = attempt();
        let _ = fs::remove_dir_all(&backup);
        opened
    }

    /// Leaves out the commits of the tail that are numbered above `at_most`.
    pub(crate) fn open_in_place(
        folder: &Path,
        witness: &Witness,
        at_most: u64,
    ) -> Result<Self, DiskError> {
        // After a kill, the log's end may be only in the page cache, and sled will build on it.
        if folder.join("db").exists() {
            sync_path(&folder.join("db")).map_err(DiskError::io(folder))?;
        }
        let database = Self::open_sled(folder, folder, witness, at_most)?;
        let listed = values::listed(database.db(), folder)?.into_iter();
        values::tidy(folder, listed.chain(database.tail.as_ref().map(|tail| tail.value)))
            .and_then(|()| database.tail.iter().try_for_each(|tail| tail.file.sync_data()))
            .and_then(|()| files::sync_names(folder))
            .map_err(DiskError::io(folder))?;
        Ok(database)
    }

    /// The copy is unlinked as soon as it is open, so a kill leaves nothing behind. sled goes on
    /// reading through its open log file.
    fn open_copy(folder: &Path, witness: &Witness) -> Result<Self, DiskError> {
        let mut builder = tempfile::Builder::new();
        builder.prefix("txpoold-").permissions(Permissions::from_mode(0o700));
        for parent in [env::temp_dir(), SHARED_MEMORY.into()] {
            let Ok(copy) = builder.tempdir_in(parent) else { continue };
            if files::copy(folder, copy.path()).is_err() {
                continue;
            }
            match Self::open_sled(copy.path(), folder, witness, u64::MAX) {
                Err(error) if error.is_disk_full() => {}
                opened => return opened,
            }
        }
        Err(DiskError::NoRoomForCopy(folder.into()))
    }

    /// Opens the files in `folder`, which is the store at `original` or a copy of it.
    fn open_sled(
        folder: &Path,
        original: &Path,
        witness: &Witness,
        at_most: u64,
    ) -> Result<Self, DiskError> {
        let damaged = |cause: String| DiskError::Damaged { path: original.into(), cause };
        files::remove_unfinished_snapshots(folder).map_err(DiskError::io(folder))?;
        let config = sled::Config::new().path(folder).segment_size(SEGMENT_SIZE);
        let config = config.cache_capacity(CACHE_SIZE).flush_every_ms(None);
        let open = || config.open().and_then(|db| Ok((db.get(COMMIT_KEY)?, db)));
        let (last, db) = catch_unwind(AssertUnwindSafe(open))
            .map_err(|_| damaged("it cannot be read".into()))?
            .map_err(|error| DiskError::from_sled(original, error))?;
        let mut last_commit =
            last.and_then(|last| last.first_chunk().copied()).map_or(0, u64::from_be_bytes);
        let log = File::open(folder.join("db")).map_err(DiskError::io(folder))?.into();
        let tail = tail::recover(&db, original, &mut last_commit, at_most);
        let is_copy = folder != original;
        // Built before any error is passed on, since it knows how to close sled.
        let mut database = Self { db: Some(db), log, tail: None, last_commit, is_copy };
        database.tail = tail?;

        let witnessed = witness.last_commit();
        if last_commit < witnessed {
            return Err(damaged(format!("it ends at commit {last_commit} of {witnessed}")));
        }
        // The first commit is the label's, so these are all that is left of a store, and must not be tidied.
        if last_commit == 0 && !values::found(original).map_err(DiskError::io(original))?.is_empty()
        {
            return Err(damaged("it has files of values, and no commit".into()));
        }
        for file in values::listed(database.db(), original)? {
            file.read_value(original)?.ok_or_else(|| file.missing(original))?;
        }
        Ok(database)
    }

    pub(crate) const fn db(&self) -> &sled::Db {
        self.db.as_ref().expect("it is taken only by drop")
    }

    /// Closes it, so that the next open finds what the disk holds.
    pub(crate) fn close_after_failure(mut self) {
        self.close();
        files::drop_from_cache(&self.log);
    }

    /// sled panics if its last sync fails.
    fn close(&mut self) {
        let _ = catch_unwind(AssertUnwindSafe(|| drop(self.db.take())));
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        self.close();
    }
}
