//! Why a store cannot be used.

use std::io;
use std::path::{Path, PathBuf};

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
    #[error(
        "{} is on a full disk, and no temporary folder has room for a copy to read from; free some \
         space, or set TMPDIR to a folder on another disk",
        .0.display()
    )]
    NoRoomForCopy(PathBuf),
    #[error("cannot use {}: {source}", path.display())]
    Io { path: PathBuf, source: io::Error },
}

impl DiskError {
    pub(crate) fn io(path: &Path) -> impl FnOnce(io::Error) -> Self {
        |source| Self::Io { path: path.into(), source }
    }

    pub(crate) fn from_sled(path: &Path, error: sled::Error) -> Self {
        let path = path.into();
        match error {
            // sled's message for these is a debug dump of the original error.
            sled::Error::Io(source) if is_full(&source) => {
                Self::Io { path, source: source.kind().into() }
            }
            sled::Error::Io(source) if source.kind() != io::ErrorKind::UnexpectedEof => {
                Self::Io { path, source }
            }
            other => Self::Damaged { path, cause: other.to_string() },
        }
    }

    pub(crate) fn is_disk_full(&self) -> bool {
        matches!(self, Self::Io { source, .. } if is_full(source))
    }
}

fn is_full(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}
