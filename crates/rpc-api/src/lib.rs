//! The JSON-RPC API of txpoold: its methods, arguments and replies.

pub mod params;

/// A JSON-RPC error object.
pub type RpcError = jsonrpsee::types::ErrorObjectOwned;
