//! Usage and throttling straight from the kubelets, for a cluster with no metrics-server.
//!
//! The kubelets expose counters, so a rate takes two scrapes. Reading them needs `nodes/metrics`, and never
//! `nodes/proxy`, which amounts to exec on every node.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, stream};

use super::{Faults, KubeletAccess, LiveSource, Offer, Round, Scope};
use crate::base::resources::Resource;
use crate::base::schedule::Time;
use crate::index::Name;
use crate::k8s::Error;
use crate::usage::{Measure, PARALLEL_READS, Sample};

/// Fewer scheduler periods than this say nothing about throttling.
const LEAST_PERIODS: f64 = 10.0;

const CADVISOR_METRICS: [&str; 6] = [
    "container_memory_rss",
    "container_memory_cache",
    "container_memory_total_active_file_bytes",
    "container_memory_total_inactive_file_bytes",
    "container_cpu_cfs_throttled_periods_total",
    "container_cpu_cfs_periods_total",
];

/// A pod, and the name of one of its containers. That is empty for the pod's own total.
type Container = (Name, String);

pub struct KubeletUsage {
    access: KubeletAccess,
    /// CPU seconds so far, and the second at which that was so.
    cpu: Counters,
    periods: Periods,
}

/// For use beside a live source that has no throttling.
pub struct KubeletThrottling {
    access: KubeletAccess,
    periods: Periods,
}

/// Throttled periods so far, and all periods.
#[derive(Default)]
struct Periods(Counters);

/// What some kubelets said about `N` metrics.
struct Scrapes<const N: usize> {
    /// For each kubelet that answered, the lines of each metric.
    lines: Vec<[Vec<Line>; N]>,
    /// By the address of each that did not, the cause.
    failures: BTreeMap<String, String>,
}

/// The last reading of a pair of counters for each container, from which the next one gives a ratio.
#[derive(Default)]
struct Counters(HashMap<Container, (f64, f64)>);

#[derive(Debug, PartialEq)]
struct Line {
    container: Container,
    value: f64,
    millis: i64,
}

impl KubeletAccess {
    async fn scrape<const N: usize>(&self, kubelets: &BTreeSet<String>, path: &str, names: [&str; N]) -> Scrapes<N> {
        let mut scrapes = Scrapes { lines: Vec::new(), failures: BTreeMap::new() };
        if kubelets.is_empty() {
            return scrapes;
        }
        let http = &match self.client().await {
            Ok(http) => http,
            Err(cause) => {
                scrapes.failures.extend(kubelets.iter().map(|kubelet| (kubelet.clone(), cause.clone())));
                return scrapes;
            }
        };
        let calls = kubelets.iter().cloned().map(|kubelet| async move {
            let lines = http.get_bytes(&format!("https://{kubelet}{path}")).await.map(|body| {
                let text = String::from_utf8_lossy(&body);
                names.map(|name| text.lines().filter_map(|line| parse_line(line, name)).collect::<Vec<_>>())
            });
            (kubelet, lines)
        });
        let mut calls = stream::iter(calls).buffer_unordered(PARALLEL_READS);
        while let Some((kubelet, lines)) = calls.next().await {
            match lines {
                Ok(lines) => scrapes.lines.push(lines),
                Err(error) => drop(scrapes.failures.insert(kubelet.clone(), explain(&kubelet, &error))),
            }
        }
        scrapes
    }
}

fn explain(kubelet: &str, error: &Error) -> String {
    let hint = match error {
        Error::Untrusted(_) => "; for self-signed kubelets pass --kubelet-insecure-tls",
        _ => "",
    };
    format!("the kubelet at {kubelet} cannot be read ({error}){hint}")
}

impl LiveSource for KubeletUsage {
    fn name(&self) -> &'static str {
        "the kubelets"
    }

    fn needs_two_readings(&self) -> bool {
        true
    }

    fn has_throttling(&self) -> bool {
        true
    }

    fn read<'a>(&'a mut self, scope: &'a Scope, _: &'a Offer<'a>) -> BoxFuture<'a, Round> {
        self.read_all(scope).boxed()
    }
}

impl KubeletUsage {
    pub fn new(access: KubeletAccess) -> Self {
        Self { access, cpu: Counters::default(), periods: Periods::default() }
    }

    async fn read_all(&mut self, scope: &Scope) -> Round {
        let names =
            ["container_cpu_usage_seconds_total", "container_memory_working_set_bytes", "pod_memory_working_set_bytes"];
        let mut kubelets = scope.kubelets();
        let scrapes = self.access.scrape(&kubelets, "/metrics/resource", names).await;
        // The counters are kept through an outage, so that the first scrape after it gives a rate.
        if scrapes.lines.is_empty()
            && let Some(cause) = scrapes.failures.values().next()
        {
            return Round::failed(scope, cause);
        }
        let mut samples = Vec::new();
        let mut next = Counters::default();
        let is_in_scope = |line: &Line| {
            let ((namespace, _), _) = &line.container;
            scope.namespaces.contains_key(namespace)
        };
        for [cpu, memory, of_pods] in scrapes.lines {
            samples.extend(shared_memory(&memory, of_pods.iter().filter(|line| is_in_scope(line))));
            for line in cpu.into_iter().filter(is_in_scope) {
                let reading = (line.value, line.millis as f64 / 1000.0);
                if let Some(cores) = self.cpu.ratio(&mut next, &line.container, reading, 1.0) {
                    samples.push(line.sample(Measure::Usage(Resource::Cpu, cores)));
                }
            }
            for line in memory.into_iter().filter(is_in_scope) {
                samples.push(line.sample(Measure::Usage(Resource::Memory, line.value)));
            }
        }
        self.cpu = next;

        // Without these the working set stands alone, which is no fault.
        kubelets.retain(|kubelet| !scrapes.failures.contains_key(kubelet));
        let mut cadvisor = self.access.scrape(&kubelets, "/metrics/cadvisor", CADVISOR_METRICS).await.lines;
        cadvisor.iter_mut().flatten().for_each(|lines| lines.retain(is_in_scope));
        samples.extend(cadvisor.iter().flat_map(unreclaimable_memory));
        // The CPU that is learned depends on the throttling at the time, so that goes first.
        samples.splice(..0, self.periods.throttling(&cadvisor));
        Round { samples, faults: faults(scope, &scrapes.failures) }
    }
}

/// What each pod holds beyond its running containers.
fn shared_memory<'a>(of_containers: &[Line], of_pods: impl Iterator<Item = &'a Line>) -> Vec<Sample> {
    let mut sums = HashMap::<&Name, f64>::new();
    for line in of_containers {
        *sums.entry(&line.container.0).or_default() += line.value;
    }
    let shared = |line: &Line| {
        let sum = sums.get(&line.container.0).filter(|sum| **sum > 0.0)?;
        Some(line.sample(Measure::Shared((line.value - sum).max(0.0))))
    };
    of_pods.filter_map(shared).collect()
}

/// RSS and shared memory, which is the part of the cache that is on neither list of file pages. Older kubelets do not
/// have those lists.
fn unreclaimable_memory([rss, cache, active, inactive, ..]: &[Vec<Line>; 6]) -> Vec<Sample> {
    let [cache, active, inactive] = [cache, active, inactive]
        .map(|lines| lines.iter().map(|line| (&line.container, line.value)).collect::<HashMap<_, _>>());
    let shared =
        |container: &Container| Some(cache.get(container)? - active.get(container)? - inactive.get(container)?);
    let total = |line: &Line| line.value + shared(&line.container).unwrap_or(0.0).max(0.0);
    rss.iter().map(|line| line.sample(Measure::Unreclaimable(total(line)))).collect()
}

/// A namespace has a fault only if none of its kubelets answered, so that one dead node does not blind podfit.
fn faults(scope: &Scope, failures: &BTreeMap<String, String>) -> Faults {
    let mut faults = Faults::new();
    for (namespace, kubelets) in &scope.namespaces {
        if kubelets.iter().all(|kubelet| failures.contains_key(kubelet))
            && let Some(first) = kubelets.first()
        {
            faults.insert(namespace.clone(), failures[first].clone());
        }
    }
    faults
}

impl KubeletThrottling {
    pub fn new(access: KubeletAccess) -> Self {
        Self { access, periods: Periods::default() }
    }

    /// A kubelet that cannot be read gives no samples, and a canary that needs them then waits.
    pub async fn read(&mut self, kubelets: &BTreeSet<String>) -> Vec<Sample> {
        let scrapes = self.access.scrape(kubelets, "/metrics/cadvisor", CADVISOR_METRICS).await;
        for cause in scrapes.failures.values() {
            tracing::debug!(cause, "cannot read throttling");
        }
        self.periods.throttling(&scrapes.lines)
    }
}

impl Periods {
    fn throttling(&mut self, scrapes: &[[Vec<Line>; 6]]) -> Vec<Sample> {
        let mut samples = Vec::new();
        let mut next = Counters::default();
        for [every_container, .., throttled, periods] in scrapes {
            // A container that is idle, or that has no CPU quota, is known not to be throttled.
            samples.extend(every_container.iter().map(|line| line.sample(Measure::Throttling(None))));
            let periods: HashMap<&Container, f64> = periods.iter().map(|line| (&line.container, line.value)).collect();
            for line in throttled {
                let Some(periods) = periods.get(&line.container) else { continue };
                if let Some(share) = self.0.ratio(&mut next, &line.container, (line.value, *periods), LEAST_PERIODS) {
                    samples.push(line.sample(Measure::Throttling(Some(share))));
                }
            }
        }
        self.0 = next;
        samples
    }
}

impl Counters {
    /// The growth of the first counter over that of the second, once the second has grown by `least`. A counter that
    /// falls has been reset or misread, and gives nothing. `next` gets the reading to compare with next time.
    fn ratio(&self, next: &mut Self, container: &Container, now: (f64, f64), least: f64) -> Option<f64> {
        let before = self.0.get(container).copied().filter(|before| now.0 >= before.0 && now.1 >= before.1);
        if let Some(before) = before
            && now.1 - before.1 < least
        {
            next.0.insert(container.clone(), before);
            return None;
        }
        next.0.insert(container.clone(), now);
        before.map(|before| (now.0 - before.0) / (now.1 - before.1))
    }
}

impl Line {
    fn sample(&self, measure: Measure) -> Sample {
        let (pod, container) = self.container.clone();
        Sample { pod: pod.into(), container: container.into(), at: Time(self.millis / 1000), measure }
    }
}

/// Reads `name{container="app",namespace="shop",pod="web-1"} 1.5 1700000000000`.
fn parse_line(line: &str, name: &str) -> Option<Line> {
    let (labels, rest) = line.strip_prefix(name)?.strip_prefix('{')?.rsplit_once("} ")?;
    let label = |key: &str| {
        labels
            .split(',')
            .find_map(|pair| pair.strip_prefix(key)?.strip_prefix("=\"")?.strip_suffix('"'))
            .map(String::from)
    };
    let (value, millis) = rest.split_once(' ')?;
    let container = if name.starts_with("pod_") {
        String::new()
    } else {
        label("container").filter(|container| !container.is_empty() && container != "POD")?
    };
    Some(Line {
        container: ((label("namespace")?, label("pod")?), container),
        value: value.parse().ok()?,
        millis: millis.trim().parse().ok()?,
    })
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use kube::Config;
    use rustls::pki_types::PrivateKeyDer;

    use super::*;

    #[test]
    fn a_dead_node_is_a_fault_only_for_a_namespace_that_has_no_other() {
        let mut scope = Scope::default();
        for (namespace, kubelet) in
            [("bank", Some("dead")), ("shop", Some("dead")), ("shop", Some("up")), ("lab", None)]
        {
            scope.add(namespace, kubelet);
        }
        let failures = [("dead".into(), "no answer".into())].into();
        assert_eq!(faults(&scope, &failures), Faults::from([("bank".into(), "no answer".into())]));
    }

    #[tokio::test]
    async fn a_self_signed_kubelet_gets_the_hint_about_its_flag() {
        let [served, trusted] = [(); 2].map(|()| rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap());
        let key = PrivateKeyDer::Pkcs8(served.signing_key.serialize_der().into());
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let tls = rustls::ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
        let tls = tls.with_no_client_auth().with_single_cert(vec![served.cert.der().clone()], key).unwrap();
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        tokio::spawn(async move {
            let (connection, _) = listener.accept().await.unwrap();
            tokio_rustls::TlsAcceptor::from(Arc::new(tls)).accept(connection).await.ok();
        });

        let mut config = Config::new(format!("https://{address}").parse().unwrap());
        config.root_cert = Some(vec![trusted.cert.der().to_vec()]);
        let mut scope = Scope::default();
        scope.add("shop", Some(&address));
        let round = KubeletUsage::new(KubeletAccess::as_user(config, false)).read_all(&scope).await;
        assert!(round.faults["shop"].ends_with("pass --kubelet-insecure-tls"), "{:?}", round.faults);
    }

    #[test]
    fn only_whole_lines_about_real_containers_are_read() {
        let line =
            parse_line(r#"cpu{container="app",id="/a",namespace="shop",pod="web"} 1.5e+01 1700000000123"#, "cpu")
                .unwrap();
        assert_eq!(
            line,
            Line { container: (("shop".into(), "web".into()), "app".into()), value: 15.0, millis: 1_700_000_000_123 }
        );
        for text in [
            r#"cpu{container="",namespace="a",pod="b"} 1 1"#,
            r#"cpu_other{container="c",namespace="a",pod="b"} 1 1"#,
            "cpu{",
            "# cpu",
        ] {
            assert_eq!(parse_line(text, "cpu"), None);
        }
    }

    #[test]
    fn a_counter_that_dips_or_has_not_been_refreshed_gives_no_rate() {
        let container = (("shop".into(), "web".into()), "app".into());
        let mut counters = Counters::default();
        let rates =
            [(23_700.0, 0.0), (23_700.0, 0.0), (23_709.0, 30.0), (23_708.9, 60.0), (23_723.9, 90.0)].map(|reading| {
                let mut next = Counters::default();
                let rate = counters.ratio(&mut next, &container, reading, 1.0);
                counters = next;
                rate
            });
        assert_eq!(rates, [None, None, Some(0.3), None, Some(0.5)]);
    }
}
