//! A request's text as it arrives, over either transport.
//!
//! It is charged as it grows, so that announcing a long one takes room from nobody.

use rpc_api::{Cost, NoRoom};

use crate::call::Caller;
use crate::limits::{Charge, Class};

/// A request of up to this size is a wallet's, whatever it calls.
pub(super) const SHORT: usize = 8 << 10;
/// The text, a copy of its arguments, and what they decode to.
const COPIES: usize = 3;

pub(super) struct Inbound {
    pub(super) text: Vec<u8>,
    pub(super) class: Class,
    pub(super) charge: Charge,
}

impl Inbound {
    pub(super) fn new(caller: &Caller) -> Self {
        Self { text: Vec::new(), class: Class::Wallet, charge: caller.charge(Class::Wallet) }
    }

    /// Appends `data` to a request that will have at least `expected` bytes. It is appended even
    /// if there is no room, so `data` must be short.
    pub(super) fn push(
        &mut self,
        caller: &Caller,
        data: &[u8],
        expected: usize,
    ) -> Result<(), NoRoom> {
        let (before, len) = (self.text.len(), self.text.len() + data.len());
        if len > self.text.capacity() {
            let doubled = len.max(2 * self.text.capacity());
            self.text.reserve_exact(
                if expected >= len { doubled.min(expected) } else { doubled } - before,
            );
        }
        self.text.extend_from_slice(data);
        if before <= SHORT && len > SHORT && !carries_a_transaction(&self.text[..SHORT]) {
            self.reclassify(caller, Class::Bulk);
        }
        // Pages that were never written take no memory.
        self.charge.grow_to(len)
    }

    /// Starts its charge afresh.
    pub(super) fn reclassify(&mut self, caller: &Caller, class: Class) {
        (self.class, self.charge) = (class, caller.charge(class));
    }

    /// Charges what running the whole request takes, beside `overhead`.
    pub(super) fn complete(&mut self, overhead: usize) -> Result<(), NoRoom> {
        self.charge.grow_to(COPIES * self.text.len() + overhead)
    }
}

/// Whether the first method named in `start` is one to which a wallet passes a whole transaction.
/// A client can lie, and then is the first to be cut when the wallets' reserve runs out.
fn carries_a_transaction(start: &[u8]) -> bool {
    let mut strings = start.split(|byte| *byte == b'"');
    let name = strings.find(|text| text == b"method").and_then(|_| strings.nth(1));
    let method = name.and_then(|name| rpc_api::method(str::from_utf8(name).ok()?));
    // Where the arguments come first, a send's are one long hex string.
    let is_hex = |text: &[u8]| text.starts_with(b"0x") && text.len() > SHORT / 4;
    match method {
        Some(method) => method.cost == Cost::Send || method.name == "eth_estimateGas",
        None => start.split(|byte| *byte == b'"').any(is_hex),
    }
}
