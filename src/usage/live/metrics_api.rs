//! Usage from the metrics.k8s.io API, as metrics-server offers it. Each namespace is one list, which is decoded a pod at
//! a time as it arrives.

use std::sync::Arc;

use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, stream};
use serde::Deserialize;
use serde_json::value::RawValue;
use smol_str::SmolStr;

use super::{LiveSource, Offer, Round, Scope};
use crate::base::quantity::Quantity;
use crate::base::resources::{PerResource, Resource};
use crate::base::schedule::Time;
use crate::k8s::{ApiServer, Error, path};
use crate::usage::{Measure, PARALLEL_READS, Sample};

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

pub struct MetricsApi {
    api_server: ApiServer,
}

impl LiveSource for MetricsApi {
    fn name(&self) -> &'static str {
        "metrics.k8s.io"
    }

    fn exists(&self) -> BoxFuture<'_, Option<bool>> {
        let discovery = async {
            match self.api_server.get(&path(API_VERSION, None, &[])).await {
                Ok(_) => Some(true),
                Err(error) if error.is_not_found() => Some(false),
                Err(_) => None,
            }
        };
        discovery.boxed()
    }

    fn read<'a>(&'a mut self, scope: &'a Scope, offer: &'a Offer<'a>) -> BoxFuture<'a, Round> {
        self.read_all(scope, offer).boxed()
    }
}

impl MetricsApi {
    pub fn new(api_server: ApiServer) -> Self {
        Self { api_server }
    }

    async fn read_all(&self, scope: &Scope, offer: &Offer<'_>) -> Round {
        // A cluster without the API then costs one call, and not one for each namespace.
        if let Err(error) = self.api_server.get(&path(API_VERSION, None, &[])).await {
            return Round::failed(scope, &explain(&error));
        }
        let lists = scope.namespaces.keys().cloned().map(|namespace| async move {
            let samples = self.read_namespace(&namespace, offer).await;
            (namespace, samples)
        });
        let mut lists = stream::iter(lists).buffer_unordered(PARALLEL_READS);
        let mut round = Round::default();
        while let Some((namespace, samples)) = lists.next().await {
            match samples {
                Ok(samples) => round.samples.extend(samples),
                Err(error) => drop(round.faults.insert(namespace, explain(&error))),
            }
        }
        round
    }

    async fn read_namespace(&self, namespace: &str, offer: &Offer<'_>) -> Result<Vec<Sample>, Error> {
        let mut samples = Vec::new();
        let take = |pod: &[u8]| {
            add_samples(&mut samples, namespace, pod);
            offer(&mut samples);
        };
        self.api_server.for_each_text(&path(API_VERSION, Some(namespace), &["pods"]), take).await?;
        Ok(samples)
    }
}

fn explain(error: &Error) -> String {
    if error.is_not_found() {
        "the cluster has no metrics.k8s.io API".into()
    } else {
        format!("metrics.k8s.io cannot be read ({error})")
    }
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
