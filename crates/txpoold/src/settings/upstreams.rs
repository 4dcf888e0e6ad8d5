//! The settings that name the upstreams, and say how they are reached.

use clap::Args;
use state_adapter::upstream::{Endpoint, HostHeader, Role, is_unsafe_to_pass};

use super::urls;
use crate::error::Error;

const SCHEMES: &[&str] = &["http", "https", "ws", "wss"];

/// These are kept as text, since clap's errors would repeat the secret in a mistyped value.
#[derive(Args, Debug)]
pub(crate) struct UpstreamSettings {
    /// A node to stand in front of, by http(s) or ws(s); repeat it for more of one chain
    #[arg(long, value_name = "URL", value_delimiter = ',')]
    upstream: Vec<String>,
    /// An upstream that is only sent transactions, such as a private relay or a sequencer
    #[arg(long, value_name = "URL", value_delimiter = ',')]
    send_only: Vec<String>,
    /// An upstream that is never sent a transaction, nor asked about one before it is mined
    #[arg(long, value_name = "URL", value_delimiter = ',')]
    read_only: Vec<String>,
    /// A header for the upstreams of one host, as 'HOST Name: value'; repeat it for more
    #[arg(long = "upstream.header", value_name = "HEADER")]
    upstream_header: Vec<String>,
    /// An http:// proxy through which all upstreams are reached
    #[arg(long = "upstream.proxy", value_name = "URL")]
    upstream_proxy: Option<String>,
    /// More methods to pass to the upstreams, such as debug_traceTransaction
    #[arg(long = "rpc.passthrough", value_name = "METHOD", value_delimiter = ',')]
    passthrough: Vec<String>,
}

impl UpstreamSettings {
    /// Empty for the embedded chain.
    pub(super) fn endpoints(&self) -> Result<Vec<Endpoint>, Error> {
        let proxy = urls("upstream.proxy", self.upstream_proxy.as_slice(), &["http"])?.pop();
        let mut endpoints = Vec::new();
        for (flag, texts, role) in [
            ("upstream", &self.upstream, Role::Full),
            ("read-only", &self.read_only, Role::ReadOnly),
            ("send-only", &self.send_only, Role::SendOnly),
        ] {
            let endpoint = |url| Endpoint { proxy: proxy.clone(), ..Endpoint::new(url, role) };
            endpoints.extend(urls(flag, texts, SCHEMES)?.into_iter().map(endpoint));
        }
        for (position, text) in
            (1..).zip(&self.upstream_header).filter(|(_, it)| !it.trim().is_empty())
        {
            let fault = |cause: &str| {
                Error::Invalid(format!("--upstream.header number {position}: {cause}"))
            };
            let header = text.parse::<HostHeader>().map_err(|cause| fault(&cause.to_string()))?;
            if endpoints.iter_mut().map(|it| it.add_header(&header)).filter(|added| *added).count()
                == 0
            {
                return Err(fault("no upstream has its host"));
            }
        }
        check_roles(&endpoints)?;
        Ok(endpoints)
    }

    pub(crate) fn extra_methods(&self) -> Result<Vec<String>, Error> {
        let methods =
            self.passthrough.iter().map(|name| name.trim()).filter(|name| !name.is_empty());
        let check = |name: &str| match is_unsafe_to_pass(name) {
            true => Err(Error::Invalid(format!(
                "--rpc.passthrough cannot pass {name}, which signs, sends or administers; call the \
                 node itself for that"
            ))),
            false => Ok(name.to_owned()),
        };
        methods.map(check).collect()
    }
}

fn check_roles(endpoints: &[Endpoint]) -> Result<(), Error> {
    let any = |role: fn(Role) -> bool| endpoints.iter().any(|endpoint| role(endpoint.role));
    let is_also_sent_to = |reader: &Endpoint| {
        reader.role == Role::ReadOnly
            && endpoints.iter().any(|it| it.role.sends() && it.url == reader.url)
    };
    let conflict = match (any(Role::reads), any(Role::sends)) {
        (false, true) => "--send-only needs --upstream or --read-only, to read the chain from",
        (true, false) => "--read-only needs --upstream or --send-only, to send transactions to",
        _ if endpoints.iter().any(is_also_sent_to) => {
            "a URL of --read-only is also one of --upstream or --send-only; name it once"
        }
        _ => return Ok(()),
    };
    Err(Error::Conflict(conflict))
}
