//! `tx`, `account` and `stuck`. For people they tell what the dashboard does; as JSON, the status alone.

use std::time::{Duration, SystemTime};

use alloy_consensus::Transaction as _;
use alloy_primitives::{Address, TxHash, U64, U128};
use alloy_rpc_types_eth::Transaction;
use jsonrpsee::core::client::{self, ClientT};
use jsonrpsee::http_client::HttpClient;
use rpc_api::TxpoolApiClient;
use rpc_api::types::{
    AccountStatus, Blocker, Listed, Page, Query, StateName, StuckAccount, StuckQuery, TxState,
    TxStatus,
};
use rpc_api::units::{amount, gwei};
use serde::Serialize;

use super::lookup;
use super::output::Client;
use super::report::{self, fees, row};
use crate::error::Error;

/// How long a command waits for what it can do without.
const OPTIONAL_WAIT: Duration = Duration::from_secs(3);
/// So many of an account's transactions are listed.
const LISTED: u64 = 100;
/// The reason of a pooled transaction whose nonce is used, perhaps by itself.
const OUTCOME_UNKNOWN: &str = "outcome-unknown";

/// A status, and what else is known. Any of the rest may be closed to the caller's role.
#[derive(Serialize)]
#[serde(transparent)]
struct Story {
    status: TxStatus,
    #[serde(skip)]
    body: Option<Transaction>,
    /// Its sender, while it waits for a block.
    #[serde(skip)]
    account: Option<AccountStatus>,
    #[serde(skip)]
    versions: Vec<TxStatus>,
}

#[derive(Serialize)]
#[serde(transparent)]
struct Holdings {
    status: AccountStatus,
    #[serde(skip)]
    pooled: Page,
}

/// Returns whether the transaction is known.
pub(super) async fn transaction(client: &Client, hash: TxHash) -> Result<bool, Error> {
    let read = async |rpc: &HttpClient| {
        let Some(status) = lookup::status(rpc, hash).await? else { return Ok(None) };
        let (from, nonce) = (status.state.from, status.state.nonce);
        let is_waiting = is_waiting(&status.state);
        let (body, account, versions) = tokio::join!(
            optional(rpc.request::<Option<Transaction>, _>("eth_getTransactionByHash", [hash])),
            async { if is_waiting { optional(rpc.account_status(from)).await } else { None } },
            optional(rpc.nonce_status(from, nonce)),
        );
        let (body, versions) = (body.flatten(), versions.unwrap_or_default());
        Ok(Some(Story { status, body, account, versions }))
    };
    Ok(client.show(read, story).await?.is_some())
}

pub(super) async fn account(client: &Client, address: Address) -> Result<(), Error> {
    let (from, limit) = (Some(vec![address]), Some(U64::from(LISTED)));
    let query = Query { from, limit, details: Some(true), ..Query::default() };
    let read = async |rpc: &HttpClient| {
        let status = rpc.account_status(address).await?;
        Ok(Holdings { status, pooled: optional(rpc.query(Some(query))).await.unwrap_or_default() })
    };
    client.show(read, holdings).await.map(drop)
}

pub(super) async fn stuck(client: &Client) -> Result<(), Error> {
    let connection = client.endpoint.connect()?;
    let (mut query, mut is_empty) = (StuckQuery::default(), true);
    loop {
        let page = connection.call(async |rpc| rpc.stuck(Some(query)).await).await?;
        is_empty &= page.accounts.is_empty();
        page.accounts.iter().try_for_each(|account| client.print(account, stuck_line))?;
        query.cursor = page.next;
        if page.next.is_none() {
            break;
        }
    }
    if is_empty {
        eprintln!("no account is stuck");
    }
    Ok(())
}

async fn optional<T>(call: impl Future<Output = Result<T, client::Error>>) -> Option<T> {
    tokio::time::timeout(OPTIONAL_WAIT, call).await.ok()?.ok()
}

fn story(story: &Option<Story>) -> Vec<String> {
    let Some(Story { status, body, account, versions }) = story else {
        return report::transaction(&None);
    };
    let (hash, nonce) = (status.state.hash, status.state.nonce);
    let mut shown = status.clone();
    if let Some(whose) = whose_reason(&status.state, account.as_ref()) {
        shown.state.reason = shown.state.reason.map(|it| format!("{whose}: {it}").into());
    }
    let mut rows = report::transaction(&Some(shown));
    if status.state.reason.as_deref() == Some(OUTCOME_UNKNOWN) {
        rows.push(row(
            "Outcome",
            "it may be mined: its nonce is used, and no node has said by what",
        ));
    }
    rows.extend(status.state.reference.as_ref().map(|text| row("Reference", text)));
    rows.extend(cancellation(status, versions).map(|words| row("Cancel", words)));
    if let Some(body) = body {
        rows.push(row("To", body.to().map_or("a new contract".into(), |to| format!("{to:#x}"))));
        rows.push(row("Value", amount(body.value())));
        rows.push(row("Fees", offer(body)));
        let paid = body.effective_gas_price.filter(|_| body.block_number.is_some());
        rows.extend(paid.map(|price| row("Price paid", gwei(U128::from(price)))));
    } else {
        rows.extend(status.to.map(|to| row("To", format!("{to:#x}"))));
        let why = match status.state.state {
            StateName::Replaced | StateName::Dropped => "not kept once it has left the pool",
            _ => "the chain did not give them",
        };
        rows.push(row("Value", format!("unknown, as are the fees: {why}")));
    }
    if let Some(account) = account {
        rows.push(row("Base fee", gwei(account.base_fee)));
        rows.push(row("Waiting", why_waiting(account, hash, nonce)));
        if account.blocker.as_ref().is_some_and(|blocker| blocker.hash == Some(hash)) {
            rows.extend(report::advice(account));
        }
    }
    let others = versions.iter().map(|it| &it.state).filter(|it| it.hash != hash);
    rows.extend(others.map(|it| row("Version", format!("{} {}", it.hash, report::state(it)))));
    rows
}

fn is_waiting(tx: &TxState) -> bool {
    matches!(tx.state, StateName::Pending | StateName::Queued)
        && tx.reason.as_deref() != Some(OUTCOME_UNKNOWN)
}

/// A status also gives the reason of a lower nonce that holds it up. `None` if it is surely its own.
fn whose_reason(tx: &TxState, account: Option<&AccountStatus>) -> Option<&'static str> {
    let reason = tx.reason.as_deref()?;
    if !is_waiting(tx) || tx.nonce.is_zero() || reason == "nonce-gap" {
        return None;
    }
    let Some(account) = account else { return Some("it or a lower nonce") };
    let is_own = account.nonce == tx.nonce
        || account.obstacles.iter().any(|it| it.hash == Some(tx.hash) && it.reason == reason);
    (!is_own).then_some("a lower nonce")
}

fn cancellation(status: &TxStatus, versions: &[TxStatus]) -> Option<&'static str> {
    let all = || versions.iter().chain([status]).map(|it| &it.state);
    all().find(|it| it.cancelled == Some(true))?;
    Some(match all().find(|it| it.state == StateName::Mined) {
        Some(winner) if winner.cancelled == Some(true) => "mined: the payment was cancelled",
        Some(_) => "too late: the payment was mined",
        None => "sent; it counts only if it is mined",
    })
}

fn holdings(Holdings { status, pooled }: &Holdings) -> Vec<String> {
    let mut rows = report::account(status);
    for listed in &pooled.transactions {
        let Listed::Detailed(it) = listed else { continue };
        let (hash, nonce) = (*it.transaction.inner.tx_hash(), it.transaction.nonce());
        let age = it.received_at.map(|at| format!(", {} old", age(at))).unwrap_or_default();
        let why = why_waiting(status, hash, U64::from(nonce));
        rows.push(row(&format!("Nonce {nonce} "), format!("{hash} {}{age}", it.state)));
        let value = amount(it.transaction.value());
        rows.push(row("", format!("{value}, {}; {why}", offer(&it.transaction))));
    }
    rows.extend(pooled.next.map(|_| row("", format!("only the first {LISTED} are listed"))));
    rows
}

fn stuck_line(StuckAccount { status, received_at }: &StuckAccount) -> Vec<String> {
    let (address, age) = (status.address, age(*received_at));
    let line = |it: &Blocker| format!("{address:#x}  {age:>7}  {}: {}", it.reason, it.message);
    status.blocker.iter().map(line).collect()
}

fn offer(tx: &Transaction) -> String {
    let (fee_cap, tip) = (U128::from(tx.max_fee_per_gas()), U128::from(tx.priority_fee_or_price()));
    fees(fee_cap, tip, tx.max_fee_per_blob_gas().map(U128::from))
}

fn why_waiting(account: &AccountStatus, hash: TxHash, nonce: U64) -> String {
    let own = account.obstacles.iter().filter(|it| it.hash == Some(hash));
    let mut causes: Vec<_> = own.map(|it| it.message.clone()).collect();
    let ahead = account.blocker.as_ref().filter(|blocker| blocker.nonce < nonce);
    causes.extend(ahead.map(|blocker| {
        let missing = if blocker.hash.is_none() { "the missing " } else { "" };
        format!("waits behind {missing}nonce {}", blocker.nonce)
    }));
    match account.nonce {
        _ if !causes.is_empty() => causes.join("; "),
        first if first > nonce => "its nonce is used, so it may be mined".into(),
        first if first < nonce => format!("in line behind nonce {first}"),
        _ => "first in line".into(),
    }
}

/// The time since `at`, in its largest whole unit.
fn age(at: U64) -> String {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
    match now.saturating_sub(at.saturating_to()) {
        seconds @ 0..120 => format!("{seconds} s"),
        seconds @ 120..7200 => format!("{} min", seconds / 60),
        seconds @ 7200..172_800 => format!("{} h", seconds / 3600),
        seconds => format!("{} days", seconds / 86_400),
    }
}
