//! From bytes to a transaction with a known sender. Nothing here needs the pool or its lock.

use std::num::NonZeroU64;
use std::sync::{Arc, OnceLock};

use alloy_consensus::crypto::SECP256K1N_HALF;
use alloy_consensus::transaction::RlpEcdsaDecodableTx;
use alloy_consensus::{EthereumTxEnvelope, Transaction, TxEip4844, TxEip4844Variant, TxLegacy};
use alloy_eips::eip2718::{Decodable2718, Eip2718Error, Encodable2718};
use alloy_eips::eip4844::BYTES_PER_BLOB;
use alloy_eips::eip7594::BlobTransactionSidecarVariant;
use alloy_primitives::ruint::Uint;
use alloy_primitives::{Address, AddressChecksumBuffer, B256, Signature, TxHash, U160};
use secp256k1::Message;
use secp256k1::ecdsa::{RecoverableSignature, RecoveryId};

use crate::{Fork, Refusal, Terms};

/// A signed transaction as blocks hold it: a blob transaction has no sidecar.
pub type Signed = EthereumTxEnvelope<TxEip4844>;

/// The blobs, commitments and proofs of a blob transaction, in either version.
pub type Sidecar = BlobTransactionSidecarVariant;

/// An amount of wei, wide enough that no cost and no sum of costs overflows.
pub type Wei = Uint<320, 5>;

/// The largest transaction, in bytes, not counting a sidecar.
pub const MAX_TX_SIZE: usize = 128 * 1024;

/// The largest blob transaction, in bytes, with its sidecar.
pub const MAX_BLOB_TX_SIZE: usize = 1024 * 1024;

/// A remote takes one slot of the pool for each started 32 KiB.
const SLOT_SIZE: usize = 32 * 1024;

/// Decodes a transaction in the form that wallets send, or in the form that blocks hold.
pub fn decode(raw: &[u8]) -> Result<(Signed, Option<Sidecar>), Refusal> {
    type Sent = EthereumTxEnvelope<TxEip4844Variant<Sidecar>>;
    let mut rest = raw;
    // By its first byte, since alloy's own choice hides what is wrong with a legacy transaction.
    let decoded = match raw {
        [] | [0..0x80] => return Err(Refusal::TooShort),
        [0x80..=0xff, ..] => {
            TxLegacy::rlp_decode_signed(&mut rest).map(Sent::from).map_err(Into::into)
        }
        [1..=4, ..] => Sent::decode_2718(&mut rest),
        _ => return Err(Refusal::UnknownType),
    };
    let envelope = decoded.map_err(|error| match error {
        Eip2718Error::RlpError(alloy_rlp::Error::Custom(why)) if why.contains("parity") => {
            Refusal::InvalidSignature
        }
        other => Refusal::Malformed { cause: other.to_string() },
    })?;
    // The hash is that of our own encoding, so the two must be the same bytes.
    if envelope.encode_2718_len() != raw.len() {
        let cause = if rest.is_empty() { "non-canonical encoding" } else { "trailing bytes" };
        return Err(Refusal::Malformed { cause: cause.into() });
    }
    let mut sidecar = None;
    let signed = envelope.map_eip4844(|blob_tx| match blob_tx {
        TxEip4844Variant::TxEip4844(tx) => tx,
        TxEip4844Variant::TxEip4844WithSidecar(whole) => {
            sidecar = Some(whole.sidecar);
            whole.tx
        }
    });
    Ok((signed, sidecar))
}

/// The address that made `signature` over `digest`. `None` for a high `s` too (EIP-2).
pub fn recover_signer(signature: &Signature, digest: B256) -> Option<Address> {
    if signature.s() > SECP256K1N_HALF {
        return None;
    }
    let parity = if signature.v() { RecoveryId::One } else { RecoveryId::Zero };
    let compact = RecoverableSignature::from_compact(&signature.as_bytes()[..64], parity).ok()?;
    let key = compact.recover_ecdsa(Message::from_digest(digest.0)).ok()?;
    Some(Address::from_raw_public_key(&key.serialize_uncompressed()[1..]))
}

/// The distinct signers of a set-code transaction's authorizations. As on chain, one whose
/// signature does not recover is ignored.
pub fn recover_authorities(signed: &Signed) -> Box<[Address]> {
    let authorizations = signed.authorization_list().unwrap_or_default().iter();
    let mut authorities: Vec<_> = authorizations
        .filter_map(|auth| recover_signer(&auth.signature().ok()?, auth.signature_hash()))
        .collect();
    authorities.sort_unstable();
    authorities.dedup();
    authorities.into()
}

/// A transaction whose sender is known. Immutable, and shared behind an `Arc`.
#[derive(Clone, Debug)]
pub struct Tx {
    signed: Signed,
    sender: Address,
    size: u32,
    received_at: Option<NonZeroU64>,
    authorities: Box<[Address]>,
    checksummed_recipient: OnceLock<AddressChecksumBuffer>,
    /// The fork whose checks of content it has passed. They read all of its data.
    pub(crate) sound_under: Option<Fork>,
    pub(crate) terms: Option<Arc<Terms>>,
}

impl PartialEq for Tx {
    fn eq(&self, other: &Self) -> bool {
        (&self.signed, self.sender, &self.authorities)
            == (&other.signed, other.sender, &other.authorities)
    }
}

impl Eq for Tx {}

impl Tx {
    /// Recovers the sender and any authorities: the one costly step of a send.
    pub fn recover(signed: Signed) -> Result<Self, Refusal> {
        let sender = recover_signer(signed.signature(), signed.signature_hash())
            .ok_or(Refusal::InvalidSignature)?;
        let authorities = recover_authorities(&signed);
        Ok(Self::with_known_signers(signed, sender, authorities))
    }

    /// Takes the caller's word for the signers, which it recovered before and stored.
    pub fn with_known_signers(
        signed: Signed,
        sender: Address,
        authorities: Box<[Address]>,
    ) -> Self {
        // Computed now so that it is never computed under a lock.
        signed.tx_hash();
        let size = u32::try_from(signed.encode_2718_len()).unwrap_or(u32::MAX);
        Self {
            signed,
            sender,
            size,
            received_at: None,
            authorities,
            checksummed_recipient: OnceLock::new(),
            sound_under: None,
            terms: None,
        }
    }

    /// Notes when it was received, in Unix seconds.
    #[must_use]
    pub fn received(self, at: u64) -> Self {
        Self { received_at: NonZeroU64::new(at), ..self }
    }

    /// When it was received, in Unix seconds, if that was noted.
    pub fn received_at(&self) -> Option<u64> {
        self.received_at.map(NonZeroU64::get)
    }

    /// The transaction's fields and signature.
    pub const fn signed(&self) -> &Signed {
        &self.signed
    }

    /// The transaction's hash.
    pub fn hash(&self) -> TxHash {
        *self.signed.tx_hash()
    }

    /// Who signed it.
    pub const fn sender(&self) -> Address {
        self.sender
    }

    /// Its recipient in EIP-55's mixed case. That costs a hash, which is kept for the next listing.
    pub fn checksummed_recipient(&self) -> Option<&str> {
        let to = self.signed.to()?;
        Some(self.checksummed_recipient.get_or_init(|| to.to_checksum_buffer(None)).as_str())
    }

    /// Its place among the sender's transactions.
    pub fn nonce(&self) -> u64 {
        self.signed.nonce()
    }

    /// Where it stands in the pool.
    pub fn key(&self) -> Key {
        Key { sender: self.sender, nonce: self.nonce() }
    }

    /// The most that it pays for a unit of gas: the gas price, for types 0 and 1.
    pub fn fee_cap(&self) -> u128 {
        self.signed.max_fee_per_gas()
    }

    /// The most that it pays above the base fee: the gas price, for types 0 and 1.
    pub fn tip(&self) -> u128 {
        self.signed.priority_fee_or_price()
    }

    /// The most that it can take from the sender's balance.
    pub fn cost(&self) -> Wei {
        let tx = &self.signed;
        let gas = Wei::from(tx.gas_limit()) * Wei::from(self.fee_cap());
        let blob_gas = Wei::from(tx.blob_gas_used().unwrap_or(0))
            * Wei::from(tx.max_fee_per_blob_gas().unwrap_or(0));
        gas + blob_gas + Wei::from(tx.value())
    }

    /// The length of its encoding, without a sidecar, and of the bumps that it holds.
    pub fn size(&self) -> usize {
        self.size as usize + self.bumps().iter().map(|bump| bump.size as usize).sum::<usize>()
    }

    /// Whether it is of type 3.
    pub const fn has_blobs(&self) -> bool {
        self.signed.is_eip4844()
    }

    /// The bytes of its blobs, which are not held here.
    pub fn blob_bytes(&self) -> usize {
        self.signed.blob_versioned_hashes().map_or(0, <[_]>::len) * BYTES_PER_BLOB
    }

    /// The accounts that its EIP-7702 authorizations would delegate.
    pub fn authorities(&self) -> &[Address] {
        &self.authorities
    }

    /// Its encoding as blocks hold it.
    pub fn encoded(&self) -> Vec<u8> {
        self.signed.encoded_2718()
    }

    /// Blobs count, so that cheap remote ones are evicted before they fill the disk.
    pub(crate) fn slots(&self) -> usize {
        (self.size() + self.blob_bytes()).div_ceil(SLOT_SIZE)
    }
}

/// A sender and a nonce: the pool holds at most one transaction for each.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    borsh::BorshSerialize,
    borsh::BorshDeserialize,
)]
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
