//! What the reqsign crates ask of their host: files, the environment, HTTP and cryptography. podfit lends them the
//! client and the cryptography that it has already.

use std::ffi::OsString;
use std::sync::Arc;

use anyhow::{Context as _, anyhow, bail};
use aws_lc_rs::signature::{RSA_PKCS1_SHA256, RsaKeyPair};
use aws_lc_rs::{digest, hmac, rand};
use bytes::Bytes;
use parking_lot::Mutex;
use reqsign_core::crypto::CryptoProvider;
use reqsign_core::{Context, Error, FileRead, HttpSend, ProvideCredentialDyn, Result, StaticEnv};
use reqwest::{Client, Request, Url};
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::pki_types::pem::PemObject;
use serde_json::Value;

use crate::tls;
use crate::usage::exchange::{self, Answer, CONNECT_DEADLINE, DEADLINE};

const LONGEST_ERROR_CODE: usize = 40;

#[derive(Debug)]
struct Host;

/// Keeps why a request has failed, since the libraries may report only that it has.
#[derive(Debug, Default)]
struct Http {
    failure: Mutex<Option<anyhow::Error>>,
}

/// Enough to sign a request.
pub fn context() -> Context {
    Context::new().with_crypto(Host)
}

/// The provider is given no home folder, so it finds no profile or cached login there.
pub async fn provide<T>(provider: &dyn ProvideCredentialDyn<Credential = T>) -> anyhow::Result<T>
where
    T: Send + Sync + Unpin + 'static,
{
    let as_text = |(name, value): (OsString, OsString)| {
        name.into_string().ok().zip(value.into_string().ok().filter(|value| !value.is_empty()))
    };
    let environment = StaticEnv { home_dir: None, envs: std::env::vars_os().filter_map(as_text).collect() };
    let http = Arc::new(Http::default());
    let context = context().with_env(environment).with_file_read(Host).with_http_send(http.clone());
    match provider.provide_credential_dyn(&context).await {
        Ok(credential) => credential.context("there is no credential"),
        Err(error) => Err(http.failure.lock().take().unwrap_or_else(|| cause(&error))),
    }
}

/// Sign-ins are rare, so each has a client of its own.
pub fn client_for(url: &Url) -> anyhow::Result<Client> {
    let mut builder = tls::client_for(url, None)?.connect_timeout(CONNECT_DEADLINE).timeout(DEADLINE);
    // Only an agent on the node is asked without TLS, and a proxy would see the credential.
    if url.scheme() == "http" {
        builder = builder.no_proxy();
    }
    Ok(builder.build()?)
}

/// Returns the body of a successful reply.
pub async fn call(client: &Client, request: Request) -> anyhow::Result<Vec<u8>> {
    let server = request.url().origin().ascii_serialization();
    let answer = exchange::send(&server, client, request).await?;
    if answer.status.is_success() {
        return Ok(answer.body);
    }
    let advice = match answer.status.as_u16() {
        429 => "its rate limit is reached",
        400..500 => "check the credentials, and that the identity trusts podfit's service account",
        _ => "the service has a fault",
    };
    let code = error_code(&answer).map(|code| format!(" ({code})")).unwrap_or_default();
    bail!("{server} answered {}{code}: {advice}", answer.status)
}

/// The request's body is a secret, which an error's description may repeat. So only the error's code is passed on.
fn error_code(answer: &Answer) -> Option<String> {
    let json: Value = serde_json::from_slice(&answer.body).unwrap_or_default();
    if let Some(number) = json["error_codes"][0].as_u64() {
        return Some(format!("AADSTS{number}"));
    }
    let in_xml = || Some(str::from_utf8(&answer.body).ok()?.split_once("<Code>")?.1.split_once('<')?.0);
    let code = json["error"].as_str().or_else(in_xml)?;
    let is_code = code.len() <= LONGEST_ERROR_CODE && code.chars().all(|c| c.is_ascii_alphabetic() || c == '_');
    is_code.then(|| code.into())
}

/// The innermost of the libraries' own errors says most. A parser's, below that, could quote a secret.
fn cause(error: &Error) -> anyhow::Error {
    let chain = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source());
    anyhow!(chain.filter(|error| error.is::<Error>()).last().unwrap_or(error).to_string())
}

impl HttpSend for Http {
    async fn http_send(&self, request: http::Request<Bytes>) -> Result<http::Response<Bytes>> {
        let request = Request::try_from(request).map_err(|_| Error::config_invalid("the sign-in address is no URL"))?;
        match async { call(&client_for(request.url())?, request).await }.await {
            Ok(body) => Ok(http::Response::new(body.into())),
            Err(error) => {
                *self.failure.lock() = Some(error);
                Err(Error::unexpected("the request has failed"))
            }
        }
    }
}

impl FileRead for Host {
    async fn file_read(&self, path: &str) -> Result<Vec<u8>> {
        exchange::read_secret(path.as_ref()).map(Vec::from).map_err(|error| Error::config_invalid(error.to_string()))
    }
}

impl CryptoProvider for Host {
    fn sha1(&self, _: &[u8]) -> Result<[u8; 20]> {
        Err(Error::unexpected("no sign-in of podfit's uses SHA-1"))
    }

    fn hmac_sha1(&self, _: &[u8], input: &[u8]) -> Result<[u8; 20]> {
        self.sha1(input)
    }

    fn sha256(&self, input: &[u8]) -> Result<[u8; 32]> {
        Ok(digest::digest(&digest::SHA256, input).as_ref().try_into().expect("SHA-256 has 32 bytes"))
    }

    fn hmac_sha256(&self, key: &[u8], input: &[u8]) -> Result<[u8; 32]> {
        let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), input);
        Ok(tag.as_ref().try_into().expect("SHA-256 has 32 bytes"))
    }

    fn rsa_pkcs1v15_sha256_sign(&self, private_key_pem: &[u8], message: &[u8]) -> Result<Vec<u8>> {
        let unusable = || Error::credential_invalid("the private key is no RSA key in PEM");
        let der = PrivatePkcs8KeyDer::from_pem_slice(private_key_pem).map_err(|_| unusable())?;
        let key = RsaKeyPair::from_pkcs8(der.secret_pkcs8_der()).map_err(|_| unusable())?;
        let mut signature = vec![0; key.public_modulus_len()];
        key.sign(&RSA_PKCS1_SHA256, &rand::SystemRandom::new(), message, &mut signature).map_err(|_| unusable())?;
        Ok(signature)
    }
}
