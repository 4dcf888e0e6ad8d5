//! The `--auth.keys` file, and the command that makes its entries.
//!
//! No message here repeats a value, since a secret may have been pasted in place of its digest.

use std::collections::HashMap;
use std::num::NonZeroU32;
use std::path::Path;
use std::sync::Arc;

use alloy_primitives::B256;
use clap::Subcommand;
use clap::builder::NonEmptyStringValueParser;
use rpc_api::Role;
use rpc_server::{Key, digest};
use toml::{Table, Value};

use crate::error::Error;
use crate::toml_file;
use crate::values::number;

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Make a key: its table for --auth.keys goes to standard output, and its secret to standard error
    New {
        /// Its name in metrics and references
        #[arg(value_parser = NonEmptyStringValueParser::new())]
        name: String,
        /// What it may do: wallet, reader or operator
        #[arg(long, default_value = "wallet", value_parser = role)]
        role: Role,
    },
}

impl Command {
    /// Returns what goes to standard output.
    pub(crate) fn run(self) -> String {
        let Self::New { name, role } = self;
        // The prefix tells it from a private key or a hash.
        let secret = format!("txp_{:x}", B256::random());
        let (sha256, role) = (format!("{:x}", digest(secret.as_bytes())), role.to_string());
        let fields = toml::toml! { sha256 = sha256 role = role };
        eprintln!("The secret is stored nowhere, and is shown only now:\n{secret}");
        // The file that it is appended to may not end its last line.
        format!("\n{}", Table::from_iter([(name, fields.into())]))
    }
}

fn role(text: &str) -> Result<Role, &'static str> {
    Value::from(text.trim().to_lowercase())
        .try_into()
        .or(Err("expected wallet, reader or operator"))
}

/// The keys in the file at `path`, by the digest of each secret.
pub(crate) fn read(path: &Path) -> Result<HashMap<B256, Arc<Key>>, Error> {
    let keys = toml_file::read(path).and_then(parse);
    keys.map_err(|cause| Error::ConfigFile { path: path.into(), cause })
}

fn parse(file: Table) -> Result<HashMap<B256, Arc<Key>>, String> {
    let mut keys = HashMap::new();
    for (name, entry) in file {
        let (key, digests) =
            parse_key(&name, entry).map_err(|why| format!("key {name:?}: {why}"))?;
        let key = Arc::new(key);
        for digest in digests {
            if let Some(other) = keys.insert(digest, key.clone()).filter(|it| it.name() != name) {
                return Err(format!("keys {:?} and {name:?} have the same sha256", other.name()));
            }
        }
    }
    Ok(keys)
}

fn parse_key(name: &str, entry: Value) -> Result<(Key, Vec<B256>), String> {
    let (Value::Table(fields), false) = (entry, name.is_empty()) else {
        return Err("expected a named table, as `txpoold key new NAME` prints".into());
    };
    let (mut digests, mut its_role, mut rate, mut local) = (Vec::new(), None, None, false);
    for (field, value) in fields {
        let fault = |why: &str| format!("{field}: {why}");
        match &*field.to_lowercase() {
            "sha256" => {
                let list = value.as_array().map_or(std::slice::from_ref(&value), Vec::as_slice);
                let parsed = list.iter().map(|it| it.as_str()?.trim().parse().ok());
                let why = "expected the 64 hex digits of a secret's SHA-256, or a list of them";
                digests = parsed.collect::<Option<_>>().ok_or_else(|| fault(why))?;
            }
            "role" => its_role = Some(role(&toml_file::text(&value)).map_err(fault)?),
            "rate" => {
                let calls = number(&toml_file::text(&value)).ok().and_then(NonZeroU32::new);
                rate = Some(calls.ok_or_else(|| fault("expected calls a second, above zero"))?);
            }
            "local" => local = value.as_bool().ok_or_else(|| fault("expected true or false"))?,
            _ => return Err(fault("no such field; a key has sha256, role, rate and local")),
        }
    }
    match its_role {
        _ if digests.is_empty() => Err("it has no sha256".into()),
        None => Err("it has no role".into()),
        Some(role) => Ok((Key::new(name, role, rate, local), digests)),
    }
}
