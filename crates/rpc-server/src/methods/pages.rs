//! `txpool_query` and `txpool_best`: reads whose cost follows the page, not the pool.

use std::sync::Arc;

use alloy_consensus::Transaction;
use alloy_primitives::{Address, FixedBytes, U64};
use pool_core::{Best, Key, Page, Query, Tx};
use rpc_api::{RpcError, params};
use serde::Deserialize;
use state_adapter::blocking;

use super::Params;
use crate::render::{Json, StateName};
use crate::{Api, error};

const DEFAULT_LIMIT: usize = 100;
const MAX_LIMIT: usize = 10_000;
/// A longer page is written on a thread of its own.
const INLINE_LIMIT: usize = 256;
/// Filling the last of `gasLimit` ends after this many senders whose next transaction did not fit.
const MAX_MISFITS: usize = 1000;

/// A key, as the opaque text that clients pass back.
type PageCursor = FixedBytes<28>;

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct QueryOptions {
    from: Option<Vec<Address>>,
    to: Option<Vec<Address>>,
    states: Option<Vec<StateName>>,
    limit: Option<U64>,
    cursor: Option<PageCursor>,
    locals_only: Option<bool>,
    hashes_only: Option<bool>,
    raw: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct BestOptions {
    limit: Option<U64>,
    gas_limit: Option<U64>,
}

impl Api {
    pub(super) async fn query(&self, params: Params<'_>) -> Result<Json, RpcError> {
        let options = params::parse::<(Option<QueryOptions>,)>(params)?.0.unwrap_or_default();
        let query = Query {
            from: options.from.unwrap_or_default(),
            to: options.to.unwrap_or_default(),
            pending: pending_filter(&options.states.unwrap_or_default())?,
            locals_only: options.locals_only == Some(true),
            after: options.cursor.map(key_of),
            limit: page_limit(options.limit, DEFAULT_LIMIT)?,
        };
        if !query.from.is_empty() {
            self.service.catch_up_with_cluster().await.map_err(error::cut_off)?;
        }
        let (hashes_only, raw) = (options.hashes_only == Some(true), options.raw == Some(true));
        if raw {
            let _turn = self.listing_turn()?;
            return Box::pin(self.raw_page(self.service.page(&query))).await;
        }
        let (page, room) = (self.service.page(&query), self.limits.reply);
        let write = move || {
            let mut json = PageJson::new(page, room);
            while let Some(tx) = json.next_transaction() {
                if hashes_only {
                    json.text.bytes(tx.hash())
                } else {
                    json.text.transaction(&tx)
                };
            }
            json.finish()
        };
        self.write_page(query.limit, write).await
    }

    async fn raw_page(&self, page: Page) -> Result<Json, RpcError> {
        let mut json = PageJson::new(page, self.limits.reply);
        while let Some(tx) = json.next_transaction() {
            json.text.bytes(self.network_form(&tx).await?);
        }
        Ok(json.finish())
    }

    pub(super) async fn best(&self, params: Params<'_>) -> Result<Json, RpcError> {
        let options = params::parse::<(Option<BestOptions>,)>(params)?.0.unwrap_or_default();
        let default_limit = if options.gas_limit.is_some() { MAX_LIMIT } else { DEFAULT_LIMIT };
        let limit = page_limit(options.limit, default_limit)?;
        let gas = options.gas_limit.map_or(u64::MAX, |gas| gas.to());
        let (best, room) = (self.service.best(), self.limits.reply);
        let write = move || {
            let mut json = Json::default();
            json.raw("[");
            for tx in fitting(best, gas).take(limit) {
                if json.transaction(&tx).raw(",").len() >= room {
                    break;
                }
            }
            json.close("]");
            json
        };
        self.write_page(limit, write).await
    }

    async fn write_page(
        &self,
        limit: usize,
        write: impl FnOnce() -> Json + Send + 'static,
    ) -> Result<Json, RpcError> {
        if limit <= INLINE_LIMIT {
            return Ok(write());
        }
        let turn = self.listing_turn()?;
        Ok(blocking(move || (write(), turn).0).await)
    }
}

/// A page that is being written. It ends early once it has filled its room.
struct PageJson {
    text: Json,
    page: Page,
    written: usize,
    room: usize,
}

impl PageJson {
    fn new(page: Page, room: usize) -> Self {
        Self { text: Json(br#"{"transactions":["#.into()), page, written: 0, room }
    }

    /// The transaction for the caller to append to `text`.
    fn next_transaction(&mut self) -> Option<Arc<Tx>> {
        let tx = self.page.transactions.get(self.written)?;
        if let Some(last) = self.page.transactions[..self.written].last() {
            if self.text.len() >= self.room {
                self.page.next = Some(last.key());
                return None;
            }
            self.text.raw(",");
        }
        self.written += 1;
        Some(tx.clone())
    }

    fn finish(mut self) -> Json {
        self.text.raw(r#"],"next":"#).value(&self.page.next.map(cursor_of)).raw("}");
        self.text
    }
}

/// The best transactions whose gas limits add up to `gas` at most.
fn fitting(mut best: Best, mut gas: u64) -> impl Iterator<Item = Arc<Tx>> {
    let mut misfits = 0..MAX_MISFITS;
    std::iter::from_fn(move || {
        loop {
            let tx = best.next()?;
            if let Some(left) = gas.checked_sub(tx.signed().gas_limit()) {
                gas = left;
                return Some(tx);
            }
            best.skip_sender(tx.sender());
            misfits.next()?;
        }
    })
}

fn page_limit(asked: Option<U64>, default: usize) -> Result<usize, RpcError> {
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
