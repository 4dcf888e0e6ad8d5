//! What the nodes hold between them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use alloy_primitives::TxHash;
use pool_core::{Key, Tx};

#[derive(Default)]
pub(super) struct Network {
    /// Every transaction that has been signed, by its bytes.
    pub(super) signed: BTreeMap<Vec<u8>, Arc<Tx>>,
    /// What a miner may include. Any version of a nonce may win.
    pub(super) live: BTreeMap<(Key, TxHash), Arc<Tx>>,
    /// What each node has in its pool.
    pub(super) held: BTreeSet<(String, TxHash)>,
    /// What any node was ever sent by a service, and what any took.
    pub(super) seen: BTreeSet<TxHash>,
    pub(super) taken: BTreeSet<TxHash>,
}
