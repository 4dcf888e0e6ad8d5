//! One upstream: calls within its limits, and what is known of its health.
//!
//! A provider's limits are learnt from its refusals. A batch that it rejects is halved and sent
//! again, and after a 429 nothing is sent until the wait is over.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::time::Duration;

use alloy_eips::BlockNumHash;
use alloy_primitives::U64;
use metrics::{counter, gauge, histogram};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use tokio::sync::{Notify, Semaphore, mpsc, watch};
use tokio::time::{Instant, sleep_until, timeout};
use url::Url;

use super::redact::Secrets;
use super::transport::{Failure, Sink, Transport};
use super::verify::{BadBlock, Verified, identity};
use super::wire::{self, Call, CallError, Envelope, Fault, Reply, parse};
use crate::{ChainId, Priority, UpstreamHealth};
use rpc_api::RpcError;

/// For one message and its reply.
pub(super) const TIMEOUT: Duration = Duration::from_secs(15);
/// How long an essential call waits for throttling to end.
const PATIENCE: Duration = Duration::from_secs(15);
/// The wait after throttling that names none. It doubles while the throttling lasts.
const FIRST_WAIT: Duration = Duration::from_millis(250);
/// No `Retry-After` shuts an upstream out for longer.
const LONGEST_WAIT: Duration = Duration::from_secs(300);
/// What most nodes and providers take; a lower limit is learnt.
const MAX_BATCH: usize = 100;
/// Blob transactions are large, and geth takes 5 MiB a request.
const MAX_MESSAGE: usize = 2 << 20;
/// Sheddable messages in flight. Essential ones are bounded by their callers, and never queue
/// behind these.
const MAX_SHEDDABLE: usize = 64;
const MAX_ERROR_CHARS: usize = 1024;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Status {
    /// It has not been asked yet.
    #[default]
    Unknown,
    Up,
    Down,
}

/// What the node's watcher has found.
#[derive(Clone, Default)]
pub(super) struct View {
    pub(super) status: Status,
    /// The chain that it showed when last asked.
    pub(super) chain: Option<ChainId>,
    /// Its newest verified block, while it is up.
    pub(super) tip: Option<Arc<Verified>>,
    pub(super) finalized: Option<BlockNumHash>,
    /// Set from its greeting until it turns out to lack the `finalized` tag.
    pub(super) may_have_tag: bool,
    /// When the latest finished look for its tip began.
    pub(super) looked_at: Option<Instant>,
    /// How many looks in a row found a block that is not in Ethereum's format.
    pub(super) foreign_blocks: u32,
    /// Its tip is ignored until then: it is on a branch that the others contradict.
    pub(super) shunned_until: Option<Instant>,
    pub(super) last_error: Option<String>,
}

#[derive(Default)]
struct Throttle {
    until: Option<Instant>,
    /// Waits since the last message that went through.
    streak: u32,
}

/// An upstream node or provider.
pub(super) struct Node {
    name: Arc<str>,
    secrets: Secrets,
    pub(super) transport: Transport,
    view: Mutex<View>,
    /// Shared by all nodes: signals a change of any view.
    changed: watch::Sender<()>,
    pub(super) reconnects: watch::Sender<u64>,
    /// Asks the watcher to look now.
    pub(super) poke: Notify,
    /// Cleared once the node turns out to lack `eth_getAccountInfo`.
    pub(super) has_account_info: AtomicBool,
    throttle: Mutex<Throttle>,
    overtaken_at: Mutex<Option<Instant>>,
    batch_limit: AtomicUsize,
    next_id: AtomicU64,
    sheddable: Semaphore,
}

impl fmt::Debug for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Node").field(&self.name).finish()
    }
}

impl Node {
    pub(super) fn new(name: &str, url: &Url, changed: watch::Sender<()>) -> Option<Self> {
        Some(Self {
            name: name.into(),
            secrets: Secrets::of(url),
            transport: Transport::new(url)?,
            view: Mutex::default(),
            changed,
            reconnects: watch::Sender::new(0),
            poke: Notify::new(),
            has_account_info: AtomicBool::new(true),
            throttle: Mutex::default(),
            overtaken_at: Mutex::default(),
            batch_limit: AtomicUsize::new(MAX_BATCH),
            next_id: AtomicU64::new(1),
            sheddable: Semaphore::new(MAX_SHEDDABLE),
        })
    }

    /// `scheme://host:port`, with `#2` and so on where several upstreams share that.
    pub(super) fn name(&self) -> &str {
        &self.name
    }

    pub(super) fn health(&self) -> UpstreamHealth {
        let View { status, tip, last_error, .. } = self.view();
        UpstreamHealth {
            name: self.name().into(),
            up: status == Status::Up,
            height: tip.map(|tip| tip.number()),
            last_error,
        }
    }

    /// Changes each time the node becomes reachable, the first time included.
    pub(super) fn reconnects(&self) -> watch::Receiver<u64> {
        self.reconnects.subscribe()
    }

    pub(super) fn view(&self) -> View {
        self.view.lock().clone()
    }

    pub(super) fn status(&self) -> Status {
        self.view.lock().status
    }

    /// Its newest verified block, unless it is down or shunned.
    pub(super) fn tip(&self) -> Option<Arc<Verified>> {
        let view = self.view.lock();
        view.tip.clone().filter(|_| view.shunned_until.is_none_or(|end| end <= Instant::now()))
    }

    pub(super) fn update(&self, change: impl FnOnce(&mut View)) {
        change(&mut self.view.lock());
        let UpstreamHealth { up, height, .. } = self.health();
        gauge!("txpool_upstream_up", &self.label()).set(f64::from(up));
        if let Some(height) = height {
            gauge!("txpool_upstream_height", &self.label()).set(height as f64);
        }
        self.changed.send_replace(());
    }

    /// Waits, for at most `limit`, until `ready` holds. It is asked after each change of any view.
    pub(super) async fn wait_until(&self, limit: Duration, mut ready: impl FnMut() -> bool) {
        let _ = timeout(limit, self.changed.subscribe().wait_for(|()| ready())).await;
    }

    /// Records a failure, and logs it unless it repeats the last one.
    pub(super) fn complain(&self, error: impl fmt::Display) {
        let error = self.scrub(&error.to_string());
        if self.view.lock().last_error.replace(error.clone()).as_ref() != Some(&error) {
            tracing::warn!(upstream = self.name(), error, "upstream failed");
        }
    }

    pub(super) fn reject(&self, bad: BadBlock) {
        counter!("txpool_upstream_bad_blocks_total", &self.label()).increment(1);
        self.complain(bad);
    }

    pub(super) fn label(&self) -> [(&'static str, Arc<str>); 1] {
        [("upstream", self.name.clone())]
    }

    pub(super) fn scrub(&self, text: &str) -> String {
        self.secrets.scrub(text).chars().take(MAX_ERROR_CHARS).collect()
    }

    /// A result that is fit to pass on to a client.
    pub(super) fn scrub_result(&self, json: Box<RawValue>) -> Box<RawValue> {
        let masked = self.secrets.scrub_data(json.get());
        masked.map_or(json, |masked| RawValue::from_string(masked).unwrap_or_default())
    }

    /// The end of the wait that the provider asked for, if it is still ahead.
    pub(super) fn throttled_until(&self) -> Option<Instant> {
        self.throttle.lock().until.filter(|until| *until > Instant::now())
    }

    /// Notes that a read had to go on to the next upstream, so that others start there for a while.
    pub(super) fn note_overtaken(&self) {
        *self.overtaken_at.lock() = Some(Instant::now());
    }

    pub(super) fn was_overtaken(&self) -> bool {
        self.overtaken_at.lock().is_some_and(|at| at.elapsed() < TIMEOUT)
    }

    /// Connects if need be, and asks which chain the node serves.
    pub(super) async fn chain(&self) -> Result<ChainId, CallError> {
        if let Some(until) = self.throttled_until() {
            sleep_until(until).await;
        }
        let connected = timeout(TIMEOUT, self.transport.connect()).await;
        connected.unwrap_or(Err(Failure::TimedOut)).map_err(|failure| self.explain(failure))?;
        let id: U64 = self.get(Call::bare("eth_chainId")).await?;
        let genesis = match self.call(Call::block(0, false), Priority::Essential).await {
            Ok(block) => identity(&block).map(|block| block.hash),
            Err(CallError::Rpc(_)) => None,
            Err(error) => return Err(error),
        };
        Ok(ChainId { id: id.to(), genesis })
    }

    /// The result of an essential call.
    pub(super) async fn get<T: DeserializeOwned>(&self, call: Call) -> Result<T, CallError> {
        parse(self.call(call, Priority::Essential).await)
    }

    pub(super) async fn call(&self, call: Call, priority: Priority) -> Reply {
        self.run(&[call], priority, None).await.swap_remove(0)
    }

    /// One reply for each call. The calls reach the node in order, in as few messages as it allows.
    pub(super) async fn batch(&self, calls: &[Call], priority: Priority) -> Vec<Reply> {
        self.run(calls, priority, None).await
    }

    /// Subscribes over the WebSocket. The queue closes when the connection does.
    pub(super) async fn subscribe(
        &self,
        params: impl serde::Serialize,
        capacity: usize,
    ) -> Result<mpsc::Receiver<Box<RawValue>>, CallError> {
        let (sink, queue) = mpsc::channel(capacity);
        let call = [Call::new("eth_subscribe", params)];
        self.run(&call, Priority::Essential, Some(sink)).await.swap_remove(0).map(|_| queue)
    }

    async fn run(&self, calls: &[Call], priority: Priority, sink: Option<Sink>) -> Vec<Reply> {
        let turn = match priority {
            Priority::Essential => None,
            Priority::Sheddable => timeout(TIMEOUT, self.sheddable.acquire()).await.ok(),
        };
        let mut replies = vec![Err(CallError::Throttled); calls.len()];
        if priority == Priority::Sheddable && turn.is_none() {
            return replies;
        }
        let give_up = Instant::now() + PATIENCE;
        let mut todo: VecDeque<usize> = (0..calls.len()).collect();
        let (mut size, mut may_retry) = (MAX_BATCH, true);
        while !todo.is_empty() {
            if let Some(until) = self.throttled_until() {
                if priority == Priority::Sheddable || until > give_up {
                    break;
                }
                sleep_until(until).await;
                continue;
            }
            let mut bytes = 0;
            let fitting =
                todo.iter().take(size.min(self.batch_limit.load(Relaxed))).take_while(|i| {
                    bytes += calls[**i].len();
                    bytes <= MAX_MESSAGE
                });
            let sent: Vec<_> = todo.drain(..fitting.count().max(1)).collect();
            let message: Vec<_> = sent.iter().map(|index| &calls[*index]).collect();
            let half = sent.len().div_ceil(2);
            let again = match self.exchange(&message, sink.clone()).await {
                Ok(outcomes) => {
                    let mut again = Vec::new();
                    for (index, outcome) in sent.into_iter().zip(outcomes) {
                        match outcome {
                            Some(reply) => replies[index] = reply,
                            None => again.push(index),
                        }
                    }
                    again
                }
                Err(failure @ Failure::Throttled(_)) => {
                    self.explain(failure);
                    sent
                }
                Err(Failure::RequestTooLarge | Failure::ReplyTooLarge) if sent.len() > 1 => sent,
                // An idle connection may have been closed just as it was reused.
                Err(Failure::Broken(_)) if std::mem::take(&mut may_retry) => {
                    sent.into_iter().rev().for_each(|index| todo.push_front(index));
                    continue;
                }
                Err(failure) => {
                    let concerns_all = matches!(failure, Failure::Broken(_) | Failure::TimedOut);
                    let rest = if concerns_all { std::mem::take(&mut todo) } else { [].into() };
                    let error = self.explain(failure);
                    sent.into_iter().chain(rest).for_each(|i| replies[i] = Err(error.clone()));
                    self.poke.notify_one();
                    continue;
                }
            };
            if !again.is_empty() {
                // After throttling too: a batch may be more than the provider allows in a second.
                size = half;
            }
            again.into_iter().rev().for_each(|index| todo.push_front(index));
        }
        replies
    }

    /// Sends one message. A call that should be sent again, later or in a smaller batch, gets `None`.
    async fn exchange(
        &self,
        calls: &[&Call],
        sink: Option<Sink>,
    ) -> Result<Vec<Option<Reply>>, Failure> {
        let count = calls.len() as u64;
        let first = self.next_id.fetch_add(count, Relaxed);
        counter!("txpool_upstream_calls_total", &self.label()).increment(count);
        let started = Instant::now();
        let exchange =
            self.transport.exchange(wire::encode(calls, first), first..first + count, sink);
        let envelopes = timeout(TIMEOUT, exchange).await.unwrap_or(Err(Failure::TimedOut))?;
        histogram!("txpool_upstream_request_seconds", &self.label()).record(started.elapsed());

        let mut by_call: Vec<Option<Envelope>> = calls.iter().map(|_| None).collect();
        let mut general: Option<Fault> = None;
        for envelope in envelopes {
            let index = envelope.id.and_then(|id| usize::try_from(id.checked_sub(first)?).ok());
            match index.and_then(|index| by_call.get_mut(index)) {
                Some(slot) => *slot = Some(envelope),
                None => general = envelope.error.or(general),
            }
        }
        let is_batch = calls.len() > 1;
        let (mut throttled, mut over_limit) = (false, false);
        let outcomes = calls.iter().zip(by_call).map(|(call, envelope)| {
            let answered = envelope.is_some();
            let (result, fault) = envelope.map_or((None, general.clone()), |e| (e.result, e.error));
            match fault {
                Some(fault) if fault.is_rate_limit(call.method) => throttled = true,
                Some(fault) if is_batch && fault.is_reply_limit() => {}
                _ if is_batch && !answered => over_limit = true,
                Some(fault) if is_batch && fault.is_batch_limit() => over_limit = true,
                Some(fault) => return Some(Err(CallError::Rpc(self.rpc_error(fault)))),
                None if answered => return Some(Ok(result.unwrap_or_default())),
                None => return Some(Err(CallError::Failed("it left a call unanswered".into()))),
            }
            None
        });
        let outcomes = outcomes.collect();
        if throttled {
            self.back_off(None);
        } else {
            self.throttle.lock().streak = 0;
            let limit = calls.len() / 2;
            if over_limit && self.batch_limit.fetch_min(limit, Relaxed) > limit {
                tracing::debug!(upstream = self.name(), limit, "upstream limits batches");
            }
        }
        Ok(outcomes)
    }

    /// Forgets what was learnt of the node's limits, since another may now stand at its address.
    pub(super) fn forget_limits(&self) {
        self.batch_limit.store(MAX_BATCH, Relaxed);
        self.has_account_info.store(true, Relaxed);
    }

    fn back_off(&self, asked: Option<Duration>) {
        counter!("txpool_upstream_throttled_total", &self.label()).increment(1);
        let now = Instant::now();
        let mut throttle = self.throttle.lock();
        // The messages that were in flight together count as one.
        if throttle.until.is_none_or(|until| until <= now) {
            throttle.streak += 1;
        }
        let guess = FIRST_WAIT * (1 << throttle.streak.clamp(1, 5)) / 2;
        let wait = asked.unwrap_or(guess).clamp(FIRST_WAIT, LONGEST_WAIT);
        throttle.until = throttle.until.max(Some(now + wait));
    }

    /// Takes note of a failure, and puts it in words that may be shown.
    fn explain(&self, failure: Failure) -> CallError {
        let text = match failure {
            Failure::Throttled(wait) => {
                self.back_off(wait);
                return CallError::Throttled;
            }
            Failure::TimedOut => format!("no reply within {TIMEOUT:?}"),
            Failure::RequestTooLarge => "the request is too large for it".into(),
            Failure::ReplyTooLarge => "its reply is too large".into(),
            Failure::Broken(text) => self.scrub(&text),
        };
        counter!("txpool_upstream_errors_total", &self.label()).increment(1);
        CallError::Failed(text)
    }

    fn rpc_error(&self, Fault { code, message, data }: Fault) -> RpcError {
        let data = data
            .map(|data| RawValue::from_string(self.secrets.scrub(data.get())).unwrap_or_default());
        RpcError::owned(code, self.scrub(&message), data)
    }
}
