//! The whole feed of events, as it is polled and as a webhook gets it.

use std::time::Duration;

use alloy_primitives::{B256, TxHash};
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_json::json;
use test_support::MockReceiver;

use super::interfaces::{Caller, Interface};
use crate::client::{request, result, until};
use crate::error::{Error, Result, check};
use crate::report::Figure;
use crate::server::Server;

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Event {
    pub(super) hash: TxHash,
    pub(super) cursor: String,
}

/// A page of the feed, or a webhook's post.
#[derive(Deserialize)]
struct Events {
    events: Vec<Event>,
}

/// Reads all that is kept, which must be some, in default pages. Also returns the time of the calls.
pub(super) async fn walk(
    caller: &mut Caller<'_>,
    interface: Interface,
) -> Result<(Vec<Event>, Duration)> {
    let (mut feed, mut took) = (Vec::<Event>::new(), Duration::ZERO);
    loop {
        let query = feed.last().map_or(json!({}), |last| json!({ "after": last.cursor }));
        let body = request("txpool_events", json!([query]));
        let (time, reply) = caller.exchange(interface, &body).await?;
        took += time;
        let Events { events } = result(&reply)?;
        if events.is_empty() {
            check!(!feed.is_empty(), "the feed is empty");
            return Ok((feed, took));
        }
        feed.extend(events);
    }
}

/// Restarts the server with a webhook, which begins at the oldest event kept. Returns what it gets,
/// up to the `last` event, and how fast.
pub(super) async fn webhook(server: &mut Server, last: &Event) -> Result<(Vec<Event>, Figure)> {
    let receiver = MockReceiver::start().await;
    // Hex digits are base64 too.
    let secret = format!("whsec_{:x}", B256::random());
    server.stop().await?;
    server.add_flags(["--webhook.url", &receiver.url, "--webhook.secret", &secret]);
    server.resume().await?;

    // Parsing the posts as they come would hold up the receiver, which shares this thread.
    let mut posts = Vec::new();
    until("the webhook's last event", async || {
        posts.extend(receiver.take_posts());
        Ok(posts.last().is_some_and(|post| post.body.contains(&last.cursor)))
    })
    .await?;
    let bodies = posts.iter().map(|post| serde_json::from_str(&post.body));
    let bodies: Vec<Events> = bodies.try_collect()?;

    // The clock starts at the first post, so that the restart is left out.
    let [first, .., last] = &posts[..] else {
        return Err(Error::Usage("one post is too few to time; raise --transactions".into()));
    };
    let span = last.received_at - first.received_at;
    let timed = bodies[1..].iter().map(|body| body.events.len()).sum();
    let events = bodies.into_iter().flat_map(|body| body.events).collect();
    Ok((events, Figure::per_second("Webhook events", timed, span)))
}
