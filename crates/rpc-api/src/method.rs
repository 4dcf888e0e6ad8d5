//! What the server and the chain sources need to know about a method: one row of the table.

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
    pub cost: Cost,
    /// Set if the chain may be asked: the embedded chain, or else an upstream.
    pub pin: Option<Pin>,
    /// Whether the embedded chain lacks it.
    pub needs_upstream: bool,
}

impl Method {
    pub(crate) const fn new(name: &'static str, cost: Cost) -> Self {
        Self { name, cost, pin: None, needs_upstream: false }
    }

    pub(crate) const fn chain(self, pin: Pin) -> Self {
        Self { pin: Some(pin), ..self }
    }

    pub(crate) const fn upstream_only(self) -> Self {
        Self { needs_upstream: true, ..self }
    }

    /// Whether a call with `params`, a JSON array, is a long read.
    pub fn is_long(&self, params: Option<&serde_json::value::RawValue>) -> bool {
        match self.cost {
            Cost::Send | Cost::Short => false,
            // No hash, number or tag holds the word.
            Cost::Block => params.is_some_and(|params| params.get().contains("true")),
            Cost::Long => true,
        }
    }
}
