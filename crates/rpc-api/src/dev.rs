//! The methods of a development chain.

use alloy_primitives::U64;
use jsonrpsee::core::RpcResult;
use jsonrpsee::proc_macros::rpc;

use crate::method::api;

api! {
    /// Served only on the embedded chain.
    #[rpc(server, client)]
    pub trait DevApi {
        /// Seals a block, and returns zero once the pool has applied it.
        #[row(Wallet, Short, effects)]
        #[method(name = "evm_mine")]
        async fn mine(&self) -> RpcResult<U64>;
    }
}
