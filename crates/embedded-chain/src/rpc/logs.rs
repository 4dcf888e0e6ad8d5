//! `eth_getLogs`. A search that is too wide or finds too much fails, and never returns a part.

use alloy_rpc_types_eth::{Filter, FilterBlockOption};
use rpc_api::RpcError;
use rpc_api::params::{check_list_lengths, invalid, list_lengths, parse, server_error};

use super::reader::{Params, Reader, Reply, charge, reply};

const MAX_RESULTS: usize = 10_000;
const MAX_DATA_SIZE: usize = 32 << 20;
/// "Limit exceeded" in EIP-1474.
const LIMIT_EXCEEDED: i32 = -32005;

pub(super) fn search(reader: &Reader<'_>, params: Params<'_>) -> Reply {
    let (filter,) = parse::<(Filter,)>(params)?;
    check_list_lengths(list_lengths(&filter))?;
    let (first, last) = span(reader, filter.block_option)?;
    let (mut found, mut data_size) = (Vec::new(), 0);
    for number in first..=last {
        let header = reader.blockchain.header(number)?;
        if header.logs_bloom.is_zero() || !filter.matches_bloom(header.logs_bloom) {
            continue;
        }
        for placed in reader.transactions(&header)? {
            let logs = (placed.tx.first_log..).zip(&placed.tx.logs);
            for (index, log) in logs.filter(|(_, log)| filter.matches(log)) {
                charge(size_of::<alloy_rpc_types_eth::Log>() + log.data.data.len())?;
                data_size += log.data.data.len();
                found.push(placed.log(log.clone(), index));
            }
        }
        // One block cannot be narrowed, and its gas bounds it.
        if first < last && (found.len() > MAX_RESULTS || data_size > MAX_DATA_SIZE) {
            let message = format!(
                "query returned more than {MAX_RESULTS} results or {} MiB; try blocks {first:#x} \
                 to {:#x}",
                MAX_DATA_SIZE >> 20,
                number.saturating_sub(1).max(first),
            );
            return Err(RpcError::owned(LIMIT_EXCEEDED, message, None::<()>));
        }
    }
    reply(found)
}

/// The first and last block to search.
fn span(reader: &Reader<'_>, blocks: FilterBlockOption) -> Result<(u64, u64), RpcError> {
    let [first, last] = match blocks {
        FilterBlockOption::AtBlockHash(hash) => {
            let unknown = || server_error("unknown block");
            [reader.find(hash.into())?.ok_or_else(unknown)?; 2]
        }
        FilterBlockOption::Range { from_block, to_block } => {
            [from_block, to_block].map(|tag| reader.number(tag.unwrap_or_default()))
        }
    };
    let most = reader.limits.log_blocks;
    if first > last {
        Err(invalid("invalid block range params"))
    } else if last > reader.head.number {
        Err(invalid("block range extends beyond current head block"))
    } else if last - first >= most {
        Err(invalid(format!("exceed maximum block range: {most}")))
    } else {
        Ok((first, last))
    }
}
