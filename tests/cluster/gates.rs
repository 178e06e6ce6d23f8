//! What makes podfit stand back: other autoscalers, not knowing of them, and a pause.

use crate::support::namespace::ensure;
use crate::support::podfit::Turn;
use crate::support::prelude::*;

const DECLARED_SIZE: &str = "100m 64Mi";
const WANTED: &str = "200m 96Mi";

fn web(ns: &Namespace, name: &str) -> Workload {
    ns.start(deployment(name, 1, pending(DECLARED_SIZE)))
}

fn hpa(target: &Object, metric: Value) -> Value {
    let spec = json!({"scaleTargetRef": target.reference(), "maxReplicas": 3, "metrics": [metric]});
    object("HorizontalPodAutoscaler", &target.name, spec)
}

fn cpu_utilization() -> Value {
    json!({"name": "cpu", "target": {"type": "Utilization", "averageUtilization": 70}})
}

fn queue_length() -> Value {
    let external = json!({"metric": {"name": "queue"}, "target": {"type": "Value", "value": "30"}});
    json!({"type": "External", "external": external})
}

#[track_caller]
fn assert_nothing_changed(web: &Workload) {
    assert_eq!(size(&web.pod(), "app"), DECLARED_SIZE);
    assert_eq!(size(&web.template(), "app"), DECLARED_SIZE);
}

#[test]
fn an_hpa_on_cpu_utilization_holds_cpu_on_every_write_path() {
    let ns = Namespace::auto();
    let of_app = with(cpu_utilization(), json!({"container": "app"}));
    for (name, metric) in [
        ("pod", json!({"type": "Resource", "resource": cpu_utilization()})),
        ("container", json!({"type": "ContainerResource", "containerResource": of_app})),
    ] {
        let web = web(&ns, name);
        ns.apply(hpa(&web, metric));
        ns.podfit.catch_up();
        web.policy(fixed(WANTED));
        web.await_pods("100m 96Mi");
        web.await_next_pod("100m 96Mi");
        web.await_trimmed("HPAHold");

        web.policy(persisted_at_once(fixed(WANTED)));
        until_eq(|| size(&web.template(), "app"), "100m 96Mi");
    }
}

#[test]
fn a_new_hpa_holds_cpu_where_the_running_pods_have_it() {
    let ns = Namespace::auto();
    let web = web(&ns, "web");
    web.policy(fixed(WANTED));
    web.await_pods(WANTED);

    let hpa = ns.apply(hpa(&web, json!({"type": "Resource", "resource": cpu_utilization()})));
    ns.podfit.catch_up();
    web.policy(fixed("300m 128Mi"));
    web.await_pods("200m 128Mi");
    web.await_next_pod("200m 128Mi");

    // KEDA deletes its HPA during a pause, so one that has just gone may come back.
    hpa.delete();
    ns.podfit.catch_up();
    web.await_trimmed("HPAHold");
    assert_eq!([size(&web.pod(), "app"), size(&web.next_pod(), "app")], ["200m 128Mi"; 2]);
}

#[test]
fn an_hpa_on_the_operator_that_owns_a_workload_counts_as_its_own() {
    let ns = Namespace::auto();
    let operator = ns.apply(object("Worker", "operator", json!({})));
    let web = ns.start(operator.owning(deployment("web", 1, pending(DECLARED_SIZE))));
    ns.apply(hpa(&operator, json!({"type": "Resource", "resource": cpu_utilization()})));
    ns.podfit.catch_up();
    web.policy(fixed(WANTED));
    web.await_pods("100m 96Mi");
}

#[test]
fn an_hpa_on_an_average_value_or_an_external_metric_holds_nothing() {
    let ns = Namespace::auto();
    let average = json!({"name": "cpu", "target": {"type": "AverageValue", "averageValue": "70m"}});
    for (name, metric) in [("average", json!({"type": "Resource", "resource": average})), ("external", queue_length())]
    {
        let web = web(&ns, name);
        ns.apply(hpa(&web, metric));
        ns.podfit.catch_up();
        web.policy(fixed(WANTED));
        web.await_pods(WANTED);
    }
}

#[test]
fn a_workload_scaled_to_zero_is_not_resized_but_wakes_up_sized() {
    let ns = Namespace::auto();
    let web = web(&ns, "web");
    let hpa = ns.apply(hpa(&web, queue_length()));
    let set_scaled_to_zero = |status: &str| {
        let now = format!("{:.0}", jiff::Timestamp::now());
        let condition = json!({"type": "ScaledToZero", "status": status, "lastTransitionTime": now});
        let patch = json!({"status": {"conditions": [condition]}});
        api::patch(&format!("{}/status", hpa.path), api::STRATEGIC, &patch).unwrap();
    };
    set_scaled_to_zero("True");
    ns.podfit.catch_up();
    web.policy(persisted_at_once(fixed(WANTED)));
    web.await_blocked("ScaledToZero");
    // The first pod of a waking workload can arrive before the condition changes.
    web.await_next_pod(WANTED);
    ns.podfit.catch_up();
    assert_nothing_changed(&web);

    set_scaled_to_zero("False");
    until_eq(|| size(&web.template(), "app"), WANTED);
}

#[test]
fn a_vpa_is_a_conflict_unless_it_is_off() {
    let ns = Namespace::auto();
    for mode in [None, Some("Initial"), Some("Recreate"), Some("InPlaceOrRecreate")] {
        let web = web(&ns, &mode.unwrap_or("default").to_lowercase());
        ns.apply(vpa(&web, mode, "500m 512Mi"));
        ns.podfit.catch_up();
        web.policy(fixed(WANTED));
        web.await_blocked("VPAConflict");
        ns.podfit.catch_up();
        web.assert_next_pod_untouched(DECLARED_SIZE);
        assert_nothing_changed(&web);

        ns.apply(vpa(&web, Some("Off"), "500m 512Mi"));
        web.await_pods(WANTED);
    }
}

#[test]
fn a_vpa_source_is_awaited_and_then_followed() {
    let ns = Namespace::auto();
    let web = web(&ns, "web");
    web.policy(from_vpa(&web));
    web.await_condition("Recommended", "False", "VPANotFound");
    assert_nothing_changed(&web);

    for target in [WANTED, "400m 256Mi"] {
        ns.apply(vpa(&web, Some("Off"), target));
        web.await_pods(target);
    }
}

#[test]
fn a_missing_vpa_crd_is_fine_and_a_new_one_is_noticed() {
    /// Puts the CRD back for the other tests, even after a failure.
    struct Reinstall;
    impl Drop for Reinstall {
        fn drop(&mut self) {
            lab::install_crd("VerticalPodAutoscaler");
        }
    }

    let turn = Turn::take();
    let crds = api::collection("CustomResourceDefinition", "");
    let crd = format!("{crds}/verticalpodautoscalers.autoscaling.k8s.io");
    api::delete(&crd);
    let reinstall = Reinstall;
    until("the CRD is gone", || api::get(&crd).is_err());
    let ns = turn.start().namespace(Some("auto"));
    let web = web(&ns, "web");
    web.policy(fixed(WANTED));
    web.await_pods(WANTED);

    drop(reinstall);
    ns.apply(vpa(&web, Some("Recreate"), "500m 512Mi"));
    web.await_blocked("VPAConflict");
}

/// Lets the account `restricted` do anything in every API group but `forbidden`.
fn grant_all_but(forbidden: Option<&str>) {
    let served = api::get("/apis").unwrap();
    let groups = items(&served["groups"]).iter().map(|group| text(&group["name"]));
    let groups: Vec<_> = groups.chain([""]).filter(|&group| Some(group) != forbidden).collect();
    let metadata = json!({"name": "restricted"});
    let rule = json!({"apiGroups": groups, "resources": ["*"], "verbs": ["*"]});
    api::apply(json!({"kind": "ClusterRole", "metadata": metadata, "rules": [rule]})).unwrap();
    api::apply(json!({
        "kind": "ClusterRoleBinding",
        "metadata": metadata,
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "restricted"},
        "subjects": [{"kind": "ServiceAccount", "namespace": "restricted", "name": "default"}],
    }))
    .unwrap();
}

fn assert_a_forbidden_list_blocks(group: &str, reason: &str) {
    let turn = Turn::take();
    ensure("restricted", None);
    grant_all_but(Some(group));
    let token = lab::kubectl(&["create", "token", "default", "--namespace=restricted"]);
    let user = json!({"token": token.trim()});
    let kubeconfig = lab::kubeconfig_with(|config| config["users"][0]["user"] = user);
    let ns = turn.start_with(&kubeconfig).namespace(Some("auto"));

    let web = web(&ns, "web");
    let policy = web.policy(persisted_at_once(fixed(WANTED)));
    until_eq(|| policy.read()["status"]["matched"].clone(), 1);
    web.await_blocked(reason);
    web.assert_next_pod_untouched(DECLARED_SIZE);
    assert_nothing_changed(&web);

    grant_all_but(None);
    until_eq(|| size(&web.template(), "app"), WANTED);
}

#[test]
fn everything_stops_visibly_while_listing_hpas_is_forbidden() {
    assert_a_forbidden_list_blocks("autoscaling", "HPAListUnavailable");
}

#[test]
fn everything_stops_visibly_while_listing_vpas_is_forbidden() {
    assert_a_forbidden_list_blocks("autoscaling.k8s.io", "VPAListUnavailable");
}

/// `steer` sets whether the workload is paused, and the size that its policy wants.
fn assert_a_pause_keeps_the_last_size(steer: impl Fn(&Workload, bool, &str)) {
    let ns = Namespace::auto();
    let web = web(&ns, "web");
    steer(&web, false, WANTED);
    web.await_pods(WANTED);
    web.await_next_pod(WANTED);

    steer(&web, true, WANTED);
    web.await_blocked("Paused");
    steer(&web, true, "300m 128Mi");
    until_eq(|| web.status()["recommendation"]["app"]["cpu"]["request"].clone(), "300m");
    ns.podfit.catch_up();
    assert_eq!(size(&web.pod(), "app"), WANTED);
    assert_eq!(size(&web.next_pod(), "app"), WANTED);

    steer(&web, false, "300m 128Mi");
    web.await_pods("300m 128Mi");
}

#[test]
fn a_pause_by_policy_keeps_the_last_size() {
    assert_a_pause_keeps_the_last_size(|web, paused, wanted| {
        web.policy(with(fixed(wanted), json!({"paused": paused})));
    });
}

#[test]
fn a_pause_by_annotation_keeps_the_last_size() {
    assert_a_pause_keeps_the_last_size(|web, paused, wanted| {
        web.annotate("podfit.dev/paused", paused.then_some("true"));
        web.policy(fixed(wanted));
    });
}
