//! What the service asks of a cluster, and the values that replicas share through it.
//!
//! A cluster is an ordered log with compare-and-set on each sender. The replica that gets a send
//! judges it, and the cluster writes the result if nobody has written that sender since. All replicas,
//! that one included, then apply what was written, in one order and without judging.

use std::sync::Arc;

use alloy_eips::BlockNumHash;
use alloy_primitives::{B256, TxHash};
use async_trait::async_trait;
use borsh::{BorshDeserialize, BorshSerialize};
use pool_core::{Account, Key, Label, Tx};
use tokio::sync::watch;

use crate::deliveries::Delivery;
use crate::error::{ClusterDown, SendError};
use crate::history::{History, Outcome};
use crate::journal::{Stored, unless_absent};
use crate::payments::rules::Demands;
use crate::reservations::{Accepted, Decision};

/// Of a nonce with more labelled versions than this, the newest are shared, so that one write holds them.
pub(crate) const MAX_LABELS: usize = 256;

/// Replicas that share their locals. An implementation drives a [`Replica`](crate::Replica).
#[async_trait]
pub trait Cluster: Send + Sync + 'static {
    /// Has `proposals` judged and written in order, and returns once they are applied here.
    async fn propose(&self, proposals: Vec<Proposal>) -> Vec<Result<Verdict, SendError>>;

    /// Waits until all that any replica had acknowledged before this call has been applied here.
    async fn read_barrier(&self) -> Result<(), ClusterDown>;

    /// Passes the upstreams' answers on to the other replicas, if that can be done at once.
    async fn share_deliveries(&self, deliveries: &[(TxHash, Delivery)]);

    /// Writes the imported outcomes of the named payments at `key`.
    async fn share_payments(&self, key: Key, payments: Payments) -> Result<(), ClusterDown>;

    /// How far the other replicas have come, as of the last barrier or later.
    fn heights(&self) -> Heights;

    /// Whether this replica is connected and in step.
    fn health(&self) -> Result<(), ClusterDown>;

    /// Whether this replica relays the locals.
    fn leading(&self) -> watch::Receiver<bool>;

    /// Like [`Self::read_barrier`], and returns the revision of the newest write that it waited for.
    async fn revision(&self) -> Result<i64, ClusterDown>;

    /// What a lease's holder last said that its webhook has delivered.
    async fn webhook_progress(&self) -> Result<Option<Watermark>, ClusterDown>;

    async fn set_webhook_progress(&self, delivered: Watermark) -> Result<(), ClusterDown>;
}

/// How much a replica has applied, of the cluster's writes and of the chain.
#[derive(Clone, Copy, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub struct Watermark {
    pub(crate) revision: i64,
    pub(crate) head: u64,
    pub(crate) head_hash: B256,
    pub(crate) finalized: u64,
}

impl Watermark {
    /// Whether it is at least as far as `other` in every way.
    pub(crate) const fn covers(&self, other: &Self) -> bool {
        self.revision >= other.revision
            && self.head >= other.head
            && self.finalized >= other.finalized
    }
}

/// The blocks that a replica must have applied before it can tell a nonce.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub struct Heights {
    /// The highest head of any replica.
    pub head: u64,
    /// The transactions that were mined up to this block may have been deleted from the cluster.
    pub deleted_to: u64,
}

/// What came of a proposal that was not refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Written,
    /// It is written as a reservation, which may have ended by now.
    Reserved,
    /// There was nothing to write.
    Unneeded,
    /// It has to wait for the end of a reservation of its sender.
    Blocked,
    /// Its reference names a payment that was made before, by this transaction.
    Repeat(TxHash),
}

/// A change to one nonce that a replica asks for.
#[derive(Clone, Debug)]
pub struct Proposal {
    pub(crate) order: Order,
    pub(crate) tx: Arc<Tx>,
    pub(crate) with_blobs: Option<Vec<u8>>,
}

#[derive(Clone, Debug)]
pub(crate) enum Order {
    Add {
        basis: Basis,
        may_wait: bool,
        /// Whether the nodes hold the nonces before it that the pool lacks.
        follows_nodes: bool,
        demands: Option<Arc<Demands>>,
    },
    /// Replaces the transaction of this hash by a bump that it holds.
    Release(TxHash),
    /// Writes what is pooled here and absent there.
    Republish,
    Remove,
    /// Ends a reservation.
    Settle(Decision),
}

impl Proposal {
    pub(crate) const fn new(order: Order, tx: Arc<Tx>) -> Self {
        Self { order, tx, with_blobs: None }
    }

    /// A send, whose account is known to be that at `current`, if it is.
    pub(crate) fn add(
        accepted: Accepted,
        current: Option<BlockNumHash>,
        may_wait: bool,
        follows_nodes: bool,
        demands: Option<Arc<Demands>>,
    ) -> Self {
        let height = current.unwrap_or(accepted.read_at.block).number;
        let basis = Basis { account: accepted.account, height, read_at: current.map(|it| it.hash) };
        Self::new(Order::Add { basis, may_wait, follows_nodes, demands }, accepted.saved.tx)
    }

    pub(crate) fn with_blobs(self, network_form: Vec<u8>) -> Self {
        Self { with_blobs: Some(network_form), ..self }
    }

    pub const fn tx(&self) -> &Arc<Tx> {
        &self.tx
    }

    /// About how many bytes it comes to.
    pub fn size(&self) -> usize {
        self.tx.size() + self.with_blobs.as_ref().map_or(0, Vec::len)
    }

    /// Whether it ends a reservation, and so holds only while the cluster has that.
    pub const fn ends_reservation(&self) -> bool {
        matches!(self.order, Order::Settle(_))
    }
}

/// The view of the chain on which a send was judged.
#[derive(Clone, Copy, Debug, BorshSerialize, BorshDeserialize)]
pub(crate) struct Basis {
    pub(crate) account: Account,
    /// The height that `account` is as of.
    pub(crate) height: u64,
    /// The hash of that block, if `account` was read for this send.
    pub(crate) read_at: Option<B256>,
}

/// What a proposal comes to.
#[derive(Debug)]
pub enum Judgement {
    /// Write this as the nonce's entry. If the proposal ends a reservation, delete that.
    Entry(Entry),
    /// Write this as the nonce's reservation.
    Reservation(Reservation),
    Nothing(Verdict),
}

impl Judgement {
    /// What its proposal comes to if it holds.
    pub const fn verdict(&self) -> Verdict {
        match self {
            Self::Reservation(Reservation(Hold::Held { .. })) => Verdict::Reserved,
            Self::Entry(_) | Self::Reservation(_) => Verdict::Written,
            Self::Nothing(verdict) => *verdict,
        }
    }
}

/// Something that was written to the cluster.
#[derive(Clone, Debug)]
pub enum Replicated {
    Entry(Key, Entry),
    Reservation(Key, Reservation),
    Deliveries(Vec<(TxHash, Delivery)>),
    Payments(Payments),
}

/// All that there is to say of a nonce. Applying it twice, or without its earlier versions, gives the
/// same pool.
#[derive(Clone, Debug, BorshSerialize, BorshDeserialize)]
pub struct Entry {
    /// The nonce's earlier transactions, oldest first. Any of them may yet be mined.
    pub(crate) replaced: Vec<TxHash>,
    pub(crate) holder: Holder,
    /// The labels of the holder and of those that it replaced. Format 1 has none.
    #[borsh(deserialize_with = "unless_absent")]
    pub(crate) labels: Vec<(TxHash, Label)>,
}

impl Entry {
    /// Whether an operator has removed the nonce's transaction.
    pub const fn is_removal(&self) -> bool {
        matches!(self.holder, Holder::Removed(_))
    }
}

/// The discriminants are stored: add at the end only.
#[derive(Clone, Debug, BorshSerialize, BorshDeserialize)]
pub(crate) enum Holder {
    Pooled(Box<Pooled>),
    /// It stays until the nonce is sent again, so that a replica that was away cannot bring the
    /// transaction back.
    Removed(TxHash),
    /// Pooled after a wait for the nodes, with the answers that had come.
    Confirmed(Box<Pooled>, Vec<Delivery>),
}

#[derive(Clone, Debug, BorshSerialize, BorshDeserialize)]
pub(crate) struct Pooled {
    pub(crate) stored: Stored,
    /// The network form of a blob transaction.
    pub(crate) with_blobs: Option<Vec<u8>>,
    pub(crate) basis: Basis,
    /// The sender's pending nonce once this is pooled, on that basis.
    pub(crate) next_nonce: u64,
}

/// The outcomes of the named payments at one nonce. They outlast its entry.
#[derive(Clone, Debug, BorshSerialize, BorshDeserialize)]
pub struct Payments(pub(crate) Vec<Outcome>);

impl Payments {
    pub(crate) fn at(history: &History, key: Key) -> Option<Self> {
        let named = history.at(key).rev().filter(|outcome| outcome.label.payment.is_some());
        let brief = |outcome: &Outcome| Outcome { deliveries: Vec::new(), ..outcome.clone() };
        let mut outcomes: Vec<_> = named.take(MAX_LABELS).map(brief).collect();
        outcomes.reverse();
        (!outcomes.is_empty()).then_some(Self(outcomes))
    }
}

/// A send that waits for the nodes' first answers, or their refusal of it.
#[derive(Clone, Debug, BorshSerialize, BorshDeserialize)]
pub struct Reservation(pub(crate) Hold);

/// The discriminants are stored: add at the end only.
#[derive(Clone, Debug, BorshSerialize, BorshDeserialize)]
pub(crate) enum Hold {
    /// `owner` names one run of the replica that submits it.
    Held {
        pooled: Box<Pooled>,
        owner: u64,
    },
    Refused {
        hash: TxHash,
        code: i32,
        message: String,
    },
}
