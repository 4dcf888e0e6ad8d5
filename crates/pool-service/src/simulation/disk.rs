//! A disk in memory. A commit that fails may have been written all the same.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;

use parking_lot::Mutex;
use state_adapter::ChainId;
use storage::DiskError;

use super::world::World;
use crate::journal::{Backend, Edit, Entries};

const MAX_GROUP: usize = 2000;

pub(super) struct MemoryDisk {
    world: World,
    values: Mutex<BTreeMap<Vec<u8>, Vec<u8>>>,
    /// The open group, and what a commit that failed has added to it.
    open_group: Mutex<(Vec<u8>, Vec<u8>)>,
}

impl MemoryDisk {
    pub(super) fn new(world: World) -> Self {
        Self { world, values: Mutex::default(), open_group: Mutex::default() }
    }
}

impl Backend for MemoryDisk {
    fn chain(&self) -> Result<Option<ChainId>, DiskError> {
        Ok(None)
    }

    fn claim(&self, _: ChainId) -> Result<(), DiskError> {
        Ok(())
    }

    fn scan(&self, range: Range<&[u8]>) -> Entries<'_> {
        let values = self.values.lock();
        let found = values.range(range.start.to_vec()..range.end.to_vec());
        Box::new(
            Vec::from_iter(found.map(|(key, value)| Ok((key.clone(), value.clone())))).into_iter(),
        )
    }

    fn open_group(&self) -> Result<Vec<u8>, DiskError> {
        let (group, doubtful) = &mut *self.open_group.lock();
        group.append(doubtful);
        Ok(group.clone())
    }

    fn commit(&self, edits: Vec<Edit>, key: &[u8], records: &[u8]) -> Result<bool, DiskError> {
        let (mut dice, mut values) = (self.world.dice("commit"), self.values.lock());
        let (group, doubtful) = &mut *self.open_group.lock();
        let fails = dice.happens(|faults| faults.failed_syncs);
        // As on the real disk, a retry finds the group closed if the failed commit was written.
        let closes = values.contains_key(key) || !edits.is_empty() || group.len() > MAX_GROUP;
        doubtful.clear();
        if !fails || dice.rng.bool() {
            if closes {
                values.entry(key.into()).or_insert([&std::mem::take(group), records].concat());
            } else if fails {
                doubtful.extend(records);
            } else {
                group.extend(records);
            }
            for edit in edits {
                match edit {
                    Edit::Put(key, value) | Edit::PutLarge(key, value) => {
                        _ = values.insert(key, value)
                    }
                    Edit::Delete(keys) => values.retain(|key, _| !keys.contains(key)),
                    Edit::Relabel => {}
                }
            }
        }
        if fails {
            Err(DiskError::Io { path: "memory".into(), source: io::Error::other("simulated") })
        } else {
            Ok(closes)
        }
    }

    fn blocks(&self) -> bool {
        false
    }
}
