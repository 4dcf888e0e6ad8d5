//! Who a caller is: the key that its secret stands for, its role, and its address behind a proxy.
//!
//! Only a secret's SHA-256 is kept. Looking that up leaks nothing through its timing, since nobody
//! can choose a secret for its digest.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::num::NonZeroU32;
use std::sync::Arc;

use alloy_primitives::B256;
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use http::HeaderMap;
use ipnet::IpNet;
use rpc_api::Role;
use sha2::{Digest, Sha256};

use crate::config::Access;

/// What a keys file holds of a secret.
pub fn digest(secret: &[u8]) -> B256 {
    B256::new(Sha256::digest(secret).into())
}

/// A named caller. All of its secrets share its limits.
#[derive(Debug)]
pub struct Key {
    pub(crate) name: Arc<str>,
    role: Role,
    /// In place of `--rpc.rate-limit`.
    pub(crate) rate: Option<DefaultDirectRateLimiter>,
    pub(crate) makes_local: bool,
}

impl Key {
    /// `rate` is in calls a second. With `makes_local`, the senders of what it sends are local.
    pub fn new(name: &str, role: Role, rate: Option<NonZeroU32>, makes_local: bool) -> Self {
        let rate = rate.map(|rate| RateLimiter::direct(Quota::per_second(rate)));
        Self { name: name.into(), role, rate, makes_local }
    }

    pub fn name(&self) -> &str {
        &self.name
    }
}

/// Who is let in, and as what. A reload replaces it whole.
#[derive(Debug)]
pub struct Auth {
    /// By the [`digest`] of each secret. Without a keys file, secrets are not looked for.
    pub keys: Option<HashMap<B256, Arc<Key>>>,
    /// The role of a caller without a key, unless such callers are refused.
    pub anonymous: Option<Role>,
    /// The peers whose `X-Forwarded-For` is believed.
    pub trusted_proxies: Vec<IpNet>,
}

/// What a caller was let in as.
#[derive(Clone, Debug)]
pub(crate) struct Grant {
    pub(crate) role: Role,
    pub(crate) key: Option<Arc<Key>>,
    /// The digest of the secret that it showed, to be looked up again after a reload.
    pub(crate) digest: Option<B256>,
}

/// Why a caller is not let in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Denied {
    NoKey,
    /// It is not taken for anonymous, or a revoked key would go on working with less than it expects.
    UnknownKey,
}

impl Auth {
    /// The admin port needs no key, but one that is shown still gives its name and its `local`.
    pub(crate) fn grant(&self, access: Access, digest: Option<B256>) -> Result<Grant, Denied> {
        let found = self.keys.as_ref().zip(digest).map(|(keys, digest)| keys.get(&digest));
        let role = match (access, found) {
            (Access::Admin, _) => Role::Operator,
            (Access::Public, Some(key)) => key.ok_or(Denied::UnknownKey)?.role,
            (Access::Public, None) => self.anonymous.ok_or(Denied::NoKey)?,
        };
        Ok(Grant { role, key: found.flatten().cloned(), digest })
    }

    /// The nearest address on a request's way that is no trusted proxy. Each proxy appends its own
    /// peer to the header, so whatever stands before that address is the client's to invent.
    pub(crate) fn client_address(&self, peer: IpAddr, headers: &HeaderMap) -> IpAddr {
        let lines = headers.get_all("x-forwarded-for").into_iter().rev();
        let mut hops = lines.flat_map(|line| line.as_bytes().rsplit(|byte| *byte == b','));
        let mut address = peer.to_canonical();
        while self.trusted_proxies.iter().any(|proxy| proxy.contains(&address))
            && let Some(hop) = hops.next().and_then(parse_hop)
        {
            address = hop.to_canonical();
        }
        address
    }
}

/// Some load balancers add the port.
fn parse_hop(hop: &[u8]) -> Option<IpAddr> {
    let hop = str::from_utf8(hop).ok()?.trim();
    hop.parse().or_else(|_| hop.parse().map(|it: SocketAddr| it.ip())).ok()
}

#[cfg(test)]
mod tests {
    use http::{HeaderName, HeaderValue};

    use super::*;

    #[test]
    fn only_trusted_proxies_name_the_client() {
        let trusted_proxies = vec!["10.0.0.0/8".parse().unwrap()];
        let auth = Auth { keys: None, anonymous: None, trusted_proxies };
        for (peer, lines, client) in [
            ("192.0.2.1", &["192.0.2.2"][..], "192.0.2.1"),
            ("10.0.0.1", &[], "10.0.0.1"),
            ("::ffff:10.0.0.1", &["192.0.2.2"], "192.0.2.2"),
            ("10.0.0.1", &["198.51.100.1, 192.0.2.2, 10.0.0.2"], "192.0.2.2"),
            ("10.0.0.1", &["198.51.100.1", "192.0.2.2:4711"], "192.0.2.2"),
            ("10.0.0.1", &["[2001:db8::1]:4711"], "2001:db8::1"),
            ("10.0.0.1", &["192.0.2.2, unknown"], "10.0.0.1"),
        ] {
            let name = HeaderName::from_static("x-forwarded-for");
            let headers = lines.iter().map(|line| (name.clone(), HeaderValue::from_static(line)));
            let found = auth.client_address(peer.parse().unwrap(), &headers.collect());
            assert_eq!(found.to_string(), client, "{peer} {lines:?}");
        }
    }
}
