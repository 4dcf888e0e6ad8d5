//! The JSON-RPC API of txpoold: its methods, arguments and replies.
//!
//! Each method that the server answers is one entry of a trait, from which jsonrpsee makes the
//! server's side and a client. The same entry gives the method's row in [the table](methods), which
//! also lists the reads that only the chain answers.

mod admin;
mod chain;
mod dev;
mod eth;
mod info;
mod meter;
mod method;
pub mod params;
mod role;
mod txpool;
pub mod types;
pub mod units;

use std::sync::LazyLock;

use alloy_primitives::map::HashMap;

pub use self::admin::{AdminApiClient, AdminApiServer};
pub use self::dev::{DevApiClient, DevApiServer};
pub use self::eth::{EthApiClient, EthApiServer};
pub use self::info::{InfoApiClient, InfoApiServer};
pub use self::meter::{Meter, NoRoom};
pub use self::method::{Cost, Method, Pin};
pub use self::role::Role;
pub use self::txpool::{TxpoolApiClient, TxpoolApiServer};

/// A JSON-RPC error object.
pub type RpcError = jsonrpsee::types::ErrorObjectOwned;

/// The table of methods.
pub fn methods() -> impl Iterator<Item = &'static Method> {
    [eth::METHODS, txpool::METHODS, info::METHODS, dev::METHODS, admin::METHODS, chain::METHODS]
        .into_iter()
        .flatten()
}

/// The table's row for the method with this name on the wire.
pub fn method(name: &str) -> Option<&'static Method> {
    static BY_NAME: LazyLock<HashMap<&str, &Method>> =
        LazyLock::new(|| methods().map(|method| (method.name, method)).collect());
    BY_NAME.get(name).copied()
}
