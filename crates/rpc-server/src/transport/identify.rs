//! Finds the caller of each request. One connection from a proxy carries those of many.

use std::net::IpAddr;
use std::sync::Arc;

use alloy_primitives::B256;
use http::{HeaderMap, Request, header};
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use tokio_util::sync::CancellationToken;

use super::port::Port;
use crate::auth::{Auth, Denied, digest};
use crate::call::Caller;
use crate::limits::{Client, Holder};

/// The first parts of the paths that are the server's own, and so no secrets.
const ROUTES: [&str; 5] = ["", "healthz", "readyz", "metrics", "ui"];

/// The other end of an HTTP connection.
pub(super) struct Peer {
    address: IpAddr,
    pub(super) holder: Arc<Holder>,
    stop: CancellationToken,
    /// Mostly the next request has the same caller.
    last: Mutex<Option<Identified>>,
}

struct Identified {
    auth: Arc<Auth>,
    address: IpAddr,
    caller: Arc<Caller>,
}

impl Peer {
    pub(super) fn new(address: IpAddr, holder: Arc<Holder>, stop: CancellationToken) -> Self {
        Self { address, holder, stop, last: Mutex::default() }
    }

    /// The caller of `request`, and its path without a secret.
    pub(super) fn identify<'a, B>(
        &self,
        port: &Port,
        request: &'a Request<B>,
    ) -> (Result<Arc<Caller>, Denied>, &'a str) {
        let (auth, path) = (port.api.auth(), request.uri().path());
        let (digest, path) = match auth.keys {
            Some(_) => find_secret(request.headers(), path),
            None => (None, path),
        };
        let address = auth.client_address(self.address, request.headers());
        let mut last = self.last.lock();
        if let Some(last) = &*last
            && Arc::ptr_eq(&last.auth, &auth)
            && (last.address, last.caller.grant.digest) == (address, digest)
        {
            return (Ok(last.caller.clone()), path);
        }
        let caller = auth.grant(port.config.access, digest).map(|grant| {
            let by_key = grant.key.as_ref().map(|key| Client::Key(key.name.clone()));
            let holder = self.holder.serving(by_key.unwrap_or_else(|| Client::at(address)));
            let caller = port.api.caller(holder, port.config.access, grant, self.stop.clone());
            last.insert(Identified { auth, address, caller: Arc::new(caller) }).caller.clone()
        });
        (caller, path)
    }
}

/// The digest of the bearer token, or else of the first part of `path`; and the rest of `path`.
fn find_secret<'a>(headers: &HeaderMap, path: &'a str) -> (Option<B256>, &'a str) {
    let bearer = headers.get(header::AUTHORIZATION).and_then(|value| {
        let (scheme, token) = value.as_bytes().split_at_checked("bearer ".len())?;
        scheme.eq_ignore_ascii_case(b"bearer ").then(|| digest(token.trim_ascii()))
    });
    let parts = path.strip_prefix('/').unwrap_or(path);
    let (first, rest) = parts.find('/').map_or((parts, "/"), |at| parts.split_at(at));
    if ROUTES.contains(&first) {
        return (bearer, path);
    }
    (bearer.or_else(|| Some(digest(&percent_decode_str(first).collect::<Vec<_>>()))), rest)
}
