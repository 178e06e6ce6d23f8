//! Loopback HTTP and HTTPS servers, for the parts of a cluster that the tests play themselves.

use std::sync::Arc;

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::extract::Request;
use axum::response::Response;
use http::Method;
use http::request::Parts;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use rustls::ServerConfig;
use rustls::pki_types::PrivateKeyDer;
use serde_json::Value;
use tokio::net::TcpListener;
use tokio::task::{JoinHandle, JoinSet};
use tokio_rustls::TlsAcceptor;

use super::api::{RUNTIME, Reply};

/// A request, read whole.
pub struct Call {
    pub head: Parts,
    pub body: Vec<u8>,
}

impl Call {
    pub fn path(&self) -> &str {
        self.head.uri.path()
    }

    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap()
    }

    pub fn is_dry_run(&self) -> bool {
        self.head.uri.query().is_some_and(|query| query.contains("dryRun=All"))
    }

    /// The namespace in which it would change something other than an Event.
    pub fn writes_in(&self) -> Option<&str> {
        let mut path = self.path().split_once("/namespaces/")?.1.split('/');
        let (namespace, resource) = (path.next()?, path.next()?);
        let writes = self.head.method != Method::GET && !self.is_dry_run() && resource != "events";
        writes.then_some(namespace)
    }
}

/// Answers with a handler that may block.
pub async fn answer(request: Request, handler: impl FnOnce(Call) -> Reply + Send + 'static) -> Response {
    let (head, body) = request.into_parts();
    let reply = match to_bytes(body, usize::MAX).await {
        Ok(body) => {
            let call = Call { head, body: body.into() };
            tokio::task::spawn_blocking(|| handler(call)).await.unwrap()
        }
        Err(error) => Reply::status(400, "BadRequest", &error.to_string()),
    };
    json_response(reply.code, reply.body.into())
}

pub fn json_response(code: u16, body: Body) -> Response {
    let response = Response::builder().status(code);
    response.header("content-type", "application/json").body(body).unwrap()
}

/// Stops, with all of its connections, when dropped.
pub struct Server {
    pub port: u16,
    task: JoinHandle<()>,
}

impl Server {
    pub fn plain(router: Router) -> Self {
        Self::start(router, None)
    }

    /// Also returns its self-signed certificate, in PEM.
    pub fn tls(handler: impl Fn(Call) -> Reply + Send + Sync + 'static) -> (Self, String) {
        let handler = Arc::new(handler);
        Self::tls_with(Router::new().fallback(|request| answer(request, move |call| handler(call))))
    }

    pub fn tls_with(router: Router) -> (Self, String) {
        let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        let key = PrivateKeyDer::Pkcs8(identity.signing_key.serialize_der().into());
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![identity.cert.der().clone()], key)
            .unwrap();
        (Self::start(router, Some(Arc::new(config).into())), identity.cert.pem())
    }

    fn start(router: Router, tls: Option<TlsAcceptor>) -> Self {
        let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let port = listener.local_addr().unwrap().port();
        let task = RUNTIME.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                let (service, tls) = (TowerToHyperService::new(router.clone()), tls.clone());
                connections.spawn(async move {
                    stream.set_nodelay(true)?;
                    let http = http1::Builder::new();
                    match tls {
                        Some(tls) => {
                            let stream = TokioIo::new(tls.accept(stream).await?);
                            http.serve_connection(stream, service).await?;
                        }
                        None => http.serve_connection(TokioIo::new(stream), service).await?,
                    }
                    anyhow::Ok(())
                });
            }
        });
        Self { port, task }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.task.abort();
    }
}
