//! Posts the feed to the operator's URL, signed by the Standard Webhooks convention.
//!
//! One post is under way at a time, and is repeated until the receiver takes it.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use alloy_primitives::{U64, hex, keccak256};
use backon::{ExponentialBuilder, Retryable};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use metrics::{counter, gauge};
use pool_service::{Batch, Lag, Outlet, Service};
use ring::hmac;
use rpc_api::types::{FeedGap, WebhookBody};
use tokio::sync::watch;
use url::Url;

/// Keeps a body under 100 kB, the default limit of some web frameworks.
const EVENTS_PER_POST: usize = 100;
const TIMEOUT: Duration = Duration::from_secs(15);
const FIRST_RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(15);

/// Where to post, and what to sign with. Not `Debug`, since both may be secret.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Target {
    pub(crate) url: Url,
    pub(crate) key: Vec<u8>,
}

/// Changes the target while the service runs. Delivery goes on from where it was.
pub(crate) struct Webhook(watch::Sender<Option<Target>>);

impl Webhook {
    /// Also returns the task that delivers, which never ends.
    pub(crate) fn new(
        service: Arc<Service>,
        target: Option<Target>,
    ) -> (Self, impl Future<Output = Infallible>) {
        let (sender, mut targets) = watch::channel(target);
        let webhook = Self(sender.clone());
        let task = async move {
            let _open = sender;
            loop {
                let target = targets.borrow_and_update().clone();
                tokio::select! {
                    never = run(&service, target) => match never {},
                    _ = targets.changed() => report(Lag::default()),
                }
            }
        };
        (webhook, task)
    }

    pub(crate) fn set(&self, target: Option<Target>) {
        self.0.send_if_modified(|old| std::mem::replace(old, target) != *old);
    }
}

fn report(lag: Lag) {
    gauge!("txpool_webhook_position").set(lag.position as f64);
    gauge!("txpool_webhook_lag_events").set(lag.events as f64);
    gauge!("txpool_webhook_lag_seconds").set(lag.time.as_secs() as f64);
}

async fn run(service: &Service, target: Option<Target>) -> Infallible {
    let Some(target) = target else { return std::future::pending().await };
    counter!("txpool_webhook_failures_total").increment(0);
    counter!("txpool_webhook_missed_total").increment(0);
    let (outlet, poster) = (service.outlet(), Poster::new(target));
    let deliver_in_turn = async {
        loop {
            outlet.wait_for_turn(true).await;
            tokio::select! {
                never = deliver(&outlet, &poster) => break never,
                () = outlet.wait_for_turn(false) => {}
            }
        }
    };
    tokio::select! {
        never = deliver_in_turn => never,
        never = outlet.keep_up(report) => never,
    }
}

async fn deliver(outlet: &Outlet, poster: &Poster) -> Infallible {
    loop {
        match outlet.next().await {
            Batch::Events(page) => {
                for part in page.chunks(EVENTS_PER_POST) {
                    let events = part.iter().map(|(at, event)| rpc_server::feed_event(*at, event));
                    poster.post(&WebhookBody { events: events.collect(), gap: None }).await;
                    outlet.note_delivered(part[part.len() - 1].0);
                }
            }
            Batch::Gap { after, until } => {
                let missed = until.position() - after.position();
                tracing::error!(
                    missed,
                    "events fell off --txpool.history before the webhook took them"
                );
                counter!("txpool_webhook_missed_total").increment(missed);
                let (after, next) = (after.to_string(), until.to_string());
                let gap = FeedGap { missed: U64::from(missed), after, next };
                poster.post(&WebhookBody { events: Vec::new(), gap: Some(gap) }).await;
                outlet.note_delivered(until);
            }
        }
    }
}

struct Poster {
    client: reqwest::Client,
    url: Url,
    key: hmac::Key,
}

impl Poster {
    fn new(Target { url, key }: Target) -> Self {
        let client =
            state_adapter::upstream::http_client(None).expect("only a proxy can be at fault");
        Self { client, url, key: hmac::Key::new(hmac::HMAC_SHA256, &key) }
    }

    /// Returns once the receiver has taken `body`.
    async fn post(&self, body: &WebhookBody) {
        let text = serde_json::to_string(body).expect("our shapes have only strings for keys");
        // Of the whole body, since a receiver may drop a post whose id it has seen.
        let id = format!("msg_{}", hex::encode(&keccak256(&text)[..16]));
        let backoff = ExponentialBuilder::new().with_min_delay(FIRST_RETRY);
        let backoff = backoff.with_max_delay(LONGEST_RETRY).without_max_times();
        let mut failures = 0;
        let posted = (|| self.attempt(&id, &text)).retry(backoff).notify(|cause, _| {
            counter!("txpool_webhook_failures_total").increment(1);
            failures += 1;
            if failures == 1 {
                let receiver = self.url.origin().ascii_serialization();
                tracing::warn!(receiver, "the webhook fails, and is retried: {cause}");
            }
        });
        if posted.await.is_ok() && failures > 0 {
            tracing::info!(failures, "the webhook works again");
        }
    }

    async fn attempt(&self, id: &str, body: &str) -> Result<(), String> {
        let timestamp = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let request = (self.client.post(self.url.clone()).timeout(TIMEOUT))
            .header("content-type", "application/json")
            .header("user-agent", concat!("txpoold/", env!("CARGO_PKG_VERSION")))
            .header("webhook-id", id)
            .header("webhook-timestamp", timestamp)
            .header("webhook-signature", signature(&self.key, id, timestamp, body));
        let reply = request.body(body.to_owned()).send().await;
        let status = reply.map_err(|it| state_adapter::root_cause(&it.without_url()))?.status();
        if status.is_success() { Ok(()) } else { Err(format!("HTTP status {status}")) }
    }
}

fn signature(key: &hmac::Key, id: &str, timestamp: u64, body: &str) -> String {
    let tag = hmac::sign(key, format!("{id}.{timestamp}.{body}").as_bytes());
    format!("v1,{}", STANDARD.encode(tag))
}
