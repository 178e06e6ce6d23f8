//! Sources that know only what pods use at this moment, and the choice between them.
//!
//! The choice is made afresh at each reading, so podfit follows a metrics-server that comes or goes.

mod kubelet;
mod metrics_api;

use std::collections::{BTreeMap, BTreeSet};

use futures::future::BoxFuture;

use super::Sample;
use crate::k8s::ApiServer;
use kubelet::KubeletUsage;
use metrics_api::MetricsApi;

pub use kubelet::{KubeletClient, KubeletThrottling};

pub trait LiveSource: Send + Sync {
    /// As users see it, in a WorkloadSize and in `podfit explain`.
    fn name(&self) -> &'static str;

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
pub fn sources(api_server: ApiServer, kubelets: Option<KubeletClient>) -> Vec<Box<dyn LiveSource>> {
    let mut sources: Vec<Box<dyn LiveSource>> = vec![Box::new(MetricsApi::new(api_server))];
    if let Some(client) = kubelets {
        sources.push(Box::new(KubeletUsage::new(client)));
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

/// Reads the first source that works for any namespace, and returns its name. Sources are not mixed, because the
/// WorkloadSizes name one source for the whole cluster. A fault also says why each earlier source was passed over.
pub async fn read_first_available(
    sources: &mut [Box<dyn LiveSource>],
    scope: &Scope,
    offer: &Offer<'_>,
) -> (Option<&'static str>, Round) {
    let mut previous = Round::default();
    if scope.namespaces.is_empty() {
        return (None, previous);
    }
    for source in sources {
        let mut round = source.read(scope, offer).await;
        for (namespace, cause) in &mut round.faults {
            if let Some(earlier) = previous.faults.get(namespace) {
                *cause = format!("{earlier}, and {cause}");
            }
        }
        if round.outage(scope).is_none() {
            return (Some(source.name()), round);
        }
        previous = round;
    }
    (None, previous)
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    /// A source with this name, which cannot read these namespaces.
    struct Failing(&'static str, &'static [&'static str]);

    impl LiveSource for Failing {
        fn name(&self) -> &'static str {
            self.0
        }

        fn read<'a>(&'a mut self, _: &'a Scope, _: &'a Offer<'a>) -> BoxFuture<'a, Round> {
            let faults = self.1.iter().map(|namespace| ((*namespace).into(), format!("{} is down", self.0))).collect();
            std::future::ready(Round { samples: Vec::new(), faults }).boxed()
        }
    }

    /// Reads the namespaces `bank` and `shop`, and returns the source that was used and the faults.
    fn read(first: &'static [&'static str], second: &'static [&'static str]) -> (Option<&'static str>, Vec<String>) {
        let mut scope = Scope::default();
        scope.add("bank", None);
        scope.add("shop", None);
        let mut sources: [Box<dyn LiveSource>; 2] = [Box::new(Failing("a", first)), Box::new(Failing("b", second))];
        let (name, round) = read_first_available(&mut sources, &scope, &|_| {}).now_or_never().unwrap();
        (name, round.faults.iter().map(|(namespace, cause)| format!("{namespace}: {cause}")).collect())
    }

    #[test]
    fn a_namespace_that_fails_while_others_work_gets_a_fault_of_its_own() {
        assert_eq!(read(&["shop"], &[]), (Some("a"), vec!["shop: a is down".into()]));
    }

    #[test]
    fn the_next_source_is_read_when_one_fails_everywhere() {
        assert_eq!(read(&["bank", "shop"], &[]), (Some("b"), vec![]));
        assert_eq!(read(&["bank", "shop"], &["bank"]), (Some("b"), vec!["bank: a is down, and b is down".into()]));
        let (name, faults) = read(&["bank", "shop"], &["bank", "shop"]);
        assert_eq!((name, faults.len()), (None, 2));
    }
}
