//! What the server and the chain sources need to know about a method: one row of the table.

use serde_json::value::RawValue;

use crate::params::{Arguments, Signature};
use crate::role::Role;

/// How much a call can cost. Sends and short reads have memory, threads and upstream slots of their
/// own, which long reads cannot use up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cost {
    /// It submits a transaction.
    Send,
    /// Little work and a small reply, like all that a wallet asks on its way to a receipt.
    Short,
    /// A block: short with its transactions' hashes, and long with whole transactions.
    Block,
    /// The work or the reply can be large.
    Long,
}

/// Where a chain read names its block, so that it can be answered as of the pool's head.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pin {
    /// It names no block.
    Plain,
    /// It reads the state of the block at this position of its parameters.
    State(usize),
    /// The same, but some nodes take no block hash there.
    StateByNumber(usize),
    /// Its first parameter is a block.
    Block,
    /// It finds something by hash, and the result says in which block.
    Lookup,
    /// Its second parameter is the last block of a range.
    FeeHistory,
    /// Its first parameter is a log filter.
    Logs,
}

/// One method of the API.
#[derive(Clone, Copy, Debug)]
pub struct Method {
    /// Its name on the wire.
    pub name: &'static str,
    /// The lowest role that may call it.
    pub role: Role,
    pub cost: Cost,
    /// Set if a trait declares it, and the server answers it wholly or before it asks the chain.
    pub signature: Option<Signature>,
    /// Set if the chain may be asked: the embedded chain, or else an upstream.
    pub pin: Option<Pin>,
    /// Whether the embedded chain lacks it.
    pub needs_upstream: bool,
    /// Whether it changes something. Once it has run, its answer is never replaced by a refusal.
    pub has_effects: bool,
    /// Whether it reads by sender or by hash, and so must show what other replicas have accepted.
    pub has_read_barrier: bool,
    /// Whether it reads events or begins to, and so must come after those of acknowledged sends.
    pub reads_events: bool,
}

impl Method {
    pub(crate) const fn new(name: &'static str, role: Role, cost: Cost) -> Self {
        Self {
            name,
            role,
            cost,
            signature: None,
            pin: None,
            needs_upstream: false,
            has_effects: matches!(cost, Cost::Send),
            has_read_barrier: false,
            reads_events: false,
        }
    }

    pub(crate) const fn taking<T: for<'a> Arguments<'a>>(self) -> Self {
        Self { signature: Some(Signature::of::<T>()), ..self }
    }

    pub(crate) const fn chain(self, pin: Pin) -> Self {
        Self { pin: Some(pin), ..self }
    }

    pub(crate) const fn upstream_only(self) -> Self {
        Self { needs_upstream: true, ..self }
    }

    pub(crate) const fn effects(self) -> Self {
        Self { has_effects: true, ..self }
    }

    pub(crate) const fn read_barrier(self) -> Self {
        Self { has_read_barrier: true, ..self }
    }

    pub(crate) const fn events(self) -> Self {
        Self { reads_events: true, ..self }
    }

    /// Whether a call with `params`, a JSON array, is a long read.
    pub fn is_long(&self, params: Option<&RawValue>) -> bool {
        match self.cost {
            Cost::Send | Cost::Short => false,
            // No hash, number or tag holds the word.
            Cost::Block => params.is_some_and(|params| params.get().contains("true")),
            Cost::Long => true,
        }
    }
}

/// Declares an `#[rpc]` trait, and `METHODS`: the table's row for each of its entries.
///
/// An entry has its documentation, then `#[row(ROLE, COST, COLUMN, ...)]`, then jsonrpsee's
/// attribute. The columns are the builder methods of [`Method`]. jsonrpsee drops the attributes that
/// it does not know.
macro_rules! api {
    ($($declaration:tt)*) => {
        $($declaration)*
        $crate::method::rows! { $($declaration)* }
    };
}

macro_rules! rows {
    ($(#[$meta:meta])* pub trait $trait:ident { $(
        $(#[doc = $doc:literal])+
        #[row($role:ident, $cost:ident $(, $column:ident $(($value:expr))?)*)]
        #[$kind:ident(
            name = $name:literal $(=> $notice:literal, unsubscribe = $end:literal, item = $item:ty)?
            $(, with_extensions)?
        )]
        $(async)? fn $function:ident(&self $(, $argument:ident: $type:ty)* $(,)?) $(-> $reply:ty)?;
    )* }) => {
        pub(crate) const METHODS: &[$crate::method::Method] = {
            use $crate::{Cost, Method, Role};
            &[$(
                Method::new($name, Role::$role, Cost::$cost)
                    .taking::<($($type,)*)>()$(.$column($($value)?))*,
                $(Method::new($end, Role::$role, Cost::Short).taking::<(String,)>().effects(),)?
            )*]
        };
    };
}

pub(crate) use {api, rows};
