//! The dashboard at `/ui`: files that hold no data, of a page that reads through the public API.

use http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, X_CONTENT_TYPE_OPTIONS};
use http::{HeaderName, HeaderValue};

pub(crate) const HEADERS: [(HeaderName, HeaderValue); 3] = [
    (
        CONTENT_SECURITY_POLICY,
        HeaderValue::from_static("default-src 'self'; img-src data:; frame-ancestors 'none'"),
    ),
    (X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff")),
    (CACHE_CONTROL, HeaderValue::from_static("no-cache")),
];

macro_rules! files {
    ($($name:literal,)*) => { [$((concat!("/", $name), include_str!($name)),)*] };
}

const SCRIPTS: &[(&str, &str)] = &files![
    "api.js",
    "charts.js",
    "dom.js",
    "format.js",
    "header.js",
    "main.js",
    "parts.js",
    "reasons.js",
    "routes.js",
    "views/account.js",
    "views/key.js",
    "views/overview.js",
    "views/pool.js",
    "views/stuck.js",
    "views/transaction.js",
    "views/upstreams.js",
    "views/versions.js",
];

/// The type and the content of what `path` names, if it is a part of the dashboard.
pub(crate) fn file(path: &str) -> Option<(&'static str, &'static str)> {
    let path = path.strip_prefix("/ui")?;
    match path.trim_end_matches('/').split('/').collect::<Vec<_>>()[..] {
        [""] | ["", "pool" | "stuck" | "upstreams" | "search"] | ["", "account" | "tx", _] => {
            Some(("text/html; charset=utf-8", include_str!("index.html")))
        }
        _ if path == "/page.css" => Some(("text/css; charset=utf-8", include_str!("page.css"))),
        _ => {
            let (_, script) = SCRIPTS.iter().find(|(name, _)| *name == path)?;
            Some(("text/javascript; charset=utf-8", script))
        }
    }
}
