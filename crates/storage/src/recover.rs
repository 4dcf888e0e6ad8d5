//! Opening sled without trusting its recovery.
//!
//! sled takes any damage for the torn end of its log: it goes back to before it, overwrites what
//! follows, and says nothing. So each commit is numbered, and a witness file beside the database is
//! told the number once the commit is synced. The witness needs no sync of its own, since it can
//! only trail. A database that comes up behind it has lost what was promised: it is refused, and its
//! files are put back as they were found.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::FileExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::Arc;

use super::{DiskError, classify, sync_path};

/// A page over a quarter of a segment spills. A page holds up to about 16 values.
const SEGMENT_SIZE: usize = 4 << 20;
const CACHE_SIZE: u64 = 1 << 20;
/// After the callers' keys, so that it shares a page with the end of a log.
pub(super) const COMMIT_KEY: &[u8] = b"\xff";
const WITNESS: &str = "witness";
const AS_FOUND: &str = "as-found";

/// It also holds the store's lock.
pub(super) struct Witness(File);

impl Witness {
    pub(super) fn lock(path: &Path) -> Result<Self, DiskError> {
        let mut options = File::options();
        let file = options.read(true).write(true).create(true).open(path.join(WITNESS));
        let file = file.map_err(DiskError::io(path))?;
        match file.try_lock() {
            Ok(()) => Ok(Self(file)),
            Err(TryLockError::WouldBlock) => Err(DiskError::Locked(path.into())),
            Err(TryLockError::Error(source)) => Err(DiskError::io(path)(source)),
        }
    }

    /// The number is written twice, so that a damaged witness says nothing rather than something wrong.
    pub(super) fn tell(&self, commit: u64) -> io::Result<()> {
        self.0.write_all_at([commit, !commit].map(u64::to_be_bytes).as_flattened(), 0)
    }

    fn last_commit(&self) -> u64 {
        let mut words = [[0; 8]; 2];
        let read = self.0.read_exact_at(words.as_flattened_mut(), 0);
        let [commit, check] = words.map(u64::from_be_bytes);
        if read.is_ok() && commit == !check { commit } else { 0 }
    }
}

/// sled, the file of its log, and the number of its last commit.
pub(super) struct Database {
    /// `None` only while it is dropped.
    db: Option<sled::Db>,
    pub(super) log: Arc<File>,
    pub(super) commits: u64,
}

impl Database {
    /// Opens the database, and leaves it as it was if it is damaged.
    pub(super) fn open(path: &Path, witness: &Witness) -> Result<Self, DiskError> {
        let as_found = path.join(AS_FOUND);
        // A disk that is too full for the copy is no reason not to start.
        let is_copied = witness.last_commit() > 0 && copy_files(path, &as_found).is_ok();
        let opened = Self::recover(path, witness);
        if is_copied && matches!(opened, Err(DiskError::Damaged { .. })) {
            put_back(&as_found, path).map_err(DiskError::io(path))?;
        }
        let _ = fs::remove_dir_all(as_found);
        opened
    }

    pub(super) fn recover(path: &Path, witness: &Witness) -> Result<Self, DiskError> {
        let damaged = |cause: String| DiskError::Damaged { path: path.into(), cause };
        // After a kill, the log may end in what only the page cache holds. sled will rely on that.
        if path.join("db").exists() {
            sync_path(&path.join("db")).map_err(DiskError::io(path))?;
        }
        let config = sled::Config::new().path(path).segment_size(SEGMENT_SIZE);
        let config = config.cache_capacity(CACHE_SIZE).flush_every_ms(None);
        let open = || config.open().and_then(|db| Ok((db.get(COMMIT_KEY)?, db)));
        let opened = catch_unwind(AssertUnwindSafe(open));
        let (last, db) = opened
            .map_err(|_| damaged("it cannot be read".into()))?
            .map_err(|e| classify(path, e))?;
        let commits =
            last.and_then(|last| last.first_chunk().copied()).map_or(0, u64::from_be_bytes);
        let log = File::open(path.join("db")).map_err(DiskError::io(path))?.into();
        let database = Self { db: Some(db), log, commits };

        let witnessed = witness.last_commit();
        if commits < witnessed {
            return Err(damaged(format!("it ends at commit {commits} of {witnessed}")));
        }
        sync_names(path).map_err(DiskError::io(path))?;
        Ok(database)
    }

    pub(super) const fn db(&self) -> &sled::Db {
        self.db.as_ref().expect("it is taken only by drop")
    }

    /// Closes it after a failure. Linux marks pages clean that it failed to write, so reading them
    /// again would show a log that the disk does not have, and later commits would build on it.
    pub(super) fn abandon(mut self) {
        self.close();
        let _ = self.log.sync_data();
        #[cfg(target_os = "linux")]
        let _ = rustix::fs::fadvise(&*self.log, 0, None, rustix::fs::Advice::DontNeed);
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

/// The store's folder, the data folder and its parent may all be new. The last may be one that we can
/// pass through but not open, in which case we did not create anything in it.
fn sync_names(path: &Path) -> io::Result<()> {
    let absolute = path.canonicalize()?;
    sync_path(&absolute.join("conf"))?;
    let mut folders = absolute.ancestors().take(3).filter_map(|folder| File::open(folder).ok());
    folders.try_for_each(|folder| folder.sync_all())
}

fn sleds_files(folder: &Path) -> io::Result<Vec<fs::DirEntry>> {
    let mut files = fs::read_dir(folder)?.collect::<io::Result<Vec<_>>>()?;
    files.retain(|entry| entry.file_name() != WITNESS && entry.path().is_file());
    Ok(files)
}

fn copy_files(from: &Path, to: &Path) -> io::Result<()> {
    let _ = fs::remove_dir_all(to);
    fs::create_dir(to)?;
    let copy = |file: &fs::DirEntry| fs::copy(file.path(), to.join(file.file_name())).map(drop);
    sleds_files(from)?.iter().try_for_each(copy).inspect_err(|_| _ = fs::remove_dir_all(to))
}

fn put_back(copies: &Path, folder: &Path) -> io::Result<()> {
    for file in sleds_files(folder)? {
        let copy = copies.join(file.file_name());
        if !copy.exists() {
            fs::remove_file(file.path())?;
        }
    }
    for copy in sleds_files(copies)? {
        sync_path(&copy.path())?;
        fs::rename(copy.path(), folder.join(copy.file_name()))?;
    }
    sync_path(folder)
}
