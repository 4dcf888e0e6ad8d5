//! The options that every client command has: whom it asks, and how it prints.

use std::io::{self, Write};

use jsonrpsee::core::client;
use jsonrpsee::http_client::HttpClient;
use serde::Serialize;

use super::rpc::Endpoint;
use crate::error::Error;

#[derive(clap::Args)]
pub(crate) struct Client {
    #[command(flatten)]
    pub(super) endpoint: Endpoint,
    /// Print JSON, one value a line
    #[arg(long)]
    json: bool,
}

impl Client {
    /// Makes `call`, and prints its result.
    pub(super) async fn show<T: Serialize>(
        &self,
        call: impl AsyncFnOnce(&HttpClient) -> Result<T, client::Error>,
        describe: fn(&T) -> Vec<String>,
    ) -> Result<T, Error> {
        let result = self.endpoint.connect()?.call(call).await?;
        self.print(&result, describe).map(|()| result)
    }

    pub(super) fn print<T: Serialize>(
        &self,
        value: &T,
        describe: impl FnOnce(&T) -> Vec<String>,
    ) -> Result<(), Error> {
        let lines =
            if self.json { vec![serde_json::json!(value).to_string()] } else { describe(value) };
        let text: String = lines.iter().map(|line| printable(line) + "\n").collect();
        io::stdout().write_all(text.as_bytes()).map_err(Error::Output)
    }
}

/// `text` with its control characters spelt out, since an upstream's words must not drive a terminal.
pub(crate) fn printable(text: &str) -> String {
    let mut printable = String::with_capacity(text.len());
    for character in text.chars() {
        // These two ranges set the direction of the text that follows.
        let reorders = matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        match character.is_control() || reorders {
            true => printable.push_str(&format!("\\u{:04x}", u32::from(character))),
            false => printable.push(character),
        }
    }
    printable
}
