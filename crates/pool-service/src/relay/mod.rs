//! Relays what arrived by RPC to each upstream until it is mined.
//!
//! Each upstream has a schedule of its own, fed by the event stream. A slow one so delays no other, and
//! none hears of a transaction before a sync covers it.

mod schedule;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use pool_core::{Origin, Snapshot, State as TxState, Step, Time, Tx};
use state_adapter::{Answer, NodeRefusal, RefusalKind, Submitter};
use tokio::sync::watch;
use tokio::task::JoinSet;

use self::schedule::{Arrival, Reception, Schedule};
use crate::context::{Context, unix_time};
use crate::deliveries::Delivery;
use crate::events::{Event, Subscriber, TxEvent};
use crate::state::State;

const BATCH_COUNT: usize = 100;
/// Twice this in hex, and one largest transaction more, stays under the 5 MiB that nodes accept.
const BATCH_BYTES: usize = 1 << 20;
/// How many batches one upstream has under way at most, and how many before repeats have to wait.
const MAX_BATCHES: usize = 8;
const MAX_BATCHES_WITH_REPEATS: usize = 2;
const UNREACHABLE_PAUSE: Duration = Duration::from_secs(1);
/// No reply waits for the commit of an acceptance, so that waits this long for a wallet's next send.
const ANSWER_DEFERRAL: Duration = Duration::from_millis(1);

/// Where the relays of the first upstreams begin: the pool at the start, and all that has happened since.
pub(crate) struct Beginning {
    restored: Snapshot,
    events: Vec<Subscriber>,
}

impl Beginning {
    /// Call it before the journal's writer runs.
    pub(crate) fn now(context: &Context) -> Self {
        let events =
            context.submitters().borrow().iter().map(|_| context.events().subscribe()).collect();
        Self { restored: context.read(|state| state.pool.pool().snapshot()), events }
    }
}

/// Runs a relay for each upstream, as upstreams come and go. Returns only if one has crashed.
pub(crate) async fn run(context: &Arc<Context>, beginning: Beginning) {
    let (mut submitters, mut beginning) = (context.submitters().clone(), Some(beginning));
    let (mut tasks, mut running) = (JoinSet::new(), HashMap::<_, tokio::task::AbortHandle>::new());
    loop {
        let nodes = submitters.borrow_and_update().clone();
        let id = |node: &Arc<dyn Submitter>| Arc::as_ptr(node).addr();
        for (_, task) in running.extract_if(|old, _| !nodes.iter().any(|node| id(node) == *old)) {
            task.abort();
        }
        for node in nodes {
            running.entry(id(&node)).or_insert_with(|| {
                let start =
                    beginning.as_mut().and_then(|it| Some((it.restored.clone(), it.events.pop()?)));
                let context = context.clone();
                tasks.spawn(async move { Relay::run(&context, &*node, start).await })
            });
        }
        beginning = None;
        loop {
            tokio::select! {
                biased;
                Some(ended) = tasks.join_next() => if !ended.is_err_and(|it| it.is_cancelled()) { return },
                Ok(()) = submitters.changed() => break,
                else => std::future::pending().await,
            }
        }
    }
}

struct Relay<'a> {
    context: &'a Context,
    node: &'a dyn Submitter,
    schedule: Schedule,
    events: Subscriber,
    /// Whether this service repeats the locals, which in a cluster one replica does for all.
    leading: watch::Receiver<bool>,
    repeats_locals: bool,
}

impl<'a> Relay<'a> {
    async fn run(
        context: &'a Context,
        node: &'a dyn Submitter,
        start: Option<(Snapshot, Subscriber)>,
    ) {
        let (pooled, events) = start.unzip();
        let mut leading = context.leading();
        let repeats_locals = *leading.borrow_and_update();
        let events = events.unwrap_or_else(|| context.events().subscribe());
        let schedule = Schedule::new(context.head().fees);
        let mut relay = Self { context, node, schedule, events, leading, repeats_locals };
        match pooled {
            Some(pooled) => relay.hold_all(&pooled, Arrival::Known),
            None => relay.start_over().await,
        }
        loop {
            relay.relay().await;
            relay.start_over().await;
        }
    }

    /// For when there is no telling what is new: everything is submitted.
    async fn start_over(&mut self) {
        self.events = self.context.events().subscribe();
        self.repeats_locals = *self.leading.borrow_and_update();
        let pooled = self.context.write_durably(|state| state.pool.pool().snapshot()).await;
        self.schedule = Schedule::new(self.context.head().fees);
        // What is minable is submitted as a repeat, so that new sends do not wait behind it.
        self.hold_all(&pooled, Arrival::New);
    }

    fn hold_all(&mut self, pooled: &Snapshot, queued_as: Arrival) {
        let is_local = |sender| self.context.read(|state| state.pool.pool().is_local(&sender));
        let from_clients = pooled.range(..).filter(|listed| listed.origin == Origin::Rpc);
        for listed in from_clients.filter(|it| self.repeats_locals || !is_local(it.key.sender)) {
            let arrival = if listed.pending { Arrival::Known } else { queued_as };
            self.schedule.hold(listed.tx.clone(), listed.pending, arrival);
        }
    }

    /// Relays until it has missed events, or its duty has changed.
    async fn relay(&mut self) {
        let (mut reconnects, mut batches) = (self.node.reconnects(), FuturesUnordered::new());
        let mut paused_until = Time::default();
        loop {
            // Reading up first means that nothing is submitted after its replacement was acknowledged.
            if self.read_events().is_err() {
                return;
            }
            let now = self.context.now();
            while batches.len() < MAX_BATCHES && now >= paused_until {
                let repeats = batches.len() < MAX_BATCHES_WITH_REPEATS;
                let batch = self.schedule.next_batch(now, BATCH_COUNT, BATCH_BYTES, repeats);
                if batch.is_empty() {
                    break;
                }
                batches.push(submit(self.context, self.node, batch));
            }
            let deadline = match now < paused_until {
                true => Some(paused_until),
                false => self.schedule.next_deadline().filter(|_| batches.len() < MAX_BATCHES),
            };
            tokio::select! {
                biased;
                Some(answers) = batches.next() => {
                    for (tx, reception) in answers {
                        self.schedule.answered(&tx, reception);
                        if reception == Reception::Unanswered {
                            paused_until = self.context.now() + UNREACHABLE_PAUSE;
                        }
                    }
                }
                Ok(()) = self.leading.changed() => return,
                Ok(()) = reconnects.changed() => {
                    self.schedule.doubt_all();
                    paused_until = Time::default();
                }
                () = self.events.ready() => {}
                () = self.context.journal().next_failure() => self.hold_acknowledged(),
                () = self.context.sleep_until(deadline) => {}
            }
        }
    }

    /// A reserved send is acknowledged ahead of its event, and in an outage of the journal that event
    /// waits. Its relay must not.
    fn hold_acknowledged(&mut self) {
        for tx in self.schedule.reserved() {
            if let Some((saved, state)) = self.context.read(|state| state.pool.pool().get(tx.key()))
                && saved.tx.hash() == tx.hash()
                && (self.repeats_locals || !saved.local)
            {
                self.schedule.hold(tx, state == TxState::Pending, Arrival::Known);
            }
        }
    }

    fn read_events(&mut self) -> Result<(), crate::cursor::CursorError> {
        let mut blocks = 0;
        while let Some(events) = self.events.try_next(usize::MAX)? {
            for (_, event) in events.iter() {
                match event {
                    Event::Block(..) => blocks += 1,
                    Event::Reorg(_) => self.schedule.doubt_all(),
                    Event::Tx(event) => self.observe(event),
                    Event::Reserved(submission) => {
                        if submission.upstreams.iter().any(|name| name == self.node.name()) {
                            self.schedule.reserve(submission.tx.clone());
                        }
                    }
                    Event::Final(_) => {}
                    Event::Withdrawn(key) => self.schedule.withdraw(*key),
                }
            }
        }
        if blocks > 0 {
            self.schedule.advance(blocks, self.context.head().fees);
        }
        Ok(())
    }

    fn observe(&mut self, event: &TxEvent) {
        let Some(detail) = event.detail.as_ref().filter(|it| it.origin == Origin::Rpc) else {
            return;
        };
        let arrival = match detail.step {
            Step::Left => return self.schedule.release(&detail.tx, event.has_used_nonce()),
            _ if detail.local && !self.repeats_locals => {
                return self.schedule.hand_over(&detail.tx);
            }
            Step::Arrived if event.was_accepted => Arrival::Accepted,
            Step::Arrived | Step::Adopted => Arrival::New,
            Step::Returned | Step::Moved => Arrival::Known,
        };
        self.schedule.hold(detail.tx.clone(), event.state == TxState::Pending, arrival);
    }
}

/// Submits `batch` and records the answers. Returns what came of each.
async fn submit(
    context: &Context,
    node: &dyn Submitter,
    batch: Vec<Arc<Tx>>,
) -> Vec<(Arc<Tx>, Reception)> {
    let (mut submitted, mut raws, mut receptions) = (Vec::new(), Vec::new(), Vec::new());
    for tx in batch {
        match context.network_form(&tx).await {
            Ok(raw) => {
                raws.push(raw.into());
                submitted.push(tx);
            }
            Err(error) => {
                tracing::error!(hash = %tx.hash(), "a sidecar cannot be read for the relay: {error}");
                receptions.push((tx, Reception::Refused));
            }
        }
    }
    let answers: Vec<_> = submitted.into_iter().zip(node.submit(&raws).await).collect();
    let deliveries = record(context, node.name(), &answers);
    if let Some(cluster) = context.cluster() {
        cluster.share_deliveries(&deliveries).await;
    }
    receptions.extend(answers.into_iter().map(|(tx, answer)| match answer {
        Answer::Accepted => (tx, Reception::Taken),
        Answer::Refused(_) => (tx, Reception::Refused),
        Answer::Unreachable(_) => (tx, Reception::Unanswered),
    }));
    receptions
}

/// Gives an upstream's `answers` to all that they concern. Returns them as deliveries.
fn record(
    context: &Context,
    upstream: &str,
    answers: &[(Arc<Tx>, Answer)],
) -> Vec<(alloy_primitives::TxHash, Delivery)> {
    let (at, now, upstreams) = (unix_time(), context.now(), context.submitters().borrow().len());
    let delivery =
        |answer: &Answer| Delivery { upstream: upstream.into(), outcome: answer.into(), at };
    let deliveries: Vec<_> =
        answers.iter().map(|(tx, answer)| (tx.hash(), delivery(answer))).collect();
    for outcomes in deliveries.chunk_by(|a, b| a.1.outcome.name() == b.1.outcome.name()) {
        let labels =
            [("upstream", upstream.to_owned()), ("outcome", outcomes[0].1.outcome.name().into())];
        metrics::counter!("txpool_relayed_total", &labels).increment(outcomes.len() as u64);
    }
    let mut refused = Vec::new();
    context.write_deferred(|State { pool, sync, reservations }| {
        for ((tx, answer), (hash, delivery)) in answers.iter().zip(deliveries.iter().cloned()) {
            if reservations.answer_to(tx).is_some() {
                pool.note_first_delivery(hash, delivery.clone());
                reservations.answered((pool, sync), tx, (upstream, answer), now);
            }
            // The answer that ends a reservation also counts for the transaction that it pools.
            if reservations.answer_to(tx).is_none() {
                refused.extend(pool.note_delivery(hash, delivery, upstreams).map(|it| (hash, it)));
            }
            if let Answer::Refused(NodeRefusal { kind: RefusalKind::NonceTooLow, .. }) = answer {
                sync.doubt(pool, tx.sender(), None);
            }
        }
        ((), ANSWER_DEFERRAL)
    });
    for (hash, Delivery { upstream, outcome, .. }) in refused {
        tracing::warn!(%hash, upstream, error = outcome.refusal(), "every upstream refuses a pooled transaction");
    }
    deliveries
}
