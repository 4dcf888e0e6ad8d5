//! From bytes to a transaction and its signers. Nothing here needs the pool or its lock.

use alloy_consensus::crypto::SECP256K1N_HALF;
use alloy_consensus::transaction::RlpEcdsaDecodableTx;
use alloy_consensus::{EthereumTxEnvelope, Transaction, TxEip4844, TxEip4844Variant, TxLegacy};
use alloy_eips::eip2718::{Decodable2718, Eip2718Error, Encodable2718};
use alloy_eips::eip7594::BlobTransactionSidecarVariant;
use alloy_primitives::{Address, B256, Signature};
use secp256k1::Message;
use secp256k1::ecdsa::{RecoverableSignature, RecoveryId};

use crate::Refusal;

/// A signed transaction as blocks hold it: a blob transaction has no sidecar.
pub type Signed = EthereumTxEnvelope<TxEip4844>;

/// The blobs, commitments and proofs of a blob transaction, in either version.
pub type Sidecar = BlobTransactionSidecarVariant;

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
