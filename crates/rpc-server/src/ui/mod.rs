//! The dashboard at `/ui`.
//!
//! The page asks for `/ui/data` once a second, and that has the same size whatever the pool holds.
//! Charts are drawn here, so the page needs no library, and has a past as soon as it opens.

mod charts;

use std::sync::Arc;

use bytes::Bytes;
use http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, X_CONTENT_TYPE_OPTIONS};
use http::{HeaderName, HeaderValue, Uri};
use pool_service::Service;
use serde_json::json;

use crate::describe;
use crate::render::Json;

const LISTED_ACCOUNTS: usize = 20;

pub(crate) const HEADERS: [(HeaderName, HeaderValue); 3] = [
    (
        CONTENT_SECURITY_POLICY,
        HeaderValue::from_static("default-src 'self'; img-src data:; frame-ancestors 'none'"),
    ),
    (X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff")),
    (CACHE_CONTROL, HeaderValue::from_static("no-cache")),
];

pub(crate) struct Dashboard {
    service: Arc<Service>,
}

impl Dashboard {
    pub(crate) fn new(service: Arc<Service>) -> Self {
        Self { service }
    }

    /// Adds the pool's size to the history.
    pub(crate) fn sample(&self) {
        self.service.recent().note_size(self.service.counts());
    }

    /// The type and the content of what `uri` names, if it is a part of the dashboard.
    pub(crate) async fn file(&self, uri: &Uri) -> Option<(&'static str, Bytes)> {
        Some(match uri.path() {
            "/ui" | "/ui/" => ("text/html; charset=utf-8", include_str!("page.html").into()),
            "/ui/page.css" => ("text/css; charset=utf-8", include_str!("page.css").into()),
            "/ui/page.js" => ("text/javascript; charset=utf-8", include_str!("page.js").into()),
            "/ui/data" => {
                let width =
                    uri.query().and_then(|query| query.strip_prefix("width=")?.parse().ok());
                ("application/json", self.data(width.unwrap_or(600)).await.0.into())
            }
            _ => return None,
        })
    }

    async fn data(&self, chart_width: u32) -> Json {
        let (survey, recent) = (self.service.survey().await, self.service.recent());
        let stuck = self.service.stuck(None, LISTED_ACCOUNTS).await.accounts.into_iter();
        let stuck = stuck.map(|(stuck, status)| describe::account(stuck.address, status));
        let events = recent.events().into_iter().map(|it| describe::event(&it));
        Json::of(&json!({
            "health": describe::health(&self.service),
            "historyChart": charts::history(&recent.sizes(), chart_width),
            "feeChart": charts::fees(&survey.fee_caps, self.service.head().fees.base, chart_width),
            "stuckCount": survey.stuck.len(),
            "stuck": stuck.collect::<Vec<_>>(),
            "events": events.collect::<Vec<_>>(),
        }))
    }
}
