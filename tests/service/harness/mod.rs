//! Starts txpoold, and talks to it as its clients do.
#![allow(dead_code, unused_imports, reason = "each test target uses a part of it")]

mod blobs;
mod daemon;
mod http;
mod network;
mod schema;
mod socket;

use std::ops::Range;
use std::time::Duration;

use alloy_consensus::SignableTransaction;
use alloy_eips::eip2718::Encodable2718;
use alloy_primitives::{Bytes, Signature, TxHash};
use embedded_chain::DEV_ACCOUNTS;
use pool_core::Signed;
pub(crate) use pool_core::testing::{ETHER, GWEI, Wallet, priced, set_code, transfer, with_blobs};
use serde_json::{Value, json};

pub(crate) use self::blobs::{BLOB_PROOF, CELL_PROOFS, sign_with};
pub(crate) use self::daemon::{Daemon, Ran, Setup, finish, run, txpoold};
pub(crate) use self::http::{Client, Page};
pub(crate) use self::network::{MockChain, MockNode, block_of, fund, mock_chain, submissions};
pub(crate) use self::schema::assert_fits;
pub(crate) use self::socket::Socket;

/// Only a test that fails waits this long.
const PATIENCE: Duration = Duration::from_secs(60);

pub(crate) async fn patiently<T>(what: &str, future: impl Future<Output = T>) -> T {
    let result = tokio::time::timeout(PATIENCE, future).await;
    result.unwrap_or_else(|_| panic!("waited in vain for {what}"))
}

/// Waits until `condition` holds.
pub(crate) async fn until(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    patiently(what, async {
        while !condition().await {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    })
    .await;
}

/// A number from the environment, for a longer or another run.
pub(crate) fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

/// A transaction as it is sent.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Raw {
    pub(crate) hash: TxHash,
    pub(crate) bytes: Bytes,
    pub(crate) signed: Signed,
}

impl From<Signed> for Raw {
    fn from(signed: Signed) -> Self {
        Self { hash: *signed.tx_hash(), bytes: signed.encoded_2718().into(), signed }
    }
}

/// One of the ten accounts of the development chain.
pub(crate) fn funded(index: usize) -> Wallet {
    Wallet::from_key(DEV_ACCOUNTS[index].1)
}

pub(crate) fn sign<T: SignableTransaction<Signature>>(wallet: &Wallet, tx: T) -> Raw
where
    Signed: From<alloy_consensus::Signed<T>>,
{
    wallet.sign(tx).into()
}

pub(crate) fn transfers(wallet: &Wallet, nonces: Range<u64>) -> Vec<Raw> {
    nonces.map(|nonce| sign(wallet, transfer(nonce))).collect()
}

pub(crate) fn quantity(value: &Value) -> u64 {
    let digits = value.as_str().and_then(|text| text.strip_prefix("0x"));
    let number = digits.and_then(|digits| u64::from_str_radix(digits, 16).ok());
    number.unwrap_or_else(|| panic!("{value} is not a quantity"))
}

pub(crate) fn request(id: usize, method: &str, params: impl serde::Serialize) -> Value {
    json!({ "jsonrpc": "2.0", "id": id, "method": method, "params": params })
}

#[derive(Clone, Debug, PartialEq, Eq, serde::Deserialize)]
pub(crate) struct RpcError {
    pub(crate) code: i64,
    pub(crate) message: String,
    #[serde(default)]
    pub(crate) data: Value,
}

pub(crate) fn outcome(mut reply: Value) -> Result<Value, RpcError> {
    match reply.get_mut("result") {
        Some(result) => Ok(result.take()),
        None => Err(serde_json::from_value(reply["error"].take()).expect("a result or an error")),
    }
}
