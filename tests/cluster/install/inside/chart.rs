//! The Helm chart: installing, upgrading between its switches, and uninstalling.

use std::process::Command;
use std::{env, fs};

use super::super::{DECLARED_SIZE, WANTED, attempt, ca_bundle, metric, repo_path, run, serves};
use super::{Install, kubectl_on_manifest, metrics_of};
use crate::support::prelude::*;

pub const NAMESPACE: &str = "sizing";

pub fn helm(args: &[&str]) -> Command {
    let mut command = Command::new(env::var("HELM").expect("HELM is not set: run `make test-install`"));
    for home in ["HELM_CACHE_HOME", "HELM_CONFIG_HOME", "HELM_DATA_HOME"] {
        command.env(home, lab::dir().join("helm"));
    }
    command.current_dir(repo_path("manifests")).args(args).args(["--namespace", NAMESPACE]);
    command
}

/// Uninstalls even after a failure, since the other tests install objects of the same names.
pub struct Release(pub(super) Install);

impl Release {
    fn upgrade(&self, chart: &str, values: &str) {
        run(&mut helm(&["upgrade", "--install", "--create-namespace", "podfit", chart, "--set", values]));
        self.0.await_rollout();
    }
}

impl Drop for Release {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.0.log());
        }
        let _ = attempt(&mut helm(&["uninstall", "podfit"]));
        let _ = attempt(Command::new("kubectl").args(["delete", "crds", "--selector=app.kubernetes.io/name=podfit"]));
    }
}

pub fn release() -> Option<Release> {
    let install = Install::prepare(NAMESPACE)?;
    kubectl_on_manifest(&["delete", "--ignore-not-found", "--timeout=60s"]);
    Some(Release(install))
}

#[test]
fn an_install_and_its_upgrade_do_the_main_job_and_an_uninstall_keeps_the_crds() {
    let Some(release) = release() else { return };
    let install = &release.0;
    let older = lab::dir().join(lab::unique("chart"));
    run(Command::new("cp").arg("-R").arg(repo_path("manifests/chart")).arg(&older));
    let crds = older.join("files/crds.yaml");
    fs::write(&crds, fs::read_to_string(&crds).unwrap().replace("- wls", "- older")).unwrap();
    let record_crd = format!("{}/workloadsizes.podfit.dev", api::collection("CustomResourceDefinition", ""));
    let short_names = || api::get(&record_crd).unwrap()["spec"]["names"]["shortNames"].take();

    release.upgrade(older.to_str().unwrap(), "permissions.eviction=false");
    assert_eq!(short_names(), json!(["older"]));
    install.assert_does_the_main_job("Deployment");

    let keys = lab::dir().join(lab::unique("keys"));
    run(Command::new(repo_path("certs/issue")).arg(&keys).arg("podfit.sizing.svc"));
    let files = ["tls.crt", "tls.key", "ca.crt"].map(|name| format!("--from-file={}", keys.join(name).display()));
    run(Command::new("kubectl").args(["create", "secret", "generic", "own", "--namespace", NAMESPACE]).args(files));
    let old_ca = ca_bundle();
    let values =
        "certificate.secretName=own,permissions.eviction=true,networkPolicy.enabled=true,monitoring.dashboard=true";
    release.upgrade("./chart", values);
    assert_eq!(short_names(), json!(["wls"]));
    assert!(install.may("create pods --subresource eviction") && !install.may("create secrets --namespace sizing"));
    assert!(ca_bundle().contains(&old_ca));
    let certificate = fs::read_to_string(keys.join("tls.crt")).unwrap();
    assert!(serves(&format!("{}:8443", text(&install.leader()["status"]["podIP"])), &certificate));
    install.assert_does_the_main_job("Deployment");

    run(&mut helm(&["upgrade", "podfit", "./chart", "--reuse-values", "--set", "permissions.persist=false"]));
    until("the right to persist is gone", || !install.may("patch deployments"));
    let web = install.add(deployment("web", 1, running(DECLARED_SIZE)));
    web.policy(persisted_in_place(fixed(WANTED)));
    web.await_resized(WANTED);
    web.await_condition("Persisted", "False", "PersistRefused");

    run(&mut helm(&["uninstall", "podfit"]));
    install.assert_nothing_is_left_in_the_way();
}

#[test]
fn a_recommend_only_install_measures_and_cannot_write_to_a_pod_or_a_workload_until_it_is_upgraded() {
    let Some(release) = release() else { return };
    let install = &release.0;
    let values = "permissions.recommendOnly=true,kubeletInsecureTLS=true,extraArgs={--usage-interval=2s}";
    release.upgrade("./chart", values);
    let web = install.add(deployment("web", 1, running(DECLARED_SIZE)));
    web.await_condition("Recommended", "False", "InsufficientHistory");
    assert_eq!(metric(&metrics_of(&install.leader()), "podfit_failing_lists "), 0.0);

    web.policy(fixed(WANTED));
    web.await_blocked("ResizeForbidden");
    web.assert_next_pod_untouched(DECLARED_SIZE);
    let rules = lab::kubectl(&["auth", "can-i", "--list", "--as", &install.account(), "--namespace", &install.shop]);
    let writes = |rule: &&str| ["create", "update", "patch", "delete", "[*]"].iter().any(|verb| rule.contains(verb));
    let writable = rules.lines().filter(writes).filter_map(|rule| rule.split(' ').next());
    let others: Vec<_> =
        writable.filter(|kind| !kind.contains("podfit.dev") && !kind.starts_with("selfsubject")).collect();
    assert_eq!(others, ["events"]);

    // The old leader has no webhook, and so issues no certificate.
    release.upgrade("./chart", "permissions.recommendOnly=false");
    web.await_resized(WANTED);
    web.await_next_pod(WANTED);
}

#[test]
fn rendering_is_repeatable_and_bad_values_are_refused_by_name() {
    let render = |version: &str, values: &str| {
        attempt(&mut helm(&["template", "podfit", "./chart", "--kube-version", version, "--set", values]))
    };
    run(&mut helm(&["lint", "--strict", "./chart", "--kube-version", "1.30.0"]));
    let monitored = "monitoring.serviceMonitor=true,monitoring.alerts=true,monitoring.labels.release=prometheus";
    let rendered = render("1.30.0", monitored).unwrap();
    assert_eq!(render("1.30.0", monitored).unwrap(), rendered);
    let objects: Vec<Value> = serde_saphyr::from_multiple(&rendered).unwrap();
    let of_kind = |kind: &str| objects.iter().find(|object| object["kind"] == kind).expect(kind);
    let alerts = fs::read_to_string(repo_path("manifests/chart/files/alerts.yaml")).unwrap();
    assert_eq!(of_kind("PrometheusRule")["spec"], serde_saphyr::from_str::<Value>(&alerts).unwrap());
    assert_eq!(of_kind("ServiceMonitor")["metadata"]["labels"]["release"], "prometheus");

    assert!(!render("1.29.0", "replicas=2").unwrap().contains("ValidatingAdmissionPolicy"));
    assert!(render("1.28.0", "crds.install=false").is_ok());
    for (version, values, cause) in [
        ("1.28.0", "replicas=2", "--no-quantity-rules"),
        ("1.30.0", "permissions.persits=false", "persits"),
        ("1.30.0", "prometheus.url=prometheus:9090", "/prometheus/url"),
        ("1.30.0", "replicas=-1", "/replicas"),
    ] {
        let error = render(version, values).unwrap_err();
        assert!(error.rsplit_once("Error: ").unwrap().1.contains(cause), "{error}");
    }
    let kustomized = lab::kubectl(&["kustomize", repo_path("manifests").to_str().unwrap()]);
    assert!(kustomized.contains("image: localhost/podfit:"));
}
