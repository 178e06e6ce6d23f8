//! The flags that say where usage events go.

use std::path::PathBuf;

use crate::base::schedule::Span;

#[derive(Clone, clap::Args)]
#[group(id = "usage_events")]
#[command(next_help_heading = "Usage events")]
pub struct Options {
    // Text, since clap would quote a URL that it refuses, password and all.
    /// Post what each workload has requested and used to this address, as CloudEvents
    #[arg(long, value_name = "URL")]
    pub(super) usage_events_url: Option<String>,
    /// How much time one event covers
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = Span::parse_interval)]
    pub(super) usage_events_interval: Span,
    /// A file with a bearer token. It is read for each request, so it may rotate
    #[arg(long, value_name = "FILE", requires = "usage_events_url")]
    pub(super) usage_events_token_file: Option<PathBuf>,
    /// The certificates to trust, in PEM, instead of the system's
    #[arg(long, value_name = "FILE", requires = "usage_events_url")]
    pub(super) usage_events_ca_file: Option<PathBuf>,
}
