//! The source that follows real nodes.
//!
//! Each [`Node`] has a watcher that keeps its tip. The follower turns those tips into updates of the
//! head, fetching the blocks between through the block pool. Reads go to whichever upstream has the
//! block that they name.

mod accounts;
mod block_pool;
mod block_time;
mod client;
mod endpoint;
mod failover;
mod fees;
mod follow;
mod forks;
mod health;
mod limits;
mod locate;
mod mirror;
mod node;
mod node_set;
mod passthrough;
mod pending_nonce;
mod privacy;
mod recent;
mod redact;
mod refusal;
mod relay;
mod seen;
mod send_only;
mod tags;
mod transport;
pub mod verify;
mod watcher;
mod wire;

use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use alloy_eips::BlockNumHash;
use alloy_genesis::ChainConfig;
use alloy_primitives::Address;
use async_trait::async_trait;
use futures_util::StreamExt;
use futures_util::stream::{BoxStream, FuturesUnordered};
use parking_lot::{Mutex, RwLock};
use pool_core::{Account, Head, Signed};
use serde_json::value::RawValue;
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout, timeout_at};

use self::accounts::Accounts;
pub use self::endpoint::{Endpoint, HostHeader, MalformedHeader, Role};
use self::follow::target::{self, Candidate};
use self::health::HeadHealth;
use self::node::{Node, Nodes, Status};
pub use self::node_set::NodeSet;
use self::node_set::named_causes;
use self::passthrough::Cache;
pub use self::passthrough::is_unsafe_to_pass;
pub use self::privacy::IsMined;
use self::privacy::Private;
use self::recent::Recent;
pub use self::transport::http_client;
use self::verify::{FetchedBlock, Verifier};
use self::watcher::difference;
use crate::{
    ChainId, ChainSource, IsKnown, Location, Priority, Sought, SourceError, Submitter, Submitters,
    Updates, UpstreamHealth, blocking,
};
use rpc_api::RpcError;

/// How long a question to all upstreams waits for the first answer.
const FIRST_ANSWER: Duration = Duration::from_secs(10);
/// How much longer a start waits for the other upstreams to name their chain.
const OTHER_CHAINS: Duration = Duration::from_secs(2);
/// How much longer a look for the tip waits for the other upstreams.
const OTHER_TIPS: Duration = Duration::from_millis(250);

/// The nodes to follow, and how.
#[derive(Clone, Debug, Default)]
pub struct UpstreamConfig {
    /// All of one chain. Reads prefer the earlier ones.
    pub endpoints: Vec<Endpoint>,
    /// Methods to pass on beside those that wallets need.
    pub extra_methods: Vec<String>,
    /// Skip the checks of blocks against their hashes.
    pub trust: bool,
    /// The depth at which an hour-old block is final, whatever the `finalized` tag says.
    pub finality_depth: Option<u64>,
    /// The chain's forks, if the operator gave them.
    pub genesis: Option<ChainConfig>,
}

/// One chain, as several nodes serve it.
pub struct Upstreams {
    set: Mutex<NodeSet>,
    /// Those of `set` whose chain is followed. Never empty.
    readers: watch::Sender<Nodes>,
    submitters: watch::Sender<Vec<Arc<dyn Submitter>>>,
    private: Arc<Private>,
    extra_methods: Vec<String>,
    cache: Cache,
    verifier: Verifier,
    finality_depth: Option<u64>,
    genesis: Option<ChainConfig>,
    chain: OnceLock<ChainId>,
    /// Signals a change of any node's view.
    changed: watch::Sender<()>,
    /// What the follower has delivered, which may be a little ahead of the pool.
    recent: RwLock<Recent>,
    head_health: Mutex<HeadHealth>,
    accounts: Accounts,
    runtime: Handle,
    _tasks: JoinSet<()>,
}

impl fmt::Debug for Upstreams {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Upstreams").field(&self.followed()).finish()
    }
}

impl Drop for Upstreams {
    fn drop(&mut self) {
        for node in self.set.get_mut().nodes() {
            node.transport.disconnect();
            node.update(|view| (view.status, view.tip) = (Status::Down, None));
        }
    }
}

impl Upstreams {
    /// Does no I/O; needs a tokio runtime. Background tasks end when it is dropped.
    pub fn new(config: UpstreamConfig) -> Result<Arc<Self>, SourceError> {
        let (changed, private) = (watch::Sender::new(()), Arc::<Private>::default());
        let set = NodeSet::new(config.endpoints, None, &changed, &private)?;
        Ok(Arc::new_cyclic(|source| {
            let mut tasks = JoinSet::new();
            tasks.spawn(private.clone().forget_old_submissions());
            Self {
                readers: watch::Sender::new(set.readers()),
                submitters: watch::Sender::new(set.submitters()),
                set: Mutex::new(set),
                private,
                extra_methods: config.extra_methods,
                cache: Cache::default(),
                verifier: Verifier { trust: config.trust },
                genesis: config.genesis,
                chain: OnceLock::new(),
                changed,
                recent: RwLock::default(),
                head_health: Mutex::default(),
                finality_depth: config.finality_depth,
                accounts: Accounts::new(source, &mut tasks),
                runtime: Handle::current(),
                _tasks: tasks,
            }
        }))
    }

    /// One bounded attempt to learn the chain that the reachable upstreams serve. `Unavailable` if
    /// none answers; `Fatal` if they disagree with each other or with the genesis file.
    pub async fn identify(&self) -> Result<ChainId, SourceError> {
        let nodes = &self.followed();
        let ask = |index: usize| async move { (index, nodes[index].chain().await) };
        let mut asking: FuturesUnordered<_> = (0..nodes.len()).map(ask).collect();
        let (mut answers, mut deadline) = (Vec::new(), Instant::now() + FIRST_ANSWER);
        while let Ok(Some((index, answer))) = timeout_at(deadline, asking.next()).await {
            match answer {
                Ok(chain) => {
                    deadline = deadline.min(Instant::now() + OTHER_CHAINS);
                    answers.push((index, chain));
                }
                Err(error) => nodes[index].complain(error),
            }
        }
        answers.sort_by_key(|(index, _)| *index);
        let fullest = answers.iter().find(|(_, chain)| chain.genesis.is_some());
        let none_answers = || SourceError::Unavailable(named_causes(nodes));
        let &(first, chain) = fullest.or(answers.first()).ok_or_else(none_answers)?;
        let name = |index: usize| nodes[index].name();
        for &(index, other) in &answers {
            if let Some(difference) = difference(other, chain) {
                return Err(SourceError::Fatal(format!(
                    "upstream {} {difference} as {} does; all upstreams must serve one chain",
                    name(index),
                    name(first)
                )));
            }
        }
        if let Some(genesis) = self.genesis.as_ref().filter(|genesis| genesis.chain_id != chain.id)
        {
            return Err(SourceError::Fatal(format!(
                "upstream {} serves chain {}, but --genesis describes chain {}",
                name(first),
                chain.id,
                genesis.chain_id
            )));
        }
        Ok(chain)
    }

    /// Called once before `follow`, with the result of [`Self::identify`] or the stored chain. An
    /// upstream is used only after it has shown this id.
    pub fn expect_chain(&self, chain: ChainId) {
        if self.chain.set(chain).is_ok() {
            self.watch(&mut self.set.lock(), chain);
        }
    }

    /// Says how to ask the pool about a transaction, so that read-only upstreams are asked about none
    /// that is not mined. Called once, before any wallet is served.
    pub fn keep_private(&self, is_mined: IsMined) {
        let _ = self.private.pool.set(is_mined);
    }

    /// The chain that was set by [`Self::expect_chain`].
    pub fn chain(&self) -> Option<ChainId> {
        self.chain.get().copied()
    }

    /// The upstreams whose chain is followed. It is the same allocation while they stay the same.
    fn followed(&self) -> Nodes {
        self.readers.borrow().clone()
    }

    /// The tip that the head should reach, and the first upstream that has it.
    fn best(&self) -> Option<(Arc<Node>, Arc<FetchedBlock>)> {
        let followed = self.followed();
        let candidates = followed.iter().filter_map(|node| {
            let (view, tip) = (node.view(), node.tip()?);
            let (is_linked, is_syncing) = (view.tip_is_linked, view.syncing_to.is_some());
            Some((node, Candidate { tip, is_linked, is_syncing }))
        });
        let (nodes, candidates): (Vec<_>, Vec<_>) = candidates.unzip();
        let index = target::choose(&candidates, self.recent.read().head().map(|head| head.number))?;
        Some((nodes[index].clone(), candidates[index].tip.clone()))
    }

    async fn wait_until(&self, limit: Duration, mut ready: impl FnMut() -> bool) {
        let _ = timeout(limit, self.changed.subscribe().wait_for(|()| ready())).await;
    }
}

#[async_trait]
impl ChainSource for Upstreams {
    fn follow(self: Arc<Self>, applied: Vec<BlockNumHash>) -> Updates {
        follow::follow(self, applied)
    }

    async fn accounts(
        &self,
        addresses: &[Address],
        at: BlockNumHash,
        priority: Priority,
    ) -> Result<Vec<Account>, SourceError> {
        self.accounts.read(addresses, at, priority).await
    }

    fn tip(&self) -> Option<BlockNumHash> {
        let head = self.recent.read().head();
        let tips = self.best().map(|(_, tip)| tip.id()).into_iter().chain(head);
        tips.max_by_key(|tip| tip.number)
    }

    async fn look_for_tip(&self) -> Result<BlockNumHash, SourceError> {
        let asked = Some(Instant::now());
        self.first_contact().await;
        let mut nodes = self.ranked(None);
        let any_up = !nodes.is_empty();
        nodes.retain(|node| node.throttled_until().is_none());
        if any_up && nodes.is_empty() {
            return Err(SourceError::Throttled);
        }
        nodes.iter().for_each(|node| node.poke.notify_one());
        let has_looked = |node: &Arc<Node>| node.view().looked_at >= asked;
        let any = || nodes.iter().any(has_looked);
        let all = || nodes.iter().all(|node| has_looked(node) || node.status() != Status::Up);
        self.wait_until(FIRST_ANSWER, || any() || all()).await;
        self.wait_until(OTHER_TIPS, all).await;
        self.tip().filter(|_| any()).ok_or_else(|| self.all_down())
    }

    async fn locate(&self, sought: &[Sought]) -> Vec<Location> {
        self.locate_all(sought).await
    }

    async fn pending_nonce(&self, address: Address, at: BlockNumHash) -> Option<u64> {
        self.read_pending_nonce(address, at).await
    }

    fn was_reorged(&self, block: BlockNumHash) -> bool {
        self.recent.read().holds(block) == Some(false)
    }

    fn hides_unmined(&self) -> bool {
        self.private.is_needed()
    }

    fn health(&self) -> Result<(), String> {
        let nodes = self.followed();
        let block_time = nodes.iter().filter_map(|node| node.view().block_time).min();
        let health = self.head_health.lock();
        let problem = match health.check(block_time, Instant::now().into_std()) {
            _ if !nodes.iter().any(|node| node.status() == Status::Up) => {
                "no upstream is answering".into()
            }
            Ok(()) => return Ok(()),
            Err(problem) => problem.to_string(),
        };
        let causes =
            health.obstacle.clone().into_iter().chain(nodes.iter().map(|it| it.describe()));
        Err(format!("{problem} ({})", causes.collect::<Vec<_>>().join("; ")))
    }

    fn upstreams(&self) -> Vec<UpstreamHealth> {
        self.set.lock().nodes().map(|node| node.health()).collect()
    }

    fn submitters(&self) -> Submitters {
        self.submitters.subscribe()
    }

    fn mirror(self: Arc<Self>, is_known: IsKnown) -> BoxStream<'static, Vec<Signed>> {
        mirror::mirror(self, is_known)
    }

    async fn request(
        &self,
        method: &str,
        params: Option<&RawValue>,
        head: &Head,
    ) -> Option<Result<Box<RawValue>, RpcError>> {
        self.pass(method, params, head).await
    }
}
