//! From a block's JSON to what the pool needs of it.
//!
//! A block is *verified* if its header hashes to its hash and its transactions to the header's
//! root, which catches an upstream that drops, adds or alters anything. Many chains have headers or
//! transactions that we cannot encode, so a block that fails is still returned, marked unverified.
//! The block pool checks the links between blocks, and looks for a verifiable copy elsewhere.

use std::collections::BTreeMap;

use alloy_consensus::proofs::calculate_transaction_root;
use alloy_consensus::{Header, Transaction};
use alloy_eips::BlockNumHash;
use alloy_primitives::{Address, B256, TxHash, U64, U256};
use pool_core::{Signed, recover_authorities, recover_signer};
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

use crate::{Block, BlockTx};

/// The fields of a block that a `newHeads` notice leaves out.
const BODY_FIELDS: [&str; 5] = ["transactions", "uncles", "withdrawals", "size", "totalDifficulty"];

/// A reply that lacks what any chain's block has: a number, hashes, a time and transactions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("it sent something other than the block that was asked for")]
pub struct MalformedBlock;

/// Why a block could not be verified.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Mismatch {
    #[error("its header does not hash as Ethereum's do")]
    Hash,
    #[error("it holds a transaction that is not in one of Ethereum's forms")]
    TransactionType,
    #[error("its transactions do not match the header's root")]
    Root,
}

/// Where senders come from. Recovering them costs far more than the rest of the work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Senders {
    /// From the signatures.
    Recover,
    /// From the `from` field.
    Stated,
}

/// A block as an upstream gave it.
#[derive(Clone, Debug)]
pub struct FetchedBlock {
    /// The fields that Ethereum's headers have.
    pub header: Header,
    pub block: Block,
    /// The check that it failed. `None` if it passed, or if checks are off.
    pub mismatch: Option<Mismatch>,
    /// Its senders and authorities, sorted.
    pub signers: Vec<Address>,
    /// The length of its JSON, which is more than it takes here.
    pub size: usize,
}

impl FetchedBlock {
    pub const fn id(&self) -> BlockNumHash {
        self.block.id
    }

    pub const fn number(&self) -> u64 {
        self.block.id.number
    }

    pub const fn hash(&self) -> B256 {
        self.block.id.hash
    }

    /// The block that it builds on. `None` for the genesis block.
    pub fn parent(&self) -> Option<BlockNumHash> {
        Some(BlockNumHash::new(self.number().checked_sub(1)?, self.header.parent_hash))
    }
}

/// Reads and checks blocks in the form of `eth_getBlockByNumber`.
#[derive(Clone, Copy, Debug)]
pub struct Verifier {
    /// Skips the checks, so that every block is unverified.
    pub trust: bool,
}

impl Verifier {
    /// Reads a block with whole transactions. It is slow: call it off the async threads.
    pub fn block(self, json: &RawValue, senders: Senders) -> Result<FetchedBlock, MalformedBlock> {
        let mut fields: Fields<'_> = parse(json)?;
        let (header, id) = read_header(&fields)?;
        // Go writes an empty list as `null`.
        let listed: Option<Vec<&RawValue>> =
            parse(fields.get("transactions").ok_or(MalformedBlock)?)?;
        let listed = listed.into_iter().flatten().map(ListedTx::read);
        let mut listed = listed.collect::<Result<Vec<_>, _>>()?;

        // System transactions and a development node's impersonated ones have only `from` to tell
        // whose nonce they may have used.
        let mut signers: Vec<_> = listed.iter().filter_map(|tx| tx.stated.from).collect();
        let mismatch = if self.trust { None } else { check(&header, id.hash, &mut listed).err() };
        let verified = !self.trust && mismatch.is_none();
        let transactions: Vec<_> = listed.iter().map(|tx| tx.summary(verified, senders)).collect();
        signers.extend(transactions.iter().filter_map(|tx| tx.sender));
        signers.extend(listed.iter().flat_map(|tx| &tx.decoded).flat_map(recover_authorities));
        signers.sort_unstable();
        signers.dedup();

        fields.retain(|name, _| !BODY_FIELDS.contains(name));
        let notice = to_raw_value(&fields).map_err(|_| MalformedBlock)?;
        let block =
            Block { id, header: notice, timestamp: header.timestamp, transactions, verified };
        Ok(FetchedBlock { header, block, mismatch, signers, size: json.get().len() })
    }
}

type Fields<'a> = BTreeMap<&'a str, &'a RawValue>;

fn parse<'a, T: Deserialize<'a>>(json: &'a RawValue) -> Result<T, MalformedBlock> {
    serde_json::from_str(json.get()).map_err(|_| MalformedBlock)
}

/// The header of a block, with or without its transactions, and the id that it states.
pub(super) fn header(json: &RawValue) -> Result<(Header, BlockNumHash), MalformedBlock> {
    read_header(&parse(json)?)
}

/// Other chains leave out fields that mean nothing to them, or give them in another form. Those
/// keep their defaults.
fn read_header(fields: &Fields<'_>) -> Result<(Header, BlockNumHash), MalformedBlock> {
    let required = |name| fields.get(name).copied().ok_or(MalformedBlock);
    let id = BlockNumHash::new(parse::<U64>(required("number")?)?.to(), parse(required("hash")?)?);
    let parent_hash = parse(required("parentHash")?)?;
    let timestamp = parse::<U64>(required("timestamp")?)?.to();
    let minimal = Header { number: id.number, parent_hash, timestamp, ..Header::default() };

    let scalars = fields.iter().filter(|(name, _)| !BODY_FIELDS.contains(name));
    let scalars = scalars.filter_map(|(name, json)| match parse(json) {
        Ok(value @ (Value::String(_) | Value::Number(_))) => Some((*name, value)),
        _ => None,
    });
    let scalars: Vec<_> = scalars.collect();
    let overlay = |base: &Header, fields: &[(&str, Value)]| {
        let mut json = serde_json::to_value(base).ok()?;
        fields.iter().for_each(|(name, value)| json[*name] = value.clone());
        serde_json::from_value::<Header>(json).ok()
    };
    let header = overlay(&minimal, &scalars).unwrap_or_else(|| {
        scalars.chunks(1).fold(minimal, |header, field| overlay(&header, field).unwrap_or(header))
    });
    Ok((header, id))
}

/// Checks a block against its hash. Polygon and HyperEVM list system transactions that the root
/// does not cover: if the rest match it, those are removed.
fn check(header: &Header, hash: B256, listed: &mut Vec<ListedTx>) -> Result<(), Mismatch> {
    if header.hash_slow() != hash {
        return Err(Mismatch::Hash);
    }
    let check_root = |included: fn(&ListedTx) -> bool| {
        let decoded = listed.iter().filter(|tx| included(tx)).map(|tx| tx.decoded.clone());
        let decoded = decoded.collect::<Option<Vec<_>>>().ok_or(Mismatch::TransactionType)?;
        let matches = calculate_transaction_root(&decoded) == header.transactions_root;
        matches.then_some(()).ok_or(Mismatch::Root)
    };
    let Err(mismatch) = check_root(|_| true) else { return Ok(()) };
    if listed.iter().all(ListedTx::is_signed) || check_root(ListedTx::is_signed).is_err() {
        return Err(mismatch);
    }
    listed.retain(ListedTx::is_signed);
    Ok(())
}

/// What any chain says of a transaction of any type.
#[derive(Default, Deserialize)]
struct Stated {
    hash: TxHash,
    from: Option<Address>,
    nonce: Option<U256>,
    r: Option<Value>,
}

struct ListedTx {
    stated: Stated,
    /// `None` unless it is of one of Ethereum's types.
    decoded: Option<Signed>,
}

impl ListedTx {
    fn read(json: &RawValue) -> Result<Self, MalformedBlock> {
        let only_hash = |_| parse(json).map(|hash| Stated { hash, ..Stated::default() });
        Ok(Self { stated: parse(json).or_else(only_hash)?, decoded: transaction(json) })
    }

    /// System transactions have no signature, or a placeholder with an `r` of 0 or 1.
    fn is_signed(&self) -> bool {
        let r = self.stated.r.as_ref().and_then(|r| U256::deserialize(r).ok());
        r.is_some_and(|r| r > U256::ONE)
    }

    /// It has a sender only if it is a signed transaction that we can encode. Of any other, `from`
    /// and `nonce` need not mean that this account used this nonce.
    fn summary(&self, verified: bool, senders: Senders) -> BlockTx {
        let Stated { hash, from, nonce, .. } = self.stated;
        let is_genuine = |tx: &&Signed| self.is_signed() && (verified || *tx.tx_hash() == hash);
        let Some(tx) = self.decoded.as_ref().filter(is_genuine) else {
            return BlockTx {
                hash,
                sender: None,
                nonce: nonce.unwrap_or_default().saturating_to(),
            };
        };
        let stated = from.filter(|_| senders == Senders::Stated);
        let sender = stated.or_else(|| recover_signer(tx.signature(), tx.signature_hash()));
        BlockTx { hash: *tx.tx_hash(), sender, nonce: tx.nonce() }
    }
}

/// The number and hash that a block or header states. `None` for `null`.
pub(super) fn identity(json: &RawValue) -> Option<BlockNumHash> {
    #[derive(Deserialize)]
    struct Identity {
        number: U64,
        hash: B256,
    }
    let Identity { number, hash } = parse(json).ok()?;
    Some(BlockNumHash::new(number.to(), hash))
}

/// A transaction of one of Ethereum's types, with the hash of its fields and not the stated one.
pub(super) fn transaction(json: &RawValue) -> Option<Signed> {
    let stated: Signed = parse(json).ok()?;
    let signature = *stated.signature();
    Some(Signed::new_unhashed(stated.into_typed_transaction(), signature))
}
