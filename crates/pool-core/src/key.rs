//! A transaction's place in the pool.

use std::cmp::Ordering;

use alloy_primitives::{Address, U160};
use borsh::{BorshDeserialize, BorshSerialize};

/// A sender and a nonce: the pool holds at most one transaction for each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, BorshSerialize, BorshDeserialize)]
#[allow(missing_docs)]
pub struct Key {
    pub sender: Address,
    pub nonce: u64,
}

impl Key {
    /// The lowest key.
    pub const FIRST: Self = Self::new(Address::ZERO, 0);

    /// The key of `sender`'s transaction with this `nonce`.
    pub const fn new(sender: Address, nonce: u64) -> Self {
        Self { sender, nonce }
    }

    /// The next key in order.
    pub fn successor(self) -> Option<Self> {
        match self.nonce.checked_add(1) {
            Some(nonce) => Some(Self::new(self.sender, nonce)),
            None => Some(Self::new(
                U160::from_be_bytes(self.sender.0.0).checked_add(U160::ONE)?.into(),
                0,
            )),
        }
    }

    /// The keys of `sender` from `nonce` upwards.
    pub const fn from_nonce(sender: Address, nonce: u64) -> std::ops::RangeInclusive<Self> {
        Self::new(sender, nonce)..=Self::new(sender, u64::MAX)
    }
}

/// By sender, then by nonce. The derived order would call `memcmp` at each step of each lookup.
impl Ord for Key {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        let words = |key: &Self| {
            let [high @ .., a, b, c, d] = key.sender.0.0;
            (u128::from_be_bytes(high), u32::from_be_bytes([a, b, c, d]), key.nonce)
        };
        words(self).cmp(&words(other))
    }
}

impl PartialOrd for Key {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}
