//! Logs, metrics and the health endpoints.

mod collector;
mod delivery;
pub mod health;
mod metrics;
mod workload_figures;
mod workload_gauges;

use std::io::IsTerminal;

use tracing_subscriber::EnvFilter;

pub use delivery::Delivery;
pub use metrics::{Metrics, Outcome};
pub use workload_figures::Figures;
pub use workload_gauges::{Options, WorkloadGauges};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

pub fn start_logging(format: LogFormat) {
    let filter =
        EnvFilter::try_from_env("PODFIT_LOG").unwrap_or_else(|_| EnvFilter::new("warn,podfit=info,kube=error"));
    let logger = tracing_subscriber::fmt().with_env_filter(filter).with_target(false).with_writer(std::io::stderr);
    match format {
        LogFormat::Json => logger.json().flatten_event(true).with_span_list(false).init(),
        LogFormat::Text => {
            logger.with_ansi(std::io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none()).init();
        }
    }
}
