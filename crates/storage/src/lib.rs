//! A sled database whose commits survive a power loss.
//!
//! sled 0.34's `flush` only calls `sync_file_range`, which covers neither a file's size nor the
//! drive's cache, and nothing ever syncs `conf`, the files in `blobs/` or a folder. So a commit ends
//! with our own `fdatasync` of the log file, and values are split into pieces so small that sled
//! moves no page to `blobs/`, where its recovery would silently skip a lost one. Large values can go to
//! files of our own instead, and so can a log: see [`Disk::insert_large`] and [`Disk::commit_with_tail`].
//!
//! A store that cannot be written, since a commit failed or it was opened on a full disk, still serves
//! reads. Each [`Disk::begin`] then checks whether the disk works again, and if so reopens the store.

mod database;
mod error;
mod files;
mod tail;
mod values;
mod witness;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::{RangeBounds, RangeInclusive};
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::{fs, io};

use borsh::{BorshDeserialize, BorshSerialize};
use parking_lot::Mutex;

use crate::database::{COMMIT_KEY, Database};
pub use crate::error::DiskError;
pub use crate::files::sync_path;
use crate::values::{NO_COMMIT, ValueFile, Writer};
use crate::witness::{Slot, Witness};

/// Longer values are stored in pieces of this size, under their key and a four-byte index. sled keeps
/// 256 pages in memory however small its cache is, so larger pieces cost memory.
const PIECE_SIZE: usize = 4 << 10;
/// In place of a piece's index, it marks the name of the file that holds the whole value.
const IN_A_FILE: [u8; 4] = u32::MAX.to_be_bytes();
/// From this size, sled's work on a value takes longer than the syncs of a file.
const FILE_FROM: usize = 32 << 10;
/// Holds the store's format and owner. Callers' keys begin with neither 0 nor 255.
const LABEL_KEY: &[u8] = b"\0label";

/// Writes that take effect together or not at all.
#[derive(Default)]
pub struct Batch {
    /// `None` deletes a key.
    writes: BTreeMap<Vec<u8>, Option<sled::IVec>>,
    has_new_files: bool,
    /// To be deleted once it is committed.
    files_dropped: Vec<ValueFile>,
}

impl Batch {
    /// Stores `value` under a `key` that is not in use. Keys that share their first byte must have
    /// one length.
    pub fn insert(&mut self, key: &[u8], value: &[u8]) {
        let pieces = value.chunks(PIECE_SIZE).chain(value.is_empty().then_some(value));
        for (index, piece) in (0..u32::MAX).zip(pieces) {
            self.writes.insert([key, &index.to_be_bytes()].concat(), Some(piece.into()));
        }
    }

    fn insert_file(&mut self, key: &[u8], file: ValueFile) {
        self.writes.insert([key, &IN_A_FILE].concat(), Some(file.to_bytes().into()));
        self.writes.insert(file.list_key(), Some(sled::IVec::default()));
    }
}

/// An open store. One thread at a time should write to it.
pub struct Disk {
    /// `None` after a failure to reopen it.
    database: Mutex<Option<Database>>,
    /// False while `database` is a copy, and after a failed commit, whose error sled keeps returning
    /// until it is reopened.
    is_writable: AtomicBool,
    /// The number of the last commit that is known to hold.
    last_commit: AtomicU64,
    witness: Witness,
    path: PathBuf,
}

impl Disk {
    /// Opens or creates the store in the folder `path`. On a full disk it opens for reads only.
    pub fn open(path: &Path) -> Result<Self, DiskError> {
        fs::create_dir_all(path).map_err(DiskError::io(path))?;
        let witness = Witness::lock(path)?;
        let database = Database::open(path, &witness)?;
        let is_writable = AtomicBool::new(!database.is_copy);
        let last_commit = AtomicU64::new(database.last_commit);
        Ok(Self {
            database: Mutex::new(Some(database)),
            is_writable,
            last_commit,
            witness,
            path: path.into(),
        })
    }

    /// False from a failed commit, or an open on a full disk, until a [`Self::begin`] succeeds.
    pub fn is_writable(&self) -> bool {
        self.is_writable.load(Relaxed)
    }

    /// An empty batch. A store that is not writable is first reopened with what the disk holds, which
    /// may or may not include a commit that failed.
    pub fn begin(&self) -> Result<Batch, DiskError> {
        if !self.is_writable() {
            self.reopen()?;
        }
        Ok(Batch::default())
    }

    fn reopen(&self) -> Result<(), DiskError> {
        // Checked first, so that the open database keeps serving reads while the disk is still bad.
        files::check_writable(&self.path).map_err(DiskError::io(&self.path))?;
        let mut database = self.database.lock();
        // sled locks its files, so a failed database must close first. A copy can stay open.
        if let Some(failed) = database.take_if(|database| !database.is_copy) {
            failed.close_after_failure();
        }
        let known = self.last_commit.load(Relaxed);
        let reopened = database.insert(Database::open_in_place(&self.path, &self.witness, known)?);
        self.last_commit.store(reopened.last_commit, Relaxed);
        self.is_writable.store(true, Relaxed);
        Ok(())
    }

    fn with_database<T>(&self, work: impl FnOnce(&mut Database) -> T) -> Result<T, DiskError> {
        let closed = || DiskError::io(&self.path)(io::Error::other("it is closed after a failure"));
        self.database.lock().as_mut().map(work).ok_or_else(closed)
    }

    /// The owner that the store was labelled with, or `None` for a new store. Fails if it is newer than `format`.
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

    /// Makes `batch` label the store with a newer `format`, so that older programs refuse it.
    pub fn raise_format(&self, batch: &mut Batch, format: u32) -> Result<(), DiskError> {
        let label = self.get(LABEL_KEY)?.unwrap_or_default();
        let (_, owner) = self.parsed(label.split_first_chunk::<4>().ok_or("it has no label"))?;
        batch.insert(LABEL_KEY, &[&format.to_le_bytes(), owner].concat());
        Ok(())
    }

    /// Applies `batch`, and returns once a sync covers it. After an error its outcome is unknown.
    pub fn commit(&self, batch: Batch) -> Result<(), DiskError> {
        let tail = self.with_database(|database| database.tail.clone())?;
        assert!(tail.as_ref().is_none_or(|it| it.value.len == 0), "use `commit_with_tail`");
        self.commit_to_sled(batch, tail)
    }

    fn commit_to_sled(&self, batch: Batch, next_tail: Option<Writer>) -> Result<(), DiskError> {
        let (db, log) = self.with_database(|it| (it.db().clone(), it.log.clone()))?;
        let (number, mut writes) = (self.last_commit.load(Relaxed) + 1, sled::Batch::default());
        writes.insert(COMMIT_KEY, &number.to_be_bytes());
        for (key, value) in batch.writes {
            match value {
                Some(value) => writes.insert(key, value),
                None => writes.remove(key),
            }
        }
        if batch.has_new_files {
            self.written(values::sync_names(&self.path))?;
        }
        let flushed = db.apply_batch(writes).and_then(|()| db.flush());
        flushed.map_err(|error| self.fail(DiskError::from_sled(&self.path, error)))?;
        self.written(log.sync_data())?;
        self.note_commit(Slot::Sled, number, next_tail)?;
        batch.files_dropped.into_iter().for_each(|file| file.delete(&self.path));
        Ok(())
    }

    /// Takes note that a sync covers the commit `number`, which leaves this `tail`.
    fn note_commit(&self, slot: Slot, number: u64, tail: Option<Writer>) -> Result<(), DiskError> {
        self.written(self.witness.record(slot, number))?;
        self.last_commit.store(number, Relaxed);
        self.with_database(|database| database.tail = tail)
    }

    /// Passes on the result of a write. After a failed one the store has to be opened again.
    fn written<T>(&self, result: io::Result<T>) -> Result<T, DiskError> {
        result.map_err(|error| self.fail(DiskError::io(&self.path)(error)))
    }

    fn fail(&self, error: DiskError) -> DiskError {
        self.is_writable.store(false, Relaxed);
        error
    }

    /// Like [`Batch::insert`], but a large value is written once, to a file of its own. That costs syncs
    /// beside the commit's, so it suits a commit with few such values.
    pub fn insert_large(
        &self,
        batch: &mut Batch,
        key: &[u8],
        value: &[u8],
    ) -> Result<(), DiskError> {
        if value.len() < FILE_FROM {
            batch.insert(key, value);
        } else if !self.contains(key)? {
            // Else this is the retry of a commit that failed, and was written all the same.
            let file = self.written(Writer::create(&self.path))?;
            batch.insert_file(key, self.written(file.append(NO_COMMIT, value))?.value);
            batch.has_new_files = true;
        }
        Ok(())
    }

    fn contains(&self, key: &[u8]) -> Result<bool, DiskError> {
        let first = self.with_database(|database| database.db().range(pieces_of(key)))?.next();
        Ok(first.transpose().map_err(|error| DiskError::from_sled(&self.path, error))?.is_some())
    }

    /// Makes `batch` delete the keys in `range`, whether they are stored or it has inserted them.
    pub fn delete(
        &self,
        batch: &mut Batch,
        range: std::ops::Range<&[u8]>,
    ) -> Result<(), DiskError> {
        let inserted = batch.writes.range(range.start.to_vec()..range.end.to_vec());
        let inserted: Vec<_> = inserted
            .filter_map(|(key, value)| Some(Ok((key[..].into(), value.clone()?))))
            .collect();
        for entry in self.with_database(|database| database.db().range(range))?.chain(inserted) {
            let (key, value) = entry.map_err(|error| DiskError::from_sled(&self.path, error))?;
            if key.ends_with(&IN_A_FILE) {
                let file = ValueFile::from_bytes(&value, &self.path)?;
                batch.writes.insert(file.list_key(), None);
                batch.files_dropped.push(file);
            }
            batch.writes.insert(key.to_vec(), None);
        }
        Ok(())
    }

    /// The value of `key`.
    pub fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, DiskError> {
        Ok(self.range(pieces_of(key)).next().transpose()?.map(|(_, value)| value))
    }

    /// The keys in `range` with their values, in order.
    pub fn range<K: AsRef<[u8]>, R: RangeBounds<K>>(
        &self,
        range: R,
    ) -> impl Iterator<Item = Result<(Vec<u8>, Vec<u8>), DiskError>> + use<'_, K, R> {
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
                let (piece_key, piece) =
                    piece.map_err(|error| DiskError::from_sled(&self.path, error))?;
                if let Some(own_key) = piece_key.strip_suffix(&IN_A_FILE) {
                    let file = ValueFile::from_bytes(&piece, &self.path)?;
                    match file.read_value(&self.path)? {
                        Some(value) => return Ok(Some((own_key.into(), value))),
                        // A commit has deleted it since the scan began.
                        None if !self.contains(own_key)? => continue,
                        None => return Err(file.missing(&self.path)),
                    }
                }
                let in_order = piece_key.split_last_chunk().filter(|(_, index)| {
                    u32::from_be_bytes(**index) as usize * PIECE_SIZE == value.len()
                });
                let (own_key, _) = self.parsed(in_order.ok_or("a piece of a value is missing"))?;
                key.get_or_insert_with(|| own_key.into());
                value.extend_from_slice(&piece);
            }
            Ok(key.map(|key| (key, value)))
        };
        std::iter::from_fn(move || closed.take().map(Err).or_else(|| next_value().transpose()))
    }

    /// Reports a failure to decode a stored value as damage to this store.
    pub fn parsed<T>(&self, result: Result<T, impl ToString>) -> Result<T, DiskError> {
        result.map_err(|cause| DiskError::Damaged {
            path: self.path.clone(),
            cause: cause.to_string(),
        })
    }
}

/// The keys in sled that the value of `key` can have.
fn pieces_of(key: &[u8]) -> RangeInclusive<Vec<u8>> {
    key.to_vec()..=[key, &IN_A_FILE].concat()
}

impl Drop for Disk {
    fn drop(&mut self) {
        let failed = self.database.get_mut().take_if(|_| !*self.is_writable.get_mut());
        failed.into_iter().for_each(Database::close_after_failure);
    }
}
