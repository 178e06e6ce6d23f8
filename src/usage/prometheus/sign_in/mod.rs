//! Signing in to a cloud's managed Prometheus.
//!
//! The flags name one cloud and one source of credentials, and no other is tried. The clouds' own libraries walk a chain
//! of sources, which ends at the node's metadata address, and so could give podfit the identity of its node.

mod aws;
mod azure;
mod google;
mod host;
mod renewal;

use anyhow::{Context as _, ensure};
use http::HeaderValue;
use http::header::AUTHORIZATION;
use reqwest::{Request, Url};
use tokio::sync::Mutex;

use super::Connection;
use crate::base::schedule::Time;
use crate::clock;
use crate::usage::exchange;
use crate::usage::history::Error;
use renewal::Renewing;

pub use aws::AwsService;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Cloud {
    Aws,
    Google,
    Azure,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum CredentialSource {
    #[default]
    WorkloadIdentity,
    Environment,
}

pub enum SignIn {
    Aws(aws::Account, Mutex<Renewing<reqsign_aws_v4::Credential>>),
    Google(google::Account, Mutex<Renewing<String>>),
    Azure(azure::Account, Mutex<Renewing<String>>),
}

/// A credential, and when it expires.
type Issued<T> = (T, Option<Time>);

impl SignIn {
    /// Nothing, without `--prometheus-auth`. A missing setting is an error now, but nothing is fetched until a query.
    pub fn new(connection: &Connection, url: &Url) -> anyhow::Result<Option<Self>> {
        let Some(cloud) = connection.prometheus_auth else { return Ok(None) };
        ensure!(
            exchange::keeps_secrets(url),
            "--prometheus-auth needs an https URL, since a cloud's credential must not travel in the clear"
        );
        let source = connection.prometheus_credentials.unwrap_or_default();
        Ok(Some(match cloud {
            Cloud::Aws => Self::Aws(aws::Account::new(source, connection, url)?, Mutex::default()),
            Cloud::Google => Self::Google(google::Account::new(source)?, Mutex::default()),
            Cloud::Azure => Self::Azure(azure::Account::new(source, url)?, Mutex::default()),
        }))
    }

    /// The lock is held during a renewal, so that queries which run side by side share one.
    pub async fn authorize(&self, request: &mut Request) -> Result<(), Error> {
        let now = clock::now;
        let (cloud, outcome) = match self {
            Self::Aws(account, held) => {
                let credential = held.lock().await.get(now, account.fetch()).await;
                ("AWS", async { account.sign(request, &credential?).await }.await)
            }
            Self::Google(account, held) => {
                ("Google", held.lock().await.get(now, account.fetch()).await.and_then(|token| bear(request, &token)))
            }
            Self::Azure(account, held) => {
                ("Azure", held.lock().await.get(now, account.fetch()).await.and_then(|token| bear(request, &token)))
            }
        };
        outcome.map_err(|error| Error::Failed(format!("cannot sign in to {cloud}: {error:#}")))
    }

    /// The store has refused the credential, which may have been revoked before its time.
    pub async fn forget(&self) {
        match self {
            Self::Aws(_, held) => *held.lock().await = Renewing::default(),
            Self::Google(_, held) | Self::Azure(_, held) => *held.lock().await = Renewing::default(),
        }
    }

    /// What an identity needs in order to query.
    pub fn permission(&self) -> &'static str {
        match self {
            Self::Aws(account, _) => account.permission(),
            Self::Google(..) => "the role roles/monitoring.viewer on the project",
            Self::Azure(..) => "the role Monitoring Data Reader on the workspace",
        }
    }
}

fn bear(request: &mut Request, token: &str) -> anyhow::Result<()> {
    let mut value = HeaderValue::try_from(format!("Bearer {token}")).context("its token is not fit for a header")?;
    value.set_sensitive(true);
    request.headers_mut().insert(AUTHORIZATION, value);
    Ok(())
}

/// An environment variable that is set and not empty.
fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// One that `--prometheus-credentials environment` cannot do without.
fn required_variable(name: &str) -> anyhow::Result<String> {
    variable(name).with_context(|| format!("--prometheus-credentials environment needs the variable {name}"))
}
