//! The default data folder: one for each chain, under the user's data folder.
//!
//! Behind upstreams, the folder is named by the chain id that they report. So that a restart finds it
//! while they are all down, a note for each URL holds the id that it last reported.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use alloy_primitives::{hex, keccak256};
use directories::ProjectDirs;
use state_adapter::ChainId;
use url::Url;

use crate::error::Error;

const NOTES_FOLDER: &str = "upstreams";

fn root() -> Result<PathBuf, Error> {
    Ok(ProjectDirs::from("", "", "txpoold").ok_or(Error::NoDataFolder)?.data_local_dir().into())
}

/// Two genesis files may share an id, so the hash is part of the name.
pub(crate) fn for_embedded(chain: ChainId) -> Result<PathBuf, Error> {
    let genesis = hex::encode(&chain.genesis.unwrap_or_default()[..4]);
    Ok(root()?.join(format!("embedded-{}-{genesis}", chain.id)))
}

/// The folder of chain `id`. Also notes that `urls` serve that chain.
pub(crate) fn for_upstreams(id: u64, urls: &[Url]) -> Result<PathBuf, Error> {
    let root = root()?;
    let notes = root.join(NOTES_FOLDER);
    for url in urls.iter().filter(|url| read_note(&notes, url) != Some(id)) {
        // This start does not need the note, so a full disk must not fail it.
        if let Err(error) = write_note(&notes, url, id) {
            tracing::warn!(
                "cannot write to {}: {error}; the next start may need an upstream to answer",
                notes.display()
            );
        }
    }
    Ok(root.join(format!("chain-{id}")))
}

/// The chain that one of `urls` served at an earlier start.
pub(crate) fn remembered_chain(urls: &[Url]) -> Option<u64> {
    let notes = root().ok()?.join(NOTES_FOLDER);
    urls.iter().find_map(|url| read_note(&notes, url))
}

fn read_note(notes: &Path, url: &Url) -> Option<u64> {
    fs::read_to_string(notes.join(note_name(url))).ok()?.parse().ok()
}

/// Replaces the note by a rename, so that a failed write leaves no partial id.
fn write_note(notes: &Path, url: &Url, id: u64) -> io::Result<()> {
    fs::create_dir_all(notes)?;
    let mut file = tempfile::NamedTempFile::new_in(notes)?;
    write!(file, "{id}")?;
    file.persist(notes.join(note_name(url)))?;
    Ok(())
}

/// A hash, since the URL may hold an API key.
fn note_name(url: &Url) -> String {
    hex::encode(&keccak256(url.as_str())[..16])
}
