//! The JSON-RPC envelope, for both transports: text in, requests to the layers, text out.
//!
//! It is geth's, where jsonrpsee's differs: any number or string is an id and comes back as it was
//! written, a call without one is run all the same, and the errors have geth's words. So the ids stay
//! here, and the layers see none.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use jsonrpsee::server::middleware::rpc::{Batch, BatchEntry, BatchEntryErr};
use jsonrpsee::types::{Id, Request};
use rpc_api::{Method, RpcError};
use serde::de::value::MapAccessDeserializer;
use serde::de::{IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use crate::call::{Call, Caller};
use crate::error;
use crate::layers::Calls;
use crate::limits::Class;
use crate::render::Json;
use crate::reply::{Answer, Reply};

/// What a call of a batch holds beside its text: its request, its context and a short answer.
const ENTRY_SIZE: usize = 1 << 10;
/// Up to this many bytes, an id or an error is covered by what its connection or call is charged.
const SHORT: usize = 512;

#[derive(Default, Deserialize)]
struct Entry<'a> {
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

impl<'a> Entry<'a> {
    /// Well-formed JSON that is not a call is an invalid request, not a parse error.
    fn parse(text: &'a str) -> Option<Self> {
        let entry = serde_json::from_str(text).ok().map(|Object(entry)| entry);
        entry.or_else(|| serde_json::from_str::<IgnoredAny>(text).ok().map(|_| Self::default()))
    }

    fn has_valid_id(&self) -> bool {
        self.id.is_none_or(|id| !id.get().starts_with(['{', '[']))
    }

    fn is_valid(&self) -> bool {
        let version = self.jsonrpc.map(RawValue::get);
        version == Some("\"2.0\"") && !self.method.is_empty() && self.has_valid_id()
    }

    /// The id of its reply, if it is owed one.
    fn reply_id(&self) -> Option<&'a str> {
        let id = self.id.filter(|_| self.has_valid_id()).map(RawValue::get);
        if self.is_valid() { id } else { id.or(Some("null")) }
    }

    /// Its row in the table, and its class.
    fn look_up(&self) -> (Option<&'static Method>, Class) {
        let method = rpc_api::method(&self.method);
        // One that the table lacks may be passed through, and its cost is not known.
        let is_long = method.is_none_or(|method| method.is_long(self.params));
        (method, if is_long { Class::Bulk } else { Class::Wallet })
    }

    fn request(&self, caller: &Arc<Caller>) -> Result<Request<'_>, RpcError> {
        if !self.is_valid() {
            return Err(error::invalid_request("invalid request"));
        }
        let (method, class) = self.look_up();
        let call = Call::new(caller.clone(), method, class);
        let mut request = Request::borrowed(&self.method, self.params, Id::Null);
        request.extensions.insert(Arc::new(call));
        Ok(request)
    }
}

/// One HTTP body or WebSocket message.
pub(crate) struct Message<'a>(Content<'a>);

enum Content<'a> {
    Single(Entry<'a>),
    Batch(Vec<Entry<'a>>),
}

impl<'a> Message<'a> {
    /// A message that cannot be run gives its response as the error.
    pub(crate) fn parse(bytes: &'a [u8], batch_limit: usize) -> Result<Self, Reply> {
        let broken = || response("null", Err(error::parse_error()));
        let text = str::from_utf8(bytes).map_err(|_| broken())?;
        if !text.trim_start().starts_with('[') {
            return Entry::parse(text).map(|entry| Self(Content::Single(entry))).ok_or_else(broken);
        }
        // Only a batch with a faulty entry is scanned again, to read each entry by itself.
        let count = batch_limit.saturating_add(1);
        let by_itself = |entry: &'a RawValue| Entry::parse(entry.get()).unwrap_or_default();
        let entries = FirstEntries { count, read: |Object(entry)| entry }.of(text);
        let entries = entries
            .or_else(|| FirstEntries { count, read: by_itself }.of(text))
            .ok_or_else(broken)?;
        if entries.is_empty() {
            return Err(response("null", Err(error::invalid_request("empty batch"))));
        }
        if entries.len() > batch_limit {
            let id = entries.iter().find_map(Entry::reply_id).unwrap_or("null");
            return Err(responses([(Some(id), Err(error::invalid_request("batch too large")))]));
        }
        Ok(Self(Content::Batch(entries)))
    }

    /// Runs it. The response is empty if it held only notifications.
    pub(crate) async fn run(&self, caller: &Arc<Caller>, service: &impl Calls) -> Reply {
        let entry = match &self.0 {
            Content::Single(entry) => entry,
            Content::Batch(entries) => return Box::pin(run_batch(entries, caller, service)).await,
        };
        let answer = match entry.request(caller) {
            Ok(request) => service.call(request).await,
            Err(error) => Err(error),
        };
        let Some(id) = entry.reply_id() else { return Reply::default() };
        let uncharged = uncharged_size(id, &answer);
        let mut reply = response(id, answer);
        if uncharged > SHORT {
            let mut charge = caller.charge(Class::Wallet);
            charge.set(uncharged);
            reply.attach(charge);
        }
        reply
    }

    /// Gives each of its calls `error`, and runs none.
    pub(crate) fn refuse(&self, error: &RpcError) -> Reply {
        match &self.0 {
            Content::Single(entry) => {
                response(entry.reply_id().unwrap_or("null"), Err(error.clone()))
            }
            Content::Batch(entries) => refuse_all(entries, error),
        }
    }
}

async fn run_batch(entries: &[Entry<'_>], caller: &Arc<Caller>, service: &impl Calls) -> Reply {
    let is_bulk = entries.iter().any(|entry| entry.look_up().1 == Class::Bulk);
    let class = if is_bulk { Class::Bulk } else { Class::Wallet };
    let mut charge = match caller.reserve(class, entries.len() * ENTRY_SIZE) {
        Ok(charge) => charge,
        Err(error) => return refuse_all(entries, &error),
    };
    let requests = entries.iter().map(|entry| {
        let request = entry.request(caller).map(BatchEntry::Call);
        request.map_err(|error| BatchEntryErr::new(Id::Null, error))
    });
    let answers = service.batch(Batch::from(requests.collect())).await;
    let mut uncharged = charge.bytes();
    let answers = entries.iter().map(Entry::reply_id).zip(answers).inspect(|(id, answer)| {
        uncharged += id.map_or(0, |id| uncharged_size(id, answer).saturating_sub(SHORT));
    });
    let mut reply = responses(answers);
    charge.set(uncharged);
    reply.attach(charge);
    reply
}

/// The layers charge results, but not ids and errors, which can echo a whole request.
fn uncharged_size(id: &str, answer: &Answer) -> usize {
    id.len() + answer.as_ref().err().map_or(0, error::size)
}

fn refuse_all(entries: &[Entry<'_>], error: &RpcError) -> Reply {
    responses(entries.iter().map(|entry| (entry.reply_id(), Err(error.clone()))))
}

fn responses<'a>(answers: impl IntoIterator<Item = (Option<&'a str>, Answer)>) -> Reply {
    let mut reply = Reply::default();
    for (id, answer) in answers {
        let Some(id) = id else { continue };
        let separator = if reply.is_empty() { "[" } else { "," };
        reply.tail.raw(separator);
        write_response(&mut reply, id, answer);
    }
    if !reply.is_empty() {
        reply.tail.raw("]");
    }
    reply
}

fn response(id: &str, answer: Answer) -> Reply {
    let mut reply = Reply::from(Json::with_capacity(128));
    write_response(&mut reply, id, answer);
    reply
}

fn write_response(reply: &mut Reply, id: &str, answer: Answer) {
    reply.tail.raw(r#"{"jsonrpc":"2.0","id":"#).raw(id);
    match answer {
        Ok(result) => {
            reply.tail.raw(r#","result":"#);
            reply.append(result);
        }
        Err(error) => _ = reply.tail.raw(r#","error":"#).value(&error),
    }
    reply.tail.raw("}");
}

/// An entry that was written as an object. serde would take a list of its fields too.
#[derive(Default)]
struct Object<'a>(Entry<'a>);

impl<'de> Deserialize<'de> for Object<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Object<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a call")
    }

    fn visit_map<A: MapAccess<'de>>(self, fields: A) -> Result<Self, A::Error> {
        Entry::deserialize(MapAccessDeserializer::new(fields)).map(Self)
    }
}

/// Reads the first `count` entries of a batch, and only checks the rest.
struct FirstEntries<'a, T> {
    count: usize,
    read: fn(T) -> Entry<'a>,
}

impl<'a, T: Deserialize<'a>> FirstEntries<'a, T> {
    fn of(self, batch: &'a str) -> Option<Vec<Entry<'a>>> {
        let mut json = serde_json::Deserializer::from_str(batch);
        json.deserialize_seq(self).ok().filter(|_| json.end().is_ok())
    }
}

impl<'de, T: Deserialize<'de>> Visitor<'de> for FirstEntries<'de, T> {
    type Value = Vec<Entry<'de>>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a batch")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Self::Value, A::Error> {
        let mut entries = Vec::new();
        while let Some(entry) = list.next_element()? {
            if entries.len() < self.count {
                entries.push((self.read)(entry));
            }
        }
        Ok(entries)
    }
}
