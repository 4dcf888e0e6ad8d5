//! Starting a service from its journal, and stopping it so that nothing is left half done.

use std::sync::Arc;

use alloy_eips::BlockNumHash;
use futures_util::{StreamExt, stream};
use itertools::Itertools;
use state_adapter::{ChainSource, ChainUpdate, SourceError};
use storage::DiskError;
use tokio::sync::oneshot;
use tokio::task::JoinSet;

use crate::blobs::BlobStore;
use crate::journal::{self, Compactor, Journal, Position, Write};
use crate::sharing::Cluster;
use crate::state::State;
use crate::{Config, Failure, Service, Store, blocking, follow, maintain, relay};

const REMOTES_PER_VALUE: usize = 1024;

/// A service and the tasks that keep it going.
pub struct Running {
    service: Arc<Service>,
    tasks: JoinSet<Result<(), Failure>>,
    journal_end: Option<oneshot::Receiver<Result<(), DiskError>>>,
}

impl Running {
    /// Replays `store`, which has been [claimed](Store::claim) for `chain`, and begins to follow the
    /// chain. Only a first start waits to hear from it.
    pub async fn start(
        config: Config,
        store: Store,
        chain: Arc<dyn ChainSource>,
    ) -> Result<Self, Failure> {
        let (store, contents) =
            blocking(move || store.replay().map(|contents| (store, contents))).await?;
        let applied =
            contents.recent.iter().map(|(number, hash)| BlockNumHash::new(*number, *hash));
        let mut updates = chain.clone().follow(applied.collect());
        let position = match contents.position.clone() {
            Some(position) => position,
            None => {
                let ended = || SourceError::Unavailable("it ended before its first block".into());
                let first = updates.next().await.ok_or_else(ended)??;
                let (head, finalized) = (first.head, first.finalized);
                // The block that the pool begins on is no news to a subscriber.
                let first = ChainUpdate { blocks: Vec::new(), ..first };
                updates = stream::iter([Ok(first)]).chain(updates).boxed();
                Position { head, finalized, level: true, blocks: Vec::new() }
            }
        };
        let compactor = Compactor::new(config.rejournal, contents.groups.start);
        let cluster = config.cluster.as_ref().zip(store.chain()?);
        let cluster = cluster.map(|(config, chain)| Cluster::new(config, chain)).transpose()?;
        let store = Arc::new(store);
        let journalled = store.clone();
        let service = blocking(move || {
            store.forget_remotes()?;
            let blobs = BlobStore::open(store.folder())?;
            let journal = Journal::new(&store, &contents);
            let state = State::restore(&config, &position, contents);
            Ok::<_, DiskError>(Arc::new(Service::new(
                config, chain, state, journal, blobs, cluster,
            )))
        })
        .await?;

        let mut running =
            Self { service: service.clone(), tasks: JoinSet::new(), journal_end: None };
        running.spawn_upstream_tasks(service.source.clone());
        running.spawn(async move |service| follow::run(&service, updates).await);
        running.spawn(async move |service| {
            tokio::join!(
                service.journal.relay_nudges(),
                compactor.run(&service),
                maintain::run(&service)
            );
            Ok(())
        });
        let (ended, journal_end) = oneshot::channel();
        let thread = std::thread::Builder::new().name("journal".into());
        let owner = service.clone();
        thread
            .spawn(move || ended.send(journal::run(&owner, journalled)))
            .map_err(Failure::Thread)?;
        running.journal_end = Some(journal_end);

        if let Some(cluster) = &service.cluster {
            running.spawn(async |service| match &service.cluster {
                Some(cluster) => cluster.run(&service).await,
                None => Ok(()),
            });
            tokio::select! {
                () = cluster.first_attempt() => {}
                failure = running.failed() => return Err(failure),
            }
        }
        Ok(running)
    }

    pub const fn service(&self) -> &Arc<Service> {
        &self.service
    }

    /// Waits until the pool is level with the chain.
    pub async fn synced(&mut self) -> Result<(), Failure> {
        let service = self.service.clone();
        tokio::select! {
            () = service.wait_for_block(0) => Ok(()),
            failure = self.failed() => Err(failure),
        }
    }

    /// Waits for a fault that the service cannot go on from.
    pub async fn failed(&mut self) -> Failure {
        let Some(journal_end) = &mut self.journal_end else { return Failure::Crashed("journal") };
        tokio::select! {
            ended = self.tasks.join_next() => match ended {
                Some(Ok(Err(failure))) => failure,
                _ => Failure::Crashed("pool's upkeep"),
            },
            _ = journal_end => {
                self.journal_end = None;
                Failure::Crashed("journal")
            }
        }
    }

    /// Saves the remotes, commits what is left, and closes the journal.
    pub async fn stop(mut self) -> Result<(), Failure> {
        self.tasks.shutdown().await;
        self.service.write(|state| {
            let snapshot = state.pool.snapshot();
            let remotes =
                snapshot.range(..).filter(|listed| !state.pool.is_local(&listed.key.sender));
            for (number, slice) in (0..).zip(&remotes.chunks(REMOTES_PER_VALUE)) {
                let with_accounts = slice.filter_map(|listed| {
                    Some((listed.saved(false), state.pool.account(&listed.key.sender)?))
                });
                state.outbox.writes.push(Write::SaveRemotes(number, with_accounts.collect()));
            }
        });
        self.service.journal.close();
        let Some(journal_end) = self.journal_end else { return Ok(()) };
        Ok(journal_end.await.map_err(|_| Failure::Crashed("journal"))??)
    }

    /// Runs a task of the caller's for as long as the service. If it ends, the service has failed.
    pub fn spawn<F>(&mut self, task: impl FnOnce(Arc<Service>) -> F)
    where
        F: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        self.tasks.spawn(task(self.service.clone()));
    }

    fn spawn_upstream_tasks(&mut self, upstreams: Arc<dyn ChainSource>) {
        let nodes = upstreams.submitters().borrow().clone();
        for node in nodes {
            let restored = self.service.snapshot();
            let events = self.service.events.subscribe();
            self.spawn(async move |service| {
                relay::run(&service, &*node, restored, events).await;
                Ok(())
            });
        }
        if self.service.config.mirror {
            self.spawn(async move |service| {
                service.wait_for_block(0).await;
                // Weak, since the service holds the upstreams.
                let pool = Arc::downgrade(&service);
                let known =
                    move |hash: &_| pool.upgrade().is_none_or(|service| service.has_seen(hash));
                let mut seen = upstreams.mirror(Arc::new(known));
                while let Some(mut batch) = seen.next().await {
                    batch.retain(|signed| !service.has_seen(signed.tx_hash()));
                    service.take_mirrored(batch).await;
                }
                Ok(())
            });
        }
    }
}
