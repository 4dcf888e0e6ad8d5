//! One run of a service, from its start to its kill.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use alloy_primitives::TxHash;
use pool_core::State;
use tokio::task::JoinSet;

use super::cluster::Member;
use super::source::Source;
use super::world::World;
use crate::running::publish;
use crate::{Cluster, Config, Event, Running, Service, Store, Subscriber};

pub(super) struct Process {
    running: Running,
    source: Arc<Source>,
    member: Option<Arc<Member>>,
    /// Its clients' calls, the journal's writer and the cluster's watch, which all end with it.
    tasks: JoinSet<()>,
    events: Subscriber,
    /// The last state that it has announced of each transaction.
    announced: BTreeMap<TxHash, State>,
}

impl Process {
    pub(super) async fn start(
        world: World,
        config: Config,
        store: Store,
        source: Arc<Source>,
        member: Option<Arc<Member>>,
    ) -> Self {
        let (store, cluster) = (Arc::new(store), member.clone().map(|it| it as Arc<dyn Cluster>));
        let running =
            Running::without_writer(config, &store, source.clone(), cluster).await.unwrap();
        let (context, mut tasks) = (running.context().clone(), JoinSet::new());
        let events = context.events().subscribe();
        tasks.spawn(async move {
            loop {
                context.journal().gather().await;
                let Some(mut commit) = context.take_commit() else { continue };
                let publish = |events: Vec<Event>| {
                    for event in &events {
                        if let Event::Tx(event) = event {
                            world.trace(format_args!("event {:#} {:?}", event.hash, event.state));
                        }
                    }
                    publish(&context, events);
                };
                world.delay("sync").await;
                while context.journal().try_commit(&store, &mut commit, publish).is_err() {
                    tokio::time::sleep(Duration::from_secs(1)).await;
                }
                context.events().wake_readers();
            }
        });
        if let Some(member) = &member {
            tasks.spawn(member.clone().follow(running.replica()));
        }
        Self { running, source, member, tasks, events, announced: BTreeMap::new() }
    }

    pub(super) const fn service(&self) -> &Arc<Service> {
        self.running.service()
    }

    pub(super) fn source(&self) -> &Source {
        &self.source
    }

    pub(super) fn spawn(&mut self, call: impl Future<Output = ()> + Send + 'static) {
        while let Some(ended) = self.tasks.try_join_next() {
            ended.unwrap();
        }
        self.tasks.spawn(call);
    }

    pub(super) fn announced(&mut self) -> &BTreeMap<TxHash, State> {
        while let Some(batch) = self.events.try_next(usize::MAX).unwrap() {
            for (_, event) in batch.iter() {
                if let Event::Tx(event) = event {
                    self.announced.insert(event.hash, event.state);
                }
            }
        }
        &self.announced
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.member.iter().for_each(|member| member.leave());
    }
}
