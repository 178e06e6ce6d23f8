//! The yardstick: podfit's own server code in a process of its own, which reads each body and sends one fixed reply.
//! Only the UID is copied over, as the API server demands.

use std::env::var;
use std::net::SocketAddr;
use std::process::Command;
use std::sync::Arc;

use anyhow::{Context, Result};
use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::Response;
use axum::routing::post;
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::bodies::{Bodies, Refusal, SMALL_BODY};
use crate::load::{UID_LENGTH, uid_position};
use crate::process::Process;

pub const COMMAND: &str = "fixed-reply";

pub fn start(address: SocketAddr, certificate: &str, key: &str, reply: &str) -> Result<Process> {
    let settings = [("ADDRESS", &*address.to_string()), ("CERTIFICATE", certificate), ("KEY", key), ("REPLY", reply)];
    Process::start(Command::new(std::env::current_exe()?).arg(COMMAND).envs(settings))
}

pub fn tls(certificate: &str, key: &str) -> Result<ServerConfig> {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let builder = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    let chain = CertificateDer::pem_slice_iter(certificate.as_bytes()).collect::<Result<_, _>>()?;
    let mut config =
        builder.with_no_client_auth().with_single_cert(chain, PrivateKeyDer::from_pem_slice(key.as_bytes())?)?;
    config.alpn_protocols = vec![b"http/1.1".to_vec()];
    Ok(config)
}

struct Fixed {
    bodies: Bodies,
    reply: Vec<u8>,
    uid_at: usize,
}

pub async fn serve() -> Result<()> {
    let reply = var("REPLY")?.into_bytes();
    let fixed =
        Fixed { bodies: Bodies::default(), uid_at: uid_position(&reply).context("the reply has no UID")?, reply };
    let router = Router::new().route("/mutate", post(answer)).with_state(Arc::new(fixed));
    let (listener, tls) =
        (tokio::net::TcpListener::bind(var("ADDRESS")?).await?, tls(&var("CERTIFICATE")?, &var("KEY")?)?);
    Ok(tokio::spawn(crate::server::run(listener, Some(tls), router, Default::default(), Default::default(), || 1024))
        .await?)
}

async fn answer(State(fixed): State<Arc<Fixed>>, body: Body) -> Result<Response, Refusal> {
    let body = fixed.bodies.read(body).await?;
    let at = uid_position(&body.bytes).filter(|_| body.bytes.len() <= SMALL_BODY);
    let at = at.ok_or_else(|| (StatusCode::BAD_REQUEST, "that is not the benchmark's review".into()))?;
    let mut reply = fixed.reply.clone();
    reply[fixed.uid_at..][..UID_LENGTH].copy_from_slice(&body.bytes[at..][..UID_LENGTH]);
    let mut response = Response::new(reply.into());
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    Ok(response)
}
