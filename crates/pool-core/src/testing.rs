//! Wallets and transactions for tests and benchmarks.
//!
//! Signing is k256's and the pool's recovery is libsecp256k1's, so each checks the other.

use std::sync::Arc;

use alloy_consensus::{SignableTransaction, TxEip1559, TxEip4844, TxEip7702};
use alloy_eips::eip7702::{Authorization, SignedAuthorization};
use alloy_primitives::{Address, B256, Signature, U256, keccak256};
use k256::ecdsa::SigningKey;

use crate::{Fees, Fork, Head, Judge, Rules, Signed, Tx};

/// The id of the embedded development chain.
pub const CHAIN_ID: u64 = 1337;
/// In wei.
pub const GWEI: u128 = 1_000_000_000;
/// In wei.
pub const ETHER: u128 = GWEI * GWEI;

/// A key that anyone can derive.
#[derive(Clone, Debug)]
pub struct Wallet {
    key: SigningKey,
    address: Address,
}

impl Wallet {
    /// The wallet of a private key. Panics if `key` is not one.
    pub fn from_key(key: B256) -> Self {
        let key = SigningKey::from_slice(key.as_slice()).expect("a valid private key");
        Self { address: Address::from_private_key(&key), key }
    }

    /// The same wallet for the same `seed`.
    pub fn seeded(seed: u64) -> Self {
        Self::from_key(keccak256(seed.to_be_bytes()))
    }

    /// The address that it signs for.
    pub const fn address(&self) -> Address {
        self.address
    }

    /// Signs a digest, such as that of an EIP-7702 authorization.
    pub fn sign_hash(&self, digest: B256) -> Signature {
        self.key.sign_prehash_recoverable(digest.as_slice()).expect("a 32-byte digest").into()
    }

    /// Delegates the account to the code at `address`, if its nonce is then `nonce`.
    pub fn authorize(&self, address: Address, nonce: u64) -> SignedAuthorization {
        let authorization = Authorization { chain_id: U256::from(CHAIN_ID), address, nonce };
        let signature = self.sign_hash(authorization.signature_hash());
        authorization.into_signed(signature)
    }

    /// Signs a transaction of any type.
    pub fn sign<T: SignableTransaction<Signature>>(&self, tx: T) -> Signed
    where
        Signed: From<alloy_consensus::Signed<T>>,
    {
        let signature = self.sign_hash(tx.signature_hash());
        tx.into_signed(signature).into()
    }

    /// Signs a transaction and recovers it again, ready for the pool.
    pub fn tx<T: SignableTransaction<Signature>>(&self, tx: T) -> Arc<Tx>
    where
        Signed: From<alloy_consensus::Signed<T>>,
    {
        Arc::new(Tx::recover(self.sign(tx)).expect("our own signature"))
    }
}

/// A transfer of one wei on the development chain, with a 10 gwei fee cap and a 1 gwei tip.
/// Vary it with `TxEip1559 { .., ..transfer(nonce) }`.
pub fn transfer(nonce: u64) -> TxEip1559 {
    TxEip1559 {
        chain_id: CHAIN_ID,
        nonce,
        gas_limit: 21_000,
        max_fee_per_gas: 10 * GWEI,
        max_priority_fee_per_gas: GWEI,
        to: Address::repeat_byte(0xaa).into(),
        value: U256::from(1),
        ..TxEip1559::default()
    }
}

/// A [`transfer`] at `percent` of its fee cap and tip.
pub fn priced(nonce: u64, percent: u128) -> TxEip1559 {
    let usual = transfer(nonce);
    TxEip1559 {
        max_fee_per_gas: usual.max_fee_per_gas * percent / 100,
        max_priority_fee_per_gas: usual.max_priority_fee_per_gas * percent / 100,
        ..usual
    }
}

/// `plain` as a blob transaction that names these blobs, and offers `fee_cap` for their gas.
pub fn with_blobs(plain: TxEip1559, versioned_hashes: Vec<B256>, fee_cap: u128) -> TxEip4844 {
    TxEip4844 {
        chain_id: plain.chain_id,
        nonce: plain.nonce,
        gas_limit: plain.gas_limit,
        max_fee_per_gas: plain.max_fee_per_gas,
        max_priority_fee_per_gas: plain.max_priority_fee_per_gas,
        to: plain.to.into_to().unwrap_or_default(),
        value: plain.value,
        blob_versioned_hashes: versioned_hashes,
        max_fee_per_blob_gas: fee_cap,
        ..TxEip4844::default()
    }
}

/// `plain` as a set-code transaction, with the gas that its authorizations need on top.
pub fn set_code(plain: TxEip1559, authorization_list: Vec<SignedAuthorization>) -> TxEip7702 {
    TxEip7702 {
        chain_id: plain.chain_id,
        nonce: plain.nonce,
        gas_limit: plain.gas_limit + 25_000 * authorization_list.len() as u64,
        max_fee_per_gas: plain.max_fee_per_gas,
        max_priority_fee_per_gas: plain.max_priority_fee_per_gas,
        to: plain.to.into_to().unwrap_or_default(),
        value: plain.value,
        authorization_list,
        ..TxEip7702::default()
    }
}

/// The first head of a development chain under Osaka, with a base fee of 1 gwei.
pub const fn genesis_head() -> Head {
    Head {
        number: 0,
        hash: B256::ZERO,
        timestamp: 0,
        rules: Rules {
            chain_id: CHAIN_ID,
            fork: Fork::Osaka,
            gas_limit: 60_000_000,
            judge: Judge::Pool,
        },
        fees: Fees { base: GWEI, blob: 1 },
    }
}
