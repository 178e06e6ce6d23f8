//! A client for the Prometheus HTTP API, reached directly or through the API server's Service proxy. Its queries are
//! spaced out in time, and each reply is bounded in time and size.

use std::collections::HashMap;
use std::path::Path;
use std::time::Duration;

use anyhow::anyhow;
use http::StatusCode;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use parking_lot::Mutex;
use reqwest::{RequestBuilder, Url};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_json::value::RawValue;
use tokio::time::Instant;

use super::query::Matcher;
use super::{Connection, Service};
use crate::base::schedule::{Span, Time};
use crate::k8s::{ApiServer, describe, escape};
use crate::model::json::items;
use crate::tls;
use crate::usage::history::Error;

const CONNECT_DEADLINE: Duration = Duration::from_secs(10);
const DEADLINE: Duration = Duration::from_secs(30);
const LARGEST_REPLY: usize = 16 << 20;
const LONGEST_QUOTE: usize = 300;

pub struct Prometheus {
    route: Route,
    connection: Connection,
    next_turn: Mutex<Instant>,
}

enum Route {
    /// With POSTs, whose length no proxy limits.
    Direct(reqwest::Client, Url),
    /// With GETs, which the API server lets through for an account that may only read.
    Proxied(ApiServer, Service),
}

#[derive(Debug, Deserialize)]
pub struct Series {
    pub metric: HashMap<String, String>,
    /// Unix times and values. An instant query has none.
    #[serde(default)]
    pub values: Vec<(f64, Number)>,
}

impl Series {
    /// Empty if it has no such label, as in PromQL.
    pub fn label(&self, name: &str) -> &str {
        self.metric.get(name).map_or("", String::as_str)
    }
}

/// Prometheus writes numbers as strings. One that is no number is NaN.
#[derive(Clone, Copy, Debug)]
pub struct Number(pub f64);

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Reply<'a> {
    status: String,
    /// The API server, as a proxy, calls it a message.
    #[serde(alias = "message")]
    error: Option<String>,
    warnings: Option<Vec<String>>,
    /// VictoriaMetrics says it this way.
    is_partial: bool,
    #[serde(borrow)]
    data: Option<&'a RawValue>,
}

#[derive(Deserialize)]
pub(super) struct Data {
    pub result: Vec<Series>,
}

impl Prometheus {
    /// Nothing, without `--prometheus-url`. Files that cannot be read are an error now, and not at the first query.
    pub fn connect(connection: &Connection) -> anyhow::Result<Option<Self>> {
        let Some(url) = connection.prometheus_url.clone() else { return Ok(None) };
        let builder = tls::client_for(&url, connection.prometheus_ca_file.as_deref())?
            .connect_timeout(CONNECT_DEADLINE)
            .timeout(DEADLINE)
            .default_headers(connection.prometheus_header.iter().cloned().collect());
        let client = builder.build().map_err(|error| {
            anyhow!("cannot set up TLS for Prometheus ({}); pass --prometheus-ca-file", describe(&error))
        })?;
        drop(authorize(client.post(url.clone()), connection)?);
        Ok(Some(Self::by(Route::Direct(client, url), connection)))
    }

    /// Reaches a Service through the API server.
    pub fn inside(api_server: &ApiServer, service: &Service, connection: &Connection) -> Self {
        Self::by(Route::Proxied(api_server.clone(), service.clone()), connection)
    }

    fn by(route: Route, connection: &Connection) -> Self {
        Self { route, connection: connection.clone(), next_turn: Mutex::new(Instant::now()) }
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

    /// The values of an instant query, in no order.
    pub async fn instant(&self, query: &str) -> Result<Vec<f64>, String> {
        let data: Value = self.ask("query", &[("query", query)]).await.map_err(|error| error.to_string())?;
        let points: Vec<&Value> = if data["resultType"] == "scalar" {
            vec![&data["result"]]
        } else {
            items(&data["result"]).map(|series| &series["value"]).collect()
        };
        Ok(points.into_iter().filter_map(|point| point[1].as_str()?.parse().ok()).collect())
    }

    pub(super) async fn series_at(&self, query: &str, at: Time) -> Result<Vec<Series>, Error> {
        Ok(self.ask::<Data>("query", &[("query", query), ("time", &at.0.to_string())]).await?.result)
    }

    pub(super) async fn range(&self, query: &str, first: Time, last: Time, step: Span) -> Result<Vec<Series>, Error> {
        let [start, end, step] = [first.0, last.0, step.0].map(|seconds| seconds.to_string());
        let form = [("query", query), ("start", &start), ("end", &end), ("step", &step)];
        Ok(self.ask::<Data>("query_range", &form).await?.result)
    }

    fn take_turn(&self) -> Instant {
        let mut next_turn = self.next_turn.lock();
        let turn = Instant::now().max(*next_turn);
        *next_turn = turn + Duration::from_secs(1) / self.connection.prometheus_rate;
        turn
    }

    async fn ask<T: DeserializeOwned>(&self, endpoint: &str, form: &[(&str, &str)]) -> Result<T, Error> {
        tokio::time::sleep_until(self.take_turn()).await;
        let (status, body) = match &self.route {
            Route::Direct(client, url) => {
                let mut full = url.clone();
                full.set_path(&format!("{}/api/v1/{endpoint}", url.path().trim_end_matches('/')));
                post(authorize(client.post(full), &self.connection)?.form(form)).await?
            }
            Route::Proxied(api_server, service) => {
                let pairs: Vec<String> = form.iter().map(|(key, value)| format!("{key}={}", escape(value))).collect();
                let uri = format!("{}/api/v1/{endpoint}?{}", service.proxy_path(), pairs.join("&"));
                let reply = tokio::time::timeout(DEADLINE, get(api_server, &uri, &self.connection)).await;
                reply
                    .map_err(|_| Error::TooMuch(format!("Prometheus gave no answer in {} s", DEADLINE.as_secs())))??
            }
        };
        // The webhook shares these threads.
        tokio::task::block_in_place(|| data_of(status, &body))
    }
}

fn authorize(request: RequestBuilder, connection: &Connection) -> Result<RequestBuilder, Error> {
    let basic = connection.prometheus_user.as_ref().zip(connection.prometheus_password_file.as_ref());
    Ok(match (&connection.prometheus_token_file, basic) {
        (Some(token), _) => request.bearer_auth(read(token)?.trim()),
        (_, Some((user, password))) => request.basic_auth(user, Some(read(password)?.trim_end_matches(['\r', '\n']))),
        _ => request,
    })
}

async fn post(request: RequestBuilder) -> Result<(StatusCode, Vec<u8>), Error> {
    let failed = |error: reqwest::Error| {
        let kind = if error.is_timeout() && !error.is_connect() { Error::TooMuch } else { Error::Failed };
        kind(format!("Prometheus cannot be reached: {}", describe(&error.without_url())))
    };
    let mut response = request.send().await.map_err(failed)?;
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(failed)? {
        if body.len() + chunk.len() > LARGEST_REPLY {
            return Err(too_large());
        }
        body.extend_from_slice(&chunk);
    }
    Ok((response.status(), body))
}

async fn get(api_server: &ApiServer, uri: &str, connection: &Connection) -> Result<(StatusCode, Vec<u8>), Error> {
    let failed = |error: &(dyn std::error::Error + 'static)| {
        Error::Failed(format!("Prometheus cannot be reached: {}", describe(error)))
    };
    let headers = connection.prometheus_header.iter().cloned().collect();
    // The caller's own deadline comes first.
    let response = api_server.get_response(uri, &headers, 2 * DEADLINE).await.map_err(|error| failed(&error))?;
    let status = response.status();
    match Limited::new(response.into_body(), LARGEST_REPLY).collect().await {
        Ok(body) => match Vec::from(body.to_bytes()) {
            body if status == 403 && String::from_utf8_lossy(&body).contains("services/proxy") => {
                Err(Error::Failed("you need permission to get services/proxy in its namespace".into()))
            }
            body => Ok((status, body)),
        },
        Err(error) if error.is::<LengthLimitError>() => Err(too_large()),
        Err(error) => Err(failed(&*error)),
    }
}

fn too_large() -> Error {
    Error::TooMuch(format!("Prometheus answered with more than {} MiB", LARGEST_REPLY >> 20))
}

fn read(path: &Path) -> Result<String, Error> {
    std::fs::read_to_string(path).map_err(|error| Error::Failed(format!("cannot read {}: {error}", path.display())))
}

/// A partial result may lack the very peak that matters, so it counts as a failure.
pub(super) fn data_of<T: DeserializeOwned>(status: StatusCode, body: &[u8]) -> Result<T, Error> {
    let reply: Reply<'_> = serde_json::from_slice(body).unwrap_or_default();
    let quote = |text: &str| text.chars().take(LONGEST_QUOTE).collect::<String>();
    if reply.status != "success" {
        let cause = reply.error.as_deref().unwrap_or(match status.as_u16() {
            401 | 403 => "check the credentials",
            _ => "that is not a query result; check the URL and its path prefix",
        });
        // 422 is a query over one of the server's limits.
        let kind = if status == 422 || cause.contains("timed out") { Error::TooMuch } else { Error::Failed };
        return Err(kind(format!("Prometheus answered {status}: {}", quote(cause))));
    }
    let partial = |cause: &str| Error::Failed(format!("Prometheus gave a partial result: {}", quote(cause)));
    if let Some(warning) = reply.warnings.iter().flatten().find(|text| !text.starts_with("PromQL ")) {
        return Err(partial(warning));
    }
    if reply.is_partial {
        return Err(partial("some of its storage did not answer"));
    }
    serde_json::from_str(reply.data.map_or("", RawValue::get)).map_err(|error| {
        Error::Failed(format!("the result from Prometheus cannot be read: {}", quote(&error.to_string())))
    })
}

impl<'de> Deserialize<'de> for Number {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self(<&str>::deserialize(deserializer)?.parse().unwrap_or(f64::NAN)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn outcome(status: u16, body: &str) -> Result<usize, Error> {
        data_of::<Data>(status.try_into().unwrap(), body.as_bytes()).map(|data| data.result.len())
    }

    #[test]
    fn only_a_whole_result_is_a_result() {
        let success = |more: &str| format!(r#"{{"status": "success", "data": {{"result": []}}{more}}}"#);
        assert_eq!(outcome(200, &success(r#", "warnings": ["PromQL info: not a counter"]"#)).unwrap(), 0);
        for (status, body, expected) in [
            (200, success(r#", "warnings": ["store down"]"#).as_str(), "partial result: store down"),
            (200, &success(r#", "isPartial": true"#), "partial result"),
            (200, r#"{"status": "success"}"#, "cannot be read"),
            (200, "<html>", "path prefix"),
            (401, "Unauthorized", "credentials"),
        ] {
            assert!(matches!(outcome(status, body), Err(Error::Failed(cause)) if cause.contains(expected)), "{body}");
        }
    }
}
