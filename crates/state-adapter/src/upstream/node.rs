//! One upstream: a client of it, and what is known of its health.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use alloy_eips::BlockNumHash;
use alloy_primitives::U64;
use metrics::{counter, gauge};
use parking_lot::Mutex;
use serde_json::value::RawValue;
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use super::client::{Client, TIMEOUT};
use super::endpoint::Endpoint;
use super::verify::{FetchedBlock, MalformedBlock, Senders, Verifier, identity};
use super::wire::{Call, CallError};
use crate::{ChainId, Priority, UpstreamHealth};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Status {
    /// It has not been asked yet.
    #[default]
    Unknown,
    Up,
    Down,
}

/// What the node's watcher has found.
#[derive(Clone, Default)]
pub(super) struct View {
    pub(super) status: Status,
    /// The chain that it showed when last asked.
    pub(super) chain: Option<ChainId>,
    /// Its newest block, while it is up.
    pub(super) tip: Option<Arc<FetchedBlock>>,
    /// Whether it also showed the tip's parent.
    pub(super) tip_is_linked: bool,
    /// The time between its latest tips.
    pub(super) block_time: Option<Duration>,
    pub(super) finalized: Option<BlockNumHash>,
    /// Set from when it comes up until it turns out to lack the `finalized` tag.
    pub(super) may_have_tag: bool,
    /// The height that it says it is syncing to, if that is far above its tip.
    pub(super) syncing_to: Option<u64>,
    /// When the latest finished poll for its tip began.
    pub(super) looked_at: Option<Instant>,
    /// When it last showed that `tip` is its newest block.
    pub(super) confirmed_at: Option<Instant>,
    /// Whether throttling has kept it from that for some seconds.
    pub(super) is_throttled: bool,
    /// Its tip is ignored until then, because the others contradict its branch.
    pub(super) ignored_until: Option<Instant>,
    pub(super) last_error: Option<String>,
}

pub(super) type Nodes = Arc<[Arc<Node>]>;

/// An upstream node or provider.
pub(super) struct Node {
    pub(super) client: Client,
    view: Mutex<View>,
    /// Shared by all nodes: signals a change of any view.
    changed: watch::Sender<()>,
    pub(super) reconnects: watch::Sender<u64>,
    overtaken_at: Mutex<Option<Instant>>,
}

impl Deref for Node {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

impl fmt::Debug for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Node").field(&self.name()).finish()
    }
}

impl Node {
    pub(super) fn new(name: &str, endpoint: &Endpoint, changed: watch::Sender<()>) -> Option<Self> {
        Some(Self {
            client: Client::new(name, endpoint)?,
            view: Mutex::default(),
            changed,
            reconnects: watch::Sender::new(0),
            overtaken_at: Mutex::default(),
        })
    }

    pub(super) fn health(&self) -> UpstreamHealth {
        let View { status, tip, last_error, is_throttled, .. } = self.view();
        UpstreamHealth {
            name: self.name().into(),
            up: status == Status::Up && !is_throttled,
            height: tip.map(|tip| tip.number()),
            last_error,
        }
    }

    /// Changes each time the node becomes reachable, the first time included.
    pub(super) fn reconnects(&self) -> watch::Receiver<u64> {
        self.reconnects.subscribe()
    }

    pub(super) fn view(&self) -> View {
        self.view.lock().clone()
    }

    pub(super) fn status(&self) -> Status {
        self.view.lock().status
    }

    /// Its newest block, unless it is down or ignored.
    pub(super) fn tip(&self) -> Option<Arc<FetchedBlock>> {
        let view = self.view.lock();
        view.tip.clone().filter(|_| view.ignored_until.is_none_or(|end| end <= Instant::now()))
    }

    pub(super) fn update(&self, change: impl FnOnce(&mut View)) {
        change(&mut self.view.lock());
        let UpstreamHealth { up, height, .. } = self.health();
        gauge!("txpool_upstream_up", &self.label()).set(f64::from(up));
        if let Some(height) = height {
            gauge!("txpool_upstream_height", &self.label()).set(height as f64);
        }
        self.changed.send_replace(());
    }

    /// A gauge cannot be removed, and one that is not a number raises no alert.
    pub(super) fn clear_metrics(&self) {
        for name in ["txpool_upstream_up", "txpool_upstream_height"] {
            gauge!(name, &self.label()).set(f64::NAN);
        }
    }

    /// Waits, for at most `limit`, until `ready` holds. It is asked after each change of any view.
    pub(super) async fn wait_until(&self, limit: Duration, mut ready: impl FnMut() -> bool) {
        let _ = timeout(limit, self.changed.subscribe().wait_for(|()| ready())).await;
    }

    /// Records a failure, and logs it unless it repeats the last one.
    pub(super) fn complain(&self, error: impl fmt::Display) {
        let error = self.scrub(&error.to_string());
        if self.view.lock().last_error.replace(error.clone()).as_ref() != Some(&error) {
            tracing::warn!(upstream = self.name(), error, "upstream failed");
        }
    }

    /// Reads its reply for the block at `height`. It is slow: call it off the async threads.
    pub(super) fn read_block(
        &self,
        json: &RawValue,
        height: u64,
        verifier: Verifier,
        senders: Senders,
    ) -> Result<Arc<FetchedBlock>, MalformedBlock> {
        let mut fetched = verifier.block(json, senders)?;
        fetched.block.header = self.scrub_result(fetched.block.header);
        (fetched.number() == height).then(|| fetched.into()).ok_or(MalformedBlock)
    }

    /// Its state in a few words, to explain an unhealthy head.
    pub(super) fn describe(&self) -> String {
        let View { tip, syncing_to, last_error, .. } = self.view();
        let state = match (last_error, tip.map(|tip| tip.number()), syncing_to) {
            (Some(error), ..) => error,
            (_, Some(tip), Some(to)) => format!("it is still syncing, at block {tip} of {to}"),
            (_, Some(tip), None) => format!("its last answer was block {tip}"),
            (None, None, _) => "no block yet".into(),
        };
        format!("{}: {state}", self.name())
    }

    /// Counts and records a bad block.
    pub(super) fn reject(&self, bad: impl fmt::Display) {
        counter!("txpool_upstream_bad_blocks_total", &self.label()).increment(1);
        self.complain(bad);
    }

    /// Notes that a read had to go on to the next upstream, so that others start there for a while.
    pub(super) fn note_overtaken(&self) {
        *self.overtaken_at.lock() = Some(Instant::now());
    }

    /// Counts and records its own error in a wallet's read, which others then get first for a while.
    pub(super) fn note_failed_read(&self, error: &CallError) {
        counter!("txpool_upstream_errors_total", &self.label()).increment(1);
        self.complain(error);
        self.note_overtaken();
    }

    pub(super) fn was_overtaken(&self) -> bool {
        self.overtaken_at.lock().is_some_and(|at| at.elapsed() < TIMEOUT)
    }

    /// Connects if need be, and asks which chain the node serves.
    pub(super) async fn chain(&self) -> Result<ChainId, CallError> {
        self.connect().await?;
        let id: U64 = self.get(Call::bare("eth_chainId")).await?;
        let genesis = match self.call(Call::block(0, false), Priority::Essential).await {
            Ok(block) => identity(&block).map(|block| block.hash),
            Err(CallError::Rpc(_)) => None,
            Err(error) => return Err(error),
        };
        Ok(ChainId { id: id.to(), genesis })
    }
}
