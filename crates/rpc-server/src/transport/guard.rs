//! Keeps web pages out. A page can reach a loopback port through a name that it controls, or with a
//! WebSocket, which browsers open to anywhere; so `Host` and `Origin` are both checked.

use std::net::Ipv4Addr;

use http::uri::Authority;
use http::{HeaderMap, Uri, header};

use crate::config::Config;

impl Config {
    /// An IP literal cannot be rebound, and a request without `Host` comes from no browser.
    pub(super) fn allows_host(&self, headers: &HeaderMap) -> bool {
        let Some(host) = headers.get(header::HOST) else { return true };
        Authority::try_from(host.as_bytes()).is_ok_and(|authority| {
            let name = authority.host();
            name.parse::<Ipv4Addr>().is_ok()
                || name.starts_with('[')
                || self.vhosts.iter().any(|vhost| vhost == "*" || vhost.eq_ignore_ascii_case(name))
        })
    }

    /// A request without `Origin` comes from no browser.
    pub(super) fn allows_origin(&self, headers: &HeaderMap) -> bool {
        let Some(origin) = headers.get(header::ORIGIN) else { return true };
        let Ok(origin) = origin.to_str() else { return false };
        let authority = origin.split_once("://").map(|(_, authority)| authority.as_bytes());
        let host = headers.get(header::HOST).map(|host| host.as_bytes());
        let own = authority.zip(host).is_some_and(|(a, b)| a.eq_ignore_ascii_case(b));
        (own && self.allows_host(headers)) || origin_is_listed(&self.ws_origins, origin)
    }
}

/// A rule that names no scheme, or no port, matches any.
pub(super) fn origin_is_listed(rules: &[String], origin: &str) -> bool {
    let matches = |rule: &str| {
        let (rule, origin) = (rule.parse::<Uri>().ok()?, origin.parse::<Uri>().ok()?);
        Some(
            rule.host()?.eq_ignore_ascii_case(origin.host()?)
                && rule.scheme().is_none_or(|scheme| Some(scheme) == origin.scheme())
                && rule.port_u16().is_none_or(|port| Some(port) == origin.port_u16()),
        )
    };
    rules.iter().any(|rule| rule == "*" || matches(rule) == Some(true))
}
