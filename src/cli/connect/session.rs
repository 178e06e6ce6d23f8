//! Connects to the cluster as kubectl would, from a kubeconfig or a pod's service account. It also turns a failed call
//! into one line that gives the cause and the fix.

use std::path::PathBuf;

use anyhow::{Context, anyhow};
use kube::config::{Config, KubeConfigOptions, Kubeconfig};
use serde_json::Value;

use crate::cli::output::program;
use crate::k8s::{ApiServer, Error, Write, oidc};
use crate::model::features::Features;

#[derive(Clone, clap::Args)]
#[group(id = "cluster")]
pub struct Connection {
    /// The namespace. Repeat it for several [default: the context's]
    #[arg(short, long, help_heading = "Cluster")]
    pub namespace: Vec<String>,
    /// The kubeconfig's context to use
    #[arg(long, value_name = "NAME", help_heading = "Cluster")]
    pub(super) context: Option<String>,
    /// The kubeconfig to use [default: KUBECONFIG, or ~/.kube/config]
    #[arg(long, value_name = "FILE", help_heading = "Cluster")]
    kubeconfig: Option<PathBuf>,
    /// Act as this user
    #[arg(long = "as", value_name = "USER", help_heading = "Cluster")]
    user: Option<String>,
}

pub struct Session {
    /// The context's, or inside a pod the server's address.
    pub cluster_name: String,
    pub api_server: ApiServer,
    pub config: Config,
    pub features: Features,
    /// The first of `--namespace`, or else the context's.
    pub namespace: String,
}

impl Connection {
    pub async fn open(&self) -> anyhow::Result<Session> {
        let (cluster_name, mut config) = self.config().await?;
        oidc::delegate(&mut config, self.kubeconfig.as_deref())?;
        config.auth_info.impersonate = self.user.clone().or(config.auth_info.impersonate);
        let api_server = ApiServer::connect(config.clone())
            .map_err(|error| anyhow!("cannot use the kubeconfig: {error}; check that kubectl works with it"))?;
        let namespace = self.namespace.first().unwrap_or(&config.default_namespace).clone();
        let mut session = Session { cluster_name, api_server, config, features: Features::default(), namespace };
        session.features = session.api_server.features().await.map_err(|error| session.explain("connect", &error))?;
        Ok(session)
    }

    pub(super) fn read_kubeconfig(&self) -> anyhow::Result<Kubeconfig> {
        let kubeconfig = match &self.kubeconfig {
            Some(file) => Kubeconfig::read_from(file),
            None => Kubeconfig::read(),
        };
        kubeconfig.map_err(|error| anyhow!("found no cluster: {error}; set KUBECONFIG or pass --kubeconfig"))
    }

    async fn config(&self) -> anyhow::Result<(String, Config)> {
        let kubeconfig = self.read_kubeconfig();
        let is_unset = |kubeconfig: &Kubeconfig| kubeconfig.current_context.as_deref().unwrap_or_default().is_empty();
        if self.kubeconfig.is_none()
            && self.context.is_none()
            && kubeconfig.as_ref().map_or(true, is_unset)
            && let Ok(inside) = Config::incluster()
        {
            return Ok((inside.cluster_url.host().unwrap_or_default().into(), inside));
        }
        let kubeconfig = kubeconfig?;
        let contexts: Vec<&str> = kubeconfig.contexts.iter().map(|context| context.name.as_str()).collect();
        let choices = match contexts.as_slice() {
            [] => "set KUBECONFIG or pass --kubeconfig".into(),
            contexts => format!("pass --context with one of: {}", contexts.join(", ")),
        };
        let wanted = self.context.as_deref().or(kubeconfig.current_context.as_deref()).filter(|name| !name.is_empty());
        let wanted = wanted.with_context(|| format!("found no cluster: no context is current; {choices}"))?;
        anyhow::ensure!(contexts.contains(&wanted), "the kubeconfig has no context {wanted}; {choices}");
        let name = wanted.to_owned();
        let options = KubeConfigOptions { context: Some(name.clone()), ..KubeConfigOptions::default() };
        let config = Config::from_custom_kubeconfig(kubeconfig, &options).await;
        let config =
            config.map_err(|error| anyhow!("cannot use the kubeconfig: {error}; check that kubectl works with it"));
        Ok((name, config?))
    }
}

impl Session {
    pub async fn write(&self, how: Write, path: &str, body: &Value, is_dry_run: bool) -> Result<Value, Error> {
        if is_dry_run {
            self.api_server.dry_run(how, path, body).await
        } else {
            self.api_server.write(how, path, body).await
        }
    }

    /// The cause and the fix. `doing` completes "cannot ...", as in "list pods".
    pub fn explain(&self, doing: &str, error: &Error) -> anyhow::Error {
        let server = self.config.cluster_url.to_string();
        let server = server.trim_end_matches('/');
        match error.code() {
            None => anyhow!("cannot reach the cluster at {server}: {error}; check that it is up, or pass --context"),
            Some(401) => anyhow!("the cluster at {server} refuses your credentials; log in again, or pass --context"),
            _ if error.lacks_permission() => {
                let message = error.to_string();
                let cause = message.split_once("forbidden: ").map_or(message.as_str(), |(_, cause)| cause);
                anyhow!("no permission: {cause}; ask for that permission, or pass --context")
            }
            Some(_) => anyhow!("cannot {doing}: {error}"),
        }
    }

    pub fn not_installed(&self) -> anyhow::Error {
        anyhow!(
            "podfit is not installed in this cluster: it has no WorkloadSize CRD; install podfit, or run `{} report`, \
             which needs nothing installed",
            program()
        )
    }
}
