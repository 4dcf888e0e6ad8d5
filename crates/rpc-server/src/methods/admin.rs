//! An operator's commands.

use std::sync::Arc;

use alloy_primitives::{Address, Bytes, TxHash, U128};
use async_trait::async_trait;
use jsonrpsee::Extensions;
use jsonrpsee::core::RpcResult;
use pool_service::{Removal, Service, Unconfirmed};
use rpc_api::AdminApiServer;
use rpc_api::types::{self, ExportLine, ExportPage, Removals};

use super::payments;
use crate::call::Call;
use crate::error;

pub(crate) struct Admin(pub(crate) Arc<Service>);

#[async_trait]
impl AdminApiServer for Admin {
    async fn remove_transaction(&self, hash: TxHash) -> RpcResult<Removals> {
        report(self.0.remove(hash).await)
    }

    async fn remove_sender(&self, address: Address) -> RpcResult<Removals> {
        report(self.0.remove_sender(address).await)
    }

    async fn set_price_limit(&self, wei: U128) -> RpcResult<Removals> {
        report(self.0.set_price_limit(wei.to()).await)
    }

    async fn export(&self, cursor: Option<Bytes>) -> RpcResult<ExportPage> {
        payments::export(&self.0, cursor).await
    }

    async fn import(&self, ext: &Extensions, line: ExportLine) -> RpcResult<TxHash> {
        payments::import(&self.0, line, Call::of(ext).caller.makes_local()).await
    }
}

fn report(outcome: Result<Vec<Removal>, Unconfirmed>) -> RpcResult<Removals> {
    let removed = outcome.map_err(error::unconfirmed)?.into_iter();
    let removed = removed.map(|Removal { hash, relayed }| types::Removal { hash, relayed });
    Ok(Removals { removed: removed.collect() })
}
