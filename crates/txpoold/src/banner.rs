//! What a person at the terminal sees: the banner, and a catch-up's progress.
//!
//! Each is written by a thread of its own, since a full pipe or a paused terminal blocks the writer.

use std::io::{self, IsTerminal, Write};
use std::net::SocketAddr;
use std::path::Path;
use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

use embedded_chain::DEV_ACCOUNTS;
use indicatif::{ProgressBar, ProgressStyle};
use pool_service::Service;
use rpc_api::Role;
use rpc_server::Access;

use crate::settings::Settings;

const PROGRESS_PERIOD: Duration = Duration::from_millis(200);

pub(crate) fn print(
    settings: &Settings,
    service: &Service,
    folder: &Path,
    addresses: &[(Access, SocketAddr)],
    anonymous: Option<Role>,
) {
    let (head, (pending, queued)) = (service.head(), service.counts());
    let mut rows = Vec::new();
    for (access, address) in addresses {
        match access {
            Access::Public => {
                rows.push(("RPC", format!("http://{address} (and ws://)")));
                rows.push(("Dashboard", format!("http://{address}/ui")));
            }
            Access::Admin => rows.push(("Admin", format!("http://{address}"))),
        }
    }
    rows.extend(match anonymous {
        None => Some(("Access", "only with a key".into())),
        Some(Role::Wallet) => Some(("Access", "callers without a key are wallets".into())),
        Some(_) => None,
    });
    let period = settings.chain.dev_period;
    let upstreams: Vec<_> = service.source().upstreams().into_iter().map(|it| it.name).collect();
    let source = match upstreams[..] {
        [_, ..] => format!("behind {}", upstreams.join(", ")),
        [] if period.is_zero() => "embedded, sealing on evm_mine".into(),
        [] => format!("embedded, sealing every {}", humantime::format_duration(period)),
    };
    rows.push((
        "Chain",
        format!("{} ({}) at block {}, {source}", head.rules.chain_id, head.rules.fork, head.number),
    ));
    rows.push(("Data", folder.display().to_string()));
    rows.push(("Pool", format!("{pending} pending, {queued} queued")));

    let mut text = format!("txpoold {}\n", env!("CARGO_PKG_VERSION"));
    text.extend(rows.iter().map(|(label, value)| format!("  {label:<10} {value}\n")));
    if upstreams.is_empty() && settings.chain.genesis.is_none() {
        text.push_str("\nFunded accounts and their keys. These keys are public: keep real funds away from them.\n");
        text.extend(DEV_ACCOUNTS.iter().map(|(address, key)| format!("  {address}  {key}\n")));
    }
    thread::spawn(move || io::stdout().write_all(text.as_bytes()));
}

/// Draws a bar for as long as each catch-up lasts.
pub(crate) fn show_progress(service: &Arc<Service>) {
    if io::stderr().is_terminal() {
        let service = Arc::downgrade(service);
        thread::spawn(move || draw_progress(&service));
    }
}

fn draw_progress(service: &Weak<Service>) {
    let template = "catching up {wide_bar} {pos}/{len} blocks, {eta} left";
    let style = ProgressStyle::with_template(template).expect("a valid template");
    let mut bar: Option<ProgressBar> = None;
    while let Some(service) = service.upgrade() {
        match service.catching_up() {
            Some(progress) => {
                let bar =
                    bar.get_or_insert_with(|| ProgressBar::no_length().with_style(style.clone()));
                bar.set_length(progress.highest.saturating_sub(progress.starting));
                bar.set_position(service.head().number.saturating_sub(progress.starting));
            }
            None => bar.take().iter().for_each(ProgressBar::finish_and_clear),
        }
        drop(service);
        thread::sleep(PROGRESS_PERIOD);
    }
}
