//! Reads a TOML file that may hold secrets.

use std::path::Path;

use toml::{Table, Value};

pub(crate) fn read(path: &Path) -> Result<Table, String> {
    let bytes = std::fs::read(path).map_err(|error| error.to_string())?;
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    // toml's own message quotes the line.
    text.parse().map_err(|error: toml::de::Error| {
        let line = error.span().map_or(1, |span| text[..span.start].matches('\n').count() + 1);
        let hint = if error.message().contains("extend value") {
            r#"; quote the whole key, as in "upstream.trust""#
        } else {
            ""
        };
        format!("line {line}: {}{hint}", error.message())
    })
}

/// A value as it would be written after a flag.
pub(crate) fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}
