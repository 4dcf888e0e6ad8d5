//! Reads the fields of a transaction where they lie in its encoding.
//!
//! Every type has the same order, and lacks only some of the fields:
//!
//! | Field | Types |
//! |---|---|
//! | chain id | 1 and up |
//! | nonce | all |
//! | tip | 2 and up |
//! | fee cap or gas price, gas, recipient, value, data | all |
//! | access list | 1 and up |
//! | blob fee cap, blob hashes | 3 |
//! | authorizations | 4 |
//! | v, r, s | all |

use alloy_consensus::TxType;
use alloy_consensus::transaction::from_eip155_value;
use alloy_eips::eip2930::AccessList;
use alloy_eips::eip7702::SignedAuthorization;
use alloy_primitives::{Address, B256, U256};
use alloy_rlp::{Decodable, Header};

use crate::Tx;

/// An encoding that alloy has made or checked, and where the fields up to its data begin. Those before the data
/// have fixed bounds, so it begins within the first 128 bytes.
#[derive(Clone)]
pub(crate) struct Fields {
    raw: Box<[u8]>,
    tx_type: TxType,
    nonce: u8,
    tip: u8,
    fee_cap: u8,
    gas_limit: u8,
    to: u8,
    value: u8,
    input: u8,
}

impl Fields {
    pub(crate) fn of(raw: Box<[u8]>) -> Self {
        let tx_type = TxType::try_from(raw[0]).unwrap_or(TxType::Legacy);
        let mut rest = items(&raw, tx_type);
        let mut next = || {
            let start = (raw.len() - rest.len()) as u8;
            take_item(&mut rest);
            start
        };
        if tx_type != TxType::Legacy {
            next();
        }
        let (nonce, tip) = (next(), next());
        let fee_cap = if tx_type.is_dynamic_fee() { next() } else { tip };
        let (gas_limit, to, value, input) = (next(), next(), next(), next());
        Self { raw, tx_type, nonce, tip, fee_cap, gas_limit, to, value, input }
    }

    #[inline]
    fn from(&self, start: u8) -> &[u8] {
        &self.raw[start.into()..]
    }

    /// The encoding from the field that is `skipped` fields after the one that follows the data.
    fn after_input(&self, skipped: usize) -> &[u8] {
        let mut rest = self.from(self.input);
        for _ in 0..=skipped {
            take_item(&mut rest);
        }
        rest
    }
}

/// The encodings of all the fields of a transaction.
fn items(raw: &[u8], tx_type: TxType) -> &[u8] {
    take_item(&mut &raw[usize::from(tx_type != TxType::Legacy)..])
}

/// Moves `rest` past its first item, and returns that item's payload.
#[inline]
fn take_item<'a>(rest: &mut &'a [u8]) -> &'a [u8] {
    let header = Header::decode(rest).expect("our own encoding");
    rest.split_off(..header.payload_length).expect("our own encoding")
}

#[inline]
fn first<T: Decodable>(mut encoding: &[u8]) -> T {
    T::decode(&mut encoding).expect("our own encoding")
}

impl Tx {
    /// Its encoding as blocks hold it.
    #[inline]
    pub fn raw(&self) -> &[u8] {
        &self.fields.raw
    }

    /// Its type, by EIP-2718.
    pub const fn tx_type(&self) -> TxType {
        self.fields.tx_type
    }

    /// Whether it is of type 3.
    pub const fn has_blobs(&self) -> bool {
        matches!(self.tx_type(), TxType::Eip4844)
    }

    /// `None` for a legacy transaction that is valid on every chain.
    pub fn chain_id(&self) -> Option<u64> {
        match self.tx_type() {
            TxType::Legacy => from_eip155_value(first(self.fields.after_input(0)))?.1,
            tx_type => Some(first(items(self.raw(), tx_type))),
        }
    }

    /// Its place among the sender's transactions.
    #[inline]
    pub fn nonce(&self) -> u64 {
        first(self.fields.from(self.fields.nonce))
    }

    /// The most that it pays above the base fee: the gas price, for types 0 and 1.
    #[inline]
    pub fn tip(&self) -> u128 {
        first(self.fields.from(self.fields.tip))
    }

    /// The most that it pays for a unit of gas: the gas price, for types 0 and 1.
    #[inline]
    pub fn fee_cap(&self) -> u128 {
        first(self.fields.from(self.fields.fee_cap))
    }

    /// The most gas that it may use.
    #[inline]
    pub fn gas_limit(&self) -> u64 {
        first(self.fields.from(self.fields.gas_limit))
    }

    /// `None` for a deployment.
    #[inline]
    pub fn to(&self) -> Option<Address> {
        take_item(&mut self.fields.from(self.fields.to)).try_into().ok()
    }

    /// The wei that it transfers.
    #[inline]
    pub fn value(&self) -> U256 {
        first(self.fields.from(self.fields.value))
    }

    /// Its call data, or a deployment's init code.
    #[inline]
    pub fn input(&self) -> &[u8] {
        take_item(&mut self.fields.from(self.fields.input))
    }

    /// `None` for a legacy transaction.
    pub fn access_list(&self) -> Option<AccessList> {
        (self.tx_type() != TxType::Legacy).then(|| first(self.fields.after_input(0)))
    }

    /// The most that it pays for a unit of blob gas, if it has blobs.
    #[inline]
    pub fn blob_fee_cap(&self) -> Option<u128> {
        self.has_blobs().then(|| first(self.fields.after_input(1)))
    }

    /// The versioned hashes of its blobs, if it has blobs.
    pub fn blob_hashes(&self) -> Option<Vec<B256>> {
        self.has_blobs().then(|| first(self.fields.after_input(2)))
    }

    /// `None` unless it is of type 4.
    pub fn authorizations(&self) -> Option<Vec<SignedAuthorization>> {
        (self.tx_type() == TxType::Eip7702).then(|| first(self.fields.after_input(1)))
    }

    /// Its signature as it is encoded: a legacy `v` holds the chain id too.
    pub fn v_r_s(&self) -> (u128, U256, U256) {
        let mut rest = self.fields.after_input(match self.tx_type() {
            TxType::Legacy => 0,
            TxType::Eip2930 | TxType::Eip1559 => 1,
            TxType::Eip7702 => 2,
            TxType::Eip4844 => 3,
        });
        let mut next = || U256::decode(&mut rest).expect("our own encoding");
        (next().to(), next(), next())
    }
}
