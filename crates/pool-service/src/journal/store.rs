//! The journal on disk: reading it back, and writing one commit with one sync.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use alloy_eips::BlockNumHash;
use alloy_primitives::B256;
use borsh::{BorshDeserialize, BorshSerialize};
use parking_lot::Mutex;
use pool_core::{Account, Key, Origin, Saved};
use state_adapter::{ChainId, blocking};
use storage::{Disk, DiskError};

use super::backend::{Backend, Edit, Entries};
use super::record::{FIRST_GROUP_KEY, Part, Record, Stored, retired_key};
use super::replay::Replayed;
use crate::blobs::stored_form;
use crate::events::TxEvent;
use crate::exported::{Exported, Version};

const FOLDER: &str = "pool";
const KEPT_BUFFER: usize = 4 << 20;

/// One thing for the journal to do.
#[derive(Clone, Debug)]
pub(crate) enum Write {
    Log(Record),
    /// Keeps a transaction whose nonce this block used, in case the block is reorged away.
    Retire(u64, Saved),
    /// Deletes what was retired in this block at this key, to make room for another version.
    Unretire(u64, Key),
    /// Deletes what was retired in these blocks.
    Release(Range<u64>),
    /// Notes an applied block, so that a start can tell whether it was reorged away.
    Block(BlockNumHash),
    ForgetBlocks(Range<u64>),
    /// Closes the open group, and deletes these earlier ones.
    Truncate(Range<u64>),
    /// Stores the events of the feed that end at this position.
    Chunk(u64, Vec<TxEvent>),
    /// Deletes the chunks that lie wholly before this position.
    ForgetChunks(u64),
    /// Saves one batch of the transactions that are not journalled, for the next start.
    SaveAtStop(u64, Vec<(Saved, Account)>),
    /// Labels the store with the current format, and deletes what was saved at the last stop, which
    /// goes stale as soon as the pool runs.
    Start,
}

/// What a commit has added to the log.
pub(crate) struct Logged {
    pub(crate) bytes: usize,
    /// Whether the next commit begins a new group.
    pub(crate) is_closed: bool,
}

/// The open journal of a data folder. It holds the folder's lock.
pub struct Store {
    backend: Arc<dyn Backend>,
    folder: PathBuf,
    /// The buffer for a commit's records. A new one for each would be paged in for each.
    records: Mutex<Vec<u8>>,
}

impl Store {
    /// Opens or creates the journal in the data folder `folder`.
    pub fn open(folder: &Path) -> Result<Self, DiskError> {
        Ok(Self::on(Arc::new(Disk::open(&folder.join(FOLDER))?), folder))
    }

    pub(crate) fn on(backend: Arc<dyn Backend>, folder: &Path) -> Self {
        Self { backend, folder: folder.into(), records: Mutex::default() }
    }

    /// Whether the data folder `folder` has a journal.
    pub fn exists(folder: &Path) -> bool {
        folder.join(FOLDER).is_dir()
    }

    /// The pooled locals, but for mirrored ones that lack their blobs, by sender and nonce, and then the
    /// versions of named payments that have left the pool.
    pub fn export(&self) -> Result<impl Iterator<Item = Result<Exported, DiskError>>, DiskError> {
        self.chain()?;
        let (mut pooled, mut outcomes) = self.replay()?.into_transactions();
        pooled
            .retain(|saved| saved.local && (saved.origin == Origin::Rpc || !saved.tx.has_blobs()));
        pooled.sort_unstable_by_key(|saved| saved.tx.key());
        outcomes.sort_unstable_by_key(|outcome| (outcome.key, outcome.serial));
        let pooled = pooled.into_iter().map(|Saved { tx, .. }| {
            stored_form(&self.folder, &tx).map(|raw| Exported::Pooled(tx, raw))
        });
        let versions = outcomes.into_iter().filter_map(|outcome| Version::of(&outcome));
        Ok(pooled.chain(versions.map(|version| Ok(Exported::Version(version.into())))))
    }

    /// The chain that the journal belongs to, or `None` if it is new.
    pub fn chain(&self) -> Result<Option<ChainId>, DiskError> {
        self.backend.chain()
    }

    /// Ties a new journal to `chain`, or checks that an old one belongs to it.
    pub fn claim(&self, chain: ChainId) -> Result<(), DiskError> {
        self.backend.claim(chain)
    }

    pub(crate) fn folder(&self) -> &Path {
        &self.folder
    }

    /// Runs `read` where it may wait for the disk.
    pub(crate) async fn read<T: Send + 'static>(
        self: Arc<Self>,
        read: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> T {
        if self.backend.blocks() { blocking(move || read(&self)).await } else { read(&self) }
    }

    /// Reads the whole log, the applied blocks, and what a clean stop saved.
    pub(crate) fn replay(&self) -> Result<Replayed, DiskError> {
        let first = self.backend.scan(FIRST_GROUP_KEY..b"g").next().transpose()?;
        let first = first.and_then(|(_, bytes)| bytes.first_chunk().copied());
        let (first, mut replayed) = (first.map_or(0, u64::from_be_bytes), Replayed::default());
        replayed.groups = first..first;
        for entry in self.scan(Part::Log, 0..u64::MAX) {
            let (key, group) = entry?;
            self.parsed(replayed.begin_group(self.number_of(&key)?, group.len()))?;
            self.each_record(&group, |record| replayed.apply(record))?;
        }
        let open_group = self.backend.open_group()?;
        replayed.bytes += open_group.len() as u64;
        self.each_record(&open_group, |record| replayed.apply(record))?;
        for entry in self.scan(Part::SavedAtStop, 0..u64::MAX) {
            self.each_record(&entry?.1, |record| replayed.apply_saved_at_stop(record))?;
        }
        for entry in self.scan(Part::Blocks, 0..u64::MAX) {
            let (key, hash) = entry?;
            replayed.blocks.insert(self.number_of(&key)?, self.parsed(B256::try_from(&hash[..]))?);
        }
        Ok(replayed)
    }

    /// The transactions that were retired in the blocks above `ancestor`.
    pub(crate) fn retired_above(&self, ancestor: u64) -> Result<Vec<Saved>, DiskError> {
        let entries = self.scan(Part::Retired, ancestor + 1..u64::MAX);
        entries.map(|entry| Ok(self.parsed(borsh::from_slice::<Stored>(&entry?.1))?.0)).collect()
    }

    /// The events from `position` to the end of its chunk, or `None` if no chunk holds it.
    pub(crate) fn events_from(&self, position: u64) -> Result<Option<Vec<TxEvent>>, DiskError> {
        let chunk = self.scan(Part::Events, position + 1..u64::MAX).next().transpose()?;
        let Some((key, chunk)) = chunk else { return Ok(None) };
        let mut events: Vec<TxEvent> = self.parsed(borsh::from_slice(&chunk))?;
        let wanted = (self.number_of(&key)? - position) as usize;
        Ok(events.len().checked_sub(wanted).map(|skipped| events.split_off(skipped)))
    }

    /// Does all of `writes` or none, and returns once a sync covers them. Their records join the open
    /// group, which is numbered `group`.
    pub(crate) fn commit<'a>(
        &self,
        group: u64,
        writes: impl IntoIterator<Item = &'a Write>,
    ) -> Result<Logged, DiskError> {
        let (mut edits, mut log) = (Vec::new(), self.records.lock());
        log.clear();
        log.shrink_to(KEPT_BUFFER);
        let delete = |part: Part, numbers: &Range<u64>| {
            Edit::Delete(part.key(numbers.start)..part.key(numbers.end))
        };
        for write in writes {
            match write {
                Write::Log(record) => self.parsed(record.serialize(&mut *log))?,
                Write::Retire(block, saved) => {
                    let value = self.parsed(borsh::to_vec(&Stored(saved.clone())))?;
                    edits.push(Edit::Put(retired_key(*block, saved.tx.key()), value));
                }
                Write::Unretire(block, key) => {
                    let next = Key::new(key.sender, key.nonce + 1);
                    edits.push(Edit::Delete(retired_key(*block, *key)..retired_key(*block, next)));
                }
                Write::Release(blocks) => edits.push(delete(Part::Retired, blocks)),
                Write::Block(block) => {
                    edits.push(Edit::Put(Part::Blocks.key(block.number), block.hash.to_vec()));
                }
                Write::ForgetBlocks(blocks) => edits.push(delete(Part::Blocks, blocks)),
                Write::Truncate(groups) => {
                    let first = Edit::Put(FIRST_GROUP_KEY.into(), groups.end.to_be_bytes().into());
                    edits.extend([delete(Part::Log, groups), first]);
                }
                Write::Chunk(end, events) => {
                    let value = self.parsed(borsh::to_vec(events))?;
                    edits.push(Edit::PutLarge(Part::Events.key(*end), value));
                }
                Write::ForgetChunks(oldest) => edits.push(delete(Part::Events, &(0..oldest + 1))),
                Write::SaveAtStop(number, transactions) => {
                    let mut value = Vec::new();
                    for (saved, account) in transactions {
                        let account = Record::Account(saved.tx.sender(), *account);
                        let records = [account, Record::Pooled(Stored(saved.clone()))];
                        self.parsed(records.serialize(&mut value))?;
                    }
                    edits.push(Edit::Put(Part::SavedAtStop.key(*number), value));
                }
                Write::Start => {
                    edits.extend([Edit::Relabel, delete(Part::SavedAtStop, &(0..u64::MAX))]);
                }
            }
        }
        let is_closed = self.backend.commit(edits, &Part::Log.key(group), &log)?;
        Ok(Logged { bytes: log.len(), is_closed })
    }

    fn scan(&self, part: Part, numbers: Range<u64>) -> Entries<'_> {
        self.backend.scan(&part.key(numbers.start)[..]..&part.key(numbers.end)[..])
    }

    fn each_record(&self, mut bytes: &[u8], mut take: impl FnMut(Record)) -> Result<(), DiskError> {
        while !bytes.is_empty() {
            take(self.parsed(Record::deserialize(&mut bytes))?);
        }
        Ok(())
    }

    fn number_of(&self, key: &[u8]) -> Result<u64, DiskError> {
        self.parsed(Part::number_of(key).ok_or("a short key"))
    }

    fn parsed<T>(&self, result: Result<T, impl ToString>) -> Result<T, DiskError> {
        let path = || self.folder.join(FOLDER);
        result.map_err(|cause| DiskError::Damaged { path: path(), cause: cause.to_string() })
    }
}
