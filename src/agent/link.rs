//! The agent's connection to the server.
//!
//! The MutatingWebhookConfiguration says where the server is and which CAs to trust, through every rotation. So the
//! agent needs no Secret, and since it asks the Service for its address, no DNS either.

use std::cell::{Cell, RefCell};
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, bail};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use reqwest::{Certificate, Client, ClientBuilder, RequestBuilder, StatusCode, Url};
use serde_json::Value;

use crate::api::agent::{LARGEST_MESSAGE, PATH, Reply, Report, Versions};
use crate::k8s::path;

const ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
/// An alarm is worth little after this, and another replica may answer.
const CONNECT_DEADLINE: Duration = Duration::from_secs(1);
const DEADLINE: Duration = Duration::from_secs(5);
/// A CA that has been retired is trusted for at most this much longer.
const TRUST_LASTS: Duration = Duration::from_secs(3600);
/// However often the server fails, the API server is asked about it no more often than this.
const LEAST_GAP: Duration = Duration::from_secs(5);

pub struct Link {
    token_file: PathBuf,
    server: RefCell<Option<Server>>,
    /// The version to write reports in: the highest that the latest reply shared.
    version: Cell<u32>,
}

#[derive(Clone)]
struct Server {
    client: Client,
    url: Url,
    found: Instant,
}

impl Link {
    pub fn new(token_file: PathBuf) -> Self {
        Self { token_file, server: RefCell::new(None), version: Cell::new(Versions::OWN.max) }
    }

    pub fn report(&self) -> Report {
        Report::new(self.version.get())
    }

    /// Finds the server afresh if that is due. It is kept out of [`Self::send`], so that no alarm waits for it.
    pub async fn refresh(&self) {
        if self.server.borrow().as_ref().is_some_and(|server| server.found.elapsed() > TRUST_LASTS) {
            self.find().await.ok();
        }
    }

    pub async fn send(&self, report: &Report) -> anyhow::Result<Reply> {
        let known = self.server.borrow().clone();
        let server = match known {
            Some(server) => server,
            None => self.find().await?,
        };
        let (status, body) = match self.post(&server, report).await {
            // The server may have a new CA, or a new address.
            Err(error) if server.found.elapsed() > LEAST_GAP => {
                self.server.replace(Some(Server { found: Instant::now(), ..server }));
                self.post(&self.find().await.map_err(|_| error)?, report).await?
            }
            answer => answer?,
        };
        let reply: Reply = serde_json::from_slice(&body).with_context(|| format!("the server answered {status}"))?;
        self.version.set(Versions::shared(Versions::OWN, reply.speaks).map_err(|why| anyhow!(why))?);
        match reply.error {
            Some(error) => bail!("the server answered {status}: {error}"),
            None => Ok(reply),
        }
    }

    async fn post(&self, server: &Server, report: &Report) -> anyhow::Result<(StatusCode, Vec<u8>)> {
        let request = server.client.post(server.url.clone()).bearer_auth(read(&self.token_file)?.trim());
        exchange(request.header("content-type", "application/json").body(serde_json::to_vec(report)?)).await
    }

    async fn find(&self) -> anyhow::Result<Server> {
        let api = ApiServer::connect()?;
        let configuration = api
            .get(&path("admissionregistration.k8s.io/v1", None, &["mutatingwebhookconfigurations", "podfit"]))
            .await?;
        let webhook = &configuration["webhooks"][0]["clientConfig"];
        let authorities = webhook["caBundle"].as_str().and_then(|bundle| STANDARD.decode(bundle).ok());
        let mut builder = client(&authorities.context("the server has not published its CA yet")?)?;
        let service = &webhook["service"];
        let mut url = match (service["name"].as_str(), service["namespace"].as_str()) {
            (Some(name), Some(namespace)) => {
                let host = format!("{name}.{namespace}.svc");
                let found = api.get(&path("v1", Some(namespace), &["services", name])).await?;
                let address = found["spec"]["clusterIP"].as_str().and_then(|address| address.parse::<IpAddr>().ok());
                builder = builder.resolve(&host, SocketAddr::new(address.context("the Service has no address")?, 0));
                Url::parse(&format!("https://{host}:{}", service["port"].as_u64().unwrap_or(443)))?
            }
            _ => Url::parse(webhook["url"].as_str().context("the webhook has no address")?)?,
        };
        url.set_path(PATH);
        let server = Server { client: builder.build()?, url, found: Instant::now() };
        self.server.replace(Some(server.clone()));
        Ok(server)
    }
}

/// The agent makes two kinds of call, for which kube's client would add a good part to its memory.
struct ApiServer {
    client: Client,
    origin: String,
}

impl ApiServer {
    fn connect() -> anyhow::Result<Self> {
        let variable = |name| std::env::var(name).with_context(|| format!("{name} is not set; run the agent in a pod"));
        let (host, port) = (variable("KUBERNETES_SERVICE_HOST")?, variable("KUBERNETES_SERVICE_PORT")?);
        let host = if host.contains(':') { format!("[{host}]") } else { host };
        let client = client(read(&Path::new(ACCOUNT).join("ca.crt"))?.as_bytes())?.build()?;
        Ok(Self { client, origin: format!("https://{host}:{port}") })
    }

    async fn get(&self, path: &str) -> anyhow::Result<Value> {
        let token = read(&Path::new(ACCOUNT).join("token"))?;
        match exchange(self.client.get(format!("{}{path}", self.origin)).bearer_auth(token.trim())).await? {
            (StatusCode::OK, body) => Ok(serde_json::from_slice(&body)?),
            (status, _) => bail!("the API server answered {status} for {path}"),
        }
    }
}

fn client(authorities: &[u8]) -> anyhow::Result<ClientBuilder> {
    let builder = Client::builder().tls_certs_only(Certificate::from_pem_bundle(authorities)?).https_only(true);
    Ok(builder
        .no_proxy()
        .redirect(reqwest::redirect::Policy::none())
        .pool_max_idle_per_host(1)
        .connect_timeout(CONNECT_DEADLINE)
        .timeout(DEADLINE))
}

async fn exchange(request: RequestBuilder) -> anyhow::Result<(StatusCode, Vec<u8>)> {
    let mut response = request.send().await?;
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        if body.len() + chunk.len() > LARGEST_MESSAGE {
            bail!("the reply is above {} KiB", LARGEST_MESSAGE >> 10);
        }
        body.extend_from_slice(&chunk);
    }
    Ok((response.status(), body))
}

fn read(file: &Path) -> anyhow::Result<String> {
    std::fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))
}
