//! The `eth_` methods that involve the pool.

use std::sync::Arc;

use alloy_eips::{BlockId, BlockNumberOrTag};
use alloy_primitives::{Address, Bytes, TxHash, U64, U128};
use alloy_rpc_types_eth::Filter;
use async_trait::async_trait;
use jsonrpsee::core::RpcResult;
use jsonrpsee::{Extensions, PendingSubscriptionSink};
use pool_core::Key;
use pool_service::Service;
use rpc_api::types::{RawTransaction, SyncProgress, Syncing};
use rpc_api::{EthApiServer, params};
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use super::pooled;
use super::send::SyncSends;
use crate::call::Call;
use crate::config::Limits;
use crate::watch::{Topic, Watchers, no_such_subscription};
use crate::{chain, error};

type Raw = Box<RawValue>;

pub(crate) struct Eth {
    service: Arc<Service>,
    watchers: Arc<Watchers>,
    sync_sends: SyncSends,
}

impl Eth {
    pub(crate) fn new(service: Arc<Service>, watchers: Arc<Watchers>, limits: &Limits) -> Self {
        Self { sync_sends: SyncSends::new(service.clone(), limits), service, watchers }
    }
}

#[async_trait]
impl EthApiServer for Eth {
    async fn send_raw_transaction(
        &self,
        ext: &Extensions,
        raw: RawTransaction,
    ) -> RpcResult<TxHash> {
        let makes_local = Call::of(ext).caller.makes_local();
        self.service.send(raw.0, makes_local).await.map_err(error::rejected)
    }

    async fn send_raw_transaction_sync(
        &self,
        ext: &Extensions,
        raw: RawTransaction,
        timeout_ms: Option<U64>,
    ) -> RpcResult<Raw> {
        let call = Call::of(ext);
        Ok(call.answer_with(self.sync_sends.send(call, raw.0, timeout_ms).await?))
    }

    async fn transaction_count(
        &self,
        ext: &Extensions,
        address: Address,
        block: Option<BlockId>,
    ) -> RpcResult<U64> {
        let service = &self.service;
        let nonce = match block.unwrap_or_default() {
            BlockId::Number(BlockNumberOrTag::Pending) => {
                pooled::pending_nonce(service, address).await
            }
            BlockId::Number(BlockNumberOrTag::Latest) => {
                service.chain_nonce(address).await.map_err(error::unreadable)
            }
            block => {
                let call = Call::of(ext);
                let nonce = chain::ask(service, call, "eth_getTransactionCount", (address, block));
                return Ok(call.answer_with(Box::pin(nonce).await?));
            }
        };
        nonce.map(U64::from)
    }

    async fn transaction_by_hash(&self, ext: &Extensions, hash: TxHash) -> RpcResult<Raw> {
        let call = Call::of(ext);
        Ok(call.answer_with(pooled::transaction(&self.service, call, hash).await?))
    }

    async fn raw_transaction_by_hash(
        &self,
        ext: &Extensions,
        hash: TxHash,
    ) -> RpcResult<Option<Bytes>> {
        let call = Call::of(ext);
        Ok(call.answer_with(pooled::raw_transaction(&self.service, call, hash).await?))
    }

    async fn transaction_by_nonce(
        &self,
        ext: &Extensions,
        address: Address,
        nonce: U64,
    ) -> RpcResult<Raw> {
        match self.service.hash_at(Key::new(address, nonce.to())) {
            Some(hash) => self.transaction_by_hash(ext, hash).await,
            None => Ok(RawValue::NULL.to_owned()),
        }
    }

    async fn transaction_receipt(&self, ext: &Extensions, hash: TxHash) -> RpcResult<Raw> {
        let call = Call::of(ext);
        Ok(call.answer_with(pooled::receipt(&self.service, call, hash).await?))
    }

    async fn subscribe_eth(
        &self,
        pending: PendingSubscriptionSink,
        ext: &Extensions,
        kind: String,
        option: Option<Raw>,
    ) {
        let topic = match &*kind {
            "newPendingTransactions" => parse_option(option).map(|full| Topic::Pending { full }),
            "newHeads" => Ok(Topic::Headers),
            "logs" => parse_option(option).and_then(Topic::logs),
            _ => Err(no_such_subscription(&kind, "eth")),
        };
        self.watchers.subscribe(pending, Call::of(ext), topic).await;
    }

    fn new_pending_transaction_filter(
        &self,
        ext: &Extensions,
        full: Option<bool>,
    ) -> RpcResult<U128> {
        self.watchers.install_filter(Call::of(ext), Topic::Pending { full: full == Some(true) })
    }

    fn new_block_filter(&self, ext: &Extensions) -> RpcResult<U128> {
        self.watchers.install_filter(Call::of(ext), Topic::BlockHashes)
    }

    fn new_filter(&self, ext: &Extensions, filter: Filter) -> RpcResult<U128> {
        self.watchers.install_filter(Call::of(ext), Topic::logs(filter)?)
    }

    async fn filter_changes(&self, ext: &Extensions, id: String) -> RpcResult<Vec<Raw>> {
        let call = Call::of(ext);
        Ok(call.answer_with(self.watchers.poll_filter(call, &id).await?))
    }

    async fn filter_logs(&self, ext: &Extensions, id: String) -> RpcResult<Vec<Raw>> {
        let (call, filter) = (Call::of(ext), self.watchers.log_filter(&id)?);
        let entries: usize = params::list_lengths(&filter).sum();
        // As text, and parsed again.
        let _charge = call.caller.reserve(call.class, entries * 256)?;
        Ok(call.answer_with(chain::ask(&self.service, call, "eth_getLogs", [&*filter]).await?))
    }

    fn uninstall_filter(&self, id: String) -> RpcResult<bool> {
        Ok(self.watchers.uninstall_filter(&id))
    }

    fn accounts(&self) -> RpcResult<Vec<Address>> {
        Ok(Vec::new())
    }

    fn chain_id(&self) -> RpcResult<U64> {
        Ok(U64::from(self.service.head().rules.chain_id))
    }

    fn block_number(&self) -> RpcResult<U64> {
        Ok(U64::from(self.service.head().number))
    }

    fn syncing(&self) -> RpcResult<Syncing> {
        let Some(progress) = self.service.catching_up() else { return Ok(Syncing::No(false)) };
        Ok(Syncing::Yes(SyncProgress {
            starting_block: U64::from(progress.starting),
            current_block: U64::from(self.service.head().number),
            highest_block: U64::from(progress.highest),
        }))
    }
}

/// The argument after a subscription's name, whose type depends on that name.
fn parse_option<T: DeserializeOwned + Default>(option: Option<Raw>) -> RpcResult<T> {
    option.map_or_else(|| Ok(T::default()), |json| params::argument(json.get(), 1))
}
