//! The flags that say how to reach Prometheus, or anything that speaks its API.

use std::path::PathBuf;

use anyhow::Context;
use http::{HeaderName, HeaderValue};
use reqwest::Url;

use super::labels::LabelNames;
use super::query::Matcher;
use super::sign_in::{AwsService, Cloud, CredentialSource};
use crate::k8s::escape;
use crate::usage::context_name::{PLACEHOLDER, PLACEHOLDER_IN_PATH};

#[derive(Clone, clap::Args)]
#[group(id = "prometheus")]
#[command(next_help_heading = "Prometheus")]
pub struct Connection {
    /// Read usage from this Prometheus, Thanos, Mimir or VictoriaMetrics. Include any path prefix
    #[arg(long, value_name = "URL", value_parser = url)]
    pub(super) prometheus_url: Option<Url>,
    /// Sign in to this cloud's managed Prometheus
    #[arg(long, value_name = "CLOUD", requires = "prometheus_url")]
    #[arg(conflicts_with_all = ["prometheus_token_file", "prometheus_user"])]
    pub(super) prometheus_auth: Option<Cloud>,
    /// Sign in as the pod's service account, or with the keys in the cloud's usual environment variables. No other
    /// source is tried [default: workload-identity]
    #[arg(long, value_name = "SOURCE", requires = "prometheus_auth")]
    pub(super) prometheus_credentials: Option<CredentialSource>,
    /// The region to sign for [default: the one in the URL]
    #[arg(long, value_name = "REGION", requires = "prometheus_auth", value_parser = region)]
    pub(super) prometheus_aws_region: Option<String>,
    /// The service to sign for, where monitoring is CloudWatch [default: the one in the URL, or aps]
    #[arg(long, value_name = "SERVICE", requires = "prometheus_auth")]
    pub(super) prometheus_aws_service: Option<AwsService>,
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
    /// A header whose value is a secret, and the file that holds it. It may be repeated
    #[arg(long, value_name = "NAME: FILE", requires = "prometheus_url", value_parser = header_file)]
    pub(super) prometheus_header_file: Vec<(HeaderName, PathBuf)>,
    /// The certificates to trust, in PEM, instead of the system's
    #[arg(long, value_name = "FILE", requires = "prometheus_url")]
    pub(super) prometheus_ca_file: Option<PathBuf>,
    /// A label matcher for every usage query, such as cluster=prod. It may be repeated
    #[arg(long, value_name = "MATCHER", requires = "prometheus_url")]
    pub(super) prometheus_matcher: Vec<Matcher>,
    /// What the usage series call their labels: opentelemetry, cloudwatch, or pairs such as pod=pod_name
    #[arg(long, value_name = "NAMES", default_value = "", hide_default_value = true)]
    pub(super) prometheus_labels: LabelNames,
    /// The most queries in a second
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..=1000))]
    pub(super) prometheus_rate: u32,
}

impl Connection {
    pub fn has_headers(&self) -> bool {
        !self.prometheus_header.is_empty() || !self.prometheus_header_file.is_empty()
    }

    /// Whether every context would get the same usage from it.
    pub fn is_one_for_all_contexts(&self) -> bool {
        self.prometheus_url.as_ref().is_some_and(|url| !url.path().contains(PLACEHOLDER_IN_PATH))
            && !self.prometheus_matcher.iter().any(Matcher::names_context)
            && !self.prometheus_header.iter().any(|(_, value)| with_placeholder(value).is_some())
    }

    pub fn in_context(&self, name: &str) -> anyhow::Result<Self> {
        let mut named = self.clone();
        if let Some(url) = &mut named.prometheus_url {
            url.set_path(&url.path().replace(PLACEHOLDER_IN_PATH, &escape(name)));
        }
        named.prometheus_matcher.iter_mut().for_each(|matcher| matcher.name_context(name));
        for (header, value) in &mut named.prometheus_header {
            if let Some(text) = with_placeholder(value) {
                let filled = HeaderValue::try_from(text.replace(PLACEHOLDER, name));
                *value = filled.with_context(|| format!("the context's name is not fit for the header {header}"))?;
                value.set_sensitive(true);
            }
        }
        Ok(named)
    }
}

fn with_placeholder(value: &HeaderValue) -> Option<&str> {
    value.to_str().ok().filter(|text| text.contains(PLACEHOLDER))
}

fn url(text: &str) -> Result<Url, &'static str> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or("write it like http://prometheus.monitoring:9090 or https://mimir.example.com/prometheus")
}

fn header(text: &str) -> Result<(HeaderName, HeaderValue), &'static str> {
    let parsed = text.split_once(':').and_then(|(name, value)| name.trim().parse().ok().zip(value.trim().parse().ok()));
    let (name, mut value): (HeaderName, HeaderValue) = parsed.ok_or("write it like 'X-Scope-OrgID: team'")?;
    // It may be a key.
    value.set_sensitive(true);
    Ok((name, value))
}

fn header_file(text: &str) -> Result<(HeaderName, PathBuf), &'static str> {
    let parsed = text.split_once(':').and_then(|(name, path)| Some((name.trim().parse().ok()?, path.trim().into())));
    parsed.ok_or("write it like 'X-Api-Key: /etc/podfit/key'")
}

/// It becomes part of a host's name.
fn region(text: &str) -> Result<String, &'static str> {
    let is_region = !text.is_empty() && text.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-');
    is_region.then(|| text.into()).ok_or("write it like eu-west-1")
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[derive(Parser)]
    struct Flags {
        #[command(flatten)]
        connection: Connection,
    }

    fn parse(url: &str, more: &[&str]) -> Connection {
        Flags::parse_from([&["podfit", "--prometheus-url", url], more].concat()).connection
    }

    #[test]
    fn a_contexts_name_stays_text_wherever_it_goes() {
        let name = "arn:eks/a.b";
        let in_path = parse("http://store/{context}/prometheus", &[]);
        let in_header = parse("http://store", &["--prometheus-header", "X-Scope-OrgID: {context}"]);
        let in_matchers =
            parse("http://store", &["--prometheus-matcher=a={context}", "--prometheus-matcher=b=~{context}-.+"]);
        assert!([&in_path, &in_header, &in_matchers].iter().all(|flags| !flags.is_one_for_all_contexts()));
        assert!(parse("http://store", &["--prometheus-matcher=cluster=prod"]).is_one_for_all_contexts());

        let url = in_path.in_context(name).unwrap().prometheus_url.unwrap();
        assert_eq!(url.path_segments().unwrap().count(), 2);
        assert_eq!(percent_encoding::percent_decode_str(url.path()).decode_utf8_lossy(), "/arn:eks/a.b/prometheus");
        assert_eq!(in_header.in_context(name).unwrap().prometheus_header[0].1, name);
        assert!(in_header.in_context("two\nlines").is_err());
        let matchers = in_matchers.in_context(name).unwrap().prometheus_matcher;
        let written: Vec<String> = matchers.iter().map(Matcher::to_string).collect();
        assert_eq!(written, [r#"a="arn:eks/a.b""#, r#"b=~"arn\\:eks\\/a\\.b-.+""#]);
    }
}
