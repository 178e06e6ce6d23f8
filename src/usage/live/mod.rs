//! Sources that know only what pods use at this moment, and the choice between them.
//!
//! The choice is made afresh at each reading, so podfit follows a metrics-server that is installed or removed. A source
//! that is there and fails is never replaced by another.

mod kubelet;
mod kubelet_access;
mod metrics_api;

use std::collections::{BTreeMap, BTreeSet};

use futures::FutureExt;
use futures::future::BoxFuture;

use super::Sample;
use crate::k8s::ApiServer;

pub use kubelet::{KubeletThrottling, KubeletUsage};
pub use kubelet_access::KubeletAccess;
pub use metrics_api::MetricsApi;

pub trait LiveSource: Send + Sync {
    /// As users see it, in a WorkloadSize and in `podfit explain`.
    fn name(&self) -> &'static str;

    /// Whether the cluster has this source at all. `None` if that cannot be told at present.
    fn exists(&self) -> BoxFuture<'_, Option<bool>> {
        std::future::ready(Some(true)).boxed()
    }

    /// Whether it works CPU out from a counter, so that its first reading of a container has memory only.
    fn needs_two_readings(&self) -> bool {
        false
    }

    /// Whether its samples include throttling. Otherwise the kubelets are asked for that.
    fn has_throttling(&self) -> bool {
        false
    }

    /// Reads the CPU and memory of every container in the scope's namespaces.
    fn read<'a>(&'a mut self, scope: &'a Scope, offer: &'a Offer<'a>) -> BoxFuture<'a, Round>;
}

/// A source may call this with its samples so far, and the caller may take them, so that they are not all held at once.
pub type Offer<'a> = dyn Fn(&mut Vec<Sample>) + Sync + 'a;

/// By namespace, why its usage cannot be read. Users see the words in the `Recommended` condition.
pub type Faults = BTreeMap<String, String>;

/// The live sources, in order of preference.
pub fn sources(api_server: ApiServer, kubelets: Option<KubeletAccess>) -> Vec<Box<dyn LiveSource>> {
    let mut sources: Vec<Box<dyn LiveSource>> = vec![Box::new(MetricsApi::new(api_server))];
    if let Some(access) = kubelets {
        sources.push(Box::new(KubeletUsage::new(access)));
    }
    sources
}

/// The namespaces to read, each with the addresses of the kubelets that run its pods.
#[derive(Debug, Default)]
pub struct Scope {
    pub namespaces: BTreeMap<String, BTreeSet<String>>,
}

impl Scope {
    /// Adds a running pod.
    pub fn add(&mut self, namespace: &str, kubelet: Option<&str>) {
        let kubelets = self.namespaces.entry(namespace.into()).or_default();
        if let Some(kubelet) = kubelet {
            kubelets.insert(kubelet.into());
        }
    }

    pub fn kubelets(&self) -> BTreeSet<String> {
        self.namespaces.values().flatten().cloned().collect()
    }
}

/// The result of reading a scope once.
#[derive(Debug, Default)]
pub struct Round {
    /// Those that were not taken when they were offered.
    pub samples: Vec<Sample>,
    pub faults: Faults,
}

impl Round {
    /// Every namespace has failed for the same reason.
    pub fn failed(scope: &Scope, cause: &str) -> Self {
        let faults = scope.namespaces.keys().map(|namespace| (namespace.clone(), cause.into())).collect();
        Self { samples: Vec::new(), faults }
    }

    /// If no namespace could be read, one of the causes. It is the least, so that it does not change from one round to
    /// the next.
    pub fn outage(&self, scope: &Scope) -> Option<&str> {
        if self.faults.len() < scope.namespaces.len() {
            return None;
        }
        self.faults.values().map(String::as_str).min()
    }
}

/// Some sources in order of preference, and the one in use. They are not mixed, because the WorkloadSizes name one source
/// for the whole cluster.
pub struct Choice {
    sources: Vec<Box<dyn LiveSource>>,
    in_use: usize,
}

impl Choice {
    /// There must be at least one.
    pub fn among(sources: Vec<Box<dyn LiveSource>>) -> Self {
        Self { sources, in_use: 0 }
    }

    /// The first that the cluster has, or else the last. While that cannot be told, it stays the one in use.
    pub async fn source(&mut self) -> &mut dyn LiveSource {
        for (position, source) in self.sources.iter().enumerate() {
            let exists = if position + 1 == self.sources.len() { Some(true) } else { source.exists().await };
            match exists {
                Some(false) => continue,
                Some(true) => self.in_use = position,
                None => {}
            }
            break;
        }
        &mut *self.sources[self.in_use]
    }
}

#[cfg(test)]
mod tests {
    use parking_lot::Mutex;

    use super::*;

    /// A source with this name, and its answers to whether it exists, the last one first.
    struct Scripted(&'static str, Mutex<Vec<Option<bool>>>);

    impl LiveSource for Scripted {
        fn name(&self) -> &'static str {
            self.0
        }

        fn exists(&self) -> BoxFuture<'_, Option<bool>> {
            std::future::ready(self.1.lock().pop().unwrap()).boxed()
        }

        fn read<'a>(&'a mut self, scope: &'a Scope, _: &'a Offer<'a>) -> BoxFuture<'a, Round> {
            std::future::ready(Round::failed(scope, "it is down")).boxed()
        }
    }

    #[test]
    fn the_source_changes_when_one_is_installed_or_removed_and_never_for_an_error() {
        let answers = [None, Some(true), None, Some(false), None, Some(true)];
        let preferred = Scripted("a", Mutex::new(answers.into_iter().rev().collect()));
        let mut choice = Choice::among(vec![Box::new(preferred), Box::new(Scripted("b", Mutex::default()))]);
        assert_eq!(answers.map(|_| choice.source().now_or_never().unwrap().name()), ["a", "a", "a", "b", "b", "a"]);
    }
}
