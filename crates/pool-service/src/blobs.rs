//! Blob sidecars: verified off the request threads, then kept in one synced file each, never in memory.
//!
//! A file is written before its transaction is admitted and deleted only after the journal holds the
//! reason why it is no longer needed, so a journalled blob transaction always has its blobs.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use alloy_eips::eip2718::Encodable2718;
use alloy_eips::eip4844::BlobTransactionSidecar;
use alloy_primitives::TxHash;
use alloy_primitives::map::B256Map;
use c_kzg::KzgSettings;
use parking_lot::Mutex;
use pool_core::{Refusal, Rules, Sidecar, SidecarVersion, Signed, Tx};
use state_adapter::blocking;
use storage::{DiskError, sync_path};
use tokio::sync::Semaphore;

const FOLDER: &str = "sidecars";

/// `tx` in its network form as a data folder holds it, for when no service runs there.
pub(crate) fn stored_form(data_folder: &Path, tx: &Tx) -> Result<Vec<u8>, DiskError> {
    if !tx.has_blobs() {
        return Ok(tx.encoded());
    }
    let path = data_folder.join(FOLDER).join(tx.hash().to_string());
    fs::read(&path).map_err(|source| DiskError::Io { path, source })
}

/// Keeps a sidecar's file from being swept.
pub(crate) type Pin = Arc<()>;

pub(crate) struct BlobStore {
    folder: PathBuf,
    /// Locked while a file is deleted, so that none is pinned halfway.
    files: Mutex<B256Map<Pin>>,
    /// Leaves half of the cores to plain sends.
    provers: Arc<Semaphore>,
}

impl BlobStore {
    pub(crate) fn open(data_folder: &Path) -> Result<Self, DiskError> {
        let folder = data_folder.join(FOLDER);
        let list = || {
            if !folder.is_dir() {
                fs::create_dir_all(&folder).and_then(|()| sync_path(data_folder))?;
            }
            let mut files = B256Map::default();
            for entry in fs::read_dir(&folder)? {
                let entry = entry?;
                let name = entry.file_name().to_string_lossy().into_owned();
                if let Ok(hash) = name.parse() {
                    files.insert(hash, Pin::default());
                } else if name.starts_with(UNFINISHED) {
                    fs::remove_file(entry.path())?;
                }
            }
            Ok(files)
        };
        let files = list().map_err(|source| DiskError::Io { path: folder.clone(), source })?;
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Ok(Self {
            folder,
            files: Mutex::new(files),
            provers: Arc::new(Semaphore::new(cores.div_ceil(2))),
        })
    }

    fn path(&self, hash: &TxHash) -> PathBuf {
        self.folder.join(hash.to_string())
    }

    fn write(&self, tx: &Tx, sidecar: Sidecar) -> io::Result<(Pin, Vec<u8>)> {
        let Signed::Eip4844(signed) = tx.signed() else {
            return Err(io::ErrorKind::InvalidInput.into());
        };
        let raw = signed.map(|tx| tx.with_sidecar(sidecar)).encoded_2718();
        Ok((self.keep(tx.hash(), &raw)?, raw))
    }

    /// Stores a verified transaction's network form.
    pub(crate) fn keep(&self, hash: TxHash, raw: &[u8]) -> io::Result<Pin> {
        let pin = self.files.lock().entry(hash).or_default().clone();
        let mut file = tempfile::Builder::new().prefix(UNFINISHED).tempfile_in(&self.folder)?;
        file.write_all(raw)?;
        file.as_file().sync_all()?;
        file.persist(self.path(&hash))?;
        sync_path(&self.folder)?;
        Ok(pin)
    }

    /// The stored transaction in its network form, with the proofs that `rules` expect.
    fn read(&self, tx: &Tx, rules: Rules) -> io::Result<Vec<u8>> {
        let raw = fs::read(self.path(&tx.hash()))?;
        match pool_core::decode(&raw).map_err(io::Error::other)? {
            (_, Some(sidecar)) if !is_in_force(&sidecar, rules) => {
                let converted = convert(sidecar).map_err(io::Error::other)?;
                self.write(tx, converted).map(|(_, raw)| raw)
            }
            _ => Ok(raw),
        }
    }

    /// Verifies `sidecar`'s proofs and stores it, in the version that `rules` expect.
    pub(crate) async fn verify_and_keep(
        self: Arc<Self>,
        tx: Arc<Tx>,
        sidecar: Sidecar,
        rules: Rules,
    ) -> Result<io::Result<Pin>, Refusal> {
        let permit = self.provers.clone().acquire_owned().await;
        blocking(move || {
            let invalid = |cause: String| Refusal::InvalidProof { cause };
            let hashes: Vec<_> = sidecar.versioned_hashes().collect();
            sidecar.validate(&hashes, settings()).map_err(|error| invalid(error.to_string()))?;
            let sidecar = match is_in_force(&sidecar, rules) {
                true => sidecar,
                false => convert(sidecar).map_err(|error| invalid(error.to_string()))?,
            };
            drop(permit);
            Ok(self.write(&tx, sidecar).map(|(pin, _)| pin))
        })
        .await
    }

    /// `tx` as it travels between nodes: with its sidecar, if it came with one.
    pub(crate) async fn network_form(
        self: Arc<Self>,
        tx: Arc<Tx>,
        rules: Rules,
    ) -> io::Result<Vec<u8>> {
        if !tx.has_blobs() {
            return Ok(tx.encoded());
        }
        blocking(move || {
            let pin = self.files.lock().get(&tx.hash()).cloned();
            pin.map_or_else(|| Ok(tx.encoded()), |_pin| self.read(&tx, rules))
        })
        .await
    }

    /// Deletes the sidecar of `hash`, unless it is pinned or `is_needed`.
    pub(crate) fn remove(&self, hash: &TxHash, is_needed: impl FnOnce() -> bool) {
        let mut files = self.files.lock();
        if files.get(hash).is_some_and(|pin| Arc::strong_count(pin) > 1) || is_needed() {
            return;
        }
        match fs::remove_file(self.path(hash)) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                tracing::warn!(%hash, "a sidecar cannot be deleted: {error}");
            }
            _ => drop(files.remove(hash)),
        }
    }

    pub(crate) fn unpinned(&self) -> Vec<TxHash> {
        let files = self.files.lock();
        files.iter().filter(|(_, pin)| Arc::strong_count(pin) == 1).map(|(hash, _)| *hash).collect()
    }
}

/// The start of the name of a file that is still being written.
const UNFINISHED: &str = ".new-";

/// Loads on first use. Precomputation would only speed up making proofs, at 96 MiB.
fn settings() -> &'static KzgSettings {
    c_kzg::ethereum_kzg_settings(0)
}

/// Where it is not known which version the nodes expect, a sidecar stays as it was sent.
fn is_in_force(sidecar: &Sidecar, rules: Rules) -> bool {
    rules.sidecar().is_none_or(|it| sidecar.is_eip7594() == (it == SidecarVersion::CellProofs))
}

/// The same blobs with proofs of the other version.
fn convert(sidecar: Sidecar) -> Result<Sidecar, c_kzg::Error> {
    if sidecar.is_eip4844() {
        return sidecar.try_convert_into_eip7594_with_settings(settings());
    }
    BlobTransactionSidecar::try_from_blobs_with_settings(sidecar.into_blobs(), settings())
        .map(Into::into)
}
