//! Lists of pooled transactions: the whole pool, one sender's, a page of a query, and the best.

use std::sync::Arc;

use alloy_primitives::{Address, FixedBytes, U64};
use pool_core::{Key, Reason, State, Tx};
use pool_service::Service;
use rpc_api::types::{BestOptions, PageCursor, Query, StateName};
use rpc_api::{RpcError, params};

use super::pooled;
use crate::call::Call;
use crate::config::Limits;
use crate::limits::{Place, Places};
use crate::render::{CHUNK_SIZE, Json, Listing, Style};
use crate::reply::{Answer, Reply};
use crate::{describe, error};

const DEFAULT_LIMIT: usize = 100;
const MAX_LIMIT: usize = 10_000;
/// A page of up to this many needs no place.
const SHORT_PAGE: usize = 256;
/// Filling the last of `gasLimit` ends after this many senders whose next transaction did not fit.
const MAX_MISFITS: usize = 1000;
/// Finding this many of the best is one slice of long work.
const BEST_PER_TURN: usize = 256;
/// A chunk ends with a whole transaction, and its buffer has room to grow.
const STREAM_BUFFER: usize = 4 * CHUNK_SIZE;

pub(super) struct Listings {
    service: Arc<Service>,
    /// A long read keeps an old version of the pool alive, so they are counted.
    places: Arc<Places>,
    /// A page ends early once it has this many bytes.
    page_size: usize,
}

impl Listings {
    pub(super) fn new(service: Arc<Service>, limits: &Limits) -> Self {
        let places = Places::new("listings", limits.listings, limits.patience());
        Self { service, places, page_size: limits.reply }
    }

    fn place(&self, call: &Call) -> Result<Place, RpcError> {
        let place = self.places.take(&call.caller.holder);
        place.ok_or_else(|| error::over_limit("long reads of the pool", "--rpc.max-listings"))
    }

    /// What exceeds one chunk is streamed from a snapshot.
    pub(super) async fn list(&self, call: &Call, style: Style) -> Answer {
        let needs_place = !matches!(style, Style::ContentFrom(_)) && call.room.get().is_none();
        let place = needs_place.then(|| self.place(call)).transpose()?;
        let mut listing = Listing::new(self.service.snapshot(), style);
        let mut reply = Reply::from(Json(listing.next().unwrap_or_default()));
        if listing.is_finished() {
            return Ok(reply);
        }
        let Ok(place) = place.map_or_else(|| self.place(call), Ok) else {
            return write_whole(call, reply.tail, listing).await;
        };
        reply.attach(place);
        reply.attach(call.caller.reserve(call.class, STREAM_BUFFER)?);
        // A batch must know whether it fits before it goes on, so there it is rendered twice.
        let mut len = 0;
        if call.room.get().is_some() {
            for chunk in listing.clone() {
                len += chunk.len();
                drop(chunk);
                call.check_room(reply.len() + len)?;
                call.caller.turns.take().await;
            }
        }
        reply.push_listing(listing, len);
        Ok(reply)
    }

    pub(super) async fn query(&self, call: &Call, options: Query) -> Answer {
        let query = pool_core::Query {
            from: options.from.unwrap_or_default(),
            to: options.to.unwrap_or_default(),
            pending: pending_filter(&options.states.unwrap_or_default())?,
            locals_only: options.locals_only == Some(true),
            fee_caps: Some(
                options.min_fee_cap.map_or(0, |it| it.to())
                    ..=options.max_fee_cap.map_or(u128::MAX, |it| it.to()),
            ),
            after: options.cursor.map(key_of),
            limit: page_limit(options.limit, DEFAULT_LIMIT)?,
        };
        params::check_list_lengths([query.from.len(), query.to.len()])?;
        if !query.from.is_empty() {
            // The read barrier, which only a query by sender needs.
            self.service.catch_up_with_cluster().await.map_err(error::cluster_down)?;
        }
        let (hashes_only, raw) = (options.hashes_only == Some(true), options.raw == Some(true));
        let _place = (raw || query.limit > SHORT_PAGE).then(|| self.place(call)).transpose()?;
        let page = self.service.page(&query);
        let (mut out, mut next, mut last) = (call.writer(), page.next, None);
        out.json().raw(r#"{"transactions":["#);
        for tx in &page.transactions {
            let standing = (options.details == Some(true)).then(|| self.service.standing(tx));
            if standing == Some(None) {
                // It has just left the pool.
                continue;
            }
            if last.is_some() {
                if out.len() >= self.page_size {
                    next = last;
                    break;
                }
                out.json().raw(",");
            }
            if raw {
                let bytes = pooled::network_form(&self.service, call, tx).await?;
                out.json().bytes(bytes);
            } else if hashes_only {
                out.json().bytes(tx.hash());
            } else if let Some((state, reason)) = standing.flatten() {
                write_detailed(out.json(), tx, state, reason);
            } else {
                out.json().transaction(tx);
            }
            last = Some(tx.key());
            out.pause().await?;
        }
        out.json().raw(r#"],"next":"#).value(&next.map(cursor_of)).raw("}");
        Ok(out.finish())
    }

    pub(super) async fn best(&self, call: &Call, options: BestOptions) -> Answer {
        let default_limit = if options.gas_limit.is_some() { MAX_LIMIT } else { DEFAULT_LIMIT };
        let limit = page_limit(options.limit, default_limit)?;
        let _place = (limit > SHORT_PAGE).then(|| self.place(call)).transpose()?;
        let mut gas = options.gas_limit.map_or(u64::MAX, |gas| gas.to());
        let (mut best, mut out) = (self.service.best(), call.writer());
        let (mut listed, mut misfits) = (0, 0);
        out.json().raw("[");
        while listed < limit
            && misfits <= MAX_MISFITS
            && (listed == 0 || out.len() < self.page_size)
            && let Some(tx) = best.next()
        {
            if let Some(left) = gas.checked_sub(tx.gas_limit()) {
                gas = left;
                out.json().raw(if listed == 0 { "" } else { "," }).transaction(&tx);
                listed += 1;
                out.pause().await?;
            } else {
                best.skip_sender(tx.sender());
                misfits += 1;
            }
            if (listed + misfits).is_multiple_of(BEST_PER_TURN) {
                call.caller.turns.take().await;
            }
        }
        out.json().raw("]");
        Ok(out.finish())
    }
}

fn write_detailed(out: &mut Json, tx: &Tx, state: State, reason: Option<Reason>) {
    out.raw(r#"{"state":"#).value(&describe::state_name(state)).raw(r#","reason":"#).value(&reason);
    out.raw(r#","receivedAt":"#).value(&tx.received_at().map(U64::from));
    out.raw(r#","transaction":"#).transaction(tx).raw("}");
}

/// Without a place to stream it from, a listing can still be held whole if there is memory.
async fn write_whole(call: &Call, start: Json, rest: Listing) -> Answer {
    let mut out = call.writer();
    *out.json() = start;
    for chunk in rest {
        out.pause().await?;
        out.json().raw(chunk);
        call.check_room(out.len())?;
    }
    Ok(out.finish())
}

pub(super) fn page_limit(asked: Option<U64>, default: usize) -> Result<usize, RpcError> {
    match asked.map_or(default, |limit| limit.saturating_to()) {
        0 => Err(params::invalid("invalid argument 0: limit must be above zero")),
        limit => Ok(limit.min(MAX_LIMIT)),
    }
}

fn pending_filter(states: &[StateName]) -> Result<Option<bool>, RpcError> {
    if states.iter().any(|state| !matches!(state, StateName::Pending | StateName::Queued)) {
        return Err(params::invalid(
            "invalid argument 0: only pending and queued transactions are listed; \
             txpool_transactionStatus tells of the others",
        ));
    }
    let (pending, queued) =
        (states.contains(&StateName::Pending), states.contains(&StateName::Queued));
    Ok((pending != queued).then_some(pending))
}

fn cursor_of(key: Key) -> PageCursor {
    key.sender.0.concat_const(FixedBytes(key.nonce.to_be_bytes()))
}

fn key_of(cursor: PageCursor) -> Key {
    let (sender, nonce) = cursor.split_at(Address::len_bytes());
    Key::new(Address::from_slice(sender), U64::from_be_slice(nonce).to())
}
