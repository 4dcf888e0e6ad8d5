//! The dashboard at `/ui`.
//!
//! The page asks for `/ui/data` once a second, and that has the same size whatever the pool holds.
//! Charts are drawn here, so the page needs no library, and has a past as soon as it opens.

mod charts;
mod survey;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, X_CONTENT_TYPE_OPTIONS};
use http::{HeaderName, HeaderValue, Uri};
use parking_lot::Mutex;
use pool_service::Service;
use serde_json::json;
use state_adapter::blocking;

use self::survey::Survey;
use crate::describe;
use crate::render::Json;

/// One sample a second.
const HISTORY: usize = 600;
const FEED: usize = 12;
/// A survey is shared by all pages for this long, or for as long as keeps it to a twentieth of a core.
const SURVEY_LIFETIME: Duration = Duration::from_millis(900);
const SURVEY_REST: u32 = 20;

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
    /// Pending and queued, oldest first.
    history: Mutex<VecDeque<(u64, u64)>>,
    /// The latest, and when it expires.
    survey: tokio::sync::Mutex<Option<(Arc<Survey>, Instant)>>,
}

impl Dashboard {
    pub(crate) fn new(service: Arc<Service>) -> Self {
        Self { service, history: Mutex::default(), survey: tokio::sync::Mutex::default() }
    }

    /// Adds the pool's size to the history.
    pub(crate) fn sample(&self) {
        let counts = self.service.counts();
        let mut history = self.history.lock();
        history.push_back(counts);
        if history.len() > HISTORY {
            history.pop_front();
        }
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
        let survey = self.survey().await;
        let history = Vec::from(self.history.lock().clone());
        let events = self.service.events().latest(FEED).into_iter();
        let events = events.map(|it| describe::event(&it));
        Json::of(&json!({
            "health": describe::health(&self.service),
            "historyChart": charts::history(&history, chart_width),
            "feeChart": charts::fees(&survey.fees, chart_width),
            "stuckCount": survey.stuck_count,
            "stuck": survey.stuck,
            "events": events.collect::<Vec<_>>(),
        }))
    }

    async fn survey(&self) -> Arc<Survey> {
        let mut latest = self.survey.lock().await;
        if let Some((survey, _)) = latest.as_ref().filter(|(_, end)| *end > Instant::now()) {
            return survey.clone();
        }
        let (service, started) = (self.service.clone(), Instant::now());
        let survey = Arc::new(blocking(move || Survey::of(&service)).await);
        let end = Instant::now() + SURVEY_LIFETIME.max(started.elapsed() * SURVEY_REST);
        latest.insert((survey, end)).0.clone()
    }
}
