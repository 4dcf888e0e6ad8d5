//! Reads accounts at a block, asking for each at most once.
//!
//! A read names its block by hash, so no upstream can answer from another branch or height, and
//! the answer never goes stale. A node that takes no hash is asked by number, and then for the hash
//! that it has at that height. Callers that want the same account share one read, and whatever
//! gathers while the upstreams are busy goes out as one batch.

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use alloy_eips::BlockNumHash;
use alloy_primitives::{Address, B256, Bytes, U64, U256};
use futures_util::FutureExt;
use futures_util::future::Shared;
use parking_lot::Mutex;
use pool_core::Account;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;

use super::Upstreams;
use super::node::Node;
use super::verify::identity;
use super::wire::{Call, CallError, lacks_state, parse};
use crate::{Priority, SourceError};

const CACHED_BLOCKS: usize = 3;
const CACHED_ACCOUNTS_A_BLOCK: usize = 50_000;
const MAX_QUEUED: usize = 4096;
const ACCOUNTS_A_READ: usize = 100;
const CONCURRENT_READS: usize = 8;

type ReadResult = Result<Reading, SourceError>;

#[derive(Clone, Copy)]
struct Reading {
    account: Account,
    /// False for an empty account on a development node, which can fund it without making a block.
    holds_for_the_block: bool,
}

/// An account that has been read or is being read.
#[derive(Clone)]
struct Slot {
    outcome: Shared<oneshot::Receiver<ReadResult>>,
    priority: Priority,
}

impl Slot {
    fn serves(&self, priority: Priority) -> bool {
        match self.outcome.clone().now_or_never() {
            // An essential caller must not be shed along with another.
            None => self.priority == Priority::Essential || priority == Priority::Sheddable,
            Some(Ok(Ok(reading))) => reading.holds_for_the_block,
            Some(_) => false,
        }
    }
}

pub(super) struct Job {
    at: BlockNumHash,
    address: Address,
    outcome: oneshot::Sender<ReadResult>,
}

pub(super) struct Accounts {
    cache: Mutex<VecDeque<(B256, HashMap<Address, Slot>)>>,
    essential: mpsc::Sender<Job>,
    sheddable: mpsc::Sender<Job>,
}

impl Accounts {
    /// Starts the readers in `tasks`. Each priority has its own, so that neither waits for the other.
    pub(super) fn new(source: &Weak<Upstreams>, tasks: &mut JoinSet<()>) -> Self {
        let [essential, sheddable] = [Priority::Essential, Priority::Sheddable].map(|priority| {
            let (jobs, queue) = mpsc::channel(MAX_QUEUED);
            tasks.spawn(serve(source.clone(), queue, priority));
            jobs
        });
        Self { cache: Mutex::default(), essential, sheddable }
    }

    pub(super) async fn read(
        &self,
        addresses: &[Address],
        at: BlockNumHash,
        priority: Priority,
    ) -> Result<Vec<Account>, SourceError> {
        let queue = if priority == Priority::Essential { &self.essential } else { &self.sheddable };
        let stopped = || SourceError::Unavailable("the service is stopping".into());
        let mut accounts = Vec::with_capacity(addresses.len());
        // A piece at a time, so that a failure ends a long read early.
        for piece in addresses.chunks(ACCOUNTS_A_READ * CONCURRENT_READS) {
            let places = queue.reserve_many(piece.len()).await.map_err(|_| stopped())?;
            for slot in self.slots(piece, at, priority, places) {
                accounts.push(slot.outcome.await.map_err(|_| stopped())??.account);
            }
        }
        Ok(accounts)
    }

    /// Finds each account's slot, and queues a read for those that have none.
    fn slots(
        &self,
        addresses: &[Address],
        at: BlockNumHash,
        priority: Priority,
        places: mpsc::PermitIterator<'_, Job>,
    ) -> Vec<Slot> {
        let mut cache = self.cache.lock();
        let index = cache.iter().position(|(hash, _)| *hash == at.hash).unwrap_or_else(|| {
            cache.truncate(CACHED_BLOCKS - 1);
            cache.push_front((at.hash, HashMap::new()));
            0
        });
        let slots = &mut cache[index].1;
        if slots.len() + addresses.len() > CACHED_ACCOUNTS_A_BLOCK {
            slots.clear();
        }
        let slot = |(&address, place): (&Address, mpsc::Permit<'_, Job>)| {
            if let Some(slot) = slots.get(&address).filter(|slot| slot.serves(priority)) {
                return slot.clone();
            }
            let (outcome, receiver) = oneshot::channel();
            place.send(Job { at, address, outcome });
            let slot = Slot { outcome: receiver.shared(), priority };
            slots.insert(address, slot.clone());
            slot
        };
        addresses.iter().zip(places).map(slot).collect()
    }
}

async fn serve(source: Weak<Upstreams>, mut queue: mpsc::Receiver<Job>, priority: Priority) {
    let (mut reads, mut jobs) = (JoinSet::new(), Vec::new());
    while queue.recv_many(&mut jobs, ACCOUNTS_A_READ).await > 0 {
        while let Some(at) = jobs.first().map(|job| job.at) {
            let Some(source) = source.upgrade() else { return };
            let jobs: Vec<_> = jobs.extract_if(.., |job| job.at == at).collect();
            reads.spawn(async move {
                let addresses: Vec<_> = jobs.iter().map(|job| job.address).collect();
                let read = |node: Arc<Node>| readings(node, &addresses, at, priority);
                let accounts = source.read_with_retries(Some(at), read).await;
                for (index, job) in jobs.into_iter().enumerate() {
                    let account = accounts.as_ref().map(|accounts| accounts[index]);
                    let _ = job.outcome.send(account.map_err(SourceError::clone));
                }
            });
        }
        while reads.try_join_next().is_some() {}
        while reads.len() >= CONCURRENT_READS {
            reads.join_next().await;
        }
    }
}

async fn readings(
    node: Arc<Node>,
    addresses: &[Address],
    at: BlockNumHash,
    priority: Priority,
) -> Result<Vec<Reading>, CallError> {
    let accounts = read_from(&node, addresses, at, priority).await?;
    let any_empty = accounts.iter().any(|account| account.balance.is_zero());
    let may_be_funded = any_empty && is_dev_node(&node, priority).await;
    let reading = |account: Account| Reading {
        account,
        holds_for_the_block: !(may_be_funded && account.balance.is_zero()),
    };
    Ok(accounts.into_iter().map(reading).collect())
}

async fn is_dev_node(node: &Node, priority: Priority) -> bool {
    if let Some(known) = *node.is_dev_node.lock() {
        return known;
    }
    let version = match node.call(Call::bare("web3_clientVersion"), priority).await {
        Ok(version) => version.get().to_ascii_lowercase(),
        Err(CallError::Rpc(_)) => String::new(),
        Err(_) => return true,
    };
    let is_dev = ["anvil", "hardhat", "ganache"].iter().any(|name| version.contains(name));
    *node.is_dev_node.lock().insert(is_dev)
}

async fn read_from(
    node: &Node,
    addresses: &[Address],
    at: BlockNumHash,
    priority: Priority,
) -> Result<Vec<Account>, CallError> {
    if node.takes_block_hash.load(Relaxed) {
        match read_at(node, addresses, json!({ "blockHash": at.hash }), priority).await {
            // Nodes have many ways to say that they take no hash. What follows tells.
            Err(CallError::Rpc(error)) if !lacks_state(&error) => {}
            outcome => return outcome,
        }
    }
    let accounts = read_at(node, addresses, json!(U64::from(at.number)), priority).await?;
    node.takes_block_hash.store(false, Relaxed);
    if identity(&node.call(Call::block(at.number, false), priority).await?) != Some(at) {
        return Err(CallError::Failed(format!("it has another block {}", at.number)));
    }
    Ok(accounts)
}

/// One call an account where the node has `eth_getAccountInfo`, and three where it has not.
async fn read_at(
    node: &Node,
    addresses: &[Address],
    block: Value,
    priority: Priority,
) -> Result<Vec<Account>, CallError> {
    #[derive(Deserialize)]
    struct Info {
        nonce: U64,
        balance: U256,
        code: Bytes,
    }
    let account = |Info { nonce, balance, code }| Account {
        nonce: nonce.to(),
        balance,
        delegated: !code.is_empty(),
    };
    let ask = async |methods: &[&'static str]| {
        let each =
            |address| methods.iter().map(|m| Call::new(*m, (address, &block))).collect::<Vec<_>>();
        let calls: Vec<_> = addresses.iter().flat_map(each).collect();
        node.batch(&calls, priority).await.into_iter()
    };
    if node.has_account_info.load(Relaxed) {
        let infos = ask(&["eth_getAccountInfo"]).await.map(|reply| parse(reply).map(account));
        match infos.collect() {
            Err(CallError::Rpc(error)) if lacks_state(&error) => return Err(CallError::Rpc(error)),
            // Providers have many ways to say that they lack a method. What follows tells.
            Err(CallError::Rpc(_) | CallError::Failed(_)) => {}
            outcome => return outcome,
        }
    }
    let mut replies = ask(&["eth_getTransactionCount", "eth_getBalance", "eth_getCode"]).await;
    let mut accounts = Vec::with_capacity(addresses.len());
    while let (Some(nonce), Some(balance), Some(code)) =
        (replies.next(), replies.next(), replies.next())
    {
        accounts.push(account(Info {
            nonce: parse(nonce)?,
            balance: parse(balance)?,
            code: parse(code)?,
        }));
    }
    node.has_account_info.store(false, Relaxed);
    Ok(accounts)
}
