//! Starting a service from its journal, and stopping it so that nothing is left half done.

use std::sync::Arc;

use alloy_eips::BlockNumHash;
use futures_util::{StreamExt, stream};
use itertools::Itertools;
use state_adapter::{ChainSource, ChainUpdate, SourceError, Updates};
use storage::DiskError;
use tokio::sync::oneshot;
use tokio::task::JoinSet;

use crate::blobs::BlobStore;
use crate::cluster::Cluster;
use crate::config::Config;
use crate::context::Context;
use crate::error::Failure;
use crate::events::Event;
use crate::history::Class;
use crate::journal::{FeedLog, Journal, LogSize, Position, Store, Write};
use crate::replica::Replica;
use crate::service::Service;
use crate::state::State;
use crate::tasks::compaction::Compactor;
use crate::tasks::{answers, follow, payments, refresh, upkeep};
use crate::{relay, sends, telemetry};

const SAVED_PER_VALUE: usize = 1024;

/// A service and the tasks that keep it going.
pub struct Running {
    context: Arc<Context>,
    service: Arc<Service>,
    tasks: JoinSet<Result<(), Failure>>,
    writer_end: Option<oneshot::Receiver<Result<(), DiskError>>>,
}

impl Running {
    /// Replays `store`, which has been [claimed](Store::claim) for the chain of `source`, and begins to
    /// follow that. Only a first start waits to hear from it. The caller runs the `cluster`, if any.
    pub async fn start(
        config: Config,
        store: Store,
        source: Arc<dyn ChainSource>,
        cluster: Option<Arc<dyn Cluster>>,
    ) -> Result<Self, Failure> {
        let store = Arc::new(store);
        let mut running = Self::without_writer(config, &store, source, cluster).await?;
        let (ended, writer_end) = oneshot::channel();
        let context = running.context.clone();
        let write = move || {
            let outcome = context.journal().run_writer(
                &store,
                || context.take_commit(),
                |it| publish(&context, it),
                || context.events().wake_readers(),
            );
            drop(store);
            ended.send(outcome)
        };
        std::thread::Builder::new().name("journal".into()).spawn(write).map_err(Failure::Thread)?;
        running.writer_end = Some(writer_end);
        running.spawn_upkeep(async |context| {
            loop {
                context.journal().gather().await;
                context.journal().wake_writer();
            }
        });
        // On a full disk it starts all the same, and knows that before the first send.
        let _ = running.context.committed().await;
        Ok(running)
    }

    /// All of a start but the journal's writer.
    pub(crate) async fn without_writer(
        config: Config,
        store: &Arc<Store>,
        source: Arc<dyn ChainSource>,
        cluster: Option<Arc<dyn Cluster>>,
    ) -> Result<Self, Failure> {
        let mut replayed = store.clone().read(Store::replay).await?;
        let applied =
            replayed.blocks.iter().map(|(number, hash)| BlockNumHash::new(*number, *hash));
        let head = replayed.position.map(|it| BlockNumHash::new(it.head.number, it.head.hash));
        let updates = source.clone().follow(applied.chain(head).dedup().collect());
        let (position, updates) = match replayed.position {
            Some(position) => (position, updates),
            None => first_position(updates).await?,
        };
        let feed = FeedLog::new(std::mem::take(&mut replayed.feed), config.history);
        let size = LogSize { open_group: replayed.groups.end, bytes: replayed.bytes };
        let (journal, compactor) =
            (Journal::new(store, size, feed), Compactor::new(replayed.groups.start));
        let build = move |store: &Store| {
            let blobs = BlobStore::open(store.folder())?;
            let state = State::restore(&config, position, replayed, !source.upstreams().is_empty());
            Ok::<_, DiskError>(Arc::new(Context::new(
                config,
                state,
                (journal, blobs),
                source,
                cluster,
            )))
        };
        let context = store.clone().read(build).await?;
        telemetry::register();

        let service = Arc::new(Service::new(context.clone()));
        let mut running = Self { context, service, tasks: JoinSet::new(), writer_end: None };
        let (context, beginning) =
            (running.context.clone(), relay::Beginning::now(&running.context));
        running.tasks.spawn(async move {
            tokio::select! {
                biased;
                ended = follow::run(&context, updates) => ended,
                ended = refresh::accounts(&context) => ended,
                () = refresh::receipts(&context) => Ok(()),
            }
        });
        running.spawn_upkeep(async move |context| relay::run(&context, beginning).await);
        running.spawn_upkeep(async |context| answers::run(&context).await);
        running.spawn_upkeep(async |context| payments::run(&context).await);
        running.spawn_upkeep(async |context| compactor.run(&context).await);
        running.spawn_upkeep(async |context| upkeep::run(&context).await);
        if running.context.config().mirror {
            running.spawn_upkeep(mirror);
        }
        Ok(running)
    }

    pub const fn service(&self) -> &Arc<Service> {
        &self.service
    }

    /// The service as its cluster drives it. Make one for a run.
    pub fn replica(&self) -> Replica {
        Replica::new(self.context.clone())
    }

    #[cfg(test)]
    pub(crate) const fn context(&self) -> &Arc<Context> {
        &self.context
    }

    /// Waits for `event`, unless the service fails first.
    pub async fn wait_for<T>(&mut self, event: impl Future<Output = T>) -> Result<T, Failure> {
        tokio::select! {
            value = event => Ok(value),
            failure = self.failed() => Err(failure),
        }
    }

    /// Waits until the pool is synced with the chain.
    pub async fn synced(&mut self) -> Result<(), Failure> {
        let service = self.service.clone();
        self.wait_for(service.wait_for_block(0)).await
    }

    /// Waits for a fault that the service cannot go on from.
    pub async fn failed(&mut self) -> Failure {
        let Some(writer_end) = &mut self.writer_end else { return Failure::Crashed("journal") };
        tokio::select! {
            ended = self.tasks.join_next() => match ended {
                Some(Ok(Err(failure))) => failure,
                _ => Failure::Crashed("pool's upkeep"),
            },
            _ = writer_end => {
                self.writer_end = None;
                Failure::Crashed("journal")
            }
        }
    }

    /// Saves the mirrored transactions, commits what is left, and closes the journal.
    pub async fn stop(mut self) -> Result<(), Failure> {
        self.tasks.shutdown().await;
        self.context.write(|State { pool, .. }| {
            let snapshot = pool.pool().snapshot();
            let mirrored = snapshot.range(..).filter_map(|listed| {
                let saved = listed.saved(pool.pool().is_local(&listed.key.sender));
                (Class::of(&saved) == Class::Mirrored)
                    .then_some((saved, pool.pool().account(&listed.key.sender)?))
            });
            let slices: Vec<Vec<_>> =
                mirrored.chunks(SAVED_PER_VALUE).into_iter().map(Iterator::collect).collect();
            for (number, slice) in (0..).zip(slices) {
                pool.outbox_mut().push(Write::SaveAtStop(number, slice));
            }
        });
        self.context.journal().close();
        let Some(writer_end) = self.writer_end else { return Ok(()) };
        Ok(writer_end.await.map_err(|_| Failure::Crashed("journal"))??)
    }

    /// Runs a task of the caller's for as long as the service. If it ends, the service has failed.
    pub fn spawn<F>(&mut self, task: impl FnOnce(Arc<Service>) -> F)
    where
        F: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        self.tasks.spawn(task(self.service.clone()));
    }

    fn spawn_upkeep<F>(&mut self, task: impl FnOnce(Arc<Context>) -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let task = task(self.context.clone());
        self.tasks.spawn(async move {
            task.await;
            Ok(())
        });
    }
}

/// Lets subscribers and the relay have the events of a commit that a sync covers.
pub(crate) fn publish(context: &Context, events: Vec<Event>) {
    telemetry::count(&events);
    context.recent().note_events(&events);
    context.events().publish(events);
}

/// The position of a first start, and the updates with the one that it is taken from.
async fn first_position(mut updates: Updates) -> Result<(Position, Updates), SourceError> {
    let ended = || SourceError::Unavailable("it ended before its first block".into());
    let first = updates.next().await.ok_or_else(ended)??;
    let position = Position { head: first.head, finalized: first.finalized, stale_since: None };
    // The block that the pool begins on is no news to a subscriber.
    let first = ChainUpdate { blocks: Vec::new(), ..first };
    Ok((position, stream::iter([Ok(first)]).chain(updates).boxed()))
}

async fn mirror(context: Arc<Context>) {
    context.wait_until(|now| now.is_synced()).await;
    // Weak, since the context holds the source.
    let pool = Arc::downgrade(&context);
    let is_known =
        move |hash: &_| pool.upgrade().is_none_or(|it| it.read(|state| state.pool.has_seen(hash)));
    let mut seen = context.source().clone().mirror(Arc::new(is_known.clone()));
    while let Some(mut batch) = seen.next().await {
        batch.retain(|signed| !is_known(signed.tx_hash()));
        sends::admit_mirrored(&context, batch).await;
    }
}
