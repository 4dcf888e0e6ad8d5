//! A sled database whose commits survive a power loss.
//!
//! sled 0.34's `flush` only calls `sync_file_range`, which covers neither a file's size nor the
//! drive's cache, and nothing ever syncs `conf`, the files in `blobs/` or a folder. So a commit ends
//! with our own `fdatasync` of the log file, and values are kept so small that no page spills into
//! `blobs/`, where recovery would skip a lost one without a word.

mod recover;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, Write};
use std::ops::RangeBounds;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use borsh::{BorshDeserialize, BorshSerialize};
use parking_lot::Mutex;

use self::recover::{COMMIT_KEY, Database, Witness};

/// Longer values are stored in pieces of this size, under their key and a four-byte index. sled keeps
/// 256 pages in memory however small its cache is, so larger pieces cost memory.
const PIECE_SIZE: usize = 4 << 10;
/// After a failure, the store is opened afresh only once this much can be written beside it.
const PROBE_SIZE: usize = 8 << 20;
/// Callers' keys begin with neither 0 nor 255.
const LABEL_KEY: &[u8] = b"\0label";

/// Why a store cannot be opened, read or written.
#[derive(Debug, thiserror::Error)]
pub enum DiskError {
    #[error("{} is in use by another process; stop it, or choose another --datadir", .0.display())]
    Locked(PathBuf),
    #[error(
        "{} has format {found}, and this txpoold reads format {known}; upgrade txpoold",
        path.display()
    )]
    NewerFormat { path: PathBuf, found: u32, known: u32 },
    #[error("{} belongs to {found}, not {wanted}; choose another --datadir", path.display())]
    OtherOwner { path: PathBuf, found: String, wanted: String },
    #[error("{} is damaged ({cause}); restore it from a backup, or move it away", path.display())]
    Damaged { path: PathBuf, cause: String },
    #[error("cannot use {}: {source}", path.display())]
    Io { path: PathBuf, source: io::Error },
}

impl DiskError {
    fn io(path: &Path) -> impl FnOnce(io::Error) -> Self {
        |source| Self::Io { path: path.into(), source }
    }
}

/// Writes that take effect together or not at all.
pub struct Batch(BTreeMap<Vec<u8>, Option<sled::IVec>>);

impl Batch {
    /// Stores `value` under a `key` that is not in use. Keys that share their first byte must have
    /// one length.
    pub fn insert(&mut self, key: &[u8], value: &[u8]) {
        let pieces = value.chunks(PIECE_SIZE).chain(value.is_empty().then_some(value));
        for (index, piece) in (0..=u32::MAX).zip(pieces) {
            self.0.insert([key, &index.to_be_bytes()].concat(), Some(piece.into()));
        }
    }

    /// Writes it to `db` as the commit numbered `number`.
    fn apply(self, db: &sled::Db, number: u64) -> sled::Result<()> {
        // A batch costs sled a second trip to the disk, and one write is atomic without it. sled
        // recovers a prefix of its log, so the number can only trail.
        if let (1, Some((key, Some(value)))) = (self.0.len(), self.0.first_key_value()) {
            db.insert(key, value)?;
            return db.insert(COMMIT_KEY, &number.to_be_bytes()).map(drop);
        }
        let mut writes = sled::Batch::default();
        writes.insert(COMMIT_KEY, &number.to_be_bytes());
        for (key, value) in self.0 {
            match value {
                Some(value) => writes.insert(key, value),
                None => writes.remove(key),
            }
        }
        db.apply_batch(writes)
    }
}

/// An open store. One thread at a time should write to it.
pub struct Disk {
    /// `None` after a failure to open it afresh.
    database: Mutex<Option<Database>>,
    /// sled keeps a failure until it is opened afresh.
    has_failed: AtomicBool,
    witness: Witness,
    path: PathBuf,
}

impl Disk {
    /// Opens or creates the store in the folder `path`.
    pub fn open(path: &Path) -> Result<Self, DiskError> {
        fs::create_dir_all(path).map_err(DiskError::io(path))?;
        let witness = Witness::lock(path)?;
        let database = Mutex::new(Some(Database::open(path, &witness)?));
        Ok(Self { database, has_failed: AtomicBool::new(false), witness, path: path.into() })
    }

    /// An empty batch. If the last commit failed, the store first goes back to what the disk holds,
    /// which may or may not include that commit.
    pub fn begin(&self) -> Result<Batch, DiskError> {
        if self.has_failed.load(Relaxed) {
            // Until then, reads are served by what sled still has.
            let probe = |mut file: File| {
                file.write_all(&vec![0; PROBE_SIZE]).and_then(|()| file.sync_data())
            };
            tempfile::tempfile_in(&self.path).and_then(probe).map_err(DiskError::io(&self.path))?;
            let mut database = self.database.lock();
            database.take().into_iter().for_each(Database::abandon);
            *database = Some(Database::recover(&self.path, &self.witness)?);
            self.has_failed.store(false, Relaxed);
        }
        Ok(Batch(BTreeMap::new()))
    }

    fn with_database<T>(&self, work: impl FnOnce(&mut Database) -> T) -> Result<T, DiskError> {
        let closed = || DiskError::io(&self.path)(io::Error::other("it is closed after a failure"));
        self.database.lock().as_mut().map(work).ok_or_else(closed)
    }

    /// Whom the store belongs to, or `None` for a new store. Fails if it is newer than `format`.
    pub fn owner<T: BorshDeserialize>(&self, format: u32) -> Result<Option<T>, DiskError> {
        let Some(label) = self.get(LABEL_KEY)? else { return Ok(None) };
        let mut label = &label[..];
        let found = self.parsed(u32::deserialize(&mut label))?;
        if found > format {
            return Err(DiskError::NewerFormat { path: self.path.clone(), found, known: format });
        }
        self.parsed(borsh::from_slice(label)).map(Some)
    }

    /// Labels a new store with its `format` and `owner`, or checks that an old store's owner `is_same`.
    pub fn claim<T: BorshSerialize + BorshDeserialize + Display>(
        &self,
        format: u32,
        owner: &T,
        is_same: impl FnOnce(&T, &T) -> bool,
    ) -> Result<(), DiskError> {
        match self.owner(format)? {
            Some(found) if is_same(&found, owner) => Ok(()),
            Some(found) => Err(DiskError::OtherOwner {
                path: self.path.clone(),
                found: found.to_string(),
                wanted: owner.to_string(),
            }),
            None => {
                let mut batch = self.begin()?;
                batch.insert(LABEL_KEY, &self.parsed(borsh::to_vec(&(format, owner)))?);
                self.commit(batch)
            }
        }
    }

    /// Applies `batch`, and returns once a sync covers it. After an error its outcome is unknown.
    pub fn commit(&self, batch: Batch) -> Result<(), DiskError> {
        let (db, log, number) = self.with_database(|database| {
            database.commits += 1;
            (database.db().clone(), database.log.clone(), database.commits)
        })?;
        let written = batch.apply(&db, number).and_then(|()| db.flush());
        let synced = written.map_err(|error| classify(&self.path, error)).and_then(|_| {
            log.sync_data()
                .and_then(|()| self.witness.tell(number))
                .map_err(DiskError::io(&self.path))
        });
        synced.inspect_err(|_| self.has_failed.store(true, Relaxed))
    }

    /// Makes `batch` delete the keys in `range`, whether they are stored or it has inserted them.
    pub fn delete(
        &self,
        batch: &mut Batch,
        range: std::ops::Range<&[u8]>,
    ) -> Result<(), DiskError> {
        let inserted = batch.0.range_mut(range.start.to_vec()..range.end.to_vec());
        inserted.for_each(|(_, value)| *value = None);
        for key in self.with_database(|database| database.db().range(range))?.keys() {
            batch.0.insert(key.map_err(|error| classify(&self.path, error))?.to_vec(), None);
        }
        Ok(())
    }

    /// The value of `key`.
    pub fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, DiskError> {
        let last_piece = [key, &u32::MAX.to_be_bytes()].concat();
        Ok(self.range(key..=&last_piece[..]).next().transpose()?.map(|(_, value)| value))
    }

    /// The keys in `range` with their values, in order.
    pub fn range<'k, R: RangeBounds<&'k [u8]>>(
        &self,
        range: R,
    ) -> impl Iterator<Item = Result<(Vec<u8>, Vec<u8>), DiskError>> + use<'_, R> {
        let found = self.with_database(|database| database.db().range(range));
        let (pieces, mut closed) =
            found.map_or_else(|error| (None, Some(error)), |it| (Some(it), None));
        let mut pieces = pieces.into_iter().flatten().peekable();
        let mut next_value = move || {
            let (mut key, mut value) = (None::<Vec<u8>>, Vec::new());
            while let Some(piece) = pieces.next_if(|next| match (next, &key) {
                (Ok((piece_key, _)), Some(key)) => piece_key.starts_with(key),
                _ => true,
            }) {
                let (piece_key, piece) = piece.map_err(|error| classify(&self.path, error))?;
                let in_turn = piece_key.split_last_chunk().filter(|(_, index)| {
                    u32::from_be_bytes(**index) as usize * PIECE_SIZE == value.len()
                });
                let (own_key, _) = self.parsed(in_turn.ok_or("a piece of a value is missing"))?;
                key.get_or_insert_with(|| own_key.into());
                value.extend_from_slice(&piece);
            }
            Ok(key.map(|key| (key, value)))
        };
        std::iter::from_fn(move || closed.take().map(Err).or_else(|| next_value().transpose()))
    }

    /// Turns a failure to decode what was stored into the error that names this store.
    pub fn parsed<T>(&self, result: Result<T, impl ToString>) -> Result<T, DiskError> {
        result.map_err(|cause| DiskError::Damaged {
            path: self.path.clone(),
            cause: cause.to_string(),
        })
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        let failed = self.database.get_mut().take_if(|_| *self.has_failed.get_mut());
        failed.into_iter().for_each(Database::abandon);
    }
}

/// Syncs a file, or a folder's list of names.
pub fn sync_path(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

fn classify(path: &Path, error: sled::Error) -> DiskError {
    let path = path.into();
    match error {
        // sled's copy of an error reads like a dump.
        sled::Error::Io(source) if source.kind() == io::ErrorKind::StorageFull => {
            DiskError::Io { path, source: source.kind().into() }
        }
        sled::Error::Io(source) if source.kind() != io::ErrorKind::UnexpectedEof => {
            DiskError::Io { path, source }
        }
        other => DiskError::Damaged { path, cause: other.to_string() },
    }
}
