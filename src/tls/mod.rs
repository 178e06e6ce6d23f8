//! The webhook's serving certificate, and the trust that the API server needs to accept it.
//!
//! Every replica serves the last good certificate, from a shared Secret or from a mounted folder. The leader renews the
//! one in the Secret, and publishes the CA in the MutatingWebhookConfiguration. `rotation` is the loop that does this,
//! `authority` issues certificates, and `trust` decides which CAs are published. `outbound` is apart from these: it
//! sets up TLS for the servers that podfit calls.

mod authority;
mod outbound;
mod pair;
mod registration;
mod rotation;
mod secret;
mod trust;

use std::sync::Arc;

use arc_swap::ArcSwapOption;
use parking_lot::Mutex;
use rustls::ServerConfig;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;

use pair::Pair;

pub use outbound::client_for;
pub use registration::{Address, WebhookUrl};
pub use rotation::CertificateRotation;
pub use secret::{NAME as SECRET_NAME, expiry};

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("cannot make a certificate: {0}")]
    Issue(#[from] rcgen::Error),
    #[error("the Secret {name} cannot be used: {0}; delete it to have a new one made", name = secret::NAME)]
    Secret(String),
    #[error("the certificate in {0} cannot be used: {1}")]
    Mounted(String, String),
    #[error("the caBundle is left as it is: {0}; remove it from the MutatingWebhookConfiguration")]
    Trust(String),
    #[error("cannot read {0}: {1}")]
    Watch(&'static str, String),
    #[error("cannot {step}: {cause}")]
    Call { step: &'static str, cause: crate::k8s::Error },
    #[error(
        "the MutatingWebhookConfiguration podfit does not exist; install podfit's manifests, or give --webhook-url"
    )]
    NotInstalled,
    #[error("waiting for {0}")]
    Waiting(&'static str),
}

/// The certificate being served. A renewal reaches new connections with no restart.
#[derive(Debug)]
pub struct Identity {
    pair: ArcSwapOption<Pair>,
    /// Why the API server cannot call this replica, until the first time that it can.
    obstacle: Mutex<Option<String>>,
}

impl Default for Identity {
    fn default() -> Self {
        Self { pair: ArcSwapOption::empty(), obstacle: Mutex::new(Some("waiting for a certificate".into())) }
    }
}

impl ResolvesServerCert for Identity {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.pair.load().as_ref().map(|pair| pair.key.clone())
    }
}

impl Identity {
    pub fn server_config(self: &Arc<Self>) -> Result<ServerConfig, rustls::Error> {
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let builder = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
        let mut config = builder.with_no_client_auth().with_cert_resolver(self.clone());
        config.alpn_protocols = vec![b"http/1.1".to_vec()];
        Ok(config)
    }

    pub fn obstacle(&self) -> Option<String> {
        self.obstacle.lock().clone()
    }
}
