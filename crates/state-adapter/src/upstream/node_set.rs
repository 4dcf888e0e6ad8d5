//! The upstreams that are in use, and how they are exchanged for others while running.
//!
//! New upstreams are connected before they replace anything. One that is replaced is no longer
//! watched or chosen, but the calls that hold it run to their end, and the last closes its connection.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::endpoint::Endpoint;
use super::node::{Node, Nodes, Status};
use super::privacy::Private;
use super::relay::Relay;
use super::watcher::{Watcher, difference};
use super::{Upstreams, redact, send_only};
use crate::{ChainId, SourceError, Submitter};

/// How long new upstreams have to answer.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How much longer the others have, once the new set could serve.
const STRAGGLERS: Duration = Duration::from_secs(2);

/// A list of upstreams. Each is watched for as long as some list holds it.
#[derive(Clone)]
pub struct NodeSet(Vec<Member>);

#[derive(Clone)]
struct Member {
    endpoint: Endpoint,
    node: Arc<Node>,
    submitter: Option<Arc<dyn Submitter>>,
    watcher: Option<Arc<AbortOnDropHandle<()>>>,
}

impl NodeSet {
    /// Takes from `earlier` the upstreams that have not changed. The others are not yet watched.
    pub(super) fn new(
        endpoints: Vec<Endpoint>,
        earlier: Option<&Self>,
        changed: &watch::Sender<()>,
        private: &Arc<Private>,
    ) -> Result<Self, SourceError> {
        let fatal = |cause: &str| Err(SourceError::Fatal(cause.into()));
        if !endpoints.iter().any(|it| it.role.reads()) {
            return fatal("there is no upstream to read from; pass --upstream or --read-only");
        }
        if !endpoints.iter().any(|it| it.role.sends()) {
            return fatal("there is no upstream to send to; pass --upstream or --send-only");
        }
        if endpoints.iter().any(|it| !it.role.sends()) {
            private.set_needed();
        }
        let mut spare = earlier.map_or_else(Vec::new, |set| set.0.clone());
        let kept: Vec<_> = (endpoints.iter())
            .map(|endpoint| {
                Some(spare.remove(spare.iter().position(|it| it.endpoint == *endpoint)?))
            })
            .collect();
        let mut names: Vec<_> = kept.iter().flatten().map(|it| it.node.name().to_owned()).collect();
        let mut members = Vec::new();
        for (endpoint, kept) in endpoints.into_iter().zip(kept) {
            if let Some(member) = kept {
                members.push(member);
                continue;
            }
            let name = unused_name(&redact::origin(&endpoint.url), &names);
            // In `user:key@host` or `host:8545`, what passes for the scheme is not one.
            let Some(node) = Node::new(&name, &endpoint, changed.clone()) else {
                return fatal(&format!(
                    "upstream number {} is not a URL that begins with http://, https://, ws:// or wss://",
                    members.len() + 1
                ));
            };
            names.push(name);
            let node = Arc::new(node);
            let relay = || Arc::new(Relay { node: node.clone(), private: private.clone() }) as _;
            let submitter = endpoint.role.sends().then(relay);
            members.push(Member { endpoint, node, submitter, watcher: None });
        }
        Ok(Self(members))
    }

    pub(super) fn nodes(&self) -> impl Iterator<Item = &Arc<Node>> {
        self.0.iter().map(|member| &member.node)
    }

    pub(super) fn readers(&self) -> Nodes {
        self.nodes().filter(|node| node.role.reads()).cloned().collect()
    }

    pub(super) fn submitters(&self) -> Vec<Arc<dyn Submitter>> {
        self.0.iter().filter_map(|member| member.submitter.clone()).collect()
    }
}

fn unused_name(origin: &str, taken: &[String]) -> String {
    let mut name = origin.to_owned();
    for count in 2.. {
        if !taken.contains(&name) {
            break;
        }
        name = format!("{origin}#{count}");
    }
    name
}

impl Upstreams {
    /// Connects to those of `endpoints` that are new, and changes nothing else. Fails if one serves
    /// another chain, or if the change would leave no upstream to read from.
    pub async fn prepare(&self, endpoints: Vec<Endpoint>) -> Result<NodeSet, SourceError> {
        let unknown_chain = || SourceError::Fatal("the upstreams' chain is not known yet".into());
        let chain = self.chain().ok_or_else(unknown_chain)?;
        let mut set =
            NodeSet::new(endpoints, Some(&self.set.lock()), &self.changed, &self.private)?;
        self.watch(&mut set, chain);

        let readers = set.readers();
        let can_read = |nodes: &Nodes| nodes.iter().any(|node| node.tip().is_some());
        let is_settled = |node: &Arc<Node>| match node.status() {
            Status::Unknown => false,
            Status::Up => !node.role.reads() || node.tip().is_some(),
            Status::Down => true,
        };
        let all_settled = || set.nodes().all(is_settled);
        self.wait_until(CONNECT_TIMEOUT, || can_read(&readers) || all_settled()).await;
        self.wait_until(STRAGGLERS, all_settled).await;

        let current = self.followed();
        for node in readers.iter().filter(|node| !current.iter().any(|it| Arc::ptr_eq(it, node))) {
            // A development node may have been reset, so a genesis that is in use counts too.
            let shown = node.view().chain;
            let is_in_use = current.iter().any(|other| other.view().chain == shown);
            if let Some(difference) =
                shown.filter(|_| !is_in_use).and_then(|it| difference(it, chain))
            {
                return Err(SourceError::Fatal(format!("upstream {} {difference}", node.name())));
            }
        }
        if can_read(&current) && !can_read(&readers) {
            let causes = named_causes(&readers);
            return Err(SourceError::Fatal(format!("none of the new upstreams answers: {causes}")));
        }
        Ok(set)
    }

    /// Puts the result of [`Self::prepare`] in use.
    pub fn apply(&self, set: NodeSet) {
        let mut current = self.set.lock();
        let (readers, submitters) = (set.readers(), set.submitters());
        self.readers.send_if_modified(|old| replace_if_changed(old, readers));
        self.submitters.send_if_modified(|old| replace_if_changed(old, submitters));
        let is_gone = |old: &&Arc<Node>| !set.nodes().any(|new| new.name() == old.name());
        for node in current.nodes().filter(is_gone) {
            tracing::info!(upstream = node.name(), "upstream is no longer used");
            node.clear_metrics();
        }
        *current = set;
        self.changed.send_replace(());
    }

    /// Starts the watchers that `set` lacks.
    pub(super) fn watch(&self, set: &mut NodeSet, chain: ChainId) {
        for member in set.0.iter_mut().filter(|member| member.watcher.is_none()) {
            let (node, all) = (member.node.clone(), self.readers.subscribe());
            let task = if node.role.reads() {
                self.runtime.spawn(Watcher { node, all, chain, verifier: self.verifier }.run())
            } else {
                self.runtime.spawn(send_only::watch(node))
            };
            member.watcher = Some(Arc::new(AbortOnDropHandle::new(task)));
        }
    }
}

/// Each node's name and latest failure, for operators.
pub(super) fn named_causes(nodes: &[Arc<Node>]) -> String {
    nodes.iter().map(|node| node.describe()).collect::<Vec<_>>().join("; ")
}

fn replace_if_changed<T: ?Sized, L: AsRef<[Arc<T>]>>(old: &mut L, new: L) -> bool {
    let addresses =
        |list: &L| list.as_ref().iter().map(|it| Arc::as_ptr(it).addr()).collect::<Vec<_>>();
    let differs = addresses(old) != addresses(&new);
    if differs {
        *old = new;
    }
    differs
}
