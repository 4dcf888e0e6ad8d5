//! The settings of the webhook.

use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT;
use clap::Args;

use crate::error::Error;
use crate::webhook::Target;

#[derive(Args)]
pub(crate) struct WebhookSettings {
    /// Post the feed of events, with finality, to this URL
    #[arg(long = "webhook.url", value_name = "URL")]
    webhook_url: Option<String>,
    /// The key that signs the posts: whsec_ and then base64
    #[arg(long = "webhook.secret", value_name = "SECRET")]
    webhook_secret: Option<String>,
}

impl fmt::Debug for WebhookSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WebhookSettings").finish_non_exhaustive()
    }
}

impl WebhookSettings {
    /// `None` if there is no webhook. No error repeats the URL or the secret.
    pub(crate) fn target(&self) -> Result<Option<Target>, Error> {
        let url =
            super::urls("webhook.url", self.webhook_url.as_slice(), &["http", "https"])?.pop();
        let secret = self.webhook_secret.as_deref().map(str::trim).filter(|it| !it.is_empty());
        let (url, secret) = match (url, secret) {
            (Some(url), Some(secret)) => (url, secret),
            (None, None) => return Ok(None),
            _ => return Err(Error::Conflict("--webhook.url and --webhook.secret go together")),
        };
        let key = STANDARD_PAD_INDIFFERENT.decode(secret.trim_start_matches("whsec_"));
        let key = key.ok().filter(|key| !key.is_empty()).ok_or(Error::Conflict(
            "--webhook.secret must be whsec_ and then base64; make one with \
             `echo whsec_$(openssl rand -base64 32)`",
        ))?;
        Ok(Some(Target { url, key }))
    }
}
