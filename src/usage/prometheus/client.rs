//! A client for the Prometheus HTTP API, reached directly or through the API server's Service proxy. Its queries are
//! spaced out in time, and each reply is bounded in time and size.

use anyhow::anyhow;
use http::{HeaderMap, StatusCode};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use reqwest::{Client, Request, Url};
use serde_json::Value;

use super::labels::LabelNames;
use super::query::Matcher;
use super::reply::{self, Cut, Series};
use super::sign_in::SignIn;
use super::{Connection, Service};
use crate::base::schedule::{Span, Time};
use crate::k8s::{ApiServer, describe, escape};
use crate::model::json::items;
use crate::tls;
use crate::usage::exchange::{self, Answer, CONNECT_DEADLINE, DEADLINE, LARGEST_REPLY, read_secret};
use crate::usage::history::Error;
use crate::usage::turns::Turns;

const NAME: &str = "Prometheus";

type Form<'a> = [(&'a str, &'a str)];

pub struct Prometheus {
    route: Route,
    sign_in: Option<SignIn>,
    connection: Connection,
    turns: Turns,
}

enum Route {
    /// With POSTs, whose length no proxy limits.
    Direct(Client, Url),
    /// With GETs, which the API server lets through for an account that may only read.
    Proxied(ApiServer, Service),
}

/// The times for which a query is evaluated.
#[derive(Clone, Copy)]
pub(super) enum When {
    At(Time),
    Range { first: Time, last: Time, step: Span },
}

impl Prometheus {
    /// Nothing, without `--prometheus-url`. Files that cannot be read are an error now, and not at the first query.
    pub fn connect(connection: &Connection) -> anyhow::Result<Option<Self>> {
        let Some(url) = connection.prometheus_url.clone() else { return Ok(None) };
        let builder = tls::client_for(&url, connection.prometheus_ca_file.as_deref())?;
        let client = builder.connect_timeout(CONNECT_DEADLINE).timeout(DEADLINE).build().map_err(|error| {
            anyhow!("cannot set up TLS for Prometheus ({}); pass --prometheus-ca-file", describe(&error))
        })?;
        request(&client, url.clone(), &[], connection)?;
        let sign_in = SignIn::new(connection, &url)?;
        Ok(Some(Self { sign_in, ..Self::by(Route::Direct(client, url), connection) }))
    }

    /// Reaches a Service through the API server.
    pub fn inside(api_server: &ApiServer, service: &Service, connection: &Connection) -> Self {
        Self::by(Route::Proxied(api_server.clone(), service.clone()), connection)
    }

    fn by(route: Route, connection: &Connection) -> Self {
        let turns = Turns::new(NAME, "--prometheus-rate", connection.prometheus_rate);
        Self { route, sign_in: None, connection: connection.clone(), turns }
    }

    /// The Service, or the host. A URL may hold a password.
    pub fn name(&self) -> String {
        match &self.route {
            Route::Direct(_, url) => url.origin().ascii_serialization(),
            Route::Proxied(_, service) => service.to_string(),
        }
    }

    pub(super) fn matchers(&self) -> &[Matcher] {
        &self.connection.prometheus_matcher
    }

    pub(super) fn labels(&self) -> &LabelNames {
        &self.connection.prometheus_labels
    }

    /// The values of an instant query, in no order.
    pub async fn instant(&self, query: &str) -> Result<Vec<f64>, String> {
        let answer = self.ask("query", &[("query", query)]).await;
        let data = answer.and_then(|answer| tokio::task::block_in_place(|| reply::data_of(&answer)));
        let data = data.map_err(|error| error.to_string())?;
        let points: Vec<&Value> = if data["resultType"] == "scalar" {
            vec![&data["result"]]
        } else {
            items(&data["result"]).map(|series| &series["value"]).collect()
        };
        Ok(points.into_iter().filter_map(|point| point[1].as_str()?.parse().ok()).collect())
    }

    pub(super) async fn series(&self, query: &str, when: When) -> Result<Result<Vec<Series>, Cut>, Error> {
        let answer = match when {
            When::At(time) => self.ask("query", &[("query", query), ("time", &time.0.to_string())]).await?,
            When::Range { first, last, step } => {
                let [start, end, step] = [first.0, last.0, step.0].map(|seconds| seconds.to_string());
                self.ask("query_range", &[("query", query), ("start", &start), ("end", &end), ("step", &step)]).await?
            }
        };
        // The webhook shares these threads.
        tokio::task::block_in_place(|| reply::series_of(&answer))
    }

    async fn ask(&self, endpoint: &str, form: &Form<'_>) -> Result<Answer, Error> {
        let answer = self.turns.take(|| self.send(endpoint, form)).await?;
        if answer.status != StatusCode::UNAUTHORIZED && answer.status != StatusCode::FORBIDDEN {
            return Ok(answer);
        }
        let cause = if is_credential_refused(&answer) {
            if let Some(sign_in) = &self.sign_in {
                sign_in.forget().await;
            }
            // The reply's own words are left out, since they tend to show the credential.
            "it does not accept the credentials".into()
        } else {
            let need = self.sign_in.as_ref().map_or("credentials with permission to query", SignIn::permission);
            let message = reply::message_of(&answer).map(|message| format!(" ({message})")).unwrap_or_default();
            format!("podfit needs {need}{message}")
        };
        Err(Error::Failed(format!("Prometheus answered {}: {cause}", answer.status)))
    }

    async fn send(&self, endpoint: &str, form: &Form<'_>) -> Result<Answer, Error> {
        match &self.route {
            Route::Direct(client, url) => {
                let mut full = url.clone();
                full.set_path(&format!("{}/api/v1/{endpoint}", url.path().trim_end_matches('/')));
                let mut request = request(client, full, form, &self.connection)?;
                if let Some(sign_in) = &self.sign_in {
                    // Boxed, so that a query without a sign-in does not carry the room for one.
                    Box::pin(sign_in.authorize(&mut request)).await?;
                }
                exchange::send(NAME, client, request).await
            }
            Route::Proxied(api_server, service) => {
                let pairs: Vec<String> = form.iter().map(|(key, value)| format!("{key}={}", escape(value))).collect();
                let uri = format!("{}/api/v1/{endpoint}?{}", service.proxy_path(), pairs.join("&"));
                let reply = tokio::time::timeout(DEADLINE, get(api_server, &uri, headers(&self.connection)?)).await;
                reply.map_err(|_| Error::TooMuch(format!("Prometheus gave no answer in {} s", DEADLINE.as_secs())))?
            }
        }
    }
}

/// As opposed to a known identity that lacks a permission. AWS answers 403 to both, and names the kind of error.
fn is_credential_refused(answer: &Answer) -> bool {
    answer.status == StatusCode::UNAUTHORIZED
        || answer.header("x-amzn-errortype").is_some_and(|kind| !kind.starts_with("AccessDenied"))
}

fn headers(connection: &Connection) -> Result<HeaderMap, Error> {
    let mut headers: HeaderMap = connection.prometheus_header.iter().cloned().collect();
    for (name, path) in &connection.prometheus_header_file {
        headers.append(name, exchange::secret_header(path)?);
    }
    Ok(headers)
}

fn request(client: &Client, url: Url, form: &Form<'_>, connection: &Connection) -> Result<Request, Error> {
    let mut request = client.post(url).form(form);
    if let Some(token) = &connection.prometheus_token_file {
        request = request.bearer_auth(read_secret(token)?.trim());
    }
    if let (Some(user), Some(password)) = (&connection.prometheus_user, &connection.prometheus_password_file) {
        request = request.basic_auth(user, Some(read_secret(password)?.trim_end_matches(['\r', '\n'])));
    }
    let mut request =
        request.build().map_err(|_| Error::Failed("--prometheus-token-file must hold one line of text".into()))?;
    // A flag for a credential wins over a header of the same name.
    let own = std::mem::replace(request.headers_mut(), headers(connection)?);
    request.headers_mut().extend(own);
    Ok(request)
}

async fn get(api_server: &ApiServer, uri: &str, headers: HeaderMap) -> Result<Answer, Error> {
    let failed = |error: &(dyn std::error::Error + 'static)| {
        Error::Failed(format!("Prometheus cannot be reached: {}", describe(error)))
    };
    // The caller's own deadline comes first.
    let response = api_server.get_response(uri, &headers, 2 * DEADLINE).await.map_err(|error| failed(&error))?;
    let (head, body) = response.into_parts();
    let body = match Limited::new(body, LARGEST_REPLY).collect().await {
        Ok(body) => Vec::from(body.to_bytes()),
        Err(error) if error.is::<LengthLimitError>() => return Err(exchange::too_large(NAME)),
        Err(error) => return Err(failed(&*error)),
    };
    if head.status == StatusCode::FORBIDDEN && String::from_utf8_lossy(&body).contains("services/proxy") {
        return Err(Error::Failed("you need permission to get services/proxy in its namespace".into()));
    }
    Ok(Answer { status: head.status, headers: head.headers, body, secrets: exchange::secrets_in(&headers) })
}
