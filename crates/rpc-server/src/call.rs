//! What the layers and the methods know about the call that they serve.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use alloy_primitives::U128;
use futures_util::stream::AbortHandle;
use jsonrpsee::Extensions;
use jsonrpsee::types::error::METHOD_NOT_FOUND_CODE;
use parking_lot::Mutex;
use rpc_api::types::ErrorData;
use rpc_api::{Method, Role, RpcError};
use tokio_util::sync::CancellationToken;

use crate::auth::Grant;
use crate::config::Access;
use crate::error;
use crate::limits::{Charge, Class, Client, Holder, Memory, Turns};
use crate::render::{CHUNK_SIZE, Json};
use crate::reply::Reply;

/// The subscriptions of one WebSocket, by id.
pub(crate) type Session = Mutex<HashMap<U128, AbortHandle>>;

/// Who is asking, and over which connection.
#[derive(Clone)]
pub(crate) struct Caller {
    pub(crate) access: Access,
    pub(crate) grant: Grant,
    /// Counts its calls.
    pub(crate) calls: metrics::Counter,
    /// The connection.
    pub(crate) holder: Arc<Holder>,
    /// `None` over HTTP.
    pub(crate) session: Option<Arc<Session>>,
    /// Cancelled when the server stops.
    pub(crate) stop: CancellationToken,
    pub(crate) memory: Arc<Memory>,
    pub(crate) turns: Arc<Turns>,
}

impl Caller {
    pub(crate) fn client(&self) -> &Client {
        self.holder.client()
    }

    /// Whether its role is `role` or a higher one.
    pub(crate) fn is_at_least(&self, role: Role) -> bool {
        self.grant.role >= role
    }

    /// Fails unless it may have `what`, which is for `role` and up.
    pub(crate) fn require(&self, role: Role, what: &str) -> Result<(), RpcError> {
        match role {
            _ if self.is_at_least(role) => Ok(()),
            Role::Operator => Err(error::no_such_method(what)),
            // With the code of a missing method, on which wallet libraries try another way.
            _ => Err(RpcError::owned(
                METHOD_NOT_FOUND_CODE,
                format!("{what} is not available without a key of the role {role}"),
                Some(ErrorData::new("forbidden")),
            )),
        }
    }

    /// The name of its key, if it has one.
    pub(crate) fn key_name(&self) -> Option<&str> {
        self.grant.key.as_deref().map(|key| key.name())
    }

    /// Whether the senders of what it sends are local even under `--txpool.nolocals`.
    pub(crate) fn makes_local(&self) -> bool {
        self.grant.key.as_ref().is_some_and(|key| key.makes_local)
    }

    pub(crate) fn session(&self) -> Result<&Arc<Session>, RpcError> {
        self.session.as_ref().ok_or_else(|| error::not_found("notifications not supported"))
    }

    /// A charge of nothing yet to the connection.
    pub(crate) fn charge(&self, class: Class) -> Charge {
        self.memory.charge(&self.holder, class)
    }

    /// A charge of `bytes` to the connection.
    pub(crate) fn reserve(&self, class: Class, bytes: usize) -> Result<Charge, RpcError> {
        let mut charge = self.charge(class);
        charge.grow(bytes).map(|()| charge).map_err(error::no_room)
    }
}

/// One call. It travels in its request's extensions.
pub(crate) struct Call {
    pub(crate) caller: Arc<Caller>,
    /// `None` if the table has no such method.
    pub(crate) method: Option<&'static Method>,
    /// `Bulk` for a long read.
    pub(crate) class: Class,
    /// In a batch, the bytes that its result may have.
    pub(crate) room: OnceLock<usize>,
    rendered: Mutex<Option<Reply>>,
}

impl Call {
    pub(crate) fn new(caller: Arc<Caller>, method: Option<&'static Method>, class: Class) -> Self {
        Self { caller, method, class, room: OnceLock::new(), rendered: Mutex::default() }
    }

    pub(crate) fn of(extensions: &Extensions) -> &Arc<Self> {
        extensions.get().expect("the envelope gives each request its call")
    }

    /// Whether its method is known, and has `property`.
    pub(crate) fn is(&self, property: impl FnOnce(&Method) -> bool) -> bool {
        self.method.is_some_and(property)
    }

    /// Fails if this call is in a batch that has no room for a result of `len` bytes.
    pub(crate) fn check_room(&self, len: usize) -> Result<(), RpcError> {
        if self.room.get().is_some_and(|room| len > *room) {
            return Err(error::response_too_large());
        }
        Ok(())
    }

    /// Answers with text that is already rendered, or is to be streamed, which jsonrpsee would have
    /// to copy and scan. The method returns the placeholder that this gives, and it is not sent.
    pub(crate) fn answer_with<T: Default>(&self, reply: impl Into<Reply>) -> T {
        *self.rendered.lock() = Some(reply.into());
        T::default()
    }

    pub(crate) fn take_rendered(&self) -> Option<Reply> {
        self.rendered.lock().take()
    }

    pub(crate) fn writer(&self) -> Writer<'_> {
        let charge = self.caller.charge(self.class);
        Writer { turns: &self.caller.turns, reply: Reply::default(), charge }
    }
}

/// Builds a long result in chunks, charging each and taking a turn after it.
pub(crate) struct Writer<'a> {
    turns: &'a Turns,
    reply: Reply,
    charge: Charge,
}

impl Writer<'_> {
    pub(crate) const fn len(&self) -> usize {
        self.reply.len()
    }

    pub(crate) const fn json(&mut self) -> &mut Json {
        &mut self.reply.tail
    }

    /// To be called between items.
    pub(crate) async fn pause(&mut self) -> Result<(), RpcError> {
        if self.reply.tail.len() >= CHUNK_SIZE {
            self.reply.seal();
            self.charge.grow_to(self.reply.len() + CHUNK_SIZE).map_err(error::no_room)?;
            self.turns.take().await;
        }
        Ok(())
    }

    pub(crate) fn finish(mut self) -> Reply {
        self.reply.attach(self.charge);
        self.reply
    }
}
