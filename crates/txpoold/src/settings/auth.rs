//! The settings that say who may call, and as what.

use std::net::IpAddr;
use std::path::PathBuf;

use clap::{Args, ValueEnum};
use ipnet::IpNet;
use rpc_api::Role;
use rpc_server::Auth;

use crate::error::Error;
use crate::keys;
use crate::values::ip_address;

#[derive(Args, Debug)]
pub(crate) struct AuthSettings {
    /// A TOML file of the keys that callers may show; `txpoold key new` makes its entries
    #[arg(long = "auth.keys", value_name = "FILE")]
    pub(super) keys: Option<PathBuf>,
    /// The role of callers without a key [default: reader on loopback or with --allow-insecure-bind,
    /// unless there is a keys file or a trusted proxy; else wallet]
    #[arg(long = "auth.anonymous", value_name = "ROLE", ignore_case = true)]
    anonymous: Option<Anonymous>,
    /// The addresses or networks of the proxies whose X-Forwarded-For is believed
    #[arg(long = "rpc.trusted-proxy", value_name = "IP[/BITS]", value_delimiter = ',', value_parser = network)]
    trusted_proxies: Vec<IpNet>,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Anonymous {
    None,
    Wallet,
    Reader,
}

impl AuthSettings {
    pub(crate) const fn expects_strangers(&self) -> bool {
        self.keys.is_some() || !self.trusted_proxies.is_empty()
    }

    /// Reads the keys file. `is_private` tells whether only trusted clients can reach the port.
    pub(crate) fn load(&self, is_private: bool) -> Result<Auth, Error> {
        let is_trusting = is_private && !self.expects_strangers();
        let default = if is_trusting { Anonymous::Reader } else { Anonymous::Wallet };
        Ok(Auth {
            keys: self.keys.as_deref().map(keys::read).transpose()?,
            anonymous: match self.anonymous.unwrap_or(default) {
                Anonymous::None => None,
                Anonymous::Wallet => Some(Role::Wallet),
                Anonymous::Reader => Some(Role::Reader),
            },
            trusted_proxies: self.trusted_proxies.clone(),
        })
    }
}

fn network(text: &str) -> Result<IpNet, &'static str> {
    let single = |address: IpAddr| address.to_canonical().into();
    let network = text.trim().parse().ok().or_else(|| ip_address(text).ok().map(single));
    network.ok_or("expected an IP address or a network, such as 127.0.0.1 or 10.0.0.0/8")
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;
    use crate::Cli;

    #[test]
    fn beyond_loopback_a_stranger_is_a_wallet_unless_the_bind_is_vouched_for() {
        for (flags, role) in [
            (&["--http.addr=::1"][..], Role::Reader),
            (&["--http.addr=0.0.0.0"], Role::Wallet),
            (&["--http.addr=0.0.0.0", "--allow-insecure-bind"], Role::Reader),
            (&["--allow-insecure-bind", "--rpc.trusted-proxy=::1"], Role::Wallet),
        ] {
            let settings = Cli::parse_from([&["txpoold"], flags].concat()).settings;
            let auth = settings.auth.load(settings.server.is_private()).unwrap();
            assert_eq!(auth.anonymous, Some(role), "{flags:?}");
        }
    }
}
