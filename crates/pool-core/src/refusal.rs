//! Why a transaction is not admitted. The messages begin with geth's, since wallets match on them.

use std::fmt;

use alloy_primitives::{Address, B256};

use crate::{Fork, Wei};

/// A refusal. The pool is as it was before.
#[derive(
    Clone, Debug, PartialEq, Eq, thiserror::Error, strum::IntoStaticStr, strum::VariantNames,
)]
#[strum(serialize_all = "kebab-case")]
#[allow(missing_docs)]
pub enum Refusal {
    #[error("typed transaction too short")]
    TooShort,
    #[error("transaction type not supported")]
    UnknownType,
    #[error("rlp: {cause}")]
    Malformed { cause: String },
    #[error(
        "tx fee ({:.2} ether) exceeds the configured cap ({:.2} ether)",
        ether(fee),
        ether(cap)
    )]
    FeeOverCap { fee: Wei, cap: Wei },
    #[error("only replay-protected (EIP-155) transactions allowed over RPC")]
    Unprotected,
    #[error("already known")]
    AlreadyKnown,
    #[error("oversized data: transaction size {size}, limit {limit}")]
    Oversized { size: usize, limit: usize },
    #[error("transaction type not supported: type {tx_type} rejected, pool not yet in {needs}")]
    TypeNotActive { tx_type: u8, needs: Fork },
    #[error("max initcode size exceeded: code size {size} limit {limit}")]
    InitCodeTooLarge { size: usize, limit: usize },
    #[error("transaction gas limit too high (cap: {cap}, tx: {gas})")]
    ExceedsGasCap { gas: u64, cap: u64 },
    #[error("exceeds block gas limit")]
    ExceedsBlockGasLimit { limit: u64 },
    #[error("max priority fee per gas higher than max fee per gas")]
    TipAboveFeeCap,
    #[error("invalid sender: invalid chain id for signer: have {have} want {want}")]
    WrongChain { have: u64, want: u64 },
    #[error("invalid sender: invalid transaction v, r, s values")]
    InvalidSignature,
    #[error("nonce has max value")]
    NonceMax,
    #[error("intrinsic gas too low: gas {gas}, minimum needed {needed}")]
    IntrinsicGasTooLow { gas: u64, needed: u64 },
    #[error("insufficient gas for floor data gas cost: gas {gas}, minimum needed {needed}")]
    FloorGasTooLow { gas: u64, needed: u64 },
    #[error("transaction gas price below minimum: gas tip cap {tip}, minimum needed {min_tip}")]
    TipBelowMinimum { tip: u128, min_tip: u128 },
    #[error("transaction gas price below minimum: gas fee cap 0, minimum needed 1")]
    ZeroFeeCap { base_fee: u128 },
    #[error("set code tx must have at least one authorization tuple")]
    NoAuthorizations,
    #[error("transaction gas price below minimum: blob fee cap 0, minimum needed 1")]
    ZeroBlobFeeCap,
    #[error("blobless blob transaction")]
    NoBlobs,
    #[error("transaction blob limit exceeded: blob count {count}, limit {limit}")]
    TooManyBlobs { count: u64, limit: u64 },
    #[error("missing sidecar in blob transaction")]
    MissingSidecar,
    #[error("invalid number of {commitments} blob commitments compared to {hashes} blob hashes")]
    CommitmentCount { commitments: usize, hashes: usize },
    #[error("blob {index}: computed hash {computed} mismatches transaction one {named}")]
    CommitmentMismatch { index: usize, computed: B256, named: B256 },
    #[error("KZG verification error: {cause}")]
    InvalidProof { cause: String },
    #[error("nonce too low: next nonce {account_nonce}, tx nonce {nonce}")]
    NonceTooLow { nonce: u64, account_nonce: u64, next_nonce: u64 },
    #[error("nonce too high: tx nonce {nonce}, gapped nonce {next_nonce}")]
    NonceTooHigh { nonce: u64, next_nonce: u64 },
    #[error("insufficient funds for gas * price + value: {0}")]
    InsufficientFunds(Box<Overdraft>),
    #[error("in-flight transaction limit reached for delegated accounts")]
    InFlightLimit,
    #[error("gapped-nonce tx from delegated accounts")]
    DelegatedGap { next_nonce: u64 },
    #[error("authority already reserved")]
    AuthorityReserved { authority: Address },
    #[error("address already reserved")]
    AddressReserved,
    #[error("account limit exceeded: pooled {pooled} txs")]
    BlobAccountLimit { pooled: usize },
    #[error("replacement transaction underpriced")]
    ReplacementUnderpriced { min: Bid },
    #[error("transaction underpriced")]
    Underpriced { min: Bid },
    #[error("future transaction tries to replace pending")]
    FutureReplacesPending { next_nonce: u64 },
    #[error("txpool is full: {0}")]
    PoolFull(Limit),
    #[error("nonce {nonce} is taken by another transaction; the next free one is {next_nonce}")]
    NonceTaken { nonce: u64, next_nonce: u64 },
    #[error("invalid bumps[{index}]: {cause}")]
    InvalidBump { index: usize, cause: String },
    #[error("txpool is full: references are at their cap; each is kept for a day after finality")]
    TooManyReferences,
    #[error("replicas share only local transactions, so this one cannot have a reference")]
    ReferenceNotLocal,
}

impl Refusal {
    /// The refusal's name for programs, such as `nonce-too-low`.
    pub fn reason(&self) -> &'static str {
        self.into()
    }

    /// Whether a newer view of the sender's account could change the verdict.
    pub const fn depends_on_account(&self) -> bool {
        matches!(
            self,
            Self::NonceTooLow { .. }
                | Self::NonceTooHigh { .. }
                | Self::InsufficientFunds(_)
                | Self::InFlightLimit
                | Self::DelegatedGap { .. }
        )
    }
}

/// The sums behind a refusal for lack of funds.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Overdraft {
    pub balance: Wei,
    /// What the sender's pending transactions and lower nonces claim.
    pub committed: Wei,
    pub cost: Wei,
    /// The part of `committed` that the transaction would replace.
    pub replaced: Option<Wei>,
    pub shortfall: Wei,
}

impl fmt::Display for Overdraft {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { balance, committed, cost, replaced, shortfall } = *self;
        let spending = match replaced {
            _ if committed == replaced.unwrap_or_default() => format!("tx cost {cost}"),
            Some(old) => format!("queued cost {committed}, tx bumped {}", cost.saturating_sub(old)),
            None => format!("queued cost {committed}, tx cost {cost}"),
        };
        write!(f, "balance {balance}, {spending}, overshot {shortfall}")
    }
}

/// The prices that a transaction offers, in wei for a unit of gas.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Bid {
    pub fee_cap: u128,
    pub tip: u128,
    pub blob_fee_cap: Option<u128>,
}

/// The limit that left no room for a transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs)]
pub enum Limit {
    #[error("the transaction needs more slots than the pool has")]
    Slots,
    #[error("the sender holds its share of pending slots; wait for a block")]
    AccountSlots,
    #[error("the sender's queue is full; send the missing nonce first")]
    AccountQueue,
    #[error("the queue is full; send the missing nonce first")]
    GlobalQueue,
    #[error("local transactions are at their cap; wait for a block")]
    LocalCap,
    #[error("unminable transactions hold their quarter of the locals' cap; fix the nonce or fee")]
    Unminable,
    #[error("the sender has too many unminable transactions; fix the lowest nonce or its fee")]
    SenderUnminable,
    #[error("blobs are at their cap; wait for a block")]
    BlobData,
    #[error(
        "too many replaced versions wait for their nonces to be used; replace only the first nonce, \
         or wait for a block"
    )]
    Versions,
    #[error("transactions that wait for finality are at their cap; check the upstreams")]
    Unfinal,
}

fn ether(wei: &Wei) -> f64 {
    f64::from(wei) / 1e18
}
