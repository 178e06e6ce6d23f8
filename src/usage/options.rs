//! The flags that say where usage comes from. Addresses and credentials are the administrator's, never a policy's.

use std::sync::Arc;

use super::history::HistorySource;
use super::prometheus::{Connection, Prometheus};
use crate::base::schedule::Span;

#[derive(Clone, clap::Args)]
#[group(id = "usage")]
#[command(next_help_heading = "Usage")]
pub struct Options {
    /// How often usage is read
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = Span::parse_interval)]
    pub(super) usage_interval: Span,
    /// Do not verify the kubelets' certificates
    #[arg(long)]
    pub(super) kubelet_insecure_tls: bool,
    /// How long a sample may take to reach Prometheus. Usage is read that much later
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = Span::parse_interval)]
    prometheus_delay: Span,
    #[command(flatten)]
    pub(super) prometheus: Connection,
}

impl Options {
    /// The history source that the flags ask for, and how much later than it happened usage is read from it.
    pub fn history_source(&self) -> anyhow::Result<Option<(Arc<dyn HistorySource>, Span)>> {
        if let Some(prometheus) = Prometheus::connect(&self.prometheus)? {
            return Ok(Some((Arc::new(prometheus), self.prometheus_delay)));
        }
        Ok(None)
    }

    /// How often usage is read, and how much later than it happened.
    pub fn pace(&self) -> anyhow::Result<(Span, Span)> {
        Ok((self.usage_interval, self.history_source()?.map_or(Span(0), |(_, delay)| delay)))
    }
}
