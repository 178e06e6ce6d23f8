//! A Prometheus inside the cluster, as the API server's Service proxy reaches it, and how to recognise one.

use std::fmt;
use std::str::FromStr;

use serde_json::Value;

use crate::k8s::{ApiServer, Error, escape, path};
use crate::model::json::items;

/// These are taken to be the administrator's. An account that may not list every Service looks there.
const USUAL_NAMESPACES: [&str; 4] = ["monitoring", "prometheus", "observability", "kube-prometheus-stack"];

/// What a Service's name or its labels end in, the ports that take queries, and the path before `/api/v1`. A store that
/// may hold several clusters comes after those that seldom do.
const PRODUCTS: [(&[&str], &[u64], &str); 5] = [
    (&["prometheus", "prometheus-k8s", "prometheus-server", "prometheus-operated"], &[9090, 80], ""),
    (&["vmsingle", "victoria-metrics-single", "victoria-metrics-single-server"], &[8428, 8429], ""),
    (&["thanos-query", "thanos-querier", "thanos-query-frontend"], &[9090, 10902], ""),
    (&["vmselect"], &[8481], "/select/0/prometheus"),
    (&["mimir-query-frontend"], &[8080], "/prometheus"),
];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Service {
    namespace: String,
    name: String,
    port: String,
    prefix: String,
}

impl Service {
    pub(super) fn proxy_path(&self) -> String {
        let services = path("v1", Some(&self.namespace), &["services"]);
        let prefix: Vec<String> = self.prefix.split('/').map(escape).collect();
        format!("{services}/{}:{}/proxy{}", escape(&self.name), escape(&self.port), prefix.join("/"))
    }

    /// The Services that look like a Prometheus, likeliest first. Without permission to list them all, it looks in the
    /// usual namespaces and in `current_namespace`.
    pub async fn candidates(api_server: &ApiServer, current_namespace: &str) -> Result<Vec<Self>, Error> {
        let mut found = Vec::new();
        let mut take = |service: &Value| found.extend(Self::recognise(service));
        match api_server.for_each(&path("v1", None, &["services"]), &mut take).await {
            Err(error) if error.code() == Some(403) => {
                for namespace in USUAL_NAMESPACES.into_iter().chain([current_namespace]) {
                    api_server.for_each(&path("v1", Some(namespace), &["services"]), &mut take).await.ok();
                }
            }
            outcome => outcome?,
        }
        found.sort_by_key(|(rank, service)| {
            (!USUAL_NAMESPACES.contains(&service.namespace.as_str()), *rank, service.clone())
        });
        found.dedup();
        Ok(found.into_iter().map(|(_, service)| service).collect())
    }

    /// Any tenant can give a Service a likely name, and so supply made-up usage for everyone. A Service outside the usual
    /// namespaces is therefore believed only about its own.
    pub fn may_be_used_unasked(&self, only_namespace: Option<&str>) -> bool {
        USUAL_NAMESPACES.contains(&self.namespace.as_str()) || only_namespace == Some(&self.namespace)
    }

    /// With its rank.
    fn recognise(service: &Value) -> Option<(usize, Self)> {
        let (metadata, spec) = (&service["metadata"], &service["spec"]);
        if spec["type"] == "ExternalName" {
            return None;
        }
        let name = metadata["name"].as_str()?;
        let labels = &metadata["labels"];
        let signs = [&labels["app.kubernetes.io/name"], &labels["app"]].into_iter().filter_map(Value::as_str);
        let signs: Vec<&str> = signs.chain([name]).collect();
        PRODUCTS.into_iter().enumerate().find_map(|(rank, (endings, ports, prefix))| {
            endings.iter().find(|ending| signs.iter().any(|sign| sign.ends_with(**ending)))?;
            let port = ports.iter().find(|port| items(&spec["ports"]).any(|offered| offered["port"] == **port))?;
            let namespace = metadata["namespace"].as_str()?.into();
            let service = Self { namespace, name: name.into(), port: port.to_string(), prefix: prefix.into() };
            Some((rank, service))
        })
    }
}

impl FromStr for Service {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parts = text.split_once('/').and_then(|(namespace, rest)| Some((namespace, rest.split_once(':')?)));
        let service = parts.map(|(namespace, (name, rest))| {
            let (port, prefix) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
            let [namespace, name, port, prefix] =
                [namespace, name, port, prefix.trim_end_matches('/')].map(String::from);
            Self { namespace, name, port, prefix }
        });
        let is_word = |word: &&String| !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
        service
            .filter(|service| {
                [&service.namespace, &service.name, &service.port].iter().all(is_word) && !service.prefix.contains("..")
            })
            .ok_or("write it like monitoring/prometheus-k8s:9090, with any path prefix after the port")
    }
}

impl fmt::Display for Service {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}:{}{}", self.namespace, self.name, self.port, self.prefix)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_service_that_takes_queries_is_told_from_its_neighbours() {
        for (name, label, ports, expected) in [
            ("prometheus-k8s", "prometheus", vec![8080, 9090], Some(":9090")),
            ("kps-kube-prometheus-stack-prometheus", "", vec![9090, 8080], Some(":9090")),
            ("my-prometheus-server", "prometheus", vec![80], Some(":80")),
            ("thanos-query", "thanos", vec![10901, 9090], Some(":9090")),
            ("vmsingle-stack", "vmsingle", vec![8429], Some(":8429")),
            ("vmselect-main", "vmselect", vec![8481], Some(":8481/select/0/prometheus")),
            ("prometheus-node-exporter", "prometheus-node-exporter", vec![9100], None),
            ("prometheus-grafana", "grafana", vec![80], None),
            ("prometheus-alertmanager", "prometheus", vec![9093], None),
        ] {
            let ports: Vec<Value> = ports.into_iter().map(|port| json!({"port": port})).collect();
            let metadata = json!({"name": name, "namespace": "m", "labels": {"app.kubernetes.io/name": label}});
            let found = Service::recognise(&json!({"metadata": metadata, "spec": {"ports": ports}}));
            assert_eq!(found.map(|(_, service)| service.to_string()), expected.map(|end| format!("m/{name}{end}")));
        }
    }

    #[test]
    fn a_service_that_is_typed_stays_within_its_proxy() {
        let path = |text: &str| text.parse::<Service>().map(|service| service.proxy_path());
        assert_eq!(path("m/prom:web/a?b/").unwrap(), "/api/v1/namespaces/m/services/prom:web/proxy/a%3Fb");
        for text in ["prom:9090", "m/prom", "m/:1", "m/a/b:1", "m/prom:1/../../x"] {
            assert!(path(text).is_err(), "{text}");
        }
    }
}
