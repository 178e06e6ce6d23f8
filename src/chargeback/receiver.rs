//! One attempt to post one batch. No error of it holds the URL, the token or anything that the receiver wrote.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use http::header::{AUTHORIZATION, CONTENT_TYPE, HeaderValue};
use reqwest::Url;

use super::Options;
use super::event::{Batch, MEDIA_TYPE};
use crate::k8s::describe;
use crate::tls::client_for;

const DEADLINE: Duration = Duration::from_secs(15);

pub struct Receiver {
    client: reqwest::Client,
    url: Url,
    token_file: Option<PathBuf>,
}

impl Receiver {
    /// Nothing, without `--usage-events-url`. Files that cannot be read are an error now, and not at the first batch.
    pub fn new(options: &Options) -> anyhow::Result<Option<Self>> {
        let Some(url) = &options.usage_events_url else { return Ok(None) };
        let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.context("--usage-events-url is not a URL like https://billing.example.com/events")?;
        let token_file = options.usage_events_token_file.clone();
        ensure!(
            token_file.is_none() || (url.username().is_empty() && url.password().is_none()),
            "give either a user in --usage-events-url or --usage-events-token-file"
        );
        let builder = client_for(&url, options.usage_events_ca_file.as_deref())?;
        let client = builder.timeout(DEADLINE).build().map_err(|error| {
            anyhow!("cannot set up TLS for usage events ({}); pass --usage-events-ca-file", describe(&error))
        })?;
        let receiver = Self { client, url, token_file };
        receiver.authorization()?;
        Ok(Some(receiver))
    }

    fn authorization(&self) -> anyhow::Result<Option<HeaderValue>> {
        let Some(path) = &self.token_file else { return Ok(None) };
        let token = std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
        let complaint = || format!("{} must hold a token, on one line", path.display());
        ensure!(!token.trim().is_empty(), complaint());
        let mut value = HeaderValue::try_from(format!("Bearer {}", token.trim())).ok().with_context(complaint)?;
        value.set_sensitive(true);
        Ok(Some(value))
    }

    /// The reply's body is never read.
    pub async fn post(&self, batch: &Batch) -> anyhow::Result<()> {
        let mut request = self.client.post(self.url.clone()).header(CONTENT_TYPE, MEDIA_TYPE);
        if let Some(value) = self.authorization()? {
            request = request.header(AUTHORIZATION, value);
        }
        let reply = request.header("Idempotency-Key", &batch.key).body(batch.body.clone()).send().await;
        match reply.map_err(|error| anyhow!(describe(&error.without_url())))?.status() {
            status if status.is_success() => Ok(()),
            status if status.is_redirection() => bail!("the receiver answered {status}; give the final URL"),
            status => bail!("the receiver answered {status}"),
        }
    }
}
