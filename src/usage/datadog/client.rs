//! A client for Datadog's `/api/v1/query`. The newer endpoint does not say at which interval it has answered, and podfit
//! has to notice a reply that is coarser than it asked for.

use std::path::PathBuf;

use anyhow::{anyhow, ensure};
use reqwest::{Client, Request, Url};
use serde::Deserialize;

use super::Connection;
use super::query::Tag;
use crate::base::schedule::Time;
use crate::k8s::describe;
use crate::tls;
use crate::usage::context_name::PLACEHOLDER;
use crate::usage::exchange::{self, Answer, CONNECT_DEADLINE, DEADLINE, secret_header};
use crate::usage::history::Error;
use crate::usage::turns::Turns;

const NAME: &str = "Datadog";
/// One part in so many of the organization's rate limit is left to its other users, such as autoscalers.
const SPARED_PART: u64 = 4;

pub struct Datadog {
    client: Client,
    url: Url,
    /// By the header that each goes into.
    key_files: [(&'static str, PathBuf); 2],
    pub(super) tags: Vec<Tag>,
    turns: Turns,
}

#[derive(Deserialize)]
pub struct Series {
    pub query_index: usize,
    /// In seconds, although the specification says milliseconds.
    pub interval: i64,
    #[serde(default)]
    pub tag_set: Vec<String>,
    /// The start of each interval in milliseconds, and its value.
    #[serde(default)]
    pub pointlist: Vec<(f64, Option<f64>)>,
}

impl Series {
    /// `None` if the points were sent without that tag.
    pub fn tag(&self, key: &str) -> Option<&str> {
        self.tag_set.iter().find_map(|tag| tag.strip_prefix(key)?.strip_prefix(':')).filter(|value| *value != "N/A")
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Reply {
    status: String,
    error: Option<String>,
    errors: Vec<String>,
    series: Vec<Series>,
}

impl Datadog {
    /// Nothing, without `--datadog-site`. Files that cannot be read are an error now, and not at the first query.
    pub fn connect(connection: &Connection) -> anyhow::Result<Option<Self>> {
        let (Some(mut url), Some(api_key), Some(app_key)) = (
            connection.datadog_site.clone(),
            connection.datadog_api_key_file.clone(),
            connection.datadog_app_key_file.clone(),
        ) else {
            return Ok(None);
        };
        ensure!(!connection.datadog_tag.iter().any(Tag::names_context), "this command does not fill in {PLACEHOLDER}");
        url.set_path(&format!("{}/api/v1/query", url.path().trim_end_matches('/')));
        let client = tls::client_for(&url, None)?.connect_timeout(CONNECT_DEADLINE).timeout(DEADLINE).build();
        let datadog = Self {
            client: client.map_err(|error| anyhow!("cannot set up TLS for Datadog: {}", describe(&error)))?,
            url,
            key_files: [("dd-api-key", api_key), ("dd-application-key", app_key)],
            tags: connection.datadog_tag.clone(),
            turns: Turns::new(NAME, "--datadog-rate", connection.datadog_rate),
        };
        datadog.request(datadog.url.clone())?;
        Ok(Some(datadog))
    }

    pub fn name(&self) -> String {
        self.url.origin().ascii_serialization()
    }

    pub(super) async fn series(&self, query: &str, from: Time, to: Time) -> Result<Vec<Series>, Error> {
        let mut url = self.url.clone();
        url.query_pairs_mut().extend_pairs([
            ("query", query),
            ("from", &from.0.to_string()),
            ("to", &to.0.to_string()),
        ]);
        let answer = self.turns.take(|| async { exchange::send(NAME, &self.client, self.request(url.clone())?).await });
        let answer = answer.await?;
        if let Some(seconds) = pause_for_others(&answer) {
            self.turns.pause(seconds);
        }
        // The webhook shares these threads.
        tokio::task::block_in_place(|| series_of(&answer))
    }

    fn request(&self, url: Url) -> Result<Request, Error> {
        let mut request = Request::new(http::Method::GET, url);
        for (header, path) in &self.key_files {
            request.headers_mut().insert(*header, secret_header(path)?);
        }
        Ok(request)
    }
}

/// The seconds until the rate limit's next period, if podfit should send nothing more in this one.
fn pause_for_others(answer: &Answer) -> Option<u64> {
    let [limit, remaining, reset] =
        ["limit", "remaining", "reset"].map(|name| answer.number_in_header(&format!("x-ratelimit-{name}")));
    if remaining? <= limit? / SPARED_PART { reset } else { None }
}

fn series_of(answer: &Answer) -> Result<Vec<Series>, Error> {
    let reply = match serde_json::from_slice::<Reply>(&answer.body) {
        Ok(reply) if answer.status.is_success() && reply.status == "ok" => return Ok(reply.series),
        reply => reply.unwrap_or_default(),
    };
    let message = reply.error.as_ref().or(reply.errors.first()).map(|message| answer.quote(message));
    let cause = match answer.status.as_u16() {
        401 => "it does not accept the keys; check both, and that --datadog-site is their site".into(),
        // The specification has this one status for a wrong key and for a missing permission.
        403 => format!(
            "the keys must be of this --datadog-site, and the application key needs the permission timeseries_query ({})",
            message.as_deref().unwrap_or("it gave no reason")
        ),
        _ => message.unwrap_or_else(|| "that is not a query result; check --datadog-site".into()),
    };
    let is_too_much = matches!(answer.status.as_u16(), 408 | 504) || cause.contains("timed out");
    let kind = if is_too_much { Error::TooMuch } else { Error::Failed };
    Err(kind(format!("Datadog answered {}: {cause}", answer.status)))
}
