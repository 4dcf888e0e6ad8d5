//! Replies as people read them: decimal numbers, gwei and ether.

use std::fmt::Display;

use alloy_primitives::{U64, U128};
use bytesize::ByteSize;
use rpc_api::types::{AccountStatus, Event, Gap, Health, Removals, TxState, TxStatus};
use rpc_api::units::{amount, gwei};

pub(super) fn fees(fee_cap: U128, tip: U128, blob_fee_cap: Option<U128>) -> String {
    let blob = blob_fee_cap.map(|cap| format!(", blob fee cap {}", gwei(cap)));
    format!("fee cap {}, tip {}{}", gwei(fee_cap), gwei(tip), blob.unwrap_or_default())
}

fn utc(unix_seconds: U64) -> impl Display {
    /// The end of the year 9999, after which RFC 3339 has no form.
    const LAST: u64 = 253_402_300_799;
    let since_epoch = std::time::Duration::from_secs(LAST.min(unix_seconds.to()));
    humantime::format_rfc3339(std::time::UNIX_EPOCH + since_epoch)
}

pub(super) fn row(label: &str, value: impl Display) -> String {
    format!("{label:<12}{value}")
}

fn counts(pending: U64, queued: U64) -> String {
    format!("{pending} pending, {queued} queued")
}

fn upstream_row(name: &str, standing: &str, error: Option<&str>) -> String {
    let error = error.map(|error| format!(": {error}")).unwrap_or_default();
    row("Upstream", format!("{name} {standing}{error}"))
}

pub(super) fn health(health: &Health) -> Vec<String> {
    let highest = health.catching_up.map(|it| format!(" of {}", it.highest_block));
    let mut rows = vec![
        row("Ready", health.cause.as_ref().map_or("yes".into(), |why| format!("no: {why}"))),
        row("Pool", counts(health.pending, health.queued)),
        row("Senders", health.senders),
        row("Size", ByteSize(health.bytes.to())),
        row("Chain", format!("{} ({})", health.chain_id, health.fork)),
        row("Block", format!("{}{}", health.block_number, highest.unwrap_or_default())),
        row("Base fee", gwei(health.base_fee)),
    ];
    rows.extend(health.upstreams.iter().map(|it| {
        let standing = match it.block_number {
            _ if !it.up => "is down".into(),
            None => "is up".into(),
            Some(block) => format!("is at block {block}"),
        };
        upstream_row(&it.upstream, &standing, it.error.as_deref())
    }));
    rows
}

pub(super) fn state(state: &TxState) -> String {
    let mut words = state.state.to_string();
    words.extend(state.block_number.map(|block| format!(" in block {block}")));
    words.extend(state.replaced_by.map(|hash| format!(" by {hash}")));
    words.extend((state.success == Some(false)).then_some(", reverted"));
    words.extend(state.reason.as_ref().map(|reason| format!(" ({reason})")));
    words
}

pub(super) fn transaction(status: &Option<TxStatus>) -> Vec<String> {
    let Some(status) = status else {
        return vec!["unknown: neither the pool nor the chain has it".into()];
    };
    let mut words = state(&status.state);
    words.extend(status.missing_nonce.map(|nonce| format!(": nonce {nonce} is missing")));
    words.extend(status.is_final.then_some(", final"));
    let mut rows = vec![
        row("Hash", status.state.hash),
        row("State", words),
        row("From", format!("{:#x}", status.state.from)),
        row("Nonce", status.state.nonce),
    ];
    let TxState { received_at, mined_at, nonce_used_by, .. } = status.state;
    rows.extend(nonce_used_by.map(|hash| row("Lost to", hash)));
    rows.extend(received_at.map(|at| row("Received", utc(at))));
    let mined = |at| format!("{}, confirmations: {}", utc(at), status.confirmations);
    rows.extend(mined_at.map(|at| row("Mined", mined(at))));
    let deliveries = status.deliveries.iter();
    rows.extend(deliveries.map(|it| upstream_row(&it.upstream, &it.outcome, it.error.as_deref())));
    rows
}

pub(super) fn event(event: &Event) -> Vec<String> {
    let TxState { hash, from, nonce, .. } = &event.state;
    let finality = if event.is_final == Some(true) { ", final" } else { "" };
    vec![format!("{hash}  {from:#x}  nonce {nonce}  {}{finality}", state(&event.state))]
}

pub(super) fn account(status: &AccountStatus) -> Vec<String> {
    let traits = [(status.local, ", local"), (status.delegated, ", delegated")];
    let traits: String = traits.into_iter().filter_map(|(has, name)| has.then_some(name)).collect();
    let (balance, cost) = (amount(status.balance), amount(status.pooled_cost.saturating_to()));
    let stuck = status.blocker.as_ref().map(|it| format!("{}: {}", it.reason, it.message));
    let mut rows = vec![
        row("Account", format!("{:#x}{traits}", status.address)),
        row("Stuck", stuck.as_deref().unwrap_or("no")),
        row("Pooled", counts(status.pending, status.queued)),
        row("Nonce", format!("{} on chain, {} next", status.nonce, status.pending_nonce)),
        row("Balance", format!("{balance}, of which the pool may spend {cost}")),
    ];
    rows.extend(status.gaps.iter().map(|&Gap { from, to }| match from == to {
        true => row("Gap", format!("nonce {from}")),
        false => row("Gap", format!("nonces {from} to {to}")),
    }));
    rows.extend(advice(status));
    rows
}

pub(super) fn advice(status: &AccountStatus) -> Vec<String> {
    let mut rows = Vec::from_iter(status.replacement.map(|it| {
        let fees = fees(it.min_fee_cap, it.min_tip, it.min_blob_fee_cap);
        row("To replace", format!("nonce {}, {fees}", it.nonce))
    }));
    rows.extend(status.suggested.map(|it| {
        let fees = fees(it.max_fee_per_gas, it.max_priority_fee_per_gas, it.max_fee_per_blob_gas);
        row("Suggested", format!("nonce {}, {fees}", it.nonce))
    }));
    rows
}

pub(super) fn removals(removals: &Removals) -> Vec<String> {
    let rows = removals.removed.iter().map(|tx| {
        let caution = if tx.relayed { "; it was relayed, and may still be mined" } else { "" };
        format!("removed {}{caution}", tx.hash)
    });
    let rows: Vec<_> = rows.collect();
    if rows.is_empty() { vec!["nothing was removed: it is not pooled".into()] } else { rows }
}
