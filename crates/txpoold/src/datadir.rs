//! The default data folder: one for each chain, under the user's own.

use std::fs;
use std::path::PathBuf;

use alloy_primitives::{hex, keccak256};
use directories::ProjectDirs;
use state_adapter::ChainId;
use storage::DiskError;
use url::Url;

use crate::error::Error;

fn root() -> Result<PathBuf, Error> {
    Ok(ProjectDirs::from("", "", "txpoold").ok_or(Error::NoDataFolder)?.data_local_dir().into())
}

/// Two genesis files may share an id, so the hash is part of the name.
pub(crate) fn for_embedded(chain: ChainId) -> Result<PathBuf, Error> {
    let genesis = hex::encode(&chain.genesis.unwrap_or_default()[..4]);
    Ok(root()?.join(format!("embedded-{}-{genesis}", chain.id)))
}

/// The folder of chain `id`. Notes that `urls` serve it, for a start at which they are all down.
pub(crate) fn for_upstreams(id: u64, urls: &[Url]) -> Result<PathBuf, Error> {
    for url in urls {
        let path = note_for(url)?;
        let written =
            fs::create_dir_all(root()?.join(NOTES)).and_then(|()| fs::write(&path, id.to_string()));
        written.map_err(|source| DiskError::Io { path, source })?;
    }
    Ok(root()?.join(format!("chain-{id}")))
}

/// The chain that one of `urls` served at an earlier start.
pub(crate) fn remembered_chain(urls: &[Url]) -> Option<u64> {
    urls.iter().find_map(|url| fs::read_to_string(note_for(url).ok()?).ok()?.parse().ok())
}

const NOTES: &str = "upstreams";

/// Named by a hash, since the URL may hold an API key.
fn note_for(url: &Url) -> Result<PathBuf, Error> {
    Ok(root()?.join(NOTES).join(hex::encode(&keccak256(url.as_str())[..16])))
}
