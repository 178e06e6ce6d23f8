//! `/metrics`, `/healthz` and `/readyz`, over plain HTTP.

use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::http::{StatusCode, header};
use axum::routing::get;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::Metrics;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const LONGEST_SILENCE: Duration = Duration::from_secs(60);

/// Shows that the controller is still turning. A leader that only renewed its Lease would keep the others from working.
#[derive(Default)]
pub struct Pulse(Mutex<Option<Instant>>);

impl Pulse {
    pub const INTERVAL: Duration = Duration::from_secs(10);

    pub fn beat(&self) {
        *self.0.lock() = Some(Instant::now());
    }

    /// No beat is expected until the next one.
    pub fn rest(&self) {
        *self.0.lock() = None;
    }

    fn check(&self, now: Instant) -> Result<(), String> {
        let silence = self.0.lock().map(|beat| now - beat).filter(|silence| *silence > LONGEST_SILENCE);
        silence.map_or(Ok(()), |silence| Err(format!("the controller has been stuck for {} s", silence.as_secs())))
    }
}

/// `readiness` says what is missing, if anything is.
pub fn router(
    metrics: Arc<Metrics>,
    pulse: Arc<Pulse>,
    readiness: impl Fn() -> Result<(), String> + Clone + Send + Sync + 'static,
) -> Router {
    Router::new()
        .route("/metrics", get(move || ready(([(header::CONTENT_TYPE, OPEN_METRICS)], metrics.render()))))
        .route("/healthz", get(move || ready(verdict("ok", pulse.check(Instant::now())))))
        .route("/readyz", get(move || ready(verdict("ready", readiness()))))
}

fn verdict(state: &str, check: Result<(), String>) -> (StatusCode, String) {
    match check {
        Ok(()) => (StatusCode::OK, format!("{state}\n")),
        Err(cause) => (StatusCode::SERVICE_UNAVAILABLE, format!("not {state}: {cause}\n")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_silent_controller_is_unhealthy_only_while_it_should_be_running() {
        let (pulse, later) = (Pulse::default(), Instant::now() + 2 * LONGEST_SILENCE);
        assert_eq!(pulse.check(later), Ok(()));
        pulse.beat();
        assert_eq!(pulse.check(Instant::now()), Ok(()));
        assert!(pulse.check(later).unwrap_err().contains("stuck"));
        pulse.rest();
        assert_eq!(pulse.check(later), Ok(()));
    }
}
