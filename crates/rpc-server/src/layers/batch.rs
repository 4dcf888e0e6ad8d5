//! Runs a batch.
//!
//! Its calls take effect in order, as in geth, so each read in it sees exactly the sends before it.
//! Yet all its sends are recovered in parallel up front, and share one sync at the end, and
//! neighbouring reads of the chain wait for it together.

use std::sync::Arc;

use alloy_primitives::TxHash;
use futures_util::stream::{FuturesOrdered, StreamExt};
use jsonrpsee::server::middleware::rpc::Batch;
use jsonrpsee::types::Request;
use pool_service::{Rejected, SendTerms, Service};
use rpc_api::types::RawTransaction;
use rpc_api::{Method, RpcError, params};

use super::middleware::{Calls, Middleware, batch_caller, entry_request};
use super::shutdown::out_of_time;
use crate::call::{Call, Caller};
use crate::error;
use crate::limits::Class;
use crate::methods::terms_of;
use crate::render::Json;
use crate::reply::Answer;

/// How many of a batch's reads may wait for the chain at once.
const CONCURRENT_READS: usize = 32;
/// What one of them holds while it waits.
const WAITING_READ_SIZE: usize = 8 << 10;
/// This many short reads are one slice of long work.
const CALLS_PER_TURN: usize = 32;
const SHORT_ERROR: usize = 512;
/// Arguments of more items may take much more memory than their text, which the usual way charges.
const MAX_SEND_ITEMS: usize = 64;

#[derive(Clone)]
pub(crate) struct Batches {
    pub(crate) service: Arc<Service>,
    /// The bytes of one batch's replies.
    pub(crate) reply_limit: usize,
}

/// How one entry of a batch is run.
enum Step<'a> {
    /// With the other sends.
    Send(Option<SendTerms>),
    /// Beside its neighbours, since it may wait for the chain and changes nothing.
    Beside(Request<'a>),
    Alone(Request<'a>),
    Refused(RpcError),
}

impl<'a> Step<'a> {
    /// Collects the bytes of a well-formed send in `raws`. Any other gets its error the usual way.
    fn of(entry: Result<Request<'a>, RpcError>, raws: &mut Vec<Vec<u8>>) -> Self {
        let request = match entry {
            Ok(request) => request,
            Err(error) => return Self::Refused(error),
        };
        if let Some((raw, terms)) = read_send(&request) {
            raws.push(raw);
            return Self::Send(terms);
        }
        let call = Call::of(&request.extensions);
        let may_wait = |method: &Method| {
            method.pin.is_some() || (method.has_read_barrier && call.class == Class::Wallet)
        };
        if call.is(may_wait) { Self::Beside(request) } else { Self::Alone(request) }
    }
}

/// The bytes and the terms of `request`, if it is a well-formed send.
fn read_send(request: &Request<'_>) -> Option<(Vec<u8>, Option<SendTerms>)> {
    let params = request.params.as_deref();
    match &*request.method {
        "eth_sendRawTransaction" => Some((RawTransaction::from_params(params)?.0, None)),
        "txpool_send" if params?.get().matches(',').nth(MAX_SEND_ITEMS).is_none() => {
            let (send,) = params::parse(params).ok()?;
            let (raw, terms) = terms_of(&Call::of(&request.extensions).caller, send).ok()?;
            Some((raw, Some(terms)))
        }
        _ => None,
    }
}

/// The answers so far. `None` stands for a send, whose outcome comes with the sync.
struct Answers {
    list: Vec<Option<Answer>>,
    room: usize,
    /// Once the replies have reached their limit, nothing more is run.
    is_full: bool,
}

impl Answers {
    /// An answer that does not fit is dropped, unless its call has had effects.
    fn push(&mut self, answer: Answer, has_effects: bool) {
        // Only a long error, such as a revert with its data, takes room.
        let size = match &answer {
            Ok(reply) => reply.len(),
            Err(error) => error::size(error).saturating_sub(SHORT_ERROR),
        };
        self.is_full = size > self.room || answer.as_ref().is_err_and(error::is_too_large);
        if !self.is_full || has_effects {
            self.room = self.room.saturating_sub(size);
            self.list.push(Some(answer));
        }
    }
}

impl Middleware for Batches {
    async fn batch<S: Calls>(&self, batch: Batch<'_>, next: &S) -> Vec<Answer> {
        let Some(caller) = batch_caller(&batch) else { return next.batch(batch).await };
        let count = batch.len();
        let mut raws = Vec::new();
        let steps: Vec<_> =
            batch.into_iter().map(|entry| Step::of(entry_request(entry), &mut raws)).collect();
        let mut answers =
            Answers { list: Vec::with_capacity(count), room: self.reply_limit, is_full: false };
        let outcomes = tokio::select! {
            biased;
            outcomes = self.run(steps, raws, &caller, next, &mut answers) => Some(outcomes),
            () = out_of_time(&caller.stop) => None,
        };
        let not_run =
            if outcomes.is_some() { error::response_too_large } else { error::interrupted };
        let mut outcomes = outcomes.into_iter().flatten();
        let mut sent = || match outcomes.next() {
            Some(Ok(hash)) => Ok(Json::of(&hash).into()),
            Some(Err(rejected)) => Err(error::rejected(rejected)),
            None => Err(error::interrupted()),
        };
        answers.list.resize_with(count, || Some(Err(not_run())));
        answers.list.into_iter().map(|answer| answer.unwrap_or_else(&mut sent)).collect()
    }
}

impl Batches {
    /// Returns the outcomes of the sends that were made.
    async fn run<S: Calls>(
        &self,
        steps: Vec<Step<'_>>,
        raws: Vec<Vec<u8>>,
        caller: &Caller,
        next: &S,
        answers: &mut Answers,
    ) -> Vec<Result<TxHash, Rejected>> {
        let mut sends = match raws.is_empty() {
            true => None,
            false => Some(self.service.check(raws).await.making_local(caller.makes_local())),
        };
        let mut steps = steps.into_iter().peekable();
        while !answers.is_full
            && let Some(step) = steps.next()
        {
            if !matches!(step, Step::Send(_)) {
                sends.iter_mut().for_each(|sends| sends.release_places());
            }
            match step {
                Step::Send(first) => {
                    let (sends, mut run) =
                        (sends.as_mut().expect("a send was collected"), vec![first]);
                    while let Some(Step::Send(terms)) =
                        steps.next_if(|it| matches!(it, Step::Send(_)))
                    {
                        run.push(terms);
                    }
                    answers.list.resize_with(answers.list.len() + run.len(), || None);
                    self.service.admit_with(sends, run).await;
                }
                Step::Beside(first) => {
                    let mut reads = vec![first];
                    while let Some(Step::Beside(request)) =
                        steps.next_if(|step| matches!(step, Step::Beside(_)))
                    {
                        reads.push(request);
                    }
                    read_together(reads, caller, next, answers).await;
                }
                Step::Alone(request) => {
                    let call = Call::of(&request.extensions);
                    let has_effects = call.is(|method| method.has_effects);
                    if call.is(|method| method.reads_events) {
                        sends.iter().for_each(|sends| sends.show_in_events());
                    }
                    call.room.get_or_init(|| answers.room);
                    let answer = paced(answers.list.len(), request, caller, next).await;
                    answers.push(answer, has_effects);
                }
                Step::Refused(error) => answers.list.push(Some(Err(error))),
            }
        }
        match sends {
            Some(sends) => sends.finish().await,
            None => Vec::new(),
        }
    }
}

async fn read_together<S: Calls>(
    reads: Vec<Request<'_>>,
    caller: &Caller,
    next: &S,
    answers: &mut Answers,
) {
    // Without room for more, they run one at a time.
    let width = reads.len().min(CONCURRENT_READS);
    let charge = caller.reserve(Class::Bulk, width * WAITING_READ_SIZE);
    let width = if charge.is_ok() { width } else { 1 };
    let (mut reads, mut waiting) = (reads.into_iter(), FuturesOrdered::new());
    while !answers.is_full {
        while waiting.len() < width
            && let Some(request) = reads.next()
        {
            waiting.push_back(paced(answers.list.len() + waiting.len(), request, caller, next));
        }
        let Some(answer) = waiting.next().await else { break };
        answers.push(answer, false);
    }
}

async fn paced<S: Calls>(index: usize, request: Request<'_>, caller: &Caller, next: &S) -> Answer {
    if (index + 1).is_multiple_of(CALLS_PER_TURN) {
        caller.turns.take().await;
    }
    next.call(request).await
}
