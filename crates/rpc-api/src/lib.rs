//! The JSON-RPC API of txpoold: its methods, arguments and replies.

mod chain;
mod method;
pub mod params;

use std::sync::LazyLock;

use alloy_primitives::map::HashMap;

pub use self::method::{Cost, Method, Pin};

/// A JSON-RPC error object.
pub type RpcError = jsonrpsee::types::ErrorObjectOwned;

/// The table of methods.
pub fn methods() -> impl Iterator<Item = &'static Method> {
    chain::METHODS.iter()
}

/// The table's row for the method with this name on the wire.
pub fn method(name: &str) -> Option<&'static Method> {
    static BY_NAME: LazyLock<HashMap<&str, &Method>> =
        LazyLock::new(|| methods().map(|method| (method.name, method)).collect());
    BY_NAME.get(name).copied()
}
