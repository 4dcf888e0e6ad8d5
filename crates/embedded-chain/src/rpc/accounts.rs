//! An account's balance, nonce, code and storage.

use alloy_primitives::{B256, U64, U256};
use rpc_api::params::parse;

use super::reader::{Params, Reader, Reply, reply};

pub(super) fn balance(reader: &Reader<'_>, params: Params<'_>) -> Reply {
    let (address, block) = parse(params)?;
    reply(reader.version(block)?.state.balance(address))
}

pub(super) fn nonce(reader: &Reader<'_>, params: Params<'_>) -> Reply {
    let (address, block) = parse(params)?;
    reply(U64::from(reader.version(block)?.state.nonce(address)))
}

pub(super) fn code(reader: &Reader<'_>, params: Params<'_>) -> Reply {
    let (address, block) = parse(params)?;
    let code = reader.version(block)?.state.account(address).map(|a| a.code.original_bytes());
    reply(code.unwrap_or_default())
}

pub(super) fn storage(reader: &Reader<'_>, params: Params<'_>) -> Reply {
    let (address, slot, block) = parse::<(_, U256, _)>(params)?;
    reply(B256::from(reader.version(block)?.state.slot(address, slot.into())))
}
