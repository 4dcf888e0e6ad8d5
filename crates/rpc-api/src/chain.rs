//! The reads that the chain answers. Their arguments and replies pass through unparsed, since they
//! differ between chains, so each is only a row of the table. None signs, mines, traces or administers.

use crate::method::Cost::{Block, Long, Short};
use crate::method::{Method, Pin};

pub(crate) const METHODS: &[Method] = &[
    Method::new("eth_baseFee", Short).chain(Pin::Plain),
    Method::new("eth_blobBaseFee", Short).chain(Pin::Plain),
    Method::new("eth_call", Long).chain(Pin::State(1)),
    Method::new("eth_config", Short).chain(Pin::Plain).upstream_only(),
    Method::new("eth_createAccessList", Long).chain(Pin::StateByNumber(1)).upstream_only(),
    Method::new("eth_estimateGas", Short).chain(Pin::StateByNumber(1)),
    Method::new("eth_feeHistory", Short).chain(Pin::FeeHistory),
    Method::new("eth_gasPrice", Short).chain(Pin::Plain),
    Method::new("eth_getBalance", Short).chain(Pin::State(1)),
    Method::new("eth_getBlockByHash", Block).chain(Pin::Lookup),
    Method::new("eth_getBlockByNumber", Block).chain(Pin::Block),
    Method::new("eth_getBlockReceipts", Long).chain(Pin::Block),
    Method::new("eth_getBlockTransactionCountByHash", Short).chain(Pin::Lookup),
    Method::new("eth_getBlockTransactionCountByNumber", Short).chain(Pin::Block),
    Method::new("eth_getCode", Short).chain(Pin::State(1)),
    Method::new("eth_getHeaderByHash", Short).chain(Pin::Lookup),
    Method::new("eth_getHeaderByNumber", Short).chain(Pin::Block),
    Method::new("eth_getLogs", Long).chain(Pin::Logs),
    Method::new("eth_getProof", Long).chain(Pin::State(2)).upstream_only(),
    Method::new("eth_getStorageAt", Short).chain(Pin::State(2)),
    Method::new("eth_getTransactionByBlockHashAndIndex", Long).chain(Pin::Lookup),
    Method::new("eth_getTransactionByBlockNumberAndIndex", Long).chain(Pin::Block),
    Method::new("eth_getUncleCountByBlockHash", Short).chain(Pin::Lookup).upstream_only(),
    Method::new("eth_getUncleCountByBlockNumber", Short).chain(Pin::Block).upstream_only(),
    Method::new("eth_maxPriorityFeePerGas", Short).chain(Pin::Plain),
    Method::new("eth_simulateV1", Long).chain(Pin::State(1)).upstream_only(),
];
