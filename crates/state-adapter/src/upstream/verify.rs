//! From a block's JSON to what the pool needs of it, believing no hash that it states.
//!
//! The header must hash to the block's hash, and the transactions to the header's root. That
//! catches an upstream that drops, adds or alters anything. The link to the next block is the
//! block pool's to check.

use alloy_consensus::proofs::calculate_transaction_root;
use alloy_consensus::{Header, Transaction};
use alloy_eips::BlockNumHash;
use alloy_primitives::{Address, B256, TxHash, U64};
use pool_core::{Signed, recover_authorities, recover_signer};
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

use crate::{Block, BlockTx};

/// Why a block is not accepted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadBlock {
    #[error("it sent something other than the block that was asked for")]
    Malformed,
    #[error(
        "the header of block {0} does not match its hash; if this chain's blocks are not in \
         Ethereum's format, pass --upstream.trust"
    )]
    Hash(u64),
    #[error(
        "block {0} holds a transaction of an unknown kind; if this chain's blocks are not in \
         Ethereum's format, pass --upstream.trust"
    )]
    Transaction(u64),
    #[error(
        "the transactions of block {0} do not match its header; if this chain's blocks are not in \
         Ethereum's format, pass --upstream.trust"
    )]
    Root(u64),
}

/// Whether to recover a block's senders and authorities, which costs far more than the rest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signers {
    Recover,
    Skip,
}

/// A block whose parts agree with each other.
#[derive(Clone, Debug)]
pub struct Verified {
    pub header: Header,
    pub block: Block,
    /// Its senders and authorities, if they were recovered.
    pub signers: Option<Vec<Address>>,
    /// The length of its JSON, which is more than it takes here.
    pub size: usize,
}

impl Verified {
    pub const fn id(&self) -> BlockNumHash {
        self.block.id
    }

    pub const fn number(&self) -> u64 {
        self.block.id.number
    }

    pub const fn hash(&self) -> B256 {
        self.block.id.hash
    }
}

/// Checks blocks in the form of `eth_getBlockByNumber`.
#[derive(Clone, Copy, Debug)]
pub struct Verifier {
    /// Takes hashes as stated, for chains whose blocks are not in Ethereum's format.
    pub trust: bool,
}

#[derive(Deserialize)]
struct Body<'a> {
    #[serde(borrow, default)]
    transactions: Vec<&'a RawValue>,
}

/// What any chain says of a transaction of any type.
#[derive(Deserialize)]
struct Stated {
    hash: TxHash,
    from: Option<Address>,
    nonce: Option<U64>,
}

impl Verifier {
    /// The header and hash of a block, with or without its transactions.
    pub fn header(self, json: &RawValue) -> Result<(Header, B256), BadBlock> {
        let id = identity(json).ok_or(BadBlock::Malformed)?;
        let stated: std::collections::BTreeMap<&str, &RawValue> =
            serde_json::from_str(json.get()).map_err(|_| BadBlock::Malformed)?;
        // Other chains leave out fields that mean nothing to them, such as `mixHash`.
        let mut fields = serde_json::to_value(Header::default()).unwrap_or_default();
        for (name, value) in stated {
            if name != "transactions"
                && let Ok(value @ (Value::String(_) | Value::Number(_))) =
                    serde_json::from_str(value.get())
            {
                fields[name] = value;
            }
        }
        match serde_json::from_value::<Header>(fields) {
            Ok(header) if self.trust || header.hash_slow() == id.hash => Ok((header, id.hash)),
            Err(_) if self.trust => Err(BadBlock::Malformed),
            _ => Err(BadBlock::Hash(id.number)),
        }
    }

    /// Checks a block with whole transactions. It is slow: call it off the async threads.
    pub fn block(self, json: &RawValue, signers: Signers) -> Result<Verified, BadBlock> {
        let (header, hash) = self.header(json)?;
        let number = header.number;
        let body: Body<'_> = serde_json::from_str(json.get()).map_err(|_| BadBlock::Malformed)?;
        let recover = signers == Signers::Recover;
        let (mut transactions, mut decoded, mut touched) = (Vec::new(), Vec::new(), Vec::new());
        for json in body.transactions {
            let stated: Stated =
                serde_json::from_str(json.get()).map_err(|_| BadBlock::Malformed)?;
            let signed = (recover || !self.trust).then(|| transaction(json)).flatten();
            let mut tx = match &signed {
                Some(signed) if !self.trust => {
                    BlockTx { hash: *signed.tx_hash(), sender: None, nonce: signed.nonce() }
                }
                _ if self.trust => {
                    let nonce = stated.nonce.unwrap_or_default().to();
                    BlockTx { hash: stated.hash, sender: None, nonce }
                }
                _ => return Err(BadBlock::Transaction(number)),
            };
            if recover {
                // A signature is over this transaction only if the decoded form is the whole of it.
                tx.sender = match signed.as_ref().filter(|signed| *signed.tx_hash() == tx.hash) {
                    Some(signed) => recover_signer(signed.signature(), signed.signature_hash()),
                    None => stated.from.filter(|_| stated.nonce.is_some()),
                };
                // Development nodes let accounts be impersonated, and only `from` tells of that.
                touched.extend(tx.sender.into_iter().chain(stated.from));
                touched.extend(signed.iter().flat_map(recover_authorities));
            }
            transactions.push(tx);
            decoded.extend(signed);
        }
        if !self.trust && calculate_transaction_root(&decoded) != header.transactions_root {
            return Err(BadBlock::Root(number));
        }
        touched.sort_unstable();
        touched.dedup();
        let announced = alloy_rpc_types_eth::Header {
            hash,
            inner: &header,
            total_difficulty: None,
            size: None,
        };
        let announced = to_raw_value(&announced).map_err(|_| BadBlock::Malformed)?;
        let block = Block {
            id: BlockNumHash::new(number, hash),
            header: announced,
            timestamp: header.timestamp,
            transactions,
            verified: !self.trust,
        };
        Ok(Verified { header, block, signers: recover.then_some(touched), size: json.get().len() })
    }
}

/// The number and hash that a block or header states. `None` for `null`.
pub(super) fn identity(json: &RawValue) -> Option<BlockNumHash> {
    #[derive(Deserialize)]
    struct Identity {
        number: U64,
        hash: B256,
    }
    let Identity { number, hash } = serde_json::from_str(json.get()).ok()?;
    Some(BlockNumHash::new(number.to(), hash))
}

/// A transaction of one of Ethereum's types, with the hash of its fields and not the stated one.
pub(super) fn transaction(json: &RawValue) -> Option<Signed> {
    let stated: Signed = serde_json::from_str(json.get()).ok()?;
    let signature = *stated.signature();
    Some(Signed::new_unhashed(stated.into_typed_transaction(), signature))
}
