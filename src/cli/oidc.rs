//! Renews the token of a kubeconfig user with `auth-provider: oidc`, as kubectl does.
//!
//! kube has a feature for this, which never writes the new tokens back. Most providers take a refresh token only once, so
//! that would log the user out of kubectl. It also ignores the provider's own CA, and needs a client secret.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, ensure};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use reqwest::{Certificate, Client, RequestBuilder, Url};
use serde_json::{Value, json};

use crate::base::schedule::{Span, Time};
use crate::{clock, tls};

const DEADLINE: Duration = Duration::from_secs(20);
/// More than the margin with which kube asks for the next token.
const RENEW_WITHIN: Span = Span::seconds(90);

#[derive(clap::Args)]
pub struct Options {
    file: PathBuf,
    user: String,
}

/// The ExecCredential that kube asks for. [`crate::k8s::oidc`] says why it does.
pub async fn credential(Options { file, user }: &Options) -> anyhow::Result<String> {
    let mut kubeconfig: Value = serde_saphyr::from_str(&std::fs::read_to_string(file)?)?;
    let mut users = kubeconfig["users"].as_array_mut().into_iter().flatten();
    let entry = users.find(|entry| entry["name"] == **user).with_context(|| format!("there is no user {user}"))?;
    let provider = &mut entry["user"]["auth-provider"]["config"];
    let is_fresh = expiry(&provider["id-token"]).is_some_and(|expiry| clock::now() + RENEW_WITHIN < expiry);
    let can_renew = provider["refresh-token"].is_string();
    let must_renew = !is_fresh && (can_renew || expiry(&provider["id-token"]) <= Some(clock::now()));
    if must_renew {
        renew(provider).await.with_context(|| format!("cannot renew the OIDC token of {user}; log in again"))?;
    }
    let status = json!({"token": provider["id-token"], "expirationTimestamp": expiry(&provider["id-token"])});
    if must_renew {
        save(file, &kubeconfig).with_context(|| format!("cannot save the new OIDC token in {}", file.display()))?;
    }
    Ok(json!({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": status}).to_string())
}

fn expiry(token: &Value) -> Option<Time> {
    let claims = URL_SAFE_NO_PAD.decode(token.as_str()?.split('.').nth(1)?).ok()?;
    Some(Time(serde_json::from_slice::<Value>(&claims).ok()?["exp"].as_f64()? as i64))
}

async fn renew(provider: &mut Value) -> anyhow::Result<()> {
    let field = |name: &str| provider[name].as_str().with_context(|| format!("the kubeconfig has no {name}"));
    let (issuer, client_id) = (field("idp-issuer-url")?.trim_end_matches('/'), field("client-id")?);
    let client = client_for(&issuer.parse()?, provider)?;
    let discovery = ask(client.get(format!("{issuer}/.well-known/openid-configuration"))).await?;
    let endpoint = discovery["token_endpoint"].as_str().context("the provider names no token endpoint")?;

    // Providers differ in where they want the client's name and secret.
    let grant = [("grant_type", "refresh_token"), ("refresh_token", field("refresh-token")?)];
    let secret = provider["client-secret"].as_str();
    let tokens = match ask(client.post(endpoint).basic_auth(client_id, secret).form(&grant)).await {
        Ok(tokens) => tokens,
        Err(_) => {
            let mut form = [&grant[..], &[("client_id", client_id)]].concat();
            form.extend(secret.map(|secret| ("client_secret", secret)));
            ask(client.post(endpoint).form(&form)).await?
        }
    };
    ensure!(tokens["id_token"].is_string(), "the provider gave no id_token");
    provider["id-token"] = tokens["id_token"].clone();
    if tokens["refresh_token"].is_string() {
        provider["refresh-token"] = tokens["refresh_token"].clone();
    }
    Ok(())
}

fn client_for(issuer: &Url, provider: &Value) -> anyhow::Result<Client> {
    let mut builder = tls::client_for(issuer, provider["idp-certificate-authority"].as_str().map(Path::new))?;
    if let Some(data) = provider["idp-certificate-authority-data"].as_str() {
        builder = builder.tls_certs_only(Certificate::from_pem_bundle(&STANDARD.decode(data)?)?);
    }
    Ok(builder.timeout(DEADLINE).build()?)
}

async fn ask(request: RequestBuilder) -> anyhow::Result<Value> {
    Ok(serde_json::from_slice(&request.send().await?.error_for_status()?.bytes().await?)?)
}

/// The file is replaced whole or not at all.
fn save(file: &Path, kubeconfig: &Value) -> anyhow::Result<()> {
    let file = file.canonicalize()?;
    let mut fresh = tempfile::NamedTempFile::new_in(file.parent().unwrap_or(&file))?;
    fresh.write_all(serde_saphyr::to_string(kubeconfig)?.as_bytes())?;
    fresh.as_file().set_permissions(file.metadata()?.permissions())?;
    fresh.persist(file)?;
    Ok(())
}
