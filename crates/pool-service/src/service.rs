//! The running pool as its clients see it: sends, reads and an operator's orders.

use std::io;
use std::sync::Arc;

use alloy_eips::BlockNumHash;
use alloy_primitives::map::AddressSet;
use alloy_primitives::{Address, TxHash};
use pool_core::{Best, Head, Key, Page, Query, Reason, Reference, Snapshot, State, Totals, Tx};
use state_adapter::{ChainSource, Progress, SourceError};

use crate::admin::{self, Removals};
use crate::admission::SendResult;
use crate::context::Context;
use crate::cursor::{Cursor, CursorError};
use crate::deliveries::Delivery;
use crate::error::ClusterDown;
use crate::events::Events;
use crate::exported::{Exported, Version};
use crate::feed::{FeedReader, Outlet};
use crate::journal::JournalDown;
use crate::payments::request::{self, SendTerms};
use crate::payments::rules::label_of;
use crate::payments::transfer::{self, ExportCursor};
use crate::readers;
use crate::recent::Recent;
use crate::sends::Sends;
use crate::shared::Shared;
use crate::status::{self, AccountStatus, TxStatus};
use crate::stuck::{self, StuckPage};
use crate::survey::{self, Seniority, Survey};
use crate::telemetry;

/// How many transactions of a page are gathered while the pool is held once.
const PAGE_SLICE: usize = 256;
/// A page ends after this many slices that its filters left short.
const MAX_SHORT_SLICES: usize = 20;
/// Of a nonce with more versions than this, the newest are listed.
const MAX_VERSIONS: usize = 64;

/// Why the service should not be given traffic.
#[derive(Clone, Debug, thiserror::Error)]
pub enum NotReady {
    #[error(transparent)]
    Journal(#[from] JournalDown),
    #[error(transparent)]
    Cluster(#[from] ClusterDown),
    #[error("{0}")]
    Chain(String),
    #[error("no upstream is answering")]
    NoUpstream,
    #[error("catching up with the chain")]
    CatchingUp,
}

/// A running transaction pool.
pub struct Service {
    context: Arc<Context>,
    survey: Arc<Shared<Survey>>,
}

impl Service {
    pub(crate) fn new(context: Arc<Context>) -> Self {
        Self { context, survey: Arc::new(Shared::new()) }
    }

    /// Takes one raw transaction from a client, and returns its hash once a sync covers it.
    /// With `makes_local`, the sender is local even under `--txpool.nolocals`.
    pub async fn send(&self, raw: Vec<u8>, makes_local: bool) -> SendResult {
        self.check(vec![raw]).await.making_local(makes_local).send_one().await
    }

    /// Does all the work on a client's raw transactions that needs neither an account nor the lock.
    pub async fn check(&self, raws: Vec<Vec<u8>>) -> Sends<'_> {
        Sends::check(&self.context, raws).await
    }

    /// Admits the one transaction of `sends` on `terms`. A repeat of a payment gives its first hash.
    pub async fn send_with(&self, sends: Sends<'_>, terms: SendTerms) -> SendResult {
        request::send(&self.context, sends, terms).await
    }

    /// Admits the next transactions of `sends`, one for each of `terms`. `None` stands for a plain send.
    pub async fn admit_with(&self, sends: &mut Sends<'_>, terms: Vec<Option<SendTerms>>) {
        request::admit(&self.context, sends, terms).await;
    }

    /// The version of a named payment that won its nonce, or else the newest.
    pub async fn version_of(&self, reference: &Reference) -> Result<Option<TxHash>, SourceError> {
        request::shown_version(&self.context, reference).await
    }

    /// The reference of a transaction that is pooled or remembered.
    pub fn reference_of(&self, hash: &TxHash) -> Option<Reference> {
        self.context.read(|state| Some(label_of(&state.pool, hash)?.pays()?.reference.clone()))
    }

    /// Whether `hash` is that of a bump that has not been released.
    pub fn is_held_back(&self, hash: &TxHash) -> bool {
        self.context.read(|state| state.pool.bumps().holds(hash))
    }

    /// One page of the locals, with their bumps and references, and the cursor of the next.
    pub async fn export(
        &self,
        cursor: Option<ExportCursor>,
    ) -> io::Result<(Vec<Exported>, Option<ExportCursor>)> {
        transfer::export(&self.context, cursor.unwrap_or(ExportCursor::Pooled(None))).await
    }

    /// Sends an exported transaction. Its reference is kept even if its nonce has been used since.
    /// `None` if its bytes were known before, and so have not gained its terms.
    pub async fn import_send(
        &self,
        raw: Vec<u8>,
        terms: SendTerms,
        makes_local: bool,
    ) -> Result<Option<TxHash>, crate::Rejected> {
        transfer::import_send(&self.context, raw, terms, makes_local).await
    }

    /// Remembers an exported version of a named payment.
    pub async fn import_version(&self, version: Version) -> SendResult {
        transfer::import_version(&self.context, version).await
    }

    /// How many transactions are pending, and how many queued. It takes no lock.
    pub fn counts(&self) -> (u64, u64) {
        self.context.counts()
    }

    /// The newest block that the pool has applied.
    pub fn head(&self) -> Head {
        self.context.head()
    }

    /// How far a catch-up has come, if one is under way.
    pub fn catching_up(&self) -> Option<Progress> {
        self.context.following().catching_up
    }

    pub fn events(&self) -> &Arc<Events> {
        self.context.events()
    }

    /// A reader of the stored events `after` a cursor, or else from the oldest that is kept.
    pub fn feed(&self, after: Option<Cursor>) -> Result<FeedReader, CursorError> {
        FeedReader::new(self.context.clone(), after)
    }

    /// The feed as a webhook takes it. Make one at a time.
    pub fn outlet(&self) -> Outlet {
        Outlet::new(self.context.clone())
    }

    pub fn source(&self) -> &dyn ChainSource {
        &**self.context.source()
    }

    pub fn totals(&self) -> Totals {
        self.context.read(|state| state.pool.pool().totals())
    }

    pub fn snapshot(&self) -> Snapshot {
        self.context.read(|state| state.pool.pool().snapshot())
    }

    pub fn best(&self) -> Best {
        self.context.read(|state| state.pool.pool().best())
    }

    /// The best transactions for a block, once a sync covers them: mining publishes them.
    pub async fn best_durable(&self) -> Best {
        self.context.write_durably(|state| state.pool.pool().best()).await
    }

    /// One page of the transactions that match `query`. The pool is held for a slice at a time.
    pub fn page(&self, query: &Query) -> Page {
        let (mut slice, mut page) = (query.clone(), Page::default());
        let mut short_slices = 0;
        loop {
            slice.limit = PAGE_SLICE.min(query.limit - page.transactions.len());
            let Page { transactions, next } =
                self.context.read(|state| state.pool.pool().page(&slice));
            short_slices += usize::from(transactions.len() < slice.limit);
            page.transactions.extend(transactions);
            (page.next, slice.after) = (next, next);
            if next.is_none()
                || page.transactions.len() >= query.limit
                || short_slices == MAX_SHORT_SLICES
            {
                return page;
            }
        }
    }

    /// The pooled transaction of this hash.
    pub fn pooled(&self, hash: &TxHash) -> Option<Arc<Tx>> {
        self.context.read(|state| state.pool.pool().by_hash(hash).cloned())
    }

    /// `tx` as it travels between nodes: with its sidecar, if it came with one.
    pub async fn network_form(&self, tx: &Arc<Tx>) -> io::Result<Vec<u8>> {
        self.context.network_form(tx).await
    }

    /// The hash of the transaction that holds `key`, or else of the one remembered to have used it.
    pub fn hash_at(&self, key: Key) -> Option<TxHash> {
        self.context.read(|state| {
            let mined = || state.pool.history().at(key).find(|it| it.is_mined()).map(|it| it.hash);
            state.pool.pool().get(key).map(|(saved, _)| saved.tx.hash()).or_else(mined)
        })
    }

    /// Whether `hash` waits for the nodes' first answers, and so must show in no read.
    pub fn is_reserved(&self, hash: &TxHash) -> bool {
        self.context.read(|state| state.reservations.has_hash(hash))
    }

    /// Whether a block that the pool once applied has since left the chain.
    pub fn was_reorged(&self, block: BlockNumHash) -> bool {
        block.number > self.head().number || self.source().was_reorged(block)
    }

    /// The nonce that the chain expects next of `address`.
    pub async fn chain_nonce(&self, address: Address) -> Result<u64, SourceError> {
        status::chain_nonce(&self.context, address).await
    }

    /// The nonce that `address` should give its next transaction.
    pub async fn pending_nonce(&self, address: Address) -> Result<u64, SourceError> {
        status::pending_nonce(&self.context, address).await
    }

    /// What the pool itself knows of a transaction. `None` if it was never pooled, or is forgotten.
    pub fn transaction_status(&self, hash: &TxHash) -> Option<TxStatus> {
        status::of_transaction(&self.context, hash, 0)
    }

    /// Like [`Self::transaction_status`], but it asks the nodes before it reports a gap.
    pub async fn explain_transaction(&self, hash: &TxHash) -> Option<TxStatus> {
        let status = self.transaction_status(hash)?;
        if status.reason != Some(Reason::NonceGap) {
            return Some(status);
        }
        let held_below = status::held_by_nodes(&self.context, status.key.sender).await;
        status::of_transaction(&self.context, hash, held_below)
    }

    pub async fn account_status(&self, address: Address) -> Result<AccountStatus, SourceError> {
        status::of_account(&self.context, address).await
    }

    /// What the pool itself knows of an account that has something pooled.
    #[cfg(test)]
    pub(crate) fn sender_status(&self, address: Address) -> Option<AccountStatus> {
        status::of_sender(&self.context, address, 0, 0, 1)
    }

    /// Where a pooled transaction stands, and what it lacks itself. It looks at no other nonce.
    pub fn standing(&self, tx: &Tx) -> Option<(State, Option<Reason>)> {
        self.context.read(|state| {
            let pool = state.pool.pool();
            let (_, state) = pool.get(tx.key()).filter(|(it, _)| it.tx.hash() == tx.hash())?;
            Some((state, state.reason().or(pool.head().fees.unmet_by(tx))))
        })
    }

    /// The transactions that hold or held `key`, newest first.
    pub fn versions(&self, key: Key) -> Vec<TxHash> {
        self.context.read(|state| state.pool.versions(key).rev().take(MAX_VERSIONS).collect())
    }

    /// What a walk over the pool tells. Of a large pool it may be a few seconds old.
    pub async fn survey(&self) -> Arc<Survey> {
        let (context, shared) = (self.context.clone(), self.survey.clone());
        readers::run(move || shared.get(|| survey::walk(&context))).await
    }

    /// Up to `limit` of the stuck accounts that are younger than `after`.
    pub async fn stuck(&self, after: Option<Seniority>, limit: usize) -> StuckPage {
        stuck::page(&self.context, self.survey().await, after, limit).await
    }

    pub fn recent(&self) -> &Recent {
        self.context.recent()
    }

    /// An upstream's refusal of a pooled transaction that none has accepted.
    pub fn refusal_of(&self, hash: &TxHash) -> Option<Delivery> {
        let obstacle = self.context.read(|state| state.pool.deliveries().obstacle(hash).cloned());
        obstacle.filter(|delivery| delivery.outcome.refusal().is_some())
    }

    /// Removes a transaction for good. It can still be mined if it was relayed.
    pub async fn remove(&self, hash: TxHash) -> Removals {
        admin::remove(&self.context, hash).await
    }

    /// Removes all of a sender's transactions for good.
    pub async fn remove_sender(&self, sender: Address) -> Removals {
        admin::remove_sender(&self.context, sender).await
    }

    /// Sets the lowest tip of a remote until the next start, and drops the remotes under it.
    pub async fn set_price_limit(&self, limit: u128) -> Removals {
        admin::change(&self.context, |pool, now| pool.set_price_limit(limit, now)).await
    }

    /// Sets the senders that are local however they come, until the next start.
    pub async fn set_locals(&self, locals: AddressSet) -> Removals {
        admin::change(&self.context, |pool, now| pool.set_locals(locals, now)).await
    }

    /// Whether it follows a live chain, can write its journal, and is in step with its cluster.
    pub fn readiness(&self) -> Result<(), NotReady> {
        self.context.journal().health()?;
        self.context.cluster().map_or(Ok(()), |cluster| cluster.health())?;
        self.source().health().map_err(NotReady::Chain)?;
        let following = self.context.following();
        if !following.is_heard {
            return Err(NotReady::NoUpstream);
        }
        following.catching_up.map_or(Ok(()), |_| Err(NotReady::CatchingUp))
    }

    /// Sets the gauges, for a scrape. Other tasks are moved off the thread while it walks the pool.
    pub fn measure(&self) {
        let survey =
            tokio::task::block_in_place(|| self.survey.get(|| survey::walk(&self.context)));
        telemetry::measure(&self.context, &survey, self.readiness().is_ok());
    }

    /// Waits until the pool has applied block `number`, and is synced with the chain.
    pub async fn wait_for_block(&self, number: u64) {
        self.context.wait_until(|now| now.is_synced() && now.head.number >= number).await;
    }

    /// Waits until a sync covers every change so far, and its events are published.
    pub async fn flush(&self) {
        self.context.write_durably(|_| ()).await;
    }

    /// In a cluster, waits until reads show all that any replica has acknowledged.
    pub async fn catch_up_with_cluster(&self) -> Result<(), ClusterDown> {
        self.context.read_barrier().await
    }

    /// Waits until the events of every acknowledged send can be read. A send that the nodes accept is
    /// acknowledged a moment before that.
    pub async fn catch_up_with_sends(&self) {
        self.context.publish_owed_events().await;
    }
}
