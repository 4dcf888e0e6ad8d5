//! Replies as people read them: decimal numbers, gwei and ether.

use alloy_primitives::U256;
use alloy_primitives::utils::{ParseUnits, Unit};
use bytesize::ByteSize;
use serde_json::Value;

/// `text` with its control characters spelt out, since an upstream's words must not drive a terminal.
pub(crate) fn printable(text: &str) -> String {
    let mut printable = String::with_capacity(text.len());
    for character in text.chars() {
        match character.is_control() {
            true => printable.push_str(&format!("\\u{:04x}", u32::from(character))),
            false => printable.push(character),
        }
    }
    printable
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn number(value: &Value) -> U256 {
    text(value).parse().unwrap_or_default()
}

fn amount(wei: &Value, unit: Unit) -> String {
    let digits = ParseUnits::U256(number(wei)).format_units(unit);
    let name = if unit == Unit::GWEI { "gwei" } else { "ether" };
    format!("{} {name}", digits.trim_end_matches('0').trim_end_matches('.'))
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn row(label: &str, value: impl std::fmt::Display) -> String {
    format!("{label:<12}{value}")
}

fn pooled(counts: &Value) -> String {
    format!("{} pending, {} queued", number(&counts["pending"]), number(&counts["queued"]))
}

/// An upstream's `standing`, followed by its last error.
fn upstream_row(upstream: &Value, standing: &str) -> String {
    let error = upstream["error"].as_str().map(|error| format!(": {error}")).unwrap_or_default();
    row("Upstream", format!("{} {standing}{error}", text(&upstream["upstream"])))
}

pub(super) fn health(health: &Value) -> Vec<String> {
    let (senders, bytes) = (number(&health["senders"]), number(&health["bytes"]).saturating_to());
    let mut block = number(&health["blockNumber"]).to_string();
    if health["catchingUp"].is_object() {
        block += &format!(" of {}", number(&health["catchingUp"]["highestBlock"]));
    }
    let mut rows = vec![
        row("Ready", health["cause"].as_str().map_or("yes".into(), |why| format!("no: {why}"))),
        row("Pool", pooled(health)),
        row("Senders", senders),
        row("Size", ByteSize(bytes)),
        row("Chain", format!("{} ({})", number(&health["chainId"]), text(&health["fork"]))),
        row("Block", block),
        row("Base fee", amount(&health["baseFee"], Unit::GWEI)),
    ];
    rows.extend(items(&health["upstreams"]).map(|upstream| match &upstream["blockNumber"] {
        _ if upstream["up"] == false => upstream_row(upstream, "is down"),
        Value::Null => upstream_row(upstream, "is up"),
        block => upstream_row(upstream, &format!("is at block {}", number(block))),
    }));
    rows
}

/// The state of a status or an event, with all that it says about it.
fn state(status: &Value) -> String {
    let mut words = text(&status["state"]).to_owned();
    words.extend(status.get("blockNumber").map(|block| format!(" in block {}", number(block))));
    words.extend(status.get("replacedBy").map(|hash| format!(" by {}", text(hash))));
    words.extend(status.get("reason").map(|reason| format!(" ({})", text(reason))));
    words.extend(status.get("missingNonce").map(|n| format!(": nonce {} is missing", number(n))));
    words.extend((status["final"] == true).then_some(", final"));
    words
}

pub(super) fn transaction(status: &Value) -> Vec<String> {
    if status.is_null() {
        return vec!["unknown: it was never pooled here, or is forgotten".into()];
    }
    let mut rows = vec![
        row("Hash", text(&status["hash"])),
        row("State", state(status)),
        row("From", text(&status["from"])),
        row("Nonce", number(&status["nonce"])),
    ];
    rows.extend(items(&status["deliveries"]).map(|it| upstream_row(it, text(&it["outcome"]))));
    rows
}

pub(super) fn event(event: &Value) -> Vec<String> {
    let (hash, from, nonce) = (text(&event["hash"]), text(&event["from"]), number(&event["nonce"]));
    vec![format!("{hash}  {from}  nonce {nonce}  {}", state(event))]
}

pub(super) fn account(status: &Value) -> Vec<String> {
    let (blocker, replacement) = (&status["blocker"], &status["replacement"]);
    let traits = ["local", "delegated"].into_iter().filter(|name| status[name] == true);
    let traits: String = traits.map(|name| format!(", {name}")).collect();
    let (nonce, next) = (number(&status["nonce"]), number(&status["pendingNonce"]));
    let [balance, cost] = ["balance", "pooledCost"].map(|name| amount(&status[name], Unit::ETHER));
    let stuck =
        blocker["reason"].as_str().map(|why| format!("{why}: {}", text(&blocker["message"])));
    let mut rows = vec![
        row("Account", format!("{}{traits}", text(&status["address"]))),
        row("Stuck", stuck.as_deref().unwrap_or("no")),
        row("Pooled", pooled(status)),
        row("Nonce", format!("{nonce} on chain, {next} next")),
        row("Balance", format!("{balance}, of which the pool may spend {cost}")),
    ];
    rows.extend(items(&status["gaps"]).map(|gap| {
        row("Gap", format!("nonces {} to {}", number(&gap["from"]), number(&gap["to"])))
    }));
    if replacement.is_object() {
        let prices =
            [("minFeeCap", "fee cap"), ("minTip", "tip"), ("minBlobFeeCap", "blob fee cap")];
        let prices = prices.into_iter().filter_map(|(key, name)| {
            Some(format!(", {name} {}", amount(replacement.get(key)?, Unit::GWEI)))
        });
        let nonce = number(&replacement["nonce"]);
        rows.push(row("To replace", format!("nonce {nonce}{}", prices.collect::<String>())));
    }
    rows
}

pub(super) fn removal(result: &Value) -> Vec<String> {
    let removed = items(&result["removed"]).map(|tx| {
        let caution =
            if tx["relayed"] == true { "; it was relayed, and may still be mined" } else { "" };
        format!("removed {}{caution}", text(&tx["hash"]))
    });
    let rows: Vec<_> = removed.collect();
    if rows.is_empty() { vec!["nothing was removed: it is not pooled".into()] } else { rows }
}

pub(super) fn sent(outcome: &Value) -> Vec<String> {
    outcome["hash"].as_str().map(Into::into).into_iter().collect()
}

pub(super) fn imported(totals: &Value) -> Vec<String> {
    let [imported, known, used, refused] =
        ["imported", "known", "nonceUsed", "refused"].map(|name| &totals[name]);
    vec![format!(
        "{imported} imported, {known} already known, {used} with a used nonce, {refused} refused"
    )]
}
