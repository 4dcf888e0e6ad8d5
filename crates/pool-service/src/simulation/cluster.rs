//! A cluster in memory: one log, with compare-and-set on each sender, that replicas apply at their own pace.

use std::collections::BTreeMap;
use std::sync::Arc;

use alloy_primitives::{Address, TxHash};
use async_trait::async_trait;
use itertools::Itertools;
use parking_lot::Mutex;
use pool_core::Key;
use tokio::sync::watch;

use super::world::World;
use crate::{
    Age, Cluster, ClusterDown, Delivery, Heights, Judgement, Proposal, Replica, Replicated,
    SendError, Verdict,
};

#[derive(Default)]
pub(super) struct Log {
    writes: Vec<Replicated>,
    /// For each sender, how long the log was after its last write.
    guards: BTreeMap<Address, usize>,
    /// What a replica finds at its start: each nonce's entry, and then its reservation.
    stored: BTreeMap<(Key, bool), Replicated>,
}

impl Log {
    fn write(&mut self, proposal: &Proposal, judgement: Judgement) {
        let key = proposal.tx().key();
        let (is_reservation, write) = match judgement {
            Judgement::Entry(entry) => (false, Replicated::Entry(key, entry)),
            Judgement::Reservation(reservation) => {
                (true, Replicated::Reservation(key, reservation))
            }
            Judgement::Nothing(_) => return,
        };
        if proposal.ends_reservation() {
            self.stored.remove(&(key, true));
        }
        self.stored.insert((key, is_reservation), write.clone());
        self.writes.push(write);
        self.guards.insert(key.sender, self.writes.len());
    }
}

/// One run of one replica.
pub(super) struct Member {
    world: World,
    log: watch::Sender<Log>,
    leading: watch::Receiver<bool>,
    replica: Mutex<Option<Replica>>,
    /// How much of the log is applied, once what was stored has been read.
    applied: watch::Sender<Option<usize>>,
    one_round_at_a_time: tokio::sync::Mutex<()>,
}

impl Member {
    pub(super) fn new(
        world: World,
        log: watch::Sender<Log>,
        leading: watch::Receiver<bool>,
    ) -> Arc<Self> {
        let (replica, applied, one_round_at_a_time) = Default::default();
        Arc::new(Self { world, log, leading, replica, applied, one_round_at_a_time })
    }

    pub(super) async fn follow(self: Arc<Self>, replica: Replica) {
        *self.replica.lock() = Some(replica.clone());
        replica.start_over();
        let mut log = self.log.subscribe();
        let (stored, mut applied) = {
            let log = log.borrow();
            (log.stored.values().cloned().collect(), log.writes.len())
        };
        replica.apply(stored, Age::Stored).await.unwrap();
        loop {
            self.applied.send_replace(Some(applied));
            let writes = log.wait_for(|log| log.writes.len() > applied).await.unwrap().writes
                [applied..]
                .to_vec();
            self.world.delay("watch").await;
            applied += writes.len();
            replica.apply(writes, Age::Live).await.unwrap();
        }
    }

    /// The service holds its cluster, so the cluster has to let go of the service.
    pub(super) fn leave(&self) {
        self.replica.lock().take();
    }

    async fn catch_up(&self) -> usize {
        let end = Some(self.log.borrow().writes.len());
        self.applied.subscribe().wait_for(|applied| *applied >= end).await.unwrap().unwrap()
    }

    async fn round(&self, proposals: &[Proposal]) -> Vec<Result<Verdict, SendError>> {
        let _turn = self.one_round_at_a_time.lock().await;
        loop {
            let applied = self.catch_up().await;
            let replica = self.replica.lock().clone();
            let Some(replica) = replica else { return std::future::pending().await };
            let judgements = replica.judge(proposals);
            let verdicts = judgements
                .iter()
                .map(|it| Ok(it.as_ref().map_err(Clone::clone)?.verdict()))
                .collect();
            self.world.delay("propose").await;
            let holds = self.log.send_if_modified(|log| {
                let is_unchanged =
                    |it: &Proposal| log.guards.get(&it.tx().sender()) <= Some(&applied);
                let holds = proposals.iter().all(is_unchanged);
                for (proposal, judgement) in proposals.iter().zip(judgements).filter(|_| holds) {
                    judgement.into_iter().for_each(|judgement| log.write(proposal, judgement));
                }
                holds
            });
            if holds {
                self.catch_up().await;
                return verdicts;
            }
        }
    }
}

#[async_trait]
impl Cluster for Member {
    async fn propose(&self, proposals: Vec<Proposal>) -> Vec<Result<Verdict, SendError>> {
        let repeats_a_key = !proposals.iter().map(|it| it.tx().key()).all_unique();
        let mut verdicts = Vec::new();
        for round in proposals.chunks(if repeats_a_key { 1 } else { usize::MAX }) {
            verdicts.extend(self.round(round).await);
        }
        verdicts
    }

    async fn read_barrier(&self) -> Result<(), ClusterDown> {
        self.catch_up().await;
        Ok(())
    }

    async fn share_deliveries(&self, deliveries: &[(TxHash, Delivery)]) {
        self.log.send_modify(|log| log.writes.push(Replicated::Deliveries(deliveries.to_vec())));
    }

    async fn share_payments(&self, _: Key, payments: crate::Payments) -> Result<(), ClusterDown> {
        self.log.send_modify(|log| log.writes.push(Replicated::Payments(payments)));
        Ok(())
    }

    fn heights(&self) -> Heights {
        Heights::default()
    }

    fn health(&self) -> Result<(), ClusterDown> {
        Ok(())
    }

    fn leading(&self) -> watch::Receiver<bool> {
        self.leading.clone()
    }

    async fn revision(&self) -> Result<i64, ClusterDown> {
        Err(ClusterDown::new("the simulation has no webhook"))
    }

    async fn webhook_progress(&self) -> Result<Option<crate::Watermark>, ClusterDown> {
        Ok(None)
    }

    async fn set_webhook_progress(&self, _: crate::Watermark) -> Result<(), ClusterDown> {
        Ok(())
    }
}
