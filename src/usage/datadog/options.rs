//! The flags that say how to reach Datadog.

use std::path::PathBuf;

use reqwest::Url;

use super::query::Tag;
use crate::usage::exchange::keeps_secrets;

#[derive(Clone, clap::Args)]
#[group(id = "datadog")]
#[command(next_help_heading = "Datadog")]
pub struct Connection {
    /// Read history from this Datadog site, such as datadoghq.com or datadoghq.eu, or from a proxy's URL
    #[arg(long, value_name = "SITE", value_parser = site)]
    #[arg(requires_all = ["datadog_api_key_file", "datadog_app_key_file"])]
    pub(super) datadog_site: Option<Url>,
    /// A file with an API key. It is read for each query, so it may rotate
    #[arg(long, value_name = "FILE", requires = "datadog_site")]
    pub(super) datadog_api_key_file: Option<PathBuf>,
    /// A file with an application key that has the scope timeseries_query
    #[arg(long, value_name = "FILE", requires = "datadog_site")]
    pub(super) datadog_app_key_file: Option<PathBuf>,
    /// A tag that all usage must have, such as kube_cluster_name:prod. It may be repeated
    #[arg(long, value_name = "KEY:VALUE", requires = "datadog_site")]
    pub(super) datadog_tag: Vec<Tag>,
    /// The most queries in a second
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = clap::value_parser!(u32).range(1..=1000))]
    pub(super) datadog_rate: u32,
}

impl Connection {
    /// Whether every context would get the same usage from it.
    pub fn is_one_for_all_contexts(&self) -> bool {
        self.datadog_site.is_some() && !self.datadog_tag.iter().any(Tag::names_context)
    }

    pub fn in_context(&self, name: &str) -> Self {
        let mut named = self.clone();
        named.datadog_tag.iter_mut().for_each(|tag| tag.name_context(name));
        named
    }
}

fn site(text: &str) -> Result<Url, &'static str> {
    // People know their site from the address of its pages.
    let host = text.trim_start_matches("app.").trim_start_matches("api.");
    let address = if text.contains("://") { text.into() } else { format!("https://api.{host}") };
    let url = Url::parse(&address).ok().filter(|url| keeps_secrets(url) && !text.is_empty());
    url.ok_or("write a site such as datadoghq.com or us5.datadoghq.com, or an https URL")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_site_leads_to_its_api_and_keys_never_travel_in_the_clear() {
        assert_eq!(site("us5.datadoghq.com").unwrap().as_str(), "https://api.us5.datadoghq.com/");
        assert_eq!(site("app.datadoghq.eu").unwrap().as_str(), "https://api.datadoghq.eu/");
        assert!(site("http://proxy.example.com").is_err() && site("").is_err());
    }
}
