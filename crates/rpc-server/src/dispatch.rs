//! The JSON-RPC envelope and batches, for both transports.
//!
//! A batch's calls take effect in order, as in geth, so each read in it sees exactly the sends before
//! it. Yet all its sends are recovered in parallel up front, and share one sync at the end.

use std::borrow::Cow;
use std::net::IpAddr;
use std::num::NonZeroU32;
use std::sync::Arc;

use futures_util::{StreamExt, stream};
use rpc_api::RpcError;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use crate::methods::{self, Answer, Method};
use crate::render::{Json, Listing};
use crate::watch::Session;
use crate::{Access, Api, error};

/// How many of a batch's reads may wait for an upstream at once.
const CONCURRENT_READS: usize = 32;

/// Who is asking.
pub(crate) struct Caller<'a> {
    pub(crate) api: &'a Arc<Api>,
    pub(crate) access: Access,
    pub(crate) address: IpAddr,
    /// `None` over HTTP.
    pub(crate) session: Option<&'a Session>,
}

/// The text of a reply: none if the request was only notifications.
pub(crate) enum Reply {
    Whole(Vec<u8>),
    /// The first chunk, and the rest.
    Chunked(Vec<u8>, Box<Listing>),
}

#[derive(Default, Deserialize)]
struct Call<'a> {
    #[serde(borrow)]
    jsonrpc: Option<&'a RawValue>,
    #[serde(borrow, default, deserialize_with = "null_too")]
    id: Option<&'a RawValue>,
    #[serde(borrow, default)]
    method: Cow<'a, str>,
    #[serde(borrow)]
    params: Option<&'a RawValue>,
}

/// `"id": null` asks for a reply, and no `id` does not.
fn null_too<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<&'de RawValue>, D::Error> {
    Deserialize::deserialize(deserializer).map(Some)
}

impl Call<'_> {
    fn has_valid_id(&self) -> bool {
        self.id.is_none_or(|id| !id.get().starts_with(['{', '[']))
    }

    fn is_valid(&self) -> bool {
        let version = self.jsonrpc.map(RawValue::get);
        version == Some("\"2.0\"") && !self.method.is_empty() && self.has_valid_id()
    }

    /// The id of its reply, if it is owed one.
    fn reply_id(&self) -> Option<&str> {
        let id = self.id.filter(|_| self.has_valid_id()).map(RawValue::get);
        if self.is_valid() { id } else { id.or(Some("null")) }
    }

    fn is(&self, method: Method) -> bool {
        self.method == method.name() && self.is_valid()
    }
}

impl Caller<'_> {
    /// Answers one HTTP body or WebSocket message.
    pub(crate) async fn respond(&self, request: &[u8]) -> Reply {
        let Ok(text) = str::from_utf8(request) else {
            return failure("null", &error::parse_error());
        };
        if !text.trim_start().starts_with('[') {
            if let Ok(call) = parse_call(text) {
                return self.respond_to_call(&call).await;
            }
        } else if let Ok(calls) = parse_batch(text, self.api.limits.batch) {
            return Box::pin(self.respond_to_batch(&calls)).await;
        }
        failure("null", &error::parse_error())
    }

    /// Answers every call in a message that there is no room to run.
    pub(crate) fn turn_away(&self, request: &[u8]) -> Reply {
        let text = str::from_utf8(request).unwrap_or_default();
        match parse_batch(text, self.api.limits.batch) {
            Ok(calls) => replies(&calls, calls.iter().map(|_| Err(error::no_room()))),
            Err(_) => {
                let call = parse_call(text).unwrap_or_default();
                failure(call.reply_id().unwrap_or("null"), &error::no_room())
            }
        }
    }

    async fn respond_to_call(&self, call: &Call<'_>) -> Reply {
        let answer = match self.check_rate(1) {
            Ok(()) => self.answer(call).await,
            Err(error) => Err(error),
        };
        let Some(id) = call.reply_id() else { return Reply::Whole(Vec::new()) };
        match answer {
            Ok(Answer::Listing(mut listing)) => {
                let mut prefix = Json::default();
                prefix.begin_reply(id).raw(r#""result":"#);
                listing.wrap(prefix, "}");
                let first = listing.next().unwrap_or_default();
                if listing.is_finished() {
                    Reply::Whole(first)
                } else {
                    Reply::Chunked(first, listing)
                }
            }
            Ok(Answer::Json(result)) => {
                let mut reply = Json::with_capacity(result.len() + id.len() + 40);
                reply.reply(id, &Ok(result));
                Reply::Whole(reply.0)
            }
            Err(error) => failure(id, &error),
        }
    }

    async fn respond_to_batch(&self, calls: &[Call<'_>]) -> Reply {
        if calls.is_empty() {
            return failure("null", &error::invalid_request("empty batch"));
        }
        if calls.len() > self.api.limits.batch {
            let id = calls.iter().find_map(Call::reply_id).unwrap_or("null");
            let mut reply = Json::default();
            reply.raw("[").reply(id, &Err(error::invalid_request("batch too large"))).raw("]");
            return Reply::Whole(reply.0);
        }
        match self.check_rate(calls.len()) {
            Ok(()) => replies(calls, self.run_batch(calls).await),
            Err(error) => replies(calls, calls.iter().map(|_| Err(error.clone()))),
        }
    }

    async fn run_batch(&self, calls: &[Call<'_>]) -> Vec<Result<Json, RpcError>> {
        let mut raws = Vec::new();
        let steps: Vec<_> = calls.iter().map(|call| Step::of(call, &mut raws)).collect();
        let mut sends = match raws.is_empty() {
            true => None,
            false => Some(self.api.service.check(raws).await),
        };
        let mut results: Vec<Option<Result<Json, RpcError>>> = Vec::with_capacity(calls.len());
        let mut room = self.api.limits.reply;
        'runs: for run in steps.chunk_by(Step::runs_with) {
            if let (Step::Send, Some(sends)) = (&run[0], &mut sends) {
                sends.admit(run.len()).await;
                results.extend(run.iter().map(|_| None));
                continue;
            }
            let calls = &calls[results.len()..][..run.len()];
            let answers: Vec<_> = calls.iter().map(|call| self.answer(call)).collect();
            let mut answers = stream::iter(answers).buffered(CONCURRENT_READS);
            while let Some(answer) = answers.next().await {
                let result = match answer {
                    Ok(answer) => match answer.within(room).await {
                        Some(json) => Ok(json),
                        None => break 'runs,
                    },
                    Err(error) => Err(error),
                };
                room -= result.as_ref().map_or(0, Json::len);
                results.push(Some(result));
            }
        }
        let mut outcomes = match sends {
            Some(sends) => sends.finish().await.into_iter(),
            None => Vec::new().into_iter(),
        };
        results.resize_with(calls.len(), || Some(Err(error::response_too_large())));
        let mut sent = || outcomes.next().map(methods::send_result);
        results.into_iter().filter_map(|result| result.or_else(&mut sent)).collect()
    }

    async fn answer(&self, call: &Call<'_>) -> Result<Answer, RpcError> {
        if !call.is_valid() {
            return Err(error::invalid_request("invalid request"));
        }
        // A send's one long string is not worth a scan, and its reader takes nothing nested.
        let params = call.params.filter(|_| !call.is(Method::SendRawTransaction));
        if params.is_some_and(|params| depth(params) > self.api.limits.depth) {
            return Err(error::invalid_request(
                "the arguments are nested too deeply (--rpc.json-depth)",
            ));
        }
        self.call(&call.method, call.params).await
    }

    fn check_rate(&self, calls: usize) -> Result<(), RpcError> {
        let Some(rate) = self.api.rate.as_ref().filter(|_| self.access == Access::Public) else {
            return Ok(());
        };
        let calls = NonZeroU32::new(calls as u32).unwrap_or(NonZeroU32::MIN);
        match rate.check_key_n(&self.address, calls) {
            Ok(Ok(())) => Ok(()),
            _ => Err(error::over_limit("calls from this address", "--rpc.rate-limit")),
        }
    }
}

/// How one call of a batch is run.
#[derive(PartialEq, Eq)]
enum Step {
    Send,
    /// May run beside its neighbours.
    Read,
    /// Runs alone.
    Write,
}

impl Step {
    /// Collects the bytes of a well-formed send in `raws`. Any other gets its error the usual way.
    fn of(call: &Call, raws: &mut Vec<Vec<u8>>) -> Self {
        if call.is(Method::SendRawTransaction)
            && let Ok(raw) = methods::raw_transaction(call.params)
        {
            raws.push(raw);
            return Self::Send;
        }
        if call.method.parse().is_ok_and(Method::has_effects) { Self::Write } else { Self::Read }
    }

    fn runs_with(&self, next: &Self) -> bool {
        self == next && *self != Self::Write
    }
}

impl Answer {
    /// The whole text, unless it is longer than `room`.
    async fn within(self, room: usize) -> Option<Json> {
        let json = match self {
            Self::Json(json) => json,
            Self::Listing(mut listing) => {
                let mut json = Json::default();
                while json.len() <= room
                    && let Some(chunk) = listing.next()
                {
                    json.raw(chunk);
                    if !listing.is_finished() {
                        tokio::task::yield_now().await;
                    }
                }
                json
            }
        };
        (json.len() <= room).then_some(json)
    }
}

/// Well-formed JSON that is not a call is an invalid request, not a parse error.
fn parse_call(text: &str) -> serde_json::Result<Call<'_>> {
    let call = serde_json::from_str(text).ok().filter(|_| text.trim_start().starts_with('{'));
    call.map_or_else(|| serde_json::from_str::<&RawValue>(text).map(|_| Call::default()), Ok)
}

/// Reads one call past `limit` at most, which is enough to refuse the batch.
fn parse_batch(text: &str, limit: usize) -> serde_json::Result<Vec<Call<'_>>> {
    let entries: Vec<&RawValue> = serde_json::from_str(text)?;
    entries.into_iter().take(limit.saturating_add(1)).map(|entry| parse_call(entry.get())).collect()
}

/// How deeply arrays and objects nest in well-formed JSON.
fn depth(json: &RawValue) -> usize {
    let (mut depth, mut deepest, mut in_string) = (0, 0, false);
    let mut bytes = json.get().bytes();
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => _ = bytes.next(),
            b'"' => in_string = !in_string,
            b'[' | b'{' if !in_string => (depth, deepest) = (depth + 1, deepest.max(depth + 1)),
            b']' | b'}' if !in_string => depth -= 1,
            _ => {}
        }
    }
    deepest
}

fn replies(calls: &[Call], results: impl IntoIterator<Item = Result<Json, RpcError>>) -> Reply {
    let mut reply = Json::default();
    reply.raw("[");
    for (call, result) in calls.iter().zip(results) {
        if let Some(id) = call.reply_id() {
            reply.reply(id, &result).raw(",");
        }
    }
    let only_notifications = reply.len() == 1;
    reply.close("]");
    Reply::Whole(if only_notifications { Vec::new() } else { reply.0 })
}

fn failure(id: &str, error: &RpcError) -> Reply {
    let mut reply = Json::default();
    reply.reply(id, &Err(error.clone()));
    Reply::Whole(reply.0)
}

impl Json {
    fn begin_reply(&mut self, id: &str) -> &mut Self {
        self.raw(r#"{"jsonrpc":"2.0","id":"#).raw(id).raw(",")
    }

    fn reply(&mut self, id: &str, result: &Result<Self, RpcError>) -> &mut Self {
        match result {
            Ok(result) => self.begin_reply(id).raw(r#""result":"#).raw(&result.0).raw("}"),
            Err(error) => self.begin_reply(id).raw(r#""error":"#).value(error).raw("}"),
        }
    }
}
