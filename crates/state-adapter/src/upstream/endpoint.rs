//! Where an upstream is, how it is reached, and what it is for.

use std::fmt;
use std::str::FromStr;

use http::{HeaderMap, HeaderName, HeaderValue};
use url::Url;

use super::redact;

/// What an upstream is used for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// The chain is read from it, and transactions are sent to it.
    Full,
    /// It is never sent a transaction, nor asked about one that is not mined.
    ReadOnly,
    /// It needs no method but `eth_sendRawTransaction`.
    SendOnly,
}

impl Role {
    pub fn reads(self) -> bool {
        self != Self::SendOnly
    }

    pub fn sends(self) -> bool {
        self != Self::ReadOnly
    }
}

/// One upstream, as the operator named it. Its `Debug` shows no secret.
#[derive(Clone, PartialEq, Eq)]
pub struct Endpoint {
    /// http(s) or ws(s). A user and password in it are sent as basic authentication.
    pub url: Url,
    pub role: Role,
    /// Sent with each request, in place of any default of the same name.
    pub headers: HeaderMap,
    /// An `http://` proxy to connect through.
    pub proxy: Option<Url>,
}

impl Endpoint {
    pub fn new(url: Url, role: Role) -> Self {
        Self { url, role, headers: HeaderMap::new(), proxy: None }
    }

    /// Adds `header` if it is for this host, and returns whether it is.
    pub fn add_header(&mut self, header: &HostHeader) -> bool {
        let host = self.url.host_str().unwrap_or_default();
        let with_port = format!("{host}:{}", self.url.port_or_known_default().unwrap_or(0));
        let matches = [host, &with_port].iter().any(|it| it.eq_ignore_ascii_case(&header.host));
        if matches {
            self.headers.insert(header.name.clone(), header.value.clone());
        }
        matches
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({:?})", redact::origin(&self.url), self.role)
    }
}

/// A header for the upstreams of one host, written `HOST Name: value`. The host may have a port.
#[derive(Clone, Debug)]
pub struct HostHeader {
    host: String,
    name: HeaderName,
    value: HeaderValue,
}

/// Says nothing of the text, which holds a secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("it does not have the form 'HOST Name: value'")]
pub struct MalformedHeader;

impl FromStr for HostHeader {
    type Err = MalformedHeader;

    fn from_str(text: &str) -> Result<Self, MalformedHeader> {
        let (host, header) = text.trim().split_once(char::is_whitespace).ok_or(MalformedHeader)?;
        let (name, value) = header.split_once(':').ok_or(MalformedHeader)?;
        let name = name.trim().parse().map_err(|_| MalformedHeader)?;
        let mut value: HeaderValue = value.trim().parse().map_err(|_| MalformedHeader)?;
        value.set_sensitive(true);
        Ok(Self { host: host.to_owned(), name, value })
    }
}

/// Shows the host and the name, and hides the value.
impl fmt::Display for HostHeader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}: {}", self.host, self.name, redact::MASK)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_header_goes_to_its_host_and_port_only() {
        let mut endpoint = Endpoint::new("https://node.example/key".parse().unwrap(), Role::Full);
        let hosts = ["Node.Example", "node.example:443", "node.example:8545", "example"];
        let added = hosts
            .map(|host| endpoint.add_header(&format!("{host}  X-Key:  a: b ").parse().unwrap()));
        assert_eq!(added, [true, true, false, false]);
        assert_eq!(endpoint.headers["x-key"], "a: b");
        for text in ["X-Key: value", "node.example X-Key", "node.example X-Key: a\nb"] {
            assert!(text.parse::<HostHeader>().is_err(), "{text}");
        }
    }
}
