//! The tail: one value that is still growing, and has no key yet.
//!
//! sled hands each write to a pool of threads and waits for the disk once, before our sync does again.
//! That more than doubles what a small commit takes. So a commit that only adds to the tail is one
//! frame in the tail's file and one sync, and sled is not told. The next commit that needs sled *closes*
//! the tail, and stores all of it under one key.
//!
//! sled holds the name of the file. Its frames count as far as their numbers follow sled's last commit,
//! so the file of a small tail can be written over from its start once that is closed.

use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;

use crate::values::{NO_COMMIT, ValueFile, Writer};
use crate::witness::Slot;
use crate::{Batch, Disk, DiskError, FILE_FROM, files};

const TAIL_KEY: &[u8] = b"\0tail";
/// A value is read whole, and its space comes back only with the whole.
const MAX_TAIL: u64 = 4 << 20;

/// Finds the tail of `db`, which has made `last_commit`, and moves that number past the tail's commits.
/// Those after `at_most` were reported as failed, and are left to be written over.
pub(crate) fn recover(
    db: &sled::Db,
    store: &Path,
    last_commit: &mut u64,
    at_most: u64,
) -> Result<Option<Writer>, DiskError> {
    let name = db.get(TAIL_KEY).map_err(|error| DiskError::from_sled(store, error))?;
    let Some(name) = name else { return Ok(None) };
    let mut tail = ValueFile::from_bytes(&name, store)?;
    let writer = Writer::open(tail, store)?;
    files::drop_from_cache(&writer.file);
    let bytes = tail.read_file(store)?.ok_or_else(|| tail.missing(store))?;
    for frame in tail.frames(&bytes) {
        if frame.commit != *last_commit + 1 || frame.commit > at_most {
            break;
        }
        (tail, *last_commit) = (tail.up_to(frame.payload.end as u64), frame.commit);
    }
    Ok(Some(Writer { value: tail, ..writer }))
}

impl Disk {
    /// What has been added to the tail since it was last closed.
    pub fn tail(&self) -> Result<Vec<u8>, DiskError> {
        let Some(Writer { value, .. }) = self.with_database(|it| it.tail.clone())? else {
            return Ok(Vec::new());
        };
        value.read_value(&self.path)?.ok_or_else(|| value.missing(&self.path))
    }

    /// Commits `batch`, and with it adds `bytes` to the tail. Returns whether that closed the tail, which
    /// is then the value of `key`. After an error, make the same call again before any other commit.
    pub fn commit_with_tail(
        &self,
        mut batch: Batch,
        key: &[u8],
        bytes: &[u8],
    ) -> Result<bool, DiskError> {
        // A commit that failed may have been written all the same, and this is then its retry.
        if self.contains(key)? {
            return self.commit(batch).map(|()| true);
        }
        let tail = self.with_database(|database| database.tail.clone())?;
        let len = tail.as_ref().map_or(0, |tail| tail.value.len) + bytes.len() as u64;
        let next_tail = match tail {
            Some(tail) if batch.writes.is_empty() && len <= MAX_TAIL => {
                let number = self.last_commit.load(Relaxed) + 1;
                let tail = self.written(tail.append(number, bytes))?;
                return self.note_commit(Slot::Tail, number, Some(tail)).map(|()| false);
            }
            Some(tail) if len < FILE_FROM as u64 => {
                let so_far = self.tail().map_err(|error| self.fail(error))?;
                batch.insert(key, &[&so_far, bytes].concat());
                Writer { value: tail.value.up_to(0), ..tail }
            }
            Some(tail) => {
                batch.insert_file(key, self.written(tail.append(NO_COMMIT, bytes))?.value);
                self.start_tail(&mut batch)?
            }
            None => {
                self.insert_large(&mut batch, key, bytes)?;
                self.start_tail(&mut batch)?
            }
        };
        self.commit_to_sled(batch, Some(next_tail)).map(|()| true)
    }

    fn start_tail(&self, batch: &mut Batch) -> Result<Writer, DiskError> {
        let tail = self.written(Writer::create(&self.path))?;
        self.written(tail.file.sync_all())?;
        batch.writes.insert(TAIL_KEY.into(), Some(tail.value.to_bytes().into()));
        batch.has_new_files = true;
        Ok(tail)
    }
}
