//! The `admin_` namespace.

use alloy_primitives::{Address, Bytes, TxHash, U128};
use jsonrpsee::core::RpcResult;
use jsonrpsee::proc_macros::rpc;

use crate::method::api;
use crate::types::{ExportLine, ExportPage, Removals};

api! {
    /// An operator's commands. Each returns once it is durable, with what it removed.
    #[rpc(server, client)]
    pub trait AdminApi {
        /// Removes a transaction.
        #[row(Operator, Short, effects)]
        #[method(name = "admin_removeTransaction")]
        async fn remove_transaction(&self, hash: TxHash) -> RpcResult<Removals>;

        /// Removes all of a sender's transactions.
        #[row(Operator, Short, effects)]
        #[method(name = "admin_removeSender")]
        async fn remove_sender(&self, address: Address) -> RpcResult<Removals>;

        /// Sets the lowest tip of a remote until the next start, and drops the remotes under it.
        #[row(Operator, Short, effects)]
        #[method(name = "admin_setPriceLimit")]
        async fn set_price_limit(&self, wei: U128) -> RpcResult<Removals>;

        /// Lists a page of the locals, with their references and the bumps that are held back.
        #[row(Operator, Long, read_barrier)]
        #[method(name = "admin_export")]
        async fn export(&self, cursor: Option<Bytes>) -> RpcResult<ExportPage>;

        /// Takes in one line of an export.
        #[row(Operator, Short, effects)]
        #[method(name = "admin_import", with_extensions)]
        async fn import(&self, line: ExportLine) -> RpcResult<TxHash>;
    }
}
