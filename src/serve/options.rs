//! The flags of `podfit serve`.

use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use super::listen::ListenAddress;
use crate::base::quantity::Quantity;
use crate::base::resources::Amounts;
use crate::base::schedule::Span;
use crate::chargeback;
use crate::model::node::Room;
use crate::plan::cluster_limits::Caps;
use crate::telemetry::LogFormat;
use crate::tls::{Address, WebhookUrl};
use crate::usage;

#[derive(clap::Args)]
pub struct Options {
    /// Where the API server reaches a podfit that runs outside the cluster, which then registers itself
    /// [default: the Service podfit in its namespace]
    #[arg(long, value_name = "https://HOST:PORT")]
    webhook_url: Option<WebhookUrl>,
    /// Serve no webhook, as in an install that only recommends
    #[arg(long, conflicts_with_all = ["webhook_url", "cert_dir"])]
    pub no_webhook: bool,
    /// A folder with tls.crt, tls.key and ca.crt, reloaded when they change [default: podfit issues its own]
    #[arg(long, value_name = "DIR")]
    pub cert_dir: Option<PathBuf>,
    /// The webhook's address (TLS). With no host, it is every IPv4 and IPv6 address
    #[arg(long, value_name = "[HOST]:PORT", default_value = ":8443")]
    pub listen: ListenAddress,
    /// The address of /metrics, /healthz and /readyz
    #[arg(long, value_name = "[HOST]:PORT", default_value = ":8080")]
    pub metrics_listen: ListenAddress,
    /// podfit's own namespace, where it keeps its Lease and its certificate
    #[arg(long, default_value = "podfit-system")]
    pub namespace: String,
    /// After SIGTERM, serve on until no new connection has come for this long [default: 5s, or 0s with --webhook-url]
    #[arg(long, value_name = "DURATION")]
    shutdown_delay: Option<Span>,
    /// The form of the log on standard error. PODFIT_LOG sets its level, such as podfit=debug
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    pub log_format: LogFormat,

    #[command(flatten)]
    pub usage: usage::Options,

    #[command(flatten)]
    pub usage_events: chargeback::Options,

    #[command(flatten)]
    pub telemetry: crate::telemetry::Options,

    /// The CPU that a pod can have on the largest node that an autoscaler may add [default: the nodes present]
    #[arg(long, value_name = "QUANTITY", help_heading = "Caps")]
    largest_node_cpu: Option<Quantity>,
    /// The same for memory
    #[arg(long, value_name = "QUANTITY", help_heading = "Caps")]
    largest_node_memory: Option<Quantity>,
    /// The most resizes in flight, across the cluster. Reverts and OOM recovery do not wait for any cap
    #[arg(long, value_name = "N", default_value_t = 50, help_heading = "Caps")]
    max_resizes: usize,
    /// The most CPU requests that resizes add in a minute
    #[arg(long, value_name = "QUANTITY", default_value = "32", help_heading = "Caps")]
    max_cpu_added_per_minute: Quantity,
    /// The most memory requests that resizes add in a minute
    #[arg(long, value_name = "QUANTITY", default_value = "128Gi", help_heading = "Caps")]
    max_memory_added_per_minute: Quantity,
    /// The most rollouts that podfit has started and that have not ended
    #[arg(long, value_name = "N", default_value_t = 5, help_heading = "Caps")]
    max_rollouts: usize,
    /// The most evictions in a minute
    #[arg(long, value_name = "N", default_value_t = 10, help_heading = "Caps")]
    max_evictions_per_minute: usize,
    /// The pace of API writes for work that can wait, such as a policy edit that reaches many workloads
    #[arg(long, value_name = "N", default_value = "50", help_heading = "Caps")]
    pub max_writes_per_second: NonZeroU32,
    /// How long the kubelet has to finish a resize before podfit takes it back
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = Span::parse_interval, help_heading = "Caps")]
    resize_deadline: Span,
}

impl Options {
    pub fn address(&self) -> Address {
        self.webhook_url.clone().map_or_else(|| Address::service_in(&self.namespace), Address::Url)
    }

    pub fn shutdown_delay(&self) -> Duration {
        let default = Span::seconds(if self.webhook_url.is_some() { 0 } else { 5 });
        self.shutdown_delay.unwrap_or(default).min(Span::hours(1)).duration()
    }

    pub fn largest_node(&self) -> Amounts {
        Amounts { cpu: self.largest_node_cpu, memory: self.largest_node_memory }
    }

    pub fn caps(&self) -> Caps {
        Caps {
            resizes_in_flight: self.max_resizes,
            added_per_minute: Room { cpu: self.max_cpu_added_per_minute, memory: self.max_memory_added_per_minute },
            rollouts: self.max_rollouts,
            evictions_per_minute: self.max_evictions_per_minute,
            resize_deadline: self.resize_deadline,
        }
    }
}
