//! The flags that say how to reach Prometheus, or anything that speaks its API.

use std::path::PathBuf;

use http::{HeaderName, HeaderValue};
use reqwest::Url;

use super::query::Matcher;

#[derive(Clone, clap::Args)]
#[group(id = "prometheus")]
#[command(next_help_heading = "Prometheus")]
pub struct Connection {
    /// Read usage from this Prometheus, Thanos, Mimir or VictoriaMetrics. Include any path prefix
    #[arg(long, value_name = "URL", value_parser = url)]
    pub(super) prometheus_url: Option<Url>,
    /// A file with a bearer token. It is read for each query, so it may rotate
    #[arg(long, value_name = "FILE", requires = "prometheus_url", conflicts_with = "prometheus_user")]
    pub(super) prometheus_token_file: Option<PathBuf>,
    /// The user for basic auth
    #[arg(long, value_name = "NAME", requires_all = ["prometheus_url", "prometheus_password_file"])]
    pub(super) prometheus_user: Option<String>,
    /// A file with that user's password
    #[arg(long, value_name = "FILE", requires = "prometheus_user")]
    pub(super) prometheus_password_file: Option<PathBuf>,
    /// A header for every query, such as 'X-Scope-OrgID: team'. It may be repeated
    #[arg(long, value_name = "NAME: VALUE", requires = "prometheus_url", value_parser = header)]
    pub(super) prometheus_header: Vec<(HeaderName, HeaderValue)>,
    /// The certificates to trust, in PEM, instead of the system's
    #[arg(long, value_name = "FILE", requires = "prometheus_url")]
    pub(super) prometheus_ca_file: Option<PathBuf>,
    /// A label matcher for every usage query, such as cluster=prod. It may be repeated
    #[arg(long, value_name = "MATCHER", requires = "prometheus_url")]
    pub(super) prometheus_matcher: Vec<Matcher>,
    /// The most queries in a second
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..=1000))]
    pub(super) prometheus_rate: u32,
}

impl Connection {
    pub fn has_headers(&self) -> bool {
        !self.prometheus_header.is_empty()
    }
}

fn url(text: &str) -> Result<Url, &'static str> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or("write it like http://prometheus.monitoring:9090 or https://mimir.example.com/prometheus")
}

fn header(text: &str) -> Result<(HeaderName, HeaderValue), &'static str> {
    let parsed = text.split_once(':').and_then(|(name, value)| name.trim().parse().ok().zip(value.trim().parse().ok()));
    parsed.ok_or("write it like 'X-Scope-OrgID: team'")
}
