//! The `txpool_` namespace.

use alloy_primitives::{Address, TxHash, U64};
use alloy_rpc_types_eth::Transaction;
use jsonrpsee::core::RpcResult;
use jsonrpsee::proc_macros::rpc;

use crate::method::api;
use crate::types::{
    AccountStatus, BestOptions, ByNonce, BySender, Counts, Event, EventFilter, EventPage,
    EventQuery, Health, Overview, Page, Query, Sections, SendRequest, StuckPage, StuckQuery,
    TxStatus,
};

api! {
    /// Reads of the pool: geth's four, and those that explain and search it.
    #[rpc(server, client)]
    pub trait TxpoolApi {
        /// Counts the pool.
        #[row(Wallet, Short)]
        #[method(name = "txpool_status")]
        fn status(&self) -> RpcResult<Counts>;

        /// Lists the pool.
        #[row(Reader, Long)]
        #[method(name = "txpool_content", with_extensions)]
        async fn content(&self) -> RpcResult<Sections<BySender<Transaction>>>;

        /// Lists one sender's transactions.
        #[row(Reader, Long, read_barrier)]
        #[method(name = "txpool_contentFrom", with_extensions)]
        async fn content_from(&self, address: Address) -> RpcResult<Sections<ByNonce<Transaction>>>;

        /// Lists the pool with one line for each transaction.
        #[row(Reader, Long)]
        #[method(name = "txpool_inspect", with_extensions)]
        async fn inspect(&self) -> RpcResult<Sections<BySender<String>>>;

        /// Tells where a transaction stands, or what became of it.
        #[row(Wallet, Short, read_barrier)]
        #[method(name = "txpool_transactionStatus", with_extensions)]
        async fn transaction_status(&self, hash: TxHash) -> RpcResult<Option<TxStatus>>;

        /// Sends a transaction with a reference, with bumps to hold back, or only to a free nonce.
        #[row(Wallet, Send)]
        #[method(name = "txpool_send", with_extensions)]
        async fn send(&self, request: SendRequest) -> RpcResult<TxHash>;

        /// Tells the status of a named payment: that of its winner, or else of its newest version.
        #[row(Wallet, Short, read_barrier)]
        #[method(name = "txpool_referenceStatus", with_extensions)]
        async fn reference_status(&self, address: Address, reference: String) -> RpcResult<Option<TxStatus>>;

        /// Tells what keeps an account's transactions out of the next block.
        #[row(Reader, Short, read_barrier)]
        #[method(name = "txpool_accountStatus")]
        async fn account_status(&self, address: Address) -> RpcResult<AccountStatus>;

        /// Lists the transactions that hold or held a nonce, newest first.
        #[row(Reader, Short, read_barrier)]
        #[method(name = "txpool_nonceStatus")]
        async fn nonce_status(&self, address: Address, nonce: U64) -> RpcResult<Vec<TxStatus>>;

        /// Lists a page of the stuck accounts, oldest first.
        #[row(Reader, Long)]
        #[method(name = "txpool_stuck", with_extensions)]
        async fn stuck(&self, query: Option<StuckQuery>) -> RpcResult<StuckPage>;

        /// Gives the pool's recent sizes and events, its fee caps, and how many accounts are stuck.
        #[row(Reader, Long, events)]
        #[method(name = "txpool_overview")]
        async fn overview(&self) -> RpcResult<Overview>;

        /// Lists a page of the pool, by sender and nonce. What stays pooled appears exactly once.
        #[row(Reader, Long)]
        #[method(name = "txpool_query", with_extensions)]
        async fn query(&self, query: Option<Query>) -> RpcResult<Page>;

        /// Lists the minable transactions by effective tip, with each sender's nonces in order.
        #[row(Reader, Long)]
        #[method(name = "txpool_best", with_extensions)]
        async fn best(&self, options: Option<BestOptions>) -> RpcResult<Vec<Transaction>>;

        /// Tells whether the service is ready, with its head, its size and its upstreams.
        #[row(Reader, Short)]
        #[method(name = "txpool_health")]
        fn health(&self) -> RpcResult<Health>;

        /// Lists a page of the stored events, oldest first. It can wait for the next.
        #[row(Reader, Long, events)]
        #[method(name = "txpool_events", with_extensions)]
        async fn events(&self, query: Option<EventQuery>) -> RpcResult<EventPage>;

        /// Streams each change of a transaction's state. The only `kind` is `events`.
        #[row(Reader, Short, effects, events)]
        #[subscription(
            name = "txpool_subscribe" => "txpool_subscription",
            unsubscribe = "txpool_unsubscribe",
            item = Event,
            with_extensions
        )]
        async fn subscribe_txpool(&self, kind: String, filter: Option<EventFilter>);
    }
}
