//! `txpool_events`: a page of the stored feed, with a wait if there is nothing new.

use std::time::Duration;

use alloy_primitives::U64;
use pool_service::FeedReader;
use rpc_api::types::EventFilter;
use rpc_api::{RpcError, params};
use tokio::time::{Instant, timeout_at};

use super::feed::matches;
use crate::call::Call;
use crate::reply::Answer;
use crate::{describe, error};

const DEFAULT_LIMIT: u64 = 1000;
const MAX_LIMIT: u64 = 10_000;
const MAX_WAIT: Duration = Duration::from_secs(60);

/// Where a page ends.
pub(super) struct Bounds {
    events: u64,
    bytes: usize,
    pub(super) wait: Duration,
}

impl Bounds {
    pub(super) fn new(
        limit: Option<U64>,
        wait_ms: Option<U64>,
        bytes: usize,
    ) -> Result<Self, RpcError> {
        let events = limit.map_or(DEFAULT_LIMIT, |limit| limit.to());
        if events == 0 {
            return Err(params::invalid("limit must be at least 1"));
        }
        let wait = Duration::from_millis(wait_ms.unwrap_or_default().to()).min(MAX_WAIT);
        Ok(Self { events: events.min(MAX_LIMIT), bytes, wait })
    }
}

/// The page is empty only if the feed holds no match. `is_cut` ends a wait early.
pub(super) async fn read(
    call: &Call,
    mut reader: FeedReader,
    filter: &EventFilter,
    bounds: Bounds,
    is_cut: impl Future,
) -> Answer {
    let (deadline, mut is_cut) = (Instant::now() + bounds.wait, std::pin::pin!(is_cut));
    let (mut out, mut listed) = (call.writer(), 0);
    out.json().raw(r#"{"events":["#);
    let next = 'page: loop {
        let events = match reader.next_page().await {
            Ok(events) => events,
            // The next call meets the same error.
            Err(_) if listed > 0 => break reader.cursor(),
            Err(error) => return Err(error::feed(error)),
        };
        for (cursor, event) in events.iter().filter(|(_, event)| matches(filter, event)) {
            out.json().raw(if listed == 0 { "" } else { "," });
            out.json().value(&describe::feed_event(*cursor, event));
            listed += 1;
            if listed == bounds.events || out.len() >= bounds.bytes {
                break 'page *cursor;
            }
            out.pause().await?;
        }
        if !events.is_empty() {
            call.caller.turns.take().await;
            continue;
        }
        let has_more = listed == 0
            && Instant::now() < deadline
            && tokio::select! {
                ready = timeout_at(deadline, reader.ready()) => ready.is_ok(),
                _ = &mut is_cut => false,
            };
        if !has_more {
            break reader.cursor();
        }
    };
    out.json().raw(r#"],"next":"#).value(&format_args!("{next}")).raw("}");
    Ok(out.finish())
}
