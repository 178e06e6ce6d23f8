//! The values for each managed platform, and those for the metric stores. `make test-platforms` runs these on a cluster
//! that has only IPv6.

use std::fs;
use std::net::{IpAddr, SocketAddr};

use super::super::{WEBHOOK, attempt, decoded, run, serves};
use super::chart::{NAMESPACE, Release, helm, release};
use crate::support::cli::podfit;
use crate::support::namespace::ensure;
use crate::support::prelude::*;

impl Release {
    /// One replica, since the one node has room for no more on its own network.
    fn upgrade_with(&self, platforms: &[&str], values: &Value) -> Value {
        let mut command = helm(&["upgrade", "--install", "podfit", "./chart", "--set", "replicas=1"]);
        run(command.args(values_files(platforms, values)));
        self.0.await_replicas(1).remove(0)
    }

    /// What `doctor` says of one check.
    fn finding(&self, check: &str) -> String {
        let ran = podfit(&format!("doctor -o json --podfit-namespace {NAMESPACE} -n {}", self.0.shop));
        let report: Value = serde_json::from_str(&ran.stdout).unwrap();
        items(&report["items"]).iter().find(|item| item["check"] == check).unwrap_or(&Value::Null).to_string()
    }
}

fn values_files(platforms: &[&str], values: &Value) -> Vec<String> {
    let own = lab::dir().join(lab::unique("values"));
    fs::write(&own, values.to_string()).unwrap();
    let of_platforms = platforms.iter().map(|platform| format!("--values=platforms/{platform}.yaml"));
    of_platforms.chain([format!("--values={}", own.display())]).collect()
}

fn render(platforms: &[&str], values: Value) -> Result<Vec<Value>, String> {
    let mut command =
        helm(&["template", "podfit", "./chart", "--kube-version", "1.30.0", "--set", "crds.install=false"]);
    Ok(serde_saphyr::from_multiple(&attempt(command.args(values_files(platforms, &values)))?).unwrap())
}

fn add_object(kind: &str, name: &str, content: Value) {
    api::apply(with(json!({"kind": kind, "metadata": {"name": name, "namespace": NAMESPACE}}), content)).unwrap();
}

fn assert_serves_at(pod: &Value, port: u16) {
    let secret = api::get(&format!("{}/podfit-webhook-tls", api::collection("Secret", NAMESPACE))).unwrap();
    let address = SocketAddr::new(text(&pod["status"]["podIP"]).parse().unwrap(), port);
    assert!(serves(&address.to_string(), &decoded(&secret["data"]["tls.crt"])));
}

#[test]
#[ignore = "needs `make test-platforms`"]
fn each_platforms_values_do_the_main_job() {
    let Some(release) = release() else { return };
    ensure(NAMESPACE, None);
    // Nothing listens there, so that every credential and query stays inside the pod or on the node.
    let nowhere = "http://127.0.0.1:9";

    // Every flag of Prometheus, with a credential from a Secret. A flag or a file that podfit cannot use ends it.
    let keys =
        json!({"AWS_ACCESS_KEY_ID": "a", "AWS_SECRET_ACCESS_KEY": "b", "value": "c", "api-key": "d", "app-key": "e"});
    add_object("Secret", "keys", json!({"stringData": keys}));
    let prometheus = json!({
        "url": nowhere, "credentialsSecret": "keys", "awsRegion": "eu-west-1", "awsService": "monitoring",
        "labels": "cloudwatch", "matchers": ["job=~kubelet$"], "rate": 5, "delay": "2m",
        "headers": {"X-Scope-OrgID": "team"}, "headerSecrets": {"X-Key": "keys"},
    });
    let values = json!({"prometheus": prometheus, "priorityClassName": "system-cluster-critical"});
    let pod = release.upgrade_with(&["eks", "eks-overlay"], &values);
    assert_eq!(pod["status"]["podIP"], pod["status"]["hostIP"]);
    assert_eq!(pod["spec"]["priorityClassName"], "system-cluster-critical");
    let is_ipv6 = text(&pod["status"]["podIP"]).parse::<IpAddr>().unwrap().is_ipv6();
    assert_eq!(is_ipv6, std::env::var("IP_FAMILY").as_deref() == Ok("ipv6"));
    assert_eq!(items(&pod["status"]["podIPs"]).len(), 1);
    assert_serves_at(&pod, 9443);
    release.0.assert_does_the_main_job("Deployment");

    // The old replica has the node's ports until it has gone.
    let datadog = json!({"site": nowhere, "keysSecret": "keys", "tags": ["kube_cluster_name:prod"], "rate": 1});
    let pod =
        release.upgrade_with(&["eks", "eks-overlay"], &json!({"datadog": datadog, "metrics": {"workloadSeries": 7}}));
    assert!(
        items(&pod["spec"]["containers"][0]["env"]).contains(&json!({"name": "PODFIT_WORKLOAD_METRICS", "value": "7"}))
    );

    let pod = release.upgrade_with(&["gke"], &json!({}));
    assert_ne!(pod["status"]["podIP"], pod["status"]["hostIP"]);
    assert_serves_at(&pod, 10250);
    release.0.assert_does_the_main_job("StatefulSet");

    // What OpenShift would have put there. The cluster has no DNS, so its monitoring's name leads nowhere.
    let authority = rcgen::generate_simple_self_signed(["ca".to_owned()]).unwrap().cert.pem();
    add_object("ConfigMap", "openshift-service-ca.crt", json!({"data": {"service-ca.crt": authority}}));
    release.upgrade_with(&["openshift"], &json!({}));
    release.0.assert_does_the_main_job("Deployment");

    release.upgrade_with(&["aks"], &json!({}));
    assert_eq!(annotation(&api::get(WEBHOOK).unwrap(), "admissions.enforcer/disabled"), Some("true"));
    release.0.assert_does_the_main_job("Deployment");

    assert_doctor_knows_the_platform_and_karpenter(&release);
}

fn assert_doctor_knows_the_platform_and_karpenter(release: &Release) {
    // As behind a firewall, podfit is ready and the API server's calls do not arrive.
    lab::kubectl(&["label", "nodes", "--all", "cloud.google.com/gke-nodepool=default"]);
    let closed_port = json!({"webhooks": [{"name": "pods.podfit.dev", "clientConfig": {"service": {"port": 444}}}]});
    api::patch(WEBHOOK, api::STRATEGIC, &closed_port).unwrap();
    let webhook =
        until_it("the webhook is out of reach", || release.finding("webhook"), |found| found.contains("FAIL"));
    assert!(webhook.contains("private GKE cluster") && webhook.contains("webhook.port=10250"), "{webhook}");

    assert_eq!(release.finding("karpenter"), "null");
    let version =
        json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}});
    let names = json!({"kind": "NodePool", "plural": "nodepools"});
    let spec = json!({"group": "karpenter.sh", "scope": "Cluster", "names": names, "versions": [version]});
    api::apply(object("CustomResourceDefinition", "nodepools.karpenter.sh", spec)).unwrap();
    let boost =
        |factor: u32| api::apply(policy("ClusterSizingPolicy", "boost", json!({"startupBoost": {"factor": factor}})));
    boost(1).unwrap();
    until_it("Karpenter is seen", || release.finding("karpenter"), |found| found.contains("PASS"));
    boost(2).unwrap();
    let karpenter = release.finding("karpenter");
    assert!(karpenter.contains("WARN") && karpenter.contains("the policy boost"), "{karpenter}");
}

#[test]
#[ignore = "needs `make test-platforms`"]
fn what_only_a_platform_would_act_on_is_rendered_and_values_that_clash_are_refused() {
    let named = |objects: &[Value], kind: &str, name: &str| {
        objects.iter().find(|object| object["kind"] == kind && object["metadata"]["name"] == name).expect(name).clone()
    };
    let template = |platform: &str, prometheus: Value| {
        let objects =
            render(&[platform], json!({"prometheus": with(json!({"url": "https://store.invalid"}), prometheus)}));
        named(&objects.unwrap(), "Deployment", "podfit")["spec"]["template"].take()
    };
    assert_eq!(template("aks", json!({}))["metadata"]["labels"]["azure.workload.identity/use"], "true");
    let google = template("gke", json!({"credentialsSecret": "key"}))["spec"].take();
    let container = &google["containers"][0];
    assert_eq!(container["env"][2]["value"], format!("{}/key.json", text(&container["volumeMounts"][0]["mountPath"])));
    assert_eq!(google["volumes"][0]["secret"]["secretName"], "key");
    let basic = template("eks", json!({"auth": "", "user": "podfit", "passwordSecret": "password"}))["spec"].take();
    let password = format!(
        "--prometheus-password-file={}/password",
        text(&basic["containers"][0]["volumeMounts"][0]["mountPath"])
    );
    assert!(items(&basic["containers"][0]["args"]).contains(&json!(password)));

    // The agent's constraints allow what its pod has.
    let objects = render(&["openshift"], json!({"agent": {"enabled": true}, "hostNetwork": true})).unwrap();
    let constraints = named(&objects, "SecurityContextConstraints", "podfit-agent");
    let agent = named(&objects, "DaemonSet", "podfit-agent")["spec"]["template"]["spec"].take();
    assert_eq!(constraints["runAsUser"]["uid"], agent["securityContext"]["runAsUser"]);
    for volume in items(&agent["volumes"]) {
        assert!(items(&constraints["volumes"]).iter().any(|kind| volume[text(kind)].is_object()), "{volume}");
    }
    for (role, granted) in [("podfit-agent-scc", "podfit-agent"), ("podfit-scc", "hostnetwork-v2")] {
        assert_eq!(named(&objects, "Role", role)["rules"][0]["resourceNames"], json!([granted]));
        assert_eq!(named(&objects, "RoleBinding", role)["subjects"][0]["name"], role.trim_end_matches("-scc"));
    }

    let url = "https://store.invalid";
    for (values, cause) in [
        (json!({"hostNetwork": true}), "the kubelet's"),
        (json!({"metrics": {"port": 10250}}), "must differ"),
        (json!({"webhook": {"port": 443}}), "/webhook/port"),
        (json!({"prometheus": {"url": url, "tokenSecret": "token"}}), "only one of"),
        (json!({"prometheus": {"url": url, "auth": "", "user": "podfit"}}), "go together"),
        (json!({"datadog": {"site": "datadoghq.com"}}), "datadog.keysSecret"),
    ] {
        let error = render(&["gke"], values).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}
