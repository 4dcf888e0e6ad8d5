//! Of an upstream's URL, only scheme, host and port are ever shown.
//!
//! Providers put API keys in the path, the query or the user's name, and some echo them in error
//! messages. So all text from an upstream or from a library passes through [`Secrets::scrub`].

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use percent_encoding::percent_decode_str;
use url::Url;

const MASK: &str = "[redacted]";
/// A part of a URL this long is masked wherever it stands. A shorter one, such as `eth`, is masked
/// only as a whole word, or it would garble every message.
const DISTINCTIVE: usize = 10;
/// Parts such as `v3` or `1` hide nothing, and would be found in every sentence.
const TRIVIAL: usize = 2;

/// `scheme://host:port`.
pub(super) fn origin(url: &Url) -> String {
    let port = url.port_or_known_default().map(|port| format!(":{port}")).unwrap_or_default();
    format!("{}://{}{port}", url.scheme(), url.host_str().unwrap_or_default())
}

/// The token of HTTP basic authentication, if the URL names a user.
pub(super) fn basic_token(url: &Url) -> Option<String> {
    let pair = format!("{}:{}", url.username(), url.password().unwrap_or_default());
    (pair != ":").then(|| BASE64_STANDARD.encode(percent_decode_str(&pair).collect::<Vec<_>>()))
}

/// The parts of a URL that must not be shown, longest first and in lower case.
pub(super) struct Secrets(Vec<String>);

impl Secrets {
    pub(super) fn of(url: &Url) -> Self {
        let token = basic_token(url).unwrap_or_default();
        let query = url.query().unwrap_or_default();
        let values = query.split('&').map(|pair| pair.split_once('=').map_or(pair, |(_, v)| v));
        let whole = [url.path(), query, url.username(), url.password().unwrap_or_default(), &token];
        let parts = whole.into_iter().chain(url.path().split('/')).chain(values);
        let mut secrets: Vec<_> = parts
            .flat_map(|part| [part.into(), percent_decode_str(part).decode_utf8_lossy()])
            .filter(|part| part.len() > TRIVIAL)
            .map(|part| part.to_ascii_lowercase())
            .collect();
        secrets.sort_by(|a, b| b.len().cmp(&a.len()).then_with(|| a.cmp(b)));
        secrets.dedup();
        Self(secrets)
    }

    /// Masks the secrets in a message.
    pub(super) fn scrub(&self, text: &str) -> String {
        self.0.iter().fold(text.to_owned(), |text, secret| mask(&text, secret))
    }

    /// Masks only the secrets that cannot occur in data by chance. `None` if there are none.
    pub(super) fn scrub_data(&self, text: &str) -> Option<String> {
        let lower = text.to_ascii_lowercase();
        let found = self.0.iter().filter(|s| s.len() >= DISTINCTIVE && lower.contains(*s));
        found.fold(None, |masked: Option<String>, secret| {
            Some(mask(masked.as_deref().unwrap_or(text), secret))
        })
    }
}

fn mask(text: &str, secret: &str) -> String {
    let in_word = |c: char| c.is_alphanumeric() || c == '_';
    let (mut masked, mut copied) = (String::new(), 0);
    for (start, _) in text.to_ascii_lowercase().match_indices(secret) {
        let end = start + secret.len();
        let joined = (secret.starts_with(in_word) && text[..start].ends_with(in_word))
            || text[end..].starts_with(in_word);
        if secret.len() >= DISTINCTIVE || !joined {
            masked.extend([&text[copied..start], MASK]);
            copied = end;
        }
    }
    masked + &text[copied..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_secret_part_is_masked_and_other_words_are_kept() {
        let url = "https://ann:p%40ss@node.example/eth/v3/Key0123456789?token=abc123".parse();
        let url: Url = url.unwrap();
        let secrets = Secrets::of(&url);
        assert_eq!(origin(&url), "https://node.example:443");
        assert_eq!(
            secrets.scrub("ann, p@ss, YW5uOnBAc3M=, xKEY0123456789, abc123: eth_call cannot run"),
            "[redacted], [redacted], [redacted], x[redacted], [redacted]: eth_call cannot run"
        );
        assert_eq!(secrets.scrub_data(r#"{"chain":"eth"}"#), None);
    }
}
