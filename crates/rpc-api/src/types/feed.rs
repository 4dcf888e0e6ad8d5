//! The feed of events, as it is polled and as it is posted to a webhook.

use alloy_primitives::U64;
use alloy_primitives::map::AddressSet;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::arguments::EventFilter;
use super::status::{Event, StateName};

/// Which events `txpool_events` lists. An empty list matches all.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct EventQuery {
    /// The `next` of the page before, or the cursor of an event.
    pub after: Option<String>,
    pub from: Option<AddressSet>,
    pub to: Option<AddressSet>,
    pub states: Option<Vec<StateName>>,
    /// Adds each transaction's final event.
    pub finality: Option<bool>,
    pub limit: Option<U64>,
    /// How long to wait if there is nothing to list.
    pub wait_ms: Option<U64>,
}

impl From<EventQuery> for EventFilter {
    fn from(EventQuery { after, from, to, states, finality, .. }: EventQuery) -> Self {
        Self { from, to, states, full: None, finality, after }
    }
}

/// A page of the feed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct EventPage {
    pub events: Vec<Event>,
    /// Pass it as `after`.
    pub next: String,
}

/// The body of one post to a webhook.
#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WebhookBody {
    pub events: Vec<Event>,
    pub gap: Option<FeedGap>,
}

/// Events that fell off the history before they were delivered.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FeedGap {
    pub missed: U64,
    /// The cursor of the last event before them.
    pub after: String,
    /// The cursor of the last of them.
    pub next: String,
}
