//! HTTP clients for the addresses that the administrator names: Prometheus, and the receiver of usage events.

use std::path::Path;

use anyhow::Context;
use reqwest::{Certificate, ClientBuilder, Url};

/// It trusts `ca_file`, or else the system's certificates. It follows no redirect, which would turn a POST into a GET
/// and take credentials to another host.
pub fn client_for(url: &Url, ca_file: Option<&Path>) -> anyhow::Result<ClientBuilder> {
    let builder = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none());
    Ok(match ca_file {
        Some(path) => {
            let pem = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
            let certificates = Certificate::from_pem_bundle(&pem).ok().filter(|all| !all.is_empty());
            builder
                .tls_certs_only(certificates.with_context(|| format!("{} has no certificate in PEM", path.display()))?)
        }
        // An empty image has no system certificates to load.
        None if url.scheme() == "http" => builder.tls_certs_only([]),
        None => builder,
    })
}
