//! Google Cloud Managed Service for Prometheus, which takes an OAuth access token.

use std::path::{Path, PathBuf};

use anyhow::Context as _;
use reqsign_google::{ServiceAccount, ServiceAccountTokenCredentialProvider, VmMetadataCredentialProvider};
use serde::Deserialize;

use super::{CredentialSource, Issued, host, required_variable};
use crate::base::schedule::Time;
use crate::usage::exchange::read_secret;

const SCOPE: &str = "https://www.googleapis.com/auth/monitoring.read";

pub struct Account {
    /// Without one, the token comes from the metadata server, where GKE answers for the pod's service account.
    key_file: Option<PathBuf>,
}

#[derive(Deserialize)]
struct KeyFile {
    #[serde(flatten)]
    account: ServiceAccount,
    token_uri: String,
}

impl Account {
    pub fn new(source: CredentialSource) -> anyhow::Result<Self> {
        let mut key_file = None;
        if source == CredentialSource::Environment {
            let path = PathBuf::from(required_variable("GOOGLE_APPLICATION_CREDENTIALS")?);
            key_provider(&path)?;
            key_file = Some(path);
        }
        Ok(Self { key_file })
    }

    pub async fn fetch(&self) -> anyhow::Result<Issued<String>> {
        let credential = match &self.key_file {
            Some(path) => host::provide(&key_provider(path)?).await?,
            None => host::provide(&VmMetadataCredentialProvider::new().with_scope(SCOPE)).await?,
        };
        let token = credential.token.context("there is no token")?;
        Ok((token.access_token, token.expires_at.map(|expiry| Time(expiry.as_second()))))
    }
}

fn key_provider(path: &Path) -> anyhow::Result<ServiceAccountTokenCredentialProvider> {
    // A parser's error could quote the key.
    let file: Option<KeyFile> = serde_json::from_str(&read_secret(path)?).ok();
    let file = file.with_context(|| format!("{} is not the JSON key of a Google service account", path.display()))?;
    let provider = ServiceAccountTokenCredentialProvider::new(file.account).with_scope(SCOPE);
    Ok(provider.with_token_uri(file.token_uri)?)
}
