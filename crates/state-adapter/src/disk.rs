//! A sled database whose commits survive a power loss.
//!
//! sled 0.34's `flush` only calls `sync_file_range`, which covers neither a file's size nor the
//! drive's cache, and nothing ever syncs `conf`, the files in `blobs/` or a folder. So a commit ends
//! with our own `fdatasync` of the log file, and values are kept so small that no page spills into
//! `blobs/`, where recovery would skip a lost one without a word.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::ops::RangeBounds;
use std::path::{Path, PathBuf};

use crate::ChainId;

/// A page over a quarter of a segment spills. A page holds up to about 16 values.
const SEGMENT_SIZE: usize = 4 << 20;
/// Longer values are stored in pieces of this size, under their key and a two-byte index.
const PIECE_SIZE: usize = 16 << 10;
const CACHE_SIZE: u64 = 1 << 20;
/// Callers' keys do not begin with a zero.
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
    OtherChain { path: PathBuf, found: String, wanted: String },
    #[error("{} is damaged ({cause}); restore it from a backup, or move it away", path.display())]
    Damaged { path: PathBuf, cause: String },
    #[error("cannot use {}: {source}", path.display())]
    Io { path: PathBuf, source: io::Error },
}

/// Writes that take effect together or not at all.
#[derive(Default)]
pub struct Batch(BTreeMap<Vec<u8>, Option<sled::IVec>>);

impl Batch {
    /// Stores `value` under a `key` that is not in use. Keys that share their first byte must have
    /// one length.
    pub fn insert(&mut self, key: &[u8], value: &[u8]) {
        let pieces = value.chunks(PIECE_SIZE).chain(value.is_empty().then_some(value));
        for (index, piece) in (0..=u16::MAX).zip(pieces) {
            self.0.insert([key, &index.to_be_bytes()].concat(), Some(piece.into()));
        }
    }
}

/// An open store. One thread at a time should write to it.
pub struct Disk {
    db: sled::Db,
    log: File,
    path: PathBuf,
}

impl Disk {
    /// Opens or creates the store in the folder `path`.
    pub fn open(path: &Path) -> Result<Self, DiskError> {
        let io_error = |source| DiskError::Io { path: path.into(), source };
        fs::create_dir_all(path).map_err(io_error)?;
        let config = sled::Config::new()
            .path(path)
            .segment_size(SEGMENT_SIZE)
            .cache_capacity(CACHE_SIZE)
            .flush_every_ms(None);
        let db = config.open().map_err(|error| classify(path, error))?;
        let log = File::open(path.join("db")).map_err(io_error)?;
        let absolute = path.canonicalize().map_err(io_error)?;
        sync_path(&absolute.join("conf")).map_err(io_error)?;
        // The store's folder, the data folder and its parent may all be new. The last may be one
        // that we can pass through but not open, in which case we did not create anything in it.
        for folder in absolute.ancestors().take(3).filter_map(|folder| File::open(folder).ok()) {
            folder.sync_all().map_err(io_error)?;
        }
        Ok(Self { db, log, path: path.into() })
    }

    /// The chain that the store belongs to, or `None` for a new store.
    pub fn chain(&self, format: u32) -> Result<Option<ChainId>, DiskError> {
        let Some(label) = self.get(LABEL_KEY)? else { return Ok(None) };
        let mut label = &label[..];
        let found: u32 = self.parsed(borsh::BorshDeserialize::deserialize(&mut label))?;
        if found > format {
            return Err(DiskError::NewerFormat { path: self.path.clone(), found, known: format });
        }
        self.parsed(borsh::from_slice(label)).map(Some)
    }

    /// Labels a new store with its `format` and `chain`, or checks an old one's label against them.
    pub fn claim(&self, format: u32, chain: ChainId) -> Result<(), DiskError> {
        let Some(found) = self.chain(format)? else {
            let mut batch = Batch::default();
            batch.insert(LABEL_KEY, &self.parsed(borsh::to_vec(&(format, chain)))?);
            return self.commit(batch);
        };
        let other_genesis = found.genesis.zip(chain.genesis).is_some_and(|(a, b)| a != b);
        if found.id == chain.id && !other_genesis {
            return Ok(());
        }
        let [found, wanted] = [found, chain].map(|chain| match chain.genesis {
            Some(genesis) => format!("chain {} with genesis {genesis}", chain.id),
            None => format!("chain {}", chain.id),
        });
        Err(DiskError::OtherChain { path: self.path.clone(), found, wanted })
    }

    /// Applies `batch`, and returns once a sync covers it. After an error its fate is unknown.
    pub fn commit(&self, batch: Batch) -> Result<(), DiskError> {
        let mut writes = sled::Batch::default();
        for (key, value) in batch.0 {
            match value {
                Some(value) => writes.insert(key, value),
                None => writes.remove(key),
            }
        }
        self.db.apply_batch(writes).map_err(|error| classify(&self.path, error))?;
        self.db.flush().map_err(|error| classify(&self.path, error))?;
        self.log.sync_data().map_err(|source| DiskError::Io { path: self.path.clone(), source })
    }

    /// Makes `batch` delete the keys in `range`, whether they are stored or it has inserted them.
    pub fn delete(
        &self,
        batch: &mut Batch,
        range: std::ops::Range<&[u8]>,
    ) -> Result<(), DiskError> {
        let inserted = batch.0.range_mut(range.start.to_vec()..range.end.to_vec());
        inserted.for_each(|(_, value)| *value = None);
        for key in self.db.range(range).keys() {
            batch.0.insert(key.map_err(|error| classify(&self.path, error))?.to_vec(), None);
        }
        Ok(())
    }

    /// The value of `key`.
    pub fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, DiskError> {
        let last_piece = [key, &[0xff, 0xff]].concat();
        Ok(self.range(key..=&last_piece[..]).next().transpose()?.map(|(_, value)| value))
    }

    /// The keys in `range` with their values, in order.
    pub fn range<'k, R: RangeBounds<&'k [u8]>>(
        &self,
        range: R,
    ) -> impl Iterator<Item = Result<(Vec<u8>, Vec<u8>), DiskError>> + use<'_, R> {
        let mut pieces = self.db.range(range).peekable();
        let key_of = |piece_key: &[u8]| piece_key[..piece_key.len().saturating_sub(2)].to_vec();
        std::iter::from_fn(move || {
            let (key, mut value) = match pieces.next()? {
                Ok((key, piece)) => (key_of(&key), piece.to_vec()),
                Err(error) => return Some(Err(classify(&self.path, error))),
            };
            while let Some(next) = pieces.next_if(|next| {
                next.as_ref().map_or(true, |(piece_key, _)| piece_key.starts_with(&key))
            }) {
                match next {
                    Ok((_, piece)) => value.extend_from_slice(&piece),
                    Err(error) => return Some(Err(classify(&self.path, error))),
                }
            }
            Some(Ok((key, value)))
        })
    }

    /// Turns a failure to decode what was stored into the error that names this store.
    pub fn parsed<T>(&self, result: Result<T, impl ToString>) -> Result<T, DiskError> {
        result.map_err(|cause| DiskError::Damaged {
            path: self.path.clone(),
            cause: cause.to_string(),
        })
    }
}

/// Syncs a file, or a folder's list of names.
pub fn sync_path(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

fn classify(path: &Path, error: sled::Error) -> DiskError {
    let path = path.into();
    match error {
        // sled gives no other sign of it.
        sled::Error::Io(source) if source.to_string().contains("could not acquire lock") => {
            DiskError::Locked(path)
        }
        sled::Error::Io(source) => DiskError::Io { path, source },
        other => DiskError::Damaged { path, cause: other.to_string() },
    }
}
