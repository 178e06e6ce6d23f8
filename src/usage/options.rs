//! The flags that say where usage comes from. Addresses and credentials are the administrator's, never a policy's.

use std::sync::Arc;

use super::history::HistorySource;
use super::prometheus::{Connection, Prometheus};
use crate::base::schedule::Span;

#[derive(Clone, clap::Args)]
#[group(id = "usage")]
#[command(next_help_heading = "Usage")]
pub struct Options {
    /// Where usage comes from. auto takes Prometheus if there is a URL, or else metrics.k8s.io if the cluster has it, or
    /// else the kubelets
    #[arg(long, value_name = "SOURCE", default_value = "auto", requires_if("prometheus", "prometheus_url"))]
    pub(super) usage_source: Source,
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

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum Source {
    Auto,
    Prometheus,
    MetricsApi,
    Kubelet,
}

impl Options {
    /// Whether the operator has shown that they mean podfit to call the kubelets.
    pub(super) fn asks_for_kubelets(&self) -> bool {
        self.usage_source == Source::Kubelet || self.kubelet_insecure_tls
    }

    /// The history source that the flags ask for, and how much later than it happened usage is read from it.
    pub fn history_source(&self) -> anyhow::Result<Option<(Arc<dyn HistorySource>, Span)>> {
        if matches!(self.usage_source, Source::Auto | Source::Prometheus)
            && let Some(prometheus) = Prometheus::connect(&self.prometheus)?
        {
            return Ok(Some((Arc::new(prometheus), self.prometheus_delay)));
        }
        Ok(None)
    }

    /// How often usage is read, and how much later than it happened.
    pub fn pace(&self) -> anyhow::Result<(Span, Span)> {
        Ok((self.usage_interval, self.history_source()?.map_or(Span(0), |(_, delay)| delay)))
    }
}
