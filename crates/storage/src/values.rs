//! Values in files of their own, beside sled.
//!
//! sled writes a value three times, as its page grows and then splits, and keeps pages in memory. So
//! for a large value it is given only the name of a file. That file is synced before the commit that
//! names it, and deleted after the commit that drops the name. A crash in between leaves a file
//! without a name, which the next open deletes.
//!
//! A file is a run of frames, whose payloads together are the value. Each frame has a header: a
//! checksum, the payload's length, and the number of the commit that the frame is, if it is one.

use std::collections::HashSet;
use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use borsh::{BorshDeserialize, BorshSerialize};

use crate::error::DiskError;
use crate::files::sync_path;

const FOLDER: &str = "values";
/// Each file in use is also listed under this prefix, so that an open finds them without a full scan.
const LIST_PREFIX: &[u8] = b"\0value";
/// The number of a frame that counts only once sled names its file.
pub(crate) const NO_COMMIT: u64 = 0;

/// A file, and how much of it is the value. Anything may follow that.
#[derive(Clone, Copy, BorshSerialize, BorshDeserialize)]
pub(crate) struct ValueFile {
    /// Random, and part of each checksum, so that no client's bytes can pass for a frame.
    id: u64,
    pub(crate) len: u64,
}

#[derive(BorshSerialize, BorshDeserialize)]
struct Header {
    checksum: u32,
    len: u32,
    commit: u64,
}

const HEADER_LEN: usize = 16;

/// A whole frame, and where its payload lies in its file.
pub(crate) struct Frame {
    pub(crate) commit: u64,
    pub(crate) payload: Range<usize>,
}

impl ValueFile {
    /// All of the file's bytes, or `None` if it is gone.
    pub(crate) fn read_file(self, store: &Path) -> Result<Option<Vec<u8>>, DiskError> {
        match fs::read(self.path(store)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            read => read.map(Some).map_err(DiskError::io(&self.path(store))),
        }
    }

    /// The frames in its `bytes`, up to the first that is not whole.
    pub(crate) fn frames(self, bytes: &[u8]) -> impl Iterator<Item = Frame> {
        let mut end = 0;
        std::iter::from_fn(move || {
            let Header { checksum, len, commit } = Header::deserialize(&mut &bytes[end..]).ok()?;
            let payload = end + HEADER_LEN..end + HEADER_LEN + len as usize;
            let is_whole = self.checksum(commit, bytes.get(payload.clone())?) == checksum;
            end = payload.end;
            is_whole.then_some(Frame { commit, payload })
        })
    }

    /// The value, or `None` if its file is gone.
    pub(crate) fn read_value(self, store: &Path) -> Result<Option<Vec<u8>>, DiskError> {
        let Some(mut bytes) = self.read_file(store)? else { return Ok(None) };
        bytes.truncate(self.len as usize);
        let payloads: Vec<_> = self.frames(&bytes).map(|frame| frame.payload).collect();
        if payloads.last().map_or(0, |last| last.end) as u64 != self.len {
            return Err(self.damaged(store, "fails its checksum"));
        }
        let mut len = 0;
        for payload in payloads {
            bytes.copy_within(payload.clone(), len);
            len += payload.len();
        }
        bytes.truncate(len);
        Ok(Some(bytes))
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

    /// The same file, with the value ending at `len`.
    pub(crate) const fn up_to(self, len: u64) -> Self {
        Self { len, ..self }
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

    fn checksum(self, commit: u64, payload: &[u8]) -> u32 {
        let mut hasher = crc32fast::Hasher::new();
        hasher.update([self.id, commit, payload.len() as u64].map(u64::to_le_bytes).as_flattened());
        hasher.update(payload);
        hasher.finalize()
    }

    fn name(self) -> String {
        format!("{:016x}", self.id)
    }

    fn path(self, store: &Path) -> PathBuf {
        store.join(FOLDER).join(self.name())
    }
}

/// A value's file that is being written.
#[derive(Clone)]
pub(crate) struct Writer {
    pub(crate) file: Arc<File>,
    /// What has been written and synced.
    pub(crate) value: ValueFile,
}

impl Writer {
    /// A new, empty file. Its name is durable only after [`sync_names`].
    pub(crate) fn create(store: &Path) -> io::Result<Self> {
        let value = ValueFile { id: RandomState::new().hash_one(()), len: 0 };
        Ok(Self { file: File::create_new(value.path(store))?.into(), value })
    }

    /// Goes on at the end of `value`, over whatever follows it.
    pub(crate) fn open(value: ValueFile, store: &Path) -> Result<Self, DiskError> {
        match File::options().read(true).write(true).open(value.path(store)) {
            Ok(file) => Ok(Self { file: file.into(), value }),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Err(value.missing(store)),
            Err(error) => Err(DiskError::io(&value.path(store))(error)),
        }
    }

    /// Adds one frame, and syncs it.
    pub(crate) fn append(self, commit: u64, payload: &[u8]) -> io::Result<Self> {
        let Self { file, value } = self;
        let len = u32::try_from(payload.len()).map_err(io::Error::other)?;
        let header = Header { checksum: value.checksum(commit, payload), len, commit };
        let start = value.len + HEADER_LEN as u64;
        file.write_all_at(&borsh::to_vec(&header)?, value.len)?;
        file.write_all_at(payload, start)?;
        file.sync_data()?;
        Ok(Self { file, value: value.up_to(start + u64::from(len)) })
    }
}

/// Makes the names of new files durable.
pub(crate) fn sync_names(store: &Path) -> io::Result<()> {
    sync_path(&store.join(FOLDER))
}

/// The files that are the values of keys in `db`.
pub(crate) fn listed(db: &sled::Db, store: &Path) -> Result<Vec<ValueFile>, DiskError> {
    let parse = |key: sled::Result<sled::IVec>| {
        let key = key.map_err(|error| DiskError::from_sled(store, error))?;
        ValueFile::from_bytes(&key[LIST_PREFIX.len()..], store)
    };
    db.scan_prefix(LIST_PREFIX).keys().map(parse).collect()
}

/// The files in the folder for values, in use or not. What others have put there is left out.
pub(crate) fn found(store: &Path) -> io::Result<Vec<ValueFile>> {
    let entries = match fs::read_dir(store.join(FOLDER)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries?,
    };
    let parse = |entry: fs::DirEntry| {
        let name = entry.file_name().into_string().ok()?;
        let file = ValueFile { id: u64::from_str_radix(&name, 16).ok()?, len: 0 };
        (file.name() == name).then_some(file)
    };
    entries.filter_map(|entry| entry.map(parse).transpose()).collect()
}

/// Makes the folder for the files, and deletes those that are not `in_use`.
pub(crate) fn tidy(store: &Path, in_use: impl Iterator<Item = ValueFile>) -> io::Result<()> {
    let ids: HashSet<_> = in_use.map(|file| file.id).collect();
    let unused = found(store)?.into_iter().filter(|file| !ids.contains(&file.id));
    unused.for_each(|file| file.delete(store));
    fs::create_dir_all(store.join(FOLDER))
}
