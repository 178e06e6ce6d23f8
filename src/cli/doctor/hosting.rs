//! What depends on who runs the cluster: the way from the API server to the webhook, which each managed platform blocks
//! differently, and Karpenter.

use serde_json::Value;

use super::{Context, Finding, pass, warn};
use crate::api::API_VERSION;
use crate::cli::output::count;
use crate::k8s::{Error, path};
use crate::model::json::items;

const DEFAULT_PORT: u64 = 8443;
/// What the default firewall of a private GKE cluster lets the control plane reach.
const PORTS_OPEN_ON_GKE: [u64; 2] = [443, 10250];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Platform {
    Eks,
    Gke,
    Aks,
    OpenShift,
}

impl Platform {
    /// A node's `providerID` would name only the cloud, where people also run clusters of their own.
    fn of(node: &Value) -> Option<Self> {
        let labels = node["metadata"]["labels"].as_object();
        let has_label = |start: &str| labels.is_some_and(|labels| labels.keys().any(|key| key.starts_with(start)));
        let kubelet = node["status"]["nodeInfo"]["kubeletVersion"].as_str().unwrap_or_default();
        if has_label("node.openshift.io/") {
            Some(Self::OpenShift)
        } else if has_label("eks.amazonaws.com/") || kubelet.contains("-eks-") {
            Some(Self::Eks)
        } else if has_label("cloud.google.com/gke-") || kubelet.contains("-gke.") {
            Some(Self::Gke)
        } else if has_label("kubernetes.azure.com/") {
            Some(Self::Aks)
        } else {
            None
        }
    }
}

/// The fix for a webhook that the API server has not called. A user who may not list nodes gets the general one.
pub async fn how_to_reach_webhook(context: &Context<'_>) -> String {
    let nodes = context.session.api_server.get(&format!("{}?limit=10", path("v1", None, &["nodes"]))).await;
    let platform = items(&nodes.unwrap_or_default()["items"]).find_map(Platform::of);
    advice(platform, context.pod_spec())
}

fn advice(platform: Option<Platform>, pod_spec: &Value) -> String {
    let webhook = items(&pod_spec["containers"][0]["ports"]).find(|port| port["name"] == "webhook");
    let port = webhook.and_then(|port| port["containerPort"].as_u64()).unwrap_or(DEFAULT_PORT);
    let general = format!("check that podfit is ready, and that the API server may reach its port {port}");
    let particular = match platform {
        None => return general,
        Some(Platform::Eks) if pod_spec["hostNetwork"] == true => {
            "on EKS, the nodes' security group must admit the cluster's security group to that port"
        }
        Some(Platform::Eks) => {
            "on EKS, the nodes' security group must admit the cluster's to that port, and with an overlay CNI such as \
             Calico or Cilium the chart needs hostNetwork=true, as in eks-overlay.yaml"
        }
        Some(Platform::Gke) if PORTS_OPEN_ON_GKE.contains(&port) => {
            "GKE's default firewall admits that port, so look for a NetworkPolicy that keeps out konnectivity-agent"
        }
        Some(Platform::Gke) => {
            "on a private GKE cluster the firewall admits only 443 and 10250, so give the chart webhook.port=10250, as \
             in gke.yaml, or add a firewall rule"
        }
        Some(Platform::Aks) => {
            "on AKS the call comes from konnectivity-agent in kube-system, so any NetworkPolicy must admit that"
        }
        Some(Platform::OpenShift) => {
            "on OpenShift the call comes from the host network, so any NetworkPolicy must admit namespaces with the \
             label policy-group.network.openshift.io/host-network"
        }
    };
    format!("{general}; {particular}")
}

/// Nothing, on a cluster without Karpenter.
pub async fn karpenter(context: &Context<'_>) -> Result<Option<Finding>, Error> {
    if context.find("/apis/karpenter.sh").await?.is_none() {
        return Ok(None);
    }
    let mut boosting = Vec::new();
    for plural in ["clustersizingpolicies", "sizingpolicies"] {
        let policies = context.list(&path(API_VERSION, None, &[plural])).await?;
        for policy in policies.iter().filter(|policy| is_boost(&policy["spec"]["startupBoost"])) {
            let parts = ["namespace", "name"].into_iter().filter_map(|field| policy["metadata"][field].as_str());
            boosting.push(parts.collect::<Vec<_>>().join("/"));
        }
    }
    let Some(first) = boosting.first() else { return pass("no policy asks for a startup boost").map(Some) };
    let message = format!(
        "Karpenter plans with the requests that pods have now, and a boosted replacement is larger, so it may add and \
         remove a node in a loop; {} found, such as that of the policy {first}",
        count(boosting.len(), "startup boost")
    );
    let fix = "remove the boost, or annotate those pods karpenter.sh/do-not-disrupt=true, or give their NodePool the \
               consolidationPolicy WhenEmpty";
    warn(message, fix).map(Some)
}

/// A factor of 1 turns a boost off.
fn is_boost(startup_boost: &Value) -> bool {
    startup_boost.is_object() && startup_boost["factor"].as_f64() != Some(1.0)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_fix_follows_the_platform_and_the_way_that_podfit_is_installed() {
        let fix = |label: &str, kubelet: &str, port: u64, is_on_host: bool| {
            let node =
                json!({"metadata": {"labels": {label: ""}}, "status": {"nodeInfo": {"kubeletVersion": kubelet}}});
            let ports = json!([{"name": "metrics", "containerPort": 1}, {"name": "webhook", "containerPort": port}]);
            advice(Platform::of(&node), &json!({"hostNetwork": is_on_host, "containers": [{"ports": ports}]}))
        };
        assert!(fix("karpenter.sh/nodepool", "v1.34.1-eks-113cf36", 8443, false).contains("hostNetwork=true"));
        let on_host = fix("eks.amazonaws.com/nodegroup", "", 9443, true);
        assert!(on_host.contains("port 9443; on EKS") && !on_host.contains("hostNetwork"));
        assert!(fix("cloud.google.com/gke-nodepool", "", 8443, false).contains("webhook.port=10250"));
        assert!(fix("pool", "v1.34.1-gke.1000", 10250, false).contains("NetworkPolicy"));
        assert!(fix("kubernetes.azure.com/cluster", "", 8443, false).contains("on AKS"));
        assert!(fix("node.openshift.io/os_id", "", 8443, false).contains("on OpenShift"));
        assert!(fix("pool", "v1.34.3", 8443, false).ends_with("its port 8443"));
    }
}
