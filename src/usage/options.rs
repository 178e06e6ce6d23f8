//! The flags that say where usage comes from. Addresses and credentials are the administrator's, never a policy's.

use std::sync::Arc;

use anyhow::ensure;

use super::datadog::{self, Datadog};
use super::history::Store;
use super::prometheus::{Connection, Prometheus};
use crate::base::schedule::Span;

/// Datadog takes some minutes until a step has all of its samples.
const DATADOG_DELAY: Span = Span::minutes(5);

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
    /// Read only each workload's past from Prometheus, and live usage from the cluster. It suits a store that bills by the
    /// query
    #[arg(long, requires = "prometheus_url", conflicts_with = "datadog_site")]
    prometheus_history_only: bool,
    #[command(flatten)]
    pub(super) prometheus: Connection,
    #[command(flatten)]
    datadog: datadog::Connection,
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

    /// The history source that the flags ask for. Beside Datadog, a Prometheus is only for guardrails.
    pub(super) fn store(&self) -> anyhow::Result<Option<Store>> {
        let datadog = Datadog::connect(&self.datadog)?;
        ensure!(
            self.usage_source != Source::Prometheus || (datadog.is_none() && !self.prometheus_history_only),
            "--usage-source prometheus takes all usage from Prometheus, so it cannot go with --datadog-site or \
             --prometheus-history-only"
        );
        if let Some(datadog) = datadog {
            return Ok(Some(Store { source: Arc::new(datadog), delay: DATADOG_DELAY, is_history_only: true }));
        }
        let is_history_only = self.prometheus_history_only;
        if (is_history_only || matches!(self.usage_source, Source::Auto | Source::Prometheus))
            && let Some(prometheus) = Prometheus::connect(&self.prometheus)?
        {
            return Ok(Some(Store { source: Arc::new(prometheus), delay: self.prometheus_delay, is_history_only }));
        }
        Ok(None)
    }

    /// How often usage is read, and how much later than it happened.
    pub fn pace(&self) -> anyhow::Result<(Span, Span)> {
        let followed = self.store()?.filter(|store| !store.is_history_only);
        Ok((self.usage_interval, followed.map_or(Span(0), |store| store.delay)))
    }
}
