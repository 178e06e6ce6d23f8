//! Usage and throttling straight from the kubelets. That needs `nodes/metrics`, and never `nodes/proxy`, which amounts
//! to exec on every node.

use std::collections::{BTreeSet, HashMap};

use futures::{StreamExt, stream};
use hyper_util::rt::TokioExecutor;
use kube::client::{Body, ConfigExt};
use kube::{Client, Config};
use tower::{BoxError, ServiceBuilder};

use super::{Measure, PARALLEL_READS, Sample, gather};
use crate::base::resources::Resource;
use crate::base::schedule::Time;
use crate::index::Name;
use crate::k8s::ApiServer;

/// Fewer scheduler periods than this say nothing about throttling.
const LEAST_PERIODS: f64 = 10.0;

type Container = (Name, String);

pub struct Kubelets {
    caller: ApiServer,
    /// CPU seconds so far, and the millisecond at which that was so.
    cpu: Counters,
    /// Throttled periods so far, and all periods.
    throttling: Counters,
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

impl Kubelets {
    /// Uses the credentials and the CA of the API server, as metrics-server does.
    pub fn new(mut config: Config, is_insecure: bool) -> Result<Self, kube::Error> {
        config.accept_invalid_certs = is_insecure;
        config.tls_server_name = None;
        let https = hyper_util::client::legacy::Client::builder(TokioExecutor::new())
            .build::<_, Body>(config.rustls_https_connector()?);
        let service = ServiceBuilder::new().option_layer(config.auth_layer()?).map_err(BoxError::from).service(https);
        Ok(Self { caller: Client::new(service, "").into(), cpu: Counters::default(), throttling: Counters::default() })
    }

    async fn scrape<const N: usize>(
        &self,
        kubelets: &BTreeSet<String>,
        path: &str,
        names: [&str; N],
    ) -> Result<Vec<[Vec<Line>; N]>, String> {
        let scrapes = kubelets.iter().cloned().map(|kubelet| async move {
            let body = self.caller.get_bytes(&format!("https://{kubelet}{path}")).await.map_err(|error| {
                let hint = if error.to_string().contains("certificate") {
                    "; for self-signed kubelets pass --kubelet-insecure-tls"
                } else {
                    ""
                };
                format!("the kubelet at {kubelet} cannot be read ({error}){hint}")
            })?;
            let text = String::from_utf8_lossy(&body);
            Ok(vec![names.map(|name| text.lines().filter_map(|line| parse_line(line, name)).collect())])
        });
        gather(stream::iter(scrapes).buffer_unordered(PARALLEL_READS).collect().await)
    }

    pub async fn usage(
        &mut self,
        kubelets: &BTreeSet<String>,
        namespaces: &BTreeSet<String>,
    ) -> Result<Vec<Sample>, String> {
        let names = ["container_cpu_usage_seconds_total", "container_memory_working_set_bytes"];
        let (mut samples, mut next) = (Vec::new(), Counters::default());
        let is_wanted = |line: &Line| namespaces.contains(&line.container.0.0);
        for [cpu, memory] in self.scrape(kubelets, "/metrics/resource", names).await? {
            for line in cpu.into_iter().filter(is_wanted) {
                let cores = self.cpu.ratio(&mut next, &line.container, (line.value, line.millis as f64 / 1000.0), 1.0);
                samples.extend(cores.map(|cores| line.sample(Measure::Usage(Resource::Cpu, cores))));
            }
            samples.extend(
                memory
                    .into_iter()
                    .filter(is_wanted)
                    .map(|line| line.sample(Measure::Usage(Resource::Memory, line.value))),
            );
        }
        self.cpu = next;
        Ok(samples)
    }

    pub async fn throttling(&mut self, kubelets: &BTreeSet<String>) -> Vec<Sample> {
        let names = ["container_cpu_cfs_throttled_periods_total", "container_cpu_cfs_periods_total"];
        let scraped = self.scrape(kubelets, "/metrics/cadvisor", names).await;
        let (mut samples, mut next) = (Vec::new(), Counters::default());
        for [throttled, periods] in
            scraped.inspect_err(|cause| tracing::debug!(cause, "cannot read throttling")).unwrap_or_default()
        {
            let periods: HashMap<&Container, f64> = periods.iter().map(|line| (&line.container, line.value)).collect();
            for (line, periods) in throttled.iter().filter_map(|line| Some((line, *periods.get(&line.container)?))) {
                let share = self.throttling.ratio(&mut next, &line.container, (line.value, periods), LEAST_PERIODS);
                samples.extend(share.map(|share| line.sample(Measure::Throttling(share))));
            }
        }
        self.throttling = next;
        samples
    }
}

impl Counters {
    /// The growth of the first counter over that of the second, once the second has grown by `least`. A counter that
    /// falls has been reset or misread, and gives nothing.
    fn ratio(&self, next: &mut Self, container: &Container, now: (f64, f64), least: f64) -> Option<f64> {
        let before = self.0.get(container).copied().filter(|before| now.0 >= before.0 && now.1 >= before.1);
        let too_soon = before.filter(|before| now.1 - before.1 < least);
        next.0.insert(container.clone(), too_soon.unwrap_or(now));
        before.filter(|_| too_soon.is_none()).map(|before| (now.0 - before.0) / (now.1 - before.1))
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
    let container = label("container").filter(|container| !container.is_empty() && container != "POD")?;
    Some(Line {
        container: ((label("namespace")?, label("pod")?), container),
        value: value.parse().ok()?,
        millis: millis.trim().parse().ok()?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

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
