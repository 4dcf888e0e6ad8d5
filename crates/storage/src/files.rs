//! Operations on the files in a store's folder.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use crate::witness;

/// Room for what sled writes as it opens (the rest of a segment, and a snapshot), and for commits.
const MIN_FREE_SPACE: usize = 8 << 20;

/// Syncs a file, or a folder's entries.
pub fn sync_path(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

/// Makes the next read of `file` come from the disk. Linux marks pages as clean after it fails to write
/// them, so the cache could show what the disk does not have, and later commits would build on that.
pub(crate) fn drop_from_cache(file: &File) {
    let _ = file.sync_data();
    #[cfg(target_os = "linux")]
    let _ = rustix::fs::fadvise(file, 0, None, rustix::fs::Advice::DontNeed);
}

/// Makes a new store's names durable. The store's folder, the data folder and its parent may all be
/// new. A folder that we may not open is skipped: we cannot have created anything in it.
pub(crate) fn sync_names(folder: &Path) -> io::Result<()> {
    let absolute = folder.canonicalize()?;
    sync_path(&absolute.join("conf"))?;
    let mut folders = absolute.ancestors().take(3).filter_map(|folder| File::open(folder).ok());
    folders.try_for_each(|folder| folder.sync_all())
}

/// Writes and syncs a temporary file. Asking for the free space would miss quotas and failing drives.
pub(crate) fn check_writable(folder: &Path) -> io::Result<()> {
    let mut file = tempfile::tempfile_in(folder)?;
    file.write_all(&vec![0; MIN_FREE_SPACE])?;
    file.sync_data()
}

fn sled_files(folder: &Path) -> io::Result<Vec<fs::DirEntry>> {
    let mut files = fs::read_dir(folder)?.collect::<io::Result<Vec<_>>>()?;
    files.retain(|entry| entry.file_name() != witness::FILE_NAME && entry.path().is_file());
    Ok(files)
}

/// sled writes a snapshot as it opens. If a full disk or a kill cuts that short, the next open reads
/// the unfinished file as its newest snapshot and reports corruption.
pub(crate) fn remove_unfinished_snapshots(folder: &Path) -> io::Result<()> {
    let paths = sled_files(folder)?.into_iter().map(|file| file.path());
    paths
        .filter(|path| path.extension() == Some("generating".as_ref()))
        .try_for_each(fs::remove_file)
}

/// Copies sled's files into the existing folder `to`.
pub(crate) fn copy(from: &Path, to: &Path) -> io::Result<()> {
    let copy = |file: &fs::DirEntry| fs::copy(file.path(), to.join(file.file_name())).map(drop);
    sled_files(from)?.iter().try_for_each(copy)
}

/// Replaces sled's files in `folder` with those in `backup`.
pub(crate) fn restore(backup: &Path, folder: &Path) -> io::Result<()> {
    for file in sled_files(folder)? {
        if !backup.join(file.file_name()).exists() {
            fs::remove_file(file.path())?;
        }
    }
    for copy in sled_files(backup)? {
        sync_path(&copy.path())?;
        fs::rename(copy.path(), folder.join(copy.file_name()))?;
    }
    sync_path(folder)
}
