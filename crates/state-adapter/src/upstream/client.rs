//! Calls to one node, within its limits.
//!
//! A provider's limits are learnt from its refusals. A batch that it refuses as a whole is halved and
//! sent again, and after a 429 nothing is sent until the wait is over.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use metrics::{counter, histogram};
use parking_lot::Mutex;
use rpc_api::RpcError;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use tokio::sync::{Notify, Semaphore, mpsc};
use tokio::time::{Instant, sleep_until, timeout};

use super::endpoint::{Endpoint, Role};
use super::limits::{Limits, Size};
use super::redact::Secrets;
use super::transport::{Failure, Sink, Transport};
use super::wire::{self, Call, CallError, Envelope, Fault, Reply, parse};
use crate::Priority;

/// For one message and its reply.
pub(super) const TIMEOUT: Duration = Duration::from_secs(15);
/// How long an essential call waits for throttling to end.
const MAX_THROTTLED_WAIT: Duration = Duration::from_secs(15);
/// The wait after throttling that names none. It doubles while the throttling lasts.
const FIRST_WAIT: Duration = Duration::from_millis(250);
/// No `Retry-After` shuts an upstream out for longer.
const LONGEST_WAIT: Duration = Duration::from_secs(300);
/// Sheddable messages in flight. Essential ones are bounded by their callers, and never queue
/// behind these.
const MAX_SHEDDABLE: usize = 64;
/// Wallets' calls in flight. Each kind has slots of its own, so that slow log queries hold up
/// neither receipts nor the checks of a send. The server lets one client take half of them.
const MAX_SHORT_READS: usize = 128;
const MAX_LONG_READS: usize = 64;
/// When this many lone calls in a row get an HTTP error, the fault is the node's and not theirs.
const MAX_REJECTED_CALLS: u32 = 3;
const MAX_ERROR_CHARS: usize = 1024;

#[derive(Default)]
struct Throttle {
    until: Option<Instant>,
    /// Waits since the last message that went through.
    streak: u32,
}

/// How a call ended.
#[derive(Clone)]
pub(super) struct Completed {
    pub(super) reply: Reply,
    /// Whether the node may have acted on a try whose answer was lost.
    pub(super) lost_answer: bool,
}

/// What a message brought for one of its calls.
enum Progress {
    Answered(Reply),
    Throttled,
    /// The node did not run it, since the batch was too large.
    BatchRefused,
    /// The node may have run it, but its answer is not in the reply.
    Unanswered,
}

/// A JSON-RPC client of one upstream.
pub(super) struct Client {
    name: Arc<str>,
    pub(super) role: Role,
    secrets: Secrets,
    pub(super) transport: Transport,
    /// Asks the watcher to look now.
    pub(super) poke: Notify,
    /// Cleared once the node turns out to lack `eth_getAccountInfo`.
    pub(super) has_account_info: AtomicBool,
    /// Cleared once the node turns out to take no block hash in a state read (EIP-1898).
    pub(super) takes_block_hash: AtomicBool,
    /// Whether it can change a balance without making a block, once that has been asked.
    pub(super) is_dev_node: Mutex<Option<bool>>,
    throttle: Mutex<Throttle>,
    limits: Mutex<Limits>,
    next_id: AtomicU64,
    sheddable: Semaphore,
    short_reads: Semaphore,
    long_reads: Semaphore,
}

impl Client {
    /// `None` unless the URL is one of http(s) or ws(s).
    pub(super) fn new(name: &str, endpoint: &Endpoint) -> Option<Self> {
        Some(Self {
            name: name.into(),
            role: endpoint.role,
            secrets: Secrets::of(&endpoint.url, endpoint.proxy.as_ref(), &endpoint.headers),
            transport: Transport::new(endpoint)?,
            poke: Notify::new(),
            has_account_info: AtomicBool::new(true),
            takes_block_hash: AtomicBool::new(true),
            is_dev_node: Mutex::default(),
            throttle: Mutex::default(),
            limits: Mutex::default(),
            next_id: AtomicU64::new(1),
            sheddable: Semaphore::new(MAX_SHEDDABLE),
            short_reads: Semaphore::new(MAX_SHORT_READS),
            long_reads: Semaphore::new(MAX_LONG_READS),
        })
    }

    /// `scheme://host:port`, with `#2` and so on where several upstreams share that.
    pub(super) fn name(&self) -> &str {
        &self.name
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

    /// Forgets which methods the node lacks, since another may now stand at its address. Limits on
    /// size stay: exceeding one may be what closed the last connection.
    pub(super) fn forget_capabilities(&self) {
        self.has_account_info.store(true, Relaxed);
        self.takes_block_hash.store(true, Relaxed);
        *self.is_dev_node.lock() = None;
    }

    /// Waits for throttling to end, and opens the WebSocket if there is one.
    pub(super) async fn connect(&self) -> Result<(), CallError> {
        if let Some(until) = self.throttled_until() {
            sleep_until(until).await;
        }
        let connected = timeout(TIMEOUT, self.transport.connect()).await;
        connected.unwrap_or(Err(Failure::TimedOut)).map_err(|failure| self.explain(failure))
    }

    /// Whether anything answers at the node's address, even if only with an error.
    pub(super) async fn probe(&self) -> Result<(), CallError> {
        match self.exchange(&[&Call::bare("eth_chainId")], None).await {
            Err(
                failure @ (Failure::Unreachable(_) | Failure::TimedOut | Failure::Disconnected),
            ) => Err(self.explain(failure)),
            _ => Ok(()),
        }
    }

    /// The result of an essential call.
    pub(super) async fn get<T: DeserializeOwned>(&self, call: Call) -> Result<T, CallError> {
        parse(self.call(call, Priority::Essential).await)
    }

    pub(super) async fn call(&self, call: Call, priority: Priority) -> Reply {
        self.batch(&[call], priority).await.swap_remove(0)
    }

    /// One reply for each call. The calls reach the node in order, in as few messages as it allows.
    pub(super) async fn batch(&self, calls: &[Call], priority: Priority) -> Vec<Reply> {
        match priority {
            Priority::Essential => replies(self.run(calls, priority, None).await),
            Priority::Sheddable => self.run_in_slot(&self.sheddable, calls).await,
        }
    }

    /// Passes on a wallet's call. It is shed like any that is not essential.
    pub(super) async fn forward(&self, call: &Call, is_long: bool) -> Reply {
        let slots = if is_long { &self.long_reads } else { &self.short_reads };
        self.run_in_slot(slots, std::slice::from_ref(call)).await.swap_remove(0)
    }

    async fn run_in_slot(&self, slots: &Semaphore, calls: &[Call]) -> Vec<Reply> {
        match timeout(TIMEOUT, slots.acquire()).await {
            Ok(_permit) => replies(self.run(calls, Priority::Sheddable, None).await),
            Err(_) => vec![Err(CallError::Throttled); calls.len()],
        }
    }

    /// Like [`Self::batch`], for calls that change something at the node.
    pub(super) async fn write(&self, calls: &[Call]) -> Vec<Completed> {
        self.run(calls, Priority::Essential, None).await
    }

    /// Subscribes over the WebSocket. The queue closes when the connection does.
    pub(super) async fn subscribe(
        &self,
        params: impl serde::Serialize,
        capacity: usize,
    ) -> Result<mpsc::Receiver<Box<RawValue>>, CallError> {
        let (sink, queue) = mpsc::channel(capacity);
        let call = [Call::new("eth_subscribe", params)];
        self.run(&call, Priority::Essential, Some(sink)).await.swap_remove(0).reply.map(|_| queue)
    }

    async fn run(&self, calls: &[Call], priority: Priority, sink: Option<Sink>) -> Vec<Completed> {
        let mut run = Run::new(calls);
        let give_up = Instant::now() + MAX_THROTTLED_WAIT;
        while !run.todo.is_empty() {
            if let Some(until) = self.throttled_until() {
                if priority == Priority::Sheddable || until > give_up {
                    break;
                }
                sleep_until(until).await;
                continue;
            }
            let message = run.next_message(self.limits.lock().message(Instant::now()));
            if self.limits.lock().would_disconnect(message.size.bytes, Instant::now()) {
                run.fail(&message.calls, &CallError::RequestTooLarge { proven: false });
                continue;
            }
            let sent: Vec<_> = message.calls.iter().map(|index| &calls[*index]).collect();
            match self.exchange(&sent, sink.clone()).await {
                Ok(progress) => {
                    if let Some(refused) = run.advance(message, progress) {
                        tracing::debug!(
                            upstream = self.name(),
                            ?refused,
                            "upstream limits batches"
                        );
                        self.limits.lock().note_refused(refused, Instant::now());
                    }
                }
                Err(failure) => self.recover(&mut run, message, failure),
            }
        }
        run.completed
    }

    /// Decides what becomes of the calls of a message that failed as a whole.
    fn recover(&self, run: &mut Run<'_>, message: Message, failure: Failure) {
        if failure.may_have_arrived() {
            message.calls.iter().for_each(|index| run.completed[*index].lost_answer = true);
        }
        let is_batch = message.calls.len() > 1;
        match failure {
            Failure::Throttled { wait, .. } => {
                self.back_off(wait);
                // A batch may be more than the provider allows in a second.
                return run.halve(message);
            }
            Failure::ReplyTooLarge if is_batch => return run.halve(message),
            // An idle connection may have been closed just as it was reused.
            Failure::Broken(_) if std::mem::take(&mut run.may_retry) => {
                return run.requeue(message.calls);
            }
            Failure::RequestTooLarge(_) | Failure::Rejected(_) | Failure::Broken(_) if is_batch => {
                run.refused = Some(message.size);
                return run.halve(message);
            }
            Failure::Disconnected => {
                self.limits.lock().note_disconnected(message.size, Instant::now());
            }
            _ => {}
        }
        let concerns_the_rest = match failure {
            Failure::RequestTooLarge(_) | Failure::ReplyTooLarge => false,
            Failure::Rejected(_) => {
                run.rejected_calls += 1;
                run.rejected_calls >= MAX_REJECTED_CALLS
            }
            _ => true,
        };
        let error = self.explain(failure);
        run.fail(&message.calls, &error);
        if concerns_the_rest {
            let rest = Vec::from(std::mem::take(&mut run.todo));
            run.fail(&rest, &error);
            self.poke.notify_one();
        }
    }

    /// Sends one message.
    async fn exchange(
        &self,
        calls: &[&Call],
        sink: Option<Sink>,
    ) -> Result<Vec<Progress>, Failure> {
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
        // geth refuses a batch with one error, under the id of its first call.
        let faults = by_call.iter().flatten().filter_map(|envelope| envelope.error.as_ref());
        let batch_refused = faults.chain(&general).any(Fault::is_batch_limit);
        let progress = calls.iter().zip(by_call).map(|(call, envelope)| {
            let answered = envelope.is_some();
            let (result, fault) = envelope.map_or((None, general.clone()), |e| (e.result, e.error));
            match fault {
                Some(fault) if fault.is_rate_limit(&call.method) => Progress::Throttled,
                Some(fault) if is_batch && fault.is_batch_limit() => Progress::BatchRefused,
                Some(fault) if is_batch && fault.is_reply_limit() => Progress::Unanswered,
                _ if is_batch && !answered && batch_refused => Progress::BatchRefused,
                _ if is_batch && !answered => Progress::Unanswered,
                Some(fault) => Progress::Answered(Err(CallError::Rpc(self.rpc_error(fault)))),
                None if answered => Progress::Answered(Ok(result.unwrap_or_default())),
                None => {
                    Progress::Answered(Err(CallError::Failed("it left a call unanswered".into())))
                }
            }
        });
        let progress: Vec<_> = progress.collect();
        if progress.iter().any(|call| matches!(call, Progress::Throttled)) {
            self.back_off(None);
        } else {
            self.throttle.lock().streak = 0;
        }
        Ok(progress)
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
        let error = match failure {
            Failure::Throttled { wait, .. } => {
                self.back_off(wait);
                return CallError::Throttled;
            }
            Failure::TimedOut => CallError::Failed(format!("no reply within {TIMEOUT:?}")),
            Failure::RequestTooLarge(Some(fault)) => CallError::Rpc(self.rpc_error(fault)),
            Failure::RequestTooLarge(None) => CallError::RequestTooLarge { proven: true },
            Failure::ReplyTooLarge => CallError::ReplyTooLarge,
            Failure::Rejected(status) => CallError::Failed(format!("HTTP status {status}")),
            Failure::Disconnected => CallError::Failed("the connection is closed".into()),
            Failure::Unreachable(text) | Failure::Broken(text) => {
                CallError::Failed(self.scrub(&text))
            }
        };
        counter!("txpool_upstream_errors_total", &self.label()).increment(1);
        error
    }

    fn rpc_error(&self, Fault { code, message, data }: Fault) -> RpcError {
        let data = data
            .map(|data| RawValue::from_string(self.secrets.scrub(data.get())).unwrap_or_default());
        RpcError::owned(code, self.scrub(&message), data)
    }
}

fn replies(completed: Vec<Completed>) -> Vec<Reply> {
    completed.into_iter().map(|call| call.reply).collect()
}

/// Some of a run's calls, by their positions.
struct Message {
    calls: Vec<usize>,
    size: Size,
}

/// A list of calls on its way to the node, over as many messages as that takes.
struct Run<'a> {
    calls: &'a [Call],
    completed: Vec<Completed>,
    todo: VecDeque<usize>,
    max_calls: usize,
    may_retry: bool,
    /// The last batch that failed as a whole. Its size is blamed once a smaller message passes.
    refused: Option<Size>,
    rejected_calls: u32,
}

impl<'a> Run<'a> {
    fn new(calls: &'a [Call]) -> Self {
        let unsent = Completed { reply: Err(CallError::Throttled), lost_answer: false };
        Self {
            calls,
            completed: vec![unsent; calls.len()],
            todo: (0..calls.len()).collect(),
            max_calls: usize::MAX,
            may_retry: true,
            refused: None,
            rejected_calls: 0,
        }
    }

    fn next_message(&mut self, limit: Size) -> Message {
        let mut size = Size { calls: 0, bytes: 0 };
        for &index in self.todo.iter().take(self.max_calls.min(limit.calls)) {
            let bytes = size.bytes + self.calls[index].len();
            if size.calls > 0 && bytes > limit.bytes {
                break;
            }
            size = Size { calls: size.calls + 1, bytes };
        }
        Message { calls: self.todo.drain(..size.calls).collect(), size }
    }

    /// Takes in the reply to `message`. Returns the size of a batch that is now known to be too large.
    fn advance(&mut self, message: Message, progress: Vec<Progress>) -> Option<Size> {
        let is_refused = progress.iter().any(|call| matches!(call, Progress::BatchRefused))
            || progress.iter().all(|call| matches!(call, Progress::Unanswered));
        let mut again = Vec::new();
        for (index, progress) in message.calls.into_iter().zip(progress) {
            self.completed[index].lost_answer |= matches!(progress, Progress::Unanswered);
            match progress {
                Progress::Answered(reply) => self.completed[index].reply = reply,
                _ => again.push(index),
            }
        }
        if again.is_empty() {
            self.rejected_calls = 0;
            return self.refused.take();
        }
        if is_refused {
            self.refused = Some(message.size);
        }
        self.halve(Message { calls: again, ..message });
        None
    }

    /// Sends the calls of `message` again, in messages of half its size.
    fn halve(&mut self, message: Message) {
        self.max_calls = message.size.calls.div_ceil(2);
        self.requeue(message.calls);
    }

    fn requeue(&mut self, calls: Vec<usize>) {
        calls.into_iter().rev().for_each(|index| self.todo.push_front(index));
    }

    fn fail(&mut self, calls: &[usize], error: &CallError) {
        // The batch that held this call was not at fault.
        self.refused = None;
        calls.iter().for_each(|index| self.completed[*index].reply = Err(error.clone()));
    }
}
