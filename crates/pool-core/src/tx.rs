//! A transaction as the pool holds it: its own bytes, and a small header with what they do not tell.
//!
//! The journal, the relay and listings all read those bytes, so nothing is encoded twice.

use std::fmt;
use std::num::NonZeroU32;
use std::sync::OnceLock;

use alloy_eips::eip2718::{Decodable2718, Eip2718Error, Encodable2718};
use alloy_eips::eip4844::{BYTES_PER_BLOB, DATA_GAS_PER_BLOB};
use alloy_primitives::aliases::U192;
use alloy_primitives::ruint::Uint;
use alloy_primitives::{Address, TxHash, U64, U128, hex};

use crate::fields::Fields;
use crate::{Fork, Judge, Key, Refusal, Signed, Terms, recover_authorities, recover_signer};

/// An amount of wei, wide enough that no cost and no sum of costs overflows.
pub type Wei = Uint<320, 5>;

/// The largest transaction, in bytes, not counting a sidecar.
pub const MAX_TX_SIZE: usize = 128 * 1024;

/// The largest blob transaction, in bytes, with its sidecar.
pub const MAX_BLOB_TX_SIZE: usize = 1024 * 1024;

/// A remote takes one slot of the pool for each started 32 KiB.
const SLOT_SIZE: usize = 32 * 1024;

const ADDRESS_DIGITS: usize = 2 * Address::len_bytes();

/// A transaction whose sender is known. Immutable, and shared behind an `Arc`.
#[derive(Clone)]
pub struct Tx {
    pub(crate) fields: Fields,
    hash: TxHash,
    sender: Address,
    received_at: Option<NonZeroU32>,
    /// One bit for each digit of the recipient that EIP-55 writes as a capital.
    capitals: OnceLock<[u8; ADDRESS_DIGITS / 8]>,
    /// The rules whose checks it has passed. They read all of its data.
    pub(crate) sound_under: Option<(Fork, Judge)>,
    pub(crate) extras: Option<Box<Extras>>,
}

/// What most transactions lack.
#[derive(Clone, Default)]
pub(crate) struct Extras {
    authorities: Box<[Address]>,
    pub(crate) terms: Option<Terms>,
}

impl PartialEq for Tx {
    fn eq(&self, other: &Self) -> bool {
        (self.raw(), self.sender, self.authorities())
            == (other.raw(), other.sender, other.authorities())
    }
}

impl Eq for Tx {}

impl fmt::Debug for Tx {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut tx = f.debug_struct("Tx");
        tx.field("signed", &self.signed()).field("sender", &self.sender);
        tx.field("terms", &self.terms()).finish_non_exhaustive()
    }
}

impl Tx {
    /// Recovers the sender and any authorities: the one costly step of a send.
    pub fn recover(signed: Signed) -> Result<Self, Refusal> {
        Self::recover_from(&signed)
    }

    pub(crate) fn recover_from(signed: &Signed) -> Result<Self, Refusal> {
        let sender = recover_signer(signed.signature(), signed.signature_hash())
            .ok_or(Refusal::InvalidSignature)?;
        Ok(Self::new(signed, sender, recover_authorities(signed)))
    }

    /// Takes the caller's word for the signers, which it recovered before and stored.
    pub fn with_known_signers(
        signed: Signed,
        sender: Address,
        authorities: Box<[Address]>,
    ) -> Self {
        Self::new(&signed, sender, authorities)
    }

    /// Reads the encoding at the start of `bytes`, and moves past it. It takes the caller's word for
    /// the hash too, and so needs no cryptography.
    pub fn from_stored(
        bytes: &mut &[u8],
        hash: TxHash,
        sender: Address,
        authorities: Box<[Address]>,
    ) -> Result<Self, Eip2718Error> {
        let all = *bytes;
        Signed::decode_2718(bytes)?;
        Ok(Self::of_raw(all[..all.len() - bytes.len()].into(), hash, sender, authorities))
    }

    fn new(signed: &Signed, sender: Address, authorities: Box<[Address]>) -> Self {
        Self::of_raw(signed.encoded_2718().into(), *signed.tx_hash(), sender, authorities)
    }

    fn of_raw(raw: Box<[u8]>, hash: TxHash, sender: Address, authorities: Box<[Address]>) -> Self {
        let has_extras = !authorities.is_empty();
        Self {
            fields: Fields::of(raw),
            hash,
            sender,
            received_at: None,
            capitals: OnceLock::new(),
            sound_under: None,
            extras: has_extras.then(|| Box::new(Extras { authorities, terms: None })),
        }
    }

    /// Notes when it was received, in Unix seconds.
    #[must_use]
    pub fn received(self, at: u64) -> Self {
        Self { received_at: u32::try_from(at).ok().and_then(NonZeroU32::new), ..self }
    }

    /// When it was received, in Unix seconds, if that was noted.
    pub fn received_at(&self) -> Option<u64> {
        self.received_at.map(|at| at.get().into())
    }

    /// The whole transaction, decoded. That copies its data, which the methods for single fields do not.
    pub fn signed(&self) -> Signed {
        let unhashed = Signed::decode_2718(&mut self.raw()).expect("our own encoding");
        let signature = *unhashed.signature();
        // Not `into_typed_transaction`, which computes the hash only to drop it.
        Signed::new_unchecked(unhashed.into(), signature, self.hash)
    }

    /// The transaction's hash.
    pub const fn hash(&self) -> TxHash {
        self.hash
    }

    pub(crate) const fn hash_ref(&self) -> &TxHash {
        &self.hash
    }

    /// Who signed it.
    pub const fn sender(&self) -> Address {
        self.sender
    }

    /// The hex digits of its recipient in EIP-55's mixed case. That costs a hash, which is kept for the
    /// next listing.
    pub fn checksummed_recipient(&self) -> Option<[u8; ADDRESS_DIGITS]> {
        let to = self.to()?;
        let capitals = self.capitals.get_or_init(|| {
            let text = to.to_checksum_buffer(None).into_inner();
            let (eights, _) = text["0x".len()..].as_chunks::<8>();
            let bit = |bits, digit: &u8| bits << 1 | u8::from(digit.is_ascii_uppercase());
            std::array::from_fn(|index| eights[index].iter().rfold(0, bit))
        });
        let mut digits = [0; ADDRESS_DIGITS];
        hex::encode_to_slice(to, &mut digits).expect("two digits a byte");
        for (eight, bits) in digits.as_chunks_mut::<8>().0.iter_mut().zip(capitals) {
            for (index, digit) in eight.iter_mut().enumerate() {
                *digit -= (bits >> index & 1) * (b'a' - b'A');
            }
        }
        Some(digits)
    }

    /// Where it stands in the pool.
    #[inline]
    pub fn key(&self) -> Key {
        Key { sender: self.sender, nonce: self.nonce() }
    }

    /// The most that it can take from the sender's balance.
    pub fn cost(&self) -> Wei {
        let fee = |gas: u64, price: u128| {
            let fee: U192 = U128::from(price).widening_mul(U64::from(gas));
            Wei::from(fee)
        };
        let mut cost = fee(self.gas_limit(), self.fee_cap());
        if let Some(blob_fee_cap) = self.blob_fee_cap() {
            cost += fee(self.blob_count() as u64 * DATA_GAS_PER_BLOB, blob_fee_cap);
        }
        cost + Wei::from(self.value())
    }

    /// The length of its encoding, without a sidecar, and of the bumps that it holds.
    pub fn size(&self) -> usize {
        self.raw().len() + self.bumps().iter().map(|bump| bump.raw().len()).sum::<usize>()
    }

    /// The bytes of its blobs, which are not held here.
    pub fn blob_bytes(&self) -> usize {
        self.blob_count() * BYTES_PER_BLOB
    }

    fn blob_count(&self) -> usize {
        self.blob_hashes().map_or(0, |hashes| hashes.len())
    }

    /// The accounts that its EIP-7702 authorizations would delegate.
    pub fn authorities(&self) -> &[Address] {
        self.extras.as_ref().map_or(&[], |extras| &extras.authorities)
    }

    /// A copy of [its bytes](Self::raw).
    pub fn encoded(&self) -> Vec<u8> {
        self.raw().to_vec()
    }

    /// Blobs count, so that cheap remote ones are evicted before they fill the disk.
    pub(crate) fn slots(&self) -> usize {
        (self.size() + self.blob_bytes()).div_ceil(SLOT_SIZE)
    }
}
