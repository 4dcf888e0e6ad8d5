//! What the service says about itself.

use std::collections::BTreeMap;
use std::sync::Arc;

use jsonrpsee::Extensions;
use jsonrpsee::core::RpcResult;
use pool_service::Service;
use rpc_api::InfoApiServer;
use serde_json::value::RawValue;

use crate::call::Call;
use crate::render::Json;

/// A link to `rpc-spec/openrpc.json`, so that the packaged crate has it too.
const SPEC: &str = include_str!("../../openrpc.json");

pub(crate) struct Info(pub(crate) Arc<Service>);

impl InfoApiServer for Info {
    fn net_version(&self) -> RpcResult<String> {
        Ok(self.0.head().rules.chain_id.to_string())
    }

    fn net_listening(&self) -> RpcResult<bool> {
        Ok(true)
    }

    fn client_version(&self) -> RpcResult<String> {
        Ok(concat!("txpoold/v", env!("CARGO_PKG_VERSION")).into())
    }

    fn modules(&self, ext: &Extensions) -> RpcResult<BTreeMap<String, String>> {
        let (caller, is_embedded) = (&Call::of(ext).caller, self.0.source().upstreams().is_empty());
        let allowed = rpc_api::methods().filter(|method| caller.is_at_least(method.role));
        let namespaces = allowed.filter_map(|method| Some(method.name.split_once('_')?.0));
        let served = namespaces.filter(|name| is_embedded || *name != "evm");
        Ok(served.map(|name| (name.into(), "1.0".into())).collect())
    }

    fn discover(&self, ext: &Extensions) -> RpcResult<Box<RawValue>> {
        Ok(Call::of(ext).answer_with(Json(SPEC.into())))
    }
}
