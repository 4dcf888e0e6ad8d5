//! Polling filters, for clients that have only HTTP.
//!
//! A notice leaves its filter for good only once its reply's last chunk goes to the socket. One that
//! does not fit a poll, or whose reply is given up before that, waits in the filter's backlog for the next.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use alloy_primitives::U128;
use bytes::Bytes;
use parking_lot::Mutex;
use rpc_api::types::ErrorData;
use rpc_api::{NoRoom, Role, RpcError};

use super::feed::Feed;
use super::notices::Notices;
use crate::call::Call;
use crate::error;
use crate::limits::{Charge, Class, Holder, Place};
use crate::render::CHUNK_SIZE;
use crate::reply::{Answer, Attachment, Burst, Reply};

/// A filter that is not polled for this long is removed.
const LIFETIME: Duration = Duration::from_secs(5 * 60);
/// A poll of up to this many bytes is served whatever long reads hold.
const SHORT_POLL: usize = 8 << 10;

pub(super) struct Filter {
    holder: Arc<Holder>,
    /// Checked at each poll, since its id outlives the key that installed it.
    role: Role,
    logs: Option<Arc<alloy_rpc_types_eth::Filter>>,
    feed: tokio::sync::Mutex<Feed>,
    backlog: Mutex<Backlog>,
    _place: Place,
}

/// With its place in the filter's stream.
type Notice = (u64, Bytes);

struct Backlog {
    notices: VecDeque<Notice>,
    next_place: u64,
    /// For the feed, and for the notices.
    charge: Charge,
    feed_size: usize,
}

impl Backlog {
    fn extend(&mut self, notices: impl ExactSizeIterator<Item = Bytes>) {
        let first = self.next_place;
        self.next_place += notices.len() as u64;
        self.notices.extend((first..).zip(notices));
    }

    /// Charges for what it now holds. Returns whether there was room.
    fn settle(&mut self) -> bool {
        self.notices.shrink_to_fit();
        // The notices keep the buffers of their bursts alive.
        let sizes = self.notices.iter().map(|(_, notice)| notice.len() + size_of::<Notice>());
        let held = if self.notices.is_empty() { 0 } else { 2 * sizes.sum::<usize>() + CHUNK_SIZE };
        let has_room = self.charge.grow_to(self.feed_size + held).is_ok();
        self.charge.set(self.feed_size + held);
        has_room
    }
}

impl Filter {
    pub(super) fn new(holder: Arc<Holder>, feed: Feed, charge: Charge, place: Place) -> Self {
        let backlog =
            Backlog { notices: VecDeque::new(), next_place: 0, feed_size: charge.bytes(), charge };
        let (role, logs) = (feed.role(), feed.log_filter());
        Self { holder, role, logs, feed: feed.into(), backlog: backlog.into(), _place: place }
    }

    pub(super) fn log_filter(&self) -> Result<Arc<alloy_rpc_types_eth::Filter>, RpcError> {
        self.logs.clone().ok_or_else(not_found)
    }

    /// What is new, as far as it fits `limit` bytes, the call's batch and the memory.
    pub(super) async fn poll(self: Arc<Self>, call: &Call, limit: usize) -> Answer {
        call.caller.require(self.role, "this filter")?;
        let mut feed = self.feed.lock().await;
        let mut taken = Taken { filter: self.clone(), notices: Vec::new() };
        let (mut reply, mut charge) = (Reply::default(), call.caller.charge(Class::Bulk));
        let mut debt = 0;
        reply.tail.raw("[");
        let outcome: Result<(), RpcError> = async {
            while taken.notices.is_empty() || reply.len() < limit {
                let Some(notice) = self.backlog.lock().notices.pop_front() else {
                    let mut notices = Notices::default();
                    if !feed.read(&mut notices).await? {
                        break;
                    }
                    debt += notices.work();
                    self.backlog.lock().extend(notices.into_list());
                    if debt >= Burst::WORK_PER_TURN {
                        debt = 0;
                        // A block's logs come in one burst, which must not wait uncharged.
                        if !self.backlog.lock().settle() {
                            return Err(error::no_room(NoRoom));
                        }
                        call.caller.turns.take().await;
                    }
                    continue;
                };
                let len = reply.len() + notice.1.len() + 2;
                // Until the reply is written, each notice is held both there and in `taken`.
                let fits = call.check_room(len).and_then(|()| {
                    let size = (3 * len.saturating_sub(SHORT_POLL)).next_multiple_of(CHUNK_SIZE);
                    charge.grow_to(size).map_err(error::no_room)
                });
                fits.inspect_err(|_| self.backlog.lock().notices.push_front(notice.clone()))?;
                if reply.tail.len() >= CHUNK_SIZE {
                    reply.seal();
                }
                reply.tail.raw(if taken.notices.is_empty() { "" } else { "," }).raw(&notice.1);
                taken.notices.push(notice);
            }
            Ok(())
        }
        .await;
        // What was found before a failure is delivered, and the next poll meets the failure again.
        if taken.notices.is_empty() {
            outcome?;
        }
        reply.tail.raw("]");
        reply.attach(charge);
        reply.attach(taken);
        Ok(reply)
    }
}

/// The notices of one poll. Unless they are delivered, they go back to the filter.
struct Taken {
    filter: Arc<Filter>,
    notices: Vec<Notice>,
}

impl Attachment for Taken {
    fn delivered(&mut self) {
        self.notices = Vec::new();
    }
}

impl Drop for Taken {
    fn drop(&mut self) {
        let mut backlog = self.filter.backlog.lock();
        if !self.notices.is_empty() {
            // The polls of one batch are given up in any order.
            backlog.notices.extend(self.notices.drain(..));
            backlog.notices.make_contiguous().sort_by_key(|(place, _)| *place);
        }
        if !backlog.settle() {
            // Its next poll is told that it is gone.
            self.filter.holder.cut("memory");
            backlog.notices.clear();
            backlog.settle();
        }
    }
}

/// The installed filters, each with the time of its last poll.
#[derive(Default)]
pub(super) struct Filters(Mutex<HashMap<U128, (Arc<Filter>, Instant)>>);

impl Filters {
    pub(super) fn insert(&self, id: U128, filter: Filter) {
        self.0.lock().insert(id, (Arc::new(filter), Instant::now()));
    }

    pub(super) fn expire(&self) {
        let now = Instant::now();
        self.0.lock().retain(|_, (it, polled)| now - *polled < LIFETIME && !it.holder.is_cut());
    }

    /// A string that is no id of ours names no filter, which is not an error in the argument.
    pub(super) fn renew(&self, id: &str) -> Result<Arc<Filter>, RpcError> {
        let mut filters = self.0.lock();
        let installed = id.parse().ok().and_then(|id: U128| filters.get_mut(&id));
        let (filter, polled) =
            installed.filter(|(filter, _)| !filter.holder.is_cut()).ok_or_else(not_found)?;
        *polled = Instant::now();
        Ok(filter.clone())
    }

    pub(super) fn remove(&self, id: &str) -> bool {
        id.parse().is_ok_and(|id: U128| self.0.lock().remove(&id).is_some())
    }
}

fn not_found() -> RpcError {
    ErrorData::new("filter-not-found").error("filter not found")
}
