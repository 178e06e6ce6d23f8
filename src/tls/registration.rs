//! The MutatingWebhookConfiguration that sends new pods to podfit. In a cluster the manifests own it, and podfit fills in
//! only its caBundle. With `--webhook-url`, podfit writes all of it.

use std::fmt;
use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::Uri;
use serde_json::{Value, json};

use super::trust::Trust;
use super::{Error, secret};
use crate::api::MODE_LABEL;
use crate::api::annotation::Annotation;
use crate::clock;
use crate::k8s::single::Single;
use crate::k8s::{ApiServer, Write, path};

const API_VERSION: &str = "admissionregistration.k8s.io/v1";
const KIND: &str = "MutatingWebhookConfiguration";
const PLURAL: &str = "mutatingwebhookconfigurations";
const NAME: &str = "podfit";
const WEBHOOK: &str = "pods.podfit.dev";

/// How the API server reaches the webhook.
pub enum Address {
    /// The Service with this host name. The manifests own the configuration, and podfit only fills in its caBundle.
    Service(String),
    /// podfit writes the whole configuration.
    Url(WebhookUrl),
}

impl Address {
    pub fn service_in(namespace: &str) -> Self {
        Self::Service(format!("{NAME}.{namespace}.svc"))
    }

    pub(super) fn host(&self) -> &str {
        match self {
            Self::Service(host) => host,
            Self::Url(url) => url.0.host().trim_matches(['[', ']']),
        }
    }

    pub(super) fn is_in(&self, configuration: Option<&Value>) -> bool {
        client_config(configuration).is_some_and(|client| match self {
            Self::Service(_) => client["service"].is_object(),
            Self::Url(url) => client["url"] == url.to_string(),
        })
    }
}

/// Where the API server reaches podfit: `https://HOST:PORT`.
#[derive(Clone, Debug)]
pub struct WebhookUrl(http::uri::Authority);

impl FromStr for WebhookUrl {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let uri = text.parse::<Uri>().ok().filter(|uri| uri.scheme_str() == Some("https") && uri.query().is_none());
        let authority =
            uri.filter(|uri| matches!(uri.path(), "/" | "/mutate")).and_then(|uri| uri.authority().cloned());
        authority.filter(|authority| !authority.as_str().contains('@')).map(Self).ok_or("write it as https://HOST:PORT")
    }
}

impl fmt::Display for WebhookUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "https://{}/mutate", self.0)
    }
}

pub fn watch(api_server: &ApiServer) -> Single {
    Single::watch(api_server, (API_VERSION, KIND, PLURAL), None, NAME)
}

fn client_config(configuration: Option<&Value>) -> Option<&Value> {
    let webhooks = configuration?["webhooks"].as_array()?;
    Some(&webhooks.iter().find(|webhook| webhook["name"] == WEBHOOK)?["clientConfig"])
}

pub fn ca_bundle(configuration: Option<&Value>) -> String {
    client_config(configuration).map(|client| secret::decoded(&client["caBundle"])).unwrap_or_default()
}

/// What the configuration should say.
pub struct Registration<'a> {
    pub address: &'a Address,
    pub current_ca: &'a str,
    pub served_ca: Option<&'a str>,
}

impl Registration<'_> {
    /// Writes only if `stored` differs, and only over that very version.
    pub async fn store(
        &self,
        api_server: &ApiServer,
        own_namespace: &str,
        stored: Option<&Value>,
    ) -> Result<(), Error> {
        let annotation = stored.and_then(|stored| stored["metadata"]["annotations"][Trust::KEY].as_str());
        let known = Trust::read(annotation.unwrap_or_default()).map_err(Error::Trust)?;
        let trust = known.clone().unwrap_or_default().moved_to(self.current_ca, self.served_ca, clock::now());
        let is_addressed = self.address.is_in(stored);
        if is_addressed && known.as_ref() == Some(&trust) && ca_bundle(stored) == trust.ca_bundle() {
            return Ok(());
        }
        let (how, mut webhook) = match self.address {
            Address::Service(_) if !is_addressed => return Err(Error::NotInstalled),
            Address::Service(_) => (Write::StrategicPatch, json!({"name": WEBHOOK})),
            Address::Url(url) => (Write::Apply, whole_webhook(url, own_namespace)),
        };
        webhook["clientConfig"]["caBundle"] = STANDARD.encode(trust.ca_bundle()).into();
        let version = stored.map(|stored| &stored["metadata"]["resourceVersion"]);
        let metadata = json!({"name": NAME, "resourceVersion": version, "annotations": {Trust::KEY: trust.text()}});
        let body = json!({"apiVersion": API_VERSION, "kind": KIND, "metadata": metadata, "webhooks": [webhook]});
        let reply = api_server.write(how, &path(API_VERSION, None, &[PLURAL, NAME]), &body).await;
        reply.map_err(|cause| Error::Call { step: "register the webhook", cause })?;
        tracing::info!("wrote the webhook's caBundle");
        Ok(())
    }
}

/// The chart's is the same, apart from its address.
fn whole_webhook(url: &WebhookUrl, own_namespace: &str) -> Value {
    json!({
        "name": WEBHOOK,
        "admissionReviewVersions": ["v1"],
        "clientConfig": {"url": url.to_string()},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"], "scope": "Namespaced"}],
        "namespaceSelector": {"matchExpressions": [
            {"key": MODE_LABEL, "operator": "In", "values": ["initial", "auto"]},
            {"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": ["kube-system", own_namespace]},
        ]},
        "failurePolicy": "Ignore",
        "timeoutSeconds": 2,
        "reinvocationPolicy": "IfNeeded",
        "sideEffects": "None",
    })
}
