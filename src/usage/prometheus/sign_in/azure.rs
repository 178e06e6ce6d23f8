//! Azure Monitor's managed Prometheus, which takes a token from Microsoft Entra ID.
//!
//! Getting one is a single form, OAuth's client credentials grant. reqsign asks only for tokens to Azure Storage, and
//! azure_identity would bring the whole pipeline of Azure's SDK for it.

use std::path::PathBuf;

use anyhow::{Context as _, anyhow};
use reqwest::Url;
use serde::Deserialize;

use super::{CredentialSource, Issued, host, required_variable, variable};
use crate::base::schedule::Span;
use crate::clock;
use crate::usage::exchange::read_secret;

const PUBLIC_AUTHORITY: &str = "https://login.microsoftonline.com";
const PUBLIC_AUDIENCE: &str = "prometheus.monitor.azure.com";

pub struct Account {
    token_url: Url,
    client_id: String,
    scope: String,
    proof: Proof,
}

enum Proof {
    /// The pod's service account token, which the kubelet rotates.
    FederatedToken(PathBuf),
    ClientSecret(String),
}

#[derive(Deserialize)]
struct Token {
    access_token: String,
    expires_in: u32,
}

impl Account {
    pub fn new(source: CredentialSource, url: &Url) -> anyhow::Result<Self> {
        let required = |name: &str| match source {
            CredentialSource::Environment => required_variable(name),
            CredentialSource::WorkloadIdentity => variable(name).with_context(|| {
                format!(
                    "AKS has given this process no identity, since {name} is not set; give podfit's service account \
                     the annotation azure.workload.identity/client-id, or pass --prometheus-credentials environment"
                )
            }),
        };
        let proof = match source {
            CredentialSource::WorkloadIdentity => Proof::FederatedToken(required("AZURE_FEDERATED_TOKEN_FILE")?.into()),
            CredentialSource::Environment => Proof::ClientSecret(required("AZURE_CLIENT_SECRET")?),
        };
        let authority = variable("AZURE_AUTHORITY_HOST").unwrap_or_else(|| PUBLIC_AUTHORITY.into());
        let mut token_url = Url::parse(&authority).context("AZURE_AUTHORITY_HOST is no URL")?;
        let mut path = token_url.path_segments_mut().map_err(|()| anyhow!("AZURE_AUTHORITY_HOST is no URL"))?;
        path.pop_if_empty().extend([&required("AZURE_TENANT_ID")?, "oauth2", "v2.0", "token"]);
        drop(path);
        let scope = format!("https://{}/.default", audience(url.host_str().unwrap_or_default()));
        Ok(Self { token_url, client_id: required("AZURE_CLIENT_ID")?, scope, proof })
    }

    pub async fn fetch(&self) -> anyhow::Result<Issued<String>> {
        let mut form = vec![
            ("grant_type", "client_credentials".into()),
            ("client_id", self.client_id.clone()),
            ("scope", self.scope.clone()),
        ];
        match &self.proof {
            Proof::ClientSecret(secret) => form.push(("client_secret", secret.clone())),
            Proof::FederatedToken(path) => form.extend([
                ("client_assertion_type", "urn:ietf:params:oauth:client-assertion-type:jwt-bearer".into()),
                ("client_assertion", read_secret(path)?.trim().into()),
            ]),
        }
        let client = host::client_for(&self.token_url)?;
        let body = host::call(&client, client.post(self.token_url.clone()).form(&form).build()?).await?;
        // A parser's error could quote the token.
        let token: Token = serde_json::from_slice(&body).ok().context("the reply from Entra ID has no token")?;
        Ok((token.access_token, Some(clock::now() + Span(token.expires_in.into()))))
    }
}

/// A national cloud has an audience of its own, with which its workspaces' hosts end.
fn audience(host: &str) -> &str {
    let national = ["prometheus.monitor.azure.us", "prometheus.monitor.azure.cn"];
    national.into_iter().find(|audience| host.ends_with(audience)).unwrap_or(PUBLIC_AUDIENCE)
}
