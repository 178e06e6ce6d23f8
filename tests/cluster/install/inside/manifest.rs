//! manifests/install.yaml: what it can do, what it may not do, and what it leaves behind.

use std::fs;
use std::process::Command;

use http::Request;

use super::super::{DECLARED_SIZE, repo_path, run};
use super::{Install, kubectl_on_manifest, metrics_of};
use crate::support::cli::podfit;
use crate::support::prelude::*;

#[test]
fn it_does_the_main_job_and_an_uninstall_leaves_nothing_in_the_way() {
    let Some(install) = Install::from_manifest() else { return };
    for kind in ["Deployment", "StatefulSet"] {
        install.assert_does_the_main_job(kind);
    }
    let doctor = format!("doctor -n {} -o json", install.shop);
    let verdicts =
        |checks: Value| items(&checks["items"]).iter().skip(5).map(|check| check["result"].clone()).collect::<Vec<_>>();
    assert_eq!(verdicts(podfit(&doctor).json()), ["PASS"; 6]);
    lab::kubectl(&["delete", "clusterrolebinding", "podfit"]);
    until("doctor misses the permissions", || podfit(&doctor).stdout.contains("service account podfit may not list"));
    let log = install.log();
    assert!(log.contains("starting"), "{log}");
    for line in log.lines() {
        let entry: Value = serde_json::from_str(line).expect(line);
        assert!(entry["message"].is_string(), "{line}");
    }
    kubectl_on_manifest(&[
        "delete",
        "--selector=app.kubernetes.io/component!=crds",
        "--ignore-not-found",
        "--timeout=60s",
    ]);
    install.assert_nothing_is_left_in_the_way();
}

#[test]
fn the_image_has_both_tags_and_nothing_but_the_binary_and_root_certificates() {
    if lab::lacks_native_node() {
        return;
    }
    let unpacked = tempfile::tempdir().unwrap();
    let tar = |args: &[&str]| run(Command::new("tar").current_dir(&unpacked).args(args));
    let read = |name: &str| serde_json::from_slice::<Value>(&fs::read(unpacked.path().join(name)).unwrap()).unwrap();
    tar(&["-xf", repo_path("target/podfit-test-image.tar").to_str().unwrap()]);
    let image = read("manifest.json")[0].take();
    let mut tags: Vec<_> = items(&image["RepoTags"]).iter().map(text).collect();
    tags.sort_unstable();
    assert_eq!(tags, ["", "v"].map(|prefix| format!("localhost/podfit:{prefix}{}", env!("CARGO_PKG_VERSION"))));
    assert_eq!(read(text(&image["Config"]))["config"]["User"], "65532:65532");
    let listing: String = items(&image["Layers"]).iter().map(|layer| tar(&["-tf", text(layer)])).collect();
    let files: Vec<_> = listing.lines().filter(|path| !path.ends_with('/')).collect();
    assert_eq!(files, ["etc/ssl/certs/ca-certificates.crt", "podfit"]);
}

#[test]
fn its_account_can_change_resources_and_nothing_else_in_a_pod_or_a_template() {
    let Some(install) = Install::from_manifest() else { return };
    let spec = with(pending(DECLARED_SIZE), json!({"initContainers": [sidecar("proxy", DECLARED_SIZE)]}));
    let patch = |object: &Object, change: &Value, user: Option<&str>| {
        let request = Request::patch(format!("{}?dryRun=All", object.path)).header("content-type", api::STRATEGIC);
        let request = user.iter().fold(request, |request, user| request.header("impersonate-user", *user));
        api::exchange(&api::ADMIN, request.body(change.to_string().into_bytes()).unwrap()).json().map(drop)
    };
    let account = install.account();
    let assert_refused = |object: &Object, change: Value| {
        patch(object, &change, None).unwrap();
        let refusal = until_it("it is refused", || patch(object, &change, Some(&account)), Result::is_err).unwrap_err();
        assert!(refusal.body.contains("podfit may change"), "{refusal:?}");
    };
    let in_app = |change| json!({"containers": [with(json!({"name": "app"}), change)]});

    let web = install.add(deployment("web", 1, spec.clone()));
    assert_refused(&Object::of(&web.pod()), json!({"spec": in_app(json!({"image": "other"}))}));
    let changes = [
        in_app(json!({"image": "other"})),
        in_app(json!({"command": ["sh"]})),
        in_app(json!({"env": [{"name": "A", "value": "b"}]})),
        in_app(json!({"securityContext": {"runAsUser": 0}})),
        json!({"containers": [container("another", "-")]}),
        json!({"initContainers": [{"name": "proxy", "image": "other"}]}),
        json!({"initContainers": null}),
        json!({"volumes": [{"name": "scratch", "emptyDir": {}}]}),
        json!({"serviceAccountName": "other"}),
        json!({"securityContext": {"runAsUser": 0}}),
        json!({"nodeSelector": null}),
    ];
    let refused = changes.map(|spec| json!({"spec": spec}));
    let refused = [&refused[..], &[json!({"metadata": {"annotations": {"inject": "true"}}})]].concat();
    let allowed = json!({"spec": enveloped("100m 256Mi", in_app(json!({"resources": resources("50m/1 64Mi")})))});
    for kind in ["Deployment", "ReplicaSet", "StatefulSet", "DaemonSet", "CronJob"] {
        let object = with(workload(kind, "idle", 0, spec.clone()), json!({"metadata": {"namespace": install.shop}}));
        let object = api::apply(object).unwrap();
        let at_template = |change: &Value| match kind {
            "CronJob" => json!({"spec": {"jobTemplate": {"spec": {"template": change}}}}),
            _ => json!({"spec": {"template": change}}),
        };
        refused.iter().for_each(|change| assert_refused(&object, at_template(change)));
        patch(&object, &at_template(&allowed), Some(&account)).unwrap();
        object.delete();
    }

    assert!(install.may("update secrets/podfit-webhook-tls --namespace podfit-system"));
    for question in [
        "list secrets",
        "create secrets",
        "get secrets/other --namespace podfit-system",
        "create pods",
        "delete pods",
        "create pods --subresource eviction",
        "get nodes --subresource proxy",
        "patch mutatingwebhookconfigurations/other",
    ] {
        assert!(!install.may(question), "{question}");
    }
}

#[test]
fn a_feature_that_lacks_its_permission_says_so() {
    let Some(install) = Install::from_manifest() else { return };
    // No version can give a running BestEffort pod a request.
    let web = install.add(deployment("web", 1, running("-")));
    web.policy(with(fixed("40m -"), json!({"disruption": "Evict"})));
    web.await_blocked("EvictionRefused");

    lab::install_crd("Worker");
    let owner = with(object("Worker", "own", json!({})), json!({"metadata": {"namespace": install.shop}}));
    let owner = Workload(api::apply(owner).unwrap());
    let replica_set = owner.owning(workload("ReplicaSet", "own", 1, pending(DECLARED_SIZE)));
    api::apply(with(replica_set, json!({"metadata": {"namespace": install.shop}}))).unwrap();
    owner.await_blocked("OwnerUnreadable");
}

#[test]
fn every_metric_that_the_alerts_and_the_dashboard_use_is_served() {
    let Some(install) = Install::from_manifest() else { return };
    let web = install.add(deployment("web", 0, pending(DECLARED_SIZE)));
    web.policy(fixed("50m -"));
    web.await_next_pod("50m 32Mi");
    web.await_blocked("ScaledToZero");
    let files = ["alerts.yaml", "dashboard.json"].map(|name| repo_path("manifests/chart/files").join(name));
    let queries = files.map(|file| fs::read_to_string(file).unwrap()).concat();
    let words = queries.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let names: Vec<_> = words.filter(|word| word.starts_with("podfit_")).collect();
    assert!(!names.is_empty());
    let missing = || {
        let pages: String = install.replicas().iter().map(metrics_of).collect();
        let is_served = |name: &&str| pages.lines().any(|line| line.split([' ', '{']).next() == Some(name));
        names.iter().copied().filter(|name| !is_served(name)).collect::<Vec<_>>()
    };
    until_eq(missing, [""; 0]);
}
