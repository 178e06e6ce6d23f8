//! Running pods with pod-level resources: on the real cluster where that can do what a test needs, and otherwise behind
//! the stand-in.

use std::time::Duration;

use crate::safety::evidence::{await_event, await_setback};
use crate::support::envelopes::{self, Support};
use crate::support::podfit::Turn;
use crate::support::prelude::*;
use crate::support::proxy::Proxy;

/// One Deployment, on a cluster with some support for resizing its pods.
struct Scene {
    web: Workload,
    ns: Namespace,
    stand_in: Option<Proxy>,
    first_pods: Vec<String>,
}

impl Scene {
    fn start(support: Support, replicas: u32, pod_spec: Value) -> Self {
        let turn = Turn::take();
        let stand_in = (envelopes::real_support() != support).then(|| envelopes::stand_in(support));
        let kubeconfig = stand_in.as_ref().map_or_else(lab::kubeconfig, |proxy| proxy.kubeconfig.clone());
        let ns = turn.start_with(&kubeconfig).namespace(Some("auto"));
        let web = ns.start(deployment("web", replicas, pod_spec));
        Self { first_pods: identities(&web.pods()), web, ns, stand_in }
    }

    fn pods(&self) -> Vec<Value> {
        let mut pods = self.web.pods();
        if self.stand_in.is_some() {
            pods.iter_mut().for_each(envelopes::overlay);
        }
        pods
    }

    /// For each pod in order of size: its containers as the kubelet reports them, and then its envelope.
    fn sizes(&self) -> Vec<String> {
        let show = |pod: &Value| {
            let sizes: Vec<_> = containers(pod).map(|container| actual_size(pod, text(&container["name"]))).collect();
            format!("{} in {}", sizes.join(", "), envelope(pod))
        };
        let mut sizes: Vec<_> = self.pods().iter().map(show).collect();
        sizes.sort();
        sizes
    }

    #[track_caller]
    fn assert_no_pod_was_replaced_or_restarted(&self) {
        assert_eq!(identities(&self.web.pods()), self.first_pods);
    }
}

/// A pod's or a template's spec, in the form of [`Scene::sizes`].
fn specified(pod: &Value) -> String {
    format!("{} in {}", size(pod, "app"), envelope(pod))
}

/// Two containers at 20m and 40m, in an envelope with 10m to spare.
fn pair() -> Value {
    enveloped("70m/200m 64Mi/256Mi", running_with(&[container("app", "20m 32Mi"), container("cache", "40m 32Mi")]))
}

#[test]
fn the_stand_in_reports_what_a_real_kubelet_on_cgroup_v2_did() {
    let recorded: Value = serde_json::from_str(include_str!("../recorded/pods-1.36.2-cgroup-v2.json")).unwrap();
    assert_eq!(items(&recorded["items"]).len(), 2);
    for pod in items(&recorded["items"]) {
        let mut shown = with(pod.clone(), json!({"status": {"resources": null, "allocatedResources": null}}));
        envelopes::report_whole_pod(&mut shown, 64 << 20);
        assert_eq!(shown["status"], pod["status"]);
    }
}

#[test]
fn a_raise_is_confirmed_then_promoted_then_persisted() {
    if lab::lacks_node() {
        return;
    }
    let (old, new) = ("100m 64Mi/64Mi in 100m 64Mi/64Mi", "150m 96Mi/96Mi in 150m 96Mi/96Mi");
    let scene = Scene::start(Support::Full, 2, enveloped("100m 64Mi/64Mi", running("100m 64Mi/64Mi")));
    let web = &scene.web;
    web.policy(with(
        persisted_in_place(fixed("150m 96Mi")),
        json!({"pacing": {"canaryPercent": 50, "promote": "Manual"}}),
    ));
    web.await_condition("ResizeBlocked", "False", "AwaitingPromotion");
    assert_eq!(scene.sizes(), [old, new]);
    assert_eq!(specified(&web.next_pod()), old);

    web.annotate("podfit.dev/promote", Some("now"));
    until_eq(|| scene.sizes(), [new, new]);
    web.await_true("Persisted");
    web.await_phase("Settled");
    web.await_condition("ResizeBlocked", "False", "ResizeUnchanged");
    assert_eq!([specified(&web.template()), specified(&web.next_pod())], [new, new]);
    scene.assert_no_pod_was_replaced_or_restarted();
}

#[test]
fn measured_usage_raises_every_pod_in_place_then_the_template_and_a_new_pod() {
    if lab::lacks_node() {
        return;
    }
    let hold_48_mi = "dd if=/dev/zero bs=48M count=1 | sleep 2147483647";
    let app = with(container("app", "10m 32Mi"), json!({"command": ["sh", "-c", hold_48_mi]}));
    let scene = Scene::start(Support::Full, 2, enveloped("10m/500m 32Mi/256Mi", running_with(&[app])));
    let web = &scene.web;
    let pacing = json!({"canaryPercent": 50, "observe": "2s"});
    web.policy(persisted_in_place(json!({"minHistory": "20s", "cpu": {"change": "Never"}, "pacing": pacing})));

    // The kubelet refreshes its samples only every 10 to 20 s.
    let settled = within(Duration::from_secs(180), "the pods and the template have settled at one size", || {
        let (status, template, sizes) = (web.status(), web.template(), scene.sizes());
        let is_settled = status["phase"] == "Settled" && condition(&status, "Persisted")["status"] == "True";
        let is_done = is_settled && mebibytes(&template, "app") > 48 && sizes == vec![specified(&template); 2];
        if is_done { Ok(template) } else { Err(format!("{} {sizes:?}", status["phase"])) }
    });
    let request = mebibytes(&settled, "app");
    assert!(request < 100, "{request}");
    assert_eq!(specified(&settled), format!("10m {request}Mi in 10m/500m {request}Mi/256Mi"));
    await_event(web, "Promoted", "the canary ran well");
    scene.assert_no_pod_was_replaced_or_restarted();

    web.scale(3);
    web.await_rollout();
    assert_eq!(scene.sizes(), vec![specified(&settled); 3]);
}

#[test]
fn a_revert_takes_the_envelope_back_in_the_pod_and_the_template() {
    if lab::lacks_node() {
        return;
    }
    let (old, small) = ("20m 96Mi/128Mi in 20m 96Mi/128Mi", "20m 48Mi/128Mi in 20m 48Mi/128Mi");
    let app = crate::safety::actor::actor("20m 96Mi/128Mi");
    let scene = Scene::start(Support::Full, 1, enveloped("20m 96Mi/128Mi", app));
    let web = &scene.web;
    web.policy(with(persisted_in_place(fixed("- 48Mi")), json!({"envelope": "Fit"})));
    until_eq(|| specified(&web.template()), small);
    web.await_phase("Settled");
    assert_eq!(scene.sizes(), [small]);

    crate::safety::actor::crash(&web.pod(), "exit 137");
    await_setback(web, "memory", "OOMKilled");
    until_eq(|| scene.sizes(), [old]);
    until_eq(|| specified(&web.template()), old);
    web.await_phase("Settled");
}

#[test]
fn the_envelope_rises_with_the_sum_of_its_containers() {
    if lab::lacks_node() {
        return;
    }
    let scene = Scene::start(Support::Full, 1, pair());
    scene.web.policy(fixed_for(&[("app", "80m 64Mi"), ("cache", "50m 32Mi")]));
    until_eq(|| scene.sizes(), ["80m 64Mi, 50m 32Mi in 130m/200m 96Mi/256Mi"]);
    scene.web.await_phase("Settled");
    scene.web.await_condition("ResizeBlocked", "False", "ResizeUnchanged");
    scene.assert_no_pod_was_replaced_or_restarted();
}

#[test]
fn a_node_that_accepts_only_container_changes_gets_decreases_and_the_increases_that_fit() {
    if lab::lacks_node() {
        return;
    }
    let scene = Scene::start(Support::ContainersOnly, 1, pair());
    scene.web.policy(fixed_for(&[("app", "80m 32Mi"), ("cache", "10m 32Mi")]));
    until_eq(|| scene.sizes(), ["60m 32Mi, 10m 32Mi in 70m/200m 64Mi/256Mi"]);
    assert_eq!(envelope(&scene.web.await_next_pod("80m 32Mi")), "90m/200m 64Mi/256Mi");
    scene.assert_no_pod_was_replaced_or_restarted();
}

#[test]
fn a_pod_whose_envelope_the_server_cannot_resize_is_sized_at_its_next_create() {
    if lab::lacks_node() {
        return;
    }
    let scene = Scene::start(Support::None, 1, pair());
    let (web, before) = (&scene.web, scene.web.pod());
    web.policy(fixed("80m 64Mi"));
    web.await_blocked("EnvelopeNotResizable");
    scene.ns.podfit.catch_up();
    assert_eq!(web.pod()["spec"], before["spec"]);
    web.await_next_pod("80m 64Mi");

    Object::of(&before).delete();
    until_eq(|| scene.sizes(), ["80m 64Mi, 40m 32Mi in 120m/200m 96Mi/256Mi"]);
}
