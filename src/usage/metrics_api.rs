//! Usage from the metrics.k8s.io API, as metrics-server offers it.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::{StreamExt, stream};
use serde::Deserialize;
use serde_json::value::RawValue;
use smol_str::SmolStr;

use super::{Measure, PARALLEL_READS, Sample, gather};
use crate::k8s::{ApiServer, Error, path};

use crate::base::quantity::Quantity;
use crate::base::resources::{PerResource, Resource};
use crate::base::schedule::Time;

const API_VERSION: &str = "metrics.k8s.io/v1beta1";

#[derive(Deserialize)]
struct PodMetrics<'a> {
    metadata: Named,
    timestamp: Time,
    #[serde(borrow)]
    containers: Vec<ContainerMetrics<'a>>,
}

#[derive(Deserialize)]
struct Named {
    name: String,
}

#[derive(Deserialize)]
struct ContainerMetrics<'a> {
    name: SmolStr,
    #[serde(borrow, default)]
    usage: PerResource<Option<&'a RawValue>>,
}

/// After each pod, `offer` may take the samples so far. The rest are returned.
pub async fn read(
    api_server: &ApiServer,
    namespaces: &BTreeSet<String>,
    offer: &(dyn Fn(&mut Vec<Sample>) + Sync),
) -> Result<Vec<Sample>, String> {
    let unavailable = |error: Error| match error.code() {
        Some(404) => "the cluster has no metrics.k8s.io API".into(),
        _ => format!("metrics.k8s.io cannot be read ({error})"),
    };
    api_server.get(&path(API_VERSION, None, &[])).await.map_err(unavailable)?;
    let lists = namespaces.iter().cloned().map(|namespace| async move {
        let (list, mut samples) = (path(API_VERSION, Some(&namespace), &["pods"]), Vec::new());
        let take = |pod: &[u8]| {
            add_samples(&mut samples, &namespace, pod);
            offer(&mut samples);
        };
        api_server.for_each_text(&list, take).await.map_err(unavailable)?;
        Ok(samples)
    });
    gather(stream::iter(lists).buffer_unordered(PARALLEL_READS).collect().await)
}

/// A pod or a value that cannot be read is left out.
fn add_samples(samples: &mut Vec<Sample>, namespace: &str, pod: &[u8]) {
    let Ok(pod) = serde_json::from_slice::<PodMetrics<'_>>(pod) else { return };
    let name = Arc::new((namespace.to_owned(), pod.metadata.name));
    for ContainerMetrics { name: container, usage } in pod.containers {
        samples.extend(Resource::ALL.into_iter().filter_map(|resource| {
            let usage: Quantity = serde_json::from_str(usage[resource]?.get()).ok()?;
            let measure = Measure::Usage(resource, usage.units());
            Some(Sample { pod: name.clone(), container: container.clone(), at: pod.timestamp, measure })
        }));
    }
}
