//! The `txpool_` methods.

use std::sync::Arc;

use alloy_primitives::{Address, TxHash, U64};
use alloy_rpc_types_eth::Transaction;
use async_trait::async_trait;
use jsonrpsee::core::RpcResult;
use jsonrpsee::{Extensions, PendingSubscriptionSink};
use pool_core::Key;
use pool_core::Reference;
use pool_service::Service;
use rpc_api::TxpoolApiServer;
use rpc_api::types::{
    AccountStatus, BestOptions, ByNonce, BySender, Counts, EventFilter, EventPage, EventQuery,
    Health, Overview, Page, Query, Sections, SendRequest, StuckPage, StuckQuery, TxStatus,
};

use super::listings::Listings;
use super::payments;
use super::survey;
use crate::call::Call;
use crate::config::Limits;
use crate::render::Style;
use crate::watch::{Topic, Watchers, no_such_subscription};
use crate::{describe, error, redact};

pub(crate) struct Txpool {
    service: Arc<Service>,
    watchers: Arc<Watchers>,
    listings: Listings,
}

impl Txpool {
    pub(crate) fn new(service: Arc<Service>, watchers: Arc<Watchers>, limits: &Limits) -> Self {
        Self { listings: Listings::new(service.clone(), limits), service, watchers }
    }

    async fn list<T: Default>(&self, ext: &Extensions, style: Style) -> RpcResult<T> {
        let call = Call::of(ext);
        Ok(call.answer_with(self.listings.list(call, style).await?))
    }
}

#[async_trait]
impl TxpoolApiServer for Txpool {
    fn status(&self) -> RpcResult<Counts> {
        let (pending, queued) = self.service.counts();
        Ok(Counts { pending: U64::from(pending), queued: U64::from(queued) })
    }

    async fn content(&self, ext: &Extensions) -> RpcResult<Sections<BySender<Transaction>>> {
        self.list(ext, Style::Content).await
    }

    async fn content_from(
        &self,
        ext: &Extensions,
        address: Address,
    ) -> RpcResult<Sections<ByNonce<Transaction>>> {
        self.list(ext, Style::ContentFrom(address)).await
    }

    async fn inspect(&self, ext: &Extensions) -> RpcResult<Sections<BySender<String>>> {
        self.list(ext, Style::Inspect).await
    }

    async fn transaction_status(
        &self,
        ext: &Extensions,
        hash: TxHash,
    ) -> RpcResult<Option<TxStatus>> {
        let status = self.service.explain_transaction(&hash).await;
        let status = status.map(|it| describe::transaction(hash, it));
        Ok(status.map(|it| redact::status(&self.service, &Call::of(ext).caller, it)))
    }

    async fn send(&self, ext: &Extensions, request: SendRequest) -> RpcResult<TxHash> {
        let caller = &Call::of(ext).caller;
        let (raw, terms) = payments::terms_of(caller, request)?;
        let sends = self.service.check(vec![raw]).await.making_local(caller.makes_local());
        self.service.send_with(sends, terms).await.map_err(error::rejected)
    }

    async fn reference_status(
        &self,
        ext: &Extensions,
        sender: Address,
        text: String,
    ) -> RpcResult<Option<TxStatus>> {
        payments::check_reference(&text)?;
        let reference = Reference { sender, owner: payments::owner(&Call::of(ext).caller)?, text };
        match self.service.version_of(&reference).await.map_err(error::unreadable)? {
            Some(hash) => self.transaction_status(ext, hash).await,
            None => Ok(None),
        }
    }

    async fn account_status(&self, address: Address) -> RpcResult<AccountStatus> {
        let status = self.service.account_status(address).await.map_err(error::unreadable)?;
        Ok(describe::account(address, status))
    }

    async fn nonce_status(&self, address: Address, nonce: U64) -> RpcResult<Vec<TxStatus>> {
        let versions = self.service.versions(Key::new(address, nonce.to())).into_iter();
        let status =
            |hash| Some(describe::transaction(hash, self.service.transaction_status(&hash)?));
        Ok(versions.filter_map(status).collect())
    }

    async fn stuck(&self, ext: &Extensions, query: Option<StuckQuery>) -> RpcResult<StuckPage> {
        let call = Call::of(ext);
        Ok(call.answer_with(survey::stuck(&self.service, call, query.unwrap_or_default()).await?))
    }

    async fn overview(&self) -> RpcResult<Overview> {
        Ok(survey::overview(&self.service).await)
    }

    async fn query(&self, ext: &Extensions, query: Option<Query>) -> RpcResult<Page> {
        let call = Call::of(ext);
        Ok(call.answer_with(self.listings.query(call, query.unwrap_or_default()).await?))
    }

    async fn best(
        &self,
        ext: &Extensions,
        options: Option<BestOptions>,
    ) -> RpcResult<Vec<Transaction>> {
        let call = Call::of(ext);
        Ok(call.answer_with(self.listings.best(call, options.unwrap_or_default()).await?))
    }

    fn health(&self) -> RpcResult<Health> {
        Ok(describe::health(&self.service))
    }

    async fn events(&self, ext: &Extensions, query: Option<EventQuery>) -> RpcResult<EventPage> {
        let call = Call::of(ext);
        Ok(call.answer_with(self.watchers.page(call, query.unwrap_or_default()).await?))
    }

    async fn subscribe_txpool(
        &self,
        pending: PendingSubscriptionSink,
        ext: &Extensions,
        kind: String,
        filter: Option<EventFilter>,
    ) {
        let topic = match &*kind {
            "events" => Topic::events(filter.unwrap_or_default()),
            _ => Err(no_such_subscription(&kind, "txpool")),
        };
        self.watchers.subscribe(pending, Call::of(ext), topic).await;
    }
}
