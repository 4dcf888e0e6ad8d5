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
use pool_core::{Fork, Reason, Refusal, Rules, Sidecar, SidecarVersion, State as TxState, Tx};
use storage::{DiskError, sync_path};
use tokio::sync::Semaphore;

use crate::state::State;
use crate::{SendError, Service, blocking};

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
            fs::create_dir_all(&folder)?;
            sync_path(data_folder)?;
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
        let signed = tx.signed().as_eip4844().ok_or(io::ErrorKind::InvalidInput)?.clone();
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

    /// The stored transaction in its network form, with the proofs that `fork` expects.
    fn read(&self, tx: &Tx, fork: Fork) -> io::Result<Vec<u8>> {
        let raw = fs::read(self.path(&tx.hash()))?;
        match pool_core::decode(&raw).map_err(io::Error::other)? {
            (_, Some(sidecar)) if !is_in_force(&sidecar, fork) => {
                let converted = convert(sidecar).map_err(io::Error::other)?;
                self.write(tx, converted).map(|(_, raw)| raw)
            }
            _ => Ok(raw),
        }
    }

    fn unpinned(&self) -> Vec<TxHash> {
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

fn is_in_force(sidecar: &Sidecar, fork: Fork) -> bool {
    sidecar.is_eip7594() == (fork.rules().sidecar == Some(SidecarVersion::CellProofs))
}

/// The same blobs with proofs of the other version.
fn convert(sidecar: Sidecar) -> Result<Sidecar, c_kzg::Error> {
    if sidecar.is_eip4844() {
        return sidecar.try_convert_into_eip7594_with_settings(settings());
    }
    BlobTransactionSidecar::try_from_blobs_with_settings(sidecar.into_blobs(), settings())
        .map(Into::into)
}

impl State {
    /// Whether the transaction is pooled, or a reorg could make it so.
    fn needs_sidecar(&self, hash: &TxHash) -> bool {
        let may_return = self.ledger.get(hash).is_some_and(|fate| {
            let used =
                matches!(fate.state, TxState::Mined(_) | TxState::Dropped(Reason::NonceUsed));
            used && !self.ledger.is_final(fate)
        });
        may_return || self.pool.by_hash(hash).is_some()
    }
}

impl Service {
    /// Verifies `sidecar`'s proofs and stores it, in the version that is in force.
    pub(crate) async fn keep_sidecar(
        self: &Arc<Self>,
        tx: &Arc<Tx>,
        sidecar: Sidecar,
        rules: Rules,
    ) -> Result<Pin, SendError> {
        let turn = self.blobs.provers.clone().acquire_owned().await;
        let (service, tx) = (self.clone(), tx.clone());
        blocking(move || {
            let invalid = |cause: String| Refusal::InvalidProof { cause };
            let hashes: Vec<_> = sidecar.versioned_hashes().collect();
            sidecar.validate(&hashes, settings()).map_err(|error| invalid(error.to_string()))?;
            let sidecar = match is_in_force(&sidecar, rules.fork) {
                true => sidecar,
                false => convert(sidecar).map_err(|error| invalid(error.to_string()))?,
            };
            drop(turn);
            let stored = service.blobs.write(&tx, sidecar);
            stored
                .map(|(pin, _)| pin)
                .map_err(|error| SendError::BlobStoreDown(error.kind().to_string()))
        })
        .await
    }

    /// `tx` as it travels between nodes: with its sidecar, if it came with one.
    pub async fn network_form(self: &Arc<Self>, tx: &Arc<Tx>) -> io::Result<Vec<u8>> {
        if !tx.has_blobs() {
            return Ok(tx.encoded());
        }
        let (service, tx, fork) = (self.clone(), tx.clone(), self.head().rules.fork);
        blocking(move || {
            let pin = service.blobs.files.lock().get(&tx.hash()).cloned();
            pin.map_or_else(|| Ok(tx.encoded()), |_pin| service.blobs.read(&tx, fork))
        })
        .await
    }

    /// Deletes the sidecars that nothing needs.
    pub(crate) async fn sweep_sidecars(self: &Arc<Self>) {
        let mut unneeded = self.blobs.unpinned();
        if unneeded.is_empty() {
            return;
        }
        self.write_durably(|state| unneeded.retain(|hash| !state.needs_sidecar(hash))).await;
        let service = self.clone();
        blocking(move || {
            for hash in unneeded {
                let mut files = service.blobs.files.lock();
                let pinned = files.get(&hash).is_some_and(|pin| Arc::strong_count(pin) > 1);
                if pinned || service.state.lock().needs_sidecar(&hash) {
                    continue;
                }
                match fs::remove_file(service.blobs.path(&hash)) {
                    Err(error) if error.kind() != io::ErrorKind::NotFound => {
                        tracing::warn!(%hash, "a sidecar cannot be deleted: {error}");
                    }
                    _ => drop(files.remove(&hash)),
                }
            }
        })
        .await;
    }
}
