//! Evaluates guardrails: the PromQL queries in a policy that say whether a workload is still healthy. They run only for
//! the workloads that have a decrease on trial, and the planner compares the values with their thresholds.

use futures::{StreamExt, stream};

use super::prometheus::Prometheus;
use super::{PARALLEL_READS, Reading, Watchlist};
use crate::clock;
use crate::plan::observed::GuardrailReading;

pub async fn read(prometheus: Option<&Prometheus>, watchlist: &Watchlist) -> Vec<Reading> {
    let mut queries = Vec::new();
    for (key, (workload, watch)) in watchlist.lock().iter() {
        for guardrail in &watch.guardrails {
            queries.push((key.clone(), guardrail.name.clone(), substitute(&guardrail.query, &key.namespace, workload)));
        }
    }
    let readings = queries.into_iter().map(|(key, name, query)| async move {
        let at = clock::now();
        Reading::Guardrail(key, name, GuardrailReading { at, value: largest(prometheus, &query).await })
    });
    stream::iter(readings).buffer_unordered(PARALLEL_READS).collect().await
}

async fn largest(prometheus: Option<&Prometheus>, query: &str) -> Result<f64, String> {
    let values = prometheus.ok_or("podfit was started without --prometheus-url")?.instant(query).await?;
    let largest = values.into_iter().filter(|value| !value.is_nan()).reduce(f64::max);
    largest.ok_or_else(|| "the query gave no number; end it with \"or vector(0)\" if that is normal".into())
}

/// Names stay text inside a PromQL string, whichever quotes it has.
fn substitute(query: &str, namespace: &str, workload: &str) -> String {
    let escaped = |name: &str| -> String {
        name.chars()
            .map(|c| {
                if c.is_ascii_alphanumeric() || "-._".contains(c) {
                    c.to_string()
                } else {
                    format!("\\U{:08x}", u32::from(c))
                }
            })
            .collect()
    };
    query.replace("$namespace", &escaped(namespace)).replace("$workload", &escaped(workload))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_end_its_string() {
        let query = substitute(r#"up{namespace="$namespace",job="$workload"}"#, "shop", "my.app\"}");
        assert_eq!(query, r#"up{namespace="shop",job="my.app\U00000022\U0000007d"}"#);
    }
}
