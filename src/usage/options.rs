//! The flags that say where usage comes from. Addresses and credentials are the administrator's, never a policy's.

use super::prometheus::Connection;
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
    pub(super) prometheus_delay: Span,
    #[command(flatten)]
    pub(super) prometheus: Connection,
}

impl Options {
    /// How often usage is read, and how much later than it happened.
    pub fn pace(&self) -> (Span, Span) {
        (self.usage_interval, if self.prometheus.is_given() { self.prometheus_delay } else { Span(0) })
    }
}
