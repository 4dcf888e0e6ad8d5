//! Fetches the blocks between the head and the tip from all upstreams at once, and hands them
//! over in order.
//!
//! Replies and time go in; requests and blocks come out. There is no I/O and no clock here.
//!
//! - A **peer** is an upstream with a tip. It is asked only for heights up to that tip.
//! - Block N is **accepted** when block N+1 names its hash, or when it is the tip.
//! - An unverified block is first asked of the other peers ([`refetch`]), and is not accepted as
//!   the tip while a peer has another at its height.
//! - A peer that fails earns **strikes**, and rests for a time that doubles with each. Good
//!   replies work them off. When no other peer can serve, a rest is cut short: a bad upstream is
//!   better than none, since what it sends must still link.
//! - The request that holds everything up is **hedged**: put to a second peer, so that a stalled upstream
//!   costs a fraction of a second and not a time-out.

mod peer;
mod refetch;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use alloy_eips::BlockNumHash;

pub(super) use self::peer::Fault;
use self::peer::{LAST_RESORT, Peer};
use self::refetch::{REFETCH_TIMEOUT, WAIT_FOR_LAGGING_PEER};
use super::verify::FetchedBlock;

/// Heights above the head that may be held or asked for.
const WINDOW: u64 = 10_000;
/// The JSON of the blocks that are held or asked for.
const WINDOW_BYTES: usize = 128 << 20;
/// A request is sized for a reply of about this length.
const REQUEST_BYTES: usize = 2 << 20;
/// The size that a block is taken to have before any is seen.
const FIRST_GUESS: usize = 64 << 10;
const MAX_BLOCKS_A_REQUEST: u64 = 50;
const MAX_REQUESTS_A_PEER: usize = 6;
const MAX_BLOCKS_A_TAKE: usize = 512;
/// Bounds the size of one update.
const MAX_TRANSACTIONS_A_TAKE: usize = 10_000;
/// So many replies without the next block are more than a load balancer's bad luck.
const MIN_ABSENCES: u32 = 3;
const TIMEOUT: Duration = Duration::from_secs(12);
/// In bytes a second. It is judged only of replies slower than `RATE_GRACE`, since a short reply
/// measures latency and not rate.
const MIN_RATE: f64 = 10_000.0;
const RATE_GRACE: Duration = Duration::from_secs(2);
/// A second peer is asked after three times the usual latency, but no sooner than this.
const MIN_HEDGE_DELAY: Duration = Duration::from_millis(200);
/// Blocks to ask a peer for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Request {
    pub(super) id: u64,
    pub(super) peer: usize,
    pub(super) heights: Range<u64>,
}

/// A peer's reply to a request.
#[derive(Default)]
pub(super) struct Fetched {
    pub(super) blocks: Vec<Arc<FetchedBlock>>,
    /// The heights that it says it does not have.
    pub(super) absent: Vec<u64>,
    /// Whether it also sent something that is not a block.
    pub(super) malformed: bool,
}

/// What is ready to be applied.
#[derive(Debug)]
pub(super) enum Ready {
    Nothing,
    /// The next blocks, in order. The last is now the head.
    Blocks(Vec<Arc<FetchedBlock>>),
    /// The next block, as this peer has it, does not build on the head.
    Fork {
        peer: usize,
    },
}

struct InFlight {
    request: Request,
    sent: Instant,
    /// The flight that held everything up, if this one asks a second peer for the same.
    hedges: Option<u64>,
}

struct Held {
    block: Arc<FetchedBlock>,
    peer: usize,
    since: Instant,
}

pub(super) struct BlockPool {
    head: BlockNumHash,
    peers: Vec<Peer>,
    held: BTreeMap<u64, Held>,
    held_bytes: usize,
    /// The held blocks that failed verification, each with the peers that have no better copy.
    to_refetch: BTreeMap<u64, Vec<usize>>,
    /// Since when, and how often, the block that the head waits for was said to be absent.
    absences: Option<(Instant, u32)>,
    in_flight: BTreeMap<u64, InFlight>,
    /// Heights under `frontier` that are neither held nor asked for.
    unrequested: BTreeSet<u64>,
    frontier: u64,
    next_id: u64,
    /// Moving means.
    block_size: usize,
    latency: Duration,
    faults: Vec<(usize, Fault)>,
}

impl BlockPool {
    pub(super) fn new(head: BlockNumHash, peers: usize) -> Self {
        Self {
            head,
            peers: (0..peers).map(|_| Peer::default()).collect(),
            held: BTreeMap::new(),
            held_bytes: 0,
            to_refetch: BTreeMap::new(),
            absences: None,
            in_flight: BTreeMap::new(),
            unrequested: BTreeSet::new(),
            frontier: head.number.saturating_add(1),
            next_id: 0,
            block_size: FIRST_GUESS,
            latency: MIN_HEDGE_DELAY,
            faults: Vec::new(),
        }
    }

    /// Starts again from `head`, keeping only what is known of the peers.
    pub(super) fn restart(&mut self, head: BlockNumHash) {
        let (peers, faults) = (std::mem::take(&mut self.peers), self.take_faults());
        *self = Self { peers, faults, next_id: self.next_id, ..Self::new(head, 0) };
    }

    /// Sets a peer's tip, or `None` while it is down.
    pub(super) fn set_tip(&mut self, peer: usize, tip: Option<Arc<FetchedBlock>>) {
        if tip.is_none() {
            self.cancel(|flight| flight.request.peer == peer);
        }
        let peer = &mut self.peers[peer];
        if let Some(new) = &tip
            && peer.tip.as_ref().is_none_or(|old| old.id() != new.id())
        {
            peer.note_block(new);
        }
        peer.tip = tip;
    }

    /// Since when the peers have kept saying that they lack the next block, as nodes that prune do.
    pub(super) fn absent_since(&self) -> Option<Instant> {
        self.absences.filter(|(_, count)| *count >= MIN_ABSENCES).map(|(since, _)| since)
    }

    /// Whether the next block is unverified, and a peer has another in its place.
    pub(super) fn is_disputed(&self) -> bool {
        self.held.get(&self.next()).is_some_and(|held| self.is_contradicted(&held.block))
    }

    /// Whether the reply to a request is still of use.
    pub(super) fn awaits(&self, id: u64) -> bool {
        self.in_flight.contains_key(&id)
    }

    /// The faults since the last call, for the log.
    pub(super) fn take_faults(&mut self) -> Vec<(usize, Fault)> {
        std::mem::take(&mut self.faults)
    }

    /// Rests a peer, and takes back what it was asked for.
    pub(super) fn penalize(&mut self, peer: usize, fault: Fault, now: Instant) {
        self.peers[peer].penalize(fault, now);
        self.faults.push((peer, fault));
        if fault != Fault::Missing {
            self.cancel(|flight| flight.request.peer == peer);
        }
    }

    pub(super) fn reply(&mut self, id: u64, fetched: Fetched, now: Instant) {
        let Fetched { blocks, absent, malformed } = fetched;
        let Some(InFlight { request, sent, hedges }) = self.in_flight.remove(&id) else {
            return;
        };
        let (mut count, mut bytes) = (0, 0);
        for block in blocks.into_iter().filter(|block| request.heights.contains(&block.number())) {
            (count, bytes) = (count + 1, bytes + block.size);
            self.peers[request.peer].note_block(&block);
            self.hold_if_better(block, request.peer, now);
        }
        self.note_asked(request.peer, request.heights.clone());
        if self.awaited().is_some_and(|height| absent.contains(&height)) {
            self.absences.get_or_insert((now, 0)).1 += 1;
        }
        self.ask_again(request.heights.clone());
        if let Some(mean) = bytes.checked_div(count) {
            // It rises at once and falls by halves, since only too small a guess does harm.
            self.block_size = mean.max(usize::midpoint(mean, self.block_size));
        }
        let took = now.saturating_duration_since(sent);
        if malformed {
            self.penalize(request.peer, Fault::Malformed, now);
        } else if (count as u64) < request.heights.end - request.heights.start {
            self.penalize(request.peer, Fault::Missing, now);
        } else if took > RATE_GRACE && (bytes as f64) < MIN_RATE * took.as_secs_f64() {
            self.penalize(request.peer, Fault::Slow, now);
        } else {
            self.latency = (self.latency * 3 + took) / 4;
            let peer = &mut self.peers[request.peer];
            peer.strikes = peer.strikes.saturating_sub(1);
            if let Some(overtaken) = hedges.and_then(|id| self.in_flight.get(&id)) {
                self.penalize(overtaken.request.peer, Fault::Slow, now);
            }
        }
    }

    /// Removes and returns the blocks that are accepted.
    pub(super) fn take(&mut self, now: Instant) -> Ready {
        self.hold_tips(now);
        let (mut blocks, mut transactions) = (Vec::new(), 0);
        while blocks.len() < MAX_BLOCKS_A_TAKE
            && transactions < MAX_TRANSACTIONS_A_TAKE
            && !self.awaits_refetch(self.next(), now)
            && let Some(Held { block, peer, .. }) = self.held.get(&self.next())
        {
            let (block, peer) = (block.clone(), *peer);
            match self.held.get(&block.number().saturating_add(1)) {
                Some(next) if next.block.header.parent_hash == block.hash() => {}
                Some(next) => {
                    self.break_link(block.number(), [peer, next.peer], now);
                    break;
                }
                None if self.is_tip(&block, now) => {}
                None => break,
            }
            if block.header.parent_hash != self.head.hash {
                return if blocks.is_empty() {
                    Ready::Fork { peer }
                } else {
                    Ready::Blocks(blocks)
                };
            }
            self.release(block.number());
            self.head = block.id();
            self.frontier = self.frontier.max(self.next());
            (self.absences, transactions) = (None, transactions + block.block.transactions.len());
            blocks.push(block);
        }
        // A request that lags behind a tip that came by itself is no fault.
        let next = self.next();
        self.in_flight.retain(|_, flight| flight.request.heights.end > next);
        if blocks.is_empty() { Ready::Nothing } else { Ready::Blocks(blocks) }
    }

    /// The requests to send now.
    pub(super) fn requests(&mut self, now: Instant) -> Vec<Request> {
        while let Some(late) = self.in_flight.values().find(|flight| flight.sent + TIMEOUT <= now) {
            self.penalize(late.request.peer, Fault::Slow, now);
        }
        self.hold_tips(now);
        let highest = self.peers.iter().filter_map(Peer::height).max().unwrap_or(0);
        let end = highest.min(self.head.number.saturating_add(WINDOW)).saturating_add(1);
        let fresh = self.frontier..end;
        self.frontier = self.frontier.max(end);
        self.ask_again(fresh);

        let mut requests = Vec::from_iter(self.hedge(now));
        requests.extend(self.refetches(now));
        while let Some(&first) = self.unrequested.first()
            && let Some(peer) = self.choose(first, None, now)
        {
            let asked: u64 = self.in_flight.values().map(|flight| flight.len()).sum();
            let used = self.held_bytes + asked as usize * self.block_size;
            let room =
                WINDOW_BYTES.saturating_sub(used).min(REQUEST_BYTES) / self.block_size.max(1);
            // The next block and its successor are fetched whatever their size, or nothing moves.
            let needed = self.next().saturating_add(2).saturating_sub(first);
            let fits = if used + self.block_size <= WINDOW_BYTES { room.max(1) as u64 } else { 0 };
            let most =
                (MAX_BLOCKS_A_REQUEST >> (self.peers[peer].strikes / 2)).min(fits).max(needed);
            let run = (first..).zip(&self.unrequested).take(most as usize).take_while(
                |(expected, height)| expected == *height && self.peers[peer].has(*expected),
            );
            let heights = first..first + run.count() as u64;
            if heights.is_empty() {
                break;
            }
            self.unrequested = self.unrequested.split_off(&heights.end);
            requests.push(self.send(peer, heights, None, now));
        }
        requests
    }

    /// When time alone may next give [`Self::requests`] or [`Self::take`] something to do.
    pub(super) fn next_wake(&self, now: Instant) -> Option<Instant> {
        let in_flight = self
            .in_flight
            .values()
            .flat_map(|f| [self.hedge_delay(), REFETCH_TIMEOUT, TIMEOUT].map(|wait| f.sent + wait));
        let rests = self.peers.iter().filter_map(|peer| peer.rest.as_ref());
        let rests = rests.flat_map(|rest| [rest.start + LAST_RESORT, rest.end]);
        let refetch = self.held.get(&self.next()).map(|held| held.since + WAIT_FOR_LAGGING_PEER);
        in_flight.chain(rests).chain(refetch).filter(|time| *time > now).min()
    }

    const fn next(&self) -> u64 {
        self.head.number.saturating_add(1)
    }

    /// The next block, or the successor that must name it, whichever is not held.
    fn awaited(&self) -> Option<u64> {
        [self.next(), self.next().saturating_add(1)]
            .into_iter()
            .find(|at| !self.held.contains_key(at))
    }

    fn load(&self, peer: usize) -> usize {
        self.in_flight.values().filter(|flight| flight.request.peer == peer).count()
    }

    fn hedge_delay(&self) -> Duration {
        MIN_HEDGE_DELAY.max(self.latency * 3)
    }

    /// The least loaded peer that has `height` and has room for a request.
    fn choose(&self, height: u64, except: Option<usize>, now: Instant) -> Option<usize> {
        let having = || self.peers.iter().enumerate().filter(|(_, peer)| peer.has(height));
        let any_available = having().any(|(_, peer)| peer.is_available(now));
        let available = having().filter(|(index, peer)| {
            let last_resort = || peer.rest.as_ref().is_some_and(|r| r.start + LAST_RESORT <= now);
            Some(*index) != except && (peer.is_available(now) || (!any_available && last_resort()))
        });
        let loads = available.filter_map(|(index, peer)| {
            let load = self.load(index);
            // A hedge cannot wait for room. A peer with a record is tried gently.
            let room = if peer.is_suspect() { 1 } else { MAX_REQUESTS_A_PEER };
            (except.is_some() || load < room).then_some((load, peer.strikes, index))
        });
        loads.min().map(|(.., index)| index)
    }

    /// Asks another peer for what the oldest gap is waiting on, if that is overdue.
    fn hedge(&mut self, now: Instant) -> Option<Request> {
        let gap = self.awaited()?;
        let mut covering = self.in_flight.values().filter(|f| f.request.heights.contains(&gap));
        let (flight, None) = (covering.next()?, covering.next()) else { return None };
        if now < flight.sent + self.hedge_delay() {
            return None;
        }
        let peer = self.choose(gap, Some(flight.request.peer), now)?;
        let end = flight.request.heights.end.min(self.peers[peer].height()?.saturating_add(1));
        Some(self.send(peer, gap..end, Some(flight.request.id), now))
    }

    fn send(
        &mut self,
        peer: usize,
        heights: Range<u64>,
        hedges: Option<u64>,
        now: Instant,
    ) -> Request {
        self.next_id += 1;
        let request = Request { id: self.next_id, peer, heights };
        self.in_flight.insert(request.id, InFlight { request: request.clone(), sent: now, hedges });
        request
    }

    fn cancel(&mut self, which: impl Fn(&InFlight) -> bool) {
        let canceled: Vec<_> = self.in_flight.extract_if(.., |_, flight| which(flight)).collect();
        for (_, flight) in canceled {
            self.ask_again(flight.request.heights);
        }
    }

    fn ask_again(&mut self, heights: Range<u64>) {
        for height in heights.start.max(self.next())..heights.end.min(self.frontier) {
            if !self.held.contains_key(&height)
                && !self.in_flight.values().any(|flight| flight.request.heights.contains(&height))
            {
                self.unrequested.insert(height);
            }
        }
    }

    /// The highest available peer's tip is a block in hand, and in live following the only one
    /// needed. The other tips may be better copies of held blocks.
    fn hold_tips(&mut self, now: Instant) {
        let tips =
            self.peers.iter().enumerate().filter_map(|(i, peer)| Some((i, peer.tip.clone()?)));
        let tips: Vec<_> = tips.collect();
        let available = tips.iter().rev().filter(|(peer, _)| self.peers[*peer].is_available(now));
        if let Some((peer, tip)) =
            available.max_by_key(|(_, tip)| (tip.number(), tip.block.verified))
            && tip.number() <= self.head.number.saturating_add(WINDOW)
            && self.held.get(&tip.number()).is_none_or(|held| held.block.id() != tip.id())
        {
            self.hold(tip.clone(), *peer, now);
        }
        for (peer, tip) in tips {
            if self.held.get(&tip.number()).is_some_and(|held| held.block.id() == tip.id()) {
                self.hold_if_better(tip, peer, now);
            }
        }
    }

    /// Holds `block`, unless one that is as good is held at its height.
    fn hold_if_better(&mut self, block: Arc<FetchedBlock>, peer: usize, now: Instant) {
        let height = block.number();
        let Some(held) = self.held.get(&height) else { return self.hold(block, peer, now) };
        if held.block.mismatch.is_none() || block.mismatch.is_some() {
            return self.note_asked(peer, height..height.saturating_add(1));
        }
        if held.block.id() == block.id() && held.peer != peer {
            self.penalize(held.peer, Fault::Altered, now);
        }
        self.hold(block, peer, now);
    }

    fn hold(&mut self, block: Arc<FetchedBlock>, peer: usize, now: Instant) {
        let height = block.number();
        if height > self.head.number {
            self.release(height);
            self.unrequested.remove(&height);
            self.held_bytes += block.size;
            self.to_refetch.extend(block.mismatch.map(|_| (height, vec![peer])));
            self.held.insert(height, Held { block, peer, since: now });
        }
    }

    fn is_contradicted(&self, block: &FetchedBlock) -> bool {
        !block.block.verified && self.peers.iter().any(|peer| peer.contradicts(block.id()))
    }

    fn release(&mut self, height: u64) {
        self.to_refetch.remove(&height);
        self.held_bytes -= self.held.remove(&height).map_or(0, |held| held.block.size);
    }

    /// Whether `block` is some peer's tip, no available peer can supply a successor, and none disputes it.
    fn is_tip(&self, block: &FetchedBlock, now: Instant) -> bool {
        let above = block.number().saturating_add(1);
        self.peers.iter().any(|peer| peer.tip.as_ref().is_some_and(|tip| tip.id() == block.id()))
            && !self.peers.iter().any(|peer| peer.is_available(now) && peer.has(above))
            && !self.is_contradicted(block)
    }

    /// Fetches again a block and the successor that does not name it. Either may be the wrong one:
    /// the blame goes to the supplier with the lower tip, or else to that of the first.
    fn break_link(&mut self, height: u64, suppliers: [usize; 2], now: Instant) {
        let [first, second] = suppliers.map(|peer| self.peers[peer].height());
        self.penalize(suppliers[usize::from(second < first)], Fault::Unlinked, now);
        self.release(height);
        self.release(height + 1);
        self.ask_again(height..height + 2);
    }
}

impl InFlight {
    const fn len(&self) -> u64 {
        self.request.heights.end - self.request.heights.start
    }
}
