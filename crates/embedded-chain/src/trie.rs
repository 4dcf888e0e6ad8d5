//! Ethereum's Merkle-Patricia trie as a persistent map.
//!
//! A clone shares every node and each node remembers its hash. So keeping a block's state costs
//! only what later blocks change, and a new root rehashes only the paths that were written.

use std::mem;
use std::sync::{Arc, OnceLock};

use alloy_primitives::{B256, keccak256};
use alloy_trie::nodes::{BranchNodeRef, ExtensionNodeRef, LeafNodeRef, RlpNode};
use alloy_trie::{EMPTY_ROOT_HASH, Nibbles, TrieMask};

/// What a trie can hold.
pub(crate) trait Value: Clone {
    /// The bytes that its leaf commits to.
    fn rlp(&self) -> Vec<u8>;
}

/// A map from hashed keys to values, or a part of one.
#[derive(Clone)]
pub(crate) struct Trie<V>(Option<Arc<Node<V>>>);

#[derive(Clone)]
struct Node<V> {
    /// A leaf's key. Of a branch's, only the nibbles before `fork` count.
    key: B256,
    body: Body<V>,
    /// How its parent names it. This depends on its depth, so a node that moves forgets it.
    reference: OnceLock<RlpNode>,
}

#[derive(Clone)]
enum Body<V> {
    Leaf(V),
    /// Two or more children that first differ in nibble `fork`, with any extension that leads there.
    Branch {
        fork: usize,
        children: Box<[Trie<V>; 16]>,
    },
}

impl<V> Default for Trie<V> {
    fn default() -> Self {
        Self(None)
    }
}

impl<V: Value> Trie<V> {
    fn of(key: B256, body: Body<V>) -> Self {
        Self(Some(Arc::new(Node { key, body, reference: OnceLock::new() })))
    }

    pub(crate) fn get(&self, key: B256) -> Option<&V> {
        let node = self.0.as_deref()?;
        match &node.body {
            Body::Leaf(value) => (node.key == key).then_some(value),
            Body::Branch { fork, children } => children[nibble(key, *fork)].get(key),
        }
    }

    pub(crate) fn insert(&mut self, key: B256, value: V) {
        let Some(node) = self.edit() else {
            *self = Self::of(key, Body::Leaf(value));
            return;
        };
        let own_key = node.key;
        let shared = Nibbles::unpack(own_key).common_prefix_length(&Nibbles::unpack(key));
        match &mut node.body {
            Body::Leaf(old) if own_key == key => *old = value,
            Body::Branch { fork, children } if shared >= *fork => {
                children[nibble(key, *fork)].insert(key, value);
            }
            _ => {
                let mut children = Box::<[Self; 16]>::default();
                children[nibble(own_key, shared)] = mem::take(self);
                children[nibble(key, shared)].insert(key, value);
                *self = Self::of(key, Body::Branch { fork: shared, children });
            }
        }
    }

    pub(crate) fn remove(&mut self, key: B256) {
        if self.get(key).is_none() {
            return;
        }
        let Some(Node { body: Body::Branch { fork, children }, .. }) = self.edit() else {
            self.0 = None;
            return;
        };
        children[nibble(key, *fork)].remove(key);
        let mut left = children.iter_mut().filter(|child| child.0.is_some());
        if let (Some(only), None) = (left.next(), left.next()) {
            only.edit();
            *self = mem::take(only);
        }
    }

    /// Visits the entries in the order of their keys.
    pub(crate) fn for_each(&self, visit: &mut impl FnMut(B256, &V)) {
        let Some(node) = &self.0 else { return };
        match &node.body {
            Body::Leaf(value) => visit(node.key, value),
            Body::Branch { children, .. } => children.iter().for_each(|c| c.for_each(visit)),
        }
    }

    pub(crate) fn root(&self) -> B256 {
        let Some(node) = &self.0 else { return EMPTY_ROOT_HASH };
        let reference = node.reference(0);
        reference.as_hash().unwrap_or_else(|| keccak256(reference.as_slice()))
    }

    /// The top node, no longer shared and with its hash forgotten.
    fn edit(&mut self) -> Option<&mut Node<V>> {
        let node = Arc::make_mut(self.0.as_mut()?);
        node.reference.take();
        Some(node)
    }
}

impl<V: Value> Node<V> {
    fn reference(&self, depth: usize) -> &RlpNode {
        self.reference.get_or_init(|| {
            let path = Nibbles::unpack(self.key);
            let (fork, children) = match &self.body {
                Body::Branch { fork, children } => (*fork, children),
                Body::Leaf(value) => {
                    return LeafNodeRef::new(&path.slice(depth..), &value.rlp()).rlp(&mut buffer());
                }
            };
            let (mut references, mut mask) = (Vec::with_capacity(16), TrieMask::default());
            for (index, child) in (0..).zip(children.iter()) {
                if let Some(child) = &child.0 {
                    references.push(child.reference(fork + 1).clone());
                    mask.set_bit(index);
                }
            }
            let branch = BranchNodeRef::new(&references, mask).rlp(&mut buffer());
            if fork == depth {
                return branch;
            }
            ExtensionNodeRef::new(&path.slice(depth..fork), branch.as_slice()).rlp(&mut buffer())
        })
    }
}

/// Room for the largest node, a full branch.
fn buffer() -> Vec<u8> {
    Vec::with_capacity(532)
}

fn nibble(key: B256, index: usize) -> usize {
    let byte = usize::from(key[index / 2]);
    if index.is_multiple_of(2) { byte >> 4 } else { byte & 0xf }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use alloy_primitives::U256;
    use proptest::prelude::*;

    use super::*;

    /// Keys that share long prefixes, so that extensions and inlined nodes arise.
    fn key() -> impl Strategy<Value = B256> {
        (prop::sample::select(vec![0, 1, 15, 31]), 0..3u8, 0..3u8).prop_map(|(at, high, low)| {
            let mut key = B256::ZERO;
            key[at] = high << 4 | low;
            key
        })
    }

    proptest! {
        #[test]
        fn every_version_has_the_root_of_its_entries(
            writes in prop::collection::vec((key(), 0..3u64), 1..60),
        ) {
            let (mut trie, mut model) = (Trie::default(), BTreeMap::new());
            let mut versions = Vec::new();
            for (key, value) in writes {
                if value == 0 {
                    trie.remove(key);
                    model.remove(&key);
                } else {
                    trie.insert(key, U256::from(value));
                    model.insert(key, U256::from(value));
                }
                prop_assert_eq!(trie.get(key), model.get(&key));
                prop_assert_eq!(trie.root(), alloy_trie::root::storage_root(model.clone()));
                versions.push((trie.clone(), model.clone()));
            }
            for (trie, model) in versions {
                let mut entries = BTreeMap::new();
                trie.for_each(&mut |key, value| entries.extend([(key, *value)]));
                prop_assert_eq!(entries, model);
            }
        }
    }
}
