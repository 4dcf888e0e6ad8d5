//! The accounts after one block, and the changes that lead from one state to the next.
//!
//! A [`Change`] is the only way to write. Genesis, execution, a call's overrides and a restart all
//! go through it, so what is stored cannot differ from what was run.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use alloy_primitives::{Address, B256, KECCAK256_EMPTY, U256, keccak256};
use alloy_trie::TrieAccount;
use borsh::{BorshDeserialize, BorshSerialize};
use revm::state::Bytecode;

use crate::trie::{Trie, Value};

/// Every account. A clone is cheap.
#[derive(Clone, Default)]
pub(crate) struct StateTrie(Trie<Account>);

#[derive(Clone)]
pub(crate) struct Account {
    address: Address,
    pub(crate) nonce: u64,
    pub(crate) balance: U256,
    pub(crate) code_hash: B256,
    pub(crate) code: Bytecode,
    storage: Trie<U256>,
}

/// What happens to one account.
#[derive(Clone, Debug, BorshSerialize, BorshDeserialize)]
pub(crate) enum Change {
    Remove,
    Write(Write),
}

#[derive(Clone, Debug, Default, BorshSerialize, BorshDeserialize)]
pub(crate) struct Write {
    pub(crate) nonce: u64,
    pub(crate) balance: U256,
    /// `None` keeps the code.
    pub(crate) code: Option<Vec<u8>>,
    /// Whether the storage is emptied before `slots` are written.
    pub(crate) clear_storage: bool,
    /// By the hash of the slot. Zero deletes.
    pub(crate) slots: BTreeMap<B256, U256>,
}

/// The changes of a block, or of all blocks up to one.
#[derive(Debug, Default, BorshSerialize, BorshDeserialize)]
pub(crate) struct Diff(BTreeMap<Address, Change>);

impl StateTrie {
    pub(crate) fn account(&self, address: Address) -> Option<&Account> {
        self.0.get(keccak256(address))
    }

    pub(crate) fn balance(&self, address: Address) -> U256 {
        self.account(address).map_or(U256::ZERO, |account| account.balance)
    }

    pub(crate) fn nonce(&self, address: Address) -> u64 {
        self.account(address).map_or(0, |account| account.nonce)
    }

    pub(crate) fn slot(&self, address: Address, slot: B256) -> U256 {
        let value = self.account(address).and_then(|account| account.storage.get(keccak256(slot)));
        value.copied().unwrap_or_default()
    }

    pub(crate) fn root(&self) -> B256 {
        self.0.root()
    }

    pub(crate) fn change(&mut self, address: Address, change: &Change) {
        let key = keccak256(address);
        let Change::Write(write) = change else { return self.0.remove(key) };
        let old = self.0.get(key);
        let (code_hash, code) = match (&write.code, old) {
            (Some(code), _) if !code.is_empty() => (keccak256(code), analyse(code)),
            (None, Some(old)) => (old.code_hash, old.code.clone()),
            _ => (KECCAK256_EMPTY, Bytecode::default()),
        };
        let kept = old.filter(|_| !write.clear_storage);
        let mut storage = kept.map(|old| old.storage.clone()).unwrap_or_default();
        for (&slot, &value) in &write.slots {
            if value.is_zero() { storage.remove(slot) } else { storage.insert(slot, value) }
        }
        let Write { nonce, balance, .. } = *write;
        self.0.insert(key, Account { address, nonce, balance, code_hash, code, storage });
    }

    pub(crate) fn apply(&mut self, diff: &Diff) {
        for (address, change) in &diff.0 {
            self.change(*address, change);
        }
    }

    /// The changes that make this state from an empty one.
    pub(crate) fn dump(&self) -> Diff {
        let mut diff = Diff::default();
        self.0.for_each(&mut |_, account| {
            let code = Some(account.code.original_byte_slice().to_vec());
            let Account { nonce, balance, .. } = *account;
            let mut write = Write { nonce, balance, code, ..Write::default() };
            account.storage.for_each(&mut |slot, value| write.slots.extend([(slot, *value)]));
            diff.push(account.address, Change::Write(write));
        });
        diff
    }
}

impl Diff {
    /// Adds a change that follows those already here.
    pub(crate) fn push(&mut self, address: Address, mut change: Change) {
        let mut entry = match self.0.entry(address) {
            Entry::Occupied(entry) => entry,
            Entry::Vacant(entry) => {
                entry.insert(change);
                return;
            }
        };
        match (entry.get_mut(), &mut change) {
            (_, Change::Remove) => {}
            (Change::Remove, Change::Write(later)) => {
                later.clear_storage = true;
                later.code.get_or_insert_default();
            }
            (Change::Write(earlier), Change::Write(later)) => {
                later.code = later.code.take().or(earlier.code.take());
                if !later.clear_storage {
                    later.clear_storage = earlier.clear_storage;
                    earlier.slots.extend(&later.slots);
                    std::mem::swap(&mut earlier.slots, &mut later.slots);
                }
            }
        }
        entry.insert(change);
    }

    pub(crate) fn addresses(&self) -> Vec<Address> {
        self.0.keys().copied().collect()
    }
}

/// Slots as a genesis file or an override gives them, in the form of [`Write::slots`].
pub(crate) fn hashed_slots(slots: impl IntoIterator<Item = (B256, B256)>) -> BTreeMap<B256, U256> {
    slots.into_iter().map(|(slot, value)| (keccak256(slot), value.into())).collect()
}

/// Code that only begins like an EIP-7702 delegation is ordinary code.
fn analyse(code: &[u8]) -> Bytecode {
    Bytecode::new_raw_checked(code.to_vec().into())
        .unwrap_or_else(|_| Bytecode::new_legacy(code.to_vec().into()))
}

impl Value for U256 {
    fn rlp(&self) -> Vec<u8> {
        alloy_rlp::encode(self)
    }
}

impl Value for Account {
    fn rlp(&self) -> Vec<u8> {
        let Self { nonce, balance, code_hash, .. } = *self;
        let storage_root = self.storage.root();
        alloy_rlp::encode(TrieAccount { nonce, balance, storage_root, code_hash })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn change() -> impl Strategy<Value = Change> {
        let slot = (0..3u8, 0..3u8).prop_map(|(k, v)| (B256::repeat_byte(k), B256::repeat_byte(v)));
        let code = prop::option::of(prop::collection::vec(any::<u8>(), 0..2));
        let write = (0..3u64, code, any::<bool>(), prop::collection::vec(slot, 0..3)).prop_map(
            |(nonce, code, clear_storage, slots)| {
                let slots = hashed_slots(slots);
                Change::Write(Write { nonce, balance: U256::ONE, code, clear_storage, slots })
            },
        );
        prop_oneof![1 => Just(Change::Remove), 3 => write]
    }

    proptest! {
        #[test]
        fn a_diff_and_a_dump_lead_to_the_state_that_single_changes_do(
            first in change(),
            changes in prop::collection::vec(change(), 1..6),
        ) {
            let mut before = StateTrie::default();
            before.change(Address::ZERO, &first);
            let (mut after, mut diff) = (before.clone(), Diff::default());
            for change in changes {
                after.change(Address::ZERO, &change);
                diff.push(Address::ZERO, change);
            }
            before.apply(&diff);
            prop_assert_eq!(before.root(), after.root());

            let mut restored = StateTrie::default();
            restored.apply(&after.dump());
            prop_assert_eq!(restored.root(), after.root());
        }
    }
}
