//! A pooled transaction, with geth's fields in geth's order.

use alloy_consensus::transaction::to_eip155_value;
use alloy_consensus::{Transaction, Typed2718};
use alloy_eips::eip2930::AccessListItem;
use alloy_eips::eip7702::SignedAuthorization;
use pool_core::Tx;

use super::json::Json;

impl Json {
    pub(crate) fn transaction(&mut self, tx: &Tx) -> &mut Self {
        let (signed, signature) = (tx.signed(), tx.signed().signature());
        self.raw(r#"{"blockHash":null,"blockNumber":null,"blockTimestamp":null,"from":"#);
        self.bytes(tx.sender()).raw(r#","gas":"#).quantity(signed.gas_limit());
        self.raw(r#","gasPrice":"#).quantity(tx.fee_cap());
        if signed.is_dynamic_fee() {
            self.raw(r#","maxFeePerGas":"#).quantity(tx.fee_cap());
            self.raw(r#","maxPriorityFeePerGas":"#).quantity(tx.tip());
        }
        if let Some(blob_fee_cap) = signed.max_fee_per_blob_gas() {
            self.raw(r#","maxFeePerBlobGas":"#).quantity(blob_fee_cap);
        }
        self.raw(r#","hash":"#).bytes(tx.hash()).raw(r#","input":"#).bytes(signed.input());
        self.raw(r#","nonce":"#).quantity(tx.nonce()).raw(r#","to":"#);
        match signed.to() {
            Some(to) => self.bytes(to),
            None => self.raw("null"),
        };
        self.raw(r#","transactionIndex":null,"value":"#).wide_quantity(signed.value());
        self.raw(r#","type":"#).quantity(signed.ty());
        if let Some(list) = signed.access_list() {
            self.raw(r#","accessList":"#).array(list.iter(), Self::access);
        }
        if let Some(chain_id) = signed.chain_id() {
            self.raw(r#","chainId":"#).quantity(chain_id);
        }
        if let Some(hashes) = signed.blob_versioned_hashes() {
            self.raw(r#","blobVersionedHashes":"#).array(hashes, Self::bytes);
        }
        if let Some(list) = signed.authorization_list() {
            self.raw(r#","authorizationList":"#).array(list, Self::authorization);
        }
        let parity = signature.v();
        let v = if signed.is_legacy() {
            to_eip155_value(parity, signed.chain_id())
        } else {
            parity.into()
        };
        self.raw(r#","v":"#).quantity(v);
        self.raw(r#","r":"#)
            .wide_quantity(signature.r())
            .raw(r#","s":"#)
            .wide_quantity(signature.s());
        if !signed.is_legacy() {
            self.raw(r#","yParity":"#).quantity(parity);
        }
        self.raw("}")
    }

    fn access(&mut self, item: &AccessListItem) -> &mut Self {
        self.raw(r#"{"address":"#).bytes(item.address);
        self.raw(r#","storageKeys":"#).array(&item.storage_keys, Self::bytes).raw("}")
    }

    fn authorization(&mut self, auth: &SignedAuthorization) -> &mut Self {
        self.raw(r#"{"chainId":"#)
            .wide_quantity(auth.chain_id)
            .raw(r#","address":"#)
            .bytes(auth.address);
        self.raw(r#","nonce":"#)
            .quantity(auth.nonce)
            .raw(r#","yParity":"#)
            .quantity(auth.y_parity());
        self.raw(r#","r":"#)
            .wide_quantity(auth.r())
            .raw(r#","s":"#)
            .wide_quantity(auth.s())
            .raw("}")
    }
}
