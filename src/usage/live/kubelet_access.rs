//! The credential with which kubelets are called.
//!
//! Whoever has taken a node sees what is sent to its kubelet. So podfit sends a short-lived token of a second service
//! account, which may read `nodes/metrics` and nothing else.

use std::sync::Arc;
use std::time::{Duration, Instant};

use hyper_util::rt::TokioExecutor;
use kube::client::{Body, ConfigExt};
use kube::config::AuthInfo;
use kube::{Client, Config};
use parking_lot::Mutex;
use serde_json::json;
use tower::{BoxError, ServiceBuilder};

use crate::clock;
use crate::k8s::{ApiServer, Write, path};

const ACCOUNT: &str = "podfit-kubelet";
/// The shortest that the API server issues.
const TOKEN_SECONDS: u64 = 600;
const RENEW_AFTER: Duration = Duration::from_secs(TOKEN_SECONDS / 2);
const POD_TOKEN_FILE: &str = "/var/run/secrets/kubernetes.io/serviceaccount/token";

#[derive(Clone)]
pub struct KubeletAccess {
    /// The CA of the API server, which metrics-server trusts for kubelets too, and the credential of whoever runs podfit.
    config: Arc<Config>,
    /// The API server, and the namespace of the second account.
    account: Option<(ApiServer, String)>,
    may_send_own_credential: bool,
    latest: Arc<Mutex<Option<(ApiServer, Instant)>>>,
}

impl KubeletAccess {
    /// For a command whose user has asked for it to read the kubelets as them.
    pub fn as_user(mut config: Config, is_insecure: bool) -> Self {
        config.accept_invalid_certs = is_insecure;
        config.tls_server_name = None;
        Self { config: Arc::new(config), account: None, may_send_own_credential: true, latest: Arc::default() }
    }

    /// Outside the cluster there may be no second account. If the operator `has_asked` for the kubelets, their own
    /// credential then takes its place. In a pod it never does.
    pub fn for_server(
        config: Config,
        is_insecure: bool,
        api_server: ApiServer,
        own_namespace: &str,
        has_asked: bool,
    ) -> Self {
        let is_in_pod = config.auth_info.token_file.as_deref() == Some(POD_TOKEN_FILE);
        Self {
            account: Some((api_server, own_namespace.into())),
            may_send_own_credential: has_asked && !is_in_pod,
            ..Self::as_user(config, is_insecure)
        }
    }

    pub(super) async fn client(&self) -> Result<ApiServer, String> {
        let latest = self.latest.lock().clone();
        if let Some((client, _)) = latest.filter(|(_, made)| clock::instant() - *made < RENEW_AFTER) {
            return Ok(client);
        }
        let mut config = Config::clone(&self.config);
        config.auth_info = self.credential().await?;
        let client = connect(&config).map_err(|error| format!("no kubelet can be read ({error})"))?;
        *self.latest.lock() = Some((client.clone(), clock::instant()));
        Ok(client)
    }

    async fn credential(&self) -> Result<AuthInfo, String> {
        let Some((api_server, namespace)) = &self.account else { return Ok(self.config.auth_info.clone()) };
        let tokens = path("v1", Some(namespace), &["serviceaccounts", ACCOUNT, "token"]);
        let request = json!({"spec": {"expirationSeconds": TOKEN_SECONDS}});
        match api_server.write(Write::Create, &tokens, &request).await {
            Ok(reply) => {
                Ok(AuthInfo { token: reply["status"]["token"].as_str().map(Into::into), ..AuthInfo::default() })
            }
            Err(error) if self.may_send_own_credential && (error.is_not_found() || error.lacks_permission()) => {
                Ok(self.config.auth_info.clone())
            }
            Err(error) => Err(format!(
                "the kubelets are read as the service account {namespace}/{ACCOUNT}, and there is no token for it \
                 ({error}); apply podfit's manifests, or outside the cluster pass --usage-source kubelet to send your own \
                 credential"
            )),
        }
    }
}

fn connect(config: &Config) -> Result<ApiServer, kube::Error> {
    let https = hyper_util::client::legacy::Client::builder(TokioExecutor::new())
        .build::<_, Body>(config.rustls_https_connector()?);
    let service = ServiceBuilder::new().option_layer(config.auth_layer()?).map_err(BoxError::from).service(https);
    // One node must not hold up the round, and the next round is soon.
    Ok(ApiServer::from(Client::new(service, "")).without_retries())
}
