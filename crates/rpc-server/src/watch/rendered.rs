//! The text of the transactions that were announced last, so that each is rendered once however many
//! subscribers want it whole.

use alloy_primitives::map::B256Map;
use parking_lot::RwLock;
use pool_core::Tx;

use crate::render::Json;

/// Subscribers that keep up are all within a few commits of each other.
const CAPACITY: usize = 2 << 20;

#[derive(Default)]
pub(super) struct Rendered(RwLock<Texts>);

#[derive(Default)]
struct Texts {
    all: Vec<u8>,
    by_hash: B256Map<std::ops::Range<usize>>,
}

impl Rendered {
    pub(super) fn write<'a>(&self, json: &'a mut Json, tx: &Tx) -> &'a mut Json {
        {
            let texts = self.0.read();
            if let Some(range) = texts.by_hash.get(&tx.hash()) {
                return json.raw(&texts.all[range.clone()]);
            }
        }
        let start = json.len();
        let text = &json.transaction(tx).0[start..];
        let Texts { all, by_hash } = &mut *self.0.write();
        if all.len() + text.len() > CAPACITY {
            all.clear();
            by_hash.clear();
        }
        by_hash.insert(tx.hash(), all.len()..all.len() + text.len());
        all.extend_from_slice(text);
        json
    }
}
