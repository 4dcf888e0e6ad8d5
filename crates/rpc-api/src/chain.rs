//! The reads that the chain answers. Their arguments and replies pass through unparsed, since they
//! differ between chains, so each is only a row of the table. None signs, mines, traces or administers.

use crate::method::Cost::{Block, Long, Short};
use crate::method::{Method, Pin};
use crate::role::Role::Wallet;

pub(crate) const METHODS: &[Method] = &[
    Method::new("eth_baseFee", Wallet, Short).chain(Pin::Plain),
    Method::new("eth_blobBaseFee", Wallet, Short).chain(Pin::Plain),
    Method::new("eth_call", Wallet, Long).chain(Pin::State(1)),
    Method::new("eth_config", Wallet, Short).chain(Pin::Plain).upstream_only(),
    Method::new("eth_createAccessList", Wallet, Long).chain(Pin::StateByNumber(1)).upstream_only(),
    Method::new("eth_estimateGas", Wallet, Short).chain(Pin::StateByNumber(1)),
    Method::new("eth_feeHistory", Wallet, Short).chain(Pin::FeeHistory),
    Method::new("eth_gasPrice", Wallet, Short).chain(Pin::Plain),
    Method::new("eth_getBalance", Wallet, Short).chain(Pin::State(1)),
    Method::new("eth_getBlockByHash", Wallet, Block).chain(Pin::Lookup),
    Method::new("eth_getBlockByNumber", Wallet, Block).chain(Pin::Block),
    Method::new("eth_getBlockReceipts", Wallet, Long).chain(Pin::Block),
    Method::new("eth_getBlockTransactionCountByHash", Wallet, Short).chain(Pin::Lookup),
    Method::new("eth_getBlockTransactionCountByNumber", Wallet, Short).chain(Pin::Block),
    Method::new("eth_getCode", Wallet, Short).chain(Pin::State(1)),
    Method::new("eth_getHeaderByHash", Wallet, Short).chain(Pin::Lookup),
    Method::new("eth_getHeaderByNumber", Wallet, Short).chain(Pin::Block),
    Method::new("eth_getLogs", Wallet, Long).chain(Pin::Logs),
    Method::new("eth_getProof", Wallet, Long).chain(Pin::State(2)).upstream_only(),
    Method::new("eth_getStorageAt", Wallet, Short).chain(Pin::State(2)),
    Method::new("eth_getTransactionByBlockHashAndIndex", Wallet, Long).chain(Pin::Lookup),
    Method::new("eth_getTransactionByBlockNumberAndIndex", Wallet, Long).chain(Pin::Block),
    Method::new("eth_getUncleCountByBlockHash", Wallet, Short).chain(Pin::Lookup).upstream_only(),
    Method::new("eth_getUncleCountByBlockNumber", Wallet, Short).chain(Pin::Block).upstream_only(),
    Method::new("eth_maxPriorityFeePerGas", Wallet, Short).chain(Pin::Plain),
    Method::new("eth_simulateV1", Wallet, Long).chain(Pin::State(1)).upstream_only(),
];
