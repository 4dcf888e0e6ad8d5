//! Relays what arrived by RPC to each upstream until it is mined.
//!
//! Each upstream has a task and a schedule of its own, fed by the event stream. A slow one so delays
//! neither a reply nor another upstream, and none hears of a transaction before a sync covers it.

mod schedule;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use alloy_primitives::TxHash;
use borsh::{BorshDeserialize, BorshSerialize};
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, OptionFuture};
use pool_core::{Origin, Snapshot, State, Step, Tx};
use state_adapter::{Answer, Submitter};

use self::schedule::Schedule;
use crate::events::EventBatch;
use crate::{Event, Service, Subscriber};

const BATCH_COUNT: usize = 100;
/// Twice this in hex, and one largest transaction more, stays under the 5 MiB that nodes accept.
const BATCH_BYTES: usize = 1 << 20;
const UNREACHABLE_PAUSE: Duration = Duration::from_secs(1);

/// An upstream's last answer to an offer.
#[derive(Clone, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub struct Delivery {
    /// Its scheme, host and port.
    pub upstream: String,
    pub outcome: DeliveryOutcome,
    /// In Unix seconds.
    pub at: u64,
}

/// The discriminants are stored.
#[derive(Clone, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub enum DeliveryOutcome {
    Accepted,
    /// With the upstream's words.
    Refused(String),
    /// With the cause. The offer may have arrived all the same.
    Unreachable(String),
}

impl DeliveryOutcome {
    /// As replies and metrics spell it.
    pub const fn name(&self) -> &'static str {
        match self {
            Self::Accepted => "accepted",
            Self::Refused(_) => "refused",
            Self::Unreachable(_) => "unreachable",
        }
    }
}

/// `restored` is the pool at the start, and `events` all that has happened since.
pub(crate) async fn run(
    service: &Arc<Service>,
    node: &dyn Submitter,
    restored: Snapshot,
    events: Subscriber,
) {
    let Some(cluster) = &service.cluster else {
        let schedule = schedule_for(service, restored, Duty::All, false);
        return relay(service, node, Duty::All, schedule, events).await;
    };
    drop(restored);
    let mut leading = cluster.leading();
    loop {
        let duty = if *leading.borrow_and_update() { Duty::All } else { Duty::Remotes };
        let (schedule, events) = start_over(service, duty).await;
        tokio::select! {
            () = relay(service, node, duty, schedule, events) => {}
            _ = leading.changed() => {}
        }
    }
}

/// Which of the transactions that came by RPC this service relays.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Duty {
    All,
    /// Another replica relays the locals.
    Remotes,
}

/// For when there is no telling what is new: everything is offered.
async fn start_over(service: &Service, duty: Duty) -> (Schedule, Subscriber) {
    let events = service.events.subscribe();
    let pooled = service.write_durably(|state| state.pool.snapshot()).await;
    (schedule_for(service, pooled, duty, true), events)
}

async fn relay(
    service: &Arc<Service>,
    node: &dyn Submitter,
    duty: Duty,
    mut schedule: Schedule,
    mut events: Subscriber,
) {
    let mut reconnects = node.reconnects();
    let mut offering: Option<BoxFuture<Vec<Arc<Tx>>>> = None;
    loop {
        // Reading up first means that nothing is offered after its replacement was acknowledged.
        let mut blocks = 0;
        loop {
            match events.try_next(usize::MAX) {
                Ok(Some(batch)) => blocks += observe(&mut schedule, duty, &batch),
                Ok(None) => break,
                Err(_) => (schedule, events) = start_over(service, duty).await,
            }
        }
        if blocks > 0 {
            schedule.advance(blocks, service.head().fees);
        }
        if offering.is_none() {
            let batch = schedule.next_batch(service.now(), BATCH_COUNT, BATCH_BYTES);
            offering = (!batch.is_empty()).then(|| offer(service, node, batch).boxed());
        }
        let deadline = schedule.next_deadline().filter(|_| offering.is_none());
        tokio::select! {
            () = events.ready() => {}
            Some(()) = OptionFuture::from(deadline.map(|at| service.sleep_until(at))) => {}
            Ok(()) = reconnects.changed() => schedule.doubt_all(),
            Some(undelivered) = OptionFuture::from(offering.as_mut()) => {
                offering = None;
                undelivered.iter().for_each(|tx| schedule.undelivered(tx));
            }
        }
    }
}

fn schedule_for(service: &Service, pooled: Snapshot, duty: Duty, never_offered: bool) -> Schedule {
    let mut schedule = Schedule::new(service.head().fees);
    let is_ours = |sender| duty == Duty::All || !service.state.lock().pool.is_local(&sender);
    for listed in pooled.range(..).filter(|it| it.origin == Origin::Rpc && is_ours(it.key.sender)) {
        schedule.hold(listed.tx.clone(), listed.pending, never_offered);
    }
    schedule
}

/// Returns how many blocks went by.
fn observe(schedule: &mut Schedule, duty: Duty, batch: &EventBatch) -> u32 {
    let mut blocks = 0;
    for (_, event) in batch.iter() {
        match event {
            Event::Block(..) => blocks += 1,
            Event::Reorg(_) => schedule.doubt_all(),
            Event::Tx(event) => {
                let Some(detail) = event.detail.as_ref().filter(|d| d.origin == Origin::Rpc) else {
                    continue;
                };
                match detail.step {
                    Step::Left => {
                        schedule.release(event.key, matches!(event.state, State::Mined(_)))
                    }
                    _ if detail.local && duty == Duty::Remotes => {
                        schedule.release(event.key, false)
                    }
                    step => {
                        let arrived = matches!(step, Step::Arrived | Step::Adopted);
                        schedule.hold(detail.tx.clone(), event.state == State::Pending, arrived);
                    }
                }
            }
        }
    }
    blocks
}

/// Offers `batch` and records the answers. Returns what did not reach the node.
async fn offer(service: &Arc<Service>, node: &dyn Submitter, batch: Vec<Arc<Tx>>) -> Vec<Arc<Tx>> {
    let (mut offered, mut raws) = (Vec::new(), Vec::new());
    for tx in batch {
        match service.network_form(&tx).await {
            Ok(raw) => raws.push(raw.into()),
            Err(error) => {
                tracing::error!(hash = %tx.hash(), "a sidecar cannot be read for the relay: {error}");
                continue;
            }
        }
        offered.push(tx);
    }
    let answers = node.submit(&raws).await;
    let at = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
    let (mut deliveries, mut undelivered): (Vec<(TxHash, Delivery)>, _) = (Vec::new(), Vec::new());
    for (tx, answer) in offered.into_iter().zip(answers) {
        let outcome = match answer {
            Answer::Accepted => DeliveryOutcome::Accepted,
            Answer::Refused(refusal) => DeliveryOutcome::Refused(refusal.message),
            Answer::Unreachable(cause) => {
                undelivered.push(tx.clone());
                DeliveryOutcome::Unreachable(cause)
            }
        };
        let (upstream, label) = (node.name().to_owned(), outcome.name());
        metrics::counter!("txpool_relayed_total", "upstream" => upstream.clone(), "outcome" => label)
            .increment(1);
        deliveries.push((tx.hash(), Delivery { upstream, outcome, at }));
    }
    if let Some(cluster) = &service.cluster {
        cluster.tell(&deliveries).await;
    }
    service.write(|state| state.note_deliveries(deliveries));
    if !undelivered.is_empty() {
        tokio::time::sleep(UNREACHABLE_PAUSE).await;
    }
    undelivered
}
