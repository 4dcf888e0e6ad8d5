//! The methods of the embedded chain.

use alloy_primitives::U64;
use async_trait::async_trait;
use futures_util::future::BoxFuture;
use jsonrpsee::core::RpcResult;
use rpc_api::DevApiServer;

use crate::error;

/// Seals a block of the embedded chain, and returns once the pool has applied it.
pub type Mine = Box<dyn Fn() -> BoxFuture<'static, Result<(), String>> + Send + Sync>;

pub(crate) struct Dev(pub(crate) Mine);

#[async_trait]
impl DevApiServer for Dev {
    async fn mine(&self) -> RpcResult<U64> {
        (self.0)().await.map(|()| U64::ZERO).map_err(error::internal)
    }
}
