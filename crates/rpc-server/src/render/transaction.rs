//! A pooled transaction, with geth's fields in geth's order.

use alloy_consensus::TxType;
use alloy_eips::eip2930::AccessListItem;
use alloy_eips::eip7702::SignedAuthorization;
use pool_core::Tx;

use super::json::Json;

impl Json {
    pub(crate) fn transaction(&mut self, tx: &Tx) -> &mut Self {
        let (fee_cap, (v, r, s)) = (tx.fee_cap(), tx.v_r_s());
        self.raw(r#"{"blockHash":null,"blockNumber":null,"blockTimestamp":null,"from":"#);
        self.bytes(tx.sender()).raw(r#","gas":"#).quantity(tx.gas_limit());
        self.raw(r#","gasPrice":"#).quantity(fee_cap);
        if tx.tx_type().is_dynamic_fee() {
            self.raw(r#","maxFeePerGas":"#).quantity(fee_cap);
            self.raw(r#","maxPriorityFeePerGas":"#).quantity(tx.tip());
        }
        if let Some(blob_fee_cap) = tx.blob_fee_cap() {
            self.raw(r#","maxFeePerBlobGas":"#).quantity(blob_fee_cap);
        }
        self.raw(r#","hash":"#).bytes(tx.hash()).raw(r#","input":"#).bytes(tx.input());
        self.raw(r#","nonce":"#).quantity(tx.nonce()).raw(r#","to":"#);
        match tx.to() {
            Some(to) => self.bytes(to),
            None => self.raw("null"),
        };
        self.raw(r#","transactionIndex":null,"value":"#).wide_quantity(tx.value());
        self.raw(r#","type":"#).quantity(tx.tx_type() as u8);
        if let Some(list) = tx.access_list() {
            self.raw(r#","accessList":"#).array(list.iter(), Self::access);
        }
        if let Some(chain_id) = tx.chain_id() {
            self.raw(r#","chainId":"#).quantity(chain_id);
        }
        if let Some(hashes) = tx.blob_hashes() {
            self.raw(r#","blobVersionedHashes":"#).array(hashes, Self::bytes);
        }
        if let Some(list) = tx.authorizations() {
            self.raw(r#","authorizationList":"#).array(&list, Self::authorization);
        }
        self.raw(r#","v":"#).quantity(v);
        self.raw(r#","r":"#).wide_quantity(r).raw(r#","s":"#).wide_quantity(s);
        if tx.tx_type() != TxType::Legacy {
            self.raw(r#","yParity":"#).quantity(v);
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
