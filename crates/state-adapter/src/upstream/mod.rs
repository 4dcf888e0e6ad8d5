//! The source that follows real nodes.
//!
//! Each [`Node`] has a watcher that keeps its verified tip. The follower feeds those tips to the
//! block pool, which fetches what lies between, and to the judge, which decides on reorgs that lead
//! no higher. Reads go to whichever upstream has the block that they name.

mod accounts;
mod block_pool;
mod branch;
mod client;
mod failover;
mod fees;
mod follow;
mod forks;
mod limits;
mod mirror;
mod node;
mod passthrough;
mod pending_nonce;
mod redact;
mod refusal;
mod relay;
mod transport;
pub mod verify;
mod watcher;
mod wire;

use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use alloy_eips::BlockNumHash;
use alloy_genesis::ChainConfig;
use alloy_primitives::{Address, B256, U64};
use async_trait::async_trait;
use futures_util::StreamExt;
use futures_util::stream::{BoxStream, FuturesUnordered};
use parking_lot::{Mutex, RwLock};
use pool_core::{Account, Head, Signed};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout_at};
use url::Url;

use self::accounts::Accounts;
use self::branch::Recent;
use self::node::Node;
use self::node::Status;
use self::verify::{Verified, Verifier};
use self::watcher::{Watcher, difference};
use self::wire::{Call, CallError, parse};
use crate::{
    ChainId, ChainSource, Inclusion, IsKnown, Location, Priority, Sought, SourceError, Submitter,
    Submitters, Updates, UpstreamHealth, blocking,
};
use rpc_api::RpcError;

/// How long a question to all upstreams waits for the first answer.
const FIRST_ANSWER: Duration = Duration::from_secs(10);
/// How much longer a start waits for the other upstreams to name their chain.
const OTHER_CHAINS: Duration = Duration::from_secs(2);
/// How much longer a look for the tip waits for the other upstreams.
const OTHER_TIPS: Duration = Duration::from_millis(250);

/// The nodes to follow, and how.
#[derive(Clone)]
pub struct UpstreamConfig {
    /// http(s) or ws(s), all of one chain. Reads prefer the earlier ones.
    pub urls: Vec<Url>,
    /// Check only the links between blocks, for chains whose blocks are not in Ethereum's format.
    pub trust: bool,
    /// The chain's forks, if the operator gave them.
    pub genesis: Option<ChainConfig>,
}

impl fmt::Debug for UpstreamConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("UpstreamConfig")
            .field("urls", &self.urls.iter().map(redact::origin).collect::<Vec<_>>())
            .field("trust", &self.trust)
            .field("genesis", &self.genesis)
            .finish()
    }
}

/// One chain, as several nodes serve it.
pub struct Upstreams {
    /// Never empty.
    nodes: Arc<[Arc<Node>]>,
    verifier: Verifier,
    genesis: Option<ChainConfig>,
    chain: OnceLock<ChainId>,
    /// Signals a change of any node's view.
    changed: watch::Sender<()>,
    /// What the follower has delivered, which may be a little ahead of the pool.
    recent: RwLock<Recent>,
    accounts: Accounts,
    runtime: Handle,
    tasks: Mutex<JoinSet<()>>,
}

impl fmt::Debug for Upstreams {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Upstreams").field(&self.nodes).finish()
    }
}

impl Drop for Upstreams {
    fn drop(&mut self) {
        self.tasks.get_mut().abort_all();
        for node in self.nodes.iter() {
            node.transport.disconnect();
            node.update(|view| (view.status, view.tip) = (Status::Down, None));
        }
    }
}

impl Upstreams {
    /// Does no I/O; needs a tokio runtime. Background tasks end when it is dropped.
    pub fn new(config: UpstreamConfig) -> Result<Arc<Self>, SourceError> {
        if config.urls.is_empty() {
            return Err(SourceError::Fatal("there is no upstream; pass --upstream URL".into()));
        }
        let changed = watch::Sender::new(());
        let origins: Vec<_> = config.urls.iter().map(redact::origin).collect();
        let nodes = config.urls.iter().zip(&origins).enumerate().map(|(index, (url, origin))| {
            let name = match origins[..index].iter().filter(|other| *other == origin).count() {
                0 => origin.clone(),
                earlier => format!("{origin}#{}", earlier + 1),
            };
            // In `user:key@host` or `host:8545`, what passes for the scheme is not one.
            Node::new(&name, url, changed.clone()).map(Arc::new).ok_or_else(|| {
                SourceError::Fatal(format!(
                    "upstream number {} is not a URL that begins with http://, https://, ws:// or wss://",
                    index + 1
                ))
            })
        });
        let nodes = nodes.collect::<Result<_, _>>()?;
        Ok(Arc::new_cyclic(|source| {
            let mut tasks = JoinSet::new();
            Self {
                nodes,
                verifier: Verifier { trust: config.trust },
                genesis: config.genesis,
                chain: OnceLock::new(),
                changed,
                recent: RwLock::default(),
                accounts: Accounts::new(source, &mut tasks),
                runtime: Handle::current(),
                tasks: Mutex::new(tasks),
            }
        }))
    }

    /// One bounded attempt to learn the chain that the reachable upstreams serve. `Unavailable` if
    /// none answers; `Fatal` if they disagree with each other or with the genesis file.
    pub async fn identify(&self) -> Result<ChainId, SourceError> {
        let ask = |index: usize| async move { (index, self.nodes[index].chain().await) };
        let mut asking: FuturesUnordered<_> = (0..self.nodes.len()).map(ask).collect();
        let (mut answers, mut deadline) = (Vec::new(), Instant::now() + FIRST_ANSWER);
        while let Ok(Some((index, answer))) = timeout_at(deadline, asking.next()).await {
            match answer {
                Ok(chain) => {
                    deadline = deadline.min(Instant::now() + OTHER_CHAINS);
                    answers.push((index, chain));
                }
                Err(error) => self.nodes[index].complain(error),
            }
        }
        answers.sort_by_key(|(index, _)| *index);
        let fullest = answers.iter().find(|(_, chain)| chain.genesis.is_some());
        let &(first, chain) = fullest.or(answers.first()).ok_or_else(|| self.all_down())?;
        let name = |index: usize| self.nodes[index].name();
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
            for node in self.nodes.iter().cloned() {
                let watcher =
                    Watcher { node, all: self.nodes.clone(), chain, verifier: self.verifier };
                self.tasks.lock().spawn_on(watcher.run(), &self.runtime);
            }
        }
    }

    /// The chain that was set by [`Self::expect_chain`].
    pub fn chain(&self) -> Option<ChainId> {
        self.chain.get().copied()
    }

    /// The highest verified tip, and the first upstream that has it.
    fn best(&self) -> Option<(usize, Arc<Verified>)> {
        let tips = self.nodes.iter().enumerate().filter_map(|(i, node)| Some((i, node.tip()?)));
        tips.rev().max_by_key(|(_, tip)| tip.number())
    }

    async fn wait_until(&self, limit: Duration, ready: impl FnMut() -> bool) {
        // The nodes share one signal.
        self.nodes[0].wait_until(limit, ready).await;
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
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Receipt {
            block_number: U64,
            block_hash: B256,
            status: Option<U64>,
        }
        let head = self.recent.read().head();
        let mut locations = Vec::with_capacity(sought.len());
        for sought in sought.chunks(100) {
            let calls: Vec<_> =
                sought.iter().map(|tx| Call::new("eth_getTransactionReceipt", [tx.hash])).collect();
            let calls = &calls;
            let read = |node: Arc<Node>| async move {
                // "Not mined" means nothing from a node that lags.
                if head.is_some_and(|head| !self.has_block(&node, head)) {
                    return Err(CallError::Failed("it is behind the head".into()));
                }
                let replies = node.batch(calls, Priority::Essential).await;
                replies.into_iter().map(parse::<Option<Receipt>>).collect::<Result<Vec<_>, _>>()
            };
            let Ok(receipts) = self.insist(head, read).await else { break };
            let recent = self.recent.read();
            locations.extend(receipts.into_iter().map(|receipt| {
                let Some(Receipt { block_number, block_hash, status }) = receipt else {
                    return Location::Absent { rival: None };
                };
                let (block, success) = (block_number.to(), status.map(|code| !code.is_zero()));
                match recent.holds(BlockNumHash::new(block, block_hash)) {
                    Some(false) => Location::Unknown,
                    _ => Location::Mined(Inclusion { block, timestamp: None, success }),
                }
            }));
        }
        locations.resize(sought.len(), Location::Unknown);
        locations
    }

    async fn pending_nonce(&self, address: Address, at: BlockNumHash) -> Option<u64> {
        self.read_pending_nonce(address, at).await
    }

    fn health(&self) -> Result<(), String> {
        let answering = self.nodes.iter().any(|node| node.status() == Status::Up);
        answering.then_some(()).ok_or_else(|| "no upstream is answering".into())
    }

    fn upstreams(&self) -> Vec<UpstreamHealth> {
        self.nodes.iter().map(|node| node.health()).collect()
    }

    fn submitters(&self) -> Submitters {
        let nodes = self.nodes.iter().map(|node| node.clone() as Arc<dyn Submitter>);
        watch::channel(nodes.collect()).1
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
