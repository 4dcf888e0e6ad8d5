//! A disk in memory. A commit that fails may have been written all the same.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;

use parking_lot::Mutex;
use state_adapter::ChainId;
use storage::DiskError;

use super::world::World;
use crate::journal::{Backend, Edit, Entries};

pub(super) struct MemoryDisk {
    world: World,
    values: Mutex<BTreeMap<Vec<u8>, Vec<u8>>>,
}

impl MemoryDisk {
    pub(super) fn new(world: World) -> Self {
        Self { world, values: Mutex::default() }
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

    fn commit(&self, edits: Vec<Edit<'_>>) -> Result<(), DiskError> {
        let (mut dice, mut values) = (self.world.dice("commit"), self.values.lock());
        let fails = dice.happens(|faults| faults.failed_syncs);
        if !fails || dice.rng.bool() {
            for edit in edits {
                match edit {
                    Edit::Put(key, value) => drop(values.insert(key, value)),
                    Edit::PutLarge(key, value) => drop(values.insert(key, value.into())),
                    Edit::Delete(keys) => values.retain(|key, _| !keys.contains(key)),
                    Edit::Relabel => {}
                }
            }
        }
        if fails {
            Err(DiskError::Io { path: "memory".into(), source: io::Error::other("simulated") })
        } else {
            Ok(())
        }
    }

    fn blocks(&self) -> bool {
        false
    }
}
