//! Of an upstream's URL, only scheme, host and port are ever shown.
//!
//! Providers put API keys in the path, the query or the user's name, and some echo them in error
//! messages. So all text from an upstream or from a library passes through [`Secrets::scrub`].
//! That hides the values of its headers too, and its host, since wallets see these messages.

use alloy_primitives::Address;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::HeaderMap;
use percent_encoding::percent_decode_str;
use url::Url;

pub(super) const MASK: &str = "[redacted]";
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

/// What must not be shown of an upstream, longest first and in lower case.
pub(super) struct Secrets {
    anywhere: Vec<String>,
    /// A message may name the host, but data that holds it is left whole.
    in_messages: Vec<String>,
}

impl Secrets {
    pub(super) fn of(url: &Url, proxy: Option<&Url>, headers: &HeaderMap) -> Self {
        let mut anywhere: Vec<_> = [url].into_iter().chain(proxy).flat_map(secrets_of).collect();
        for value in headers.values() {
            let value = String::from_utf8_lossy(value.as_bytes());
            // A credential follows its scheme, as in `Bearer abc`.
            let credential = value.rsplit(' ').next().unwrap_or_default().to_owned();
            anywhere.extend([value.into_owned(), credential]);
        }
        let host = url.host_str().unwrap_or_default();
        let with_port = url.port_or_known_default().map(|port| format!("{host}:{port}"));
        // A bare name such as `node` would be found in ordinary sentences.
        let hosts = with_port.into_iter().chain(host.contains('.').then(|| host.to_owned()));
        let in_messages = anywhere.iter().cloned().chain(hosts).collect();
        Self { anywhere: longest_first(anywhere), in_messages: longest_first(in_messages) }
    }

    /// Masks the secrets in a message.
    pub(super) fn scrub(&self, text: &str) -> String {
        self.in_messages.iter().fold(text.to_owned(), |text, secret| mask(&text, secret))
    }

    /// Masks only the secrets that cannot occur in data by chance. `None` if there are none.
    pub(super) fn scrub_data(&self, text: &str) -> Option<String> {
        let lower = text.to_ascii_lowercase();
        let found = self.anywhere.iter().filter(|s| s.len() >= DISTINCTIVE && lower.contains(*s));
        // A relay's URL may name a refund address, which is in that account's receipts too.
        let found = found.filter(|s| !(s.starts_with("0x") && s.parse::<Address>().is_ok()));
        found.fold(None, |masked: Option<String>, secret| {
            Some(mask(masked.as_deref().unwrap_or(text), secret))
        })
    }
}

fn secrets_of(url: &Url) -> Vec<String> {
    let token = basic_token(url).unwrap_or_default();
    let query = url.query().unwrap_or_default();
    let values = query.split('&').map(|pair| pair.split_once('=').map_or(pair, |(_, v)| v));
    let whole = [url.path(), query, url.username(), url.password().unwrap_or_default(), &token];
    let parts = whole.into_iter().chain(url.path().split('/')).chain(values);
    parts
        .flat_map(|part| [part.into(), percent_decode_str(part).decode_utf8_lossy().into()])
        .collect()
}

fn longest_first(mut secrets: Vec<String>) -> Vec<String> {
    secrets.retain(|secret| secret.len() > TRIVIAL);
    secrets.iter_mut().for_each(|secret| secret.make_ascii_lowercase());
    secrets.sort_by(|a, b| b.len().cmp(&a.len()).then_with(|| a.cmp(b)));
    secrets.dedup();
    secrets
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
        let header = (http::header::AUTHORIZATION, "Bearer t0ken".parse().unwrap());
        let secrets = Secrets::of(&url, None, &HeaderMap::from_iter([header]));
        assert_eq!(
            secrets.scrub("t0ken is void at node.example"),
            "[redacted] is void at [redacted]"
        );
        assert_eq!(origin(&url), "https://node.example:443");
        assert_eq!(
            secrets.scrub("ann, p@ss, YW5uOnBAc3M=, xKEY0123456789, abc123: eth_call cannot run"),
            "[redacted], [redacted], [redacted], x[redacted], [redacted]: eth_call cannot run"
        );
        assert_eq!(secrets.scrub_data(r#"{"chain":"eth"}"#), None);

        let address = Address::repeat_byte(7).to_string();
        let relay = format!("https://relay.example/?refund={address}").parse().unwrap();
        assert_eq!(Secrets::of(&relay, None, &HeaderMap::new()).scrub_data(&address), None);
    }
}
