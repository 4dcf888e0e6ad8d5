//! The `net_`, `web3_` and `rpc` namespaces.

use std::collections::BTreeMap;

use jsonrpsee::core::RpcResult;
use jsonrpsee::proc_macros::rpc;
use serde_json::value::RawValue;

use crate::method::api;

api! {
    /// What the service says about itself.
    #[rpc(server, client)]
    pub trait InfoApi {
        /// Gives the chain's id in decimal.
        #[row(Wallet, Short)]
        #[method(name = "net_version")]
        fn net_version(&self) -> RpcResult<String>;

        /// Answers `true`.
        #[row(Wallet, Short)]
        #[method(name = "net_listening")]
        fn net_listening(&self) -> RpcResult<bool>;

        /// Names the service and its version.
        #[row(Wallet, Short)]
        #[method(name = "web3_clientVersion")]
        fn client_version(&self) -> RpcResult<String>;

        /// Names the namespaces in which the caller's role has a method, each with the version `1.0`.
        #[row(Wallet, Short)]
        #[method(name = "rpc_modules", with_extensions)]
        fn modules(&self) -> RpcResult<BTreeMap<String, String>>;

        /// Gives the OpenRPC document.
        #[row(Wallet, Long)]
        #[method(name = "rpc.discover", with_extensions)]
        fn discover(&self) -> RpcResult<Box<RawValue>>;
    }
}
