//! The part of the `eth_` namespace that involves the pool.

use alloy_primitives::{Address, Bytes, TxHash, U64, U128};
use alloy_rpc_types_eth::{BlockId, Filter};
use jsonrpsee::core::RpcResult;
use jsonrpsee::proc_macros::rpc;
use serde_json::value::RawValue;

use crate::method::{Pin, api};
use crate::types::{RawTransaction, Syncing};

api! {
    /// Sends, reads that look in the pool first, filters and subscriptions. A reply whose shape
    /// differs between chains is left as JSON.
    #[rpc(server, client)]
    pub trait EthApi {
        /// Pools a signed transaction, and returns its hash once that is durable.
        #[row(Wallet, Send)]
        #[method(name = "eth_sendRawTransaction", with_extensions)]
        async fn send_raw_transaction(&self, raw: RawTransaction) -> RpcResult<TxHash>;

        /// Sends, and waits for the receipt (EIP-7966). Ends early if the transaction is replaced
        /// or dropped.
        #[row(Wallet, Send)]
        #[method(name = "eth_sendRawTransactionSync", with_extensions)]
        async fn send_raw_transaction_sync(
            &self,
            raw: RawTransaction,
            timeout_ms: Option<U64>,
        ) -> RpcResult<Box<RawValue>>;

        /// Gives an account's nonce. At `pending`, that is the one after its pending transactions.
        #[row(Wallet, Short, chain(Pin::State(1)))]
        #[method(name = "eth_getTransactionCount", with_extensions)]
        async fn transaction_count(&self, address: Address, block: Option<BlockId>) -> RpcResult<U64>;

        /// Finds a transaction in the pool, or else on the chain.
        #[row(Wallet, Short, read_barrier, chain(Pin::Lookup))]
        #[method(name = "eth_getTransactionByHash", with_extensions)]
        async fn transaction_by_hash(&self, hash: TxHash) -> RpcResult<Box<RawValue>>;

        /// Gives a transaction's bytes. A pooled one comes with its blobs.
        #[row(Wallet, Long, read_barrier, chain(Pin::Lookup))]
        #[method(name = "eth_getRawTransactionByHash", with_extensions)]
        async fn raw_transaction_by_hash(&self, hash: TxHash) -> RpcResult<Option<Bytes>>;

        /// Finds the pooled or remembered transaction of a nonce.
        #[row(Reader, Short, read_barrier)]
        #[method(name = "eth_getTransactionBySenderAndNonce", with_extensions)]
        async fn transaction_by_nonce(&self, address: Address, nonce: U64) -> RpcResult<Box<RawValue>>;

        /// Gives a receipt, once the pool has applied its block.
        #[row(Wallet, Short, chain(Pin::Lookup))]
        #[method(name = "eth_getTransactionReceipt", with_extensions)]
        async fn transaction_receipt(&self, hash: TxHash) -> RpcResult<Box<RawValue>>;

        /// Streams `newPendingTransactions` (whole ones if the option is `true`), `newHeads`, or the
        /// `logs` that match a filter.
        #[row(Wallet, Short, effects, events)]
        #[subscription(
            name = "eth_subscribe" => "eth_subscription",
            unsubscribe = "eth_unsubscribe",
            item = Box<RawValue>,
            with_extensions
        )]
        async fn subscribe_eth(&self, kind: String, option: Option<Box<RawValue>>);

        /// Installs a filter of the transactions that become pending.
        #[row(Reader, Short, effects, events)]
        #[method(name = "eth_newPendingTransactionFilter", with_extensions)]
        fn new_pending_transaction_filter(&self, full: Option<bool>) -> RpcResult<U128>;

        /// Installs a filter of new blocks' hashes.
        #[row(Wallet, Short, effects)]
        #[method(name = "eth_newBlockFilter", with_extensions)]
        fn new_block_filter(&self) -> RpcResult<U128>;

        /// Installs a filter of logs.
        #[row(Wallet, Long, effects)]
        #[method(name = "eth_newFilter", with_extensions)]
        fn new_filter(&self, filter: Filter) -> RpcResult<U128>;

        /// Gives what is new since the last poll, and renews the filter. What does not fit in one
        /// reply comes with the next.
        #[row(Wallet, Short, effects, events)]
        #[method(name = "eth_getFilterChanges", with_extensions)]
        async fn filter_changes(&self, id: String) -> RpcResult<Vec<Box<RawValue>>>;

        /// Gives all the logs that match a filter.
        #[row(Wallet, Long)]
        #[method(name = "eth_getFilterLogs", with_extensions)]
        async fn filter_logs(&self, id: String) -> RpcResult<Vec<Box<RawValue>>>;

        /// Removes a filter, and tells whether it existed.
        #[row(Wallet, Short, effects)]
        #[method(name = "eth_uninstallFilter")]
        fn uninstall_filter(&self, id: String) -> RpcResult<bool>;

        /// Gives an empty list, since the service holds no keys.
        #[row(Wallet, Short)]
        #[method(name = "eth_accounts")]
        fn accounts(&self) -> RpcResult<Vec<Address>>;

        /// Gives the chain's id.
        #[row(Wallet, Short)]
        #[method(name = "eth_chainId")]
        fn chain_id(&self) -> RpcResult<U64>;

        /// Gives the newest block that the pool has applied.
        #[row(Wallet, Short)]
        #[method(name = "eth_blockNumber")]
        fn block_number(&self) -> RpcResult<U64>;

        /// Tells how far a catch-up has come.
        #[row(Wallet, Short)]
        #[method(name = "eth_syncing")]
        fn syncing(&self) -> RpcResult<Syncing>;
    }
}
