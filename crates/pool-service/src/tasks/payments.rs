//! Releases the bumps that are due, ages the references, and finds out what has used their nonces.

use std::collections::BTreeSet;
use std::time::Duration;

use alloy_primitives::Address;
use pool_core::{Origin, Pool};
use tokio::time::{Instant, sleep};

use crate::blobs::Pin;
use crate::bumps::{Outlook, Release};
use crate::cluster::{Order, Proposal};
use crate::context::{Context, unix_time};
use crate::history::History;
use crate::payments::request::try_to_identify;
use crate::state::State;

const RELEASE_PERIOD: Duration = Duration::from_millis(100);
/// A look for bumps holds the lock, so the next comes after this many times as long as it took.
const RELEASE_REST: u32 = 50;
const REFERENCE_PERIOD: Duration = Duration::from_secs(1);
/// How soon the nodes are asked again for a transaction that they did not show.
const RETRY_DELAY: Duration = Duration::from_secs(5);

pub(crate) async fn run(context: &Context) {
    let bumps = async {
        loop {
            let started = Instant::now();
            let releases = due(context);
            let rest = RELEASE_PERIOD.max(started.elapsed() * RELEASE_REST);
            if !releases.is_empty() {
                release(context, releases).await;
            }
            sleep(rest).await;
        }
    };
    let references = async {
        let (mut unidentified, mut retry_at) = (BTreeSet::new(), Instant::now());
        loop {
            sleep(REFERENCE_PERIOD).await;
            let mut due = context.write(|state| state.pool.edit_history(History::take_losers));
            if Instant::now() >= retry_at {
                due.append(&mut unidentified);
                retry_at = Instant::now() + RETRY_DELAY;
            }
            for reference in due {
                if !try_to_identify(context, &reference).await {
                    unidentified.insert(reference);
                }
            }
            let age =
                |state: &mut State| state.pool.edit_history(|it| it.age_references(unix_time()));
            while context.write_durably(age).await {}
        }
    };
    tokio::join!(biased; bumps, references);
}

fn due(context: &Context) -> Vec<Release> {
    let is_leading = context.cluster().is_none_or(|cluster| *cluster.leading().borrow());
    let reachable = context.submitters().borrow().iter().filter(|node| !node.is_down()).count();
    let (now, is_synced) = (context.now(), context.following().is_synced());
    context.write(|State { pool, sync, .. }| {
        let may_release = |rules: &Pool, sender: Address| {
            sync.is_fresh(&sender) && (is_leading || !rules.is_local(&sender))
        };
        pool.due_bumps(&Outlook { now, reachable, is_synced, may_release: &may_release })
    })
}

/// What fails here is due again at the next look.
async fn release(context: &Context, releases: Vec<Release>) {
    let (mut proposals, mut pins) = (Vec::new(), Vec::new());
    for release in releases {
        if release.new.has_blobs() {
            let Some(pin) = copy_blobs(context, &release).await else { continue };
            pins.push(pin);
        }
        let (Release { old, new }, now) = (release, context.now());
        let is_shared = context.write(|State { pool, .. }| {
            let (rules, key) = (pool.pool(), old.key());
            let is_shared = context.cluster().is_some() && rules.is_local(&key.sender);
            let is_due =
                !is_shared && rules.by_hash(&old.hash()).is_some() && !rules.is_reserved(key);
            if let Some(account) = rules.account(&key.sender).filter(|_| is_due) {
                pool.change(|it| {
                    it.add(new.clone(), Origin::Rpc, account, now).unwrap_or_default()
                });
            }
            is_shared
        });
        if is_shared {
            proposals
                .extend(context.with_blobs(Proposal::new(Order::Release(old.hash()), new)).await);
        }
    }
    if let Some(cluster) = context.cluster().filter(|_| !proposals.is_empty()) {
        cluster.propose(proposals).await;
    }
}

/// Stores the sidecar of a transaction for its bump too.
async fn copy_blobs(context: &Context, Release { old, new }: &Release) -> Option<Pin> {
    let sidecar = pool_core::decode(&context.network_form(old).await.ok()?).ok()?.1?;
    let kept = context.blobs().clone().verify_and_keep(new.clone(), sidecar, context.head().rules);
    kept.await.ok()?.ok()
}
