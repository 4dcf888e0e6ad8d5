//! Fetches the blocks between the head and the tip from all upstreams at once, and hands them
//! over in order.
//!
//! Replies and time go in; requests and blocks come out. There is no I/O and no clock here.
//!
//! - A **peer** is an upstream with a verified tip. It is asked only for heights up to that tip.
//! - Block N is **accepted** when block N+1 names its hash, or when it is the tip.
//! - A peer that fails earns **strikes**, and rests for a time that doubles with each. Good
//!   replies work them off. When no other peer can serve, a rest is cut short: a bad upstream is
//!   better than none, since nothing that it sends is accepted unchecked.
//! - The request that holds everything up is put to a second peer, so that a stalled upstream
//!   costs a fraction of a second and not a time-out.

mod rate;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use alloy_eips::BlockNumHash;

pub(super) use self::rate::Rate;
use super::verify::Verified;

/// Heights above the head that may be held or asked for. A longer way is not walked at all.
pub(super) const WINDOW: u64 = 10_000;
/// The JSON of the blocks that are held or asked for.
const WINDOW_BYTES: usize = 128 << 20;
/// A request is sized for a reply of about this length.
const REQUEST_BYTES: usize = 2 << 20;
/// The size that a block is taken to have before any is seen.
const FIRST_GUESS: usize = 64 << 10;
const MAX_BLOCKS_A_REQUEST: u64 = 50;
const MAX_REQUESTS_A_PEER: usize = 6;
const MAX_BLOCKS_A_TAKE: usize = 512;
const TIMEOUT: Duration = Duration::from_secs(12);
/// In bytes a second. It is judged only of replies slower than `RATE_GRACE`, since a short reply
/// measures latency and not rate.
const MIN_RATE: f64 = 10_000.0;
const RATE_GRACE: Duration = Duration::from_secs(2);
/// A second peer is asked after three times the usual latency, but no sooner than this.
const MIN_SECOND_OPINION: Duration = Duration::from_millis(200);
/// The rest after one strike.
const REST: Duration = Duration::from_millis(125);
/// So the longest rest is about a minute.
const MAX_STRIKES: u32 = 10;
/// The longest rest of a peer that alone has the next block.
const LAST_RESORT: Duration = Duration::from_secs(1);

/// What a peer did wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Offence {
    /// It failed, or lacked a block under its tip, as a node behind a load balancer may.
    Missing,
    /// It timed out, fell under the minimum rate, or was overtaken by a second peer.
    Slow,
    /// It sent a block that its successor does not name.
    Unlinked,
    /// It sent a block that does not verify.
    Invalid,
}

impl Offence {
    const fn strikes(self) -> u32 {
        match self {
            Self::Missing => 1,
            Self::Unlinked => 3,
            Self::Slow => 5,
            Self::Invalid => 8,
        }
    }
}

/// Blocks to ask a peer for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Request {
    pub(super) id: u64,
    pub(super) peer: usize,
    pub(super) heights: Range<u64>,
}

/// What is ready to be applied.
#[derive(Debug)]
pub(super) enum Ready {
    Nothing,
    /// The next blocks, in order. The last is now the head.
    Blocks(Vec<Arc<Verified>>),
    /// The next block, as this peer has it, does not build on the head.
    Fork {
        peer: usize,
    },
}

#[derive(Default)]
struct Peer {
    tip: Option<Arc<Verified>>,
    strikes: u32,
    /// From when to when.
    rest: Option<Range<Instant>>,
}

impl Peer {
    fn has(&self, height: u64) -> bool {
        self.tip.as_ref().is_some_and(|tip| tip.number() >= height)
    }

    fn height(&self) -> Option<u64> {
        self.tip.as_ref().map(|tip| tip.number())
    }

    fn is_fit(&self, now: Instant) -> bool {
        self.rest.as_ref().is_none_or(|rest| rest.end <= now)
    }
}

struct Flight {
    request: Request,
    sent: Instant,
    /// The flight that held everything up, if this one was sent to stand in for it.
    stands_in_for: Option<u64>,
}

struct Held {
    block: Arc<Verified>,
    peer: usize,
}

pub(super) struct BlockPool {
    head: BlockNumHash,
    peers: Vec<Peer>,
    held: BTreeMap<u64, Held>,
    held_bytes: usize,
    flights: BTreeMap<u64, Flight>,
    /// Heights under `frontier` that are neither held nor asked for.
    unasked: BTreeSet<u64>,
    frontier: u64,
    next_id: u64,
    /// Moving means.
    block_size: usize,
    latency: Duration,
    offences: Vec<(usize, Offence)>,
}

impl BlockPool {
    pub(super) fn new(head: BlockNumHash, peers: usize) -> Self {
        Self {
            head,
            peers: (0..peers).map(|_| Peer::default()).collect(),
            held: BTreeMap::new(),
            held_bytes: 0,
            flights: BTreeMap::new(),
            unasked: BTreeSet::new(),
            frontier: head.number.saturating_add(1),
            next_id: 0,
            block_size: FIRST_GUESS,
            latency: MIN_SECOND_OPINION,
            offences: Vec::new(),
        }
    }

    /// Starts again from `head`, keeping only what is known of the peers.
    pub(super) fn restart(&mut self, head: BlockNumHash) {
        let (peers, offences) = (std::mem::take(&mut self.peers), self.take_offences());
        *self = Self { peers, offences, next_id: self.next_id, ..Self::new(head, 0) };
    }

    /// Sets a peer's verified tip, or `None` while it is down.
    pub(super) fn set_tip(&mut self, peer: usize, tip: Option<Arc<Verified>>) {
        if tip.is_none() {
            self.recall(|flight| flight.request.peer == peer);
        }
        self.peers[peer].tip = tip;
    }

    /// Whether the reply to a request is still of use.
    pub(super) fn awaits(&self, id: u64) -> bool {
        self.flights.contains_key(&id)
    }

    /// The offences since the last call, for the log.
    pub(super) fn take_offences(&mut self) -> Vec<(usize, Offence)> {
        std::mem::take(&mut self.offences)
    }

    /// Rests a peer, and takes back what it was asked for.
    pub(super) fn punish(&mut self, peer: usize, offence: Offence, now: Instant) {
        let state = &mut self.peers[peer];
        // Requests that were sent together and fail together count once.
        if state.is_fit(now) || offence != Offence::Missing {
            state.strikes = MAX_STRIKES.min(state.strikes + offence.strikes());
        }
        state.rest = Some(now..now + REST * (1 << state.strikes.max(1)) / 2);
        self.offences.push((peer, offence));
        if offence != Offence::Missing {
            self.recall(|flight| flight.request.peer == peer);
        }
    }

    /// Takes the blocks of a reply that verified. `invalid` says that it had others too.
    pub(super) fn reply(
        &mut self,
        id: u64,
        blocks: Vec<Arc<Verified>>,
        invalid: bool,
        now: Instant,
    ) {
        let Some(Flight { request, sent, stands_in_for }) = self.flights.remove(&id) else {
            return;
        };
        let (mut count, mut bytes) = (0, 0);
        for block in blocks.into_iter().filter(|block| request.heights.contains(&block.number())) {
            (count, bytes) = (count + 1, bytes + block.size);
            if !self.held.contains_key(&block.number()) {
                self.hold(block, request.peer);
            }
        }
        self.ask_again(request.heights.clone());
        if let Some(mean) = bytes.checked_div(count) {
            // It rises at once and falls by halves, since only too small a guess does harm.
            self.block_size = mean.max(usize::midpoint(mean, self.block_size));
        }
        let took = now.saturating_duration_since(sent);
        if invalid {
            self.punish(request.peer, Offence::Invalid, now);
        } else if (count as u64) < request.heights.end - request.heights.start {
            self.punish(request.peer, Offence::Missing, now);
        } else if took > RATE_GRACE && (bytes as f64) < MIN_RATE * took.as_secs_f64() {
            self.punish(request.peer, Offence::Slow, now);
        } else {
            self.latency = (self.latency * 3 + took) / 4;
            let peer = &mut self.peers[request.peer];
            peer.strikes = peer.strikes.saturating_sub(1);
            if let Some(overtaken) = stands_in_for.and_then(|id| self.flights.get(&id)) {
                self.punish(overtaken.request.peer, Offence::Slow, now);
            }
        }
    }

    /// Removes and returns the blocks that are accepted.
    pub(super) fn take(&mut self, now: Instant) -> Ready {
        self.hold_leaders_tip(now);
        let mut blocks = Vec::new();
        while blocks.len() < MAX_BLOCKS_A_TAKE
            && let Some(Held { block, peer }) = self.held.get(&self.next())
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
            blocks.push(block);
        }
        // A request that lags behind a tip that came by itself is no offence.
        let next = self.next();
        self.flights.retain(|_, flight| flight.request.heights.end > next);
        if blocks.is_empty() { Ready::Nothing } else { Ready::Blocks(blocks) }
    }

    /// The requests to send now.
    pub(super) fn requests(&mut self, now: Instant) -> Vec<Request> {
        while let Some(late) = self.flights.values().find(|flight| flight.sent + TIMEOUT <= now) {
            self.punish(late.request.peer, Offence::Slow, now);
        }
        self.hold_leaders_tip(now);
        let highest = self.peers.iter().filter_map(Peer::height).max().unwrap_or(0);
        let end = highest.min(self.head.number.saturating_add(WINDOW)).saturating_add(1);
        let fresh = self.frontier..end;
        self.frontier = self.frontier.max(end);
        self.ask_again(fresh);

        let mut requests = Vec::from_iter(self.second_opinion(now));
        while let Some(&first) = self.unasked.first()
            && let Some(peer) = self.choose(first, None, now)
        {
            let asked: u64 = self.flights.values().map(|flight| flight.len()).sum();
            let used = self.held_bytes + asked as usize * self.block_size;
            let room =
                WINDOW_BYTES.saturating_sub(used).min(REQUEST_BYTES) / self.block_size.max(1);
            // The next block and its successor are fetched whatever their size, or nothing moves.
            let needed = self.next().saturating_add(2).saturating_sub(first);
            let fits = if used + self.block_size <= WINDOW_BYTES { room.max(1) as u64 } else { 0 };
            let most =
                (MAX_BLOCKS_A_REQUEST >> (self.peers[peer].strikes / 2)).min(fits).max(needed);
            let run = (first..).zip(&self.unasked).take(most as usize).take_while(
                |(expected, height)| expected == *height && self.peers[peer].has(*expected),
            );
            let heights = first..first + run.count() as u64;
            if heights.is_empty() {
                break;
            }
            self.unasked = self.unasked.split_off(&heights.end);
            requests.push(self.send(peer, heights, None, now));
        }
        requests
    }

    /// When time alone may next give [`Self::requests`] or [`Self::take`] something to do.
    pub(super) fn next_wake(&self, now: Instant) -> Option<Instant> {
        let flights =
            self.flights.values().flat_map(|f| [f.sent + self.patience(), f.sent + TIMEOUT]);
        let rests = self.peers.iter().filter_map(|peer| peer.rest.as_ref());
        let rests = rests.flat_map(|rest| [rest.start + LAST_RESORT, rest.end]);
        flights.chain(rests).filter(|time| *time > now).min()
    }

    const fn next(&self) -> u64 {
        self.head.number.saturating_add(1)
    }

    fn patience(&self) -> Duration {
        MIN_SECOND_OPINION.max(self.latency * 3)
    }

    /// The least loaded peer that has `height` and has room for a request.
    fn choose(&self, height: u64, except: Option<usize>, now: Instant) -> Option<usize> {
        let having = || self.peers.iter().enumerate().filter(|(_, peer)| peer.has(height));
        let any_fit = having().any(|(_, peer)| peer.is_fit(now));
        let available = having().filter(|(index, peer)| {
            let last_resort = || peer.rest.as_ref().is_some_and(|r| r.start + LAST_RESORT <= now);
            Some(*index) != except && (peer.is_fit(now) || (!any_fit && last_resort()))
        });
        let loads = available.filter_map(|(index, peer)| {
            let load = self.flights.values().filter(|flight| flight.request.peer == index).count();
            // A second opinion cannot wait for room. A peer with a record is tried gently.
            let room = if peer.strikes > 2 { 1 } else { MAX_REQUESTS_A_PEER };
            (except.is_some() || load < room).then_some((load, peer.strikes, index))
        });
        loads.min().map(|(.., index)| index)
    }

    /// Asks another peer for what the oldest gap is waiting on, if that is overdue.
    fn second_opinion(&mut self, now: Instant) -> Option<Request> {
        let gap = (self.next()..).take(2).find(|height| !self.held.contains_key(height))?;
        let mut covering = self.flights.values().filter(|f| f.request.heights.contains(&gap));
        let (flight, None) = (covering.next()?, covering.next()) else { return None };
        if now < flight.sent + self.patience() {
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
        stands_in_for: Option<u64>,
        now: Instant,
    ) -> Request {
        self.next_id += 1;
        let request = Request { id: self.next_id, peer, heights };
        self.flights
            .insert(request.id, Flight { request: request.clone(), sent: now, stands_in_for });
        request
    }

    fn recall(&mut self, which: impl Fn(&Flight) -> bool) {
        let recalled: Vec<_> = self.flights.extract_if(.., |_, flight| which(flight)).collect();
        for (_, flight) in recalled {
            self.ask_again(flight.request.heights);
        }
    }

    fn ask_again(&mut self, heights: Range<u64>) {
        for height in heights.start.max(self.next())..heights.end.min(self.frontier) {
            if !self.held.contains_key(&height)
                && !self.flights.values().any(|flight| flight.request.heights.contains(&height))
            {
                self.unasked.insert(height);
            }
        }
    }

    /// The highest fit peer's tip is a block in hand, and in live following the only one needed.
    fn hold_leaders_tip(&mut self, now: Instant) {
        let peers = self.peers.iter().enumerate().rev().filter(|(_, peer)| peer.is_fit(now));
        if let Some((index, leader)) = peers.max_by_key(|(_, peer)| peer.height())
            && let Some(tip) = leader.tip.clone()
            && tip.number() <= self.head.number.saturating_add(WINDOW)
        {
            self.hold(tip, index);
        }
    }

    fn hold(&mut self, block: Arc<Verified>, peer: usize) {
        let height = block.number();
        if height > self.head.number {
            self.release(height);
            self.unasked.remove(&height);
            self.held_bytes += block.size;
            self.held.insert(height, Held { block, peer });
        }
    }

    fn release(&mut self, height: u64) {
        self.held_bytes -= self.held.remove(&height).map_or(0, |held| held.block.size);
    }

    /// Whether `block` is some peer's tip, and no fit peer can supply a successor.
    fn is_tip(&self, block: &Verified, now: Instant) -> bool {
        let above = block.number().saturating_add(1);
        self.peers.iter().any(|peer| peer.tip.as_ref().is_some_and(|tip| tip.id() == block.id()))
            && !self.peers.iter().any(|peer| peer.is_fit(now) && peer.has(above))
    }

    /// Fetches again a block and the successor that does not name it. Either may be the wrong one:
    /// the blame goes to the supplier with the lower tip, or else to that of the first.
    fn break_link(&mut self, height: u64, suppliers: [usize; 2], now: Instant) {
        let [first, second] = suppliers.map(|peer| self.peers[peer].height());
        self.punish(suppliers[usize::from(second < first)], Offence::Unlinked, now);
        self.release(height);
        self.release(height + 1);
        self.ask_again(height..height + 2);
    }
}

impl Flight {
    const fn len(&self) -> u64 {
        self.request.heights.end - self.request.heights.start
    }
}
