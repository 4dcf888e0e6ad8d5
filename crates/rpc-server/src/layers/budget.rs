//! What one call may cost. Its arguments are charged before they are parsed, a long read waits for its
//! turn, and the result is charged until it is written.

use jsonrpsee::types::Request;
use rpc_api::Cost;
use serde_json::value::RawValue;

use super::middleware::{Calls, Middleware};
use crate::call::Call;
use crate::error;
use crate::limits::Class;
use crate::reply::Answer;

/// A value of a few characters takes this much once parsed, with the copies made on its way.
const VALUE_SIZE: usize = 128;
/// What a long read holds while it waits: its futures, and a connection to an upstream.
const LONG_READ_SIZE: usize = 16 << 10;
/// Up to this many bytes are covered by what the connection, or the batch, is charged.
const COVERED: usize = 768;

#[derive(Clone)]
pub(crate) struct Budget {
    /// How deeply arguments may nest.
    pub(crate) depth: usize,
}

impl Middleware for Budget {
    async fn call<S: Calls>(&self, request: Request<'_>, next: &S) -> Answer {
        let call = Call::of(&request.extensions).clone();
        // A plain send's one long string is charged with its request, and its reader takes nothing nested.
        let is_plain_send = |params: &RawValue| {
            call.is(|it| it.cost == Cost::Send) && params.get().starts_with("[\"")
        };
        let params = request.params.as_deref().filter(|params| !is_plain_send(params));
        let shape = params.map(Shape::of).unwrap_or_default();
        if shape.depth > self.depth {
            let why = "the arguments are nested too deeply (--rpc.json-depth)";
            return Err(error::invalid_request(why));
        }
        let is_long = call.class == Class::Bulk;
        let size = shape.parsed_size + if is_long { LONG_READ_SIZE } else { 0 };
        let charge = (size > COVERED).then(|| call.caller.reserve(call.class, size)).transpose()?;
        if is_long {
            call.caller.turns.take().await;
        }

        let mut reply = next.call(request).await?;
        drop(charge);
        if reply.tail.len() > COVERED {
            let mut charge = call.caller.charge(call.class);
            if call.is(|method| method.has_effects) {
                charge.set(reply.tail.len());
            } else {
                charge.grow(reply.tail.len()).map_err(error::no_room)?;
            }
            reply.attach(charge);
        }
        Ok(reply)
    }
}

/// What can be told of well-formed JSON without parsing it.
#[derive(Debug, Default, PartialEq, Eq)]
struct Shape {
    /// How deeply arrays and objects nest.
    depth: usize,
    /// About the most memory that it takes once parsed.
    parsed_size: usize,
}

impl Shape {
    fn of(json: &RawValue) -> Self {
        let (mut depth, mut deepest, mut values, mut in_string) = (0, 0, 0, false);
        let mut bytes = json.get().bytes();
        while let Some(byte) = bytes.next() {
            match byte {
                b'\\' => _ = bytes.next(),
                b'"' => in_string = !in_string,
                _ if in_string => {}
                b'[' | b'{' => {
                    depth += 1;
                    deepest = deepest.max(depth);
                    // An object's first field costs a whole node of its map.
                    values += if byte == b'{' { 8 } else { 2 };
                }
                b']' | b'}' => depth -= 1,
                b',' => values += 1,
                _ => {}
            }
        }
        Self { depth: deepest, parsed_size: 2 * json.get().len() + values * VALUE_SIZE }
    }
}
